//! An SVG badge with the crossing rate, or the verdict where a rate would mislead.

use askama::Template;

use super::markup::fill;
use crate::model::{Finding, Verdict};
use crate::report::Report;
use crate::text::percent;

#[derive(Template)]
#[template(path = "badge.svg")]
struct Badge {
    message: String,
    colour: &'static str,
    /// Of the message's half, in pixels.
    width: usize,
}

pub fn render(report: &Report) -> String {
    const RED: &str = "#c5221f";
    const AMBER: &str = "#9a6700";
    let crossed = report.crossing.rate.filter(|&rate| rate > 0.0).map(|rate| format!("{} crossed", percent(rate)));
    let fault = report.findings.iter().find(|finding| finding.is_fault() && !finding.accepted);
    let (message, colour) = match (report.verdict, fault) {
        (Verdict::Fail, Some(fault)) if !fault.kind.is_crossing() => (fault.kind.to_string(), RED),
        (Verdict::Fail, _) => (crossed.unwrap_or_else(|| "fail".to_owned()), RED),
        (Verdict::Inconclusive, _) => ("inconclusive".to_owned(), "#666"),
        (Verdict::Pass, _) if report.findings.iter().any(Finding::is_fault) => {
            (crossed.unwrap_or_else(|| "known faults".to_owned()), AMBER)
        }
        (Verdict::Pass, _) => {
            let bound = report.crossing.interval.map(|[_, high]| format!("pass, < {}", percent(high)));
            (bound.unwrap_or_else(|| "pass".to_owned()), "#1a7f37")
        }
    };
    fill(&Badge { width: message.chars().count() * 13 / 2 + 12, message, colour })
}
