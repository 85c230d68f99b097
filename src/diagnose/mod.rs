//! From a fault to its likely cause and its smallest reproduction.

mod batch;
mod cause;
mod evidence;
mod experiments;
mod reproduction;
mod rules;
mod shrink;

use std::collections::BTreeMap;
use std::time::Duration;

pub use batch::{Batch, Member};
pub use cause::Cause;
pub use evidence::{Occasion, Witness};
use experiments::Experiments;
use foldhash::HashSet;
pub use reproduction::{cast, named_calls, of_check as reproduction_of_check};
use tokio::time;

use crate::discover::Lab;
use crate::judge::{Sign, Symptom};
use crate::model::{Diagnosis, Experiment, Finding, Ids, Kind, Rule, Sessions, Tally};
use crate::progress::Progress;
use crate::protocol::{Revision, TransportKind};
use crate::scenario::Scenario;
use crate::transport::ServerInfo;

const EXPERIMENTS: Duration = Duration::from_millis(6500);
const SHRINKING: Duration = Duration::from_millis(3000);

/// What the rounds showed.
#[derive(Default)]
pub struct Observed {
    /// For each kind that was new, the round that established it.
    pub leads: BTreeMap<Kind, Lead>,
    pub signs: HashSet<Sign>,
    /// The settings in which a fault showed.
    pub settings: HashSet<(Sessions, Ids)>,
}

#[derive(Clone)]
pub struct Lead {
    pub batch: Batch,
    pub symptom: Symptom,
    /// Its layout's failed rounds.
    pub rate: Tally,
}

/// Explains the findings that have a lead. Nothing here counts in any rate.
pub async fn diagnose(
    scenario: &Scenario,
    progress: &Progress,
    lab: &mut Lab,
    observed: &Observed,
    findings: &mut [Finding],
) {
    let Some((&kind, lead)) = observed.leads.first_key_value() else { return };
    let Some(primary) = findings.iter().position(|finding| finding.kind == kind) else { return };
    findings[primary].reproduction = Some(reproduction::of_batch(scenario, lab, &lead.batch, lead.rate, None));
    if scenario.fail_fast || scenario.replay.is_some() {
        return;
    }
    progress.stage("diagnosing");
    let mut experiments = Experiments::new(observed, lead);
    // Whatever is done when the time is up is used.
    let _ = time::timeout(EXPERIMENTS, experiments.gather(lab)).await;
    lab.close_sessions().await;
    for finding in findings.iter_mut() {
        let Some(other) = observed.leads.get(&finding.kind) else { continue };
        let is_primary = finding.kind == kind;
        // Kinds that showed together in the experiments have one cause between them.
        let cause =
            experiments.cause(&lead.symptom).filter(|_| is_primary || experiments.kinds.contains(&finding.kind));
        let ServerInfo { transport, revision, .. } = *lab.server();
        let rule = rules::broken(other.symptom.sign, finding.kind, transport, revision)
            .or_else(|| rules::of_cause(cause?, finding.kind, transport, revision));
        describe(finding, cause, rule, if is_primary { experiments.table() } else { Vec::new() });
    }
    progress.stage("shrinking");
    let mut smallest = None;
    let _ = time::timeout(SHRINKING, shrink::shrink(lab, lead, &mut smallest)).await;
    lab.close_sessions().await;
    if let Some(shrunk) = smallest {
        findings[primary].reproduction =
            Some(reproduction::of_batch(scenario, lab, &shrunk.batch, shrunk.rate, Some(&shrunk.failed)));
    }
}

/// Gives a finding the cause that its check stands for.
pub fn name_cause(finding: &mut Finding, cause: Cause, server: &ServerInfo, experiments: Vec<Experiment>) {
    name_cause_in(finding, cause, server.transport, server.revision, experiments);
}

pub fn name_cause_in(
    finding: &mut Finding,
    cause: Cause,
    transport: TransportKind,
    revision: Revision,
    experiments: Vec<Experiment>,
) {
    let rule = rules::of_cause(cause, finding.kind, transport, revision);
    describe(finding, Some(cause), rule, experiments);
}

fn describe(finding: &mut Finding, cause: Option<Cause>, rule: Option<Rule>, experiments: Vec<Experiment>) {
    let unknown = (
        "The experiments fit no known pattern, or the fault was too rare to tell the settings apart.",
        "Replay the reproduction with the server's logging on, and look for state that outlives a single call.",
    );
    let (explanation, fix) = cause.map_or(unknown, |cause| (cause.text().explanation, cause.text().fix));
    finding.cause = cause.map(|cause| cause.text().slug.to_owned());
    finding.diagnosis = Some(Diagnosis { explanation: explanation.into(), fix: fix.into(), rule, experiments });
}
