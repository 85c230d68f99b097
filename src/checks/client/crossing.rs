//! `crossing` for a client: each caller gets its own reply, once, however the replies are ordered.

use tokio::time::Instant;

use super::judge::Wave;
use super::launch::{MockBehaviour, Trial};
use super::{CALLS_FOR_EACH_START, Driver, Entry};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::model::{Ids, InconclusiveReason, Kind, Layout, Release, count_crossing, rounds_to_catch};

pub const ENTRY: Entry =
    Entry { name: "crossing", is_chosen: super::is_chosen, run: |context, driver| Box::pin(check(context, driver)) };
const DEFAULT_ROUNDS: u64 = 12;

/// Only waves whose replies are let go in reversed and shuffled order count in the crossing rate.
pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let (scenario, started, mut waves_seen) = (context.scenario, Instant::now(), 0);
    for trial in &driver.slow_starts {
        add_findings(context, driver, &trial.waves(driver.markers), &mut waves_seen);
    }
    let assured = scenario.gates.assure.map(|rate| rounds_to_catch(rate, 0.05));
    let wanted = scenario.rounds.or(scenario.duration.map(|_| u64::MAX)).or(assured).unwrap_or(DEFAULT_ROUNDS);
    let (mut done, mut unsettled) = (0, None);
    while done < wanted
        && unsettled.is_none()
        && scenario.duration.is_none_or(|time| started.elapsed() < time)
        && !context.should_fail_fast()
    {
        let most = if scenario.duration.is_some() { DEFAULT_ROUNDS } else { u64::MAX };
        let rounds = ((wanted - done).min(most) as usize).min(CALLS_FOR_EACH_START / scenario.batch);
        let sizes = [vec![1], vec![scenario.batch; rounds]].concat();
        let Some(trial) = driver.start(context, "replies out of order", sizes, MockBehaviour::Shuffle).await else {
            break;
        };
        unsettled = add_trial(context, driver, &trial, rounds, &mut waves_seen);
        done = context.current.layouts[0].crossing.rounds;
        context.stamp_findings().await;
    }
    Ok(Conclusion {
        unsettled,
        ..Conclusion::new(done, format!("replies reversed and shuffled in {}", driver.used), None)
    })
}

/// Counts a start that was to make a lone call and this many `rounds`, and says so if it made fewer.
pub(super) fn add_trial(
    context: &mut Context<'_>,
    driver: &Driver,
    trial: &Trial,
    rounds: usize,
    waves_seen: &mut u64,
) -> Option<InconclusiveReason> {
    let waves = trial.waves(driver.markers);
    add_findings(context, driver, &waves, waves_seen);
    if context.current.layouts.is_empty() {
        context.current.layouts.push(Layout::new(trial.sessions(), driver.used));
    }
    let layout = &mut context.current.layouts[0];
    for wave in waves.iter().skip(1) {
        let crossed = wave.symptoms.iter().any(|symptom| symptom.kind.is_crossing());
        layout.crossing.count(crossed);
        layout.schedule(Ids::Distinct, Release::Barrier).count(crossed);
        layout.failed_rounds += u64::from(!wave.symptoms.is_empty());
    }
    let calls = || waves.iter().skip(1).flat_map(|wave| &wave.round.exchanges);
    let failed = calls().filter(|exchange| exchange.success().is_none()).count();
    if 4 * failed > calls().count() && waves.len() > rounds && context.findings().all(|finding| !finding.is_fault()) {
        let what =
            format!("the client gave up on {failed} of {} calls, so their replies were not judged", calls().count());
        return Some(trial.reason(&what, "give its calls a timeout of a few seconds or more"));
    }
    let what = format!("the client stopped after {} of {rounds} waves", waves.len().saturating_sub(1));
    (waves.len() <= rounds).then(|| trial.reason(&what, "check that it runs every wave in MCP_CALLS"))
}

/// Adds what each wave of one start shows by itself, and no other check explains.
pub(super) fn add_findings(context: &mut Context<'_>, driver: &Driver, waves: &[Wave], waves_seen: &mut u64) {
    let is_known_to_close = driver.closes_early();
    let closes_early = is_known_to_close || waves.iter().any(|wave| wave.symptom(Kind::EarlyClose).is_some());
    let began_badly =
        waves.first().is_some_and(|wave| wave.is_concurrent() && wave.symptom(Kind::OverlapError).is_some());
    let is_explained = |kind| match kind {
        Kind::EarlyClose => is_known_to_close,
        Kind::OverlapError => closes_early || began_badly,
        Kind::LostReply | Kind::DuplicateReply => closes_early,
        _ => false,
    };
    for wave in waves {
        *waves_seen += u64::from(wave.is_concurrent());
        for symptom in Kind::ALL.iter().filter(|&&kind| !is_explained(kind)).filter_map(|&kind| wave.symptom(kind)) {
            let Some(finding) = driver.finding(context, wave, *waves_seen, symptom) else { continue };
            context.current.add_finding(finding);
            context.current.finding_mut(symptom.kind).into_iter().for_each(|finding| finding.failed_rounds += 1);
        }
        let crossed = wave.symptoms.iter().filter(|symptom| symptom.kind.is_crossing()).count();
        if crossed > 0 {
            count_crossing(&mut context.current.matrix, "echo", "echo", crossed as u64);
        }
    }
    context.current.findings.iter_mut().for_each(|finding| finding.rounds = finding.failed_rounds.max(*waves_seen));
}
