//! Keeps credentials out of every output. Redaction comes after judging, since an answer can be the credential.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use serde_json::Value;

use crate::json;

pub const REDACTED: &str = "[redacted]";
/// Stands for data that `--hide-data` leaves out.
pub const HIDDEN: &str = "[hidden]";
/// Anything shorter would blot out ordinary words and numbers.
const SHORTEST: usize = 4;
/// This much of a credential's start is still hidden where a message was cut in the middle of it.
const SHORTEST_PREFIX: usize = 6;

/// The credentials of one run. Clones share them, so a token fetched later is hidden too.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Vec<Secret>>>);

/// A spelling of a credential, and what stands in its place.
type Secret = (String, String);

/// Whether a name, or a line of a file, suggests that a credential follows.
pub fn sounds_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let hints = ["auth", "token", "secret", "passw", "key", "cookie", "credential", "bearer", "header", "signature"];
    hints.iter().any(|hint| text.contains(hint)) || (text.contains("://") && text.contains('@'))
}

impl Secrets {
    /// Hides a value and the spellings in which a server is likely to repeat it.
    pub fn add(&self, value: &str) {
        self.add_as(value, REDACTED);
    }

    /// The same, but what is shown says whose it was, since that can be the whole evidence of a leak.
    pub fn add_of_identity(&self, value: &str, name: &str) {
        self.add_as(value, &format!("[redacted: {name}]"));
    }

    fn add_as(&self, value: &str, shown: &str) {
        let value = value.trim();
        let mut parts = vec![value.to_owned()];
        // Output is redacted line by line, and a key in PEM has many.
        parts.extend(value.lines().map(|line| line.trim().to_owned()));
        if let Some((scheme, token)) = value.split_once(' ') {
            parts.push(token.trim().to_owned());
            let decoded = BASE64_STANDARD.decode(token.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            if let Some(pair) = decoded.filter(|_| scheme.eq_ignore_ascii_case("basic")) {
                parts.extend(pair.split_once(':').map(|(_, password)| password.to_owned()));
            }
        }
        parts.extend(value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1.trim().to_owned())));
        let escaped = |text: &str| Value::from(text).to_string().trim_matches('"').to_owned();
        let mut known = self.0.lock().unwrap();
        for part in parts.into_iter().filter(|part| part.len() >= SHORTEST) {
            let in_url = url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>();
            let in_base64 = BASE64_STANDARD_NO_PAD.encode(&part);
            let spellings =
                [escaped(&escaped(&part)), escaped(&part), in_url.replace('+', "%20"), in_url, in_base64, part];
            known.extend(spellings.map(|spelling| (spelling, shown.to_owned())));
        }
        known.sort_by_key(|(spelling, shown)| std::cmp::Reverse((spelling.len(), spelling.clone(), shown.len())));
        known.dedup_by(|a, b| a.0 == b.0);
    }

    /// Hides a URL's password, and query values whose names suggest a credential.
    pub fn add_from_url(&self, url: &str) {
        // As typed, too: decoding turns the `+` of a Base64 key into a space.
        let typed = url
            .split_once('?')
            .into_iter()
            .flat_map(|(_, query)| query.split('&'))
            .filter_map(|pair| pair.split_once('='));
        typed.filter(|(name, _)| sounds_secret(name)).for_each(|(_, value)| self.add(value));
        let Ok(url) = url::Url::parse(url) else { return };
        if url.password().is_some() || !url.username().is_empty() {
            self.add(url.password().unwrap_or(url.username()));
        }
        url.query_pairs().filter(|(name, _)| sounds_secret(name)).for_each(|(_, value)| self.add(&value));
    }

    /// Hides the values in `--token X`, `--token=X`, `Authorization: X` and URLs of a command line.
    pub fn add_from_command(&self, words: &[String]) {
        for (index, word) in words.iter().enumerate() {
            self.add_from_url(word);
            let is_flag = |before: &String| before.starts_with('-') && !before.contains('=') && sounds_secret(before);
            match word.split_once(['=', ':']) {
                Some((name, value)) if sounds_secret(name) && !name.contains('/') => self.add(value),
                _ if index > 0 && is_flag(&words[index - 1]) && !word.starts_with('-') => self.add(word),
                _ => {}
            }
        }
    }

    /// A place near the end of unfinished output that lies inside no credential, whatever follows.
    pub fn safe_cut(&self, bytes: &[u8]) -> usize {
        let known = self.0.lock().unwrap();
        let covers = |cut: usize, secret: &[u8]| {
            let around = &bytes[(cut + 1).saturating_sub(secret.len())..cut + secret.len() - 1];
            around.windows(secret.len()).any(|window| window.eq_ignore_ascii_case(secret))
        };
        let starts_character = |&cut: &usize| bytes.get(cut).is_none_or(|byte| byte & 0xc0 != 0x80);
        // The longest spelling comes first.
        let latest = bytes.len().saturating_sub(known.first().map_or(1, |(secret, _)| secret.len()));
        let mut cuts = (1..=latest).rev().filter(starts_character);
        cuts.find(|&cut| !known.iter().any(|(secret, _)| covers(cut, secret.as_bytes()))).unwrap_or(latest)
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (secret, shown) in self.0.lock().unwrap().iter() {
            text = replace_ignoring_case(&text, secret, shown);
            if text.contains('…') {
                for end in (SHORTEST_PREFIX..secret.len()).rev().filter(|&end| secret.is_char_boundary(end)) {
                    text = replace_ignoring_case(&text, &format!("{}…", &secret[..end]), shown);
                }
            }
        }
        text
    }

    /// Redacts every string and key of a value from outside.
    pub fn redact_json(&self, json: &Value) -> Value {
        json::map(json, &|text| self.redact(text), &|key| self.redact(key))
    }
}

fn replace_ignoring_case(text: &str, secret: &str, shown: &str) -> String {
    let mut kept = String::new();
    let mut from = 0;
    for (start, _) in text.to_ascii_lowercase().match_indices(&secret.to_ascii_lowercase()) {
        kept.extend([&text[from..start], shown]);
        from = start + secret.len();
    }
    kept + &text[from..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_hidden_however_it_is_repeated() {
        let secrets = Secrets::default();
        secrets.add("Bearer s3cr/et\"x");
        let repeats = ["s3cr/et\"x", "S3CR/ET\"X", r#"s3cr/et\"x"#, "s3cr%2Fet%22x", "czNjci9ldCJ4", "s3cr/et…"];
        for repeat in repeats {
            assert_eq!(secrets.redact(&format!("saw {repeat}.")), "saw [redacted].", "{repeat}");
        }
    }

    #[test]
    fn a_key_in_a_url_is_hidden_as_typed() {
        let (secrets, url) = (Secrets::default(), "http://h/mcp?page=2&token=abcd+efgh+ijk/lmn==");
        secrets.add_from_url(url);
        assert_eq!(secrets.redact(url), "http://h/mcp?page=2&token=[redacted]");
    }

    #[test]
    fn command_lines_lose_their_credentials_and_nothing_else() {
        let line = "server keys.js --api-key abcd1234 --token=efgh5678 postgres://ann:hunter22@db/x --port 8080";
        let secrets = Secrets::default();
        secrets.add_from_command(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let hidden =
            "server keys.js --api-key [redacted] --token=[redacted] postgres://ann:[redacted]@db/x --port 8080";
        assert_eq!(secrets.redact(line), hidden);
    }
}
