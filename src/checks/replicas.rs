//! Several URLs as replicas of one server. What works on only one of them is explained as that, and then kept
//! out of the rounds, where it would pass for a race.

use std::sync::Arc;

use super::{Covered, Harm, Outcome, Proven};
use crate::explain::Cause;
use crate::judge::Symptom;
use crate::lab::Lab;
use crate::plan::{Ask, Opening, Step};
use crate::run::Run;
use crate::stats::Tally;
use crate::vocabulary::{Kind, Transport};

pub const NAME: &str = "replicas";
const TRIES: usize = 4;

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let (urls, mut rounds) = (&run.scenario.target.urls, 0);
    for replica in 1..urls.len() {
        let circumstance = format!("On {}, though not on {}", urls[replica], urls[0]);
        let mut works = true;
        for probe in 0..lab.probes().len() {
            let (rate, example) = call_on(lab, probe, replica).await;
            rounds += rate.trials;
            if let Some(harm) = example.as_ref().filter(|_| rate.hits == rate.trials) {
                Proven::new(NAME, Kind::ReplicaBound, Cause::StateInOneReplica, &circumstance, harm, rate)
                    .report(run, lab);
                works = false;
            }
        }
        if !works {
            run.report
                .note(format!("{} was left out of the rounds, since calls fail on it even alone.", urls[replica]));
            continue;
        }
        if lab.endpoint().transport == Transport::StreamableHttp && lab.endpoint().has_sessions {
            let (rate, example) = move_session(lab, replica).await;
            rounds += rate.trials;
            if let Some(harm) = example.as_ref().filter(|_| rate.hits == rate.trials) {
                let circumstance = format!("With a session opened on {} and used on {}", urls[0], urls[replica]);
                Proven::new(NAME, Kind::ReplicaBound, Cause::SessionInOneReplica, circumstance, harm, rate)
                    .report(run, lab);
            }
        }
        lab.replicas.push(replica);
    }
    Ok(Covered { rounds, detail: format!("calls and sessions across {} URLs", urls.len()) })
}

/// Makes a probe's calibrated calls on another replica, and stops relying on fields that differ there.
async fn call_on(lab: &mut Lab, probe: usize, replica: usize) -> (Tally, Option<Harm>) {
    let pool: Vec<Arc<Ask>> = lab.probes()[probe].profile.pool.iter().map(|entry| Arc::clone(&entry.ask)).collect();
    let (mut rate, mut example) = (Tally::default(), None);
    for ask in pool.iter().cycle().take(pool.len().max(TRIES)) {
        let ask = lab.again(ask);
        let round = lab.one(Opening { replica, identity: ask.identity, ..Opening::default() }, &ask).await;
        let reading = lab.oracle.read(&round.exchanges[0]);
        rate.add(reading.is_none());
        let Some(reading) = reading else {
            example = Some(Harm { symptom: Symptom::error(Kind::ReplicaBound, &round, 0), round });
            continue;
        };
        let reference = lab.probes()[probe].profile.reference(&ask).to_vec();
        reference
            .iter()
            .filter(|field| !reading.has(field))
            .for_each(|field| lab.probes_mut()[probe].profile.forget(field.key));
    }
    lab.rest().await;
    (rate, example)
}

async fn move_session(lab: &mut Lab, replica: usize) -> (Tally, Option<Harm>) {
    let (mut rate, mut example) = (Tally::default(), None);
    for nth in 0..TRIES {
        let ask = lab.judgeable(0, 0, nth);
        let moved = Opening { slot: 1, replica, ..Opening::default() };
        let plan = vec![
            Step::Open(vec![Opening::default()]),
            Step::Borrow { from: 0, to: moved },
            Step::fire(vec![lab.call(1, ask)]),
        ];
        let mut round = lab.engine.run(plan).await;
        lab.rest().await;
        round.exchanges[0].call.slot = 0;
        let failed = round.exchanges[0].success().is_none() && round.refusal().is_none();
        rate.add(failed);
        example = example.or(failed.then(|| Harm { symptom: Symptom::error(Kind::ReplicaBound, &round, 0), round }));
    }
    (rate, example)
}
