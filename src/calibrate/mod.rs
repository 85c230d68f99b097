//! Turns what a server offers into probes whose answers can be told apart, and says why the rest were left out.

mod choose;
mod extras;
mod sample;

use std::time::{Duration, Instant};

pub use choose::{Candidate, choose, named_probes, title};
pub use extras::add_extras;
pub use sample::sample_again;

use crate::history::{End, Round};
use crate::judge::{Probe, Role};
use crate::lab::Lab;
use crate::report::{Doubt, ToolUse};
use crate::run::{Occasion, Run};
use crate::text::{duration, shell_word, shorten, some_of};
use crate::vocabulary::{Kind, Method, Sessions};
use sample::{Sampling, Unusable};

/// A tool that takes longer alone is left out, unless it is named or there is no other.
const SLOW: Duration = Duration::from_secs(1);
/// After this long, further tools are left out.
const BUDGET: Duration = Duration::from_secs(10);
const MANY_TOOLS: usize = 8;

#[derive(PartialEq)]
enum Skip {
    Slow(Duration),
    /// The server answers each call with an error.
    Errors(String),
    /// Its calls get no answer at all.
    Broken(String),
    Alike,
    NotTried(String),
}

/// Returns the probes that are worth trying as extras.
pub async fn calibrate(run: &mut Run<'_>, lab: &mut Lab, candidates: &[Candidate]) -> Result<Vec<Probe>, Doubt> {
    let (started, timeout) = (Instant::now(), run.scenario.timeout);
    let callable = candidates.iter().filter(|candidate| candidate.attempts.is_ok()).count();
    let usual = Sampling::new(run, lab, timeout);
    let how = |patience| Sampling { patience, sparing: callable > MANY_TOOLS, ..usual };
    let mut outcomes = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        run.progress.stage(format!("calibrating {}", candidate.name));
        run.progress.advance_to(index as f64 / candidates.len() as f64);
        outcomes.push(match &candidate.attempts {
            Err(reason) => Err(Skip::NotTried(reason.clone())),
            Ok(_) if !candidate.named && started.elapsed() > BUDGET && has_tool(lab) => {
                Err(Skip::NotTried("calibration ran out of time; name it with --tool".into()))
            }
            Ok(attempts) => {
                let patience = if candidate.named { timeout } else { SLOW.min(timeout) };
                try_each(run, lab, attempts, candidate.named, how(patience)).await
            }
        });
    }
    // With nothing better, a slow tool will do, and one whose answers moved in mid-calibration gets a second try.
    // Last of all, errors that repeat their input can show a crossing.
    for errors in [false, true] {
        for (candidate, outcome) in candidates.iter().zip(&mut outcomes) {
            let is_worth_it = match outcome {
                Err(Skip::Slow(patience)) => !errors && *patience < timeout,
                Err(Skip::Alike) => !errors,
                Err(Skip::Errors(_)) => errors,
                _ => false,
            };
            if let Some(attempts) = candidate
                .attempts
                .as_ref()
                .ok()
                .filter(|_| is_worth_it && !has_tool(lab) && started.elapsed() < 2 * BUDGET)
            {
                let as_errors = |probes: &Vec<Probe>| {
                    probes.iter().map(|probe| Probe { only_errors: errors, ..probe.clone() }).collect()
                };
                let attempts: Vec<Vec<Probe>> = attempts.iter().map(as_errors).collect();
                let retried = try_each(run, lab, &attempts, false, how(timeout)).await;
                if !errors {
                    *outcome = retried;
                }
            }
        }
    }
    for (candidate, outcome) in candidates.iter().zip(&outcomes) {
        let reason = outcome.as_ref().map_or_else(Skip::describe, Clone::clone);
        run.list_tool(ToolUse { name: candidate.name.clone(), used: outcome.is_ok(), reason });
    }
    let skipped = || {
        candidates.iter().zip(&outcomes).filter_map(|(candidate, outcome)| Some((candidate, outcome.as_ref().err()?)))
    };
    let offers_tools =
        candidates.iter().any(|candidate| !candidate.name.contains(' ') && candidate.name != "tools/list");
    let earns_a_pass = |probe: &Probe| {
        !probe.only_errors && (probe.operation.method == Method::CallTool || probe.named.is_some() || !offers_tools)
    };
    if skipped().any(|(candidate, _)| candidate.named) || !lab.probes().iter().any(earns_a_pass) {
        let doubt = explain(skipped());
        if lab.probes().is_empty() {
            return Err(doubt);
        }
        lab.blind = Some(doubt.clone()).filter(|_| !lab.probes().iter().any(earns_a_pass));
        run.report.doubt(doubt);
    }
    let extra = |(candidate, outcome): (&Candidate, &Result<String, Skip>)| match outcome {
        Ok(_) => candidate.with_options.clone(),
        Err(Skip::Errors(_)) if lab.blind.is_none() && !candidate.named => {
            Some(Probe { only_errors: true, ..candidate.attempts.as_ref().ok()?.first()?.first()?.clone() })
        }
        Err(_) => None,
    };
    Ok(candidates.iter().zip(&outcomes).filter_map(extra).collect())
}

fn has_tool(lab: &Lab) -> bool {
    lab.probes().iter().any(|probe| probe.operation.method == Method::CallTool)
}

/// Adds the first attempt whose answers can be told apart, and says how. A named tool is kept if it answers at all.
async fn try_each(
    run: &mut Run<'_>,
    lab: &mut Lab,
    attempts: &[Vec<Probe>],
    named: bool,
    how: Sampling,
) -> Result<String, Skip> {
    let start = lab.probes().len();
    let (mut skip, mut alike) = (None, None);
    for attempt in attempts {
        lab.probes_mut().extend(attempt.iter().cloned());
        let sampled = sample::sample(lab, start..start + attempt.len(), how).await;
        sampled.iter().flatten().for_each(|round| judge_alone(run, lab, round));
        let probes = lab.probes_mut().split_off(start);
        match sampled {
            Ok(_) if probes.iter().any(|probe| probe.profile.tells_calls_apart() || probe.expectations().is_some()) => {
                let told_by = told_by(&probes[0]);
                lab.probes_mut().extend(probes);
                return Ok(told_by);
            }
            Ok(_) => (skip, alike) = (Some(Skip::Alike), alike.or(Some(probes))),
            Err(Unusable::Slow(patience)) => return Err(Skip::Slow(patience)),
            Err(Unusable::Fails(_, Some(garbled))) => {
                return Err(Skip::Broken(format!("its answers are not JSON-RPC: {garbled}")));
            }
            Err(Unusable::Fails(end @ (End::Answered(_) | End::Status(..)), _)) => {
                skip = skip.or(Some(Skip::Errors(shorten(&end.describe(), 160))));
            }
            Err(Unusable::Fails(end, _)) => return Err(Skip::Broken(end.describe())),
        }
    }
    match alike.filter(|_| named) {
        Some(probes) => {
            lab.probes_mut().extend(probes);
            Ok("told only from other tools' answers".into())
        }
        None => Err(skip.unwrap_or(Skip::Alike)),
    }
}

/// Some faults need no overlap, and are faults all the same.
fn judge_alone(run: &mut Run<'_>, lab: &Lab, round: &Round) {
    run.time_alone(round);
    let judgement = lab.oracle.judge(round, None);
    judgement.notes.iter().for_each(|note| run.report.note(note));
    for symptom in judgement.certain().filter(|symptom| symptom.kind != Kind::LostReply && !symptom.kind.is_crossing())
    {
        if run.report.finding_mut("crossing", symptom.kind).is_none() {
            let mut finding =
                run.finding("crossing", &lab.oracle, round, &judgement.symptoms, symptom, Occasion::alone());
            finding.summary = format!("Even alone, {}", finding.summary);
            crate::explain::name_cause(&mut finding, crate::explain::Cause::WrongAlone, lab, Vec::new());
            finding.reproduction = Some(crate::explain::reproduction_of_check(run, lab, round, Sessions::Shared));
            run.add(finding);
        }
    }
}

fn told_by(probe: &Probe) -> String {
    let profile = &probe.profile;
    let how = match () {
        () if probe.expectations().is_some() => "checked against the scenario's expectations",
        () if profile.tells_identities_apart() => "its answers depend on the identity",
        () if profile.has_role(Role::Echo) => "its answers repeat the call's marker",
        () => "its answers differ by input",
    };
    let unjudged: Vec<&str> = profile.unjudged.iter().map(String::as_str).collect();
    match unjudged.as_slice() {
        [] => how.to_owned(),
        paths => format!("{how}; not judged: {}", some_of(paths, 3)),
    }
}

impl Skip {
    fn describe(&self) -> String {
        match self {
            Self::Slow(patience) => format!("no answer within {}, even alone", duration(*patience)),
            Self::Errors(error) => format!("every call failed, so give it arguments with --call: {error}"),
            Self::Broken(how) => format!("no call was answered: {how}"),
            Self::Alike => "its answers are all alike, or differ even for one input".into(),
            Self::NotTried(reason) => reason.clone(),
        }
    }
}

/// The most useful thing to say when no tool, or not every named one, can be used.
fn explain<'a>(skipped: impl Iterator<Item = (&'a Candidate, &'a Skip)>) -> Doubt {
    let rank = |(candidate, skip): &(&Candidate, &Skip)| match skip {
        _ if candidate.name.contains(' ') && !candidate.named => 4,
        Skip::Broken(_) => 0,
        Skip::NotTried(reason) if reason == choose::NOT_READ_ONLY => 2,
        Skip::Alike => 3,
        _ => 1,
    };
    let Some((candidate, skip)) = skipped.min_by_key(rank) else {
        return Doubt::new("the server offers no tools", "check its configuration and credentials");
    };
    let name = &candidate.name;
    let with_arguments =
        format!("give arguments that get different answers: --call {}", shell_word(&format!("{name}={{...}}")));
    let next = match skip {
        Skip::NotTried(reason) if reason == choose::NOT_READ_ONLY => {
            let next = format!("name one that is safe to call many times, such as: --tool {}", shell_word(name));
            return Doubt::new("no tool that is marked read-only could be used, and no other is called unasked", next);
        }
        Skip::Slow(_) => "raise --timeout, or give arguments that make it quick with --call".to_owned(),
        Skip::Errors(_) | Skip::Alike => format!("{with_arguments}, once for each"),
        Skip::Broken(_) | Skip::NotTried(_) => "fix that in the server, or name other tools with --tool".to_owned(),
    };
    let why = if let Skip::Errors(error) = skip { format!("every call failed: {error}") } else { skip.describe() };
    Doubt::new(format!("{name} could not be tested: {why}"), next)
}
