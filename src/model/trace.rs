//! Reads a trace again, and puts its events together as rounds, so that a recorded run can be a test of the judges.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Call, Event, EventKind, Exchange, Markers, Operation, Outcome, Request, Round, Stream, Time};
use crate::protocol::{Id, Method};

pub fn events(trace: &str) -> serde_json::Result<Vec<Event>> {
    trace.lines().map(serde_json::from_str).collect()
}

/// Each round that called a tool, with the calls that hold a marker. Every call is taken for one of the first probe.
pub fn rounds(events: &[Event], markers: Markers) -> Vec<Round> {
    let mut rounds: BTreeMap<u64, Round> = BTreeMap::new();
    for event in events {
        let (at, session) = (Time::from_secs_f64(event.at_ms / 1e3), event.session.unwrap_or(0));
        let round = rounds.entry(event.round).or_insert_with(|| Round { purpose: event.purpose, ..Round::default() });
        match &event.kind {
            EventKind::Sent { message, .. } => {
                let call = call(message, session as usize, markers);
                round
                    .exchanges
                    .extend(call.map(|call| Exchange { session, ..Exchange::unsent(call, Outcome::Empty, at) }));
            }
            EventKind::Received { stream, message } => {
                let claimed = Id::of(&message["id"]).filter(|_| message.get("method").is_none());
                let id = if let Stream::Request(id) = stream { Some(id) } else { claimed.as_ref() };
                let is_its_call = |one: &&mut Exchange| one.session == session && Some(&one.call.id) == id;
                let Some(exchange) = round.exchanges.iter_mut().find(is_its_call) else { continue };
                if claimed.as_ref() == id && exchange.reply.outcome.answer().is_none() {
                    (exchange.ended, exchange.reply.outcome) = (at, Outcome::Answered(message.clone()));
                } else {
                    exchange.reply.side.push(at, Ok(message.clone()), 0);
                }
            }
            _ => {}
        }
    }
    rounds.into_values().filter(|round| !round.exchanges.is_empty()).collect()
}

fn call(message: &Value, slot: usize, markers: Markers) -> Option<Call> {
    let params = Some(&message["params"]).filter(|_| message["method"] == Method::CallTool.as_str())?;
    let operation = Arc::new(Operation::new(Method::CallTool, params["name"].as_str()?));
    let marker = markers.find_in(&params["arguments"]).into_iter().next()?;
    let request = Request { probe: 0, ..Request::new(operation, params["arguments"].clone(), marker) };
    Some(Call { id: Id::of(&message["id"])?, ..Call::new(slot, 0, Arc::new(request)) })
}
