//! Replaces a server's data in a text by names. Equal values get equal names, so that a crossing stays readable.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::Markers;
use crate::quote::{Quote, rewrite, unquote};
use crate::secrets::{ServerData, redact_labelled};
use crate::text::is_one_of;

/// The fields of the protocol, and those that any record has, which say nothing of whose it is.
const COMMON_FIELDS: &str =
    "content contents structuredcontent iserror resulttype _meta type text uri mimetype messages role
    progress progresstoken total message level logger data code error result id name title status value count items";

/// What stands for a credential is one word, and so is an escape such as `\n`, which is no part of the next.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\[redacted[^\]]{0,40}\]|\$\{\w+\}|\{\{\w+\}\}|\\[nrt])|\w+(?:[-.@+/']+\w+)*|[^\x00-\x7f\s…]").unwrap()
});
static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<value\d+>").unwrap());

pub fn is_masked(value: &Value) -> bool {
    NAME.is_match(&value.to_string())
}

pub struct Masker<'a> {
    data: &'a ServerData,
    markers: Markers,
    names: BTreeMap<String, usize>,
}

impl<'a> Masker<'a> {
    pub fn new(data: &'a ServerData, markers: Markers) -> Self {
        Self { data, markers, names: BTreeMap::new() }
    }

    pub fn has_masked(&self) -> bool {
        !self.names.is_empty()
    }

    fn name(&mut self, value: &str) -> String {
        let next = self.names.len() + 1;
        format!("<value{}>", self.names.entry(value.to_owned()).or_insert(next))
    }

    /// One of our sentences, with whatever it quotes masked.
    pub fn sentence(&mut self, text: &str) -> String {
        rewrite(text, |kind, quoted| self.text(kind, quoted))
    }

    /// Masks the strings and numbers that `is_data` picks. Keys come from the tool's schema.
    pub fn arguments(&mut self, value: &Value, is_data: &impl Fn(&str) -> bool) -> Value {
        match value {
            Value::String(text)
                if is_data(text) && self.markers.find(text).next().is_none() && !text.contains("{{") =>
            {
                self.name(text).into()
            }
            Value::Number(number) if is_data(&number.to_string()) => self.name(&number.to_string()).into(),
            Value::Array(items) => items.iter().map(|item| self.arguments(item, is_data)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, field)| (name.clone(), self.arguments(field, is_data))).collect()
            }
            _ => value.clone(),
        }
    }

    pub fn text(&mut self, kind: Quote, text: &str) -> String {
        // An error may end in a whole record.
        if let Some(start) = text.find("{\"").or(text.find("{'")).filter(|_| kind == Quote::Prose) {
            return self.text(kind, &text[..start]) + &self.text(Quote::Answer, &text[start..]);
        }
        let text = &if kind == Quote::Prose { redact_labelled(&unquote(text), false) } else { text.to_owned() };
        let mut values: Vec<Range<usize>> = Vec::new();
        for word in self.words(text, kind).into_iter().filter(|word| self.is_data(kind, text, word)) {
            match values.last_mut() {
                Some(last) if kind != Quote::Place && self.is_one_value(text, last, &word) => last.end = word.end,
                _ => values.push(word),
            }
        }
        let (mut masked, mut done) = (String::new(), 0);
        for value in values {
            masked += &text[done..value.start];
            masked += &self.name(&text[value.clone()]);
            done = value.end;
        }
        masked + &text[done..]
    }

    /// The text's words, without the markers in them. A found value between quotes is one word.
    fn words(&self, text: &str, kind: Quote) -> Vec<Range<usize>> {
        let mut plain = text.to_owned();
        for (marker, _) in self.markers.find(text) {
            // A letter or two after a marker tell one trial's things apart.
            let tail = text[marker.end..].bytes().take_while(u8::is_ascii_lowercase).count();
            let marker = marker.start..marker.end + if tail <= 2 { tail } else { 0 };
            plain.replace_range(marker.clone(), &"\"".repeat(marker.len()));
        }
        if kind == Quote::Place {
            plain = plain.replace('/', " ");
        }
        let (mut words, mut at) = (Vec::new(), 0);
        while let Some(found) = WORD.captures_at(&plain, at) {
            let word = found.get_match().range();
            let start = plain[..word.start].rfind('"').filter(|quote| *quote >= at).map(|quote| quote + 1);
            let whole = start.and_then(|start| Some(start..start + plain[start..].find('"')?));
            let word = whole
                .filter(|whole| whole.end >= word.end && self.data.is_found(&plain[whole.clone()]))
                .unwrap_or(word);
            at = word.end;
            words.extend(found.get(1).is_none().then_some(word));
        }
        words
    }

    fn is_data(&self, kind: Quote, text: &str, place: &Range<usize>) -> bool {
        let (before, word, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
        let is_field = self.data.is_public(word) || is_one_of(&word.to_lowercase(), COMMON_FIELDS);
        let is_key = after.trim_start_matches(['\\', '"', '\'']).starts_with(':');
        let is_index = word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        match kind {
            _ if self.data.is_found(word) && !(is_key && is_field) => true,
            Quote::Arguments => !is_key && self.data.is_answered(word),
            Quote::Place => !(is_field || is_index),
            Quote::Answer => {
                let names_a_field = is_key && is_field && !word.starts_with(|first: char| first.is_ascii_digit());
                let is_block_type = word == "text" && before.ends_with(r#""type":""#);
                !(names_a_field || is_block_type || is_one_of(word, "true false null"))
            }
            Quote::Prose if is_field || is_of_a_status(word) => false,
            Quote::Prose => !is_of_an_error(before, word, after, self.data),
        }
    }

    /// Whether a word goes on with the value before it, as in a name or a sentence. A found value stands alone.
    fn is_one_value(&self, text: &str, last: &Range<usize>, word: &Range<usize>) -> bool {
        let gap = &text[last.end..word.start];
        let parts = gap.contains(|one: char| one.is_alphanumeric() || "\"{}[]();=|\\".contains(one))
            || gap.contains(", ")
            || gap.contains(": ");
        !parts && [last, word].iter().all(|one| !self.data.is_found(&text[(*one).clone()]))
    }
}

/// Whether a word is known to belong to an error's own wording: one that errors are made of, the name of an exception
/// or a function, a source file, or the number of a line or a status.
fn is_of_an_error(before: &str, word: &str, after: &str, data: &ServerData) -> bool {
    static WORDS: LazyLock<BTreeSet<&str>> =
        LazyLock::new(|| include_str!("error_words.txt").split_whitespace().collect());
    static CODE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:[\w.]*(?:Error|Exception|Warning|Group)|E[A-Z]{3,}|[A-Z]+(?:_[A-Z]+)+|[\w./@+-]+\.(?:py|[cm]?[jt]s|rs|go|java|rb|php|cs))$").unwrap()
    });
    static COUNTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:\b(?:line|http|status|code|errno|error|after|limit|of)\W{1,3}|\.\w{2,4}(?::\d+)?:)$")
            .unwrap()
    });
    let is_common = |part: &String| {
        let stems =
            ["", "s", "es", "d", "ed", "ing", "ly", "led", "ped"].iter().filter_map(|ending| part.strip_suffix(ending));
        stems.into_iter().any(|stem| WORDS.contains(stem) || WORDS.contains(format!("{stem}e").as_str()))
    };
    if word.bytes().all(|byte| byte.is_ascii_digit()) {
        return word.len() == 1
            || (word.len() <= 5
                && COUNTED.is_match(&before[before.floor_char_boundary(before.len().saturating_sub(24))..]));
    }
    // Short words in lower case are the grammar of any language. A capital may begin a short name.
    let is_grammar = |part: &String| part.len() <= 3 && part.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_short = is_grammar(&word.to_lowercase())
        && (word.len() < 3
            || word.starts_with(char::is_lowercase)
            || is_one_of(word, "The Not Too Try Bad You Can Use SQL API URL"));
    let parts = crate::text::words(word);
    let is_worded = word.is_ascii()
        && !word.contains('@')
        && parts.iter().any(is_common)
        && parts.iter().all(|part| is_common(part) || is_grammar(part));
    is_short || is_worded || ((CODE.is_match(word) || after.starts_with('(')) && !data.is_answered(word))
}

fn is_of_a_status(word: &str) -> bool {
    let reasons = (400..=511).filter_map(|status| reqwest::StatusCode::from_u16(status).ok()?.canonical_reason());
    reasons.flat_map(str::split_whitespace).any(|known| known.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Marker;

    fn masked(texts: &[(Quote, &str)]) -> Vec<String> {
        let (mut data, markers) = (ServerData::default(), Markers::new(1));
        data.add_public(&json!({"name": "get_customer", "properties": {"email": {}, "balance": {}}}));
        data.add_answer(&json!({"town": "fernwick"}), &json!({}));
        data.add_found("get_customer", &json!([17, "Ida de Vos"]));
        let (mut masker, marker) = (Masker::new(&data, markers), markers.text(Marker::new(1, 1)));
        texts
            .iter()
            .map(|(kind, text)| masker.text(*kind, &text.replace("MARKER", &marker)).replace(&marker, "MARKER"))
            .collect()
    }

    #[test]
    fn equal_values_get_equal_names_and_markers_show() {
        let answer = r#"{"id":17,"name":"Ida de Vos","email":"ida@mail.test","vosi":{"balance":-2.5},"note":"for MARKERb","open":true}"#;
        assert_eq!(
            masked(&[
                (Quote::Answer, answer),
                (Quote::Answer, "Customer 17 is in arrears"),
                (Quote::Arguments, r#"{"id":17,"limit":5,"name":"Ida de Vos"}"#),
                (Quote::Place, "/vosi/items/0/balance")
            ]),
            [
                r#"{"id":<value1>,"name":"<value2>","email":"<value3>","<value4>":{"balance":-<value5>},"<value6>":"<value7> MARKERb","<value8>":true}"#,
                "<value9> <value1> <value10>",
                r#"{"id":<value1>,"limit":5,"name":"<value2>"}"#,
                "/<value4>/items/0/balance",
            ]
        );
    }

    #[test]
    fn an_error_keeps_its_words_and_loses_its_data() {
        for (said, shown) in [
            ("database is locked (SQLITE_BUSY)", "database is locked (SQLITE_BUSY)"),
            ("Internal Server Error", "Internal Server Error"),
            (
                r#"File "/app/server.py", line 41: anyio.BrokenResourceError"#,
                r#"File "/app/server.py", line 41: anyio.BrokenResourceError"#,
            ),
            ("no branch in fernwick for 17", "no branch in <value1> for <value2>"),
            ("held by Joost Brill, joost@mail.test", "held by <value1>, <value2>"),
            ("Brill owes 91,250; ask jbrill or 山田", "<value1>; ask <value2> or <value3>"),
            ("KeyError: 'brill'", "KeyError: '<value1>'"),
            (r#"conflict with {"name":"brill"}"#, r#"conflict with {"name":"<value1>"}"#),
        ] {
            assert_eq!(masked(&[(Quote::Prose, said)]), [shown]);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_word_of_an_answer_shows(parts in proptest::collection::vec("(zq[a-z]{2,6}|ЖЩ[а-я]{2}|名前|98[0-9]{3}|MARKER|[ -/:-@\\[-`{-~]{1,2})", 0..16)) {
            let shown = masked(&[(Quote::Answer, &parts.concat())]).remove(0);
            let is_placeholder = parts.concat().contains(['$', '{']);
            proptest::prop_assert!(is_placeholder || !["zq", "ЖЩ", "名", "98"].iter().any(|part| shown.contains(part)), "{shown}");
        }
    }
}
