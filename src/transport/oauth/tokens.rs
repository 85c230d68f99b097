//! One caller's token, renewed once however many calls wait for it.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::Agent;
use super::grant::Offer;
use crate::scenario::{DEFAULT_LOGIN, Grant, Login, Logins, OAuth, OAuthClient};

pub enum Source {
    ClientCredentials(OAuth),
    Login(Box<Login>),
}

pub struct Tokens {
    pub source: Source,
    agent: Agent,
    current: Mutex<Current>,
    /// Held during a renewal. For client credentials, it keeps the client that has worked.
    renewing: Arc<tokio::sync::Mutex<Option<OAuthClient>>>,
}

#[derive(Default)]
struct Current {
    grant: Option<Grant>,
    /// Counts the tokens, so that a 401 for an earlier one costs no further renewal.
    number: u64,
    /// Set until the server takes a new token. If it refuses that, another would fare no better.
    is_untried: bool,
    is_refused: bool,
    /// Why a login cannot be renewed. Its refresh token may be spent, so it is not offered again.
    failure: Option<String>,
}

impl Current {
    fn usable(&self) -> Option<(String, u64)> {
        let is_fresh = |grant: &&Grant| !self.is_refused && grant.renew_at.is_none_or(|at| SystemTime::now() < at);
        self.grant.as_ref().filter(is_fresh).map(|grant| (grant.access_token.clone(), self.number))
    }
}

impl Tokens {
    pub fn new(source: Source, agent: Agent) -> Arc<Self> {
        let tokens = Self { source, agent, current: Mutex::default(), renewing: Arc::default() };
        if let Source::Login(login) = &tokens.source {
            login.client.secret.iter().for_each(|secret| tokens.agent.secrets.add(secret));
            tokens.keep(login.grant.clone(), false);
        }
        Arc::new(tokens)
    }

    /// A token and its number.
    pub async fn valid(self: &Arc<Self>) -> Result<(String, u64), String> {
        if let Some(token) = self.current.lock().unwrap().usable() {
            return Ok(token);
        }
        let (mut client, tokens) = (Arc::clone(&self.renewing).lock_owned().await, Arc::clone(self));
        if let Some(token) = self.current.lock().unwrap().usable() {
            return Ok(token);
        }
        // A task of its own, since a caller that gives up must not lose a rotated refresh token.
        let renewal = tokio::spawn(async move {
            let grant = match &tokens.source {
                Source::ClientCredentials(settings) => tokens.fetch(settings, &mut client).await,
                Source::Login(login) => tokens.refresh(login).await,
            };
            grant.map(|grant| tokens.keep(grant, true))
        });
        renewal.await.map_err(|problem| problem.to_string())?
    }

    /// Takes note of how the server received a token. True if it refused it, and another is worth trying.
    pub fn answered(&self, number: u64, status: u16) -> bool {
        let mut current = self.current.lock().unwrap();
        let is_current = current.number == number;
        current.is_untried &= !is_current || status == 401;
        current.is_refused |= is_current && status == 401 && !current.is_untried;
        status == 401 && (!is_current || current.is_refused)
    }

    fn keep(&self, mut grant: Grant, is_untried: bool) -> (String, u64) {
        match &self.source {
            Source::Login(login) if login.identity != DEFAULT_LOGIN => {
                self.agent.secrets.add_of_identity(&grant.access_token, &login.identity)
            }
            _ => self.agent.secrets.add(&grant.access_token),
        }
        grant.refresh_token.iter().for_each(|token| self.agent.secrets.add(token));
        // With no way to renew it, a login's token is used until the server refuses it.
        grant.renew_at.take_if(|_| matches!(self.source, Source::Login(_)) && grant.refresh_token.is_none());
        let (mut current, token) = (self.current.lock().unwrap(), grant.access_token.clone());
        *current = Current { grant: Some(grant), number: current.number + 1, is_untried, ..Current::default() };
        (token, current.number)
    }

    async fn fetch(&self, settings: &OAuth, known: &mut Option<OAuthClient>) -> Result<Grant, String> {
        let offer = || Offer::ClientCredentials { scopes: &settings.scopes };
        if let Some(client) = known {
            return self.agent.exchange(client, offer()).await;
        }
        let protection = self.agent.protection().await?;
        let token_url = match &settings.token_url {
            Some(url) => url.clone(),
            None => self.agent.authorisation_server(&protection).await?.token_endpoint,
        };
        let mut client = OAuthClient {
            token_url,
            id: settings.client_id.clone(),
            secret: Some(settings.client_secret.clone()),
            secret_in_form: false,
            resource: self.agent.resource(&protection, settings.resource.as_deref())?,
        };
        // Authorisation servers take the secret either in a header or in the form.
        let grant = match self.agent.exchange(&client, offer()).await {
            Ok(grant) => grant,
            Err(first) => {
                client.secret_in_form = true;
                let both = |second| {
                    if second == first { second } else { format!("{first}; with the secret in the form, {second}") }
                };
                self.agent.exchange(&client, offer()).await.map_err(both)?
            }
        };
        *known = Some(client);
        Ok(grant)
    }

    async fn refresh(&self, login: &Login) -> Result<Grant, String> {
        let (failure, held) = {
            let current = self.current.lock().unwrap();
            (current.failure.clone(), current.grant.as_ref().map(|grant| grant.access_token.clone()))
        };
        failure.map_or(Ok(()), Err)?;
        let refreshed = async {
            let locked = tokio::task::spawn_blocking(Logins::lock).await.map_err(|problem| problem.to_string())?;
            let mut logins = locked.map_err(|error| error.in_one_line())?;
            let saved = logins.find(&login.server, &login.identity).ok_or("it has been logged out")?;
            // Another run may have renewed it meanwhile.
            let is_new = Some(&saved.grant.access_token) != held.as_ref();
            if is_new && saved.grant.renew_at.is_none_or(|at| SystemTime::now() < at) {
                return Ok(saved.grant.clone());
            }
            let token = saved
                .grant
                .refresh_token
                .as_deref()
                .ok_or("the server refuses its token, and gave none to renew it with")?;
            self.agent.secrets.add(token);
            saved.grant = self.agent.exchange(&saved.client, Offer::Refresh(token)).await?;
            let grant = saved.grant.clone();
            logins.save().map(|_| grant).map_err(|error| error.in_one_line())
        };
        let ended = |problem| format!("the login `{}` has ended: {problem}", login.identity);
        refreshed.await.map_err(|problem: String| self.current.lock().unwrap().failure.insert(ended(problem)).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_401_for_a_token_that_has_worked_calls_for_a_new_one() {
        let settings = OAuth {
            token_url: None,
            client_id: "a".into(),
            client_secret: "b".into(),
            scopes: Vec::new(),
            resource: None,
        };
        let agent = Agent::new("http://localhost".parse().unwrap(), None, Default::default()).unwrap();
        let tokens = Tokens::new(Source::ClientCredentials(settings), agent);
        let renew = || tokens.keep(Grant { access_token: "token".into(), refresh_token: None, renew_at: None }, true).1;
        let is_usable = || tokens.current.lock().unwrap().usable().is_some();
        let first = renew();
        assert!(!tokens.answered(first, 401) && is_usable());
        assert!(!tokens.answered(first, 200) && tokens.answered(first, 401) && !is_usable());
        let second = renew();
        assert!(!tokens.answered(first, 200) && tokens.answered(first, 401) && is_usable());
        assert!(!tokens.answered(second, 401));
    }
}
