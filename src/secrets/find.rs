//! What may be a credential. No list of spellings is complete, so whatever is not plainly harmless counts as one.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

use crate::text::{is_one_of, words};

const SECRET_WORDS: &str =
    "auth authorization key keys pass pw pwd pat pin otp sig signature jwt dsn cookie cookies creds bearer
    header headers salt webhook";
const SECRET_PARTS: [&str; 8] =
    ["token", "secret", "passw", "passphrase", "credential", "apikey", "accesskey", "privatekey"];
/// A name that ends in one of these is about a credential, and is not one.
const SETTINGS: &str =
    "file files path dir sock size length limit count tokens timeout ttl lifetime type mode method name url
    endpoint enabled disabled required parallelism scope scopes algorithm";
const SWITCHES: &str = "true false yes no on off none null always never auto";
const LONGEST_VALUE: usize = 8192;
const PORT_FLAGS: &str = "-port -path -print -profile -project -prefix -pretty -prod -production -proxy -pid -protocol";

/// Whether a flag, a variable, a key or a query parameter is named for a credential.
pub fn names_a_secret(name: &str) -> bool {
    let words = words(name);
    let is_secret =
        |word: &String| is_one_of(word, SECRET_WORDS) || SECRET_PARTS.iter().any(|part| word.contains(part));
    let is_setting = words
        .last()
        .is_some_and(|last| is_one_of(last, SETTINGS) && (last != "tokens" || words.iter().any(|word| word == "max")))
        || words.first().is_some_and(|first| is_one_of(first, "no disable enable skip require"));
    name != "PWD" && words.iter().any(is_secret) && !is_setting
}

/// Whether a line of a file is better not quoted.
pub fn sounds_secret(line: &str) -> bool {
    let text = line.to_lowercase();
    let has_hint = SECRET_PARTS.iter().chain(&["auth", "key", "header"]).any(|hint| text.contains(hint));
    has_hint || words(line).iter().any(|word| is_one_of(word, SECRET_WORDS)) || password(line).is_some()
}

pub fn is_switch(value: &str) -> bool {
    is_one_of(&value.to_lowercase(), SWITCHES) || value.parse::<u8>().is_ok()
}

/// Whether a value reads as a setting: words, a small number, a date, a path, or a URL with nothing in it.
pub fn is_ordinary(value: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(([A-Z]?[a-z]{1,14}|[A-Z]{1,14}|v?[0-9]{1,5}[a-z]{0,2})([ _.,:/-]+|$))*$").unwrap()
    });
    let is_place = value.starts_with(['/', '.', '~']) || value.contains("://");
    PLAIN.is_match(value) || (is_place && !may_hold_a_secret(value))
}

/// Whether one word of a command, or a variable's value, is better hidden whole.
pub fn may_hold_a_secret(value: &str) -> bool {
    let is_json = value.trim_start().starts_with(['{', '[']) && value.contains(':');
    let is_connection = value.starts_with("jdbc:") || (value.contains(';') && value.contains('='));
    let is_key = !value.contains(['/', '\\']) && is_random(value);
    is_json
        || is_connection
        || is_key
        || !parts(value).is_empty()
        || (value.contains("://") && !parts_of_url(value).is_empty())
}

/// The value of `-pPASSWORD`, as database clients take it.
pub fn attached_password(word: &str) -> Option<&str> {
    word.strip_prefix("-p")
        .filter(|rest| !rest.trim_matches([':', '=']).chars().all(|one| one.is_ascii_digit() || one == ':'))
        .filter(|_| !is_one_of(word.split('=').next().unwrap_or(word), PORT_FLAGS))
}

/// Long, and with digits among its letters.
fn is_random(text: &str) -> bool {
    let runs = text.split(|one: char| !one.is_ascii_alphanumeric());
    let changes = |run: &str| {
        run.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count()
    };
    text.len() >= 20 && runs.map(changes).sum::<usize>() >= 6
}

/// The password in `scheme://user:password@host`, or in the same with no scheme. It may hold `@` and `/` itself.
fn password(text: &str) -> Option<&str> {
    let word = text.split_whitespace().find(|word| word.contains('@'))?;
    let (has_scheme, rest) = word.split_once("://").map_or((false, word), |(_, rest)| (true, rest));
    let (user, host) = rest.rsplit_once('@')?;
    match user.split_once(':') {
        Some((name, password)) => {
            let is_port = password.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
            let is_package = !has_scheme && (is_one_of(name, "npm jsr github") || host.starts_with("sha256:"));
            (!name.contains('/') && !is_port && !is_package && !password.is_empty()).then_some(password)
        }
        None => (has_scheme && !user.contains('/') && user != "git").then_some(user),
    }
}

/// The credentials inside a text: a URL's password, named values, those in JSON, or a private key.
pub fn parts(text: &str) -> Vec<String> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"([\w.-]+)["']?(=|: ?)"#).unwrap());
    let mut found: Vec<String> =
        password(text).into_iter().chain(text.contains("PRIVATE KEY").then_some(text)).map(String::from).collect();
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
        return leaves(&json, &names_a_secret, false);
    }
    for named in NAMED.captures_iter(text).filter(|named| names_a_secret(&named[1])) {
        let rest = &text[named.get_match().end()..];
        let value = rest[..rest.floor_char_boundary(LONGEST_VALUE)]
            .split([';', '&'])
            .next()
            .unwrap_or(rest)
            .trim_matches(['"', '\'', ' ', '{', '}']);
        found.extend(
            [value, value.split([' ', ',', '"']).next().unwrap_or(value)]
                .into_iter()
                .filter(|one| !one.starts_with("//") && !is_switch(one))
                .map(String::from),
        );
    }
    let decoded: Vec<String> =
        found.iter().map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).collect();
    found.into_iter().chain(decoded).filter(|part| !part.is_empty()).collect()
}

/// The same, with each query value that is no plain setting and each part of the path that looks like a key.
pub fn parts_of_url(url: &str) -> Vec<String> {
    let (path, query) = url.split_once(['?', '#']).unwrap_or((url, ""));
    let mut found = parts(url);
    found.extend(path.split('/').skip(3).filter(|step| is_random(step)).map(String::from));
    for pair in query.split(['&', '#']) {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        if !value.is_empty() && (names_a_secret(name) || value.contains("://") || !is_ordinary(value)) {
            let decoded = percent_decode_str(value).decode_utf8_lossy();
            found.extend(parts(&decoded).into_iter().chain([value.to_owned(), decoded.into_owned()]));
        }
    }
    found
}

/// The strings under keys that `is_secret` picks, or all of them once one has, and credentials inside the others.
pub fn leaves(json: &Value, is_secret: &dyn Fn(&str) -> bool, is_under_one: bool) -> Vec<String> {
    match json {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| leaves(field, is_secret, is_under_one || is_secret(name))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| leaves(item, is_secret, is_under_one)).collect(),
        Value::String(text) if is_under_one => vec![text.clone()],
        Value::String(text) => password(text).filter(|_| text.contains("://")).map(String::from).into_iter().collect(),
        Value::Number(number) if is_under_one && !is_switch(&number.to_string()) => vec![number.to_string()],
        _ => Vec::new(),
    }
}
