//! `crossing`: concurrent calls get their own answers and their own side traffic.

mod batch;
mod budget;
mod confirm;
mod layout;
mod planner;
mod score;
mod weigh;

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;

pub use batch::{Batch, Member};

use super::{Covered, Outcome};
use crate::judge::{Sign, Symptom};
use crate::lab::Lab;
use crate::run::Run;
use crate::stats::Tally;
use crate::vocabulary::{Ids, Kind, Sessions};

pub const NAME: &str = "crossing";
const MANY_TOOLS: usize = 4;

/// What the rounds showed, for diagnosis.
#[derive(Default)]
pub struct Observed {
    /// For each kind, the round that established it.
    pub leads: BTreeMap<Kind, Lead>,
    pub signs: HashSet<Sign>,
    /// The settings in which a fault showed.
    pub settings: HashSet<(Sessions, Ids)>,
    /// The time spent beyond the planned rounds.
    overtime: Duration,
}

#[derive(Clone)]
pub struct Lead {
    pub batch: Batch,
    pub symptom: Symptom,
    /// Its layout's failed rounds.
    pub rate: Tally,
}

pub async fn check(run: &mut Run<'_>, lab: &mut Lab, eras: usize) -> Outcome {
    let mut layouts = match (&run.scenario.sessions, lab.is_stdio()) {
        (chosen, _) if !chosen.is_empty() => chosen.clone(),
        (_, true) => vec![Sessions::Shared],
        (_, false) => Sessions::ALL.to_vec(),
    };
    layouts.sort_unstable();
    layouts.dedup();
    let (mut observed, before) = (Observed::default(), rounds(run));
    let mut outcome = Ok(());
    for &sessions in &layouts {
        outcome = layout::run(run, lab, sessions, layouts.len() * eras, &mut observed).await;
        lab.rest().await;
        if outcome.is_err() || (run.scenario.fail_fast && run.report.has_fault()) {
            break;
        }
    }
    let all = rounds(run);
    run.report.findings.iter_mut().filter(|finding| finding.check == NAME).for_each(|finding| finding.rounds = all);
    if outcome.is_ok() {
        crate::explain::diagnose(run, lab, &observed).await;
    }
    if let Some(doubt) = &lab.blind {
        return Err(doubt.clone().into());
    }
    let tools: HashSet<&str> = lab.probes().iter().map(|probe| probe.operation.name.as_str()).collect();
    if tools.len() > MANY_TOOLS && observed.leads.keys().any(|kind| kind.is_crossing()) {
        run.report.note("The rate is over rounds of many tools. If only some are at fault, name those with --tool to measure theirs.");
    }
    if lab.slowest_latency() < lab.baseline + Duration::from_micros(1500) && !run.report.has_fault() {
        run.report.note("The tools answer without waiting, so calls barely overlap inside the server, and a pass says little about its handlers. Name a tool that does I/O with --tool.");
    }
    outcome?;
    Ok(Covered {
        rounds: all - before,
        detail: format!("{} in each round", crate::text::count(run.report.batch, "call")),
    })
}

fn rounds(run: &Run<'_>) -> u64 {
    run.report.layouts.iter().map(|layout| layout.crossing.rounds).sum()
}
