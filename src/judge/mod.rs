//! Judges a round's history. Nothing here has a clock, randomness or I/O.

mod attribute;
mod confirm;
mod delivery;
mod expectation;
mod fields;
mod probe;
mod profile;
#[cfg(test)]
mod tests;

pub use confirm::{Repeat, Ruling, confirm};
pub use fields::{Field, Key, Labels, Reading};
pub use probe::{Probe, Source, pointer_in};
pub use profile::{Profile, Role, Sampled};

use crate::model::{
    Exchange, InconclusiveReason, Kind, Markers, Outcome, Reach, ReasonKind, Round, sounds_like_a_refusal,
};
use crate::protocol::{Problem, Revision};

/// All that is known about what a server should answer.
#[derive(Clone)]
pub struct Oracle {
    pub markers: Markers,
    pub revision: Revision,
    /// Whether the server can know that two requests come from one client.
    pub has_sessions: bool,
    pub probes: Vec<Probe>,
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub symptoms: Vec<Symptom>,
    /// Calls that ended in an error, which means something only beside their rate alone.
    pub errors: Vec<usize>,
    /// Calls whose answer could be told from a peer's, or that showed a fault.
    pub judged: u64,
    /// Those of them that got a real answer.
    pub answered: Vec<usize>,
    pub refused: u64,
    /// Why some calls prove nothing either way.
    pub reasons: Vec<InconclusiveReason>,
    pub notes: Vec<String>,
}

/// Something wrong with one call or one message.
#[derive(Clone, Debug)]
pub struct Symptom {
    pub kind: Kind,
    pub sign: Sign,
    pub proof: Proof,
    /// The call that was wronged, and the one whose answer or message it got: indexes into the round.
    pub victim: Option<usize>,
    pub owner: Option<usize>,
    /// The field that gave it away.
    pub key: Option<Key>,
    pub detail: String,
}

/// A round that went wrong, and how.
pub struct FailedRound {
    pub round: Round,
    pub symptom: Symptom,
}

/// How a symptom showed, which diagnosis goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    /// A response with the right id and the wrong content.
    Content,
    /// The same, and the call gets that content again alone.
    Cached,
    /// A response with an id that the caller did not send.
    ForeignId,
    /// A response on the stream that must carry none.
    ResponseOnGet,
    Progress,
    Log,
    ServerRequest,
    Subscription,
    Replay,
    Repeat,
    Hang,
    EmptyStream,
    Garbled,
    Schema,
    Error,
    SessionGone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    /// Nothing but a fault explains it.
    Certain,
    /// A match too long for chance. It stands once the call, made alone again, gives its old answer.
    Strong,
    /// It stands once it shows clearly more often than in calls made alone.
    Weak,
}

impl Symptom {
    pub fn certain(kind: Kind, sign: Sign, victim: Option<usize>, detail: impl Into<String>) -> Self {
        Self { kind, sign, proof: Proof::Certain, victim, owner: None, key: None, detail: detail.into() }
    }

    pub fn from(self, owner: Option<usize>) -> Self {
        Self { owner, ..self }
    }

    pub fn error(kind: Kind, round: &Round, index: usize) -> Self {
        let outcome = &round.exchanges[index].reply.outcome;
        let sign = if matches!(outcome, Outcome::Status(404, _)) { Sign::SessionGone } else { Sign::Error };
        Self { proof: Proof::Weak, ..Self::certain(kind, sign, Some(index), format!("failed: {}", outcome.describe())) }
    }
}

impl Judgement {
    pub fn is_clean(&self) -> bool {
        self.symptoms.is_empty() && self.errors.is_empty() && self.refused == 0 && self.judged > 0
    }

    pub fn certain(&self) -> impl Iterator<Item = &Symptom> {
        self.symptoms.iter().filter(|symptom| symptom.proof == Proof::Certain)
    }
}

impl Oracle {
    /// `previous` is the round before on the same sessions, whose late messages may turn up in this one.
    pub fn judge(&self, round: &Round, previous: Option<&Round>) -> Judgement {
        let mut judgement = Judgement { answered: Vec::with_capacity(round.exchanges.len()), ..Judgement::default() };
        delivery::judge(self, round, previous, &mut judgement);
        let readings: Vec<Option<Reading>> = round.exchanges.iter().map(|exchange| self.read(exchange)).collect();
        for (index, exchange) in round.exchanges.iter().enumerate() {
            let attributed = readings[index].as_ref().map(|_| attribute::attribute(self, round, &readings, index));
            if matches!(&attributed, Some(Err(symptom)) if self.is_polite_refusal(exchange, symptom)) {
                judgement.refused += 1;
                continue;
            }
            let is_crossed = matches!(&attributed, Some(Err(symptom)) if symptom.kind.is_crossing());
            let violated = !is_crossed && self.validate(exchange, index, &mut judgement);
            match (attributed, &exchange.reply.outcome) {
                (Some(Ok(told_apart)), _) => {
                    judgement.judged += u64::from(told_apart || violated);
                    judgement.answered.extend(told_apart.then_some(index));
                }
                (Some(Err(symptom)), _) => {
                    judgement.judged += 1;
                    judgement.answered.extend((self.probe_of(exchange).reach == Reach::Real).then_some(index));
                    judgement.symptoms.extend((!violated).then_some(symptom));
                }
                _ if exchange.walked_away() => {}
                (None, outcome) if outcome.refusal().is_some() => judgement.refused += 1,
                (None, Outcome::OverLimit(what)) => {
                    let next = "fix the server, which sent more than any real one does";
                    judgement.reasons.push(ReasonKind::OverLimit.because(what, next));
                }
                (None, Outcome::Overloaded(what)) => {
                    let next = "raise the limit on open files (ulimit -n), or lower --batch";
                    judgement.reasons.push(ReasonKind::HarnessLimit.because(what, next));
                }
                (None, Outcome::Empty | Outcome::TimedOut(_) | Outcome::Left) => {}
                (None, _) => judgement.errors.push(index),
            }
        }
        judgement.symptoms.sort_by_key(|symptom| (symptom.kind, symptom.owner.is_none()));
        judgement
    }

    /// The fields of a call's answer, if it got one that can be judged.
    pub fn read(&self, exchange: &Exchange) -> Option<Reading> {
        let Outcome::Answered(response) = &exchange.reply.outcome else { return None };
        let is_usable = exchange.success().is_some()
            || (self.probe_of(exchange).only_errors && exchange.reply.outcome.refusal().is_none());
        is_usable.then(|| Reading::of(response, self.markers, exchange.call.request.marker, None))
    }

    pub fn probe_of(&self, exchange: &Exchange) -> &Probe {
        &self.probes[exchange.call.request.probe]
    }

    /// Some servers shed load with a result that is no error, and that the tool never gives alone.
    fn is_polite_refusal(&self, exchange: &Exchange, symptom: &Symptom) -> bool {
        let mut lone_answers = self.probes.iter().flat_map(|probe| &probe.profile.pool);
        (symptom.proof != Proof::Certain || symptom.kind == Kind::WrongResult)
            && sounds_like_a_refusal(&exchange.reply.outcome.describe())
            && !lone_answers.any(|entry| sounds_like_a_refusal(&entry.shown))
    }

    /// Checks a result against the `outputSchema` of the tool that was called. True if it breaks it.
    fn validate(&self, exchange: &Exchange, index: usize, judgement: &mut Judgement) -> bool {
        let probe = self.probe_of(exchange);
        let (Some(schema), Some(result)) = (&probe.output, exchange.success()) else { return false };
        let detail = match result.get("structuredContent").map(|content| schema.check(content)) {
            Some(Ok(())) => return false,
            None if self.revision < Revision::Jun2025 => return false,
            None => "got a result with no structuredContent, though the tool has an outputSchema".to_owned(),
            Some(Err(Problem::Invalid(why))) => format!("got a result that breaks the tool's outputSchema: {why}"),
            Some(Err(Problem::TooCostly)) => {
                let reason = format!("the outputSchema of {} costs too much to check", probe.operation.name);
                judgement.reasons.push(
                    ReasonKind::OverLimit.because(reason, "simplify its references or patterns, or name other tools"),
                );
                return false;
            }
        };
        judgement.symptoms.push(Symptom::certain(Kind::SchemaViolation, Sign::Schema, Some(index), detail));
        true
    }
}
