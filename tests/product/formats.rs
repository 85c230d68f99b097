//! Every format and `report`, through the binary. The samples are in format 1, and must open whole for ever.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, Server, assert_says, printed};

const REPORT: &str = include_str!("../samples/report-1.json");
const BASELINE: &str = include_str!("../samples/baseline-1.json");

fn with_samples() -> Folder {
    let folder = Folder::new();
    folder.write("report.json", REPORT);
    folder.write("baseline.json", BASELINE);
    folder
}

/// Saves the sample as another run of the same target, much later and with nothing found.
fn save_clean_run(folder: &Folder, name: &str) {
    let mut report = folder.json("report.json");
    for layout in report["layouts"].as_array_mut().unwrap() {
        let clean = |rate: &mut Value| (rate["crossed_rounds"], rate["rate"]) = (json!(0), json!(0.0));
        layout["schedules"].as_array_mut().unwrap().iter_mut().for_each(clean);
        clean(layout);
    }
    (report["findings"], report["verdict"]) = (json!([]), json!("pass"));
    report["started"] = json!("2099-01-01T00:00:00Z");
    folder.write(name, report.to_string());
}

#[track_caller]
fn assert_keeps(saved: &Value, written: &Value, pointer: &str) {
    match saved {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| assert_keeps(value, &written[name], &format!("{pointer}/{name}")));
        }
        Value::Array(items) => (0..items.len()).for_each(|at| assert_keeps(&items[at], &written[at], pointer)),
        // Parsing may move a fraction's last digit.
        Value::Number(number) if number.is_f64() => {
            let kept = written.as_f64().is_some_and(|now| (now - number.as_f64().unwrap()).abs() < 1e-9);
            assert!(kept, "{pointer}: {saved} became {written}");
        }
        _ => assert_eq!(saved, written, "{pointer}"),
    }
}

#[test]
fn format_1_opens_whole_and_fits_the_published_schema() {
    let folder = with_samples();
    folder.expect(1, "report report.json --show-data --json again.json --write-baseline again-baseline.json");
    assert_keeps(&folder.json("report.json"), &folder.json("again.json"), "");
    assert_keeps(&folder.json("baseline.json"), &folder.json("again-baseline.json"), "");
    let schema = serde_json::from_str(include_str!("../../docs/report.schema.json")).unwrap();
    jsonschema::validate(&schema, &folder.json("report.json")).unwrap();
}

#[test]
fn every_format_tells_of_the_fault() {
    let folder = with_samples();
    let screen = folder.expect(1, "report report.json --junit junit --markdown markdown --badge badge");
    assert_says(&screen, &["95% interval", "meant for", "experiments", "likely cause", "reproduce"]);
    assert!(screen.lines().any(|line| line.starts_with("FAIL")) && !screen.contains('\u{1b}'), "{screen}");
    assert_says(&folder.read("junit"), &["<failure", r#"type="crossed-reply""#]);
    assert_says(&folder.read("markdown"), &["mcp-crosstalk: fail", "| separate |", "**Fix:**"]);
    assert_says(&folder.read("badge"), &["% crossed</text>"]);
}

#[test]
fn gates_give_a_saved_report_its_verdict_again() {
    let folder = with_samples();
    folder.expect(0, "report report.json --baseline baseline.json --json gated.json --junit junit");
    assert_eq!(folder.json("gated.json")["findings"][0]["accepted"], true);
    assert_says(&folder.read("junit"), &[r#"failures="0" errors="0""#]);
    assert_says(&folder.expect(1, "report report.json --max-rate 1%"), &["more than 1.0%"]);
    save_clean_run(&folder, "clean.json");
    assert_says(&folder.expect(1, "report clean.json --baseline baseline.json"), &["no longer shows"]);
    assert_says(&folder.expect(3, "report clean.json --assure 0.01%"), &["merge more runs"]);
}

#[test]
fn runs_are_merged_compared_and_plotted() {
    let folder = with_samples();
    save_clean_run(&folder, "clean.json");
    let screen = folder.expect(0, "report --trend . --html trend.html");
    assert_says(&screen, &["report.json", "the newest of 2 runs", "baseline.json is not"]);
    assert_eq!(folder.read("trend.html").matches(r#"class="whisker""#).count(), 2);

    assert_says(&folder.expect(0, "report clean.json --compare report.json"), &["better in", "gone"]);
    assert_says(&folder.expect(1, "report report.json --compare clean.json --markdown -"), &["| worse |", "appeared"]);

    folder.expect(1, "report report.json clean.json --json all.json");
    let [one, all] = ["report.json", "all.json"].map(|name| folder.json(name)["layouts"][0].clone());
    assert_eq!(all["rounds"], 2 * one["rounds"].as_u64().unwrap());
    assert_eq!(all["crossed_rounds"], one["crossed_rounds"]);
}

#[test]
fn a_wrong_file_or_path_exits_2_and_harms_no_output() {
    let folder = with_samples();
    folder.write("cut.json", &REPORT.as_bytes()[..100]);
    folder.write("newer.json", r#"{"format": 2}"#);
    folder.write("kept", "earlier");
    let mistakes = [
        ("cut.json", "is truncated"),
        ("newer.json", "upgrade"),
        ("report.json report.json", "given twice"),
        ("report.json --baseline report.json", "not an mcp-crosstalk baseline"),
        ("report.json --junit missing/junit.xml", "folder does not exist"),
        ("--trend missing", "cannot read the folder"),
    ];
    for (arguments, reason) in mistakes {
        assert_says(&folder.expect(2, &format!("report {arguments} --html kept")), &[reason]);
    }
    assert_eq!(folder.read("kept"), "earlier");
}

#[test]
fn a_reader_that_leaves_early_changes_no_verdict() {
    let folder = with_samples();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = folder.command("report report.json --json -").stdout(writer).output();
    assert_eq!(output.unwrap().status.code(), Some(1));
}

#[test]
fn the_curl_script_shows_the_fault_and_then_its_fix() {
    for (twin, path) in [("shared-slots", "/mcp"), ("shared-arguments", "/sse"), ("shared-arguments-modern", "/mcp")] {
        let folder = with_samples();
        let (faulty, fixed) = (Server::twin(twin), Server::twin(&format!("{twin} --fixed")));
        folder.expect(
            1,
            &format!("run {} --sessions separate --timeout 1s --curl script.sh", faulty.url().replace("/mcp", path)),
        );
        let run = |url: Option<String>, rounds: &str, timeout: &str| {
            let mut shell = Command::new("sh");
            shell.arg(folder.path("script.sh")).args(url).envs([("ROUNDS", rounds), ("TIMEOUT", timeout)]);
            shell.output().unwrap()
        };
        // One round at a time, since a busy machine can keep a round's calls apart.
        let crossed = (0..60).map(|_| run(None, "1", "1")).find(|output| output.status.code() == Some(1));
        assert_says(&printed(&crossed.expect(twin)), &["CROSSED: it got the answer to call"]);
        let clean = run(Some(fixed.url().replace("/mcp", path)), "2", "20");
        assert!(clean.status.success() && printed(&clean).contains("parcel"), "{twin}: {}", printed(&clean));
    }
}

#[test]
fn an_exported_scenario_finds_the_fault_again() {
    let (folder, twin) = (with_samples(), Server::twin("shared-arguments"));
    folder.expect(1, &format!("run {} --export-scenario fault.toml", twin.url()));
    folder.expect(1, "run --scenario fault.toml --json again.json");
    assert_eq!(folder.json("again.json")["findings"][0]["kind"], "crossed-reply");
}

fn chromium() -> Option<PathBuf> {
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH")?).collect();
    folders.iter().flat_map(|folder| names.map(|name| folder.join(name))).find(|path| path.is_file())
}

#[test]
fn the_page_draws_in_a_browser_and_fits_a_phone() {
    // The page allows no script, so another page measures it through a frame.
    const MEASURE: &str = r#"<iframe src="page.html" width="360" onload="
        const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
        all('details').forEach(details => details.open = true);
        const drawn = query => all(query).some(shape => shape.getBoundingClientRect().right > 0);
        document.body.textContent = 'MEASURED' + JSON.stringify({
            first: all('h1, h2')[0].textContent,
            drawn: ['.whisker', '.matrix .some', '.call.wronged', '.arrow.described'].every(drawn),
            fits: page.documentElement.scrollWidth === page.documentElement.clientWidth,
            active: all('script, img, link, iframe, [onerror], [onload]').length,
        }) + 'MEASURED'"></iframe>"#;
    let Some(chromium) = chromium() else {
        assert!(env::var_os("CI").is_none(), "Chromium is not on PATH");
        return eprintln!("skipped: Chromium is not on PATH");
    };
    let (folder, twin) = (with_samples(), Server::twin("hostile-text"));
    folder.write("measure.html", MEASURE);
    for line in ["report report.json".to_owned(), format!("run {}", twin.url())] {
        folder.expect(1, &format!("{line} --html page.html"));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom";
        let mut browser = Command::new(&chromium);
        browser.args(flags.split_whitespace()).args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        browser.arg(format!("--user-data-dir={}", folder.path("profile").display()));
        let shown = printed(&browser.arg(folder.path("measure.html")).output().unwrap());
        let measured = shown.split("MEASURED").nth(1).and_then(|text| serde_json::from_str::<Value>(text).ok());
        assert_eq!(measured, Some(json!({"first": "fail", "drawn": true, "fits": true, "active": 0})), "{shown}");
    }
}
