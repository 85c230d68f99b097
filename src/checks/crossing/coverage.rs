//! Which tools have run beside which. Chance alone seldom brings two of many tools together.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::judge::Probe;
use crate::model::{Reach, Round};
use crate::protocol::Method;

/// A pair that has not met after this many rounds that were meant for it is given up.
const MOST_TRIES: u8 = 3;
const MET: u8 = u8::MAX;

pub struct Coverage {
    /// The first probe of each tool that does real work.
    probes: Vec<usize>,
    /// For each probe, its tool's place in that list.
    tool_of: Vec<Option<usize>>,
    /// For each two tools, the tries so far or `MET`. A tool is paired with itself too.
    pairs: Vec<Vec<u8>>,
    open: usize,
}

impl Coverage {
    pub fn new(all: &[Probe]) -> Self {
        let is_real = |probe: &Probe| probe.reach == Reach::Real && probe.operation.method == Method::CallTool;
        let first_of = |probe: &Probe| all.iter().position(|other| is_real(other) && other.is_same_tool(probe));
        let probes: Vec<usize> = (0..all.len()).filter(|&index| first_of(&all[index]) == Some(index)).collect();
        let tool_of = all
            .iter()
            .map(|probe| probes.iter().position(|&first| is_real(probe) && all[first].is_same_tool(probe)))
            .collect();
        Self {
            pairs: vec![vec![0; probes.len()]; probes.len()],
            open: probes.len() * (probes.len() + 1) / 2,
            probes,
            tool_of,
        }
    }

    /// The pairs that are still to be tried.
    pub fn open(&self) -> usize {
        self.open
    }

    pub fn all(&self) -> usize {
        self.probes.len() * (self.probes.len() + 1) / 2
    }

    pub fn never_met(&self) -> usize {
        self.pairs.iter().enumerate().flat_map(|(tool, row)| &row[..=tool]).filter(|&&tries| tries != MET).count()
    }

    /// Up to `size` probes that make as many open pairs as it can find, each tool with itself first. `fits` says
    /// whether a probe may join those before it.
    pub fn next(&mut self, size: usize, fits: impl Fn(&[usize], usize) -> bool) -> Vec<usize> {
        let (mut tools, mut probes): (Vec<usize>, Vec<usize>) = Default::default();
        while self.open > 0 && tools.len() < size {
            let is_open = |a: usize, b: usize| self.pairs[a][b] < MOST_TRIES;
            let gain = |&tool: &usize| {
                let times = tools.iter().filter(|&&chosen| chosen == tool).count();
                let with_itself = is_open(tool, tool) && (times == 1 || (times == 0 && tools.len() + 2 <= size));
                let with_chosen =
                    if times == 0 { tools.iter().filter(|&&chosen| is_open(tool, chosen)).count() } else { 0 };
                let with_rest = (0..self.probes.len())
                    .filter(|&other| {
                        times == 0 && other != tool && is_open(tool, other) && fits(&[], self.probes[other])
                    })
                    .count();
                (usize::from(with_itself) * (times + 1), with_chosen, with_rest)
            };
            let best = (0..self.probes.len())
                .filter(|&tool| fits(&probes, self.probes[tool]))
                .map(|tool| (gain(&tool), Reverse(tool)))
                .max();
            let Some((_, Reverse(tool))) = best.filter(|(gain, _)| *gain != (0, 0, 0)) else { break };
            tools.push(tool);
            probes.push(self.probes[tool]);
        }
        let pairs: BTreeSet<(usize, usize)> = tools
            .iter()
            .enumerate()
            .flat_map(|(place, &a)| tools[..place].iter().map(move |&b| (a.min(b), a.max(b))))
            .collect();
        pairs.into_iter().for_each(|(a, b)| self.set(a, b, self.pairs[a][b].saturating_add(1).min(MOST_TRIES)));
        probes
    }

    /// Counts the pairs in which one of these judged calls overlapped another call.
    pub fn add(&mut self, round: &Round, judged: &[usize]) {
        // A last try may still succeed after its pair has been given up.
        if self.open == 0 && (self.probes.len() < 2 || self.never_met() == 0) {
            return;
        }
        for &index in judged.iter().take(64) {
            let Some(own) = self.tool_of[round.exchanges[index].call.request.probe] else { continue };
            for other in round.overlapping(index) {
                self.tool_of[other.call.request.probe].into_iter().for_each(|other| self.set(own, other, MET));
            }
        }
    }

    fn set(&mut self, a: usize, b: usize, state: u8) {
        let before = self.pairs[a][b];
        self.open -= usize::from(before < MOST_TRIES && state >= MOST_TRIES);
        (self.pairs[a][b], self.pairs[b][a]) = (before.max(state), before.max(state));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::judge::Source;
    use crate::model::Operation;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..crate::seeded_cases() })]

        #[test]
        fn every_pair_is_planned_within_three_times_the_fewest_possible_rounds(tools in 1..30_usize, size in 2..12_usize) {
            let operation = |name: usize| Arc::new(Operation::new(Method::CallTool, &name.to_string()));
            let probes: Vec<Probe> = (0..tools).map(|name| Probe::new(operation(name), Source::Template(Value::Null))).collect();
            let mut coverage = Coverage::new(&probes);
            for _ in 0..3 * (coverage.all().div_ceil(size * (size - 1) / 2) + 1) {
                let chosen = coverage.next(size, |_, _| true);
                for (place, &a) in chosen.iter().enumerate() {
                    chosen[..place].iter().for_each(|&b| coverage.set(a, b, MET));
                }
            }
            prop_assert_eq!((coverage.open(), coverage.never_met()), (0, 0));
        }
    }
}
