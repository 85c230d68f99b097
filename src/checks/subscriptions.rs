//! `subscriptions`: a subscriber goes on hearing of changes when another comes with the same id, and when that one leaves.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
pub(super) use super::goes_with_crossing as is_chosen;
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{Kind, Plan, Purpose, Round, Step};

pub const NAME: &str = "subscriptions";
const ROUNDS: u64 = 3;
const MOST_CALLS: usize = 8;
const MOST_RESOURCES: usize = 8;
const LONGEST_CALL: Duration = Duration::from_millis(500);
/// A change may be announced just after its call has ended: so many pauses of this length are waited.
const PATIENCE: (usize, Duration) = (10, Duration::from_millis(25));

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    /// The control.
    Absent,
    Stays,
    Leaves,
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let (server, capabilities) = (lab.server(), &lab.server().capabilities);
    let uris = lab.catalog.resources.iter().filter_map(|resource| Some(resource["uri"].as_str()?.to_owned()));
    let uris: Vec<String> =
        uris.filter(|_| capabilities["resources"]["subscribe"] == true).take(MOST_RESOURCES).collect();
    let has_lists = ["tools", "prompts", "resources"].iter().any(|list| capabilities[list]["listChanged"] == true);
    let is_offered = if server.revision.is_modern() {
        has_lists || !uris.is_empty()
    } else {
        server.has_sessions && !uris.is_empty()
    };
    if lab.is_stdio() || !is_offered || !is_announced(lab, &uris).await {
        lab.close_sessions().await;
        return not_applicable("no call is followed by a notification of a change", "");
    }
    let mut conclusion = Conclusion::new(0, "a second subscriber that stays, and one that leaves", None);
    for (peer, circumstance) in
        [(Peer::Stays, "Beside a second subscriber"), (Peer::Leaves, "After a second subscriber left")]
    {
        let mut trials = Trials::default();
        while trials.count() < ROUNDS || trials.contrast.wants_trial() {
            let round = listen(lab, &uris, peer).await;
            context.current.count_calls(&round);
            trials.add(silence(round));
            while trials.contrast.wants_control() {
                trials.add_control(silence(listen(lab, &uris, Peer::Absent).await).is_some());
            }
        }
        conclusion.rounds += trials.count();
        if trials.contrast.is_proven() {
            let (kind, cause) = (Kind::CollateralFailure, Cause::SubscriptionsShared);
            conclusion.findings.extend(trials.accuse(
                context,
                lab,
                Accusation { kind, cause, circumstance, control: Some("alone") },
            ));
            break;
        }
        conclusion.unsettled = conclusion.unsettled.or(trials.unsettled(super::crossing::NAME, circumstance));
    }
    lab.close_sessions().await;
    Ok(conclusion)
}

/// Twice, since a server may announce only its first change.
async fn is_announced(lab: &mut Lab, uris: &[String]) -> bool {
    has_heard(&listen(lab, uris, Peer::Absent).await) && has_heard(&listen(lab, uris, Peer::Absent).await)
}

/// Subscribes on a new session, lets the peer come and perhaps go, and makes calls that may change something.
async fn listen(lab: &mut Lab, uris: &[String], peer: Peer) -> Round {
    lab.close_sessions().await;
    let (id, purpose) = (lab.next_id(), Purpose::trial_if(peer != Peer::Absent));
    let subscribe = |slot| [Step::Open(vec![lab.opening(slot)]), Step::Subscribe { slot, id, uris: uris.to_vec() }];
    let mut steps = Vec::from(subscribe(0));
    if peer != Peer::Absent {
        steps.extend(subscribe(1));
    }
    if peer == Peer::Leaves {
        steps.extend([Step::Unsubscribe { slot: 1, uris: uris.to_vec() }, Step::Close(vec![1])]);
    }
    lab.run(Plan::new(purpose, steps)).await;
    // The server learns a moment later that a stream has closed. What it said until then proves nothing.
    sleep(PATIENCE.1).await;
    lab.run(Plan::new(purpose, [])).await;
    let probes: Vec<usize> =
        (0..lab.probes().len()).filter(|&probe| lab.probes()[probe].latency <= LONGEST_CALL).take(MOST_CALLS).collect();
    let requests: Vec<_> = probes.into_iter().map(|probe| lab.judgeable(probe, 0, 0)).collect();
    let calls = requests.into_iter().map(|request| lab.call(0, request)).collect();
    let mut round = lab.run(Plan::new(purpose, [Step::fire(calls)])).await;
    for _ in 0..PATIENCE.0 {
        if has_heard(&round) {
            break;
        }
        sleep(PATIENCE.1).await;
        round.unsolicited.extend(lab.run(Plan::new(purpose, [])).await.unsolicited);
    }
    round
}

fn has_heard(round: &Round) -> bool {
    let is_change = |message: &Value| {
        message["method"]
            .as_str()
            .is_some_and(|method| method.ends_with("/list_changed") || method.ends_with("resources/updated"))
    };
    let unasked =
        round.unsolicited.iter().filter(|one| one.slot == 0).filter_map(|one| one.frame.content.as_ref().ok());
    unasked.chain(round.exchanges.iter().flat_map(|exchange| exchange.reply.side.messages())).any(is_change)
}

/// A call that did not succeed may have changed nothing.
fn silence(round: Round) -> Option<FailedRound> {
    let has_worked = round.exchanges.iter().all(|exchange| exchange.success().is_some());
    let detail = "was followed by no notification to the first subscriber";
    let symptom = Symptom::certain(Kind::CollateralFailure, Sign::Hang, Some(0), detail);
    (has_worked && !round.exchanges.is_empty() && !has_heard(&round)).then_some(FailedRound { round, symptom })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario};
    use crate::model::Check;
    use crate::protocol::Revision;
    use crate::transport::fake::{FakeServer, Incoming};

    async fn tested(announces: fn(&Incoming) -> bool) -> Tested {
        let mut server = FakeServer::new(move |call| async move {
            let mut reply = call.echo().await;
            if announces(&call) {
                reply.side.push(Duration::ZERO, Ok(json!({"method": "notifications/tools/list_changed"})), 0);
            }
            reply
        });
        (server.info.revision, server.info.capabilities) = (Revision::Jul2026, json!({"tools": {"listChanged": true}}));
        outcome_of(NAME, &scenario().checks([Check::Crossing]).rounds(2), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_subscriber_must_hear_whoever_comes_after_it() {
        let only_the_newest = |call: &Incoming| call.state().subscribed.last() == Some(&call.session);
        assert_eq!(tested(only_the_newest).await, Tested::Accused(Kind::CollateralFailure));
        assert_eq!(tested(|call| call.state().subscribed.contains(&call.session)).await, Tested::Cleared);
        assert_eq!(tested(|_| false).await, Tested::NotApplicable);
    }
}
