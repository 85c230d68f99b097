//! Where a report goes: the screen, and the files that were asked for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::destination::Destination;
use super::flags::OutputFlags;
use super::paths;
use crate::error::{Error, Result};
use crate::render::{Format, terminal};
use crate::report::Report;
use crate::scenario::{Baseline, Scenario};

static UNSAID: std::sync::OnceLock<Error> = std::sync::OnceLock::new();

pub struct Outputs(Vec<(Format, Destination)>);

/// Prints in colour where that is wanted. A closed pipe only means that nobody is reading.
pub fn say(text: &str) {
    let mut out = anstream::stdout();
    if let Err(problem) = out.write_all(without_leading_colons(text).as_bytes()).and_then(|()| out.flush())
        && problem.kind() != std::io::ErrorKind::BrokenPipe
    {
        let _ = UNSAID.set(Error::cannot_write(Path::new("standard output"), &problem));
    }
}

/// An error if anything that was to be printed has been lost.
pub fn all_said() -> Result<()> {
    UNSAID.get().cloned().map_or(Ok(()), Err)
}

pub fn say_aside(text: &str) {
    let _ = anstream::stderr().write_all(without_leading_colons(text).as_bytes());
}

/// A CI runner obeys a line that begins with `::`, and wrapping can put any of a server's words there.
fn without_leading_colons(text: &str) -> Cow<'_, str> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^((?:\s|\x1b\[[0-9;]*m)*)::").unwrap());
    if text.contains("::") { OPENING.replace_all(text, r"$1\::") } else { text.into() }
}

impl OutputFlags {
    pub fn apply(&self, scenario: &mut Scenario) {
        scenario.hides_data |= self.hide_data;
        scenario.shows_data |= self.show_data;
    }

    /// Refuses, before anything runs, a path that could not be written afterwards, or that is in use otherwise.
    pub fn prepare_beside<'a>(
        &self,
        scenarios: &[Scenario],
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Outputs> {
        let all = [
            (Format::Json, &self.json),
            (Format::Junit, &self.junit),
            (Format::Markdown, &self.markdown),
            (Format::Html, &self.html),
            (Format::Badge, &self.badge),
            (Format::Curl, &self.curl),
            (Format::Scenario, &self.export_scenario),
            (Format::Baseline, &self.write_baseline),
        ];
        let asked: Vec<(Format, &PathBuf)> =
            all.into_iter().filter_map(|(format, path)| Some((format, path.as_ref()?))).collect();
        let mut inputs: Vec<PathBuf> = inputs.into_iter().cloned().collect();
        // The scenarios of a folder may share a trace, and a server log.
        let mut logs = [BTreeMap::new(), BTreeMap::new()];
        for scenario in scenarios {
            inputs.extend(scenario.target.sources.files.iter().cloned());
            if let Some(command) = &scenario.target.command {
                inputs.extend(command.words.iter().map(|word| command.cwd.clone().unwrap_or_default().join(word)));
            }
            for (log, path) in logs.iter_mut().zip([&scenario.trace, &scenario.server_log]) {
                log.extend(path.iter().map(|path| (path, path.as_path())));
            }
        }
        let written =
            asked.iter().map(|(_, path)| path.as_path()).chain(logs.iter().flat_map(BTreeMap::values).copied());
        // A baseline may be brought up to date in place.
        let is_renewed = |input: &PathBuf| {
            self.write_baseline.as_deref().is_some_and(|new| paths::real(new) == paths::real(input))
                && Baseline::load(input).is_ok()
        };
        inputs.retain(|input| !is_renewed(input));
        paths::refuse_overlap(&written.collect::<Vec<_>>(), &inputs)?;
        asked
            .into_iter()
            .map(|(format, path)| Ok((format, Destination::prepare(path)?)))
            .collect::<Result<_>>()
            .map(Outputs)
    }
}

impl Outputs {
    /// Writes everything, and returns the exit code.
    pub fn deliver(&self, (report, logged): (Report, Result<()>)) -> Result<u8> {
        let whole = report.whole();
        let shown = |with_data: bool| if with_data { &whole } else { &report };
        self.deliver_as(
            |with_data| terminal(shown(with_data)),
            |format, folder| format.render(shown(format.needs_data()), folder),
        )
        .and(logged)
        .map(|()| report.verdict.exit_code())
    }

    /// One file that cannot be written does not cost the others. `screen` is told whether a terminal shows it.
    pub fn deliver_as(
        &self,
        screen: impl Fn(bool) -> String,
        render: impl Fn(Format, Option<&Path>) -> Result<String, String>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        for (format, destination) in &self.0 {
            match render(*format, destination.folder()) {
                Ok(text) => outcome = outcome.and(destination.write(&text)),
                Err(reason) => say_aside(&format!("Nothing to export: {}.\n", crate::text::printable(&reason))),
            }
        }
        let is_taken = self.0.iter().any(|(_, destination)| destination.is_standard_output());
        match is_taken {
            true => say_aside(&screen(std::io::stderr().is_terminal())),
            false => say(&screen(std::io::stdout().is_terminal())),
        }
        outcome
    }
}
