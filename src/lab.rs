//! A server in one protocol era, with what is known of it and the means to make calls for it.

use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;

use crate::engine::Engine;
use crate::history::{End, Round};
use crate::judge::{Oracle, Probe};
use crate::marker::Marker;
use crate::plan::{Ask, Call, Opening, Slot, Step};
use crate::process::descriptor_limit;
use crate::report::Doubt;
use crate::vocabulary::Transport;
use crate::wire::Endpoint;

/// The longest that one refusal can make a run wait.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const REFUSALS_OF_ONE_CALL: usize = 6;

pub struct Lab {
    pub engine: Engine,
    pub oracle: Arc<Oracle>,
    /// The source of all generated input. Choices that depend on timing use another.
    pub rng: SmallRng,
    pub identities: usize,
    /// The replicas on which calls work.
    pub replicas: Vec<usize>,
    /// How long the server takes over a request that needs no work.
    pub baseline: Duration,
    /// Why no pass can be earned, if no tool's answers can be told apart. Faults can still be found.
    pub blind: Option<Doubt>,
    last_id: i64,
    marker_round: u64,
    marker_call: usize,
}

/// Which session a call made alone uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Alone {
    /// Its identity's shared session, which stays open.
    OnShared,
    /// A new one in this slot, closed afterwards. On stdio that would be another process, so the shared one is used.
    OnNew(Slot),
}

impl Lab {
    pub fn new(endpoint: Arc<Endpoint>, identities: usize, seed: u64) -> Self {
        let (revision, modern) = (endpoint.revision, endpoint.revision.is_modern());
        let has_sessions = endpoint.has_sessions;
        Self {
            oracle: Arc::new(Oracle { markers: endpoint.wire.markers, revision, has_sessions, probes: Vec::new() }),
            engine: Engine::new(endpoint),
            rng: SmallRng::seed_from_u64(seed.wrapping_add(modern.into())),
            identities: identities.max(1),
            replicas: vec![0],
            baseline: Duration::ZERO,
            blind: None,
            last_id: 0,
            // Each era has its own half of the markers, so that its arguments are new to the server too.
            marker_round: if modern { 30_000_000 } else { 0 },
            marker_call: 0,
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.engine.endpoint
    }

    pub fn is_stdio(&self) -> bool {
        self.endpoint().transport == Transport::Stdio
    }

    pub fn probes(&self) -> &[Probe] {
        &self.oracle.probes
    }

    pub fn probes_mut(&mut self) -> &mut Vec<Probe> {
        &mut Arc::make_mut(&mut self.oracle).probes
    }

    /// The probe that waits longest, which leaves the most time for something to happen meanwhile.
    pub fn slowest_probe(&self) -> usize {
        (0..self.probes().len()).max_by_key(|&probe| self.probes()[probe].latency).unwrap_or(0)
    }

    pub fn slowest_latency(&self) -> Duration {
        self.probes().iter().map(|probe| probe.latency).max().unwrap_or_default()
    }

    /// A deadline for calls that are expected to hang, once that has been shown or can only be a warning.
    pub fn short_patience(&self, calls: usize) -> Duration {
        (Duration::from_millis(120) + self.slowest_latency() * (calls as u32 + 2)).min(self.endpoint().wire.timeout)
    }

    /// A request id that no session has used.
    pub fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn next_round(&mut self) {
        (self.marker_round, self.marker_call) = (self.marker_round + 1, 0);
    }

    pub fn next_marker(&mut self) -> Marker {
        if self.marker_call == 40_000 {
            self.next_round();
        }
        self.marker_call += 1;
        Marker::new(self.marker_round, self.marker_call)
    }

    /// A call with a new marker, and new arguments if the probe has any.
    pub fn fresh(&mut self, probe: usize, identity: usize) -> Ask {
        let marker = self.next_marker();
        self.oracle.probes[probe].ask(probe, identity, (self.oracle.markers, marker), &mut self.rng)
    }

    /// The `nth` call of a probe whose answer can be judged: a new one if it will echo, else one from the pool.
    pub fn judgeable(&mut self, probe: usize, identity: usize, nth: usize) -> Arc<Ask> {
        let Probe { profile, renewable, repeatable, .. } = &self.oracle.probes[probe];
        let pool = profile.pool.iter().filter(|entry| entry.ask.identity == identity);
        match pool.cycle().nth(nth).filter(|_| *repeatable && !(*renewable && profile.echoes())) {
            Some(entry) => Arc::clone(&entry.ask),
            None => Arc::new(self.fresh(probe, identity)),
        }
    }

    /// The same call once more or, if its arguments were never seen before, another like it.
    pub fn again(&mut self, ask: &Arc<Ask>) -> Arc<Ask> {
        match ask.pooled.filter(|_| self.probes()[ask.probe].repeatable) {
            Some(_) => Arc::clone(ask),
            None => Arc::new(self.fresh(ask.probe, ask.identity)),
        }
    }

    /// A session for the first identity. Sessions are spread over the replicas.
    pub fn opening(&self, slot: Slot) -> Opening {
        Opening { slot, replica: self.replicas[slot % self.replicas.len()], ..Opening::default() }
    }

    /// A session for this identity.
    pub fn opening_as(&self, slot: Slot, identity: usize) -> Opening {
        let replica = self.replicas[slot / self.identities % self.replicas.len()];
        Opening { identity, replica, ..self.opening(slot) }
    }

    pub fn call(&mut self, slot: Slot, ask: Arc<Ask>) -> Call {
        Call::new(slot, self.next_id(), ask)
    }

    /// Makes each call with no other about, one identity's session at a time, waiting out refusals.
    /// The exchanges are in the order of `asks`.
    pub async fn alone(&mut self, asks: &[Arc<Ask>], place: Alone) -> Round {
        let place = if self.is_stdio() { Alone::OnShared } else { place };
        let (mut all, mut exchanges) = (Round::default(), Vec::new());
        for identity in 0..self.identities {
            let slot = if let Alone::OnNew(slot) = place { slot } else { identity };
            for (index, ask) in asks.iter().enumerate().filter(|(_, ask)| ask.identity == identity) {
                let mut round = self.one(self.opening_as(slot, identity), ask).await;
                all.overheard.append(&mut round.overheard);
                exchanges.extend(round.exchanges.pop().map(|exchange| (index, exchange)));
            }
            if place != Alone::OnShared {
                self.engine.run(vec![Step::Close(vec![slot])]).await;
            }
        }
        exchanges.sort_by_key(|(index, _)| *index);
        all.exchanges = exchanges.into_iter().map(|(_, exchange)| exchange).collect();
        all
    }

    /// One call, on a session that is opened if it is not, and left open.
    pub async fn one(&mut self, opening: Opening, ask: &Arc<Ask>) -> Round {
        let mut tries = 0;
        loop {
            let call = self.call(opening.slot, Arc::clone(ask));
            let round = self.engine.run(vec![Step::Open(vec![opening]), Step::fire(vec![call])]).await;
            tries += 1;
            if tries == REFUSALS_OF_ONE_CALL || !back_off(&round).await {
                return round;
            }
        }
    }

    /// Opens a session outside any round, waiting out refusals.
    pub async fn open(&mut self, opening: Opening) -> Result<Round, End> {
        for _ in 1..REFUSALS_OF_ONE_CALL {
            let round = self.engine.run(vec![Step::Open(vec![opening])]).await;
            match self.engine.session(opening.slot) {
                Ok(_) => return Ok(round),
                Err(End::Refused(wait)) => {
                    tokio::time::sleep(wait.unwrap_or(Duration::from_millis(500)).min(LONGEST_BACKOFF)).await
                }
                Err(end) => return Err(end),
            }
        }
        Err(End::Refused(None))
    }

    /// Closes every session, but for the stdio process that was calibrated.
    pub async fn rest(&mut self) {
        self.engine.close_from(self.is_stdio().into()).await;
        self.engine.patience = self.endpoint().wire.timeout;
    }
}

/// Waits as long as a refusal in this round asked. False if there was none.
pub async fn back_off(round: &Round) -> bool {
    let Some(wait) = round.refusal() else { return false };
    tokio::time::sleep(wait.min(LONGEST_BACKOFF)).await;
    true
}

pub fn overloaded(what: &str) -> Doubt {
    let limit = descriptor_limit().map_or(String::new(), |limit| format!(" from {limit}"));
    Doubt::new(what, format!("raise the limit on open files{limit} (ulimit -n), or lower --batch"))
}
