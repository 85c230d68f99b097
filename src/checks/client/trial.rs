//! One start of the client: give it waves of calls, hold each wave, let it go in a chosen order, and read what it prints.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::process::ChildStdout;
use tokio::time;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::server::{MockServer, Seen};
use super::{http, relay};
use crate::checks::Context;
use crate::limits;
use crate::model::{InconclusiveReason, Marker, Markers, Purpose, ReasonKind, Time};
use crate::protocol::{Endings, Lines, Revision, TransportKind};
use crate::transport::{Process, Recorder};

/// Until the client's first message; imports alone can take 20 seconds.
const STARTUP: Duration = Duration::from_secs(60);
/// A wave that has stopped growing for this long is let go as it is. Well under any usual client timeout.
const QUIET: Duration = Duration::from_millis(1500);
/// The same, once the client has shown that it does not send a whole wave at once.
const SHORT_QUIET: Duration = Duration::from_millis(300);
/// After one call is let go, the time that its caller gets to close the session under the rest.
const EARLY_CLOSE_WINDOW: Duration = Duration::from_millis(700);
const BETWEEN_REPLIES: Duration = Duration::from_millis(8);
const TIME_TO_EXIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(4);

pub struct Script {
    /// The calls in each wave.
    pub waves: Vec<usize>,
    pub revision: Option<Revision>,
    pub conduct: Conduct,
    /// The marker round of the first wave.
    pub first_round: u64,
}

/// How the server treats a start's calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    /// A slow handshake, and a pause after each wave's first reply.
    Slow,
    /// Each wave is held, and let go out of order.
    Shuffle,
    /// No call is held, so that callers leave while others arrive.
    Prompt,
    /// The last call to arrive fails in this way, while the rest of its wave is held.
    Fail(Failure),
    /// The access token expires after the first call, and the whole next wave learns so at once.
    Expire,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    ServerError,
    DroppedSocket,
    ExpiredSession,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trial {
    pub calls: Vec<Asked>,
    pub seen: Seen,
    /// The most calls that were held at once.
    pub overlap: usize,
    /// How it ended, as the end of a sentence, and its last lines on stderr.
    pub ending: (String, Vec<String>),
    /// The first line of its output that was not an outcome.
    pub other_output: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Asked {
    pub wave: usize,
    pub marker: Marker,
    pub token: String,
    /// Its result or its error, and when that was printed.
    pub printed: Option<(Result<String, String>, Time)>,
}

#[derive(Default)]
struct Output {
    calls: Vec<Asked>,
    other: Option<String>,
    last: Option<Time>,
}

pub async fn run(
    context: &Context<'_>,
    markers: Markers,
    script: &Script,
    rng: &mut SmallRng,
) -> Result<Trial, InconclusiveReason> {
    let (scenario, recorder) = (context.scenario, &context.recorder);
    recorder.begin_round(Purpose::trial_if(script.waves[0] > 1 || script.conduct != Conduct::Slow));
    let cannot = |problem: std::io::Error| {
        ReasonKind::HarnessLimit
            .because(format!("the test server could not be set up: {problem}"), "check the temporary folder")
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(cannot)?;
    let (address, folder) = (listener.local_addr().map_err(cannot)?, tempfile::tempdir().map_err(cannot)?);
    let origin = format!("http://{address}");
    let server = MockServer::new(
        script,
        origin.clone(),
        scenario.target.client == Some(TransportKind::Stdio),
        Arc::clone(recorder),
    );
    let (address, serving) = match scenario.target.client {
        Some(TransportKind::Stdio) => {
            let program = relay::write_program(folder.path(), address).map_err(cannot)?;
            (program.to_string_lossy().into_owned(), tokio::spawn(relay::serve(Arc::clone(&server), listener)))
        }
        _ => (format!("http://{address}/mcp"), tokio::spawn(http::serve(Arc::clone(&server), listener))),
    };
    let _serving = AbortOnDropHandle::new(serving);

    let places = script.waves.iter().enumerate().flat_map(|(wave, &size)| (0..size).map(move |call| (wave, call)));
    let asked = places.map(|(wave, call)| (wave, Marker::new(script.first_round + wave as u64, call)));
    let calls: Vec<Asked> =
        asked.map(|(wave, marker)| Asked { wave, marker, token: markers.text(marker), printed: None }).collect();
    let listed =
        calls.iter().map(|call| json!({"tool": "echo", "arguments": {"token": call.token}, "wave": call.wave}));
    let mut command = scenario.target.command.clone().unwrap_or_default();
    command.words.push(address);
    command.env.push(("MCP_CALLS".into(), Value::from_iter(listed).to_string()));
    command
        .env
        .extend((script.conduct == Conduct::Expire).then(|| ("MCP_OAUTH".into(), super::oauth::credentials(&origin))));
    let (process, _stdin, stdout) = Process::spawn_piped(&command, recorder)?;
    process.watch_descendants();
    let output = Arc::new(Mutex::new(Output { calls, ..Output::default() }));
    let reading = AbortOnDropHandle::new(tokio::spawn(read_outcomes(
        stdout,
        Arc::clone(&output),
        process.pid(),
        Arc::clone(recorder),
    )));

    let overlap = conduct(&server, &output, &process, script, scenario.timeout, rng).await;
    let _ = time::timeout(TIME_TO_EXIT, process.exited()).await;
    // Read before it is stopped, so that what the harness cuts off is not taken for the client's doing.
    let ending = process.explain(ReasonKind::DriverContract.because("", "")).await;
    let seen = server.seen().clone();
    process.stop(Duration::ZERO).await;
    // A client that buffers its output writes it only as it ends.
    let _ = time::timeout(TIME_TO_EXIT, reading).await;
    let Output { calls, other, .. } = std::mem::take(&mut *output.lock().unwrap());
    Ok(Trial { calls, seen, overlap, ending: (ending.what, ending.output), other_output: other })
}

/// Lets each wave go once all of it is held, until the client is done or has gone quiet. Returns the most held at once.
async fn conduct(
    server: &MockServer,
    output: &Mutex<Output>,
    process: &Process,
    script: &Script,
    timeout: Duration,
    rng: &mut SmallRng,
) -> usize {
    let (started, mut quiet, mut overlap, mut releases) = (Instant::now(), QUIET, 0, 0);
    let mut last_release = server.now();
    // However busy it keeps the server, a client gets a bounded time for each call.
    let longest = STARTUP + (timeout + QUIET) * script.waves.iter().sum::<usize>().min(100) as u32;
    while process.exit_status().is_none() && started.elapsed() < longest {
        sleep(POLL).await;
        let (mut held, is_whole, waited) = {
            let held = server.held();
            let (seen, output) = (server.seen(), output.lock().unwrap());
            let Some(last_message) = seen.last_message else {
                if started.elapsed() > STARTUP || output.calls.iter().all(|call| call.printed.is_some()) {
                    break;
                }
                continue;
            };

            let idle = server.now() - output.last.into_iter().fold(last_message.max(last_release), Time::max);
            // The call that was made to fail may wait out any timeout of the client's.
            let only_victim_waits =
                output.calls.iter().all(|call| call.printed.is_some() || Some(&call.token) == seen.victim.as_ref());
            if held.is_empty()
                && (idle > timeout
                    || (only_victim_waits && idle > SHORT_QUIET)
                    || output.calls.iter().all(|call| call.printed.is_some()))
            {
                break;
            }
            let Some(&newest) = held.last() else { continue };
            let wave = output.calls.iter().find(|call| call.token == seen.calls[newest].token).map(|call| call.wave);
            let is_accounted_for = |call: &Asked| {
                call.printed.is_some()
                    || seen.victim.as_ref() == Some(&call.token)
                    || seen.calls.iter().any(|arrival| arrival.token == call.token)
            };
            let is_whole = output.calls.iter().filter(|call| Some(call.wave) == wave).all(is_accounted_for);
            (held, is_whole, server.now() - seen.calls[newest].at)
        };
        if !is_whole && waited < quiet && script.conduct != Conduct::Prompt {
            continue;
        }
        if server.seen().victim.is_some() {
            sleep(SHORT_QUIET).await;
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
            server.let_go(index);
            sleep(if place == 0 && script.conduct == Conduct::Slow && held.len() > 1 {
                EARLY_CLOSE_WINDOW
            } else {
                BETWEEN_REPLIES
            })
            .await;
            server.held();
        }
        last_release = server.now();
    }
    server.held();
    overlap
}

async fn read_outcomes(mut stdout: ChildStdout, output: Arc<Mutex<Output>>, pid: u32, recorder: Arc<Recorder>) {
    let (mut lines, mut chunk) = (Lines::new(Endings::LineFeed, limits::FRAME_BYTES), vec![0; 16 * 1024]);
    loop {
        let length = stdout.read(&mut chunk).await.unwrap_or(0);
        // The last line may lack its ending.
        lines.feed(if length == 0 { b"\n" } else { &chunk[..length] });
        loop {
            match lines.next() {
                Ok(Some(line)) => {
                    recorder.printed(pid, line);
                    output.lock().unwrap().take(line, recorder.now());
                }
                Ok(None) if length > 0 => break,
                _ => return,
            }
        }
    }
}

impl Output {
    fn take(&mut self, line: &[u8], now: Time) {
        let json: Value = serde_json::from_slice(line).unwrap_or_default();
        let text =
            |value: &Value| crate::text::shorten(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), 400);
        let error = json.get("error").filter(|error| !error.is_null()).map(|error| Err(text(error)));
        let outcome = error.or(json.get("result").map(|result| Ok(text(result))));
        match json["index"].as_u64().and_then(|index| self.calls.get_mut(index as usize)).zip(outcome) {
            Some((call, outcome)) if call.printed.is_none() => {
                call.printed = Some((outcome, now));
                self.last = Some(now);
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => drop(self.other.get_or_insert_with(|| crate::text::shorten(&String::from_utf8_lossy(line), 120))),
        }
    }
}
