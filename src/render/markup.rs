//! Makes a server's text inert in HTML, SVG, Markdown and JSON.

use std::fmt::{self, Write};

use askama::Template;
use askama::filters::{Escaper, Html};
use serde::Serialize;

use crate::model::Rule;
use crate::text::{printable, shorten};

/// The escaper of every HTML and SVG template; askama.toml names it.
#[derive(Clone, Copy)]
pub struct Inert;

impl Escaper for Inert {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &printable(text))
    }
}

pub fn fill(template: &impl Template) -> String {
    template.render().expect("templates only format text and numbers") + "\n"
}

/// A rule's address, if it leads to the specification. A saved report could name any other.
pub fn rule_link(rule: &Rule) -> Option<&str> {
    let page = rule.url.strip_prefix("https://modelcontextprotocol.io/")?;
    page.chars().all(|character| character.is_ascii_alphanumeric() || "/#-._".contains(character)).then_some(&rule.url)
}

/// JSON with the same value, in which no character can drive a terminal.
pub fn json(value: &impl Serialize, pretty: bool) -> String {
    let text = if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    crate::json::inert(&text.expect("a report holds only JSON data"))
}

/// One line of Markdown that reads as `text`, in a paragraph, a heading or a table's cell.
pub fn prose(text: &str) -> String {
    // Forges turn addresses, @names and #numbers into links even when escaped. An invisible joiner stops that.
    const JOINER: &str = "&#8288;";
    let text = shorten(&printable(text), 1000);
    let mut inert = String::new();
    let mut characters = text.trim().chars().peekable();
    while let Some(character) = characters.next() {
        let opens_block = "-+=.)".contains(character)
            && inert.bytes().all(|byte| byte.is_ascii_digit())
            && !characters.peek().is_some_and(char::is_ascii_alphanumeric);
        let ends_www = inert.len() >= 3 && inert.as_bytes()[inert.len() - 3..].eq_ignore_ascii_case(b"www");
        match character {
            '<' => inert.push_str("&lt;"),
            '>' => inert.push_str("&gt;"),
            '&' => inert.push_str("&amp;"),
            '|' => inert.push_str("&#124;"),
            '@' => inert.extend(["@", JOINER]),
            '#' => inert.extend(["\\#", JOINER]),
            '/' if inert.ends_with(':') => inert.extend([JOINER, "/"]),
            '.' if ends_www => inert.extend([JOINER, "."]),
            _ if opens_block || "\\`*_[]~$".contains(character) => inert.extend(['\\', character]),
            _ => inert.push(character),
        }
    }
    inert
}

/// A Markdown code span, for text that someone may copy. It is not for a table, where a bar would end it.
pub fn code(text: &str) -> String {
    let text = printable(text);
    let ticks = "`".repeat(longest_run_of_ticks(&text) + 1);
    format!("{ticks} {text} {ticks}")
}

fn longest_run_of_ticks(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// A Markdown code block, whose fence is longer than any that its lines could hold.
pub fn fenced(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let body: String = lines.into_iter().map(|line| shorten(&printable(line.as_ref()), 500) + "\n").collect();
    let fence = "`".repeat(longest_run_of_ticks(&body).max(2) + 1);
    format!("{fence}text\n{body}{fence}")
}

/// A Markdown table: columns of text and then, from `numbers_from` on, right-aligned ones.
pub fn table(heading: &[&str], numbers_from: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = (0..heading.len()).map(|column| if column < numbers_from { "---" } else { "--:" }.to_owned());
    let mut lines = vec![line(heading.iter().map(|cell| prose(cell)).collect()), line(rule.collect())];
    lines.extend(rows.into_iter().map(|cells| line(cells.iter().map(|cell| prose(cell)).collect())));
    lines.join("\n")
}
