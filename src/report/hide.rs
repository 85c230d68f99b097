//! Leaves a server's data out of a report. Any sentence may quote it, so each is replaced by one of our own.

use serde_json::json;

use super::Report;
use crate::model::{Finding, ReasonKind, Status};
use crate::secrets::HIDDEN;
use crate::text::count;

const NEXT: &str = "run it without --hide-data to see what happened";

impl Report {
    pub(crate) fn without_data(mut self) -> Self {
        if !self.scenarios.is_empty() {
            return Self::of_scenarios(self.scenarios.into_iter().map(Self::without_data).collect());
        }
        self.findings.iter_mut().for_each(hide_finding);
        for tool in self.tools.iter_mut().filter(|tool| tool.allowed || tool.reach.is_none()) {
            (tool.sample, tool.reason) = (None, format!("its reach is {}", tool.reach.unwrap_or_default()));
        }
        for reason in &mut self.reasons {
            reason.output.clear();
            reason.command.take_if(|_| !matches!(reason.kind, ReasonKind::Unapproved | ReasonKind::DryRun));
            // These come from before any tool is called.
            if !matches!(
                reason.kind,
                ReasonKind::Unreachable | ReasonKind::Unapproved | ReasonKind::Interrupted | ReasonKind::DryRun
            ) {
                (reason.what, reason.next) =
                    (format!("nothing was proven, for a reason of the kind {}", json!(reason.kind)), NEXT.into());
            }
        }
        for check in self.checks.iter_mut().filter(|check| matches!(check.status, Status::Inconclusive | Status::Found))
        {
            check.detail.clear();
        }
        self.races.iter_mut().for_each(|race| race.detail.clear());
        self.suggested_races.clear();
        let left_out = self.notes.len() + self.to_reach_more.len();
        self.to_reach_more.clear();
        self.notes = vec![format!(
            "Arguments, answers, reproductions and {} were left out, as --hide-data asks.",
            count(left_out, "note")
        )];
        // The gates' reasons are given anew, from what is left.
        self.conclude();
        Self { masked: true, whole: None, ..self }
    }
}

fn hide_finding(finding: &mut Finding) {
    finding.summary = format!("The {} check found {}", finding.check, finding.kind);
    finding.reproduction = None;
    finding.output.clear();
    let Some(evidence) = &mut finding.evidence else { return };
    (evidence.field, evidence.race) = (None, None);
    for call in &mut evidence.calls {
        (call.arguments, call.outcome, call.alone) = (HIDDEN.into(), HIDDEN.into(), None);
    }
}
