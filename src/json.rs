//! Reads and rewrites JSON values.

use std::cmp::Ordering;

use serde_json::Value;

/// Like `Value::get`, and quicker on a message's few members: their lengths tell most of the names apart.
#[inline]
pub fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    value.as_object()?.iter().find_map(|(key, member)| (key == name).then_some(member))
}

/// A copy of `value` with `from` replaced in every string and key.
pub fn replace(value: &Value, from: &str, to: &str) -> Value {
    // Setting up a search costs more than most strings are worth.
    let change = |text: &str| match text.len().cmp(&from.len()) {
        Ordering::Greater => text.replace(from, to),
        Ordering::Equal if text == from => to.to_owned(),
        _ => text.to_owned(),
    };
    map(value, &change, &change)
}

/// A copy of `value` with every string changed, but not its keys.
pub fn map_values(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    map(value, change, &str::to_owned)
}

pub fn map(value: &Value, text: &impl Fn(&str) -> String, key: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(string) => text(string).into(),
        Value::Array(items) => items.iter().map(|item| map(item, text, key)).collect(),
        Value::Object(fields) => {
            // Collecting would first gather and sort them in a list.
            let mut changed = serde_json::Map::new();
            changed.extend(fields.iter().map(|(name, field)| (key(name), map(field, text, key))));
            changed.into()
        }
        other => other.clone(),
    }
}

/// JSON text with the same value, in which no character can drive a terminal.
pub fn inert(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if character >= '\u{7f}' && crate::text::is_unprintable(character) {
            inert += &format!("\\u{:04x}", u32::from(character));
        } else {
            inert.push(character);
        }
    }
    crate::text::without_ci_commands(inert, r"\u005b")
}
