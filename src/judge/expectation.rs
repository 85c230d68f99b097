//! Expectations that a scenario spells out.

use serde_json::Value;

use crate::json;
use crate::model::{CallTemplate, PLACEHOLDER};
use crate::protocol::{structured, texts};
use crate::quote::Quote;
use crate::text::shorten;

/// The first expectation that `result` misses: its field, and a phrase on how.
pub fn miss(expected: &CallTemplate, marker: &str, result: &Value) -> Option<(String, String)> {
    let structured = structured(result);
    for (pointer, value) in &expected.expect {
        let value = json::replace(value, PLACEHOLDER, marker);
        let found = structured.pointer(pointer);
        if !found.is_some_and(|found| is_same(found, &value)) {
            let found = found.map_or("missing".to_owned(), |found| Quote::Answer.of(shorten(&found.to_string(), 120)));
            return Some((pointer.clone(), format!("{pointer} is {found}, not {}", shorten(&value.to_string(), 120))));
        }
    }
    let mut wanted = expected.expect_text.iter().map(|text| text.replace(PLACEHOLDER, marker));
    let absent = wanted.find(|wanted| !texts(result).any(|text| text.contains(wanted)))?;
    Some(("text".to_owned(), format!("its text lacks {:?}", shorten(&absent, 120))))
}

/// Equal as JSON means it, where 2 and 2.0 are one number.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(x), Value::Number(y)) if x.is_f64() || y.is_f64() => x.as_f64() == y.as_f64(),
        (Value::Array(x), Value::Array(y)) => x.len() == y.len() && x.iter().zip(y).all(|(x, y)| is_same(x, y)),
        (Value::Object(x), Value::Object(y)) => {
            x.len() == y.len() && x.iter().all(|(name, x)| y.get(name).is_some_and(|y| is_same(x, y)))
        }
        _ => a == b,
    }
}
