//! Several URLs as replicas of one server. What works on only one of them is explained as that, and then kept
//! out of the rounds, where it would pass for a race.

use std::sync::Arc;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Symptom};
use crate::model::{Kind, Opening, Plan, Purpose, ReasonKind, Request, Round, Step};
use crate::scenario::Scenario;

pub const NAME: &str = "replicas";
const TRIES: usize = 4;

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.target.urls.len() > 1
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let urls = &context.scenario.target.urls;
    let mut conclusion = Conclusion::new(0, format!("calls and sessions across {} URLs", urls.len()), None);
    for replica in 1..urls.len() {
        let (circumstance, mut works) = (format!("On {}, though not on {}", urls[replica], urls[0]), true);
        for probe in 0..lab.probes().len() {
            let trials = call_on(lab, probe, replica).await;
            works &= !trials.all_failed();
            add(&mut conclusion, context, lab, &trials, Cause::StateInOneReplica, &circumstance);
        }
        if !works {
            context
                .current
                .note(format!("{} was left out of the rounds, since calls fail on it even alone.", urls[replica]));
            continue;
        }
        if lab.server().has_session_ids() {
            let trials = move_session(lab, replica).await;
            let circumstance = format!("With a session opened on {} and used on {}", urls[0], urls[replica]);
            add(&mut conclusion, context, lab, &trials, Cause::SessionInOneReplica, &circumstance);
        }
        lab.replicas.push(replica);
    }
    Ok(conclusion)
}

/// Only what fails every time is bound to a replica. A refusal says nothing either way.
fn add(
    conclusion: &mut Conclusion,
    context: &Context<'_>,
    lab: &Lab,
    trials: &Trials,
    cause: Cause,
    circumstance: &str,
) {
    conclusion.rounds += trials.count();
    if trials.count() == 0 {
        let what = "a replica refused every call, so it could not be compared with the first";
        conclusion.unsettled =
            Some(ReasonKind::Refused.because(what, "raise its rate limit for the test, or leave its URL out"));
    } else if trials.all_failed() {
        conclusion.findings.extend(trials.accuse(
            context,
            lab,
            Accusation { kind: Kind::ReplicaBound, cause, circumstance, control: None },
        ));
    }
}

fn failure(round: Round) -> FailedRound {
    FailedRound { symptom: Symptom::error(Kind::ReplicaBound, &round, 0), round }
}

/// Makes a probe's calibrated calls on another replica, and stops relying on fields that differ there.
async fn call_on(lab: &mut Lab, probe: usize, replica: usize) -> Trials {
    let pool: Vec<Arc<Request>> =
        lab.probes()[probe].profile.pool.iter().map(|entry| Arc::clone(&entry.request)).collect();
    let mut trials = Trials::default();
    for request in pool.iter().cycle().take(pool.len().max(TRIES)) {
        let request = lab.again(request);
        let round = lab
            .one(Opening { replica, identity: request.identity, ..Opening::default() }, &request, Purpose::Trial)
            .await;
        if round.refusal().is_some() {
            continue;
        }
        let Some(reading) = lab.oracle.read(&round.exchanges[0]) else {
            trials.add(Some(failure(round)));
            continue;
        };
        trials.add(None);
        let reference = lab.probes()[probe].profile.reference(&request).to_vec();
        reference
            .iter()
            .filter(|field| !reading.has(field))
            .for_each(|field| lab.probes_mut()[probe].profile.forget(field.key));
    }
    lab.close_sessions().await;
    trials
}

async fn move_session(lab: &mut Lab, replica: usize) -> Trials {
    let mut trials = Trials::default();
    for nth in 0..TRIES {
        let request = lab.judgeable(0, 0, nth);
        let moved = Opening { slot: 1, replica, ..Opening::default() };
        let steps = [
            Step::Open(vec![Opening::default()]),
            Step::Borrow { from: 0, to: moved },
            Step::fire(vec![lab.call(1, request)]),
        ];
        let mut round = lab.run(Plan::new(Purpose::Trial, steps)).await;
        lab.close_sessions().await;
        round.exchanges[0].call.slot = 0;
        if round.refusal().is_none() {
            trials.add(round.exchanges[0].success().is_none().then(|| failure(round)));
        }
    }
    trials
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{Tested, outcome_of};
    use crate::model::{Check, Outcome, Reply};
    use crate::transport::fake::{FakeServer, Incoming};

    /// Calls that are `lost` end like this.
    async fn tested(is_lost: fn(&Incoming) -> bool, outcome: Outcome) -> Tested {
        let server = FakeServer::new(move |call| {
            let lost = is_lost(&call).then(|| outcome.clone());
            async move { lost.map_or(call.echo().await, Reply::from) }
        });

        let mut scenario = crate::checks::testing::scenario().checks([Check::Ids]);
        scenario.target.urls.push("http://localhost:2".into());
        outcome_of(NAME, &scenario, server).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_what_fails_on_the_second_replica() {
        let not_found = || Outcome::Status(404, String::new());
        let accused = Tested::Accused(Kind::ReplicaBound);
        assert_eq!(tested(|call| call.opening.replica != call.opened_as.replica, not_found()).await, accused);
        assert_eq!(tested(|call| call.opening.replica == 1, not_found()).await, accused);
        assert_eq!(tested(|_| false, not_found()).await, Tested::Cleared);
        assert_eq!(
            tested(|call| call.opening.replica == 1, Outcome::Refused(None)).await,
            Tested::Undecided(ReasonKind::Refused)
        );
    }
}
