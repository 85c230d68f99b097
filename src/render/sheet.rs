//! A comparison or a trend: one table with remarks, for the terminal, Markdown or HTML.

use askama::Template;

use super::Format;
use super::figures::Plot;
use super::markup::{fill, prose, table};
use super::screen::{BOLD, DIM, PLAIN, RED, Screen, verdict_style};
use crate::model::Verdict;

#[derive(Template)]
#[template(path = "sheet.html")]
pub struct Sheet {
    pub title: &'static str,
    pub heading: &'static [&'static str],
    pub numbers_from: usize,
    /// Whether each row is bad news, and its cells.
    pub rows: Vec<(bool, Vec<String>)>,
    pub plot: Option<Plot>,
    pub facts: Vec<(&'static str, String)>,
    /// The newest run's.
    pub verdict: Verdict,
    pub headline: String,
}

impl Sheet {
    /// The sheet with colour codes.
    pub fn terminal(&self) -> String {
        let mut screen = Screen::default();
        if !self.rows.is_empty() {
            let mut rows = vec![(DIM, self.heading.iter().map(|&cell| cell.to_owned()).collect())];
            rows.extend(self.rows.iter().map(|(bad, cells)| (if *bad { RED } else { PLAIN }, cells.clone())));
            screen.table(self.title, self.numbers_from, &rows);
            screen.gap();
        }
        self.facts.iter().for_each(|(label, text)| screen.field(label, text));
        screen.gap();
        screen.styled(&self.verdict.as_str().to_uppercase(), verdict_style(self.verdict), &self.headline, BOLD);
        screen.finish()
    }

    /// The sheet as a file, in the formats that can show one.
    pub fn file(&self, format: Format) -> Option<String> {
        match format {
            Format::Markdown => Some(self.markdown()),
            Format::Html => Some(fill(self)),
            _ => None,
        }
    }

    fn markdown(&self) -> String {
        let mut blocks = vec![format!("## mcp-crosstalk {}: {}", self.title, self.verdict)];
        blocks.push(format!("**{}**", prose(&self.headline)));
        if !self.rows.is_empty() {
            blocks.push(table(self.heading, self.numbers_from, self.rows.iter().map(|(_, cells)| cells.clone())));
        }
        blocks.push(self.facts.iter().map(|(label, text)| format!("- {label}: {}\n", prose(text))).collect());
        blocks.join("\n\n")
    }
}
