//! Runs plans and records what happens. It judges nothing.

use std::sync::Arc;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, OptionFuture, join_all, ready};
use tokio::time::sleep;

use crate::history::{End, Exchange, Round};
use crate::plan::{Call, Opening, Plan, Slot, Step};
use crate::vocabulary::Release;
use crate::wire::{Endpoint, Prepared, Session};

/// Long enough for a server to read every held request and park on its last byte.
pub const LAST_BYTE_PAUSE: Duration = Duration::from_millis(5);
/// More handshakes at once would only measure the server's queue.
const OPENED_AT_ONCE: usize = 32;

pub struct Engine {
    pub endpoint: Arc<Endpoint>,
    /// The total deadline of one call.
    pub patience: Duration,
    slots: Vec<Held>,
}

#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    Open(Arc<Session>),
    /// The session could not be opened; each call meant for it ends the same way.
    Failed(End),
}

impl Engine {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { patience: endpoint.wire.timeout, endpoint, slots: Vec::new() }
    }

    pub fn session(&self, slot: Slot) -> Result<&Arc<Session>, End> {
        match self.slots.get(slot) {
            Some(Held::Open(session)) => Ok(session),
            Some(Held::Failed(end)) => Err(end.clone()),
            _ => Err(End::Left),
        }
    }

    pub async fn run(&mut self, plan: Plan) -> Round {
        let mut round = Round::default();
        for step in plan {
            match step {
                Step::Open(openings) => self.open(openings, OPENED_AT_ONCE, &mut round).await,
                Step::OpenInTurn(openings) => self.open(openings, 1, &mut round).await,
                Step::Borrow { from, to } => {
                    *self.slot(to.slot) =
                        self.session(from).map_or_else(Held::Failed, |own| Held::Open(own.borrow(to)));
                }
                Step::Fire { calls, release: Release::Serial, .. } => {
                    for call in calls {
                        self.fire(vec![call], Release::Serial, None, &mut round).await;
                    }
                }
                Step::Fire { calls, release, closing } => self.fire(calls, release, closing, &mut round).await,
                Step::Close(slots) => self.close(&slots, &mut round).await,
            }
        }
        for (slot, held) in self.slots.iter().enumerate() {
            if let Held::Open(session) = held {
                session.take_overheard(slot, &mut round.overheard);
            }
        }
        round
    }

    /// Closes every session from slot `first` on.
    pub async fn close_from(&mut self, first: Slot) {
        let slots: Vec<Slot> = (first..self.slots.len()).collect();
        self.close(&slots, &mut Round::default()).await;
        self.slots.truncate(first);
    }

    fn slot(&mut self, slot: Slot) -> &mut Held {
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, Held::default);
        }
        &mut self.slots[slot]
    }

    async fn open(&mut self, mut openings: Vec<Opening>, at_once: usize, round: &mut Round) {
        openings.retain(|wanted| {
            let fits = |had: Opening| (had.identity, had.replica) == (wanted.identity, wanted.replica);
            !self.session(wanted.slot).is_ok_and(|session| fits(session.opening) && session.is_usable())
        });
        if openings.is_empty() {
            return;
        }
        self.close(&openings.iter().map(|opening| opening.slot).collect::<Vec<_>>(), round).await;
        let overheard = Mutex::new(&mut round.overheard);
        // After one handshake has hung, waiting out each of the others would add nothing but time.
        let mut hung = None;
        for group in openings.chunks(at_once) {
            let opened = join_all(group.iter().map(|&opening| {
                let (overheard, hung, endpoint, patience) = (&overheard, hung.clone(), &self.endpoint, self.patience);
                let keep = move |failed: &Session| failed.take_overheard(opening.slot, &mut overheard.lock().unwrap());
                async move {
                    hung.map_or(Ok(()), Err)?;
                    Session::open(endpoint, opening, patience, keep).await
                }
            }));
            for (opening, opened) in group.iter().zip(opened.await) {
                hung = hung.or(opened.as_ref().err().filter(|end| matches!(end, End::TimedOut(_))).cloned());
                *self.slot(opening.slot) = opened.map_or_else(Held::Failed, Held::Open);
            }
        }
    }

    async fn close(&mut self, slots: &[Slot], round: &mut Round) {
        let mut closing = Vec::new();
        for &slot in slots {
            if let Held::Open(session) = std::mem::take(self.slot(slot)) {
                session.take_overheard(slot, &mut round.overheard);
                closing.push(session);
            }
        }
        join_all(closing.iter().map(|session| session.close())).await;
        round.left_open += closing.iter().filter(|session| !session.was_ended_by_server()).count();
    }

    // All calls are driven from one task, so that they go out back to back and in the planned order.
    async fn fire(&mut self, calls: Vec<Call>, release: Release, closing: Option<(Slot, Duration)>, round: &mut Round) {
        let (hold, patience) = (release == Release::LastByte, self.patience);
        let prepared = join_mostly_ready(calls.into_iter().map(|call| {
            let session = self.session(call.slot).cloned();
            Box::pin(async move {
                match session {
                    Ok(session) => Ok(session.prepare(call, hold, patience).await),
                    Err(end) => Err((call, end)),
                }
            })
        }));
        let prepared: Vec<Result<Prepared, _>> = prepared.await;
        if hold {
            sleep(LAST_BYTE_PAUSE).await;
        }
        // Boxed, since joining moves each future several times, and these are large.
        let calls = join_all(prepared.into_iter().map(|prepared| match prepared {
            Ok(prepared) => Either::Left(Box::pin(prepared.fire(patience))),
            Err((call, end)) => Either::Right(Box::pin(ready(Exchange::unsent(call, end, Instant::now())))),
        }));
        let closed = closing.and_then(|(slot, after)| Some((self.session(slot).ok()?, after)));
        let closed = OptionFuture::from(closed.map(|(session, after)| async move {
            sleep(after).await;
            session.close().await;
        }));
        round.exchanges.extend(tokio::join!(biased; calls, closed).0);
    }
}

/// Like `join_all`, but cheaper for futures that need not wait, as on warm connections.
async fn join_mostly_ready<F: Future + Unpin>(futures: impl Iterator<Item = F>) -> Vec<F::Output> {
    let (mut outputs, mut waiting) = (Vec::with_capacity(futures.size_hint().0), Vec::new());
    for mut future in futures {
        let output = (&mut future).now_or_never();
        waiting.extend(output.is_none().then_some(future));
        outputs.push(output);
    }
    let mut waited = join_all(waiting).await.into_iter();
    outputs.into_iter().filter_map(|output| output.or_else(|| waited.next())).collect()
}
