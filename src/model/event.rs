//! One thing that happened on the wire or in a started command, as `--trace` writes it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{Effect, Purpose, SessionNumber};
use crate::protocol::Id;

/// docs/logs.md describes these fields, which are only ever added to.
#[derive(Debug, Serialize)]
pub struct Event<'a> {
    pub at_ms: f64,
    pub check: &'a str,
    pub purpose: Purpose,
    /// Counts the plans of a run.
    pub round: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionNumber>,
    #[serde(flatten)]
    pub what: EventKind<'a>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum EventKind<'a> {
    SessionOpened {
        identity: usize,
        replica: usize,
    },
    SessionClosed,
    HttpRequest {
        stream: &'a Stream,
        method: &'a str,
        url: &'a str,
        headers: BTreeMap<&'a str, &'a str>,
    },
    HttpResponse {
        stream: &'a Stream,
        status: u16,
    },
    Sent {
        stream: &'a Stream,
        message: Value,
    },
    Received {
        stream: &'a Stream,
        message: Value,
    },
    /// Bytes that are no JSON-RPC message.
    Garbled {
        stream: &'a Stream,
        text: Cow<'a, str>,
    },
    CallEnded {
        id: &'a Id,
        effect: Effect,
        outcome: String,
    },
    ProcessStarted {
        pid: u32,
    },
    ProcessEnded {
        pid: u32,
        status: String,
    },
    Printed {
        pid: u32,
        text: &'a str,
    },
}

/// Where a message travelled, which is kept apart from the id that it claims.
#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stream {
    /// The session's own: a pipe, the HTTP+SSE stream, the GET stream or a subscription.
    Session,
    /// A POST that expects no answer.
    Notice,
    /// The HTTP exchange of the request with this id, and any that resumes it.
    Request(Id),
}
