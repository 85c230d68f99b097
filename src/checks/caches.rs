//! `caches`: what one identity was answered is not kept for the next. Such a cache leaks only in turn, since calls
//! that overlap both miss it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Context;
use super::conclusion::{Accusation, Checked, Conclusion, Trials, not_applicable};
use crate::diagnose::Cause;
use crate::discover::{Answer, Lab, leaves};
use crate::judge::{FailedRound, Sign, Symptom};
use crate::model::{
    Exchange, Finding, InconclusiveReason, Kind, Markers, PLACEHOLDER, Plan, Purpose, Request, Round, Step,
};
use crate::scenario::Scenario;

pub const NAME: &str = "caches";
/// Which of two identities asks first. It is uneven, so that no counter or clock follows it.
const FIRST_ASKERS: [usize; 8] = [0, 1, 1, 0, 1, 0, 0, 1];
/// A question that cannot be new needs a fresh process each time.
const RESTARTS: usize = 4;
const MOST_PROBES: usize = 12;

pub fn is_chosen(scenario: &Scenario) -> bool {
    scenario.identities.len() > 1 && super::goes_with_crossing(scenario)
}

pub async fn check(context: &mut Context<'_>, lab: &mut Lab) -> Checked {
    if lab.is_stdio() {
        return not_applicable("each identity has a process of its own", "");
    }
    let real = (0..lab.probes().len()).filter(|&probe| !lab.probes()[probe].is_extra);
    let (mut renewable, mut fixed): (Vec<usize>, Vec<usize>) = real.partition(|&probe| lab.probes()[probe].renewable);
    fixed.retain(|&probe| lab.server().can_restart && !lab.probes()[probe].profile.tells_identities_apart());
    [&mut renewable, &mut fixed].into_iter().for_each(|probes| probes.truncate(MOST_PROBES));
    let (mut findings, mut rounds) = (Vec::from_iter(marked_public(context, lab).await), 0);
    for (probes, restarts) in [(renewable, false), (fixed, true)] {
        for asked in ask_in_turn(lab, &probes, restarts).await? {
            rounds += asked.len() as u64;
            asked.iter().for_each(|round| context.current.count_calls(round));
            findings.extend(leak(context, lab, asked));
        }
    }
    lab.close_sessions().await;
    Ok(Conclusion::new(rounds, "one question from two identities in turn, in both orders", findings))
}

/// For each probe, rounds of the same question from one identity and then the other.
async fn ask_in_turn(lab: &mut Lab, probes: &[usize], restarts: bool) -> Result<Vec<Vec<Round>>, InconclusiveReason> {
    let mut asked = vec![Vec::new(); probes.len()];
    for first in FIRST_ASKERS.into_iter().take(if restarts { RESTARTS } else { usize::MAX }) {
        if restarts && !probes.is_empty() {
            lab.engine.restart().await?;
        }
        for (rounds, &probe) in asked.iter_mut().zip(probes) {
            let question = if restarts { Request::clone(&lab.judgeable(probe, 0, 0)) } else { lab.fresh(probe, first) };
            let mut steps = Vec::new();
            for identity in [first, 1 - first] {
                let call = lab.call(identity, Arc::new(Request { identity, ..question.clone() }));
                steps.extend([Step::Open(vec![lab.opening_as(identity, identity)]), Step::fire(vec![call])]);
            }
            rounds.push(lab.run(Plan::new(Purpose::Trial, steps)).await);
        }
    }
    Ok(asked)
}

/// Each word of an answer by its place, apart from the call's marker.
fn words(exchange: &Exchange, markers: Markers) -> BTreeMap<String, String> {
    let content =
        exchange.success().and(exchange.result()).map(|result| Answer::content_of(&result)).unwrap_or_default();
    let content = crate::json::replace(&content, &markers.text(exchange.call.request.marker), PLACEHOLDER);
    let mut words: BTreeMap<String, String> = BTreeMap::new();
    for (path, value) in leaves(&content) {
        for (nth, word) in value.to_string().split_whitespace().take(200).enumerate() {
            words.entry(format!("{} {nth}", path.join("/"))).or_default().push_str(word);
        }
    }
    words
}

/// Whether some word follows whoever asked first, in the second identity's answer too.
fn follows_first_asker(asked: &[Round], markers: Markers) -> bool {
    let of = |round: &Round| {
        (round.exchanges[0].call.request.identity, [0, 1].map(|nth| words(&round.exchanges[nth], markers)))
    };
    let all: Vec<_> = asked.iter().map(of).collect();
    let steady = |place: &String, asker: usize| {
        let mut seen = all
            .iter()
            .filter(|(first, _)| *first == asker)
            .flat_map(|(_, answers)| answers)
            .map(|words| words.get(place));
        seen.next().filter(|first| seen.all(|other| other == *first))
    };
    let all_succeeded = asked.iter().flat_map(|round| &round.exchanges).all(|exchange| exchange.success().is_some());
    let mut places = all.iter().take(2).flat_map(|(_, [words, _])| words.keys());
    all_succeeded && places.any(|place| steady(place, 0).zip(steady(place, 1)).is_some_and(|(one, other)| one != other))
}

fn leak(context: &Context<'_>, lab: &Lab, asked: Vec<Round>) -> Option<Finding> {
    if !follows_first_asker(&asked, lab.oracle.markers) {
        return None;
    }
    let mut trials = Trials::default();
    let symptom = Symptom::certain(
        Kind::CrossedIdentity,
        Sign::Cached,
        Some(1),
        "got the answer of the identity that asked first",
    )
    .from(Some(0));
    asked.into_iter().for_each(|round| trials.add(Some(FailedRound { round, symptom: symptom.clone() })));
    let accusation = Accusation {
        kind: Kind::CrossedIdentity,
        cause: Cause::CacheIgnoresIdentity,
        circumstance: "Asking the same in turn",
        control: None,
    };
    trials.accuse(context, lab, accusation)
}

async fn marked_public(context: &Context<'_>, lab: &mut Lab) -> Option<Finding> {
    let telling = lab.probes().iter().filter(|probe| probe.profile.tells_identities_apart());
    let request = telling
        .flat_map(|probe| &probe.profile.pool)
        .find(|entry| entry.response["result"]["cacheScope"] == "public")
        .map(|entry| Arc::clone(&entry.request))?;
    let round = lab.one(lab.opening_as(request.identity, request.identity), &request, Purpose::Trial).await;
    let mut trials = Trials::default();
    trials.add(Some(FailedRound {
        round,
        symptom: Symptom::certain(Kind::PublicCache, Sign::Content, Some(0), "got an answer with cacheScope public"),
    }));
    let accusation = Accusation {
        kind: Kind::PublicCache,
        cause: Cause::MarkedPublic,
        circumstance: "Though it depends on the identity",
        control: None,
    };
    trials.accuse(context, lab, accusation)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checks::testing::{Tested, outcomes, scenario};
    use crate::model::{Check, Outcome};
    use crate::transport::fake::{FakeServer, answer, tool};

    /// The first fault or warning, whichever check meets it.
    async fn tested(arguments: &[&str], has_cache: bool, scope: &'static str) -> Tested {
        let mut server = FakeServer::new(move |call| async move {
            let own = json!(format!("user-{}", call.opening.identity));
            let cached = call.state().data.get(&call.text().to_string()).cloned().filter(|_| has_cache);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            let user = cached.unwrap_or(own);
            call.state().data.insert(call.text().to_string(), user.clone());
            let mut reply = answer(json!({"text": call.text(), "user": user, "served": call.state().calls}));
            if let Outcome::Answered(response) = &mut reply.outcome {
                response["result"]["cacheScope"] = scope.into();
            }
            reply
        });
        server.tools = vec![tool("echo", arguments)];
        let scenario =
            scenario().identity("ann", "Key", "a").identity("bob", "Key", "b").checks([Check::Crossing]).rounds(2);
        let outcomes = outcomes(&scenario, server).await;
        Tested::from(outcomes.iter().find(|outcome| !outcome.findings.is_empty() || outcome.check == NAME).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_must_follow_its_own_caller_and_be_marked_so() {
        assert_eq!(tested(&["text"], true, "private").await, Tested::Accused(Kind::CrossedIdentity));
        assert_eq!(tested(&[], true, "private").await, Tested::Accused(Kind::CrossedIdentity));
        assert_eq!(tested(&["text"], false, "public").await, Tested::Accused(Kind::PublicCache));
        assert_eq!(tested(&["text"], false, "private").await, Tested::Cleared);
    }
}
