//! Numbers within a schema's bounds, kept small where a large one would be slow to serve.

use rand::prelude::*;
use serde_json::Value;

use crate::text::words;

pub fn number(schema: &Value, name: &str, whole: bool, rng: &mut SmallRng) -> Value {
    let bound = |inclusive: &str, exclusive: &str| schema[exclusive].as_f64().or(schema[inclusive].as_f64());
    let least = bound("minimum", "exclusiveMinimum").unwrap_or(f64::MIN);
    let most = bound("maximum", "exclusiveMaximum").unwrap_or(f64::MAX);
    let (wanted_low, wanted_high) = usual_range(name, whole, most - least <= 1e6);
    let span = wanted_high - wanted_low;
    // The usual range, moved as little as it takes to fit within the bounds.
    let low = wanted_low.min(most - span).max(least);
    let (low, high) = if most - least <= span { (least, most) } else { (low, (low + span).min(most)) };
    let fine = if high - low >= 10.0 { 1.0 } else { 10_f64.powf((high - low).max(1e-12).log10().floor() - 2.0) };
    let step = schema["multipleOf"].as_f64().filter(|&step| step > 0.0).unwrap_or(if whole { 1.0 } else { fine });
    let (mut first, mut last) = ((low / step).ceil(), (high / step).floor());
    first += f64::from(schema["exclusiveMinimum"].as_f64() == Some(first * step));
    last -= f64::from(schema["exclusiveMaximum"].as_f64() == Some(last * step));
    let steps = first + (rng.random::<f64>() * (last - first + 1.0).max(0.0)).floor();
    let value = if step < 1.0 { steps / (1.0 / step) } else { steps * step };
    if value.fract() == 0.0 && value.abs() < 9e15 { (value as i64).into() } else { value.into() }
}

fn usual_range(name: &str, whole: bool, bounded: bool) -> (f64, f64) {
    let words = words(name);
    let names = |hints: &[&str]| words.iter().any(|word| hints.contains(&word.as_str()));
    if names(&["timeout"]) {
        (5000.0, 9000.0)
    } else if names(&["ms", "millis", "milliseconds"]) {
        (5.0, 20.0)
    } else if names(&["delay", "sleep", "wait", "duration", "seconds", "secs"]) && whole {
        (0.0, 0.0)
    } else if names(&["delay", "sleep", "wait", "duration", "seconds", "secs"]) {
        (0.005, 0.02)
    } else if names(&["offset", "page", "skip", "start"]) {
        (0.0, 1.0)
    } else if names(&["limit", "count", "max", "size", "steps", "depth", "top", "n", "k"]) {
        (1.0, 16.0)
    } else if names(&["lat", "latitude", "lon", "lng", "longitude"]) {
        (1.0, 80.0)
    } else if names(&["year"]) {
        (1990.0, 2020.0)
    } else if bounded {
        (1.0, 100_000.0)
    } else {
        (1.0, 1000.0)
    }
}
