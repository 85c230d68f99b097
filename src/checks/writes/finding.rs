//! A proven race as a finding: what each order gives, what happened, the difference, and its pattern.

use super::contest::{Contest, Mismatch};
use super::stage::letter;
use crate::diagnose::{Cause, Occasion, Witness, describe, reproduction_of_race};
use crate::judge::races::{Entry, Pattern};
use crate::judge::{Sign, Symptom};
use crate::model::{Experiment, Finding, Kind, RaceEvidence, Round};
use crate::text::shorten;

pub async fn of(contest: &mut Contest<'_, '_, '_>) -> Option<Finding> {
    if !contest.is_lasting {
        let alone: Vec<_> = contest.callers().into_iter().map(|caller| vec![caller]).collect();
        // Without these runs the pattern stays unnamed, which is no reason to lose the finding.
        let _ = contest.learn(&alone, 2).await;
    }
    let (serial, race, stage) = (contest.serial_runs()?, &contest.race, &*contest.stage);
    let Mismatch { round, entries, history, number, timing, .. } = contest.mismatches.first()?;
    let difference = serial.describe_difference(history);
    let symptom = Symptom::certain(Kind::WriteRace, Sign::Content, None, "");
    let witness = Witness { scenario: stage.context.scenario, oracle: &stage.lab.oracle };
    // The reads come long after, and would leave the callers no room on a timeline.
    let mut callers = round.clone();
    callers.exchanges.truncate(entries.iter().filter(|entry| !entry.is_read).count());
    let mut finding = witness.finding(super::NAME, &callers, &[], &symptom, Occasion::new(*number, contest.sessions));
    let lasting = if contest.is_lasting { "; the server then stayed damaged, even for calls made in turn" } else { "" };
    let processes = if stage.lab.is_stdio() && contest.sessions != crate::model::Sessions::Shared {
        " from two processes"
    } else {
        ""
    };
    finding.summary = format!(
        "Made together{processes}, the calls of \"{}\" match no serial order: {difference}{lasting}",
        race.name
    );
    (finding.race, finding.lasting) = (Some(race.name.clone()), contest.is_lasting);
    finding.tools = race.together.iter().flatten().map(|step| step.tool.clone()).collect();
    if !contest.is_lasting {
        (finding.failed_rounds, finding.rounds) = (contest.mismatches.len() as u64, contest.trials);
    }
    if let Some(evidence) = &mut finding.evidence {
        let in_turn = contest.examples.iter().map(|(_, round, entries)| answers(round, entries)).collect();
        evidence.race = Some(RaceEvidence { in_turn, together: answers(round, entries), difference });
        evidence.release = Some(timing.0);
    }
    let reads: Vec<bool> = race.together.iter().map(|steps| stage.only_reads(steps)).collect();
    let causes: Vec<Cause> =
        serial.pattern(history, race, &reads).filter(|_| !contest.is_lasting).map(cause).into_iter().collect();
    let row = |setting: &str, failed_rounds, rounds| Experiment { setting: setting.into(), failed_rounds, rounds };
    let rows = [row("together", finding.failed_rounds, finding.rounds), row("in turn", 0, contest.controls.trials)];
    describe(&mut finding, &causes, None, rows.into_iter().filter(|_| !contest.is_lasting).collect());
    if let Some(diagnosis) = finding.diagnosis.as_mut().filter(|_| causes.is_empty()) {
        diagnosis.explanation =
            "The difference fits no single pattern, but these calls do not each take effect at one instant.".into();
        diagnosis.fix =
            "Hold one lock, or one transaction, from each call's first read of the data until its last write.".into();
    }
    let reproduction = reproduction_of_race(stage.context.scenario, stage.lab.server(), race, round, contest.sessions);
    finding.reproduction = Some(crate::model::Reproduction {
        failed_rounds: finding.failed_rounds,
        rounds: finding.rounds,
        ..reproduction
    });
    Some(finding)
}

/// "A: ..., B: ..., then get_stock: ...", in the order in which they were made.
fn answers(round: &Round, entries: &[Entry]) -> String {
    let answer = |(entry, exchange): (&Entry, &crate::model::Exchange)| {
        let who = entry
            .caller
            .filter(|_| !entry.is_read)
            .map_or(format!("then {}", entry.tool), |caller| letter(caller).to_uppercase());
        let said = exchange.reply.outcome.describe();
        format!(
            "{who}: {}",
            shorten(&said.split_whitespace().collect::<Vec<_>>().join(" "), if entry.is_read { 110 } else { 60 })
        )
    };
    entries.iter().zip(&round.exchanges).map(answer).collect::<Vec<_>>().join("; ")
}

fn cause(pattern: Pattern) -> Cause {
    match pattern {
        Pattern::LostUpdate => Cause::UnguardedReadModifyWrite,
        Pattern::CheckThenAct => Cause::CheckThenAct,
        Pattern::DuplicateId => Cause::DuplicateId,
        Pattern::OverwrittenField => Cause::OverwrittenField,
        Pattern::StaleCache => Cause::StaleCache,
        Pattern::SharedTransaction => Cause::SharedTransaction,
        Pattern::SharedBetweenSessions => Cause::SharedBetweenSessions,
        Pattern::MixedUpReads => Cause::SharedHandlerState,
    }
}
