//! `leak`: finished sessions, or calls where there are no sessions, leave nothing behind in the server's processes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::conclusion::{Checked, Conclusion, not_applicable};
use super::payload::padded;
use super::{Context, Entry, Phase};
use crate::diagnose::{Cause, name_causes, reproduction_of_check};
use crate::discover::{Alone, ServerUnderTest};
use crate::model::{
    Check, Finding, Growth, Kind, Observation, Plan, Purpose, ReasonKind, Reproduction, Round, Sessions, Step,
    Strength, Tally, Usage,
};

pub const ENTRY: Entry = Entry::new(
    "leak",
    Phase::Later,
    |scenario| scenario.checks.include(Check::Leak, false),
    |context, server| Box::pin(check(context, server)),
);
const AT_ONCE: usize = 4;
/// A large argument makes a kept session stand out from a collector's noise.
const PADDING: usize = 64 * 1024;
const BUDGET: Duration = Duration::from_secs(130);
const MOST_CYCLES: usize = 40_000;
/// How long a suspect gets to give things back on a timer.
const SETTLING: Duration = Duration::from_secs(6);
/// The most sessions that are left without DELETE, and the time for that.
const ABANDONED: (usize, Duration) = (200, Duration::from_secs(8));
const WINDOWS: usize = 4;
const PLOTTED: usize = 200;

struct Resource {
    name: &'static str,
    unit: &'static str,
    read: fn(&Usage) -> f64,
    /// False where the operating system does not tell.
    is_counted: bool,
    /// Growth for each cycle below which there is no leak.
    negligible: f64,
    /// A leak needs this much steady growth in the second half of this many cycles, or `overwhelming` growth.
    convincing: (f64, f64),
    overwhelming: f64,
}

const CLEAN_CYCLES: f64 = 1000.0;
const RESOURCES: [Resource; 4] = [
    Resource {
        name: "memory",
        unit: "KiB",
        read: |usage| usage.memory_kib,
        is_counted: true,
        negligible: 3.0,
        convincing: (65_536.0, 2000.0),
        overwhelming: 600_000.0,
    },
    Resource {
        name: "descriptors",
        unit: "descriptors",
        read: |usage| usage.descriptors,
        is_counted: true,
        negligible: 0.02,
        convincing: (50.0, 300.0),
        overwhelming: 300.0,
    },
    Resource {
        name: "threads",
        unit: "threads",
        read: |usage| usage.threads,
        is_counted: cfg!(target_os = "linux"),
        negligible: 0.02,
        convincing: (50.0, 600.0),
        overwhelming: 1000.0,
    },
    Resource {
        name: "children",
        unit: "processes",
        read: |usage| usage.children,
        is_counted: true,
        negligible: 0.02,
        convincing: (12.0, 48.0),
        overwhelming: 20.0,
    },
];

#[derive(Debug, PartialEq)]
enum Trend {
    Flat,
    Leaking,
    Unclear,
}

async fn check(context: &mut Context<'_>, server: &mut ServerUnderTest) -> Checked {
    let Some(pid) = server.engine.pid() else {
        return not_applicable(
            "it has to watch the server's process",
            "give --pid, or let the harness start it: run URL -- COMMAND",
        );
    };
    let unseen = || {
        ReasonKind::ServerFailed
            .because(format!("the process {pid} is not running"), "check --pid, and that the server did not crash")
    };
    let has_sessions = server.info().has_sessions && !server.is_stdio();
    let unit = if has_sessions { "session" } else { "call" };
    let padding = padding(server).await;
    let (started, mut samples, mut cycles, mut failures) = (Instant::now(), Vec::new(), 0, 0);
    let mut sampled_at = started;
    let (trends, last) = loop {
        let round = cycle(server, cycles, &padding, has_sessions).await;
        if round.left_open == AT_ONCE && cycles == 0 {
            return not_applicable(
                "the server does not let clients end their sessions",
                "have it accept DELETE; until then it must keep them",
            );
        }
        cycles += AT_ONCE;
        context.current.count_overlap(&round, (0..AT_ONCE).filter(|&index| round.exchanges[index].success().is_some()));
        failures += round.exchanges.iter().filter(|exchange| exchange.success().is_none()).count();
        if cycles >= 40 && 2 * failures > cycles {
            let reason =
                format!("most calls of the leak check failed: {}", round.exchanges[0].reply.outcome.describe());
            return Err(ReasonKind::ControlFailed
                .because(reason, "give a call that succeeds with --call, or raise the server's rate limit")
                .into());
        }
        if cycles % (AT_ONCE * (1 + cycles / 200)) != 0 && sampled_at.elapsed() < Duration::from_millis(500) {
            continue;
        }
        sampled_at = Instant::now();
        samples.push((cycles as f64, server.engine.usage(pid).ok_or_else(unseen)?));
        context.progress.advance_to(
            (cycles as f64 / CLEAN_CYCLES / 2.0).min(0.5) + started.elapsed().div_duration_f64(BUDGET) / 2.0,
        );
        let trends = RESOURCES.each_ref().map(|resource| trend(resource, &series(resource, &samples)));
        if let Some(suspect) = trends.iter().position(|(trend, _)| *trend == Trend::Leaking) {
            tokio::time::sleep(SETTLING).await;
            let read = RESOURCES[suspect].read;
            let (middle, settled) =
                (read(&samples[samples.len() * 2 / 3].1), server.engine.usage(pid).ok_or_else(unseen)?);
            if read(&settled) > middle {
                break (trends, round);
            }
            samples.push((cycles as f64, settled));
        }
        if trends.iter().all(|(trend, _)| *trend == Trend::Flat) || started.elapsed() > BUDGET || cycles >= MOST_CYCLES
        {
            break (
                trends.map(|(trend, slope)| (if trend == Trend::Flat { trend } else { Trend::Unclear }, slope)),
                round,
            );
        }
    };
    context.current.calls += (cycles - failures) as u64;
    for Resource { name, .. } in RESOURCES.iter().filter(|resource| !resource.is_counted) {
        context.current.note(format!("A leak of {name} would not be seen: they are counted only on Linux."));
    }
    context.current.growth = RESOURCES
        .iter()
        .zip(&trends)
        .filter(|(resource, _)| resource.is_counted)
        .map(|(resource, (trend, slope))| {
            let samples = series(resource, &samples).into_iter().step_by(samples.len().div_ceil(PLOTTED)).collect();
            Growth { resource: resource.name.into(), per_session: *slope, leaking: *trend == Trend::Leaking, samples }
        })
        .collect();
    let growth = |wanted: Trend| {
        let (resource, (_, slope)) = RESOURCES.iter().zip(&trends).rfind(|(_, (trend, _))| *trend == wanted)?;
        Some(format!(
            "{} grew by {slope:.1} {} for each finished {unit}, over {cycles} {unit}s",
            resource.name, resource.unit
        ))
    };
    let mut conclusion = Conclusion::new(cycles as u64, format!("{:.1} KiB for each {unit}", trends[0].1), None);
    if let Some((growth, proof)) = growth(Trend::Leaking).zip(Strength::Certain.proof()) {
        let summary = format!("The server's {growth}, and it gave nothing back when left idle");
        let observation =
            Observation { span: last.span().unwrap_or_default(), ..Observation::new(Kind::Leak, summary) };
        let (once, info) = (Tally { hits: 1, trials: 1 }, server.info());
        let mut finding = Finding::new(context.current.check, observation, proof).with_rate(once);
        name_causes(&mut finding, &[Cause::StateOutlivesSession], info.transport, info.revision, Vec::new());
        let reproduction = reproduction_of_check(context.scenario, server, &last, Sessions::PerCall, once);
        finding.reproduction = Some(Reproduction { transcript: Vec::new(), ..reproduction });
        conclusion.findings.push(finding);
    } else if let Some(growth) = growth(Trend::Unclear) {
        let next = "run it with a small heap limit, so that its collector runs sooner, or with a quicker --call";
        return Err(ReasonKind::Unsettled
            .because(format!("the server's {growth}: neither flat nor steady enough to call"), next)
            .into());
    } else if server.info().has_session_ids() {
        let note = cost_of_abandoning(server, pid).await;
        note.into_iter().for_each(|note| context.current.note(note));
    }
    Ok(conclusion)
}

/// Real clients leave without DELETE. A server may expire their sessions long after the run, so this is never a fault.
async fn cost_of_abandoning(server: &mut ServerUnderTest, pid: u32) -> Option<String> {
    let (before, started, mut left) = (server.engine.usage(pid)?, Instant::now(), 0);
    while left < ABANDONED.0 && started.elapsed() < ABANDONED.1 {
        let request = server.judgeable(left % server.probes().len(), 0, left);
        let steps = [
            Step::Open(vec![server.opening(left)]),
            Step::fire(vec![server.call(left, request)]),
            Step::Abandon(vec![left]),
        ];
        let round = server.run(Plan::new(Purpose::Trial, steps)).await;
        // A cap on sessions has been met.
        if round.exchanges[0].session == 0 {
            break;
        }
        left += 1;
    }
    tokio::time::sleep(SETTLING / 6).await;
    let after = server.engine.usage(pid);
    server.close_sessions().await;
    let after = after.filter(|_| left > 0)?;
    let cost = |resource: &Resource| {
        let each = ((resource.read)(&after) - (resource.read)(&before)) / left as f64;
        (each >= resource.negligible).then(|| format!("{each:.1} {}", resource.unit))
    };
    let (costs, left): (Vec<String>, _) =
        (RESOURCES.iter().filter_map(cost).collect(), crate::text::count(left, "session"));
    Some(match costs.is_empty() {
        true => format!("Leaving {left} without DELETE, as real clients do, cost nothing that could be measured."),
        false => format!(
            "Leaving {left} without DELETE, as real clients do, cost {} each. See that idle sessions expire.",
            costs.join(" and ")
        ),
    })
}

/// As much padding as every tool takes.
async fn padding(server: &mut ServerUnderTest) -> String {
    for size in [PADDING, PADDING / 8] {
        let padding = "p".repeat(size);
        let requests: Vec<_> =
            (0..server.probes().len()).map(|probe| Arc::new(padded(server, probe, &padding))).collect();
        let round = server.alone(&requests, Alone::on_new(0, Purpose::Calibration)).await;
        if 2 * round.exchanges.iter().filter(|exchange| exchange.success().is_some()).count() > requests.len() {
            return padding;
        }
    }
    String::new()
}

async fn cycle(server: &mut ServerUnderTest, done: usize, padding: &str, has_sessions: bool) -> Round {
    let slots: Vec<usize> = (0..if has_sessions { AT_ONCE } else { 1 }).collect();
    let mut call = |place: usize| {
        let request = Arc::new(padded(server, (done + place) % server.probes().len(), padding));
        server.call(place % slots.len(), request)
    };
    let calls = (0..AT_ONCE).map(&mut call).collect();
    let open = Step::Open(slots.iter().map(|&slot| server.opening(slot)).collect());
    server
        .run(Plan::new(
            Purpose::Trial,
            [open, Step::fire(calls)].into_iter().chain(has_sessions.then_some(Step::Close(slots))),
        ))
        .await
}

fn series(resource: &Resource, samples: &[(f64, Usage)]) -> Vec<[f64; 2]> {
    samples.iter().map(|(cycles, usage)| [*cycles, (resource.read)(usage)]).collect()
}

/// The trend of the second half, and its growth for each cycle. The first half is warm-up. Only the lowest sample
/// of each window counts, since a collector makes the rest a sawtooth.
fn trend(resource: &Resource, samples: &[[f64; 2]]) -> (Trend, f64) {
    let cycles = samples.last().map_or(0.0, |[cycles, _]| *cycles);
    let width = cycles / 2.0 / WINDOWS as f64;
    let floor = |window: usize| {
        let start = cycles / 2.0 + width * (window as f64 - 1.0);
        let inside = samples.iter().filter(|[at, _]| *at > start && *at <= start + width);
        inside.map(|[_, amount]| *amount).reduce(f64::min)
    };
    let Some(floors) = (0..=WINDOWS).map(floor).collect::<Option<Vec<f64>>>() else { return (Trend::Unclear, 0.0) };
    let growth = floors[WINDOWS] - floors[0];
    let slope = growth / (cycles / 2.0);
    let is_steady = floors.windows(2).all(|pair| pair[1] - pair[0] >= 0.6 * growth / WINDOWS as f64);
    let (enough_growth, enough_cycles) = resource.convincing;
    let is_convincing = (growth >= enough_growth && cycles >= enough_cycles) || growth >= resource.overwhelming;
    if slope < resource.negligible && cycles >= CLEAN_CYCLES {
        (Trend::Flat, slope)
    } else if slope >= resource.negligible && is_steady && is_convincing {
        (Trend::Leaking, slope)
    } else {
        (Trend::Unclear, slope)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::checks::testing::{Tested, outcomes, run_check, scenario, simulate};
    use crate::transport::fake::{FakeServer, State};

    /// The first verdict on memory, in KiB after so many sessions.
    fn first_verdict(memory: impl Fn(f64) -> f64) -> Option<Trend> {
        let samples: Vec<[f64; 2]> =
            (1..500).map(|step| f64::from(step * 20)).map(|at| [at, 70_000.0 + memory(at)]).collect();
        (1..samples.len()).map(|taken| trend(&RESOURCES[0], &samples[..taken]).0).find(|trend| *trend != Trend::Unclear)
    }

    #[test]
    fn steady_growth_is_a_leak_even_under_a_sawtooth() {
        assert_eq!(first_verdict(|at| 75.0 * at), Some(Trend::Leaking));
        assert_eq!(first_verdict(|at| 75.0 * at + 400.0 * (at % 100.0)), Some(Trend::Leaking));
    }

    #[test]
    fn a_collectors_early_growth_is_not() {
        assert_eq!(first_verdict(|at| 75.0 * at.min(1500.0)), Some(Trend::Flat));
        assert_eq!(first_verdict(|at| 300_000.0 * (1.0 - (-at / 600.0).exp())), Some(Trend::Flat));
        assert_eq!(first_verdict(|at| 400.0 * (at % 100.0)), Some(Trend::Flat));
    }

    /// Each call takes a second and opens this many descriptors, and a closing session runs `on_close`.
    fn server(opened: f64, on_close: fn(&mut State)) -> FakeServer {
        let mut server = FakeServer::new(move |call| async move {
            call.state().usage.descriptors += opened;
            sleep(Duration::from_millis(400)).await;
            call.echo().await
        });
        server.on_close = on_close;
        server
    }

    async fn tested(opened: f64, on_close: fn(&mut State)) -> Tested {
        run_check(Check::Leak, server(opened, on_close)).await
    }

    #[tokio::test(start_paused = true)]
    async fn what_abandoned_sessions_hold_is_a_note_and_no_fault() {
        let mut server = FakeServer::new(async |call| {
            call.state().usage.descriptors += 2.0;
            call.echo().await
        });
        server.on_close = |state| state.usage.descriptors = 0.0;
        let outcomes = outcomes(&scenario().checks([Check::Leak]), server).await;
        let leak = outcomes.iter().find(|outcome| outcome.check == ENTRY.name).unwrap();
        assert_eq!(Tested::from(leak), Tested::Cleared);
        assert!(
            leak.notes[0].contains("200 sessions without DELETE") && leak.notes[0].contains("2.0 descriptors each")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn it_goes_by_what_finished_sessions_leave_behind() {
        assert_eq!(tested(1.0, |_| {}).await, Tested::Accused(Kind::Leak));
        assert_eq!(tested(1.0, |state| state.usage.descriptors = 0.0).await, Tested::Cleared);
        assert_eq!(tested(0.03, |_| {}).await, Tested::Undecided(ReasonKind::Unsettled));
    }

    #[test]
    fn simulated() {
        let server = |is_faulty| server(1.0, if is_faulty { |_| {} } else { |state| state.usage.descriptors = 0.0 });
        simulate(ENTRY.name, scenario().checks([Check::Leak]), Kind::Leak, server);
    }
}
