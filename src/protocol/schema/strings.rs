//! Strings for a format, a pattern or a length. They hold the marker wherever it fits.

use base64::prelude::*;
use foldhash::HashMap;
use rand::prelude::*;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};
use serde_json::{Value, json};

use super::validate::Schema;
use crate::text::words;

const LONGEST: u64 = 4096;
const MOST_PATTERNS: usize = 200;

/// Each pattern in a schema, compiled both to test a string and to make one.
#[derive(Default)]
pub struct Patterns(HashMap<String, (Option<Schema>, Option<rand_regex::Regex>)>);

impl Patterns {
    pub fn of(schema: &Value) -> Self {
        let (mut patterns, mut unvisited) = (Self::default(), vec![schema]);
        while let Some(value) = unvisited.pop().filter(|_| patterns.0.len() < MOST_PATTERNS) {
            if let Some(pattern) = value["pattern"].as_str() {
                let compiled = (Schema::new(&json!({"pattern": pattern})).ok(), maker(pattern));
                patterns.0.insert(pattern.to_owned(), compiled);
            }
            unvisited.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
            unvisited.extend(value.as_array().into_iter().flatten());
        }
        patterns
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn string(schema: &Value, name: &str, marker: &str, patterns: &Patterns, rng: &mut SmallRng) -> String {
    let least = schema["minLength"].as_u64().unwrap_or(0).min(LONGEST) as usize;
    let most = schema["maxLength"].as_u64().unwrap_or(LONGEST).min(LONGEST) as usize;
    let format = schema["format"].as_str().or_else(|| implied_format(name)).unwrap_or_default();
    let mut text = formatted(format, marker, rng);
    text.extend(std::iter::repeat_n('a', least.saturating_sub(text.len())));
    if text.len() > most {
        text = (0..most.min(least.max(8))).map(|_| char::from(rng.random_range(b'a'..=b'z'))).collect();
    }
    let Some((Some(test), maker)) = schema["pattern"].as_str().and_then(|pattern| patterns.0.get(pattern)) else {
        return text;
    };
    let fits = |text: &String| (least..=most).contains(&text.chars().count()) && test.accepts(&text.as_str().into());
    let marked = [text.clone(), text.to_uppercase(), formatted("uri", marker, rng), formatted("email", marker, rng)];
    let made =
        maker.iter().flat_map(|maker| std::iter::repeat_n(maker, 40)).map(|maker| rng.sample::<String, _>(maker));
    marked.into_iter().chain(made).find(fits).unwrap_or(text)
}

fn implied_format(name: &str) -> Option<&'static str> {
    Some(match words(name).last()?.as_str() {
        "url" | "urls" | "uri" | "uris" | "link" | "href" | "endpoint" | "website" => "uri",
        "host" | "hostname" | "domain" => "hostname",
        "email" => "email",
        "ip" => "ipv4",
        "date" => "date",
        "uuid" => "uuid",
        _ => return None,
    })
}

// Hosts and addresses are reserved ones, which lead nowhere.
fn formatted(format: &str, marker: &str, rng: &mut SmallRng) -> String {
    let mut pick = |range| rng.random_range::<u64, std::ops::Range<u64>>(range);
    match format {
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" => format!("https://{marker}.invalid/"),
        "hostname" | "idn-hostname" => format!("{marker}.invalid"),
        "email" | "idn-email" => format!("{marker}@example.invalid"),
        "ipv4" => format!("192.0.2.{}", pick(1..255)),
        "ipv6" => format!("2001:db8::{:x}", pick(1..0xffff)),
        "date" => format!("{}-{:02}-{:02}", pick(2010..2025), pick(1..13), pick(1..29)),
        "time" => format!("{:02}:{:02}:{:02}Z", pick(0..24), pick(0..60), pick(0..60)),
        "date-time" => format!("{}T{}", formatted("date", marker, rng), formatted("time", marker, rng)),
        "duration" => format!("PT{}S", pick(1..1000)),
        "uuid" => format!("{:08x}-0000-4000-8000-{:012x}", pick(0..1 << 32), pick(0..1 << 48)),
        "json-pointer" => format!("/{marker}"),
        "byte" | "base64" => BASE64_STANDARD.encode(marker),
        _ => marker.to_owned(),
    }
}

fn maker(pattern: &str) -> Option<rand_regex::Regex> {
    let parsed = regex_syntax::parse(&without_lookaround(pattern)).ok()?;
    let maker = rand_regex::Regex::with_hir(plain(parsed, LONGEST as u32), 12).ok()?;
    (maker.is_utf8() && maker.capacity() <= 16 * LONGEST as usize).then_some(maker)
}

/// Lookaround only narrows a pattern, and what is made is tested against the whole of it afterwards.
fn without_lookaround(pattern: &str) -> String {
    let (mut kept, mut skipping, mut escaped) = (String::new(), 0, false);
    for (at, character) in pattern.char_indices() {
        let opens = ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|opening| pattern[at..].starts_with(opening));
        match character {
            '(' if !escaped && (opens || skipping > 0) => skipping += 1,
            ')' if !escaped && skipping > 0 => skipping -= 1,
            _ if skipping == 0 => kept.push(character),
            _ => {}
        }
        escaped = !escaped && character == '\\';
    }
    kept
}

/// The pattern without anchors, with its classes narrowed to letters and digits where they have any,
/// and with nested repetitions multiplying to no more than `repeats`.
fn plain(pattern: Hir, repeats: u32) -> Hir {
    let each = |parts: Vec<Hir>| parts.into_iter().map(|part| plain(part, repeats)).collect();
    match pattern.into_kind() {
        HirKind::Empty | HirKind::Look(_) => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Capture(capture) => plain(*capture.sub, repeats),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(Repetition { min, max, greedy, sub }) => {
            let max = max.unwrap_or(u32::MAX).min(min.saturating_add(12)).min(repeats);
            let sub = Box::new(plain(*sub, repeats / max.max(1)));
            Hir::repetition(Repetition { min: min.min(max), max: Some(max), greedy, sub })
        }
        HirKind::Class(Class::Unicode(class)) => {
            let mut narrow =
                ClassUnicode::new([('0', '9'), ('A', 'Z'), ('a', 'z')].map(|(a, b)| ClassUnicodeRange::new(a, b)));
            narrow.intersect(&class);
            Hir::class(Class::Unicode(if narrow.ranges().is_empty() { class } else { narrow }))
        }
        HirKind::Class(bytes) => Hir::class(bytes),
    }
}
