//! Values that flags and scenario files spell the same way.

use std::time::Duration;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::model::CallTemplate;
use crate::protocol::TransportKind;

/// `10s`, `500ms`, `2m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
    duration.ok_or_else(|| Error::new(format!("`{text}` is not a duration")).help("write it like 10s, 500ms or 2m"))
}

/// `0.1%`, or a share such as `0.001`.
pub fn parse_rate(text: &str) -> Result<f64> {
    let rate = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse().ok().map(|percent: f64| percent / 100.0).filter(|&rate| rate <= 1.0),
        // A bare 1 or 5 is more likely meant as a percentage than as every round.
        None => text.trim().parse().ok().filter(|&share| share < 1.0),
    };
    let wrong = || {
        Error::new(format!("`{text}` is not a rate"))
            .help("write a percentage like 0.1%, or a share below 1 like 0.001")
    };
    rate.filter(|&rate| rate >= 0.0).ok_or_else(wrong)
}

pub fn parse_refusal(pattern: &str) -> Result<regex::Regex> {
    let help = "write a regular expression for the server's words, like 'quota|E_BUSY'";
    match regex::Regex::new(pattern) {
        Ok(regex) if regex.is_match("") => Err(Error::new("this pattern matches every error").help(help)),
        Ok(regex) => Ok(regex),
        Err(problem) => {
            Err(Error::new(format!("this regex has an {}", problem.to_string().lines().last().unwrap_or_default()))
                .help(help))
        }
    }
}

/// `NAME=JSON`.
pub fn parse_call(text: &str) -> Result<CallTemplate> {
    let example = r#"write it as 'NAME={"key":"value"}', in single quotes so that the shell keeps the double ones"#;
    let (name, json) = text.split_once('=').ok_or_else(|| Error::new("a call has no `=`").help(example))?;
    match serde_json::from_str(json) {
        Ok(arguments @ Value::Object(_)) => Ok(CallTemplate::tool(name.trim(), arguments)),
        Ok(_) => Err(Error::new(format!("the arguments for `{name}` are not a JSON object")).help(example)),
        Err(problem) => Err(Error::new(format!("the arguments for `{name}` are not JSON: {problem}")).help(example)),
    }
}

/// A JSON Pointer; the empty one is the whole value.
pub fn parse_pointer(path: &str) -> Result<String> {
    if path.starts_with('/') || path.is_empty() {
        return Ok(path.to_owned());
    }
    Err(Error::new(format!("`{path}` is not a JSON Pointer"))
        .help(format!("did you mean \"/{}\"?", path.replace('.', "/"))))
}

/// A field of an answer: a JSON Pointer, `text`, or a path as a report shows it.
pub fn parse_field(field: &str) -> Result<String> {
    match field {
        "" => Err(Error::new("no field is named").help("write a JSON Pointer, like /meta/load")),
        _ if field == "text" || field.contains(':') => Ok(field.to_owned()),
        _ => parse_pointer(field),
    }
}

pub fn parse_transport(name: &str) -> Result<TransportKind> {
    match name {
        "http" | "streamable-http" => Ok(TransportKind::StreamableHttp),
        "stdio" => Ok(TransportKind::Stdio),
        _ => Err(Error::new(format!("`{name}` is not a transport for a client")).suggest(name, ["http", "stdio"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_percentages_or_shares_and_never_guessed() {
        assert_eq!(["0.1%", " 5 %", "0.02", "0"].map(|text| parse_rate(text).unwrap()), [0.001, 0.05, 0.02, 0.0]);
        assert!(["5", "1", "-1%", "101%", "NaN", "often"].iter().all(|text| parse_rate(text).is_err()));
    }

    #[test]
    fn durations_take_a_unit_or_seconds() {
        assert_eq!(["1.5", "1500ms", "1.5s"].map(|text| parse_duration(text).unwrap().as_millis()), [1500; 3]);
        assert!(["-1", "soon", "1e400"].iter().all(|text| parse_duration(text).is_err()));
    }
}
