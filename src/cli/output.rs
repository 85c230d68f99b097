//! Where a report goes: the screen, and the files that were asked for.

use std::io::Write;
use std::path::PathBuf;

use super::destination::Destination;
use super::flags::OutputFlags;
use crate::error::{Error, Result};
use crate::render::{Format, terminal};
use crate::report::Report;
use crate::scenario::Scenario;

pub struct Outputs(Vec<(Format, Destination)>);

/// Prints in colour where that is wanted. A closed pipe only means that nobody is reading.
pub fn say(text: &str) {
    let _ = anstream::stdout().write_all(text.as_bytes());
}

pub fn say_aside(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

impl OutputFlags {
    /// Refuses, before anything runs, a path that could not be written afterwards, or that a scenario logs to.
    pub fn prepare_beside(&self, scenarios: &[Scenario]) -> Result<Outputs> {
        let logs: Vec<&PathBuf> =
            scenarios.iter().flat_map(|scenario| scenario.trace.iter().chain(&scenario.server_log)).collect();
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
        for (place, (_, path)) in asked.iter().enumerate() {
            if asked[..place].iter().any(|(_, earlier)| earlier == path) || logs.contains(path) {
                return Err(Error::new(format!("two outputs go to {}", path.display())).help("give each its own path"));
            }
        }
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
        self.deliver_as(&terminal(&report), |format| format.render(&report))
            .and(logged)
            .map(|()| report.verdict.exit_code())
    }

    /// One file that cannot be written does not cost the others.
    pub fn deliver_as(&self, screen: &str, render: impl Fn(Format) -> Result<String, String>) -> Result<()> {
        let mut outcome = Ok(());
        for (format, destination) in &self.0 {
            match render(*format) {
                Ok(text) => outcome = outcome.and(destination.write(&text)),
                Err(reason) => say_aside(&format!("Nothing to export: {}.\n", crate::text::printable(&reason))),
            }
        }
        let is_taken = self.0.iter().any(|(_, destination)| destination.is_standard_output());
        (if is_taken { say_aside } else { say })(screen);
        outcome
    }
}
