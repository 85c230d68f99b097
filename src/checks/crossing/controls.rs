//! Weighs symptoms that could be innocent (errors, short matches) against the same calls made alone.
//!
//! Rounds and controls go through the same confirmation, so on a sound server both show such symptoms equally often.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::checks::Context;
use crate::diagnose::Batch;
use crate::discover::{Alone, Lab};
use crate::judge::{Judgement, Proof, Repeat, Ruling, Symptom, confirm};
use crate::model::{Kind, Purpose, Round, Tally};

/// The chance of luck at which a kind is established. It is small because the test is repeated after every round.
const CHANCE: f64 = 1e-5;
/// Of a larger round only the last calls are weighed, so that a control of the same size stays quick.
const WINDOW: usize = 32;
const TRIES_FOR_EACH_KIND: usize = 3;

pub struct ControlTest {
    started: Instant,
    spent: Duration,
    rounds: u64,
    controls: u64,
    /// For each kind, the rounds and the controls that showed it.
    hits: BTreeMap<Kind, (u64, u64)>,
    /// Rounds whose symptoms were all explained away.
    explained: u64,
}

impl ControlTest {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            spent: Duration::ZERO,
            rounds: 0,
            controls: 0,
            hits: BTreeMap::new(),
            explained: 0,
        }
    }

    pub fn spent(&self) -> Duration {
        self.spent
    }

    /// Confirms a round's unproven symptoms and, if any stand, runs a control. Returns those that stand.
    pub async fn weigh(
        &mut self,
        context: &mut Context<'_>,
        lab: &mut Lab,
        batch: &Batch,
        round: &Round,
        unproven: Vec<Symptom>,
    ) -> Vec<Symptom> {
        // On a noisy server only some rounds are weighed. Which ones depends on the clock, never on what they show.
        let is_noisy = self.explained >= 5 || self.hits.values().any(|&(_, alone)| alone >= 3);
        let is_sampled = !is_noisy || self.spent < self.started.elapsed() / 4;
        self.rounds += u64::from(is_sampled);
        let unproven: Vec<Symptom> =
            unproven.into_iter().filter(|symptom| is_sampled || symptom.proof == Proof::Strong).collect();
        if unproven.is_empty() {
            return unproven;
        }
        let started = Instant::now();
        let standing = standing(context, lab, batch, round, &unproven).await;
        self.explained += u64::from(standing.is_empty());
        let weak = standing.iter().filter(|symptom| symptom.proof == Proof::Weak && is_sampled);
        weak.clone().for_each(|symptom| self.hits.entry(symptom.kind).or_default().0 += 1);
        self.spent += started.elapsed();
        if weak.count() > 0 {
            self.control(context, lab, batch).await;
        }
        standing
    }

    /// Makes calls like this batch's one at a time.
    pub async fn control(&mut self, context: &mut Context<'_>, lab: &mut Lab, batch: &Batch) {
        let started = Instant::now();
        let requests: Vec<_> =
            batch.members.iter().rev().take(WINDOW).map(|member| lab.again(&member.request)).collect();
        let round = lab.alone(&requests, batch.alone(Purpose::Control)).await;
        context.current.latencies.add_alone(&round);
        let unproven = unproven(&round, &lab.oracle.judge(&round, None));
        for symptom in standing(context, lab, batch, &round, &unproven).await {
            self.hits.entry(symptom.kind).or_default().1 += 1;
        }
        self.controls += 1;
        self.spent += started.elapsed();
    }

    pub fn tallies(&self, kind: Kind) -> (Tally, Tally) {
        let (overlapped, alone) = self.hits.get(&kind).copied().unwrap_or_default();
        (Tally { hits: overlapped, trials: self.rounds }, Tally { hits: alone, trials: self.controls })
    }

    pub fn is_proven(&self, kind: Kind) -> bool {
        let (overlapped, alone) = self.tallies(kind);
        overlapped.exceeds(alone, CHANCE)
    }

    /// Whether a kind has shown only with overlap so far, or nearly, so that more rounds and controls may prove it.
    pub fn is_open(&self, kind: Kind) -> bool {
        let (overlapped, alone) = self.tallies(kind);
        overlapped.hits > 0 && (alone.hits == 0 || overlapped.exceeds(alone, 0.01))
    }

    pub fn has_fewer_controls_than_rounds(&self) -> bool {
        self.controls < self.rounds
    }
}

/// The symptoms that need confirming, with errors as symptoms too.
pub fn unproven(round: &Round, judgement: &Judgement) -> Vec<Symptom> {
    let errors = judgement.errors.iter().map(|&index| Symptom::error(Kind::OverlapError, round, index));
    let in_window = |symptom: &Symptom| symptom.victim.is_some_and(|victim| victim + WINDOW >= round.exchanges.len());
    let is_weighed =
        |symptom: &Symptom| symptom.proof == Proof::Strong || (symptom.proof == Proof::Weak && in_window(symptom));
    judgement.symptoms.iter().cloned().chain(errors).filter(is_weighed).collect()
}

/// At most one confirmed symptom of each kind.
async fn standing(
    context: &mut Context<'_>,
    lab: &mut Lab,
    batch: &Batch,
    round: &Round,
    unproven: &[Symptom],
) -> Vec<Symptom> {
    let mut standing = Vec::new();
    for &kind in Kind::ALL {
        let mut of_kind: Vec<&Symptom> = unproven.iter().filter(|symptom| symptom.kind == kind).collect();
        of_kind.sort_by_key(|symptom| symptom.proof != Proof::Strong);
        for symptom in of_kind.into_iter().take(TRIES_FOR_EACH_KIND) {
            if let Some(confirmed) = confirmed(context, lab, round, symptom, batch.alone(Purpose::Control)).await {
                standing.push(confirmed);
                break;
            }
        }
    }
    standing
}

/// Makes the calls that the judge wishes for, until it rules on the symptom.
async fn confirmed(
    context: &mut Context<'_>,
    lab: &mut Lab,
    round: &Round,
    symptom: &Symptom,
    how: Alone,
) -> Option<Symptom> {
    let mut repeats = Vec::new();
    loop {
        match confirm(&lab.oracle, round, symptom, &repeats) {
            Ok(Ruling { symptom, lesson }) => {
                let notes = lesson.map(|lesson| Arc::make_mut(&mut lab.oracle).learn(lesson));
                notes.into_iter().flatten().for_each(|note| context.current.note(note));
                return symptom;
            }
            Err(Repeat { request, on_new_session }) => {
                // An older session may have lost its setup to another's, which is the very fault to confirm.
                if how.is_on_shared() && context.scenario.has_setup_by_identity()
                    || lab.is_stdio() && lab.identities > 1
                {
                    lab.engine.close_from(0).await;
                } else if on_new_session && how.is_on_shared() {
                    lab.close_sessions().await;
                }
                let request = if lab.probes()[request.probe].repeatable { request } else { lab.again(&request) };
                let repeat = lab.alone(&[request], how).await;
                repeats.push(lab.oracle.read(&repeat.exchanges[0]));
            }
        }
    }
}
