//! Chooses each round's calls and schedule.

use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use tokio::time::Instant;

use super::coverage::Coverage;
use crate::diagnose::{Batch, Member, cast};
use crate::discover::ServerUnderTest;
use crate::engine::LAST_BYTE_PAUSE;
use crate::judge::Probe;
use crate::model::{Ids, Reach, Release, Reproduction, Request, Sessions};
use crate::protocol::Method;
use crate::scenario::Scenario;

/// Equal ids are what real clients send, and what most transport faults need; distinct ones give the contrast.
const CYCLE: [(Ids, Release); 9] = [
    (Ids::Equal, Release::Barrier),
    (Ids::Equal, Release::LastByte),
    (Ids::Distinct, Release::Barrier),
    (Ids::Equal, Release::Stagger),
    (Ids::Equal, Release::Barrier),
    (Ids::Distinct, Release::LastByte),
    (Ids::Equal, Release::Barrier),
    (Ids::Distinct, Release::Stagger),
    (Ids::Equal, Release::LastByte),
];
/// Schedules that pause may always take this long, before their share of the run starts to count.
const FREE_PAUSES: Duration = Duration::from_millis(60);

/// A tool is slow beside the quickest if it takes this long, and this many times as long.
const SLOW: (Duration, u32) = (Duration::from_millis(100), 8);
/// Rounds of only quick tools come first, so that a slow one does not delay their faults.
const QUICK_ROUNDS: usize = 9;

pub struct Planner<'a> {
    pub sessions: Sessions,
    /// The batch, or fewer where the server or the memory takes no more.
    pub callers: usize,
    scenario: &'a Scenario,
    /// The share of the run that may go on pauses; None to use every schedule equally often.
    pause_share: Option<f64>,
    planned: usize,
    started: Instant,
    paused: Duration,
    timing: SmallRng,
    /// The time planned for rounds with a slow tool.
    slow_time: Duration,
    /// Set once quick tools have shown a fault, whose rate slow ones would only delay.
    pub avoids_slow_tools: bool,
}

impl<'a> Planner<'a> {
    pub fn new(scenario: &'a Scenario, sessions: Sessions, seed: u64, callers: usize) -> Self {
        let is_long = scenario.rounds.is_some() || scenario.duration.is_some();
        let pause_share = scenario.gates.assure.is_none().then_some(if is_long { 0.02 } else { 0.3 });
        let timing = SmallRng::seed_from_u64(seed);
        Self {
            sessions,
            scenario,
            callers,
            pause_share,
            planned: 0,
            started: Instant::now(),
            paused: Duration::ZERO,
            timing,
            slow_time: Duration::ZERO,
            avoids_slow_tools: false,
        }
    }

    /// The schedules that make a difference in this layout. A pipe has no last byte to hold.
    pub fn schedules(&self, server: &ServerUnderTest) -> Vec<(Ids, Release)> {
        let mut schedules: Vec<_> = CYCLE.iter().map(|&schedule| self.fit(server, schedule)).collect();
        schedules.sort_unstable();
        schedules.dedup();
        self.scenario.replay.as_ref().map_or(schedules, |replay| vec![(replay.ids, replay.release)])
    }

    fn fit(&self, server: &ServerUnderTest, (ids, release): (Ids, Release)) -> (Ids, Release) {
        let ids = if self.sessions == Sessions::Shared { Ids::Distinct } else { ids };
        (ids, if server.is_stdio() && release == Release::LastByte { Release::Barrier } else { release })
    }

    pub fn next(&mut self, server: &mut ServerUnderTest, coverage: Option<&mut Coverage>) -> Batch {
        let turn = self.planned;
        self.planned += 1;
        server.next_round();
        if let Some(replay) = &self.scenario.replay {
            return self.repeat(server, replay, turn);
        }
        let (ids, release) = match self.pause_share {
            None => *self.schedules(server).iter().cycle().nth(turn % 36).expect("there is always a schedule"),
            Some(share) if self.paused > FREE_PAUSES + self.started.elapsed().mul_f64(share) => {
                self.fit(server, (CYCLE[turn % CYCLE.len()].0, Release::Barrier))
            }
            Some(_) => self.fit(server, CYCLE[turn % CYCLE.len()]),
        };
        let (slow_above, may_be_slow) = (slow_above(server), self.may_be_slow(turn));
        // A server that takes calls serially must still get through a round in time.
        let fits = |chosen: &[usize], probe: usize| {
            let latency = |probe: usize| server.probes()[probe].latency;
            let serial_time: Duration = chosen.iter().chain([&probe]).map(|&probe| latency(probe)).sum();
            let has_room = chosen.iter().all(|&other| latency(other) <= slow_above)
                || serial_time < self.scenario.timeout.mul_f64(0.7);
            latency(probe) <= slow_above || (may_be_slow && has_room)
        };
        let aimed = coverage
            .filter(|_| turn >= 2 && !turn.is_multiple_of(4))
            .map(|coverage| coverage.next(self.callers.min(16), fits))
            .unwrap_or_default();
        let mut members = self.members(server, turn, &aimed, slow_above);
        members.shuffle(&mut server.rng);
        let slowest = members
            .iter()
            .map(|member| server.probes()[member.request.probe].latency)
            .max()
            .filter(|&latency| latency > slow_above);
        self.slow_time += slowest.unwrap_or_default();
        match release {
            Release::LastByte => self.paused += LAST_BYTE_PAUSE + Duration::from_millis(1),
            Release::Stagger if slowest.is_some() => {
                // The slow calls go first, and the quick ones fall all through them.
                members.sort_by_key(|member| server.probes()[member.request.probe].latency <= slow_above);
                spread(&mut members, slowest.unwrap_or_default().mul_f64(0.8));
            }
            Release::Stagger => self.paused = self.stagger(server, &mut members) + self.paused,
            Release::Barrier | Release::Serial => {}
        }
        Batch { sessions: self.sessions, ids, release, members, idle: Some(self.scenario.batch) }
    }

    /// Spreads the calls over part of the quickest one's duration, so that they still overlap.
    fn stagger(&mut self, server: &ServerUnderTest, members: &mut [Member]) -> Duration {
        let quickest =
            members.iter().map(|member| server.probes()[member.request.probe].latency).min().unwrap_or_default();
        let span = quickest.mul_f64(self.timing.random_range(0.1..0.7)).max(Duration::from_millis(1));
        spread(members, span);
        span + Duration::from_millis(1)
    }

    fn may_be_slow(&self, turn: usize) -> bool {
        let quick_rounds = self.scenario.rounds.map_or(QUICK_ROUNDS, |rounds| QUICK_ROUNDS.min(rounds as usize / 3));
        turn >= quick_rounds && !self.avoids_slow_tools
    }

    /// The probes for a round that aims at no pair. Slow tools get a third of the time, and calls that miss or fail a
    /// quarter of the rounds.
    fn eligible(&self, server: &ServerUnderTest, turn: usize, slow_above: Duration) -> Vec<usize> {
        let has_time = self.may_be_slow(turn) && 3 * self.slow_time < self.started.elapsed();
        let only_real = turn / 2 % 4 != 3 && server.probes().iter().any(|probe| probe.reach == Reach::Real);
        let (slow, mut quick): (Vec<usize>, Vec<usize>) = (0..server.probes().len())
            .filter(|&probe| !only_real || server.probes()[probe].reach == Reach::Real)
            .partition(|&probe| server.probes()[probe].latency > slow_above);
        let is_affordable = |probe: &usize| {
            server.probes()[*probe].latency * (self.callers as u32) < self.scenario.timeout.mul_f64(0.7)
        };
        quick.extend(slow.into_iter().filter(|probe| has_time && is_affordable(probe)));
        quick
    }

    /// Rounds alternate between one tool and all of them, and between the pool and never-seen arguments,
    /// since a cache hides a race from arguments that it has seen.
    fn members(
        &mut self,
        server: &mut ServerUnderTest,
        turn: usize,
        aimed: &[usize],
        slow_above: Duration,
    ) -> Vec<Member> {
        let mut order = self.eligible(server, turn, slow_above);
        order.retain(|&probe| aimed.is_empty() || server.probes()[probe].latency <= slow_above);
        let count = order.len();
        // Counted among the rounds that have the same probes to choose from, so that each gets its turn.
        let nth = if turn / 2 % 4 == 3 { count - 1 - turn / 8 % count } else { turn / 2 - turn / 8 };
        let focus = (turn % 2 == 1 && aimed.is_empty()).then(|| order[nth % count]);
        order.shuffle(&mut server.rng);
        // With many tools, one of each would seldom let two calls of the same tool meet.
        let callers = self.callers / server.identities;
        let calls_of_each = if turn % 4 == 2 && callers >= 4 && 2 * count > callers { 2 } else { 1 };
        let never_seen = server.rng.random_range(0..5);
        // Identities that ask the same new question show a cache that ignores who asks.
        let twins = server.identities > 1 && aimed.is_empty() && server.rng.random_bool(0.35);
        let mut unused: Vec<Vec<Arc<Request>>> = Vec::with_capacity(server.probes().len());
        for probe in 0..server.probes().len() {
            unused.push(server.probes()[probe].profile.pool.iter().map(|entry| Arc::clone(&entry.request)).collect());
            unused[probe].shuffle(&mut server.rng);
        }
        let mut members: Vec<Member> = Vec::with_capacity(self.callers);
        for caller in 0..self.callers {
            let identity = caller % server.identities;
            // Callers of different identities go through the probes in step, so that they meet in the same tool.
            let step = caller / server.identities / calls_of_each;
            let in_order = || order.iter().copied().cycle().skip(step % count).take(count);
            let oracle = Arc::clone(server.oracle());
            let usable = |probe: &usize| {
                oracle.probes[*probe].profile.pool.iter().any(|entry| entry.request.identity == identity)
            };
            let focused =
                |probe: &usize| focus.is_some_and(|focus| oracle.probes[*probe].is_same_tool(&oracle.probes[focus]));
            let draw = |index: usize| {
                let probe = &oracle.probes[index];
                let echoes = probe.profile.echoes();
                let has_pooled = unused[index].iter().rposition(|request| request.identity == identity);
                let prefers_new = twins || never_seen < if echoes { 3 } else { 1 } || (echoes && has_pooled.is_none());
                match members.last().filter(|last| {
                    twins && identity > 0 && last.request.pooled.is_none() && usable(&last.request.probe)
                }) {
                    Some(last) => Some(Arc::new(Request { identity, ..Request::clone(&last.request) })),
                    None if (probe.renewable && prefers_new) || !probe.repeatable => {
                        Some(Arc::new(server.fresh(index, identity)))
                    }
                    None => has_pooled.map(|place| unused[index].swap_remove(place)),
                }
            };
            // A tool with one input meets itself on that, which can still show errors and hangs.
            let wanted = aimed.get(caller).copied().or(focus.filter(|_| step == 1)).filter(usable);
            let drawn = match wanted {
                Some(wanted) => (0..oracle.probes.len())
                    .filter(|probe| {
                        *probe == wanted
                            || (oracle.probes[*probe].is_same_tool(&oracle.probes[wanted])
                                && oracle.probes[*probe].reach == oracle.probes[wanted].reach)
                    })
                    .filter(usable)
                    .find_map(draw),
                None => in_order().filter(focused).chain(in_order()).filter(usable).find_map(draw),
            };
            // With every distinct call already in the round, some are repeated.
            let request = drawn.unwrap_or_else(|| {
                server.judgeable(wanted.or(in_order().find(usable)).unwrap_or(0), identity, step / count)
            });
            members.push(Member { caller, request, after: Duration::ZERO });
        }
        members
    }

    /// The reproduction's round.
    fn repeat(&self, server: &mut ServerUnderTest, replay: &Reproduction, turn: usize) -> Batch {
        let mut members: Vec<Member> = Vec::new();
        for (place, call) in replay.calls.iter().enumerate() {
            let probe = cast(call, server.oracle()).unwrap_or(0);
            let identity = self
                .scenario
                .identities
                .iter()
                .position(|known| Some(&known.name) == call.identity.as_ref())
                .unwrap_or(0);
            let caller = call.session.saturating_sub(1).min(replay.calls.len() - 1);
            let pool = server.probes()[probe].profile.pool.iter().filter(|entry| entry.request.identity == identity);
            let pooled = pool
                .cycle()
                .nth(turn % 64 + place)
                .filter(|_| !call.never_seen)
                .map(|entry| Arc::clone(&entry.request));
            let twin = members.last().filter(|last| {
                call.never_seen
                    && last.request.probe == probe
                    && last.request.identity != identity
                    && turn.is_multiple_of(2)
            });
            let request = match (pooled, twin) {
                (Some(pooled), _) => pooled,
                (None, Some(twin)) => Arc::new(Request { identity, ..Request::clone(&twin.request) }),
                (None, None) => Arc::new(server.fresh(probe, identity)),
            };
            let after = Duration::try_from_secs_f64(call.after_ms / 1e3).unwrap_or_default().min(server.info().timeout);
            members.push(Member { caller, request, after });
        }
        Batch { sessions: self.sessions, ids: replay.ids, release: replay.release, idle: Some(members.len()), members }
    }
}

/// The latency above which a tool would hold up the others.
pub fn slow_above(server: &ServerUnderTest) -> Duration {
    let is_real_tool = |probe: &&Probe| probe.reach == Reach::Real && probe.operation.method == Method::CallTool;
    let quickest = server.probes().iter().filter(is_real_tool).map(|probe| probe.latency).min();
    quickest.map_or(Duration::MAX, |quickest| SLOW.0.max(quickest * SLOW.1))
}

fn spread(members: &mut [Member], span: Duration) {
    let gaps = members.len().max(2) as u32 - 1;
    members.iter_mut().zip(0..).for_each(|(member, place)| member.after = span * place / gaps);
}
