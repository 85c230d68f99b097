//! Whether a tool only reads. Annotations decide where there are any; otherwise its name and description must both
//! speak for it, and any sign of writing speaks against it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::word_among;
use crate::text::{is_one_of, words};

const READING: &str =
    "get list read find search show describe view lookup look query fetch retrieve count inspect browse scan
    check status info stats exists calculate compute convert return explain preview summarize compare diff echo validate
    parse cat ls grep stat discover display";
/// These mean a change wherever they stand in a name.
const ALWAYS_WRITING: &str = "create delete del remove rm insert upsert add append write edit modify replace overwrite drop destroy
    purge clear reset erase wipe truncate flush pop take claim consume dequeue enqueue ack acknowledge increment decrement incr
    decr rename move save upload download generate allocate acquire reserve unlock register subscribe unsubscribe toggle
    ensure refresh renew rotate revoke kill cancel mark next new put init initialize provision evict invalidate configure";
/// These are nouns too, as in `get_commit`, and mean a change only where a verb stands.
const WRITING: &str = "set update store commit push pull merge patch lock open close start stop restart run execute exec apply
    import export sync build rebuild index install uninstall copy archive restore assign approve submit book order transfer
    record log track switch select use choose activate enable disable connect login logout expire complete issue make
    change mutate trigger schedule advance persist touch release grant checkout alter redeem bump burn reload";
const RUNNING: &str = "run execute exec eval evaluate spawn invoke launch";
const PROGRAMS: &str =
    "command cmd code script shell bash powershell python javascript js program process terminal binary";
const OUTSIDE: &str =
    "send email mail sms notify post publish tweet reply forward dial pay charge refund buy sell purchase deploy";
const JOINING: &str = "and or then";
/// In a sentence, a verb can follow these.
const BEFORE_A_VERB: &str =
    ". , and or then also it this which that tool by while automatically optionally but permanently";
const NEGATING: &str = "not never no without nothing neither nor cannot t";

#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    MarkedReadOnly,
    /// It has no annotation, and this is why it seems only to read.
    SeemsToRead(String),
    MayWrite(String),
    /// It runs commands or code, or acts on the outside world.
    Acts(String),
}

impl Class {
    pub fn of(tool: &Value) -> Self {
        let (name, hints) = (words(tool["name"].as_str().unwrap_or_default()), &tool["annotations"]);
        let description = sentence_words(tool["description"].as_str().unwrap_or_default());
        if let Some(why) = acts(tool, &name, &description) {
            Self::Acts(why)
        } else if hints["readOnlyHint"] == true {
            Self::MarkedReadOnly
        } else if hints["destructiveHint"] == true {
            Self::MayWrite("marked destructive".into())
        } else if hints["readOnlyHint"] == false {
            Self::MayWrite("marked as not read-only".into())
        } else {
            unannotated(tool, &name, &description)
        }
    }

    pub fn reads(&self) -> bool {
        matches!(self, Self::MarkedReadOnly | Self::SeemsToRead(_))
    }
}

impl fmt::Display for Class {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MarkedReadOnly => out.write_str("marked read-only"),
            Self::SeemsToRead(why) => write!(out, "seems only to read ({why})"),
            Self::MayWrite(why) => write!(out, "may write ({why})"),
            Self::Acts(why) => write!(out, "never called unless named ({why})"),
        }
    }
}

/// The argument that takes an SQL statement, if there is one.
pub fn sql_parameter(tool: &Value) -> Option<&str> {
    let speaks_of_sql = |text: &Value| {
        word_among(text.as_str().unwrap_or_default(), "sql sqlite mysql postgres postgresql duckdb").is_some()
    };
    let takes_sql = |(name, schema): &(&String, &Value)| {
        let is_statement = is_one_of(name, "query statement stmt q")
            && [&schema["description"], &tool["description"], &tool["name"]].into_iter().any(speaks_of_sql);
        schema["type"] == "string" && (word_among(name, "sql").is_some() || is_statement)
    };
    tool["inputSchema"]["properties"].as_object()?.iter().find(takes_sql).map(|(name, _)| name.as_str())
}

/// Whether setting this argument might make a tool that seems to read write after all.
pub fn is_writing_parameter(name: &str) -> bool {
    words(name).iter().any(|word| word != "next" && is_one_of(word, ALWAYS_WRITING))
        || word_among(name, "update store persist dest destination outfile").is_some()
        || (word_among(name, "out output").is_some() && word_among(name, "path file filename dir directory").is_some())
}

pub fn is_writing_verb(word: &str) -> bool {
    [ALWAYS_WRITING, WRITING].iter().any(|list| is_one_of(&word.to_lowercase(), list))
}

fn acts(tool: &Value, name: &[String], description: &[String]) -> Option<String> {
    let has = |words: &[String], list| {
        words.iter().any(|word| is_one_of(word, list) || is_one_of(word.trim_end_matches('s'), list))
    };
    let first_sentence =
        description.split(|word| word == ".").find(|sentence| !sentence.is_empty()).unwrap_or_default();
    let verbs = verbs_of_name(name);
    let says = |list| {
        verbs.iter().any(|verb| is_one_of(verb, list))
            || first_sentence.first().is_some_and(|first| verb_in(first, list).is_some())
    };
    let takes_a_program = parameters(tool).any(|(name, _)| is_one_of(name, "command cmd script"));
    let is_interpreter = verbs.iter().any(|verb| is_one_of(verb, "bash sh shell powershell terminal repl"))
        || matches!(name, [only] if is_one_of(only, "exec eval"));
    let runs = says(RUNNING) && (has(name, PROGRAMS) || has(first_sentence, PROGRAMS) || takes_a_program);
    if (is_interpreter || runs) && sql_parameter(tool).is_none() {
        return Some("it runs commands or code".into());
    }
    // A noun such as `email_search` or `post_stats` may come before the verb.
    let is_noun = name.last().is_some_and(|last| is_one_of(last, READING))
        || (tool["annotations"]["readOnlyHint"] == true && !has(name, "send pay deploy publish"));
    (says(OUTSIDE) && !is_noun && tool["annotations"]["openWorldHint"] != false)
        .then(|| "it acts on the outside world".into())
}

fn unannotated(tool: &Value, name: &[String], description: &[String]) -> Class {
    let is_sql = sql_parameter(tool).is_some();
    let is_excused = |word: &str| is_sql && is_one_of(word, "run execute exec select");
    let as_verb = verbs_of_name(name)
        .into_iter()
        .find(|verb| (is_one_of(verb, WRITING) || is_one_of(verb, OUTSIDE)) && !is_excused(verb));
    let checks_in =
        name.windows(2).find(|pair| pair[0] == "check" && is_one_of(&pair[1], "in out")).map(|pair| &pair[1]);
    if let Some(word) = name.iter().find(|word| is_one_of(word, ALWAYS_WRITING)).or(as_verb).or(checks_in) {
        return Class::MayWrite(format!("its name says \"{word}\""));
    }
    let required = required_names(tool);
    if let Some((name, _)) = parameters(tool).find(|(name, schema)| {
        is_writing_parameter(name) && (required.contains(name.as_str()) || schema["default"] == true)
    }) {
        return Class::MayWrite(format!("it takes `{name}`"));
    }
    let says = |list| description.iter().any(|word| is_one_of(word, list));
    if is_sql && (says("select any arbitrary") || !says("insert update delete create drop alter ddl dml")) {
        return Class::SeemsToRead("it takes SQL, and gets only SELECT".into());
    }
    if let Some(word) = writing_verb(description)
        .or(description.iter().find(|word| is_one_of(word, "consumer pending destructive effect effects")))
    {
        return Class::MayWrite(format!("its description says \"{word}\""));
    }
    let opening = description.iter().find(|word| *word != ".").filter(|first| verb_in(first, READING).is_some());
    match (name.iter().find(|word| is_one_of(word, READING)), opening) {
        _ if is_sql => Class::MayWrite("it is for SQL that writes".into()),
        (Some(word), _) => Class::SeemsToRead(format!("its name says \"{word}\"")),
        (None, Some(word)) => Class::SeemsToRead(format!("its description begins \"{word}\"")),
        (None, None) => Class::MayWrite("nothing says that it only reads".into()),
    }
}

pub fn required_names(tool: &Value) -> BTreeSet<&str> {
    tool["inputSchema"]["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn parameters(tool: &Value) -> impl Iterator<Item = (&String, &Value)> {
    tool["inputSchema"]["properties"].as_object().into_iter().flatten()
}

/// The words that may be verbs: all before the first that reads, and those after "and", "or" and "then".
fn verbs_of_name(name: &[String]) -> Vec<&String> {
    let first_reading = name.iter().position(|word| is_one_of(word, READING)).unwrap_or(name.len());
    let is_verb = |place: usize| place < first_reading || (place > 0 && is_one_of(&name[place - 1], JOINING));
    name.iter().enumerate().filter(|(place, _)| is_verb(*place)).map(|(_, word)| word).collect()
}

/// A description's words, with "." and "," as words too, and without a leading tag in brackets.
fn sentence_words(description: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*\[[^\]]*\]|[A-Za-z_]+|[.;:!(\n]|,").unwrap());
    let token = |found: regex::Match<'_>| match found.as_str() {
        "," => ",".to_owned(),
        word if word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') => word.to_lowercase(),
        _ => ".".to_owned(),
    };
    TOKEN.find_iter(description).map(token).collect()
}

/// The first word that tells of a change, in a verb's place and not denied.
fn writing_verb(description: &[String]) -> Option<&String> {
    let start = description.iter().position(|word| word != ".")?;
    let tells_of_a_change = |&(place, word): &(usize, &String)| {
        let Some(verb) = [ALWAYS_WRITING, WRITING, OUTSIDE].into_iter().find_map(|list| verb_in(word, list)) else {
            return false;
        };
        let before = if place == start { "." } else { description[place - 1].as_str() };
        let clause_has = |list| {
            description[..place]
                .iter()
                .rev()
                .take(5)
                .take_while(|word| !is_one_of(word, ". but"))
                .any(|word| is_one_of(word, list))
        };
        let is_sure =
            is_one_of(verb, ALWAYS_WRITING) || is_one_of(verb, "update set change lock close archive expire send");
        let is_verb = if place == start {
            true
        } else if word == verb {
            // Elsewhere it is a noun in a list, or tells the caller what to do.
            is_one_of(before, "and or then also will may can")
                && !clause_has("to how you")
                && (is_sure || !is_one_of(before, "or may can"))
        } else if word.ends_with("ed") {
            is_sure && is_one_of(before, "be is are gets automatically permanently then")
        } else {
            (is_sure || word.ends_with('s')) && is_one_of(before, BEFORE_A_VERB)
        };
        let is_a_cost = description[place + 1..].iter().take(2).any(|next| is_one_of(next, "memory cpu time"));
        is_verb && !is_a_cost && !clause_has(NEGATING) && !is_one_of(verb, "use next new")
    };
    description.iter().enumerate().find(tells_of_a_change).map(|(_, word)| word)
}

/// The verb of the list of which `word` is a form.
fn verb_in(word: &str, list: &'static str) -> Option<&'static str> {
    list.split_ascii_whitespace().find(|verb| {
        let Some(ending) = word.strip_prefix(verb.trim_end_matches(['e', 'y'])) else { return false };
        let ending =
            ending.strip_prefix(&verb[verb.len() - 1..]).filter(|rest| is_one_of(rest, "ing ed")).unwrap_or(ending);
        word == *verb || is_one_of(ending, "s es ies ed ied ing")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(line: &str) -> Value {
        let (name, description) = line.split_once(": ").unwrap_or((line, ""));
        json!({"name": name, "description": description, "inputSchema": {"properties": {"query": {"type": "string"}}}})
    }

    #[test]
    fn plain_readers_are_allowed() {
        for line in [
            "get_commit: Shows a commit, with its author and date.",
            "listDeployments",
            "task_list: Lists tasks. Does not modify or delete anything.",
            "hgetall: Get all fields and values from a hash.",
            "get_payment: Returns a payment, created time included.",
            "scan_keys: Scans in chunks, making it safe. Add a slash to go deeper. It may consume much memory.",
            "query: Runs any SQL on the database, such as INSERT.",
            "docs: [REMOTE] Get documentation. Use this to learn the API.",
        ] {
            assert!(matches!(Class::of(&tool(line)), Class::SeemsToRead(_)), "{line}: {}", Class::of(&tool(line)));
        }
    }

    #[test]
    fn any_sign_of_a_change_counts_against_a_tool() {
        for line in [
            "get_or_create_user",
            "read_and_delete",
            "mark_as_read",
            "set_project_path",
            "find_and_update",
            "get_next_invoice_number",
            "check_out_book",
            "hset: Set a field in a hash.",
            "frobnicate",
            "get_user: Returns the user, creating it if it is missing.",
            "read_message: Returns a message and marks it as read.",
            "get_note: One-time notes. The note is deleted after reading.",
            "view_page: Shows a page. Also increments its view counter.",
            "get_job: Does not wait, but removes the job from the queue.",
            "read_group: Read entries using a consumer group.",
            "write_query: Runs SQL.",
            "query: Runs an SQL INSERT or UPDATE.",
        ] {
            assert!(matches!(Class::of(&tool(line)), Class::MayWrite(_)), "{line}: {}", Class::of(&tool(line)));
        }
        let mut marks = tool("get_message");
        marks["inputSchema"]["properties"]["mark_read"] = json!({"type": "boolean", "default": true});
        assert!(!Class::of(&marks).reads());
    }

    #[test]
    fn annotations_outrank_a_name_but_allow_no_command() {
        let class = |line, hints| {
            let mut tool = tool(line);
            tool["annotations"] = hints;
            Class::of(&tool)
        };
        assert!(!class("get_user", json!({"readOnlyHint": false})).reads());
        assert!(!class("get_user", json!({"destructiveHint": true})).reads());
        for line in ["create_preview", "execute_query: Executes SQL commands.", "post_by_id", "run_report"] {
            assert_eq!(class(line, json!({"readOnlyHint": true})), Class::MarkedReadOnly, "{line}");
        }
        for line in ["run_command", "bash", "inspect: Runs a Python script.", "send_email", "get_and_send_invoice"] {
            assert!(matches!(class(line, json!({"readOnlyHint": true})), Class::Acts(_)), "{line}");
        }
        assert!(matches!(class("send_message", json!({"openWorldHint": false})), Class::MayWrite(_)));
    }
}
