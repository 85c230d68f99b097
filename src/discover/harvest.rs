//! Collects values that a tool might take: from answers, descriptions, resources and the server's command line.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use super::answer::{leaves, plain};
use super::catalog::Catalog;
use super::statement::is_statement;
use super::withheld::{names_an_address, random_words};
use crate::address::{is_address, is_own_scheme};
use crate::model::Markers;
use crate::scenario::{Command, Scenario};
use crate::secrets::{Secrets, labels_a_secret, secrets_in};
use crate::text::{is_one_of, word_among};

const LONGEST_VALUE: usize = 300;
const MOST_OF_A_GROUP: usize = 24;
const MOST_VALUES: usize = 6000;
const MOST_LINES: usize = 200;
const COMMON_WORDS: &str =
    "the and for are was with this that from into not you your all any can has have use using will when
    true false null none found total result results name type";

static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:^|[\s(\[{,:=])(?:'([^'\n]{1,120})'|"([^"\n]{1,120})"|`([^`\n]{1,120})`)"#).unwrap()
});
static BULLET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*(?:[-*•+>#]+|\d+[.)]|\[\w+\]|[^\w\s/.\x22'\[{]+)\s+").unwrap());
static LISTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:e\.g\.|for example|such as|one of|like|either|valid \w+|available \w*|examples?)[:, ]+([^()\n;]+?)(?:\.\s|\.$|[();\n]|$)").unwrap()
});
static RANGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b([A-Za-z_-]*)(\d{1,9}) ?(?:to|through|-|\.\.) ?([A-Za-z_-]*)(\d{1,9})\b").unwrap());

/// How a value stood where it was found, from the least promising to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// A word of prose, good only to search for.
    Word,
    ObjectKey,
    Field,
    /// In a list, or put forward as an example.
    Item,
    /// A path or a value on the server's command line, or its folder.
    CommandLine,
}

/// Values that were found in the same place, and so are likely to suit the same arguments.
#[derive(Clone, Debug)]
pub struct Group {
    /// The tool that gave them, if one did.
    pub source: String,
    /// The key or label that they stood under, and the one above it.
    pub label: String,
    pub parent: String,
    pub form: Form,
    pub values: Vec<Found>,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub value: Value,
    /// The arguments of the call that gave it: a sheet's name is good only with its workbook's path.
    pub given: Arc<Value>,
}

#[derive(Clone)]
pub struct Stock {
    pub groups: Vec<Group>,
    own_schemes: Vec<String>,
    markers: Markers,
    secrets: Secrets,
    size: usize,
}

/// Adds what one text or answer holds to a stock.
struct Harvest<'a> {
    stock: &'a mut Stock,
    source: &'a str,
    given: Arc<Value>,
    /// What the call itself sent, and the secrets that its answer holds.
    echoes: Vec<String>,
    secrets: Vec<String>,
}

impl Stock {
    /// Holds what is known before any call is made.
    pub fn new(scenario: &Scenario, catalog: &Catalog, markers: Markers, secrets: Secrets) -> Self {
        let uris = || {
            catalog
                .resources
                .iter()
                .chain(&catalog.resource_templates)
                .filter_map(|one| one["uri"].as_str().or(one["uriTemplate"].as_str()))
        };
        let own_schemes = uris()
            .filter_map(|uri| uri.split_once("://"))
            .map(|(scheme, _)| scheme.to_owned())
            .filter(|scheme| is_own_scheme(scheme));
        let mut stock = Self { groups: Vec::new(), own_schemes: own_schemes.collect(), markers, secrets, size: 0 };
        let mut harvest = stock.harvest("", &Value::Null);
        for uri in catalog.resources.iter().filter_map(|resource| resource["uri"].as_str()) {
            harvest.add(uri.into(), "uri", "resource", Form::Item);
            let Some((above, last)) = uri.rsplit_once('/').filter(|_| !is_address(uri, &harvest.stock.own_schemes))
            else {
                continue;
            };
            harvest.add(uri.strip_prefix("file://").unwrap_or(last).into(), "", above, Form::Item);
        }
        scenario.target.command.iter().for_each(|command| harvest.command_line(command));
        stock
    }

    /// An empty stock with the same rules, for values that are meant for one tool only.
    pub fn emptied(&self) -> Self {
        Self {
            groups: Vec::new(),
            own_schemes: self.own_schemes.clone(),
            markers: self.markers,
            secrets: self.secrets.clone(),
            size: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn add_answer(&mut self, tool: &str, arguments: &Value, content: &Value) {
        let mut harvest = self.harvest(tool, arguments);
        harvest.secrets = secrets_of(content);
        for (path, value) in leaves(content) {
            let keys: Vec<&str> = path.iter().copied().filter(|step| *step != "*").collect();
            if keys.iter().any(|key| labels_a_secret(key)) {
                continue;
            }
            let key = |up: usize| keys.iter().rev().nth(up).copied().unwrap_or_default();
            (0..keys.len().min(3)).for_each(|up| harvest.add(key(up).into(), "", key(up + 1), Form::ObjectKey));
            if value.is_i64() || value.as_str().is_some_and(|text| text.split_whitespace().count() <= 6) {
                harvest.add(value.clone(), key(0), key(1), if path.contains(&"*") { Form::Item } else { Form::Field });
            }
            if let Some(text) = value.as_str().filter(|_| !names_an_address(key(0))) {
                harvest.prose(text, key(0));
            }
        }
    }

    /// Takes the values that a description, or an error, puts forward.
    pub fn add_hints(&mut self, text: &str, label: &str, arguments: &Value) {
        // Spares compiling the patterns.
        if text.trim().is_empty() {
            return;
        }
        let mut harvest = self.harvest("", arguments);
        harvest.secrets = secrets_in(text).map(str::to_owned).collect();
        let mut add = |value: &str, form| harvest.add(value.into(), label, "", form);
        quoted(text).for_each(|value| add(value, Form::Item));
        for list in LISTED.captures_iter(text) {
            let items =
                list[1].split([',', '|']).flat_map(|part| part.split(" or ")).flat_map(|part| part.split(" and "));
            items
                .map(trimmed)
                .filter(|item| item.split_whitespace().count() <= 2)
                .for_each(|item| add(item, Form::Item));
        }
        for range in RANGE.captures_iter(text).filter(|range| range[3].is_empty() || range[1] == range[3]) {
            let (first, last, width) =
                (range[2].parse().unwrap_or(0_u64), range[4].parse().unwrap_or(0), range[2].len());
            (first..=last).take(8).for_each(|number| add(&format!("{}{number:0width$}", &range[1]), Form::Item));
        }
        for line in text.lines().filter(|line| BULLET.is_match(line)) {
            BULLET.replace(line, "").split_whitespace().take(1).for_each(|first| add(trimmed(first), Form::Item));
        }
        let is_constant = |word: &str| word.len() >= 2 && word.chars().all(|character| character.is_ascii_uppercase());
        text.split_whitespace()
            .map(trimmed)
            .filter(|word| is_id_shaped(word) || is_constant(word))
            .for_each(|word| add(word, Form::Field));
    }

    pub fn add_example(&mut self, value: &Value, label: &str) {
        leaves(value)
            .into_iter()
            .for_each(|(_, leaf)| self.harvest("", &Value::Null).add(leaf.clone(), label, "example", Form::Item));
    }

    fn harvest<'a>(&'a mut self, source: &'a str, arguments: &Value) -> Harvest<'a> {
        let echoes = leaves(arguments).into_iter().map(|(_, value)| plain(value)).collect();
        Harvest { stock: self, source, given: Arc::new(arguments.clone()), echoes, secrets: Vec::new() }
    }
}

impl Harvest<'_> {
    fn add(&mut self, value: Value, label: &str, parent: &str, form: Form) {
        let text = plain(&value);
        let is_scalar = value.is_i64()
            || (value.is_string()
                && (1..=LONGEST_VALUE).contains(&text.trim().len())
                && !text.contains(char::is_control));
        if !is_scalar || self.stock.size >= MOST_VALUES || self.echoes.contains(&text) {
            return;
        }
        let is_same = |group: &Group| {
            (group.source.as_str(), group.label.as_str(), group.parent.as_str(), group.form)
                == (self.source, label, parent, form)
        };
        let place = self.stock.groups.iter().position(is_same);
        let values = place.map_or(&[][..], |place| &self.stock.groups[place].values);
        if values.len() >= MOST_OF_A_GROUP
            || values.iter().any(|known| known.value == value)
            || self.is_withheld(&text, label, parent)
        {
            return;
        }
        let place = place.unwrap_or_else(|| {
            self.stock.groups.push(Group {
                source: self.source.into(),
                label: label.into(),
                parent: parent.into(),
                form,
                values: Vec::new(),
            });
            self.stock.groups.len() - 1
        });
        self.stock.groups[place].values.push(Found { value, given: Arc::clone(&self.given) });
        self.stock.size += 1;
    }

    fn is_withheld(&self, text: &str, label: &str, parent: &str) -> bool {
        let Stock { own_schemes, markers, secrets, .. } = &*self.stock;
        let is_secret = [text, label].into_iter().any(labels_a_secret)
            || secrets_in(text).next().is_some()
            || secrets.is_in(text)
            || self.secrets.iter().any(|secret| text.contains(secret) || (text.len() >= 4 && secret.contains(text)));
        let may_be_a_key = random_words(text).next().is_some() && word_among(label, "id ids").is_none();
        let is_hidden_file = text.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
        // A leading dash could be taken for an option, and braces for one of our placeholders.
        let would_mislead = text.starts_with('-') || text.contains("{{") || markers.find(text).next().is_some();
        let is_labelled_address =
            names_an_address(if label.is_empty() { parent } else { label }) && !text.contains("://");
        is_secret
            || may_be_a_key
            || is_hidden_file
            || would_mislead
            || is_labelled_address
            || is_address(text, own_schemes)
            || is_statement(text, if label.is_empty() { parent } else { label })
    }

    fn prose(&mut self, text: &str, key: &str) {
        let mut heading = key;
        for whole in text.lines().filter(|line| !line.trim().is_empty()).take(MOST_LINES) {
            let line = whole[BULLET.find(whole).map_or(0, |bullet| bullet.end())..].trim();
            let labelled = line
                .split_once(": ")
                .or(line.split_once('='))
                .filter(|(label, _)| label.split_whitespace().count() <= 3);
            let (label, rest) = labelled.map_or(("", line), |(label, rest)| (trimmed(label), rest.trim()));
            if line.ends_with(':') {
                heading = line;
                continue;
            }
            if [label, heading].into_iter().any(|name| labels_a_secret(name) || names_an_address(name)) {
                continue;
            }
            if text.trim() != rest && rest.split_whitespace().count() <= 3 {
                self.add(trimmed(rest).into(), label, heading, Form::Item);
            }
            self.add(label.into(), "", heading, Form::ObjectKey);
            quoted(line).for_each(|value| self.add(value.into(), label, heading, Form::Item));
            for word in line
                .split(|character: char| character.is_whitespace() || ",;|".contains(character))
                .map(trimmed)
                .take(60)
            {
                if is_id_shaped(word) && word != text {
                    self.add(word.into(), label, heading, Form::Item);
                } else if word.len() >= 3
                    && word.chars().all(char::is_alphabetic)
                    && !is_one_of(&word.to_lowercase(), COMMON_WORDS)
                {
                    self.add(word.into(), "", "", Form::Word);
                }
            }
        }
    }

    fn command_line(&mut self, command: &Command) {
        let folder = std::path::absolute(command.cwd.as_deref().unwrap_or(Path::new("."))).unwrap_or_default();
        for pair in command.words.windows(2) {
            let flag =
                Some(pair[0].as_str()).filter(|flag| flag.starts_with("--") && !flag.contains('=')).unwrap_or_default();
            let (flag, word) = pair[1].split_once('=').filter(|_| pair[1].starts_with('-')).unwrap_or((flag, &pair[1]));
            let path: PathBuf = folder.join(word).components().collect();
            if path.is_dir() || (path.is_file() && !flag.is_empty()) {
                self.add(path.to_string_lossy().into(), flag, "path", Form::CommandLine);
            } else if !flag.is_empty() {
                self.add(word.into(), flag, "", Form::Field);
            }
        }
        self.add(folder.components().collect::<PathBuf>().to_string_lossy().into(), "", "folder", Form::CommandLine);
    }
}

/// The values in an answer that are secrets, by their keys, labels or form.
pub fn secrets_of(content: &Value) -> Vec<String> {
    let of_leaf = |(path, value): (Vec<&str>, &Value)| match value.as_str() {
        Some(text) if path.iter().any(|key| labels_a_secret(key)) && !text.is_empty() => vec![text.to_owned()],
        text => secrets_in(text.unwrap_or_default()).map(str::to_owned).collect(),
    };
    leaves(content).into_iter().flat_map(of_leaf).collect()
}

/// Whether a word is more like an id or a path than like a word of a sentence.
pub fn is_id_shaped(word: &str) -> bool {
    let inner = word.trim_matches(|character: char| !character.is_alphanumeric());
    !inner.is_empty()
        && (inner.contains(|character: char| character.is_ascii_digit() || "_/:.".contains(character))
            || word.starts_with('/'))
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    // Compiling the pattern takes as long as a quick run's first hundreds of calls.
    let found = text.contains(['\'', '"', '`']).then(|| QUOTED.captures_iter(text));
    found.into_iter().flatten().filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()))
}

fn trimmed(word: &str) -> &str {
    word.trim()
        .trim_start_matches(['(', '[', '{', '<', '"', '\'', '`', '*', '#'])
        .trim_end_matches([')', ']', '}', '>', '"', '\'', '`', '*', '.', ',', ':', ';', '!', '?'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::scenario::Target;

    fn stock(command: &[&str]) -> Stock {
        Stock::new(
            &Scenario::new(Target::stdio(command.iter().copied())),
            &Catalog::default(),
            Markers::new(1),
            Secrets::default(),
        )
    }

    fn values(stock: &Stock) -> Vec<String> {
        stock.groups.iter().flat_map(|group| &group.values).map(|found| plain(&found.value)).collect()
    }

    #[track_caller]
    fn assert_holds(stock: &Stock, wanted: &str, unwanted: &str) {
        let values = values(stock);
        wanted.split(' ').for_each(|value| assert!(values.contains(&value.into()), "no {value} in {values:?}"));
        unwanted
            .split(' ')
            .for_each(|part| assert!(values.iter().all(|value| !value.contains(part)), "{part} in {values:?}"));
    }

    #[test]
    fn json_gives_values_and_keys_but_no_echo_address_or_secret() {
        let mut stock = stock(&[]).emptied();
        let content = json!({"asked": "mine", "rows": [{"id": 41, "home": "https://a.example", "host": "db7"}], "sizes": {"shop.xlsx": 9}, "auth": {"value": "hunter22"}, "copy": "hunter22"});
        stock.add_answer("list", &json!({"q": "mine"}), &content);
        assert_holds(&stock, "41 shop.xlsx", "mine example db7 hunter22");
    }

    #[test]
    fn prose_gives_lines_ids_and_quoted_words() {
        let mut stock = stock(&[]).emptied();
        let text = "Records:\n- ada\n[FILE] a.md\n[FILE] .env\n  TASK-1 - Fix the orders page\nCommit: 9f2c\n[{'name': 'customers'}]\nPassword: open sesame\nSee wiki.corp";
        stock.add_answer("list", &Value::Null, &text.into());
        assert_holds(&stock, "ada a.md TASK-1 orders 9f2c customers", ".env sesame wiki");
    }

    #[test]
    fn descriptions_and_the_command_line_give_theirs() {
        let mut hints = stock(&[]).emptied();
        hints.add_hints("The stock of RED or BLUE in a seat, A1 to A4, in a zone (e.g. 'Asia/Tokyo'), such as north, south or https://a.example.", "", &Value::Null);
        assert_holds(&hints, "RED BLUE A1 A3 Asia/Tokyo south", "example");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
        assert_holds(
            &stock(&["serve", "--root=docs", "--zone", "UTC", "--token", "hunter22", "--url", "db://h"]),
            &format!("{source} UTC"),
            "hunter22 db:",
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_text_around_a_url_gets_its_host_harvested(before in "\\PC{0,12}[ \n('\"]", after in "[ \n)'\",/]\\PC{0,12}", scheme in "(https?://)?") {
            let (mut stock, text) = (stock(&[]).emptied(), format!("{before}{scheme}vault.example.org{after}"));
            stock.add_answer("list", &Value::Null, &json!([text, {text.clone(): 1}]));
            stock.add_hints(&text, "", &Value::Null);
            prop_assert!(values(&stock).iter().all(|value| !value.contains("example.org")), "{:?}", values(&stock));
        }
    }
}
