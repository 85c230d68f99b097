//! `crossing`: concurrent calls get their own answers and their own side traffic.

mod budget;
mod controls;
mod coverage;
mod damage;
mod deadline;
mod layout;
mod pace;
mod planner;
mod score;
mod settle;
mod shedding;
mod suspicion;

use std::time::Duration;

use coverage::Coverage;
use deadline::Deadline;
use foldhash::HashSet;
use pace::Pace;
use suspicion::Suspicions;

use crate::checks::alone::add_extras;
use crate::checks::conclusion::{Checked, Conclusion};
use crate::checks::{Context, Entry, Phase};
use crate::diagnose::{Observed, diagnose};
use crate::discover::ServerUnderTest;
use crate::model::{Advice, Check, Sessions};
use crate::scenario::{Scenario, command_with};
use crate::text::count;

const NAME: &str = "crossing";
pub const ENTRY: Entry = Entry::new(NAME, Phase::First, is_chosen, |context, server| Box::pin(check(context, server)));
/// Two kinds of id, each with three kinds of release.
pub const MOST_SCHEDULES: u64 = 6;
const MANY_TOOLS: usize = 4;

/// What the layouts of one era share.
struct Era {
    observed: Observed,
    coverage: Coverage,
    suspicions: Suspicions,
    pace: Pace,
    deadline: Deadline,
    /// The time spent beyond the planned rounds.
    overtime: Duration,
    /// Tools that have stopped working even alone.
    broken_tools: HashSet<String>,
    /// The layouts that are still to come, the current one included.
    layouts_left: u64,
    /// Whether the cap on calls has ended a layout, or left tools out of it.
    met_the_cap: bool,
    /// Set when the server is too damaged for more rounds to mean anything.
    is_over: bool,
}

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.checks.include(Check::Crossing, true)
}

/// Its findings and rates go into the outcome round by round, so that an interrupted run has them.
async fn check(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    if context.scenario.replay.is_none() {
        Box::pin(add_extras(context, server)).await;
    }
    Box::pin(run_layouts(context, server)).await
}

async fn run_layouts(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    let scenario = context.scenario;
    let layouts = super::layouts(scenario, server, Sessions::ALL);
    let mut era = Era {
        observed: Observed::default(),
        coverage: Coverage::new(server.probes()),
        suspicions: Suspicions::default(),
        pace: Pace::new(callers_within_memory(context, server)),
        deadline: Deadline::default(),
        overtime: Duration::ZERO,
        broken_tools: HashSet::default(),
        layouts_left: layouts.len() as u64,
        met_the_cap: false,
        is_over: false,
    };
    let mut unsettled = None;
    for &sessions in &layouts {
        unsettled = layout::run(context, server, sessions, layouts.len() * context.eras, &mut era).await.err();
        era.layouts_left -= 1;
        server.close_sessions().await;
        if unsettled.is_some() || era.is_over || context.should_fail_fast() {
            break;
        }
    }
    settle::the_rest(context, &mut era);
    if era.is_over {
        context.current.layouts.clear();
        context.current.findings.iter_mut().for_each(|finding| finding.failed_rounds = 0);
    }
    if unsettled.is_none() {
        diagnose(scenario, context.progress, server, &era.observed, &mut context.current.findings).await;
    }
    if let Some(reason) = &server.untestable_reason {
        return Err(reason.clone().into());
    }
    let tools: HashSet<&str> = server.probes().iter().map(|probe| probe.operation.name.as_str()).collect();
    if tools.len() > MANY_TOOLS && era.observed.leads.keys().any(|kind| kind.is_crossing()) {
        context.current.note("The rate is over rounds of many tools. If only some are at fault, name those with --tool to measure theirs.");
    }
    if server.slowest_latency() < server.baseline + Duration::from_micros(1500) && !context.has_fault() {
        context.current.note("The tools answer without waiting, so calls barely overlap inside the server, and a pass says little about its handlers.");
    }
    if !context.has_fault() && unsettled.is_none() && scenario.replay.is_none() {
        note_what_was_left_out(context, &era);
    }
    let rounds = context.current.layouts.iter().map(|layout| layout.crossing.rounds).sum();
    if era.met_the_cap && rounds < budget::FEWEST_ROUNDS && !context.has_fault() {
        unsettled.get_or_insert_with(|| context.out_of_calls());
    }
    Ok(Conclusion {
        unsettled,
        ..Conclusion::new(rounds, format!("{} in each round", count(era.pace.callers, "call")), None)
    })
}

fn callers_within_memory(context: &mut Context<'_>, server: &ServerUnderTest) -> usize {
    let largest = server.probes().iter().map(|probe| probe.size).max().unwrap_or(0);
    let callers =
        (crate::limits::ROUND_BYTES / 2 / crate::protocol::memory_for(largest).max(1)).clamp(2, context.scenario.batch);
    if callers < context.scenario.batch {
        context.current.note(format!(
            "Answers take up to {} kB, so rounds had {callers} calls, to stay within the limit on memory.",
            largest / 1000
        ));
    }
    callers
}

fn note_what_was_left_out(context: &mut Context<'_>, Era { coverage, met_the_cap, .. }: &Era) {
    let scenario = context.scenario;
    let sizes_itself = scenario.rounds.is_none() && scenario.duration.is_none() && scenario.gates.assure.is_none();
    let fewest = context.current.layouts.iter().map(|layout| layout.crossing.rounds).min().unwrap_or(0);
    let mut left_out = Vec::new();
    if sizes_itself && fewest < budget::ROUNDS_FOR_THE_BOUND {
        left_out.push(format!("a layout got only {fewest} of its {} rounds", budget::ROUNDS_FOR_THE_BOUND));
    }
    if let Some(asked) = scenario.rounds.filter(|asked| *met_the_cap && fewest < *asked) {
        left_out.push(format!("a layout got only {fewest} of its {asked} rounds"));
    }
    if coverage.never_met() > 0 {
        left_out.push(format!("{} of {} pairs of tools never ran together", coverage.never_met(), coverage.all()));
    }
    if !left_out.is_empty() && *met_the_cap {
        context.current.note(format!("When the cap on calls ended the rounds, {}.", left_out.join(", and ")));
        context.current.advice.push(context.more_calls());
    } else if !left_out.is_empty() {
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
    use crate::transport::fake::{FakeServer, Incoming, answer, error, tool};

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

    /// Calls that find this many others running end with this error.
    fn refusing(others: usize, words: &'static str) -> FakeServer {
        FakeServer::new(move |call| async move {
            if call.peers().len() < others { call.echo().await } else { error(words) }
        })
    }

    #[tokio::test(start_paused = true)]
    async fn words_or_a_steady_cap_lower_a_fault_to_a_warning_and_no_further() {
        let (warned, accused) = (Tested::Accused(Kind::LoadShedding), Tested::Accused(Kind::OverlapError));
        assert_eq!(run_check(Check::Crossing, refusing(3, "Varattu")).await, warned);
        assert_eq!(run_check(Check::Crossing, refusing(1, "Another writer is at work; try again")).await, warned);
        assert_eq!(
            run_check(Check::Crossing, refusing(1, "ConcurrentModificationException in LimitBook")).await,
            accused
        );
        let scenario = Scenario { refusal: regex::Regex::new("^Varattu").ok(), ..crate::checks::testing::scenario() };
        assert_eq!(crate::checks::testing::outcome_of(NAME, &scenario, refusing(1, "Varattu")).await, warned);
    }

    /// A call that overlaps another takes this many seconds, where the timeout is 10.
    fn slowed(seconds: u64) -> FakeServer {
        FakeServer::new(move |call| async move {
            sleep(Duration::from_secs(if call.peers().is_empty() { 0 } else { seconds })).await;
            call.echo().await
        })
    }

    #[tokio::test(start_paused = true)]
    async fn slow_is_not_stuck() {
        assert_eq!(run_check(Check::Crossing, slowed(14)).await, Tested::Undecided(ReasonKind::TooSlow));
        assert_eq!(run_check(Check::Crossing, slowed(1000)).await, Tested::Accused(Kind::LostReply));
    }

    #[tokio::test(start_paused = true)]
    async fn damage_by_overlap_is_told_from_a_spent_quota_on_fresh_processes() {
        let breaking = |breaks: fn(&Incoming) -> bool| {
            FakeServer::new(move |call| async move {
                let is_now = breaks(&call);
                call.state().data.extend(is_now.then(|| ("broken".into(), json!(true))));
                let is_broken = call.state().data.contains_key("broken");
                if is_broken { error("the index is corrupt") } else { call.echo().await }
            })
        };
        let finding = first_finding(breaking(|call| !call.peers().is_empty())).await;
        assert_eq!((finding.kind, finding.lasting), (Kind::OverlapError, true));
        let spent = run_check(Check::Crossing, breaking(|call| call.state().calls > 100)).await;
        assert!(matches!(spent, Tested::Cleared | Tested::Undecided(_)), "{spent:?}");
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

    /// What the check concludes of one sound tool that takes this long.
    async fn crossing(milliseconds: fn(&str) -> u64) -> crate::model::CheckOutcome {
        let scenario = crate::checks::testing::scenario().checks([Check::Crossing]);
        let outcomes =
            crate::checks::testing::outcomes(&scenario, tools(["a".into()], milliseconds, |_| (false, false))).await;
        outcomes.into_iter().find(|outcome| !outcome.layouts.is_empty()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_pass_says_so_if_the_tools_never_wait() {
        let warns = |notes: &[String]| notes.iter().any(|note| note.contains("without waiting"));
        assert!(warns(&crossing(|_| 0).await.notes));
        assert!(!warns(&crossing(|_| 20).await.notes));
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_earns_its_bound_or_says_that_time_ran_out() {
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
