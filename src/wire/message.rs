//! JSON-RPC messages: writing ours in either era, and reading the server's.

use std::io::Write;

use base64::prelude::*;
use serde_json::{Map, Value, json};

use crate::history::{End, SessionNumber};
use crate::limits;
use crate::plan::{Ask, Id};
use crate::refusal::sounds_like_a_refusal;
use crate::text::shorten;
use crate::vocabulary::{Method, Revision};

const TOKEN_PREFIX: &str = "crosstalk-";
const CAPABILITIES: &str = r#"{"elicitation":{},"sampling":{}}"#;
const CLIENT: &str = concat!(r#"{"name":"mcp-crosstalk","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// One message to send. With no id it is a notification.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub id: Option<&'a Id>,
    pub method: &'a str,
    pub ask: Option<&'a Ask>,
    /// Parameters besides those of `ask`. Their names are ours, and are not escaped.
    pub params: Option<&'a Map<String, Value>>,
    /// The session and the call that the progress token names.
    pub progress: Option<(SessionNumber, u64)>,
}

impl<'a> Outgoing<'a> {
    pub fn new(id: Option<&'a Id>, method: &'a str, params: &'a Value) -> Self {
        Self { id, method, ask: None, params: params.as_object(), progress: None }
    }

    pub fn call(id: &'a Id, ask: &'a Ask, progress: (SessionNumber, u64)) -> Self {
        let method = ask.operation.method.as_str();
        Self { id: Some(id), method, ask: Some(ask), params: None, progress: Some(progress) }
    }

    // Written piece by piece because building a JSON value first would double the cost of a call.
    pub fn encode(&self, revision: Revision, logging: bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        self.write(&mut out, revision, logging).expect("writing to memory cannot fail");
        out
    }

    fn write(&self, out: &mut Vec<u8>, revision: Revision, logging: bool) -> std::io::Result<()> {
        fn member(out: &mut Vec<u8>, name: &str, value: &(impl serde::Serialize + ?Sized)) -> std::io::Result<()> {
            [b"\"", name.as_bytes(), b"\":"].iter().try_for_each(|part| out.write_all(part))?;
            serde_json::to_writer(&mut *out, value)?;
            out.write_all(b",")
        }
        let close = |out: &mut Vec<u8>| {
            out.pop_if(|last| *last == b',');
            out.push(b'}');
        };
        out.write_all(br#"{"jsonrpc":"2.0","#)?;
        self.id.map(|id| member(out, "id", id)).transpose()?;
        member(out, "method", self.method)?;
        out.write_all(br#""params":{"#)?;
        match self.ask.map(|ask| (ask.operation.method, ask)) {
            Some((Method::CallTool | Method::GetPrompt, ask)) => {
                member(out, "name", &ask.operation.name)?;
                member(out, "arguments", &ask.arguments)?;
            }
            Some((Method::ReadResource, ask)) => member(out, "uri", &ask.arguments["uri"])?,
            Some((Method::ListTools, _)) | None => {}
        }
        self.params.into_iter().flatten().try_for_each(|(name, value)| member(out, name, value))?;
        if self.progress.is_some() || revision.is_modern() {
            out.write_all(br#""_meta":{"#)?;
            if let Some((session, serial)) = self.progress {
                out.write_all(br#""progressToken":""#)?;
                out.write_all(TOKEN_PREFIX.as_bytes())?;
                for (number, after) in [(session, "-"), (serial, "\",")] {
                    serde_json::to_writer(&mut *out, &number)?;
                    out.write_all(after.as_bytes())?;
                }
            }
            if revision.is_modern() {
                member(out, "io.modelcontextprotocol/protocolVersion", revision.as_str())?;
                write!(out, r#""io.modelcontextprotocol/clientCapabilities":{CAPABILITIES},"#)?;
                write!(out, r#""io.modelcontextprotocol/clientInfo":{CLIENT},"#)?;
                logging.then(|| member(out, "io.modelcontextprotocol/logLevel", "debug")).transpose()?;
            }
            close(out);
        }
        close(out);
        close(out);
        Ok(())
    }

    /// The headers in which the modern era repeats parts of the body.
    pub fn mirror_into(&self, headers: &mut String) {
        headers.extend(["Mcp-Method: ", self.method, "\r\n"]);
        let Some(Ask { operation, arguments, .. }) = self.ask else { return };
        let name = match operation.method {
            Method::ListTools => return,
            Method::ReadResource => arguments["uri"].as_str().unwrap_or_default(),
            Method::CallTool | Method::GetPrompt => &operation.name,
        };
        headers.extend(["Mcp-Name: ", &header_value(name), "\r\n"]);
        for (suffix, pointer) in &operation.mirrored {
            let value = match arguments.pointer(pointer) {
                Some(Value::String(text)) => header_value(text),
                Some(plain @ (Value::Bool(_) | Value::Number(_))) => plain.to_string(),
                _ => continue,
            };
            headers.extend(["Mcp-Param-", suffix, ": ", &value, "\r\n"]);
        }
    }
}

fn header_value(text: &str) -> String {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if plain && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    }
}

pub fn initialize_params(revision: Revision) -> Value {
    let constant = |text| serde_json::from_str::<Value>(text).expect("the constants are JSON");
    json!({"protocolVersion": revision, "capabilities": constant(CAPABILITIES), "clientInfo": constant(CLIENT)})
}

/// The session and the call that one of our progress tokens names.
pub fn token_owner(token: &Value) -> Option<(SessionNumber, u64)> {
    let (session, serial) = token.as_str()?.strip_prefix(TOKEN_PREFIX)?.split_once('-')?;
    Some((session.parse().ok()?, serial.parse().ok()?))
}

/// The messages in one frame (several in a batch array), or the start of its text if it holds none.
pub fn decode(bytes: &[u8]) -> Result<impl Iterator<Item = Result<Value, String>> + use<>, End> {
    let is_message = |value: &Value| ["result", "method", "error"].iter().any(|key| value.get(key).is_some());
    let start = |bytes: &[u8]| shorten(String::from_utf8_lossy(&bytes[..bytes.len().min(1200)]).trim(), 200);
    let (one, batch) = match str::from_utf8(bytes).map(serde_json::from_str) {
        Ok(Ok(Value::Array(batch))) if !batch.is_empty() && batch.iter().all(is_message) => (None, batch),
        Ok(Ok(message)) if is_message(&message) => (Some(Ok(message)), Vec::new()),
        Ok(Err(problem)) if problem.to_string().starts_with("recursion limit") => {
            return Err(End::OverLimit(format!("a message is nested past the limit of {} levels", limits::NESTING)));
        }
        Ok(_) => (Some(Err(start(bytes))), Vec::new()),
        Err(_) => (Some(Err(format!("invalid UTF-8: {}", start(bytes)))), Vec::new()),
    };
    Ok(one.into_iter().chain(batch.into_iter().map(Ok)))
}

/// An answer, unless it is an error that says the caller is going too fast: that is a refusal, like a 429.
pub fn answer(message: Value) -> End {
    let end = End::Answered(message);
    if end.success().is_none() && sounds_like_a_refusal(&end.describe()) { End::Refused(None) } else { end }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marker::Marker;
    use crate::plan::Operation;
    use proptest::prelude::*;

    fn ask(name: &str, arguments: Value) -> Ask {
        let mirrored = [("Msg".to_owned(), "/text".to_owned())].into();
        let operation = Operation { method: Method::CallTool, name: name.to_owned(), mirrored }.into();
        Ask { operation, arguments, marker: Marker::new(0, 0), identity: 0, probe: 0, pooled: None }
    }

    #[test]
    fn mirrored_headers_wrap_what_a_header_cannot_hold() {
        let mut headers = String::new();
        Outgoing::call(&Id::Number(1), &ask("echo", json!({"text": "é"})), (1, 1)).mirror_into(&mut headers);
        assert_eq!(headers, "Mcp-Method: tools/call\r\nMcp-Name: echo\r\nMcp-Param-Msg: =?base64?w6k=?=\r\n");
    }

    #[test]
    fn deep_nesting_is_a_limit_and_not_a_crash() {
        assert!(matches!(decode("[".repeat(200_000).as_bytes()), Err(End::OverLimit(_))));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_call_is_one_line_of_json_that_says_what_was_asked(name: String, text: String, modern: bool) {
            let revision = if modern { Revision::Jul2026 } else { Revision::Nov2025 };
            let ask = ask(&name, json!({"text": text}));
            let bytes = Outgoing::call(&Id::Text(text), &ask, (3, 4)).encode(revision, true);
            let params = &serde_json::from_slice::<Value>(&bytes).unwrap()["params"];
            prop_assert!(!bytes.contains(&b'\n'));
            prop_assert_eq!((&params["name"], &params["arguments"]), (&json!(name), &ask.arguments));
            prop_assert_eq!(token_owner(&params["_meta"]["progressToken"]), Some((3, 4)));
            prop_assert_eq!(params["_meta"].get("io.modelcontextprotocol/protocolVersion").is_some(), modern);
        }
    }
}
