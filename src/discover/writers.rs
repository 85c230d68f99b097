//! What a tool does to the server's data, and what each of its arguments is for, going by their names.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::safety::{Class, sql_parameter};
use crate::json;
use crate::protocol::{Generator, Schema, Style};
use crate::text::{is_one_of, word_among, words};

const CREATING: &str = "create add new insert register open make enqueue submit record log file issue upload remember";
/// These create only if they are given both a name and what to keep under it.
const STORING: &str = "write save put set store upsert hset rpush lpush sadd";
const DELETING: &str = "delete del remove rm drop destroy erase forget discard";
const CHOOSING: &str = "select use switch choose activate";
const OTHER_VERBS: &str =
    "get list read find search show describe view fetch update edit change modify adjust append all by of to the a an
    for from with and is in on one its this";
const NAMING: &str = "id ids uuid key keys name names slug identifier ref number no code handle permalink path paths file filename filepath";
const SECOND_THINGS: &str = "source target from to parent src dst";
const FREE_TEXT: &str = "text content contents body title description message note comment summary value label reason details holder author";
const AMOUNTS: &str = "amount quantity qty count copy delta by increment unit point score rating priority price cost cent total stock seat vote size weight";
const MOST_TRIES: usize = 64;
const EXAMPLE: &str = "xt000000000000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Reads,
    Creates,
    Changes,
    Deletes,
    /// It sets the session's context, such as its project.
    Chooses,
}

/// A string or a number in a tool's arguments.
#[derive(Clone, Debug)]
pub struct Slot {
    pub pointer: String,
    /// The words of its own key.
    pub words: Vec<String>,
    /// Whether the schema lets it hold any text.
    pub is_free: bool,
    pub is_number: bool,
}

/// A tool with valid arguments to start from.
#[derive(Clone)]
pub struct Form {
    pub name: String,
    pub role: Role,
    pub definition: Value,
    /// What its name says that it is about.
    pub nouns: BTreeSet<String>,
    pub arguments: Value,
    pub slots: Vec<Slot>,
    /// Its optional arguments that take text or a number, each with a value.
    pub options: Vec<(String, Value)>,
}

pub fn singular(word: &str) -> String {
    match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => word
            .strip_suffix('s')
            .filter(|stem| stem.len() > 1 && !stem.ends_with(['s', 'u']))
            .unwrap_or(word)
            .to_owned(),
    }
}

/// The words of a name or a sentence that may name a kind of thing.
pub fn nouns(text: &str) -> BTreeSet<String> {
    let is_noun =
        |word: &String| ![CREATING, STORING, DELETING, CHOOSING, OTHER_VERBS].iter().any(|list| is_one_of(word, list));
    let all = words(text);
    // These are nouns too, anywhere but in the verb's place.
    let is_kept = |(place, word): &(usize, &String)| {
        is_noun(word) || (*place > 0 && is_one_of(&singular(word), "file issue record log set store"))
    };
    all.iter().enumerate().filter(is_kept).map(|(_, word)| singular(word)).collect()
}

impl Role {
    pub fn of(tool: &Value) -> Self {
        let (name, required) = (words(tool["name"].as_str().unwrap_or_default()), &tool["inputSchema"]["required"]);
        // The verb may follow the server's own name, as in `jira_create_issue`.
        let is_verb = |word: &&String| {
            [CREATING, STORING, DELETING, CHOOSING, OTHER_VERBS].iter().any(|list| is_one_of(word, list))
        };
        let first = name.iter().take(2).find(is_verb).filter(|_| name.len() > 2).or(name.first());
        let verb = |list| first.into_iter().chain(name.last()).any(|word| is_one_of(word, list));
        let leads = |list| first.is_some_and(|word| is_one_of(word, list));
        let required = || required.as_array().into_iter().flatten().filter_map(Value::as_str);
        let stores = required().count() > 1
            && required().any(|one| word_among(one, "key name path file filename title").is_some());
        let sets_context =
            // The verb may follow the server's own name, as in `git_set_working_dir`.
            name.iter().take(2).any(|word| is_one_of(word, "set change"))
                && name.iter().any(|word| is_one_of(word, "current active working default cwd"));
        if Class::of(tool).reads() {
            Self::Reads
        } else if verb(DELETING) {
            Self::Deletes
        } else if verb(CHOOSING) || sets_context {
            Self::Chooses
        } else if leads(CREATING) || verb("create add new insert") || (verb(STORING) && stores) {
            Self::Creates
        } else {
            Self::Changes
        }
    }
}

impl Slot {
    fn ends_in(&self, list: &str) -> bool {
        self.words.last().is_some_and(|last| is_one_of(last, list))
    }

    pub fn is_path(&self) -> bool {
        !self.is_number && self.ends_in("path paths file filename filepath")
    }

    /// A folder that is already there, such as a repository.
    pub fn is_folder(&self) -> bool {
        self.words.iter().any(|word| is_one_of(word, "repo repository dir directory folder root project cwd"))
            && (self.is_path() || self.ends_in("dir directory folder root cwd"))
    }

    /// Whether it says which thing is meant.
    pub fn names_a_thing(&self) -> bool {
        self.ends_in(NAMING) || (self.is_number && self.ends_in("index idx row pk position num"))
    }

    pub fn names_a_second_thing(&self) -> bool {
        self.words.first().is_some_and(|first| is_one_of(first, SECOND_THINGS))
    }

    pub fn is_free_text(&self) -> bool {
        self.is_free && self.ends_in(FREE_TEXT)
    }

    pub fn holds_a_body(&self) -> bool {
        self.is_free && self.ends_in("content body text")
    }

    /// Text that an edit must find before it replaces it.
    pub fn is_searched_for(&self) -> bool {
        self.is_free && self.words.first().is_some_and(|first| is_one_of(first, "old find search original"))
    }

    /// The kind of thing that it names, if it says.
    pub fn nouns(&self) -> BTreeSet<String> {
        self.words
            .iter()
            .filter(|word| !is_one_of(word, NAMING) && !is_one_of(word, SECOND_THINGS))
            .map(|word| singular(word))
            .collect()
    }
}

impl Form {
    /// None for a tool that takes SQL, whose statements cannot be guessed.
    pub fn of(tool: &Value) -> Option<Self> {
        let (name, schema) = (tool["name"].as_str().filter(|_| sql_parameter(tool).is_none())?, &tool["inputSchema"]);
        let validator = Schema::new(schema).ok();
        let accepts = |arguments: &Value| validator.as_ref().is_none_or(|validator| validator.accepts(arguments));
        let generate = |style| {
            smallest(
                Generator::new(schema, style).generate(&mut rand::SeedableRng::seed_from_u64(0), EXAMPLE),
                &accepts,
            )
        };
        let (mut arguments, with_options) = (generate(Style::Required), generate(Style::WithOptional));
        for slot in slots(&arguments, "", "").iter().filter(|slot| slot.is_free && slot.ends_in("cell range at")) {
            let is_cell = !slot.ends_in("at") || word_among(&schema["properties"]["at"].to_string(), "cell").is_some();
            arguments.pointer_mut(&slot.pointer).filter(|_| is_cell).into_iter().for_each(|place| *place = "A1".into());
        }
        let is_option = |(name, value): &(&String, &Value)| {
            arguments.get(name).is_none() && (value.is_number() || value.to_string().contains(EXAMPLE))
        };
        let options = with_options.as_object().into_iter().flatten().filter(is_option);
        let options = options
            .map(|(name, value)| (name.clone(), json::replace(value, EXAMPLE, crate::model::PLACEHOLDER)))
            .collect();
        let slots = slots(&arguments, "", "");
        Some(Self {
            name: name.to_owned(),
            role: Role::of(tool),
            definition: tool.clone(),
            nouns: nouns(name),
            arguments,
            slots,
            options,
        })
    }

    /// Puts `unused` for each whole number that may be a reference, such as `into` or `slot`, where 1 would name
    /// something that was there before. In a file of the run's own, a number can only be a place in that file.
    pub fn avoid_small_numbers(&mut self, unused: u64) {
        let schema = Schema::new(&self.definition["inputSchema"]).ok();
        let accepts = |arguments: &Value| schema.as_ref().is_none_or(|schema| schema.accepts(arguments));
        let may_refer = |words: &[String], value: &Value| {
            value.is_u64() && !words.last().is_some_and(|last| is_one_of(&singular(last), AMOUNTS))
        };
        if self.slots.iter().any(Slot::is_path) {
            return;
        }
        for slot in &self.slots {
            let mut changed = self.arguments.clone();
            if let Some(value) = changed.pointer_mut(&slot.pointer).filter(|value| may_refer(&slot.words, value)) {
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

    /// Its arguments, with `value` for each slot that it gives one, and `text` for the marker in the others.
    pub fn filled(&self, text: &str, mut value: impl FnMut(&Slot) -> Option<Value>) -> Value {
        let mut arguments = json::replace(&self.arguments, EXAMPLE, text);
        for slot in &self.slots {
            value(slot).into_iter().zip(arguments.pointer_mut(&slot.pointer)).for_each(|(value, place)| *place = value);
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

fn slots(value: &Value, pointer: &str, key: &str) -> Vec<Slot> {
    if value.is_string() || value.is_number() {
        return vec![Slot {
            pointer: pointer.into(),
            words: words(key),
            is_free: value.to_string().contains(EXAMPLE),
            is_number: value.is_number(),
        }];
    }
    children(value)
        .flat_map(|(step, child)| {
            slots(child, &format!("{pointer}/{step}"), if value.is_array() { key } else { &step })
        })
        .collect()
}
