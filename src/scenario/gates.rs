//! The gates that a verdict is given under, and baselines of known findings.

use std::collections::BTreeSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::read_saved;
use crate::error::{Error, Result};
use crate::model::{Check, Finding, Kind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Gates {
    /// Crossings are allowed up to this share of the worst layout's rounds.
    pub max_rate: Option<f64>,
    /// Every schedule of every layout must bound its rate here, at 95%.
    pub assure: Option<f64>,
    /// Warnings fail too.
    pub strict: bool,
    /// Findings that the scenario expects; it fails once one is gone.
    pub expected: Vec<Kind>,
    pub baseline: Option<Baseline>,
    /// The run is inconclusive unless this many tools did real work.
    pub require_tools: Option<RequiredTools>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RequiredTools {
    /// All that were allowed.
    All,
    #[serde(untagged)]
    AtLeast(usize),
}

impl RequiredTools {
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim() {
            "all" => Ok(Self::All),
            number => number.parse().map(Self::AtLeast).map_err(|_| {
                Error::new(format!("`{text}` is not a number of tools")).help("write a whole number, or all")
            }),
        }
    }
}

/// Known findings. A new one fails the run, and so does an entry that no longer shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Baseline {
    pub format: u32,
    pub findings: Vec<Known>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Known {
    /// The scenario's name; without one the entry holds for every run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scenario: Option<String>,
    pub check: String,
    pub kind: Kind,
    /// The tools that it is known in. Without any, as in format 1, it holds for all.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tools: BTreeSet<String>,
    /// The race that it is known in, for `write-race`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<String>,
}

impl Known {
    pub fn is_about(&self, finding: &Finding) -> bool {
        self.kind == finding.kind && self.check == finding.check && (self.race.is_none() || self.race == finding.race)
    }
}

impl Gates {
    /// Whether a gate allows this finding of this scenario, at this crossing rate.
    pub fn accept(&self, finding: &Finding, scenario: &Option<String>, rate: f64) -> bool {
        let is_rated = finding.kind.is_crossing() && finding.check == Check::Crossing.as_str() && !finding.lasting;
        let entries = || self.known(scenario).filter(|known| known.is_about(finding));
        let is_listed = |tool| entries().any(|known| known.tools.is_empty() || known.tools.contains(tool));
        self.expected.contains(&finding.kind)
            || (entries().next().is_some() && finding.tools.iter().all(is_listed))
            || (is_rated && self.max_rate.is_some_and(|limit| rate <= limit))
    }

    pub fn known(&self, scenario: &Option<String>) -> impl Iterator<Item = &Known> {
        let all = self.baseline.iter().flat_map(|baseline| &baseline.findings);
        all.filter(move |known| known.scenario.is_none() || known.scenario == *scenario)
    }

    /// These gates, with any that `other` sets in their place.
    pub fn overridden_by(&self, other: &Self) -> Self {
        Self {
            max_rate: other.max_rate.or(self.max_rate),
            assure: other.assure.or(self.assure),
            require_tools: other.require_tools.or(self.require_tools),
            strict: other.strict || self.strict,
            expected: if other.expected.is_empty() { self.expected.clone() } else { other.expected.clone() },
            baseline: other.baseline.clone().or_else(|| self.baseline.clone()),
        }
    }
}

impl Baseline {
    pub const FORMAT: u32 = 2;

    pub fn load(path: &Path) -> Result<Self> {
        let help = "write one with --write-baseline FILE";
        read_saved(path, "baseline", Self::FORMAT, help, |json| json.get("verdict").is_none())
    }
}
