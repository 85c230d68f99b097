//! Values written as TOML, each on one line.

use serde_json::Value;

use super::markup::json;

/// Arguments or expectations, in which nothing is taken for a variable.
pub fn table_or_json(value: &Value) -> String {
    let value = &crate::marker::map_values(value, &|text| text.replace("${", "$${"));
    inline(value).filter(|_| value.is_object()).unwrap_or_else(|| string(&json(value, false)))
}

/// None where TOML cannot hold the value: it has no null, and no integer past 63 bits.
pub fn inline(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Number(number) if number.is_u64() && !number.is_i64() => None,
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::String(text) => Some(string(text)),
        Value::Array(items) => Some(array(items.iter().map(inline).collect::<Option<Vec<_>>>()?)),
        Value::Object(fields) if fields.is_empty() => Some("{}".to_owned()),
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| Some(format!("{} = {}", key(name), inline(value)?));
            Some(format!("{{ {} }}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", ")))
        }
    }
}

pub fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}

/// A JSON string is a TOML string too, once DEL is escaped.
pub fn string(text: &str) -> String {
    json(&text, false)
}

pub fn key(name: &str) -> String {
    let bare = |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    if !name.is_empty() && name.chars().all(bare) { name.to_owned() } else { string(name) }
}
