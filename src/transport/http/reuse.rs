//! Whether to reuse connections. A proxy may close an idle one just as a request is sent on it. That request may have
//! run, so it is not sent again; new connections are used for a while instead, on which a failure means something.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::Outcome;

const FIRST_PAUSE: u64 = 2048;

#[derive(Default)]
pub struct Reuse {
    /// The requests that are still to get a new connection, and how many did the last time.
    paused_for: AtomicU64,
    last_pause: AtomicU64,
}

impl Reuse {
    /// Asked once for each request.
    pub fn is_on(&self) -> bool {
        self.paused_for.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// How a request ends that failed like this before any reply, on a connection that may have been used before.
    pub fn failed(&self, outcome: Outcome) -> Outcome {
        let Outcome::Broken(problem) = outcome else { return outcome };
        if self.paused_for.load(Relaxed) == 0 {
            let pause = self.last_pause.load(Relaxed).saturating_mul(4).max(FIRST_PAUSE);
            self.last_pause.store(pause, Relaxed);
            self.paused_for.store(pause, Relaxed);
        }
        Outcome::Stale(problem)
    }
}
