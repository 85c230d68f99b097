//! `payload`: large multibyte arguments and replies, sent together, arrive whole.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::{Captures, Regex};
use tokio::time::Instant;

use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use super::{Context, is_brief, longest_call};
use crate::diagnose::{Cause, describe};
use crate::discover::{Alone, Lab};
use crate::json;
use crate::judge::{FailedRound, Field, Oracle, Probe, Proof, Role, Sign, Symptom};
use crate::model::{
    Call, CallerBehaviour, Check, Exchange, Kind, Plan, Purpose, ReasonKind, Release, Request, Round, Sessions, Step,
};
use crate::scenario::Scenario;

pub const NAME: &str = "payload";
/// Past a pipe's 64 KiB and within the usual body limit of 100 kB; smaller only if the server refuses that.
const SIZES: [usize; 4] = [90_000, 70_000, 30_000, 8000];
/// Three and four bytes each, with no upper case and no other normal form.
const CHARACTERS: [char; 4] = ['€', '漢', '😀', '字'];
const MOST_CALLS: usize = 16;
const ROUNDS: u64 = 12;
const BUDGET: Duration = Duration::from_secs(4);
/// The short form's calls at once, and its time for each layout.
const BRIEFLY: (usize, Duration) = (4, Duration::from_millis(300));

/// One large call, and what makes its answer whole.
struct Large {
    request: Arc<Request>,
    whole: Whole,
}

enum Whole {
    Holds(String),
    /// The tool does not repeat its input, but these fields depend on all of it.
    Has(Vec<Field>),
}

/// A call with `padding` after its marker, wherever that stands.
pub fn padded(lab: &mut Lab, probe: usize, padding: &str) -> Request {
    let request = lab.fresh(probe, 0);
    let word = lab.oracle.markers.text(request.marker);
    Request { arguments: json::replace(&request.arguments, &word, &format!("{word}{padding}")), ..request }
}

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Payload, true)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    // A scenario's expectations are of calls with no padding.
    let calibrated = Arc::clone(&lab.oracle);
    lab.probes_mut().iter_mut().for_each(|probe| probe.named = None);
    let outcome = send_large_calls(context, lab).await;
    lab.oracle = calibrated;
    outcome
}

async fn send_large_calls(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let scenario = context.scenario;
    let (most_calls, budget) = if is_brief(scenario) { BRIEFLY } else { (MOST_CALLS, BUDGET) };
    // Large text must not be left in a store unless the user asked for that.
    let is_usable = |&probe: &usize| {
        let Probe { renewable, latency, .. } = lab.probes()[probe];
        renewable && latency <= longest_call(scenario) && (lab.only_reads(probe) || !is_brief(scenario))
    };
    let usable = (0..lab.probes().len()).filter(is_usable).collect();
    let Some((calls, size)) = choose(lab, usable, scenario.batch.min(most_calls)).await else {
        let next = "name a call whose answer depends on a string that holds {{marker}}";
        let tool = if is_brief(scenario) { "quick tool that only reads" } else { "tool" };
        return not_applicable(format!("no {tool} takes a large string and shows it in its answer"), next);
    };
    let default = if lab.is_stdio() { vec![Sessions::Shared] } else { vec![Sessions::Separate, Sessions::Shared] };
    let layouts = if context.scenario.sessions.is_empty() { default } else { context.scenario.sessions.clone() };
    let mut conclusion = Conclusion::new(0, format!("{} kB each, read quickly and slowly", size / 1000), None);
    let mut damage = Trials::default();
    for sessions in layouts {
        let (started, mut errors) = (Instant::now(), Trials::default());
        let is_short = |rounds: u64| rounds < 2 || (rounds < ROUNDS && started.elapsed() < budget);
        while is_short(errors.count()) || (errors.contrast.wants_trial() && damage.example.is_none()) {
            let behaviour = if errors.count() % 2 == 1 { CallerBehaviour::ReadSlowly } else { CallerBehaviour::Plain };
            let round = fire(lab, &calls, sessions, Release::Barrier, behaviour).await;
            let mut failed = match confirmed_damage(lab, &calls, &round).await {
                Some(symptom) => Some(FailedRound { round, symptom }),
                None => context.failure_in(&lab.oracle, round),
            };
            // Errors and hangs count only beside a control, since large calls may just be too much for the server.
            damage.add(failed.take_if(|failed| failed.symptom.proof == Proof::Certain));
            errors.add(failed);
            while errors.contrast.wants_control() && damage.example.is_none() {
                let round = fire(lab, &calls, sessions, Release::Serial, CallerBehaviour::Plain).await;
                let is_damaged = confirmed_damage(lab, &calls, &round).await.is_some();
                errors.add_control(is_damaged || context.failure_in(&lab.oracle, round).is_some());
            }
        }
        lab.close_sessions().await;
        let Some(FailedRound { symptom, .. }) = &errors.example else { continue };
        if errors.contrast.is_proven() {
            let accusation = Accusation {
                kind: symptom.kind,
                cause: Cause::TornBytes,
                circumstance: "With large calls at once",
                control: Some("one at a time"),
            };
            conclusion.findings.extend(errors.accuse(context, lab, accusation));
        } else if let Some(reason) = errors.unsettled(NAME, "With large calls at once") {
            conclusion.unsettled = Some(reason);
        } else if errors.all_failed() {
            let what = format!("every round had a large call that {}", symptom.detail);
            conclusion.unsettled = Some(ReasonKind::ControlFailed.because(what, "lower --batch"));
            break;
        }
    }
    if let Some(FailedRound { symptom: Symptom { kind, .. }, .. }) = damage.example {
        let circumstance = &format!("With {} kB of multibyte text", size / 1000);
        let mut finding =
            damage.accuse(context, lab, Accusation { kind, cause: Cause::TornBytes, circumstance, control: None });
        if let Some(finding) = finding.as_mut().filter(|_| kind.is_crossing()) {
            describe(
                finding,
                &[Cause::SharedHandlerState, Cause::SharedConnection, Cause::TornBytes],
                None,
                Vec::new(),
            );
        }
        conclusion.findings.extend(finding);
    }
    Ok(Conclusion { rounds: damage.count(), ..conclusion })
}

/// The first tool that shows a large argument in its answer, at the largest size that it takes.
async fn choose(lab: &mut Lab, mut probes: Vec<usize>, count: usize) -> Option<(Vec<Large>, usize)> {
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
    let request = Arc::new(padded(lab, probe, &padding));
    let round = lab.alone(&[Arc::clone(&request), Arc::clone(&request)], Alone::on_new(0, Purpose::Calibration)).await;
    let answers: Vec<String> = round.exchanges.iter().filter_map(unescaped_result).collect();
    // A server that tears text may do so alone too, and then it has still tried to repeat all of it.
    let is_echo =
        |answer: &String| answer.contains(&padding) || (answer.len() >= padding.len() && answer.contains('\u{fffd}'));
    if answers.iter().any(is_echo) {
        return Some(Large { request, whole: Whole::Holds(padding) });
    }
    let (first, second) = (lab.oracle.read(&round.exchanges[0])?, lab.oracle.read(&round.exchanges[1])?);
    let is_telling = |field: &Field| lab.probes()[probe].profile.role(field.key).is_some_and(|role| role != Role::Echo);
    let steady = first.fields.into_iter().filter(|field| second.has(field) && is_telling(field));
    Some(Large { request, whole: Whole::Has(steady.collect()) })
}

/// Python's `json.dumps`, for one, puts `\u20ac` in a text block where it means `€`.
fn unescaped_result(exchange: &Exchange) -> Option<String> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:\\+u[0-9a-fA-F]{4})+").unwrap());
    let decode = |escapes: &Captures<'_>| {
        let units: Vec<u16> =
            escapes[0].split(['\\', 'u']).filter_map(|hex| u16::from_str_radix(hex, 16).ok()).collect();
        String::from_utf16(&units).unwrap_or_else(|_| escapes[0].to_owned())
    };
    Some(ESCAPES.replace_all(&exchange.result()?.to_string(), decode).into_owned())
}

async fn fire(
    lab: &mut Lab,
    calls: &[Large],
    sessions: Sessions,
    release: Release,
    behaviour: CallerBehaviour,
) -> Round {
    let slots = if sessions == Sessions::Shared { 1 } else { calls.len() };
    let call =
        |(place, large): (usize, &Large)| Call { behaviour, ..lab.call(place % slots, Arc::clone(&large.request)) };
    let calls = calls.iter().enumerate().map(call).collect();
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let close = (sessions == Sessions::PerCall).then(|| Step::Close((0..slots).collect()));
    lab.run(Plan::new(
        Purpose::trial_if(release != Release::Serial),
        [open, Step::Fire { calls, release, closing: None }].into_iter().chain(close),
    ))
    .await
}

/// The first answer that is not whole. One that does not repeat its input must be whole again alone.
async fn confirmed_damage(lab: &mut Lab, calls: &[Large], round: &Round) -> Option<Symptom> {
    let symptom = damage(&lab.oracle, calls, round)?;
    let large = &calls[symptom.victim?];
    if let Whole::Has(_) = large.whole {
        let again = lab.alone(&[Arc::clone(&large.request)], Alone::on_new(calls.len(), Purpose::Control)).await;
        large.is_whole(&lab.oracle, &again.exchanges[0]).filter(|&whole| whole)?;
    }
    Some(symptom)
}

fn damage(oracle: &Oracle, calls: &[Large], round: &Round) -> Option<Symptom> {
    let index = calls
        .iter()
        .zip(&round.exchanges)
        .position(|(large, exchange)| large.is_whole(oracle, exchange) == Some(false))?;
    let exchange = &round.exchanges[index];
    let replaced = unescaped_result(exchange)?.matches('\u{fffd}').count();
    let symptom = |kind, detail: String| Symptom::certain(kind, Sign::Garbled, Some(index), detail);
    Some(match calls.iter().position(|other| other.is_whole(oracle, exchange) == Some(true)) {
        Some(owner) => symptom(Kind::CrossedReply, "got another call's answer".into()).from(Some(owner)),
        None if replaced > 0 => {
            symptom(Kind::CorruptFrame, format!("got its text back with {replaced} replacement characters in it"))
        }
        // Text that a model writes need not quote its input every time.
        None => Symptom {
            proof: Proof::Weak,
            ..symptom(Kind::CorruptFrame, "got an answer that does not match the text that it sent".into())
        },
    })
}

impl Large {
    /// None if the call has no answer to go by.
    fn is_whole(&self, oracle: &Oracle, exchange: &Exchange) -> Option<bool> {
        Some(match &self.whole {
            Whole::Holds(padding) => unescaped_result(exchange)?.contains(padding),
            Whole::Has(fields) => {
                let reading = oracle.read(exchange)?;
                fields.iter().all(|field| reading.has(field))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcome_of, run_check, scenario};
    use crate::transport::fake::{FakeServer, answer, error};

    #[tokio::test(start_paused = true)]
    async fn torn_text_is_accused_and_whole_text_cleared() {
        let tearing = FakeServer::new(async |call| {
            let reply = call.echo().await;
            if call.peers().is_empty() {
                reply
            } else {
                answer(json!({"text": call.text().as_str().unwrap().replacen('€', "\u{fffd}", 1)}))
            }
        });
        assert_eq!(run_check(Check::Payload, tearing).await, Tested::Accused(Kind::CorruptFrame));
        assert_eq!(run_check(Check::Payload, FakeServer::sound()).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn text_that_comes_back_escaped_is_judged_too() {
        let escaping = |tears: bool| {
            FakeServer::new(move |call| async move {
                call.echo().await;
                // The smallest size keeps this test quick.
                if call.text().as_str().unwrap().len() > 10_000 {
                    return error("too long");
                }
                let torn = usize::from(tears && !call.peers().is_empty());
                let text = call.text().as_str().unwrap().replacen('€', "\u{fffd}", torn);
                let escape =
                    |unit: u16| u8::try_from(unit).map_or(format!(r"\u{unit:04x}"), |byte| char::from(byte).into());
                answer(json!({"text": text.encode_utf16().map(escape).collect::<String>()}))
            })
        };
        assert_eq!(run_check(Check::Payload, escaping(true)).await, Tested::Accused(Kind::CorruptFrame));
        assert_eq!(run_check(Check::Payload, escaping(false)).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn a_default_run_sends_large_text_only_to_a_tool_that_reads() {
        for (only_reads, expected) in [(true, Tested::Cleared), (false, Tested::NotApplicable)] {
            let mut server = FakeServer::new(move |call| async move {
                assert!(only_reads || call.text().to_string().len() < 1000);
                call.echo().await
            });
            server.tools[0]["annotations"]["readOnlyHint"] = only_reads.into();
            assert_eq!(outcome_of(NAME, &scenario().rounds(2).tool("echo"), server).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_calls_that_fail_in_turn_too_prove_nothing() {
        // The quota lasts until the large calls have been learnt.
        let server = FakeServer::new(async |call| {
            let is_spent = call.state().calls > 42;
            if is_spent { error("out of credit") } else { call.echo().await }
        });
        assert_eq!(run_check(Check::Payload, server).await, Tested::Undecided(ReasonKind::ControlFailed));
    }
}
