//! The command line. Each subcommand returns its exit code; an error is exit code 2.

mod apply;
mod demo;
mod flags;
mod init;
mod output;
mod replay;
mod test;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::{Error, Result};
use crate::saved::Review;
use flags::{Action, Cli, Document, ReportFlags};
use output::{say, say_aside};

const WRONG_INPUT: u8 = 2;

/// The `mcp-crosstalk` program. It is public only so that the binary can call it.
#[doc(hidden)]
pub fn program_main() -> ExitCode {
    if let Some(code) = crate::client::relay_if_asked() {
        return code;
    }
    let action = Cli::parse().action;
    let outcome = runtime().and_then(|runtime| runtime.block_on(act(action)));
    ExitCode::from(outcome.unwrap_or_else(|error| {
        let red = anstyle::AnsiColor::Red.on_default().bold();
        say_aside(&format!("{red}error{red:#}: {error}\n"));
        WRONG_INPUT
    }))
}

/// One thread does all I/O, so that a round's calls go out back to back; judging moves to another.
pub(crate) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|problem| {
        Error::new(format!("cannot start: {problem}")).help("raise the limit on open files (ulimit -n)")
    })
}

async fn act(action: Action) -> Result<u8> {
    match action {
        Action::Demo => demo::demo().await,
        Action::Run(flags) => test::run(&flags).await,
        Action::Client(flags) => test::client(&flags).await,
        Action::Init(flags) => init::init(&flags).await,
        Action::Replay(flags) => replay::replay(&flags).await,
        Action::Report(flags) => report(&flags),
        Action::Schema { of } => {
            let schema = match of {
                Document::Scenario => crate::scenario::scenario_schema(),
                Document::Report => crate::saved::report_schema(),
            };
            say(&format!("{schema:#}\n"));
            Ok(0)
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcp-crosstalk", &mut script);
            say(&String::from_utf8_lossy(&script));
            Ok(0)
        }
    }
}

fn report(flags: &ReportFlags) -> Result<u8> {
    let (outputs, gates) = (flags.outputs.prepare()?, flags.gates.gates()?);
    let review = match &flags.trend {
        Some(folder) => Review::of_trend(folder, &gates)?,
        None => Review::of_reports(&flags.reports, flags.compare.as_deref(), &gates)?,
    };
    outputs.deliver_as(&review.terminal(), |format| review.render(format))?;
    Ok(review.report.verdict.exit_code())
}
