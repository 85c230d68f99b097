//! Folds one layout's judged rounds into the outcome: counts, and an example of each kind of fault.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NAME;
use super::controls::{ControlTest, unproven};
use super::coverage::Coverage;
use crate::checks::Context;
use crate::diagnose::{Batch, Lead, Observed, Occasion, Witness};
use crate::discover::Lab;
use crate::judge::{Judgement, Proof, Sign, Symptom};
use crate::model::{
    Exchange, Finding, Ids, InconclusiveReason, Kind, Layout, Outcome, Purpose, ReasonKind, Release, Round, Sessions,
    Tally, count_crossing,
};
use crate::text::{count, shorten};

/// Rounds in a row that prove nothing, before the layout is given up.
const MOST_WASTED: u64 = 40;

pub struct Score<'a> {
    pub observed: &'a mut Observed,
    pub coverage: &'a mut Coverage,
    /// Rounds in a row with nothing to weigh.
    pub quiet_rounds: u64,
    index: usize,
    controls: ControlTest,
    /// Kinds that have shown but are not yet established.
    pending: BTreeMap<Kind, Pending>,
    wasted: u64,
}

struct Pending {
    finding: Finding,
    lead: Lead,
    /// The counted rounds that showed it and no established fault, by schedule.
    rounds: BTreeMap<(Ids, Release), u64>,
}

impl<'a> Score<'a> {
    pub fn new(
        context: &mut Context<'_>,
        lab: &Lab,
        sessions: Sessions,
        observed: &'a mut Observed,
        coverage: &'a mut Coverage,
    ) -> Self {
        context.current.layouts.push(Layout::new(sessions, lab.server().revision));
        let index = context.current.layouts.len() - 1;
        Self {
            observed,
            coverage,
            quiet_rounds: 0,
            index,
            controls: ControlTest::new(),
            pending: BTreeMap::new(),
            wasted: 0,
        }
    }

    pub fn layout<'r>(&self, context: &'r Context<'_>) -> &'r Layout {
        &context.current.layouts[self.index]
    }

    pub fn time_on_controls(&self) -> Duration {
        self.controls.spent()
    }

    pub async fn add(
        &mut self,
        context: &mut Context<'_>,
        lab: &mut Lab,
        batch: &Batch,
        round: &Round,
        judgement: Judgement,
    ) -> Result<(), InconclusiveReason> {
        context.current.refused += judgement.refused;
        judgement.notes.iter().for_each(|note| context.current.note(note));
        // Once calls are known to hang they are cut short, which must not be taken for slowness.
        if let Some(reason) = judgement.reasons.first().filter(|_| !self.observed.signs.contains(&Sign::Hang)) {
            return Err(reason.clone());
        }
        if let Some(reason) = session_cap(batch, round) {
            return Err(reason);
        }

        let mut faults: Vec<Symptom> = judgement.certain().cloned().collect();
        let mut suspected = Vec::new();
        // Beside crossings, an answer that is nobody's is most likely one whose owner is not known.
        let crosses = context.findings().any(|known| known.kind.is_crossing())
            || judgement.symptoms.iter().any(|one| one.kind.is_crossing());
        for symptom in
            unproven(round, &judgement).into_iter().filter(|symptom| !crosses || symptom.kind != Kind::WrongResult)
        {
            let is_established =
                context.has_found(NAME, symptom.kind) || faults.iter().any(|fault| fault.kind == symptom.kind);
            if is_established && !lab.probes()[round.exchanges[symptom.victim.unwrap_or(0)].call.request.probe].drifts {
                faults.push(symptom);
            } else {
                suspected.push(symptom);
            }
        }
        self.quiet_rounds = if suspected.is_empty() { self.quiet_rounds + 1 } else { 0 };
        let standing = self.controls.weigh(context, lab, batch, round, suspected).await;
        let (strong, weak): (Vec<_>, Vec<_>) =
            standing.into_iter().partition(|one| one.proof == Proof::Strong || context.has_found(NAME, one.kind));
        faults.splice(0..0, strong);

        let is_control = round.purpose == Purpose::Control;
        let witness = Witness { scenario: context.scenario, oracle: &lab.oracle };
        let overlapped = round.exchanges.len() as u64 - judgement.refused >= 2;
        let counts = !is_control && (!faults.is_empty() || !weak.is_empty() || (overlapped && judgement.judged > 0));
        let number = if counts { self.layout(context).crossing.rounds + 1 } else { 0 };
        let occasion = Occasion { round: number, sessions: batch.sessions, schedule: Some((batch.ids, batch.release)) };
        let lead = |symptom: &Symptom| Lead { batch: batch.clone(), symptom: symptom.clone(), rate: Tally::default() };
        if counts {
            let crossed = faults.iter().any(|fault| fault.kind.is_crossing());
            let layout = &mut context.current.layouts[self.index];
            layout.crossing.count(crossed);
            layout.schedule(batch.ids, batch.release).count(crossed);
            layout.failed_rounds += u64::from(!faults.is_empty());
            context.current.calls += judgement.judged;
            context.current.count_overlap(round, judgement.answered.iter().copied());
            self.coverage.add(round, &judgement.answered);
            context.current.latencies.add_overlapped(round);
        }
        for (place, fault) in faults.iter().enumerate() {
            if faults[..place].iter().all(|earlier| earlier.kind != fault.kind) {
                if !context.has_found(NAME, fault.kind) {
                    self.observed.leads.insert(fault.kind, lead(fault));
                }
                if context.current.finding_mut(fault.kind).is_none() {
                    context.current.add_finding(witness.finding(
                        NAME,
                        round,
                        &marked(round, &judgement, &faults),
                        fault,
                        occasion,
                    ));
                }
                context
                    .current
                    .finding_mut(fault.kind)
                    .into_iter()
                    .for_each(|known| known.failed_rounds += u64::from(counts));
            }
            self.observed.signs.insert(fault.sign);
            self.observed.settings.extend(counts.then_some((batch.sessions, batch.ids)));
            if let (true, Some(victim), Some(owner)) =
                (fault.kind.is_crossing() && names_its_victim(round, fault), fault.victim, fault.owner)
            {
                let (caller, owner) = (witness.party(&round.exchanges[victim]), witness.party(&round.exchanges[owner]));
                count_crossing(&mut context.current.matrix, &caller, &owner, 1);
            }
        }
        for symptom in &weak {
            let pending = self.pending.entry(symptom.kind).or_insert_with(|| Pending {
                finding: witness.finding(NAME, round, &marked(round, &judgement, &[]), symptom, occasion),
                lead: lead(symptom),
                rounds: BTreeMap::new(),
            });
            pending.finding.failed_rounds += u64::from(counts);
            *pending.rounds.entry((batch.ids, batch.release)).or_default() += u64::from(counts && faults.is_empty());
        }
        if !weak.is_empty() || !faults.is_empty() {
            self.promote(context);
            context.stamp_findings().await;
        }
        self.wasted = if counts || is_control { 0 } else { self.wasted + 1 };
        if self.wasted >= MOST_WASTED {
            return Err(why_wasted(round, &judgement));
        }
        Ok(())
    }

    /// Turns what the controls have proven into findings, and counts the rounds that showed it.
    fn promote(&mut self, context: &mut Context<'_>) {
        let is_proven =
            |kind: &Kind, _: &mut Pending| self.controls.is_proven(*kind) || self.observed.leads.contains_key(kind);
        let proven: Vec<(Kind, Pending)> = self.pending.extract_if(.., is_proven).collect();
        for (kind, Pending { finding, lead, rounds }) in proven {
            let layout = &mut context.current.layouts[self.index];
            for ((ids, release), rounds) in rounds.into_iter().filter(|(_, rounds)| *rounds > 0) {
                let crossed = if kind.is_crossing() { rounds } else { 0 };
                layout.schedule(ids, release).crossed_rounds += crossed;
                layout.crossing.crossed_rounds = (layout.crossing.crossed_rounds + crossed).min(layout.crossing.rounds);
                layout.failed_rounds = (layout.failed_rounds + rounds).min(layout.crossing.rounds);
                self.observed.settings.insert((layout.sessions, ids));
            }
            self.observed.signs.insert(lead.symptom.sign);
            self.observed.leads.entry(kind).or_insert(lead);
            match context.current.finding_mut(kind) {
                Some(known) => known.failed_rounds += finding.failed_rounds,
                None => context.current.add_finding(finding),
            }
        }
    }

    /// Two inputs share an answer by chance now and then, so once is no reason to go on.
    fn open_questions(&self) -> impl Iterator<Item = Kind> {
        let is_open = |(kind, pending): &(&Kind, &Pending)| {
            self.controls.is_open(**kind)
                && (pending.lead.symptom.sign != Sign::Cached || pending.finding.failed_rounds > 1)
        };
        self.pending.iter().filter(is_open).map(|(kind, _)| *kind)
    }

    pub fn has_open_question(&self) -> bool {
        self.open_questions().next().is_some()
    }

    /// With no more rounds to come, controls are all that can help, and only for a kind that showed often enough.
    pub fn wants_control(&self, rounds_are_over: bool) -> bool {
        let could_help = |kind| !rounds_are_over || self.controls.tallies(kind).0.hits >= 3;
        self.open_questions().any(could_help) && (rounds_are_over || self.controls.has_fewer_controls_than_rounds())
    }

    pub async fn control(&mut self, context: &mut Context<'_>, lab: &mut Lab, like: &Batch) {
        self.controls.control(context, lab, like).await;
        self.promote(context);
        context.stamp_findings().await;
    }

    /// Says what stayed unproven: as a reason where a pass would not be earned, otherwise as a note.
    pub fn finish(&mut self, context: &mut Context<'_>) {
        let layout = self.layout(context);
        let rate = Tally { hits: layout.failed_rounds, trials: layout.crossing.rounds };
        self.observed.leads.values_mut().filter(|lead| lead.rate.trials == 0).for_each(|lead| lead.rate = rate);
        for (kind, pending) in std::mem::take(&mut self.pending) {
            let (overlapped, alone) = self.controls.tallies(kind);
            let seen = format!(
                "{} of {} showed what may be {kind}, and {} of {} made alone did. For example, {}",
                overlapped.hits,
                count(overlapped.trials, "round"),
                alone.hits,
                count(alone.trials, "control"),
                pending.finding.summary,
            );
            let may_be_chance = pending.lead.symptom.sign == Sign::Cached;
            let is_suggestive = overlapped
                .exceeds(alone, if kind.is_crossing() && !may_be_chance { 0.2 } else { 0.005 })
                && overlapped.hits >= 3;
            if is_suggestive && !context.has_fault() {
                context.current.add_reason(ReasonKind::Unsettled.because(seen, "raise --rounds to settle it"));
            } else if alone.hits == 0 && overlapped.hits > if may_be_chance { 2 } else { 0 } {
                context.current.note(format!("Too few to tell: {seen}"));
            } else if kind == Kind::OverlapError {
                context.current.note("Some calls fail whether or not they overlap; they were not judged.");
            }
        }
    }
}

/// Of two never-seen calls with one answer, either could be its owner until one is confirmed.
fn names_its_victim(round: &Round, symptom: &Symptom) -> bool {
    symptom.proof == Proof::Certain
        || symptom.victim.is_some_and(|victim| round.exchanges[victim].call.request.pooled.is_some())
}

/// The symptoms to mark on the other calls of a round that serves as evidence.
fn marked(round: &Round, judgement: &Judgement, faults: &[Symptom]) -> Vec<Symptom> {
    let is_plain = |symptom: &&Symptom| symptom.kind.is_crossing() && names_its_victim(round, symptom);
    judgement
        .symptoms
        .iter()
        .filter(is_plain)
        .chain(faults.iter().filter(|fault| fault.proof == Proof::Certain))
        .cloned()
        .collect()
}

/// A server may end a session at any time. One that ends the oldest and keeps several has a cap, which is no fault.
fn session_cap(batch: &Batch, round: &Round) -> Option<InconclusiveReason> {
    let is_ended = |exchange: &&Exchange| matches!(exchange.reply.outcome, Outcome::Status(404, _));
    let newest_ended = round.exchanges.iter().filter(is_ended).map(|exchange| exchange.session).max()?;
    let mut others = round.exchanges.iter().filter(|exchange| !is_ended(exchange));
    let kept = others.clone().count();
    let are_newer = others.all(|one| one.session > newest_ended && matches!(one.reply.outcome, Outcome::Answered(_)));
    (batch.sessions == Sessions::Separate && kept >= 2 && are_newer).then(|| {
        let reason = format!("the server ended its oldest sessions and kept {kept}, as a cap on sessions does");
        ReasonKind::Refused
            .because(reason, format!("raise that cap for the test, or use --batch {}", (kept - 1).max(2)))
    })
}

fn why_wasted(round: &Round, judgement: &Judgement) -> InconclusiveReason {
    match judgement.errors.first() {
        _ if judgement.refused > 0 => ReasonKind::Refused.because(
            "the server refused so many calls that no two overlapped",
            "raise its rate limit for the test, or lower --batch",
        ),
        Some(&error) => ReasonKind::ServerFailed.because(
            format!("calls stopped succeeding, alone too: {}", round.exchanges[error].reply.outcome.describe()),
            "check the server's log, restart it, and run again",
        ),
        None => ReasonKind::NoUsableTool.because(
            format!(
                "the answers were all alike or all errors, so a crossing could not have been seen: {}",
                shorten(&round.exchanges[0].reply.outcome.describe(), 120)
            ),
            "let it make two calls that get different answers, each with real data",
        ),
    }
}
