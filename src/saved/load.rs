//! Reads reports and baselines back, and refuses anything else with the reason.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::report::{Baseline, Doubt, FORMAT, Report};
use crate::scenario::read_text;
use crate::vocabulary::Verdict;

/// No run counts this far, and sums of such counts cannot overflow.
const LARGEST_COUNT: u64 = 1 << 44;

pub fn load(path: &Path) -> Result<Report> {
    let help = "write one with `mcp-crosstalk run --json FILE`";
    let mut report: Report = read(path, "report", FORMAT, help, |json| json.get("verdict").is_some())?;
    if !counts_add_up(&report) {
        return Err(Error::new(format!("{} holds counts that no run could give", path.display())).help(help));
    }
    keep_inconclusive(&mut report);
    Ok(report)
}

pub fn load_baseline(path: &Path) -> Result<Baseline> {
    let help = "write one with --write-baseline FILE";
    read(path, "baseline", Baseline::FORMAT, help, |json| json.get("verdict").is_none())
}

/// The JSON Schema of a report.
pub fn report_schema() -> Value {
    schemars::schema_for!(Report).to_value()
}

fn read<T: DeserializeOwned>(path: &Path, noun: &str, format: u32, help: &str, fits: fn(&Value) -> bool) -> Result<T> {
    let text = read_text(path)?;
    let refuse = |problem: String| Error::new(format!("{} {problem}", path.display())).help(help);
    let json: Value = serde_json::from_str(&text).map_err(|problem| match () {
        () if text.trim().is_empty() => refuse("is empty".to_owned()),
        () if problem.is_eof() => refuse(format!("is truncated: it ends at line {}, inside its JSON", problem.line())),
        () => refuse(format!("is not a {noun}, nor any JSON: {problem}")),
    })?;
    match json.get("format").and_then(Value::as_u64) {
        Some(newer) if newer > format.into() => {
            let problem = format!("is in format {newer}, and this version reads {noun}s up to format {format}");
            Err(refuse(problem).help("upgrade mcp-crosstalk"))
        }
        Some(1..) if fits(&json) => {
            // From the text again, since only that gives a mistake its line.
            serde_json::from_str(&text).map_err(|problem| refuse(format!("is not a valid {noun}: {problem}")))
        }
        _ => Err(refuse(format!("is not an mcp-crosstalk {noun}"))),
    }
}

fn counts_add_up(report: &Report) -> bool {
    let mut shares = vec![(0, report.calls), (0, report.refused)];
    shares.extend(report.checks.iter().map(|check| (0, check.rounds)));
    shares.extend(report.matrix.iter().map(|cell| (0, cell.count)));
    for layout in &report.layouts {
        let rates = layout.schedules.iter().map(|schedule| schedule.crossing).chain([layout.crossing]);
        shares.extend(rates.map(|rate| (rate.crossed_rounds, rate.rounds)).chain([(0, layout.failed_rounds)]));
    }
    shares.extend(report.findings.iter().flat_map(|finding| [(0, finding.failed_rounds), (0, finding.rounds)]));
    shares.iter().all(|&(hits, all)| hits <= all && all <= LARGEST_COUNT) && report.scenarios.iter().all(counts_add_up)
}

/// Verdicts are given again from doubts, so one that came without its reason must not turn into a pass.
fn keep_inconclusive(report: &mut Report) {
    report.scenarios.iter_mut().for_each(keep_inconclusive);
    if report.verdict == Verdict::Inconclusive && report.doubts.is_empty() && report.scenarios.is_empty() {
        report.doubt(Doubt::new("the saved report is inconclusive and does not say why", "run it again"));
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
