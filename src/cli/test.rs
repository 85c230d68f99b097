//! `run` and `client`.

use futures_util::FutureExt;

use super::apply::of_flag;
use super::bar::progress_bar;
use super::flags::{ClientFlags, RunFlags};
use super::output::say_aside;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::run::{Mode, Surroundings, execute};
use crate::scenario::{Scenario, Target, is_skipped, parse_transport, scenario_files};
use crate::transport::{LogFiles, interrupted};

pub async fn run(flags: &RunFlags) -> Result<u8> {
    let folder = flags.scenario.as_ref().filter(|path| path.is_dir());
    let mut scenarios = Vec::new();
    match (folder, &flags.scenario) {
        (Some(folder), _) => {
            for (name, path) in scenario_files(folder)? {
                match is_skipped(&path) {
                    true => say_aside(&format!("{} is marked `skip`.\n", path.display())),
                    false => {
                        scenarios.push(Scenario { name: Some(name), ..Scenario::load(&path, &flags.server.given())? })
                    }
                }
            }
        }
        (None, Some(file)) => scenarios.push(Scenario::load(file, &flags.server.given())?),
        (None, None) => scenarios.push(flags.server.scenario()?),
    }
    if scenarios.is_empty() {
        return Err(
            Error::new("every scenario in the folder is marked `skip`").help("give one's file to run it all the same")
        );
    }
    let gates = flags.gates.gates()?;
    for scenario in &mut scenarios {
        flags.calls.apply(scenario)?;
        flags.access.apply(scenario)?;
        flags.layout.apply(scenario)?;
        scenario.hides_data |= flags.outputs.hide_data;
        scenario.invocation = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        flags.rounds.apply(scenario)?;
        flags.credentials.apply(scenario)?;
        flags.logs.apply(scenario);
        scenario.exhaustive = flags.outputs.write_baseline.is_some();
        scenario.gates = scenario.gates.overridden_by(&gates);
        scenario.validate().map_err(|error| error.map_text(|text| scenario.secrets().redact(text)))?;
    }
    let outputs = flags.outputs.prepare_beside(&scenarios)?;
    let mode = if flags.dry_run { Mode::DryRun } else { Mode::Test };
    outputs.deliver(in_turn(&scenarios, mode, folder.is_some()).await?)
}

pub async fn client(flags: &ClientFlags) -> Result<u8> {
    let client = of_flag("--transport", Some(&flags.transport), parse_transport)?;
    let mut scenario = Scenario::new(Target { client, ..Target::stdio(&flags.command) });
    scenario.batch = flags.batch.unwrap_or(scenario.batch);
    scenario.protocol = of_flag("--protocol", flags.protocol.as_ref(), str::parse)?;
    scenario.gates = flags.gates.gates()?;
    flags.rounds.apply(&mut scenario)?;
    flags.logs.apply(&mut scenario);
    scenario.hides_data = flags.outputs.hide_data;
    let outputs = flags.outputs.prepare_beside(std::slice::from_ref(&scenario))?;
    outputs.deliver(in_turn(&[scenario], Mode::Test, false).await?)
}

/// Runs scenarios one after another, until Ctrl-C. One report stands alone unless it is `of_folder`.
/// The inner error says that a log is incomplete, which does not cost the report.
pub async fn in_turn(scenarios: &[Scenario], mode: Mode, of_folder: bool) -> Result<(Report, Result<()>)> {
    let logs = LogFiles::of(scenarios)?;
    let interrupted = interrupted().shared();
    let mut reports = Vec::new();
    for (scenario, logs) in scenarios.iter().zip(&logs) {
        let surroundings = Surroundings { progress: progress_bar(), logs: logs.clone() };
        match execute(scenario, mode, &surroundings, interrupted.clone()).await {
            Ok(report) => reports.push(report),
            Err(error) if reports.is_empty() => return Err(error),
            // What the earlier scenarios found is not lost to a mistake in a later one.
            Err(error) => {
                say_aside(&crate::render::terminal(&Report::of_scenarios(reports)));
                return Err(error);
            }
        }
    }
    let report = if reports.len() == 1 && !of_folder { reports.remove(0) } else { Report::of_scenarios(reports) };
    Ok((report, logs.iter().try_for_each(LogFiles::flush)))
}
