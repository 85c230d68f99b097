//! A pace that the server takes, so that calls still overlap behind a cap or a rate limit.

use std::time::Duration;

use crate::judge::Judgement;
use crate::model::{Outcome, Round};

const FIRST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// While most calls are served, a longer pause would cost more rounds than it saves calls.
const LONGEST_LIGHT_PAUSE: Duration = Duration::from_millis(100);
/// After this many rounds with no refusal, one more caller is tried.
const ROUNDS_BEFORE_GROWING: u32 = 50;

pub struct Pace {
    pub callers: usize,
    most_callers: usize,
    pause: Duration,
    /// How many calls were served in the last round that had a refusal.
    last_served: usize,
    clean_rounds: u32,
    /// Set once a long pause has let no second call through, which tells a lock from a rate limit.
    takes_turns: bool,
}

impl Pace {
    pub fn new(callers: usize) -> Self {
        Self {
            callers,
            most_callers: callers,
            pause: Duration::ZERO,
            last_served: 0,
            clean_rounds: 0,
            takes_turns: false,
        }
    }

    /// Whether a round tested overlap. A conflict with a running call does; a rate limit's refusal does not.
    pub fn counts(&self, judgement: &Judgement) -> bool {
        judgement.has_overlap || (self.takes_turns && judgement.served > 0 && judgement.conflicts > 0)
    }

    /// Takes in a trial, and returns the wait before the next round. Errors that `come_alone_too` may be a rate
    /// limit in unknown words.
    pub fn after(&mut self, round: &Round, judgement: &Judgement, come_alone_too: bool) -> Duration {
        let (served, refused) = (judgement.served, judgement.refused.len());
        let is_starved = served < 2 && (refused > 0 || (come_alone_too && !judgement.errors.is_empty()));
        if refused == judgement.conflicts && (!is_starved || self.counts(judgement)) {
            self.pause = if self.pause < FIRST_PAUSE / 4 { Duration::ZERO } else { self.pause.mul_f64(0.8) };
            (self.last_served, self.clean_rounds) = (0, (self.clean_rounds + 1) % ROUNDS_BEFORE_GROWING);
            self.callers = self.most_callers.min(self.callers + usize::from(self.clean_rounds == 0));
        } else if served == 1 && judgement.conflicts > 0 && self.pause == LONGEST_PAUSE {
            (self.takes_turns, self.pause) = (true, Duration::ZERO);
        } else {
            let is_heavy = is_starved || 4 * refused >= round.exchanges.len();
            // A cap serves the same number however long the pause, where a rate limit serves more after a longer one.
            if served >= 2 && std::mem::replace(&mut self.last_served, served) == served {
                (self.callers, self.pause) = (served, self.pause / 2);
            } else if is_heavy {
                self.pause = (self.pause * 3).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            } else {
                self.pause = self.pause.mul_f64(1.2).clamp(FIRST_PAUSE, LONGEST_LIGHT_PAUSE);
            }
            self.clean_rounds = 0;
        }
        let throttled = round.exchanges.iter().filter(|exchange| exchange.reply.throttled).count();
        if throttled > 0 {
            self.callers = (round.exchanges.len() - throttled).max(2);
        }
        let asked = judgement.refused.iter().filter_map(|&index| match round.exchanges[index].reply.outcome {
            Outcome::Refused(wait) => wait,
            _ => None,
        });
        asked.fold(self.pause, Duration::max)
    }
}
