//! A write race: calls to make together, and reads that show what they did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Captures, Status};
use crate::error::Place;

/// One value throughout a trial, and a new one in the next.
pub const TRIAL: &str = "{{trial}}";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Race {
    pub name: String,
    pub setup: Vec<RaceStep>,
    /// Each caller's calls, in order.
    pub together: Vec<Vec<RaceStep>>,
    pub observe: Vec<RaceStep>,
    pub cleanup: Vec<RaceStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RaceStep {
    pub tool: String,
    pub arguments: Value,
    #[serde(default, skip_serializing_if = "Captures::is_empty")]
    pub capture: Captures,
    /// Where a scenario has its tool, its arguments and its captures.
    #[serde(skip)]
    pub places: [Option<Place>; 3],
}

/// How one race ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RaceRun {
    pub name: String,
    pub status: Status,
    /// The trials in which its calls overlapped.
    pub rounds: u64,
    /// Why it proved nothing, or for a dry run its calls.
    pub detail: String,
}

/// What a failing trial gave, beside what the same calls give in turn.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RaceEvidence {
    /// One line for each serial order: its answers, and then the reads.
    pub in_turn: Vec<String>,
    pub together: String,
    /// The least in which that differs from the nearest order.
    pub difference: String,
}

/// How a tool's line begins if it was to be raced, and was not.
pub const NOT_RACED: &str = "not raced: ";

pub const CHANGED: &str = "data from before the run changed when it was called";

/// What the races did to the server's data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Writes {
    /// Calls of tools that may write, apart from cleaning up.
    pub made: u64,
    /// Things that were created and not deleted again, going by the tools' names.
    pub left_behind: u64,
    /// By the tool that created them, the id of each, or else the text that this run gave it.
    #[serde(default)]
    pub left: BTreeMap<String, BTreeSet<String>>,
    /// The tools that were no longer called, because data from before the run changed.
    #[serde(default)]
    pub changed: Vec<Change>,
}

/// After the first call of `tool`, the tool `read` no longer showed what it had shown before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub tool: String,
    pub read: String,
}

impl Writes {
    pub fn add(&mut self, more: &Self) {
        self.made += more.made;
        self.left_behind += more.left_behind;
        for (tool, ids) in &more.left {
            self.left.entry(tool.clone()).or_default().extend(ids.iter().cloned());
        }
        more.changed.iter().for_each(|change| self.add_change(change.clone()));
    }

    pub fn add_change(&mut self, change: Change) {
        if self.changed.iter().all(|known| known.tool != change.tool) {
            self.changed.push(change);
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "data from before the run changed when {} was called, as {} shows, so it was called no more",
            self.tool, self.read
        )
    }
}

impl Race {
    pub fn steps(&self) -> impl Iterator<Item = &RaceStep> {
        self.setup.iter().chain(self.together.iter().flatten()).chain(&self.observe).chain(&self.cleanup)
    }

    pub fn steps_mut(&mut self) -> impl Iterator<Item = &mut RaceStep> {
        self.setup
            .iter_mut()
            .chain(self.together.iter_mut().flatten())
            .chain(&mut self.observe)
            .chain(&mut self.cleanup)
    }
}

impl RaceStep {
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self { tool: tool.into(), arguments, capture: Captures::new(), places: Default::default() }
    }
}

/// The names of the `{{placeholders}}` in arguments.
pub fn placeholders(arguments: &Value) -> Vec<String> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(\w+)\}\}").unwrap());
    PLACEHOLDER.captures_iter(&arguments.to_string()).map(|found| found[1].to_owned()).collect()
}
