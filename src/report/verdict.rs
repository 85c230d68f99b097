//! Gates turn findings and rates into the verdict.

use super::{Report, ToolCounts};
use crate::model::{Advice, Finding, InconclusiveReason, Kind, Reach, ReasonKind, ToolUse, Verdict, upper_bound};
use crate::protocol::Method;
use crate::scenario::{Baseline, Known, RequiredTools};
use crate::text::{count, percent, some_of};

const ASSURE_ADVICE: &str = "run with --assure and without --rounds or --duration, or merge more runs";

impl Baseline {
    /// The baseline that accepts exactly what this report found.
    pub fn of(report: &Report) -> Self {
        let known = |part: &Report, finding: &Finding| Known {
            scenario: part.scenario.clone(),
            check: finding.check.clone(),
            kind: finding.kind,
            tools: finding.tools.clone(),
            race: finding.race.clone(),
        };
        let findings =
            report.parts().iter().flat_map(|part| part.findings.iter().map(move |finding| known(part, finding)));
        let findings: Vec<Known> = findings.collect();
        // A version that reads only format 1 would pass over the tools, and allow too much.
        Self { format: if findings.iter().all(|known| known.tools.is_empty()) { 1 } else { Self::FORMAT }, findings }
    }
}

pub(super) fn give_verdict(report: &mut Report) {
    let gates = report.gates.clone();
    let rate = report.crossing.rate.unwrap_or(0.0);
    let mut failed = Vec::new();

    for finding in &mut report.findings {
        // A crossing that showed only outside the counted rounds has no rate to be allowed by.
        let rate = if report.crossing.crossed_rounds > 0 { rate } else { f64::INFINITY };
        finding.accepted = gates.accept(finding, &report.scenario, rate);
        let listed =
            gates.known(&report.scenario).filter(|known| known.is_about(finding)).flat_map(|known| &known.tools);
        let listed: Vec<&str> = listed.map(String::as_str).collect();
        if !finding.accepted && !listed.is_empty() && finding.is_fault() {
            let new: Vec<&str> =
                finding.tools.iter().map(String::as_str).filter(|tool| !listed.contains(tool)).collect();
            failed.push(format!(
                "--baseline: {} is known in {}, and now shows in {}",
                finding.kind,
                some_of(&listed, 4),
                some_of(&new, 4)
            ));
        }
        if gates.strict && !finding.is_fault() && !finding.accepted {
            failed.push(format!("--strict: the warning {} fails the run", finding.kind));
        }
    }
    if let Some(limit) = gates.max_rate.filter(|&limit| rate > limit) {
        failed.push(format!("--max-rate: {} of rounds crossed, more than {}", percent(rate), percent(limit)));
    }

    report.reasons.retain(|reason| reason.kind != ReasonKind::Unassured);
    // A run that proved nothing cannot show that a finding is gone.
    if report.reasons.is_empty() {
        for kind in gates.expected.iter().filter(|&&kind| report.findings.iter().all(|found| found.kind != kind)) {
            failed.push(format!("the expected finding {kind} is gone; if it was fixed, stop expecting it"));
        }
        let ran = |known: &&Known| report.rounds_of(&known.check, known.race.as_ref()).is_some();
        // Whether a limit is met depends on the machine's speed.
        for stale in gates.known(&report.scenario).filter(ran).filter(|known| known.kind != Kind::LoadShedding) {
            if !report.findings.iter().any(|finding| stale.is_about(finding)) {
                let (kind, check) = (stale.kind, stale.race.as_ref().unwrap_or(&stale.check));
                failed.push(format!("--baseline: {kind} in {check} no longer shows; remove its entry"));
            }
        }
    }
    if let Some(reason) = gates.assure.and_then(|limit| unassured(report, limit)) {
        report.reasons.push(reason);
    }

    report.reasons.extend(gates.require_tools.and_then(|required| too_few_tools(report, required)));

    let faulty = report.findings.iter().any(|finding| finding.is_fault() && !finding.accepted);
    report.verdict = if faulty || !failed.is_empty() {
        Verdict::Fail
    } else if report.reasons.is_empty() {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    };
    report.failed_gates = failed;
}

fn too_few_tools(report: &Report, required: RequiredTools) -> Option<InconclusiveReason> {
    let ToolCounts { real, allowed, .. } = report.tool_counts().unwrap_or_default();
    let wanted = if let RequiredTools::AtLeast(number) = required { number } else { allowed.max(1) };
    let is_short =
        |tool: &&ToolUse| tool.allowed && tool.method == Some(Method::CallTool) && tool.reach != Some(Reach::Real);
    let short: Vec<&str> = report.tools.iter().filter(is_short).map(|tool| tool.name.as_str()).collect();
    let which = if short.is_empty() { String::new() } else { format!("; these did none: {}", some_of(&short, 6)) };
    let what = format!("--require-tools asks for {wanted}, and {} did real work{which}", count(real, "tool"));
    let fewer = Advice::new("ask for fewer, or leave out with --skip-tool those that cannot work here", None);
    let next = report.to_reach_more.first().cloned().unwrap_or(fewer);
    (real < wanted && !report.target.client).then(|| ReasonKind::Unassured.advising(what, next))
}

fn unassured(report: &Report, limit: f64) -> Option<InconclusiveReason> {
    let schedules = report.layouts.iter().flat_map(|layout| &layout.schedules);
    let bounds = schedules.map(|schedule| upper_bound(schedule.crossing.unclean_rounds(), schedule.crossing.rounds));
    let loosest = bounds.reduce(f64::max).unwrap_or(1.0);
    let reason =
        format!("in one schedule the rounds bound the rate at {}, not at {}", percent(loosest), percent(limit));
    // The margin absorbs rounding in the bound of a run sized exactly for it.
    (loosest > limit * 1.000_001).then(|| ReasonKind::Unassured.because(reason, ASSURE_ADVICE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Ids, Kind, Layout, Rate, Release, Sessions, Status};
    use crate::protocol::Revision;
    use crate::report::{CheckRun, Subject};
    use crate::scenario::Gates;

    fn report(crossed: u64, rounds: u64, kinds: &[Kind], gates: Gates) -> Report {
        let mut report = Report::new(Subject::default());
        let mut layout = Layout::new(Sessions::Separate, Revision::Nov2025);
        layout.crossing = Rate::new(crossed, rounds);
        *layout.schedule(Ids::Equal, Release::Barrier) = layout.crossing;
        report.layouts.push(layout);
        report.checks.push(CheckRun { name: "crossing".into(), status: Status::Passed, rounds, detail: String::new() });
        report.findings = kinds.iter().map(|&kind| Finding::example("crossing", kind, Default::default())).collect();
        report.gates = gates;
        report.conclude();
        report
    }

    #[test]
    fn max_rate_allows_crossings_only_up_to_the_limit() {
        let gates = || Gates { max_rate: Some(0.05), ..Gates::default() };
        let allowed = report(5, 100, &[Kind::CrossedReply], gates());
        assert!(allowed.verdict == Verdict::Pass && allowed.findings[0].accepted);
        assert_eq!(report(6, 100, &[Kind::CrossedReply], gates()).verdict, Verdict::Fail);
        assert_eq!(report(1, 100, &[Kind::CrossedReply, Kind::LostReply], gates()).verdict, Verdict::Fail);
    }

    #[test]
    fn a_baseline_fails_on_new_findings_and_on_stale_entries() {
        let baseline = Baseline::of(&report(5, 100, &[Kind::CrossedReply], Gates::default()));
        let gates = || Gates { baseline: Some(baseline.clone()), ..Gates::default() };
        assert_eq!(report(9, 100, &[Kind::CrossedReply], gates()).verdict, Verdict::Pass);
        assert_eq!(report(9, 100, &[Kind::CrossedReply, Kind::LostReply], gates()).verdict, Verdict::Fail);
        assert!(report(0, 100, &[], gates()).failed_gates[0].contains("no longer shows"));
    }

    #[test]
    fn an_expected_finding_must_show_unless_nothing_was_proven() {
        let gates = || Gates { expected: vec![Kind::CrossedReply], ..Gates::default() };
        assert_eq!(report(5, 100, &[Kind::CrossedReply], gates()).verdict, Verdict::Pass);
        let mut gone = report(0, 100, &[], gates());
        assert_eq!(gone.verdict, Verdict::Fail);
        gone.add_reason(ReasonKind::Unreachable.because("unreachable", "start it"));
        gone.conclude();
        assert_eq!(gone.verdict, Verdict::Inconclusive);
    }

    #[test]
    fn warnings_fail_only_a_strict_run() {
        assert_eq!(report(0, 9, &[Kind::Blocking], Gates::default()).verdict, Verdict::Pass);
        assert_eq!(report(0, 9, &[Kind::Blocking], Gates { strict: true, ..Gates::default() }).verdict, Verdict::Fail);
    }

    #[test]
    fn assurance_needs_enough_rounds() {
        let gates = || Gates { assure: Some(0.01), ..Gates::default() };
        assert_eq!(report(0, 298, &[], gates()).verdict, Verdict::Inconclusive);
        assert_eq!(report(0, 299, &[], gates()).verdict, Verdict::Pass);
    }
}
