//! `cold-start`: a burst is the first thing that a fresh process sees.
//!
//! The damage can be permanent, so answers are compared across processes, and only in fields on which fresh,
//! serially called ones agree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::explain::Cause;
use crate::history::{End, Exchange, Round};
use crate::judge::{Key, Reading, Sign, Symptom};
use crate::lab::{Lab, back_off};
use crate::plan::{Ask, Call, Plan, Step};
use crate::report::Doubt;
use crate::run::Run;
use crate::stats::{Contrast, Tally};
use crate::vocabulary::{Kind, Method, Release};

const NAME: &str = "cold-start";
const MOST_CALLS: usize = 32;
const MOST_REPEATS: u64 = 7;
/// Bursts on a process that is already warm, after each reference.
const WARM_BURSTS: usize = 3;
/// Staggered bursts are left out once the check has taken this long.
const BUDGET: Duration = Duration::from_secs(10);

/// One earlier request of a kind hides the fault, so each kind gets to come first.
#[derive(Clone, Copy)]
struct Burst {
    lists_first: bool,
    staggered: bool,
}

/// What sound, fresh processes answer.
#[derive(Default)]
struct Reference {
    processes: u64,
    /// For each ask, its first reading.
    readings: Vec<Option<Reading>>,
    /// Fields, by probe, on which references disagree.
    unsteady: HashSet<(usize, Key)>,
    lists: HashSet<Vec<String>>,
    /// Processes whose very first call failed though it came alone.
    unready: u64,
    /// Errors in bursts on warm processes.
    warm: Tally,
}

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    if !run.can_restart() {
        return not_applicable("it has to restart the server", "let the harness start it: run URL -- COMMAND");
    }
    let (started, probes) = (Instant::now(), lab.probes().len());
    let count = run.scenario.batch.max(2 * probes).min(MOST_CALLS);
    let asks: Vec<Arc<Ask>> = (0..count).map(|nth| lab.judgeable(nth / 2 % probes, 0, nth)).collect();
    let mut reference = Reference::default();
    for _ in 0..2 {
        reference.extend(run, lab, &asks).await?;
    }
    if reference.readings.iter().all(Option::is_none) {
        return Err(Doubt::new(
            "no call succeeds on a fresh process, even alone",
            "check what the server needs before its first call",
        )
        .into());
    }
    let mut rounds = 0;
    for (lists_first, staggered) in [(true, false), (false, false), (true, true), (false, true)] {
        if staggered && started.elapsed() > BUDGET {
            break;
        }
        run.progress.advance_to(f64::from(2 * u8::from(staggered) + u8::from(!lists_first) + 1) / 5.0);
        let mut tries = Vec::new();
        loop {
            run.restart(lab).await?;
            let plan = burst(lab, &asks, Burst { lists_first, staggered });
            let round = lab.engine.run(plan).await;
            super::count_calls(run, &round);
            tries.push(round);
            rounds += 1;
            // Judged anew each time, since a later reference may show that a field varies by itself.
            let (contrast, example) = reference.judge(lab, &asks, &tries);
            let Some((index, symptom)) = example else { break };
            if contrast.suspect.exceeds(contrast.control, if symptom.sign == Sign::Error { 1e-3 } else { 0.02 }) {
                let harm = Harm { round: tries.swap_remove(index), symptom };
                Proven::new(
                    NAME,
                    Kind::ColdStart,
                    Cause::UnguardedLazyStart,
                    "In a fresh process's first burst",
                    &harm,
                    contrast.suspect,
                )
                .against("after one request alone", contrast)
                .report(run, lab);
                return Ok(Covered { rounds, detail: "stopped at the first fault".into() });
            }
            let is_fluke = contrast.suspect.trials >= 3 && contrast.suspect.hits == 1;
            if is_fluke || contrast.control.hits >= 2 || contrast.suspect.trials >= MOST_REPEATS {
                if contrast.control.hits == 0 && !is_fluke {
                    let reason = format!(
                        "{} of {} first bursts went wrong: too few to be sure",
                        contrast.suspect.hits, contrast.suspect.trials
                    );
                    return Err(Doubt::new(reason, "run --check cold-start again").into());
                }
                break;
            }
            reference.extend(run, lab, &asks).await?;
        }
    }
    Ok(Covered { rounds, detail: "first bursts of handshakes, lists and calls".into() })
}

fn burst(lab: &mut Lab, asks: &[Arc<Ask>], Burst { lists_first, staggered }: Burst) -> Plan {
    let sessions = if lab.is_stdio() { 1 } else { asks.len() };
    let mut fire = |asks: Vec<Arc<Ask>>, release| {
        // Gaps that double reach into the middle of a start-up of any usual length.
        let after = |place: usize| Duration::from_millis(if staggered { (1 << (place % 8)) - 1 } else { 0 });
        let call = |(place, ask)| Call { after: after(place), ..lab.call(place % sessions, ask) };
        Step::Fire { calls: asks.into_iter().enumerate().map(call).collect(), release, closing: None }
    };
    let lists = fire(vec![Ask::list_tools(); asks.len().min(8)], Release::Barrier);
    let calls = fire(asks.to_vec(), Release::Barrier);
    let afterwards = fire(vec![Ask::list_tools(), Arc::clone(&asks[0])], Release::Serial);
    let openings =
        (0..sessions).map(|slot| crate::plan::Opening { id: -1 - slot as i64, ..lab.opening(slot) }).collect();
    match lists_first {
        true => vec![Step::Open(openings), lists, calls, afterwards],
        false => vec![Step::OpenInTurn(openings), calls, lists, afterwards],
    }
}

impl Reference {
    /// Starts a fresh process, calls it serially, and then sends it bursts, which it now meets warm.
    async fn extend(&mut self, run: &mut Run<'_>, lab: &mut Lab, asks: &[Arc<Ask>]) -> Result<(), Doubt> {
        run.restart(lab).await?;
        self.readings.resize_with(asks.len(), || None);
        // Alternate orders show which fields depend on a call's turn.
        let mut order: Vec<Arc<Ask>> = [Ask::list_tools()].into_iter().chain(asks.iter().cloned()).collect();
        if self.processes % 2 == 1 {
            order.reverse();
        }
        self.processes += 1;
        let serial = lab.alone(&order, crate::lab::Alone::OnShared).await;
        let first_call = serial.exchanges.iter().find(|exchange| !is_list(exchange));
        self.unready += u64::from(first_call.is_some_and(|call| call.success().is_none()));
        self.learn(lab, asks, &serial);
        for nth in 0..WARM_BURSTS {
            let plan = burst(lab, asks, Burst { lists_first: nth % 2 == 0, staggered: false });
            let round = lab.engine.run(plan).await;
            back_off(&round).await;
            self.learn(lab, asks, &round);
            self.warm.add(self.error(asks, &round).is_some());
        }
        Ok(())
    }

    fn learn(&mut self, lab: &Lab, asks: &[Arc<Ask>], round: &Round) {
        for exchange in &round.exchanges {
            self.lists.extend(names(exchange));
            let Some((index, reading)) = read(lab, asks, exchange) else { continue };
            match &self.readings[index] {
                Some(first) => self.unsteady.extend(differences(first, &reading).map(|key| (asks[index].probe, key))),
                None => self.readings[index] = Some(reading),
            }
        }
    }

    /// Disagreements with the references if there are any, else errors; and the first try that shows one.
    fn judge(&self, lab: &Lab, asks: &[Arc<Ask>], tries: &[Round]) -> (Contrast, Option<(usize, Symptom)>) {
        let tally = |found: Vec<Option<Symptom>>, control| {
            let suspect = Tally { hits: found.iter().flatten().count() as u64, trials: found.len() as u64 };
            (
                Contrast { suspect, control },
                found.into_iter().enumerate().find_map(|(index, found)| Some((index, found?))),
            )
        };
        let disagreements = tries.iter().map(|round| self.disagreement(lab, asks, round)).collect();
        match tally(disagreements, Tally { hits: 0, trials: self.processes }) {
            // A server that fails its first call even alone is only slow to get ready.
            (_, None) if 2 * self.unready < self.processes => {
                tally(tries.iter().map(|round| self.error(asks, round)).collect(), self.warm)
            }
            found => found,
        }
    }

    fn disagreement(&self, lab: &Lab, asks: &[Arc<Ask>], round: &Round) -> Option<Symptom> {
        round.exchanges.iter().enumerate().find_map(|(place, exchange)| {
            let symptom = |detail: String| Symptom::certain(Kind::ColdStart, Sign::Content, Some(place), detail);
            if let Some(listed) = names(exchange).filter(|listed| !self.lists.contains(listed)) {
                let distinct = listed.iter().collect::<HashSet<_>>().len();
                let usual =
                    self.lists.iter().next().filter(|_| self.lists.len() == 1 || distinct < listed.len())?.len();
                return Some(symptom(format!(
                    "got {} entries for {distinct} names, where a list asked for alone has {usual}",
                    listed.len()
                )));
            }
            let (index, reading) = read(lab, asks, exchange)?;
            let is_steady = |key: &Key| !self.unsteady.contains(&(asks[index].probe, *key));
            let key = differences(self.readings[index].as_ref()?, &reading).find(is_steady)?;
            Some(Symptom {
                key: Some(key),
                ..symptom("got another answer than it does alone on a fresh process".into())
            })
        })
    }

    fn error(&self, asks: &[Arc<Ask>], round: &Round) -> Option<Symptom> {
        let works_alone = |exchange: &Exchange| match asks.iter().position(|ask| Arc::ptr_eq(ask, &exchange.call.ask)) {
            Some(index) => self.readings[index].is_some(),
            None => !self.lists.is_empty(),
        };
        let is_excused = |exchange: &Exchange| matches!(exchange.reply.end, End::Refused(_) | End::Overloaded(_));
        let failed =
            round.exchanges.iter().position(|one| one.success().is_none() && !is_excused(one) && works_alone(one))?;
        Some(Symptom { sign: Sign::Error, ..Symptom::error(Kind::ColdStart, round, failed) })
    }
}

fn is_list(exchange: &Exchange) -> bool {
    exchange.call.ask.operation.method == Method::ListTools
}

fn names(exchange: &Exchange) -> Option<Vec<String>> {
    let tools = exchange.success().filter(|_| is_list(exchange))?["tools"].as_array()?;
    let mut names: Vec<String> = tools.iter().map(|tool| tool["name"].to_string()).collect();
    names.sort();
    Some(names)
}

fn read(lab: &Lab, asks: &[Arc<Ask>], exchange: &Exchange) -> Option<(usize, Reading)> {
    let index = asks.iter().position(|ask| Arc::ptr_eq(ask, &exchange.call.ask))?;
    exchange.success()?;
    Some((index, lab.oracle.read(exchange)?))
}

fn differences<'a>(a: &'a Reading, b: &'a Reading) -> impl Iterator<Item = Key> + 'a {
    a.fields
        .iter()
        .filter(|field| !b.has(field))
        .chain(b.fields.iter().filter(|field| !a.has(field)))
        .map(|field| field.key)
}
