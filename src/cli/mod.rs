//! The command line. Each subcommand returns its exit code; an error is exit code 2.

mod apply;
mod bar;
mod demo;
mod demo_server;
mod destination;
mod flags;
mod init;
mod output;
mod replay;
mod review;
mod test;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use flags::{Action, Cli, Document, ReportFlags};
use output::{say, say_aside};
use review::Review;

use crate::checks::relay_if_asked;
use crate::error::Result;
use crate::report::report_schema;
use crate::run::runtime;
use crate::scenario::scenario_schema;

const WRONG_INPUT: u8 = 2;

/// The `mcp-crosstalk` program. It is public only so that the binary can call it.
#[doc(hidden)]
pub fn program_main() -> ExitCode {
    if let Some(code) = relay_if_asked() {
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
                Document::Scenario => scenario_schema(),
                Document::Report => report_schema(),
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
    let (outputs, gates) = (flags.outputs.prepare_beside(&[])?, flags.gates.gates()?);
    let mut review = match &flags.trend {
        Some(folder) => Review::of_trend(folder, &gates)?,
        None => Review::of_reports(&flags.reports, flags.compare.as_deref(), &gates)?,
    };
    if flags.outputs.hide_data {
        review.report = review.report.without_data();
    }
    outputs.deliver_as(&review.terminal(), |format| review.render(format))?;
    Ok(review.report.verdict.exit_code())
}
