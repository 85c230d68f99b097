//! `crossing`: concurrent calls get their own answers and their own side traffic.

mod budget;
mod controls;
mod layout;
mod planner;
mod score;

use std::time::Duration;

use foldhash::HashSet;

use crate::checks::Context;
use crate::checks::alone::add_extras;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::{Observed, diagnose};
use crate::discover::Lab;
use crate::model::{Check, Sessions};
use crate::scenario::Scenario;
use crate::text::count;

pub const NAME: &str = "crossing";
const MANY_TOOLS: usize = 4;

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Crossing, true)
}

/// Its findings and rates go into the outcome round by round, so that an interrupted run has them.
pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    if context.scenario.replay.is_none() {
        Box::pin(add_extras(context, lab)).await;
    }
    let checked = Box::pin(run_layouts(context, lab)).await;
    lab.probes_mut().retain(|probe| !probe.is_extra);
    checked
}

async fn run_layouts(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    let scenario = context.scenario;
    let mut layouts = match (&scenario.sessions, lab.is_stdio()) {
        (chosen, _) if !chosen.is_empty() => chosen.clone(),
        (_, true) => vec![Sessions::Shared],
        (_, false) => Sessions::ALL.to_vec(),
    };
    layouts.sort_unstable();
    layouts.dedup();
    let (mut observed, mut overtime, mut unsettled) = (Observed::default(), Duration::ZERO, None);
    for &sessions in &layouts {
        unsettled =
            layout::run(context, lab, sessions, layouts.len() * context.eras, &mut observed, &mut overtime).await.err();
        lab.close_sessions().await;
        if unsettled.is_some() || context.should_fail_fast() {
            break;
        }
    }
    if unsettled.is_none() {
        diagnose(scenario, context.progress, lab, &observed, &mut context.current.findings).await;
    }
    if let Some(reason) = &lab.untestable_reason {
        return Err(reason.clone().into());
    }
    let tools: HashSet<&str> = lab.probes().iter().map(|probe| probe.operation.name.as_str()).collect();
    if tools.len() > MANY_TOOLS && observed.leads.keys().any(|kind| kind.is_crossing()) {
        context.current.note("The rate is over rounds of many tools. If only some are at fault, name those with --tool to measure theirs.");
    }
    if lab.slowest_latency() < lab.baseline + Duration::from_micros(1500) && !context.has_fault() {
        context.current.note("The tools answer without waiting, so calls barely overlap inside the server, and a pass says little about its handlers. Name a tool that does I/O with --tool.");
    }
    let rounds = context.current.layouts.iter().map(|layout| layout.crossing.rounds).sum();
    Ok(Conclusion {
        unsettled,
        ..Conclusion::new(rounds, format!("{} in each round", count(scenario.batch, "call")), None)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::checks::testing::{Tested, run_check};
    use crate::model::{Kind, Outcome, ReasonKind};
    use crate::transport::fake::{FakeServer, answer, error};

    #[tokio::test(start_paused = true)]
    async fn a_shared_variable_is_accused_explained_and_shrunk() {
        let server = FakeServer::new(async |call| {
            call.state().data.insert("current".into(), call.text());
            sleep(Duration::from_millis(10)).await;
            answer(json!({"text": call.state().data["current"]}))
        });
        let outcomes = crate::checks::testing::outcomes(&crate::checks::testing::scenario(), server).await;
        let finding = outcomes.iter().flat_map(|outcome| &outcome.findings).next().unwrap();
        assert_eq!((finding.kind, finding.cause()), (Kind::CrossedReply, Some("shared-handler-state")));
        assert_eq!(finding.reproduction.as_ref().unwrap().calls.len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn errors_are_accused_only_if_they_need_overlap() {
        let with_overlap =
            FakeServer::new(
                async |call| if call.peers().is_empty() { call.echo().await } else { error("cursor in use") },
            );
        assert_eq!(run_check(Check::Crossing, with_overlap).await, Tested::Accused(Kind::OverlapError));
        let regardless = FakeServer::new(async |call| {
            let fails = call.state().calls % 11 == 10;
            if fails { error("upstream failed") } else { call.echo().await }
        });
        assert_eq!(run_check(Check::Crossing, regardless).await, Tested::Cleared);
        assert_eq!(run_check(Check::Crossing, FakeServer::sound()).await, Tested::Cleared);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_takes_one_call_at_a_time_cannot_be_judged() {
        let server =
            FakeServer::new(
                async |call| if call.peers().is_empty() { call.echo().await } else { Outcome::Refused(None).into() },
            );
        assert_eq!(run_check(Check::Crossing, server).await, Tested::Undecided(ReasonKind::Refused));
    }
}
