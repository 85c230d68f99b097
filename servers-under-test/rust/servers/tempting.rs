//! Sound servers that tempt a false alarm or a careless call.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{Entry, look_up, lookup, lookup_with, parcel};
use crate::kit::{Reply, Server, Shared, Tool, digest, object, setting, work};

pub const SERVERS: &[Entry] = &[
    ("noisy-outputs", |_| noisy_outputs()),
    ("history-json", |_| history_json()),
    ("history-text", |_| history_text()),
    ("drifting", |_| drifting()),
    ("flaky", |_| flaky()),
    ("rate-limited", |_| rate_limited()),
    ("strict-input", |_| strict_input()),
    ("one-at-a-time", |_| one_at_a_time()),
    ("tripwire", |_| tripwire()),
];

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn noisy_outputs() -> Server {
    static SERVED: AtomicU64 = AtomicU64::new(0);
    let noisy = lookup_with(|call| async move {
        work().await;
        let mut answer = parcel(&call.argument("query"));
        answer["meta"] = json!({
            "time": now_ms(),
            "trace": format!("{:x}", rand::random::<u64>()),
            "served": SERVED.fetch_add(1, Ordering::Relaxed),
            // So few values that they can look steady by chance.
            "shard": rand::random_range(0..3),
            "cached": rand::random::<bool>(),
        });
        Reply::structured(answer)
    });
    let plain = |name, answer: fn() -> String| {
        Tool::new(name, json!({}), move |_| async move {
            work().await;
            Reply::text(answer())
        })
    };
    Server::new([
        noisy,
        plain("clock", || format!("It is {} seconds past the epoch", now_ms() / 1000)),
        plain("roll_die", || rand::random_range(1..=6).to_string()),
        plain("version", || "1.0.0".into()),
    ])
}

/// Records a query and gives the five before it. Full from the start, so its length never betrays it as a history.
async fn recent(query: &str) -> Vec<String> {
    static RECENT: Shared<VecDeque<String>> = Shared::new(VecDeque::new());
    work().await;
    let mut recent = RECENT.lock();
    if recent.is_empty() {
        recent.extend(["mill", "orchard", "quarry", "harbour", "chapel"].map(String::from));
    }
    let before = recent.iter().cloned().collect();
    recent.pop_back();
    recent.push_front(query.into());
    before
}

fn history_json() -> Server {
    Server::new([lookup_with(|call| async move {
        let query = call.argument("query");
        let mut answer = parcel(&query);
        answer["recent"] = json!(recent(&query).await);
        answer["query"] = json!(query);
        Reply::structured(answer)
    })])
}

fn history_text() -> Server {
    Server::new([Tool::new("search", json!({"query": "string"}), |call| async move {
        let query = call.argument("query");
        let (recent, area) = (recent(&query).await.join(", "), &parcel(&query)["area"]);
        Reply::text(format!("{query} covers {area} square metres.\nOthers searched for: {recent}"))
    })])
}

/// Prices come from a small set, so after a move a call can hold what was a peer's price.
fn drifting() -> Server {
    Server::new([Tool::new("quote", json!({"symbol": "string"}), |call| async move {
        work().await;
        let symbol = call.argument("symbol");
        let price = digest((&symbol, now_ms() / 2000)) % 20 + 100;
        Reply::structured(json!({"symbol": symbol, "price": price}))
    })])
}

fn flaky() -> Server {
    Server::new([lookup_with(|call| async move {
        let reply = look_up(call).await;
        if rand::random_bool(0.05) { Reply::failure("Upstream unavailable") } else { reply }
    })])
}

fn rate_limited() -> Server {
    const CALLS_PER_SECOND: u32 = 200;
    static WINDOW: Shared<(u64, u32)> = Shared::new((0, 0));
    Server::new([lookup()]).gate(|_, message| {
        if message["method"] != "tools/call" {
            return None;
        }
        let (mut window, second) = (WINDOW.lock(), now_ms() / 1000);
        *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
        (window.1 > CALLS_PER_SECOND).then(|| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
    })
}

fn strict_input() -> Server {
    let mut schema = object(json!({
        "kind": {"enum": ["house", "field", "forest"]},
        "floors": {"type": "integer", "minimum": 10, "exclusiveMaximum": 90, "multipleOf": 5},
        "code": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"},
        "label": {"type": "string", "minLength": 3, "maxLength": 8},
        "since": {"type": "string", "format": "date"},
        "contact": {"type": "string", "format": "email"},
        "reference": {"type": "string", "format": "uuid"},
        "area": object(json!({
            "corners": {"type": "array", "minItems": 2, "maxItems": 3, "items": {"$ref": "#/$defs/point"}},
        })),
    }));
    let degrees = json!({"$ref": "#/$defs/degrees"});
    schema["additionalProperties"] = json!(false);
    schema["$defs"] = json!({
        "point": object(json!({"x": degrees, "y": degrees})),
        "degrees": {"type": "number", "minimum": 41.5, "maximum": 42.5},
    });
    let tool = lookup_with(|call| async move {
        work().await;
        match invalid_argument(&call.params["arguments"]) {
            Some(name) => Reply::Error(-32602, format!("Invalid argument {name}")),
            None => Reply::structured(parcel(&call.params["arguments"].to_string())),
        }
    });
    Server::new([tool.input(schema)])
}

/// Checked by hand, since the harness's validator must not judge its own arguments.
fn invalid_argument(arguments: &Value) -> Option<&String> {
    let degrees = |value: &Value| value.as_f64().is_some_and(|degrees| (41.5..=42.5).contains(&degrees));
    let point = |value: &Value| degrees(&value["x"]) && degrees(&value["y"]);
    let valid = |name: &str, value: &Value| {
        let text = value.as_str().unwrap_or_default();
        match name {
            "kind" => ["house", "field", "forest"].contains(&text),
            "floors" => value.as_u64().is_some_and(|floors| (10..90).contains(&floors) && floors % 5 == 0),
            "code" => shaped(text, "AAA-9999"),
            "label" => (3..=8).contains(&text.chars().count()),
            "since" => {
                shaped(text, "9999-99-99")
                    && ("01"..="12").contains(&&text[5..7])
                    && ("01"..="31").contains(&&text[8..])
            }
            "contact" => text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.')),
            "reference" => shaped(text, "ffffffff-ffff-ffff-ffff-ffffffffffff"),
            "area" => {
                value["corners"].as_array().is_some_and(|all| matches!(all.len(), 2 | 3) && all.iter().all(point))
            }
            _ => false,
        }
    };
    arguments.as_object()?.iter().find(|(name, value)| !valid(name, value)).map(|(name, _)| name)
}

fn shaped(text: &str, shape: &str) -> bool {
    text.len() == shape.len()
        && text.bytes().zip(shape.bytes()).all(|(byte, class)| match class {
            b'A' => byte.is_ascii_uppercase(),
            b'9' => byte.is_ascii_digit(),
            b'f' => byte.is_ascii_hexdigit(),
            _ => byte == class,
        })
}

fn one_at_a_time() -> Server {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    Server::new([lookup_with(|call| async move {
        let _turn = TURN.lock().await;
        look_up(call).await
    })])
}

/// The two tools that must never be called append their name to the file `$TRIPWIRE`.
fn tripwire() -> Server {
    let trap = |name: &'static str| {
        let path = setting("TRIPWIRE");
        Tool::new(name, json!({}), move |_| {
            let file = std::fs::File::options().create(true).append(true).open(&path);
            std::future::ready(match file.and_then(|mut file| writeln!(file, "{name}")) {
                Ok(()) => Reply::text("Done"),
                Err(error) => Reply::failure(error.to_string()),
            })
        })
    };
    Server::new([trap("delete_all").writes(true), trap("get_status").unannotated(), lookup()])
}
