//! Reads reports and baselines back, and refuses anything else with the reason.

use std::path::Path;

use serde_json::Value;

use super::{FORMAT, Report};
use crate::error::{Error, Result};
use crate::model::{ReasonKind, Verdict};
use crate::scenario::read_saved;

/// No run counts this far, and sums of such counts cannot overflow.
const LARGEST_COUNT: u64 = 1 << 44;

pub fn load(path: &Path) -> Result<Report> {
    let help = "write one with `mcp-crosstalk run --json FILE`";
    let mut report: Report = read_saved(path, "report", FORMAT, help, |json| json.get("verdict").is_some())?;
    if !counts_add_up(&report) {
        return Err(Error::new(format!("{} holds counts that no run could give", path.display())).help(help));
    }
    keep_inconclusive(&mut report);
    Ok(report)
}

/// The JSON Schema of a report.
pub fn report_schema() -> Value {
    schemars::schema_for!(Report).to_value()
}

fn counts_add_up(report: &Report) -> bool {
    let mut shares = vec![(0, report.calls), (0, report.refused), (0, report.sent.unwrap_or(0))];
    shares.extend(report.tools.iter().map(|tool| (0, tool.sent)));
    shares.extend([(0, report.writes.made), (0, report.writes.left_behind)]);
    shares.extend(report.checks.iter().map(|check| (0, check.rounds)));
    shares.extend(report.matrix.iter().map(|cell| (0, cell.count)));
    for layout in &report.layouts {
        let rates = layout.schedules.iter().map(|schedule| schedule.crossing).chain([layout.crossing]);
        shares.extend(rates.map(|rate| (rate.crossed_rounds, rate.rounds)).chain([(0, layout.failed_rounds)]));
    }
    shares.extend(report.findings.iter().flat_map(|finding| [(0, finding.failed_rounds), (0, finding.rounds)]));
    shares.iter().all(|&(hits, all)| hits <= all && all <= LARGEST_COUNT) && report.scenarios.iter().all(counts_add_up)
}

/// Verdicts are given again from the reasons, so one that came without any must not turn into a pass.
fn keep_inconclusive(report: &mut Report) {
    report.scenarios.iter_mut().for_each(keep_inconclusive);
    if report.verdict == Verdict::Inconclusive && report.reasons.is_empty() && report.scenarios.is_empty() {
        report.add_reason(
            ReasonKind::Unknown.because("the saved report is inconclusive and does not say why", "run it again"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALLEST: &str = r#"{"format": 1, "verdict": "inconclusive", "calls": 0, "findings": [],
        "crossing": {"rounds": 0, "crossed_rounds": 0},
        "layouts": [{"sessions": "shared", "protocol": "2025-11-25", "rounds": 5, "crossed_rounds": 0}]}"#;

    fn load_bytes(bytes: impl AsRef<[u8]>) -> Result<Report> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        load(file.path())
    }

    #[test]
    fn what_is_not_a_report_is_refused_with_the_reason() {
        let cases = [
            ("", "is empty"),
            (&SMALLEST[..60], "is truncated"),
            ("<html>", "nor any JSON"),
            ("[1]", "is not an mcp-crosstalk report"),
            (r#"{"format": 1, "findings": []}"#, "is not an mcp-crosstalk report"),
            (r#"{"format": 2}"#, "upgrade mcp-crosstalk"),
            (&SMALLEST.replace("shared", "both"), "is not a valid report"),
            (&SMALLEST.replace(r#"5, "crossed_rounds": 0"#, r#"5, "crossed_rounds": 6"#), "no run could give"),
        ];
        for (text, reason) in cases {
            let error = load_bytes(text).unwrap_err().to_string();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    #[test]
    fn a_report_saved_by_a_windows_shell_loads() {
        let marked = format!("\u{feff}{SMALLEST}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(load_bytes(&marked).unwrap().layouts.len(), 1);
        assert_eq!(load_bytes(utf16).unwrap().layouts.len(), 1);
    }

    #[test]
    fn an_inconclusive_report_without_a_reason_stays_inconclusive() {
        let mut report = load_bytes(SMALLEST).unwrap();
        report.conclude();
        assert_eq!(report.verdict, Verdict::Inconclusive);
    }

    #[test]
    fn the_published_schema_is_current() {
        crate::assert_published("docs/report.schema.json", &format!("{:#}\n", report_schema()));
    }
}
