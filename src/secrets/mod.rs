//! Keeps credentials out of every output. Redaction comes after judging, since an answer can be the credential.

mod find;
mod sources;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
pub use find::{names_a_secret, sounds_secret};
use serde_json::Value;

use crate::json;

pub const REDACTED: &str = "[redacted]";
/// The start of what stands for a credential in a reproduction. A variable's name and `]` follow.
pub const REDACTED_VARIABLE: &str = "[redacted: $";
/// Stands for data that `--hide-data` leaves out.
pub const HIDDEN: &str = "[hidden]";
/// Anything shorter is hidden only as a word by itself, or it would blot out parts of ordinary ones.
const SHORTEST: usize = 4;
/// This much of a credential is still hidden where a text was cut in the middle of it.
const SHORTEST_PIECE: usize = 6;

/// The credentials of one run. Clones share them, so a token fetched later is hidden too.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    /// The longest first.
    spellings: Vec<Spelling>,
    /// Values, and the variables to take them from again.
    variables: Vec<(String, String)>,
    numbered: usize,
}

struct Spelling {
    /// In lower case.
    text: String,
    shown: String,
    /// False for an ordinary word that only may be a credential. It is left in what has to run again.
    is_sure: bool,
}

impl Secrets {
    /// Hides a value, its parts, and the spellings in which a server is likely to repeat them.
    pub fn add(&self, value: &str) {
        self.add_with_parts(value, REDACTED);
    }

    /// The same, but what is shown says whose it was, since that can be the whole evidence of a leak.
    pub fn add_of_identity(&self, value: &str, name: &str) {
        self.add_with_parts(value, &format!("[redacted: {name}]"));
    }

    /// For a value that nothing names as a credential.
    pub fn add_possible(&self, value: &str) {
        if !find::is_ordinary(value) {
            self.add(value);
        } else if value.len() >= SHORTEST && !find::is_switch(value) {
            self.add_spellings(value, REDACTED, false);
        }
    }

    fn add_whole(&self, value: &str) {
        self.add_spellings(value, REDACTED, true);
        // Output is redacted line by line, and a key in PEM has many.
        value
            .lines()
            .skip(1)
            .filter(|line| line.trim().len() > SHORTEST_PIECE)
            .for_each(|line| self.add_spellings(line, REDACTED, true));
    }

    fn add_with_parts(&self, value: &str, shown: &str) {
        let value = value.trim();
        let mut parts: Vec<String> = value.lines().map(|line| line.trim().to_owned()).collect();
        if let Some((scheme, token)) = value.split_once(' ') {
            parts.push(token.trim().to_owned());
            let decoded = BASE64_STANDARD.decode(token.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            if let Some(pair) = decoded.filter(|_| scheme.eq_ignore_ascii_case("basic")) {
                parts.extend(pair.split_once(':').map(|(_, password)| password.to_owned()));
            }
        }
        parts.extend(value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1.trim().to_owned())));
        parts.retain(|part| part.len() >= SHORTEST);
        parts.iter().map(String::as_str).chain([value]).for_each(|part| self.add_spellings(part, shown, true));
    }

    fn add_spellings(&self, value: &str, shown: &str, is_sure: bool) {
        let (value, escaped) = (value.trim(), |text: &str| Value::from(text).to_string().trim_matches('"').to_owned());
        let in_url = url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>();
        let in_base64 = if value.len() < SHORTEST { String::new() } else { BASE64_STANDARD_NO_PAD.encode(value) };
        let all =
            [escaped(&escaped(value)), escaped(value), in_url.replace('+', "%20"), in_url, in_base64, value.to_owned()];
        let known = &mut self.0.lock().unwrap().spellings;
        known.extend(all.iter().filter(|text| !text.is_empty()).map(|text| Spelling {
            text: text.to_ascii_lowercase(),
            shown: shown.to_owned(),
            is_sure,
        }));
        known.sort_by(|a, b| {
            (b.text.len(), &b.text, b.is_sure, b.shown.len()).cmp(&(a.text.len(), &a.text, a.is_sure, a.shown.len()))
        });
        known.dedup_by(|a, b| a.text == b.text);
    }

    /// Says which variable holds a value, should it turn out to be hidden.
    pub fn name(&self, value: &str, variable: &str) {
        self.0.lock().unwrap().variables.push((value.to_owned(), variable.to_owned()));
    }

    /// An ordinary word that the server lists, such as a tool's name, is no credential.
    pub fn allow_word(&self, word: &str) {
        self.0.lock().unwrap().spellings.retain(|one| {
            one.is_sure || !crate::text::words(word).contains(&one.text) && !one.text.eq_ignore_ascii_case(word)
        });
    }

    /// A place near the end of unfinished output that lies inside no credential, whatever follows.
    pub fn safe_cut(&self, bytes: &[u8]) -> usize {
        let known = &self.0.lock().unwrap().spellings;
        let covers = |cut: usize, secret: &[u8]| {
            let around = &bytes[(cut + 1).saturating_sub(secret.len())..cut + secret.len() - 1];
            around.windows(secret.len()).any(|window| window.eq_ignore_ascii_case(secret))
        };
        let starts_character = |&cut: &usize| bytes.get(cut).is_none_or(|byte| byte & 0xc0 != 0x80);
        let latest = bytes.len().saturating_sub(known.first().map_or(1, |longest| longest.text.len()));
        let mut cuts = (1..=latest).rev().filter(starts_character);
        cuts.find(|&cut| !known.iter().any(|secret| covers(cut, secret.text.as_bytes()))).unwrap_or(latest)
    }

    pub fn redact(&self, text: &str) -> String {
        self.rewrite(text, false, str::to_owned, |_, shown| shown)
    }

    /// For a URL, a command or arguments, which should still run: ordinary words are left in.
    pub fn redact_sure(&self, text: &str) -> String {
        self.rewrite(text, true, str::to_owned, |_, shown| shown)
    }

    /// The same, but what is shown names the variable that a replay takes it from.
    pub fn redact_to_variables(&self, text: &str) -> String {
        self.rewrite(text, true, str::to_owned, |secret, _| format!("{REDACTED_VARIABLE}{}]", self.variable_of(secret)))
    }

    /// As a scenario would write it, with a `${VARIABLE}` for each credential. `plain` rewrites the rest.
    pub fn template(&self, text: &str, plain: impl Fn(&str) -> String) -> String {
        self.rewrite(text, true, plain, |secret, _| format!("${{{}}}", self.variable_of(secret)))
    }

    /// Redacts every string and key of a value from outside.
    pub fn redact_json(&self, json: &Value) -> Value {
        json::map(json, &|text| self.redact(text), &|key| self.redact(key))
    }

    fn variable_of(&self, secret: &str) -> String {
        let mut known = self.0.lock().unwrap();
        if let Some((_, variable)) = known.variables.iter().find(|(value, _)| value == secret) {
            return variable.clone();
        }
        known.numbered += 1;
        let variable = format!("MCP_SECRET_{}", known.numbered);
        known.variables.push((secret.to_owned(), variable.clone()));
        variable
    }

    fn rewrite(
        &self,
        text: &str,
        only_sure: bool,
        plain: impl Fn(&str) -> String,
        hide: impl Fn(&str, String) -> String,
    ) -> String {
        let (lower, mut found) = (text.to_ascii_lowercase(), Vec::new());
        for spelling in self.0.lock().unwrap().spellings.iter().filter(|spelling| spelling.is_sure || !only_sure) {
            found.extend(spelling.places_in(&lower).into_iter().map(|place| (place, spelling.shown.clone())));
        }
        found.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
        // Two that overlap go as one, so that no end of either is left.
        found.dedup_by(|(next, _), (kept, _)| {
            let overlaps = next.start < kept.end;
            kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
            overlaps
        });
        let (mut rewritten, mut from) = (String::new(), 0);
        for (place, shown) in found {
            rewritten += &(plain(&text[from..place.start]) + &hide(&text[place.clone()], shown));
            from = place.end;
        }
        rewritten + &plain(&text[from..])
    }
}

impl Spelling {
    fn places_in(&self, text: &str) -> Vec<Range<usize>> {
        let secret = self.text.as_str();
        let stands_alone = |place: &Range<usize>| {
            !text[..place.start].ends_with(char::is_alphanumeric)
                && !text[place.end..].starts_with(char::is_alphanumeric)
        };
        let is_a_match = |place: &Range<usize>| match secret.len() {
            ..SHORTEST if secret.len() == 1 || secret.parse::<u16>().is_ok() => text == secret,
            length => stands_alone(place) || (self.is_sure && length >= SHORTEST),
        };
        let mut places: Vec<_> =
            text.match_indices(secret).map(|(start, _)| start..start + secret.len()).filter(is_a_match).collect();
        for (cut, ellipsis) in text.match_indices('…') {
            let (lengths, after) = (|| (SHORTEST_PIECE..secret.len()).rev(), cut + ellipsis.len());
            let start =
                lengths().find(|&length| secret.get(..length).is_some_and(|start| text[..cut].ends_with(start)));
            let end = lengths()
                .find(|&length| secret.get(secret.len() - length..).is_some_and(|end| text[after..].starts_with(end)));
            places.extend(
                start.map(|length| cut - length..after).into_iter().chain(end.map(|length| cut..after + length)),
            );
        }
        places
    }
}

/// What a reproduction's text would be in a scenario: `${VARIABLE}` for each credential, and nothing else taken for one.
pub fn with_variables(text: &str) -> String {
    let text = text.replace("${", "$${");
    let mut pieces = text.split(REDACTED_VARIABLE);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| match piece.split_once(']') {
        Some((variable, rest)) => format!("{text}${{{variable}}}{rest}"),
        None => format!("{text}{REDACTED_VARIABLE}{piece}"),
    })
}
