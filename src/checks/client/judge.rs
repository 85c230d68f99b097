//! Judges a trial: what the server saw beside what each caller printed.

use std::sync::Arc;

use serde_json::json;

use super::server::{Arrival, Fate, SESSIONLESS};
use super::trial::{Asked, Trial};
use crate::judge::{Sign, Symptom};
use crate::model::{
    Absence, Call, Exchange, InconclusiveReason, Kind, Markers, Operation, Outcome, ReasonKind, Request, Round,
    Sessions,
};
use crate::protocol::{Id, Method};

/// One wave as the callers saw it, and what was wrong with it.
pub struct Wave {
    pub round: Round,
    pub sessions: Sessions,
    pub symptoms: Vec<Symptom>,
}

impl Wave {
    pub fn symptom(&self, kind: Kind) -> Option<&Symptom> {
        self.symptoms.iter().find(|symptom| symptom.kind == kind)
    }

    pub fn is_concurrent(&self) -> bool {
        self.round.exchanges.len() > 1
    }
}

impl Trial {
    pub fn sessions(&self) -> Sessions {
        match self.seen.sessions.iter().filter(|session| session.has_called).count() {
            0 | 1 => Sessions::Shared,
            used if used >= self.seen.calls.len() => Sessions::PerCall,
            _ => Sessions::Separate,
        }
    }

    /// `what` happened, and then it ended as it did.
    pub fn reason(&self, what: &str, next: &str) -> InconclusiveReason {
        let (ending, output) = self.ending.clone();
        InconclusiveReason { output, ..ReasonKind::DriverContract.because(format!("{what}{ending}"), next) }
    }

    pub fn waves(&self, markers: Markers) -> Vec<Wave> {
        let wave = |calls: &[Asked]| Wave {
            round: Round { exchanges: calls.iter().map(|call| self.exchange(call)).collect(), ..Round::default() },
            sessions: self.sessions(),
            symptoms: (0..calls.len()).flat_map(|index| self.symptoms(markers, calls, index)).collect(),
        };
        // After a wave that never ended, later ones never began.
        let began =
            |calls: &&[Asked]| calls.iter().any(|call| call.printed.is_some() || self.arrivals(call).next().is_some());
        self.calls.chunk_by(|a, b| a.wave == b.wave).filter(began).map(wave).collect()
    }

    /// How the client broke its contract, unless some caller printed a token, its own or another's.
    /// Errors will do from one that `has_worked` before.
    pub fn breach(&self, markers: Markers, has_worked: bool) -> Option<InconclusiveReason> {
        let printed = || self.calls.iter().filter_map(|call| Some(call.printed.as_ref()?.0.as_ref()));
        let has_token = printed().flatten().any(|text| markers.find(text).next().is_some());
        let first_error = printed().find_map(Result::err);
        let contract =
            r#"have it print {"index": 0, "result": "<first text block>"} on a line for each entry of MCP_CALLS"#;
        Some(match (first_error, &self.other_output) {
            _ if has_token || (has_worked && first_error.is_some()) => return None,
            _ if self.seen.tokenless > 0 => {
                self.reason("the client sent no access token", "have it use the tokens in MCP_OAUTH")
            }
            _ if self.seen.last_message.is_none() => {
                self.reason("the client never connected", "have it connect to its last argument")
            }
            (Some(error), _) => self.reason(
                &format!("no call of the client succeeded: {error}"),
                "make it work against a plain server first",
            ),
            (None, Some(line)) => self.reason(&format!("the client printed no result, but this: {line}"), contract),
            (None, None) => self.reason("the client printed no result that holds a token", contract),
        })
    }

    /// The most `tools/list` requests on one session before its first call.
    pub fn early_lists(&self) -> usize {
        self.seen.sessions.iter().map(|session| session.lists_before_first_call).max().unwrap_or(0)
    }

    pub fn sessions_left_open(&self) -> usize {
        self.seen.sessions.iter().skip(SESSIONLESS + 1).filter(|session| !session.closed).count()
    }

    pub fn arrivals<'a>(&'a self, call: &'a Asked) -> impl Iterator<Item = &'a Arrival> {
        self.seen.calls.iter().filter(|arrival| arrival.token == call.token)
    }

    fn exchange(&self, call: &Asked) -> Exchange {
        let operation = Arc::new(Operation::new(Method::CallTool, "echo"));
        let request = Request {
            operation,
            arguments: json!({"token": call.token}),
            marker: call.marker,
            identity: 0,
            probe: 0,
            pooled: None,
        };
        let arrival = self.arrivals(call).next();
        let session = arrival.map_or(0, |arrival| arrival.session);
        let printed_at = call.printed.as_ref().map(|(_, at)| *at);
        let sent = arrival.map(|arrival| arrival.at).or(printed_at).or(self.seen.last_message).unwrap_or_default();
        let outcome = match &call.printed {
            Some((printed, _)) => {
                let (Ok(text) | Err(text)) = printed;
                Outcome::Answered(json!({"result": {"content": [{"text": text}], "isError": printed.is_err()}}))
            }
            None => Outcome::Gone(Absence::Ended, "the caller printed nothing".into()),
        };
        let id = arrival.and_then(|arrival| Id::of(&arrival.id)).unwrap_or(Id::Text("never sent".into()));
        let call = Call { id, ..Call::new(session.saturating_sub(1), 0, Arc::new(request)) };
        Exchange {
            call,
            session: session as u64,
            sent,
            ended: printed_at.unwrap_or(sent).max(sent),
            serial: 0,
            reply: outcome.into(),
        }
    }

    fn symptoms(&self, markers: Markers, wave: &[Asked], index: usize) -> Vec<Symptom> {
        let call = &wave[index];
        let symptom = |kind, sign, detail: &str| Symptom::certain(kind, sign, Some(index), detail);
        let printed = call.printed.as_ref().map(|(printed, _)| printed);
        let mut symptoms = Vec::new();
        if self.arrivals(call).any(|arrival| arrival.reuses_id) {
            symptoms.push(symptom(
                Kind::RepeatedId,
                Sign::Repeat,
                "was sent with the id of a call that was still in flight",
            ));
        }
        let succeeded = printed.is_some_and(Result::is_ok);
        if self.arrivals(call).any(|arrival| self.was_closed_early(wave, arrival, succeeded)) {
            let then = match printed {
                Some(Ok(_)) => "had to be sent again".to_owned(),
                Some(Err(error)) => format!("failed: {error}"),
                None => "was never heard of again".to_owned(),
            };
            let detail = format!("was still running when the client closed its session, and {then}");
            symptoms.push(symptom(Kind::EarlyClose, Sign::SessionGone, &detail));
            return symptoms;
        }
        let executions = self.arrivals(call).filter(|arrival| !matches!(arrival.fate, Fate::Cancelled)).count();
        if executions > 1 {
            symptoms.push(symptom(
                Kind::DuplicateReply,
                Sign::Repeat,
                &format!("was made once and reached the server {executions} times"),
            ));
        }
        let was_answered = self.arrivals(call).any(|arrival| matches!(arrival.fate, Fate::Answered(_)));
        symptoms.extend(match printed {
            Some(Ok(text)) => {
                match markers.find(text).map(|(_, marker)| marker).find(|&marker| marker != call.marker) {
                    Some(other) => {
                        let owner = wave.iter().position(|peer| peer.marker == other);
                        Some(symptom(Kind::CrossedReply, Sign::Content, "got another call's answer").from(owner))
                    }
                    None if text.contains(&call.token) => None,
                    None => {
                        Some(symptom(Kind::WrongResult, Sign::Content, &format!("got {text:?} in place of its token")))
                    }
                }
            }
            Some(Err(error)) if was_answered => {
                Some(symptom(Kind::LostReply, Sign::Error, &format!("was answered, yet failed: {error}")))
            }
            None if was_answered => Some(symptom(Kind::LostReply, Sign::Hang, "was answered, yet never returned")),
            Some(Err(error)) if self.gave_up_early(call) => Some(symptom(
                Kind::OverlapError,
                Sign::Error,
                &format!("was dropped while others waited longer: {error}"),
            )),
            // It reached the server and then gave up waiting, which is the client's right.
            _ if self.arrivals(call).next().is_some() => None,
            Some(Err(error)) => {
                Some(symptom(Kind::OverlapError, Sign::Error, &format!("failed without reaching the server: {error}")))
            }
            None => Some(symptom(Kind::OverlapError, Sign::Hang, "never reached the server")),
        });
        symptoms
    }

    /// No timeout explains it, since the same client has waited over twice as long for another call.
    fn gave_up_early(&self, call: &Asked) -> bool {
        let waited = |call: &Asked| Some(call.printed.as_ref()?.1.saturating_sub(self.arrivals(call).next()?.at));
        let succeeded = self.calls.iter().filter(|other| matches!(other.printed, Some((Ok(_), _))));
        waited(call).zip(succeeded.filter_map(waited).max()).is_some_and(|(own, longest)| own * 2 < longest)
    }

    /// Cut off after a sibling had finished. A call that times out and closes its own session is nothing of the kind.
    fn was_closed_early(&self, wave: &[Asked], arrival: &Arrival, succeeded: bool) -> bool {
        let Fate::CutOff(cut) = arrival.fate else { return false };
        let finished_first = |sibling: &Arrival| {
            sibling.session == arrival.session && matches!(sibling.fate, Fate::Answered(at) if at <= cut)
        };
        // With no session to close, a dropped connection that was retried shows as a repeated call instead.
        (arrival.session != SESSIONLESS || !succeeded)
            && wave.iter().flat_map(|call| self.arrivals(call)).any(finished_first)
    }
}
