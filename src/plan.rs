//! A plan is data: which sessions to open, which calls to send when, and what to close.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::marker::Marker;
use crate::vocabulary::{Method, Release};

/// Where the engine keeps a session between plans.
pub type Slot = usize;

pub type Plan = Vec<Step>;

#[derive(Clone, Debug)]
pub enum Step {
    /// Opens these sessions at the same time. One that is already open stays as it is.
    Open(Vec<Opening>),
    /// The same, but each only once the one before is open.
    OpenInTurn(Vec<Opening>),
    /// Gives the session in `from` a second slot, to be used with other credentials or through another replica.
    Borrow {
        from: Slot,
        to: Opening,
    },
    /// Sends the calls and waits for all of them to end, perhaps closing a session meanwhile.
    Fire {
        calls: Vec<Call>,
        release: Release,
        closing: Option<(Slot, Duration)>,
    },
    Close(Vec<Slot>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Opening {
    pub slot: Slot,
    pub identity: usize,
    pub replica: usize,
    /// The id of `initialize`.
    pub id: i64,
    /// Also read the stream on which the server speaks unasked.
    pub listen: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub slot: Slot,
    pub id: Id,
    pub ask: Arc<Ask>,
    /// The wait after the release.
    pub after: Duration,
    pub manner: Manner,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Text(String),
}

/// How the caller behaves once its request is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Plain,
    CancelAfter(Duration),
    DropAfter(Duration),
    ReadSlowly,
    /// Leaves the stream at its first event with an id, and resumes it from there.
    ResumeMidway,
    /// Reads the whole stream, then asks for it again from its first event.
    ResumeAfterwards,
}

/// What a call asks for, apart from when and where it is sent.
#[derive(Clone, Debug)]
pub struct Ask {
    pub operation: Arc<Operation>,
    pub arguments: Value,
    pub marker: Marker,
    pub identity: usize,
    /// The probe that made it.
    pub probe: usize,
    /// Its place in that probe's calibrated pool; None for arguments never seen before.
    pub pooled: Option<usize>,
}

#[derive(Debug)]
pub struct Operation {
    pub method: Method,
    pub name: String,
    /// Arguments that the modern era repeats in headers: each header's suffix, and a JSON Pointer.
    pub mirrored: BTreeMap<String, String>,
}

impl Step {
    pub fn fire(calls: Vec<Call>) -> Self {
        Self::Fire { calls, release: Release::Barrier, closing: None }
    }
}

impl Call {
    pub fn new(slot: Slot, id: i64, ask: Arc<Ask>) -> Self {
        Self { slot, id: Id::Number(id), ask, after: Duration::ZERO, manner: Manner::Plain }
    }
}

impl Id {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            // Some servers keep every number as a float, and answer 7 with 7.0.
            Value::Number(number) => {
                let whole = || number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i64);
                number.as_i64().or_else(whole).map(Self::Number)
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Number(number) => (*number).into(),
            Self::Text(text) => text.as_str().into(),
        }
    }
}

impl Operation {
    pub fn list_tools() -> Arc<Self> {
        Arc::new(Self { method: Method::ListTools, name: Method::ListTools.to_string(), mirrored: BTreeMap::new() })
    }
}

impl Ask {
    /// A request for the tool list that no probe made, and so no oracle may judge.
    pub fn list_tools() -> Arc<Self> {
        let (operation, arguments) = (Operation::list_tools(), serde_json::json!({}));
        Arc::new(Self { operation, arguments, marker: Marker::new(0, 0), identity: 0, probe: usize::MAX, pooled: None })
    }

    /// Whether both would get the same answer from a sound server.
    pub fn same_question(&self, other: &Self) -> bool {
        self.identity == other.identity
            && self.operation.name == other.operation.name
            && self.arguments == other.arguments
    }
}
