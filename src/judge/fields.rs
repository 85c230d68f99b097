//! Flattens an answer into fields: the leaves of its JSON, of JSON inside its text, and the words of plain text.
//!
//! The items of an array share one field, whose value ignores their order. So a list of recent searches is one
//! unsteady field, and not a row of fields of which the last always seems to echo its caller.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde_json::Value;

use crate::model::{MARKER_LENGTH, Marker, Markers};

const MOST_FIELDS: usize = 4000;
/// Words of one text that get a field each; the rest share one.
const MOST_WORDS: usize = 300;
/// JSON inside text inside JSON is unpacked this many times.
const MOST_UNPACKING: usize = 3;

/// A field's place in an answer, hashed.
pub type Key = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field {
    pub key: Key,
    /// Its value hashed, with any markers left out.
    pub value: u64,
    /// The value's length: roughly, how unlikely a match by chance is.
    pub weight: u32,
}

#[derive(Debug, Default)]
pub struct Reading {
    /// Sorted by key. A text that holds the call's own marker has one more field, under the key of its mentions.
    pub fields: Vec<Field>,
    /// Markers other than the call's own, with the text that each stands in.
    pub foreign: Vec<(Key, Marker)>,
}

#[derive(Clone, Debug, Default)]
pub struct Label {
    /// Like a JSON Pointer, with `*` for any index, after `text:` if it is in a text block.
    pub path: String,
    pub is_word: bool,
    pub is_mention: bool,
    pub looks_like_time: bool,
}

pub type Labels = HashMap<Key, Label>;

struct Reader<'a> {
    markers: Markers,
    own: Marker,
    reading: Reading,
    /// Paths are spelt out only during calibration; rounds need just their hashes.
    labels: Option<&'a mut Labels>,
    path: String,
    unpacking: usize,
}

pub fn value_at(fields: &[Field], key: Key) -> Option<&Field> {
    fields.binary_search_by_key(&key, |field| field.key).ok().map(|index| &fields[index])
}

impl Reading {
    /// Reads a whole response, so that an error can be told from another too.
    pub fn of(response: &Value, markers: Markers, own: Marker, labels: Option<&mut Labels>) -> Self {
        let reading = Self { fields: Vec::with_capacity(8), foreign: Vec::new() };
        let mut reader = Reader { markers, own, reading, labels, path: String::new(), unpacking: 0 };
        let body = response.get("result").unwrap_or(&response["error"]);
        for (name, part) in body.as_object().into_iter().flatten() {
            match (name.as_str(), part) {
                ("isError" | "resultType" | "ttlMs" | "cacheScope" | "nextCursor", _) => {}
                ("structuredContent", _) => reader.read(part, 0),
                ("content", Value::Array(blocks)) => reader.read_blocks(blocks),
                _ => reader.within(hash(1, name), format_args!("{name}:"), |reader, key| reader.read(part, key)),
            }
        }
        let mut reading = reader.reading;
        reading.fields.sort_unstable_by_key(|field| field.key);
        reading.fields.dedup_by(|next, kept| {
            let same_place = next.key == kept.key;
            if same_place {
                (kept.value, kept.weight) =
                    (kept.value.wrapping_add(next.value), kept.weight.saturating_add(next.weight));
            }
            same_place
        });
        reading
    }

    pub fn value(&self, key: Key) -> Option<u64> {
        value_at(&self.fields, key).map(|field| field.value)
    }

    pub fn has(&self, field: &Field) -> bool {
        self.value(field.key) == Some(field.value)
    }
}

impl Reader<'_> {
    fn within(&mut self, key: Key, step: std::fmt::Arguments<'_>, read: impl FnOnce(&mut Self, Key)) {
        let length = self.path.len();
        if self.labels.is_some() {
            self.path += &step.to_string();
        }
        read(self, key);
        self.path.truncate(length);
    }

    // The first blocks often have a role each; later ones are a list like any other.
    fn read_blocks(&mut self, blocks: &[Value]) {
        for (index, block) in blocks.iter().enumerate() {
            let key = hash(2, if blocks.len() > 3 { index.min(1) } else { index });
            self.within(key, format_args!("text:"), |reader, key| reader.read(block.get("text").unwrap_or(block), key));
        }
    }

    fn read(&mut self, value: &Value, key: Key) {
        match value {
            _ if self.reading.fields.len() + self.reading.foreign.len() > MOST_FIELDS => {}
            Value::Object(members) if !members.is_empty() => {
                for (name, member) in members {
                    self.read_member(name, member, key);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                self.within(hash(key, '*'), format_args!("/*"), |reader, key| {
                    items.iter().for_each(|item| reader.read(item, key));
                })
            }
            Value::String(text) => self.read_text(text, key),
            other => self.add_value(&other.to_string(), key, false),
        }
    }

    fn read_member(&mut self, name: &str, member: &Value, key: Key) {
        // How long a call took grows under load, by right.
        let times_itself =
            |hint: &str| name.as_bytes().windows(hint.len()).any(|part| part.eq_ignore_ascii_case(hint.as_bytes()));
        if member.is_number() && ["elapsed", "took", "latency"].into_iter().any(times_itself) {
            return;
        }
        if name.len() < MARKER_LENGTH || self.markers.find(name).next().is_none() {
            return self.within(hash(key, name), format_args!("/{name}"), |reader, key| reader.read(member, key));
        }
        self.within(hash(key, '*'), format_args!("/*"), |reader, key| {
            reader.read_text(name, hash(key, "name"));
            reader.read(member, key);
        });
    }

    fn read_text(&mut self, text: &str, key: Key) {
        if matches!(text.as_bytes().trim_ascii_start().first(), Some(b'{' | b'['))
            && self.unpacking < MOST_UNPACKING
            && let Ok(json) = serde_json::from_str::<Value>(text)
        {
            self.unpacking += 1;
            self.read(&json, key);
            self.unpacking -= 1;
            return;
        }
        if text.len() >= MARKER_LENGTH {
            self.read_mentions(text, key);
        }
        if !text.bytes().any(|byte| ends_word(byte.into())) {
            return self.add_value(text, key, self.path.ends_with(':'));
        }
        for (index, word) in text.split(ends_word).filter(|word| !word.is_empty()).enumerate() {
            let index = index.min(MOST_WORDS) + 1;
            self.within(hash(key, index), format_args!(" word {index}"), |reader, key| {
                reader.add_value(word, key, true)
            });
        }
    }

    fn read_mentions(&mut self, text: &str, key: Key) {
        let mut found = self.markers.find(text).take(MOST_FIELDS);
        let Some(first) = found.next() else { return };
        let rest: Vec<_> = found.collect();
        let gap_after =
            |index: usize| rest[index].0.start - if index == 0 { first.0.end } else { rest[index - 1].0.end };
        // In "Results for A. Recent: B, C, A" the list shows others by design, and the marker that stands
        // apart from it is the echo.
        let apart = match rest.as_slice() {
            [] => Some(first.1),
            [only] => Some(first.1).filter(|&marker| marker == only.1),
            [.., last] => match (gap_after(0), gap_after(rest.len() - 1)) {
                (start, end) if 2 * start > 3 * end => Some(first.1),
                (start, end) if 2 * end > 3 * start => Some(last.1),
                _ => None,
            },
        };
        self.add_mentions(hash(key, "mentions"), std::iter::once(first.1).chain(rest.iter().map(|found| found.1)));
        self.add_mentions(hash(key, "apart"), apart);
    }

    fn add_mentions(&mut self, key: Key, markers: impl IntoIterator<Item = Marker>) {
        let mut has_own = false;
        for marker in markers {
            has_own |= marker == self.own;
            self.reading.foreign.extend((marker != self.own).then_some((key, marker)));
        }
        // Zero, so that it stays the same however many items of an array hold the marker.
        self.reading.fields.extend(has_own.then_some(Field { key, value: 0, weight: 0 }));
        self.label(key, |label| label.is_mention = true);
    }

    fn add_value(&mut self, text: &str, key: Key, is_word: bool) {
        let (mut hasher, mut from, mut weight) = (FixedState::default().build_hasher(), 0, text.len());
        if text.len() >= MARKER_LENGTH {
            for (place, _) in self.markers.find(text) {
                text[from..place.start].hash(&mut hasher);
                (from, weight) = (place.end, weight - place.len());
            }
        }
        text[from..].hash(&mut hasher);
        self.reading.fields.push(Field { key, value: hasher.finish(), weight: weight.min(1000) as u32 });
        self.label(key, |label| (label.is_word, label.looks_like_time) = (is_word, looks_like_time(text)));
    }

    fn label(&mut self, key: Key, describe: impl FnOnce(&mut Label)) {
        if let Some(labels) = &mut self.labels {
            describe(labels.entry(key).or_insert_with(|| Label { path: self.path.clone(), ..Label::default() }));
        }
    }
}

/// A signed URL or a packed record has steady parts beside changing ones. A comma can come and go within a number.
fn ends_word(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\n' | '\r' | '?' | '&' | '|' | ';')
}

fn hash(parent: Key, step: impl Hash) -> Key {
    FixedState::default().hash_one((parent, step))
}

/// A time of day, or seconds (or finer) since 1970.
fn looks_like_time(text: &str) -> bool {
    let is_clock = |part: &[u8]| {
        part.iter().zip(b"00:00:00").all(|(&byte, &shape)| byte == shape || (shape == b'0' && byte.is_ascii_digit()))
    };
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    text.as_bytes().windows(8).any(is_clock) || (text.starts_with(['1', '2']) && [10, 13, 16, 19].contains(&digits))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(result: Value) -> (Reading, Labels) {
        let (markers, mut labels) = (Markers::new(1), Labels::default());
        let result = ["A", "B", "C"].iter().enumerate().fold(result, |result, (call, letter)| {
            crate::json::replace(&result, &format!("<{letter}>"), &markers.text(Marker::new(1, call)))
        });
        (Reading::of(&json!({"result": result}), markers, Marker::new(1, 0), Some(&mut labels)), labels)
    }

    fn text(text: &str) -> Value {
        json!({"content": [{"type": "text", "text": text}]})
    }

    #[test]
    fn json_inside_text_and_plain_words_become_fields() {
        let paths = |result| {
            let mut paths: Vec<String> = read(result).1.into_values().map(|label| label.path).collect();
            paths.sort();
            paths
        };
        assert_eq!(paths(text(r#"{"a": [{"b": 1}, {"b": 2}], "elapsedMs": 3}"#)), ["text:/a/*/b"]);
        for words in ["depot 12", "depot=12|at=1700", "/depot/12?signed=4f"] {
            assert_eq!(paths(text(words)), ["text: word 1", "text: word 2"]);
        }
        assert_eq!(paths(json!({"_meta": {"tenant": 1}, "isError": false})), ["_meta:/tenant"]);
    }

    #[test]
    fn the_order_of_a_list_does_not_count_but_its_items_do() {
        let fields = |list| read(json!({"structuredContent": {"list": list}})).0.fields;
        assert_eq!(fields(json!([1, 2, 3])), fields(json!([3, 1, 2])));
        assert_ne!(fields(json!([1, 2, 3])), fields(json!([1, 2, 4])));
    }

    #[test]
    fn an_echo_is_told_from_a_list_of_others_in_the_same_text() {
        let has_clean_echo = |answer| {
            let (reading, labels) = read(text(answer));
            let is_clean = |field: &Field| reading.foreign.iter().all(|(key, _)| *key != field.key);
            reading.fields.iter().any(|field| labels[&field.key].is_mention && is_clean(field))
        };
        assert!(has_clean_echo("Results for <A>. Recent: <B>, <C>, <A>"));
        assert!(has_clean_echo("Recent: <A>, <C>, <B>. Results for <A>"));
        assert!(!has_clean_echo("Recent: <A>, <C>, <B>"));
        assert!(!has_clean_echo("Results for <B>. Recent: <C>, <A>, <B>"));
    }
}
