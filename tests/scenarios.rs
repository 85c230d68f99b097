//! The examples in scenarios/, run the way that any project runs its own.

mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use support::catalog::{install, missing};

fn main() -> ExitCode {
    if let Some(excuse) = missing("node") {
        let trial = Trial::test(format!("scenarios ({excuse})"), move || Err(excuse.into())).with_ignored_flag(true);
        return libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code();
    }
    install("node");
    mcp_crosstalk::test_main("scenarios")
}
