//! What identities need besides `crossing`: that they can be told apart at all, and that a session notices
//! when its credential changes.

use std::sync::Arc;

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::explain::Cause;
use crate::judge::{Sign, Symptom};
use crate::lab::{Lab, back_off};
use crate::plan::{Opening, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::Tally;
use crate::vocabulary::{Kind, Transport};

pub const NAME: &str = "identities";
const ROUNDS: usize = 4;

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    if lab.identities < 2 {
        return not_applicable("it needs two identities", "give --identity twice");
    }
    let Some(probe) = lab.probes().iter().position(|probe| probe.profile.tells_identities_apart()) else {
        let next = "name a tool whose answer depends on the caller with --tool, and check that the credentials differ";
        return Err(
            Doubt::new("every identity gets the same answers, so a leak between them could not be seen", next).into()
        );
    };
    let detail = format!("{} identities interleaved", lab.identities);
    if lab.endpoint().transport != Transport::StreamableHttp || !lab.endpoint().has_sessions {
        return Ok(Covered { rounds: 0, detail });
    }
    let (mut rate, mut example) = (Tally::default(), None);
    for nth in 0..ROUNDS {
        let (old, new) = (nth % lab.identities, (nth + 1) % lab.identities);
        let pool = &lab.probes()[probe].profile.pool;
        // The same question where there is one, so that only the identity can explain the answer.
        let of = |identity| pool.iter().filter(move |entry| entry.ask.identity == identity);
        let mirrored = of(old)
            .find_map(|first| Some((first, of(new).find(|second| second.ask.arguments == first.ask.arguments)?)));
        let Some((first, second)) = mirrored.or(of(old).zip(of(new)).next()) else { continue };
        let (first, second) = (Arc::clone(&first.ask), Arc::clone(&second.ask));
        let opening = lab.opening_as(0, old);
        let plan = vec![
            Step::Open(vec![opening]),
            Step::fire(vec![lab.call(0, first)]),
            Step::Borrow { from: 0, to: Opening { slot: 1, identity: new, ..opening } },
            Step::fire(vec![lab.call(1, second)]),
        ];
        let mut round = lab.engine.run(plan).await;
        lab.rest().await;
        back_off(&round).await;
        // A refusal is as good as noticing the change.
        let is_stale = |symptom: &Symptom| symptom.kind == Kind::CrossedIdentity && symptom.victim == Some(1);
        let stale = lab.oracle.judge(&round, None).symptoms.into_iter().find(is_stale);
        rate.add(stale.is_some());
        round.exchanges[1].call.slot = 0;
        let detail = "was still answered as the identity that opened it".to_owned();
        example = example
            .or(stale
                .map(|stale| Harm { round, symptom: Symptom { sign: Sign::Content, detail, owner: None, ..stale } }));
    }
    if let Some(harm) = example.as_ref().filter(|_| 2 * rate.hits >= rate.trials) {
        Proven::new(
            NAME,
            Kind::StaleIdentity,
            Cause::IdentityFixedAtHandshake,
            "After the credential changed",
            harm,
            rate,
        )
        .report(run, lab);
    }
    Ok(Covered { rounds: rate.trials, detail: format!("{detail}, and a credential changed within a session") })
}
