//! Lays flags over a scenario.

use super::flags::{
    AccessFlags, CallFlags, CredentialFlags, GateFlags, LayoutFlags, LogFlags, RoundFlags, ServerFlags,
};
use crate::error::{Error, Result};
use crate::scenario::{
    Baseline, Checks, Gates, Given, NamedCall, OAuth, RequiredTools, Scenario, Target, Variables, from_config,
    parse_call, parse_duration, parse_field, parse_rate, read_header_file,
};

/// Reads a flag's value, and names the flag in any error.
pub fn of_flag<T>(flag: &str, value: Option<&String>, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    value.map(|value| read(value).map_err(|error| error.within(flag))).transpose()
}

impl ServerFlags {
    pub fn given(&self) -> Given {
        Given { urls: self.urls.clone(), command: self.command.clone() }
    }

    pub fn scenario(&self) -> Result<Scenario> {
        let mut target = match &self.config {
            Some(path) => from_config(path, self.server.as_deref())?,
            None => Target::default(),
        };
        let mut variables = Variables::default();
        self.given().replace(&mut target, &mut variables)?;
        target.hidden.append(&mut variables.hidden);
        Ok(Scenario::new(target))
    }
}

impl CallFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        if !self.tool.is_empty() || !self.call.is_empty() {
            scenario.calls = self.tool.iter().map(|tool| NamedCall::tool(tool, None)).collect();
        }
        for call in &self.call {
            scenario.calls.extend(of_flag("--call", Some(call), parse_call)?);
        }
        for field in &self.ignore {
            scenario.ignore.extend(of_flag("--ignore", Some(field), parse_field)?);
        }
        scenario.read_back = of_flag("--read-back", self.read_back.as_ref(), parse_call)?.or(scenario.read_back.take());
        Ok(())
    }
}

impl AccessFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        scenario.allow = of_flag("--allow", self.allow.as_ref(), str::parse)?.or(scenario.allow);
        scenario.skipped_tools.extend(self.skip_tool.iter().cloned());
        for call in &self.setup {
            scenario.setup.extend(of_flag("--setup", Some(call), parse_call)?);
        }
        Ok(())
    }
}

impl LayoutFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        if !self.check.is_empty() {
            scenario.checks =
                Checks::parse(self.check.iter().map(String::as_str)).map_err(|error| error.within("--check"))?;
        }
        if !self.sessions.is_empty() {
            let layouts = self.sessions.iter().map(|name| name.parse());
            scenario.sessions = layouts.collect::<Result<_>>().map_err(|error| error.within("--sessions"))?;
        }
        scenario.batch = self.batch.unwrap_or(scenario.batch);
        scenario.protocol = of_flag("--protocol", self.protocol.as_ref(), str::parse)?.or(scenario.protocol);
        scenario.target.pid = self.pid.or(scenario.target.pid);
        Ok(())
    }
}

impl RoundFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        let duration = of_flag("--duration", self.duration.as_ref(), parse_duration)?;
        // Either flag sets the run's length, so the file's other way of saying it must not cut that short.
        if self.rounds.is_some() || duration.is_some() {
            (scenario.rounds, scenario.duration) = (self.rounds, duration);
        }
        scenario.fail_fast |= self.fail_fast;
        scenario.timeout = of_flag("--timeout", self.timeout.as_ref(), parse_duration)?.unwrap_or(scenario.timeout);
        scenario.seed = self.seed.or(scenario.seed);
        Ok(())
    }
}

impl CredentialFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        let mut variables = Variables::default();
        let target = &mut scenario.target;
        if let Some(path) = &self.header_file {
            target.headers.extend(read_header_file(path, &mut variables)?);
        }
        for header in &self.header {
            target.headers.extend(of_flag("--header", Some(header), |line| variables.header(line))?);
        }
        let mut expand = |flag, value: &Option<String>| of_flag(flag, value.as_ref(), |text| variables.expand(text));
        let (url, id) =
            (expand("--oauth-token-url", &self.oauth_token_url)?, expand("--oauth-client-id", &self.oauth_client_id)?);
        if let (Some(token_url), Some(client_id), Some(client_secret)) =
            (url, id, expand("--oauth-client-secret", &self.oauth_client_secret)?)
        {
            target.oauth = Some(OAuth { token_url, client_id, client_secret, scopes: self.oauth_scope.clone() });
        }
        target.ca = self.ca.clone().or(target.ca.take());
        if !self.identity.is_empty() {
            scenario.identities.clear();
        }
        for identity in &self.identity {
            let malformed = || {
                Error::new("--identity: it does not start with a name and `=`").help("write it as 'NAME=Header: value'")
            };
            let (name, header) = identity
                .split_once('=')
                .filter(|(name, _)| !name.is_empty() && !name.contains(':'))
                .ok_or_else(malformed)?;
            scenario.add_identity(
                name.trim().to_owned(),
                variables.header(header).map_err(|error| error.within("--identity"))?,
            );
        }
        scenario.target.hidden.append(&mut variables.hidden);
        Ok(())
    }
}

impl LogFlags {
    pub fn apply(&self, scenario: &mut Scenario) {
        scenario.trace = self.trace.clone().or(scenario.trace.take());
        scenario.server_log = self.server_log.clone().or(scenario.server_log.take());
    }
}

impl GateFlags {
    pub fn gates(&self) -> Result<Gates> {
        Ok(Gates {
            max_rate: of_flag("--max-rate", self.max_rate.as_ref(), parse_rate)?,
            assure: of_flag("--assure", self.assure.as_ref(), parse_rate)?,
            strict: self.strict,
            require_tools: of_flag("--require-tools", self.require_tools.as_ref(), RequiredTools::parse)?,
            expected: Vec::new(),
            baseline: self.baseline.as_deref().map(Baseline::load).transpose()?,
        })
    }
}
