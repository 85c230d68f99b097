//! `crossing`: concurrent calls get their own answers and their own side traffic.

mod budget;
mod controls;
mod coverage;
mod layout;
mod planner;
mod score;

use std::time::Duration;

use coverage::Coverage;
use foldhash::HashSet;

use crate::checks::Context;
use crate::checks::alone::add_extras;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::diagnose::{Observed, diagnose};
use crate::discover::{Lab, command_with};
use crate::model::{Advice, Check, Sessions};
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
    Box::pin(run_layouts(context, lab)).await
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
    let mut era =
        layout::Era { observed: Observed::default(), coverage: Coverage::new(lab.probes()), overtime: Duration::ZERO };
    let mut unsettled = None;
    for &sessions in &layouts {
        unsettled = layout::run(context, lab, sessions, layouts.len() * context.eras, &mut era).await.err();
        lab.close_sessions().await;
        if unsettled.is_some() || context.should_fail_fast() {
            break;
        }
    }
    if unsettled.is_none() {
        diagnose(scenario, context.progress, lab, &era.observed, &mut context.current.findings).await;
    }
    if let Some(reason) = &lab.untestable_reason {
        return Err(reason.clone().into());
    }
    let tools: HashSet<&str> = lab.probes().iter().map(|probe| probe.operation.name.as_str()).collect();
    if tools.len() > MANY_TOOLS && era.observed.leads.keys().any(|kind| kind.is_crossing()) {
        context.current.note("The rate is over rounds of many tools. If only some are at fault, name those with --tool to measure theirs.");
    }
    if lab.slowest_latency() < lab.baseline + Duration::from_micros(1500) && !context.has_fault() {
        context.current.note("The tools answer without waiting, so calls barely overlap inside the server, and a pass says little about its handlers. ");
    }
    if !context.has_fault() && unsettled.is_none() && scenario.replay.is_none() {
        note_what_was_left_out(context, &era.coverage);
    }
    let rounds = context.current.layouts.iter().map(|layout| layout.crossing.rounds).sum();
    Ok(Conclusion {
        unsettled,
        ..Conclusion::new(rounds, format!("{} in each round", count(scenario.batch, "call")), None)
    })
}

fn note_what_was_left_out(context: &mut Context<'_>, coverage: &Coverage) {
    let scenario = context.scenario;
    let sizes_itself = scenario.rounds.is_none() && scenario.duration.is_none() && scenario.gates.assure.is_none();
    let fewest = context.current.layouts.iter().map(|layout| layout.crossing.rounds).min().unwrap_or(0);
    let mut left_out = Vec::new();
    if sizes_itself && fewest < budget::ROUNDS_FOR_THE_BOUND {
        left_out.push(format!("a layout got only {fewest} of its {} rounds", budget::ROUNDS_FOR_THE_BOUND));
    }
    if coverage.never_met() > 0 {
        left_out.push(format!("{} of {} pairs of tools never ran together", coverage.never_met(), coverage.all()));
    }
    if !left_out.is_empty() {
        context.current.note(format!("When the rounds ended, {}.", left_out.join(", and ")));
        let longer = Advice::new("run for longer", command_with(scenario, &["--duration", "5m"]));
        context.current.advice.extend(sizes_itself.then_some(longer));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::checks::testing::{Tested, run_check};
    use crate::model::{Finding, Kind, Outcome, ReasonKind};
    use crate::transport::fake::{FakeServer, answer, error, tool};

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

    /// Each tool answers with a digest of what it reads from `shared` after waiting, or else of its own text.
    fn tools(
        names: impl IntoIterator<Item = String>,
        milliseconds: fn(&str) -> u64,
        shared: fn(&str) -> (bool, bool),
    ) -> FakeServer {
        let mut server = FakeServer::new(move |call| async move {
            let name = &call.request.operation.name;
            let (writes, reads) = shared(name);
            call.state().data.extend(writes.then(|| ("shared".into(), call.text())));
            sleep(Duration::from_millis(milliseconds(name))).await;
            answer(json!({"tool": name, "text": if reads { call.state().data["shared"].clone() } else { call.text() }}))
        });
        server.tools = names.into_iter().map(|name| tool(&name, &["text"])).collect();
        server
    }

    async fn first_finding(server: FakeServer) -> Finding {
        let outcomes = crate::checks::testing::outcomes(&crate::checks::testing::scenario(), server).await;
        outcomes.iter().flat_map(|outcome| &outcome.findings).next().expect("a finding").clone()
    }

    #[tokio::test(start_paused = true)]
    async fn the_one_faulty_pair_of_forty_tools_meets() {
        let is_shared = |name: &str| (["t7", "t31"].contains(&name), name == "t31");
        let finding = first_finding(tools((0..40).map(|number| format!("t{number}")), |_| 100, is_shared)).await;
        assert!(finding.kind.is_crossing() && finding.found_after_seconds < 90.0, "{finding:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_tool_gets_its_turn_and_does_not_starve_a_quick_one() {
        let (names, milliseconds) =
            (|| ["slow", "quick"].map(String::from), |name: &str| if name == "slow" { 2000 } else { 5 });
        let finding = first_finding(tools(names(), milliseconds, |name| (true, name == "slow"))).await;
        assert!(finding.summary.starts_with("slow"), "{finding:?}");
        let finding = first_finding(tools(names(), milliseconds, |name| (name == "quick", name == "quick"))).await;
        // The clock is paused: the time is that of five calls to learn the slow tool, and none in a round.
        assert!(
            finding.found_after_seconds < 12.0
                && finding.evidence.unwrap().calls.iter().all(|call| call.name == "quick")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_earns_its_bound_or_says_that_time_ran_out() {
        let crossing = async |milliseconds: fn(&str) -> u64| {
            let scenario = crate::checks::testing::scenario().checks([Check::Crossing]);
            let outcomes =
                crate::checks::testing::outcomes(&scenario, tools(["a".into()], milliseconds, |_| (false, false)))
                    .await;
            outcomes.into_iter().find(|outcome| !outcome.layouts.is_empty()).unwrap()
        };
        let (quick, slow) = (crossing(|_| 100).await, crossing(|_| 900).await);
        assert!(
            quick.layouts.iter().all(|layout| layout.crossing.rounds >= budget::ROUNDS_FOR_THE_BOUND)
                && quick.advice.is_empty()
        );
        assert!(
            slow.notes.iter().any(|note| note.contains("of its 150 rounds"))
                && slow.advice[0].command.as_ref().unwrap().contains("--duration")
        );
    }
}
