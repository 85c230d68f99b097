//! Reads the values of a scenario file. Every mistake points at its line.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};
use toml::{Spanned, Value};

use super::encoding::pasted_mistake;
use super::format::{FORMAT, File};
use super::{Variables, parse_field};
use crate::error::{Error, Place, Result};

pub struct Reader<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub variables: Variables,
}

impl Reader<'_> {
    pub fn place(&self, span: Range<usize>) -> Place {
        Place::new(self.path, self.text, span.start)
    }

    /// Reads one value, and points any error at it.
    pub fn at<V, T>(&mut self, value: &Spanned<V>, read: impl FnOnce(&mut Self, &V) -> Result<T>) -> Result<T> {
        read(self, value.get_ref()).map_err(|error| error.at(self.place(value.span())))
    }

    pub fn maybe<V, T>(
        &mut self,
        value: &Option<Spanned<V>>,
        read: impl FnOnce(&mut Self, &V) -> Result<T>,
    ) -> Result<Option<T>> {
        value.as_ref().map(|value| self.at(value, read)).transpose()
    }

    pub fn parse(&self) -> Result<File> {
        // A newer format may have keys that this version does not know, so its number is read first.
        let format = toml::from_str::<toml::Table>(self.text).ok().and_then(|table| table.get("format")?.as_integer());
        if let Some(format) = format.filter(|&format| format > FORMAT.into()) {
            let message = format!(
                "{} is in scenario format {format}, and this version reads up to {FORMAT}",
                self.path.display()
            );
            return Err(Error::new(message).help("upgrade mcp-crosstalk"));
        }
        toml::from_str(self.text).map_err(|problem| {
            let place = self.place(problem.span().unwrap_or_default());
            let (message, quoted) =
                (problem.message().trim(), problem.message().split('`').skip(1).step_by(2).collect::<Vec<_>>());
            let error = match (quoted.split_first(), message.split_once(", expected ")) {
                (Some((key, known)), _) if message.starts_with("unknown field") => {
                    let error = Error::new(format!("`{key}` is not a key here")).suggest(key, known.iter().copied());
                    let schema = super::scenario_schema();
                    if schema["properties"].get(key).is_some() {
                        error.help("move it above the first [table]")
                    } else if schema["definitions"]["Server"]["properties"].get(key).is_some() {
                        error.help("move it under [server]")
                    } else {
                        error
                    }
                }
                (_, Some((found, expected))) if message.starts_with("invalid ") => {
                    let found = if place.may_hold_a_credential() { "this has the wrong type" } else { found };
                    Error::new(found).help(format!("write {}", in_plain_words(expected)))
                }
                _ => {
                    let pasted = pasted_mistake(self.text, problem.span().unwrap_or_default().start);
                    Error::new(message).help(pasted.unwrap_or_else(|| "`mcp-crosstalk init` writes an example".into()))
                }
            };
            error.at(place)
        })
    }

    pub fn path_of(&mut self, path: &str) -> Result<PathBuf> {
        Ok(self.path.parent().unwrap_or(Path::new("")).join(self.variables.expand(path)?))
    }

    /// The same for a file that is read.
    pub fn input(&mut self, path: &str) -> Result<PathBuf> {
        self.path_of(path).inspect(|path| self.variables.sources.files.push(path.clone()))
    }

    pub fn scalar(&mut self, value: &Value) -> Result<String> {
        self.variables.expand(&written(value)?)
    }

    pub fn list(&mut self, value: &Value) -> Result<Vec<String>> {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .map(|item| self.scalar(item))
            .collect()
    }

    /// Names as a list, or with commas as the flags take them.
    pub fn names<T: std::str::FromStr<Err = Error>>(&mut self, value: &Value) -> Result<Vec<T>> {
        self.list(value)?.iter().flat_map(|names| names.split(',')).map(str::parse).collect()
    }

    pub fn fields(&mut self, value: &Value) -> Result<Vec<String>> {
        self.list(value)?.iter().map(|field| parse_field(field)).collect()
    }

    pub fn object(&mut self, value: &Value) -> Result<Map<String, Json>> {
        let help = r#"write a table like { key = "value" }, or a JSON object in a string"#;
        let json = match value {
            Value::String(text) => serde_json::from_str(text)
                .map_err(|problem| Error::new(format!("this is not JSON: {problem}")).help(help))?,
            other => to_json(other)?,
        };
        match self.variables.expand_json(json, false)? {
            Json::Object(object) => Ok(object),
            _ => Err(Error::new("this is not a table").help(help)),
        }
    }
}

/// A single value as text, so that a port or a revision works without quotes.
pub fn written(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => {
            Err(Error::new(format!("this is a {}", value.type_str())).help("write one value"))
        }
        Value::Datetime(date) => Ok(date.to_string()),
        other => Ok(other.to_string()),
    }
}

fn to_json(value: &Value) -> Result<Json> {
    Ok(match value {
        Value::String(text) => text.as_str().into(),
        Value::Integer(number) => (*number).into(),
        Value::Float(number) if !number.is_finite() => {
            return Err(Error::new("JSON has no inf or nan").help("write a finite number"));
        }
        Value::Float(number) => (*number).into(),
        Value::Boolean(truth) => (*truth).into(),
        Value::Datetime(date) => date.to_string().into(),
        Value::Array(items) => items.iter().map(to_json).collect::<Result<_>>()?,
        Value::Table(fields) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), to_json(field)?))).collect::<Result<_>>()?
        }
    })
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u32" | "u64" | "usize" => "a whole number, without quotes",
        "a sequence" => "a list in square brackets, or [[name]] for a list of tables",
        "a boolean" => "true or false",
        "a map" => "a table, like { name = \"value\" }",
        _ if expected.starts_with("struct") => "a table",
        _ => expected,
    }
}
