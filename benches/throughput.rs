//! Calls a second against wrk and mcp-stress, and peak memory. Run it with `cargo bench --bench throughput`.
//!
//! It needs Linux with two cores, taskset, GNU time, wrk and npm. The server has one core and each client in turn
//! the other, with 32 calls at once. Figures are medians of alternating runs.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use support::{BINARY, Folder, Server, TWIN, median, printed};

const RUNS: usize = 7;
const ROUNDS: u64 = 5000;
const BATCH: u64 = 32;
const STRESS: &str = "@mcp-stress/linux-x64";

struct Measured {
    calls_a_second: f64,
    megabytes: f64,
    /// Processor time over elapsed time.
    cores: f64,
}

fn pinned(cores: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", cores, program]);
    command
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|problem| panic!("{command:?}: {problem}"));
    assert!(!output.stdout.is_empty(), "{command:?}: {}", printed(&output));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The whole process, from its start to its end.
fn crosstalk(cores: &str, rounds: u64, sessions: &str, target: &[&str], verdict: &str) -> Measured {
    let (folder, mut command) = (Folder::new(), pinned(cores, "/usr/bin/time"));
    command
        .args(["-f", "%M %U %S", "-o"])
        .arg(folder.path("usage"))
        .args([BINARY, "run", "--json", "-", "--check", "crossing"]);
    command.args(["--sessions", sessions, "--batch", &BATCH.to_string(), "--rounds", &rounds.to_string()]);
    let started = Instant::now();
    let report: Value = serde_json::from_str(&stdout(command.args(target))).unwrap();
    let seconds = started.elapsed().as_secs_f64();
    assert!(report["verdict"] == verdict && report["calls"] == rounds * BATCH, "{report}");
    let usage: Vec<f64> = folder.read("usage").lines().last().unwrap().split(' ').map(|n| n.parse().unwrap()).collect();
    Measured {
        calls_a_second: (rounds * BATCH) as f64 / seconds,
        megabytes: usage[0] / 1024.0,
        cores: (usage[1] + usage[2]) / seconds,
    }
}

fn wrk(url: &str) -> f64 {
    let folder = Folder::new();
    let params =
        json!({"name": "echo", "arguments": {"text": "xt000000000001"}, "_meta": {"progressToken": "crosstalk-1-1"}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    folder.write("call.lua", format!("wrk.method = 'POST'\nwrk.body = '{body}'"));
    let headers = [
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        "MCP-Protocol-Version: 2025-11-25",
    ];
    let mut command = pinned("1", "wrk");
    command.args(["-t1", &format!("-c{BATCH}"), "-d3s", "-s"]).arg(folder.path("call.lua"));
    let text = stdout(command.args(headers.iter().flat_map(|header| ["-H", header])).arg(url));
    assert!(!text.contains("Non-2xx"), "{text}");
    text.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}

fn stress(program: &str, url: &str) -> f64 {
    let mut command = pinned("1", program);
    command.args(["run", "--url", url, "--tool", "echo", "-c", &BATCH.to_string(), "-d", "3", "--json"]);
    let summary: Value = serde_json::from_str(&stdout(&mut command)).unwrap();
    assert_eq!(summary["totalErrors"], 0, "{summary}");
    summary["requestsPerSecond"].as_f64().unwrap()
}

fn main() {
    // `cargo bench` built it with the tests' features, of which tokio's pausable clock slows every call.
    support::build(["--bin", "mcp-crosstalk"]);
    let home = env!("CARGO_TARGET_TMPDIR");
    let installed =
        Command::new("npm").args(["install", "--silent", "--prefix", home, &format!("{STRESS}@0.2.1")]).status();
    assert!(installed.is_ok_and(|status| status.success()), "npm could not install {STRESS}");
    let program = format!("{home}/node_modules/{STRESS}/bin/mcp-stress");
    let [server, crossing] = ["echo", "echo-crossed"].map(|name| Server::start(pinned("0", &TWIN).arg(name)));
    let (url, stdio) = (server.url(), ["--", TWIN.as_str(), "echo", "--stdio"]);

    let folder = Folder::new();
    let certificate = folder.path("certificate.pem");
    let with_tls = Server::start(pinned("0", &TWIN).arg("echo").env("CERTIFICATE", &certificate));
    let https = [&with_tls.url().replace("http:", "https:"), "--ca", certificate.to_str().unwrap()];

    let mut rates: [Vec<f64>; 7] = Default::default();
    for _ in 0..RUNS {
        rates[0].push(wrk(&url));
        rates[1].push(crosstalk("1", ROUNDS, "separate", &[&url], "pass").calls_a_second);
        rates[2].push(stress(&program, &url));
        rates[3].push(wrk(https[0]));
        rates[4].push(crosstalk("1", ROUNDS, "separate", &https, "pass").calls_a_second);
        rates[5].push(crosstalk("1", ROUNDS, "shared", &stdio, "pass").calls_a_second);
        rates[6].push(crosstalk("0,1", ROUNDS, "shared", &stdio, "pass").calls_a_second);
    }
    let ceilings = [0, 3].map(|wrk| median(&mut rates[wrk]));
    let names = [
        "wrk",
        "mcp-crosstalk",
        "mcp-stress 0.2.1",
        "wrk, HTTPS",
        "mcp-crosstalk, HTTPS",
        "mcp-crosstalk, stdio, one core for both",
        "mcp-crosstalk, stdio, two cores",
    ];
    println!("| Client | Calls a second | Range | Of wrk |\n|---|--:|--:|--:|");
    for (name, rates) in names.iter().zip(&mut rates) {
        let (rate, ceiling) = (median(rates), ceilings[usize::from(name.contains("HTTPS"))]);
        let share = if name.contains("stdio") { String::new() } else { format!("{:.2}", rate / ceiling) };
        println!("| {name} | {rate:.0} | {:.0} to {:.0} | {share} |", rates[0], rates[RUNS - 1]);
    }

    println!("\n| Peak memory | {ROUNDS} rounds | {} rounds |\n|---|--:|--:|", 10 * ROUNDS);
    for (name, url, verdict) in
        [("No round fails", &url, "pass"), ("Nearly every round fails", &crossing.url(), "fail")]
    {
        let [short, long] =
            [ROUNDS, 10 * ROUNDS].map(|rounds| crosstalk("1", rounds, "separate", &[url], verdict).megabytes);
        println!("| {name} | {short:.1} MB | {long:.1} MB |");
    }

    let large = Server::start(pinned("0", &TWIN).arg("big-rows"));
    println!("\n| Answers of 10 MB | Peak memory |\n|---|--:|");
    for batch in [8, 32] {
        let (folder, mut command) = (Folder::new(), Command::new("/usr/bin/time"));
        command.args(["-f", "%M", "-o"]).arg(folder.path("usage")).args([BINARY, "run", &large.url(), "--rounds", "3"]);
        assert!(command.args(["--batch", &batch.to_string()]).output().unwrap().status.success());
        println!("| --batch {batch} | {:.0} MB |", folder.read("usage").trim().parse::<f64>().unwrap() / 1024.0);
    }

    // Judging is what moves to a second core, so it is given answers that take some judging.
    let call = format!("echo={}", json!({"text": format!("{{{{marker}}}}{}", " word".repeat(250))}));
    println!("\n| Answers of 250 words | Calls a second | Cores busy in the harness |\n|---|--:|--:|");
    for (name, cores) in [("One core", "1"), ("Both, sharing one with the server", "0,1")] {
        let run = |_| crosstalk(cores, ROUNDS / 5, "separate", &[&url, "--call", &call], "pass");
        let (mut rates, mut busy): (Vec<f64>, Vec<f64>) =
            (0..RUNS).map(run).map(|one| (one.calls_a_second, one.cores)).unzip();
        println!("| {name} | {:.0} | {:.2} |", median(&mut rates), median(&mut busy));
    }
}
