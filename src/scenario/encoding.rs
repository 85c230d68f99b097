//! Reads text files as people save them: with a byte-order mark, CRLF or in UTF-16.

use std::path::Path;

use super::{Header, Variables};
use crate::error::{Error, Place, Result};

/// The file's text, with `\n` between lines.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|problem| {
        Error::new(format!("cannot read {}: {}", path.display(), problem.kind())).help("check the path")
    })?;
    let text = decode(&bytes).map_err(|valid| {
        Error::new(format!("{} is neither UTF-8 nor UTF-16", path.display()))
            .at(Place::new(path, &valid, valid.len()))
            .help("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// An error holds the text up to the first byte that could not be read.
fn decode(bytes: &[u8]) -> Result<String, String> {
    // Without a mark, UTF-16 shows in the zero byte of its first character.
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => u16::from_be_bytes,
        _ => {
            let valid =
                |problem: std::str::Utf8Error| String::from_utf8_lossy(&bytes[..problem.valid_up_to()]).into_owned();
            return str::from_utf8(bytes).map(str::to_owned).map_err(valid);
        }
    };
    let (units, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(units.iter().copied().map(unit)) {
        let Ok(character) = character else { return Err(text) };
        text.push(character);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text) }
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
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_encoding_gives_the_same_text(text in "[a-z#]\\PC{0,20}(\n\\PC{0,20}){0,3}", mark in "\u{feff}?", ending in "\n|\r\n") {
            let saved = format!("{mark}{}", text.replace('\n', &ending));
            let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
            let file = tempfile::NamedTempFile::new().unwrap();
            for bytes in [saved.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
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
    fn another_encoding_is_refused_at_its_first_odd_byte() {
        assert_eq!(decode(b"a\nMand\xe9"), Err("a\nMand".to_owned()));
    }
}
