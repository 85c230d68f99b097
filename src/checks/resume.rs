//! `resume`: a stream that is taken up again with `Last-Event-ID` replays only its own messages.

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::explain::Cause;
use crate::judge::{Proof, Sign};
use crate::lab::{Lab, back_off};
use crate::plan::{Call, Manner, Step};
use crate::run::Run;
use crate::stats::Tally;
use crate::vocabulary::{Kind, Transport};

const NAME: &str = "resume";
const ROUNDS: usize = 8;
const CALLS: usize = 4;

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let advice = "leave resume out, or give the server an event store";
    if lab.endpoint().transport != Transport::StreamableHttp || lab.endpoint().revision.is_modern() {
        return not_applicable("only Streamable HTTP before 2026-07-28 can resume a stream", advice);
    }
    let (mut rate, mut example) = (Tally::default(), None);
    for nth in 0..ROUNDS {
        // On separate sessions the ids are equal, since an event store may name streams after them.
        let (slots, common_id) = (if nth % 2 == 0 { 1 } else { CALLS }, lab.next_id());
        let mut calls = Vec::new();
        for place in 0..CALLS {
            let manner = if nth % 4 < 2 { Manner::ResumeAfterwards } else { Manner::ResumeMidway };
            let ask = lab.judgeable((nth / 4 + place) % lab.probes().len(), 0, place);
            let id = if slots == 1 { lab.next_id() } else { common_id };
            calls.push(Call { manner, ..Call::new(place % slots, id, ask) });
        }
        let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
        // A server need not resume at all, so a call that then gets nothing is no fault, and not worth a long wait.
        lab.engine.patience = lab.short_patience(CALLS) * 2;
        let round = lab.engine.run(vec![open, Step::fire(calls)]).await;
        lab.rest().await;
        back_off(&round).await;
        let was_replayed = |reply: &crate::history::Reply| {
            reply.replayed.seen > 0 || (reply.resumed && (reply.end.success().is_some() || reply.side.seen > 0))
        };
        if !round.exchanges.iter().any(|exchange| was_replayed(&exchange.reply)) {
            continue;
        }
        super::count_calls(run, &round);
        let is_foreign = |symptom: &crate::judge::Symptom| {
            let resumed = symptom.victim.is_some_and(|victim| round.exchanges[victim].reply.resumed);
            symptom.sign == Sign::Replay || (resumed && symptom.kind.is_crossing() && symptom.proof == Proof::Certain)
        };
        let symptom = lab.oracle.judge(&round, None).symptoms.into_iter().find(is_foreign);
        rate.add(symptom.is_some());
        example = example.or(symptom.map(|symptom| Harm { round, symptom }));
    }
    if rate.trials == 0 {
        return not_applicable("the server's streams have no event ids, or it replays nothing", advice);
    }
    if let Some(harm) = &example {
        Proven::new(NAME, Kind::StrayMessage, Cause::ReplayIgnoresStream, "On a resumed stream", harm, rate)
            .report(run, lab);
    }
    Ok(Covered { rounds: rate.trials, detail: "streams resumed in mid-call and afterwards".into() })
}
