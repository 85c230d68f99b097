//! One run from start to finish: reach the server, calibrate, run the checks, clean up, conclude.

mod evidence;
mod record;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

pub use evidence::Occasion;

use crate::calibrate;
use crate::error::{Error, Result};
use crate::lab::{Alone, Lab};
use crate::marker::Markers;
use crate::progress::Progress;
use crate::report::{Doubt, Report, ToolUse};
use crate::scenario::Scenario;
use crate::vocabulary::Transport;
use crate::wire::{self, Catalog, Endpoint, Launched, Wire};

/// Tests a scenario's target and reports what was found.
///
/// It needs a tokio runtime with I/O and time, such as `#[tokio::test]` gives. Sessions are closed and started
/// commands are stopped before it returns.
///
/// # Errors
/// Only for a mistake in the scenario, such as a bad URL or an unknown tool. A server that is faulty or cannot be
/// reached gives a [`Report`] that says so.
pub async fn run(scenario: &Scenario) -> Result<Report> {
    execute(scenario, Mode::Test, &Progress::default(), std::future::pending()).await
}

// Users spawn a run, so losing `Send` would break their programs.
const _: fn(&'static Scenario) -> Box<dyn Send> = |scenario| Box::new(run(scenario));

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Test,
    /// List what would be called, and call nothing.
    DryRun,
}

/// The state of a run, kept outside its future so that an interrupted one still has a report and can clean up.
pub(crate) struct Run<'a> {
    pub scenario: &'a Scenario,
    pub report: Report,
    pub progress: &'a Progress,
    pub wire: Arc<Wire>,
    pub server: Option<Launched>,
    /// What the server listed, in the first era that it was asked in.
    pub catalog: Catalog,
    started: Instant,
    latencies: record::Latencies,
}

/// Why a run ends early.
pub(crate) enum Stop {
    Mistake(Error),
    Doubt(Doubt),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Mistake(error)
    }
}

impl From<Doubt> for Stop {
    fn from(doubt: Doubt) -> Self {
        Self::Doubt(doubt)
    }
}

/// Runs until done or until `interrupted` resolves.
pub(crate) async fn execute(
    scenario: &Scenario,
    mode: Mode,
    progress: &Progress,
    interrupted: impl Future<Output = ()>,
) -> Result<Report> {
    let secrets = scenario.secrets();
    let hide = |error: Error| error.map_text(|text| secrets.redact(text));
    let mut run = Run::new(scenario, progress, &secrets).map_err(hide)?;
    let stopped = tokio::select! {
        stopped = Box::pin(run.work(mode)) => stopped,
        () = interrupted => Err(Doubt::new("the run was interrupted", "run it again and let it finish").into()),
    };
    run.clean_up().await;
    progress.clear();
    match stopped {
        Err(Stop::Mistake(error)) => return Err(hide(error)),
        Err(Stop::Doubt(doubt)) => run.report.doubt(doubt),
        Ok(()) => {}
    }
    let mut report = run.finish();
    secrets.redact_report(&mut report);
    Ok(report)
}

impl<'a> Run<'a> {
    pub fn new(scenario: &'a Scenario, progress: &'a Progress, secrets: &crate::secrets::Secrets) -> Result<Self> {
        scenario.validate()?;
        // Small enough to survive JSON tools that keep numbers as floats.
        let seed = scenario.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let mut report = Report::new(scenario.target.subject());
        report.target.identities = scenario.identities.iter().map(|identity| identity.name.clone()).collect();
        report.scenario = scenario.name.clone();
        (report.gates, report.batch, report.seed) = (scenario.gates.clone(), scenario.batch, seed);
        let wire = Wire::new(scenario, Markers::new(seed), secrets)?;
        let (catalog, latencies) = Default::default();
        Ok(Self { scenario, report, progress, wire, server: None, catalog, started: Instant::now(), latencies })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    async fn work(&mut self, mode: Mode) -> Result<(), Stop> {
        if self.scenario.target.client.is_some() {
            return if mode == Mode::DryRun { Err(dry_run().into()) } else { crate::client::test(self).await };
        }
        crate::process::raise_descriptor_limit(4 * self.scenario.batch as u64 + 256);
        let endpoints = self.reach().await?;
        let (eras, mut labs) = (endpoints.len(), Vec::new());
        for endpoint in endpoints {
            let mut lab = Lab::new(endpoint, self.scenario.identities.len(), self.report.seed);
            let catalog = self.list(&mut lab).await?;
            let candidates = calibrate::choose(self.scenario, &catalog, lab.identities > 1)?;
            if labs.is_empty() {
                self.catalog = catalog;
            }
            if mode == Mode::DryRun {
                return Err(self.list_candidates(&mut lab, &candidates).into());
            }
            crate::checks::run_first(self, &mut lab, &candidates, eras).await?;
            // Two processes of one stdio server may not be able to run side by side.
            lab.engine.close_from(0).await;
            labs.push(lab);
            if self.scenario.fail_fast && self.report.has_fault() {
                break;
            }
        }
        crate::checks::run_rest(self, &mut labs).await
    }

    /// Starts the server if that is ours to do, and finds the eras to test it in.
    pub async fn reach(&mut self) -> Result<Vec<Arc<Endpoint>>, Doubt> {
        self.progress.stage("reaching the server");
        self.server = Launched::start(&self.wire).await?;
        let mut endpoints = match wire::detect(&self.wire, self.scenario.protocol, &mut self.report.notes).await {
            Ok(endpoints) => endpoints,
            Err(doubt) => return Err(self.with_output(doubt).await),
        };
        if let Some(era) = self.scenario.era {
            // The other era stands in only where the server no longer speaks the one that failed.
            endpoints.sort_by_key(|endpoint| endpoint.revision.is_modern() != era.is_modern());
            endpoints.truncate(1);
        }
        self.report.target.transport = Some(endpoints[0].transport);
        self.report.target.software = endpoints.iter().find_map(|endpoint| endpoint.software.clone());
        Ok(endpoints)
    }

    /// What the server offers to its first identity, and any further tools that only others see.
    pub async fn list(&mut self, lab: &mut Lab) -> Result<Catalog, Doubt> {
        let mut catalog = Catalog::default();
        for identity in 0..lab.identities {
            let listed = async {
                let opened = lab.open(lab.opening_as(0, identity)).await?;
                lab.oracle.judge(&opened, None).notes.iter().for_each(|note| self.report.note(note));
                let session = Arc::clone(lab.engine.session(0)?);
                let listed = Catalog::fetch(&session, self.scenario.calls.is_empty() && identity == 0).await?;
                let idle = if lab.endpoint().revision.is_modern() { "server/discover" } else { "ping" };
                let asked = Instant::now();
                // Only the time matters: an error for an unknown method is as quick as an answer.
                let _ = session.request(idle, json!({}), Duration::from_millis(300)).await;
                lab.baseline = asked.elapsed().min(Duration::from_millis(5));
                Ok(listed)
            };
            match listed.await {
                Ok(listed) if identity == 0 => catalog = listed,
                Ok(mut listed) => {
                    listed.tools.retain(|tool| !catalog.tools.contains(tool));
                    catalog.tools.append(&mut listed.tools);
                }
                Err(end) => {
                    let session = lab.engine.session(0).ok().map(Arc::as_ref);
                    let mut doubt = wire::unreachable(lab.endpoint(), session, 0, &end).await;
                    let who = self.scenario.identities.get(identity).map(|who| format!(" as {}", who.name));
                    doubt.reason =
                        format!("the tools could not be listed{}: {}", who.unwrap_or_default(), doubt.reason);
                    return Err(self.with_output(doubt).await);
                }
            }
            lab.rest().await;
        }
        Ok(catalog)
    }

    fn list_candidates(&mut self, lab: &mut Lab, candidates: &[calibrate::Candidate]) -> Doubt {
        for candidate in candidates {
            let example = candidate.attempts.as_ref().map(|attempts| {
                let marker = (self.wire.markers, lab.next_marker());
                let arguments = attempts[0][0].ask(0, 0, marker, &mut lab.rng).arguments.to_string();
                format!("would be called with arguments like {}", crate::text::shorten(&arguments, 120))
            });
            let (used, reason) = (example.is_ok(), example.unwrap_or_else(Clone::clone));
            self.list_tool(ToolUse { name: candidate.name.clone(), used, reason });
        }
        dry_run()
    }

    /// Whether a fresh server can be had: by starting its command again.
    pub fn can_restart(&self) -> bool {
        self.scenario.target.command.is_some()
    }

    /// Replaces the server's process with one that has seen no request.
    pub async fn restart(&mut self, lab: &mut Lab) -> Result<(), Doubt> {
        lab.engine.close_from(0).await;
        if let Some(server) = self.server.take() {
            server.stop().await;
        }
        self.server = Launched::start(&self.wire).await?;
        Ok(())
    }

    /// Whether a call made alone on a new session succeeds, given a few tries.
    pub async fn is_healthy(&mut self, lab: &mut Lab) -> bool {
        for nth in 0..3 {
            let ask = lab.judgeable(lab.slowest_probe(), 0, nth);
            let round = lab.alone(&[ask], Alone::OnNew(0)).await;
            match &round.exchanges[0].reply.end {
                crate::history::End::TimedOut(_) => break,
                _ if lab.oracle.read(&round.exchanges[0]).is_some() => return true,
                _ => {}
            }
        }
        false
    }

    /// Says so if the server's process has ended or its port has closed.
    pub async fn death(&self, lab: &Lab, when: &str) -> Option<Doubt> {
        let next = "find out from its own log why it ended; a crash under load is a fault to fix";
        if lab.endpoint().transport == Transport::Stdio {
            let process = lab.engine.session(0).ok()?.process()?;
            tokio::time::timeout(Duration::from_millis(100), process.exited()).await.ok()?;
            return Some(process.explain(Doubt::new(format!("the server's process ended {when}"), next)).await);
        }
        // A dying process closes its connections a moment before its port.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let url = self.wire.dead_address().await?;
        Some(self.with_output(Doubt::new(format!("the server stopped listening at {url} {when}"), next)).await)
    }

    pub async fn with_output(&self, doubt: Doubt) -> Doubt {
        match &self.server {
            Some(server) => server.process.explain(doubt).await,
            None => doubt,
        }
    }

    pub async fn clean_up(&mut self) {
        self.progress.stage("closing sessions");
        self.wire.close_all().await;
        if let Some(server) = self.server.take() {
            server.stop().await;
        }
    }
}

fn dry_run() -> Doubt {
    Doubt::new("this was a dry run: nothing was called", "run it again without --dry-run")
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.wire.abandon_all();
    }
}
