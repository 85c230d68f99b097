//! The headers that each identity sends, with an OAuth token that is renewed before it expires.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use base64::prelude::*;

use super::oauth::{Agent, Source, Tokens};
use crate::error::{Error, Result};
use crate::model::{Absence, Advice, Outcome};
use crate::scenario::{DEFAULT_LOGIN, Header, Identity, Scenario, command_with, login_command, parse_url, server_of};
use crate::secrets::Secrets;

pub const USER_AGENT: &str = concat!("mcp-crosstalk/", env!("CARGO_PKG_VERSION"));

pub struct Credentials {
    /// One for each identity. With no identities there is one.
    callers: Vec<Caller>,
    /// The last that was turned away.
    refused: AtomicUsize,
    /// None on stdio.
    agent: Option<Agent>,
    scenario: Scenario,
}

struct Caller {
    /// Lines of `Name: value\r\n`.
    headers: String,
    tokens: Option<Arc<Tokens>>,
}

impl Credentials {
    pub fn new(scenario: &Scenario, secrets: &Secrets) -> Result<Self> {
        let target = &scenario.target;
        let mut common = vec![Header { name: "User-Agent".into(), value: USER_AGENT.into() }];
        if let Some(header) = target.urls.first().and_then(|url| basic_from_url(url)) {
            secrets.add(&header.value);
            common.push(header);
        }
        common.extend(target.headers.iter().cloned());
        let agent = target
            .urls
            .first()
            .map(|url| Agent::new(parse_url(url)?, target.ca.clone(), secrets.clone()))
            .transpose()?;
        let tokens = |source| agent.clone().map(|agent| Tokens::new(source, agent));
        let of_client = target.oauth.clone().map(Source::ClientCredentials).and_then(tokens);
        let caller = |identity: &Identity| {
            let headers = lines(&common, &identity.headers);
            let (others, own) =
                headers.split_once("\r\nAuthorization: ").map_or((&*headers, false), |(others, _)| (others, true));
            Ok(match identity.login {
                true => Caller {
                    headers: others.trim_end().to_owned() + "\r\n",
                    tokens: tokens(saved_login(scenario, &identity.name)?),
                },
                false => Caller { tokens: of_client.clone().filter(|_| !own), headers },
            })
        };
        let nobody = [Identity::default()];
        let callers = if scenario.identities.is_empty() { &nobody } else { scenario.identities.as_slice() };
        let callers = callers.iter().map(caller).collect::<Result<_>>()?;
        Ok(Self { callers, refused: AtomicUsize::new(0), agent, scenario: scenario.clone() })
    }

    /// Returns the number of the OAuth token that it wrote, or 0.
    pub async fn write(&self, identity: usize, headers: &mut String) -> Result<u64, Outcome> {
        let caller = &self.callers[identity];
        headers.push_str(&caller.headers);
        let Some(tokens) = &caller.tokens else { return Ok(0) };
        let (token, number) = Box::pin(tokens.valid()).await.map_err(|problem| {
            self.refused.store(identity, Relaxed);
            Outcome::Gone(Absence::NoToken, format!("no OAuth token: {problem}"))
        })?;
        headers.extend(["Authorization: Bearer ", &token, "\r\n"]);
        Ok(number)
    }

    /// Takes note of a response to a request with this token. True if it is a 401 that another token may cure.
    pub fn answered(&self, identity: usize, token: u64, status: u16) -> bool {
        if matches!(status, 401 | 403) {
            self.refused.store(identity, Relaxed);
        }
        self.callers[identity].tokens.as_ref().is_some_and(|tokens| tokens.answered(token, status))
    }

    /// What to do when the server or its token endpoint has turned a caller away like this.
    pub async fn advice(&self, outcome: &Outcome) -> Option<Advice> {
        let (scenario, agent, refused) = (&self.scenario, self.agent.as_ref()?, self.refused.load(Relaxed));
        let (caller, server) = (&self.callers[refused], server_of(&scenario.target.urls[0]).ok()?);
        let log_in = login_command(&server, &scenario.identity_name(refused).unwrap_or_else(|| DEFAULT_LOGIN.into()));
        Some(match caller.tokens.as_ref().map(|tokens| &tokens.source) {
            Some(Source::Login(_)) if matches!(outcome, Outcome::Gone(..)) => Advice::new("log in again", log_in),
            Some(Source::Login(_)) => {
                Advice::new("log in again, with the --oauth-scope or --oauth-resource that it asks for", log_in)
            }
            Some(Source::ClientCredentials(settings)) => {
                let discovered =
                    agent.protection().await.ok().and_then(|protection| agent.resource(&protection, None).ok()?);
                // The other of the two usual resources.
                let other = if settings.resource.is_none() { Some("none".to_owned()) } else { discovered };
                let other = other.filter(|other| Some(other) != settings.resource.as_ref());
                let command = other.map(|other| command_with(scenario, &["--oauth-resource", &other]));
                match outcome {
                    Outcome::Gone(_, problem) => Advice::new(
                        "check the token URL, the client id and the secret; --oauth-resource changes what is asked for",
                        command.filter(|_| problem.contains("invalid_target") || problem.contains("invalid_request")),
                    ),
                    _ => Advice::new(
                        "it refuses a new token: give the audience that it expects with --oauth-resource, or its scope with --oauth-scope",
                        command,
                    ),
                }
            }
            None => {
                let offers_login = async {
                    agent.authorisation_server(&agent.protection().await.ok()?).await.ok()?.authorization_endpoint
                };
                match (offers_login.await.is_some(), caller.headers.contains("\nAuthorization: ")) {
                    (true, false) => Advice::new("log in, and run this again", log_in),
                    (true, true) => {
                        Advice::new("give a token that was issued for it; or log in, and leave the header out", log_in)
                    }
                    (false, true) => {
                        Advice::new("give credentials that it accepts, in place of that Authorization header", None)
                    }
                    (false, false) => Advice::new(
                        "give credentials that it accepts, with --header",
                        command_with(scenario, &["--header", "Authorization: Bearer ${TOKEN}"]),
                    ),
                }
            }
        })
    }
}

fn saved_login(scenario: &Scenario, identity: &str) -> Result<Source> {
    let server = server_of(&scenario.target.urls[0])?;
    let login = scenario.logins()?.into_iter().find(|login| login.identity == identity).ok_or_else(|| {
        // A token given in place of a name must not be repeated.
        let name = if identity.len() <= 24 && !identity.contains(' ') { identity } else { "NAME" };
        let target = if scenario.target.urls.len() > 1 { "all of these URLs" } else { &server };
        Error::new(format!("the identity `{name}` has no login for {target}"))
            .help(format!("run {}, or write it as 'NAME=Header: value'", login_command(&server, name)))
    })?;
    Ok(Source::Login(Box::new(login)))
}

/// A later header replaces an earlier one of the same name. `Host` comes first, where the HTTP layer looks for it.
fn lines(common: &[Header], own: &[Header]) -> String {
    let mut lines: Vec<(&str, &str)> = Vec::new();
    for Header { name, value } in common.iter().chain(own) {
        let name = ["Host", "Authorization", "Cookie"]
            .into_iter()
            .find(|usual| name.eq_ignore_ascii_case(usual))
            .unwrap_or(name);
        lines.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
        lines.push((name, value));
    }
    // The transport fixes these, and clients' config files often repeat them.
    lines.retain(|(name, _)| {
        !["accept", "accept-encoding", "content-type"].iter().any(|fixed| name.eq_ignore_ascii_case(fixed))
    });
    lines.sort_by_key(|(name, _)| (*name != "Host", *name == "Authorization"));
    lines.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect()
}

fn basic_from_url(url: &str) -> Option<Header> {
    let url = url::Url::parse(url).ok().filter(|url| !url.username().is_empty() || url.password().is_some())?;
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    Some(Header { name: "Authorization".into(), value: format!("Basic {}", BASE64_STANDARD.encode(pair)) })
}
