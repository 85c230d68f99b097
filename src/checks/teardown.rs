//! `teardown`: one caller closes, cancels or disconnects while others have calls in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Covered, Harm, Outcome, Proven, Unable};
use crate::calibrate::Candidate;
use crate::explain::Cause;
use crate::history::End;
use crate::lab::{Lab, back_off};
use crate::plan::{Call, Manner, Plan, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::{Contrast, Tally};
use crate::vocabulary::{Check, Kind, Release, Transport};

const NAME: &str = "teardown";
const LEAVER: usize = 0;
const BYSTANDERS: [usize; 3] = [1, 2, 3];
const NEWCOMER: usize = 4;
/// Each disturbance is tried for about this long, within these numbers of times.
const TIME_FOR_EACH: Duration = Duration::from_millis(700);
const TIME_FOR_A_SECOND_DEATH: Duration = Duration::from_secs(10);
const FEWEST_TRIES: usize = 2;
const MOST_TRIES: usize = 12;
/// Moments around a call's usual end at which it is cancelled, as shares of its duration.
const SWEEP: [f64; 6] = [1.0, 0.9, 1.05, 0.95, 0.75, 1.2];

#[derive(Clone, Copy, PartialEq)]
enum Disturbance {
    CloseIdle,
    CloseBusy,
    CancelEarly,
    CancelAtTheEnd,
    Drop,
}

impl Disturbance {
    fn all(lab: &Lab) -> Vec<Self> {
        let endpoint = lab.endpoint();
        let has_session_to_close = endpoint.has_sessions && !lab.is_stdio();
        // In the modern era dropping the socket is how a call is cancelled.
        let has_socket = endpoint.transport == Transport::StreamableHttp && !endpoint.revision.is_modern();
        let closes = [Self::CloseIdle, Self::CloseBusy].into_iter().filter(|_| has_session_to_close);
        closes.chain([Self::CancelEarly, Self::CancelAtTheEnd]).chain(has_socket.then_some(Self::Drop)).collect()
    }

    fn closes(self) -> bool {
        matches!(self, Self::CloseIdle | Self::CloseBusy)
    }

    fn describe(self) -> (&'static str, Cause) {
        match self {
            Self::CloseIdle => ("After another caller closed its idle session", Cause::CloseEndsSharedResource),
            Self::CloseBusy => ("After another caller closed its session in mid-call", Cause::CloseEndsSharedResource),
            Self::CancelEarly => ("After another call was cancelled early", Cause::CancelSpreads),
            Self::CancelAtTheEnd => ("After another call was cancelled as it finished", Cause::CancelSpreads),
            Self::Drop => ("After another caller dropped its connection", Cause::DisconnectSpreads),
        }
    }
}

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let (disturbances, mut rounds) = (Disturbance::all(lab), 0);
    // Controls come first, so that lasting damage cannot be mistaken for a server that never worked.
    let mut before = Tally::default();
    while before.trials < 2 || (before.hits == before.trials && before.trials < 8) {
        before.add(trial(run, lab, disturbances[0], 0, false).await.is_some());
    }
    if before.hits == before.trials {
        return Err(Doubt::new(
            "concurrent calls fail even when nothing is torn down",
            "run --check crossing, and fix what it finds first",
        )
        .into());
    }
    for (done, &disturbance) in disturbances.iter().enumerate() {
        run.progress.advance_to(done as f64 / disturbances.len() as f64);
        let started = Instant::now();
        let is_sweep = disturbance == Disturbance::CancelAtTheEnd && lab.slowest_latency() < TIME_FOR_EACH;
        let fewest = if is_sweep { SWEEP.len() } else { FEWEST_TRIES };
        for nth in (0..MOST_TRIES).take_while(|&nth| nth < fewest || started.elapsed() < TIME_FOR_EACH) {
            rounds += 1;
            if let Some(harm) = trial(run, lab, disturbance, nth, true).await {
                let contrast = investigate(run, lab, disturbance, nth, &harm, before).await?;
                rounds += contrast.suspect.trials - 1;
                if run.report.finding_mut(NAME, Kind::CollateralFailure).is_some() {
                    return Ok(Covered { rounds, detail: "stopped at the first fault".into() });
                }
                break;
            }
        }
    }
    Ok(Covered { rounds, detail: format!("{} ways to leave", disturbances.len()) })
}

/// Repeats a failed trial beside its control until that settles whether the disturbance is to blame.
async fn investigate(
    run: &mut Run<'_>,
    lab: &mut Lab,
    disturbance: Disturbance,
    nth: usize,
    harm: &Harm,
    before: Tally,
) -> Result<Contrast, Unable> {
    let mut contrast = Contrast { suspect: Tally { hits: 1, trials: 1 }, control: Tally::default() };
    let (mut failed, mut wrecked, mut death) = (true, 0, None);
    let started = Instant::now();
    let is_proven = loop {
        let died = if failed { run.death(lab, "when a caller left").await } else { None };
        if died.is_some() || (failed && !run.is_healthy(lab).await) {
            (wrecked, death) = (wrecked + 1, death.or(died));
            // A server that worked until this moment and has stayed broken since needs no statistics. With one
            // life to go by, it must have broken down: a lasting refusal, such as a spent quota, may be chance.
            let end = harm.symptom.victim.map(|victim| &harm.round.exchanges[victim].reply.end);
            let broke_down = death.is_some() || !matches!(end, Some(End::Answered(_) | End::Status(400..=499, _)));
            if before.hits + contrast.control.hits == 0 && if run.can_restart() { wrecked == 2 } else { broke_down } {
                contrast.control.trials += before.trials;
                break true;
            }
            if !run.can_restart() {
                return Err(Doubt::new(
                    "the server stopped working during teardown",
                    "let the harness start it, so that it can try again: run URL -- COMMAND",
                )
                .into());
            }
            run.restart(lab).await?;
        }
        // A process does not end by chance, so one that did is given longer to do it again.
        let awaits_second_death = death.is_some() && wrecked == 1 && started.elapsed() < TIME_FOR_A_SECOND_DEATH;
        if !contrast.wants_more() && !awaits_second_death {
            break contrast.is_proven();
        }
        contrast.control.add(trial(run, lab, disturbance, nth, false).await.is_some());
        failed = trial(run, lab, disturbance, nth, true).await.is_some();
        contrast.suspect.add(failed);
    };
    let (circumstance, cause) = disturbance.describe();
    if is_proven {
        Proven::new(NAME, Kind::CollateralFailure, cause, circumstance, harm, contrast.suspect)
            .against("nobody leaves", contrast)
            .report(run, lab);
        if let Some((finding, death)) = run.report.finding_mut(NAME, Kind::CollateralFailure).zip(death) {
            finding.summary += &format!("; {}", death.reason);
        }
    } else if let Some(death) = death {
        return Err(death.into());
    } else if contrast.is_suggestive() {
        let Tally { hits, trials } = contrast.suspect;
        return Err(Doubt::new(
            format!("{circumstance}, calls failed in {hits} of {trials} tries: too few to be sure"),
            "run --check teardown again",
        )
        .into());
    }
    Ok(contrast)
}

async fn trial(run: &mut Run<'_>, lab: &mut Lab, disturbance: Disturbance, nth: usize, disturbs: bool) -> Option<Harm> {
    let plan = plan(lab, disturbance, nth, disturbs);
    lab.engine.patience = (lab.short_patience(8) + Duration::from_secs(1)).min(run.scenario.timeout);
    let round = lab.engine.run(plan).await;
    lab.rest().await;
    back_off(&round).await;
    Harm::find(run, lab, round)
}

/// The bystanders' calls in flight, their next calls, and only then a new session, which can heal the fault.
fn plan(lab: &mut Lab, disturbance: Disturbance, nth: usize, disturbs: bool) -> Plan {
    let (probe, latency, stdio) = (lab.slowest_probe(), lab.slowest_latency(), lab.is_stdio());
    let slot = |caller: usize| if stdio { LEAVER } else { caller };
    let mut asked = 0;
    let mut call = |lab: &mut Lab, caller: usize| {
        asked += 1;
        let ask = lab.judgeable(probe, 0, asked);
        lab.call(slot(caller), ask)
    };
    let moment = match disturbance {
        Disturbance::CancelAtTheEnd => latency.mul_f64(SWEEP[nth % SWEEP.len()]),
        _ => latency.mul_f64(0.3).max(Duration::from_millis(1)),
    };
    let manner = match disturbance {
        _ if !disturbs => Manner::Plain,
        // Its own session's end may leave this call with any answer, or none.
        Disturbance::CloseIdle | Disturbance::CloseBusy => {
            Manner::DropAfter(moment + latency + Duration::from_millis(20))
        }
        Disturbance::CancelEarly | Disturbance::CancelAtTheEnd => Manner::CancelAfter(moment),
        Disturbance::Drop => Manner::DropAfter(moment),
    };
    let leaving = Call { manner, ..call(lab, LEAVER) };
    let mut during = Vec::new();
    for (place, caller) in BYSTANDERS.into_iter().enumerate() {
        let own = call(lab, caller);
        // A server that cancels by id alone hits the same id in other sessions.
        let id = if lab.endpoint().has_sessions && !stdio && !disturbance.closes() {
            leaving.id.clone()
        } else {
            own.id.clone()
        };
        during.push(Call { id, after: moment.mul_f64(place as f64 / 3.0), ..own });
    }
    during.extend((!disturbance.closes()).then(|| call(lab, LEAVER)));
    if disturbance != Disturbance::CloseIdle {
        during.insert(nth % 2 * during.len(), leaving);
    }
    let stayers = BYSTANDERS.into_iter().chain((!disturbance.closes()).then_some(LEAVER));
    let next = stayers.map(|caller| call(lab, caller)).collect();
    let callers = (LEAVER..NEWCOMER).take(if stdio { 1 } else { NEWCOMER });
    let mut plan = vec![
        Step::OpenInTurn(callers.map(|caller| lab.opening(caller)).collect()),
        Step::Fire {
            calls: during,
            release: Release::Barrier,
            closing: (disturbs && disturbance.closes()).then_some((LEAVER, moment)),
        },
        Step::fire(next),
    ];
    if !stdio {
        plan.extend([Step::Open(vec![lab.opening(NEWCOMER)]), Step::fire(vec![call(lab, NEWCOMER)])]);
    }
    plan
}

/// Whether no tool worked because the first session to close broke the server for good. That takes fresh
/// processes to show, since detection has closed a session before any call is made.
pub async fn explains_failure(run: &mut Run<'_>, lab: &mut Lab, candidates: &[Candidate]) -> bool {
    let probe = candidates.iter().find_map(|candidate| candidate.attempts.as_ref().ok()?.first()?.first());
    let applies = super::is_chosen(run, Check::Teardown) && run.server.is_some() && lab.endpoint().has_sessions;
    let Some(probe) = probe.filter(|_| applies) else { return false };
    lab.probes_mut().push(probe.clone());
    let (mut contrast, mut example) = (Contrast::default(), None);
    while contrast.suspect.trials < 3 && contrast.control.hits == 0 && contrast.suspect.hits == contrast.suspect.trials
    {
        if run.restart(lab).await.is_err() {
            break;
        }
        let ask = Arc::new(lab.fresh(0, 0));
        let twice = |lab: &mut Lab| {
            vec![Step::fire(vec![lab.call(1, Arc::clone(&ask))]), Step::fire(vec![lab.call(1, Arc::clone(&ask))])]
        };
        let before = [vec![Step::OpenInTurn(vec![lab.opening(LEAVER), lab.opening(1)])], twice(lab)].concat();
        let after = [vec![Step::Close(vec![LEAVER])], twice(lab)].concat();
        let round = lab.engine.run(before).await;
        contrast.control.add(Harm::find(run, lab, round).is_some());
        let round = lab.engine.run(after).await;
        example = Harm::find(run, lab, round);
        contrast.suspect.add(example.is_some());
    }
    let harm = example.filter(|_| contrast.suspect.hits == 3 && contrast.control.hits == 0);
    if let Some(harm) = &harm {
        let (circumstance, cause) = Disturbance::CloseIdle.describe();
        Proven::new(NAME, Kind::CollateralFailure, cause, circumstance, harm, contrast.suspect)
            .against("before it closed", contrast)
            .report(run, lab);
        super::record(
            run,
            NAME,
            Ok(Covered { rounds: 3, detail: "no other check can run until this is fixed".into() }),
        );
    }
    lab.probes_mut().clear();
    harm.is_some()
}
