//! Arguments made from a tool's `inputSchema`: valid, cheap to serve, and different each time.

use rand::prelude::*;
use serde_json::{Map, Value};

use super::strings::Patterns;
use super::validate::resolve;
use super::{Schema, numbers, strings};
use crate::json;

const STAND_IN: &str = "xtzzzzzzzzzzzz";
const TRIES: usize = 30;
const DEEPEST: usize = 12;
/// Values that one set of arguments may hold, whatever the schema asks for.
const MOST_VALUES: usize = 2000;

/// Ways to fill a schema, tried in this order until a tool gives answers that can be told apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Required,
    WithOptional,
    /// Required properties, from the schema's own examples: for tools that refuse made-up values.
    Examples,
    /// Optional properties, and switches both on and off. Only for read-only tools, beside one of the others.
    WithSwitches,
}

pub struct Generator {
    schema: Value,
    style: Style,
    patterns: Patterns,
    validator: Option<Schema>,
    /// The arguments for `STAND_IN`, if only the marker ever differs. Filling that in is several times quicker.
    template: Option<Value>,
    /// Whether a longer marker fits wherever the usual one does.
    stretches: bool,
}

struct Filler<'a> {
    generator: &'a Generator,
    rng: &'a mut SmallRng,
    marker: &'a str,
    values: usize,
}

impl Generator {
    pub fn new(schema: &Value, style: Style) -> Self {
        let (patterns, validator) = (Patterns::of(schema), Schema::new(schema).ok());
        let generator = Self { schema: schema.clone(), style, patterns, validator, template: None, stretches: false };
        let with = |marker: &str| generator.generate(&mut SmallRng::seed_from_u64(0), marker);
        let longer = STAND_IN.repeat(2);
        let stretches =
            generator.patterns.is_empty() && with(&longer) == json::replace(&with(STAND_IN), STAND_IN, &longer);
        Self { template: generator.template(), stretches, ..generator }
    }

    pub fn takes_longer_markers(&self) -> bool {
        self.stretches
    }

    fn template(&self) -> Option<Value> {
        let (mut rng, other) = (SmallRng::seed_from_u64(0), STAND_IN.replace('z', "1"));
        let template = self.generate(&mut rng, STAND_IN);
        let follows_marker = self.generate(&mut rng, &other) == json::replace(&template, STAND_IN, &other);
        (follows_marker && rng == SmallRng::seed_from_u64(0) && self.patterns.is_empty()).then_some(template)
    }

    /// Arguments whose free strings hold `marker`. Rules that cannot be followed directly are met by trying again;
    /// if that fails the last try is returned, and the server has the last word.
    pub fn generate(&self, rng: &mut SmallRng, marker: &str) -> Value {
        if let Some(template) = self.template.as_ref().filter(|_| self.stretches || marker.len() == STAND_IN.len()) {
            return json::replace(template, STAND_IN, marker);
        }
        let mut arguments = Value::Null;
        for _ in 0..TRIES {
            arguments = Filler { generator: self, rng, marker, values: 0 }.value(&self.schema, "", 0);
            if !arguments.is_object() {
                arguments = Map::new().into();
            }
            // A schema that is too wide stays so, however often it is tried.
            let is_too_wide = arguments.as_object().is_some_and(|fields| fields.len() >= MOST_VALUES);
            if is_too_wide || self.validator.as_ref().is_none_or(|validator| validator.accepts(&arguments)) {
                break;
            }
        }
        arguments
    }
}

/// The answer to an elicitation form: always the same for one `word`.
pub fn fill_form(schema: &Value, word: &str) -> Value {
    Generator::new(schema, Style::WithOptional).generate(&mut SmallRng::seed_from_u64(0), word)
}

impl Filler<'_> {
    fn value(&mut self, schema: &Value, name: &str, depth: usize) -> Value {
        self.values += 1;
        if depth > DEEPEST || self.values > MOST_VALUES {
            return Value::Null;
        }
        if let Some(flat) = self.flatten(schema) {
            return self.value(&flat, name, depth + 1);
        }
        if let Some(constant) = schema.get("const") {
            return constant.clone();
        }
        if let Some(choices) = schema["enum"].as_array() {
            let choices: Vec<&Value> = choices.iter().filter(|choice| !choice.is_null()).collect();
            return choices.choose(self.rng).map_or(Value::Null, |&choice| choice.clone());
        }
        if self.generator.style == Style::Examples
            && depth > 0
            && let Some(example) = examples(schema).choose(self.rng)
        {
            return example.clone();
        }
        match type_of(schema) {
            "object" => self.object(schema, depth),
            "array" => self.array(schema, name, depth),
            "integer" => numbers::number(schema, name, true, self.rng),
            "number" => numbers::number(schema, name, false, self.rng),
            "boolean" if self.generator.style == Style::WithSwitches => self.rng.random::<bool>().into(),
            // A switch such as `force` is never turned on unasked.
            "boolean" => schema["default"].as_bool().unwrap_or(false).into(),
            "null" => Value::Null,
            _ => strings::string(schema, name, self.marker, &self.generator.patterns, self.rng).into(),
        }
    }

    /// The schema with one `$ref`, `allOf` or choice merged into it, if it has any.
    fn flatten(&mut self, schema: &Value) -> Option<Value> {
        let keyword = ["$ref", "allOf", "oneOf", "anyOf"].into_iter().find(|keyword| schema.get(keyword).is_some())?;
        let root = &self.generator.schema;
        let resolve = |reference| resolve(root, reference, &mut { MOST_VALUES as u32 });
        let listed = schema[keyword].as_array().into_iter().flatten();
        let parts: Vec<&Value> = match keyword {
            "$ref" => resolve(&schema[keyword]).into_iter().collect(),
            "allOf" => listed.collect(),
            _ => listed.filter(|choice| choice["type"] != "null").choose(self.rng).into_iter().collect(),
        };
        let mut merged = schema.as_object()?.clone();
        merged.remove(keyword);
        for part in parts {
            // A part that is only a reference is resolved first, or two of them would overwrite each other.
            let target = resolve(&part["$ref"]).filter(|_| keyword == "allOf");
            for (key, value) in target.unwrap_or(part).as_object().into_iter().flatten() {
                match (merged.get_mut(key), value) {
                    (Some(Value::Object(ours)), Value::Object(theirs)) => ours.extend(theirs.clone()),
                    (Some(Value::Array(ours)), Value::Array(theirs)) if key == "required" => {
                        ours.extend(theirs.clone())
                    }
                    (Some(_), _) => {}
                    (None, _) => drop(merged.insert(key.clone(), value.clone())),
                }
            }
        }
        Some(merged.into())
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let mut object = Map::new();
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let property = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            object.insert(name.to_owned(), self.value(property, name, depth + 1));
        }
        let least = schema["minProperties"].as_u64().unwrap_or(0) as usize;
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_in_style = match self.generator.style {
                Style::Required | Style::Examples => false,
                Style::WithOptional => property["type"] != "boolean",
                Style::WithSwitches => true,
            };
            let is_wanted = is_in_style && depth <= 3 && !name.to_lowercase().contains("cursor");
            if (is_wanted || object.len() < least) && !object.contains_key(name) {
                object.insert(name.clone(), self.value(property, name, depth + 1));
            }
        }
        if depth > 0 && object.is_empty() && schema["additionalProperties"].is_object() {
            object.insert("key".into(), self.value(&schema["additionalProperties"], "", depth + 1));
        }
        object.into()
    }

    fn array(&mut self, schema: &Value, name: &str, depth: usize) -> Value {
        let tuple = schema["prefixItems"].as_array().or(schema["items"].as_array()).map_or(&[][..], Vec::as_slice);
        // One item carries the marker; none, deep down, ends a recursive schema.
        let wanted = tuple.len().max(usize::from(depth < DEEPEST / 2)) as u64;
        let length =
            wanted.max(schema["minItems"].as_u64().unwrap_or(0)).min(schema["maxItems"].as_u64().unwrap_or(200));
        let rest = schema.get("items").filter(|items| items.is_object()).unwrap_or(&schema["contains"]);
        let mut items: Vec<Value> = Vec::new();
        for index in 0..(length as usize).min(MOST_VALUES) {
            let marker = if index == 0 { self.marker.to_owned() } else { format!("{}n{index}", self.marker) };
            let mut filler = Filler { marker: &marker, rng: self.rng, ..*self };
            items.push(filler.value(tuple.get(index).unwrap_or(rest), name, depth + 1));
            self.values = filler.values;
        }
        items.into()
    }
}

fn type_of(schema: &Value) -> &str {
    let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
    match &schema["type"] {
        Value::String(name) => name,
        Value::Array(names) => names.iter().filter_map(Value::as_str).find(|&name| name != "null").unwrap_or("null"),
        _ if has(&["properties", "required"]) => "object",
        _ if has(&["items", "prefixItems"]) => "array",
        _ if has(&["minimum", "maximum"]) => "number",
        _ => "string",
    }
}

/// Its `examples` and `default`, and for a string whatever its description puts in quotes.
fn examples(schema: &Value) -> Vec<Value> {
    let listed =
        schema["examples"].as_array().into_iter().flatten().chain(schema.get("example")).chain(schema.get("default"));
    let mut examples: Vec<Value> = listed.filter(|example| !example.is_null()).cloned().collect();
    if let Some(description) = schema["description"].as_str().filter(|_| type_of(schema) == "string") {
        for quote in ['\'', '"', '`'] {
            let opens = |&(at, _): &(usize, &str)| description[..at].ends_with([' ', '(', ':']);
            let quoted = description.match_indices(quote).filter(opens);
            let quoted = quoted.filter_map(|(at, _)| Some(description[at + 1..].split_once(quote)?.0));
            // An example URL is a real host, which a run must not send a server to.
            examples.extend(quoted.filter(|text| (1..80).contains(&text.len())).map(Value::from));
        }
    }
    examples.retain(|example| !crate::address::is_address(&example.to_string(), &[]));
    examples
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert, proptest};
    use serde_json::json;

    use super::*;

    fn generate(schema: &Value, style: Style, seed: u64) -> Value {
        Generator::new(schema, style).generate(&mut SmallRng::seed_from_u64(seed), "xt000000000001")
    }

    fn one_property(property: Value) -> Value {
        json!({"type": "object", "required": ["p"], "properties": {"p": property}, "$defs": {
            "point": {"type": "object", "required": ["x"], "properties": {"x": {"type": "number", "exclusiveMaximum": 0}}},
            "named": {"required": ["name"], "properties": {"name": {"type": "string"}}},
            "tree": {"required": ["kids"], "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}},
        }})
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 16, ..crate::seeded_cases() })]

        #[test]
        fn generated_arguments_satisfy_their_schema(seed: u64) {
            let formats = ["date", "date-time", "time", "email", "uri", "hostname", "ipv4", "ipv6", "uuid", "duration"];
            let properties = formats.map(|format| json!({"type": "string", "format": format})).into_iter().chain([
                json!({"enum": ["a", 2, null]}),
                json!({"type": "integer", "minimum": 5000, "maximum": 5003}),
                json!({"type": "integer", "exclusiveMinimum": -9, "maximum": -2, "multipleOf": 4}),
                json!({"type": "integer", "minimum": -9007199254740991_i64, "maximum": 9007199254740991_i64}),
                json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001}),
                json!({"type": "string", "maxLength": 3}),
                json!({"type": "string", "minLength": 40}),
                json!({"type": "string", "pattern": "^[A-Z]{3}-\\d{4}$"}),
                json!({"type": "string", "pattern": "^(?!-)[^\\s]+\\.txt$", "minLength": 8}),
                json!({"type": ["null", "integer"]}),
                json!({"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": true}),
                json!({"type": "array", "prefixItems": [{"type": "number"}, {"const": "x"}], "items": false}),
                json!({"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]}),
                json!({"allOf": [{"$ref": "#/$defs/point"}, {"$ref": "#/$defs/named"}]}),
                json!({"$ref": "#/$defs/tree"}),
            ]);
            for schema in properties.map(one_property) {
                let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
                let arguments = generate(&schema, Style::Required, seed);
                prop_assert!(validator.is_valid(&arguments), "{arguments} for {}", schema["properties"]);
            }
        }
    }

    #[test]
    fn free_strings_hold_the_marker_and_addresses_lead_nowhere() {
        let schema = json!({"required": ["query", "pageUrl", "host"], "properties": {"force": {"type": "boolean"}}});
        let expected = json!({"query": "xt000000000001", "pageUrl": "https://xt000000000001.invalid/", "host": "xt000000000001.invalid"});
        assert_eq!(generate(&schema, Style::WithOptional, 1), expected);
    }

    #[test]
    fn what_is_drawn_or_encoded_differs_from_call_to_call() {
        for property in
            [json!({"enum": [1, 2]}), json!({"type": "string", "format": "byte"}), json!({"type": "string"})]
        {
            let (generator, mut rng) =
                (Generator::new(&one_property(property), Style::Required), SmallRng::seed_from_u64(1));
            let mut all: Vec<Value> =
                (10..30).map(|call| generator.generate(&mut rng, &format!("xt0000000000{call}"))).collect();
            all.dedup();
            assert!(all.len() > 1, "{all:?}");
        }
    }

    #[test]
    fn waits_are_short() {
        let schema = json!({"required": ["delay_ms", "seconds"], "additionalProperties": {"type": "number"}});
        for arguments in (0..50).map(|seed| generate(&schema, Style::Required, seed)) {
            assert!(arguments["delay_ms"].as_f64() <= Some(20.0) && arguments["seconds"].as_f64() <= Some(0.02));
        }
    }

    #[test]
    fn examples_come_from_the_description_when_there_are_no_others() {
        let schema = one_property(json!({"type": "string", "description": "The user's zone (e.g. 'Europe/Paris')"}));
        assert_eq!(generate(&schema, Style::Examples, 1), json!({"p": "Europe/Paris"}));
    }

    #[test]
    fn a_schema_that_asks_for_endless_arguments_gets_bounded_ones() {
        let wide = json!({"type": "array", "minItems": 1_000_000, "maxItems": 1_000_000, "items": {"$ref": "#"}});
        assert!(generate(&one_property(wide), Style::Required, 1).to_string().len() < 200_000);
    }
}
