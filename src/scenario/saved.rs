//! Reads a JSON file that a run saved, and refuses anything else with the reason.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::read_text;
use crate::error::{Error, Result};

pub fn read_saved<T: DeserializeOwned>(
    path: &Path,
    noun: &str,
    format: u32,
    help: &str,
    fits: fn(&Value) -> bool,
) -> Result<T> {
    let text = read_text(path)?;
    let refuse = |problem: String| Error::new(format!("{} {problem}", path.display())).help(help);
    let json: Value = serde_json::from_str(&text).map_err(|problem| {
        if text.trim().is_empty() {
            refuse("is empty".to_owned())
        } else if problem.is_eof() {
            refuse(format!("is truncated: it ends at line {}, inside its JSON", problem.line()))
        } else {
            refuse(format!("is not a {noun}, nor any JSON: {problem}"))
        }
    })?;
    match json.get("format").and_then(Value::as_u64) {
        Some(newer) if newer > format.into() => {
            let problem = format!("is in format {newer}, and this version reads {noun}s up to format {format}");
            Err(refuse(problem).help("upgrade mcp-crosstalk"))
        }
        Some(1..) if fits(&json) => {
            // From the text again, since only that gives a mistake its line.
            serde_json::from_str(&text).map_err(|problem| refuse(format!("is not a valid {noun}: {problem}")))
        }
        _ => Err(refuse(format!("is not an mcp-crosstalk {noun}"))),
    }
}
