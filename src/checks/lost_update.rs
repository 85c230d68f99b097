//! `lost-update`: after concurrent writes, every one that was acknowledged can be read back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Covered, Harm, Outcome, Proven, not_applicable};
use crate::calibrate::named_probes;
use crate::explain::Cause;
use crate::judge::{Sign, Symptom};
use crate::lab::{Lab, back_off};
use crate::plan::{Ask, Step};
use crate::report::{Doubt, ToolUse};
use crate::run::Run;
use crate::stats::Contrast;
use crate::vocabulary::{Kind, Release, Sessions};

const NAME: &str = "lost-update";
const ROUNDS: u64 = 20;
const BUDGET: Duration = Duration::from_secs(5);
/// Waits before reading again, for a store whose writes show only after a moment.
const CATCHING_UP: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(700)];

pub async fn check(run: &mut Run<'_>, lab: &mut Lab) -> Outcome {
    let advice = r#"name a write and a read: --call 'ADD={"text":"{{marker}}"}' --read-back 'LIST={}'"#;
    let Some(read_back) = &run.scenario.read_back else { return not_applicable("it needs --read-back", advice) };
    let writes: Vec<usize> = (0..lab.probes().len()).filter(|&probe| has_marker(lab, probe)).collect();
    let Some(reader) =
        named_probes(read_back, &run.catalog).ok().and_then(|probes| probes.ok()?.pop()).filter(|_| !writes.is_empty())
    else {
        return not_applicable("no named call writes a marker, or the read-back cannot be called", advice);
    };
    run.list_tool(ToolUse { name: read_back.name.clone(), used: true, reason: "reads the writes back".into() });
    let read = Arc::new(reader.ask(usize::MAX, 0, (lab.oracle.markers, lab.next_marker()), &mut lab.rng));
    let default = if lab.is_stdio() { vec![Sessions::Shared] } else { vec![Sessions::Separate, Sessions::Shared] };
    let mut layouts = if run.scenario.sessions.is_empty() { default } else { run.scenario.sessions.clone() };
    layouts.sort_unstable();
    let (mut rounds, mut unusable) = (0, None);
    for sessions in layouts {
        let (started, mut contrast, mut example) = (Instant::now(), Contrast::default(), None);
        // A list that keeps only its latest entries, or one for each session, loses writes made in turn too.
        match trial(run, lab, &writes, &read, sessions, Release::Serial).await? {
            Some(harm) => unusable = Some(harm.symptom.detail),
            None => contrast.control.add(false),
        }
        let is_short = |contrast: Contrast| {
            contrast.suspect.trials < 3 || (contrast.suspect.trials < ROUNDS && started.elapsed() < BUDGET)
        };
        while contrast.control.trials > 0 && (contrast.wants_more() || (is_short(contrast) && !contrast.is_proven())) {
            let release = if contrast.suspect.trials % 3 == 2 { Release::LastByte } else { Release::Barrier };
            let harm = trial(run, lab, &writes, &read, sessions, release).await?;
            contrast.suspect.add(harm.is_some());
            example = example.or(harm);
            for _ in (0..4).filter(|_| contrast.suspect.hits > 0 && contrast.control.trials < 20).collect::<Vec<_>>() {
                contrast.control.add(trial(run, lab, &writes, &read, sessions, Release::Serial).await?.is_some());
            }
        }
        rounds += contrast.suspect.trials;
        lab.rest().await;
        // An acknowledged write that is gone is no matter of chance, so long as writes in turn never lose one.
        if let Some(harm) = example.as_ref().filter(|_| contrast.is_proven() || contrast.control.hits == 0) {
            Proven::new(
                NAME,
                Kind::LostUpdate,
                Cause::UnguardedReadModifyWrite,
                "After concurrent writes",
                harm,
                contrast.suspect,
            )
            .against("after writes in turn", contrast)
            .report(run, lab);
            break;
        }
        if let Some(harm) = example {
            return Err(lost_in_turn_too(&harm.symptom.detail).into());
        }
    }
    match unusable.filter(|_| rounds == 0) {
        Some(detail) => Err(lost_in_turn_too(&detail).into()),
        None => Ok(Covered { rounds, detail: format!("read back with {}", read_back.name) }),
    }
}

fn lost_in_turn_too(detail: &str) -> Doubt {
    Doubt::new(
        format!("writes go missing even when made in turn: one {detail}"),
        "give a --read-back that shows them all, or lower --batch",
    )
}

fn has_marker(lab: &Lab, probe: usize) -> bool {
    let probe = &lab.probes()[probe];
    let is_marked = |ask: &Ask| !lab.oracle.markers.find_in(&ask.arguments).is_empty();
    probe.named.is_some() && probe.profile.pool.first().is_some_and(|entry| is_marked(&entry.ask))
}

async fn trial(
    run: &mut Run<'_>,
    lab: &mut Lab,
    writes: &[usize],
    read: &Arc<Ask>,
    sessions: Sessions,
    release: Release,
) -> Result<Option<Harm>, Doubt> {
    let (batch, markers) = (run.scenario.batch, lab.oracle.markers);
    let slots = if sessions == Sessions::Shared { 1 } else { batch };
    let mut write = |place: usize| {
        let ask = Arc::new(lab.fresh(writes[place % writes.len()], 0));
        lab.call(place % slots, ask)
    };
    let calls = (0..batch).map(&mut write).collect();
    let open = Step::OpenInTurn((0..slots).map(|slot| lab.opening(slot)).collect());
    let mut round = lab.engine.run(vec![open, Step::Fire { calls, release, closing: None }]).await;
    back_off(&round).await;
    let acknowledged: Vec<usize> = (0..batch).filter(|&index| round.exchanges[index].success().is_some()).collect();
    run.report.calls += acknowledged.len() as u64;
    if acknowledged.is_empty() {
        let reason = format!("no write was acknowledged: {}", round.exchanges[0].reply.end.describe());
        return Err(Doubt::new(reason, "give arguments that succeed with --call"));
    }
    let (mut missing, mut last_read) = (acknowledged.clone(), None);
    for wait in CATCHING_UP {
        tokio::time::sleep(wait).await;
        let exchange = lab.one(lab.opening(0), read).await.exchanges.remove(0);
        let shown = exchange.success().map(|result| markers.find_in(result)).unwrap_or_default();
        missing.retain(|&index| !shown.contains(&round.exchanges[index].call.ask.marker));
        if missing.is_empty() {
            return Ok(None);
        }
        last_read = Some(exchange);
    }
    if let Some(failed) = last_read.as_ref().filter(|read| read.success().is_none()) {
        return Err(Doubt::new(
            format!("the read-back failed: {}", failed.reply.end.describe()),
            "give a --read-back that succeeds",
        ));
    }
    round.exchanges.extend(last_read);
    let detail = format!(
        "was acknowledged and is missing from the read-back, as are {} of {} such writes",
        missing.len(),
        acknowledged.len()
    );
    Ok(Some(Harm { round, symptom: Symptom::certain(Kind::LostUpdate, Sign::Content, Some(missing[0]), detail) }))
}
