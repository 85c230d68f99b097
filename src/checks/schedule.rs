//! Runs the registry's checks in their order and eras, and keeps one check's damage from the next.

use std::sync::Arc;
use std::time::Duration;

use super::conclusion::{Checked, Conclusion, Unable};
use super::{Context, Entry, REGISTRY, Runner, ServerCheck, alone, teardown};
use crate::discover::{Candidate, Lab, choose, list, named_probes};
use crate::error::Error;
use crate::model::{Check, CheckOutcome, Ending, Finding, InconclusiveReason, ReasonKind, Status};
use crate::protocol::Revision;
use crate::scenario::{Checks, Scenario};
use crate::transport::Transport;

/// After this long, a default run does not repeat a check in the second era.
const DEFAULT_RUN: Duration = Duration::from_secs(35);

/// Why a run ends early.
pub enum Stop {
    Mistake(Error),
    Inconclusive(InconclusiveReason),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Mistake(error)
    }
}

impl From<InconclusiveReason> for Stop {
    fn from(reason: InconclusiveReason) -> Self {
        Self::Inconclusive(reason)
    }
}

impl Context<'_> {
    /// Lists what a server offers in one era, and chooses what may be called.
    pub async fn survey(&mut self, server: Arc<dyn Transport>) -> Result<(Lab, Vec<Candidate>), Stop> {
        self.begin("discovery");
        let mut lab = Lab::new(server, self.scenario.identities.len(), self.seed);
        list(&mut lab, self.scenario).await?.into_iter().for_each(|note| self.current.note(note));
        let candidates = choose(self.scenario, &lab.catalog, lab.identities > 1)?;
        if let Some(read_back) = &self.scenario.read_back {
            // A mistake in it should not wait until the other checks are done.
            drop(named_probes(read_back, &lab.catalog)?);
        }
        Ok((lab, candidates))
    }

    /// Makes what a check returned its outcome.
    pub(super) async fn conclude(&mut self, checked: Checked) {
        self.current.ending = Some(match checked {
            Ok(Conclusion { rounds, detail, findings, unsettled }) => {
                findings.into_iter().for_each(|finding| self.current.add_finding(finding));
                unsettled.map_or(Ending::Completed { rounds, detail }, Ending::Undecided)
            }
            Err(Unable::NotApplicable(reason)) => Ending::NotApplicable(reason),
            Err(Unable::Undecided(reason)) => Ending::Undecided(reason),
        });
        self.stamp_findings().await;
    }

    fn outcomes_of(&self, entry: &Entry) -> impl Iterator<Item = &CheckOutcome> {
        self.outcomes().filter(|outcome| outcome.check == entry.name)
    }
}

/// `eras` holds the server as each protocol era sees it.
pub async fn test_server(context: &mut Context<'_>, eras: Vec<Arc<dyn Transport>>) -> Result<(), Stop> {
    context.eras = eras.len();
    let mut labs = Vec::new();
    for server in eras {
        let (mut lab, candidates) = context.survey(server).await?;
        run_first(context, &mut lab, &candidates).await?;
        // Two processes of one stdio server may not be able to run side by side.
        lab.engine.close_from(0).await;
        labs.push(lab);
        if context.should_fail_fast() {
            break;
        }
    }
    let mut may_be_damaged = context.outcomes().any(CheckOutcome::saw_trouble);
    // Only a check that can be asked for by name is listed when it was left out.
    for entry in REGISTRY.iter().filter(|entry| entry.name.parse::<Check>().is_ok()) {
        match (why_skipped(context, entry, &labs), entry.run) {
            (_, Runner::Client(_)) => {}
            (Some(why), _) => {
                context.begin(entry.name);
                context.current.ending = Some(Ending::Skipped(why));
            }
            (None, Runner::Later(check)) => run_later(context, entry, check, &mut labs, &mut may_be_damaged).await?,
            (None, Runner::First(_)) => {}
        }
    }
    Ok(())
}

async fn run_first(
    context: &mut Context<'_>,
    lab: &mut Lab,
    candidates: &[Candidate],
) -> Result<(), InconclusiveReason> {
    if let Err(reason) = Box::pin(alone::calibrate(context, lab, candidates)).await {
        let death = lab.engine.death("during calls made alone").await;
        let is_explained = Box::pin(teardown::explains_failure(context, lab, candidates)).await;
        return if is_explained { Ok(()) } else { Err(death.unwrap_or(reason)) };
    }
    for entry in REGISTRY.iter().filter(|entry| (entry.is_chosen)(context.scenario)) {
        let Runner::First(check) = entry.run else { continue };
        context.begin(entry.name);
        let checked = check(context, lab).await;
        context.conclude(checked).await;
    }
    Ok(())
}

fn why_skipped(context: &Context<'_>, entry: &Entry, labs: &[Lab]) -> Option<&'static str> {
    let (scenario, is_default) = (context.scenario, context.scenario.checks == Checks::Default);
    let stops_at_a_fault = scenario.fail_fast || (is_default && !scenario.exhaustive && !is_required(scenario, entry));
    if !(entry.is_chosen)(scenario) {
        Some("not asked for; add it with --check")
    } else if stops_at_a_fault && context.has_fault() {
        Some("a fault was already found")
    } else {
        (is_default && labs.iter().all(|lab| lab.untestable_reason.is_some())).then_some("no tool could be tested")
    }
}

/// Whether the user asked for a chosen check, by its name or by a flag that only it uses.
fn is_required(scenario: &Scenario, entry: &Entry) -> bool {
    matches!(scenario.checks, Checks::Named(_))
        || (entry.name == super::lost_update::NAME && scenario.read_back.is_some())
}

async fn run_later(
    context: &mut Context<'_>,
    entry: &Entry,
    check: ServerCheck,
    labs: &mut [Lab],
    may_be_damaged: &mut bool,
) -> Result<(), InconclusiveReason> {
    let (name, is_default, has_two_eras) = (entry.name, context.scenario.checks == Checks::Default, labs.len() > 1);
    for (era, lab) in labs.iter_mut().filter(|lab| !lab.probes().is_empty()).enumerate() {
        let has_found = context.outcomes_of(entry).flat_map(|outcome| &outcome.findings).any(Finding::is_fault);
        if has_found || (era > 0 && is_default && context.recorder.now() > DEFAULT_RUN) {
            break;
        }
        let revision = lab.server().revision;
        context.begin(name);
        context.progress.stage(format!("{name}, {revision}"));
        if *may_be_damaged && lab.server().can_restart {
            lab.engine.restart().await?;
        }
        // It starts servers of its own, so the state of this one does not matter.
        let checked = if name == super::cold_start::NAME || lab.is_healthy().await {
            check(context, lab).await
        } else {
            let next = format!("restart it, and run --check {name} by itself");
            Err(ReasonKind::ServerFailed.because("the server no longer answers calls made alone", next).into())
        };
        let CheckOutcome { refused, calls, .. } = context.current;
        let too_refused = (refused > 0 && refused >= calls).then(|| {
            let what = format!("the server refused so many calls that {name} had no overlap to judge");
            ReasonKind::Refused.because(what, "raise its rate limit for the test, or leave the check out")
        });
        let in_era = |done: Conclusion| Conclusion {
            detail: format!("{} in {revision}", done.detail),
            unsettled: done.unsettled.or(too_refused),
            ..done
        };
        context.conclude(checked.map(in_era)).await;
        *may_be_damaged = context.current.saw_trouble();
        lab.close_sessions().await;
        if has_two_eras {
            lab.engine.close_from(0).await;
        }
    }
    let never_ran = context.outcomes_of(entry).all(|outcome| outcome.status() == Status::NotRun);
    let ending = context.outcomes_of(entry).next().and_then(|outcome| outcome.ending.clone());
    if let Some(Ending::NotApplicable(reason)) = ending.filter(|_| never_ran && is_required(context.scenario, entry)) {
        context.begin(name);
        context
            .current
            .add_reason(InconclusiveReason { what: format!("{name} could not run: {}", reason.what), ..reason });
    }
    Ok(())
}

pub async fn test_client(context: &mut Context<'_>) -> Result<(), Stop> {
    let mut driver = super::client::Driver::new(context)?;
    test_client_era(context, &mut driver).await?;
    // A client that prefers the modern era has other code for the older one, where sessions are.
    if context.scenario.protocol.is_none() && driver.used.is_modern() && !context.has_fault() {
        driver.offer(Revision::Nov2025);
        if let Err(reason) = test_client_era(context, &mut driver).await {
            context.current.note(format!("It was not tested in {}: {}", Revision::Nov2025, reason.what));
        }
    }
    Ok(())
}

/// The checks share the client's starts. Once one fails, the rest judge only those that were made.
async fn test_client_era(
    context: &mut Context<'_>,
    driver: &mut super::client::Driver,
) -> Result<(), InconclusiveReason> {
    for entry in REGISTRY.iter().filter(|entry| (entry.is_chosen)(context.scenario)) {
        let Runner::Client(check) = entry.run else { continue };
        context.begin(entry.name);
        let checked = check(context, driver).await;
        context.conclude(checked).await;
        context.current.ending.take_if(|_| driver.failure.is_some());
    }
    driver.failure.take().map_or(Ok(()), Err)
}
