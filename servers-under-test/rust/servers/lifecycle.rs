//! Faults of starting, stopping and holding on to things.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Entry, echo, found, lookup, lookup_with, parcel, slow_lookup};
use crate::kit::{Call, Reply, Server, Shared, sleep_ms, work};

pub const SERVERS: &[Entry] = &[
    ("close-breaks-others", close_breaks_others),
    ("cancel-hits-others", cancel_hits_others),
    ("drop-kills-process", drop_kills_process),
    ("cold-calls", cold_calls),
    ("cold-list", cold_list),
    ("cold-initialize", cold_initialize),
    // Not zeros, which would never become resident.
    ("memory-leak", |fixed| leak(fixed, || Box::new(vec![1_u8; 128 << 10]))),
    ("descriptor-leak", |fixed| leak(fixed, || Box::new(std::env::current_exe().and_then(File::open)))),
    ("blocking", blocking),
    ("replica", |fixed| Server { sessionless: fixed, ..Server::new([lookup()]) }),
];

/// All sessions share an upstream connection, which any close ends and any open restores.
fn close_breaks_others(fixed: bool) -> Server {
    static CONNECTED: Shared<bool> = Shared::new(false);
    let tool = lookup_with(|call| async move {
        sleep_ms(50).await;
        if *CONNECTED.lock() { found(&call) } else { Reply::failure("Upstream client has been closed") }
    });
    Server::new([tool]).on_close(move |_| *CONNECTED.lock() = fixed).on("initialize", |call| async move {
        *CONNECTED.lock() = true;
        call.usual().await
    })
}

fn cancel_hits_others(fixed: bool) -> Server {
    Server::new([slow_lookup()]).on("notifications/cancelled", move |call| async move {
        if !fixed {
            Call::cancel_where(|other| other.id == call.params["requestId"]);
        }
        call.usual().await
    })
}

fn drop_kills_process(fixed: bool) -> Server {
    Server::new([slow_lookup()]).deliver(move |call, response| async move {
        if !call.out.send(&response).await && !fixed {
            eprintln!("unhandled error: write to a closed socket");
            std::process::exit(1);
        }
    })
}

/// Fills a table on first use. Without the lock, everyone who finds it empty fills it again, for good.
async fn lazy_table(fixed: bool, rows: Vec<Value>) -> Vec<Value> {
    static TABLE: Shared<Vec<Value>> = Shared::new(Vec::new());
    static LOADING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _lock = if fixed { Some(LOADING.lock().await) } else { None };
    if TABLE.lock().is_empty() {
        sleep_ms(50).await;
        TABLE.lock().extend(rows);
    }
    TABLE.lock().clone()
}

fn cold_calls(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        let mut answer = parcel(&call.argument("query"));
        answer["registers"] = json!(lazy_table(fixed, vec![json!("land"), json!("water")]).await);
        work().await;
        Reply::structured(answer)
    })])
}

fn cold_list(fixed: bool) -> Server {
    Server::new([lookup(), echo()]).on("tools/list", move |call| async move {
        let tools = call.server.tools.iter().map(|tool| tool.definition.clone()).collect();
        Reply::Result(json!({"tools": lazy_table(fixed, tools).await}))
    })
}

fn cold_initialize(fixed: bool) -> Server {
    static STARTED: Shared<bool> = Shared::new(false);
    static MIGRATED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    Server::new([lookup()]).on("initialize", move |call| async move {
        let started = std::mem::replace(&mut *STARTED.lock(), true);
        if !fixed && started && !MIGRATED.initialized() {
            return Reply::Error(-32603, "table sessions already exists".into());
        }
        MIGRATED.get_or_init(|| sleep_ms(50)).await;
        call.usual().await
    })
}

/// Each session acquires something, which only the twin releases.
fn leak(fixed: bool, acquire: fn() -> Box<dyn Send>) -> Server {
    static HELD: Shared<BTreeMap<String, Box<dyn Send>>> = Shared::new(BTreeMap::new());
    Server::new([lookup()])
        .on("initialize", move |call| async move {
            HELD.lock().insert(call.session.id.clone(), acquire());
            call.usual().await
        })
        .on_close(move |session| {
            if fixed {
                HELD.lock().remove(&session.id);
            }
        })
}

fn blocking(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        if fixed {
            sleep_ms(100).await;
        } else {
            std::thread::sleep(Duration::from_millis(100));
        }
        found(&call)
    })])
}
