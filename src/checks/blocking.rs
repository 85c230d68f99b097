//! `blocking`: while slow calls run, another caller's cheap request is still answered at once.

use std::time::Duration;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{Call, Check, InconclusiveReason, Kind, Outcome, Plan, Purpose, ReasonKind, Request, Round, Step};
use crate::scenario::Scenario;
use crate::text::duration;

pub const NAME: &str = "blocking";
/// Behind a quicker call, a stall could not be told from the machine's own jitter.
const SLOW_ENOUGH: Duration = Duration::from_millis(40);
const SLOW_CALLS: usize = 4;
const ROUNDS: u64 = 4;

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Blocking, false)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let slow = lab.slowest_latency();
    if slow < SLOW_ENOUGH {
        let reason = format!("no call takes {} or more, so none could stall another", duration(SLOW_ENOUGH));
        return not_applicable(reason, "name a slow one with --call");
    }
    let mut trials = Trials::default();
    while trials.count() < ROUNDS || trials.contrast.wants_more() {
        let (usual, again) = (list_beside(lab, 0).await?, list_beside(lab, 0).await?);
        let beside = list_beside(lab, SLOW_CALLS).await?;
        context.current.count_calls(&beside);
        trials.add_control(stall(again, &usual, slow).is_some());
        trials.add(stall(beside, &usual, slow));
    }
    let circumstance = &format!("Beside {SLOW_CALLS} calls of {} each", duration(slow));
    let accusation =
        Accusation { kind: Kind::Blocking, cause: Cause::BlockedEventLoop, circumstance, control: Some("alone") };
    let finding = trials.accuse(context, lab, accusation).filter(|_| trials.contrast.is_proven());
    Ok(Conclusion::new(trials.count(), format!("tools/list beside calls of {}", duration(slow)), finding))
}

/// The round, if its last call took longer than in the `usual` one by half a slow call.
fn stall(round: Round, usual: &Round, slow: Duration) -> Option<FailedRound> {
    let (waited, usual) = (round.exchanges.last()?.latency(), usual.exchanges.last()?.latency());
    let detail = format!("waited {}, where alone it takes {}", duration(waited), duration(usual));
    let symptom = Symptom::certain(Kind::Blocking, Sign::Hang, Some(round.exchanges.len() - 1), detail);
    (waited > usual + slow / 2).then_some(FailedRound { round, symptom })
}

/// Lists the tools shortly after this many slow calls have begun.
async fn list_beside(lab: &mut Lab, slow_calls: usize) -> Result<Round, InconclusiveReason> {
    let slots = if lab.is_stdio() { 1 } else { SLOW_CALLS + 1 };
    let mut calls = Vec::new();
    for nth in 0..slow_calls {
        let request = lab.judgeable(lab.slowest_probe(), 0, nth);
        calls.push(lab.call((nth + 1) % slots, request));
    }
    let after = if slow_calls == 0 { Duration::ZERO } else { lab.slowest_latency() / 4 };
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
    use crate::checks::testing::{Tested, run_check};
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
    async fn it_proves_nothing_without_a_slow_call_or_a_list() {
        assert_eq!(run_check(Check::Blocking, FakeServer::sound()).await, Tested::NotApplicable);
        assert_eq!(
            run_check(Check::Blocking, slow_server("unlisted")).await,
            Tested::Undecided(ReasonKind::ControlFailed)
        );
    }
}
