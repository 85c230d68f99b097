//! What happened on the wire in one round. Where a message arrived is kept apart from the id that it claims.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::limits;
use crate::plan::{Call, Id, Manner, Slot};
use crate::text::{duration, shorten};

/// Unique within a run, unlike a slot.
pub type SessionNumber = u64;

#[derive(Debug, Default)]
pub struct Round {
    /// One for each call of the plan, in the plan's order.
    pub exchanges: Vec<Exchange>,
    /// What came on sessions' own streams and answered no waiting call.
    pub overheard: Vec<Overheard>,
    /// Sessions that the plan closed and the server did not agree to end.
    pub left_open: usize,
}

#[derive(Debug)]
pub struct Exchange {
    pub call: Call,
    pub session: SessionNumber,
    pub sent: Instant,
    /// When the answer came, or the wait for it ended.
    pub ended: Instant,
    /// Unique within its session; part of its progress token.
    pub serial: u64,
    pub reply: Reply,
}

#[derive(Debug)]
pub struct Reply {
    pub end: End,
    /// All else that came on the request's own HTTP stream.
    pub side: Frames,
    /// What the server sent when asked for that stream again.
    pub replayed: Frames,
    /// Whether the server answered with an event stream.
    pub streamed: bool,
    /// Whether that stream was left and taken up again.
    pub resumed: bool,
}

/// How the wait for an answer ended.
#[derive(Clone, Debug)]
pub enum End {
    /// A response with the request's id: a result or an error.
    Answered(Value),
    /// An HTTP error status, with the start of its body.
    Status(u16, String),
    /// 429, 503 or the like, with the wait that the server asked for.
    Refused(Option<Duration>),
    /// The stream ended properly, without an answer.
    Empty,
    TimedOut(Duration),
    /// The connection broke.
    Broken(String),
    /// Nothing listens any more, or the process has ended.
    Gone(String),
    /// The server sent more than the harness takes.
    OverLimit(String),
    /// The harness itself ran out of something. Never the server's fault.
    Overloaded(String),
    /// The plan had the caller walk away.
    Left,
}

#[derive(Debug)]
pub struct Overheard {
    pub slot: Slot,
    pub session: SessionNumber,
    /// The id of the `subscriptions/listen` request whose stream this is.
    pub subscription: Option<Id>,
    pub frame: Frame,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub at: Instant,
    /// The message, or the start of bytes that were not one.
    pub content: Result<Value, String>,
}

/// Frames, of which only a bounded number and size are kept.
#[derive(Debug, Default)]
pub struct Frames {
    pub kept: Vec<Frame>,
    pub seen: usize,
    bytes: usize,
}

impl Frames {
    pub fn push(&mut self, content: Result<Value, String>, bytes: usize) {
        self.seen += 1;
        if self.kept.len() < limits::KEPT_MESSAGES && self.bytes < limits::KEPT_BYTES {
            self.bytes += bytes;
            self.kept.push(Frame { at: Instant::now(), content });
        }
    }

    pub fn messages(&self) -> impl Iterator<Item = &Value> {
        self.kept.iter().filter_map(|frame| frame.content.as_ref().ok())
    }
}

impl From<End> for Reply {
    fn from(end: End) -> Self {
        Self { end, side: Frames::default(), replayed: Frames::default(), streamed: false, resumed: false }
    }
}

/// Whether a message is a response. Requests are told by their method first, since their ids are the server's own.
pub fn is_response(message: &Value) -> bool {
    message.get("method").is_none() && (message.get("result").is_some() || message.get("error").is_some())
}

impl End {
    /// The result, unless it is an error in any form.
    pub fn success(&self) -> Option<&Value> {
        let Self::Answered(message) = self else { return None };
        message.get("result").filter(|result| result.get("isError") != Some(&Value::Bool(true)))
    }

    /// A few words for a person.
    pub fn describe(&self) -> String {
        match self {
            Self::Answered(message) => describe_response(message),
            Self::Status(status, body) if body.is_empty() => format!("HTTP {status}"),
            Self::Status(status, body) => format!("HTTP {status}: {body}"),
            Self::Refused(_) => "refused as too many requests, or unavailable".to_owned(),
            Self::Empty => "its stream ended without an answer".to_owned(),
            Self::TimedOut(waited) => format!("no answer within {}", duration(*waited)),
            Self::Broken(problem) => format!("the connection broke: {problem}"),
            Self::Gone(problem) | Self::OverLimit(problem) | Self::Overloaded(problem) => problem.clone(),
            Self::Left => "the caller left".to_owned(),
        }
    }
}

pub fn describe_response(message: &Value) -> String {
    let result = &message["result"];
    let texts = || result["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    let text = match message.get("error") {
        Some(error) => format!("error {}: {}", error["code"], error["message"].as_str().unwrap_or_default()),
        None if result["isError"] == true => format!("error: {}", texts().collect::<Vec<_>>().join(" ")),
        None if result.get("structuredContent").is_some() => result["structuredContent"].to_string(),
        None if texts().next().is_some() => texts().collect::<Vec<_>>().join(" "),
        None => result.to_string(),
    };
    shorten(&text, 400)
}

impl Exchange {
    /// A call whose session could not be opened. It has session number 0, which no session has.
    pub fn unsent(call: Call, end: End, now: Instant) -> Self {
        Self { call, session: 0, sent: now, ended: now, serial: 0, reply: end.into() }
    }

    pub fn latency(&self) -> Duration {
        self.ended - self.sent
    }

    pub fn success(&self) -> Option<&Value> {
        self.reply.end.success()
    }

    /// A caller that cancels or drops its call has no claim to any particular ending.
    pub fn walked_away(&self) -> bool {
        matches!(self.call.manner, Manner::CancelAfter(_) | Manner::DropAfter(_))
    }
}

impl Round {
    pub fn all_answered(&self) -> bool {
        self.exchanges.iter().all(|exchange| matches!(exchange.reply.end, End::Answered(_)))
    }

    /// Frees answers that have been judged. The next round then reuses their memory while it is still in the cache.
    pub fn forget_answers(&mut self) {
        for exchange in &mut self.exchanges {
            if let End::Answered(answer) = &mut exchange.reply.end {
                *answer = Value::Null;
            }
        }
    }

    /// The longest wait that a refusal asked for, if any call was refused.
    pub fn refusal(&self) -> Option<Duration> {
        let asked = |exchange: &Exchange| match exchange.reply.end {
            End::Refused(wait) => Some(wait.unwrap_or(Duration::from_millis(500))),
            _ => None,
        };
        self.exchanges.iter().filter_map(asked).max()
    }
}
