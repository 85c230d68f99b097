//! The crossing check's verdicts and bounds on simulated servers.

use std::sync::Mutex;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::checks::testing::{Habit, on_paused_time, outcomes, runs, scenario};
use crate::model::{Check, Reply, Sessions, Verdict};
use crate::report::Report;
use crate::scenario::Scenario;
use crate::transport::fake::{FakeServer, Incoming, answer};

#[derive(Clone, Copy, Debug)]
enum Sound {
    With(Habit),
    /// Some calls get an answer that is nobody's.
    Noise,
    /// Every answer changes from time to time, to what another input got before.
    Drift,
}

fn own(call: &Incoming, shift: u64) -> Reply {
    let digest = call.text().to_string().bytes().fold(7_u64, |sum, byte| sum.wrapping_mul(31) ^ u64::from(byte));
    answer(json!({"text": call.text(), "id": 1_000_000 + digest % 999_983, "rank": (digest % 11 + shift) % 11}))
}

fn sound(kind: Sound, seed: u64) -> FakeServer {
    let mut rng = SmallRng::seed_from_u64(!seed);
    let (level, started, rng) = (rng.random::<f64>(), Instant::now(), Mutex::new(rng));
    let server = FakeServer::new(move |call| {
        let strikes = rng.lock().unwrap().random_bool(0.001 * 100_f64.powf(level));
        async move {
            let now = started.elapsed().as_secs_f64();
            sleep(Duration::from_millis(5)).await;
            match kind {
                Sound::Noise if strikes => answer(json!({"text": "no idea", "id": 0, "rank": 0})),
                Sound::Drift => own(&call, (now / (0.3 + 2.0 * level)) as u64),
                _ => own(&call, 0),
            }
        }
    });
    (if let Sound::With(habit) = kind { habit } else { Habit::Jitter }).over(server, seed)
}

/// In this share of rounds, one call gets a peer's answer or, with `is_subtle`, nobody's.
fn planted(rate: f64, is_subtle: bool, seed: u64) -> FakeServer {
    let rng = Mutex::new(SmallRng::seed_from_u64(seed));
    FakeServer::new(move |call| {
        let peers = call.peers();
        let strikes = peers.len() == 1 && rng.lock().unwrap().random_bool(rate);
        async move {
            sleep(Duration::from_millis(5)).await;
            match (strikes, is_subtle) {
                (true, true) => answer(json!({"text": "no idea", "id": 0, "rank": 0})),
                (true, false) => answer(json!({"text": peers[0].1.request.arguments["text"], "id": 0, "rank": 0})),
                (false, _) => own(&call, 0),
            }
        }
    })
}

fn test(seed: u64, scenario: Scenario, server: impl FnOnce() -> FakeServer) -> Report {
    let scenario = scenario.checks([Check::Crossing]).seed(seed);
    let outcomes = on_paused_time(async { outcomes(&scenario, server()).await });
    Report::new(Default::default()).with_outcomes(&outcomes)
}

#[test]
fn sound_servers_are_not_accused() {
    let kinds: Vec<Sound> =
        [Sound::Noise, Sound::Drift].into_iter().chain(Habit::ALL[1..].iter().copied().map(Sound::With)).collect();
    let (mut verdicts, mut accused) = (vec![[0; 3]; kinds.len()], Vec::new());
    for seed in 0..runs(32) {
        let kind = seed as usize % kinds.len();
        let layout = Sessions::ALL[seed as usize % 3];
        let report = test(seed, scenario().rounds(100).sessions([layout]), || sound(kinds[kind], seed));
        verdicts[kind][report.verdict as usize] += 1;
        accused.extend(
            report
                .findings
                .iter()
                .filter(|finding| finding.is_fault())
                .map(|one| (seed, kinds[kind], one.summary.clone())),
        );
    }
    println!("| Sound server | Pass | Fail | Inconclusive |\n|---|--:|--:|--:|");
    kinds
        .iter()
        .zip(&verdicts)
        .for_each(|(kind, [pass, fail, open])| println!("| {kind:?} | {pass} | {fail} | {open} |"));
    assert!(accused.len() as u64 * 1000 < runs(32), "{accused:#?}");
    assert!(verdicts.iter().all(|[pass, _, open]| pass >= open), "too many were given up on");
}

#[test]
fn a_stated_bound_holds_for_planted_rates() {
    println!(
        "| Planted | Runs | Fail | Inconclusive | Pass with a bound that holds | Bound too low |\n|---|--:|--:|--:|--:|--:|"
    );
    for (rate, is_subtle) in [(0.01, false), (0.04, false), (0.01, true), (0.04, true), (0.2, true)] {
        let (mut counts, runs) = ([0; 4], (runs(32) / 10).max(4));
        for seed in 0..runs {
            let report = test(
                seed,
                Scenario { fail_fast: true, ..scenario().rounds(100).sessions([Sessions::Separate]) },
                || planted(rate, is_subtle, seed),
            );
            counts[match report.verdict {
                Verdict::Fail => 0,
                Verdict::Inconclusive => 1,
                _ => 2 + usize::from(report.crossing.interval.unwrap()[1] < rate),
            }] += 1;
        }
        let ([fail, open, holds, low], whose) = (counts, if is_subtle { "nobody's" } else { "a peer's" });
        println!("| {whose} answer in {}% of rounds | {runs} | {fail} | {open} | {holds} | {low} |", rate * 100.0);
        assert!(crate::model::interval(low, runs).unwrap()[0] <= 0.05, "{counts:?} at {rate}");
        assert!(rate < 0.2 || fail == runs, "{counts:?}: a fault in {rate} of the rounds must be found");
    }
}
