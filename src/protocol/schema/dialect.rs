//! Schemas that are wrong only in their dialect, and patterns that are ECMA-262 but no Rust regex.

use serde_json::{Map, Value, json};

/// Keywords whose value is a map from any name to a subschema.
const NAMED: [&str; 5] = ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas"];
/// Keywords whose value is data.
const DATA: [&str; 5] = ["const", "enum", "default", "examples", "example"];

/// Calls `change` on the schema and on each subschema.
pub fn visit(schema: &mut Value, change: &mut dyn FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, change)),
        Value::Object(keywords) => {
            change(keywords);
            for (keyword, argument) in keywords.iter_mut().filter(|(keyword, _)| !DATA.contains(&keyword.as_str())) {
                match argument {
                    Value::Object(named) if NAMED.contains(&keyword.as_str()) => {
                        named.values_mut().for_each(|schema| visit(schema, change))
                    }
                    _ => visit(argument, change),
                }
            }
        }
        _ => {}
    }
}

/// Rewrites OpenAPI's `nullable` as JSON Schema. True if it was there.
pub fn allow_null(keywords: &mut Map<String, Value>) -> bool {
    if keywords.remove("nullable") != Some(Value::Bool(true)) {
        return false;
    }
    let rejecting = ["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not"];
    let moved: Map<_, _> = rejecting.iter().filter_map(|keyword| keywords.remove_entry(*keyword)).collect();
    keywords.insert("anyOf".into(), json!([{"type": "null"}, moved]));
    true
}

/// The same pattern in a spelling that the regex crate reads as ECMA-262 does.
pub fn respell(pattern: &str) -> String {
    let (mut spelt, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let starts_count = || rest[1..].split_once('}').is_some_and(|(count, _)| is_count(count));
        let (taken, written) = match (first, in_class) {
            ('\\', _) => match rest[1..].chars().next() {
                Some('p' | 'P' | 'u') if rest[2..].starts_with('{') => (rest.find('}').map_or(2, |end| end + 1), None),
                Some('b') if in_class => (2, Some(r"\x08")),
                Some('0') => (2, Some(r"\x00")),
                Some('<') => (2, Some("<")),
                Some('>') => (2, Some(">")),
                escaped => (1 + escaped.map_or(0, char::len_utf8), None),
            },
            ('[', false) if rest.starts_with("[^]") => (3, Some(r"[\x00-\x{10FFFF}]")),
            ('[', false) if rest.starts_with("[]") => (2, Some(r"[^\x00-\x{10FFFF}]")),
            ('[', false) | (']', true) => {
                in_class = !in_class;
                (1, None)
            }
            ('[', true) => (1, Some(r"\[")),
            ('&', true) => (1, Some(r"\x26")),
            ('~', true) => (1, Some(r"\x7E")),
            ('{', false) if !starts_count() => (1, Some(r"\{")),
            _ => (first.len_utf8(), None),
        };
        spelt += written.unwrap_or(&rest[..taken]);
        rest = &rest[taken..];
    }
    spelt
}

fn is_count(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b',')
}
