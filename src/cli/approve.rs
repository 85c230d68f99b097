//! Asks, on a terminal, which of the proposed tools may be called.

use std::io::{IsTerminal, stderr, stdin};

use dialoguer::MultiSelect;
use dialoguer::console::{Term, truncate_str};

use super::bar::progress_bar;
use super::output::say_aside;
use crate::discover::Proposal;
use crate::error::{Error, Result};
use crate::run::{Surroundings, proposals};
use crate::scenario::Scenario;
use crate::text::{printable, shell_line};
use crate::transport::LogFiles;

/// It asks before the run starts, so that the time to think comes out of no check's budget.
pub async fn ask(scenario: &mut Scenario) -> Result<()> {
    if !scenario.awaits_approval() || !stdin().is_terminal() || !stderr().is_terminal() {
        return Ok(());
    }
    let proposed = proposals(scenario, &Surroundings { progress: progress_bar(), logs: LogFiles::default() }).await?;
    if proposed.is_empty() {
        return Ok(());
    }
    let terminal = Term::stderr();
    let width = usize::from(terminal.size().1).saturating_sub(8);
    say_aside("None of these tools is known to be safe. Each that you tick is called many times.\n");
    let answer = MultiSelect::new()
        .with_prompt("Space ticks one, a ticks all, Enter goes on, Esc stops")
        .items(proposed.iter().map(|proposal| item(proposal, width)))
        .max_length(usize::from(terminal.size().0).saturating_sub(5).max(2) / 2)
        .report(false)
        .interact_on_opt(&terminal);
    let _ = terminal.show_cursor();
    let ticked = answer.ok().flatten().ok_or_else(stopped)?;
    let names: Vec<&str> = ticked.into_iter().map(|place| proposed[place].name.as_str()).collect();
    let flag = ["--approve".to_owned(), names.join(",")];
    say_aside(&format!("To give the same answer next time, add: {}\n\n", printable(&shell_line(&flag))));
    scenario.approval.get_or_insert_default().add(names);
    let end = scenario.invocation.iter().position(|word| word == "--").unwrap_or(scenario.invocation.len());
    scenario.invocation.splice(end..end, flag);
    Ok(())
}

fn item(Proposal { name, description, why }: &Proposal, width: usize) -> String {
    let line = |text: &str| truncate_str(&printable(text), width, "…").into_owned();
    let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let description = if description.is_empty() { "It has no description." } else { &description };
    format!("{}\n      {}", line(&format!("{name}: {why}")), line(description))
}

fn stopped() -> Error {
    Error::new("stopped before any tool was called").help("run it again, or name the tools with --approve")
}
