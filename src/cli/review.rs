//! What `report` makes of its files, apart from flags and output.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::render::{Format, Sheet, terminal};
use crate::report::{Report, compare, load, merge, trend};
use crate::scenario::Gates;

pub struct Review {
    /// The merged report or, of a trend, the newest. Its verdict is the command's.
    pub report: Report,
    /// A comparison or a trend, which is shown in the report's place.
    sheet: Option<Sheet>,
}

impl Review {
    /// Merges the reports, and compares the result with `old` if that is given.
    pub fn of_reports(paths: &[PathBuf], old: Option<&Path>, gates: &Gates) -> Result<Self> {
        let report = gated(merge(paths.iter().map(|path| load(path)).collect::<Result<_>>()?)?, gates);
        let sheet = old.map(load).transpose()?.map(|old| compare(&old, &report).sheet());
        Ok(Self { report, sheet })
    }

    pub fn of_trend(folder: &Path, gates: &Gates) -> Result<Self> {
        let mut trend = trend(folder)?;
        let report = gated(trend.newest().clone(), gates);
        if let Some((_, newest)) = trend.runs.last_mut() {
            newest.clone_from(&report);
        }
        Ok(Self { report, sheet: Some(trend.sheet()) })
    }

    /// The screen, with colour codes. `shown` is the report with as much of its data as may be shown.
    pub fn terminal(&self, shown: &Report) -> String {
        self.sheet.as_ref().map_or_else(|| terminal(shown), Sheet::terminal)
    }

    /// As [`Format::render`], but with the comparison or trend in the formats that can show one.
    pub fn render(&self, shown: &Report, format: Format, folder: Option<&Path>) -> Result<String, String> {
        self.sheet.as_ref().and_then(|sheet| sheet.file(format)).map_or_else(|| format.render(shown, folder), Ok)
    }
}

/// Gives the verdict again, with these gates in place of those that the run had.
fn gated(mut report: Report, gates: &Gates) -> Report {
    if *gates == Gates::default() {
        return report;
    }
    if !report.scenarios.is_empty() {
        return Report::of_scenarios(report.scenarios.into_iter().map(|part| gated(part, gates)).collect());
    }
    report.gates = report.gates.overridden_by(gates);
    report.conclude();
    report
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Verdict;
    use crate::report::sample;
    use crate::scenario::Baseline;

    #[test]
    fn a_gate_reaches_every_scenario_of_a_folder() {
        let folder = Report::of_scenarios(vec![sample(), sample()]);
        let gates = Gates { baseline: Some(Baseline::of(&folder)), ..Gates::default() };
        assert_eq!((folder.verdict, gated(folder, &gates).verdict), (Verdict::Fail, Verdict::Pass));
    }
}
