//! The checks: for each, what to send next and what that proves. A check is one file and one line in [`REGISTRY`].

mod alone;
mod blocking;
mod caches;
mod client;
mod cold_start;
mod conclusion;
mod context;
mod crossing;
mod end_of_input;
mod identities;
mod ids;
mod leak;
mod lost_update;
mod payload;
mod progress_tokens;
mod replicas;
mod resume;
mod roots;
mod schedule;
mod spending;
mod subscriptions;
mod tasks;
mod teardown;
#[cfg(test)]
pub mod testing;
mod writes;

use std::time::Duration;

pub use alone::calibrate;
pub use client::relay_if_asked;
use conclusion::Checked;
pub use context::Context;
use futures_util::future::BoxFuture;
pub use schedule::{Stop, test_client, test_server};
pub use writes::preview as preview_races;

use crate::discover::Lab;
use crate::scenario::{Checks, Scenario};

struct Entry {
    name: &'static str,
    is_chosen: fn(&Scenario) -> bool,
    run: Runner,
}

type ServerCheck = for<'a> fn(&'a mut Context<'_>, &'a mut Lab) -> BoxFuture<'a, Checked>;

#[derive(Clone, Copy)]
enum Runner {
    /// In each era right after calibration, before anything could damage the server.
    First(ServerCheck),
    /// The same, for a part of the protocol that few servers use. It is listed only if this one does.
    IfUsed(ServerCheck),
    /// In all eras, once the first checks are done.
    Later(ServerCheck),
    /// The same, for a check of which a default run has a short form that cannot harm the server.
    Brief(ServerCheck),
    Client(for<'a> fn(&'a mut Context<'_>, &'a mut client::Driver) -> BoxFuture<'a, Checked>),
}

macro_rules! entry {
    ($runner:ident, $($module:ident)::+) => {
        Entry {
            name: $($module)::+::NAME,
            is_chosen: $($module)::+::is_chosen,
            run: Runner::$runner(|context, subject| Box::pin($($module)::+::check(context, subject))),
        }
    };
}

/// Every check, in the order in which they run.
const REGISTRY: &[Entry] = &[
    entry!(First, replicas),
    entry!(First, crossing),
    entry!(IfUsed, caches),
    entry!(First, identities),
    entry!(IfUsed, progress_tokens),
    entry!(IfUsed, tasks),
    entry!(IfUsed, roots),
    entry!(IfUsed, subscriptions),
    entry!(Brief, payload),
    entry!(Later, lost_update),
    entry!(Later, writes),
    entry!(Brief, blocking),
    entry!(Brief, ids),
    entry!(Later, resume),
    entry!(Later, teardown),
    entry!(Later, cold_start),
    entry!(Later, leak),
    entry!(Client, client::start),
    entry!(Client, client::early_close),
    entry!(Client, client::crossing),
    entry!(Client, client::turnover),
    entry!(Client, client::failures),
    entry!(Client, client::refresh),
];

/// The longest call that a check may use: any, but for a short form.
fn longest_call(scenario: &Scenario) -> Duration {
    if is_brief(scenario) { Duration::from_millis(500) } else { Duration::MAX }
}

/// Whether checks that have a short form run in it.
fn is_brief(scenario: &Scenario) -> bool {
    scenario.checks == Checks::Default
}

/// Checks that widen `crossing` go with it, unless it only repeats one round.
fn goes_with_crossing(scenario: &Scenario) -> bool {
    crossing::is_chosen(scenario) && scenario.replay.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Check;
    use crate::scenario::Target;

    #[test]
    fn naming_a_check_chooses_it_and_no_other() {
        for &check in Check::ALL {
            let scenario = Scenario::new(Target::url("http://localhost")).checks([check]);
            let chosen =
                REGISTRY.iter().filter(|entry| (entry.is_chosen)(&scenario) && !matches!(entry.run, Runner::IfUsed(_)));
            assert_eq!(chosen.map(|entry| entry.name).collect::<Vec<_>>(), [check.as_str()]);
        }
    }
}
