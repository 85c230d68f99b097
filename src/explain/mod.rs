//! From a fault to its likely cause and its smallest reproduction.

mod cause;
mod experiments;
mod reproduction;
mod rules;
mod shrink;

use std::time::Duration;

pub use cause::Cause;
pub use reproduction::{cast, named_calls, of_check as reproduction_of_check};

use crate::checks::crossing::{NAME, Observed};
use crate::lab::Lab;
use crate::report::{Diagnosis, Experiment, Finding};
use crate::run::Run;
use crate::vocabulary::{Revision, Transport};
use experiments::Findings;

const EXPERIMENTS: Duration = Duration::from_millis(6500);
const SHRINKING: Duration = Duration::from_millis(3000);

/// Explains what `crossing` found in this era, unless an earlier era already has. Nothing here counts in any rate.
pub async fn diagnose(run: &mut Run<'_>, lab: &mut Lab, observed: &Observed) {
    let is_new =
        |kind| run.report.findings.iter().any(|one| one.check == NAME && one.kind == kind && one.diagnosis.is_none());
    let Some((&kind, lead)) = observed.leads.iter().find(|(kind, _)| is_new(**kind)) else { return };
    let primary = |run: &mut Run<'_>, reproduction| {
        run.report
            .finding_mut(NAME, kind)
            .into_iter()
            .for_each(|finding| finding.reproduction.clone_from(&reproduction));
    };
    primary(run, Some(reproduction::of_batch(run, lab, &lead.batch, lead.rate, None)));
    if run.scenario.fail_fast || run.scenario.replay.is_some() {
        return;
    }
    run.progress.stage("diagnosing");
    let mut findings = Findings::new(observed, lead);
    // Whatever is done when the time is up is used.
    let _ = tokio::time::timeout(EXPERIMENTS, findings.gather(lab)).await;
    lab.rest().await;
    for other in observed.leads.values() {
        let Some(finding) = run.report.finding_mut(NAME, other.symptom.kind).filter(|one| one.diagnosis.is_none())
        else {
            continue;
        };
        let is_primary = finding.kind == kind;
        // Kinds that showed together in the experiments have one cause between them.
        let cause = findings.cause(&lead.symptom).filter(|_| is_primary || findings.kinds.contains(&finding.kind));
        let (transport, revision) = (lab.endpoint().transport, lab.endpoint().revision);
        let rule = rules::broken(other.symptom.sign, finding.kind, transport, revision)
            .or_else(|| rules::of_cause(cause?, finding.kind, transport, revision));
        describe(finding, cause, rule, if is_primary { findings.table() } else { Vec::new() });
    }
    run.progress.stage("shrinking");
    let mut smallest = None;
    let _ = tokio::time::timeout(SHRINKING, shrink::shrink(lab, lead, &mut smallest)).await;
    lab.rest().await;
    if let Some(shrunk) = smallest {
        primary(run, Some(reproduction::of_batch(run, lab, &shrunk.batch, shrunk.rate, Some(&shrunk.failed))));
    }
}

/// Gives a finding the cause that its check stands for.
pub fn name_cause(finding: &mut Finding, cause: Cause, lab: &Lab, experiments: Vec<Experiment>) {
    name_cause_in(finding, cause, lab.endpoint().transport, lab.endpoint().revision, experiments);
}

pub fn name_cause_in(
    finding: &mut Finding,
    cause: Cause,
    transport: Transport,
    revision: Revision,
    experiments: Vec<Experiment>,
) {
    let rule = rules::of_cause(cause, finding.kind, transport, revision);
    describe(finding, Some(cause), rule, experiments);
}

fn describe(
    finding: &mut Finding,
    cause: Option<Cause>,
    rule: Option<crate::report::Rule>,
    experiments: Vec<Experiment>,
) {
    let unknown = (
        "The experiments fit no known pattern, or the fault was too rare to tell the settings apart.",
        "Replay the reproduction with the server's logging on, and look for state that outlives a single call.",
    );
    let (explanation, fix) = cause.map_or(unknown, |cause| (cause.text().explanation, cause.text().fix));
    finding.cause = cause.map(|cause| cause.text().slug.to_owned());
    finding.diagnosis = Some(Diagnosis { explanation: explanation.into(), fix: fix.into(), rule, experiments });
}
