//! JSON Schema validation that a server cannot turn against the harness: nothing is fetched, and cost is bounded.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Value, json};

use super::dialect;

use crate::limits;
use crate::quote::Quote;
use crate::text::shorten;

/// Subschemas inside each other at one place of an instance. More means that the schema refers to itself in place.
const IN_PLACE_DEPTH: usize = 64;

const NULLABLE: &str = r#"is wrong only in its dialect: `nullable` is OpenAPI's, so strict clients reject a null there; add "null" to the type"#;

pub struct Schema {
    validator: Validator,
    /// Kept only if it has references, the one way for a small schema to cost a great deal.
    referring: Option<Value>,
    /// How it had to be read otherwise than it is written, each as the end of a sentence.
    pub remarks: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Problem {
    /// Where the value breaks the schema, and how.
    Invalid(String),
    /// It was not validated.
    TooCostly,
}

impl Schema {
    /// An error says why it cannot be used.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let text = schema.to_string();
        let referring =
            ["\"$ref\"", "\"$dynamicRef\"", "\"$recursiveRef\""].iter().any(|keyword| text.contains(keyword));
        if referring && !is_affordable(schema, &Value::Null) {
            return Err("it refers to itself without end, or costs too much to check".into());
        }
        let (mut schema, mut remarks) = (schema.clone(), Vec::new());
        dialect::visit(&mut schema, &mut |keywords| {
            remarks.extend(dialect::allow_null(keywords).then(|| NULLABLE.to_owned()));
            let Some(pattern) = keywords.get("pattern").and_then(Value::as_str).map(dialect::respell) else { return };
            if build(&json!({"pattern": pattern}), None).is_ok() {
                keywords.insert("pattern".into(), pattern.into());
            } else if let Some(pattern) = keywords.remove("pattern") {
                remarks.push(format!("has a pattern that was not checked: {}", shorten(&pattern.to_string(), 80)));
            }
        });
        remarks.sort();
        remarks.dedup();
        let validator = build(&schema, None).or_else(|problem| {
            let mut plain = schema.clone();
            plain.as_object_mut().and_then(|keywords| keywords.remove("$schema"));
            let drafts = [(Draft::Draft202012, "2020-12"), (Draft::Draft7, "draft 7"), (Draft::Draft4, "draft 4")];
            let built = drafts.into_iter().find_map(|(draft, name)| Some((build(&plain, Some(draft)).ok()?, name)));
            let (validator, name) = built.ok_or(problem)?;
            remarks.push(format!(
                "is wrong only in its dialect: it was read as {name}, which its $schema does not say, so strict clients reject it"
            ));
            Ok::<_, String>(validator)
        })?;
        Ok(Self { validator, referring: referring.then_some(schema), remarks })
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.can_afford(value) && self.validator.is_valid(value)
    }

    pub fn check(&self, value: &Value) -> Result<(), Problem> {
        if !self.can_afford(value) {
            return Err(Problem::TooCostly);
        }
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let Err(problem) = self.validator.validate(value) else { return Ok(()) };
        Err(match (problem.kind(), problem.instance_path().as_str()) {
            (ValidationErrorKind::BacktrackLimitExceeded { .. }, _) => Problem::TooCostly,
            (_, "") => Problem::Invalid(shorten(&quoted(&problem), 200)),
            (_, place) => {
                Problem::Invalid(shorten(&format!("at {}: {}", Quote::Place.of(place), quoted(&problem)), 200))
            }
        })
    }

    fn can_afford(&self, value: &Value) -> bool {
        self.referring.as_ref().is_none_or(|schema| is_affordable(schema, value))
    }
}

fn build(schema: &Value, draft: Option<Draft>) -> Result<Validator, String> {
    // Formats are annotations in 2020-12, so a server that bends one has broken no rule.
    let options = || {
        let options = jsonschema::options().offline().should_validate_formats(false);
        draft.into_iter().fold(options, |options, draft| options.with_draft(draft))
    };
    let backtracking = PatternOptions::fancy_regex().backtrack_limit(limits::PATTERN_STEPS);
    let validator = options().with_pattern_options(PatternOptions::regex()).build(schema);
    validator.or_else(|_| options().with_pattern_options(backtracking).build(schema)).map_err(|problem| {
        let why = match problem.kind() {
            ValidationErrorKind::Referencing(_) => {
                format!("a $ref leads outside it, and none is ever fetched ({problem})")
            }
            _ => problem.to_string(),
        };
        shorten(&why, 200)
    })
}

/// What a reference within `root` points to: a JSON Pointer, an anchor or an embedded `$id`.
/// Searching for one of the last two uses up `steps`.
pub fn resolve<'a>(root: &'a Value, reference: &Value, steps: &mut u32) -> Option<&'a Value> {
    let (resource, fragment) = reference.as_str().map(|text| text.split_once('#').unwrap_or((text, "")))?;
    let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8().ok()?;
    let is_resource =
        |schema: &Value| schema["$id"].as_str().is_some_and(|id| id.trim_end_matches('#').ends_with(resource));
    let base = if resource.is_empty() { root } else { find(root, &is_resource, steps)? };
    let is_anchor = |schema: &Value| ["$anchor", "$dynamicAnchor"].iter().any(|keyword| schema[keyword] == *fragment);
    base.pointer(&fragment).or_else(|| find(base, &is_anchor, steps))
}

fn find<'a>(value: &'a Value, wanted: &impl Fn(&Value) -> bool, steps: &mut u32) -> Option<&'a Value> {
    *steps = steps.checked_sub(1)?;
    match value {
        Value::Object(_) if wanted(value) => Some(value),
        Value::Object(fields) => fields.values().find_map(|field| find(field, wanted, steps)),
        Value::Array(items) => items.iter().find_map(|item| find(item, wanted, steps)),
        _ => None,
    }
}

fn is_affordable(root: &Value, value: &Value) -> bool {
    walk(root, root, value, 0, &mut { limits::SCHEMA_STEPS }).is_some()
}

/// Visits every subschema that validation could apply to each part of `value`. None when `steps` run out.
fn walk(root: &Value, schema: &Value, value: &Value, in_place: usize, steps: &mut u32) -> Option<()> {
    let keywords = schema.as_object().map_or(0, |keywords| keywords.len()) as u32;
    *steps = steps.checked_sub(1 + keywords / 8).filter(|_| in_place < IN_PLACE_DEPTH)?;
    let members = || value.as_object().into_iter().flatten();
    let items = || value.as_array().into_iter().flatten();
    for (keyword, argument) in schema.as_object().into_iter().flatten() {
        let is_reference = matches!(keyword.as_str(), "$ref" | "$dynamicRef" | "$recursiveRef");
        let target = is_reference.then(|| resolve(root, argument, steps)).flatten();
        let listed = || argument.as_array().into_iter().flatten();
        let named = || argument.as_object().into_iter().flat_map(|fields| fields.values());
        let mut apply =
            |schema, part| walk(root, schema, part, if std::ptr::eq(part, value) { in_place + 1 } else { 0 }, steps);
        match keyword.as_str() {
            _ if is_reference => apply(target.unwrap_or(&Value::Null), value)?,
            "allOf" | "anyOf" | "oneOf" => listed().try_for_each(|branch| apply(branch, value))?,
            "not" | "if" | "then" | "else" => apply(argument, value)?,
            "dependentSchemas" | "dependencies" => named().try_for_each(|branch| apply(branch, value))?,
            "properties" => members().try_for_each(|(name, part)| apply(&argument[name], part))?,
            "patternProperties" => members().try_for_each(|(_, part)| named().try_for_each(|one| apply(one, part)))?,
            "additionalProperties" | "unevaluatedProperties" => members()
                .filter(|(name, _)| schema["properties"].get(name).is_none())
                .try_for_each(|(_, part)| apply(argument, part))?,
            "prefixItems" | "items" if argument.is_array() => {
                listed().zip(items()).try_for_each(|(one, part)| apply(one, part))?
            }
            "items" | "contains" | "additionalItems" | "unevaluatedItems" => {
                items().try_for_each(|part| apply(argument, part))?
            }
            _ => {}
        }
    }
    Some(())
}

/// The problem in words, with the value that has it told apart from them.
fn quoted(problem: &jsonschema::ValidationError<'_>) -> String {
    let (said, value) = (problem.to_string(), problem.instance().to_string());
    // The schema's own words are public, and an unknown field's name may be data.
    let rest = |words: &str| Quote::Prose.of(words);
    said.strip_prefix(&value).map_or_else(|| rest(&said), |words| Quote::Answer.of(&value) + &rest(words))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_violation_says_where_it_is() {
        let schema = Schema::new(&json!({"properties": {"lon": {"type": "number"}}})).unwrap();
        assert_eq!(schema.check(&json!({"lon": 1})), Ok(()));
        assert!(
            matches!(schema.check(&json!({"lon": "x"})), Err(Problem::Invalid(why)) if crate::quote::unquote(&why).starts_with("at /lon"))
        );
    }

    #[test]
    fn another_dialect_is_said_to_be_one_and_still_checked() {
        for (schema, good, bad) in [
            (
                json!({"properties": {"nullable": {"type": "string", "nullable": true}}}),
                json!({"nullable": null}),
                json!({"nullable": 1}),
            ),
            (json!({"items": [{"type": "string"}, {"type": "number"}]}), json!(["a", 1]), json!([1, "a"])),
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
        ] {
            let schema = Schema::new(&schema).unwrap();
            assert!(schema.accepts(&good) && !schema.accepts(&bad), "{good}");
            assert!(schema.remarks[0].contains("dialect"));
        }
    }

    #[test]
    fn patterns_are_read_as_ecma_262() {
        for (pattern, good, bad) in [
            ("^a[^]b$", "a\nb", "ab"),
            (r"^[[\]]+$", "[]", "a"),
            (r"^{\w{2}}$", "{ab}", "{a}"),
            (r"^\<a\>|[]$", "<a>", "a"),
            (r"^[a&&b]\p{Lu}$", "&É", "&é"),
        ] {
            let schema = Schema::new(&json!({"pattern": pattern})).unwrap();
            assert!(
                schema.remarks.is_empty() && schema.accepts(&json!(good)) && !schema.accepts(&json!(bad)),
                "{pattern}"
            );
        }
        assert!(Schema::new(&json!({"pattern": "("})).unwrap().remarks[0].contains("not checked"));
    }

    #[test]
    fn outside_references_and_endless_ones_are_refused() {
        for reference in ["http://127.0.0.1:9/a.json", "file:///etc/hostname", "#"] {
            assert!(Schema::new(&json!({"$ref": reference})).is_err(), "{reference}");
        }
    }

    #[test]
    fn a_recursive_schema_is_used_until_it_branches_out_of_bounds() {
        let deep = (0..60).fold(json!(1), |inner, _| json!([inner]));
        let branch = json!({"type": "array", "items": {"$ref": "#"}});
        assert_eq!(Schema::new(&json!({"anyOf": [branch, {"const": 1}]})).unwrap().check(&deep), Ok(()));
        assert_eq!(Schema::new(&json!({"anyOf": [branch, branch]})).unwrap().check(&deep), Err(Problem::TooCostly));
    }

    #[test]
    fn searching_for_anchors_counts_towards_the_cost() {
        let level =
            |n: usize| json!({"$anchor": format!("a{n}"), "allOf": vec![json!({"$ref": format!("#a{}", n + 1)}); 2]});
        let filler = (0..3000).map(|n| (format!("filler{n}"), json!({})));
        let all: Value = filler.chain((0..15).map(|n| (format!("level{n}"), level(n)))).collect();
        assert!(Schema::new(&json!({"$defs": all, "$ref": "#a0"})).err().unwrap().contains("costs too much"));
    }

    #[test]
    fn a_catastrophic_pattern_ends() {
        let text = json!("a".repeat(60) + "!");
        assert!(matches!(Schema::new(&json!({"pattern": "^(a+)+$"})).unwrap().check(&text), Err(Problem::Invalid(_))));
        assert_eq!(Schema::new(&json!({"pattern": "^(a+)+\\1$"})).unwrap().check(&text), Err(Problem::TooCostly));
    }
}
