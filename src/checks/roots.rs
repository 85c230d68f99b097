//! `roots`: each session is served with the root that it gave.

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
pub(super) use super::goes_with_crossing as is_chosen;
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{Exchange, Kind, Opening, Plan, Purpose, Round, Step, root_name};

pub const NAME: &str = "roots";
const CALLERS: usize = 3;
const MOST_PROBES: usize = 16;
const ROUNDS: usize = 8;

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    if lab.is_stdio() || !lab.server().has_sessions {
        return not_applicable("no two sessions share a process", "");
    }
    let (mut trials, mut was_asked) = (Trials::default(), false);
    for probe in 0..lab.probes().len().min(MOST_PROBES) {
        for _ in 0..if lab.probes()[probe].latency.as_secs() < 1 { ROUNDS } else { 0 } {
            let round = fire(lab, probe).await;
            was_asked |= round.exchanges.iter().any(|exchange| owner_of_root(&round, exchange).is_some());
            if round.exchanges.iter().all(|exchange| owner_of_root(&round, exchange).is_none()) {
                break;
            }
            context.current.count_calls(&round);
            trials.add(foreign_root(round));
        }
    }
    lab.close_sessions().await;
    if !was_asked {
        return not_applicable("no answer shows a root", "");
    }
    let accusation = Accusation {
        kind: Kind::CrossedReply,
        cause: Cause::SharedBetweenSessions,
        circumstance: "With a root for each session",
        control: None,
    };
    Ok(Conclusion::new(trials.count(), "a different root on each session", trials.accuse(context, lab, accusation)))
}

async fn fire(lab: &mut Lab, probe: usize) -> Round {
    let open =
        Step::OpenInTurn((0..CALLERS).map(|slot| Opening { roots: true, listen: true, ..lab.opening(slot) }).collect());
    let call = |slot| {
        let request = lab.judgeable(probe, 0, slot);
        lab.call(slot, request)
    };
    let calls = (0..CALLERS).map(call).collect();
    let timeout = lab.short_timeout(CALLERS) + std::time::Duration::from_secs(1);
    lab.run(Plan::new(Purpose::Trial, [open, Step::fire(calls)]).within(timeout)).await
}

/// The call whose session's root an answer shows: its own, if it shows that at all.
fn owner_of_root(round: &Round, exchange: &Exchange) -> Option<usize> {
    let answer = exchange.response()?.to_string();
    let shown = round.exchanges.iter().enumerate().filter(|(_, other)| answer.contains(&root_name(other.session)));
    shown.max_by_key(|(_, other)| other.session == exchange.session).map(|(index, _)| index)
}

fn foreign_root(round: Round) -> Option<FailedRound> {
    let foreign = |(victim, exchange)| {
        owner_of_root(&round, exchange).filter(|&owner| owner != victim).map(|owner| (victim, owner))
    };
    let (victim, owner) = round.exchanges.iter().enumerate().find_map(foreign)?;
    let symptom =
        Symptom::certain(Kind::CrossedReply, Sign::Content, Some(victim), "was served with another session's root");
    Some(FailedRound { round, symptom: symptom.from(Some(owner)) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario};
    use crate::model::Check;
    use crate::transport::fake::{FakeServer, answer};

    async fn tested(is_shared: Option<bool>) -> Tested {
        let server = FakeServer::new(move |call| async move {
            let key = if is_shared == Some(true) { String::new() } else { call.session.to_string() };
            let root =
                (call.opening.roots && is_shared.is_some()).then(|| (key.clone(), root_name(call.session).into()));
            call.state().data.extend(root);
            call.echo().await;
            answer(json!({"text": call.text(), "root": call.state().data.get(&key)}))
        });
        outcome_of(NAME, &scenario().checks([Check::Crossing]).rounds(2), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_whose_root_an_answer_shows() {
        assert_eq!(tested(Some(true)).await, Tested::Accused(Kind::CrossedReply));
        assert_eq!((tested(Some(false)).await, tested(None).await), (Tested::Cleared, Tested::NotApplicable));
    }
}
