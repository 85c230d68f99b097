//! Probes that widen `crossing` beyond what earns its pass: a tool's options, and tools that only ever fail.

use std::time::Duration;

use tokio::time::Instant;

use super::calibrate::SLOW;
use super::sample::{Sampling, sample};
use super::{Calibration, Lab};
use crate::judge::Probe;
use crate::model::{Round, ToolUse};

const BUDGET: Duration = Duration::from_secs(3);
/// More would crowd out the calls that can be judged.
const MOST_FAILING: usize = 3;

impl Calibration<'_> {
    /// Calibrates the lab's extras, and adds those that turn out useful after all the other probes.
    pub async fn add_extras(&mut self, lab: &mut Lab) {
        let started = Instant::now();
        let timeout = SLOW.min(self.scenario.timeout);
        let how = Sampling::new(self.scenario, lab, timeout);
        for extra in std::mem::take(&mut lab.extras).into_iter().take_while(|_| started.elapsed() < BUDGET) {
            if extra.only_errors && lab.probes().iter().filter(|probe| probe.only_errors).count() == MOST_FAILING {
                continue;
            }
            let index = lab.probes().len();
            lab.probes_mut().push(Probe { is_extra: true, ..extra });
            let rounds = sample(lab, index..index + 1, how).await.unwrap_or_default();
            let probe = &mut lab.probes_mut()[index];
            let tells = if probe.only_errors { probe.profile.echoes() } else { probe.profile.tells_calls_apart() };
            if !(tells && probe.repeatable && rounds.iter().all(|round| is_prompt(round, timeout))) {
                lab.probes_mut().pop();
                continue;
            }
            if probe.only_errors {
                let reason = "only its errors, which repeat the marker; give it arguments with --call".to_owned();
                self.outcome.tools.push(ToolUse { name: probe.operation.title(), used: true, reason });
            } else {
                // Some mix of options may wait by design, so rounds keep to those that were tried.
                probe.renewable = false;
            }
            rounds.iter().for_each(|round| self.judge_alone(lab, round));
        }
    }
}

fn is_prompt(round: &Round, timeout: Duration) -> bool {
    round.exchanges.iter().all(|one| one.reply.outcome.answer().is_some() && one.latency() < timeout)
}
