//! What became of an answer that reached the wrong caller, which tells a shared variable from a shared connection.

use crate::judge::{Judgement, Sign};
use crate::model::{Exchange, Round, UnsolicitedMessage};
use crate::protocol::is_response;

/// Crossed rounds, by their pattern.
#[derive(Clone, Copy, Default)]
pub struct Fates {
    /// One answer reached several callers, as a variable's last value does.
    pub copied: u64,
    /// Each answer reached one caller, as replies read in turn from one connection do.
    pub swapped: u64,
    /// Such as an owner that was left with nothing.
    pub other: u64,
    /// Rounds in which a reply reached its caller, and also a session that was not waiting for it.
    pub broadcast: u64,
}

impl Fates {
    pub fn count(&mut self, round: &Round, judgement: &Judgement) {
        let reached_its_caller = |heard: &UnsolicitedMessage| {
            let is_it = |one: &Exchange| {
                one.session != heard.session
                    && one.response().is_some_and(|answer| heard.frame.content.as_ref() == Ok(&*answer))
            };
            heard.frame.content.as_ref().is_ok_and(is_response) && round.exchanges.iter().any(is_it)
        };
        self.broadcast += u64::from(round.unsolicited.iter().any(reached_its_caller));
        let crossings = judgement.symptoms.iter().filter(|one| one.kind.is_crossing() && one.sign == Sign::Content);
        let pairs: Vec<(usize, usize)> = crossings
            .filter(|one| one.names_its_victim(round))
            .filter_map(|one| one.victim.zip(one.owner))
            .take(100)
            .collect();
        if pairs.is_empty() {
            return;
        }
        let is_wronged =
            |call| judgement.errors.contains(&call) || judgement.symptoms.iter().any(|one| one.victim == Some(call));
        let is_copied = |&(_, owner): &(usize, usize)| {
            !is_wronged(owner) || pairs.iter().filter(|pair| pair.1 == owner).count() > 1
        };
        if pairs.iter().any(is_copied) {
            self.copied += 1;
        } else if pairs.iter().all(|(_, owner)| pairs.iter().any(|(victim, _)| victim == owner)) {
            self.swapped += 1;
        } else {
            self.other += 1;
        }
    }

    pub fn all(self) -> u64 {
        self.copied + self.swapped + self.other
    }

    pub fn is_mostly(self, rounds: u64) -> bool {
        3 * rounds > 2 * self.all()
    }
}
