//! What sound servers do that could be taken for a fault, to be laid over any server in memory.

use std::sync::Mutex;
use std::time::Duration;

use rand::prelude::*;
use tokio::time::{Instant, sleep};

use crate::model::Outcome;
use crate::transport::fake::{FakeServer, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    /// Calls take uneven times, as they do under each of the others too.
    Jitter,
    /// Calls fail at random.
    Errors,
    /// All calls fail for a while, now and then.
    Outages,
    /// It refuses calls beyond a number at once, or beyond a rate, in words that no list holds.
    Cap,
    RateLimit,
    /// A gateway holds a call at random, for a while or for good.
    Stalls,
    /// A session ends after a number of calls.
    Expiry,
}

impl Habit {
    pub const ALL: [Self; 7] =
        [Self::Jitter, Self::Errors, Self::Outages, Self::Cap, Self::RateLimit, Self::Stalls, Self::Expiry];

    /// The seed also sets how hard it strikes. Make it inside the runtime, whose clock it reads.
    pub fn over(self, server: FakeServer, seed: u64) -> FakeServer {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (level, started) = (rng.random::<f64>(), Instant::now());
        let (rng, bucket) = (Mutex::new(rng), Mutex::new((20.0, started)));
        server.behind(move |call| {
            let [luck, pace] = rng.lock().unwrap().random::<[f64; 2]>();
            let (now, chance) = (started.elapsed().as_secs_f64(), 0.001 * 100_f64.powf(level));
            let takes_a_token = || {
                let (tokens, filled) = &mut *bucket.lock().unwrap();
                let since = std::mem::replace(filled, Instant::now()).elapsed().as_secs_f64();
                *tokens = 20_f64.min(*tokens + since * (100.0 + 900.0 * level));
                let has_one = *tokens >= 1.0;
                *tokens -= f64::from(u8::from(has_one));
                has_one
            };
            let served = call.state().served[&call.session] as f64;
            let instead = match self {
                Self::Errors if luck < chance => Some(error("upstream failed")),
                Self::Outages if (now + 0.5) % (1.0 + 3.0 * level) < 0.3 => {
                    Some(Outcome::Status(502, String::new()).into())
                }
                Self::Cap if call.peers().len() as f64 >= 2.0 + (5.0 * level).floor() => Some(error("Varattu")),
                Self::RateLimit if !takes_a_token() => Some(error("Hidasta")),
                Self::Expiry if served > 10.0 + 100.0 * level => Some(Outcome::Status(404, String::new()).into()),
                _ => None,
            };
            let wait = match self {
                Self::Stalls if luck < chance / 5.0 => {
                    if seed.is_multiple_of(2) {
                        15.0
                    } else {
                        1000.0
                    }
                }
                _ => 0.004 * pace,
            };
            Box::pin(async move {
                if instead.is_none() {
                    sleep(Duration::from_secs_f64(wait)).await;
                }
                instead
            })
        })
    }
}
