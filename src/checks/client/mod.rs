//! Tests a client by playing its server and controlling the timing, so that its races show every time.

pub mod crossing;
pub mod early_close;
pub mod failures;
mod http;
mod judge;
mod oauth;
pub mod refresh;
mod relay;
mod server;
pub mod start;
#[cfg(test)]
mod tests;
mod trial;
pub mod turnover;

use judge::Wave;
use rand::prelude::*;
pub use relay::relay_if_asked;
use trial::{Conduct, Script, Trial};

use crate::checks::Context;
use crate::checks::conclusion::Unable;
use crate::diagnose::{Cause, Occasion, Witness, name_cause_in};
use crate::error::{Error, Result};
use crate::judge::{Oracle, Sign, Symptom};
use crate::model::{Experiment, Finding, InconclusiveReason, Kind, Markers, ReasonKind};
use crate::protocol::{Revision, TransportKind};
use crate::scenario::{Checks, Scenario};

/// What fits in one environment variable.
const CALLS_FOR_EACH_START: usize = 1000;

/// Starts the client under test, and keeps the history that its checks share.
pub struct Driver {
    markers: Markers,
    rng: SmallRng,
    next_round: u64,
    /// The revision to offer, and the one that the client last used.
    offered: Option<Revision>,
    pub used: Revision,
    /// The starts of this era whose waves paused after their first reply, in order.
    slow_starts: Vec<Trial>,
    /// Why the client is not started again in this era.
    pub failure: Option<InconclusiveReason>,
}

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.target.client.is_some()
}

impl Driver {
    pub fn new(context: &Context<'_>) -> Result<Self> {
        if context.scenario.batch > CALLS_FOR_EACH_START / 2 {
            return Err(Error::new("a client's batch must fit in its environment").help("use a batch of 500 or less"));
        }
        Ok(Self {
            markers: Markers::new(context.seed),
            rng: SmallRng::seed_from_u64(context.seed),
            next_round: 0,
            offered: context.scenario.protocol,
            used: Revision::Nov2025,
            slow_starts: Vec::new(),
            failure: None,
        })
    }

    /// Begins another era.
    pub fn offer(&mut self, revision: Revision) {
        self.offered = Some(revision);
        self.slow_starts.clear();
    }

    /// Starts the client with waves of these sizes. None if this start, or an earlier one, showed nothing.
    async fn start(
        &mut self,
        context: &mut Context<'_>,
        stage: &str,
        waves: Vec<usize>,
        conduct: Conduct,
    ) -> Option<Trial> {
        if self.failure.is_some() {
            return None;
        }
        context.progress.stage(format!("client: {stage}"));
        let script = Script { first_round: self.next_round, waves, revision: self.offered, conduct };
        // Having worked with a lone call first, a client whose every call fails in a cold wave is faulty, not misused.
        let has_worked = !self.slow_starts.is_empty() && script.waves[0] > 1;
        self.next_round += script.waves.len() as u64;
        let trial = trial::run(context, self.markers, &script, &mut self.rng).await;
        let trial = trial.and_then(|trial| trial.breach(self.markers, has_worked).map_or(Ok(trial), Err));
        let trial = trial.map_err(|reason| self.failure = Some(reason)).ok()?;
        self.used = trial.seen.revision.unwrap_or(self.used);
        context.software.clone_from(&trial.seen.software);
        context.current.calls +=
            trial.waves(self.markers).iter().map(|wave| wave.round.exchanges.len() as u64).sum::<u64>();
        if trial.sessions_left_open() > 0 {
            context
                .current
                .note("The client left sessions open when it ended; a server keeps those until they expire.");
        }
        Some(trial)
    }

    /// Why a check that was asked for by name cannot run. With `check = "all"` it is only left out.
    fn unable(context: &Context<'_>, reason: InconclusiveReason) -> Unable {
        if context.scenario.checks == Checks::All { Unable::NotApplicable(reason) } else { Unable::Undecided(reason) }
    }

    /// Starts it over HTTP for a check that stands by itself, so that its failure spoils no other.
    async fn start_apart(
        &mut self,
        context: &mut Context<'_>,
        stage: &str,
        waves: Vec<usize>,
        conduct: Conduct,
    ) -> Result<Trial, Unable> {
        if context.scenario.target.client == Some(TransportKind::Stdio) {
            return Err(Self::unable(
                context,
                ReasonKind::NotApplicable.because("this check needs HTTP", "leave out --transport stdio"),
            ));
        }
        let earlier = self.failure.clone();
        let trial = self.start(context, stage, waves, conduct).await;
        let failure = std::mem::replace(&mut self.failure, earlier);
        trial.ok_or_else(|| {
            Self::unable(
                context,
                failure.unwrap_or_else(|| ReasonKind::DriverContract.because("the client did not start", "")),
            )
        })
    }

    fn slow_waves(&self) -> impl Iterator<Item = Wave> {
        self.slow_starts.iter().flat_map(|trial| trial.waves(self.markers))
    }

    fn closes_early(&self) -> bool {
        self.slow_waves().any(|wave| wave.symptom(Kind::EarlyClose).is_some())
    }

    /// A finding of the check that is running, with wave number `nth` as its evidence.
    fn finding(&self, context: &Context<'_>, wave: &Wave, nth: u64, symptom: &Symptom) -> Finding {
        let oracle = &Oracle { markers: self.markers, revision: self.used, has_sessions: true, probes: Vec::new() };
        let (witness, occasion) =
            (Witness { scenario: context.scenario, oracle }, Occasion::new(nth.max(1), wave.sessions));
        let mut finding = witness.finding(context.current.check, &wave.round, &wave.symptoms, symptom, occasion);
        if let Some(cause) = cause_of(symptom) {
            self.name_cause(context, &mut finding, cause, Vec::new());
        }
        finding
    }

    fn name_cause(&self, context: &Context<'_>, finding: &mut Finding, cause: Cause, experiments: Vec<Experiment>) {
        let transport = context.scenario.target.client.unwrap_or(TransportKind::StreamableHttp);
        name_cause_in(finding, cause, transport, self.used, experiments);
    }
}

fn cause_of(symptom: &Symptom) -> Option<Cause> {
    match (symptom.kind, symptom.sign) {
        (Kind::EarlyClose, _) => Some(Cause::FirstFinisherCloses),
        (Kind::CrossedReply, _) => Some(Cause::RepliesMatchedByOrder),
        (Kind::LostReply, Sign::Hang | Sign::Error) => Some(Cause::ReplyDropped),
        (Kind::DuplicateReply, _) => Some(Cause::CallResent),
        (Kind::CollateralFailure, _) => Some(Cause::FailureSpreads),
        (Kind::RepeatedId, _) => Some(Cause::IdsReused),
        _ => None,
    }
}
