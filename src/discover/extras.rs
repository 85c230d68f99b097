//! Probes that widen `crossing` beyond what earns its pass: a tool's options, and calls that miss or fail.

use std::time::Duration;

use tokio::time::Instant;

use super::calibrate::SLOW;
use super::sample::{Sampling, sample};
use super::{Calibration, ServerUnderTest};
use crate::judge::Probe;
use crate::model::{Reach, Round};

/// For all eras together.
const BUDGET: Duration = Duration::from_secs(6);
const FOR_EACH: Duration = Duration::from_millis(400);

impl Calibration<'_> {
    /// Calibrates the server's extras, and adds those that turn out useful after all the other probes.
    pub async fn add_extras(&mut self, server: &mut ServerUnderTest) {
        let started = Instant::now();
        for extra in std::mem::take(&mut server.extras) {
            // Under a cap, the rounds of the tools that do real work come first.
            if started.elapsed() < BUDGET / self.eras && !server.is_capped(&extra) {
                self.add(server, Probe { is_extra: true, ..extra }, SLOW.min(self.scenario.timeout)).await;
            }
        }
    }

    /// With no tool that does real work, the first that can show a crossing is kept for every check.
    pub(super) async fn add_fallbacks(&mut self, server: &mut ServerUnderTest) {
        let started = Instant::now();
        while let Some(place) =
            server.extras.iter().position(|extra| extra.reach != Reach::None).filter(|_| started.elapsed() < BUDGET)
        {
            let fallback = server.extras.remove(place);
            if self.add(server, fallback, self.scenario.timeout).await {
                break;
            }
        }
    }

    async fn add(&mut self, server: &mut ServerUnderTest, probe: Probe, timeout: Duration) -> bool {
        let (index, how) = (server.probes().len(), Sampling::new(self.scenario, server, timeout, FOR_EACH));
        server.probes_mut().push(probe);
        let rounds = sample(server, index..index + 1, how).await.unwrap_or_default();
        let probe = &mut server.probes_mut()[index];
        let tells = match probe.reach {
            Reach::Real => probe.profile.tells_calls_apart(),
            Reach::Error => probe.profile.echoes(),
            // Whatever it answers, it may be what disturbs another tool.
            Reach::Miss | Reach::None => !rounds.is_empty(),
        };
        if !(tells && probe.repeatable && rounds.iter().all(|round| is_prompt(round, timeout))) {
            server.probes_mut().pop();
            return false;
        }
        // Some mix of options may wait by design, so rounds keep to those that were tried.
        probe.renewable &= probe.reach != Reach::Real;
        self.outcome.called.insert(probe.operation.title());
        rounds.iter().for_each(|round| self.judge_alone(server, round));
        true
    }
}

fn is_prompt(round: &Round, timeout: Duration) -> bool {
    round.exchanges.iter().all(|one| one.reply.outcome.answer().is_some() && one.latency() < timeout)
}
