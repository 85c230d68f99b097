//! The authorisation-code flow with PKCE, and client registration (RFC 7591).

use std::collections::HashMap;

use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, Scope};
use serde_json::{Value, json};
use url::Url;

use super::Agent;
use super::discovery::ServerMetadata;
use super::grant::Offer;
use crate::scenario::{Grant, OAuthClient};
use crate::text::shorten;

/// What the user chose in place of what would be discovered.
pub struct Wishes {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub resource: Option<String>,
    pub scopes: Vec<String>,
}

/// A login that waits for the user.
pub struct Authorization {
    pub link: Url,
    pub state: String,
    verifier: PkceCodeVerifier,
    redirect: String,
    client: OAuthClient,
    metadata: ServerMetadata,
}

fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

impl Authorization {
    pub async fn begin(agent: &Agent, wishes: Wishes, redirect: String) -> Result<Self, String> {
        let by_hand = |problem: &str| format!("{problem}. If you have a token, give it to `run` with --header");
        let protection = agent.protection().await?;
        let metadata = agent.authorisation_server(&protection).await.map_err(|problem| by_hand(&problem))?;
        let resource = agent.resource(&protection, wishes.resource.as_deref())?;
        let has_pkce = lists(&metadata.code_challenge_methods_supported, "S256");
        let Some(endpoint) = metadata.authorization_endpoint.as_deref().filter(|_| has_pkce) else {
            return Err(by_hand(&format!("{} offers no browser login with PKCE", metadata.issuer)));
        };
        let endpoint = AuthUrl::from_url(agent.follow(endpoint)?);
        let mut scopes = wishes.scopes;
        if scopes.is_empty() {
            scopes = protection.scopes;
            // Many servers give a refresh token only for this scope. Asked for alone, it would replace their default ones.
            let stays = !scopes.is_empty() && lists(&metadata.scopes_supported, "offline_access");
            scopes.extend(Some("offline_access".to_owned()).filter(|scope| stays && !scopes.contains(scope)));
        }
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let mut client = OAuthClient {
            token_url: metadata.token_endpoint.clone(),
            id: wishes.client_id.clone().unwrap_or_default(),
            secret: wishes.client_secret,
            secret_in_form: lists(methods, "client_secret_post"),
            resource,
        };
        if wishes.client_id.is_none() {
            register(agent, &metadata, &mut client, &redirect, &scopes).await?;
        }
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let oauth = BasicClient::new(ClientId::new(client.id.clone())).set_auth_uri(endpoint);
        let request = oauth.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge);
        let request = request.add_scopes(scopes.into_iter().map(Scope::new)).add_extra_param("redirect_uri", &redirect);
        let (link, state) =
            client.resource.iter().fold(request, |request, uri| request.add_extra_param("resource", uri)).url();
        Ok(Self { link, state: state.into_secret(), verifier, redirect, client, metadata })
    }

    /// Takes the redirect's query, whose state has been checked. Returns the client, where to revoke, and the tokens.
    pub async fn finish(self, agent: &Agent, query: &str) -> Result<(OAuthClient, Option<String>, Grant), String> {
        let mut answer: HashMap<String, String> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        // RFC 9207: another issuer's code must not be sent to this one.
        let is_promised = self.metadata.authorization_response_iss_parameter_supported == Some(true);
        if answer.get("iss").map_or(is_promised, |issuer| *issuer != self.metadata.issuer) {
            return Err(format!("the browser's answer does not come from {}", self.metadata.issuer));
        }
        let Some(code) = answer.remove("code") else {
            let words: Vec<String> =
                ["error", "error_description"].into_iter().filter_map(|name| answer.remove(name)).collect();
            return Err(format!("the authorisation server gave no code: {}", shorten(&words.join(": "), 300)));
        };
        agent.secrets.add(&code);
        let grant = agent
            .exchange(&self.client, Offer::Code { code, verifier: self.verifier, redirect: &self.redirect })
            .await?;
        Ok((self.client, self.metadata.revocation_endpoint, grant))
    }
}

async fn register(
    agent: &Agent,
    metadata: &ServerMetadata,
    client: &mut OAuthClient,
    redirect: &str,
    scopes: &[String],
) -> Result<(), String> {
    let by_hand = |problem: String| {
        format!(
            "{problem}. Register one with the redirect http://127.0.0.1:PORT/callback, and give --oauth-client-id and --port"
        )
    };
    let closed = || by_hand(format!("{} lets no client register itself", metadata.issuer));
    let endpoint = agent.follow(metadata.registration_endpoint.as_deref().ok_or_else(closed)?)?;
    let offered = |method: &&str| lists(&metadata.token_endpoint_auth_methods_supported, method);
    let method = ["none", "client_secret_post", "client_secret_basic"].into_iter().find(offered).unwrap_or("none");
    let mut request = json!({
        "client_name": "mcp-crosstalk", "application_type": "native", "redirect_uris": [redirect], "response_types": ["code"],
        "grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": method,
    });
    if !scopes.is_empty() {
        request["scope"] = scopes.join(" ").into();
    }
    let reply = agent.ask(&endpoint, Some(("application/json", request.to_string()))).await?;
    let registered: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let text = |name: &str| registered[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    client.id = text("client_id").ok_or_else(|| {
        let why =
            text("error_description").or(text("error")).unwrap_or_else(|| format!("HTTP {}", reply.status().as_u16()));
        by_hand(format!("{endpoint} registered no client: {}", shorten(&why, 300)))
    })?;
    client.secret = text("client_secret").inspect(|secret| agent.secrets.add(secret));
    client.secret_in_form = text("token_endpoint_auth_method").as_deref().unwrap_or(method) != "client_secret_basic";
    Ok(())
}
