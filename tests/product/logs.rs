//! `--trace`, `--server-log`, and the server's output in a finding.

use serde_json::Value;

use crate::support::{Folder, ROOT, TWIN, assert_says, example};

const URL: &str = "'http://127.0.0.1:${PORT}/mcp'";

fn events(folder: &Folder) -> Vec<Value> {
    folder.read("trace.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn count(events: &[Value], event: &str, purpose: &str) -> usize {
    events.iter().filter(|one| one["event"] == event && one["purpose"] == purpose).count()
}

#[test]
fn the_trace_has_every_call_from_the_handshake_on_and_only_documented_fields() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/logs.md")).unwrap();
    for target in [format!("{URL} -- {} echo", *TWIN), format!("-- {} echo --stdio", *TWIN)] {
        let folder = Folder::new();
        let report = folder
            .report(0, &format!("run --trace trace.jsonl --check crossing --sessions shared --rounds 5 {target}"));
        let events = events(&folder);
        assert_eq!(events.iter().find(|one| one["event"] == "sent").unwrap()["message"]["method"], "initialize");
        let is_call = |one: &&Value| one["purpose"] == "trial" && one["message"]["method"] == "tools/call";
        assert_eq!(events.iter().filter(is_call).count(), report["calls"]);
        assert!(
            count(&events, "received", "trial") >= 40
                && count(&events, "call-ended", "trial") >= 40
                && count(&events, "sent", "calibration") > 0
        );
        assert!(events.is_sorted_by_key(|one| one["at_ms"].as_f64()));
        for event in &events {
            let names = event.as_object().unwrap().keys().map(String::as_str).chain(event["event"].as_str());
            names.for_each(|name| assert!(page.contains(&format!("`{name}`")), "docs/logs.md lacks {name}"));
        }
    }
}

#[test]
fn a_clients_run_has_a_trace_too() {
    let folder = Folder::new();
    folder.expect(
        0,
        &format!("client --trace trace.jsonl --rounds 1 --protocol 2025-11-25 -- {}", example("rmcp_client")),
    );
    let events = events(&folder);
    assert_eq!(events.iter().find(|one| one["event"] == "received").unwrap()["message"]["method"], "initialize");
    assert!(count(&events, "sent", "trial") >= 8);
}

#[test]
fn the_server_log_spans_restarts_and_no_log_holds_a_credential() {
    let folder = Folder::new().env("API_TOKEN", "hunter2222");
    let command = format!("sh -c 'echo started $$ with $API_TOKEN; echo warned >&2; exec {} echo'", *TWIN);
    let flags =
        "--trace trace.jsonl --server-log server.log --check cold-start --header 'Authorization: Bearer ${API_TOKEN}'";
    folder.expect(0, &format!("run {URL} {flags} -- {command}"));
    let (log, trace) = (folder.read("server.log"), folder.read("trace.jsonl"));
    let starts = events(&folder).iter().filter(|one| one["event"] == "process-started").count();
    assert!(starts > 2);
    assert_eq!([log.matches("with [redacted]").count(), log.matches("warned").count()], [starts; 2]);
    assert!(trace.contains("[redacted]") && !trace.contains("hunter2222"));
}

#[test]
fn a_finding_shows_what_the_server_printed_around_its_round() {
    let folder = Folder::new().env("API_TOKEN", "hunter2222");
    let line = format!("run --rounds 40 --html out.html --markdown out.md -- {} logs-its-failures --stdio", *TWIN);
    let screen = folder.expect(1, &line);
    for text in [screen, folder.read("out.html"), folder.read("out.md")] {
        assert_says(&text, &["CursorBusy: token [redacted]"]);
        assert!(!text.contains("hunter2222"));
    }
}

#[test]
fn a_log_that_cannot_be_written_is_refused_before_anything_starts() {
    for (flags, cause) in [
        ("--trace no/trace.jsonl", "its folder does not exist"),
        ("--server-log .", "names a folder"),
        ("--trace same --server-log same", "one file"),
        ("--trace same --json same", "two outputs"),
    ] {
        let folder = Folder::new();
        assert_says(&folder.expect(2, &format!("run {flags} -- touch started")), &[cause]);
        assert!(!folder.path("started").exists());
    }
    assert_says(&Folder::new().expect(2, "run http://127.0.0.1:9 --server-log log"), &["needs a command"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_that_does_not_cost_the_report() {
    let folder = Folder::new();
    let line = format!("run --trace /dev/full --check crossing --rounds 2 -- {} echo --stdio", *TWIN);
    assert_eq!(folder.report(2, &line)["verdict"], "pass");
}

#[test]
fn the_scenarios_of_a_folder_can_share_a_log() {
    let folder = Folder::new();
    for name in ["a", "b"] {
        let server = format!("server.command = ['sh', '-c', 'echo {name} >&2; exec {} echo --stdio']", *TWIN);
        folder.write(
            &format!("all/{name}.toml"),
            format!("rounds = 1\ncheck = 'crossing'\nserver_log = '../log'\n{server}"),
        );
    }
    folder.expect(0, "run --scenario all");
    assert!(folder.read("log").starts_with("a\n") && folder.read("log").ends_with("b\n"));
}
