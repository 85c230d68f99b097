//! What a check returns, and the comparison of trials with controls that most checks get there by.

use super::Context;
use crate::diagnose::{Cause, Occasion, Witness, name_cause, reproduction_of_check};
use crate::discover::Lab;
use crate::judge::{Contrast, FailedRound, Symptom};
use crate::model::{Experiment, Finding, InconclusiveReason, Kind, ReasonKind, Reproduction, Sessions, Tally};

pub type Checked = Result<Conclusion, Unable>;

#[derive(Default)]
pub struct Conclusion {
    pub rounds: u64,
    /// What it covered.
    pub detail: String,
    pub findings: Vec<Finding>,
    /// Why it could not finish, after it may have found something.
    pub unsettled: Option<InconclusiveReason>,
}

pub enum Unable {
    /// It cannot run on this target. That is inconclusive only if it was asked for by name.
    NotApplicable(InconclusiveReason),
    /// It ran and proved nothing.
    Undecided(InconclusiveReason),
    /// The scenario is wrong in a way that only a call could show.
    Mistake(crate::error::Error),
}

/// Trials with what is suspected, controls without it, and the first trial that failed.
#[derive(Default)]
pub struct Trials {
    pub contrast: Contrast,
    pub example: Option<FailedRound>,
}

/// What a check other than `crossing` has proven.
#[derive(Clone, Copy)]
pub struct Accusation<'a> {
    pub kind: Kind,
    pub cause: Cause,
    /// The start of the summary: what was going on.
    pub circumstance: &'a str,
    /// What the controls left out, if there were any.
    pub control: Option<&'a str>,
}

impl Conclusion {
    pub fn new(rounds: u64, detail: impl Into<String>, findings: impl IntoIterator<Item = Finding>) -> Self {
        Self { rounds, detail: detail.into(), findings: findings.into_iter().collect(), unsettled: None }
    }
}

impl From<InconclusiveReason> for Unable {
    fn from(reason: InconclusiveReason) -> Self {
        Self::Undecided(reason)
    }
}

pub fn not_applicable<T>(what: impl Into<String>, next: impl Into<String>) -> Result<T, Unable> {
    Err(Unable::NotApplicable(ReasonKind::NotApplicable.because(what, next)))
}

impl Trials {
    pub fn add(&mut self, failed: Option<FailedRound>) {
        self.contrast.suspect.add(failed.is_some());
        self.example = self.example.take().or(failed);
    }

    pub fn add_control(&mut self, failed: bool) {
        self.contrast.control.add(failed);
    }

    /// Whether a trial showed what only a fault explains, or the controls have settled it.
    pub fn is_proven(&self) -> bool {
        self.contrast.is_proven()
            || self.example.as_ref().is_some_and(|failed| failed.symptom.proof == crate::judge::Proof::Certain)
    }

    pub fn count(&self) -> u64 {
        self.contrast.suspect.trials
    }

    pub fn all_failed(&self) -> bool {
        self.contrast.suspect.hits == self.count()
    }

    /// Why no pass is earned, if trials failed too seldom for proof and too often to be ignored.
    pub fn unsettled(&self, check: &str, circumstance: &str) -> Option<InconclusiveReason> {
        let Tally { hits, trials } = self.contrast.suspect;
        let what = format!("{circumstance}, calls failed in {hits} of {trials} tries: too few to be sure");
        self.contrast
            .odds()
            .is_suspicious()
            .then(|| ReasonKind::Unsettled.because(what, format!("run --check {check} again")))
    }

    /// The finding, if any trial failed. It belongs to the check that is running.
    pub fn accuse(&self, context: &Context<'_>, lab: &Lab, accusation: Accusation<'_>) -> Option<Finding> {
        let (FailedRound { round, symptom }, Contrast { suspect, control }) = (self.example.as_ref()?, self.contrast);
        let (Accusation { kind, cause, circumstance, .. }, scenario) = (accusation, context.scenario);
        let slots = || round.exchanges.iter().map(|exchange| exchange.call.slot);
        let sessions = if slots().min() == slots().max() { Sessions::Shared } else { Sessions::Separate };
        let (witness, symptom) = (Witness { scenario, oracle: &lab.oracle }, Symptom { kind, ..symptom.clone() });
        let mut finding = witness.finding(context.current.check, round, &[], &symptom, Occasion::new(1, sessions));
        finding.summary = format!("{circumstance}, {}", finding.summary);
        (finding.failed_rounds, finding.rounds) = (suspect.hits, suspect.trials);
        let row = |setting: &str, tally: Tally| Experiment {
            setting: setting.to_lowercase(),
            failed_rounds: tally.hits,
            rounds: tally.trials,
        };
        let experiments = accusation.control.map(|setting| vec![row(circumstance, suspect), row(setting, control)]);
        name_cause(&mut finding, cause, lab.server(), experiments.unwrap_or_default());
        let reproduction = reproduction_of_check(scenario, &lab.oracle, lab.server(), round, sessions);
        finding.reproduction =
            Some(Reproduction { failed_rounds: suspect.hits, rounds: suspect.trials, ..reproduction });
        Some(finding)
    }
}
