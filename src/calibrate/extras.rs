//! Probes that widen `crossing` beyond what earns its pass: a tool's options, and tools that only ever fail.

use std::time::{Duration, Instant};

use super::sample::{Sampling, sample};
use super::{SLOW, judge_alone};
use crate::history::{End, Round};
use crate::judge::Probe;
use crate::lab::Lab;
use crate::report::ToolUse;
use crate::run::Run;

const BUDGET: Duration = Duration::from_secs(3);
/// More would crowd out the calls that can be judged.
const MOST_FAILING: usize = 3;

/// Calibrates these probes, and adds those that turn out useful after all the others.
pub async fn add_extras(run: &mut Run<'_>, lab: &mut Lab, extras: Vec<Probe>) {
    let started = Instant::now();
    let patience = SLOW.min(run.scenario.timeout);
    let how = Sampling::new(run, lab, patience);
    for extra in extras.into_iter().take_while(|_| started.elapsed() < BUDGET) {
        if extra.only_errors && lab.probes().iter().filter(|probe| probe.only_errors).count() == MOST_FAILING {
            continue;
        }
        let index = lab.probes().len();
        lab.probes_mut().push(Probe { is_extra: true, ..extra });
        let rounds = sample(lab, index..index + 1, how).await.unwrap_or_default();
        let probe = &mut lab.probes_mut()[index];
        let tells = if probe.only_errors { probe.profile.echoes() } else { probe.profile.tells_calls_apart() };
        if !(tells && probe.repeatable && rounds.iter().all(|round| is_prompt(round, patience))) {
            lab.probes_mut().pop();
            continue;
        }
        if probe.only_errors {
            let reason = "only its errors, which repeat the marker; give it arguments with --call".to_owned();
            run.list_tool(ToolUse { name: super::title(&probe.operation), used: true, reason });
        } else {
            // Some mix of options may wait by design, so rounds keep to those that were tried.
            probe.renewable = false;
        }
        rounds.iter().for_each(|round| judge_alone(run, lab, round));
    }
}

fn is_prompt(round: &Round, patience: Duration) -> bool {
    round.exchanges.iter().all(|one| matches!(one.reply.end, End::Answered(_)) && one.latency() < patience)
}
