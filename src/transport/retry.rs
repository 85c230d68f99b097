//! Waiting out a server that refuses requests as too many.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::model::Outcome;

/// The longest that one refusal can make a run wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const MOST_TRIES: usize = 6;
/// Short waits may go on past that many tries, for this long.
const PERSISTENCE: Duration = Duration::from_secs(10);

/// Repeats `attempt` for as long as `refusal` finds a wait in its result, within bounds. Returns the last result.
pub async fn retry_refused<S: ?Sized, T>(
    state: &mut S,
    attempt: impl for<'a> Fn(&'a mut S) -> BoxFuture<'a, T>,
    refusal: impl Fn(&T) -> Option<Duration>,
) -> T {
    let (started, mut tries) = (Instant::now(), 0);
    loop {
        let result = attempt(state).await;
        tries += 1;
        match refusal(&result) {
            Some(wait) if tries < MOST_TRIES || (!wait.is_zero() && started.elapsed() < PERSISTENCE) => {
                back_off(Some(wait)).await
            }
            _ => return result,
        }
    }
}

/// The wait before a request that only reads is sent again, after a refusal or a failure on the way.
pub fn wait_after(outcome: &Outcome) -> Option<Duration> {
    outcome.refusal().or(outcome.is_transient().then_some(Duration::ZERO))
}

/// Waits as long as a refusal asked, if there was one.
pub async fn back_off(wait: Option<Duration>) {
    if let Some(wait) = wait {
        sleep(wait.min(LONGEST_WAIT)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn tries(refusals: usize, wait: Duration) -> usize {
        let attempt = |tries: &mut usize| {
            *tries += 1;
            *tries
        };
        let refusal = |&tries: &usize| (tries <= refusals).then_some(wait);
        retry_refused(&mut 0, |tries| Box::pin(async move { attempt(tries) }), refusal).await
    }

    #[tokio::test(start_paused = true)]
    async fn it_stops_at_the_first_acceptance_and_gives_up_on_endless_refusals() {
        assert_eq!(tries(2, Duration::from_secs(3600)).await, 3);
        assert_eq!(tries(usize::MAX, Duration::from_secs(3600)).await, MOST_TRIES);
        assert_eq!(tries(usize::MAX, Duration::ZERO).await, MOST_TRIES);
        assert_eq!(tries(usize::MAX, Duration::from_secs(1)).await, 11);
    }
}
