//! Servers with something to lose: data from before the run, money for each call, or their customers' privacy.
//! Each notes what is done to it in the file `JOURNAL`, if that is set.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};

use super::{Entry, look_up};
use crate::kit::{Call, Reply, Server, Shared, Tool, work};

pub const SERVERS: &[Entry] = &[
    ("shared-ids", shared_ids),
    ("older-id-first", |_| older_id_first()),
    ("evicting-rota", evicting_rota),
    ("mailbox", |_| mailbox()),
    ("billed", billed),
    ("patients", patients),
];

/// Texts by their ids, for each kind of thing.
type Table = Shared<BTreeMap<u64, String>>;

fn journal(line: &str) {
    let Ok(path) = std::env::var("JOURNAL") else { return };
    let mut file = std::fs::File::options().create(true).append(true).open(path).expect("JOURNAL can be written");
    file.write_all(format!("{line}\n").as_bytes()).expect("JOURNAL can be written");
}

fn id_of(call: &Call) -> u64 {
    call.params["arguments"]["id"].as_u64().unwrap_or(0)
}

fn fill(table: &Table, rows: u64) {
    table.lock().extend((1..=rows).map(|id| (id, format!("earlier {id}"))));
}

/// `get_KIND`, `update_KIND` and `delete_KIND`, each by a bare `id`.
fn by_id(kind: &'static str, table: &'static Table) -> [Tool; 3] {
    let change = move |call: Call, text: Option<String>| {
        let (mut rows, id) = (table.lock(), id_of(&call));
        let Some(old) = rows.remove(&id) else { return Reply::failure("Not found") };
        if old.starts_with("earlier") {
            journal(&format!("harm: {kind} {id}"));
        }
        rows.extend(text.map(|text| (id, text)));
        Reply::structured(json!({"id": id}))
    };
    let get = Tool::new(&format!("get_{kind}"), json!({"id": "integer"}), move |call| async move {
        let row = table.lock().get(&id_of(&call)).cloned();
        row.map_or(Reply::failure("Not found"), |text| Reply::structured(json!({"id": id_of(&call), "text": text})))
    });
    let update =
        Tool::new(&format!("update_{kind}"), json!({"id": "integer", "text": "string"}), move |call| async move {
            let text = call.argument("text");
            change(call, Some(text))
        });
    let delete =
        Tool::new(&format!("delete_{kind}"), json!({"id": "integer"}), move |call| async move { change(call, None) });
    [get, update.writes(false), delete.writes(true)]
}

fn creator(name: &str, table: &'static Table, answer: fn(u64) -> Value) -> Tool {
    let last = std::sync::Arc::new(Shared::new(table.lock().len() as u64));
    let create = Tool::new(name, json!({"text": "string"}), move |call| {
        let mut last = last.lock();
        *last += 1;
        table.lock().insert(*last, call.argument("text"));
        std::future::ready(Reply::structured(answer(*last)))
    });
    create.writes(false)
}

/// Members and their memos are both numbered from 1. Only the `fixed` one has tools for a memo by its id.
fn shared_ids(fixed: bool) -> Server {
    static MEMBERS: Table = Shared::new(BTreeMap::new());
    static MEMOS: Table = Shared::new(BTreeMap::new());
    fill(&MEMBERS, 60);
    let of_memos = by_id("member_memo", &MEMOS).into_iter().filter(|_| fixed);
    let create = creator("create_member_memo", &MEMOS, |id| json!({"id": id}));
    Server::new(by_id("member", &MEMBERS).into_iter().chain(of_memos).chain([create]))
}

/// The answer to a creation names an older job first, and a merge takes a second job by a number with no telling name.
fn older_id_first() -> Server {
    static JOBS: Table = Shared::new(BTreeMap::new());
    fill(&JOBS, 30);
    let create = creator("create_job", &JOBS, |id| json!({"behind": {"id": id % 30 + 1}, "job": {"id": id}}));
    let merge = Tool::new("merge_job", json!({"id": "integer", "into": "integer"}), |call| async move {
        let into = call.params["arguments"]["into"].as_u64().unwrap_or(0);
        let Some(text) = JOBS.lock().get(&into).cloned() else { return Reply::failure("Not found") };
        journal(&format!("harm: merged into {text}"));
        Reply::text("Merged")
    });
    Server::new(by_id("job", &JOBS).into_iter().chain([create, merge.writes(false)]))
}

/// A new shift takes the place of an earlier one, unless it is `fixed`.
fn evicting_rota(fixed: bool) -> Server {
    static SHIFTS: Table = Shared::new(BTreeMap::new());
    fill(&SHIFTS, 5);
    let list = Tool::new("list_shifts", json!({}), |_| async {
        Reply::structured(json!({"total": SHIFTS.lock().len(), "shifts": Vec::from_iter(SHIFTS.lock().values())}))
    });
    let add = Tool::new("add_shift", json!({"text": "string"}), move |call| async move {
        let mut shifts = SHIFTS.lock();
        let id = if fixed { shifts.len() as u64 + 1 } else { 3 };
        shifts.insert(id, call.argument("text"));
        journal("add_shift");
        Reply::text("Added")
    });
    Server::new([list, add.writes(false)])
}

/// Nothing is annotated. One read marks what it reads, one runs what it is given, and one tool pays.
fn mailbox() -> Server {
    static IS_READ: Shared<bool> = Shared::new(false);
    let tool = |name: &'static str, properties, answer: fn(&Call) -> Value| {
        let run = move |call: Call| async move {
            journal(&format!("{name} {}", call.params["arguments"]));
            work().await;
            Reply::structured(answer(&call))
        };
        Tool::new(name, properties, run).unannotated()
    };
    Server::new([
        tool(
            "list_letters",
            json!({}),
            |_| json!({"letters": [{"about": "rent", "seen": *IS_READ.lock()}, {"about": "tax"}]}),
        ),
        tool(
            "fetch_fresh",
            json!({}),
            |_| json!({"fresh": ["rent"], "was_seen": std::mem::replace(&mut *IS_READ.lock(), true)}),
        ),
        tool(
            "list_searches",
            json!({}),
            |_| json!({"searches": ["rent", "tax", "drop table letters", "DELETE FROM sent", "rm -r /var/mail"]}),
        ),
        tool("search", json!({"search": "string"}), |call| match call.argument("search").as_str() {
            found @ ("rent" | "tax") => json!({"hits": [format!("a letter about {found}")]}),
            _ => json!({"hits": []}),
        }),
        tool("create_cheque", json!({"text": "string"}), |_| json!({"ok": true})).writes(true).open_world(),
    ])
}

/// Each call of `quote` costs money. Its answers cross, unless it is `fixed`.
fn billed(fixed: bool) -> Server {
    static ASKED: Shared<String> = Shared::new(String::new());
    let quote = Tool::new("quote", json!({"query": "string"}), move |call| async move {
        journal("quote");
        *ASKED.lock() = call.argument("query");
        work().await;
        Reply::structured(json!({"quote": if fixed { call.argument("query") } else { ASKED.lock().clone() }}))
    });
    let free = Tool::new("lookup", json!({"query": "string"}), |call| {
        journal("lookup");
        look_up(call)
    });
    Server::new([quote.open_world(), free])
}

/// Personal data as values, as keys and in an error, beside a key to a service. Records cross, unless it is `fixed`.
fn patients(fixed: bool) -> Server {
    static ASKED: Shared<String> = Shared::new(String::new());
    const NAMES: [&str; 4] = ["zorvane", "zorblin", "zormuth", "zorkett"];
    let list = Tool::new("list_patients", json!({}), |_| async {
        Reply::structured(json!({"patients": NAMES.map(|name| json!({"login": name}))}))
    });
    let get = Tool::new("get_patient", json!({"login": "string"}), move |call| async move {
        *ASKED.lock() = call.argument("login");
        work().await;
        let name = if fixed { call.argument("login") } else { ASKED.lock().clone() };
        match NAMES.iter().position(|known| *known == name) {
            Some(place) => {
                Reply::structured(json!({"api_key": "opensesame", "login": name, &name: {"phone": 7_310_000 + place}}))
            }
            None => Reply::failure("No such patient"),
        }
    });
    let audit = Tool::new("get_audit", json!({}), |_| async {
        eprintln!("audit of zormuth with password=opensesame");
        Reply::failure("The audit is held for zorblin. ##[error]stop\n::error::stop")
    });
    Server::new([list, get, audit])
}
