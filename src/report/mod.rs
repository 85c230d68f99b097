//! The report: everything that a run found, and the only thing that renderers read.
//!
//! Its JSON form is a promise. A field may be added, with a default, but never renamed or removed.

mod finding;
mod gates;
mod reproduction;

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use finding::Finding;
pub(crate) use finding::{CallRecord, Diagnosis, Evidence, Experiment, Rule};
pub(crate) use gates::{Baseline, Gates};
pub(crate) use reproduction::{Reproduction, ReproductionCall, WireLine};

use crate::stats;
use crate::vocabulary::{Ids, Kind, Release, Revision, Sessions, Status, Transport, Verdict};

pub(crate) const FORMAT: u32 = 1;

/// What a run found. `Display` gives the screen that the command line prints.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format.
    pub(crate) format: u32,
    /// Given after gates; it always matches the exit code.
    pub(crate) verdict: Verdict,
    /// The calls that were judged.
    pub(crate) calls: u64,
    /// The crossing rate of the worst layout.
    pub(crate) crossing: Rate,
    pub(crate) layouts: Vec<Layout>,
    /// The gravest first; one for each check and kind.
    pub(crate) findings: Vec<Finding>,
    /// Why nothing was proven. With no fault, any of these makes the verdict inconclusive.
    #[serde(default)]
    pub(crate) doubts: Vec<Doubt>,
    /// Gates that failed the run.
    #[serde(default)]
    pub(crate) failed_gates: Vec<String>,
    #[serde(default)]
    pub(crate) checks: Vec<CheckRun>,
    #[serde(default)]
    pub(crate) tools: Vec<ToolUse>,
    #[serde(default)]
    pub(crate) notes: Vec<String>,
    /// Calls refused with 429, 503 or the like; they are not judged.
    #[serde(default)]
    pub(crate) refused: u64,
    /// Who got whose answer, over all rounds.
    #[serde(default)]
    pub(crate) matrix: Vec<MatrixCell>,
    #[serde(default)]
    pub(crate) latency: Option<Latency>,
    /// What the leak check sampled.
    #[serde(default)]
    pub(crate) growth: Vec<Growth>,
    #[serde(default)]
    pub(crate) target: Subject,
    /// The scenario's name, if it came from a file.
    #[serde(default)]
    pub(crate) scenario: Option<String>,
    /// The gates that the verdict was given under.
    #[serde(default)]
    pub(crate) gates: Gates,
    /// Calls in each round.
    #[serde(default)]
    pub(crate) batch: usize,
    #[serde(default)]
    pub(crate) seed: u64,
    /// RFC 3339, in UTC.
    #[serde(default)]
    pub(crate) started: String,
    #[serde(default)]
    pub(crate) seconds: f64,
    /// The version of mcp-crosstalk that ran.
    #[serde(default)]
    pub(crate) version: String,
    /// For a folder of scenarios, each one's own report; the fields above then sum them up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) scenarios: Vec<Report>,
}

/// Crossed rounds out of all rounds. `rate` and `interval` are null where no round ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Rate {
    pub rounds: u64,
    pub crossed_rounds: u64,
    #[serde(default)]
    pub rate: Option<f64>,
    /// The exact two-sided 95% interval.
    #[serde(default)]
    pub interval: Option<[f64; 2]>,
}

/// The rounds of one way to spread callers over sessions, in one protocol revision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Layout {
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
pub(crate) struct ScheduleRate {
    pub ids: Ids,
    pub release: Release,
    #[serde(flatten)]
    pub crossing: Rate,
}

/// A reason why nothing was proven, and what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Doubt {
    pub reason: String,
    pub next: String,
    /// The last lines that a started command printed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CheckRun {
    pub name: String,
    pub status: Status,
    pub rounds: u64,
    /// What it covered, or why it did not run.
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ToolUse {
    pub name: String,
    pub used: bool,
    /// How its answers are told apart, or why it was skipped.
    pub reason: String,
}

/// How often `caller` got the answer meant for `owner`. Each is a tool, after its identity if there are any.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct MatrixCell {
    pub caller: String,
    pub owner: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Latency {
    pub alone: Percentiles,
    pub overlapped: Percentiles,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Percentiles {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// One resource of the server's process tree, sampled while sessions came and went.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Growth {
    /// `memory` (KiB), `descriptors`, `threads` or `children`.
    pub resource: String,
    /// The trend over the second half of the samples.
    pub per_session: f64,
    pub leaking: bool,
    /// Pairs of finished sessions and the amount in use.
    pub samples: Vec<[f64; 2]>,
}

/// What was tested. Credentials are never kept, only the names of their headers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Subject {
    /// True when `command` is a client under test.
    pub client: bool,
    pub urls: Vec<String>,
    pub command: Vec<String>,
    /// The folder that the command ran in, if it was not the current one.
    pub cwd: Option<std::path::PathBuf>,
    pub transport: Option<Transport>,
    /// The name and version that it gave for itself.
    pub software: Option<String>,
    pub headers: Vec<String>,
    pub identities: Vec<String>,
}

impl Rate {
    pub fn new(crossed_rounds: u64, rounds: u64) -> Self {
        let rate = (rounds > 0).then(|| crossed_rounds as f64 / rounds as f64);
        Self { rounds, crossed_rounds, rate, interval: stats::interval(crossed_rounds, rounds) }
    }

    /// Counts one round. `rate` and `interval` wait for [`Report::conclude`], since they are slow to compute.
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

impl Doubt {
    pub fn new(reason: impl Into<String>, next: impl Into<String>) -> Self {
        Self { reason: reason.into(), next: next.into(), output: Vec::new() }
    }
}

impl Subject {
    /// The URLs, or else the command line.
    pub fn label(&self) -> String {
        if self.urls.is_empty() { crate::text::shell_line(&self.command) } else { self.urls.join(" ") }
    }
}

impl Report {
    /// The verdict, given after gates.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Faults and warnings, the gravest first.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// How many calls were judged.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The share of rounds with a crossed answer in the worst layout, if any round ran.
    pub fn crossing_rate(&self) -> Option<f64> {
        self.crossing.rate
    }

    /// The report as `--json` writes it.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("a report holds only JSON data")
    }

    /// Ends a test unless the verdict is a pass.
    ///
    /// # Panics
    /// With the rate and the evidence, if the run failed or was inconclusive.
    #[track_caller]
    pub fn assert_pass(&self) {
        assert!(self.verdict == Verdict::Pass, "\n{self}");
    }

    pub(crate) fn new(target: Subject) -> Self {
        Self {
            format: FORMAT,
            verdict: Verdict::Inconclusive,
            calls: 0,
            crossing: Rate::default(),
            layouts: Vec::new(),
            findings: Vec::new(),
            doubts: Vec::new(),
            failed_gates: Vec::new(),
            checks: Vec::new(),
            tools: Vec::new(),
            notes: Vec::new(),
            refused: 0,
            matrix: Vec::new(),
            latency: None,
            growth: Vec::new(),
            target,
            scenario: None,
            gates: Gates::default(),
            batch: 0,
            seed: 0,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            seconds: 0.0,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            scenarios: Vec::new(),
        }
    }

    /// One report for a folder: it fails if any scenario does, and passes only if all do.
    pub(crate) fn of_scenarios(scenarios: Vec<Self>) -> Self {
        let mut all = Self::new(Subject::default());
        for part in &scenarios {
            all.calls += part.calls;
            all.refused += part.refused;
            all.seconds += part.seconds;
            all.started = all.started.min(part.started.clone());
            all.layouts.extend(part.layouts.iter().cloned());
            all.findings.extend(part.findings.iter().cloned());
        }
        let any = |verdict| scenarios.iter().any(|part| part.verdict == verdict);
        all.verdict = [Verdict::Fail, Verdict::Inconclusive].into_iter().find(|&bad| any(bad)).unwrap_or(Verdict::Pass);
        all.scenarios = scenarios;
        all.compute_rates();
        all
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.notes.len() < 40 && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(crate) fn doubt(&mut self, doubt: Doubt) {
        if self.doubts.len() < 10 && self.doubts.iter().all(|known| known.next != doubt.next) {
            self.doubts.push(doubt);
        }
    }

    pub(crate) fn finding_mut(&mut self, check: &str, kind: Kind) -> Option<&mut Finding> {
        self.findings.iter_mut().find(|finding| finding.kind == kind && finding.check == check)
    }

    /// Whether the run has already failed, so that it may be cut short. A fault that a gate may allow does not count.
    pub(crate) fn has_fault(&self) -> bool {
        self.findings.iter().any(|finding| finding.is_fault() && !self.gates.accept(finding, &self.scenario, 0.0))
    }

    pub(crate) fn count_crossing(&mut self, caller: &str, owner: &str, count: u64) {
        match self.matrix.iter_mut().find(|cell| cell.caller == caller && cell.owner == owner) {
            Some(cell) => cell.count += count,
            None => self.matrix.push(MatrixCell { caller: caller.to_owned(), owner: owner.to_owned(), count }),
        }
    }

    /// Computes the rates from the counts, applies `self.gates` and gives the verdict. It can be run again.
    pub(crate) fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| finding.kind);
        self.compute_rates();
        gates::give_verdict(self);
    }

    fn compute_rates(&mut self) {
        let compute = |rate: &mut Rate| *rate = Rate::new(rate.crossed_rounds, rate.rounds);
        for layout in &mut self.layouts {
            compute(&mut layout.crossing);
            layout.schedules.iter_mut().for_each(|schedule| compute(&mut schedule.crossing));
        }
        for finding in &mut self.findings {
            let Rate { rate, interval, .. } = Rate::new(finding.failed_rounds, finding.rounds);
            (finding.rate, finding.interval) = (rate, interval);
        }
        // Among clean layouts the worst is the one with the fewest rounds, whose bound is the loosest.
        let badness = |rate: &Rate| (rate.rate, rate.interval.map(|[_, high]| high));
        let rates = self.layouts.iter().map(|layout| layout.crossing);
        self.crossing = rates.reduce(|a, b| if badness(&b) > badness(&a) { b } else { a }).unwrap_or_default();
    }
}
