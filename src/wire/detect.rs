//! Finds out which transport and which protocol eras a server speaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Endpoint, STARTUP, Session, Wire};
use crate::history::End;
use crate::plan::Opening;
use crate::report::Doubt;
use crate::vocabulary::{Revision, Transport};

pub(super) const WEB_PAGE: &str = "a web page";
const REDIRECTS: usize = 5;
const REFUSALS: usize = 5;

struct Failure {
    end: End,
    doubt: Doubt,
}

impl Failure {
    /// Anything but a plain "no" leaves it open whether the server speaks an era.
    fn note(&self, era: &str) -> Option<String> {
        let is_plain = matches!(self.end, End::Answered(_) | End::Status(400..=499, _) | End::Empty);
        (!is_plain).then(|| {
            format!(
                "{era} was not tested, since its greeting failed: {}. Insist on one with --protocol.",
                self.end.describe()
            )
        })
    }
}

/// An endpoint for the newest revision of each era that the server speaks, or for `only` that revision.
pub async fn detect(
    wire: &Arc<Wire>,
    only: Option<Revision>,
    notes: &mut Vec<String>,
) -> Result<Vec<Arc<Endpoint>>, Doubt> {
    let stdio = wire.addresses.is_empty();
    let mut candidate = Endpoint {
        wire: Arc::clone(wire),
        transport: if stdio { Transport::Stdio } else { Transport::StreamableHttp },
        revision: only.unwrap_or(Revision::Nov2025),
        capabilities: Value::Null,
        software: None,
        has_sessions: false,
        addresses: wire.addresses.clone(),
    };
    let (started, patience) = (Instant::now(), if stdio { STARTUP } else { wire.timeout });
    let first = greet(&mut candidate, patience).await;
    let hopeless = |failure: &Failure| match failure.end {
        End::Status(status, _) => matches!(status, 300..=399 | 401 | 403 | 407),
        End::Gone(_) => !stdio,
        End::TimedOut(_) => stdio,
        ref end => matches!(end, End::Overloaded(_) | End::OverLimit(_) | End::Refused(_)),
    };
    let (mut found, failure) = match first {
        Ok(endpoint) => (vec![endpoint], None),
        Err(failure) if hopeless(&failure) => return Err(failure.doubt),
        Err(failure) => (Vec::new(), Some(failure)),
    };
    if only.is_none() {
        // A legacy server may leave an unknown method unanswered; its handshake shows how long an answer takes.
        let patience = if found.is_empty() { patience } else { started.elapsed() * 3 + Duration::from_secs(2) };
        match greet(&mut Endpoint { revision: Revision::Jul2026, ..candidate.clone() }, patience).await {
            Ok(endpoint) => {
                notes.extend(failure.as_ref().and_then(|failure| failure.note("The legacy era")));
                found.push(endpoint);
            }
            Err(failure) => notes.extend(failure.note("2026-07-28").filter(|_| !found.is_empty())),
        }
    }
    if found.is_empty() && !stdio && !candidate.revision.is_modern() {
        let patience = patience.min(Duration::from_secs(5));
        match greet(&mut Endpoint { transport: Transport::HttpSse, ..candidate }, patience).await {
            Ok(endpoint) => found.push(endpoint),
            Err(failure) if hopeless(&failure) => return Err(failure.doubt),
            Err(_) => {}
        }
    }
    match (found.first(), failure, only) {
        (Some(endpoint), _, Some(wanted)) if endpoint.revision != wanted => Err(Doubt::new(
            format!("asked for {wanted}, the server answered with {}", endpoint.revision),
            format!("use --protocol {}, or leave --protocol out", endpoint.revision),
        )),
        (None, Some(mut failure), wanted) => {
            if let (Some(wanted), End::Answered(_) | End::Status(400, _)) = (wanted, &failure.end) {
                failure.doubt.next = format!("it may not speak {wanted}: leave --protocol out to detect what it does");
            }
            Err(failure.doubt)
        }
        _ => Ok(found),
    }
}

/// Greets every replica, so that each one's redirect is resolved before anything is measured.
async fn greet(candidate: &mut Endpoint, patience: Duration) -> Result<Arc<Endpoint>, Failure> {
    for replica in 0..candidate.replicas() {
        let (greeting, has_sessions) = greet_replica(candidate, replica, patience).await?;
        let Some(revision) = revision_of(&greeting, candidate.revision) else {
            let reason = format!("the server's greeting names no protocol revision that is known here: {greeting}");
            let doubt = Doubt::new(crate::text::shorten(&reason, 400), "upgrade mcp-crosstalk, or check the address");
            return Err(Failure { end: End::Empty, doubt });
        };
        let software = greeting.get("serverInfo").unwrap_or(&greeting["_meta"]["io.modelcontextprotocol/serverInfo"]);
        let words: Vec<&str> = ["name", "version"].iter().filter_map(|key| software[key].as_str()).collect();
        candidate.software = (!words.is_empty()).then(|| crate::text::shorten(words.join(" ").trim(), 200));
        candidate.capabilities = greeting["capabilities"].clone();
        (candidate.revision, candidate.has_sessions) = (revision, has_sessions);
    }
    Ok(Arc::new(candidate.clone()))
}

fn revision_of(greeting: &Value, asked: Revision) -> Option<Revision> {
    if asked.is_modern() {
        greeting["supportedVersions"].as_array()?.iter().any(|listed| listed == asked.as_str()).then_some(asked)
    } else {
        greeting["protocolVersion"].as_str()?.parse().ok().filter(|revision: &Revision| !revision.is_modern())
    }
}

async fn greet_replica(candidate: &mut Endpoint, replica: usize, patience: Duration) -> Result<(Value, bool), Failure> {
    let (mut redirects, mut refusals) = (0, 0);
    loop {
        let endpoint = Arc::new(candidate.clone());
        let session = Session::attach(&endpoint, Opening { replica, ..Opening::default() }).map_err(|end| {
            let next = "check that it is installed and on the PATH, and give each argument as a word of its own";
            Failure { doubt: Doubt::new(end.describe(), next), end }
        })?;
        let outcome = match session.greet(patience).await {
            Ok(greeting) => Ok((greeting, session.is_multiplexed() || session.id.get().is_some())),
            Err(end) => Err(Failure { doubt: unreachable(&endpoint, Some(&session), replica, &end).await, end }),
        };
        if outcome.is_ok() && session.id.get().is_some() {
            // Some servers crash if a session ends while they are still taking in its handshake.
            let _ = session.request("ping", json!({}), Duration::from_millis(500)).await;
        }
        session.close().await;
        match outcome.as_ref().err().map(|failure| &failure.end) {
            Some(End::Status(301 | 302 | 307 | 308, location)) if redirects < REDIRECTS => {
                let url = &mut candidate.addresses[replica].url;
                let Some(next) = url.join(location).ok().filter(|next| next.origin() == url.origin()) else {
                    return outcome;
                };
                (*url, redirects) = (next, redirects + 1);
            }
            Some(End::Refused(wait)) if refusals < REFUSALS => {
                refusals += 1;
                tokio::time::sleep(wait.unwrap_or(Duration::from_millis(500)).min(Duration::from_secs(3))).await;
            }
            _ => return outcome,
        }
    }
}

/// Says why a server cannot be used, and what to try.
pub async fn unreachable(endpoint: &Endpoint, session: Option<&Session>, replica: usize, end: &End) -> Doubt {
    let Some(address) = endpoint.addresses.get(replica) else {
        let next = "run the command by itself to see why. If it serves HTTP, put its URL first: run URL -- COMMAND";
        let doubt = Doubt::new(format!("the stdio server did not answer: {}", end.describe()), next);
        return match session.and_then(Session::process) {
            Some(process) => process.explain(doubt).await,
            None => doubt,
        };
    };
    let what = end.describe();
    let next = match end {
        End::Gone(_) if what.starts_with("no OAuth token") => "check the token URL, the client id and the secret",
        End::Gone(_) if what.contains("certificate") => "if it uses a private CA, give its certificate with --ca FILE",
        End::Gone(_) => "start the server and check the port, or let the harness start it: run URL -- COMMAND",
        End::Status(401 | 403, _) => "give credentials that it accepts: --header 'Authorization: Bearer ${TOKEN}'",
        End::Status(300..=399, _) => "redirects to another origin are never followed; if you trust it, give that URL",
        End::Status(500..=599, _) => "look in the server's own log for why it fails",
        End::Refused(_) => "wait until it takes requests, or check that it accepts the credentials",
        End::TimedOut(_) => "check that it is an MCP endpoint and is not stuck, or raise --timeout",
        End::OverLimit(_) => "fix the server, which sent more than any real one does",
        End::Broken(_) => "check the port, and whether it speaks http or https",
        _ => "give the URL of the MCP endpoint itself, which often ends in /mcp or /sse",
    };
    let reason = match end {
        End::Status(300..=399, location) => format!("{} redirects to {location}", address.url),
        End::Status(200, page) if page == WEB_PAGE => format!("{} is a web page, not an MCP endpoint", address.url),
        _ => format!("{}: {what}", address.url),
    };
    Doubt::new(reason, next)
}
