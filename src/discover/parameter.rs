//! An argument that may need a real value, and the values to try for it, the likeliest first.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::answer::plain;
use super::harvest::{Form, Found, Group, Stock, is_id_shaped};
use super::safety::{required_names, sql_parameter};
use super::withheld::names_an_address;
use crate::model::PLACEHOLDER;
use crate::text::{is_one_of, word_among, words};

const MOST_GUESSES: usize = 40;
/// What each further value of one group loses, so that other groups get an early try.
const DECAY: i32 = 9;
/// Words that say nothing of what a value is.
const VAGUE: &str = "get list read find search show describe view fetch all by of the id name key identifier value item result data content text info";

/// What an argument's name and description say that it takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    Sql,
    Arithmetic,
    Address,
    Path,
    Pattern,
    SearchWords,
    Id,
    /// One of the values that its schema lists.
    Choice,
    /// Anything else, perhaps free text.
    Other,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub takes: Takes,
    pub is_required: bool,
    is_list: bool,
    is_integer: bool,
    /// The words of its own name, and of its tool's.
    nouns: Vec<String>,
    tool_nouns: Vec<String>,
    description: String,
    choices: Vec<Value>,
    /// What its schema and description put forward, and what its tool's description and errors do.
    own_hints: Stock,
}

#[derive(Clone)]
pub struct Guess {
    pub value: Value,
    pub score: i32,
    /// The arguments of the call that gave it.
    pub given: Arc<Value>,
    /// Its group's place in the stock.
    pub group: Option<usize>,
}

/// A value that has worked for an argument of this name.
pub struct Proven {
    pub parameter: String,
    pub tool: String,
    pub value: Value,
}

impl Parameter {
    /// The tool's strings, whole-number ids and required enums, and lists of them.
    pub fn all_of(tool: &Value, stock: &Stock) -> Vec<Self> {
        let input = &tool["inputSchema"];
        let required = required_names(tool);
        let parameter = |(name, declared): (&String, &Value)| {
            let outer = without_null(declared, input);
            let is_list = outer["type"] == "array";
            let schema = if is_list { without_null(&outer["items"], input) } else { outer };
            let has_type = |wanted: &str| {
                schema["type"] == wanted
                    || schema["type"].as_array().is_some_and(|types| types.contains(&wanted.into()))
            };
            let description = declared["description"].as_str().unwrap_or_default();
            let takes = takes(name, description, schema, tool);
            let is_integer = !has_type("string") && (has_type("integer") || has_type("number"));
            let is_required = required.contains(name.as_str());
            let is_searched = match takes {
                // A harvested statement could be anything, so SQL keeps the SELECT that it was given.
                Takes::Sql => false,
                Takes::Choice => is_required,
                _ => schema.get("const").is_none() && (has_type("string") || (is_integer && takes == Takes::Id)),
            };
            let mut own_hints = stock.emptied();
            for example in ["examples", "example", "default"].iter().filter_map(|key| declared.get(key)) {
                own_hints.add_example(example, name);
            }
            own_hints.add_hints(description, name, &Value::Null);
            own_hints.add_hints(tool["description"].as_str().unwrap_or_default(), "", &Value::Null);
            is_searched.then(|| Self {
                name: name.clone(),
                takes,
                is_required,
                is_list,
                is_integer,
                nouns: nouns(name),
                tool_nouns: nouns(tool["name"].as_str().unwrap_or_default()),
                description: description.to_owned(),
                choices: schema["enum"].as_array().cloned().unwrap_or_default(),
                own_hints,
            })
        };
        input["properties"].as_object().into_iter().flatten().take(40).filter_map(parameter).collect()
    }

    /// An error may list the values that would do.
    pub fn learn_from_error(&mut self, error: &str, arguments: &Value) {
        self.own_hints.add_hints(error, "", arguments);
    }

    /// The argument that holds this one value.
    pub fn holding(&self, value: &Value) -> Value {
        if self.is_list { json!([value]) } else { value.clone() }
    }

    /// Whether a made-up value can be expected to find nothing.
    pub fn looks_up(&self) -> bool {
        matches!(self.takes, Takes::Id | Takes::Path | Takes::Pattern | Takes::SearchWords)
    }

    /// `favoured` is a group that has already given a value that works.
    pub fn guesses(&self, stock: &Stock, proven: &[Proven], favoured: Option<usize>) -> Vec<Guess> {
        let guess = |value: Value, score| Guess { value, score, given: Arc::default(), group: None };
        if self.takes == Takes::Choice {
            return self.choices.iter().take(MOST_GUESSES).map(|choice| guess(choice.clone(), 0)).collect();
        }
        let mut guesses: Vec<Guess> =
            self.in_its_language(stock).into_iter().map(|(text, score)| guess(text.into(), score)).collect();
        let shared = stock.groups.iter().enumerate().map(|(place, group)| (Some(place), group));
        for (place, group) in shared.chain(self.own_hints.groups.iter().map(|group| (None, group))) {
            let of_group =
                self.score_of_group(group, place.is_none()) + if place.is_some() && place == favoured { 60 } else { 0 };
            let mut scored: Vec<Guess> = group
                .values
                .iter()
                .flat_map(|found| self.variants(found))
                .filter_map(|(value, given)| {
                    Some(Guess {
                        score: of_group + self.score_of_value(&value)?,
                        value: self.typed(&value)?,
                        given,
                        group: place,
                    })
                })
                .collect();
            scored.sort_by_key(|guess| -guess.score);
            guesses.extend(
                scored.into_iter().zip(0..).map(|(guess, rank)| Guess { score: guess.score - DECAY * rank, ..guess }),
            );
        }
        let is_alike = |one: &&Proven| one.parameter == self.name && self.score_of_value(&one.value).is_some();
        for (one, rank) in proven.iter().filter(is_alike).zip(0..) {
            // Every kind of thing has an `id`, but a `repo_path` is the same everywhere.
            let is_same_thing = !self.nouns.is_empty() || shares(&nouns(&one.tool), &self.tool_nouns);
            let score = if is_same_thing { 80 } else { 40 } + self.score_of_value(&one.value).unwrap_or(0) - 3 * rank;
            guesses.extend(self.typed(&one.value).map(|value| guess(value, score)));
        }
        guesses.sort_by_key(|guess| -guess.score);
        let mut seen = HashSet::default();
        guesses.into_iter().filter(|guess| seen.insert(guess.value.to_string())).take(MOST_GUESSES).collect()
    }

    /// Values that need no harvest, each with its score.
    fn in_its_language(&self, stock: &Stock) -> Vec<(String, i32)> {
        let all = |texts: &[&str], score| texts.iter().map(|text| ((*text).to_owned(), score)).collect::<Vec<_>>();
        let is_about = |list| word_among(&self.name, list).is_some();
        match self.takes {
            _ if self.is_integer => all(&[], 0),
            Takes::Sql | Takes::Choice => all(&[], 0),
            Takes::Arithmetic => {
                (1..=12).map(|term| (format!("{} + {}", 100_003 * term, 7919 * term * term), 100)).collect()
            }
            Takes::Address => all(
                &[&format!("data:text/plain,{PLACEHOLDER}")],
                if self.description.contains("data:") { 100 } else { 30 },
            ),
            Takes::Path => all(&["."], 30),
            Takes::Pattern => {
                let files = stock
                    .groups
                    .iter()
                    .flat_map(|group| &group.values)
                    .filter_map(|found| Path::new(found.value.as_str()?).extension()?.to_str());
                let endings: BTreeSet<&str> = files.filter(|ending| ending.chars().all(char::is_alphabetic)).collect();
                endings
                    .into_iter()
                    .take(4)
                    .map(|ending| (format!("*.{ending}"), 35))
                    .chain(all(&["*", "**/*"], 45))
                    .chain(all(&["in", "e"], 32))
                    .collect()
            }
            Takes::SearchWords => all(&["the", "a"], 15),
            _ if self.description.contains("YYYY-MM-DD") => {
                all(&["2024-01-15", "2024-03-02", "2023-11-30", "2024-07-09"], 90)
            }
            _ if self.description.contains("HH:MM") => all(&["09:15", "13:40", "17:05", "22:30"], 90),
            _ if is_about("revision rev ref commit branch sha target") => all(&["HEAD", "HEAD~1", "HEAD~2"], 40),
            _ if is_about("cell range") => all(&["A1", "B2", "A2"], 60),
            Takes::Other => all(&[PLACEHOLDER], 30),
            Takes::Id => all(&["1"], 5),
        }
    }

    fn score_of_group(&self, group: &Group, is_own: bool) -> i32 {
        let (label, name) = (words(&group.label), words(&self.name));
        let around = nouns(&format!("{} {} {}", group.label, group.parent, group.source));
        let is_searched = matches!(self.takes, Takes::SearchWords | Takes::Pattern);
        let for_form = match group.form {
            Form::Word => {
                if is_searched {
                    30
                } else {
                    -20
                }
            }
            Form::ObjectKey => -5,
            Form::Field => 0,
            Form::Item => 10,
            Form::CommandLine => {
                if self.takes == Takes::Path {
                    25
                } else {
                    0
                }
            }
        };
        let same_ending = label.last().map(|last| singular(last)) == name.last().map(|last| singular(last));
        let both_name_things = self.takes == Takes::Id
            && label.last().is_some_and(|last| is_one_of(last, "id name key slug permalink title path number"));
        let bonuses = [
            (same_ending, 35),
            (both_name_things, 12),
            (shares(&around, &self.nouns), 25),
            (shares(&around, &self.tool_nouns), 18),
            (is_own, 15),
        ];
        for_form + bonuses.iter().filter(|(applies, _)| *applies).map(|(_, bonus)| bonus).sum::<i32>()
    }

    /// None for a value that must not go here.
    fn score_of_value(&self, value: &Value) -> Option<i32> {
        let text = plain(value);
        let is_file = Path::new(&text)
            .extension()
            .is_some_and(|ending| ending.to_string_lossy().chars().all(char::is_alphabetic));
        let all_nouns = || self.nouns.iter().chain(&self.tool_nouns);
        let wants_folder =
            all_nouns().any(|noun| is_one_of(noun, "dir directory folder repo repository project root tree"));
        Some(match self.takes {
            // What is left of URIs leads only to the server's own resources.
            Takes::Address => text.contains("://").then_some(30)?,
            _ if text.contains("://") => -15,
            Takes::Path if is_file => (if wants_folder { 5 } else { 40 }) + if text.starts_with('/') { 5 } else { 0 },
            Takes::Path if text.contains('/') => {
                if wants_folder {
                    40
                } else {
                    25
                }
            }
            Takes::Path => -10,
            _ if text.starts_with('/') => -15,
            Takes::Id if is_id_shaped(&text) && !text.contains(' ') && (value.is_string() || self.is_integer) => 12,
            _ if value.is_number() && !self.is_integer => -15,
            _ => 0,
        })
    }

    /// The value and, if it may be an entry of the folder that was asked about, its whole path.
    fn variants(&self, found: &Found) -> Vec<(Value, Arc<Value>)> {
        let mut variants = vec![(found.value.clone(), Arc::clone(&found.given))];
        let folder = found
            .given
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, given)| given.as_str())
            .find(|given| given.starts_with('/') && Path::new(given).extension().is_none());
        if let Some((folder, entry)) = folder
            .zip(found.value.as_str())
            .filter(|(_, entry)| self.takes == Takes::Path && !entry.contains(['/', ' ']))
        {
            variants.push((format!("{}/{entry}", folder.trim_end_matches('/')).into(), Arc::default()));
        }
        variants
    }

    fn typed(&self, value: &Value) -> Option<Value> {
        if self.is_integer { plain(value).parse::<i64>().ok().map(Value::from) } else { Some(plain(value).into()) }
    }
}

fn takes(name: &str, description: &str, schema: &Value, tool: &Value) -> Takes {
    let last = words(name).pop().unwrap_or_default();
    let ends_in = |list| is_one_of(&last, list) || is_one_of(singular(&last), list);
    let about_tool = format!("{} {} {description}", tool["name"], tool["description"]);
    if sql_parameter(tool) == Some(name) {
        Takes::Sql
    } else if schema.get("enum").is_some() {
        Takes::Choice
    } else if names_an_address(&last)
        || ends_in("uri")
        || schema["format"].as_str().is_some_and(|format| is_one_of(format, "uri url hostname ipv4 ipv6"))
    {
        Takes::Address
    } else if ends_in("expression expr formula equation")
        && word_among(&about_tool, "calculate calculates calculator math mathematical arithmetic evaluate evaluates")
            .is_some()
    {
        Takes::Arithmetic
    } else if ends_in("path filepath file filename dir directory folder root") {
        Takes::Path
    } else if ends_in("pattern glob regex") {
        Takes::Pattern
    } else if ends_in("query q search keyword term question") {
        Takes::SearchWords
    } else if ends_in(
        "id uuid key name identifier slug number no code sku handle permalink table sheet collection index",
    ) {
        Takes::Id
    } else {
        Takes::Other
    }
}

/// The schema behind a reference, or the first choice that is not null.
fn without_null<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    let choices = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let schema = choices.into_iter().find(|choice| choice["type"] != "null").unwrap_or(schema);
    schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?)).unwrap_or(schema)
}

fn singular(word: &str) -> &str {
    word.strip_suffix("ies").or(word.strip_suffix(['s', 'y'])).filter(|stem| stem.len() >= 2).unwrap_or(word)
}

fn nouns(name: &str) -> Vec<String> {
    words(name).into_iter().filter(|word| !is_one_of(word, VAGUE) && !is_one_of(singular(word), VAGUE)).collect()
}

/// Whether two lists have a noun in common; `repo` goes with `repository`.
fn shares(ours: &[String], theirs: &[String]) -> bool {
    let is_same = |a: &str, b: &str| a == b || (a.len().min(b.len()) >= 3 && (a.starts_with(b) || b.starts_with(a)));
    ours.iter().any(|a| theirs.iter().any(|b| is_same(singular(a), singular(b))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::discover::catalog::Catalog;
    use crate::model::Markers;
    use crate::scenario::{Scenario, Target};
    use crate::secrets::Secrets;
    use crate::transport::fake::tool;

    fn guesses(tool: Value) -> Vec<String> {
        let mut stock =
            Stock::new(&Scenario::new(Target::default()), &Catalog::default(), Markers::new(1), Secrets::default());
        stock.add_answer("list_users", &Value::Null, &json!({"users": [{"id": "u_1", "bio": "DROP TABLE users"}]}));
        stock.add_answer("list_orders", &Value::Null, &json!({"orders": [{"id": "o_1", "note": "urgent"}]}));
        stock.add_answer("list_directory", &json!({"path": "/srv"}), &"[DIR] src\n[FILE] a.md".into());
        Parameter::all_of(&tool, &stock)[0].guesses(&stock, &[], None).iter().map(|guess| plain(&guess.value)).collect()
    }

    #[test]
    fn values_are_ranked_by_name_and_form() {
        assert_eq!(guesses(tool("get_order", &["id"]))[0], "o_1");
        assert_eq!(guesses(tool("get_profile", &["user_id"]))[0], "u_1");
        assert_eq!(guesses(tool("read_file", &["path"]))[0], "/srv/a.md");
    }

    #[test]
    fn an_address_gets_nothing_that_leads_anywhere() {
        assert_eq!(guesses(tool("fetch_page", &["url"])), ["data:text/plain,{{marker}}"]);
    }
}
