//! `blocking`: while slow calls run, another caller's cheap request is still answered at once.

use std::time::Duration;

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::explain::Cause;
use crate::history::Round;
use crate::judge::{Sign, Symptom};
use crate::lab::{Lab, back_off};
use crate::plan::{Ask, Call, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::Contrast;
use crate::text::duration;
use crate::vocabulary::Kind;

const NAME: &str = "blocking";
/// Behind a quicker call, a stall could not be told from the machine's own jitter.
const SLOW_ENOUGH: Duration = Duration::from_millis(40);
const SLOW_CALLS: usize = 4;
const ROUNDS: u64 = 4;

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let slow = lab.slowest_latency();
    if slow < SLOW_ENOUGH {
        let reason = format!("no call takes {} or more, so none could stall another", duration(SLOW_ENOUGH));
        return not_applicable(reason, "name a slow one with --call");
    }
    let (mut contrast, mut example) = (Contrast::default(), None);
    while contrast.suspect.trials < ROUNDS || contrast.wants_more() {
        let (usual, again) = (list_beside(lab, 0).await?.1, list_beside(lab, 0).await?.1);
        let (round, beside) = list_beside(lab, SLOW_CALLS).await?;
        super::count_calls(run, &round);
        let is_stalled = |latency| latency > usual + slow / 2;
        contrast.control.add(is_stalled(again));
        contrast.suspect.add(is_stalled(beside));
        let detail = format!("waited {}, where alone it takes {}", duration(beside), duration(usual));
        let symptom = Symptom::certain(Kind::Blocking, Sign::Hang, Some(SLOW_CALLS), detail);
        example = example.or(is_stalled(beside).then_some(Harm { round, symptom }));
    }
    if let Some(harm) = example.as_ref().filter(|_| contrast.is_proven()) {
        let circumstance = format!("Beside {SLOW_CALLS} calls of {} each", duration(slow));
        Proven::new(NAME, Kind::Blocking, Cause::BlockedEventLoop, circumstance, harm, contrast.suspect)
            .against("alone", contrast)
            .report(run, lab);
    }
    Ok(Covered { rounds: contrast.suspect.trials, detail: format!("tools/list beside calls of {}", duration(slow)) })
}

/// Lists the tools shortly after this many slow calls have begun, and says how long that took.
async fn list_beside(lab: &mut Lab, slow_calls: usize) -> Result<(Round, Duration), Doubt> {
    let slots = if lab.is_stdio() { 1 } else { SLOW_CALLS + 1 };
    let mut calls = Vec::new();
    for nth in 0..slow_calls {
        let ask = lab.judgeable(lab.slowest_probe(), 0, nth);
        calls.push(lab.call((nth + 1) % slots, ask));
    }
    let after = if slow_calls == 0 { Duration::ZERO } else { lab.slowest_latency() / 4 };
    calls.push(Call { after, ..lab.call(0, Ask::list_tools()) });
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let round = lab.engine.run(vec![open, Step::fire(calls)]).await;
    back_off(&round).await;
    let list = &round.exchanges[slow_calls];
    if list.success().is_none() && !matches!(list.reply.end, crate::history::End::TimedOut(_)) {
        return Err(Doubt::new(
            format!("tools/list failed beside slow calls: {}", list.reply.end.describe()),
            "run --check crossing first",
        ));
    }
    let latency = list.latency();
    Ok((round, latency))
}
