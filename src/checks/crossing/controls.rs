//! Calls made one at a time: the controls, and the repeats that a judge wishes for.
//!
//! Trials and controls go through the same confirmation, so on a sound server both show a symptom equally often.

use std::sync::Arc;
use std::time::Duration;

use super::suspicion::Control;
use crate::checks::Context;
use crate::diagnose::{Batch, Member};
use crate::discover::{Alone, ServerUnderTest};
use crate::judge::{Judgement, ProfileUpdate, Repeat, Ruling, Sign, Symptom, confirm};
use crate::model::{Kind, Outcome, Purpose, Release, Round, Sessions, Strength};

/// Of a larger round only the last calls are weighed, so that a control of the same size stays quick.
pub const WINDOW: usize = 32;
const TRIES_FOR_EACH_KIND: usize = 3;

/// Makes calls like this batch's one at a time.
pub async fn run(server: &mut ServerUnderTest, like: &Batch, control: Control, timeout: Duration) -> (Batch, Round) {
    let last = like.members.iter().skip(like.members.len().saturating_sub(WINDOW));
    let members = last.map(|member| Member { request: server.again(&member.request), ..member.clone() }).collect();
    let batch = Batch { release: Release::Serial, members, ..*like };
    if control == Control::SameSessions {
        let plan = batch.plan(server, Purpose::Control).within(timeout);
        let round = server.run_unpaced(plan).await;
        return (batch, round);
    }
    let mut round = Round { purpose: Purpose::Control, ..Round::default() };
    for member in &batch.members {
        let mut one = server.alone(&[Arc::clone(&member.request)], like.alone(Purpose::Control).within(timeout)).await;
        round.exchanges.append(&mut one.exchanges);
    }
    (batch, round)
}

/// The symptoms that need confirming, with errors as symptoms too.
pub fn unproven(round: &Round, judgement: &Judgement) -> Vec<Symptom> {
    let reached_the_server = |&&index: &&usize| !matches!(round.exchanges[index].reply.outcome, Outcome::Stale(_));
    let errors = judgement
        .errors
        .iter()
        .filter(reached_the_server)
        .map(|&index| Symptom::error(Kind::OverlapError, round, index));
    let in_window = |symptom: &Symptom| symptom.victim.is_some_and(|victim| victim + WINDOW >= round.exchanges.len());
    // A session that ends after so many calls would end sooner in a large trial than in its control.
    let is_comparable = |symptom: &Symptom| symptom.sign != Sign::SessionGone || round.exchanges.len() <= WINDOW;
    let is_weighed = |symptom: &Symptom| {
        symptom.strength == Strength::Strong
            || (symptom.strength == Strength::Weak && in_window(symptom) && is_comparable(symptom))
    };
    judgement.symptoms.iter().cloned().chain(errors).filter(is_weighed).collect()
}

/// The symptoms that stand: every error and hang, and of any other kind at most one.
pub async fn remaining(
    context: &mut Context<'_>,
    server: &mut ServerUnderTest,
    batch: &Batch,
    round: &Round,
    mut unproven: Vec<Symptom>,
) -> Vec<Symptom> {
    let mut remaining: Vec<Symptom> = unproven.extract_if(.., |symptom| is_failure(symptom.kind)).collect();
    unproven.sort_by_key(|symptom| (symptom.kind, symptom.strength != Strength::Strong));
    for of_kind in unproven.chunk_by(|a, b| a.kind == b.kind) {
        for symptom in of_kind.iter().take(TRIES_FOR_EACH_KIND) {
            if let Some(confirmed) = confirmed(context, server, round, symptom, batch.alone(Purpose::Control)).await {
                remaining.push(confirmed);
                break;
            }
        }
    }
    remaining
}

/// Whether it is about a call that got no answer to read.
pub fn is_failure(kind: Kind) -> bool {
    matches!(kind, Kind::OverlapError | Kind::LostReply)
}

/// Whether a control on new sessions is possible without changing the layout.
pub fn has_new_sessions(server: &ServerUnderTest, sessions: Sessions) -> bool {
    sessions != Sessions::Shared && !server.is_stdio()
}

pub fn learn(context: &mut Context<'_>, server: &mut ServerUnderTest, update: ProfileUpdate) {
    server.update(update).into_iter().for_each(|note| context.current.note(note));
}

/// Makes the calls that the judge wishes for, until it rules on the symptom.
async fn confirmed(
    context: &mut Context<'_>,
    server: &mut ServerUnderTest,
    round: &Round,
    symptom: &Symptom,
    how: Alone,
) -> Option<Symptom> {
    let mut repeats = Vec::new();
    loop {
        match confirm(server.oracle(), round, symptom, &repeats) {
            Ok(Ruling { symptom, update }) => {
                update.into_iter().for_each(|update| learn(context, server, update));
                return symptom;
            }
            Err(Repeat(request)) => {
                // An older session may have lost its setup to another's, which is the very fault to confirm.
                if how.is_on_shared() && context.scenario.has_setup_by_identity()
                    || server.is_stdio() && server.identities > 1
                {
                    server.engine.close_from(0).await;
                }
                let request = if server.probes()[request.probe].repeatable { request } else { server.again(&request) };
                let repeat = server.alone(&[request], how).await;
                repeats.push(server.oracle().read(&repeat.exchanges[0]));
            }
        }
    }
}
