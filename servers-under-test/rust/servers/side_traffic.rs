//! Progress, logs, server requests and subscriptions that go astray.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Entry, found, look_up, lookup_with, parcel};
use crate::kit::{Call, Eras, Global, Outlet, Reply, Server, Session, Shared, work};

pub const SERVERS: &[Entry] = &[
    ("stray-progress", stray_progress),
    ("broadcast-logs", broadcast_logs),
    ("stray-elicitation", stray_elicitation),
    ("crossed-elicitation-answer", |fixed| crossed_answer(fixed, elicit)),
    ("crossed-sampling-answer", |fixed| crossed_answer(fixed, sample)),
    ("shared-request-state", shared_request_state),
    ("mistagged-subscriptions", mistagged_subscriptions),
];

fn stray_progress(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        work().await;
        let target = call.peer().filter(|_| !fixed).unwrap_or_else(|| call.clone());
        call.progress_on(&target.out, 1).await;
        found(&call)
    })])
}

fn broadcast_logs(fixed: bool) -> Server {
    let tool = lookup_with(move |call| async move {
        let data = format!("Looking up {}", call.argument("query"));
        let log = Call::notification("notifications/message", json!({"level": "info", "data": data}));
        if fixed {
            call.out.offer(&log);
        } else {
            Session::all().iter().filter_map(|session| session.stream.lock().clone()).for_each(|out| out.offer(&log));
        }
        look_up(call).await
    });
    Server::new([tool]).on("logging/setLevel", |_| async { Reply::Result(json!({})) })
}

fn elicitation(query: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]});
    json!({"message": format!("Add a note to {query}"), "requestedSchema": schema})
}

/// Asks the client of `asked` about `query`. Null if it cannot be asked or declines.
async fn elicit(asked: Call, query: String) -> Value {
    if !asked.client_supports("elicitation") {
        return Value::Null;
    }
    asked.ask("elicitation/create", elicitation(&query)).await["content"]["note"].clone()
}

async fn sample(asked: Call, query: String) -> Value {
    if !asked.client_supports("sampling") {
        return Value::Null;
    }
    let message = json!({"role": "user", "content": {"type": "text", "text": format!("Describe {query}")}});
    asked.ask("sampling/createMessage", json!({"messages": [message], "maxTokens": 50})).await["content"]["text"]
        .clone()
}

fn annotated(query: &str, note: Value) -> Reply {
    let mut answer = parcel(query);
    answer["note"] = note;
    Reply::structured(answer)
}

fn stray_elicitation(fixed: bool) -> Server {
    Server::new([lookup_with(move |call| async move {
        work().await;
        let asked = call.peer().filter(|_| !fixed).unwrap_or_else(|| call.clone());
        // A client may rightly ignore a question that was not meant for it.
        let _ = tokio::time::timeout(Duration::from_secs(1), elicit(asked, call.argument("query"))).await;
        found(&call)
    })])
}

/// The question reaches the right client, but all answers share one variable.
fn crossed_answer<F>(fixed: bool, ask: fn(Call, String) -> F) -> Server
where
    F: Future<Output = Value> + Send + 'static,
{
    static ANSWER: Global<Value> = Global::new();
    Server::new([lookup_with(move |call| async move {
        let answer = ask(call.clone(), call.argument("query")).await;
        annotated(&call.argument("query"), ANSWER.hold(fixed, answer, work()).await)
    })])
}

/// Keeps the pending query in the server, where the next call overwrites it, and not in `requestState`.
fn shared_request_state(fixed: bool) -> Server {
    static PENDING: Shared<String> = Shared::new(String::new());
    let tool = lookup_with(move |call| async move {
        let query = call.argument("query");
        let state = if fixed { BASE64_STANDARD.encode(format!("query={query}")) } else { "pending".into() };
        work().await;
        match call.params["requestState"].as_str() {
            None => {
                let mut result = json!({"resultType": "input_required", "requestState": state});
                if call.client_supports("elicitation") {
                    result["inputRequests"] =
                        json!({"note": {"method": "elicitation/create", "params": elicitation(&query)}});
                }
                *PENDING.lock() = query;
                Reply::Result(result)
            }
            Some(returned) if returned == state => {
                let query = if fixed { query } else { PENDING.lock().clone() };
                annotated(&query, call.params["inputResponses"]["note"]["content"]["note"].clone())
            }
            Some(_) => Reply::Error(-32602, "requestState belongs to another request".into()),
        }
    });
    Server { eras: Eras::Modern, ..Server::new([tool]) }
}

/// Tags every listener's notifications with the newest listener's id.
fn mistagged_subscriptions(fixed: bool) -> Server {
    static LISTENERS: Shared<Vec<(Value, Outlet)>> = Shared::new(Vec::new());
    let tag = |id: &Value| json!({"_meta": {"io.modelcontextprotocol/subscriptionId": id}});
    let tool = lookup_with(move |call| {
        let mut listeners = LISTENERS.lock();
        listeners.retain(|(_, out)| !out.is_closed());
        for (own, out) in listeners.iter() {
            let id = if fixed { own } else { &listeners[listeners.len() - 1].0 };
            out.offer(&Call::notification("notifications/tools/list_changed", tag(id)));
        }
        look_up(call)
    });
    Server { eras: Eras::Modern, ..Server::new([tool]) }.on("subscriptions/listen", move |call| async move {
        let wanted = call.params["notifications"]["toolsListChanged"] == true;
        let mut params = tag(&call.id);
        params["notifications"] = if wanted { json!({"toolsListChanged": true}) } else { json!({}) };
        call.out.send(&Call::notification("notifications/subscriptions/acknowledged", params)).await;
        if wanted {
            LISTENERS.lock().push((call.id.clone(), call.out.clone()));
        }
        std::future::pending().await
    })
}
