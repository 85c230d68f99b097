//! `lost-update`: after concurrent writes, every one that was acknowledged can be read back.

use std::time::Duration;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use super::writes::contest::{Contest, Mismatch, Oracle};
use super::writes::stage::{Stage, effect_of};
use crate::diagnose::Cause;
use crate::discover::{Lab, named_probes};
use crate::judge::{Contrast, FailedRound, Sign, Symptom};
use crate::model::{
    Check, Effect, Finding, InconclusiveReason, Kind, PLACEHOLDER, Race, RaceStep, Reach, ReasonKind, Request,
    Sessions, Tally, ToolUse,
};
use crate::protocol::Method;
use crate::scenario::Scenario;
use crate::text::count;

pub const NAME: &str = "lost-update";
const ROUNDS: u64 = 20;
const BUDGET: Duration = Duration::from_secs(5);

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::LostUpdate, scenario.read_back.is_some())
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let advice = r#"name a write and a read: --call 'ADD={"text":"{{marker}}"}' --read-back 'LIST={}'"#;
    let Some(read_back) = &context.scenario.read_back else { return not_applicable("it needs --read-back", advice) };
    if context.scenario.skipped_tools.contains(&read_back.name) {
        return not_applicable("its read-back is left out with --skip-tool", "take it out of --skip-tool");
    }
    if marked_writes(lab).is_empty() || !named_probes(read_back, &lab.catalog).is_ok_and(|probes| probes.is_ok()) {
        return not_applicable("no named call writes a marker, or the read-back cannot be called", advice);
    }
    let (name, reason) = (read_back.name.clone(), "reads the writes back".into());
    context.current.tools.push(ToolUse {
        name,
        reason,
        used: true,
        allowed: true,
        works_alone: true,
        reach: Some(Reach::None),
        method: Some(Method::CallTool),
        ..ToolUse::default()
    });
    let read = RaceStep::new(&read_back.name, read_back.arguments.clone().unwrap_or_else(|| serde_json::json!({})));
    let mut race = Race { together: vec![Vec::new(); context.scenario.batch], observe: vec![read], ..Race::default() };
    renew(lab, &mut race);
    let default = if lab.is_stdio() { vec![Sessions::Shared] } else { vec![Sessions::Separate, Sessions::Shared] };
    let mut layouts = if context.scenario.sessions.is_empty() { default } else { context.scenario.sessions.clone() };
    layouts.sort_unstable();
    let (mut conclusion, mut unusable) = (Conclusion::new(0, format!("read back with {}", read_back.name), None), None);
    let mut stage = Stage::new(context, lab);
    for sessions in layouts {
        let mut contest = Contest::new(&mut stage, race.clone(), sessions, Oracle::Markers);
        contest.renew = Some(renew);
        // A list that keeps only its latest entries, or one for each session, loses writes made in turn too.
        if let Err(reason) = try_in_turn(&mut contest).await {
            unusable = Some(reason);
            continue;
        }
        let ended = Box::pin(contest.run(ROUNDS, BUDGET)).await;
        conclusion.rounds += contest.trials;
        // An acknowledged write that is gone is no matter of chance, so long as writes in turn never lose one.
        if contest.is_proven() || (contest.controls.hits == 0 && ended.is_ok()) {
            conclusion.findings.extend(finding(&contest));
        } else if ended.is_err() || !contest.mismatches.is_empty() {
            return Err(ended.err().unwrap_or_else(lost_in_turn_too).into());
        }
        stage.lab.close_sessions().await;
        if !conclusion.findings.is_empty() {
            break;
        }
    }
    conclusion.unsettled = unusable.filter(|_| conclusion.rounds == 0);
    Ok(conclusion)
}

async fn try_in_turn(contest: &mut Contest<'_, '_, '_>) -> Result<(), InconclusiveReason> {
    let fits = contest.in_turn(&contest.callers()).await?;
    let exchanges = contest.examples.first().map_or(&[][..], |(_, round, _)| &round.exchanges);
    let fail = |what: String, next| Err(ReasonKind::ControlFailed.because(what, next));
    match exchanges.split_last() {
        None => fail("the writes get no answer even in turn".into(), "check the server's log"),
        Some((_, writes)) if writes.iter().all(|write| effect_of(write) != Effect::Succeeded) => fail(
            format!("no write was acknowledged: {}", exchanges[0].reply.outcome.describe()),
            "give arguments that succeed with --call",
        ),
        Some((read, _)) if read.success().is_none() => {
            fail(format!("the read-back failed: {}", read.reply.outcome.describe()), "give a --read-back that succeeds")
        }
        _ if fits == Some(true) => Ok(()),
        _ => Err(lost_in_turn_too()),
    }
}

fn finding(contest: &Contest<'_, '_, '_>) -> Option<Finding> {
    let Mismatch { round, history, missing, .. } = contest.mismatches.first()?;
    let acknowledged = history.effects.iter().filter(|&&effect| effect == Effect::Succeeded).count();
    let detail = format!(
        "was lost: {} of {} {} missing from {}{}",
        missing.len(),
        count(acknowledged, "acknowledged write"),
        if missing.len() == 1 { "is" } else { "are" },
        contest.race.observe[0].tool,
        if contest.is_lasting { "; the store then stayed damaged, even for calls made in turn" } else { "" },
    );
    let (mut round, lab) = (round.clone(), &*contest.stage.lab);
    // The reproduction names the calls by their probes.
    for (exchange, probe) in
        round.exchanges.iter_mut().take(history.effects.len()).zip(marked_writes(lab).into_iter().cycle())
    {
        std::sync::Arc::make_mut(&mut exchange.call.request).probe = probe;
    }
    let suspect = Tally { hits: contest.mismatches.len() as u64, trials: contest.trials };
    let trials = Trials {
        contrast: Contrast { suspect, control: contest.controls },
        example: Some(FailedRound {
            round,
            symptom: Symptom::certain(Kind::LostUpdate, Sign::Content, missing.first().copied(), detail),
        }),
    };
    let accusation = Accusation {
        kind: Kind::LostUpdate,
        cause: Cause::UnguardedReadModifyWrite,
        circumstance: "After concurrent writes",
        control: (!contest.is_lasting).then_some("after writes in turn"),
    };
    let finding = trials.accuse(contest.stage.context, lab, accusation)?;
    Some(if contest.is_lasting { Finding { lasting: true, failed_rounds: 0, rounds: 0, ..finding } } else { finding })
}

fn lost_in_turn_too() -> InconclusiveReason {
    ReasonKind::ControlFailed
        .because("writes go missing even when made in turn", "give a --read-back that shows them all, or lower --batch")
}

/// The named probes whose arguments hold a marker.
fn marked_writes(lab: &Lab) -> Vec<usize> {
    let is_marked = |request: &Request| !lab.oracle.markers.find_in(&request.arguments).is_empty();
    let writes = |&probe: &usize| {
        let probe = &lab.probes()[probe];
        probe.named.is_some() && probe.profile.pool.first().is_some_and(|entry| is_marked(&entry.request))
    };
    (0..lab.probes().len()).filter(writes).collect()
}

/// Generated arguments are new in each trial.
fn renew(lab: &mut Lab, race: &mut Race) {
    for (caller, probe) in race.together.iter_mut().zip(marked_writes(lab).into_iter().cycle()) {
        let Request { operation, arguments, marker, .. } = lab.fresh(probe, 0);
        *caller = vec![RaceStep::new(
            &operation.name,
            crate::json::replace(&arguments, &lab.oracle.markers.text(marker), PLACEHOLDER),
        )];
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::checks::testing::{Tested, outcome_of};
    use crate::transport::fake::{FakeServer, answer, tool};

    /// `store` makes the new list from the one that a write read before its wait, and the one that is there after it.
    async fn tested(store: fn(Vec<Value>, Vec<Value>) -> Vec<Value>) -> Tested {
        let mut server = FakeServer::new(move |call| async move {
            let notes = || call.state().data.get("notes").and_then(Value::as_array).cloned().unwrap_or_default();
            if call.request.operation.name == "list" {
                return answer(json!({"notes": notes()}));
            }
            let (before, reply) = (notes(), call.echo().await);
            let stored = [store(before, notes()), vec![call.text()]].concat();
            call.state().data.insert("notes".into(), stored.into());
            reply
        });
        server.tools.push(tool("list", &[]));
        let scenario =
            crate::checks::testing::scenario().call("echo", json!({"text": PLACEHOLDER})).read_back("list", json!({}));
        outcome_of(NAME, &scenario.checks([Check::LostUpdate]), server).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_which_writes_are_kept() {
        assert_eq!(tested(|before, _| before).await, Tested::Accused(Kind::LostUpdate));
        assert_eq!(tested(|_, after| after).await, Tested::Cleared);
        assert_eq!(tested(|_, _| Vec::new()).await, Tested::Undecided(ReasonKind::ControlFailed));
    }
}
