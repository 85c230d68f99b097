//! All that is known of a tool before it is called: its effect, and its parameters at any depth.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Parameter;
use crate::hints::{self, Class, ToolEffect, nouns, singular, sql_parameter};
use crate::json;
use crate::protocol::{Generator, Schema, Style};
use crate::text::words;

const MOST_OPTIONAL: usize = 40;
const MOST_TRIES: usize = 64;
const EXAMPLE: &str = "xt000000000000";

/// A tool with valid arguments to start from.
#[derive(Clone)]
pub struct ToolModel {
    pub name: String,
    pub class: Class,
    pub effect: ToolEffect,
    pub definition: Value,
    /// What its name says that it is about.
    pub nouns: BTreeSet<String>,
    pub arguments: Value,
    /// One for each string and number in those arguments.
    pub parameters: Vec<Parameter>,
    /// The others at the top level.
    optional: Vec<Parameter>,
    /// Its optional arguments that take text or a number, each with a value.
    pub options: Vec<(String, Value)>,
}

impl ToolModel {
    pub fn of(tool: &Value) -> Self {
        let (name, schema) = (tool["name"].as_str().unwrap_or_default(), &tool["inputSchema"]);
        let validator = Schema::new(schema).ok();
        let accepts = |arguments: &Value| validator.as_ref().is_none_or(|validator| validator.accepts(arguments));
        let generate = |style| {
            smallest(
                Generator::new(schema, style).generate(&mut rand::SeedableRng::seed_from_u64(0), EXAMPLE),
                &accepts,
            )
        };
        let (mut arguments, with_options) = (generate(Style::Required), generate(Style::WithOptional));
        for parameter in
            parameters_in(tool, &arguments, "").iter().filter(|parameter| parameter.is_free && parameter.takes_a_cell())
        {
            arguments.pointer_mut(&parameter.pointer).into_iter().for_each(|place| *place = "A1".into());
        }
        let is_option = |(name, value): &(&String, &Value)| {
            arguments.get(name).is_none() && (value.is_number() || value.to_string().contains(EXAMPLE))
        };
        let options = with_options.as_object().into_iter().flatten().filter(is_option);
        let options = options
            .map(|(name, value)| (name.clone(), json::replace(value, EXAMPLE, crate::model::PLACEHOLDER)))
            .collect();
        let parameters = parameters_in(tool, &arguments, "");
        let has_parameter =
            |step: &String| parameters.iter().any(|parameter| parameter.pointer.split('/').nth(1) == Some(step));
        let others = children(&schema["properties"]).map(|(step, _)| step).filter(|step| !has_parameter(step));
        let optional =
            others.take(MOST_OPTIONAL).filter_map(|step| Parameter::at(tool, &format!("/{step}"), None)).collect();
        Self {
            name: name.to_owned(),
            class: Class::of(tool),
            effect: ToolEffect::guess(tool),
            definition: tool.clone(),
            nouns: nouns(name),
            arguments,
            parameters,
            optional,
            options,
        }
    }

    pub fn all_parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().chain(&self.optional)
    }

    /// Its statements cannot be guessed.
    pub fn takes_sql(&self) -> bool {
        sql_parameter(&self.definition).is_some()
    }

    /// Puts `unused` for each whole number that may be a reference, such as `into` or `slot`, where 1 would name
    /// something that was there before. In a file of the run's own, a number can only be a place in that file.
    pub fn avoid_small_numbers(&mut self, unused: u64) {
        let schema = Schema::new(&self.definition["inputSchema"]).ok();
        let accepts = |arguments: &Value| schema.as_ref().is_none_or(|schema| schema.accepts(arguments));
        let may_refer = |words: &[String], value: &Value| {
            value.is_u64() && !words.last().is_some_and(|last| hints::AMOUNTS.has(&singular(last)).suggests())
        };
        if self.parameters.iter().any(Parameter::is_path) {
            return;
        }
        for parameter in &self.parameters {
            let mut changed = self.arguments.clone();
            if let Some(value) =
                changed.pointer_mut(&parameter.pointer).filter(|value| may_refer(&parameter.words, value))
            {
                *value = unused.into();
                self.arguments = if accepts(&changed) { changed } else { self.arguments.take() };
            }
        }
        for (name, value) in self.options.iter_mut().filter(|(name, value)| may_refer(&words(name), value)) {
            let mut changed = self.arguments.clone();
            changed[name.as_str()] = unused.into();
            *value = if accepts(&changed) { unused.into() } else { value.take() };
        }
    }

    /// Its arguments, with `value` for each parameter that it gives one, and `text` for the marker in the others.
    pub fn filled(&self, text: &str, mut value: impl FnMut(&Parameter) -> Option<Value>) -> Value {
        let mut arguments = json::replace(&self.arguments, EXAMPLE, text);
        for parameter in &self.parameters {
            value(parameter)
                .into_iter()
                .zip(arguments.pointer_mut(&parameter.pointer))
                .for_each(|(value, place)| *place = value);
        }
        arguments
    }

    pub fn description(&self) -> &str {
        self.definition["description"].as_str().unwrap_or_default()
    }
}

/// With one item in each list and 1 for each number, wherever the schema takes that. An amount of 1 meets a limit soonest.
fn smallest(arguments: Value, accepts: &impl Fn(&Value) -> bool) -> Value {
    let shrink = |value: &mut Value| match value {
        Value::Array(items) => items.len() > 1 && items.drain(1..).count() > 0,
        Value::Number(_) => std::mem::replace(value, json!(1)) != 1,
        _ => false,
    };
    let (mut least, mut places, mut unvisited) = (arguments.clone(), Vec::new(), vec![String::new()]);
    while let Some(pointer) = unvisited.pop() {
        let Some(value) = least.pointer_mut(&pointer) else { continue };
        places.extend(shrink(value).then(|| pointer.clone()));
        unvisited.extend(children(value).map(|(step, _)| format!("{pointer}/{step}")));
    }
    if accepts(&least) {
        return least;
    }
    // Each try checks the whole, so a wide schema gets only so many.
    places.iter().take(MOST_TRIES).fold(arguments, |kept, pointer| {
        let mut changed = kept.clone();
        if changed.pointer_mut(pointer).is_some_and(shrink) && accepts(&changed) { changed } else { kept }
    })
}

fn children(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, field)| (name.replace('~', "~0").replace('/', "~1"), field));
    fields.chain(value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item)))
}

fn parameters_in(tool: &Value, value: &Value, pointer: &str) -> Vec<Parameter> {
    if value.is_string() || value.is_number() {
        return Vec::from_iter(Parameter::at(tool, pointer, Some((value, value.to_string().contains(EXAMPLE)))));
    }
    children(value).flat_map(|(step, child)| parameters_in(tool, child, &format!("{pointer}/{step}"))).collect()
}
