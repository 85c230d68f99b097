//! The places in which a user gives credentials: headers, URLs, commands, variables and arguments.

use serde_json::Value;

use super::find::{attached_password, is_switch, leaves, may_hold_a_secret, names_a_secret, parts, parts_of_url};
use super::harmless::is_common;
use super::{Program, Secrets};
use crate::text::{is_one_of, words};

impl Secrets {
    pub fn add_from_header(&self, name: &str, value: &str) {
        if names_a_secret(name) { self.add(value) } else { self.add_possible(value) }
    }

    pub fn add_from_url(&self, url: &str) {
        parts_of_url(url).iter().for_each(|part| self.add_whole(part));
        let after_host = url.split_once("://").map_or(url, |(_, rest)| rest).split(['/', '?', '#', '&', ';']).skip(1);
        for value in after_host
            .map(|step| step.split_once('=').map_or(step, |(_, value)| value))
            .filter(|value| !is_common(value))
        {
            self.add_unknown(value);
            self.add_unknown(&percent_encoding::percent_decode_str(value).decode_utf8_lossy());
        }
    }

    /// Hides a value unless it is known to be harmless.
    fn add_unless_harmless(&self, value: &str, program: Program<'_>) {
        match shlex::split(value) {
            _ if program.is_harmless(value) => {}
            _ if value.contains("://") && !value.contains(' ') => self.add_from_url(value),
            // A script for a shell, whose own words have been looked at.
            Some(words) if words.len() > 1 && program.words.iter().any(|word| word == "-c") => {}
            _ => self.add_unknown(value),
        }
    }

    /// Hides each value that is not known to be harmless. True if one is surely a credential.
    pub fn add_from_command(&self, program: Program<'_>) -> bool {
        let (words, mut has_any) = (program.words, false);
        for (index, word) in words.iter().enumerate() {
            let before = index.checked_sub(1).map_or("", |before| &words[before]);
            let (flag, value) = match word.split_once('=') {
                Some((flag, value))
                    if !flag.contains([':', '/', ' ', '{']) && !value.contains(';') || flag.starts_with("--") =>
                {
                    (flag, value)
                }
                _ if before.starts_with('-') && !before.contains('=') && !word.starts_with('-') => {
                    (before, word.as_str())
                }
                _ => ("", word.as_str()),
            };
            let follows_its_flag =
                before.starts_with('-') && !before.contains('=') && names_a_secret(before) && !word.starts_with('-');
            let is_login = is_one_of(flag, "-u -U --user") && value.contains(':');
            let hidden = match attached_password(word) {
                Some(password) => Some(password),
                None if follows_its_flag => Some(word.as_str()),
                None => (names_a_secret(flag) || is_login || flag == "-H").then_some(value),
            };
            if let Some(secret) = hidden.filter(|secret| !is_switch(secret) || secret.parse::<u8>().is_ok()) {
                self.add(secret);
                self.add_whole(secret.split_once(':').map_or("", |(_, rest)| rest).trim());
                // Too short to be looked for inside a word.
                self.add_whole(if secret.len() < super::SHORTEST { word } else { "" });
            } else if !self.add_if_suspect(value, program) {
                // A short option may have its value attached.
                let attached =
                    word.strip_prefix('-').filter(|rest| !rest.starts_with('-')).and_then(|rest| rest.get(1..));
                let value = if word.starts_with('-') && value == word {
                    attached.filter(|rest| !is_option_name(rest)).unwrap_or_default()
                } else {
                    value
                };
                if !program.is_named_at(index) || (value != word && !word.contains("==")) {
                    self.add_unless_harmless(value, program);
                }
                continue;
            }
            has_any = true;
        }
        has_any
    }

    /// The same for each command of a shell's script. What it only prints, or tells the shell, is no credential.
    fn add_from_script(&self, words: &[String], program: Program<'_>) -> bool {
        let commands = words.split_inclusive(|word| word.ends_with(';') || is_one_of(word, "&& ||"));
        commands.fold(false, |has_any, words| {
            let is_trusted =
                program.is_trusted || (is_one_of(&words[0], "echo exit cd sleep") && !words.concat().contains('|'));
            self.add_from_command(Program { words, is_trusted, ..program }) | has_any
        })
    }

    /// Hides a value whole, and the credentials in it by themselves, if it may hold any.
    fn add_if_suspect(&self, value: &str, program: Program<'_>) -> bool {
        let json = serde_json::from_str::<Value>(value).ok();
        let script = shlex::split(value).filter(|words| words.len() > 1 && json.is_none());
        let is_suspect = script.map_or_else(
            || may_hold_a_secret(value),
            |words| self.add_from_script(&words, program) | !parts(value).is_empty(),
        );
        if is_suspect {
            self.add_whole(value);
            (if value.contains("://") && json.is_none() { parts_of_url(value) } else { parts(value) })
                .iter()
                .for_each(|part| self.add(part));
            json.iter().flat_map(|json| leaves(json, &|_| true, true)).for_each(|leaf| self.add_possible(&leaf));
        }
        is_suspect
    }

    /// A variable that a started command inherits, and may print.
    pub fn add_from_inherited(&self, name: &str, value: &str) {
        parts(value).iter().for_each(|part| self.add_whole(part));
        if names_a_secret(name) && !is_switch(value) {
            self.add(value);
            self.name(value, name);
            serde_json::from_str(value)
                .iter()
                .flat_map(|json| leaves(json, &|_| true, true))
                .for_each(|leaf| self.add_possible(&leaf));
        }
    }

    /// One that the scenario sets. A report keeps its value only if that is known to be harmless.
    pub fn add_from_given(&self, name: &str, value: &str, program: Program<'_>) {
        self.add_from_inherited(name, value);
        if !self.add_if_suspect(value, program)
            && !std::env::split_paths(value).all(|one| program.is_harmless(&one.to_string_lossy()))
        {
            self.add_unless_harmless(value, Program { words: &[], ..program });
        }
        self.name(value, name);
    }

    pub fn add_from_arguments(&self, arguments: &Value) {
        // Tools take keys, headers and cursors that are data.
        let is_data = |name: &str| {
            matches!(words(name).as_slice(), [one] if is_one_of(one, "key keys header pin sig signature"))
                || name.to_lowercase().contains("page")
        };
        let found = leaves(arguments, &|name| names_a_secret(name) && !is_data(name), false);
        found.iter().filter(|leaf| !leaf.contains("{{") && !is_switch(leaf)).for_each(|leaf| self.add(leaf));
    }
}

/// Programs in Go and Java write long options with one dash, and short ones may be run together.
fn is_option_name(rest: &str) -> bool {
    rest.len() <= 3 || rest.split('-').all(|word| word.len() <= 9 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
}
