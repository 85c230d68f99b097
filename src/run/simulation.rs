//! The rule of evidence on simulated servers, seeded and on paused time. A few runs of each are part of the tests.
//! For the figures: `CROSSTALK_RUNS=3000 cargo test --release --lib simulation -- --nocapture`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::checks::testing::{outcomes, scenario};
use crate::model::{Check, Outcome, Reply, Sessions, Verdict};
use crate::report::Report;
use crate::scenario::Scenario;
use crate::transport::fake::{FakeServer, Incoming, answer, error};

#[derive(Clone, Copy, Debug)]
enum Sound {
    /// Calls fail at random, or get an answer that is nobody's.
    Noise,
    /// All calls fail for a while, now and then.
    Outages,
    /// Every answer changes from time to time, to what another input got before.
    Drift,
    /// It refuses calls beyond a number at once, or beyond a rate, in words that no list holds.
    Cap,
    RateLimit,
    /// A gateway holds a call at random, for a while or for good.
    Stalls,
    /// A session ends after a number of calls.
    Expiry,
}

const SOUND: [Sound; 7] =
    [Sound::Noise, Sound::Outages, Sound::Drift, Sound::Cap, Sound::RateLimit, Sound::Stalls, Sound::Expiry];

fn runs() -> u64 {
    std::env::var("CROSSTALK_RUNS").map_or(28, |runs| runs.parse().unwrap())
}

fn own(call: &Incoming, shift: u64) -> Reply {
    let digest = call.text().to_string().bytes().fold(7_u64, |sum, byte| sum.wrapping_mul(31) ^ u64::from(byte));
    answer(json!({"text": call.text(), "id": 1_000_000 + digest % 999_983, "rank": (digest % 11 + shift) % 11}))
}

/// `level`, from 0 to 1, sets how hard its habit strikes.
fn sound(kind: Sound, seed: u64) -> FakeServer {
    let mut rng = SmallRng::seed_from_u64(seed);
    let (level, started) = (rng.random::<f64>(), Instant::now());
    let (rng, bucket) = (Mutex::new(rng), Arc::new(Mutex::new((20.0, started))));
    FakeServer::new(move |call| {
        let ([luck, kind_of_luck, pace], bucket) = (rng.lock().unwrap().random::<[f64; 3]>(), Arc::clone(&bucket));
        async move {
            let (now, strikes) = (started.elapsed().as_secs_f64(), luck < 0.001 * 100_f64.powf(level));
            let served = {
                let served = &mut *call.state();
                let served = served.data.entry(call.session.to_string()).or_insert(0.into());
                *served = (served.as_f64().unwrap() + 1.0).into();
                served.as_f64().unwrap()
            };
            let takes_a_token = || {
                let (tokens, filled) = &mut *bucket.lock().unwrap();
                *tokens = 20_f64.min(
                    *tokens
                        + std::mem::replace(filled, Instant::now()).elapsed().as_secs_f64() * (100.0 + 900.0 * level),
                );
                let has_one = *tokens >= 1.0;
                *tokens -= f64::from(u8::from(has_one));
                has_one
            };
            match kind {
                Sound::Noise if strikes && kind_of_luck < 0.5 => return error("upstream failed"),
                Sound::Noise if strikes => return answer(json!({"text": "no idea", "id": 0, "rank": 0})),
                Sound::Outages if (now + 0.5) % (1.0 + 3.0 * level) < 0.3 => {
                    return Outcome::Status(502, String::new()).into();
                }
                Sound::Cap if call.peers().len() as f64 >= 2.0 + (5.0 * level).floor() => return error("Varattu"),
                Sound::RateLimit if !takes_a_token() => return error("Hidasta"),
                Sound::Stalls if strikes && kind_of_luck < 0.2 => {
                    sleep(Duration::from_secs(if seed.is_multiple_of(2) { 15 } else { 1000 })).await
                }
                Sound::Expiry if served > 10.0 + 100.0 * level => return Outcome::Status(404, String::new()).into(),
                _ => {}
            }
            sleep(Duration::from_secs_f64(0.002 + 0.01 * pace)).await;
            own(&call, if matches!(kind, Sound::Drift) { (now / (0.3 + 2.0 * level)) as u64 } else { 0 })
        }
    })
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let scenario = scenario.checks([Check::Crossing]).seed(seed);
    let outcomes = runtime.block_on(async { outcomes(&scenario, server()).await });
    Report::new(Default::default()).with_outcomes(&outcomes)
}

#[test]
fn sound_servers_are_not_accused() {
    let (mut verdicts, mut accused) = ([[0; 3]; SOUND.len()], Vec::new());
    for seed in 0..runs() {
        let kind = seed as usize % SOUND.len();
        let layout = Sessions::ALL[seed as usize % 3];
        let report = test(seed, scenario().rounds(100).sessions([layout]), || sound(SOUND[kind], seed));
        verdicts[kind][report.verdict as usize] += 1;
        accused.extend(
            report
                .findings
                .iter()
                .filter(|finding| finding.is_fault())
                .map(|one| (seed, SOUND[kind], one.summary.clone())),
        );
    }
    println!("| Sound server | Pass | Fail | Inconclusive |\n|---|--:|--:|--:|");
    SOUND
        .iter()
        .zip(verdicts)
        .for_each(|(kind, [pass, fail, open])| println!("| {kind:?} | {pass} | {fail} | {open} |"));
    assert!(accused.len() as u64 * 1000 < runs(), "{accused:#?}");
    assert!(verdicts.iter().all(|[pass, _, open]| pass >= open), "too many were given up on");
}

#[test]
fn a_stated_bound_holds_for_planted_rates() {
    println!(
        "| Planted | Runs | Fail | Inconclusive | Pass with a bound that holds | Bound too low |\n|---|--:|--:|--:|--:|--:|"
    );
    for (rate, is_subtle) in [(0.01, false), (0.04, false), (0.01, true), (0.04, true), (0.2, true)] {
        let (mut counts, runs) = ([0; 4], (runs() / 10).max(4));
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
    }
}
