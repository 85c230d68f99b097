//! JSON-RPC messages as they are read.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::outline::outline;
use crate::json::member;
use crate::quote::Quote;
use crate::text::shorten;

const NOT_UTF8: &str = "invalid UTF-8: ";

/// A response of this size is kept as bytes.
const LARGE: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Text(String),
}

/// A message nested past the parser's limit.
#[derive(Debug)]
pub struct TooDeep;

impl Id {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            // Some servers keep every number as a float, and answer 7 with 7.0.
            Value::Number(number) => {
                let whole = || number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i64);
                number.as_i64().or_else(whole).map(Self::Number)
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Number(number) => (*number).into(),
            Self::Text(text) => text.as_str().into(),
        }
    }
}

/// JSON allows half a surrogate pair and a Rust string does not, so each becomes U+FFFD.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\").unwrap()
    });
    serde_json::from_str(text).or_else(|problem| {
        let mend = |escape: &Captures<'_>| if escape.get(1).is_some() { r"\ufffd" } else { &escape[0] }.to_owned();
        if text.contains(r"\u") { serde_json::from_str(&ESCAPE.replace_all(text, mend)) } else { Err(problem) }
    })
}

/// About how much memory an answer of this size takes until it has been judged.
pub fn memory_for(size: usize) -> usize {
    size + 12 * size.min(LARGE)
}

/// The outline of a frame that is one large response, if that leaves anything out.
pub fn outline_of_large(bytes: &[u8]) -> Option<Value> {
    let text = str::from_utf8(Some(bytes).filter(|bytes| bytes.len() >= LARGE)?).ok()?;
    outline(text).ok().filter(|(message, is_cut)| *is_cut && is_response(message)).map(|(message, _)| message)
}

/// The messages in one frame (several in a batch array), or the start of its text if it holds none.
pub fn decode(bytes: &[u8]) -> Result<impl Iterator<Item = Result<Value, String>> + use<>, TooDeep> {
    let is_message = |value: &Value| ["result", "method", "error"].iter().any(|key| member(value, key).is_some());
    let start = |bytes: &[u8]| shorten(String::from_utf8_lossy(&bytes[..bytes.len().min(1200)]).trim(), 200);
    let (one, batch) = match str::from_utf8(bytes).map(parse) {
        Ok(Ok(Value::Array(batch))) if !batch.is_empty() && batch.iter().all(is_message) => (None, batch),
        Ok(Ok(message)) if is_message(&message) => (Some(Ok(message)), Vec::new()),
        Ok(Err(problem)) if problem.to_string().starts_with("recursion limit") => {
            return Err(TooDeep);
        }
        Ok(_) => (Some(Err(start(bytes))), Vec::new()),
        Err(_) => (Some(Err(format!("{NOT_UTF8}{}", start(bytes)))), Vec::new()),
    };
    Ok(one.into_iter().chain(batch.into_iter().map(Ok)))
}

/// What [`decode`] gave for a frame that holds no message, with the frame's own text quoted.
pub fn quote_garbled(text: &str) -> String {
    let said = text.strip_prefix(NOT_UTF8).unwrap_or(text);
    text[..text.len() - said.len()].to_owned() + &Quote::Answer.of(said)
}

/// Whether a message is a response. Requests are told by their method first, since their ids are the server's own.
pub fn is_response(message: &Value) -> bool {
    member(message, "method").is_none() && (member(message, "result").is_some() || member(message, "error").is_some())
}

pub fn describe_response(message: &Value) -> String {
    let said = shorten(&response_text(message), 400);
    let is_error = message.get("error").is_some() || message["result"]["isError"] == true;
    match said.split_once(": ").filter(|_| is_error) {
        Some((opening, words)) => format!("{opening}: {}", Quote::Prose.of(words)),
        None => Quote::Answer.of(said),
    }
}

/// A message as JSON, with what it carries quoted and its envelope not.
pub fn quote_message(message: &Value) -> String {
    let Some(parts) = message.as_object() else { return Quote::Answer.of(message.to_string()) };
    let part = |(name, value): (&String, &Value)| match name.as_str() {
        "jsonrpc" | "id" | "method" => format!("\"{name}\":{value}"),
        _ => Quote::Answer.of(format!("{}:{value}", Value::from(name.as_str()))),
    };
    format!("{{{}}}", parts.iter().map(part).collect::<Vec<_>>().join(","))
}

/// What a response says, without its envelope.
pub fn response_text(message: &Value) -> String {
    let result = &message["result"];
    let texts = || result["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    match message.get("error") {
        Some(error) => format!("error {}: {}", error["code"], error["message"].as_str().unwrap_or_default()),
        None if result["isError"] == true => format!("error: {}", texts().collect::<Vec<_>>().join(" ")),
        None if result.get("structuredContent").is_some() => result["structuredContent"].to_string(),
        None if texts().next().is_some() => texts().collect::<Vec<_>>().join(" "),
        None => result.to_string(),
    }
}

/// A result's structured content or, failing that, the JSON in its first text block.
pub fn structured(result: &Value) -> Cow<'_, Value> {
    // Before 2025-06-18 there was no structured content, and many tools still put their JSON in text.
    let in_text = || parse(texts(result).next()?).ok();
    result.get("structuredContent").map_or_else(|| Cow::Owned(in_text().unwrap_or_default()), Cow::Borrowed)
}

/// The text blocks of a tool's result, a resource or a prompt.
pub fn texts(result: &Value) -> impl Iterator<Item = &str> {
    let blocks = ["content", "contents", "messages"].into_iter().filter_map(|list| result[list].as_array()).flatten();
    blocks.filter_map(|block| block["text"].as_str().or(block["content"]["text"].as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_read_and_a_whole_one_kept() {
        assert_eq!(parse(r#""\uD83D \ud83d\ude00 \\ud83d \ude00""#).unwrap(), "\u{fffd} 😀 \\ud83d \u{fffd}");
    }

    #[test]
    fn deep_nesting_is_a_limit_and_not_a_crash() {
        assert!(matches!(decode("[".repeat(200_000).as_bytes()), Err(TooDeep)));
    }
}
