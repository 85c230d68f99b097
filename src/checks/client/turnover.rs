//! `turnover`: callers that arrive while others leave are served. Holding a whole wave would hide that.

use super::launch::MockBehaviour;
use super::{CALLS_FOR_EACH_START, crossing};
use super::{Driver, Entry};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion, not_applicable};
use crate::model::Finding;

pub const ENTRY: Entry =
    Entry { name: "turnover", is_chosen: super::is_chosen, run: |context, driver| Box::pin(check(context, driver)) };
const WAVES: usize = 12;

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    if context.findings().any(Finding::is_fault) {
        return not_applicable("a fault was already found", "");
    }
    if driver.used.is_modern() && context.scenario.protocol.is_none() {
        return not_applicable("it runs in the era that has sessions", "");
    }
    let batch = context.scenario.batch;
    let sizes = [vec![1], vec![batch; WAVES.min(CALLS_FOR_EACH_START / batch)]].concat();
    let trial = driver.start(context, "replies at once", sizes, MockBehaviour::Prompt).await;
    let mut rounds = 0;
    crossing::add_findings(
        context,
        driver,
        &trial.map(|trial| trial.waves(driver.markers)).unwrap_or_default(),
        &mut rounds,
    );
    Ok(Conclusion::new(rounds, format!("each call answered at once, in {}", driver.used), None))
}
