//! Runs the rounds of one layout.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::budget::{Budget, Outlook};
use super::coverage::Coverage;
use super::planner::{Planner, slow_above};
use super::score::Score;
use crate::checks::Context;
use crate::diagnose::{Batch, Lead, Observed};
use crate::discover::{Lab, sample_again};
use crate::judge::{Judgement, Sign, Symptom};
use crate::model::{Ids, InconclusiveReason, Outcome, Purpose, ReasonKind, Release, Round, Sessions};
use crate::transport::back_off;

/// After this many uneventful rounds in a row, each is judged while the next is already in flight.
const QUIET_ROUNDS: u64 = 20;
/// How much longer the layouts, between them, may run to settle whether a symptom needs overlap.
const OVERTIME: Duration = Duration::from_secs(8);
const MOST_DEATHS: usize = 24;

/// What the layouts of one era share.
pub struct Era {
    pub observed: Observed,
    pub coverage: Coverage,
    /// The time spent beyond the planned rounds.
    pub overtime: Duration,
}

type Judging = JoinHandle<(Batch, Round, Judgement)>;

pub async fn run(
    context: &mut Context<'_>,
    lab: &mut Lab,
    sessions: Sessions,
    layouts: usize,
    era: &mut Era,
) -> Result<(), InconclusiveReason> {
    let scenario = context.scenario;
    let stage = format!("crossing: {sessions} sessions, {}", lab.server().revision);
    context.progress.stage(&stage);
    let Era { observed, coverage, overtime } = era;
    let mut planner = Planner::new(scenario, sessions, context.seed);
    let layouts_left = layouts.saturating_sub(context.outcomes().flat_map(|outcome| &outcome.layouts).count()).max(1);
    let budget = Budget::new(context, layouts, layouts_left, planner.schedules(lab));
    let mut score = Score::new(context, lab, sessions, observed, coverage);
    let (mut judging, mut previous): (Option<Judging>, Option<Round>) = (None, None);
    let (started, mut fault_since, mut ended_at, mut deaths) = (Instant::now(), None, None, 0);

    // Some faults need two sessions and no overlap, and are plainest without it.
    let control = (sessions == Sessions::Separate && scenario.replay.is_none()).then(|| planner.next(lab, None));
    let mut next =
        control.map(|batch| Batch { ids: Ids::Equal, release: Release::Serial, ..batch.only(|index| index < 2) });
    loop {
        let is_quick = |lead: &Lead| {
            lead.symptom
                .victim
                .is_none_or(|victim| lab.probes()[lead.batch.members[victim].request.probe].latency <= slow_above(lab))
        };
        planner.avoids_slow_tools =
            context.has_fault() && !scenario.exhaustive && score.observed.leads.values().all(is_quick);
        let batch = next.take().unwrap_or_else(|| planner.next(lab, Some(score.coverage)));
        let hangs = score.observed.signs.contains(&Sign::Hang);
        let timeout = if hangs { batch.short_timeout(lab) } else { scenario.timeout };
        let plan = batch.plan(lab, Purpose::trial_if(batch.release != Release::Serial || scenario.replay.is_some()));
        let mut round = lab.engine.run(plan.within(timeout)).await;
        if let Some(judging) = judging.take() {
            let (batch, round, judgement) = judging.await.expect("judging does not panic");
            score.add(context, lab, &batch, &round, judgement).await?;
            previous = Some(round);
        }
        let death = match round
            .exchanges
            .iter()
            .any(|one| matches!(one.reply.outcome, Outcome::Gone(..) | Outcome::Broken(_) | Outcome::Empty))
        {
            true => lab.engine.death(&format!("with {} calls in flight", batch.members.len())).await,
            false => None,
        };
        if let Some(reason) = &death {
            deaths += 1;
            context.current.add_reason(reason.clone());
            if !lab.server().can_restart || deaths > MOST_DEATHS {
                return Err(reason.clone());
            }
            lab.engine.restart().await?;
        }
        let all_answered = round.all_answered();
        if !all_answered {
            back_off(round.refusal()).await;
        }

        let outlook = match (context.has_fault() && !scenario.exhaustive, hangs) {
            (false, _) => Outlook::Clean,
            (true, false) => Outlook::Faulty(fault_since.get_or_insert_with(Instant::now).elapsed()),
            (true, true) => Outlook::Hanging(fault_since.get_or_insert_with(Instant::now).elapsed()),
        };
        let elapsed = if budget.is_flexible() {
            started.elapsed() - score.time_on_controls().min(OVERTIME) / 2
        } else {
            started.elapsed()
        };
        let is_nearly_over = scenario.rounds.is_some_and(|all| score.layout(context).crossing.rounds + 2 >= all)
            || context.should_fail_fast();
        let (oracle, before) = (Arc::clone(&lab.oracle), previous.take());
        let is_quiet = score.quiet_rounds >= QUIET_ROUNDS && all_answered && !is_nearly_over;
        let judge = move || {
            let judgement = oracle.judge(&round, before.as_ref());
            if is_quiet && judgement.is_clean() {
                round.forget_answers();
            }
            (batch, round, judgement)
        };
        if is_quiet && budget.used(score.layout(context), score.coverage, elapsed, outlook) < 1.0 {
            judging = Some(in_background(judge));
        } else {
            let (batch, round, mut judgement) = judge();
            if death.is_some() {
                blame_death(&round, &mut judgement);
            }
            score.add(context, lab, &batch, &round, judgement).await?;
            previous = Some(round);
            relearn(lab, &batch).await;
            next = (score.has_open_question()
                && budget.used(score.layout(context), score.coverage, elapsed, outlook) >= 1.0)
                .then_some(batch);
        }

        let used = budget.used(score.layout(context), score.coverage, elapsed, outlook);
        context.progress.advance_to(used);
        context.progress.say(|| format!("{stage}{}", budget.left(score.layout(context), score.coverage)));
        if judging.is_none() && context.should_fail_fast() {
            break;
        }
        if judging.is_some() || used < 1.0 {
            continue;
        }
        // The planned rounds are done. Go on only while controls, or more rounds, could still prove something.
        let is_wanted = !context.has_fault() || scenario.exhaustive;
        let allowed = (OVERTIME + lab.slowest_latency().min(slow_above(lab)) * 100).saturating_sub(*overtime);
        let deadline = *ended_at.get_or_insert_with(Instant::now) + allowed;
        let Some(like) = next.take().filter(|_| is_wanted && Instant::now() < deadline) else { break };
        while score.wants_control(!budget.is_flexible()) && Instant::now() < deadline {
            let like = if scenario.replay.is_some() { like.again(lab) } else { planner.next(lab, None) };
            score.control(context, lab, &like).await;
        }
        if !budget.is_flexible() || !score.has_open_question() {
            break;
        }
    }
    *overtime += ended_at.map(|at| at.elapsed()).unwrap_or_default();
    score.finish(context);
    if score.layout(context).crossing.rounds == 0 && !context.has_fault() {
        return Err(ReasonKind::Unsettled
            .because(format!("no round could be judged on {sessions} sessions"), "give it more time with --duration"));
    }
    Ok(())
}

/// On another core if there is one; otherwise on this one, while the next round waits for the server.
fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    static HAS_SECOND_CORE: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    if *HAS_SECOND_CORE { tokio::task::spawn_blocking(work) } else { tokio::spawn(async { work() }) }
}

/// Streams that a dying server cut off are errors to weigh against calls made alone, not lost replies.
fn blame_death(round: &Round, judgement: &mut Judgement) {
    let cut_off = |symptom: &mut Symptom| matches!(symptom.sign, Sign::EmptyStream | Sign::Garbled);
    let victims: Vec<usize> = judgement.symptoms.extract_if(.., cut_off).filter_map(|symptom| symptom.victim).collect();
    judgement.errors.extend(victims.into_iter().filter(|&victim| victim < round.exchanges.len()));
}

/// Calibrates again any tool all of whose telling fields have drifted.
async fn relearn(lab: &mut Lab, batch: &Batch) {
    for index in 0..lab.probes().len() {
        let probe = &lab.probes()[index];
        if probe.drifts && !probe.profile.tells_calls_apart() && probe.expectations().is_none() && probe.relearnt < 100
        {
            lab.probes_mut()[index].relearnt += 1;
            sample_again(lab, index, batch.alone(Purpose::Calibration)).await;
        }
    }
}
