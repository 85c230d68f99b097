//! `start`: a wave and then one call, against one call and then a wave. A sound client does as much work either way.

use super::Driver;
pub use super::is_chosen;
use super::trial::{Conduct, Trial};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::Cause;
use crate::judge::Symptom;
use crate::model::{Experiment, Finding, InconclusiveReason, Kind, Markers, ReasonKind};
use crate::text::count;

pub const NAME: &str = "start";
/// A difference between cold and warm must show twice, in at most this many pairs of starts.
const MOST_PAIRS: usize = 4;

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let batch = context.scenario.batch;
    while let Some(warm) = driver.start(context, "a lone call first", vec![1, batch], Conduct::Slow).await {
        driver.failure = lack_of_overlap(&warm, driver.markers);
        driver.slow_starts.push(warm);
        let cold = driver.start(context, "a wave first", vec![batch, 1], Conduct::Slow).await;
        driver.slow_starts.extend(cold);
        let is_open = differences(context, driver).iter().any(|(finding, _)| finding.failed_rounds == 1);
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
    for (mut finding, cause) in differences(context, driver) {
        let hits = finding.failed_rounds;
        let seen = format!("In {hits} of {rounds} tries: {}", finding.summary);
        if finding.kind != Kind::ColdStart && (varies || hits == 1) {
            context.current.note(seen);
        } else if hits == 1 {
            conclusion.unsettled = Some(ReasonKind::Unsettled.because(seen, "run it again, with a larger --batch"));
        } else {
            let row = |setting: &str, failed_rounds| Experiment { setting: setting.into(), failed_rounds, rounds };
            driver.name_cause(
                context,
                &mut finding,
                cause,
                vec![row("a wave first", hits), row("a lone call first", 0)],
            );
            conclusion.findings.push(Finding { rounds, ..finding });
        }
    }
    conclusion
}

/// What cold starts did and warm ones did not, each with the number of pairs that showed it.
fn differences(context: &Context<'_>, driver: &Driver) -> Vec<(Finding, Cause)> {
    let mut found: Vec<(Finding, Cause)> = Vec::new();
    for [warm, cold] in driver.slow_starts.as_chunks().0 {
        for (finding, cause) in extra_work(warm, cold).into_iter().chain(failed_first_wave(context, driver, warm, cold))
        {
            match found.iter_mut().find(|(earlier, _)| earlier.kind == finding.kind) {
                Some((earlier, _)) => earlier.failed_rounds += 1,
                None => found.push((Finding { failed_rounds: 1, ..finding }, cause)),
            }
        }
    }
    found
}

fn extra_work(warm: &Trial, cold: &Trial) -> Option<(Finding, Cause)> {
    let finding = |kind, what, when_cold: usize, when_warm| {
        let summary = format!(
            "The client {what} {} when a wave of calls came first, and {when_warm} when one call did",
            count(when_cold, "time")
        );
        Finding::new(NAME, kind, summary)
    };
    if cold.seen.starts > warm.seen.starts {
        return Some((
            finding(Kind::DoubleStart, "started", cold.seen.starts, warm.seen.starts),
            Cause::StartNotShared,
        ));
    }
    let stampedes = cold.seen.lists > warm.seen.lists && cold.early_lists() >= 2;
    stampedes.then(|| {
        (
            finding(Kind::ListStampede, "fetched the tool list", cold.seen.lists, warm.seen.lists),
            Cause::CacheLockNotShared,
        )
    })
}

fn failed_first_wave(context: &Context<'_>, driver: &Driver, warm: &Trial, cold: &Trial) -> Option<(Finding, Cause)> {
    let fails_warm = warm.waves(driver.markers).iter().any(|wave| wave.symptom(Kind::OverlapError).is_some());
    let wave = cold.waves(driver.markers).into_iter().next().filter(|_| !fails_warm)?;
    let symptom = Symptom { kind: Kind::ColdStart, ..wave.symptom(Kind::OverlapError)?.clone() };
    let finding = driver.finding(context, &wave, 1, &symptom);
    Some((Finding { summary: format!("In the first wave, {}", finding.summary), ..finding }, Cause::CallersRunAhead))
}
