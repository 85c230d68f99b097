//! What one check, or the discovery before it, came to in one protocol era. The report is derived from these.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    Advice, Exchange, Finding, Growth, InconclusiveReason, Latencies, Layout, MatrixCell, Outcome, Round, Tally,
    ToolUse,
};
use crate::model::{Kind, Status};

/// Notes beyond this many are dropped, since a server's text can make each one new.
pub const MOST_NOTES: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct CheckOutcome {
    pub check: &'static str,
    /// None while it runs, and for work that has no line among the report's checks.
    pub ending: Option<Ending>,
    /// One for each kind and race.
    pub findings: Vec<Finding>,
    /// What it could not judge on the way; one for each kind.
    pub reasons: Vec<InconclusiveReason>,
    pub notes: Vec<String>,
    pub calls: u64,
    pub refused: u64,
    pub shedding: Shedding,
    /// Whether two calls that the server took have overlapped in some round.
    pub has_overlap: bool,
    pub layouts: Vec<Layout>,
    pub matrix: Vec<MatrixCell>,
    pub tools: Vec<ToolUse>,
    /// The tools, by title, that had a successful call judged beside another call.
    pub overlapped: BTreeSet<String>,
    /// Those whose misses or errors joined the rounds.
    pub called: BTreeSet<String>,
    /// What would reach more tools.
    pub advice: Vec<Advice>,
    pub growth: Vec<Growth>,
    pub latencies: Latencies,
    pub races: Vec<super::RaceRun>,
    pub writes: super::Writes,
    /// A `[[race]]` for each tool that was left out for safety.
    pub suggested_races: Vec<String>,
}

/// The rounds in which the server refused calls or reported conflicts, and what it said first.
#[derive(Clone, Debug, Default)]
pub struct Shedding {
    pub rounds: Tally,
    pub example: Option<String>,
}

impl Shedding {
    /// Counts a round, with one of its calls that was refused.
    pub fn count(&mut self, refused: Option<&Exchange>) {
        self.rounds.add(refused.is_some());
        if let Some(Exchange { call, reply, .. }) = refused.filter(|_| self.example.is_none()) {
            self.example =
                Some(format!("{} was turned away: {}", call.request.operation.title(), reply.outcome.describe()));
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed {
        rounds: u64,
        detail: String,
    },
    /// It ran and proved nothing.
    Undecided(InconclusiveReason),
    /// It cannot run on this target. That is inconclusive only if it was asked for by name.
    NotApplicable(InconclusiveReason),
    /// It was left out, for this reason.
    Skipped(&'static str),
}

impl CheckOutcome {
    pub fn new(check: &'static str) -> Self {
        Self { check, ..Self::default() }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.notes.len() < MOST_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Round after round may give the same kind of reason in other words, and the first says enough.
    pub fn add_reason(&mut self, reason: InconclusiveReason) {
        if self.reasons.iter().all(|known| known.kind != reason.kind) {
            self.reasons.push(reason);
        }
    }

    pub fn add_finding(&mut self, finding: Finding) {
        if self.findings.iter().all(|known| (known.kind, &known.race) != (finding.kind, &finding.race)) {
            self.findings.push(finding);
        }
    }

    pub fn finding_mut(&mut self, kind: Kind) -> Option<&mut Finding> {
        self.findings.iter_mut().find(|finding| finding.kind == kind)
    }

    pub fn count_calls(&mut self, round: &Round) {
        let is_refused = |exchange: &&Exchange| exchange.reply.outcome.refusal().is_some();
        let is_taken =
            |exchange: &Exchange| !is_refused(&exchange) || matches!(exchange.reply.outcome, Outcome::Conflict(_));
        let refused = round.exchanges.iter().filter(is_refused).count();
        self.shedding.count(round.exchanges.iter().find(is_refused));
        self.has_overlap |= round.has_overlap(|_, exchange| is_taken(exchange));
        self.calls += (round.exchanges.len() - refused) as u64;
        self.refused += refused as u64;
        self.count_overlap(
            round,
            (0..round.exchanges.len()).filter(|&index| round.exchanges[index].success().is_some()),
        );
    }

    /// Notes the tools of those of these judged calls that overlapped another.
    pub fn count_overlap(&mut self, round: &Round, judged: impl Iterator<Item = usize>) {
        let mut last_known = None;
        for index in judged {
            let operation = &round.exchanges[index].call.request.operation;
            if last_known == Some(Arc::as_ptr(operation)) {
                continue;
            }
            if self.overlapped.contains(&operation.name) || round.overlapping(index).next().is_some() {
                self.overlapped.insert(operation.title());
                last_known = Some(Arc::as_ptr(operation));
            }
        }
    }

    /// Every reason why it earned no pass.
    pub fn all_reasons(&self) -> impl Iterator<Item = &InconclusiveReason> {
        let last = if let Some(Ending::Undecided(reason)) = &self.ending { Some(reason) } else { None };
        self.reasons.iter().chain(last)
    }

    pub fn all_reasons_mut(&mut self) -> impl Iterator<Item = &mut InconclusiveReason> {
        let last = if let Some(Ending::Undecided(reason)) = &mut self.ending { Some(reason) } else { None };
        self.reasons.iter_mut().chain(last)
    }

    pub fn status(&self) -> Status {
        let is_unproven = self.all_reasons().next().is_some();
        if self.findings.iter().any(|finding| finding.kind != Kind::LoadShedding || !is_unproven) {
            Status::Found
        } else if is_unproven {
            Status::Inconclusive
        } else if matches!(self.ending, Some(Ending::Completed { .. })) {
            Status::Passed
        } else {
            Status::NotRun
        }
    }

    /// Whether something went wrong that may have left the server damaged.
    pub fn saw_trouble(&self) -> bool {
        matches!(self.status(), Status::Found | Status::Inconclusive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ReasonKind;

    #[test]
    fn a_check_that_could_not_judge_something_has_not_passed() {
        let mut outcome = CheckOutcome::new("ids");
        outcome.ending = Some(Ending::Completed { rounds: 3, detail: String::new() });
        assert_eq!((outcome.status(), outcome.saw_trouble()), (Status::Passed, false));
        outcome.add_reason(ReasonKind::OverLimit.because("too large", "fix it"));
        assert_eq!((outcome.status(), outcome.saw_trouble()), (Status::Inconclusive, true));
    }
}
