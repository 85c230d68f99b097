//! What is never harvested: an address, since the server would fetch it, and whatever may be a secret.

use std::sync::LazyLock;

use regex::Regex;

use crate::hints;
use crate::secrets::labels_a_secret;

pub fn names_an_address(label: &str) -> bool {
    hints::ADDRESS_LABELS.in_text(label).suggests()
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
    let is_about_secrets = labels_a_secret(tool) || hints::CONFIDENTIAL.in_text(tool).suggests();
    is_about_secrets
        || description.to_lowercase().contains("environment variables")
        || VARIABLE.find_iter(answer).count() >= 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_words_and_whole_environments_are_withheld() {
        let text = "PRJ-1 aB3dE6gH9jK2mN5pQ8sT1vW4 0123456789abcdef0123456789abcdef01234567";
        assert_eq!(random_words(text).collect::<Vec<_>>(), ["aB3dE6gH9jK2mN5pQ8sT1vW4"]);
        assert!(is_confidential("get-env", "", "") && is_confidential("cat", "", "A_B=1\nC_D=2\nE_F=3"));
        assert!(!is_confidential("list_keys", "Lists the keys.", "- ada"));
    }
}
