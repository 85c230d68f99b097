//! Makes a tool's calls alone, several times over several sessions, to learn what its answers look like.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;

use crate::history::{End, Exchange, Round};
use crate::judge::{Labels, Profile, Reading, Role, Sampled};
use crate::lab::{Alone, Lab};
use crate::limits::KEPT_MESSAGES;
use crate::plan::Ask;
use crate::run::Run;
use crate::vocabulary::Sessions;

const POOL: usize = 8;
const PASSES: usize = 3;
const DRAWS: usize = 40;
/// Calls that try a tool before its pool is made. The first may be slow or fail only because it is the first.
const PILOT_CALLS: usize = 3;

pub enum Unusable {
    Slow(Duration),
    /// Every call ended like this one.
    Fails(End, Option<String>),
}

/// How to calibrate.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub patience: Duration,
    /// Fewer calls for each tool, where there are many tools.
    pub sparing: bool,
    /// Use a new stdio process for each pass, since rounds will compare answers across processes.
    pub across_processes: bool,
}

impl Sampling {
    pub fn new(run: &Run<'_>, lab: &Lab, patience: Duration) -> Self {
        let across_processes = lab.is_stdio() && run.scenario.sessions.iter().any(|&layout| layout != Sessions::Shared);
        Self { patience, sparing: false, across_processes }
    }
}

/// Calibrates the probes in this range, which are all of one tool. Returns the rounds that it made.
pub async fn sample(lab: &mut Lab, probes: Range<usize>, how: Sampling) -> Result<Vec<Round>, Unusable> {
    let latency = pilot(lab, probes.start, how.patience).await?;
    let is_slow = latency > Duration::from_millis(120);
    let size = if (is_slow || how.sparing) && lab.identities == 1 { POOL / 2 } else { POOL };
    let mut asks = Vec::new();
    for probe in probes.clone() {
        let start = asks.len();
        for identity in 0..lab.identities {
            asks.extend(draw(lab, probe, identity, size));
        }
        asks[start..].iter_mut().enumerate().for_each(|(place, ask)| ask.pooled = Some(place));
    }
    let mut rounds = passes(lab, asks.iter().cloned().map(Arc::new).collect(), how).await;
    learn(lab, probes.clone(), &rounds)?;
    // Each identity had arguments of its own, so that a cache which ignores identities could not level them.
    // If no field names the identity, the same arguments show whether the answers depend on it at all.
    if lab.identities > 1 && !lab.probes()[probes.start].profile.has_role(Role::Identity) {
        let firsts = asks.iter().filter(|ask| ask.identity == 0).take(POOL / 2);
        let mirrors = firsts.flat_map(|ask| (1..lab.identities).map(|identity| Ask { identity, ..ask.clone() }));
        let mirrors =
            mirrors.filter(|mirror| !asks.iter().any(|ask| ask.same_question(mirror))).map(Arc::new).collect();
        rounds.extend(passes(lab, mirrors, how).await);
        learn(lab, probes, &rounds)?;
    }
    Ok(rounds)
}

/// Learns a tool's answers anew, with the same calls, after they have all moved.
pub async fn sample_again(lab: &mut Lab, probe: usize, place: Alone) {
    let drifted = &lab.probes()[probe];
    let of_tool =
        |other: &usize| lab.probes()[*other].is_same_tool(drifted) && lab.probes()[*other].is_extra == drifted.is_extra;
    let probes: Vec<usize> = (0..lab.probes().len()).filter(of_tool).collect();
    let asks = probes.iter().flat_map(|&probe| &lab.probes()[probe].profile.pool).map(|entry| Arc::clone(&entry.ask));
    let (asks, mut rounds): (Vec<_>, _) = (asks.collect(), Vec::new());
    for _ in 0..PASSES {
        rounds.push(lab.alone(&asks, place).await);
    }
    // If it fails now the old profile stays, and the rounds' errors say so.
    let _ = learn(lab, probes[0]..probes[0] + probes.len(), &rounds);
}

async fn pilot(lab: &mut Lab, probe: usize, patience: Duration) -> Result<Duration, Unusable> {
    let mut outcome = Err(Unusable::Slow(patience));
    let is_only_screening = patience < lab.endpoint().wire.timeout;
    lab.engine.patience = patience;
    for attempt in 0..PILOT_CALLS {
        let ask = Arc::new(lab.fresh(probe, attempt % lab.identities));
        let round = lab.alone(&[ask], Alone::OnNew(0)).await;
        let exchange = &round.exchanges[0];
        outcome = match &exchange.reply.end {
            _ if is_usable(lab, exchange) => Ok(exchange.latency()),
            End::TimedOut(_) if round.overheard.len() >= KEPT_MESSAGES => {
                let flood = format!("the server sent over {KEPT_MESSAGES} other messages in place of an answer");
                Err(Unusable::Fails(End::OverLimit(flood), None))
            }
            End::TimedOut(_) if garbled(&round).is_none() => Err(Unusable::Slow(patience)),
            end => Err(Unusable::Fails(end.clone(), garbled(&round))),
        };
        let hung = matches!(exchange.reply.end, End::TimedOut(_)) && (attempt > 0 || !is_only_screening);
        if outcome.is_ok() || hung || matches!(exchange.reply.end, End::OverLimit(_)) {
            break;
        }
    }
    lab.engine.patience = lab.endpoint().wire.timeout;
    outcome
}

fn garbled(round: &Round) -> Option<String> {
    let own = round.exchanges.iter().flat_map(|exchange| &exchange.reply.side.kept);
    let mut frames = own.chain(round.overheard.iter().map(|heard| &heard.frame));
    frames.find_map(|frame| frame.content.as_ref().err().filter(|text| text.contains('{')).cloned())
}

fn is_usable(lab: &Lab, exchange: &Exchange) -> bool {
    match exchange.reply.end {
        End::Answered(_) => exchange.success().is_some() != lab.oracle.probe_of(exchange).only_errors,
        _ => false,
    }
}

/// Up to `size` calls with different arguments. Also finds out whether the probe has more where those came from.
fn draw(lab: &mut Lab, probe: usize, identity: usize, size: usize) -> Vec<Ask> {
    let mut asks: Vec<Ask> = Vec::new();
    for _ in 0..DRAWS {
        let ask = lab.fresh(probe, identity);
        if !asks.iter().any(|earlier| earlier.same_question(&ask)) {
            asks.push(ask);
        }
    }
    lab.probes_mut()[probe].renewable = asks.len() >= DRAWS * 9 / 10;
    asks.truncate(size);
    asks
}

async fn passes(lab: &mut Lab, mut asks: Vec<Arc<Ask>>, how: Sampling) -> Vec<Round> {
    // A lone call is made several times on each session, so that a counter within the session shows.
    if asks.len() == 1 {
        asks.push(Arc::clone(&asks[0]));
    }
    let mut rounds = Vec::new();
    for _ in 0..PASSES {
        asks.shuffle(&mut lab.rng);
        if how.across_processes {
            lab.engine.close_from(0).await;
        }
        let mut round = Round::default();
        // In pieces, so that a server which stops answering costs one deadline and not one for each call.
        for identity in 0..lab.identities {
            for ask in asks.iter().filter(|ask| ask.identity == identity) {
                let mut one = lab.one(lab.opening_as(0, identity), ask).await;
                let hung = matches!(one.exchanges[0].reply.end, End::TimedOut(_) | End::OverLimit(_));
                round.exchanges.append(&mut one.exchanges);
                round.overheard.append(&mut one.overheard);
                if hung {
                    lab.rest().await;
                    rounds.push(round);
                    return rounds;
                }
            }
            lab.rest().await;
        }
        rounds.push(round);
    }
    rounds
}

fn learn(lab: &mut Lab, probes: Range<usize>, rounds: &[Round]) -> Result<(), Unusable> {
    let exchanges = || rounds.iter().flat_map(|round| &round.exchanges);
    let (mut labels, mut all, mut facts) = (Labels::default(), Vec::new(), Vec::new());
    for probe in probes.clone() {
        let (mut sampled, mut latencies): (Vec<Sampled>, _) = (Vec::new(), Vec::new());
        for exchange in exchanges().filter(|exchange| exchange.call.ask.probe == probe && is_usable(lab, exchange)) {
            let (ask, End::Answered(response)) = (&exchange.call.ask, &exchange.reply.end) else { continue };
            let reading = Reading::of(response, lab.oracle.markers, ask.marker, Some(&mut labels));
            latencies.push(exchange.latency());
            match sampled.iter_mut().find(|one| Arc::ptr_eq(&one.ask, ask)) {
                Some(one) => one.readings.push(reading),
                None => sampled.push(Sampled {
                    ask: Arc::clone(ask),
                    readings: vec![reading],
                    shown: exchange.reply.end.describe(),
                }),
            }
        }
        let repeatable = sampled.iter().any(|one| one.readings.len() > 1);
        sampled.retain(|one| one.readings.len() > 1 || !repeatable);
        sampled.sort_by_key(|one| one.ask.pooled);
        latencies.sort_unstable();
        let Some(&median) = latencies.get(latencies.len() / 2) else {
            let failed = exchanges().rfind(|exchange| exchange.call.ask.probe == probe).or(exchanges().next_back());
            return Err(Unusable::Fails(failed.map_or(End::Empty, |exchange| exchange.reply.end.clone()), None));
        };
        all.push(sampled);
        facts.push((median, repeatable));
    }
    let of_tool = &lab.probes()[probes.clone()];
    let profiles = Profile::learn(all, &labels, lab.identities, |path| of_tool.iter().any(|probe| probe.ignores(path)));
    for ((probe, profile), facts) in lab.probes_mut()[probes].iter_mut().zip(profiles).zip(facts) {
        (probe.profile, (probe.latency, probe.repeatable)) = (profile, facts);
    }
    Ok(())
}
