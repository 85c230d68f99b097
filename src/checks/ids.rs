//! `ids`: within one session, `7` is not `"7"`, 0 is an id, and an id used twice is refused or kept apart.

use std::time::Duration;

use super::{Covered, Harm, Outcome, Proven};
use crate::explain::Cause;
use crate::judge::Symptom;
use crate::lab::{Lab, back_off};
use crate::plan::{Call, Id, Opening, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::Contrast;
use crate::vocabulary::{Kind, Transport};

const NAME: &str = "ids";
const ROUNDS: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Pair {
    /// The control: two ordinary ids.
    Distinct,
    NumberAndText,
    Zero,
    Repeated,
}

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    // On one stream a client could not tell two answers with one id apart either; without sessions it is `crossing`.
    let can_repeat = lab.endpoint().transport == Transport::StreamableHttp && lab.endpoint().has_sessions;
    let pairs = [
        (Pair::NumberAndText, Kind::IdConfusion, Cause::IdsCoerced, "With one id as a number and as a string"),
        (Pair::Zero, Kind::IdConfusion, Cause::IdsCoerced, "With the id 0"),
        (Pair::Repeated, Kind::RepeatedId, Cause::RepeatedIdAccepted, "With one id twice in a session"),
    ];
    let mut rounds = 0;
    for (pair, kind, cause, circumstance) in
        pairs.into_iter().filter(|(pair, ..)| can_repeat || *pair != Pair::Repeated)
    {
        let (mut contrast, mut example) = (Contrast::default(), None);
        // The id 0 needs a new session each time, which on stdio is a new process.
        let fewest = if pair == Pair::Zero { 1 } else { ROUNDS };
        while contrast.suspect.trials < fewest || contrast.wants_more() {
            let harm = trial(run, lab, pair, contrast.suspect.trials).await;
            contrast.suspect.add(harm.is_some());
            example = example.or(harm);
            for _ in 0..if example.is_some() { 3 } else { 0 } {
                contrast.control.add(trial(run, lab, Pair::Distinct, 0).await.is_some());
            }
        }
        rounds += contrast.suspect.trials;
        if let Some(harm) = example.as_ref().filter(|_| contrast.is_proven()) {
            Proven::new(NAME, kind, cause, circumstance, harm, contrast.suspect)
                .against("with ordinary ids", contrast)
                .report(run, lab);
        } else if contrast.control.rate() > 0.5 {
            return Err(Doubt::new(
                "two calls on one session go wrong even with ordinary ids",
                "run --check crossing, and fix what it finds first",
            )
            .into());
        }
    }
    Ok(Covered {
        rounds,
        detail: if can_repeat { "look-alike, zero and repeated ids" } else { "look-alike and zero ids" }.into(),
    })
}

async fn trial(run: &mut Run<'_>, lab: &mut Lab, pair: Pair, nth: u64) -> Option<Harm> {
    let (probe, number) = (lab.slowest_probe(), lab.next_id());
    let mut ids = match pair {
        Pair::Distinct => [Id::Number(number), Id::Number(lab.next_id())],
        Pair::NumberAndText => [Id::Number(number), Id::Text(number.to_string())],
        Pair::Zero => [Id::Number(0), Id::Number(number)],
        Pair::Repeated => [Id::Number(number), Id::Number(number)],
    };
    ids.rotate_left(nth as usize % 2);
    if pair == Pair::Zero {
        lab.engine.close_from(0).await;
    }
    let mut calls = Vec::new();
    for (place, id) in ids.into_iter().enumerate() {
        let after = lab.slowest_latency() / 8 * place as u32 * (nth as u32 / 2 % 2);
        calls.push(Call { id, after, ..Call::new(0, 0, lab.judgeable(probe, 0, place)) });
    }
    let open = Step::Open(vec![Opening { id: -1, ..lab.opening(0) }]);
    lab.engine.patience = (lab.short_patience(2) + Duration::from_millis(300)).min(run.scenario.timeout);
    let round = lab.engine.run(vec![open, Step::fire(calls)]).await;
    lab.rest().await;
    back_off(&round).await;
    let judgement = super::judge_trial(run, lab, &round);
    // Refusing a repeated id is the right thing to do.
    let error = judgement
        .errors
        .first()
        .filter(|_| pair != Pair::Repeated)
        .map(|&index| Symptom::error(Kind::IdConfusion, &round, index));
    let symptom = judgement.symptoms.into_iter().find(|symptom| symptom.kind != Kind::WrongResult).or(error)?;
    Some(Harm { round, symptom })
}
