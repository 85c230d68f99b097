//! Tests a client by playing its server and controlling the timing, so that its races show every time.

mod http;
mod judge;
mod relay;
mod stage;
mod trial;

use rand::prelude::*;

pub use relay::relay_if_asked;

use crate::checks::{Covered, record};
use crate::error::{Error, Result};
use crate::explain::{Cause, name_cause_in};
use crate::judge::{Oracle, Sign, Symptom};
use crate::report::{Doubt, Experiment, Finding, Layout};
use crate::run::{Occasion, Run, Stop};
use crate::text::count;
use crate::vocabulary::{Ids, Kind, Release, Revision, Sessions, Transport};
use judge::Wave;
use trial::{Script, Trial};

const START: &str = "start";
const EARLY_CLOSE: &str = "early-close";
const CROSSING: &str = "crossing";
const DEFAULT_ROUNDS: u64 = 12;
/// What fits in one environment variable.
const CALLS_FOR_EACH_START: usize = 1000;
/// A difference between cold and warm must show twice, in at most this many pairs of starts.
const MOST_PAIRS: u64 = 4;

pub fn parse_transport(name: &str) -> Result<Transport> {
    match name {
        "http" | "streamable-http" => Ok(Transport::StreamableHttp),
        "stdio" => Ok(Transport::Stdio),
        _ => Err(Error::new(format!("`{name}` is not a transport for a client")).suggest(name, ["http", "stdio"])),
    }
}

struct Tester<'r, 'a> {
    run: &'r mut Run<'a>,
    rng: SmallRng,
    next_round: u64,
    /// The revision to offer, and the one that the client last used.
    offered: Option<Revision>,
    used: Revision,
    /// Concurrent waves so far: all, and those that paused after their first reply.
    waves: u64,
    tempting_waves: u64,
}

pub async fn test(run: &mut Run<'_>) -> Result<(), Stop> {
    if run.scenario.batch > CALLS_FOR_EACH_START / 2 {
        return Err(Error::new("a client's batch must fit in its environment")
            .help("use a batch of 500 or less")
            .into());
    }
    let (rng, offered) = (SmallRng::seed_from_u64(run.report.seed), run.scenario.protocol);
    let mut tester = Tester { run, rng, next_round: 0, offered, used: Revision::Nov2025, waves: 0, tempting_waves: 0 };
    tester.test_era().await?;
    // A client that prefers the modern era has other code for the older one, where sessions are.
    if offered.is_none() && tester.used.is_modern() && !tester.run.report.has_fault() {
        tester.offered = Some(Revision::Nov2025);
        if let Err(doubt) = tester.test_era().await {
            tester.run.report.note(format!("It was not tested in {}: {}", Revision::Nov2025, doubt.reason));
        }
    }
    Ok(())
}

impl Tester<'_, '_> {
    async fn test_era(&mut self) -> Result<(), Doubt> {
        let before = self.tempting_waves;
        let started = self.compare_starts().await?;
        record(self.run, START, Ok(started));
        let detail = format!("one reply, then a pause, in {}", self.used);
        record(self.run, EARLY_CLOSE, Ok(Covered { rounds: self.tempting_waves - before, detail }));
        let crossed = self.cross().await?;
        record(self.run, CROSSING, Ok(crossed));
        Ok(())
    }

    /// A wave and then one call, against one call and then a wave. A sound client does as much work either way.
    async fn compare_starts(&mut self) -> Result<Covered, Doubt> {
        let batch = self.run.scenario.batch;
        let mut suspected: Vec<(Finding, Cause)> = Vec::new();
        let (mut pairs, mut varies) = (0, false);
        while pairs == 0 || (pairs < MOST_PAIRS && suspected.iter().any(|(finding, _)| finding.failed_rounds == 1)) {
            pairs += 1;
            let warm = self.start("a lone call first", vec![1, batch], true).await?;
            self.insist_on_overlap(&warm)?;
            let warm_waves = self.absorb(&warm, true, false);
            let cold = self.start("a wave first", vec![batch, 1], true).await?;
            let mut cold_waves = self.absorb(&cold, true, true);
            // Sessions that are closed under their calls get opened again, which would spoil the counts.
            if self.run.report.findings.iter().any(|finding| finding.kind == Kind::EarlyClose) {
                return Ok(Covered { rounds: pairs, detail: "not compared, since it closes sessions early".into() });
            }
            let mut found = Vec::new();
            let (starts, lists) = ((cold.seen.starts, warm.seen.starts), (cold.seen.lists, warm.seen.lists));
            varies |= starts.0 < starts.1 || lists.0 < lists.1;
            if starts.0 > starts.1 {
                let summary = format!(
                    "The client started {} when a wave of calls came first, and {} when one call did",
                    count(starts.0, "time"),
                    starts.1
                );
                found.push((Finding::new(START, Kind::DoubleStart, summary), Cause::StartNotShared));
            } else if lists.0 > lists.1 && cold.early_lists() >= 2 {
                let summary = format!(
                    "The client fetched the tool list {} when a wave of calls came first, and {} when one call did",
                    count(lists.0, "time"),
                    lists.1
                );
                found.push((Finding::new(START, Kind::ListStampede, summary), Cause::CacheLockNotShared));
            }
            let failed = |wave: &Wave| wave.symptoms.iter().find(|symptom| symptom.kind == Kind::OverlapError).cloned();
            if let Some((wave, symptom)) =
                cold_waves.drain(..).next().and_then(|wave| failed(&wave).map(|symptom| (wave, symptom)))
                && warm_waves.iter().all(|wave| failed(wave).is_none())
            {
                let mut finding = self.finding(START, &cold, &wave, &Symptom { kind: Kind::ColdStart, ..symptom });
                finding.summary = format!("In the first wave, {}", finding.summary);
                found.push((finding, Cause::CallersRunAhead));
            }
            for (finding, cause) in found {
                match suspected.iter_mut().find(|(earlier, _)| earlier.kind == finding.kind) {
                    Some((earlier, _)) => earlier.failed_rounds += 1,
                    None => suspected.push((Finding { failed_rounds: 1, ..finding }, cause)),
                }
            }
        }
        for (finding, cause) in suspected {
            let row =
                |setting: &str, failed_rounds| Experiment { setting: setting.into(), failed_rounds, rounds: pairs };
            let (hits, is_a_count) = (finding.failed_rounds, finding.kind != Kind::ColdStart);
            let once = format!("In {hits} of {pairs} tries: {}", finding.summary);
            match () {
                // Counts that also differ the other way follow the timing, as a pool's do.
                () if is_a_count && (varies || hits == 1) => self.run.report.note(once),
                () if hits == 1 => self.run.report.doubt(Doubt::new(once, "run it again, with a larger --batch")),
                () => self.add(
                    Finding { rounds: pairs, ..finding },
                    Some(cause),
                    vec![row("a wave first", hits), row("a lone call first", 0)],
                ),
            }
        }
        Ok(Covered { rounds: pairs, detail: format!("cold against warm in {}", self.used) })
    }

    /// Waves whose replies are let go in reversed and shuffled order. Only these count in the crossing rate.
    async fn cross(&mut self) -> Result<Covered, Doubt> {
        let (scenario, started) = (self.run.scenario, std::time::Instant::now());
        let assured = scenario.gates.assure.map(|rate| crate::stats::rounds_to_catch(rate, 0.05));
        let wanted = scenario.rounds.or(scenario.duration.map(|_| u64::MAX)).or(assured).unwrap_or(DEFAULT_ROUNDS);
        let mut layout: Option<Layout> = None;
        let done = |layout: &Option<Layout>| layout.as_ref().map_or(0, |layout| layout.crossing.rounds);
        while done(&layout) < wanted
            && scenario.duration.is_none_or(|time| started.elapsed() < time)
            && !(scenario.fail_fast && self.run.report.has_fault())
        {
            let most = if scenario.duration.is_some() { DEFAULT_ROUNDS as usize } else { usize::MAX };
            let rounds = ((wanted - done(&layout)) as usize).min(most).min(CALLS_FOR_EACH_START / scenario.batch);
            let trial =
                self.start("replies out of order", [vec![1], vec![scenario.batch; rounds]].concat(), false).await?;
            let waves = self.absorb(&trial, false, false);
            let layout = layout.get_or_insert_with(|| Layout::new(sessions_of(&trial), self.used));
            for wave in waves.iter().skip(1) {
                let crossed = wave.symptoms.iter().any(|symptom| symptom.kind.is_crossing());
                layout.crossing.count(crossed);
                layout.schedule(Ids::Distinct, Release::Barrier).count(crossed);
                layout.failed_rounds += u64::from(!wave.symptoms.is_empty());
            }
            if waves.len() <= rounds {
                let reason = format!(
                    "the client stopped after {} of {rounds} waves{}",
                    waves.len().saturating_sub(1),
                    trial.ending.reason
                );
                self.run.report.doubt(Doubt {
                    reason,
                    next: "check that it runs every wave in MCP_CALLS".into(),
                    ..trial.ending
                });
                break;
            }
        }
        let rounds = done(&layout);
        self.run.report.layouts.extend(layout);
        Ok(Covered { rounds, detail: format!("replies reversed and shuffled in {}", self.used) })
    }

    async fn start(&mut self, stage: &str, waves: Vec<usize>, slow: bool) -> Result<Trial, Doubt> {
        self.run.progress.stage(format!("client: {stage}"));
        let script = Script { first_round: self.next_round, waves, revision: self.offered, slow };
        self.next_round += script.waves.len() as u64;
        let markers = self.run.wire.markers;
        let trial = trial::run(self.run.scenario, markers, &script, &mut self.rng).await?;
        let first_error = trial.calls.iter().find_map(|call| call.printed.as_ref()?.0.as_ref().err());
        let contract =
            r#"have it print {"index": 0, "result": "<first text block>"} on a line for each entry of MCP_CALLS"#;
        // Having worked with a lone call first, a client whose every call fails in a cold wave is faulty, not misused.
        let has_worked = self.waves > 0 && script.waves[0] > 1;
        let (reason, next) = match (first_error, &trial.other_output) {
            _ if trial.printed_a_token(markers) || (has_worked && first_error.is_some()) => {
                self.used = trial.seen.revision.unwrap_or(self.used);
                self.run.report.target.software = trial.seen.software.clone();
                return Ok(trial);
            }
            _ if trial.seen.last_message.is_none() => {
                ("the client never connected".to_owned(), "have it connect to its last argument")
            }
            (Some(error), _) => {
                (format!("no call of the client succeeded: {error}"), "make it work against a plain server first")
            }
            (None, Some(line)) => (format!("the client printed no result, but this: {line}"), contract),
            (None, None) => ("the client printed no result that holds a token".to_owned(), contract),
        };
        Err(Doubt { reason: reason + &trial.ending.reason, next: next.into(), ..trial.ending })
    }

    fn insist_on_overlap(&mut self, trial: &Trial) -> Result<(), Doubt> {
        let is_orderly = trial.waves(self.run.wire.markers).iter().all(|wave| wave.symptoms.is_empty());
        if trial.overlap < 2 && is_orderly {
            let next = "have it start all calls of a wave before it awaits any";
            return Err(Doubt::new("the client made its calls one at a time, so none could race", next));
        }
        Ok(())
    }

    /// Reports what each wave shows by itself. Failures in a cold start's first wave are left for the comparison.
    fn absorb(&mut self, trial: &Trial, tempting: bool, is_cold: bool) -> Vec<Wave> {
        let waves = trial.waves(self.run.wire.markers);
        let closes_early = waves.iter().flat_map(|wave| &wave.symptoms).any(|symptom| symptom.kind == Kind::EarlyClose)
            || self.run.report.findings.iter().any(|finding| finding.kind == Kind::EarlyClose);
        let began_badly =
            is_cold && waves.iter().take(1).flat_map(|wave| &wave.symptoms).any(|one| one.kind == Kind::OverlapError);
        for wave in &waves {
            let is_concurrent = wave.round.exchanges.len() > 1;
            self.waves += u64::from(is_concurrent);
            self.tempting_waves += u64::from(is_concurrent && tempting);
            self.run.report.calls += wave.round.exchanges.len() as u64;
            for &kind in Kind::ALL {
                let Some(symptom) = wave.symptoms.iter().find(|symptom| symptom.kind == kind) else { continue };
                let is_aftermath =
                    closes_early && matches!(kind, Kind::OverlapError | Kind::LostReply | Kind::DuplicateReply);
                if is_aftermath || (kind == Kind::OverlapError && began_badly) {
                    continue;
                }
                let check = if kind == Kind::EarlyClose { EARLY_CLOSE } else { CROSSING };
                if self.run.report.finding_mut(check, kind).is_none() {
                    let finding = self.finding(check, trial, wave, symptom);
                    self.add(finding, cause_of(symptom), Vec::new());
                }
                self.run.report.finding_mut(check, kind).into_iter().for_each(|finding| finding.failed_rounds += 1);
            }
            let crossed = wave.symptoms.iter().filter(|symptom| symptom.kind.is_crossing()).count();
            (crossed > 0).then(|| self.run.report.count_crossing("echo", "echo", crossed as u64));
        }
        for finding in self.run.report.findings.iter_mut().filter(|finding| finding.check != START) {
            finding.rounds = self.waves.max(finding.failed_rounds);
        }
        if trial.sessions_left_open() > 0 {
            self.run
                .report
                .note("The client left sessions open when it ended; a server keeps those until they expire.");
        }
        waves
    }

    fn finding(&self, check: &str, trial: &Trial, wave: &Wave, symptom: &Symptom) -> Finding {
        let oracle =
            Oracle { markers: self.run.wire.markers, revision: self.used, has_sessions: true, probes: Vec::new() };
        self.run.finding(
            check,
            &oracle,
            &wave.round,
            &wave.symptoms,
            symptom,
            Occasion::new(self.waves.max(1), sessions_of(trial)),
        )
    }

    fn add(&mut self, mut finding: Finding, cause: Option<Cause>, experiments: Vec<Experiment>) {
        if let Some((cause, transport)) = cause.zip(self.run.scenario.target.client) {
            name_cause_in(&mut finding, cause, transport, self.used, experiments);
        }
        self.run.add(finding);
    }
}

fn sessions_of(trial: &Trial) -> Sessions {
    match trial.seen.sessions.iter().filter(|session| session.has_called).count() {
        0 | 1 => Sessions::Shared,
        used if used >= trial.seen.calls.len() => Sessions::PerCall,
        _ => Sessions::Separate,
    }
}

fn cause_of(symptom: &Symptom) -> Option<Cause> {
    match (symptom.kind, symptom.sign) {
        (Kind::EarlyClose, _) => Some(Cause::FirstFinisherCloses),
        (Kind::CrossedReply, _) => Some(Cause::RepliesMatchedByOrder),
        (Kind::LostReply, Sign::Hang | Sign::Error) => Some(Cause::ReplyDropped),
        (Kind::DuplicateReply, _) => Some(Cause::CallResent),
        (Kind::RepeatedId, _) => Some(Cause::IdsReused),
        _ => None,
    }
}
