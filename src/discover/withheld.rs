//! What is never harvested: an address, since the server would fetch it, and whatever may be a secret.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::{is_one_of, word_among, words};

const ADDRESS_LABELS: &str =
    "host hosts hostname domain domains url urls link href endpoint website ip addr server proxy webhook";
const SECRET_LABELS: &str =
    "password passwords passwd pass passphrase secret secrets token tokens credential credentials creds
    apikey cookie cookies authorization auth bearer signature dsn otp pin jwt";
const KINDS_OF_KEY: &str = "api access private secret ssh signing license encryption master session";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-----BEGIN[^-]*KEY|\b(?:[sprw]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|whsec_|npm_|hf_)[\w.-]{10,}").unwrap()
});
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z][\w.-]*(?: [Kk]ey)?)["']?(?:\s*[=:]| is)[ \t]*["']?((?:Bearer |Basic )?[^\s"',;]+)"#)
        .unwrap()
});
static PASSWORD_IN_URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^/\s:@]*:([^/\s@]+)@").unwrap());

pub fn names_an_address(label: &str) -> bool {
    word_among(label, ADDRESS_LABELS).is_some()
}

/// Whether a key, a label or a file's name says that a secret is behind it.
pub fn names_a_secret(label: &str) -> bool {
    let words = words(label);
    let is_key = words.windows(2).any(|pair| is_one_of(&pair[0], KINDS_OF_KEY) && is_one_of(&pair[1], "key keys"));
    let is_variable = label.ends_with("_KEY");
    is_key
        || is_variable
        || words.iter().any(|word| is_one_of(word, SECRET_LABELS) || is_one_of(word, "env pem rsa ed25519 p12"))
}

/// The parts of a text that are secrets, by their prefix or by the label before them.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    let labelled =
        ASSIGNMENT.captures_iter(text).filter(|found| names_a_secret(&found[1])).filter_map(|found| found.get(2));
    let in_urls = PASSWORD_IN_URL.captures_iter(text).filter_map(|found| found.get(1));
    TOKEN.find_iter(text).chain(labelled).chain(in_urls).map(|found| found.as_str())
}

/// The words of a text that are long and random enough to be keys, though nothing says that they are.
pub fn random_words(text: &str) -> impl Iterator<Item = &str> {
    let kinds = [char::is_ascii_uppercase, char::is_ascii_lowercase, char::is_ascii_digit];
    let is_random =
        move |word: &&str| word.len() >= 24 && kinds.iter().all(|kind| word.chars().filter(kind).count() >= 2);
    text.split(|character: char| !character.is_ascii_alphanumeric()).filter(is_random)
}

/// Whether all that a tool answers is better left alone, as the environment is.
pub fn is_confidential(tool: &str, description: &str, answer: &str) -> bool {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\\?"?\s*[=:]"#).unwrap());
    let is_about_secrets = names_a_secret(tool) || word_among(tool, "environment environ printenv vault").is_some();
    is_about_secrets
        || description.to_lowercase().contains("environment variables")
        || VARIABLE.find_iter(answer).count() >= 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_by_label_and_by_form() {
        let text = "author: ann\nkey: PRJ-1\napi_key = \"hunter22\"\nThe password is swordfish\ndb://u:s3cret@h sk-abcdefghij12 aB3dE6gH9jK2mN5pQ8sT1vW4 0123456789abcdef0123456789abcdef01234567";
        assert_eq!(secrets_in(text).collect::<Vec<_>>(), ["sk-abcdefghij12", "hunter22", "swordfish", "s3cret"]);
        assert_eq!(random_words(text).collect::<Vec<_>>(), ["aB3dE6gH9jK2mN5pQ8sT1vW4"]);
        assert_eq!(secrets_in("sk-clé-0123456789 x").collect::<Vec<_>>(), ["sk-clé-0123456789"]);
        assert!(is_confidential("get-env", "", "") && is_confidential("cat", "", "A_B=1\nC_D=2\nE_F=3"));
        assert!(!is_confidential("list_keys", "Lists the keys.", "- ada"));
    }
}
