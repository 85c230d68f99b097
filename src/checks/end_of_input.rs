//! The part of `teardown` for stdio: calls that are running when the input closes are still answered.

use std::time::Duration;

use super::Context;
use super::conclusion::{Accusation, Trials};
use crate::diagnose::Cause;
use crate::discover::Lab;
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{Exchange, Finding, Kind, Outcome, Plan, Purpose, Release, Step};

const CALLS: usize = 8;
const TRIES: u64 = 2;

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Option<Finding> {
    let (probe, mut trials) = (lab.slowest_probe(), Trials::default());
    while trials.count() < TRIES && trials.all_failed() {
        let call = |nth| {
            let request = lab.judgeable(probe, 0, nth);
            lab.call(0, request)
        };
        let fire = Step::Fire {
            calls: (0..CALLS).map(call).collect(),
            release: Release::Barrier,
            closing: Some((0, Duration::from_millis(1))),
        };
        let round =
            lab.run(Plan::new(Purpose::Trial, [Step::Open(vec![lab.opening(0)]), fire, Step::Close(vec![0])])).await;
        // After that time it is the harness that ends the process.
        let is_dropped = |exchange: &Exchange| {
            matches!(exchange.reply.outcome, Outcome::Gone(..)) && exchange.latency() < crate::transport::TIME_TO_EXIT
        };
        let detail = format!(
            "got no answer before the process ended, like {} of {CALLS} calls",
            round.exchanges.iter().filter(|one| is_dropped(one)).count()
        );
        let symptom = round
            .exchanges
            .iter()
            .position(is_dropped)
            .map(|victim| Symptom::certain(Kind::DroppedAtExit, Sign::EmptyStream, Some(victim), detail));
        trials.add(symptom.map(|symptom| FailedRound { round, symptom }));
    }
    let accusation = Accusation {
        kind: Kind::DroppedAtExit,
        cause: Cause::ExitsAtEndOfInput,
        circumstance: "When its input closed",
        control: None,
    };
    trials.accuse(context, lab, accusation).filter(|_| trials.all_failed())
}
