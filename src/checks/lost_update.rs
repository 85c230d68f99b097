//! `lost-update`: after concurrent writes, every one that was acknowledged can be read back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use crate::diagnose::Cause;
use crate::discover::{Lab, named_probes};
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{
    Check, Contrast, InconclusiveReason, Kind, Plan, Purpose, Reach, ReasonKind, Release, Request, Sessions, Step,
    ToolUse,
};
use crate::protocol::Method;
use crate::scenario::Scenario;
use crate::text::count;

pub const NAME: &str = "lost-update";
const ROUNDS: u64 = 20;
const BUDGET: Duration = Duration::from_secs(5);
/// Waits before reading again, for a store whose writes show only after a moment.
const CATCHING_UP: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(700)];

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::LostUpdate, scenario.read_back.is_some())
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let advice = r#"name a write and a read: --call 'ADD={"text":"{{marker}}"}' --read-back 'LIST={}'"#;
    let Some(read_back) = &context.scenario.read_back else { return not_applicable("it needs --read-back", advice) };
    if context.scenario.skipped_tools.contains(&read_back.name) {
        return not_applicable("its read-back is left out with --skip-tool", "take it out of --skip-tool");
    }
    let writes: Vec<usize> = (0..lab.probes().len()).filter(|&probe| has_marker(lab, probe)).collect();
    let Some(reader) =
        named_probes(read_back, &lab.catalog).ok().and_then(|probes| probes.ok()?.pop()).filter(|_| !writes.is_empty())
    else {
        return not_applicable("no named call writes a marker, or the read-back cannot be called", advice);
    };
    let (name, reason) = (read_back.name.clone(), "reads the writes back".into());
    context.current.tools.push(ToolUse {
        name,
        reason,
        used: true,
        allowed: true,
        works_alone: true,
        reach: Some(Reach::None),
        method: Some(Method::CallTool),
        sample: None,
    });
    let read = Arc::new(reader.request(usize::MAX, 0, (lab.oracle.markers, lab.next_marker()), &mut lab.rng));
    let default = if lab.is_stdio() { vec![Sessions::Shared] } else { vec![Sessions::Separate, Sessions::Shared] };
    let mut layouts = if context.scenario.sessions.is_empty() { default } else { context.scenario.sessions.clone() };
    layouts.sort_unstable();
    let (mut conclusion, mut unusable) = (Conclusion::new(0, format!("read back with {}", read_back.name), None), None);
    for sessions in layouts {
        let (started, mut trials) = (Instant::now(), Trials::default());
        // A list that keeps only its latest entries, or one for each session, loses writes made in turn too.
        match trial(context, lab, &writes, &read, sessions, Release::Serial).await? {
            Some(failed) => unusable = Some(failed.symptom.detail),
            None => trials.add_control(false),
        }
        let is_short = |contrast: Contrast| {
            contrast.suspect.trials < 3 || (contrast.suspect.trials < ROUNDS && started.elapsed() < BUDGET)
        };
        while trials.contrast.control.trials > 0
            && (trials.contrast.wants_more() || (is_short(trials.contrast) && !trials.contrast.is_proven()))
        {
            let release = if trials.count() % 3 == 2 { Release::LastByte } else { Release::Barrier };
            trials.add(trial(context, lab, &writes, &read, sessions, release).await?);
            for _ in 0..if trials.example.is_some() && trials.contrast.control.trials < 20 { 4 } else { 0 } {
                trials.add_control(trial(context, lab, &writes, &read, sessions, Release::Serial).await?.is_some());
            }
        }
        conclusion.rounds += trials.count();
        lab.close_sessions().await;
        let Some(failed) = &trials.example else { continue };
        // An acknowledged write that is gone is no matter of chance, so long as writes in turn never lose one.
        if !trials.contrast.is_proven() && trials.contrast.control.hits > 0 {
            return Err(lost_in_turn_too(&failed.symptom.detail).into());
        }
        let accusation = Accusation {
            kind: Kind::LostUpdate,
            cause: Cause::UnguardedReadModifyWrite,
            circumstance: "After concurrent writes",
            control: Some("after writes in turn"),
        };
        conclusion.findings.extend(trials.accuse(context, lab, accusation));
        break;
    }
    conclusion.unsettled = unusable.filter(|_| conclusion.rounds == 0).map(|detail| lost_in_turn_too(&detail));
    Ok(conclusion)
}

fn lost_in_turn_too(detail: &str) -> InconclusiveReason {
    ReasonKind::ControlFailed.because(
        format!("writes go missing even when made in turn: one {detail}"),
        "give a --read-back that shows them all, or lower --batch",
    )
}

fn has_marker(lab: &Lab, probe: usize) -> bool {
    let probe = &lab.probes()[probe];
    let is_marked = |request: &Request| !lab.oracle.markers.find_in(&request.arguments).is_empty();
    probe.named.is_some() && probe.profile.pool.first().is_some_and(|entry| is_marked(&entry.request))
}

async fn trial(
    context: &mut Context<'_>,
    lab: &mut Lab,
    writes: &[usize],
    read: &Arc<Request>,
    sessions: Sessions,
    release: Release,
) -> Result<Option<FailedRound>, InconclusiveReason> {
    let (batch, markers) = (context.scenario.batch, lab.oracle.markers);
    let slots = if sessions == Sessions::Shared { 1 } else { batch };
    let mut write = |place: usize| {
        let request = Arc::new(lab.fresh(writes[place % writes.len()], 0));
        lab.call(place % slots, request)
    };
    let calls = (0..batch).map(&mut write).collect();
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let purpose = Purpose::trial_if(release != Release::Serial);
    let mut round = lab.run(Plan::new(purpose, [open, Step::Fire { calls, release, closing: None }])).await;
    let acknowledged: Vec<usize> = (0..batch).filter(|&index| round.exchanges[index].success().is_some()).collect();
    context.current.calls += acknowledged.len() as u64;
    context.current.count_overlap(&round, acknowledged.iter().copied());
    if acknowledged.is_empty() {
        let reason = format!("no write was acknowledged: {}", round.exchanges[0].reply.outcome.describe());
        return Err(ReasonKind::ControlFailed.because(reason, "give arguments that succeed with --call"));
    }
    let (mut missing, mut last_read) = (acknowledged.clone(), None);
    for wait in CATCHING_UP {
        tokio::time::sleep(wait).await;
        let exchange = lab.one(lab.opening(0), read, purpose).await.exchanges.remove(0);
        let shown = exchange.success().map(|result| markers.find_in(result)).unwrap_or_default();
        missing.retain(|&index| !shown.contains(&round.exchanges[index].call.request.marker));
        context
            .current
            .overlapped
            .extend((purpose == Purpose::Trial && !shown.is_empty()).then(|| read.operation.title()));
        if missing.is_empty() {
            return Ok(None);
        }
        last_read = Some(exchange);
    }
    if let Some(failed) = last_read.as_ref().filter(|read| read.success().is_none()) {
        return Err(ReasonKind::ControlFailed.because(
            format!("the read-back failed: {}", failed.reply.outcome.describe()),
            "give a --read-back that succeeds",
        ));
    }
    round.exchanges.extend(last_read);
    let verb = if missing.len() == 1 { "is" } else { "are" };
    let detail = format!(
        "was lost: {} of {} {verb} missing from {}",
        missing.len(),
        count(acknowledged.len(), "acknowledged write"),
        read.operation.name
    );
    Ok(Some(FailedRound {
        round,
        symptom: Symptom::certain(Kind::LostUpdate, Sign::Content, Some(missing[0]), detail),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::checks::testing::{Tested, outcome_of};
    use crate::model::PLACEHOLDER;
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
