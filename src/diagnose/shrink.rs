//! Delta debugging: from the calls of a failing round to the fewest that still fail.

use super::workload::{Measured, Rerun};
use crate::discover::ServerUnderTest;
use crate::judge::Symptom;

/// Proposes ever smaller sets of calls, by their places. The caller tries each, and records how that went.
pub struct Shrinker {
    /// The call that was wronged and the one most likely to have done it, which are always kept.
    pair: Vec<usize>,
    /// The other calls of the smallest set that has failed.
    others: Vec<usize>,
    /// The next set leaves out `chunk` of those, from `start` on.
    chunk: usize,
    start: usize,
}

impl Shrinker {
    pub fn new(calls: usize, symptom: &Symptom) -> Self {
        let victim = symptom.victim.unwrap_or(0);
        let neighbour = if victim + 1 < calls { victim + 1 } else { victim.saturating_sub(1) };
        let is_of_pair = |place: &usize| *place == victim || *place == symptom.owner.unwrap_or(neighbour);
        let (pair, others): (Vec<_>, Vec<_>) = (0..calls).partition(is_of_pair);
        Self { pair, chunk: others.len(), others, start: 0 }
    }

    pub fn pair(&self) -> &[usize] {
        &self.pair
    }

    /// The set to try, in order. The first is the pair.
    pub fn candidate(&self) -> Option<Vec<usize>> {
        let (before, after) = (&self.others[..self.start], self.others.iter().skip(self.start + self.chunk));
        let mut kept: Vec<usize> = self.pair.iter().chain(before).chain(after).copied().collect();
        kept.sort_unstable();
        (self.chunk > 0).then_some(kept)
    }

    pub fn record(&mut self, has_failed: bool) {
        let end = self.others.len().min(self.start + self.chunk);
        if has_failed {
            self.others.drain(self.start..end);
        } else {
            self.start = end;
        }
        // Leaving all of them out was the first try.
        if self.start == self.others.len() || self.chunk >= self.others.len() {
            (self.chunk, self.start) = (self.chunk.min(self.others.len()) / 2, 0);
        }
    }
}

pub struct Shrunk {
    pub places: Vec<usize>,
    pub measured: Measured,
}

pub async fn shrink(server: &mut ServerUnderTest, rerun: Rerun<'_>, mut shrinker: Shrinker) -> Option<Shrunk> {
    let mut smallest = None;
    while let Some(places) = shrinker.candidate() {
        let measured = rerun.with(server, |plan| Some(plan.only(&places))).await;
        shrinker.record(measured.example.is_some());
        if measured.example.is_some() {
            smallest = Some(Shrunk { places, measured });
        }
    }
    smallest
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::judge::Sign;
    use crate::model::Kind;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_ends_with_the_pair_and_the_calls_that_are_needed(
            (calls, victim, needed) in (1_usize..40).prop_flat_map(|calls| {
                (Just(calls), 0..calls, prop::collection::btree_set(0..calls, 0..=calls.min(3)))
            })
        ) {
            let mut shrinker = Shrinker::new(calls, &Symptom::weak(Kind::OverlapError, Sign::Error, Some(victim), ""));
            let expected: BTreeSet<usize> = needed.iter().chain(shrinker.pair()).copied().collect();
            let (mut smallest, mut tries) = (Vec::from_iter(0..calls), 0);
            while let Some(candidate) = shrinker.candidate() {
                let fails = needed.iter().all(|place| candidate.contains(place));
                shrinker.record(fails);
                (smallest, tries) = (if fails { candidate } else { smallest }, tries + 1);
            }
            prop_assert_eq!(smallest, Vec::from_iter(expected));
            prop_assert!(tries <= 40);
        }
    }
}
