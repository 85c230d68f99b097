//! `ids`: within one session, `7` is not `"7"`, 0 is an id, and an id used twice is refused or kept apart.

use std::time::Duration;

use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use super::{Context, is_brief, longest_call};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Judgement, Symptom};
use crate::model::{Call, Check, Kind, Opening, Plan, Purpose, ReasonKind, Round, Step};
use crate::protocol::Id;
use crate::scenario::Scenario;

pub const NAME: &str = "ids";
const ROUNDS: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Pair {
    /// The control: two ordinary ids.
    Distinct,
    NumberAndText,
    Zero,
    Repeated,
}

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Ids, true)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    // On one stream a client could not tell two answers with one id apart either; without sessions it is `crossing`.
    let can_repeat = lab.server().has_session_ids() && !is_brief(context.scenario);
    let Some(probe) = lab.slowest_probe_within(longest_call(context.scenario)) else {
        return not_applicable("every call is too slow for its short form", "run it with --check ids");
    };
    let pairs = [
        (Pair::NumberAndText, Kind::IdConfusion, Cause::IdsCoerced, "With one id as a number and as a string"),
        (Pair::Zero, Kind::IdConfusion, Cause::IdsCoerced, "With the id 0"),
        (Pair::Repeated, Kind::RepeatedId, Cause::RepeatedIdAccepted, "With one id twice in a session"),
    ];
    let detail = if can_repeat { "look-alike, zero and repeated ids" } else { "look-alike and zero ids" };
    let mut conclusion = Conclusion::new(0, detail, None);
    for (pair, kind, cause, circumstance) in
        pairs.into_iter().filter(|(pair, ..)| can_repeat || *pair != Pair::Repeated)
    {
        let mut trials = Trials::default();
        // The id 0 needs a new session each time, which on stdio is a new process.
        let fewest = if pair == Pair::Zero { 1 } else { ROUNDS };
        while trials.count() < fewest || trials.contrast.wants_trial() {
            trials.add(trial(context, lab, probe, pair, trials.count()).await);
            while trials.contrast.wants_control() {
                trials.add_control(trial(context, lab, probe, Pair::Distinct, 0).await.is_some());
            }
        }
        conclusion.rounds += trials.count();
        if trials.contrast.is_proven() {
            conclusion.findings.extend(trials.accuse(
                context,
                lab,
                Accusation { kind, cause, circumstance, control: Some("with ordinary ids") },
            ));
        } else if trials.contrast.control.rate() > 0.5 && fails_throughout(context, lab, probe).await {
            conclusion.unsettled = Some(ReasonKind::ControlFailed.because(
                "two calls on one session go wrong even with ordinary ids",
                "run --check crossing, and fix what it finds first",
            ));
            break;
        }
    }
    Ok(conclusion)
}

/// Two failed controls settle a comparison, and may be no more than a noisy server's bad luck.
async fn fails_throughout(context: &mut Context<'_>, lab: &mut Lab, probe: usize) -> bool {
    for _ in 0..3 {
        if trial(context, lab, probe, Pair::Distinct, 0).await.is_none() {
            return false;
        }
    }
    true
}

async fn trial(context: &mut Context<'_>, lab: &mut Lab, probe: usize, pair: Pair, nth: u64) -> Option<FailedRound> {
    let (latency, number) = (lab.probes()[probe].latency, lab.next_id());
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
        let after = latency / 8 * place as u32 * (nth as u32 / 2 % 2);
        calls.push(Call { id, after, ..Call::new(0, 0, lab.judgeable(probe, 0, place)) });
    }
    let open = Step::Open(vec![Opening { id: -1, ..lab.opening(0) }]);
    let timeout = (lab.short_timeout_of(latency, 2) + Duration::from_millis(300)).min(context.scenario.timeout);
    let round =
        lab.run(Plan::new(Purpose::trial_if(pair != Pair::Distinct), [open, Step::fire(calls)]).within(timeout)).await;
    lab.close_sessions().await;
    let judgement = context.judge_trial(&lab.oracle, &round);
    confusion(pair, round, judgement)
}

fn confusion(pair: Pair, round: Round, judgement: Judgement) -> Option<FailedRound> {
    // Refusing a repeated id is the right thing to do.
    let error = judgement
        .errors
        .first()
        .filter(|_| pair != Pair::Repeated)
        .map(|&index| Symptom::error(Kind::IdConfusion, &round, index));
    let symptom = judgement.symptoms.into_iter().find(|symptom| symptom.kind != Kind::WrongResult).or(error)?;
    Some(FailedRound { round, symptom })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{Tested, outcome_of, run_check, scenario};
    use crate::model::{Outcome, SessionNumber};
    use crate::transport::fake::{FakeServer, error};

    /// Loses a call once a later one comes whose id has the same `key`; an equal id it refuses.
    fn filing_by(key: fn(&Id) -> String) -> FakeServer {
        FakeServer::new(move |call| async move {
            let own = |(session, _): &&(SessionNumber, Call)| *session == call.session;
            if call.peers().iter().filter(own).any(|(_, peer)| peer.id == call.call.id) {
                return error("that id is in use");
            }
            let is_displaced = call.peers().iter().filter(own).any(|(_, peer)| key(&peer.id) == key(&call.call.id));
            if is_displaced { Outcome::Empty.into() } else { call.echo().await }
        })
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_which_ids_are_taken_for_each_other() {
        let as_text = |id: &Id| id.to_json().to_string().replace('"', "");
        assert_eq!(run_check(Check::Ids, filing_by(as_text)).await, Tested::Accused(Kind::IdConfusion));
        assert_eq!(run_check(Check::Ids, filing_by(|id| id.to_json().to_string())).await, Tested::Cleared);
        assert_eq!(
            run_check(Check::Ids, filing_by(|_| String::new())).await,
            Tested::Undecided(ReasonKind::ControlFailed)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_default_run_tries_look_alike_ids_and_never_repeats_one() {
        let by_default = async |server| outcome_of(NAME, &scenario().rounds(2), server).await;
        let as_text = |id: &Id| id.to_json().to_string().replace('"', "");
        assert_eq!(by_default(filing_by(as_text)).await, Tested::Accused(Kind::IdConfusion));
        let strict = FakeServer::new(async |call| {
            assert!(call.peers().iter().all(|(session, peer)| (*session, &peer.id) != (call.session, &call.call.id)));
            call.echo().await
        });
        assert_eq!(by_default(strict).await, Tested::Cleared);
    }
}
