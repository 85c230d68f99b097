//! Outputs cost the user no file, and none is taken for what it is not.

use crate::support::{Folder, Server, assert_says};

const REPORT: &str = include_str!("../samples/report-1.json");

#[test]
fn an_output_overwrites_no_input_and_no_other_output() {
    let (folder, scenario) = (Folder::new(), "[server]\nurl = 'http://127.0.0.1:1'\nheader_file = 'headers'");
    [("s.toml", scenario), ("r.json", REPORT), ("headers", "A: b")]
        .iter()
        .for_each(|(name, text)| folder.write(name, text));
    std::os::unix::fs::symlink("s.toml", folder.path("link")).unwrap();
    for line in [
        "run --scenario s.toml --json ./s.toml",
        "run --scenario s.toml --trace link",
        "run --scenario s.toml --html headers",
        "replay r.json http://127.0.0.1:1 --json r.json",
        "report r.json --json r.json",
    ] {
        assert_says(&folder.expect(2, line), &["is an input"]);
    }
    assert_says(&folder.expect(2, "report r.json --json same --html ./same"), &["two outputs"]);
    assert_eq!([folder.read("s.toml"), folder.read("r.json"), folder.read("headers")], [scenario, REPORT, "A: b"]);
}

#[test]
fn a_mistake_leaves_no_earlier_report_and_touches_nothing_else() {
    let (folder, outputs) = (Folder::new(), "--json 1 --junit 2 --markdown 3 --html=4 --badge 5");
    folder.write("r.json", REPORT);
    for mistake in ["--no-such-flag", "--timeout never"] {
        folder.expect(1, &format!("report r.json {outputs}"));
        folder.expect(2, &format!("run http://127.0.0.1:1 {mistake} {outputs}"));
        assert!((1..=5).all(|name| !folder.path(&name.to_string()).exists()));
    }
    folder.write("1", r#"{"verdict": "pass"}"#);
    folder.expect(2, &format!("run http://127.0.0.1:1 --timeout never {outputs}"));
    assert!(folder.path("1").exists());
}

#[test]
fn a_failed_write_is_never_a_success() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(Folder::new().command("schema report").stdout(full).output().unwrap().status.code(), Some(2));
}

#[test]
fn a_mistake_in_one_scenario_does_not_lose_the_others() {
    let (folder, server) = (Folder::new(), Server::twin("shared-arguments"));
    let rest = format!("fail_fast = true\n[server]\nurl = '{}'", server.url());
    [("a", "roundz = 1"), ("b", "tool = 'lookop'"), ("c", "")]
        .iter()
        .for_each(|(name, top)| folder.write(&format!("s/{name}.toml"), format!("{top}\n{rest}")));
    let report = folder.report(2, "run --scenario s");
    let verdicts: Vec<_> = report["scenarios"]
        .as_array()
        .unwrap()
        .iter()
        .map(|part| format!("{} {}", part["scenario"], part["verdict"]).replace('"', ""))
        .collect();
    assert_eq!(verdicts, ["c fail", "a inconclusive", "b inconclusive"]);
}
