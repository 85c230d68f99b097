//! `blocking`: while slow calls run, another caller's cheap request is still answered at once.

use std::time::Duration;

use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use super::{Context, is_brief, longest_call};
use crate::diagnose::{Cause, describe};
use crate::discover::Lab;
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{Call, Check, InconclusiveReason, Kind, Outcome, Plan, Purpose, ReasonKind, Request, Round, Step};
use crate::scenario::Scenario;
use crate::text::duration;

pub const NAME: &str = "blocking";
/// Behind a quicker call, a stall could not be told from the machine's own jitter.
const SLOW_ENOUGH: Duration = Duration::from_millis(40);
/// The slow calls at once and the fewest rounds, in full and in the short form.
const IN_FULL: (usize, u64) = (4, 4);
const BRIEFLY: (usize, u64) = (2, 2);

/// Slow calls, and whose session they are on.
#[derive(Clone, Copy)]
struct Load {
    probe: usize,
    calls: usize,
    shares_session: bool,
}

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Blocking, true)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let (longest, (calls, rounds)) =
        (longest_call(context.scenario), if is_brief(context.scenario) { BRIEFLY } else { IN_FULL });
    let mut slow_probes: Vec<usize> = (0..lab.probes().len())
        .filter(|&probe| (SLOW_ENOUGH..=longest).contains(&lab.probes()[probe].latency))
        .collect();
    slow_probes.sort_by_key(|&probe| lab.probes()[probe].latency);
    let Some(probe) = slow_probes.pop() else {
        return if lab.slowest_latency() < SLOW_ENOUGH {
            let reason = format!("no call takes {} or more, so none could stall another", duration(SLOW_ENOUGH));
            not_applicable(reason, "name a slow one with --call")
        } else {
            not_applicable("the slow calls are too slow for its short form", "run it with --check blocking")
        };
    };
    let mut load = Load { probe, calls, shares_session: lab.is_stdio() };
    let mut trials = try_beside(context, lab, load, rounds).await?;
    let mut causes = vec![Cause::BlockedEventLoop];
    if !trials.contrast.is_proven() && !lab.is_stdio() && lab.server().has_sessions {
        // Other sessions go on, so a stall within one is not a blocked thread.
        load.shares_session = true;
        (trials, causes) = (try_beside(context, lab, load, rounds).await?, vec![Cause::SerialDispatch]);
    } else if trials.contrast.is_proven() && lab.is_stdio() && !overtakes_any(lab, &slow_probes, load).await? {
        causes.push(Cause::SerialDispatch);
    }
    let slow = duration(lab.probes()[probe].latency);
    let place = if load.shares_session { " on its session" } else { "" };
    let circumstance = &format!("Beside {calls} calls of {slow} each{place}");
    let accusation = Accusation { kind: Kind::Blocking, cause: causes[0], circumstance, control: Some("alone") };
    let mut finding = trials.accuse(context, lab, accusation).filter(|_| trials.contrast.is_proven());
    if let Some(finding) = finding.as_mut().filter(|_| causes.len() > 1) {
        let experiments = finding.diagnosis.take().map(|diagnosis| diagnosis.experiments);
        describe(finding, &causes, None, experiments.unwrap_or_default());
    }
    Ok(Conclusion::new(trials.count(), format!("tools/list beside calls of {slow}"), finding))
}

async fn try_beside(
    context: &mut Context<'_>,
    lab: &mut Lab,
    load: Load,
    rounds: u64,
) -> Result<Trials, InconclusiveReason> {
    let (mut trials, slow, none) = (Trials::default(), lab.probes()[load.probe].latency, Load { calls: 0, ..load });
    while trials.count() < rounds || trials.contrast.wants_trial() {
        let usual = list_beside(lab, none).await?;
        let beside = list_beside(lab, load).await?;
        context.current.count_calls(&beside);
        trials.add(stall(beside, &usual, slow));
        while trials.contrast.wants_control() {
            trials.add_control(stall(list_beside(lab, none).await?, &usual, slow).is_some());
        }
    }
    Ok(trials)
}

/// Whether the list is answered before some other tool's slow calls, which shows that requests are not taken in turn.
async fn overtakes_any(lab: &mut Lab, probes: &[usize], load: Load) -> Result<bool, InconclusiveReason> {
    for &probe in probes.iter().rev().take(3) {
        let round = list_beside(lab, Load { probe, ..load }).await?;
        let (slow, list) = round.exchanges.split_at(load.calls);
        if slow.iter().all(|call| call.ended > list[0].ended) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The round, if its last call took longer than in the `usual` one by half a slow call.
fn stall(round: Round, usual: &Round, slow: Duration) -> Option<FailedRound> {
    let (waited, usual) = (round.exchanges.last()?.latency(), usual.exchanges.last()?.latency());
    let detail = format!("waited {}, where alone it takes {}", duration(waited), duration(usual));
    let symptom = Symptom::certain(Kind::Blocking, Sign::Hang, Some(round.exchanges.len() - 1), detail);
    (waited > usual + slow / 2).then_some(FailedRound { round, symptom })
}

/// Lists the tools shortly after the slow calls have begun.
async fn list_beside(lab: &mut Lab, load: Load) -> Result<Round, InconclusiveReason> {
    let Load { probe, calls: slow_calls, shares_session } = load;
    let slots = if shares_session { 1 } else { slow_calls + 1 };
    let mut calls = Vec::new();
    for nth in 0..slow_calls {
        let request = lab.judgeable(probe, 0, nth);
        calls.push(lab.call((nth + 1) % slots, request));
    }
    let after = if slow_calls == 0 { Duration::ZERO } else { lab.probes()[probe].latency / 4 };
    calls.push(Call { after, ..lab.call(0, Request::list_tools()) });
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let round = lab.run(Plan::new(Purpose::trial_if(slow_calls > 0), [open, Step::fire(calls)])).await;
    let list = &round.exchanges[slow_calls];
    if list.success().is_none() && !matches!(list.reply.outcome, Outcome::TimedOut(_)) {
        return Err(ReasonKind::ControlFailed.because(
            format!("tools/list failed beside slow calls: {}", list.reply.outcome.describe()),
            "run --check crossing first",
        ));
    }
    Ok(round)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tokio::time::sleep;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, outcomes, run_check, scenario};
    use crate::transport::fake::FakeServer;

    /// Its calls take 100 ms, during which it is in this state.
    fn slow_server(state: &'static str) -> FakeServer {
        FakeServer::new(move |call| async move {
            call.state().data.insert(state.into(), Value::Null);
            sleep(Duration::from_millis(100)).await;
            call.state().data.remove(state);
            call.echo().await
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_list_is_accused_and_a_prompt_one_cleared() {
        assert_eq!(run_check(Check::Blocking, slow_server("blocked")).await, Tested::Accused(Kind::Blocking));
        assert_eq!(run_check(Check::Blocking, slow_server("awaiting")).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn on_one_pipe_a_blocked_thread_is_named_only_if_another_tool_lets_the_list_by() {
        for (tools, cause) in [(vec!["echo"], None), (vec!["echo", "awaits"], Some("blocked-event-loop"))] {
            let mut server = FakeServer::new(async |call| {
                let blocks = call.request.operation.name == "echo";
                blocks.then(|| call.state().data.insert("blocked".into(), Value::Null));
                sleep(Duration::from_millis(if blocks { 100 } else { 80 })).await;
                call.state().data.clear();
                call.echo().await
            });
            server.info.transport = crate::protocol::TransportKind::Stdio;
            server.tools = tools.iter().map(|name| crate::transport::fake::tool(name, &["text"])).collect();
            let outcomes = outcomes(&scenario().checks([Check::Blocking]), server).await;
            let finding = outcomes.iter().find_map(|outcome| outcome.findings.first()).unwrap();
            assert_eq!((finding.kind, finding.cause.as_deref()), (Kind::Blocking, cause));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_form_that_cannot_judge_is_listed_as_not_run() {
        assert_eq!(outcome_of(NAME, &scenario().rounds(2), slow_server("unlisted")).await, Tested::NotApplicable);
    }

    #[tokio::test(start_paused = true)]
    async fn it_proves_nothing_without_a_slow_call_or_a_list() {
        assert_eq!(run_check(Check::Blocking, FakeServer::sound()).await, Tested::NotApplicable);
        assert_eq!(
            run_check(Check::Blocking, slow_server("unlisted")).await,
            Tested::Undecided(ReasonKind::ControlFailed)
        );
    }
}
