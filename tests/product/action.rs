//! The GitHub Action's script, run as a runner would run it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{BINARY, TWIN};

/// A runner's workspace.
struct Job(TempDir);

impl Job {
    fn new() -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(&*TWIN, job.0.path().join("the twin")).unwrap();
        job
    }

    fn step(&self, args: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/action.sh")).current_dir(&self.0);
        bash.envs([("GITHUB_OUTPUT", "outputs"), ("GITHUB_STEP_SUMMARY", "summary")]);
        bash.env("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR")).env("RUNNER_TEMP", self.0.path());
        bash.envs([("CROSSTALK_COMMAND", "run"), ("CROSSTALK_BINARY", BINARY), ("CROSSTALK_REPORTS", "my reports")]);
        bash.env("CROSSTALK_ARGS", args);
        bash
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn output(&self, name: &str) -> String {
        let outputs = self.read("outputs");
        outputs.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().to_owned()
    }
}

#[track_caller]
fn expect(code: i32, step: &mut Command) {
    let output = step.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn a_fault_fails_the_step_and_still_leaves_the_summary_reports_and_outputs() {
    let job = Job::new();
    expect(1, &mut job.step("--check crossing --rounds 20\n-- './the twin' shared-arguments --stdio"));
    let report: serde_json::Value = serde_json::from_str(&job.read("my reports/report.json")).unwrap();
    assert_eq!(job.output("verdict"), "fail");
    assert_eq!(job.output("rate").parse().ok(), report["crossing"]["rate"].as_f64());
    assert!(job.read("summary").contains("crossed-reply"));
    assert_eq!(fs::read_dir(job.output("reports")).unwrap().count(), 5);

    expect(0, job.step("'my reports/report.json' --max-rate 100%").env("CROSSTALK_COMMAND", "report"));
    assert_eq!(job.output("verdict"), "pass");
}

#[test]
fn shell_syntax_in_the_arguments_is_only_text() {
    let job = Job::new();
    expect(3, &mut job.step("-- './the twin' $(touch a) `touch b` ; touch c"));
    assert!(["a", "b", "c"].iter().all(|name| !job.0.path().join(name).exists()));
    assert_eq!((job.output("verdict"), job.output("rate")), ("inconclusive".to_owned(), String::new()));
}

#[test]
fn wrong_arguments_give_no_verdict() {
    for args in ["--no-such-flag", "--help", "'unclosed", " "] {
        let job = Job::new();
        expect(2, &mut job.step(args));
        assert_eq!(job.output("verdict"), "error", "{args}");
        assert!(job.read("summary").contains("error"), "{args}");
    }
}

#[test]
fn without_a_binary_it_installs_its_own_checkout() {
    let job = Job::new();
    // A stand-in for cargo, since a release build takes minutes.
    let cargo = job.0.path().join("cargo");
    let script = r#"#!/bin/sh
[ "$1 $2 $3 $4 $5" = "install --locked --path . --root" ] && [ -f action.yml ] && mkdir -p "$6/bin" && ln -s "$BUILT" "$6/bin/"
"#;
    fs::write(&cargo, script).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", job.0.path().display(), std::env::var("PATH").unwrap());
    let mut step = job.step("--check crossing --rounds 5 -- './the twin' shared-arguments --fixed --stdio");
    expect(0, step.envs([("CROSSTALK_BINARY", ""), ("BUILT", BINARY), ("PATH", &path)]));
    assert_eq!((job.output("verdict"), job.output("rate")), ("pass".to_owned(), "0.0".to_owned()));
}
