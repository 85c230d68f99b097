//! Renderers. Each reads only the report, and treats every string in it as hostile.

mod badge;
mod curl;
pub(crate) mod export;
mod figures;
mod html;
mod junit;
mod markdown;
mod markup;
mod scenario;
mod screen;
mod sheet;
mod terminal;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod toml;
pub(crate) mod wording;

pub(crate) use figures::Plot;
pub(crate) use sheet::Sheet;
pub use terminal::terminal;

use crate::report::{Baseline, Report};
use crate::vocabulary::Verdict;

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

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&screen::without_colour(&terminal(self)))
    }
}
