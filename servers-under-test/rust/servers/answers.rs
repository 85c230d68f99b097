//! Replies that reach the right caller, under the right id, with the wrong content.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Entry, echo_with, look_up, lookup, lookup_with, parcel};
use crate::kit::{Eras, Global, Reply, Server, Shared, Tool, digest, object, quit, setting, sleep_ms, work};

pub const SERVERS: &[Entry] = &[
    ("shared-arguments", shared_arguments),
    ("shared-arguments-modern", |fixed| Server { eras: Eras::Modern, ..shared_arguments(fixed) }),
    ("one-field", one_field),
    ("small-answers", small_answers),
    ("poisoned-cache", poisoned_cache),
    ("two-schemas", two_schemas),
    ("shared-accumulator", shared_accumulator),
    ("schema-violation", schema_violation),
    ("overlap-error", overlap_error),
    ("logs-its-failures", logs_its_failures),
    ("crossed-resources", crossed_resources),
    ("crossed-prompts", crossed_prompts),
    ("lost-update", lost_update),
    ("planted", planted),
    ("one-tick", one_tick),
];

static CURRENT: Global<String> = Global::new();

fn shared_arguments(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        Reply::structured(parcel(&CURRENT.hold(fixed, call.argument("query"), work()).await))
    })])
}

fn one_field(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        let query = call.argument("query");
        let owner = digest((CURRENT.hold(fixed, query.clone(), work()).await, "owner"));
        let mut answer = parcel(&query);
        answer["query"] = json!(query);
        answer["title"] = json!({"tenure": "freehold", "owner": format!("owner-{owner:x}")});
        Reply::structured(answer)
    })])
}

fn small_answers(fixed: bool) -> Server {
    const DEPOTS: [&str; 4] = ["north", "east", "south", "west"];
    let input = json!({"depot": {"type": "string", "enum": DEPOTS}});
    Server::new([Tool::new("count_vans", input, move |call| async move {
        let depot = CURRENT.hold(fixed, call.argument("depot"), work()).await;
        match DEPOTS.iter().position(|known| *known == depot) {
            Some(index) => Reply::text(["3", "7", "1", "4"][index]),
            None => Reply::failure("Unknown depot"),
        }
    })])
}

/// Asking again alone does not expose this one, since the wrong answer is what was cached.
fn poisoned_cache(fixed: bool) -> Server {
    static CACHE: Shared<BTreeMap<String, Value>> = Shared::new(BTreeMap::new());
    Server::new([lookup_with(move |call| async move {
        let query = call.argument("query");
        if let Some(answer) = CACHE.lock().get(&query) {
            return Reply::structured(answer.clone());
        }
        let answer = parcel(&CURRENT.hold(fixed, query.clone(), work()).await);
        Reply::structured(CACHE.lock().entry(query).or_insert(answer).clone())
    })])
}

/// Only calls of different tools cross, so every crossing also breaks a schema.
fn two_schemas(fixed: bool) -> Server {
    static LAST: Global<(&str, Value)> = Global::new();
    let finish = move |tool: &'static str, own: Value| async move {
        let (last_tool, last) = LAST.hold(fixed, (tool, own.clone()), work()).await;
        Reply::structured(if last_tool == tool { own } else { last })
    };
    let search = Tool::new("search_types", json!({"text": "string"}), move |call| {
        let text = call.argument("text");
        finish("search_types", json!({"text": text, "types": [format!("type-{:x}", digest(&text))]}))
    });
    Server::new([
        lookup_with(move |call| finish("lookup", parcel(&call.argument("query")))),
        search.output(object(json!({"text": "string", "types": "array"}))),
    ])
}

/// The sum always includes the caller's own share, so it is never exactly a peer's answer.
fn shared_accumulator(fixed: bool) -> Server {
    static TOTAL: Shared<u64> = Shared::new(0);
    let tool = Tool::new("total", json!({"account": "string"}), move |call| async move {
        let own = digest(call.argument("account")) % 1_000_000_000 + 1;
        *TOTAL.lock() += own;
        work().await;
        let seen = *TOTAL.lock();
        *TOTAL.lock() -= own;
        Reply::structured(json!({"total": if fixed { own } else { seen }}))
    });
    Server::new([tool.output(object(json!({"total": "integer"})))])
}

fn schema_violation(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        work().await;
        let mut answer = parcel(&call.argument("query"));
        if !fixed && call.peer().is_some() {
            answer["area"] = Value::Null;
        }
        Reply::structured(answer)
    })])
}

fn overlap_error(fixed: bool) -> Server {
    static DATABASE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    Server::new([lookup_with(move |call| async move {
        let lock = DATABASE.try_lock();
        if fixed || lock.is_ok() { look_up(call).await } else { Reply::failure("database is locked") }
    })])
}

/// Its callers learn only that something failed; the cause is on stderr.
fn logs_its_failures(_: bool) -> Server {
    static CURSOR: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    Server::new([lookup_with(|call| async move {
        let Ok(_cursor) = CURSOR.try_lock() else {
            eprintln!("CursorBusy: token {}", std::env::var("API_TOKEN").unwrap_or_default());
            return Reply::failure("internal error");
        };
        look_up(call).await
    })])
}

fn crossed_resources(fixed: bool) -> Server {
    let uris = || (1..=8).map(|number| format!("deeds://parcel/{number}"));
    Server::new([lookup()])
        .on("resources/list", move |_| async move {
            let resources: Vec<_> = uris().map(|uri| json!({"uri": uri, "name": uri})).collect();
            Reply::Result(json!({"resources": resources}))
        })
        .on("resources/templates/list", |_| async { Reply::Result(json!({"resourceTemplates": []})) })
        .on("resources/read", move |call| async move {
            let Some(uri) = uris().find(|uri| call.params["uri"] == *uri) else {
                return Reply::Error(-32002, "Resource not found".into());
            };
            let text = parcel(&CURRENT.hold(fixed, uri.clone(), work()).await).to_string();
            Reply::Result(json!({"contents": [{"uri": uri, "mimeType": "application/json", "text": text}]}))
        })
}

fn crossed_prompts(fixed: bool) -> Server {
    Server::new([lookup()])
        .on("prompts/list", |_| async {
            Reply::Result(
                json!({"prompts": [{"name": "summarise", "arguments": [{"name": "topic", "required": true}]}]}),
            )
        })
        .on("prompts/get", move |call| async move {
            let text = format!("Summarise {} briefly.", CURRENT.hold(fixed, call.argument("topic"), work()).await);
            Reply::Result(json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}))
        })
}

fn lost_update(fixed: bool) -> Server {
    static NOTES: Shared<Vec<String>> = Shared::new(Vec::new());
    let add = Tool::new("add_note", json!({"note": "string"}), move |call| async move {
        let loaded = NOTES.lock().clone();
        work().await;
        let mut notes = NOTES.lock();
        if !fixed {
            *notes = loaded;
        }
        notes.push(call.argument("note"));
        Reply::text("Saved")
    });
    let list = Tool::new("list_notes", json!({}), |_| async {
        work().await;
        Reply::structured(json!({"notes": *NOTES.lock()}))
    });
    Server::new([add.writes(false), list])
}

/// Crosses the fraction `$RATE` of the calls that overlap another, for measuring detection power.
fn planted(fixed: bool) -> Server {
    let rate = setting("RATE").parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
    let rate: f64 = rate.unwrap_or_else(|| quit("RATE must be between 0 and 1"));
    let tool = echo_with(move |call| async move {
        let chosen = !fixed && rand::random_bool(rate);
        let other = || chosen.then(|| call.peer()).flatten().map(|peer| peer.argument("text"));
        let earlier = other();
        sleep_ms(1).await;
        earlier.or_else(other).unwrap_or_else(|| call.argument("text"))
    });
    Server { json_replies: true, ..Server::new([tool]) }
}

fn one_tick(fixed: bool) -> Server {
    let tool = echo_with(move |call| CURRENT.hold(fixed, call.argument("text"), tokio::task::yield_now()));
    Server { json_replies: true, ..Server::new([tool]) }
}
