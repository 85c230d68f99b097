//! One self-contained page, with no script and no request to the network.

use askama::Template;

use super::figures::{Matrix, Plot, Timeline, Whisker, rate_axis};
use super::markup::{fill, rule_link};
use super::wording;
use crate::model::{Experiment, Rate};
use crate::report::Report;
use crate::text::{percent, shorten};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    whole: &'a Report,
}

/// A table's row, with its rate drawn after the cells.
struct RateRow {
    label: String,
    detail: String,
    rate: Rate,
    whisker: Option<Whisker>,
}

/// Rates drawn along one axis.
struct Rates {
    rows: Vec<RateRow>,
    axis: f64,
}

pub fn render(report: &Report) -> String {
    fill(&Page { whole: report })
}

impl Rates {
    fn new(rows: Vec<(String, String, Rate)>) -> Self {
        let axis = rate_axis(rows.iter().map(|row| row.2));
        let row = |(label, detail, rate)| RateRow { label, detail, rate, whisker: Whisker::new(rate, axis) };
        Self { rows: rows.into_iter().map(row).collect(), axis }
    }

    fn of_layouts(report: &Report) -> Self {
        let layouts = report.layouts.iter();
        Self::new(
            layouts.map(|layout| (layout.sessions.to_string(), layout.protocol.to_string(), layout.crossing)).collect(),
        )
    }

    fn of_schedules(report: &Report) -> Self {
        let mut rows = Vec::new();
        for layout in &report.layouts {
            for schedule in &layout.schedules {
                let label = format!("{}, {} ids, {}", layout.sessions, schedule.ids, schedule.release);
                rows.push((label, layout.protocol.to_string(), schedule.crossing));
            }
        }
        Self::new(rows)
    }

    fn of_experiments(experiments: &[Experiment]) -> Self {
        let row =
            |tried: &Experiment| (tried.setting.clone(), String::new(), Rate::new(tried.failed_rounds, tried.rounds));
        Self::new(experiments.iter().map(row).collect())
    }
}
