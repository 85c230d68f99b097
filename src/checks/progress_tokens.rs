//! `progress-tokens`: clients whose progress tokens are equal, as real ones' are, each get their own progress.

use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
pub(super) use super::goes_with_crossing as is_chosen;
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Oracle, Proof, Sign, Symptom};
use crate::model::{Call, CallerBehaviour, Exchange, Kind, Plan, Purpose, Release, Round, Step};

pub const NAME: &str = "progress-tokens";
const CALLERS: usize = 4;
const ROUNDS: u64 = 10;
const TIME: Duration = Duration::from_secs(3);
const CIRCUMSTANCE: &str = "With equal progress tokens";

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let reporting =
        (0..lab.probes().len()).filter(|&probe| lab.reports_progress.contains(&lab.probes()[probe].operation.name));
    let Some(probe) = reporting.min_by_key(|&probe| lab.probes()[probe].latency).filter(|_| !lab.is_stdio()) else {
        return not_applicable("no call reports progress, or clients share no process", "");
    };
    let (mut trials, started) = (Trials::default(), Instant::now());
    while !trials.is_proven()
        && (trials.contrast.wants_trial()
            || trials.count() == 0
            || (trials.count() < ROUNDS && started.elapsed() < TIME))
    {
        let round = fire(lab, probe, CallerBehaviour::IdAsToken).await;
        context.current.count_calls(&round);
        trials.add(misrouted(&lab.oracle, round));
        while !trials.is_proven() && trials.contrast.wants_control() {
            let round = fire(lab, probe, CallerBehaviour::Plain).await;
            trials.add_control(misrouted(&lab.oracle, round).is_some());
        }
    }
    lab.close_sessions().await;
    let control = (trials.contrast.control.trials > 0).then_some("with distinct tokens");
    let accusation =
        Accusation { kind: Kind::StrayMessage, cause: Cause::TokensShared, circumstance: CIRCUMSTANCE, control };
    let finding = trials.accuse(context, lab, accusation).filter(|_| trials.is_proven());
    let unsettled = trials.unsettled(super::crossing::NAME, CIRCUMSTANCE).filter(|_| finding.is_none());
    Ok(Conclusion { unsettled, ..Conclusion::new(trials.count(), "equal tokens on separate sessions", finding) })
}

async fn fire(lab: &mut Lab, probe: usize, behaviour: CallerBehaviour) -> Round {
    let id = lab.next_id();
    let calls =
        (0..CALLERS).map(|slot| Call { behaviour, ..Call::new(slot, id, lab.judgeable(probe, 0, slot)) }).collect();
    let open = Step::OpenInTurn((0..CALLERS).map(|slot| lab.opening(slot)).collect());
    let purpose = Purpose::trial_if(behaviour == CallerBehaviour::IdAsToken);
    lab.run(Plan::new(purpose, [open, Step::Fire { calls, release: Release::Barrier, closing: None }])).await
}

/// The token no longer says whose progress is, but its message may, and one call's progress never repeats a step.
fn misrouted(oracle: &Oracle, round: Round) -> Option<FailedRound> {
    let named = oracle.judge(&round, None).symptoms.into_iter().find(|symptom| symptom.sign == Sign::Progress);
    let repeats = |exchange: &Exchange| {
        let progress = exchange.reply.side.messages().filter(|message| message["method"] == "notifications/progress");
        let steps: Vec<Option<f64>> = progress.map(|message| message["params"]["progress"].as_f64()).collect();
        steps.windows(2).any(|pair| pair[0] >= pair[1])
    };
    let repeated = round.exchanges.iter().position(repeats).map(|victim| Symptom {
        proof: Proof::Weak,
        ..Symptom::certain(Kind::StrayMessage, Sign::Progress, Some(victim), "got the progress of several calls")
    });
    Some(FailedRound { symptom: named.or(repeated)?, round })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario};
    use crate::model::Check;
    use crate::transport::fake::{FakeServer, Incoming};

    async fn tested(steps: fn(&Incoming) -> usize) -> Tested {
        let server = FakeServer::new(move |call| async move {
            let (steps, mut reply) = (steps(&call), call.echo().await);
            let progress = json!({"method": "notifications/progress", "params": {"progress": 1}});
            (0..steps).for_each(|_| reply.side.push(Duration::ZERO, Ok(progress.clone()), 0));
            reply
        });
        outcome_of(NAME, &scenario().checks([Check::Crossing]).rounds(2), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_progress_that_piles_up_with_equal_tokens_is_accused() {
        let piles_up = |call: &Incoming| {
            if call.call.behaviour == CallerBehaviour::IdAsToken { 1 + call.peers().len() } else { 1 }
        };
        assert_eq!(tested(piles_up).await, Tested::Accused(Kind::StrayMessage));
        assert_eq!((tested(|_| 1).await, tested(|_| 2).await), (Tested::Cleared, Tested::Cleared));
    }
}
