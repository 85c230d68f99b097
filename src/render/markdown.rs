//! Markdown for a job summary or a pull request: the verdict first, and the small print folded away.

use super::markup::{code, fenced, prose, rule_link, table};
use super::wording;
use crate::model::{Diagnosis, Finding, Verdict};
use crate::report::{CheckRun, Report};

/// Paragraphs, tables and other blocks, each already escaped.
type Blocks = Vec<String>;

pub fn render(report: &Report) -> String {
    let mut blocks = vec![
        format!("## {} mcp-crosstalk: {}", symbol(report.verdict), report.verdict),
        format!("**{}**", prose(&wording::headline(report))),
    ];
    if report.scenarios.is_empty() {
        details(&mut blocks, report);
    } else {
        let row = |part: &Report| {
            vec![wording::title(part), format!("{} {}", symbol(part.verdict), part.verdict), wording::headline(part)]
        };
        blocks.push(table(&["Scenario", "Verdict", "Result"], 3, report.scenarios.iter().map(row)));
        for part in report.scenarios.iter().filter(|part| part.verdict != Verdict::Pass) {
            blocks.push(format!("## {} {}", symbol(part.verdict), prose(&wording::title(part))));
            details(&mut blocks, part);
        }
    }
    blocks.join("\n\n") + "\n"
}

fn symbol(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Inconclusive => "⚠️",
    }
}

fn details(blocks: &mut Blocks, report: &Report) {
    blocks.push(format!("{}: {}", wording::role(report), code(&wording::target(report))));
    blocks.extend(report.failed_gates.iter().map(|gate| format!("**Gate failed:** {}", prose(gate))));
    for (index, finding) in report.findings.iter().enumerate() {
        blocks.push(format!("### {} ({})", finding.kind, wording::standing(finding)));
        blocks.push(format!("{}: {}", prose(&wording::frequency(finding)), prose(&finding.summary)));
        if wording::leading(report) == Some(index) {
            blocks.extend(explanation(finding));
        } else {
            fold(blocks, "Evidence and cause", explanation(finding));
        }
    }
    for reason in &report.reasons {
        blocks.push(format!("**Not proven:** {}", prose(&reason.what)));
        blocks.extend((!reason.output.is_empty()).then(|| fenced(&reason.output)));
        blocks.push(format!("**Next:** {}", prose(&reason.next)));
        blocks.extend(reason.command.as_deref().map(code));
    }
    if !report.layouts.is_empty() {
        let heading = ["Sessions", "Protocol", "Crossed rounds", "Rate", "95% interval"];
        blocks.push(table(&heading, 2, report.layouts.iter().map(wording::layout_cells)));
        blocks.extend(wording::bound(report).map(|bound| prose(&bound)));
    }
    for advice in &report.to_reach_more {
        blocks.push(format!("**To reach more:** {}", prose(&advice.what)));
        blocks.extend(advice.command.as_deref().map(code));
    }
    fold(blocks, "Checks, tools and notes", small_print(report));
}

fn fold(blocks: &mut Blocks, summary: &str, inside: Blocks) {
    if !inside.is_empty() {
        blocks.push(format!("<details><summary>{summary}</summary>"));
        blocks.extend(inside);
        blocks.push("</details>".to_owned());
    }
}

fn explanation(finding: &Finding) -> Blocks {
    let mut blocks = Vec::new();
    if let Some(evidence) = &finding.evidence {
        let lines = [("in", wording::setting(evidence))].into_iter().chain(wording::exchange(evidence));
        blocks.push(fenced(lines.map(|(label, text)| format!("{label:10} {text}"))));
    }
    if !finding.output.is_empty() {
        blocks.extend(["What it printed around that round:".to_owned(), fenced(&finding.output)]);
    }
    blocks.extend(finding.diagnosis.iter().flat_map(|found| diagnosis(finding, found)));
    let reproduction = finding.reproduction.as_ref().map(|round| wording::reproduction(&finding.check, round));
    blocks.extend(reproduction.map(|line| format!("**Smallest reproduction:** {}", prose(&line))));
    blocks
}

fn diagnosis(finding: &Finding, diagnosis: &Diagnosis) -> Blocks {
    let mut blocks = Vec::new();
    if !diagnosis.experiments.is_empty() {
        let rows = diagnosis.experiments.iter().map(wording::experiment_cells);
        blocks.push(table(&["Experiment", "Failed rounds", "Rate"], 1, rows));
    }
    let cause = finding.cause.as_ref().map_or("Cause unknown".to_owned(), |slug| format!("Likely cause: {slug}"));
    blocks.push(format!("**{}.** {}", prose(&cause), prose(&diagnosis.explanation)));
    blocks.extend((!diagnosis.fix.is_empty()).then(|| format!("**Fix:** {}", prose(&diagnosis.fix))));
    blocks.push(match &diagnosis.rule {
        Some(rule) => {
            let source = rule_link(rule).map_or_else(|| prose(&rule.url), |url| format!("[specification]({url})"));
            format!("**Rule ({}):** {} ({source})", prose(&rule.level), prose(&rule.text))
        }
        None => wording::NO_RULE.to_owned(),
    });
    blocks
}

fn small_print(report: &Report) -> Blocks {
    let mut blocks = Vec::new();
    let row = |check: &CheckRun| vec![check.name.clone(), check.status.to_string(), wording::check_outcome(check)];
    let rows: Vec<_> = wording::checks_run(report).map(row).collect();
    blocks.extend((!rows.is_empty()).then(|| table(&["Check", "Status", "Detail"], 3, rows)));
    let facts = wording::facts(report, 20).into_iter().map(|(label, text)| format!("- {label}: {}", prose(&text)));
    blocks.extend(Some(facts.collect::<Vec<_>>().join("\n")).filter(|list| !list.is_empty()));
    blocks
}
