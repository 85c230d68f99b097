//! The headers that each identity sends, with an OAuth token that is renewed before it expires.

use std::sync::Mutex;
use std::time::Duration;

use base64::prelude::*;
use oauth2::basic::BasicClient;
use oauth2::{AuthType, ClientId, ClientSecret, RequestTokenError, Scope, TokenResponse, TokenUrl};
use tokio::time::Instant;

use super::http::general_client;
use crate::error::Result;
use crate::model::{Absence, Outcome};
use crate::scenario::{Header, OAuth, Scenario, parse_url};
use crate::secrets::Secrets;

const TOKEN_DEADLINE: Duration = Duration::from_secs(10);

pub struct Credentials {
    /// For each identity, lines of `Name: value\r\n`. With no identities there is one.
    headers: Vec<String>,
    tokens: Option<Tokens>,
}

struct Tokens {
    settings: OAuth,
    resource: String,
    client: reqwest::Client,
    secrets: Secrets,
    current: Mutex<Option<Token>>,
    fetching: tokio::sync::Mutex<()>,
}

struct Token {
    value: String,
    renew_at: Option<Instant>,
}

impl Credentials {
    pub fn new(scenario: &Scenario, secrets: &Secrets) -> Result<Self> {
        let target = &scenario.target;
        let agent = concat!("mcp-crosstalk/", env!("CARGO_PKG_VERSION"));
        let mut common = vec![Header { name: "User-Agent".into(), value: agent.into() }];
        if let Some(header) = target.urls.first().and_then(|url| basic_from_url(url)) {
            secrets.add(&header.value);
            common.push(header);
        }
        common.extend(target.headers.iter().cloned());
        let mut headers: Vec<_> =
            scenario.identities.iter().map(|identity| lines(&common, &identity.headers)).collect();
        if headers.is_empty() {
            headers.push(lines(&common, &[]));
        }
        let tokens = target.oauth.as_ref().map(|settings| {
            Result::<_>::Ok(Tokens {
                settings: settings.clone(),
                resource: target.urls[0].clone(),
                client: general_client(&parse_url(&settings.token_url)?, target.ca.as_deref())?,
                secrets: secrets.clone(),
                current: Mutex::default(),
                fetching: tokio::sync::Mutex::default(),
            })
        });
        Ok(Self { headers, tokens: tokens.transpose()? })
    }

    pub async fn write(&self, identity: usize, headers: &mut String) -> Result<(), Outcome> {
        let own = &self.headers[identity];
        headers.push_str(own);
        if let Some(tokens) = self.tokens.as_ref().filter(|_| !own.contains("\nAuthorization: ")) {
            let token = Box::pin(tokens.valid())
                .await
                .map_err(|problem| Outcome::Gone(Absence::NoToken, format!("no OAuth token: {problem}")))?;
            headers.extend(["Authorization: Bearer ", &token, "\r\n"]);
        }
        Ok(())
    }

    /// Forgets the token after a 401. True if there is a way to get another.
    pub fn renew(&self) -> bool {
        self.tokens.as_ref().inspect(|tokens| *tokens.current.lock().unwrap() = None).is_some()
    }
}

/// A later header replaces an earlier one of the same name. `Host` comes first, where the HTTP layer looks for it.
fn lines(common: &[Header], own: &[Header]) -> String {
    let mut lines: Vec<(&str, &str)> = Vec::new();
    for Header { name, value } in common.iter().chain(own) {
        let name = ["Host", "Authorization"].into_iter().find(|usual| name.eq_ignore_ascii_case(usual)).unwrap_or(name);
        lines.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
        lines.push((name, value));
    }
    // The transport fixes these two, and clients' config files often repeat them.
    lines.retain(|(name, _)| !["accept", "content-type"].iter().any(|fixed| name.eq_ignore_ascii_case(fixed)));
    lines.sort_by_key(|(name, _)| (*name != "Host", *name == "Authorization"));
    lines.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect()
}

fn basic_from_url(url: &str) -> Option<Header> {
    let url = url::Url::parse(url).ok().filter(|url| !url.username().is_empty() || url.password().is_some())?;
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    Some(Header { name: "Authorization".into(), value: format!("Basic {}", BASE64_STANDARD.encode(pair)) })
}

impl Tokens {
    async fn valid(&self) -> Result<String, String> {
        let _one_at_a_time = self.fetching.lock().await;
        let unexpired = |token: &&Token| token.renew_at.is_none_or(|renew_at| Instant::now() < renew_at);
        if let Some(token) = self.current.lock().unwrap().as_ref().filter(unexpired) {
            return Ok(token.value.clone());
        }
        // Authorisation servers take the secret either in a header or in the form.
        let token = match self.fetch(AuthType::BasicAuth).await {
            Ok(token) => token,
            Err(first) => self.fetch(AuthType::RequestBody).await.map_err(|_| first)?,
        };
        self.secrets.add(&token.value);
        Ok(self.current.lock().unwrap().insert(token).value.clone())
    }

    async fn fetch(&self, style: AuthType) -> Result<Token, String> {
        let settings = &self.settings;
        let client = BasicClient::new(ClientId::new(settings.client_id.clone()))
            .set_client_secret(ClientSecret::new(settings.client_secret.clone()))
            .set_token_uri(TokenUrl::new(settings.token_url.clone()).map_err(|problem| problem.to_string())?)
            .set_auth_type(style);
        let http = self.client.clone();
        let send = move |request: oauth2::HttpRequest| {
            let (parts, body) = request.into_parts();
            let request = http.post(parts.uri.to_string()).headers(parts.headers).body(body).timeout(TOKEN_DEADLINE);
            async move {
                let response = request.send().await?;
                let mut reply = oauth2::HttpResponse::default();
                (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
                *reply.body_mut() = response.bytes().await?.into();
                Ok::<_, reqwest::Error>(reply)
            }
        };
        let asked = Instant::now();
        let request = client.exchange_client_credentials().add_extra_param("resource", &self.resource);
        let request = request.add_scopes(settings.scopes.iter().cloned().map(Scope::new));
        let granted = request.request_async(&send).await.map_err(|problem| match problem {
            RequestTokenError::ServerResponse(refusal) => format!("{} answered {refusal}", settings.token_url),
            RequestTokenError::Request(_) => format!("{} cannot be reached", settings.token_url),
            _ => format!("{} did not answer with a token", settings.token_url),
        })?;
        let header = Header { name: "Authorization".into(), value: granted.access_token().secret().clone() };
        header.validate().map_err(|_| "the token holds a control character".to_owned())?;
        let renew_at = granted.expires_in().and_then(|life| asked.checked_add(life / 4 * 3));
        Ok(Token { value: header.value, renew_at })
    }
}
