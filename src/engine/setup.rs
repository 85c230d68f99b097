//! The calls that a scenario wants made on each new session before it is used.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Engine;
use crate::json;
use crate::model::{Call, Marker, Outcome, PLACEHOLDER, Request, Variables};
use crate::protocol::Id;
use crate::transport::Session;

/// Above every marker that a round uses.
const FIRST_NUMBER: u64 = 59_000_000;

#[derive(Default)]
pub struct Setup {
    /// For each identity, its calls, with the marker's placeholder still in them.
    calls: Vec<Vec<Call>>,
    made: AtomicU64,
}

impl Setup {
    pub fn new(calls: Vec<Vec<Call>>) -> Self {
        Self { calls, made: AtomicU64::new(0) }
    }

    /// The most calls that a new session needs.
    pub fn longest(&self) -> usize {
        self.calls.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Returns what the calls captured, or how each call meant for this session should end.
    pub(super) async fn run(&self, session: &Arc<dyn Session>, engine: &Engine) -> Result<Variables, Outcome> {
        let (mut variables, server) = (Variables::default(), &engine.info);
        for call in self.calls.get(session.opening().identity).into_iter().flatten() {
            let number = FIRST_NUMBER + self.made.fetch_add(1, Ordering::Relaxed);
            let marker = Marker::new(FIRST_NUMBER + number / 40_000, (number % 40_000) as usize);
            let arguments = json::replace(&call.request.arguments, PLACEHOLDER, &server.markers.text(marker));
            let request = Arc::new(Request { arguments, marker, ..Request::clone(&call.request) });
            let mut call = Call { id: Id::Number(1_000_000_000 + number as i64), request, ..call.clone() };
            variables.fill(&mut call.request)?;
            engine.ledger().admit(std::iter::once(&*call.request.operation)).await;
            let exchange = Arc::clone(session).prepare(call, false, server.timeout).await.await;
            let captures = exchange.call.captures.clone().unwrap_or_default();
            variables.capture(&captures, &exchange);
            engine.recorder().learn_data(std::slice::from_ref(&exchange));
            let (tool, outcome) = (exchange.call.request.operation.name.clone(), exchange.reply.outcome);
            if outcome.is_transient()
                || matches!(outcome, Outcome::Refused(_) | Outcome::Gone(..) | Outcome::Overloaded(_))
            {
                return Err(outcome);
            }
            let capture = outcome.success().and(variables.first_missing(&captures));
            if outcome.success().is_none() || capture.is_some() {
                return Err(Outcome::SetupFailed { tool, outcome: Box::new(outcome), capture });
            }
        }
        Ok(variables)
    }
}
