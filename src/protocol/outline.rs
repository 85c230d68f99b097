//! The start of each list and object in a large message. Parsed whole, JSON takes over ten times its bytes.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MOST_ITEMS: usize = 100;
const MOST_MEMBERS: usize = 200;
/// Past this many values, a list keeps only its first item, and an object its first few members.
const MOST_VALUES: usize = 5000;
const FEWEST_MEMBERS: usize = 12;

#[derive(Default)]
struct Outline {
    values: Cell<usize>,
    is_cut: Cell<bool>,
}

/// The outline, and whether anything was left out.
pub fn outline(text: &str) -> serde_json::Result<(Value, bool)> {
    let (outline, mut parser) = (Outline::default(), serde_json::Deserializer::from_str(text));
    let value = outline.deserialize(&mut parser)?;
    parser.end().map(|()| (value, outline.is_cut.get()))
}

impl Outline {
    fn has_room(&self, kept: usize, fewest: usize, most: usize) -> bool {
        kept < if self.values.get() < MOST_VALUES { most } else { fewest }
    }
}

impl<'de> DeserializeSeed<'de> for &Outline {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.values.update(|values| values + 1);
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $kind:ty),+) => {$(
        fn $visit<E: Error>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )+};
}

impl<'de> Visitor<'de> for &Outline {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while self.has_room(kept.len(), 1, MOST_ITEMS) {
            let Some(item) = items.next_element_seed(self)? else { return Ok(Value::Array(kept)) };
            kept.push(item);
        }
        while items.next_element::<IgnoredAny>()?.is_some() {
            self.is_cut.set(true);
        }
        Ok(Value::Array(kept))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = members.next_key::<String>()? {
            if self.has_room(kept.len(), FEWEST_MEMBERS, MOST_MEMBERS) {
                kept.insert(name, members.next_value_seed(self)?);
            } else {
                members.next_value::<IgnoredAny>()?;
                self.is_cut.set(true);
            }
        }
        Ok(Value::Object(kept))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_keeps_what_follows_a_long_list_and_all_of_a_small_message() {
        let small = json!({"id": 1, "result": {"rows": [1.5, -2, null, true, "é"]}});
        assert_eq!(outline(&small.to_string()).unwrap(), (small, false));
        let large = json!({"a": vec![vec![0; 200]; 200], "id": 7, "result": {"isError": true}});
        let (kept, is_cut) = outline(&large.to_string()).unwrap();
        assert_eq!((&kept["id"], &kept["result"], is_cut), (&large["id"], &large["result"], true));
        assert!(kept.to_string().len() < 3 * MOST_VALUES && outline("[1] x").is_err());
    }
}
