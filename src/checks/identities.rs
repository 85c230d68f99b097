//! What identities need besides `crossing`: that they can be told apart at all, and that a session notices
//! when its credential changes.

use std::sync::Arc;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Oracle, Sign, Symptom};
use crate::model::{Kind, Opening, Plan, Purpose, ReasonKind, Round, Step};
use crate::scenario::Scenario;

pub const NAME: &str = "identities";
const ROUNDS: usize = 4;

pub fn is_chosen(scenario: &Scenario) -> bool {
    !scenario.identities.is_empty() && super::crossing::is_chosen(scenario)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    if lab.identities < 2 {
        return not_applicable("it needs two identities", "give --identity twice");
    }
    let Some(probe) = lab.probes().iter().position(|probe| probe.profile.tells_identities_apart()) else {
        let next = if context.scenario.has_setup_by_identity() {
            "check that the setups differ, and that a tool which is called shows what they chose"
        } else {
            "name a tool whose answer depends on the caller with --tool, and check that the credentials differ"
        };
        return Err(ReasonKind::NoUsableTool
            .because("every identity gets the same answers, so a leak between them could not be seen", next)
            .into());
    };
    let detail = format!("{} identities interleaved", lab.identities);
    let has_credentials = context.scenario.identities.iter().any(|identity| identity.has_credentials());
    // What a setup chose belongs to the session, and need not follow a credential.
    if !lab.server().has_session_ids() || !has_credentials || context.scenario.has_setup_by_identity() {
        return Ok(Conclusion::new(0, detail, None));
    }
    let mut trials = Trials::default();
    for nth in 0..ROUNDS {
        let (old, new) = (nth % lab.identities, (nth + 1) % lab.identities);
        let pool = &lab.probes()[probe].profile.pool;
        // The same question where there is one, so that only the identity can explain the answer.
        let of = |identity| pool.iter().filter(move |entry| entry.request.identity == identity);
        let mirrored = of(old).find_map(|first| {
            Some((first, of(new).find(|second| second.request.arguments == first.request.arguments)?))
        });
        let Some((first, second)) = mirrored.or(of(old).zip(of(new)).next()) else { continue };
        let (first, second) = (Arc::clone(&first.request), Arc::clone(&second.request));
        let opening = lab.opening_as(0, old);
        let steps = [
            Step::Open(vec![opening]),
            Step::fire(vec![lab.call(0, first)]),
            Step::Borrow { from: 0, to: Opening { slot: 1, identity: new, ..opening } },
            Step::fire(vec![lab.call(1, second)]),
        ];
        let round = lab.run(Plan::new(Purpose::Trial, steps)).await;
        lab.close_sessions().await;
        trials.add(stale_answer(&lab.oracle, round));
    }
    let accusation = Accusation {
        kind: Kind::StaleIdentity,
        cause: Cause::IdentityFixedAtHandshake,
        circumstance: "After the credential changed",
        control: None,
    };
    let finding = trials.accuse(context, lab, accusation).filter(|_| trials.contrast.suspect.rate() >= 0.5);
    Ok(Conclusion::new(trials.count(), format!("{detail}, and a credential changed within a session"), finding))
}

/// The round, if its second call was answered as the first one's identity. A refusal is as good as noticing the change.
fn stale_answer(oracle: &Oracle, mut round: Round) -> Option<FailedRound> {
    let is_stale = |symptom: &Symptom| symptom.kind == Kind::CrossedIdentity && symptom.victim == Some(1);
    let stale = oracle.judge(&round, None).symptoms.into_iter().find(is_stale)?;
    round.exchanges[1].call.slot = 0;
    let detail = "was still answered as the identity that opened it".to_owned();
    Some(FailedRound { round, symptom: Symptom { sign: Sign::Content, detail, owner: None, ..stale } })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of};
    use crate::model::{Check, Sessions};
    use crate::scenario::{Identity, NamedCall};
    use crate::transport::fake::{FakeServer, Incoming, answer, tool};

    async fn tested(who: fn(&Incoming) -> usize) -> Tested {
        let server = FakeServer::new(move |call| async move {
            answer(json!({"text": call.text(), "tenant": format!("tenant-{}", who(&call))}))
        });
        let scenario = crate::checks::testing::scenario().identity("ann", "Key", "a").identity("bob", "Key", "b");
        outcome_of(NAME, &scenario.checks([Check::Crossing]).rounds(3), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_whose_credential_an_answer_follows() {
        assert_eq!(tested(|call| call.opened_as.identity).await, Tested::Accused(Kind::StaleIdentity));
        assert_eq!(tested(|call| call.opening.identity).await, Tested::Cleared);
        assert_eq!(tested(|_| 0).await, Tested::Undecided(ReasonKind::NoUsableTool));
    }

    #[tokio::test(start_paused = true)]
    async fn what_one_sessions_setup_chose_must_not_reach_another() {
        for (is_global, sessions) in [(true, Sessions::Separate), (true, Sessions::Shared), (false, Sessions::Separate)]
        {
            let mut server = FakeServer::new(move |call| async move {
                let key = if is_global { "project".to_owned() } else { call.session.to_string() };
                let chooses = call.request.operation.name == "select";
                call.state().data.extend(chooses.then(|| (key.clone(), call.text())));
                sleep(Duration::from_millis(5)).await;
                answer(json!({"project": call.state().data[&key]}))
            });
            server.tools = vec![tool("current", &[]), json!({"name": "select", "inputSchema": {}})];
            let identity = |name: &str| Identity {
                login: false,
                name: name.into(),
                headers: Vec::new(),
                setup: vec![NamedCall::tool("select", Some(json!({"text": format!("project-{name}")})))],
            };
            let scenario =
                Scenario { identities: vec![identity("web"), identity("app")], ..crate::checks::testing::scenario() };
            let expected = if is_global { Tested::Accused(Kind::CrossedIdentity) } else { Tested::Cleared };
            assert_eq!(
                outcome_of("crossing", &scenario.sessions([sessions]).rounds(20), server).await,
                expected,
                "{sessions}"
            );
        }
    }
}
