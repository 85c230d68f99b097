//! How long one layout runs.

use std::time::Duration;

use crate::model::{Ids, Layout, Release, interval, rounds_to_catch};
use crate::scenario::Scenario;

/// The time that a run which sizes itself spreads over its layouts, and the most that one of them gets.
const CLEAN_RUN: Duration = Duration::from_secs(14);
const CLEAN_LAYOUT: Duration = Duration::from_secs(8);
const MOST_ROUNDS: u64 = 1000;
/// Once there is a fault, rounds only sharpen its rate.
const FAULTY_LAYOUT: Duration = Duration::from_millis(1300);
const HANGING_LAYOUT: Duration = Duration::from_millis(600);
const FAULTY_ROUNDS: u64 = 100;

pub struct Budget {
    rounds: Option<u64>,
    duration: Option<Duration>,
    /// Rounds that each of these schedules needs.
    assured: Option<(u64, Vec<(Ids, Release)>)>,
    clean: Duration,
    fewest_rounds: u64,
    /// The rounds in which a replayed fault would have shown, all but surely.
    replayed: Option<u64>,
}

/// How the run has gone so far.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    Clean,
    /// With the time since the fault was found, or since this layout began.
    Faulty(Duration),
    Hanging(Duration),
}

impl Budget {
    pub fn new(scenario: &Scenario, layouts: usize, probes: usize, schedules: Vec<(Ids, Release)>) -> Self {
        let replayed = scenario.replay.as_ref().map(|replay| {
            let lowest = interval(replay.failed_rounds, replay.rounds).map_or(0.0, |[low, _]| low);
            rounds_to_catch(lowest.max(0.001), 0.001).max(100)
        });
        Self {
            rounds: scenario.rounds,
            duration: scenario.duration.map(|duration| duration / layouts as u32),
            assured: scenario.gates.assure.map(|rate| (rounds_to_catch(rate, 0.05), schedules)),
            clean: (CLEAN_RUN / layouts as u32).min(CLEAN_LAYOUT),
            fewest_rounds: (2 * probes as u64).max(9),
            replayed,
        }
    }

    /// Whether the run sizes itself, and so may go on to settle a suspicion.
    pub fn is_flexible(&self) -> bool {
        self.rounds.is_none() && self.duration.is_none()
    }

    /// The share of the layout that is done; 1 or more when it should end.
    pub fn used(&self, layout: &Layout, elapsed: Duration, outlook: Outlook) -> f64 {
        let done = layout.crossing.rounds as f64;
        let of_rounds = |rounds: u64| done / rounds as f64;
        let fixed =
            self.rounds.map(of_rounds).into_iter().chain(self.duration.map(|time| elapsed.div_duration_f64(time)));
        if let Some(used) = fixed.reduce(f64::max) {
            return used;
        }
        let sized = |time: f64, most, fewest| time.max(of_rounds(most)).min(of_rounds(fewest));
        match (outlook, &self.assured, self.replayed) {
            (Outlook::Faulty(since), ..) => sized(since.div_duration_f64(FAULTY_LAYOUT), FAULTY_ROUNDS, 3),
            (Outlook::Hanging(since), ..) => sized(since.div_duration_f64(HANGING_LAYOUT), FAULTY_ROUNDS, 3),
            (_, Some((needed, schedules)), _) => {
                let ran = |wanted| {
                    layout
                        .schedules
                        .iter()
                        .find(|one| (one.ids, one.release) == wanted)
                        .map_or(0, |one| one.crossing.rounds)
                };
                schedules.iter().map(|&schedule| ran(schedule)).min().unwrap_or(0) as f64 / *needed as f64
            }
            (_, None, Some(rounds)) => of_rounds(rounds),
            _ => sized(elapsed.div_duration_f64(self.clean), MOST_ROUNDS, self.fewest_rounds),
        }
    }
}
