//! `tasks`: calls that run as tasks get their own results, and nobody else can read them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
pub(super) use super::goes_with_crossing as is_chosen;
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Oracle, Probe, Proof, Sign, Symptom};
use crate::model::{Call, CallerBehaviour, Exchange, Finding, Kind, Plan, Purpose, Release, Round, Step};
use crate::protocol::Method;

pub const NAME: &str = "tasks";
const ROUNDS: u64 = 30;
const TIME: Duration = Duration::from_secs(5);
const MOST_PROBES: usize = 8;
const CIRCUMSTANCE: &str = "As a task";

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let offered: Vec<usize> =
        (0..lab.probes().len()).filter(|&probe| may_be_a_task(lab, &lab.probes()[probe])).take(MOST_PROBES).collect();
    let (mut probes, mut example) = (Vec::new(), None);
    for &probe in &offered {
        let round = fire(lab, probe, 1, 1, Release::Serial).await;
        if round.exchanges[0].reply.task.is_some() && round.exchanges[0].success().is_some() {
            probes.push(probe);
            example = Some(round);
        }
    }
    let Some(example) = example else {
        if !offered.is_empty() {
            context
                .current
                .note("The server offers tasks, but no call became one and succeeded, so tasks were not tested.");
        }
        return not_applicable("no call runs as a task", "");
    };
    let mut findings = Vec::from_iter(exposure(context, lab, example).await);
    let (mut trials, started, callers) = (Trials::default(), Instant::now(), context.scenario.batch.min(64));
    while !trials.is_proven()
        && (trials.contrast.wants_trial()
            || trials.count() < 2
            || (trials.count() < ROUNDS && started.elapsed() < TIME))
    {
        let nth = trials.count() as usize;
        let (probe, sessions) =
            (probes[nth / 2 % probes.len()], if nth.is_multiple_of(2) && !lab.is_stdio() { callers } else { 1 });
        let round = fire(lab, probe, callers, sessions, Release::Barrier).await;
        context.current.count_calls(&round);
        trials.add(mix_up(&lab.oracle, round));
        while !trials.is_proven() && trials.contrast.wants_control() {
            let round = fire(lab, probe, callers, sessions, Release::Serial).await;
            trials.add_control(mix_up(&lab.oracle, round).is_some());
        }
    }
    lab.close_sessions().await;
    let mut unsettled = trials.unsettled(super::crossing::NAME, CIRCUMSTANCE);
    if let Some(FailedRound { symptom, .. }) = trials.example.as_ref().filter(|_| trials.is_proven()) {
        let cause = if symptom.kind == Kind::StrayMessage { Cause::SideTrafficBroadcast } else { Cause::TasksMixed };
        let control = (trials.contrast.control.trials > 0).then_some("one task at a time");
        findings.extend(trials.accuse(
            context,
            lab,
            Accusation { kind: symptom.kind, cause, circumstance: CIRCUMSTANCE, control },
        ));
        unsettled = None;
    }
    Ok(Conclusion {
        unsettled,
        ..Conclusion::new(trials.count(), format!("calls as tasks in {}", lab.server().revision), findings)
    })
}

fn may_be_a_task(lab: &Lab, probe: &Probe) -> bool {
    let capabilities = &lab.server().capabilities;
    let is_offered = |tool: &Value| {
        tool["name"] == probe.operation.name.as_str()
            && ["optional", "required"].iter().any(|level| tool["execution"]["taskSupport"] == *level)
    };
    let is_supported = if lab.server().revision.is_modern() {
        capabilities["extensions"].get("io.modelcontextprotocol/tasks").is_some()
    } else {
        capabilities["tasks"]["requests"]["tools"].get("call").is_some() && lab.catalog.tools.iter().any(is_offered)
    };
    is_supported && probe.operation.method == Method::CallTool && !probe.is_extra
}

async fn fire(lab: &mut Lab, probe: usize, callers: usize, sessions: usize, release: Release) -> Round {
    let call = |nth: usize| {
        let request = lab.judgeable(probe, 0, nth);
        Call { behaviour: CallerBehaviour::AsTask, ..lab.call(nth % sessions, request) }
    };
    let calls = (0..callers).map(call).collect();
    // A task's side traffic may come on any of its session's streams.
    let open = Step::OpenInTurn(
        (0..sessions).map(|slot| crate::model::Opening { listen: true, ..lab.opening(slot) }).collect(),
    );
    lab.run(Plan::new(
        Purpose::trial_if(release != Release::Serial),
        [open, Step::Fire { calls, release, closing: None }],
    ))
    .await
}

/// An answer or a message that is another task's. Errors are left alone, since a server may cap its tasks.
fn mix_up(oracle: &Oracle, round: Round) -> Option<FailedRound> {
    let is_mix_up = |symptom: &Symptom| {
        symptom.kind.is_crossing() || matches!(symptom.kind, Kind::StrayMessage | Kind::SchemaViolation)
    };
    let mut symptoms = oracle.judge(&round, None).symptoms;
    symptoms.retain(is_mix_up);
    let shares_an_id = |(index, one): (usize, &Exchange)| {
        let is_twin = |other: &Exchange| {
            other.reply.task == one.reply.task
                && other.session == one.session
                && !other.call.request.same_question(&one.call.request)
        };
        let owner = round.exchanges.iter().position(is_twin).filter(|_| one.reply.task.is_some())?;
        Some(
            Symptom::certain(Kind::CrossedReply, Sign::Content, Some(index), "got the same task id as another call")
                .from(Some(owner)),
        )
    };
    symptoms.extend(round.exchanges.iter().enumerate().find_map(shares_an_id));
    Some(FailedRound { symptom: symptoms.into_iter().min_by_key(|symptom| symptom.proof != Proof::Certain)?, round })
}

/// Tries a finished task from another identity's session, or else from any other.
async fn exposure(context: &Context<'_>, lab: &mut Lab, round: Round) -> Option<Finding> {
    let has_identities = context.scenario.identities.iter().filter(|identity| identity.has_credentials()).count() > 1;
    let task = round.exchanges[0].reply.task.clone()?;
    let mut found = None;
    if has_identities && let Some(how) = reach(lab, 1, &task).await {
        found = Some((Kind::CrossedIdentity, format!("made a task that another identity can {how}")));
    } else if lab.server().has_sessions && !lab.is_stdio() && !has_identities {
        found = reach(lab, 0, &task)
            .await
            .map(|how| (Kind::TaskExposed, format!("made a task that another session can {how}")));
    }
    let ((kind, detail), mut trials) = (found?, Trials::default());
    trials.add(Some(FailedRound { round, symptom: Symptom::certain(kind, Sign::Content, Some(0), detail) }));
    trials.accuse(
        context,
        lab,
        Accusation { kind, cause: Cause::TasksUnscoped, circumstance: CIRCUMSTANCE, control: None },
    )
}

async fn reach(lab: &mut Lab, identity: usize, task: &str) -> Option<&'static str> {
    lab.open(lab.opening_as(1, identity)).await.ok()?;
    let (session, timeout) = (Arc::clone(lab.engine.session(1).ok()?), lab.server().timeout);
    let ask = |method, params| Arc::clone(&session).request(method, params, timeout);
    // A server that has a state for any id shows nothing by having one for this.
    if ask("tasks/get", json!({"taskId": task})).await.is_ok()
        && ask("tasks/get", json!({"taskId": "no-such-task"})).await.is_err()
    {
        return Some("read");
    }
    let listed = if lab.server().capabilities["tasks"].get("list").is_some() {
        ask("tasks/list", json!({})).await.ok()?
    } else {
        return None;
    };
    listed["tasks"].as_array()?.iter().any(|one| one["taskId"] == task).then_some("list")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{Tested, outcome_of, scenario};
    use crate::model::Check;
    use crate::transport::fake::{FakeServer, Incoming};

    async fn tested(name: fn(&Incoming) -> Option<String>) -> Tested {
        let mut server = FakeServer::new(move |call| async move {
            let task = name(&call).filter(|_| call.call.behaviour == CallerBehaviour::AsTask).map(Into::into);
            crate::model::Reply { task, ..call.echo().await }
        });
        server.info.capabilities["tasks"] = json!({"requests": {"tools": {"call": {}}}});
        server.tools[0]["execution"] = json!({"taskSupport": "optional"});
        outcome_of(NAME, &scenario().checks([Check::Crossing]).rounds(2), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn tasks_need_ids_of_their_own() {
        assert_eq!(tested(|_| Some("task".into())).await, Tested::Accused(Kind::CrossedReply));
        assert_eq!(tested(|call| Some(call.text().to_string())).await, Tested::Cleared);
        assert_eq!(tested(|_| None).await, Tested::NotApplicable);
    }
}
