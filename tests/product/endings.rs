//! However a run ends, it leaves a report and no process.

use std::process::{Command, Stdio};

use crate::support::{Folder, Server, TWIN, assert_says, signal, wait_until};

/// A stdio server under a shell, beside a child that has left their process group.
fn with_children(twin: &str) -> String {
    let escapee = "perl -e \"use POSIX; setsid(); sleep 600\" >/dev/null 2>&1 </dev/null";
    format!("sh -c '{escapee} & echo $! $$ >>pids; exec {} {twin} --stdio'", *TWIN)
}

fn assert_all_ended(folder: &Folder) {
    for pid in folder.read("pids").split_whitespace() {
        // One that nothing has reaped yet has ended too.
        let state = || Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        wait_until("every child has ended", || matches!(state().trim_ascii().first(), None | Some(b'Z')));
    }
}

#[test]
fn a_signal_gives_a_partial_report_and_leaves_no_child() {
    for name in ["INT", "TERM"] {
        let folder = Folder::new();
        let line = format!("run --json out.json --duration 10m --protocol 2025-11-25 -- {}", with_children("echo"));
        let mut harness = folder.command(&line).stdout(Stdio::null()).spawn().unwrap();
        // The first process is only greeted; the second gets the rounds.
        wait_until("the rounds' server starts", || {
            folder.path("pids").exists() && folder.read("pids").lines().count() == 2
        });
        assert!(signal(name, harness.id()));
        assert_eq!(harness.wait().unwrap().code(), Some(3));
        assert_eq!(folder.json("out.json")["doubts"][0]["reason"], "the run was interrupted");
        assert_all_ended(&folder);
    }
}

#[test]
fn a_harness_that_is_killed_takes_its_server_along() {
    let folder = Folder::new();
    let line =
        format!("run --trace trace --duration 10m --protocol 2025-11-25 -- {}", with_children("ignores-sigterm"));
    let mut harness = folder.command(&line).stdout(Stdio::null()).spawn().unwrap();
    wait_until("many rounds have run", || {
        folder.path("trace").exists() && folder.read("trace").contains(r#""round":100"#)
    });
    assert!(signal("KILL", harness.id()) && !harness.wait().unwrap().success());
    assert_all_ended(&folder);
}

#[test]
fn under_nohup_a_hangup_does_not_end_the_run() {
    let (folder, server) = (Folder::new(), Server::twin("shared-arguments --fixed"));
    let mut nohup = Command::new("nohup");
    nohup.args([crate::support::BINARY, "run", &server.url(), "--duration", "3s", "--trace"]).arg(folder.path("trace"));
    let mut harness = nohup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("rounds run", || folder.path("trace").exists() && folder.read("trace").contains("trial"));
    assert!(signal("HUP", harness.id()) && harness.wait().unwrap().success());
}

#[test]
fn a_server_that_ignores_sigterm_is_killed_with_its_children() {
    let folder = Folder::new();
    folder.expect(
        0,
        &format!("run --check crossing --rounds 3 --protocol 2025-11-25 -- {}", with_children("ignores-sigterm")),
    );
    assert_all_ended(&folder);
}

#[test]
fn no_request_goes_to_another_origin() {
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    for (twin, cause) in [("redirect-elsewhere", "never followed"), ("remote-ref", "none is ever fetched")] {
        let address = format!("http://{}/there", elsewhere.local_addr().unwrap());
        let server = Server::start(Command::new(&*TWIN).arg(twin).env("ELSEWHERE", address));
        assert_says(&Folder::new().expect(3, &format!("run {} --header 'X-Key: hunter22'", server.url())), &[cause]);
    }
    assert!(elsewhere.accept().is_err());
}

#[test]
fn a_bad_server_cannot_fill_the_memory() {
    let twins = [
        "endless-line",
        "notification-flood",
        "deep-nesting",
        "gzip-bomb",
        "endless-paging",
        "exponential-schema",
        "stderr-flood --stdio",
        "notification-flood --stdio",
    ];
    for twin in twins {
        let (folder, url) = (Folder::new(), if twin.contains("--stdio") { "" } else { "http://127.0.0.1:${PORT}/mcp" });
        let line = format!("run {url} --json out.json --check crossing --rounds 5 --timeout 2s -- {} {twin}", *TWIN);
        let mut harness = folder.command(&line).stdout(Stdio::null()).spawn().unwrap();
        let (pid, mut system, mut peak) = (sysinfo::Pid::from_u32(harness.id()), sysinfo::System::new().unwrap(), 0);
        wait_until("the run ends", || {
            system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
            peak = peak.max(system.process(pid).map_or(0, sysinfo::Process::memory));
            harness.try_wait().unwrap().is_some()
        });
        assert!(peak < 256 << 20, "{twin} took {peak} bytes");
        assert_eq!(folder.json("out.json")["verdict"] == "pass", twin.starts_with("stderr"), "{twin}");
    }
}

#[test]
fn a_client_that_ends_by_itself_leaves_no_orphan() {
    let folder = Folder::new();
    let client = with_children("echo").split("exec").next().unwrap().to_owned() + "sleep 2'";
    folder.expect(3, &format!("client -- {client}"));
    assert_all_ended(&folder);
}
