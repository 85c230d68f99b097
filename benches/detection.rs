//! Rounds and seconds to the first finding, beside a plain `asyncio.gather` loop on the official Python client.
//! Run it with `cargo bench --bench detection`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use support::{Folder, ROOT, Server, TWIN, catalog, median, printed};

const RUNS: usize = 15;
/// A run that has found nothing by then counts as a miss.
const GIVE_UP_SECONDS: u32 = 20;

/// Rounds and seconds, or None for a miss.
type Found = Option<(f64, f64)>;

fn crosstalk(url: &str) -> Found {
    let (folder, started) = (Folder::new(), Instant::now());
    let line = format!("run {url} --json out.json --fail-fast --sessions separate --duration {GIVE_UP_SECONDS}s");
    let code = folder.command(&line).output().unwrap().status.code();
    let rounds = folder.json("out.json")["crossing"]["rounds"].as_f64()?;
    (code == Some(1)).then(|| (rounds, started.elapsed().as_secs_f64()))
}

/// Its seconds leave out Python's start and imports.
fn gather(url: &str) -> Found {
    let folder = format!("{ROOT}/servers-under-test/python");
    let mut python = Command::new(format!("{folder}/.venvs/current/bin/python"));
    let output =
        python.arg(format!("{folder}/gather_loop.py")).args([url, &GIVE_UP_SECONDS.to_string()]).output().unwrap();
    let outcome: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", printed(&output)));
    outcome["rounds"].as_f64().zip(outcome["seconds"].as_f64())
}

fn main() {
    catalog::install("current");
    println!("| Fault | Client | Found | Median rounds | Median seconds |\n|---|---|--:|--:|--:|");
    // The server's rate is for each call that meets another, and a round has 8 of those.
    let planted = |of_rounds: f64| 1.0 - (1.0 - of_rounds).powf(1.0 / 8.0);
    for (fault, twin, rate) in [
        ("One tick", "one-tick", 0.0),
        ("1% of rounds", "planted", planted(0.01)),
        ("0.1% of rounds", "planted", planted(0.001)),
    ] {
        let server = Server::start(Command::new(&*TWIN).arg(twin).env("RATE", rate.to_string()));
        for (client, find) in [("mcp-crosstalk", crosstalk as fn(&str) -> Found), ("asyncio.gather", gather)] {
            let runs: Vec<Found> = (0..RUNS).map(|_| find(&server.url())).collect();
            let (mut rounds, mut seconds): (Vec<f64>, Vec<f64>) =
                runs.iter().map(|run| run.unwrap_or((f64::INFINITY, f64::INFINITY))).unzip();
            let figures = match (median(&mut rounds), median(&mut seconds)) {
                (_, f64::INFINITY) => format!("| over {GIVE_UP_SECONDS}"),
                (rounds, seconds) => format!("{rounds} | {seconds:.2}"),
            };
            println!("| {fault} | {client} | {} of {RUNS} | {figures} |", runs.iter().flatten().count());
        }
    }
}
