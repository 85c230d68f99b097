//! The checks, which of them run, and in what order. A check is one file and one line in [`start`].

mod blocking;
mod cold_start;
pub mod crossing;
mod identities;
mod ids;
mod leak;
mod lost_update;
mod payload;
mod replicas;
mod resume;
mod teardown;

use std::time::Duration;

use crate::calibrate::{Candidate, add_extras, calibrate};
use crate::explain::{self, Cause};
use crate::history::{End, Round};
use crate::judge::{Judgement, Symptom};
use crate::lab::Lab;
use crate::report::{CheckRun, Doubt, Experiment};
use crate::run::{Occasion, Run, Stop};
use crate::scenario::Checks;
use crate::stats::{Contrast, Tally};
use crate::vocabulary::{Check, Kind, Sessions, Status};

/// After this long, a default run does not repeat a check in the second era.
const DEFAULT_RUN: Duration = Duration::from_secs(35);

pub type Outcome = Result<Covered, Unable>;

pub struct Covered {
    pub rounds: u64,
    pub detail: String,
}

pub enum Unable {
    /// It cannot run on this target. That is inconclusive only if it was asked for by name.
    NotApplicable(Doubt),
    /// It ran and proved nothing.
    Undecided(Doubt),
}

impl From<Doubt> for Unable {
    fn from(doubt: Doubt) -> Self {
        Self::Undecided(doubt)
    }
}

fn not_applicable<T>(reason: impl Into<String>, next: impl Into<String>) -> Result<T, Unable> {
    Err(Unable::NotApplicable(Doubt::new(reason, next)))
}

async fn start(check: Check, run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    match check {
        Check::Crossing => unreachable!("crossing runs right after calibration"),
        Check::Payload => payload::check(run, lab).await,
        Check::LostUpdate => lost_update::check(run, lab).await,
        Check::Blocking => blocking::check(run, lab).await,
        Check::Ids => ids::check(run, lab).await,
        Check::Resume => resume::check(run, lab).await,
        Check::Teardown => teardown::check(run, lab).await,
        Check::ColdStart => cold_start::check(run, lab).await,
        Check::Leak => leak::check(run, lab).await,
    }
}

fn is_chosen(run: &Run<'_>, check: Check) -> bool {
    match (&run.scenario.checks, check) {
        (Checks::Named(named), _) => named.contains(&check),
        (Checks::All, _) | (Checks::Default, Check::Crossing) => true,
        (Checks::Default, Check::LostUpdate) => run.scenario.read_back.is_some(),
        // These can break a server, so by default only one that the harness can start again gets them.
        (Checks::Default, Check::Teardown | Check::ColdStart) => run.can_restart(),
        (Checks::Default, _) => false,
    }
}

/// Calibrates one era and runs `crossing` in it, before any check that could damage the server.
pub async fn run_first(run: &mut Run<'_>, lab: &mut Lab, candidates: &[Candidate], eras: usize) -> Result<(), Stop> {
    if let Some(read_back) = &run.scenario.read_back {
        // A mistake in it should not wait until the other checks are done.
        drop(crate::calibrate::named_probes(read_back, &run.catalog)?);
    }
    let extras = match calibrate(run, lab, candidates).await {
        Ok(extras) => extras,
        Err(doubt) => {
            let death = run.death(lab, "during calls made alone").await;
            let is_explained = Box::pin(teardown::explains_failure(run, lab, candidates)).await;
            return if is_explained { Ok(()) } else { Err(death.unwrap_or(doubt).into()) };
        }
    };
    if lab.endpoint().replicas() > 1 {
        let outcome = replicas::check(run, lab).await;
        record(run, replicas::NAME, outcome);
    }
    if is_chosen(run, Check::Crossing) {
        if run.scenario.replay.is_none() {
            Box::pin(add_extras(run, lab, extras)).await;
        }
        let doubts = run.report.doubts.len();
        let outcome = Box::pin(crossing::check(run, lab, eras)).await.and_then(|ran| unless_doubted(run, doubts, ran));
        lab.probes_mut().retain(|probe| !probe.is_extra);
        record(run, crossing::NAME, outcome);
        if !run.scenario.identities.is_empty() {
            let outcome = identities::check(run, lab).await;
            record(run, identities::NAME, outcome);
        }
    }
    Ok(())
}

pub async fn run_rest(run: &mut Run<'_>, labs: &mut [Lab]) -> Result<(), Stop> {
    let is_default = run.scenario.checks == Checks::Default;
    let has_two_eras = labs.len() > 1;
    let mut may_be_damaged = !run.report.findings.is_empty() || !run.report.doubts.is_empty();
    for &check in Check::ALL {
        let name = check.as_str();
        let stops_at_a_fault =
            run.scenario.fail_fast || (is_default && !run.scenario.exhaustive && check != Check::LostUpdate);
        let skipped = match () {
            () if !is_chosen(run, check) => Some("not asked for; add it with --check"),
            () if stops_at_a_fault && run.report.has_fault() => Some("a fault was already found"),
            () if is_default && labs.iter().all(|lab| lab.blind.is_some()) => Some("no tool could be tested"),
            () => None,
        };
        if let Some(reason) = skipped.filter(|_| run.report.checks.iter().all(|ran| ran.name != name)) {
            run.report.checks.push(CheckRun {
                name: name.into(),
                status: Status::NotRun,
                rounds: 0,
                detail: reason.into(),
            });
        }
        if skipped.is_some() || check == Check::Crossing {
            continue;
        }
        let mut not_applicable = Vec::new();
        for (era, lab) in labs.iter_mut().filter(|lab| !lab.probes().is_empty()).enumerate() {
            let has_found = run.report.findings.iter().any(|finding| finding.check == name && finding.is_fault());
            if has_found || (era > 0 && is_default && run.elapsed() > DEFAULT_RUN) {
                break;
            }
            run.progress.stage(format!("{name}, {}", lab.endpoint().revision));
            // One check's damage is never blamed on the next.
            if std::mem::take(&mut may_be_damaged) && run.can_restart() {
                run.restart(lab).await?;
            }
            let (findings, doubts) = (run.report.findings.len(), run.report.doubts.len());
            let (calls, refused) = (run.report.calls, run.report.refused);
            let mut outcome = match check == Check::ColdStart || run.is_healthy(lab).await {
                true => Box::pin(start(check, run, lab)).await.and_then(|ran| unless_doubted(run, doubts, ran)),
                false => Err(Doubt::new(
                    "the server no longer answers calls made alone",
                    format!("restart it, and run --check {name} by itself"),
                )
                .into()),
            };
            if outcome.is_ok()
                && run.report.refused > refused
                && run.report.refused - refused >= run.report.calls - calls
            {
                let reason = format!("the server refused so many calls that {name} had no overlap to judge");
                outcome = Err(Doubt::new(reason, "raise its rate limit for the test, or leave the check out").into());
            }
            lab.rest().await;
            if has_two_eras {
                lab.engine.close_from(0).await;
            }
            if let Err(Unable::NotApplicable(doubt)) = &outcome {
                not_applicable.push(doubt.clone());
            }
            let revision = lab.endpoint().revision;
            record(
                run,
                name,
                outcome.map(|covered| Covered { detail: format!("{} in {revision}", covered.detail), ..covered }),
            );
            may_be_damaged = (run.report.findings.len(), run.report.doubts.len()) != (findings, doubts);
        }
        let never_ran = run.report.checks.iter().any(|ran| ran.name == name && ran.status == Status::NotRun);
        let is_required = matches!(run.scenario.checks, Checks::Named(_))
            || (check == Check::LostUpdate && run.scenario.read_back.is_some());
        if let Some(doubt) = not_applicable.first().filter(|_| never_ran && is_required) {
            run.report.doubt(Doubt { reason: format!("{name} could not run: {}", doubt.reason), ..doubt.clone() });
        }
    }
    Ok(())
}

/// A check that raised a doubt, beyond the `earlier` ones, has not passed.
fn unless_doubted(run: &Run<'_>, earlier: usize, covered: Covered) -> Outcome {
    run.report.doubts.get(earlier).map_or(Ok(covered), |doubt| Err(doubt.clone().into()))
}

/// Adds one era's outcome to the check's line in the report.
pub fn record(run: &mut Run<'_>, name: &str, outcome: Outcome) {
    let (status, rounds, detail) = match outcome {
        Ok(Covered { rounds, detail }) => (Status::Passed, rounds, detail),
        Err(Unable::NotApplicable(doubt)) => (Status::NotRun, 0, doubt.reason),
        Err(Unable::Undecided(doubt)) => {
            let reason = doubt.reason.clone();
            run.report.doubt(doubt);
            (Status::Inconclusive, 0, reason)
        }
    };
    let status = if run.report.findings.iter().any(|finding| finding.check == name) { Status::Found } else { status };
    let weight = |status| {
        [Status::NotRun, Status::Passed, Status::Inconclusive, Status::Found].iter().position(|&one| one == status)
    };
    match run.report.checks.iter_mut().find(|earlier| earlier.name == name) {
        None => run.report.checks.push(CheckRun { name: name.to_owned(), status, rounds, detail }),
        Some(earlier) if earlier.status == Status::NotRun && status != Status::NotRun => {
            (earlier.status, earlier.rounds, earlier.detail) = (status, rounds, detail);
        }
        Some(earlier) => {
            if status != Status::NotRun && earlier.detail != detail {
                earlier.detail += &format!("; {detail}");
            }
            earlier.rounds += rounds;
            earlier.status = std::cmp::max_by_key(earlier.status, status, |&status| weight(status));
        }
    }
}

fn count_calls(run: &mut Run<'_>, round: &Round) {
    let refused = round.exchanges.iter().filter(|exchange| matches!(exchange.reply.end, End::Refused(_))).count();
    run.report.calls += (round.exchanges.len() - refused) as u64;
    run.report.refused += refused as u64;
}

/// Judges a round of a check other than `crossing`, and writes down what could not be judged.
fn judge_trial(run: &mut Run<'_>, lab: &Lab, round: &Round) -> Judgement {
    let judgement = lab.oracle.judge(round, None);
    count_calls(run, round);
    // These checks cut calls short and weigh that against a control, so slowness is no doubt here.
    if !round.exchanges.iter().any(|exchange| matches!(exchange.reply.end, End::TimedOut(_))) {
        judgement.doubts.iter().for_each(|doubt| run.report.doubt(doubt.clone()));
    }
    judgement
}

/// A round that went wrong, and how.
struct Harm {
    round: Round,
    symptom: Symptom,
}

impl Harm {
    /// Any sure fault or error in the round. Callers that walked away are not asked.
    fn find(run: &mut Run<'_>, lab: &Lab, round: Round) -> Option<Self> {
        let judgement = judge_trial(run, lab, &round);
        let cut_off =
            round.exchanges.iter().position(|one| matches!(one.reply.end, End::TimedOut(_)) && !one.walked_away());
        let error = judgement
            .errors
            .first()
            .copied()
            .or(cut_off)
            .map(|index| Symptom::error(Kind::OverlapError, &round, index));
        let symptom = judgement.certain().next().cloned().or(error)?;
        Some(Self { round, symptom })
    }
}

/// What a check other than `crossing` has proven.
struct Proven<'a> {
    check: &'a str,
    kind: Kind,
    cause: Cause,
    /// The start of the summary: what was going on.
    circumstance: String,
    sessions: Sessions,
    harm: &'a Harm,
    rate: Tally,
    /// What the control left out, and how it fared.
    control: Option<(&'a str, Tally)>,
}

impl<'a> Proven<'a> {
    fn new(
        check: &'a str,
        kind: Kind,
        cause: Cause,
        circumstance: impl Into<String>,
        harm: &'a Harm,
        rate: Tally,
    ) -> Self {
        let slots = || harm.round.exchanges.iter().map(|exchange| exchange.call.slot);
        let sessions = if slots().min() == slots().max() { Sessions::Shared } else { Sessions::Separate };
        Self { check, kind, cause, circumstance: circumstance.into(), sessions, harm, rate, control: None }
    }

    fn against(self, control: &'a str, contrast: Contrast) -> Self {
        Self { control: Some((control, contrast.control)), ..self }
    }

    fn report(self, run: &mut Run<'_>, lab: &Lab) {
        let Harm { round, symptom } = self.harm;
        let symptom = Symptom { kind: self.kind, ..symptom.clone() };
        let mut finding = run.finding(self.check, &lab.oracle, round, &[], &symptom, Occasion::new(1, self.sessions));
        finding.summary = format!("{}, {}", self.circumstance, finding.summary);
        (finding.failed_rounds, finding.rounds) = (self.rate.hits, self.rate.trials);
        let row = |setting: &str, tally: Tally| Experiment {
            setting: setting.to_lowercase(),
            failed_rounds: tally.hits,
            rounds: tally.trials,
        };
        let experiments =
            self.control.map(|(setting, control)| vec![row(&self.circumstance, self.rate), row(setting, control)]);
        explain::name_cause(&mut finding, self.cause, lab, experiments.unwrap_or_default());
        let reproduction = explain::reproduction_of_check(run, lab, round, self.sessions);
        finding.reproduction = Some(crate::report::Reproduction {
            failed_rounds: self.rate.hits,
            rounds: self.rate.trials,
            ..reproduction
        });
        run.add(finding);
    }
}
