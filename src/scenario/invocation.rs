//! Whole commands to suggest.

use super::Scenario;
use crate::text::shell_line;

/// The command that asked for this run, with these words added and without `--dry-run`.
pub fn command_with(scenario: &Scenario, added: &[&str]) -> String {
    let target = &scenario.target;
    let command =
        target.command.iter().flat_map(|command| ["--".to_owned()].into_iter().chain(command.words.iter().cloned()));
    let plain: Vec<String> = ["run".to_owned()].into_iter().chain(target.urls.iter().cloned()).chain(command).collect();
    let words = if scenario.invocation.is_empty() { &plain } else { &scenario.invocation };
    let (flags, command) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let flags = flags.iter().map(String::as_str).filter(|flag| *flag != "--dry-run").chain(added.iter().copied());
    // Quoting could split a credential, so that it would no longer be recognised.
    let secrets = scenario.secrets();

    let words = ["mcp-crosstalk"].into_iter().chain(flags);
    let is_header =
        |word: &str| scenario.target.headers.iter().any(|header| word.contains(&format!("{}:", header.name)));
    let words = words.map(|word| if is_header(word) { secrets.redact(word) } else { secrets.redact_sure(word) });
    shell_line(&words.chain(command.iter().map(|word| secrets.redact_sure(word))).collect::<Vec<_>>())
}
