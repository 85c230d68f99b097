//! A mistake in a command line or a file. What a server does wrong is a finding or a reason to be inconclusive.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// A mistake in a scenario, a flag or a file: what is wrong, where, and what to try.
#[derive(Clone)]
pub struct Error {
    message: String,
    place: Option<Box<Place>>,
    help: Option<String>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A position in a file. The line is quoted only where it cannot hold a credential.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    path: PathBuf,
    line: usize,
    column: usize,
    quote: Option<String>,
}

impl Place {
    pub fn new(path: &Path, text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[start..].lines().next().unwrap_or_default();
        let table = before.lines().rev().find(|line| line.trim_start().starts_with('[')).unwrap_or_default();
        let is_harmless = path.extension().is_some_and(|extension| extension == "toml")
            && !["server", "client", "identity"].iter().any(|name| table.contains(name))
            && !crate::secrets::sounds_secret(line);
        let is_address =
            ["url", "cwd"].iter().any(|key| line.trim_start().starts_with(key)) && !line.contains(['@', '?']);
        Self {
            path: path.to_owned(),
            line: before.matches('\n').count() + 1,
            column: before[start..].chars().count() + 1,
            quote: ((is_harmless || is_address) && line.len() <= 200).then(|| line.replace('\t', " ")),
        }
    }

    /// For text that could not be read, in which a credential would not be recognised.
    pub fn unquoted(self) -> Self {
        Self { quote: None, ..self }
    }

    pub fn may_hold_a_credential(&self) -> bool {
        self.quote.is_none()
    }
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, help: None }
    }

    pub(crate) fn cannot_write(path: &Path, problem: &io::Error) -> Self {
        let cannot = |reason: &dyn std::fmt::Display| Self::new(format!("cannot write {}: {reason}", path.display()));
        match problem.kind() {
            ErrorKind::NotFound => cannot(&"its folder does not exist").help("create the folder, or give another path"),
            ErrorKind::IsADirectory => cannot(&"it names a folder").help("give the path of a file"),
            kind => cannot(&kind).help("give another path"),
        }
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Names the flag whose value is wrong.
    pub(crate) fn within(mut self, flag: &str) -> Self {
        self.message = format!("{flag}: {}", self.message);
        self
    }

    pub(crate) fn at(mut self, place: impl Into<Option<Place>>) -> Self {
        self.place = self.place.or(place.into().map(Box::new));
        self
    }

    /// Suggests the nearest of `known`, or lists them when none is near.
    pub(crate) fn suggest<'a>(self, given: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
        match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) if likeness(nearest) > 0.78 => self.help(format!("did you mean `{nearest}`?")),
            Some(_) => self.help(format!("choose from: {}", known[..known.len().min(30)].join(", "))),
            None => self,
        }
    }

    /// What and where, without the line itself.
    pub(crate) fn in_one_line(&self) -> String {
        let place = self.place.as_ref().map(|place| format!("{}:{}: ", place.path.display(), place.line));
        place.unwrap_or_default() + &self.message
    }

    pub(crate) fn map_text(mut self, change: impl Fn(&str) -> String) -> Self {
        self.message = change(&self.message);
        self.help = self.help.as_deref().map(&change);
        if let Some(place) = &mut self.place {
            place.quote = place.quote.as_deref().map(&change);
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        use crate::text::printable;
        write!(out, "{}", printable(&self.message))?;
        if let Some(place) = &self.place {
            write!(out, "\n  --> {}:{}:{}", place.path.display(), place.line, place.column)?;
            if let Some(quote) = &place.quote {
                write!(out, "\n   | {}\n   | {}^", printable(quote), " ".repeat(place.column - 1))?;
            }
        }
        match &self.help {
            Some(help) => write!(out, "\n  help: {}", printable(help)),
            None => Ok(()),
        }
    }
}

// `unwrap` and `?` in a test print this form, so it is the readable one too.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}
