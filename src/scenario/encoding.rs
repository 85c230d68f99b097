//! Reads text files as people save them: with CRLF, and in UTF-8 or as a byte-order mark says.

use std::path::Path;

use super::{Header, Variables};
use crate::error::{Error, Place, Result};

/// The file's text, with `\n` between lines.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|problem| {
        Error::new(format!("cannot read {}: {}", path.display(), problem.kind())).help("check the path")
    })?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let refuse = |problem: &str, odd: char| {
        let place = Place::new(path, &text, text.find(odd).unwrap_or(0)).unquoted();
        Err(Error::new(format!("{} {problem}", path.display())).at(place).help("save it as UTF-8"))
    };
    if is_malformed {
        return refuse(&format!("is not valid {}", encoding.name()), char::REPLACEMENT_CHARACTER);
    }
    if text.contains('\0') {
        return refuse("holds NUL characters, as UTF-16 without a byte-order mark does", '\0');
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Names what a paste from a chat or a word processor has left at a syntax error, since it is hard to see.
pub fn pasted_mistake(text: &str, offset: usize) -> Option<String> {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next()?;
    if line.trim_start().starts_with("```") {
        return Some("remove the Markdown fence (```) around the text".into());
    }
    let odd = line.chars().find(|character| matches!(character, '\u{a0}' | '\u{200b}' | '\u{2018}'..='\u{201f}'))?;
    Some(format!("the line has a non-breaking space or a curly quote (U+{:04X}); type it again", u32::from(odd)))
}

/// A file of `Name: value` lines, with `#` comments.
pub fn read_header_file(path: &Path, variables: &mut Variables) -> Result<Vec<Header>> {
    let text = read_text(path)?;
    let (mut headers, mut offset) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        if !line.trim().is_empty() && !line.trim_start().starts_with('#') {
            headers.push(variables.header(line).map_err(|error| error.at(Place::new(path, &text, offset)))?);
        }
        offset += line.len();
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_encoding_gives_the_same_text(text in "[a-z#]\\PC{0,20}(\n\\PC{0,20}){0,3}", mark in "\u{feff}?", ending in "\n|\r\n") {
            let saved = format!("{mark}{}", text.replace('\n', &ending));
            let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
            let file = tempfile::NamedTempFile::new().unwrap();
            let marked = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)].into_iter().filter(|_| !mark.is_empty());
            for bytes in marked.chain([saved.clone().into_bytes()]) {
                std::fs::write(&file, bytes).unwrap();
                prop_assert_eq!(&read_text(file.path()).unwrap(), &text);
            }
        }
    }

    #[test]
    fn what_a_paste_leaves_is_named() {
        assert!(pasted_mistake("a = 1\nb\u{a0}= 2", 7).unwrap().contains("U+00A0"));
        assert!(pasted_mistake("```toml\n", 0).unwrap().contains("fence"));
        assert_eq!(pasted_mistake("a = \nb = \u{201c}", 4), None);
    }

    #[test]
    fn another_encoding_is_refused_by_name_at_its_first_odd_byte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, words) in
            [(&b"a\nMand\xe9"[..], ["not valid UTF-8", ":2:5"]), (b"a\0=\0", ["without a byte-order mark", ":1:2"])]
        {
            std::fs::write(&file, bytes).unwrap();
            let error = read_text(file.path()).unwrap_err().to_string();
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
        }
    }
}
