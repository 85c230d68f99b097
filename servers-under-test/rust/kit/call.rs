//! One request, and the way back to whoever sent it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Server, Session, Shared, modern};

static RUNNING: Shared<BTreeMap<u64, Call>> = Shared::new(BTreeMap::new());
static SERIAL: AtomicU64 = AtomicU64::new(1);

pub enum Reply {
    Result(Value),
    Error(i64, String),
    /// The handler has written whatever the caller is to get.
    Handled,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Result(json!({"content": [{"type": "text", "text": text.into()}]}))
    }

    pub fn structured(value: Value) -> Self {
        Self::Result(json!({"content": [{"type": "text", "text": value.to_string()}], "structuredContent": value}))
    }

    pub fn failure(text: impl Into<String>) -> Self {
        Self::Result(json!({"content": [{"type": "text", "text": text.into()}], "isError": true}))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Event,
    Line,
    /// Unframed, for a reader that frames messages itself.
    Bare,
    /// A JSON reply, which has no room for side traffic.
    Body,
}

/// The writing end of a stream, which ends when the last clone is dropped.
#[derive(Clone)]
pub struct Outlet {
    sender: mpsc::Sender<Bytes>,
    framing: Framing,
}

impl Outlet {
    pub(super) fn new(framing: Framing) -> (Self, mpsc::Receiver<Bytes>) {
        // Bounded, so that a flooding server fills its reader's memory and not its own.
        let (sender, receiver) = mpsc::channel(64);
        (Self { sender, framing }, receiver)
    }

    /// Like the other ways to write, this returns whether the reader is still there.
    pub async fn send(&self, message: &Value) -> bool {
        if self.framing == Framing::Body && message.get("method").is_some() {
            return !self.is_closed();
        }
        self.send_encoded(message.to_string().as_bytes()).await
    }

    /// Frames bytes that need not be valid JSON.
    pub async fn send_encoded(&self, message: &[u8]) -> bool {
        self.write(self.frame(message)).await
    }

    /// For broadcasts, which one slow reader must not stall.
    pub fn offer(&self, message: &Value) {
        let _ = self.sender.try_send(self.frame(message.to_string().as_bytes()).into());
    }

    pub fn frame(&self, message: &[u8]) -> Vec<u8> {
        match self.framing {
            Framing::Event => [b"event: message\ndata: ", message, b"\n\n"].concat(),
            Framing::Line => [message, b"\n"].concat(),
            Framing::Bare | Framing::Body => message.to_vec(),
        }
    }

    pub async fn write(&self, bytes: impl Into<Bytes>) -> bool {
        self.sender.send(bytes.into()).await.is_ok()
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }
}

#[derive(Clone)]
pub struct Call {
    pub server: &'static Server,
    pub session: Arc<Session>,
    /// Null for a notification.
    pub id: Value,
    pub method: String,
    pub params: Value,
    pub authorization: String,
    pub out: Outlet,
    serial: u64,
    cancelled: Arc<Notify>,
}

impl Call {
    /// Takes any message from a client, and handles it in a task of its own.
    pub(super) fn start(server: &'static Server, session: Arc<Session>, message: Value, auth: &str, out: Outlet) {
        let Some(method) = message["method"].as_str() else { return session.answered(message) };
        let call = Self {
            server,
            session,
            id: message["id"].clone(),
            method: method.into(),
            params: message["params"].clone(),
            authorization: auth.into(),
            out,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            cancelled: Arc::default(),
        };
        RUNNING.lock().insert(call.serial, call.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = call.cancelled.notified() => {}
                // Only in the modern era does a disconnect cancel.
                () = call.out.closed(), if call.is_modern() => {}
                reply = server.handle(call.clone()) => call.reply_on(&call.out, reply).await,
            }
            RUNNING.lock().remove(&call.serial);
        });
    }

    pub fn cancel_where(matches: impl Fn(&Call) -> bool) {
        RUNNING.lock().values().filter(|call| matches(call)).for_each(|call| call.cancelled.notify_one());
    }

    /// The newest other call of the same method that is still running, on any session.
    pub fn peer(&self) -> Option<Call> {
        RUNNING.lock().values().rfind(|other| other.serial != self.serial && other.method == self.method).cloned()
    }

    pub fn is_modern(&self) -> bool {
        self.server.is_modern(&self.params)
    }

    pub fn revision(&self) -> &'static str {
        if self.is_modern() { modern::REVISION } else { *self.session.revision.lock() }
    }

    pub fn client_supports(&self, capability: &str) -> bool {
        if self.is_modern() {
            self.params["_meta"][modern::CAPABILITIES].get(capability).is_some()
        } else {
            self.session.capabilities.lock().get(capability).is_some()
        }
    }

    /// A string argument, or an empty string.
    pub fn argument(&self, name: &str) -> String {
        self.params["arguments"][name].as_str().unwrap_or_default().into()
    }

    /// What a server with no replaced handlers would answer.
    pub async fn usual(&self) -> Reply {
        self.server.usual(self).await
    }

    pub fn response(&self, reply: Reply) -> Option<Value> {
        match reply {
            _ if self.id.is_null() => None,
            Reply::Handled => None,
            Reply::Error(code, text) => Some(error(&self.id, code, &text)),
            Reply::Result(mut result) => {
                if self.is_modern() {
                    modern::complete(&self.method, &mut result);
                }
                Some(json!({"jsonrpc": "2.0", "id": self.id, "result": result}))
            }
        }
    }

    pub async fn reply_on(&self, out: &Outlet, reply: Reply) {
        if let Some(response) = self.response(reply) {
            out.send(&response).await;
        }
    }

    pub fn notification(method: &str, params: Value) -> Value {
        json!({"jsonrpc": "2.0", "method": method, "params": params})
    }

    /// Reports this call's progress, if its caller asked for that.
    pub async fn progress_on(&self, out: &Outlet, step: u32) {
        if let Some(token) = self.params["_meta"].get("progressToken") {
            let params = json!({"progressToken": token, "progress": step});
            out.send(&Self::notification("notifications/progress", params)).await;
        }
    }

    /// Sends a request to this call's client and waits for the result; null if it refuses or leaves.
    pub async fn ask(&self, method: &str, params: Value) -> Value {
        let (sender, answer) = oneshot::channel();
        let id = self.session.expect_answer(sender);
        self.out.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        tokio::select! {
            answer = answer => answer.unwrap_or_default(),
            () = self.out.closed() => Value::Null,
        }
    }
}

pub(super) fn error(id: &Value, code: i64, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})
}
