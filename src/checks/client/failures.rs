//! `failures`: when one call of a wave fails, the others that are running still get their answers.

use super::Driver;
use super::trial::{Conduct, Failure, Trial};
use crate::checks::Context;
use crate::checks::conclusion::{Checked, Conclusion, Unable};
use crate::judge::{Sign, Symptom};
use crate::model::{Check, Finding, Kind};
use crate::scenario::Scenario;

pub const NAME: &str = "failures";
const FAILURES: [(Failure, &str); 3] = [
    (Failure::ServerError, "got a 500"),
    (Failure::DroppedSocket, "lost its connection"),
    (Failure::ExpiredSession, "got a 404"),
];

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Failures, false)
}

pub async fn check(context: &mut Context<'_>, driver: &mut Driver) -> Checked {
    let (batch, mut findings, mut harmful) = (context.scenario.batch, Vec::new(), Vec::new());
    for (failure, what) in FAILURES {
        // The middle wave is the control.
        let trial =
            driver.start_apart(context, "one call fails", vec![1, batch, batch], Conduct::Fail(failure)).await?;
        if let Some(finding) = judge(context, driver, &trial)? {
            findings.push(finding);
            harmful.push(what);
        }
    }
    let (failed_rounds, rounds) = (harmful.len() as u64, FAILURES.len() as u64);
    let told = |first: Finding| Finding {
        summary: format!("When another call {}, {}", harmful.join(" or "), first.summary),
        failed_rounds,
        rounds,
        ..first
    };
    Ok(Conclusion::new(
        rounds,
        format!("a 500, a dropped socket and a 404 in {}", driver.used),
        findings.into_iter().next().map(told),
    ))
}

pub(super) fn judge(context: &Context<'_>, driver: &Driver, trial: &Trial) -> Result<Option<Finding>, Unable> {
    let waves = trial.waves(driver.markers);
    let ([_, control, hit], Some(victim)) = (waves.as_slice(), &trial.seen.victim) else {
        return Err(Driver::unable(
            context,
            trial.reason("the client did not make all its calls", "check that it runs every wave in MCP_CALLS"),
        ));
    };
    if control.round.exchanges.iter().any(|exchange| exchange.success().is_none()) {
        return Err(Driver::unable(
            context,
            trial.reason("its calls fail even when none is made to", "fix what the other checks find first"),
        ));
    }
    let is_hurt = |exchange: &crate::model::Exchange| {
        exchange.call.request.arguments["token"] != victim.as_str() && exchange.success().is_none()
    };
    Ok(hit.round.exchanges.iter().position(is_hurt).map(|index| {
        let detail = format!("failed too: {}", hit.round.exchanges[index].reply.outcome.describe());
        driver.finding(context, hit, 2, &Symptom::certain(Kind::CollateralFailure, Sign::Error, Some(index), detail))
    }))
}
