//! Shrinks a failing round to the fewest calls that still fail. One clean try says nothing about a race,
//! so each candidate gets several.

use std::time::Duration;

use tokio::time::Instant;

use super::experiments::attempt;
use super::{Batch, Lead};
use crate::discover::Lab;
use crate::judge::Sign;
use crate::model::{Release, Round, Tally, rounds_to_catch};

const TIME_FOR_EACH: Duration = Duration::from_millis(600);

pub struct Shrunk {
    pub batch: Batch,
    pub rate: Tally,
    pub failed: Round,
}

/// Keeps the best so far in `smallest`, since the caller may stop it at any moment.
pub async fn shrink(lab: &mut Lab, lead: &Lead, smallest: &mut Option<Shrunk>) {
    let Lead { batch, symptom, .. } = lead;
    let victim = symptom.victim.unwrap_or(0);
    let neighbour = if victim + 1 < batch.members.len() { victim + 1 } else { victim.saturating_sub(1) };
    let pair = batch.only(|index| index == victim || index == symptom.owner.unwrap_or(neighbour));
    let reversed =
        Batch { members: pair.members.iter().rev().cloned().collect(), release: Release::Barrier, ..pair.clone() };
    // A plain release is the easiest to repeat with other tools.
    let plain = (pair.release != Release::Serial && pair.release != Release::Barrier)
        .then(|| Batch { release: Release::Barrier, ..pair.clone() });
    for candidate in plain.into_iter().chain([pair, reversed]) {
        if try_batch(lab, lead, candidate, smallest).await {
            return;
        }
    }
    // It takes more than two: halve the bystanders while it still fails, then drop them one at a time.
    let mut current = batch.clone();
    try_batch(lab, lead, current.clone(), smallest).await;
    let mut dropped = current.members.len() / 2;
    while dropped > 0 && current.members.len() > 3 {
        let kept = (current.members.len() - dropped).max(3);
        let candidate = current.only(|index| index < kept);
        if try_batch(lab, lead, candidate.clone(), smallest).await {
            current = candidate;
            dropped = dropped.min(kept / 2);
        } else {
            dropped /= 2;
        }
    }
}

async fn try_batch(lab: &mut Lab, lead: &Lead, batch: Batch, smallest: &mut Option<Shrunk>) -> bool {
    let enough = rounds_to_catch(lead.rate.rate().max(0.01) / 4.0, 0.05).max(20);
    let (started, mut rate, mut failed, mut hung) = (Instant::now(), Tally::default(), None, false);
    while rate.trials < enough && !(hung && rate.hits >= 2) && (rate.trials < 2 || started.elapsed() < TIME_FOR_EACH) {
        let (round, symptoms) = attempt(lab, &batch, &mut Default::default()).await;
        let fails = symptoms.iter().any(|symptom| symptom.kind == lead.symptom.kind);
        hung |= symptoms.iter().any(|symptom| symptom.sign == Sign::Hang);
        rate.add(fails);
        failed = failed.or(fails.then_some(round));
    }
    lab.close_sessions().await;
    let Some(failed) = failed else { return false };
    *smallest = Some(Shrunk { batch, rate, failed });
    true
}
