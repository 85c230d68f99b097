//! Makes a suspect call again, alone, to see whether its arguments or the passing of time explain what it got.

use std::sync::Arc;

use crate::history::Round;
use crate::judge::{Key, Proof, Reading, Role, Symptom};
use crate::lab::{Alone, Lab};
use crate::plan::Ask;
use crate::run::Run;
use crate::vocabulary::Kind;

/// The symptom if it still stands, perhaps as weaker evidence than it seemed.
pub async fn confirm(
    run: &mut Run<'_>,
    lab: &mut Lab,
    round: &Round,
    symptom: &Symptom,
    place: Alone,
) -> Option<Symptom> {
    let victim = &round.exchanges[symptom.victim?];
    let ask = &victim.call.ask;
    let is_repeatable = lab.probes()[ask.probe].repeatable;
    if symptom.kind == Kind::OverlapError {
        let ask = if is_repeatable { Arc::clone(ask) } else { lab.again(ask) };
        if read_alone(lab, &ask, place).await.is_some() {
            return Some(symptom.clone());
        }
        // Overlap may have wrecked the shared session for good.
        if place == Alone::OnShared {
            lab.rest().await;
        }
        return read_alone(lab, &ask, place).await.map(|_| symptom.clone());
    }
    if !is_repeatable {
        return Some(Symptom { proof: Proof::Weak, ..symptom.clone() });
    }
    let key = symptom.key?;
    let seen = lab.oracle.read(victim)?;
    let owner = symptom.owner.map(|owner| &round.exchanges[owner].call.ask);
    let first = read_alone(lab, ask, place).await?;
    let theirs = match owner.filter(|owner| ask.pooled.is_none() && owner.operation.name == ask.operation.name) {
        Some(owner) => Some(read_alone(lab, owner, place).await?),
        None => None,
    };
    let second = read_alone(lab, ask, place).await?;

    let shows_others = |reading: &Reading| reading.foreign.iter().any(|(place, _)| *place == key);
    if shows_others(&seen) {
        let is_by_design = shows_others(&first) || shows_others(&second);
        for probe in
            lab.probes_mut().iter_mut().filter(|probe| is_by_design && probe.operation.name == ask.operation.name)
        {
            probe.profile.share(key);
        }
        return (!is_by_design).then(|| symptom.clone());
    }
    let profile = &lab.probes()[ask.probe].profile;
    if ask.pooled.is_some() {
        let has_moved = |field: &&crate::judge::Field| !first.has(field) || !second.has(field);
        let moved: Vec<Key> = profile.reference(ask).iter().filter(has_moved).map(|field| field.key).collect();
        let is_unexplained = profile.reference(ask).iter().any(|field| !seen.has(field)) && moved.is_empty();
        forget(run, lab, ask.probe, &moved);
        return is_unexplained.then(|| symptom.clone());
    }
    let is_collision = profile.unique.contains(&key) && theirs.is_some();
    let owner_keeps_it = theirs.as_ref().is_none_or(|theirs| theirs.value(key) == seen.value(key));
    if first.value(key) != second.value(key) || (is_collision && !owner_keeps_it && first.value(key) != seen.value(key))
    {
        // Another peer's answer may have reached both, so only the call's own unsteadiness condemns the field.
        let unsteady = (first.value(key) != second.value(key)).then_some(key);
        forget(run, lab, ask.probe, unsteady.as_slice());
        return None;
    }
    if first.value(key) != seen.value(key) {
        return Some(symptom.clone());
    }
    // The same answer again is the call's own, unless a cache has kept the wrong one. That shows only in the rate:
    // calls that never overlapped, or never asked the same under two identities, do not share answers like this.
    let shares_all = |theirs: &Reading| profile.unique.iter().all(|&key| theirs.value(key) == first.value(key));
    let is_twin = |other: &Ask| other.marker == ask.marker && other.identity != ask.identity;
    let may_be_cached = match profile.role(key) {
        Some(Role::Identity) => round.exchanges.iter().any(|other| is_twin(&other.call.ask)),
        _ => is_collision && theirs.as_ref().is_some_and(shares_all),
    };
    may_be_cached.then(|| Symptom { proof: Proof::Weak, sign: crate::judge::Sign::Cached, ..symptom.clone() })
}

async fn read_alone(lab: &mut Lab, ask: &Arc<Ask>, place: Alone) -> Option<Reading> {
    let round = lab.alone(std::slice::from_ref(ask), place).await;
    lab.oracle.read(&round.exchanges[0])
}

/// A marker that goes missing is judged by its rate, since forgetting it would blind the probe.
fn forget(run: &mut Run<'_>, lab: &mut Lab, probe: usize, keys: &[Key]) {
    let tool = Arc::clone(&lab.probes()[probe].operation);
    for &key in keys {
        let profile = &lab.probes()[probe].profile;
        if profile.role(key) == Some(Role::Echo) {
            continue;
        }
        let is_telling = profile.role(key).is_some();
        if let Some(path) = profile.path(key).filter(|path| is_telling && !path.starts_with("text:/")) {
            run.report
                .note(format!("{} of {} changed by itself during the run, so it was not relied on.", path, tool.name));
        }
        for probe in lab.probes_mut().iter_mut().filter(|probe| probe.operation.name == tool.name) {
            probe.profile.forget(key);
            probe.drifts |= is_telling;
        }
    }
}
