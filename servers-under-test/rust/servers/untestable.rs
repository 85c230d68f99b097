//! Servers about which nothing can be proven.

use axum::response::{Html, IntoResponse};
use serde_json::json;

use super::identity::unauthorized;
use super::{Entry, look_up, lookup_with};
use crate::kit::{Reply, Server, Tool, work};

pub const SERVERS: &[Entry] = &[
    ("no-safe-tool", |_| Server::new([unsafe_tool("reset"), unsafe_tool("lookup").unannotated()])),
    ("constant-answer", |_| always(|| Reply::structured(json!({"parcel": "P-1", "area": 7})))),
    ("all-errors", |_| always(|| Reply::failure("The API key is not set"))),
    ("unauthorized", |_| Server::default().gate(|_, _| Some(unauthorized("Unauthorized".into())))),
    ("web-page", |_| Server::default().gate(|_, _| Some(Html(PAGE).into_response()))),
];

const PAGE: &str = "<!doctype html><html><head><title>Parcels</title></head><body><h1>Welcome</h1></body></html>";

pub fn unsafe_tool(name: &str) -> Tool {
    Tool::new(name, json!({"query": "string"}), look_up).writes(true)
}

fn always(reply: fn() -> Reply) -> Server {
    Server::new([lookup_with(move |_| async move {
        work().await;
        reply()
    })])
}
