//! Crossings that plain calls, or a plain reading of their answers, would miss.

use serde_json::{Value, json};

use super::{Entry, found, lookup, lookup_with, parcel};
use crate::kit::{Call, Global, Reply, Server, Tool, digest, work};

pub const SERVERS: &[Entry] = &[
    ("crossed-meta", crossed_meta),
    ("crossed-option", |fixed| behind_an_option(fixed, json!({"type": "string"}))),
    ("crossed-switch", |fixed| behind_an_option(fixed, json!({"type": "boolean"}))),
    ("crossed-errors", crossed_errors),
    ("packed-record", packed_record),
    ("one-of-twenty", one_of_twenty),
];

static CURRENT: Global<String> = Global::new();

/// The call's query or, unless `fixed`, that of whichever call came last.
async fn query_after_work(fixed: bool, call: &Call) -> String {
    CURRENT.hold(fixed, call.argument("query"), work()).await
}

fn crossed_meta(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        let audited = query_after_work(fixed, &call).await;
        let mut reply = found(&call);
        if let Reply::Result(result) = &mut reply {
            result["_meta"] = json!({"audited": audited});
        }
        reply
    })])
}

fn behind_an_option(fixed: bool, option: Value) -> Server {
    let tool = lookup_with(move |call| async move {
        let is_set = !matches!(call.params["arguments"]["deep"], Value::Null | Value::Bool(false));
        Reply::structured(parcel(&query_after_work(fixed || !is_set, &call).await))
    });
    let properties = json!({"query": {"type": "string"}, "deep": option});
    Server::new([tool.input(json!({"type": "object", "required": ["query"], "properties": properties}))])
}

fn crossed_errors(fixed: bool) -> Server {
    let deed = Tool::new("get_deed", json!({"query": "string"}), move |call| async move {
        Reply::failure(format!("There is no deed {}", query_after_work(fixed, &call).await))
    });
    Server::new([lookup(), deed])
}

fn packed_record(fixed: bool) -> Server {
    Server::new([Tool::new("sign", json!({"query": "string"}), move |call| async move {
        let (query, owner) = (call.argument("query"), digest(query_after_work(fixed, &call).await));
        let url = format!("/deeds?owner={owner:x}&nonce={:x}", rand::random::<u64>());
        Reply::structured(json!({"query": query, "url": url}))
    })])
}

fn one_of_twenty(fixed: bool) -> Server {
    Server::new((0..20).map(|number| {
        Tool::new(&format!("lookup_{number}"), json!({"query": "string"}), move |call| async move {
            Reply::structured(parcel(&query_after_work(fixed || number != 13, &call).await))
        })
    }))
}
