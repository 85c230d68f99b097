//! A reproduction as a POSIX shell script that needs only curl, to attach to a bug report.
//!
//! Text from the report enters the script only as quoted words, never in a comment or unquoted.

use std::collections::BTreeMap;

use askama::Template;
use serde_json::{Value, json};

use super::export::{self, Export};
use super::{markup, wording};
use crate::model::{Check, Ids, Kind, Release, Reproduction, ReproductionCall, Sessions, rounds_to_catch};
use crate::protocol::{Method, Revision, TransportKind};
use crate::report::Report;
use crate::secrets::{REDACTED, REDACTED_VARIABLE};
use crate::text::{printable, shell_word, shorten};

const MARKER: &str = "{{marker}}";
/// Every curl waits this long for its body, so that all have started by the time that the first one sends.
const HEAD_START_MS: f64 = 150.0;

#[derive(Template)]
#[template(path = "curl.sh", escape = "none")]
struct Script {
    kind: Kind,
    protocol: Revision,
    url: String,
    rounds: u64,
    /// The quoted key of the field that crossed, or an empty word.
    field: String,
    /// Each header's quoted name, and the variable that holds its value.
    headers: Vec<(String, String)>,
    /// Each session's number, and the variable that holds its identity.
    sessions: BTreeMap<usize, Option<String>>,
    calls: Vec<Call>,
    modern: bool,
    sse: bool,
    /// Whether to open each session's standalone stream, where stray messages may arrive.
    listen: bool,
    per_call: bool,
    serial: bool,
}

/// Its strings are shell words.
struct Call {
    session: usize,
    /// Added to the round's first id.
    id_offset: usize,
    wait: String,
    label: String,
    /// The message after its id.
    body: String,
    headers: Vec<String>,
}

pub fn render(report: &Report) -> Result<String, String> {
    let exports = export::candidates(report)?;
    let Export { report, finding, reproduction } = exports
        .iter()
        .find(|export| export.finding.check == Check::Crossing.as_str() && !export.reproduction.calls.is_empty())
        .ok_or("a curl script repeats a round of the crossing check, which found nothing; use `replay`")?;
    let url = report.target.urls.first().ok_or("curl cannot reach a stdio server; use `replay`")?;
    if !reproduction.setup.is_empty() {
        return Err("a curl script makes no setup calls; use `replay`".into());
    }
    if reproduction.calls.iter().any(|call| call.arguments.to_string().contains(REDACTED_VARIABLE)) {
        return Err("the calls' arguments held a credential, which a curl script cannot take; use `replay`".into());
    }
    let field = finding.evidence.as_ref().and_then(|evidence| evidence.field.as_ref()?.rsplit_once('/'));
    let modern = reproduction.protocol.is_modern();
    let rate = reproduction.failed_rounds.max(1) as f64 / reproduction.rounds.max(1) as f64;
    let header = |name: &String| (shell_word(name), export::header_variable(name));
    let session = |call: &ReproductionCall| (call.session, call.identity.as_deref().map(export::identity_variable));
    Ok(markup::fill(&Script {
        kind: finding.kind,
        protocol: reproduction.protocol,
        url: shell_word(&printable(if url.contains(REDACTED) { "" } else { url })),
        field: shell_word(&field.map(|(_, name)| printable(name)).unwrap_or_default()),
        rounds: rounds_to_catch(rate, 0.01).clamp(10, 200),
        headers: report.target.headers.iter().filter(|name| is_token(name)).map(header).collect(),
        sessions: reproduction.calls.iter().map(session).collect(),
        calls: (0..reproduction.calls.len()).map(|index| call(reproduction, index)).collect(),
        modern,
        sse: !modern && report.target.transport == Some(TransportKind::HttpSse),
        listen: !modern && finding.kind == Kind::StrayMessage,
        per_call: reproduction.sessions == Sessions::PerCall,
        serial: reproduction.release == Release::Serial,
    }))
}

fn is_token(name: &str) -> bool {
    reqwest::header::HeaderName::from_bytes(name.as_bytes()).is_ok()
}

fn call(reproduction: &Reproduction, index: usize) -> Call {
    let call = &reproduction.calls[index];
    let mut params = match call.method {
        Method::ListTools => json!({}),
        Method::ReadResource => json!({"uri": call.arguments.get("uri").unwrap_or(&json!(call.name))}),
        Method::CallTool | Method::GetPrompt => json!({"name": call.name, "arguments": call.arguments}),
    };
    params["_meta"] = json!({"progressToken": MARKER});
    let mut headers = Vec::new();
    if reproduction.protocol.is_modern() {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(reproduction.protocol);
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        headers.push(mirror("Mcp-Method", &json!(call.method)));
        headers.extend(params.get("name").or(params.get("uri")).map(|name| mirror("Mcp-Name", name)));
        for (suffix, pointer) in call.mirrored.iter().filter(|(suffix, _)| is_token(suffix)) {
            let value = call.arguments.pointer(pointer).filter(|value| !value.is_null());
            headers.extend(value.map(|value| mirror(&format!("Mcp-Param-{suffix}"), value)));
        }
    }
    let identity = call.identity.as_ref().map(|name| format!("as {name}: ")).unwrap_or_default();
    let label = identity + &wording::request(call.method, &call.name, &call.arguments);
    let earlier_on_its_session = reproduction.calls[..index].iter().filter(|other| other.session == call.session);
    let wait_ms = if reproduction.release == Release::Serial { 0.0 } else { HEAD_START_MS + call.after_ms.max(0.0) };
    Call {
        session: call.session,
        id_offset: if reproduction.ids == Ids::Equal { earlier_on_its_session.count() } else { index },
        wait: format!("{:.3}", wait_ms.min(60_000.0) / 1e3),
        label: with_marker(&shorten(&printable(&label), 300)),
        body: with_marker(&format!(r#""method":"{}","params":{}"#, call.method, markup::json(&params, false))),
        headers,
    }
}

/// One shell word, in which `$marker` takes the place of each `{{marker}}`.
fn with_marker(text: &str) -> String {
    let quote = |piece: &str| format!("'{}'", piece.replace('\'', r"'\''"));
    text.split(MARKER).map(quote).collect::<Vec<_>>().join("\"$marker\"")
}

/// A header that repeats part of the body, in Base64 where 2026-07-28 requires it.
fn mirror(name: &str, value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let plain = |byte: u8| (b' '..=b'~').contains(&byte);
    if text.is_empty() {
        // This is how curl is told to send a header with no value.
        return shell_word(&format!("{name};"));
    }
    if text.bytes().all(plain) && text.trim() == text && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        return with_marker(&format!("{name}: {text}"));
    }
    let escape =
        |byte: u8| if plain(byte) && byte != b'\\' { char::from(byte).into() } else { format!("\\0{byte:03o}") };
    let escaped: String = text.bytes().map(escape).collect();
    format!("{}\"$(wrapped {})\"", shell_word(&format!("{name}: ")), with_marker(&escaped))
}
