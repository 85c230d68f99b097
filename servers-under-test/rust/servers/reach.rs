//! Faults that only real arguments, a slow tool, a setup or inputs of different lengths show.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Entry, parcel};
use crate::kit::{Call, Eras, Global, Reply, Server, Shared, Tool, quit, sleep_ms, work};

pub const SERVERS: &[Entry] = &[
    ("listed-deeds", |fixed| Server::new(deeds(fixed))),
    ("listed-deeds-unannotated", unannotated),
    ("only-misses", |_| Server::new(deeds(true).into_iter().skip(1))),
    ("slow-report", slow_report),
    ("kept-tail", kept_tail),
    ("current-district", |fixed| current_district(fixed, Eras::Legacy)),
    ("current-district-both-eras", |_| current_district(true, Eras::Both)),
];

const DEEDS: [&str; 4] = ["deed-48a1c7e0", "deed-90b3f215", "deed-27dd6c83", "deed-f51e04b9"];

/// `get_deed` waits, and so can race, only for a deed that exists.
fn deeds(fixed: bool) -> [Tool; 2] {
    static CURRENT: Global<String> = Global::new();
    let list =
        Tool::new("list_deeds", json!({}), |_| async { Reply::text(format!("Deeds:\n* {}", DEEDS.join("\n* "))) });
    let get = Tool::new("get_deed", json!({"id": "string"}), move |call| async move {
        let id = call.argument("id");
        if !DEEDS.contains(&id.as_str()) {
            return Reply::structured(json!({"id": id, "deed": null}));
        }
        Reply::structured(json!({"id": id, "deed": parcel(&CURRENT.hold(fixed, id.clone(), work()).await)}))
    });
    [list, get]
}

fn unannotated(fixed: bool) -> Server {
    let writer =
        |name| Tool::new(name, json!({"id": "string"}), move |_| async move { quit(&format!("{name} was called")) });
    let writers = ["burn_deed", "get_or_create_deed", "read_and_delete", "mark_as_read", "send_deed"].map(writer);
    Server::new(writers.into_iter().chain(deeds(fixed)).map(Tool::unannotated))
}

/// Only the report reads the shared name back, and it takes more than a second.
fn slow_report(fixed: bool) -> Server {
    static OWNER: Shared<String> = Shared::new(String::new());
    let tool = |name, wait, reads_back: bool| {
        Tool::new(name, json!({"owner": "string"}), move |call| async move {
            *OWNER.lock() = call.argument("owner");
            sleep_ms(wait).await;
            Reply::structured(
                json!({name: if reads_back && !fixed { OWNER.lock().clone() } else { call.argument("owner") }}),
            )
        })
    };
    Server::new([tool("greet", 2, false), tool("report", 1100, true)])
}

/// Overlapping calls write into one buffer without ending it, which equal lengths would hide.
fn kept_tail(fixed: bool) -> Server {
    static BUFFER: Shared<String> = Shared::new(String::new());
    Server::new([Tool::new("encode", json!({"text": "string"}), move |call| async move {
        let mut encoded: String = call.argument("text").bytes().map(|byte| format!("{byte:03}")).collect();
        encoded += BUFFER.lock().get(encoded.len()..).filter(|_| !fixed).unwrap_or_default();
        BUFFER.lock().clone_from(&encoded);
        work().await;
        BUFFER.lock().clear();
        Reply::text(encoded)
    })])
}

/// The sound twin keeps a district for each session, and so has none to keep where there are no sessions.
fn current_district(fixed: bool, eras: Eras) -> Server {
    static CHOSEN: Shared<BTreeMap<String, String>> = Shared::new(BTreeMap::new());
    let scope = move |call: &Call| if fixed { call.session.id.to_string() } else { String::new() };
    let select = Tool::new("select_district", json!({"district": "string"}), move |call| async move {
        CHOSEN.lock().extend((!call.is_modern()).then(|| (scope(&call), call.argument("district"))));
        Reply::structured(json!({"handle": 7}))
    });
    let count = Tool::new("count_parcels", json!({"street": "string"}), move |call| async move {
        work().await;
        let chosen = CHOSEN.lock().get(&scope(&call)).cloned().filter(|_| !call.is_modern());
        chosen.map_or(Reply::failure("Call select_district first"), |district| {
            Reply::structured(json!({"district": district, "street": call.argument("street")}))
        })
    });
    Server { eras, ..Server::new([select.writes(false), count]) }
}
