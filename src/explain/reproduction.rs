//! Reproductions: from a failing round into the report, and from the report back into calls.

use serde_json::Value;

use crate::checks::crossing::Batch;
use crate::history::{End, Round};
use crate::judge::Source;
use crate::lab::Lab;
use crate::marker::{self, PLACEHOLDER};
use crate::plan::Ask;
use crate::report::{Reproduction, ReproductionCall, WireLine};
use crate::run::Run;
use crate::scenario::NamedCall;
use crate::stats::Tally;
use crate::text::{milliseconds, shorten};
use crate::vocabulary::{Ids, Method, Release, Sessions};
use crate::wire::Outgoing;

const MOST_LINES: usize = 60;
const LONGEST_LINE: usize = 1500;

pub fn of_batch(run: &Run<'_>, lab: &Lab, batch: &Batch, rate: Tally, failed: Option<&Round>) -> Reproduction {
    let mut slots: Vec<usize> = Vec::new();
    let slot_of = |member: &crate::checks::crossing::Member| {
        if batch.sessions == Sessions::Shared { member.ask.identity } else { member.caller }
    };
    slots.extend(batch.members.iter().map(slot_of));
    // Sessions keep the order in which they were opened, which some faults depend on.
    slots.sort_unstable();
    slots.dedup();
    let number = |slot| slots.iter().position(|&known| known == slot).unwrap_or(slots.len()) + 1;
    let first = batch.members.iter().map(|member| member.after).min().unwrap_or_default();
    let calls = batch.members.iter().map(|member| ReproductionCall {
        session: number(slot_of(member)),
        after_ms: if batch.release == Release::Stagger { milliseconds(member.after - first) } else { 0.0 },
        ..call(run, lab, &member.ask)
    });
    Reproduction {
        protocol: lab.endpoint().revision,
        sessions: batch.sessions,
        ids: batch.ids,
        release: batch.release,
        calls: calls.collect(),
        read_back: None,
        failed_rounds: rate.hits,
        rounds: rate.trials,
        transcript: failed.map(|round| transcript(lab, round, number)).unwrap_or_default(),
    }
}

/// For a check with a plan of its own: the calls that it used, to run it with again.
pub fn of_check(run: &Run<'_>, lab: &Lab, round: &Round, sessions: Sessions) -> Reproduction {
    let used = |index: &usize| round.exchanges.iter().any(|exchange| exchange.call.ask.probe == *index);
    let mut probes: Vec<usize> = (0..lab.probes().len()).filter(used).collect();
    if probes.is_empty() {
        probes.push(0);
    }
    // The pool's calls are plain, where the round's may be padded.
    let plain = |probe: usize| {
        let in_round = || round.exchanges.iter().map(|exchange| &exchange.call.ask).find(|ask| ask.probe == probe);
        let ask = lab.probes()[probe].profile.pool.first().map(|entry| &entry.ask).or_else(in_round)?;
        Some(ReproductionCall {
            never_seen: matches!(lab.probes()[probe].source, Source::Generated(_)),
            ..call(run, lab, ask)
        })
    };
    let read_back = run
        .scenario
        .read_back
        .as_ref()
        .map(|read| stored(read.method, &read.name, read.arguments.clone().unwrap_or_default()));
    Reproduction {
        protocol: lab.endpoint().revision,
        sessions,
        ids: Ids::Distinct,
        release: Release::Barrier,
        calls: probes.into_iter().filter_map(plain).collect(),
        read_back,
        failed_rounds: 1,
        rounds: 1,
        transcript: transcript(lab, round, |slot| slot + 1),
    }
}

fn stored(method: Method, name: &str, arguments: Value) -> ReproductionCall {
    let (expect, expect_text, ignore, mirrored) = Default::default();
    let name = name.to_owned();
    ReproductionCall {
        session: 1,
        identity: None,
        after_ms: 0.0,
        method,
        name,
        arguments,
        never_seen: false,
        expect,
        expect_text,
        ignore,
        mirrored,
    }
}

fn call(run: &Run<'_>, lab: &Lab, ask: &Ask) -> ReproductionCall {
    let word = lab.oracle.markers.text(ask.marker);
    let named = lab.probes()[ask.probe].named.as_deref();
    ReproductionCall {
        identity: run.identity_name(ask.identity),
        never_seen: ask.pooled.is_none(),
        expect: named.map(|named| named.expect.clone()).unwrap_or_default(),
        expect_text: named.map(|named| named.expect_text.clone()).unwrap_or_default(),
        ignore: lab.probes()[ask.probe].ignore.clone(),
        mirrored: ask.operation.mirrored.clone(),
        ..stored(ask.operation.method, &ask.operation.name, marker::replace(&ask.arguments, &word, PLACEHOLDER))
    }
}

fn transcript(lab: &Lab, round: &Round, number: impl Fn(usize) -> usize) -> Vec<WireLine> {
    let Some(start) = round.exchanges.iter().map(|exchange| exchange.sent).min() else { return Vec::new() };
    let line = |at, slot, sent, text: &str| WireLine {
        at_ms: milliseconds(at - start),
        session: number(slot),
        sent,
        text: shorten(text, LONGEST_LINE),
    };
    let heard = |slot, frame: &crate::history::Frame| {
        line(frame.at, slot, false, &frame.content.as_ref().map_or_else(Clone::clone, Value::to_string))
    };
    let mut lines = Vec::new();
    for exchange in round.exchanges.iter().take(MOST_LINES / 2) {
        let (call, reply, endpoint) = (&exchange.call, &exchange.reply, lab.endpoint());
        let request = Outgoing::call(&call.id, &call.ask, (exchange.session, exchange.serial));
        let request = request.encode(endpoint.revision, endpoint.offers("logging"));
        lines.push(line(exchange.sent, call.slot, true, &String::from_utf8_lossy(&request)));
        lines.extend(
            reply.side.kept.iter().chain(&reply.replayed.kept).take(MOST_LINES).map(|frame| heard(call.slot, frame)),
        );
        lines.push(match &reply.end {
            End::Answered(response) => line(exchange.ended, call.slot, false, &response.to_string()),
            end => line(exchange.ended, call.slot, false, &end.describe()),
        });
    }
    lines.extend(round.overheard.iter().take(MOST_LINES).map(|overheard| heard(overheard.slot, &overheard.frame)));
    lines.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
    lines.truncate(MOST_LINES);
    lines
}

/// The calls to name for a replay, each once.
pub fn named_calls(calls: &[ReproductionCall]) -> Vec<NamedCall> {
    let mut named: Vec<NamedCall> = Vec::new();
    for call in calls.iter().map(named_call) {
        if !named.iter().any(|earlier| is_same(earlier, &call)) {
            named.push(call);
        }
    }
    named
}

fn named_call(call: &ReproductionCall) -> NamedCall {
    // Arguments that were new each time and hold no marker can be new again only by generating them.
    let is_generated = call.never_seen && call.method == Method::CallTool && !marker::has_placeholder(&call.arguments);
    NamedCall {
        method: call.method,
        expect: call.expect.clone(),
        expect_text: call.expect_text.clone(),
        ignore: call.ignore.clone(),
        ..NamedCall::tool(&call.name, (!is_generated).then(|| call.arguments.clone()))
    }
}

fn is_same(a: &NamedCall, b: &NamedCall) -> bool {
    (a.method, &a.name, &a.arguments) == (b.method, &b.name, &b.arguments)
}

/// The probe that a replay made of this call, if it could be calibrated.
pub fn cast(call: &ReproductionCall, lab: &Lab) -> Option<usize> {
    let wanted = named_call(call);
    lab.probes().iter().position(|probe| probe.named.as_ref().is_some_and(|named| is_same(named, &wanted)))
}
