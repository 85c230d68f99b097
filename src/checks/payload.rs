//! `payload`: large multibyte arguments and replies, sent together, arrive whole.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::explain::Cause;
use crate::history::{Exchange, Round};
use crate::judge::{Field, Proof, Role, Sign, Symptom};
use crate::lab::{Alone, Lab, back_off};
use crate::marker;
use crate::plan::{Ask, Call, Manner, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::{Contrast, Tally};
use crate::vocabulary::{Kind, Release, Sessions};

const NAME: &str = "payload";
/// Past a pipe's 64 KiB and within the usual body limit of 100 kB; smaller only if the server refuses that.
const SIZES: [usize; 4] = [90_000, 70_000, 30_000, 8000];
/// Three and four bytes each, with no upper case and no other normal form.
const CHARACTERS: [char; 4] = ['€', '漢', '😀', '字'];
const MOST_CALLS: usize = 16;
const ROUNDS: u64 = 12;
const BUDGET: Duration = Duration::from_secs(4);

/// One large call, and what makes its answer whole.
struct Large {
    ask: Arc<Ask>,
    whole: Whole,
}

enum Whole {
    Holds(String),
    /// The tool does not repeat its input, but these fields depend on all of it.
    Has(Vec<Field>),
}

/// A call with `padding` after its marker, wherever that stands.
pub fn padded(lab: &mut Lab, probe: usize, padding: &str) -> Ask {
    let ask = lab.fresh(probe, 0);
    let word = lab.oracle.markers.text(ask.marker);
    Ask { arguments: marker::replace(&ask.arguments, &word, &format!("{word}{padding}")), ..ask }
}

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    // A scenario's expectations are of calls with no padding.
    let calibrated = Arc::clone(&lab.oracle);
    lab.probes_mut().iter_mut().for_each(|probe| probe.named = None);
    let outcome = send_large_calls(run, lab).await;
    lab.oracle = calibrated;
    outcome
}

async fn send_large_calls(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let Some((calls, size)) = choose(lab, run.scenario.batch.min(MOST_CALLS)).await else {
        let next = r#"name a tool whose answer depends on a long string: --call 'NAME={"text":"{{marker}}"}'"#;
        return not_applicable("no tool takes a large string and shows it in its answer", next);
    };
    let default = if lab.is_stdio() { vec![Sessions::Shared] } else { vec![Sessions::Separate, Sessions::Shared] };
    let layouts = if run.scenario.sessions.is_empty() { default } else { run.scenario.sessions.clone() };
    let (mut rate, mut example) = (Tally::default(), None);
    for sessions in layouts {
        let (started, mut errors, mut error) = (Instant::now(), Contrast::default(), None);
        let is_short = |errors: Contrast| {
            errors.suspect.trials < 2 || (errors.suspect.trials < ROUNDS && started.elapsed() < BUDGET)
        };
        while is_short(errors) || (errors.wants_more() && example.is_none()) {
            let manner = if errors.suspect.trials % 2 == 1 { Manner::ReadSlowly } else { Manner::Plain };
            let round = fire(lab, &calls, sessions, Release::Barrier, manner).await;
            let harm = match torn(lab, &calls, &round).await {
                Some(symptom) => Some(Harm { round, symptom }),
                None => Harm::find(run, lab, round),
            };
            // Errors and hangs count only beside a control, since large calls may just be too much for the server.
            let (sure, unsure) = match harm {
                Some(harm) if harm.symptom.proof == Proof::Certain && harm.symptom.sign != Sign::Hang => {
                    (Some(harm), None)
                }
                other => (None, other),
            };
            rate.add(sure.is_some());
            errors.suspect.add(unsure.is_some());
            (example, error) = (example.or(sure), error.or(unsure));
            if errors.wants_more() {
                let round = fire(lab, &calls, sessions, Release::Serial, Manner::Plain).await;
                errors.control.add(Harm::find(run, lab, round).is_some());
            }
        }
        lab.rest().await;
        if let Some(harm) = error.as_ref().filter(|_| errors.is_proven()) {
            Proven::new(NAME, harm.symptom.kind, Cause::TornBytes, "With large calls at once", harm, errors.suspect)
                .against("one at a time", errors)
                .report(run, lab);
        } else if let Some(harm) = error.filter(|_| errors.suspect.hits == errors.suspect.trials) {
            return Err(Doubt::new(
                format!("every round had a large call that {}", harm.symptom.detail),
                "lower --batch",
            )
            .into());
        }
    }
    if let Some(harm) = &example {
        let cause = if harm.symptom.kind.is_crossing() { Cause::SharedHandlerState } else { Cause::TornBytes };
        Proven::new(NAME, harm.symptom.kind, cause, format!("With {} kB of multibyte text", size / 1000), harm, rate)
            .report(run, lab);
    }
    Ok(Covered { rounds: rate.trials, detail: format!("{} kB each, read quickly and slowly", size / 1000) })
}

/// The first tool that shows a large argument in its answer, at the largest size that it takes.
async fn choose(lab: &mut Lab, count: usize) -> Option<(Vec<Large>, usize)> {
    let mut probes: Vec<usize> = (0..lab.probes().len()).filter(|&probe| lab.probes()[probe].renewable).collect();
    probes.sort_by_key(|&probe| !lab.probes()[probe].profile.echoes());
    let tries: Vec<(usize, usize)> =
        SIZES.into_iter().flat_map(|size| probes.iter().take(3).map(move |&probe| (size, probe))).collect();
    for (size, probe) in tries {
        let mut calls = Vec::new();
        while let Some(call) = learn(lab, probe, size, calls.len()).await {
            calls.push(call);
            if calls.len() == count {
                break;
            }
        }
        let differ =
            |pair: &[Large]| !matches!((&pair[0].whole, &pair[1].whole), (Whole::Has(a), Whole::Has(b)) if a == b);
        if calls.len() >= 2 && calls.windows(2).any(differ) {
            return Some((calls, size));
        }
    }
    None
}

async fn learn(lab: &mut Lab, probe: usize, size: usize, nth: usize) -> Option<Large> {
    // Each call has its own character and its own offset against the boundaries of reads.
    let character = CHARACTERS[nth % CHARACTERS.len()];
    let small = lab.fresh(probe, 0);
    let places = lab.oracle.markers.find_in(&small.arguments).len();
    let padding = "0".repeat(nth % 3) + &character.to_string().repeat(size.checked_div(places)? / character.len_utf8());
    let ask = Arc::new(padded(lab, probe, &padding));
    let round = lab.alone(&[Arc::clone(&ask), Arc::clone(&ask)], Alone::OnNew(0)).await;
    let answers: Vec<String> =
        round.exchanges.iter().filter_map(|exchange| Some(exchange.success()?.to_string())).collect();
    // A server that tears text may do so alone too, and then it has still tried to repeat all of it.
    let is_echo =
        |answer: &String| answer.contains(&padding) || (answer.len() >= padding.len() && answer.contains('\u{fffd}'));
    if answers.iter().any(is_echo) {
        return Some(Large { ask, whole: Whole::Holds(padding) });
    }
    let (first, second) = (lab.oracle.read(&round.exchanges[0])?, lab.oracle.read(&round.exchanges[1])?);
    let is_telling = |field: &Field| lab.probes()[probe].profile.role(field.key).is_some_and(|role| role != Role::Echo);
    let steady = first.fields.into_iter().filter(|field| second.has(field) && is_telling(field));
    Some(Large { ask, whole: Whole::Has(steady.collect()) })
}

async fn fire(lab: &mut Lab, calls: &[Large], sessions: Sessions, release: Release, manner: Manner) -> Round {
    let slots = if sessions == Sessions::Shared { 1 } else { calls.len() };
    let call = |(place, large): (usize, &Large)| Call { manner, ..lab.call(place % slots, Arc::clone(&large.ask)) };
    let calls = calls.iter().enumerate().map(call).collect();
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let close = (sessions == Sessions::PerCall).then(|| Step::Close((0..slots).collect()));
    let round =
        lab.engine.run([open, Step::Fire { calls, release, closing: None }].into_iter().chain(close).collect()).await;
    back_off(&round).await;
    round
}

/// The first answer that is not whole, unless it is simply another call's, which the oracle will say.
async fn torn(lab: &mut Lab, calls: &[Large], round: &Round) -> Option<Symptom> {
    let is_whole = |lab: &Lab, large: &Large, exchange: &Exchange| {
        Some(match &large.whole {
            Whole::Holds(padding) => exchange.success()?.to_string().contains(padding),
            Whole::Has(fields) => {
                let reading = lab.oracle.read(exchange)?;
                fields.iter().all(|field| reading.has(field))
            }
        })
    };
    let index = calls
        .iter()
        .zip(&round.exchanges)
        .position(|(large, exchange)| is_whole(lab, large, exchange) == Some(false))?;
    let (large, exchange) = (&calls[index], &round.exchanges[index]);
    let replaced = exchange.success()?.to_string().matches('\u{fffd}').count();
    if let Whole::Has(_) = large.whole {
        let again = lab.alone(&[Arc::clone(&large.ask)], Alone::OnNew(calls.len())).await;
        is_whole(lab, large, &again.exchanges[0]).filter(|&whole| whole)?;
    }
    let symptom = |kind, detail: String| Some(Symptom::certain(kind, Sign::Garbled, Some(index), detail));
    match calls.iter().position(|other| is_whole(lab, other, exchange) == Some(true)) {
        Some(owner) => Some(symptom(Kind::CrossedReply, "got another call's answer".into())?.from(Some(owner))),
        None if replaced > 0 => {
            symptom(Kind::CorruptFrame, format!("got its text back with {replaced} replacement characters in it"))
        }
        None => symptom(Kind::CorruptFrame, "got an answer that does not match the text that it sent".into()),
    }
}
