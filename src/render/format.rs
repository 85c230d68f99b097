//! The files that a report can be written as.

use super::{badge, curl, html, junit, markdown, markup, scenario};
use crate::model::Verdict;
use crate::report::Report;
use crate::scenario::Baseline;

/// A file that a report can be written as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Junit,
    Markdown,
    Html,
    Badge,
    Curl,
    Scenario,
    Baseline,
}

impl Format {
    /// The file's text, or the reason why there is nothing to export.
    pub fn render(self, report: &Report) -> Result<String, String> {
        match self {
            Self::Json => Ok(markup::json(report, true) + "\n"),
            Self::Junit => Ok(junit::render(report)),
            Self::Markdown => Ok(markdown::render(report)),
            Self::Html => Ok(html::render(report)),
            Self::Badge => Ok(badge::render(report)),
            Self::Curl => curl::render(report),
            Self::Scenario => scenario::render(report),
            Self::Baseline if report.verdict == Verdict::Inconclusive => {
                Err("an inconclusive run is no baseline".into())
            }
            Self::Baseline => Ok(markup::json(&Baseline::of(report), true) + "\n"),
        }
    }
}
