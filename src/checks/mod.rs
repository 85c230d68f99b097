//! The checks: for each, what to send next and what that proves. A check is one file and one line in [`REGISTRY`].

mod alone;
mod blocking;
mod client;
mod cold_start;
mod conclusion;
mod context;
mod crossing;
mod identities;
mod ids;
mod leak;
mod lost_update;
mod payload;
mod replicas;
mod resume;
mod schedule;
mod teardown;
#[cfg(test)]
pub mod testing;

pub use alone::calibrate;
pub use client::relay_if_asked;
use conclusion::Checked;
pub use context::Context;
use futures_util::future::BoxFuture;
pub use schedule::{Stop, test_client, test_server};

use crate::discover::Lab;
use crate::scenario::Scenario;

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
    /// In all eras, once the first checks are done.
    Later(ServerCheck),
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
    entry!(First, identities),
    entry!(Later, payload),
    entry!(Later, lost_update),
    entry!(Later, blocking),
    entry!(Later, ids),
    entry!(Later, resume),
    entry!(Later, teardown),
    entry!(Later, cold_start),
    entry!(Later, leak),
    entry!(Client, client::start),
    entry!(Client, client::early_close),
    entry!(Client, client::crossing),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Check;
    use crate::scenario::Target;

    #[test]
    fn naming_a_check_chooses_it_and_no_other() {
        for &check in Check::ALL {
            let scenario = Scenario::new(Target::url("http://localhost")).checks([check]);
            let chosen = REGISTRY.iter().filter(|entry| (entry.is_chosen)(&scenario));
            assert_eq!(chosen.map(|entry| entry.name).collect::<Vec<_>>(), [check.as_str()]);
        }
    }
}
