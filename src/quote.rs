//! Marks where a server's text stands in one of our sentences, so that a report can mask it and keep the sentence.
//! The marks are noncharacters, which Unicode sets aside for such use, and no output holds them.

/// What kind of text it is, which decides how much of it may be data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quote {
    /// All of it is data, but for markers and the names of fields.
    Answer,
    /// An error or a log line, in which the words that errors are made of are no data.
    Prose,
    /// Our own, but for the values that were found.
    Arguments,
    /// A JSON Pointer into an answer.
    Place,
}

const KINDS: [(char, Quote); 4] = [
    ('\u{fdd0}', Quote::Answer),
    ('\u{fdd1}', Quote::Prose),
    ('\u{fdd2}', Quote::Arguments),
    ('\u{fdd3}', Quote::Place),
];
const END: char = '\u{fdd4}';

pub fn is_mark(character: char) -> bool {
    (KINDS[0].0..=END).contains(&character)
}

impl Quote {
    /// Marks in the text itself are dropped, or a server could end its own quotation.
    pub fn of(self, text: impl AsRef<str>) -> String {
        format!("{}{}{END}", KINDS[self as usize].0, unquote(text.as_ref()))
    }
}

pub fn unquote(text: &str) -> String {
    text.replace(is_mark, "")
}

/// Whether the text ends inside a quotation.
pub fn is_open(text: &str) -> bool {
    text.chars().rfind(|&character| is_mark(character)).is_some_and(|mark| mark != END)
}

/// Ends a quotation that was cut.
pub fn close(mut text: String) -> String {
    if is_open(&text) {
        text.push(END);
    }
    text
}

/// The text with each quotation replaced.
pub fn rewrite(text: &str, mut replace: impl FnMut(Quote, &str) -> String) -> String {
    let mut kind = None;
    let piece = |piece: &str| {
        let mark = piece.chars().next_back().filter(|&last| is_mark(last));
        let words = piece.trim_end_matches(is_mark);
        let written = kind.map_or_else(|| words.to_owned(), |kind| replace(kind, words));
        kind = KINDS.iter().find(|(opening, _)| Some(*opening) == mark).map(|(_, kind)| *kind);
        written
    };
    text.split_inclusive(is_mark).map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn nothing_escapes_its_quotation_however_it_is_cut(said in "[A-Z\u{fdd0}-\u{fdd4}]{0,30}", limit in 0..40usize) {
            let sentence = format!("{}, twice", close(format!("got {}", Quote::Answer.of(said)).chars().take(limit).collect()));
            let masked = rewrite(&sentence, |_, _| "*".into());
            proptest::prop_assert!(masked.ends_with(", twice") && !masked.contains(|one: char| one.is_uppercase() || is_mark(one)), "{masked:?}");
        }
    }
}
