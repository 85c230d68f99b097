//! `subscriptions`: a subscriber goes on hearing of changes when another comes with the same id, and when that one leaves.

use std::time::Duration;

use serde_json::Value;

use super::conclusion::{Checked, Conclusion, not_applicable};
use super::trials::{Accusation, Budget, Trials};
use super::{Context, Entry, Phase};
use crate::diagnose::{Cause, TrialResult, Workload};
use crate::discover::ServerUnderTest;
use crate::judge::{Oracle, Sign, Symptom};
use crate::model::{Kind, Plan, Purpose, Round, Step, UnsolicitedMessage};

pub const ENTRY: Entry = Entry::new("subscriptions", Phase::IfUsed, super::goes_with_crossing, |context, server| {
    Box::pin(check(context, server))
});
const ROUNDS: u64 = 3;
const MOST_CALLS: usize = 8;
const MOST_RESOURCES: usize = 8;
const LONGEST_CALL: Duration = Duration::from_millis(500);
/// The server learns a moment later that a stream has closed.
const AFTER_LEAVING: Duration = Duration::from_millis(25);
/// A change may be announced just after its call has ended.
const PATIENCE: Duration = Duration::from_millis(250);

/// A subscriber, a second one that comes and perhaps goes, and then calls that may change something.
#[derive(Clone, Copy)]
struct Subscribers<'a> {
    uris: &'a [String],
    probes: &'a [usize],
    second_leaves: bool,
}

async fn check(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    let (info, capabilities) = (server.info(), &server.info().capabilities);
    let uris = server.catalog.resources.iter().filter_map(|resource| Some(resource["uri"].as_str()?.to_owned()));
    let uris: Vec<String> =
        uris.filter(|_| capabilities["resources"]["subscribe"] == true).take(MOST_RESOURCES).collect();
    let has_lists = ["tools", "prompts", "resources"].iter().any(|list| capabilities[list]["listChanged"] == true);
    let is_offered =
        if info.revision.is_modern() { has_lists || !uris.is_empty() } else { info.has_sessions && !uris.is_empty() };
    let is_quick = |probe: &usize| server.probes()[*probe].latency <= LONGEST_CALL;
    let probes: Vec<usize> = (0..server.probes().len()).filter(is_quick).take(MOST_CALLS).collect();
    let subscribers = Subscribers { uris: &uris, probes: &probes, second_leaves: false };
    if server.is_stdio() || !is_offered || !is_announced(server, subscribers).await {
        return not_applicable("no call is followed by a notification of a change", "");
    }
    let mut conclusion = Conclusion::new(0, "a second subscriber that stays, and one that leaves", None);
    for (second_leaves, circumstance) in
        [(false, "Beside a second subscriber"), (true, "After a second subscriber left")]
    {
        let (kind, causes) = (Kind::CollateralFailure, &[Cause::SubscriptionsShared]);
        let workload = Subscribers { second_leaves, ..subscribers };
        let trials = Trials::compare(context, server, &workload, Budget::of(ROUNDS)).await?;
        conclusion
            .add(trials.conclude(context, server, Accusation { kind, causes, circumstance, control: "alone" }).await);
        if !conclusion.findings.is_empty() {
            break;
        }
    }
    Ok(conclusion)
}

/// Twice, since a server may announce only its first change.
async fn is_announced(server: &mut ServerUnderTest, subscribers: Subscribers<'_>) -> bool {
    for nth in 0..2 {
        let plan = subscribers.plan(server, Purpose::Control, nth);
        let round = server.run(plan).await;
        server.close_sessions().await;
        if !has_heard(&round) {
            return false;
        }
    }
    true
}

impl Workload for Subscribers<'_> {
    fn plan(&self, server: &mut ServerUnderTest, purpose: Purpose, _: u64) -> Plan {
        let (id, uris) = (server.next_id(), || self.uris.to_vec());
        let subscribe = |slot| [Step::Open(vec![server.opening(slot)]), Step::Subscribe { slot, id, uris: uris() }];
        let mut steps = Vec::from(subscribe(0));
        if purpose != Purpose::Control {
            steps.extend(subscribe(1));
            if self.second_leaves {
                steps.extend([Step::Unsubscribe { slot: 1, uris: uris() }, Step::Close(vec![1])]);
            }
        }
        let calls = self.probes.iter().map(|&probe| server.judgeable_call(0, probe, 0)).collect();
        steps.extend([Step::Pause(AFTER_LEAVING), Step::fire(calls), Step::Pause(PATIENCE)]);
        Plan::new(purpose, steps)
    }

    /// A call that did not succeed, or that shrinking took out, may be the one that changes something.
    fn judge(&self, _: &Oracle, round: &Round) -> TrialResult {
        let has_worked = round.exchanges.iter().filter(|one| one.success().is_some()).count() == self.probes.len();
        let detail = "was followed by no notification to the first subscriber";
        (has_worked && !has_heard(round))
            .then(|| Symptom::weak(Kind::CollateralFailure, Sign::Hang, Some(0), detail))
            .into()
    }
}

fn has_heard(round: &Round) -> bool {
    let is_change = |message: &Value| {
        message["method"]
            .as_str()
            .is_some_and(|method| method.ends_with("/list_changed") || method.ends_with("resources/updated"))
    };
    // What the server said before the calls proves nothing.
    let is_since =
        |one: &&UnsolicitedMessage| one.slot == 0 && round.span().is_some_and(|[start, _]| one.frame.at >= start);
    let unasked = round.unsolicited.iter().filter(is_since).filter_map(|one| one.frame.content.as_ref().ok());
    unasked.chain(round.exchanges.iter().flat_map(|exchange| exchange.reply.side.messages())).any(is_change)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario, simulate};
    use crate::model::Check;
    use crate::protocol::Revision;
    use crate::transport::fake::{FakeServer, Incoming};

    fn server(announces: fn(&Incoming) -> bool) -> FakeServer {
        let mut server = FakeServer::new(move |call| async move {
            let mut reply = call.echo().await;
            if announces(&call) {
                reply.side.push(Duration::ZERO, Ok(json!({"method": "notifications/tools/list_changed"})), 0);
            }
            reply
        });
        (server.info.revision, server.info.capabilities) = (Revision::Jul2026, json!({"tools": {"listChanged": true}}));
        server
    }

    async fn tested(announces: fn(&Incoming) -> bool) -> Tested {
        outcome_of(ENTRY.name, &scenario().checks([Check::Crossing]).rounds(2), server(announces)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_subscriber_must_hear_whoever_comes_after_it() {
        let only_the_newest = |call: &Incoming| call.state().subscribed.last() == Some(&call.session);
        assert_eq!(tested(only_the_newest).await, Tested::Accused(Kind::CollateralFailure));
        assert_eq!(tested(|call| call.state().subscribed.contains(&call.session)).await, Tested::Cleared);
        assert_eq!(tested(|_| false).await, Tested::NotApplicable);
    }

    #[test]
    fn simulated() {
        let only_the_newest = |call: &Incoming| call.state().subscribed.last() == Some(&call.session);
        let server = |is_faulty| server(if is_faulty { only_the_newest } else { |_| true });
        simulate(ENTRY.name, scenario().checks([Check::Crossing]).rounds(2), Kind::CollateralFailure, server);
    }
}
