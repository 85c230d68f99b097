//! `refresh`: calls that meet an expired access token together spend the refresh token once.

use super::Driver;
use super::trial::{Conduct, Trial};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::Cause;
use crate::model::{Check, Finding, Kind};
use crate::scenario::Scenario;
use crate::text::count;

pub const NAME: &str = "refresh";

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Refresh, false)
}

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let trial =
        driver.start_apart(context, "an expired token", vec![1, context.scenario.batch], Conduct::Expire).await?;
    judge(context, driver, &trial)
}

pub(super) fn judge(context: &Context<'_>, driver: &Driver, trial: &Trial) -> Checked {
    let presented = &trial.seen.refreshes;
    let most =
        presented.iter().map(|token| presented.iter().filter(|other| *other == token).count()).max().unwrap_or(0);
    let failed = trial.calls.iter().filter(|call| !matches!(call.printed, Some((Ok(_), _)))).count();
    if most < 2 && (most == 0 || failed > 0) {
        let what =
            format!("the client refreshed {}, and {} failed", count(presented.len(), "time"), count(failed, "call"));
        return Err(Driver::unable(
            context,
            trial.reason(&what, "have it refresh with the token in MCP_OAUTH on a 401, and try again"),
        ));
    }
    let summary = format!(
        "The client spent one refresh token {most} times, and {failed} of {} failed",
        count(trial.calls.len() - 1, "call")
    );
    let mut finding = Finding { failed_rounds: 1, rounds: 1, ..Finding::new(NAME, Kind::RefreshRace, summary) };
    driver.name_cause(context, &mut finding, Cause::RefreshNotShared, Vec::new());
    Ok(Conclusion::new(
        1,
        format!("{} met an expired token", count(trial.seen.expired, "call")),
        (most > 1).then_some(finding),
    ))
}
