//! `refresh`: calls that meet an expired access token together spend the refresh token once.

use super::launch::{MockBehaviour, Trial};
use super::{Driver, Entry};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::Cause;
use crate::model::{Check, Finding, Kind, Observation, Strength, Tally};
use crate::text::count;

pub const ENTRY: Entry = Entry {
    name: "refresh",
    is_chosen: |scenario| scenario.checks.include(Check::Refresh, false),
    run: |context, driver| Box::pin(check(context, driver)),
};

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let trial =
        driver.start_apart(context, "an expired token", vec![1, context.scenario.batch], MockBehaviour::Expire).await?;
    judge(context, driver, &trial)
}

pub(super) fn judge(context: &Context<'_>, driver: &Driver, trial: &Trial) -> Checked {
    let presented = &trial.seen.refreshes;
    let most =
        presented.iter().map(|token| presented.iter().filter(|other| *other == token).count()).max().unwrap_or(0);
    // A wave that was refused and then printed nothing has no round.
    let wave = context.scenario.batch;
    let failed = (1 + wave).saturating_sub(trial.calls().filter(|call| call.success().is_some()).count());
    if most < 2 && (most == 0 || failed > 0) {
        let what =
            format!("the client refreshed {}, and {} failed", count(presented.len(), "time"), count(failed, "call"));
        return Err(Driver::unable(
            context,
            trial.reason(&what, "have it refresh with the token in MCP_OAUTH on a 401, and try again"),
        ));
    }
    let summary =
        format!("The client spent one refresh token {most} times, and {failed} of {} failed", count(wave, "call"));
    let mut conclusion =
        Conclusion::new(1, format!("{} met an expired token", count(trial.seen.expired, "call")), None);
    // The token's first use was seen here, and so was its second.
    if let Some(proof) = Strength::Certain.proof().filter(|_| most > 1) {
        let mut finding = Finding::new(ENTRY.name, Observation::new(Kind::RefreshRace, summary), proof);
        driver.name_cause(context, &mut finding, Cause::RefreshNotShared, Vec::new());
        conclusion.findings.push(finding.with_rate(Tally { hits: 1, trials: 1 }));
    }
    Ok(conclusion)
}
