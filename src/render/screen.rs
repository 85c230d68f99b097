//! Lays text out for a terminal. All text is made printable here, so the only escape codes are our own.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use crate::model::Verdict;
use crate::text::{printable, shorten};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

const WIDTH: usize = 100;
/// Where text starts, after its label.
const MARGIN: usize = 13;

#[derive(Default)]
pub struct Screen(String);

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => GREEN,
        Verdict::Fail => RED,
        Verdict::Inconclusive => YELLOW,
    }
}

pub fn without_colour(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

impl Screen {
    pub fn finish(self) -> String {
        self.0
    }

    /// An empty line, but never two and never the first.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn field(&mut self, label: &str, text: &str) {
        self.styled(label, DIM, text, PLAIN);
    }

    /// Several entries under one label.
    pub fn list(&mut self, label: &str, entries: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, entry) in entries.into_iter().enumerate() {
            self.field(if index == 0 { label } else { "" }, entry.as_ref());
        }
    }

    pub fn styled(&mut self, label: &str, label_style: Style, text: &str, style: Style) {
        for (index, line) in wrap(&printable(text), WIDTH - MARGIN).iter().enumerate() {
            self.label(if index == 0 { label } else { "" }, label_style);
            let _ = writeln!(self.0, "{style}{line}{style:#}");
        }
    }

    /// Text whose spaces matter, such as a program's output: cut, and never wrapped.
    pub fn verbatim(&mut self, label: &str, text: &str) {
        self.label(label, DIM);
        let _ = writeln!(self.0, "{}", shorten(&printable(&text.replace('\t', "    ")), 300));
    }

    /// A command, whole and on one line, so that it can be pasted.
    pub fn unbroken(&mut self, command: &str) {
        self.label("", DIM);
        let _ = writeln!(self.0, "{BOLD}{}{BOLD:#}", printable(command));
    }

    /// Columns of text, and then from `numbers_from` on, right-aligned ones. The first row is the heading.
    pub fn table(&mut self, label: &str, numbers_from: usize, rows: &[(Style, Vec<String>)]) {
        let cell = |text: &String| shorten(&printable(text), 64);
        let rows: Vec<(Style, Vec<String>)> =
            rows.iter().map(|(style, cells)| (*style, cells.iter().map(cell).collect())).collect();
        let width = |column: usize| rows.iter().filter_map(|row| Some(row.1.get(column)?.chars().count())).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for (index, (style, cells)) in rows.iter().enumerate() {
            let pad = |(column, (text, &width)): (usize, (&String, &usize))| {
                if column < numbers_from { format!("{text:width$}") } else { format!("{text:>width$}") }
            };
            let line = cells.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("   ");
            self.label(if index == 0 { label } else { "" }, DIM);
            let _ = writeln!(self.0, "{style}{}{style:#}", line.trim_end());
        }
    }

    fn label(&mut self, label: &str, style: Style) {
        let style = if label.is_empty() { PLAIN } else { style };
        let padding = MARGIN.saturating_sub(label.len()).max(1);
        let _ = write!(self.0, "{style}{label}{style:#}{:padding$}", "");
    }
}

/// Breaks at spaces only, so that a URL or a marker can still be copied and searched for.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut words = text.split(' ');
    let mut line = words.next().unwrap_or_default().to_owned();
    for word in words {
        if line.chars().count() + 1 + word.chars().count() > width && !line.is_empty() {
            lines.push(std::mem::take(&mut line));
        } else {
            line.push(' ');
        }
        line.push_str(word);
    }
    lines.push(line);
    lines
}
