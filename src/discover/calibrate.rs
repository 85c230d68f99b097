//! Turns what a server offers into probes whose answers can be told apart, and says why the rest were left out.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::choose::Unfit;
use super::sample::{Sampling, Unusable, sample};
use super::{Candidate, Lab};
use crate::judge::{FailedRound, Oracle, Probe, Role};
use crate::model::{CheckOutcome, InconclusiveReason, Kind, Outcome, ReasonKind, Round, ToolUse};
use crate::progress::Progress;
use crate::protocol::Method;
use crate::scenario::Scenario;
use crate::text::{duration, shell_word, shorten, some_of};

/// A tool that takes longer alone is left out, unless it is named or there is no other.
pub const SLOW: Duration = Duration::from_secs(1);
/// After this long, further tools are left out.
const BUDGET: Duration = Duration::from_secs(10);
const MANY_TOOLS: usize = 8;

/// Calibration in one era, and what it has found so far.
pub struct Calibration<'a> {
    pub(super) scenario: &'a Scenario,
    progress: &'a Progress,
    /// Gets the tools, the notes and the durations.
    pub(super) outcome: &'a mut CheckOutcome,
    /// One round for each kind of fault that needs no overlap, with what was known then.
    pub faults: Vec<(Arc<Oracle>, FailedRound)>,
}

enum Skip {
    Slow(Duration),
    /// The server answers each call with an error.
    Errors(String),
    /// Its calls get no answer at all.
    Broken(String),
    Alike,
    Unfit(Unfit),
    OutOfTime,
}

impl<'a> Calibration<'a> {
    pub fn new(scenario: &'a Scenario, progress: &'a Progress, outcome: &'a mut CheckOutcome) -> Self {
        Self { scenario, progress, outcome, faults: Vec::new() }
    }

    /// Gives the lab its probes. It is an error if there is none.
    pub async fn run(&mut self, lab: &mut Lab, candidates: &[Candidate]) -> Result<(), InconclusiveReason> {
        let (started, timeout) = (Instant::now(), self.scenario.timeout);
        let callable = candidates.iter().filter(|candidate| candidate.attempts.is_ok()).count();
        let usual = Sampling::new(self.scenario, lab, timeout);
        let how = |timeout| Sampling { timeout, sparing: callable > MANY_TOOLS, ..usual };
        let mut outcomes = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            self.progress.stage(format!("calibrating {}", candidate.name));
            self.progress.advance_to(index as f64 / candidates.len() as f64);
            outcomes.push(match &candidate.attempts {
                Err(unfit) => Err(Skip::Unfit(unfit.clone())),
                Ok(_) if !candidate.named && started.elapsed() > BUDGET && has_tool(lab) => Err(Skip::OutOfTime),
                Ok(attempts) => {
                    let timeout = if candidate.named { timeout } else { SLOW.min(timeout) };
                    self.try_each(lab, attempts, candidate.named, how(timeout)).await
                }
            });
        }
        // With nothing better, a slow tool will do, and one whose answers moved in mid-calibration gets a second try.
        // Last of all, errors that repeat their input can show a crossing.
        for errors in [false, true] {
            for (candidate, outcome) in candidates.iter().zip(&mut outcomes) {
                let is_worth_it = match outcome {
                    Err(Skip::Slow(waited)) => !errors && *waited < timeout,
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
                    let retried = self.try_each(lab, &attempts, false, how(timeout)).await;
                    if !errors {
                        *outcome = retried;
                    }
                }
            }
        }
        for (candidate, outcome) in candidates.iter().zip(&outcomes) {
            let reason = outcome.as_ref().map_or_else(Skip::describe, Clone::clone);
            self.outcome.tools.push(ToolUse { name: candidate.name.clone(), used: outcome.is_ok(), reason });
        }
        let skipped = || {
            candidates
                .iter()
                .zip(&outcomes)
                .filter_map(|(candidate, outcome)| Some((candidate, outcome.as_ref().err()?)))
        };
        let offers_tools = candidates.iter().any(|candidate| candidate.method == Method::CallTool);
        let earns_a_pass = |probe: &Probe| {
            !probe.only_errors && (probe.operation.method == Method::CallTool || probe.named.is_some() || !offers_tools)
        };
        if skipped().any(|(candidate, _)| candidate.named) || !lab.probes().iter().any(earns_a_pass) {
            let reason = explain(skipped());
            if lab.probes().is_empty() {
                return Err(reason);
            }
            lab.untestable_reason = Some(reason.clone()).filter(|_| !lab.probes().iter().any(earns_a_pass));
            self.outcome.add_reason(reason);
        }
        let extra = |(candidate, outcome): (&Candidate, &Result<String, Skip>)| match outcome {
            Ok(_) => candidate.with_options.clone(),
            Err(Skip::Errors(_)) if lab.untestable_reason.is_none() && !candidate.named => {
                Some(Probe { only_errors: true, ..candidate.attempts.as_ref().ok()?.first()?.first()?.clone() })
            }
            Err(_) => None,
        };
        lab.extras = candidates.iter().zip(&outcomes).filter_map(extra).collect();
        Ok(())
    }

    /// Adds the first attempt whose answers can be told apart, and says how. A named tool is kept if it answers at all.
    async fn try_each(
        &mut self,
        lab: &mut Lab,
        attempts: &[Vec<Probe>],
        named: bool,
        how: Sampling,
    ) -> Result<String, Skip> {
        let start = lab.probes().len();
        let (mut skip, mut alike) = (None, None);
        for attempt in attempts {
            lab.probes_mut().extend(attempt.iter().cloned());
            let sampled = sample(lab, start..start + attempt.len(), how).await;
            sampled.iter().flatten().for_each(|round| self.judge_alone(lab, round));
            let probes = lab.probes_mut().split_off(start);
            match sampled {
                Ok(_)
                    if probes
                        .iter()
                        .any(|probe| probe.profile.tells_calls_apart() || probe.expectations().is_some()) =>
                {
                    let told_by = told_by(&probes[0]);
                    lab.probes_mut().extend(probes);
                    return Ok(told_by);
                }
                Ok(_) => (skip, alike) = (Some(Skip::Alike), alike.or(Some(probes))),
                Err(Unusable::Slow(timeout)) => return Err(Skip::Slow(timeout)),
                Err(Unusable::Fails(_, Some(garbled))) => {
                    return Err(Skip::Broken(format!("its answers are not JSON-RPC: {garbled}")));
                }
                Err(Unusable::Fails(outcome @ (Outcome::Answered(_) | Outcome::Status(..)), _))
                    if outcome.refusal().is_none() =>
                {
                    skip = skip.or(Some(Skip::Errors(shorten(&outcome.describe(), 160))));
                }
                Err(Unusable::Fails(outcome, _)) => return Err(Skip::Broken(outcome.describe())),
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
    pub(super) fn judge_alone(&mut self, lab: &Lab, round: &Round) {
        self.outcome.latencies.add_alone(round);
        let judgement = lab.oracle.judge(round, None);
        judgement.notes.iter().for_each(|note| self.outcome.note(note));
        for symptom in
            judgement.certain().filter(|symptom| symptom.kind != Kind::LostReply && !symptom.kind.is_crossing())
        {
            if self.faults.iter().all(|(_, known)| known.symptom.kind != symptom.kind) {
                self.faults
                    .push((Arc::clone(&lab.oracle), FailedRound { round: round.clone(), symptom: symptom.clone() }));
            }
        }
    }
}

fn has_tool(lab: &Lab) -> bool {
    lab.probes().iter().any(|probe| probe.operation.method == Method::CallTool)
}

fn told_by(probe: &Probe) -> String {
    let profile = &probe.profile;
    let how = if probe.expectations().is_some() {
        "checked against the scenario's expectations"
    } else if profile.tells_identities_apart() {
        "its answers depend on the identity"
    } else if profile.has_role(Role::Echo) {
        "its answers repeat the call's marker"
    } else {
        "its answers differ by input"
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
            Self::Slow(timeout) => format!("no answer within {}, even alone", duration(*timeout)),
            Self::Errors(error) => format!("every call failed, so give it arguments with --call: {error}"),
            Self::Broken(how) => format!("no call was answered: {how}"),
            Self::Alike => "its answers are all alike, or differ even for one input".into(),
            Self::Unfit(unfit) => unfit.with_advice(),
            Self::OutOfTime => "calibration ran out of time; name it with --tool".into(),
        }
    }
}

/// The most useful thing to say when no tool, or not every named one, can be used.
fn explain<'a>(skipped: impl Iterator<Item = (&'a Candidate, &'a Skip)>) -> InconclusiveReason {
    let rank = |(candidate, skip): &(&Candidate, &Skip)| match skip {
        _ if candidate.method != Method::CallTool && !candidate.named => 4,
        Skip::Broken(_) => 0,
        Skip::Unfit(Unfit::MayWrite) => 2,
        Skip::Alike => 3,
        _ => 1,
    };
    let Some((candidate, skip)) = skipped.min_by_key(rank) else {
        return ReasonKind::NoUsableTool
            .because("the server offers no tools", "check its configuration and credentials");
    };
    let name = &candidate.name;
    let with_arguments =
        format!("give arguments that get different answers: --call {}", shell_word(&format!("{name}={{...}}")));
    let next = match skip {
        Skip::Unfit(Unfit::MayWrite) => {
            let next = format!("name one that is safe to call many times, such as: --tool {}", shell_word(name));
            return ReasonKind::NoUsableTool
                .because("no tool that is marked read-only could be used, and no other is called unasked", next);
        }
        Skip::Slow(_) => "raise --timeout, or give arguments that make it quick with --call".to_owned(),
        Skip::Errors(_) | Skip::Alike => format!("{with_arguments}, once for each"),
        Skip::Broken(_) | Skip::Unfit(_) | Skip::OutOfTime => {
            "fix that in the server, or name other tools with --tool".to_owned()
        }
    };
    let why = if let Skip::Errors(error) = skip { format!("every call failed: {error}") } else { skip.describe() };
    ReasonKind::NoUsableTool.because(format!("{name} could not be tested: {why}"), next)
}
