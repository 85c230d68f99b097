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
    /// Whether this text is a report that we wrote, in a format that gives a verdict.
    pub fn is_own_report(text: &str) -> bool {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let (first, start) = (text.lines().next().unwrap_or_default(), &text[..text.floor_char_boundary(1000)]);
        // A job summary may have had other steps' text added after ours.
        let is_markdown = first.starts_with("## ") && first.contains(" mcp-crosstalk: ") && !text.contains("\n# ");
        let signs = [
            ("<?xml", r#"<testsuites name="mcp-crosstalk""#),
            ("<!doctype html>", " · mcp-crosstalk</title>"),
            ("<svg", "<title>mcp-crosstalk: "),
        ];
        ["format", "verdict", "crossing", "findings"].iter().all(|key| json.get(key).is_some())
            || is_markdown
            || signs.iter().any(|(opening, sign)| first.starts_with(opening) && start.contains(sign))
    }
    /// An export has to run, and is asked for by name, so it keeps the server's values.
    pub fn needs_data(self) -> bool {
        matches!(self, Self::Curl | Self::Scenario)
    }

    /// The file's text, or the reason why there is nothing to export.
    /// `folder` is where the file goes, since an exported scenario's paths are relative to it.
    pub fn render(self, report: &Report, folder: Option<&std::path::Path>) -> Result<String, String> {
        let is_masked = || {
            report
                .findings
                .iter()
                .flat_map(|finding| &finding.reproduction)
                .next()
                .is_some_and(|first| first.is_masked())
        };
        match self {
            _ if self.needs_data() && is_masked() => {
                Err("the report masks its calls' values; export from `replay`, which finds them again".into())
            }
            Self::Json => Ok(markup::json(report, true) + "\n"),
            Self::Junit => Ok(junit::render(report)),
            Self::Markdown => Ok(markdown::render(report)),
            Self::Html => Ok(html::render(report)),
            Self::Badge => Ok(badge::render(report)),
            Self::Curl => curl::render(report),
            Self::Scenario => scenario::render(report, folder),
            Self::Baseline if report.verdict == Verdict::Inconclusive => {
                Err("an inconclusive run is no baseline".into())
            }
            Self::Baseline => Ok(markup::json(&Baseline::of(report), true) + "\n"),
        }
    }
}
