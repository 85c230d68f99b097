//! Values that calls capture from their answers, for later calls to use.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use serde_json::Value;

use crate::model::{Call, Capture, Exchange, Outcome};
use crate::protocol::{structured, texts};

#[derive(Clone, Default)]
pub struct Variables {
    /// None where a capture found nothing.
    values: BTreeMap<String, Option<Value>>,
}

impl Variables {
    pub fn capture(&mut self, exchange: &Exchange) {
        for (name, capture) in exchange.call.captures.iter().flat_map(|captures| captures.iter()) {
            self.values.insert(name.clone(), exchange.result().and_then(|result| find_capture(capture, &result)));
        }
    }

    /// Puts each value where the call's arguments hold its `{{name}}`.
    pub fn fill(&self, call: &mut Call) -> Result<(), Outcome> {
        for (name, value) in &self.values {
            let placeholder = format!("{{{{{name}}}}}");
            if call.request.arguments.to_string().contains(&placeholder) {
                let value = value.as_ref().ok_or_else(|| Outcome::NotSent(name.clone()))?;
                substitute(&mut Arc::make_mut(&mut call.request).arguments, &placeholder, value);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn first_missing(&self) -> Option<&str> {
        self.values.iter().find(|(_, value)| value.is_none()).map(|(name, _)| name.as_str())
    }

    pub fn into_values(self) -> BTreeMap<String, Value> {
        self.values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub fn find_capture(capture: &Capture, result: &Value) -> Option<Value> {
    match capture {
        Capture::Pointer(pointer) => structured(result).pointer(pointer).filter(|value| !value.is_null()).cloned(),
        Capture::Regex { regex } => {
            let regex = Regex::new(regex).ok()?;
            texts(result).find_map(|text| Some(regex.captures(text)?.get(1)?.as_str().into()))
        }
    }
}

/// A string that is wholly the placeholder takes the value's JSON type.
pub fn substitute(arguments: &mut Value, placeholder: &str, value: &Value) {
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
