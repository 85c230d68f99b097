//! `teardown`: one caller closes, cancels or disconnects while others have calls in flight.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, Unable};
use crate::diagnose::Cause;
use crate::discover::{Candidate, Lab};
use crate::judge::FailedRound;
use crate::model::{
    Call, CallerBehaviour, Check, Finding, Kind, Outcome, Plan, Purpose, ReasonKind, Release, Step, Tally,
};
use crate::protocol::TransportKind;
use crate::scenario::Scenario;

pub const NAME: &str = "teardown";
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
        let server = lab.server();
        let has_session_to_close = server.has_sessions && !lab.is_stdio();
        // In the modern era dropping the socket is how a call is cancelled.
        let has_socket = server.transport == TransportKind::StreamableHttp && !server.revision.is_modern();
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

/// It can break a server, so by default only one that the harness can start again gets it.
pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Teardown, scenario.target.command.is_some())
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let (disturbances, mut rounds) = (Disturbance::all(lab), 0);
    // Controls come first, so that lasting damage cannot be mistaken for a server that never worked.
    let mut before = Tally::default();
    while before.trials < 2 || (before.hits == before.trials && before.trials < 8) {
        before.add(trial(context, lab, disturbances[0], 0, false).await.is_some());
    }
    if before.hits == before.trials {
        return Err(ReasonKind::ControlFailed
            .because(
                "concurrent calls fail even when nothing is torn down",
                "run --check crossing, and fix what it finds first",
            )
            .into());
    }
    for (done, &disturbance) in disturbances.iter().enumerate() {
        context.progress.advance_to(done as f64 / disturbances.len() as f64);
        let started = Instant::now();
        let is_sweep = disturbance == Disturbance::CancelAtTheEnd && lab.slowest_latency() < TIME_FOR_EACH;
        let fewest = if is_sweep { SWEEP.len() } else { FEWEST_TRIES };
        for nth in (0..MOST_TRIES).take_while(|&nth| nth < fewest || started.elapsed() < TIME_FOR_EACH) {
            rounds += 1;
            if let Some(failed) = trial(context, lab, disturbance, nth, true).await {
                let mut trials = Trials::default();
                trials.add(Some(failed));
                let finding = investigate(context, lab, disturbance, nth, &mut trials, before).await?;
                rounds += trials.count() - 1;
                if finding.is_some() {
                    return Ok(Conclusion::new(rounds, "stopped at the first fault", finding));
                }
                break;
            }
        }
    }
    Ok(Conclusion::new(rounds, format!("{} ways to leave", disturbances.len()), None))
}

/// Repeats a failed trial beside its control until that settles whether the disturbance is to blame.
async fn investigate(
    context: &mut Context<'_>,
    lab: &mut Lab,
    disturbance: Disturbance,
    nth: usize,
    trials: &mut Trials,
    before: Tally,
) -> Result<Option<Finding>, Unable> {
    let first =
        trials.example.as_ref().and_then(|failed| Some(&failed.round.exchanges[failed.symptom.victim?].reply.outcome));
    let was_an_answer = matches!(first, Some(Outcome::Answered(_) | Outcome::Status(400..=499, _)));
    let contrast = &mut trials.contrast;
    let (mut failed, mut wrecked, mut death) = (true, 0, None);
    let started = Instant::now();
    let is_proven = loop {
        let died = if failed { lab.engine.death("when a caller left").await } else { None };
        if died.is_some() || (failed && !lab.is_healthy().await) {
            (wrecked, death) = (wrecked + 1, death.or(died));
            // A server that worked until this moment and has stayed broken since needs no statistics. With one
            // life to go by, it must have broken down: a lasting refusal, such as a spent quota, may be chance.
            let broke_down = death.is_some() || !was_an_answer;
            if before.hits + contrast.control.hits == 0
                && if lab.server().can_restart { wrecked == 2 } else { broke_down }
            {
                contrast.control.trials += before.trials;
                break true;
            }
            if !lab.server().can_restart {
                return Err(ReasonKind::ServerFailed
                    .because(
                        "the server stopped working during teardown",
                        "let the harness start it, so that it can try again: run URL -- COMMAND",
                    )
                    .into());
            }
            lab.engine.restart().await?;
        }
        // A process does not end by chance, so one that did is given longer to do it again.
        let awaits_second_death = death.is_some() && wrecked == 1 && started.elapsed() < TIME_FOR_A_SECOND_DEATH;
        if !contrast.wants_more() && !awaits_second_death {
            break contrast.is_proven();
        }
        contrast.control.add(trial(context, lab, disturbance, nth, false).await.is_some());
        failed = trial(context, lab, disturbance, nth, true).await.is_some();
        contrast.suspect.add(failed);
    };
    let (circumstance, cause) = disturbance.describe();
    if is_proven {
        let accusation =
            Accusation { kind: Kind::CollateralFailure, cause, circumstance, control: Some("nobody leaves") };
        let mut finding = trials.accuse(context, lab, accusation);
        if let Some((finding, death)) = finding.as_mut().zip(death) {
            finding.summary += &format!("; {}", death.what);
            finding.output = death.output;
        }
        return Ok(finding);
    } else if let Some(death) = death {
        return Err(death.into());
    } else if contrast.is_suggestive() {
        let Tally { hits, trials } = contrast.suspect;
        return Err(ReasonKind::Unsettled
            .because(
                format!("{circumstance}, calls failed in {hits} of {trials} tries: too few to be sure"),
                "run --check teardown again",
            )
            .into());
    }
    Ok(None)
}

async fn trial(
    context: &mut Context<'_>,
    lab: &mut Lab,
    disturbance: Disturbance,
    nth: usize,
    disturbs: bool,
) -> Option<FailedRound> {
    let timeout = (lab.short_timeout(8) + Duration::from_secs(1)).min(context.scenario.timeout);
    let plan = Plan::new(Purpose::trial_if(disturbs), steps(lab, disturbance, nth, disturbs)).within(timeout);
    let round = lab.run(plan).await;
    lab.close_sessions().await;
    context.failure_in(&lab.oracle, round)
}

/// The bystanders' calls in flight, their next calls, and only then a new session, which can heal the fault.
fn steps(lab: &mut Lab, disturbance: Disturbance, nth: usize, disturbs: bool) -> Vec<Step> {
    let (probe, latency, stdio) = (lab.slowest_probe(), lab.slowest_latency(), lab.is_stdio());
    let slot = |caller: usize| if stdio { LEAVER } else { caller };
    let mut asked = 0;
    let mut call = |lab: &mut Lab, caller: usize| {
        asked += 1;
        let request = lab.judgeable(probe, 0, asked);
        lab.call(slot(caller), request)
    };
    let moment = match disturbance {
        Disturbance::CancelAtTheEnd => latency.mul_f64(SWEEP[nth % SWEEP.len()]),
        _ => latency.mul_f64(0.3).max(Duration::from_millis(1)),
    };
    let behaviour = match disturbance {
        _ if !disturbs => CallerBehaviour::Plain,
        // Its own session's end may leave this call with any answer, or none.
        Disturbance::CloseIdle | Disturbance::CloseBusy => {
            CallerBehaviour::DropAfter(moment + latency + Duration::from_millis(20))
        }
        Disturbance::CancelEarly | Disturbance::CancelAtTheEnd => CallerBehaviour::CancelAfter(moment),
        Disturbance::Drop => CallerBehaviour::DropAfter(moment),
    };
    let leaving = Call { behaviour, ..call(lab, LEAVER) };
    let mut during = Vec::new();
    for (place, caller) in BYSTANDERS.into_iter().enumerate() {
        let own = call(lab, caller);
        // A server that cancels by id alone hits the same id in other sessions.
        let id = if lab.server().has_sessions && !stdio && !disturbance.closes() {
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
    let mut steps = vec![
        Step::OpenInTurn(callers.map(|caller| lab.opening(caller)).collect()),
        Step::Fire {
            calls: during,
            release: Release::Barrier,
            closing: (disturbs && disturbance.closes()).then_some((LEAVER, moment)),
        },
        Step::fire(next),
    ];
    if !stdio {
        steps.extend([Step::Open(vec![lab.opening(NEWCOMER)]), Step::fire(vec![call(lab, NEWCOMER)])]);
    }
    steps
}

/// Whether no tool worked because the first session to close broke the server for good. That takes fresh
/// processes to show, since detection has closed a session before any call is made.
pub async fn explains_failure(context: &mut Context<'_>, lab: &mut Lab, candidates: &[Candidate]) -> bool {
    let probe = candidates.iter().find_map(|candidate| candidate.attempts.as_ref().ok()?.first()?.first());
    let applies =
        is_chosen(context.scenario) && lab.server().can_restart && !lab.is_stdio() && lab.server().has_sessions;
    let Some(probe) = probe.filter(|_| applies) else { return false };
    lab.probes_mut().push(probe.clone());
    context.begin(NAME);
    let mut trials = Trials::default();
    while trials.count() < 3 && trials.contrast.control.hits == 0 && trials.all_failed() {
        if lab.engine.restart().await.is_err() {
            break;
        }
        let request = Arc::new(lab.fresh(0, 0));
        let twice = |lab: &mut Lab| {
            vec![
                Step::fire(vec![lab.call(1, Arc::clone(&request))]),
                Step::fire(vec![lab.call(1, Arc::clone(&request))]),
            ]
        };
        let before = [vec![Step::OpenInTurn(vec![lab.opening(LEAVER), lab.opening(1)])], twice(lab)].concat();
        let after = [vec![Step::Close(vec![LEAVER])], twice(lab)].concat();
        let round = lab.engine.run(Plan::new(Purpose::Control, before)).await;
        trials.add_control(context.failure_in(&lab.oracle, round).is_some());
        let round = lab.engine.run(Plan::new(Purpose::Trial, after)).await;
        trials.add(context.failure_in(&lab.oracle, round));
    }
    let is_proven = trials.contrast.suspect.hits == 3 && trials.contrast.control.hits == 0;
    if is_proven {
        let (circumstance, cause) = Disturbance::CloseIdle.describe();
        let accusation =
            Accusation { kind: Kind::CollateralFailure, cause, circumstance, control: Some("before it closed") };
        let finding = trials.accuse(context, lab, accusation);
        context.conclude(Ok(Conclusion::new(3, "no other check can run until this is fixed", finding))).await;
    }
    lab.probes_mut().clear();
    is_proven
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{Tested, run_check};
    use crate::transport::fake::{FakeServer, error};

    #[tokio::test(start_paused = true)]
    async fn a_close_that_crashes_the_server_is_accused_and_a_harmless_one_cleared() {
        let mut server = FakeServer::sound();
        server.on_close = |state| state.has_crashed |= !state.running.is_empty();
        assert_eq!(run_check(Check::Teardown, server).await, Tested::Accused(Kind::CollateralFailure));
        assert_eq!(run_check(Check::Teardown, FakeServer::sound()).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn a_close_that_ends_everything_is_accused_though_no_tool_can_be_calibrated() {
        let mut server = FakeServer::sound();
        server.on_close = |state| state.has_crashed = true;
        assert_eq!(run_check(Check::Teardown, server).await, Tested::Accused(Kind::CollateralFailure));
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_fail_with_nobody_leaving_prove_nothing() {
        let server = FakeServer::new(
            async |call| if call.peers().is_empty() { call.echo().await } else { error("cursor in use") },
        );
        assert_eq!(run_check(Check::Teardown, server).await, Tested::Undecided(ReasonKind::ControlFailed));
    }
}
