//! What checks count and measure.

use hdrhistogram::Histogram;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Round, stats};
use crate::model::{Ids, Reach, Release, Sessions};
use crate::protocol::{Method, Revision};

/// Crossed rounds out of all rounds. `rate` and `interval` are null where no round ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    pub rounds: u64,
    pub crossed_rounds: u64,
    /// Rounds with a wrong answer that was neither proven nor explained. They raise the interval's upper end.
    #[serde(default)]
    pub suspect_rounds: u64,
    #[serde(default)]
    pub rate: Option<f64>,
    /// The exact two-sided 95% interval.
    #[serde(default)]
    pub interval: Option<[f64; 2]>,
}

/// The rounds of one way to spread callers over sessions, in one protocol revision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Layout {
    pub sessions: Sessions,
    pub protocol: Revision,
    #[serde(flatten)]
    pub crossing: Rate,
    /// Rounds with a fault of any kind.
    #[serde(default)]
    pub failed_rounds: u64,
    /// The same rounds by schedule, since the rate depends on it.
    #[serde(default)]
    pub schedules: Vec<ScheduleRate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleRate {
    pub ids: Ids,
    pub release: Release,
    #[serde(flatten)]
    pub crossing: Rate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ToolUse {
    pub name: String,
    pub used: bool,
    /// How many of its calls went out.
    #[serde(default)]
    pub sent: u64,
    /// How its answers are told apart, or why it was skipped.
    pub reason: String,
    /// Null only in a report that was saved without it.
    #[serde(default)]
    pub reach: Option<Reach>,
    /// One call and its answer, shortened.
    #[serde(default)]
    pub sample: Option<Sample>,
    /// Whether the harness could call it.
    #[serde(default)]
    pub allowed: bool,
    /// Only `tools/call` is a tool; prompts and resources are listed too.
    #[serde(default)]
    pub method: Option<Method>,
    /// It does real work alone, so that its reach is `real` once it has been judged under overlap.
    #[serde(skip)]
    pub works_alone: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub arguments: Value,
    pub answer: String,
}

/// How often `caller` got the answer meant for `owner`. Each is a tool, after its identity if there are any.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MatrixCell {
    pub caller: String,
    pub owner: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub alone: Percentiles,
    pub overlapped: Percentiles,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// One resource of the server's process tree, sampled while sessions came and went.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    /// `memory` (KiB), `descriptors`, `threads` or `children`.
    pub resource: String,
    /// The trend over the second half of the samples.
    pub per_session: f64,
    pub leaking: bool,
    /// Pairs of finished sessions and the amount in use.
    pub samples: Vec<[f64; 2]>,
}

impl Rate {
    pub fn new(crossed_rounds: u64, rounds: u64) -> Self {
        let rate = (rounds > 0).then(|| crossed_rounds as f64 / rounds as f64);
        Self { rounds, crossed_rounds, suspect_rounds: 0, rate, interval: stats::interval(crossed_rounds, rounds) }
    }

    /// The rounds that do not count as clean in a bound.
    pub fn unclean_rounds(self) -> u64 {
        self.crossed_rounds.saturating_add(self.suspect_rounds).min(self.rounds)
    }

    /// The same counts, with their rate and interval.
    pub fn computed(self) -> Self {
        let sure = Self::new(self.crossed_rounds, self.rounds);
        let ends = sure.interval.zip(stats::interval(self.unclean_rounds(), self.rounds));
        Self { suspect_rounds: self.suspect_rounds, interval: ends.map(|([low, _], [_, high])| [low, high]), ..sure }
    }

    /// Counts one round. `rate` and `interval` wait for the report, since they are slow to compute.
    pub fn count(&mut self, crossed: bool) {
        self.rounds += 1;
        self.crossed_rounds += u64::from(crossed);
    }
}

impl Layout {
    pub fn new(sessions: Sessions, protocol: Revision) -> Self {
        Self { sessions, protocol, crossing: Rate::default(), failed_rounds: 0, schedules: Vec::new() }
    }

    pub fn schedule(&mut self, ids: Ids, release: Release) -> &mut Rate {
        let found = self.schedules.binary_search_by_key(&(ids, release), |known| (known.ids, known.release));
        let index = found.unwrap_or_else(|index| {
            self.schedules.insert(index, ScheduleRate { ids, release, crossing: Rate::default() });
            index
        });
        &mut self.schedules[index].crossing
    }
}

/// The durations of answered calls: microseconds, to two digits.
#[derive(Clone, Debug)]
pub struct Latencies {
    alone: Histogram<u64>,
    overlapped: Histogram<u64>,
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = || Histogram::new(2).expect("two digits is a valid precision");
        Self { alone: histogram(), overlapped: histogram() }
    }
}

impl Latencies {
    pub fn add_alone(&mut self, round: &Round) {
        record(&mut self.alone, round);
    }

    pub fn add_overlapped(&mut self, round: &Round) {
        record(&mut self.overlapped, round);
    }

    pub fn merge(&mut self, other: &Self) {
        // Histograms grow to fit any value.
        let _ = (self.alone.add(&other.alone), self.overlapped.add(&other.overlapped));
    }

    /// None unless there are both kinds to compare.
    pub fn summary(&self) -> Option<Latency> {
        let is_measured = !self.alone.is_empty() && !self.overlapped.is_empty();
        is_measured.then(|| Latency { alone: percentiles(&self.alone), overlapped: percentiles(&self.overlapped) })
    }
}

pub fn count_crossing(matrix: &mut Vec<MatrixCell>, caller: &str, owner: &str, count: u64) {
    match matrix.iter_mut().find(|cell| cell.caller == caller && cell.owner == owner) {
        Some(cell) => cell.count += count,
        None => matrix.push(MatrixCell { caller: caller.to_owned(), owner: owner.to_owned(), count }),
    }
}

fn record(histogram: &mut Histogram<u64>, round: &Round) {
    for exchange in round.exchanges.iter().filter(|exchange| exchange.reply.outcome.answer().is_some()) {
        // The histogram grows to fit any value.
        let _ = histogram.record(exchange.latency().as_micros() as u64);
    }
}

fn percentiles(histogram: &Histogram<u64>) -> Percentiles {
    let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
    Percentiles { p50_ms: at(0.5), p90_ms: at(0.9), p99_ms: at(0.99), max_ms: at(1.0) }
}
