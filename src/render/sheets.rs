//! Comparisons and trends as tables, ready for the terminal, Markdown or HTML.

use super::figures::Plot;
use super::{Sheet, wording};
use crate::model::{Rate, Verdict};
use crate::report::{Change, Comparison, Trend};
use crate::text::count;

impl Comparison {
    pub fn sheet(&self) -> Sheet {
        let cell = |rate: Option<Rate>| match rate {
            Some(rate) => format!("{} ({})", wording::rate(rate.rate), wording::interval(rate.interval)),
            None => "-".to_owned(),
        };
        let rows = self.rates.iter().map(|row| {
            (row.change == Change::Worse, vec![row.label.clone(), row.change.to_string(), cell(row.old), cell(row.new)])
        });
        let mut facts = vec![("old", self.old.clone()), ("new", self.new.clone())];
        facts.extend(self.findings.iter().map(|(fate, finding)| (fate.as_str(), finding.clone())));
        facts.extend(self.caveats.iter().map(|caveat| ("note", caveat.clone())));
        Sheet {
            title: "comparison",
            heading: &["layout", "change", "old rate (95%)", "new rate (95%)"],
            numbers_from: 2,
            rows: rows.collect(),
            plot: None,
            facts,
            verdict: self.verdict,
            headline: self.summary(),
        }
    }
}

impl Trend {
    pub fn sheet(&self) -> Sheet {
        let rows = self.runs.iter().map(|(file, run)| {
            let Rate { crossed_rounds, rounds, rate, interval, .. } = run.crossing;
            let started = run.started.chars().take(16).collect::<String>().replace('T', " ");
            let mut cells = vec![started, file.clone(), run.verdict.to_string()];
            cells.extend([wording::share(crossed_rounds, rounds), wording::rate(rate), wording::interval(interval)]);
            (run.verdict == Verdict::Fail, cells)
        });
        let rates: Vec<(&str, Rate)> = self.runs.iter().map(|(_, run)| (run.started.as_str(), run.crossing)).collect();
        let newest = self.newest();
        let mut facts = vec![("target", wording::title(newest))];
        facts.extend(self.caveats.iter().map(|caveat| ("note", caveat.clone())));
        Sheet {
            title: "trend",
            heading: &["started (UTC)", "file", "verdict", "crossed", "rate", "95% interval"],
            numbers_from: 3,
            rows: rows.collect(),
            plot: Some(Plot::of_rates(&rates)),
            facts,
            verdict: newest.verdict,
            headline: format!("the newest of {}: {}", count(self.runs.len(), "run"), wording::headline(newest)),
        }
    }
}
