//! `resume`: a stream that is taken up again with `Last-Event-ID` replays only its own messages.

use super::conclusion::{Checked, not_applicable};
use super::trials::{Accusation, Budget, Trials};
use super::{Context, Entry, Phase};
use crate::diagnose::{Cause, TrialResult, Workload};
use crate::discover::ServerUnderTest;
use crate::judge::{Oracle, Sign, Symptom};
use crate::model::{Call, CallerBehaviour, Check, Kind, Plan, Purpose, Reply, Round, Step};
use crate::protocol::TransportKind;

pub const ENTRY: Entry = Entry::new(
    "resume",
    Phase::Later,
    |scenario| scenario.checks.include(Check::Resume, false),
    |context, server| Box::pin(check(context, server)),
);
const ROUNDS: u64 = 8;
const CALLS: usize = 4;

struct ResumedStreams;

async fn check(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    let advice = "leave resume out, or give the server an event store";
    if server.info().transport != TransportKind::StreamableHttp || server.info().revision.is_modern() {
        return not_applicable("only Streamable HTTP before 2026-07-28 can resume a stream", advice);
    }
    let trials = Trials::compare(context, server, &ResumedStreams, Budget::of(ROUNDS)).await?;
    if trials.count() == 0 {
        return not_applicable("the server's streams have no event ids, or it replays nothing", advice);
    }
    let accusation = Accusation {
        kind: Kind::StrayMessage,
        causes: &[Cause::ReplayIgnoresStream],
        circumstance: "On a resumed stream",
        control: "",
    };
    Ok(trials.conclude(context, server, accusation).await.covering("streams resumed in mid-call and afterwards"))
}

impl Workload for ResumedStreams {
    fn plan(&self, server: &mut ServerUnderTest, purpose: Purpose, nth: u64) -> Plan {
        let nth = nth as usize;
        // On separate sessions the ids are equal, since an event store may name streams after them.
        let (slots, common_id) = (if nth.is_multiple_of(2) { 1 } else { CALLS }, server.next_id());
        let mut calls = Vec::new();
        for place in 0..CALLS {
            let behaviour = if nth % 4 < 2 { CallerBehaviour::ResumeAfterwards } else { CallerBehaviour::ResumeMidway };
            let request = server.judgeable((nth / 4 + place) % server.probes().len(), 0, place);
            let id = if slots == 1 { server.next_id() } else { common_id };
            calls.push(Call { behaviour, ..Call::new(place % slots, id, request) });
        }
        // A server need not resume at all, so a call that then gets nothing is no fault, and not worth a long wait.
        Plan::new(purpose, [server.open_sessions(slots), Step::fire(calls)]).within(server.short_timeout(CALLS) * 2)
    }

    fn judge(&self, oracle: &Oracle, round: &Round) -> TrialResult {
        if !round.exchanges.iter().any(|exchange| was_replayed(&exchange.reply)) {
            return TrialResult::Skipped;
        }
        let is_foreign = |symptom: &&Symptom| {
            let resumed = symptom.victim.is_some_and(|victim| round.exchanges[victim].reply.resumed);
            symptom.sign == Sign::Replay || (resumed && symptom.kind.is_crossing())
        };
        oracle.judge(round, None).certain().find(is_foreign).cloned().into()
    }
}

fn was_replayed(reply: &Reply) -> bool {
    reply.replayed.seen > 0 || (reply.resumed && (reply.outcome.success().is_some() || reply.side.seen > 0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, run_check, scenario, shown_in, simulate};
    use crate::model::Time;
    use crate::transport::fake::{FakeServer, Incoming};

    /// Each call logs its text. Asked for the stream again, the server sends the logs of the calls that it `replays`.
    fn server(replays: fn(&Incoming) -> Vec<Call>) -> FakeServer {
        let log =
            |call: &Call| Ok(json!({"method": "notifications/message", "params": {"data": call.request.arguments}}));
        FakeServer::new(move |call| async move {
            let mut reply = call.echo().await;
            reply.side.push(Time::ZERO, log(&call.call), 0);
            if call.call.behaviour == CallerBehaviour::ResumeAfterwards {
                replays(&call).iter().for_each(|replayed| reply.replayed.push(Time::ZERO, log(replayed), 0));
            }
            reply
        })
    }

    async fn tested(replays: fn(&Incoming) -> Vec<Call>) -> Tested {
        run_check(Check::Resume, server(replays)).await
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

    #[test]
    fn simulated() {
        let of_peers = |call: &Incoming| call.peers().into_iter().map(|(_, peer)| peer).collect();
        let server = |is_faulty| server(if is_faulty { of_peers } else { |call| vec![call.call.clone()] });
        let finding = simulate(ENTRY.name, scenario().checks([Check::Resume]), Kind::StrayMessage, server);
        assert!(shown_in(&finding).contains(&"only 2 calls"));
    }
}
