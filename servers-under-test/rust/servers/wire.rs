//! Sound servers that between them use each revision and the legal oddities of the wire.

use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};

use super::untestable::unsafe_tool;
use super::{Entry, echo, look_up, lookup, lookup_with};
use crate::kit::{Eras, Reply, Resume, Server, Tool, sleep_ms};

pub const SERVERS: &[Entry] = &[
    ("revision-2024-11-05", |_| revision("2024-11-05")),
    ("revision-2025-03-26", |_| batch_replies()),
    ("revision-2025-06-18", |_| Server { json_replies: true, ..revision("2025-06-18") }),
    ("revision-2025-11-25", |_| revision("2025-11-25")),
    ("revision-2026-07-28", |_| mirrored_headers()),
    ("both-eras", |_| Server { eras: Eras::Both, ..plain() }),
    ("sessionless", |_| Server { sessionless: true, json_replies: true, ..plain() }),
    ("paged-list", |_| paged_list()),
    ("redirect", |_| redirect()),
    ("pings-client", |_| pings_client()),
    ("polled-stream", |_| Server { resume: Some(Resume::Polled), ..plain() }),
    ("odd-sse", |_| odd_sse()),
    ("banner", |_| banner()),
];

fn plain() -> Server {
    Server::new([lookup(), echo()])
}

fn revision(revision: &'static str) -> Server {
    Server { revision: Some(revision), ..plain() }
}

fn batch_replies() -> Server {
    revision("2025-03-26").deliver(|call, response| async move {
        call.out.send(&json!([response])).await;
    })
}

fn mirrored_headers() -> Server {
    // All but the first must be sent in Base64.
    let regions = ["north", "Île-de-France", " padded ", "=?base64?eA==?="];
    let input = json!({
        "query": {"type": "string", "x-mcp-header": "Query"},
        "region": {"type": "string", "enum": regions, "x-mcp-header": "Region"},
        "limit": {"type": "integer", "minimum": 1, "maximum": 50, "x-mcp-header": "Limit"},
        "exact": {"type": "boolean", "x-mcp-header": "Exact"},
    });
    Server { eras: Eras::Modern, json_replies: true, ..Server::new([Tool::new("lookup", input, look_up)]) }
}

fn paged_list() -> Server {
    Server::new([unsafe_tool("reset"), unsafe_tool("purge"), lookup()]).on("tools/list", |call| async move {
        let tool = |index: usize| &call.server.tools[index].definition;
        match call.params["cursor"].as_str() {
            None => Reply::Result(json!({"tools": [tool(0)], "nextCursor": ""})),
            Some("") => Reply::Result(json!({"tools": [tool(1)], "nextCursor": "last"})),
            Some("last") => Reply::Result(json!({"tools": [tool(2)]})),
            Some(_) => Reply::Error(-32602, "Invalid cursor".into()),
        }
    })
}

fn redirect() -> Server {
    plain().gate(|request, _| (request.uri.path() == "/mcp").then(|| Redirect::temporary("/mcp/").into_response()))
}

fn pings_client() -> Server {
    Server::new([lookup_with(|call| async move {
        let answered = call.ask("ping", json!({})).await.is_object();
        if answered { look_up(call).await } else { Reply::failure("The client refused a ping") }
    })])
}

fn odd_sse() -> Server {
    plain().deliver(|call, response| async move {
        let stream = odd_spelling(&response).into_bytes();
        // The first cut can fall inside the byte-order mark, and the last inside a CRLF.
        let cuts =
            [0, rand::random_range(1..4), rand::random_range(4..stream.len() - 1), stream.len() - 1, stream.len()];
        for cut in cuts.windows(2) {
            call.out.write(stream[cut[0]..cut[1]].to_vec()).await;
            sleep_ms(1).await;
        }
    })
}

fn odd_spelling(message: &Value) -> String {
    let pick = |options: &[&'static str]| options[rand::random_range(..options.len())];
    let data = pick(&["data:", "data: "]);
    let before = pick(&["", ": comment\n", ":\n\n", "event:message\n", "event\n", "retry: 1000\n", "unknown: field\n"]);
    let json = if rand::random() { format!("{message:#}") } else { message.to_string() };
    let lines: String = json.lines().map(|line| format!("{data}{line}\n")).collect();
    let after = pick(&["", ": comment\n", "event: message\n", "data\n"]);
    format!("{}{before}{lines}{after}\n", pick(&["", "\u{feff}"])).replace('\n', pick(&["\n", "\r", "\r\n"]))
}

fn banner() -> Server {
    println!("Parcel server 1.0.0\n\n[info] listening on stdio");
    plain()
}
