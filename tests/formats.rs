//! Every format and `report`, through the binary. The samples are in format 1, and must open whole for ever.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_mcp-crosstalk");
const REPORT: &str = include_str!("samples/report-1.json");
const BASELINE: &str = include_str!("samples/baseline-1.json");

/// A folder that holds the samples, in which commands run.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.path("report.json"), REPORT).unwrap();
        fs::write(folder.path("baseline.json"), BASELINE).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Saves the sample as another run of the same target, a year later and with nothing found.
    fn save_clean_run(&self, name: &str) {
        let mut report = self.json("report.json");
        for layout in report["layouts"].as_array_mut().unwrap() {
            let clean = |rate: &mut Value| (rate["crossed_rounds"], rate["rate"]) = (json!(0), json!(0.0));
            layout["schedules"].as_array_mut().unwrap().iter_mut().for_each(clean);
            clean(layout);
        }
        (report["findings"], report["verdict"]) = (json!([]), json!("pass"));
        report["started"] = json!("2099-01-01T00:00:00Z");
        fs::write(self.path(name), report.to_string()).unwrap();
    }

    /// Runs the binary, expects an exit code, and gives all that it printed.
    #[track_caller]
    fn expect(&self, code: i32, line: &str) -> String {
        let output = Command::new(BINARY).args(line.split(' ')).current_dir(&self.0).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}\n{}", printed(&output));
        printed(&output)
    }
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// The example server, on a free port until it is dropped.
struct Twin(Child, u16);

impl Twin {
    fn start(arguments: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(Path::new(BINARY).with_file_name("examples").join("twin"));
        let child = command.args(arguments).env("PORT", port.to_string()).stdin(Stdio::null()).spawn();
        let twin = Self(child.expect("run `cargo build --example twin` first"), port);
        let listens = |_| {
            std::thread::sleep(Duration::from_millis(20));
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        };
        assert!((0..1500).any(listens), "the twin never listened");
        twin
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.1)
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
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
    let folder = Folder::new();
    folder.expect(1, "report report.json --json again.json --write-baseline again-baseline.json");
    assert_keeps(&folder.json("report.json"), &folder.json("again.json"), "");
    assert_keeps(&folder.json("baseline.json"), &folder.json("again-baseline.json"), "");
    let schema = serde_json::from_str(include_str!("../docs/report.schema.json")).unwrap();
    jsonschema::validate(&schema, &folder.json("report.json")).unwrap();
}

#[test]
fn every_format_tells_of_the_fault() {
    let folder = Folder::new();
    let screen = folder.expect(1, "report report.json --junit junit --markdown markdown --badge badge");
    assert_holds(&screen, &["95% interval", "meant for", "experiments", "likely cause", "reproduce"]);
    assert!(screen.lines().any(|line| line.starts_with("FAIL")) && !screen.contains('\u{1b}'), "{screen}");
    assert_holds(&folder.read("junit"), &["<failure", r#"type="crossed-reply""#]);
    assert_holds(&folder.read("markdown"), &["mcp-crosstalk: fail", "| separate |", "**Fix:**"]);
    assert_holds(&folder.read("badge"), &["% crossed</text>"]);
}

#[test]
fn gates_give_a_saved_report_its_verdict_again() {
    let folder = Folder::new();
    folder.expect(0, "report report.json --baseline baseline.json --json gated.json --junit junit");
    assert_eq!(folder.json("gated.json")["findings"][0]["accepted"], true);
    assert_holds(&folder.read("junit"), &[r#"failures="0" errors="0""#]);
    assert_holds(&folder.expect(1, "report report.json --max-rate 1%"), &["more than 1.0%"]);
    folder.save_clean_run("clean.json");
    assert_holds(&folder.expect(1, "report clean.json --baseline baseline.json"), &["no longer shows"]);
    assert_holds(&folder.expect(3, "report clean.json --assure 0.01%"), &["merge more runs"]);
}

#[test]
fn runs_are_merged_compared_and_plotted() {
    let folder = Folder::new();
    folder.save_clean_run("clean.json");
    let screen = folder.expect(0, "report --trend . --html trend.html");
    assert_holds(&screen, &["report.json", "the newest of 2 runs", "baseline.json is not"]);
    assert_eq!(folder.read("trend.html").matches(r#"class="whisker""#).count(), 2);

    assert_holds(&folder.expect(0, "report clean.json --compare report.json"), &["better in", "gone"]);
    assert_holds(&folder.expect(1, "report report.json --compare clean.json --markdown -"), &["| worse |", "appeared"]);

    folder.expect(1, "report report.json clean.json --json all.json");
    let [one, all] = ["report.json", "all.json"].map(|name| folder.json(name)["layouts"][0].clone());
    assert_eq!(all["rounds"], 2 * one["rounds"].as_u64().unwrap());
    assert_eq!(all["crossed_rounds"], one["crossed_rounds"]);
}

#[test]
fn a_wrong_file_or_path_exits_2_and_harms_no_output() {
    let folder = Folder::new();
    fs::write(folder.path("cut.json"), &REPORT.as_bytes()[..100]).unwrap();
    fs::write(folder.path("newer.json"), r#"{"format": 2}"#).unwrap();
    fs::write(folder.path("kept"), "earlier").unwrap();
    let mistakes = [
        ("cut.json", "is truncated"),
        ("newer.json", "upgrade"),
        ("report.json report.json", "given twice"),
        ("report.json --baseline report.json", "not an mcp-crosstalk baseline"),
        ("report.json --junit missing/junit.xml", "folder does not exist"),
        ("--trend missing", "cannot read the folder"),
    ];
    for (arguments, reason) in mistakes {
        assert_holds(&folder.expect(2, &format!("report {arguments} --html kept")), &[reason]);
    }
    assert_eq!(folder.read("kept"), "earlier");
}

#[test]
fn a_reader_that_leaves_early_changes_no_verdict() {
    let folder = Folder::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(BINARY);
    let output = command.args(["report", "report.json", "--json", "-"]).current_dir(&folder.0).stdout(writer).output();
    assert_eq!(output.unwrap().status.code(), Some(1));
}

#[cfg(unix)]
#[test]
fn the_curl_script_shows_the_fault_and_then_its_fix() {
    for (twin, path) in [("shared-slots", "/mcp"), ("shared-arguments", "/sse"), ("shared-arguments-modern", "/mcp")] {
        let folder = Folder::new();
        let (faulty, fixed) = (Twin::start(&[twin]), Twin::start(&[twin, "--fixed"]));
        folder.expect(1, &format!("run {} --sessions separate --timeout 1s --curl script.sh", faulty.url(path)));
        let run = |url: Option<String>, rounds: &str, timeout: &str| {
            let mut shell = Command::new("sh");
            shell.arg(folder.path("script.sh")).args(url).envs([("ROUNDS", rounds), ("TIMEOUT", timeout)]);
            shell.output().unwrap()
        };
        // One round at a time, since a busy machine can keep a round's calls apart.
        let crossed = (0..60).map(|_| run(None, "1", "1")).find(|output| output.status.code() == Some(1));
        assert_holds(&printed(&crossed.expect(twin)), &["CROSSED: it got the answer to call"]);
        let clean = run(Some(fixed.url(path)), "2", "20");
        assert!(clean.status.success() && printed(&clean).contains("parcel"), "{twin}: {}", printed(&clean));
    }
}

#[test]
fn an_exported_scenario_finds_the_fault_again() {
    let (folder, twin) = (Folder::new(), Twin::start(&["shared-arguments"]));
    folder.expect(1, &format!("run {} --export-scenario fault.toml", twin.url("/mcp")));
    folder.expect(1, "run --scenario fault.toml --json again.json");
    assert_eq!(folder.json("again.json")["findings"][0]["kind"], "crossed-reply");
}

fn chromium() -> Option<PathBuf> {
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH")?).collect();
    folders.iter().flat_map(|folder| names.map(|name| folder.join(name))).find(|path| path.is_file())
}

#[cfg(unix)]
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
    let (folder, twin) = (Folder::new(), Twin::start(&["hostile-text"]));
    fs::write(folder.path("measure.html"), MEASURE).unwrap();
    for line in ["report report.json".to_owned(), format!("run {}", twin.url("/mcp"))] {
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
