//! Right answers that are misdelivered, lost, repeated or damaged on the way out.

use std::collections::{BTreeMap, VecDeque};

use axum::http::StatusCode;
use axum::response::IntoResponse;

use super::{Entry, echo, found, look_up, lookup, lookup_with, slow_lookup};
use crate::kit::{Call, Outlet, Reply, Resume, Server, Shared, Tool, sleep_ms};

pub const SERVERS: &[Entry] = &[
    ("shared-slots", |fixed| slots(lookup(), if fixed { own_slot } else { |call| call.id.to_string() })),
    ("id-confusion", id_confusion),
    ("id-zero", id_zero),
    ("repeated-id", repeated_id),
    ("swapped-replies", swapped_replies),
    ("empty-stream", |fixed| drops_overlapping(fixed, false)),
    ("hang", |fixed| drops_overlapping(fixed, true)),
    ("duplicate-reply", duplicate_reply),
    ("interleaved-writes", interleaved_writes),
    ("spliced-writes", spliced_writes),
    ("torn-characters", torn_characters),
    ("careless-resume", careless_resume),
];

static SLOTS: Shared<BTreeMap<String, Outlet>> = Shared::new(BTreeMap::new());

/// Finds each reply's stream in a map. When keys collide, the later caller gets the first reply to be ready.
fn slots(tool: Tool, key: fn(&Call) -> String) -> Server {
    Server::new([tool]).on("tools/call", move |call| async move {
        SLOTS.lock().insert(key(&call), call.out.clone());
        let reply = call.usual().await;
        let slot = SLOTS.lock().remove(&key(&call));
        if let Some(out) = slot {
            call.reply_on(&out, reply).await;
        }
        Reply::Handled
    })
}

fn own_slot(call: &Call) -> String {
    format!("{} {}", call.session.id, call.id)
}

fn id_confusion(fixed: bool) -> Server {
    if fixed { Server::new([slow_lookup()]) } else { slots(slow_lookup(), |call| own_slot(call).replace('"', "")) }
}

/// Only tool calls are affected, so that a handshake under id 0 still works.
fn id_zero(fixed: bool) -> Server {
    Server::new([lookup()]).gate(move |_, message| {
        (!fixed && message["method"] == "tools/call" && message["id"] == 0)
            .then(|| StatusCode::ACCEPTED.into_response())
    })
}

fn repeated_id(fixed: bool) -> Server {
    if !fixed {
        return slots(slow_lookup(), own_slot);
    }
    Server::new([slow_lookup()]).on("tools/call", |call| async move {
        if SLOTS.lock().contains_key(&own_slot(&call)) {
            return Reply::Error(-32600, "That id is in use".into());
        }
        SLOTS.lock().insert(own_slot(&call), call.out.clone());
        let reply = call.usual().await;
        SLOTS.lock().remove(&own_slot(&call));
        reply
    })
}

/// Each response, id and all, goes to the POST of its session that has waited longest.
fn swapped_replies(fixed: bool) -> Server {
    static WAITING: Shared<BTreeMap<String, VecDeque<Outlet>>> = Shared::new(BTreeMap::new());
    let tool = lookup_with(move |call| async move {
        if fixed {
            return look_up(call).await;
        }
        WAITING.lock().entry(call.session.id.clone()).or_default().push_back(call.out.clone());
        let reply = look_up(call.clone()).await;
        let oldest = WAITING.lock().get_mut(&call.session.id).and_then(VecDeque::pop_front);
        call.reply_on(oldest.as_ref().unwrap_or(&call.out), reply).await;
        Reply::Handled
    });
    Server { json_replies: true, ..Server::new([tool]) }
}

fn drops_overlapping(fixed: bool, hang: bool) -> Server {
    static WORKER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    Server::new([lookup_with(move |call| async move {
        let worker = WORKER.try_lock();
        if fixed || worker.is_ok() {
            return look_up(call).await;
        }
        if hang {
            call.out.closed().await;
        }
        Reply::Handled
    })])
}

fn duplicate_reply(fixed: bool) -> Server {
    Server::new([lookup()]).deliver(move |call, response| async move {
        call.out.send(&response).await;
        if !fixed && call.peer().is_some() {
            call.out.send(&response).await;
        }
    })
}

fn interleaved_writes(fixed: bool) -> Server {
    Server::new([lookup()]).deliver(move |call, response| async move {
        let mut head = call.out.frame(response.to_string().as_bytes());
        if !fixed {
            let tail = head.split_off(head.len() / 2);
            call.out.write(head).await;
            sleep_ms(2).await;
            head = tail;
        }
        call.out.write(head).await;
    })
}

/// Holds each reply's tail until the next reply's head is out, so that the two make valid JSON.
fn spliced_writes(fixed: bool) -> Server {
    static HELD: Shared<Option<Vec<u8>>> = Shared::new(None);
    Server::new([lookup()]).deliver(move |call, response| async move {
        let mut head = call.out.frame(response.to_string().as_bytes());
        if fixed {
            call.out.write(head).await;
            return;
        }
        let tail = head.split_off(head.iter().position(|&byte| byte == b',').unwrap_or_default());
        let earlier = HELD.lock().replace(tail.clone());
        call.out.write([head, earlier.unwrap_or_default()].concat()).await;
        sleep_ms(15).await;
        if HELD.lock().take_if(|held| *held == tail).is_some() {
            call.out.write(tail).await;
        }
    })
}

/// Decodes each chunk on its own, like a gateway reading a pipe.
fn torn_characters(fixed: bool) -> Server {
    Server::new([echo()]).deliver(move |call, response| async move {
        let text = response.to_string();
        // Odd, and no multiple of three, so that characters of every width get split.
        let torn: String = text.as_bytes().chunks(16_381).map(String::from_utf8_lossy).collect();
        call.out.send_encoded(if fixed { text.as_bytes() } else { torn.as_bytes() }).await;
    })
}

fn careless_resume(fixed: bool) -> Server {
    let tool = lookup_with(|call| async move {
        for step in 1..=2 {
            call.progress_on(&call.out, step).await;
            sleep_ms(25).await;
        }
        found(&call)
    });
    Server { resume: Some(if fixed { Resume::Sound } else { Resume::Careless }), ..Server::new([tool]) }
}
