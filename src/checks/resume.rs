//! `resume`: a stream that is taken up again with `Last-Event-ID` replays only its own messages.

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Oracle, Proof, Sign, Symptom};
use crate::model::{Call, CallerBehaviour, Check, Kind, Plan, Purpose, Reply, Round, Step};
use crate::protocol::TransportKind;
use crate::scenario::Scenario;

pub const NAME: &str = "resume";
const ROUNDS: usize = 8;
const CALLS: usize = 4;

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Resume, false)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let advice = "leave resume out, or give the server an event store";
    if lab.server().transport != TransportKind::StreamableHttp || lab.server().revision.is_modern() {
        return not_applicable("only Streamable HTTP before 2026-07-28 can resume a stream", advice);
    }
    let mut trials = Trials::default();
    for nth in 0..ROUNDS {
        // On separate sessions the ids are equal, since an event store may name streams after them.
        let (slots, common_id) = (if nth % 2 == 0 { 1 } else { CALLS }, lab.next_id());
        let mut calls = Vec::new();
        for place in 0..CALLS {
            let behaviour = if nth % 4 < 2 { CallerBehaviour::ResumeAfterwards } else { CallerBehaviour::ResumeMidway };
            let request = lab.judgeable((nth / 4 + place) % lab.probes().len(), 0, place);
            let id = if slots == 1 { lab.next_id() } else { common_id };
            calls.push(Call { behaviour, ..Call::new(place % slots, id, request) });
        }
        let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
        // A server need not resume at all, so a call that then gets nothing is no fault, and not worth a long wait.
        let plan = Plan::new(Purpose::Trial, [open, Step::fire(calls)]).within(lab.short_timeout(CALLS) * 2);
        let round = lab.run(plan).await;
        lab.close_sessions().await;
        if round.exchanges.iter().any(|exchange| was_replayed(&exchange.reply)) {
            context.current.count_calls(&round);
            trials.add(foreign_replay(&lab.oracle, round));
        }
    }
    if trials.count() == 0 {
        return not_applicable("the server's streams have no event ids, or it replays nothing", advice);
    }
    let accusation = Accusation {
        kind: Kind::StrayMessage,
        cause: Cause::ReplayIgnoresStream,
        circumstance: "On a resumed stream",
        control: None,
    };
    Ok(Conclusion::new(
        trials.count(),
        "streams resumed in mid-call and afterwards",
        trials.accuse(context, lab, accusation),
    ))
}

fn was_replayed(reply: &Reply) -> bool {
    reply.replayed.seen > 0 || (reply.resumed && (reply.outcome.success().is_some() || reply.side.seen > 0))
}

fn foreign_replay(oracle: &Oracle, round: Round) -> Option<FailedRound> {
    let is_foreign = |symptom: &Symptom| {
        let resumed = symptom.victim.is_some_and(|victim| round.exchanges[victim].reply.resumed);
        symptom.sign == Sign::Replay || (resumed && symptom.kind.is_crossing() && symptom.proof == Proof::Certain)
    };
    let symptom = oracle.judge(&round, None).symptoms.into_iter().find(is_foreign)?;
    Some(FailedRound { round, symptom })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, run_check};
    use crate::model::Time;
    use crate::transport::fake::{FakeServer, Incoming};

    /// Each call logs its text. Asked for the stream again, the server sends the logs of the calls that it `replays`.
    async fn tested(replays: fn(&Incoming) -> Vec<Call>) -> Tested {
        let log =
            |call: &Call| Ok(json!({"method": "notifications/message", "params": {"data": call.request.arguments}}));
        let server = FakeServer::new(move |call| async move {
            let mut reply = call.echo().await;
            reply.side.push(Time::ZERO, log(&call.call), 0);
            if call.call.behaviour == CallerBehaviour::ResumeAfterwards {
                replays(&call).iter().for_each(|replayed| reply.replayed.push(Time::ZERO, log(replayed), 0));
            }
            reply
        });
        run_check(Check::Resume, server).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_whose_messages_are_replayed() {
        assert_eq!(
            tested(|call| call.peers().into_iter().map(|(_, peer)| peer).collect()).await,
            Tested::Accused(Kind::StrayMessage)
        );
        assert_eq!(tested(|call| vec![call.call.clone()]).await, Tested::Cleared);
        assert_eq!(tested(|_| Vec::new()).await, Tested::NotApplicable);
    }
}
