//! `demo`.

use super::output::say;
use crate::error::{Error, Result};
use crate::model::Verdict;
use crate::protocol::Revision;
use crate::run::Mode;
use crate::scenario::{Scenario, Target};

const FAULTY: &str = "A geodata server whose handler keeps the place that it was asked for in a shared variable";
const FIXED: &str = "The same server, with that variable made local";

pub async fn demo() -> Result<u8> {
    let bold = anstyle::Style::new().bold();
    for (faulty, title, expected) in [(true, FAULTY, Verdict::Fail), (false, FIXED, Verdict::Pass)] {
        let cannot_listen = |problem| Error::new(format!("the demo cannot listen on 127.0.0.1: {problem}"));
        let (url, _serving) = super::demo_server::serve(faulty).await.map_err(cannot_listen)?;
        say(&format!("{bold}== {title}{bold:#}\n\n"));
        let scenario = Scenario { protocol: Some(Revision::Nov2025), ..Scenario::new(Target::url(url)).rounds(100) };
        let (report, _) = super::test::run_each(&[scenario], Mode::Test, None).await?;
        say(&(crate::render::terminal(&report) + "\n"));
        if report.verdict != expected {
            return Ok(report.verdict.exit_code().max(1));
        }
    }
    say("Now try your own: mcp-crosstalk run http://localhost:3000/mcp\n");
    Ok(0)
}
