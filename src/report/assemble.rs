//! Derives a report from the outcomes so far, so that an interrupted run has one too.

use std::collections::BTreeSet;

use super::{CheckRun, Report};
use crate::model::{Check, CheckOutcome, Ending, Finding, Kind, Latencies, Reach, ReasonKind, Status, count_crossing};

impl Report {
    /// Adds the outcomes to a report that so far says only what was run, and gives the verdict.
    pub(crate) fn with_outcomes<'a>(mut self, outcomes: impl IntoIterator<Item = &'a CheckOutcome>) -> Self {
        let (mut latencies, mut overlapped, mut called) = (Latencies::default(), BTreeSet::new(), BTreeSet::new());
        for outcome in outcomes {
            self.calls += outcome.calls;
            self.refused += outcome.refused;
            self.layouts.extend(outcome.layouts.iter().cloned());
            outcome.findings.iter().for_each(|finding| self.add_finding(finding));
            outcome.all_reasons().for_each(|reason| self.add_reason(reason.clone()));
            outcome.notes.iter().for_each(|note| self.note(note));
            self.list_tools(&outcome.tools);
            for cell in &outcome.matrix {
                count_crossing(&mut self.matrix, &cell.caller, &cell.owner, cell.count);
            }
            if !outcome.growth.is_empty() {
                self.growth.clone_from(&outcome.growth);
            }
            for advice in &outcome.advice {
                if self.to_reach_more.iter().all(|known| known.what != advice.what) {
                    self.to_reach_more.push(advice.clone());
                }
            }
            self.add_races(&outcome.races, &outcome.writes, &outcome.suggested_races);
            overlapped.extend(&outcome.overlapped);
            called.extend(&outcome.called);
            latencies.merge(&outcome.latencies);
            self.add_check(outcome);
        }
        // What waits for approval is why there was nothing to call.
        if self.reasons.iter().any(|reason| reason.kind == ReasonKind::Unapproved) {
            self.reasons.retain(|reason| reason.kind != ReasonKind::NoUsableTool);
            self.to_reach_more.clear();
        }
        self.latency = latencies.summary();
        for tool in &mut self.tools {
            tool.used |= called.contains(&tool.name);
            if tool.works_alone && overlapped.contains(&tool.name) {
                tool.reach = Some(Reach::Real);
            }
        }
        // A crossing could have shown in any round of any layout and era.
        let rounds: u64 = self.layouts.iter().map(|layout| layout.crossing.rounds).sum();
        for finding in self.findings.iter_mut().filter(|finding| {
            finding.check == Check::Crossing.as_str() && !(finding.lasting && finding.failed_rounds == 0)
        }) {
            finding.rounds = finding.rounds.max(rounds);
        }
        for check in &mut self.checks {
            if self.findings.iter().any(|finding| finding.check == check.name && finding.kind != Kind::LoadShedding) {
                check.status = Status::Found;
            }
        }
        self.conclude();
        self
    }

    /// The first example of a kind stands for the later ones.
    fn add_finding(&mut self, finding: &Finding) {
        match self.finding_like(finding) {
            Some(first) => {
                first.failed_rounds += finding.failed_rounds;
                first.rounds += finding.rounds;
                first.tools.extend(finding.tools.iter().cloned());
            }
            None => self.findings.push(finding.clone()),
        }
    }

    /// A check has one line, for all the eras that it ran in.
    fn add_check(&mut self, outcome: &CheckOutcome) {
        let Some(ending) = &outcome.ending else { return };
        let (rounds, detail) = match (ending, outcome.reasons.first()) {
            (Ending::Undecided(reason) | Ending::NotApplicable(reason), _) | (_, Some(reason)) => {
                (0, reason.what.clone())
            }
            (Ending::Completed { rounds, detail }, None) => (*rounds, detail.clone()),
            (Ending::Skipped(why), None) => (0, (*why).to_owned()),
        };
        let line = CheckRun { name: outcome.check.to_owned(), status: outcome.status(), rounds, detail };
        match self.checks.iter_mut().find(|earlier| earlier.name == line.name) {
            None => self.checks.push(line),
            Some(_) if line.status == Status::NotRun => {}
            Some(earlier) if earlier.status == Status::NotRun => *earlier = line,
            Some(earlier) => {
                if earlier.detail != line.detail {
                    earlier.detail += &format!("; {}", line.detail);
                }
                earlier.rounds += line.rounds;
                earlier.status = earlier.status.max(line.status);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, ReasonKind, Verdict};
    use crate::report::Subject;

    fn completed(check: &'static str) -> CheckOutcome {
        CheckOutcome {
            ending: Some(Ending::Completed { rounds: 5, detail: "done".into() }),
            ..CheckOutcome::new(check)
        }
    }

    #[test]
    fn a_check_whose_advice_repeats_an_earlier_ones_is_still_inconclusive() {
        let mut outcomes = [completed("payload"), completed("ids")];
        outcomes[0].add_reason(ReasonKind::OverLimit.because("a reply was too large", "fix the server"));
        outcomes[1].add_reason(ReasonKind::OverLimit.because("a reply was too deep", "fix the server"));
        let report = Report::new(Subject::default()).with_outcomes(&outcomes);
        assert!(report.checks.iter().all(|check| check.status == Status::Inconclusive));
        assert_eq!((report.verdict, report.reasons.len()), (Verdict::Inconclusive, 2));
    }

    #[test]
    fn eras_share_a_line_and_a_finding_and_an_unfinished_check_keeps_what_it_found() {
        let found = |hits| Finding::example("ids", Kind::CrossedReply, crate::model::Tally { hits, trials: 4 });
        let first = CheckOutcome { findings: vec![found(3)], ..completed("ids") };
        let unfinished = CheckOutcome { findings: vec![found(1)], ..CheckOutcome::new("ids") };
        let report = Report::new(Subject::default()).with_outcomes(&[first, completed("ids"), unfinished]);
        assert_eq!((report.checks.len(), report.checks[0].status, report.checks[0].rounds), (1, Status::Found, 10));
        assert_eq!((report.verdict, report.findings.len(), report.findings[0].rate), (Verdict::Fail, 1, Some(0.5)));
    }
}
