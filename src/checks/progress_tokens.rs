//! `progress-tokens`: clients whose progress tokens are equal, as real ones' are, each get their own progress.

use std::time::Duration;

use super::conclusion::{Checked, not_applicable};
use super::trials::{Accusation, Budget, Trials};
use super::{Context, Entry, Phase};
use crate::diagnose::{Cause, Reset, TrialResult, Workload};
use crate::discover::ServerUnderTest;
use crate::judge::{Oracle, Sign, Symptom};
use crate::model::{Call, CallerBehaviour, Exchange, Kind, Plan, Purpose, Round, Step};

pub const ENTRY: Entry = Entry::new("progress-tokens", Phase::IfUsed, super::goes_with_crossing, |context, server| {
    Box::pin(check(context, server))
});
const CALLERS: usize = 4;
const BUDGET: Budget = Budget { fewest: 1, most: 10, time: Duration::from_secs(3) };

struct EqualTokens {
    probe: usize,
}

async fn check(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    let reporting = (0..server.probes().len())
        .filter(|&probe| server.reports_progress.contains(&server.probes()[probe].operation.name));
    let Some(probe) = reporting.min_by_key(|&probe| server.probes()[probe].latency).filter(|_| !server.is_stdio())
    else {
        return not_applicable("no call reports progress, or clients share no process", "");
    };
    let accusation = Accusation {
        kind: Kind::StrayMessage,
        causes: &[Cause::TokensShared],
        circumstance: "With equal progress tokens",
        control: "with distinct tokens",
    };
    let workload = EqualTokens { probe };
    let trials = Trials::compare(context, server, &workload, BUDGET).await?;
    Ok(trials.conclude(context, server, accusation).await.covering("equal tokens on separate sessions"))
}

impl Workload for EqualTokens {
    fn plan(&self, server: &mut ServerUnderTest, purpose: Purpose, _: u64) -> Plan {
        let behaviour = if purpose == Purpose::Control { CallerBehaviour::Plain } else { CallerBehaviour::IdAsToken };
        let id = server.next_id();
        let call = |slot| Call { behaviour, ..Call::new(slot, id, server.judgeable(self.probe, 0, slot)) };
        let calls = (0..CALLERS).map(call).collect();
        Plan::new(purpose, [server.open_sessions(CALLERS), Step::fire(calls)])
    }

    /// The token no longer says whose progress is, but its message may, and one call's progress never repeats a step.
    fn judge(&self, oracle: &Oracle, round: &Round) -> TrialResult {
        let named = oracle.judge(round, None).symptoms.into_iter().find(|symptom| symptom.sign == Sign::Progress);
        let repeats = |exchange: &Exchange| {
            let progress =
                exchange.reply.side.messages().filter(|message| message["method"] == "notifications/progress");
            let steps: Vec<Option<f64>> = progress.map(|message| message["params"]["progress"].as_f64()).collect();
            steps.windows(2).any(|pair| pair[0] >= pair[1])
        };
        let detail = "got the progress of several calls";
        let repeated = round.exchanges.iter().position(repeats);
        named.or(repeated.map(|victim| Symptom::weak(Kind::StrayMessage, Sign::Progress, Some(victim), detail))).into()
    }

    fn reset(&self) -> Reset {
        Reset::Nothing
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario, simulate};
    use crate::model::Check;
    use crate::transport::fake::{FakeServer, Incoming};

    fn server(steps: fn(&Incoming) -> usize) -> FakeServer {
        FakeServer::new(move |call| async move {
            let (steps, mut reply) = (steps(&call), call.echo().await);
            let progress = json!({"method": "notifications/progress", "params": {"progress": 1}});
            (0..steps).for_each(|_| reply.side.push(Duration::ZERO, Ok(progress.clone()), 0));
            reply
        })
    }

    fn piles_up(call: &Incoming) -> usize {
        if call.call.behaviour == CallerBehaviour::IdAsToken { 1 + call.peers().len() } else { 1 }
    }

    async fn tested(steps: fn(&Incoming) -> usize) -> Tested {
        outcome_of(ENTRY.name, &scenario().checks([Check::Crossing]).rounds(2), server(steps)).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_progress_that_piles_up_with_equal_tokens_is_accused() {
        assert_eq!(tested(piles_up).await, Tested::Accused(Kind::StrayMessage));
        assert_eq!((tested(|_| 1).await, tested(|_| 2).await), (Tested::Cleared, Tested::Cleared));
    }

    #[test]
    fn simulated() {
        simulate(ENTRY.name, scenario().checks([Check::Crossing]).rounds(2), Kind::StrayMessage, |is_faulty| {
            server(if is_faulty { piles_up } else { |_| 1 })
        });
    }
}
