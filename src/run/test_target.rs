//! Scenarios as a `cargo test` target.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};

use super::{execute_alone, runtime};
use crate::checks::relay_if_asked;
use crate::model::Verdict;
use crate::scenario::{Scenario, is_skipped, scenario_files};
use crate::transport::interrupted;

/// Runs each scenario in `folder` as a test named after its file.
///
/// It is the whole of a test target that has `harness = false`:
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     mcp_crosstalk::test_main("scenarios")
/// }
/// ```
///
/// Filters, `--list`, `--ignored` and cargo-nextest work as for any test. An inconclusive scenario fails, and so
/// does a folder with none. Scenarios take turns, across processes too, so that none disturbs another's timing.
pub fn test_main(folder: impl AsRef<Path>) -> ExitCode {
    if let Some(code) = relay_if_asked() {
        return code;
    }
    let arguments = Arguments::from_args();
    let trials = match scenario_files(folder.as_ref()) {
        Ok(files) => files.into_iter().map(|(name, path)| trial(name, path)).collect(),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    };
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(name: String, path: PathBuf) -> Trial {
    let ignored = is_skipped(&path);
    Trial::test(name.clone(), move || {
        let _turn = wait_for_turn();
        let scenario = Scenario { name: Some(name), ..Scenario::from_file(&path)? };
        let mut was_interrupted = false;
        let report = runtime()?.block_on(async {
            let interrupted = async {
                interrupted().await;
                was_interrupted = true;
            };
            execute_alone(&scenario, interrupted).await
        })?;
        // Catching the signal let the server be stopped; the remaining trials must not start.
        if was_interrupted {
            std::process::exit(130);
        }
        if report.verdict == Verdict::Pass { Ok(()) } else { Err(Failed::from(report)) }
    })
    .with_ignored_flag(ignored)
}

/// A lock on a file, because nextest gives each trial its own process. Where none can be had, trials just overlap.
fn wait_for_turn() -> Option<File> {
    let path = std::env::temp_dir().join("mcp-crosstalk-trials.lock");
    let file = File::open(&path).or_else(|_| File::options().append(true).create(true).open(&path)).ok()?;
    file.lock().ok().map(|()| file)
}
