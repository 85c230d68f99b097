//! From a fault to its likely cause and its smallest reproduction.

mod batch;
mod cause;
mod evidence;
mod excerpt;
mod experiments;
mod fates;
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
pub use reproduction::{cast, named_calls, of_check as reproduction_of_check, of_race as reproduction_of_race};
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
    pub fates: fates::Fates,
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
    let is_lasting = findings.iter().any(|finding| finding.lasting);
    let rate =
        if is_lasting && findings[primary].failed_rounds == 0 { Tally { hits: 1, trials: 1 } } else { lead.rate };
    findings[primary].reproduction = Some(reproduction::of_batch(scenario, lab, &lead.batch, rate, None));
    if scenario.fail_fast || scenario.replay.is_some() || (is_lasting && !lab.server().can_restart) {
        return;
    }
    progress.stage("diagnosing");
    let (mut experiments, mut smallest) = (Experiments::new(observed, lead), None);
    let restarts = if is_lasting { 4 } else { 1 };
    // Whatever is done when the time is up is used.
    let _ = time::timeout(EXPERIMENTS * restarts, experiments.gather(lab)).await;
    tidy(lab).await;
    progress.stage("shrinking");
    let _ = time::timeout(SHRINKING * restarts, shrink::shrink(lab, lead, &mut smallest)).await;
    tidy(lab).await;
    if let Some(shrunk) = smallest {
        experiments.add_reproduction(lab, &shrunk.batch, shrunk.rate);
        findings[primary].reproduction =
            Some(reproduction::of_batch(scenario, lab, &shrunk.batch, shrunk.rate, Some(&shrunk.failed)));
    }
    for finding in findings.iter_mut() {
        let Some(other) = observed.leads.get(&finding.kind) else { continue };
        let is_primary = finding.kind == kind;
        // Kinds that showed together in the experiments have one cause between them.
        let shares_it = is_primary || experiments.kinds.contains(&finding.kind);
        let causes = if shares_it { experiments.causes(&lead.symptom) } else { Vec::new() };
        let ServerInfo { transport, revision, .. } = *lab.server();
        let rule = rules::broken(other.symptom.sign, finding.kind, transport, revision)
            .or_else(|| rules::of_cause(*causes.first()?, finding.kind, transport, revision));
        describe(finding, &causes, rule, if is_primary { experiments.table() } else { Vec::new() });
    }
}

/// Experiments may be cut off at any moment, in the middle of a restart too.
async fn tidy(lab: &mut Lab) {
    lab.close_sessions().await;
    if lab.restarts_after_faults {
        let _ = lab.engine.restart().await;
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
    describe(finding, &[cause], rule, experiments);
}

/// With one cause it is the likely one; several are listed as candidates.
pub fn describe(finding: &mut Finding, causes: &[Cause], rule: Option<Rule>, experiments: Vec<Experiment>) {
    let each = |part: fn(cause::Text) -> &'static str| {
        causes
            .iter()
            .map(|cause| format!("If {}: {}", cause.text().slug, part(cause.text())))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (explanation, fix) = match causes {
        [] => (
            "The experiments fit no known pattern, or the fault was too rare to tell the settings apart.".into(),
            "Replay the reproduction with the server's logging on, and look for state that outlives a single call."
                .into(),
        ),
        [cause] => (cause.text().explanation.into(), cause.text().fix.into()),
        _ => (format!("No experiment told these apart. {}", each(|text| text.explanation)), each(|text| text.fix)),
    };
    let mut candidates: Vec<String> = causes.iter().map(|cause| cause.text().slug.to_owned()).collect();
    finding.cause = if causes.len() == 1 { candidates.pop() } else { None };
    finding.diagnosis = Some(Diagnosis { explanation, fix, candidates, rule, experiments });
}
