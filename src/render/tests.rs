//! What holds across formats: hostile text stays inert, and nothing unproven looks green.

use rand::prelude::*;
use serde_json::{Value, json};

use super::screen::without_colour;
use super::{Format, terminal};
use crate::model::{InconclusiveReason, Rate, ReasonKind};
use crate::protocol::{Revision, TransportKind};
use crate::report::{Report, Subject, sample};
use crate::text::printable;

const HOSTILE: [&str; 24] = [
    "<evil onload=x>",
    "</style></title></pre><evil>",
    "\" evil=\"",
    "]]>",
    "&evil;",
    "javascript:evil()",
    "[evil](http://evil.invalid)",
    "@evil",
    "\n```\n# evil\n",
    "```",
    "|",
    "\u{1b}[2J\u{1b}]0;evil\u{7}",
    "\0",
    "\r\u{7f}\u{9b}\u{202e}\u{ffff}",
    "'; touch evil; '",
    "\"; touch evil; \"",
    "$(touch evil)",
    "`touch evil`",
    "\ntouch evil\n",
    "${evil}",
    "\\",
    "{{marker}}",
    "é",
    " ",
];

/// The sample with every part filled in, and hostile text in every string that a saved report could hold it in.
fn hostile(seed: u64) -> Report {
    let mut report = sample();
    report.target = Subject { urls: vec![String::new()], command: vec![String::new()], ..report.target };
    (report.target.headers, report.target.identities) = (vec![String::new()], vec![String::new()]);
    report.reasons.push(InconclusiveReason { output: vec![String::new(); 2], ..ReasonKind::Unknown.because("", "") });
    (report.scenario, report.notes, report.failed_gates) = (Some(String::new()), vec!["".into()], vec!["".into()]);
    let finding = &mut report.findings[0];
    finding.output = vec![String::new(); 2];
    let rule = json!({"level": "", "text": "", "url": ""});
    finding.diagnosis.as_mut().unwrap().rule = serde_json::from_value(rule).unwrap();
    let reproduction = finding.reproduction.as_mut().unwrap();
    reproduction.protocol = [Revision::Nov2025, Revision::Jul2026][seed as usize % 2];
    let call = &mut reproduction.calls[0];
    (call.identity, call.expect_text) = (Some(String::new()), vec![String::new()]);
    call.arguments = json!({"text": "", HOSTILE[seed as usize % HOSTILE.len()]: [""]});
    call.mirrored.extend([("Text".into(), "/text".into()), ("$(touch evil)".into(), "/text".into())]);

    let mut json = report.to_json();
    poison(&mut json, &mut StdRng::seed_from_u64(seed));
    let mut report: Report = serde_json::from_value(json).unwrap();
    report.findings[0].check = "crossing".into();
    report
}

fn poison(json: &mut Value, rng: &mut StdRng) {
    let fixed = "verdict kind severity status sessions protocol ids release method fault transport gates mirrored";
    match json {
        Value::String(text) => *text = (0..3).map(|_| *HOSTILE.choose(rng).unwrap()).collect(),
        Value::Array(items) => items.iter_mut().for_each(|item| poison(item, rng)),
        Value::Object(fields) => {
            let free = fields.iter_mut().filter(|(name, _)| !fixed.split(' ').any(|known| known == *name));
            free.for_each(|(_, value)| poison(value, rng));
        }
        _ => {}
    }
}

fn assert_printable(text: &str) {
    text.split('\n').for_each(|line| assert_eq!(line, printable(line)));
}

#[test]
fn hostile_text_drives_no_terminal_and_opens_no_markup() {
    for seed in 0..60 {
        let part = hostile(seed);
        let report = if seed % 3 == 0 { Report::of_scenarios(vec![part]) } else { part };
        let colours = ["\u{1b}[0m", "\u{1b}[1m", "\u{1b}[2m", "\u{1b}[31m", "\u{1b}[32m", "\u{1b}[33m"];
        assert_printable(&colours.iter().fold(terminal(&report), |text, colour| text.replace(colour, "")));
        for format in [Format::Json, Format::Markdown, Format::Curl, Format::Scenario] {
            assert_printable(&format.render(&report, None).unwrap());
        }
        for format in [Format::Html, Format::Junit, Format::Badge] {
            let text = format.render(&report, None).unwrap();
            assert_printable(&text);
            let tags = || text.split('<').map(|rest| rest.split('>').next().unwrap_or_default());
            let outside_values = |tag: &str| tag.split('"').step_by(2).collect::<String>();
            assert!(tags().all(|tag| !outside_values(tag).contains("evil")), "seed {seed}: {text}");
            assert!(tags().all(|tag| !tag.starts_with("a ") || tag.starts_with("a href=\"#")), "seed {seed}");
            assert!(!text.contains("&evil;"), "seed {seed}");
        }
        let mut fence = None;
        let markdown = Format::Markdown.render(&report, None).unwrap();
        for line in markdown.lines() {
            match fence {
                Some(open) => fence = fence.filter(|_| !line.trim_start().starts_with(open)),
                None if line.starts_with("```") => fence = line.strip_suffix("text"),
                None if line.starts_with("Server: ") => {
                    let ticks = line.split(' ').nth(1).unwrap();
                    assert!(ticks.starts_with('`') && line.matches(ticks).count() == 2, "seed {seed}: {line}");
                }
                None => {
                    let live = ["<evil", "[evil]", "://", "@evil", "&evil;", "``"];
                    assert!(live.iter().all(|live| !line.contains(live)), "seed {seed}: {line}");
                }
            }
        }
    }
}

#[test]
fn hostile_text_survives_json_and_toml_unchanged() {
    for report in (0..60).map(hostile) {
        let json: Value = serde_json::from_str(&Format::Json.render(&report, None).unwrap()).unwrap();
        assert_eq!(json["notes"], json!(report.notes));
        let scenario: Value = toml::from_str(&Format::Scenario.render(&report, None).unwrap()).unwrap();
        let call = &report.findings[0].reproduction.as_ref().unwrap().calls[0];
        let escaped = crate::json::map_values(&call.arguments, &|text| text.replace("${", "$${"));
        assert_eq!(scenario["call"][0]["arguments"], escaped);
        assert_eq!(scenario["server"]["url"], report.target.urls[0].replace("${", "$${"));
    }
}

#[cfg(unix)]
#[test]
fn hostile_text_reaches_curl_as_data_and_runs_nothing() {
    // A shell function stands in for curl, so nothing is sent.
    const STAND_IN: &str = r#"curl() { { cat; echo; } >>"body.${from:-}"; printf '"protocolVersion"\033[2J\302\233\n'; }
sleep() { :; }
"#;
    for report in (0..24).map(hostile) {
        let folder = tempfile::tempdir().unwrap();
        let call = &report.findings[0].reproduction.as_ref().unwrap().calls[0];
        let script = STAND_IN.to_owned() + &Format::Curl.render(&report, None).unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script]).current_dir(&folder).env("ROUNDS", "1");
        shell.env(super::export::identity_variable(call.identity.as_ref().unwrap()), "Bearer x");
        let output = shell.env(super::export::header_variable(&report.target.headers[0]), "x").output().unwrap();
        assert!(output.status.success() && !folder.path().join("evil").exists(), "{output:?}\n{script}");
        assert_printable(&String::from_utf8(output.stdout).unwrap());
        let bodies = std::fs::read_to_string(folder.path().join(format!("body.{}", call.session))).unwrap();
        let sent: Value = serde_json::from_str(bodies.lines().last().unwrap()).unwrap();
        let marker = sent["params"]["_meta"]["progressToken"].as_str().unwrap();
        let asked = call.arguments.to_string().replace("{{marker}}", marker);
        assert_eq!(sent["params"]["arguments"], serde_json::from_str::<Value>(&asked).unwrap());
    }
}

#[test]
fn an_inconclusive_run_is_green_in_no_format() {
    let mut report = Report::new(Subject { urls: vec!["http://a.invalid/mcp".into()], ..Subject::default() });
    report.add_reason(InconclusiveReason {
        output: vec!["Error: no such module".into()],
        ..ReasonKind::Unreachable.because("it exited", "start it by hand")
    });
    report.conclude();
    assert!(Format::Junit.render(&report, None).unwrap().contains(r#"errors="1""#));
    assert!(Format::Badge.render(&report, None).unwrap().contains(">inconclusive<"));
    for text in [
        report.to_string(),
        Format::Markdown.render(&report, None).unwrap(),
        Format::Html.render(&report, None).unwrap(),
    ] {
        assert!(["it exited", "no such module", "start it by hand"].iter().all(|part| text.contains(part)), "{text}");
    }
    assert!(report.to_string().lines().last().unwrap().starts_with("INCONCLUSIVE"));
}

#[test]
fn a_clean_run_states_the_bound_that_its_table_shows() {
    let mut report = Report { findings: Vec::new(), ..sample() };
    report.layouts.iter_mut().for_each(|layout| layout.crossing = Rate::new(0, 100));
    report.conclude();
    let screen = without_colour(&terminal(&report));
    assert!(screen.contains("0% to 3.6%") && screen.contains("below 3.6%"), "{screen}");
    assert!(Format::Junit.render(&report, None).unwrap().contains(r#"failures="0" errors="0""#));
    assert!(Format::Curl.render(&report, None).unwrap_err().contains("nothing was found"));
}

#[test]
fn a_stdio_fault_exports_as_a_scenario_but_not_for_curl() {
    let mut report = sample();
    let command = ["serve", "--token=[redacted]"].map(String::from).to_vec();
    report.target = Subject { command, transport: Some(TransportKind::Stdio), ..Subject::default() };
    report.findings[0].reproduction.as_mut().unwrap().calls[0].arguments = json!({"cursor": null});
    assert!(Format::Curl.render(&report, None).unwrap_err().contains("stdio"));
    let scenario: Value = toml::from_str(&Format::Scenario.render(&report, None).unwrap()).unwrap();
    assert_eq!(scenario["server"], json!({"command": ["serve", "--token=${MCP_SECRET_1}"]}));
    assert_eq!(scenario["call"][0]["arguments"], r#"{"cursor":null}"#);
}
