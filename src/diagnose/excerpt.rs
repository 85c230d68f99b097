//! The part of a long answer that differs, which is seldom its start.

use crate::judge::{Oracle, Reading, Symptom};
use crate::model::Exchange;
use crate::protocol::response_text;
use crate::quote::Quote;
use crate::text::shorten;

/// Bytes before the difference, and characters in all: both fit one entry of the screen.
const LEAD_IN: usize = 50;
const LENGTH: usize = 150;

/// What the call got and, if that is known, what it gets alone. None if their starts already show it.
pub fn around_difference(oracle: &Oracle, exchange: &Exchange, symptom: &Symptom) -> Option<(String, Option<String>)> {
    let (request, response, key) = (&exchange.call.request, exchange.response()?, symptom.key?);
    let own = oracle.probes.get(request.probe)?.profile.entry(request).map(|entry| &entry.response);
    let (got, alone) = (response_text(&response), own.map(|own| response_text(own)));
    let reading = Reading::of(&response, oracle.markers, request.marker, None);
    let mention = reading.foreign.iter().find(|mention| mention.key == key);
    let marker = mention.and_then(|mention| oracle.markers.find(&got).find(|(_, found)| *found == mention.marker));
    let value = || {
        let usual = own.map(|own| Reading::values_in(own, oracle.markers, key)).unwrap_or_default();
        let values = Reading::values_in(&response, oracle.markers, key);
        let new = values.iter().rfind(|value| !usual.contains(value))?;
        // A short value may stand in several places, and the one that counts is not in the usual answer.
        let is_new =
            |&place: &usize| alone.as_ref().is_none_or(|alone| alone.get(place..place + new.len()) != Some(new));
        got.match_indices(new.as_str()).map(|(place, _)| place).find(is_new)
    };
    let first_difference = || got.bytes().zip(alone.as_ref()?.bytes()).position(|(a, b)| a != b);
    let place = marker.map(|(place, _)| place.start).or_else(value).or_else(first_difference)?;
    let start = got.floor_char_boundary(place.checked_sub(LEAD_IN).filter(|_| place > 2 * LEAD_IN)?);
    let from = |text: &str, start: usize| {
        format!("…{}", Quote::Answer.of(shorten(&text[text.floor_char_boundary(start)..], LENGTH)))
    };
    // The same place in the usual answer is after the same words or, failing that, as far from its end.
    let lead_in = &got[got.floor_char_boundary(place.saturating_sub(12))..got.floor_char_boundary(place)];
    let alone = alone.as_ref().map(|alone| {
        let nearest =
            alone.match_indices(lead_in).map(|(at, _)| at + lead_in.len()).min_by_key(|at| at.abs_diff(place));
        from(alone, nearest.unwrap_or(alone.len().saturating_sub(got.len() - place)).saturating_sub(LEAD_IN))
    });
    Some((from(&got, start), alone))
}
