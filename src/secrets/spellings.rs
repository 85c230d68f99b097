//! The ways in which a run's credentials may be written, and where a text holds them.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::SHORTEST;
use crate::quote::is_mark;

/// This much of a credential is still hidden where a text was cut in the middle of it.
const SHORTEST_PIECE: usize = 6;

/// How likely a value is to be a credential.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Certainty {
    /// An ordinary word that only may be one. It is left in what has to run again.
    Possible,
    /// An ordinary word of a command or a URL, which nothing shows to be harmless.
    Unknown,
    /// It is one, and also a part of a name that the server lists, where it stays.
    SureAlone,
    Sure,
}

#[derive(Clone)]
pub struct Spelling {
    pub shown: String,
    pub certainty: Certainty,
}

/// By their text in lower case.
#[derive(Default)]
pub struct Spellings {
    by_start: BTreeMap<Vec<u8>, Spelling>,
    /// Each text backwards, and forwards.
    by_end: BTreeMap<Vec<u8>, Vec<u8>>,
    longest: usize,
    finder: Option<AhoCorasick>,
}

impl Spellings {
    pub fn add(&mut self, text: &str, spelling: Spelling) {
        let text = text.to_ascii_lowercase().into_bytes();
        let rank = |one: &Spelling| (one.certainty, one.shown.len());
        if !text.is_empty() && self.by_start.get(&text).is_none_or(|known| rank(known) < rank(&spelling)) {
            (self.longest, self.finder) = (self.longest.max(text.len()), None);
            self.by_end.insert(text.iter().rev().copied().collect(), text.clone());
            self.by_start.insert(text, spelling);
        }
    }

    /// The server lists this word as a name, or as a part of one.
    pub fn allow(&mut self, word: &str) {
        let word = word.to_ascii_lowercase().into_bytes();
        match self.by_start.get_mut(&word) {
            Some(spelling) if spelling.certainty >= Certainty::SureAlone => spelling.certainty = Certainty::SureAlone,
            Some(_) => drop(self.by_start.remove(&word)),
            None => {}
        }
    }

    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Every place at which a spelling stands whole in these lower-case bytes.
    pub fn matches(&mut self, text: &[u8]) -> Vec<Range<usize>> {
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(self.by_start.keys());
        let finder =
            self.finder.get_or_insert_with(|| build().expect("credentials take far less than the 2 GB that it allows"));
        finder.find_overlapping_iter(text).map(|found| found.range()).collect()
    }

    /// Where the text holds a credential, whole or cut.
    pub fn places_in(&mut self, text: &str) -> Vec<(Range<usize>, Spelling)> {
        let text = text.to_ascii_lowercase();
        let mut found = Vec::new();
        for place in self.matches(text.as_bytes()) {
            let spelling = self.by_start.get(text[place.clone()].as_bytes());
            found.extend(spelling.filter(|one| one.counts_at(&text, &place)).map(|one| (place, one)));
        }
        let mut start = 0;
        for piece in text.split('…').filter(|_| text.contains('…')) {
            let (end, ellipsis) = (start + piece.len(), '…'.len_utf8());
            // The ellipsis goes with the piece, unless the mark of a quotation stands between them.
            let with = |words: &str| if words.len() == piece.len() { ellipsis } else { 0 };
            let words = piece.trim_start_matches(is_mark);
            if let Some((length, one)) = (start > 0).then(|| self.ending_at_start_of(words)).flatten() {
                found.push((end - words.len() - with(words)..end - words.len() + length, one));
            }
            let words = piece.trim_end_matches(is_mark);
            if let Some((length, one)) = (end < text.len()).then(|| self.starting_at_end_of(words)).flatten() {
                found.push((start + words.len() - length..start + words.len() + with(words), one));
            }
            start = end + ellipsis;
        }
        found.into_iter().map(|(place, one)| (place, one.clone())).collect()
    }

    /// The longest end of the text with which a spelling starts.
    fn starting_at_end_of(&self, text: &str) -> Option<(usize, &Spelling)> {
        let mut lengths = (SHORTEST_PIECE..=text.len().min(self.longest))
            .rev()
            .filter(|length| text.is_char_boundary(text.len() - length));
        lengths.find_map(|length| Some((length, first_with(&self.by_start, &text.as_bytes()[text.len() - length..])?)))
    }

    fn ending_at_start_of(&self, text: &str) -> Option<(usize, &Spelling)> {
        let backwards: Vec<u8> = text.bytes().take(self.longest).rev().collect();
        let mut lengths = (SHORTEST_PIECE..=backwards.len()).rev().filter(|&length| text.is_char_boundary(length));
        lengths.find_map(|length| {
            Some((length, self.by_start.get(first_with(&self.by_end, &backwards[backwards.len() - length..])?)?))
        })
    }
}

fn first_with<'m, T>(sorted: &'m BTreeMap<Vec<u8>, T>, start: &[u8]) -> Option<&'m T> {
    let (key, value) = sorted.range::<[u8], _>((Bound::Included(start), Bound::Unbounded)).next()?;
    key.starts_with(start).then_some(value)
}

impl Spelling {
    fn counts_at(&self, text: &str, place: &Range<usize>) -> bool {
        let joins = |one: char| one.is_alphanumeric() || (self.certainty == Certainty::SureAlone && "_-".contains(one));
        let stands_alone = !text[..place.start].ends_with(joins) && !text[place.end..].starts_with(joins);
        match place.len() {
            ..SHORTEST if place.len() == 1 || text[place.clone()].parse::<u16>().is_ok() => text.len() == place.len(),
            length => stands_alone || (self.certainty == Certainty::Sure && length >= SHORTEST),
        }
    }
}
