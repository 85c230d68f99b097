//! One start of the client: give it waves of calls, hold each wave, let it go in a chosen order, and read what it prints.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::process::ChildStdout;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::stage::{Seen, Stage};
use super::{http, relay};
use crate::limits;
use crate::marker::{Marker, Markers};
use crate::process::Process;
use crate::report::Doubt;
use crate::scenario::Scenario;
use crate::vocabulary::{Revision, Transport};
use crate::wire::{Endings, Lines};

/// Until the client's first message; imports alone can take 20 seconds.
const STARTUP: Duration = Duration::from_secs(60);
/// A wave that has stopped growing for this long is let go as it is. Well under any usual client timeout.
const QUIET: Duration = Duration::from_millis(1500);
/// The same, once the client has shown that it does not send a whole wave at once.
const SHORT_QUIET: Duration = Duration::from_millis(300);
/// After one call is let go, the time that its caller gets to close the session under the rest.
const TEMPTATION: Duration = Duration::from_millis(700);
const BETWEEN_REPLIES: Duration = Duration::from_millis(8);
const TIME_TO_EXIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(4);

pub struct Script {
    /// The calls in each wave.
    pub waves: Vec<usize>,
    pub revision: Option<Revision>,
    /// Slow the handshake, and pause after each wave's first reply.
    pub slow: bool,
    /// The marker round of the first wave.
    pub first_round: u64,
}

pub struct Trial {
    pub calls: Vec<Asked>,
    pub seen: Seen,
    /// The most calls that were held at once.
    pub overlap: usize,
    /// How it ended and what it wrote to stderr, ready for a reason to be put before it.
    pub ending: Doubt,
    /// The first line of its output that was not an outcome.
    pub other_output: Option<String>,
}

pub struct Asked {
    pub wave: usize,
    pub marker: Marker,
    pub token: String,
    /// Its result or its error, and when that was printed.
    pub printed: Option<(Result<String, String>, Instant)>,
}

#[derive(Default)]
struct Output {
    calls: Vec<Asked>,
    other: Option<String>,
    last: Option<Instant>,
}

pub async fn run(scenario: &Scenario, markers: Markers, script: &Script, rng: &mut SmallRng) -> Result<Trial, Doubt> {
    let cannot = |problem: std::io::Error| {
        Doubt::new(format!("the test server could not be set up: {problem}"), "check the temporary folder")
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(cannot)?;
    let (address, folder) = (listener.local_addr().map_err(cannot)?, tempfile::tempdir().map_err(cannot)?);
    let stage = Stage::new(script.revision, script.slow);
    let (server, serving) = match scenario.target.client {
        Some(Transport::Stdio) => {
            let program = relay::write_program(folder.path(), address).map_err(cannot)?;
            (program.to_string_lossy().into_owned(), tokio::spawn(relay::serve(Arc::clone(&stage), listener)))
        }
        _ => (format!("http://{address}/mcp"), tokio::spawn(http::serve(Arc::clone(&stage), listener))),
    };
    let _serving = AbortOnDropHandle::new(serving);

    let places = script.waves.iter().enumerate().flat_map(|(wave, &size)| (0..size).map(move |call| (wave, call)));
    let asked = places.map(|(wave, call)| (wave, Marker::new(script.first_round + wave as u64, call)));
    let calls: Vec<Asked> =
        asked.map(|(wave, marker)| Asked { wave, marker, token: markers.text(marker), printed: None }).collect();
    let listed =
        calls.iter().map(|call| json!({"tool": "echo", "arguments": {"token": call.token}, "wave": call.wave}));
    let mut command = scenario.target.command.clone().unwrap_or_default();
    command.words.push(server);
    command.env.push(("MCP_CALLS".into(), Value::from_iter(listed).to_string()));
    let (process, _stdin, stdout) = Process::spawn_piped(&command)?;
    process.watch_descendants();
    let output = Arc::new(Mutex::new(Output { calls, ..Output::default() }));
    let reading = AbortOnDropHandle::new(tokio::spawn(read_outcomes(stdout, Arc::clone(&output))));

    let overlap = conduct(&stage, &output, &process, script, scenario.timeout, rng).await;
    let _ = timeout(TIME_TO_EXIT, process.exited()).await;
    // Read before it is stopped, so that what the harness cuts off is not taken for the client's doing.
    let ending = process.explain(Doubt::new("", "")).await;
    let seen = stage.seen().clone();
    process.stop(Duration::ZERO).await;
    // A client that buffers its output writes it only as it ends.
    let _ = timeout(TIME_TO_EXIT, reading).await;
    let Output { calls, other, .. } = std::mem::take(&mut *output.lock().unwrap());
    Ok(Trial { calls, seen, overlap, ending, other_output: other })
}

/// Lets each wave go once all of it is held, until the client is done or has gone quiet. Returns the most held at once.
async fn conduct(
    stage: &Stage,
    output: &Mutex<Output>,
    process: &Process,
    script: &Script,
    patience: Duration,
    rng: &mut SmallRng,
) -> usize {
    let (started, mut quiet, mut overlap, mut releases) = (Instant::now(), QUIET, 0, 0);
    let mut last_release = started;
    // However busy it keeps the server, a client gets a bounded time for each call.
    let longest = STARTUP + (patience + QUIET) * script.waves.iter().sum::<usize>().min(100) as u32;
    while process.exit_status().is_none() && started.elapsed() < longest {
        sleep(POLL).await;
        let (mut held, is_whole, waited) = {
            let (mut seen, output) = (stage.seen(), output.lock().unwrap());
            let Some(last_message) = seen.last_message else {
                if started.elapsed() > STARTUP || output.calls.iter().all(|call| call.printed.is_some()) {
                    break;
                }
                continue;
            };
            let held = seen.held();
            let idle = output.last.into_iter().fold(last_message.max(last_release), Instant::max).elapsed();
            if held.is_empty() && (idle > patience || output.calls.iter().all(|call| call.printed.is_some())) {
                break;
            }
            let Some(&newest) = held.last() else { continue };
            let wave = output.calls.iter().find(|call| call.token == seen.calls[newest].token).map(|call| call.wave);
            let is_accounted_for =
                |call: &Asked| call.printed.is_some() || seen.calls.iter().any(|arrival| arrival.token == call.token);
            let is_whole = output.calls.iter().filter(|call| Some(call.wave) == wave).all(is_accounted_for);
            (held, is_whole, seen.calls[newest].at.elapsed())
        };
        if !is_whole && waited < quiet {
            continue;
        }
        quiet = if is_whole { quiet } else { SHORT_QUIET };
        overlap = overlap.max(held.len());
        if releases % 2 == 0 {
            held.reverse()
        } else {
            held.shuffle(rng)
        }
        releases += usize::from(held.len() > 1);
        for (place, &index) in held.iter().enumerate() {
            stage.seen().let_go(index);
            sleep(if place == 0 && script.slow && held.len() > 1 { TEMPTATION } else { BETWEEN_REPLIES }).await;
            stage.seen().held();
        }
        last_release = Instant::now();
    }
    stage.seen().held();
    overlap
}

async fn read_outcomes(mut stdout: ChildStdout, output: Arc<Mutex<Output>>) {
    let (mut lines, mut chunk) = (Lines::new(Endings::LineFeed, limits::FRAME_BYTES), vec![0; 16 * 1024]);
    loop {
        let length = stdout.read(&mut chunk).await.unwrap_or(0);
        // The last line may lack its ending.
        lines.feed(if length == 0 { b"\n" } else { &chunk[..length] });
        loop {
            match lines.next() {
                Ok(Some(line)) => output.lock().unwrap().take(line),
                Ok(None) if length > 0 => break,
                _ => return,
            }
        }
    }
}

impl Output {
    fn take(&mut self, line: &[u8]) {
        let json: Value = serde_json::from_slice(line).unwrap_or_default();
        let text =
            |value: &Value| crate::text::shorten(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), 400);
        let error = json.get("error").filter(|error| !error.is_null()).map(|error| Err(text(error)));
        let outcome = error.or(json.get("result").map(|result| Ok(text(result))));
        match json["index"].as_u64().and_then(|index| self.calls.get_mut(index as usize)).zip(outcome) {
            Some((call, outcome)) if call.printed.is_none() => {
                call.printed = Some((outcome, Instant::now()));
                self.last = Some(Instant::now());
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => drop(self.other.get_or_insert_with(|| crate::text::shorten(&String::from_utf8_lossy(line), 120))),
        }
    }
}
