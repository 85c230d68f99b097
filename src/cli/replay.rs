//! `replay`.

use super::flags::ReplayFlags;
use crate::diagnose::named_calls;
use crate::error::{Error, Result};
use crate::model::{Check, Finding, Kind, Release, SetupStep};
use crate::render::export::{header_variable, identity_variable};
use crate::report::{Report, load};
use crate::run::Mode;
use crate::scenario::{Checks, Command, Given, Identity, NamedCall, Scenario, Target, Variables, parse_url};
use crate::secrets::REDACTED;
use crate::text::shell_line;
use crate::transport::is_loopback;

pub async fn replay(flags: &ReplayFlags) -> Result<u8> {
    let saved = load(&flags.report)?;

    let mut scenarios = Vec::new();
    for report in saved.parts() {
        let mut checks: Vec<&str> = Vec::new();
        for finding in report.findings.iter().filter(|finding| finding.reproduction.is_some() || report.target.client) {
            // One run of a client, or of a check other than `crossing`, shows all that it found.
            let check = if report.target.client { "client" } else { finding.check.as_str() };
            if !checks.contains(&check) {
                checks.push(check);
                scenarios.push(scenario(flags, report, finding)?);
            }
        }
    }
    if scenarios.is_empty() {
        let message = format!("{} holds no reproduction; its verdict is {}", flags.report.display(), saved.verdict);
        return Err(Error::new(message).help("give a report with a finding"));
    }
    let outputs = flags.outputs.prepare_beside(&scenarios)?;
    outputs.deliver(super::test::in_turn(&scenarios, Mode::Test, false).await?)
}

fn scenario(flags: &ReplayFlags, report: &Report, finding: &Finding) -> Result<Scenario> {
    let mut scenario = Scenario::new(target(flags, report)?);
    scenario.name = report.scenario.clone();
    scenario.batch = report.batch.max(2);
    // A warning that remains must fail too, or a replay could not say that it does.
    scenario.gates.strict = !finding.is_fault();
    if let Some(reproduction) = &finding.reproduction {
        scenario.calls = named_calls(&reproduction.calls);
        scenario.read_back = named_calls(reproduction.read_back.as_slice()).pop();
        let check = finding.check.parse().unwrap_or(Check::Crossing);
        scenario.checks = Checks::Named(vec![check]);
        scenario.sessions = vec![reproduction.sessions];
        scenario.era = Some(reproduction.protocol);
        if finding.check == Check::Crossing.as_str()
            && reproduction.calls.len() >= 2
            && finding.failed_rounds + u64::from(reproduction.release == Release::Serial) > 0
        {
            scenario.batch = reproduction.calls.len().max(report.target.identities.len());
            scenario.replay = Some(reproduction.clone());
        } else if matches!(finding.kind, Kind::StaleIdentity | Kind::ReplicaBound) {
            scenario.rounds = Some(10);
        }
    }
    flags.rounds.apply(&mut scenario)?;
    flags.logs.apply(&mut scenario);
    scenario.hides_data = flags.outputs.hide_data;
    flags.credentials.apply(&mut scenario)?;
    // An identity that had no headers needs no credential.
    for name in &report.target.identities_without_headers {
        scenario.identities.push(Identity { name: name.clone(), headers: Vec::new(), setup: Vec::new() });
    }
    // A report can come from anyone, so it does not get to choose where the environment's credentials go.
    let is_local = |url: &String| parse_url(url).is_ok_and(|url| is_loopback(&url));
    if !flags.urls.is_empty() || scenario.target.urls.iter().all(is_local) {
        from_environment(&mut scenario, report)?;
    } else if scenario.identities.len() < report.target.identities.len()
        || (scenario.target.headers.is_empty() && !report.target.headers.is_empty())
    {
        let message =
            format!("the run had credentials, and the report names a remote server: {}", report.target.label());
        return Err(Error::new(message).help("give the URL to send it those in the environment, or give them as flags"));
    }
    finding.reproduction.iter().for_each(|reproduction| add_setup(&mut scenario, &reproduction.setup));
    scenario.validate().map(|()| scenario)
}

fn add_setup(scenario: &mut Scenario, steps: &[SetupStep]) {
    for step in steps {
        let call =
            NamedCall { captures: step.capture.clone(), ..NamedCall::tool(&step.tool, Some(step.arguments.clone())) };
        match scenario.identities.iter_mut().find(|identity| Some(&identity.name) == step.identity.as_ref()) {
            Some(identity) => identity.setup.push(call),
            None => scenario.setup.push(call),
        }
    }
}

fn target(flags: &ReplayFlags, report: &Report) -> Result<Target> {
    let saved = &report.target;
    let (has_url, has_command) = (!flags.urls.is_empty(), !flags.command.is_empty());
    let mut target = Target {
        urls: saved.urls.clone(),
        pid: flags.pid,
        client: saved.transport.filter(|_| saved.client),
        ..Target::default()
    };
    if flags.start && saved.command.is_empty() {
        return Err(
            Error::new("the report holds no command to start").help("leave --start out, or give a command after `--`")
        );
    }
    if !flags.start && !has_url && !has_command && saved.urls.is_empty() {
        let message = format!(
            "the report is of a command, which is started only when you say so: {}",
            shell_line(&saved.command)
        );
        return Err(Error::new(message).help("if you trust it, add --start; or give another after `--`"));
    }
    let command = if flags.start { &saved.command } else { &flags.command };
    Given { urls: flags.urls.clone(), command: command.clone() }.replace(&mut target, &mut Variables::default())?;
    if let Some(Command { cwd, .. }) = target.command.as_mut().filter(|_| flags.start) {
        cwd.clone_from(&saved.cwd);
    }
    if target.urls.iter().chain(command).any(|text| text.contains(REDACTED)) {
        return Err(Error::new("the report's URL or command held a credential, which was not saved")
            .help("give the URL or the command again"));
    }
    Ok(target)
}

/// Credentials that the run had and the flags do not give come from variables named after them.
fn from_environment(scenario: &mut Scenario, report: &Report) -> Result<()> {
    let mut variables = Variables::default();
    for name in &report.target.headers {
        let is_given = scenario.target.headers.iter().any(|header| header.name.eq_ignore_ascii_case(name));
        if !is_given && std::env::var_os(header_variable(name)).is_some() {
            scenario.target.headers.push(variables.header_of(name, &format!("${{{}}}", header_variable(name)))?);
        }
    }
    for name in &report.target.identities {
        if scenario.identities.iter().all(|identity| identity.name != *name) {
            let variable = identity_variable(name);
            let header = variables.header_of("Authorization", &format!("${{{variable}}}")).map_err(|_| {
                Error::new(format!("the report was made with the identity `{name}`, whose credential is not saved"))
                    .help(format!("give --identity '{name}=Header: value', or set {variable}"))
            })?;
            scenario.add_identity(name.clone(), header);
        }
    }
    Ok(())
}
