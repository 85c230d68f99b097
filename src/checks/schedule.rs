//! Runs the registry's checks in their order and eras, and keeps one check's damage from the next.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::conclusion::{Checked, Conclusion, Unable};
use super::{Context, Entry, REGISTRY, Runner, ServerCheck, alone, teardown};
use crate::discover::{Candidate, Lab, choose, command_with, list, named_probes, set_up};
use crate::error::Error;
use crate::judge::Probe;
use crate::model::{Check, CheckOutcome, Ending, Finding, InconclusiveReason, Reach, ReasonKind, Status};
use crate::protocol::{Method, Revision};
use crate::scenario::{Checks, Scenario};
use crate::transport::Transport;

/// After this long, a default run starts no further check that was not asked for, nor repeats one in the second era.
const DEFAULT_RUN: Duration = Duration::from_secs(85);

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
    pub async fn survey(
        &mut self,
        server: Arc<dyn Transport>,
        makes_calls: bool,
    ) -> Result<(Lab, Vec<Candidate>), Stop> {
        self.begin("discovery");
        let mut lab = Lab::new(server, self.scenario.identities.len(), self.seed);
        list(&mut lab, self.scenario).await?.into_iter().for_each(|note| self.current.note(note));
        if makes_calls {
            set_up(&mut lab, self.scenario).await??;
        }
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
    let (mut labs, mut failures) = (Vec::new(), Vec::new());
    let revisions: Vec<Revision> = eras.iter().map(|server| server.info().revision).collect();
    for (server, &revision) in eras.into_iter().zip(&revisions) {
        let (faults, first_outcome) = (context.has_fault(), context.outcomes().count());
        match run_first(context, server).await {
            Ok(lab) => labs.push(lab),
            Err(Stop::Inconclusive(reason)) if revisions.len() > 1 => context.current.reasons.push(reason),
            Err(stop) => return Err(stop),
        }
        let is_unproven = context.outcomes().skip(first_outcome).any(|outcome| outcome.all_reasons().next().is_some());
        failures.extend((is_unproven && !faults).then_some((revision, first_outcome..context.outcomes().count())));
        if context.should_fail_fast() {
            break;
        }
    }
    if let ([(failing, outcomes)], [_, _], false) = (failures.as_slice(), revisions.as_slice(), context.has_fault()) {
        name_the_revision(context, *failing, revisions[usize::from(revisions[0] == *failing)], outcomes.clone());
    }
    note_lone_revision(context);
    if labs.is_empty() {
        return Ok(());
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

/// Calibrates one era, and runs the checks that come before any that could damage the server.
async fn run_first(context: &mut Context<'_>, server: Arc<dyn Transport>) -> Result<Lab, Stop> {
    let (mut lab, candidates) = context.survey(server, true).await?;
    let mut failure = Box::pin(alone::calibrate(context, &mut lab, &candidates)).await.err();
    if failure.is_some() {
        failure = lab.engine.death("during calls made alone").await.or(failure);
        let is_explained = Box::pin(teardown::explains_failure(context, &mut lab, &candidates)).await;
        failure.take_if(|_| is_explained);
    }
    for entry in REGISTRY.iter().filter(|entry| (entry.is_chosen)(context.scenario)) {
        let (Runner::First(check), false) = (entry.run, lab.probes().is_empty()) else { continue };
        context.begin(entry.name);
        let checked = check(context, &mut lab).await;
        context.conclude(checked).await;
    }
    lab.probes_mut().retain(|probe| !probe.is_extra);
    // Two processes of one stdio server may not be able to run side by side.
    lab.engine.close_from(0).await;
    failure.map_or(Ok(lab), |reason| Err(reason.into()))
}

/// Says that these outcomes' reasons hold in one revision only, and how to test the other by itself.
fn name_the_revision(context: &mut Context<'_>, failing: Revision, working: Revision, outcomes: Range<usize>) {
    let command = command_with(context.scenario, &["--protocol", working.as_str()]);
    for reason in context.outcomes_mut().take(outcomes.end).skip(outcomes.start).flat_map(CheckOutcome::all_reasons_mut)
    {
        reason.what = format!("in {failing}, though not in {working}, {}", reason.what);
        (reason.next, reason.command) = (format!("test only {working}, with --protocol"), Some(command.clone()));
    }
}

fn note_lone_revision(context: &mut Context<'_>) {
    let layouts = || context.outcomes().flat_map(|outcome| &outcome.layouts);
    let Some(failing) = layouts().find(|layout| layout.failed_rounds > 0).map(|layout| layout.protocol) else { return };
    let mut others = layouts().filter(|layout| layout.protocol != failing).peekable();
    if others.peek().is_some() && others.all(|layout| layout.failed_rounds == 0) {
        drop(others);
        context
            .current
            .note(format!("Only rounds in {failing} failed; --protocol {failing} tests that revision by itself."));
    }
}

fn why_skipped(context: &Context<'_>, entry: &Entry, labs: &[Lab]) -> Option<&'static str> {
    let (scenario, is_default) = (context.scenario, context.scenario.checks == Checks::Default);
    let is_working_tool = |probe: &Probe| probe.reach == Reach::Real && probe.operation.method == Method::CallTool;
    let has_no_working_tool = |lab: &Lab| lab.untestable_reason.is_some() && !lab.probes().iter().any(is_working_tool);
    let stops_at_a_fault = scenario.fail_fast || (is_default && !scenario.exhaustive && !is_required(scenario, entry));
    if !(entry.is_chosen)(scenario) {
        Some("not asked for; add it with --check")
    } else if stops_at_a_fault && context.has_fault() {
        Some("a fault was already found")
    } else if stops_at_a_fault && is_default && context.recorder.now() > DEFAULT_RUN {
        Some("the run had no time left; add it with --check")
    } else {
        (is_default && !is_required(scenario, entry) && labs.iter().all(has_no_working_tool))
            .then_some("no tool could be tested")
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
