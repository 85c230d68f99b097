//! What a tool does to the server's data, and what it is about, going by its name.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Class, word_among};
use crate::text::{is_one_of, words};

const CREATING: &str = "create add new insert register open make enqueue submit record log file issue upload remember";
/// These create only if they are given both a name and what to keep under it.
const STORING: &str = "write save put set store upsert hset rpush lpush sadd";
const DELETING: &str = "delete del remove rm drop destroy erase forget discard";
const CHOOSING: &str = "select use switch choose activate";
const OTHER_VERBS: &str =
    "get list read find search show describe view fetch update edit change modify adjust append all by of to the a an
    for from with and is in on one its this";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolEffect {
    Reads,
    Creates,
    Changes,
    Deletes,
    /// It sets the session's context, such as its project.
    Chooses,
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

impl ToolEffect {
    pub fn guess(tool: &Value) -> Self {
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

/// The ending for a file that a tool is to create; none for a folder.
pub fn file_ending(tool: &Value) -> &'static str {
    let about = format!("{} {} {}", tool["name"], tool["description"], tool["inputSchema"]);
    if word_among(&tool["name"].to_string(), "directory folder").is_some() {
        return "";
    }
    let endings = [("workbook excel xlsx", ".xlsx"), ("docx", ".docx"), ("markdown", ".md")];
    endings.iter().find(|(list, _)| word_among(&about, list).is_some()).map_or(".txt", |(_, ending)| ending)
}
