//! Runs one check against a server in memory.

/// A check's outcome, as a test wants to see it.
#[derive(Debug, PartialEq)]
pub enum Tested {
    Accused(Kind),
    Cleared,
    Undecided(ReasonKind),
    NotApplicable,
}

/// A scenario whose server the harness starts.
pub fn scenario() -> Scenario {
    Scenario::new(Target { urls: vec!["http://localhost".into()], ..Target::stdio(["server"]) }).seed(1)
}

pub async fn outcomes(scenario: &Scenario, server: FakeServer) -> Vec<CheckOutcome> {
    let progress = Progress::default();
    let mut context = Context::new(scenario, &progress, Arc::clone(&server.recorder), scenario.seed.unwrap_or(1));
    match test_server(&mut context, vec![Arc::new(server)]).await {
        Err(Stop::Mistake(error)) => panic!("{error}"),
        Err(Stop::Inconclusive(reason)) => context.current.add_reason(reason),
        Ok(()) => {}
    }
    context.outcomes().cloned().collect()
}

pub async fn run_check(check: Check, server: FakeServer) -> Tested {
    outcome_of(check.as_str(), &scenario().checks([check]), server).await
}

pub async fn outcome_of(check: &str, scenario: &Scenario, server: FakeServer) -> Tested {
    let outcomes = outcomes(scenario, server).await;
    let outcome = outcomes.iter().find(|outcome| outcome.check == check);
    Tested::from(outcome.unwrap_or_else(|| panic!("{check} did not run: {:?}", outcomes.last().unwrap().reasons)))
}

impl From<&CheckOutcome> for Tested {
    fn from(outcome: &CheckOutcome) -> Self {
        match (
            outcome
                .findings
                .iter()
                .map(Finding::kind)
                .filter(|&kind| kind != Kind::LoadShedding || outcome.all_reasons().next().is_none())
                .min(),
            outcome.all_reasons().next(),
        ) {
            (Some(kind), _) => Self::Accused(kind),
            (None, Some(reason)) => Self::Undecided(reason.kind),
            (None, None) if outcome.status() == Status::Passed => Self::Cleared,
            (None, None) => Self::NotApplicable,
        }
    }
}

use std::sync::Arc;

use super::{Context, Stop, test_server};
use crate::model::{Check, CheckOutcome, Finding, Kind, ReasonKind, Status};
use crate::progress::Progress;
use crate::scenario::{Scenario, Target};
use crate::transport::fake::FakeServer;
