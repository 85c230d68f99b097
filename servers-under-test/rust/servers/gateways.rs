//! Sound servers as gateways, balancers and unusual SDKs make them look.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use super::{Entry, echo, echo_with, look_up, lookup, lookup_with};
use crate::kit::http::header;
use crate::kit::{Eras, Reply, Resume, Server, Shared, work};

pub const SERVERS: &[Entry] = &[
    ("expiring-sessions", |_| expiring_sessions()),
    ("sticky-cookie", |_| sticky_cookie()),
    ("gzip", |_| gzip(0)),
    ("gzip-bomb", |_| gzip(20 << 20)),
    ("last-cursor-empty", |_| last_cursor_empty()),
    ("version-by-error", |_| version_by_error()),
    ("moved-messages", |_| moved_messages()),
    ("throttled-polls", |_| throttled_polls()),
    ("defers", |_| defers()),
    ("asks-on-get-stream", |_| asks_on_get_stream()),
    ("nullable-schema", |_| nullable_schema()),
];

fn expiring_sessions() -> Server {
    static CALLS: Shared<BTreeMap<String, u32>> = Shared::new(BTreeMap::new());
    Server::new([lookup()]).gate(|request, message| {
        let mut all = CALLS.lock();
        let calls = all.entry(header(request, "mcp-session-id").to_owned()).or_default();
        *calls += u32::from(message["method"] == "tools/call");
        (*calls > 20).then(|| StatusCode::NOT_FOUND.into_response())
    })
}

/// It answers the handshake itself, to set the cookie without which nothing else gets through.
fn sticky_cookie() -> Server {
    Server { sessionless: true, ..Server::new([lookup()]) }.gate(|request, message| {
        let result = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}});
        let greeting = Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}));
        match (message["method"] == "initialize", header(request, "cookie")) {
            (true, _) => Some(([("set-cookie", "replica=2; Path=/")], greeting).into_response()),
            (false, "replica=2") => None,
            _ => Some(StatusCode::BAD_REQUEST.into_response()),
        }
    })
}

/// It compresses whatever the client accepts, after this many spaces.
fn gzip(padding: usize) -> Server {
    Server::new([echo()]).gate(move |_, message| {
        let text = message["params"]["arguments"].get("text")?;
        let response = json!({"jsonrpc": "2.0", "id": message["id"], "result": {"content": [], "structuredContent": {"text": text}}});
        let mut body = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(body, "{}{response}", " ".repeat(padding)).ok()?;
        Some(([("content-type", "application/json"), ("content-encoding", "gzip")], body.finish().ok()?).into_response())
    })
}

fn last_cursor_empty() -> Server {
    Server::new([lookup()]).on("tools/list", |call| async move {
        Reply::Result(json!({"tools": [call.server.tools[0].definition], "nextCursor": ""}))
    })
}

fn version_by_error() -> Server {
    Server::new([lookup()]).gate(|_, message| {
        let error =
            json!({"code": -32602, "message": "Unsupported protocol version", "data": {"supported": ["2025-06-18"]}});
        let is_other = message["method"] == "initialize" && message["params"]["protocolVersion"] != "2025-06-18";
        is_other.then(|| Json(json!({"jsonrpc": "2.0", "id": message["id"], "error": error})).into_response())
    })
}

fn moved_messages() -> Server {
    Server::new([lookup()]).gate(|request, _| {
        let query = request.uri.query().filter(|_| request.uri.path() == "/messages")?;
        Some(Redirect::temporary(&format!("/messages/?{query}")).into_response())
    })
}

/// Of its polls, which name no `retry`, one in three is refused and one in three ends with no event.
fn throttled_polls() -> Server {
    static POLLS: AtomicU32 = AtomicU32::new(0);
    Server { resume: Some(Resume::Polled), ..Server::new([lookup()]) }.gate(|request, _| {
        request.headers.get("last-event-id")?;
        match POLLS.fetch_add(1, Relaxed) % 3 {
            0 => Some(StatusCode::TOO_MANY_REQUESTS.into_response()),
            1 => Some(([("content-type", "text/event-stream")], "").into_response()),
            _ => None,
        }
    })
}

/// It runs one call at a time, and puts the others off with only a state.
fn defers() -> Server {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let lookup = lookup_with(|call| async move {
        match TURN.try_lock() {
            Ok(_turn) => look_up(call).await,
            Err(_) => Reply::Result(json!({"resultType": "input_required", "requestState": "later"})),
        }
    });
    Server { eras: Eras::Modern, ..Server::new([lookup]) }
}

fn asks_on_get_stream() -> Server {
    Server::new([echo_with(|mut call| async move {
        let Some(stream) = call.session.stream.lock().clone() else { return "there is no stream to ask on".into() };
        call.out = stream;
        call.ask("roots/list", json!({})).await;
        call.argument("text")
    })])
}

fn nullable_schema() -> Server {
    let tool = lookup_with(|call| async move {
        work().await;
        Reply::structured(
            json!({"query": call.argument("query"), "parcel": call.argument("query").len(), "owner": null}),
        )
    });
    Server::new([tool.output(json!({"type": "object", "properties": {"owner": {"type": "string", "nullable": true}}}))])
}
