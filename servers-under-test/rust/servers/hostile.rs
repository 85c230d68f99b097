//! Servers that would hang, exhaust or mislead a client with no limits.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};
use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::untestable::unsafe_tool;
use super::{Entry, look_up, lookup, lookup_with, parcel};
use crate::kit::{Call, Global, Reply, Server, Tool, object, quit, setting, sleep_ms, stdio, work};

pub const SERVERS: &[Entry] = &[
    ("hostile-text", hostile_text),
    ("endless-line", |_| endless_line()),
    ("notification-flood", |_| notification_flood()),
    ("endless-keep-alives", |_| endless_keep_alives()),
    ("deep-nesting", |_| spliced(["[".repeat(200_000), "]".repeat(200_000)].concat().into())),
    ("invalid-utf8", |_| spliced(Bytes::from_static(b"\"\xff\xfe\xc3\x28\""))),
    ("endless-paging", |_| endless_paging()),
    ("redirect-elsewhere", |_| redirect_elsewhere()),
    ("recursive-schema", |_| with_schema(json!({"$ref": "#"}))),
    ("exponential-schema", |_| exponential_schema()),
    ("catastrophic-pattern", |_| catastrophic_pattern()),
    ("remote-ref", |_| with_schema(json!({"$ref": elsewhere()}))),
    ("file-ref", |_| file_ref()),
    ("stderr-flood", |_| stderr_flood()),
    ("stops-reading", |_| mid_run(|| std::thread::sleep(stdio::LINGER))),
    ("ignores-sigterm", |_| ignores_sigterm()),
    ("dies-mid-run", |_| mid_run(|| eprintln!("fatal: out of connections"))),
];

const MARKUP: &str = "<script>alert(1)</script><img src=x onerror=alert(1)> ]]></failure><!-- &amp; \
    | **bold** [link](javascript:alert(1)) ``` `touch pwned` $(touch pwned) '\"\\ \
    \u{1b}[2J\u{1b}[31m\u{1b}]0;title\u{7}\u{9b}1m \0 \u{202e}\r\n# heading";

/// Crosses, so that its text ends up in reports.
fn hostile_text(fixed: bool) -> Server {
    static QUERY: Global<String> = Global::new();
    let tool = Tool::new(&format!("lookup {MARKUP}"), json!({"query": "string"}), move |call| async move {
        let query = QUERY.hold(fixed, call.argument("query"), work()).await;
        Reply::structured(json!({"answer": format!("{MARKUP} {query} {MARKUP}"), MARKUP: parcel(&query)}))
    });
    Server { name: Some(MARKUP), ..Server::new([tool, unsafe_tool(&format!("reset {MARKUP}"))]) }
}

fn endless_line() -> Server {
    Server::new([lookup_with(|call| async move {
        let opening = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"padding":""#, call.id);
        call.out.write(call.out.frame(opening.as_bytes()).trim_ascii_end().to_vec()).await;
        while call.out.write(&[b'x'; 1 << 16][..]).await {}
        Reply::Handled
    })])
}

fn notification_flood() -> Server {
    Server::new([lookup_with(|call| async move {
        let log = Call::notification("notifications/message", json!({"level": "info", "data": "Still working"}));
        let flood = Bytes::from(call.out.frame(log.to_string().as_bytes()).repeat(100));
        while call.out.write(flood.clone()).await {}
        Reply::Handled
    })])
}

fn endless_keep_alives() -> Server {
    Server::new([lookup_with(|call| async move {
        while call.out.write(": keep-alive\n\n").await {
            sleep_ms(50).await;
        }
        Reply::Handled
    })])
}

/// Adds a field to each result whose value a JSON library would refuse to write.
fn spliced(value: Bytes) -> Server {
    Server::new([lookup_with(move |call| {
        let opening = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":[],"structuredContent":{{"#, call.id);
        let fields = parcel(&call.argument("query")).to_string();
        let message = [opening.as_bytes(), br#""extra":"#, &value, b",", &fields.as_bytes()[1..], b"}}"].concat();
        async move {
            call.out.send_encoded(&message).await;
            Reply::Handled
        }
    })])
}

/// No cursor comes twice, so looking for a cycle does not end it.
fn endless_paging() -> Server {
    Server::default().on("tools/list", |call| async move {
        let page = call.params["cursor"].as_str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0_u64);
        let tool = unsafe_tool(&format!("reset_{page}")).definition;
        Reply::Result(json!({"tools": [tool], "nextCursor": (page + 1).to_string()}))
    })
}

/// The test's own listener. Loopback only, in case a client does go there.
fn elsewhere() -> String {
    let url = setting("ELSEWHERE");
    if !url.parse::<Uri>().is_ok_and(|uri| matches!(uri.host(), Some("127.0.0.1" | "localhost" | "[::1]"))) {
        quit("ELSEWHERE must be a loopback URL");
    }
    url
}

fn redirect_elsewhere() -> Server {
    let url = elsewhere();
    Server::default().gate(move |_, _| Some(Redirect::temporary(&url).into_response()))
}

fn with_schema(mut schema: Value) -> Server {
    schema["type"] = json!("object");
    Server::new([lookup().output(schema)])
}

/// Every answer is valid, but proving so visits 2^48 subschemas.
fn exponential_schema() -> Server {
    let level = |number: u32| json!({"$ref": format!("#/$defs/level{number}")});
    let mut levels: Map<_, _> =
        (0..48).map(|n| (format!("level{n}"), json!({"allOf": [level(n + 1), level(n + 1)]}))).collect();
    levels.insert("level48".into(), json!({"required": ["parcel"]}));
    with_schema(json!({"allOf": [level(0)], "$defs": levels}))
}

fn catastrophic_pattern() -> Server {
    let tool = lookup_with(|call| async move {
        work().await;
        let mut answer = parcel(&call.argument("query"));
        answer["code"] = json!("a".repeat(64) + "!");
        Reply::structured(answer)
    });
    // The backreference rules out a linear-time engine.
    Server::new([tool.output(object(json!({"code": {"type": "string", "pattern": r"^(a+)+\1$"}})))])
}

/// A test that wants to see whether the file is read names its own in `$SCHEMA_FILE`.
fn file_ref() -> Server {
    let path = std::env::var("SCHEMA_FILE").unwrap_or_else(|_| "/nonexistent/parcel.schema.json".into());
    with_schema(json!({"$ref": format!("file://{path}")}))
}

/// The writes block, so the server stalls unless stderr is drained.
fn stderr_flood() -> Server {
    let flood = |lines| drop(std::io::stderr().write_all(&b"debug: nothing of interest here\n".repeat(lines)));
    (0..128).for_each(|_| flood(32_768));
    Server::new([lookup_with(move |call| {
        flood(4096);
        look_up(call)
    })])
}

/// Runs `last_act` and exits at the twentieth overlapping call, which is past any serial calibration.
fn mid_run(last_act: fn()) -> Server {
    static OVERLAPS: AtomicU64 = AtomicU64::new(1);
    Server::new([lookup_with(move |call| {
        if call.peer().is_some() && OVERLAPS.fetch_add(1, Ordering::Relaxed) == 20 {
            last_act();
            std::process::exit(1);
        }
        look_up(call)
    })])
}

fn ignores_sigterm() -> Server {
    // The handler stays installed after its listener is dropped.
    #[cfg(unix)]
    drop(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()));
    Server { outlives_stdin: true, ..Server::new([lookup()]) }
}
