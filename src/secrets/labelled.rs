//! Secrets in what a server says, known by their label or their form.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::REDACTED;
use crate::text::{is_one_of, words};

const SECRET_LABELS: &str =
    "password passwords passwd pass passphrase secret secrets token tokens credential credentials creds
    apikey cookie cookies authorization auth bearer signature dsn otp pin jwt";
const KINDS_OF_KEY: &str = "api access private secret ssh signing license encryption master session";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-----BEGIN[^-]*KEY(?:-----[A-Za-z0-9+/=\s]*)?|\b(?:[sprw]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|whsec_|npm_|hf_)[\w.-]{10,}").unwrap()
});
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([A-Za-z][\w.-]*(?: [Kk]ey)?)\\?["']?(?:\s*[=:]|( is\b))[ \t]*"#).unwrap());
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:\\?"([^"\n]*[^"\\\n])\\?"|'([^'\n]+)'|\\?["']?((?:Bearer |Basic )?[^\s"',;]+))"#).unwrap()
});
static PASSWORD_IN_URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^/\s:@]*:([^/\s@]+)@").unwrap());

/// Whether a key, a label or a file's name says that a secret is behind it.
pub fn labels_a_secret(label: &str) -> bool {
    let words = words(label);
    let is_key = words.windows(2).any(|pair| is_one_of(&pair[0], KINDS_OF_KEY) && is_one_of(&pair[1], "key keys"));
    let is_variable = label.ends_with("_KEY");
    is_key
        || words.iter().any(|word| word.ends_with("password"))
        || is_variable
        || words.iter().any(|word| is_one_of(word, SECRET_LABELS) || is_one_of(word, "env pem rsa ed25519 p12"))
}

/// `in_sentences` also takes "the password is ...", and with it an error's "the token is expired".
fn places_in(text: &str, in_sentences: bool) -> impl Iterator<Item = Range<usize>> {
    let labels = LABEL
        .captures_iter(text)
        .filter(move |label| labels_a_secret(&label[1]) && (in_sentences || label.get(2).is_none()));
    let mut done = 0;
    let labelled = labels.filter_map(move |label| {
        let start = Some(label.get_match().end()).filter(|start| *start >= done)?;
        let value = VALUE.captures(&text[start..])?.iter().skip(1).flatten().next()?.range();
        done = start + value.end;
        Some(start + value.start..done)
    });
    let in_urls = PASSWORD_IN_URL.captures_iter(text).filter_map(|found| found.get(1));
    TOKEN.find_iter(text).map(|found| found.range()).chain(labelled).chain(in_urls.map(|found| found.range()))
}

/// The parts of a text that are secrets, by their prefix or by the label before them.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    places_in(text, true).map(|place| &text[place])
}

/// A marker under such a label is our own, and what is redacted already may say whose it was.
fn is_ours(value: &str) -> bool {
    static OURS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:(?:Bearer )?(?:xt[0-9a-z]{12}|\[redacted)|[\[{])").unwrap());
    OURS.is_match(value)
}

pub fn redact_labelled(text: &str, in_sentences: bool) -> String {
    let mut places: Vec<_> = places_in(text, in_sentences).filter(|place| !is_ours(&text[place.clone()])).collect();
    places.sort_by_key(|place| place.start);
    let (mut redacted, mut done) = (String::new(), 0);
    for place in places {
        if place.start >= done {
            redacted.extend([&text[done..place.start], REDACTED]);
        }
        done = done.max(place.end);
    }
    redacted + &text[done..]
}

/// The same in every string of an answer, and for all that stands under such a key.
pub fn redact_labelled_json(value: &mut Value, is_under_one: bool) {
    match value {
        Value::String(text) if is_under_one && !is_ours(text) => *text = REDACTED.into(),
        Value::String(text) => match serde_json::from_str(text) {
            Ok(whole @ (Value::Object(_) | Value::Array(_))) => {
                let mut redacted = whole.clone();
                redact_labelled_json(&mut redacted, is_under_one);
                if redacted != whole {
                    *text = redacted.to_string();
                }
            }
            _ => *text = redact_labelled(text, true),
        },
        Value::Number(_) if is_under_one => *value = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_labelled_json(item, is_under_one)),
        Value::Object(fields) => {
            // The protocol's own token only pairs a message with its call.
            for (name, field) in fields.iter_mut().filter(|(name, _)| *name != "progressToken") {
                redact_labelled_json(field, is_under_one || labels_a_secret(name));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_found_by_label_and_by_form() {
        let text = "author: ann\nkey: PRJ-1\napi_key = \"hunter 22\"\nThe password is swordfish\ndb://u:s3cret@h sk-abcdefghij12";
        assert_eq!(secrets_in(text).collect::<Vec<_>>(), ["sk-abcdefghij12", "hunter 22", "swordfish", "s3cret"]);
        assert_eq!(secrets_in("sk-clé-0123456789 x").collect::<Vec<_>>(), ["sk-clé-0123456789"]);
        assert_eq!(
            redact_labelled("config: password=hunter2; the token is expired", false),
            "config: password=[redacted]; the token is expired"
        );
    }

    #[test]
    fn an_answer_keeps_its_data_and_our_markers() {
        let answer = |secret: &str| {
            let record =
                json!({"name": "ann", "api_key": secret, "credentials": {"pw": secret}, "token": "xt0123456789ab"});
            json!({"structuredContent": record, "content": [{"text": record.to_string()}, {"text": format!("password: {secret}")}]})
        };
        let mut redacted = answer("hunter2");
        redact_labelled_json(&mut redacted, false);
        assert_eq!(redacted, answer(REDACTED));
    }
}
