//! `start`: a wave and then one call, against one call and then a wave. A sound client does as much work either way.

use super::launch::{MockBehaviour, Trial};
use super::{Driver, Entry};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::Cause;
use crate::judge::Symptom;
use crate::model::{Contrast, Experiment, Finding, InconclusiveReason, Kind, Markers, Observation, ReasonKind, Tally};
use crate::text::count;

pub const ENTRY: Entry =
    Entry { name: "start", is_chosen: super::is_chosen, run: |context, driver| Box::pin(check(context, driver)) };
/// A difference between cold and warm must show twice, in at most this many pairs of starts.
const MOST_PAIRS: usize = 4;

/// What cold starts did and warm ones did not, and in how many pairs.
struct Difference {
    observation: Observation,
    cause: Cause,
    hits: u64,
}

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let batch = context.scenario.batch;
    while let Some(warm) = driver.start(context, "a lone call first", vec![1, batch], MockBehaviour::Slow).await {
        driver.failure = lack_of_overlap(&warm, driver.markers);
        driver.slow_starts.push(warm);
        let cold = driver.start(context, "a wave first", vec![batch, 1], MockBehaviour::Slow).await;
        driver.slow_starts.extend(cold);
        let is_open = differences(context, driver).iter().any(|difference| difference.hits == 1);
        if !is_open || driver.closes_early() || driver.slow_starts.len() >= 2 * MOST_PAIRS {
            break;
        }
    }
    Ok(conclude(context, driver))
}

pub(super) fn lack_of_overlap(trial: &Trial, markers: Markers) -> Option<InconclusiveReason> {
    let is_orderly = trial.waves(markers).iter().all(|wave| wave.symptoms.is_empty());
    let next = "have it start all calls of a wave before it awaits any";
    (trial.overlap < 2 && is_orderly).then(|| {
        ReasonKind::DriverContract.because("the client made its calls one at a time, so none could race", next)
    })
}

pub(super) fn conclude(context: &mut Context<'_>, driver: &Driver) -> Conclusion {
    let pairs = driver.slow_starts.as_chunks().0;
    let rounds = pairs.len() as u64;
    // Sessions that are closed under their calls get opened again, which would spoil the counts.
    if driver.closes_early() {
        return Conclusion::new(rounds, "not compared, since it closes sessions early", None);
    }
    // Counts that also differ the other way follow the timing, as a pool's do.
    let varies =
        pairs.iter().any(|[warm, cold]| cold.seen.starts < warm.seen.starts || cold.seen.lists < warm.seen.lists);
    let mut conclusion = Conclusion::new(rounds, format!("cold against warm in {}", driver.used), None);
    if pairs.iter().any(|[warm, cold]| cold.seen.discoveries > warm.seen.discoveries) {
        context.current.note("Cold callers each sent server/discover. That is legal, but one would do.");
    }
    for Difference { observation, cause, hits } in differences(context, driver) {
        let (suspect, control) = (Tally { hits, trials: rounds }, Tally { hits: 0, trials: rounds });
        let seen = format!("In {hits} of {rounds} tries: {}", observation.summary);
        let is_count = observation.kind != Kind::ColdStart;
        match (Contrast { suspect, control }).proof_in_fresh_processes().filter(|_| !(is_count && varies)) {
            Some(proof) => {
                let mut finding = Finding::new(context.current.check, observation, proof).with_rate(suspect);
                let rows =
                    vec![Experiment::new("a wave first", suspect), Experiment::new("a lone call first", control)];
                driver.name_cause(context, &mut finding, cause, rows);
                conclusion.findings.push(finding);
            }
            None if is_count => context.current.note(seen),
            None => {
                conclusion.unsettled = Some(ReasonKind::Unsettled.because(seen, "run it again, with a larger --batch"))
            }
        }
    }
    conclusion
}

fn differences(context: &Context<'_>, driver: &Driver) -> Vec<Difference> {
    let mut found: Vec<Difference> = Vec::new();
    for [warm, cold] in driver.slow_starts.as_chunks().0 {
        for (observation, cause) in
            extra_work(warm, cold).into_iter().chain(failed_first_wave(context, driver, warm, cold))
        {
            match found.iter_mut().find(|earlier| earlier.observation.kind == observation.kind) {
                Some(earlier) => earlier.hits += 1,
                None => found.push(Difference { observation, cause, hits: 1 }),
            }
        }
    }
    found
}

fn extra_work(warm: &Trial, cold: &Trial) -> Option<(Observation, Cause)> {
    let observation = |kind, what, when_cold: usize, when_warm| {
        let summary = format!(
            "The client {what} {} when a wave of calls came first, and {when_warm} when one call did",
            count(when_cold, "time")
        );
        Observation::new(kind, summary)
    };
    if cold.seen.starts > warm.seen.starts {
        return Some((
            observation(Kind::DoubleStart, "started", cold.seen.starts, warm.seen.starts),
            Cause::StartNotShared,
        ));
    }
    let stampedes = cold.seen.lists > warm.seen.lists && cold.early_lists() >= 2;
    stampedes.then(|| {
        (
            observation(Kind::ListStampede, "fetched the tool list", cold.seen.lists, warm.seen.lists),
            Cause::CacheLockNotShared,
        )
    })
}

fn failed_first_wave(
    context: &Context<'_>,
    driver: &Driver,
    warm: &Trial,
    cold: &Trial,
) -> Option<(Observation, Cause)> {
    let fails_warm = warm.waves(driver.markers).iter().any(|wave| wave.symptom(Kind::OverlapError).is_some());
    let wave = cold.waves(driver.markers).into_iter().next().filter(|_| !fails_warm)?;
    let symptom = Symptom { kind: Kind::ColdStart, ..wave.symptom(Kind::OverlapError)?.clone() };
    let observation = driver.observation(context, &wave, 1, &symptom);
    Some((
        Observation { summary: format!("In the first wave, {}", observation.summary), ..observation },
        Cause::CallersRunAhead,
    ))
}
