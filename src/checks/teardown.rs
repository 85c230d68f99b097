//! `teardown`: one caller closes, cancels or disconnects while others have calls in flight.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::Instant;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials};
use crate::diagnose::Cause;
use crate::discover::{Candidate, Lab};
use crate::judge::{FailedRound, Proof};
use crate::model::{Call, CallerBehaviour, Check, Kind, Outcome, Plan, Purpose, ReasonKind, Release, Step, Tally};
use crate::protocol::TransportKind;
use crate::scenario::{Checks, Scenario};

pub const NAME: &str = "teardown";
const LEAVER: usize = 0;
const BYSTANDERS: [usize; 3] = [1, 2, 3];
const NEWCOMER: usize = 4;
/// Each disturbance is tried for about this long, within these numbers of times.
const TIME_FOR_EACH: Duration = Duration::from_millis(700);
const TIME_FOR_A_SECOND_DEATH: Duration = Duration::from_secs(20);
/// More calls than were ever in flight, so that they reach every connection that the server keeps in a pool.
const NEXT_CALLS: usize = 8;
const FEWEST_TRIES: usize = 2;
const MOST_TRIES: usize = 12;
/// A cancel must meet the very moment at which a call ends, so many are sent in each trial, each at its own moment.
const CANCELS_AT_ONCE: usize = 8;
/// The trials for that and their time: by default, and when this check was asked for.
const SWEEPS: [(usize, Duration); 2] = [(38, Duration::from_secs(4)), (100, Duration::from_secs(15))];

#[derive(Clone, Copy, PartialEq)]
enum Disturbance {
    CloseIdle,
    CloseBusy,
    CancelEarly,
    CancelAtTheEnd,
    Drop,
    SecondStream,
    StreamReturns,
}

impl Disturbance {
    fn all(lab: &Lab) -> Vec<Self> {
        let server = lab.server();
        let has_session_to_close = server.has_sessions && !lab.is_stdio();
        // In the modern era dropping the socket is how a call is cancelled.
        let has_socket = server.transport == TransportKind::StreamableHttp && !server.revision.is_modern();
        let closes = [Self::CloseIdle, Self::CloseBusy].into_iter().filter(|_| has_session_to_close);
        let streams = [Self::SecondStream, Self::StreamReturns].into_iter().filter(|_| server.has_session_ids());
        closes
            .chain([Self::CancelEarly, Self::CancelAtTheEnd])
            .chain(has_socket.then_some(Self::Drop))
            .chain(streams)
            .collect()
    }

    fn closes(self) -> bool {
        matches!(self, Self::CloseIdle | Self::CloseBusy)
    }

    fn describe(self) -> (&'static str, Cause) {
        match self {
            Self::CloseIdle => ("After another caller closed its idle session", Cause::CloseEndsSharedResource),
            Self::CloseBusy => ("After another caller closed its session in mid-call", Cause::DisconnectSpreads),
            Self::CancelEarly => ("After another call was cancelled early", Cause::CancelSpreads),
            Self::CancelAtTheEnd => ("After another call was cancelled as it finished", Cause::CancelSpreads),
            Self::Drop => ("After another caller dropped its connection", Cause::DisconnectSpreads),
            Self::SecondStream => ("After a session opened a second GET stream", Cause::StreamEndsSession),
            Self::StreamReturns => ("After a session's GET stream dropped and returned", Cause::StreamEndsSession),
        }
    }
}

/// It can break a server, so by default only one that the harness can start again gets it.
pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Teardown, scenario.target.command.is_some())
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let (disturbances, mut rounds, mut cancels) = (Disturbance::all(lab), 0, 0);
    let mut unsettled = None;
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
    if lab.is_stdio()
        && let Some(finding) = super::end_of_input::check(context, lab).await
    {
        context.current.add_finding(finding);
    }
    for (done, &disturbance) in disturbances.iter().enumerate() {
        context.progress.advance_to(done as f64 / disturbances.len() as f64);
        let started = Instant::now();
        let is_sweep = disturbance == Disturbance::CancelAtTheEnd;
        let (most, time) = match disturbance {
            Disturbance::CancelAtTheEnd => SWEEPS[usize::from(context.scenario.checks != Checks::Default)],
            Disturbance::SecondStream | Disturbance::StreamReturns => (FEWEST_TRIES, TIME_FOR_EACH),
            _ => (MOST_TRIES, TIME_FOR_EACH),
        };
        for nth in (0..most).take_while(|&nth| nth < FEWEST_TRIES || started.elapsed() < time) {
            (rounds, cancels) = (rounds + 1, cancels + if is_sweep { CANCELS_AT_ONCE as u64 } else { 0 });
            if let Some(failed) = trial(context, lab, disturbance, nth, true).await {
                let mut trials = Trials::default();
                trials.add(Some(failed));
                let found = investigate(context, lab, disturbance, nth, &mut trials, before).await?;
                rounds += trials.count() - 1;
                if !found.findings.is_empty() {
                    return Ok(Conclusion::new(rounds, "stopped at the first fault", found.findings));
                }
                // What one way of leaving sets off by chance, a later one may set off every time.
                unsettled = unsettled.or(found.unsettled);
                break;
            }
        }
    }
    let bound = crate::text::percent(crate::model::upper_bound(0, cancels));
    let detail = format!(
        "{} ways to leave, and {cancels} cancels as calls end (95%: under {bound} do harm)",
        disturbances.len()
    );
    Ok(Conclusion { unsettled, ..Conclusion::new(rounds, detail, None) })
}

/// Repeats a failed trial beside its control until that settles whether the disturbance is to blame.
async fn investigate(
    context: &mut Context<'_>,
    lab: &mut Lab,
    disturbance: Disturbance,
    nth: usize,
    trials: &mut Trials,
    before: Tally,
) -> Checked {
    let first =
        trials.example.as_ref().and_then(|failed| Some(&failed.round.exchanges[failed.symptom.victim?].reply.outcome));
    let is_sure = trials.example.as_ref().is_some_and(|failed| failed.symptom.proof == Proof::Certain);
    let may_be_chance = !is_sure && first.is_some_and(Outcome::is_error);
    let (contrast, can_restart) = (&mut trials.contrast, lab.server().can_restart);
    let (mut failed, mut wrecked, mut death) = (true, 0, None);
    let started = Instant::now();
    let is_proven = loop {
        let died = if failed { lab.engine.death("when a caller left").await } else { None };
        if died.is_some() || (failed && is_damaged(context, lab, disturbance, is_sure).await) {
            (wrecked, death) = (wrecked + 1, death.or(died));
            // A server that worked until this moment and has stayed broken since needs no statistics. With one
            // life to go by, it must have broken down: a lasting error, such as a spent quota, may be chance.
            let was_sound = contrast.control.hits == 0 && (before.hits == 0 || death.is_some());
            if was_sound && if can_restart { wrecked == 2 } else { death.is_some() || !may_be_chance } {
                contrast.control.trials += before.trials;
                break true;
            }
            if !can_restart {
                return Err(ReasonKind::ServerFailed
                    .because(
                        "the server stopped working during teardown",
                        "let the harness start it, so that it can try again: run URL -- COMMAND",
                    )
                    .into());
            }
            lab.engine.restart().await?;
        }
        while contrast.wants_control() {
            contrast.control.add(trial(context, lab, disturbance, nth, false).await.is_some());
        }
        // A process does not end by chance, so one that did is given longer to do it again.
        let awaits_second_death = death.is_some() && wrecked == 1 && started.elapsed() < TIME_FOR_A_SECOND_DEATH;
        if !contrast.wants_trial() && !awaits_second_death {
            break contrast.is_proven();
        }
        failed = trial(context, lab, disturbance, nth, true).await.is_some();
        contrast.suspect.add(failed);
    };
    let (circumstance, cause) = disturbance.describe();
    if is_proven {
        let accusation =
            Accusation { kind: Kind::CollateralFailure, cause, circumstance, control: Some("nobody leaves") };
        let mut finding = trials.accuse(context, lab, accusation);
        finding.iter_mut().for_each(|finding| finding.lasting = wrecked > 0);
        if let Some((finding, death)) = finding.as_mut().zip(death) {
            finding.summary += &format!("; {}", death.what);
            finding.output = death.output;
        }
        return Ok(Conclusion { findings: finding.into_iter().collect(), ..Conclusion::default() });
    }
    Ok(Conclusion { unsettled: death.or_else(|| trials.unsettled(NAME, circumstance)), ..Conclusion::default() })
}

/// Whether calls now fail alone or, after a fault that nothing innocent explains, go as wrong with nobody leaving.
async fn is_damaged(context: &mut Context<'_>, lab: &mut Lab, disturbance: Disturbance, is_sure: bool) -> bool {
    let goes_wrong = |failed: FailedRound| failed.symptom.proof == Proof::Certain;
    (is_sure && trial(context, lab, disturbance, 0, false).await.is_some_and(goes_wrong)) || !lab.is_healthy().await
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
    let moment = latency
        .mul_f64(if disturbance == Disturbance::CancelAtTheEnd { 1.0 } else { 0.3 })
        .max(Duration::from_millis(1));
    let behaviour = match disturbance {
        _ if !disturbs => CallerBehaviour::Plain,
        Disturbance::SecondStream | Disturbance::StreamReturns => CallerBehaviour::Plain,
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
    for _ in 1..if disturbance == Disturbance::CancelAtTheEnd { CANCELS_AT_ONCE } else { 0 } {
        // Calls that overlap end a little later than one alone.
        let moment =
            latency.mul_f64(lab.rng.random_range(0.8..1.1)) + Duration::from_micros(lab.rng.random_range(0..8000));
        let behaviour = if disturbs { CallerBehaviour::CancelAfter(moment) } else { CallerBehaviour::Plain };
        during.push(Call { behaviour, ..call(lab, LEAVER) });
    }
    let stayers = BYSTANDERS.into_iter().chain((!disturbance.closes()).then_some(LEAVER));
    let next = stayers.cycle().take(NEXT_CALLS).map(|caller| call(lab, caller)).collect();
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
    if disturbs && matches!(disturbance, Disturbance::SecondStream | Disturbance::StreamReturns) {
        steps.insert(1, Step::Restream { slot: LEAVER, drops_first: disturbance == Disturbance::StreamReturns });
    }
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
    use crate::transport::fake::{FakeServer, Incoming, answer, error};
    use serde_json::{Value, json};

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
    async fn a_session_must_survive_a_second_stream() {
        let server = FakeServer::new(async |call| {
            let is_lost = call.state().restreamed.contains(&call.session);
            if is_lost { Outcome::Status(404, String::new()).into() } else { call.echo().await }
        });
        assert_eq!(run_check(Check::Teardown, server).await, Tested::Accused(Kind::CollateralFailure));
    }

    #[tokio::test(start_paused = true)]
    async fn one_death_is_no_pass_and_does_not_keep_later_ways_from_being_tried() {
        let dies_once = |loses_sessions: bool| {
            let has_died = std::sync::Once::new();
            FakeServer::new(move |call| {
                if matches!(call.call.behaviour, CallerBehaviour::CancelAfter(_)) {
                    has_died.call_once(|| call.state().has_crashed = true);
                }
                let is_lost = loses_sessions && call.state().restreamed.contains(&call.session);
                async move { if is_lost { Outcome::Status(404, String::new()).into() } else { call.echo().await } }
            })
        };
        assert_eq!(run_check(Check::Teardown, dies_once(true)).await, Tested::Accused(Kind::CollateralFailure));
        assert!(matches!(run_check(Check::Teardown, dies_once(false)).await, Tested::Undecided(_)));
    }

    /// A call whose caller leaves puts its connection back in the pool, with its reply unread unless it `is_drained`.
    fn pooled(is_drained: bool) -> FakeServer {
        struct Lease<'a>(&'a Incoming, Vec<Value>, bool);
        impl Drop for Lease<'_> {
            fn drop(&mut self) {
                let unread = if self.2 { Vec::new() } else { std::mem::take(&mut self.1) };
                self.0
                    .state()
                    .data
                    .entry("pool".into())
                    .or_insert(json!([]))
                    .as_array_mut()
                    .unwrap()
                    .push(unread.into());
            }
        }
        FakeServer::new(move |call| async move {
            let free = call.state().data.get_mut("pool").and_then(|pool| pool.as_array_mut()?.pop());
            let mut lease =
                Lease(&call, free.and_then(|free| free.as_array().cloned()).unwrap_or_default(), is_drained);
            lease.1.push(call.text());
            tokio::time::sleep(Duration::from_millis(30)).await;
            answer(json!({"text": lease.1.remove(0)}))
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_a_leaver_poisons_is_accused_though_the_damage_lasts() {
        assert_eq!(run_check(Check::Teardown, pooled(false)).await, Tested::Accused(Kind::CollateralFailure));
        assert_eq!(run_check(Check::Teardown, pooled(true)).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_fail_with_nobody_leaving_prove_nothing() {
        let server = FakeServer::new(
            async |call| if call.peers().is_empty() { call.echo().await } else { error("cursor in use") },
        );
        assert_eq!(run_check(Check::Teardown, server).await, Tested::Undecided(ReasonKind::ControlFailed));
    }
}
