//! Values that calls capture from their answers, for later calls to use.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Exchange, Outcome, Request};
use crate::protocol::{structured, texts};

/// A value to take from a call's answer. Later steps of the plan get it wherever their arguments hold `{{name}}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Capture {
    /// A JSON Pointer into the structured content, or into JSON in the first text block.
    Pointer(String),
    /// The first group of its first match in the answer's text.
    Regex { regex: String },
}

pub type Captures = BTreeMap<String, Capture>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variables {
    /// None for one that has no value yet. A call that needs it is not sent.
    values: BTreeMap<String, Option<Value>>,
}

impl Capture {
    pub fn find(&self, result: &Value) -> Option<Value> {
        match self {
            Self::Pointer(pointer) => structured(result).pointer(pointer).filter(|value| !value.is_null()).cloned(),
            Self::Regex { regex } => {
                let regex = Regex::new(regex).ok()?;
                texts(result).find_map(|text| Some(regex.captures(text)?.get(1)?.as_str().into()))
            }
        }
    }
}

impl Variables {
    /// Keeps any value that it already has.
    pub fn declare(&mut self, name: String) {
        self.values.entry(name).or_default();
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.values.insert(name.into(), Some(value));
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name)?.as_ref()
    }

    pub fn capture(&mut self, captures: &Captures, exchange: &Exchange) {
        for (name, capture) in captures {
            // An older value of that name may be something else, such as a listed id in place of a new one.
            self.values.insert(name.clone(), exchange.result().and_then(|result| capture.find(&result)));
        }
    }

    /// Takes over the values that these have.
    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|(name, value)| self.set(name, value.clone()));
    }

    /// Puts each value where the request's arguments hold its `{{name}}`.
    pub fn fill(&self, request: &mut Arc<Request>) -> Result<(), Outcome> {
        for (name, value) in &self.values {
            let placeholder = format!("{{{{{name}}}}}");
            if !request.arguments.to_string().contains(&placeholder) {
                continue;
            }
            let value = value.as_ref().ok_or_else(|| Outcome::NotSent(name.clone()))?;
            let Request { operation, arguments, .. } = Arc::make_mut(request);
            // An id that was captured from prose is text, and the tool may want a number; or the other way round.
            for (parameter, argument) in arguments.as_object_mut().into_iter().flatten() {
                if *argument == *placeholder {
                    *argument = as_type(value, operation.types.get(parameter).map(String::as_str));
                }
            }
            substitute(arguments, &placeholder, value);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The first of these captures that has found nothing.
    pub fn first_missing(&self, captures: &Captures) -> Option<String> {
        captures.keys().find(|name| self.get(name).is_none()).cloned()
    }

    /// Those that have a value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_ref()?)))
    }
}

fn as_type(value: &Value, wanted: Option<&str>) -> Value {
    match (wanted, value) {
        (Some("integer" | "number"), Value::String(text)) if let Ok(number) = text.parse::<i64>() => number.into(),
        (Some("string"), Value::Number(number)) => number.to_string().into(),
        _ => value.clone(),
    }
}

/// A string that is wholly the placeholder takes the value's JSON type.
fn substitute(arguments: &mut Value, placeholder: &str, value: &Value) {
    match arguments {
        Value::String(text) if text == placeholder => *arguments = value.clone(),
        Value::String(text) => {
            *text = text.replace(placeholder, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, placeholder, value)),
        Value::Object(fields) => fields.values_mut().for_each(|field| substitute(field, placeholder, value)),
        _ => {}
    }
}

/// The names of the `{{placeholders}}` in arguments.
pub fn placeholders(arguments: &Value) -> Vec<String> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(\w+)\}\}").unwrap());
    PLACEHOLDER.captures_iter(&arguments.to_string()).map(|found| found[1].to_owned()).collect()
}
