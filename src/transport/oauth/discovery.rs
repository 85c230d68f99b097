//! From a server's 401 to its resource (RFC 9728) and its authorisation server (RFC 8414).

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Position, Url};

use super::Agent;

const REDIRECTS: usize = 3;

/// What a server says of its own protection.
pub struct Protection {
    resource: String,
    issuer: String,
    pub scopes: Vec<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct ServerMetadata {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// One parameter of a `WWW-Authenticate` header. Real servers leave out quotes that the grammar asks for.
pub fn challenge_parameter(challenge: &str, name: &str) -> Option<String> {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))"#).unwrap());
    let found = PARAMETER.captures_iter(challenge).find(|found| found[1].eq_ignore_ascii_case(name))?;
    Some(found.get(2).or(found.get(3))?.as_str().replace("\\\"", "\""))
}

/// Where a document about `url` may be, most likely first.
fn well_known(url: &Url, name: &str) -> [String; 2] {
    let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    [format!("{origin}/.well-known/{name}{path}"), format!("{origin}{path}/.well-known/{name}")]
}

fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource)
        .is_ok_and(|resource| resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource)))
}

impl Agent {
    /// A server that publishes nothing is its own resource and issuer, as in 2025-03-26.
    pub async fn protection(&self) -> Result<Protection, String> {
        // A ping opens no session on a server that turns out to need no token.
        let ping = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.to_owned();
        let refusal = self.ask(&self.server, Some(("application/json", ping))).await?;
        let challenges = refusal.headers().get_all("www-authenticate").iter().filter_map(|value| value.to_str().ok());
        let (challenge, origin) =
            (challenges.collect::<Vec<_>>().join(", "), self.server.origin().ascii_serialization());
        let [at_path, _] = well_known(&self.server, "oauth-protected-resource");
        let named =
            challenge_parameter(&challenge, "resource_metadata").and_then(|named| self.server.join(&named).ok());
        let places = named
            .map(String::from)
            .into_iter()
            .chain([at_path, format!("{origin}/.well-known/oauth-protected-resource")]);
        let own = || {
            self.server[..Position::AfterPath]
                .strip_suffix('/')
                .filter(|_| self.server.path() == "/")
                .unwrap_or(&self.server[..Position::AfterPath])
                .to_owned()
        };
        let metadata = self.first_document(places).await.ok();
        let ResourceMetadata { resource, authorization_servers, scopes_supported } = metadata.unwrap_or_else(|| {
            ResourceMetadata { resource: own(), authorization_servers: None, scopes_supported: None }
        });
        let asked = challenge_parameter(&challenge, "scope")
            .map(|scopes| scopes.split_whitespace().map(str::to_owned).collect());
        Ok(Protection {
            resource,
            issuer: authorization_servers.into_iter().flatten().next().unwrap_or(origin),
            scopes: asked.or(scopes_supported).unwrap_or_default(),
        })
    }

    /// What tokens are asked for. A server could otherwise get one that was issued for another.
    pub fn resource(&self, protection: &Protection, wanted: Option<&str>) -> Result<Option<String>, String> {
        let named = &protection.resource;
        match wanted {
            Some(wanted) => Ok((wanted != "none").then(|| wanted.to_owned())),
            None if covers(named, &self.server) => Ok(Some(named.clone())),
            None => Err(format!(
                "the server calls itself {named}, which is not its address; if you trust that, add --oauth-resource {named}"
            )),
        }
    }

    pub async fn authorisation_server(&self, protection: &Protection) -> Result<ServerMetadata, String> {
        let issuer = self.follow(&protection.issuer)?;
        let ([oauth, appended], openid) =
            (well_known(&issuer, "oauth-authorization-server"), well_known(&issuer, "openid-configuration"));
        let places = [oauth].into_iter().chain(openid).chain([appended]);
        let metadata: ServerMetadata = self
            .first_document(places)
            .await
            .map_err(|why| format!("no OAuth metadata was found for {issuer} ({why})"))?;
        if metadata.issuer.trim_end_matches('/') != protection.issuer.trim_end_matches('/') {
            return Err(format!("the OAuth metadata of {issuer} is that of another issuer, {}", metadata.issuer));
        }
        self.follow(&metadata.token_endpoint).map(|_| metadata)
    }

    /// The error is that of the first place.
    async fn first_document<T: DeserializeOwned>(&self, places: impl Iterator<Item = String>) -> Result<T, String> {
        let (mut first_problem, mut tried) = (None, std::collections::HashSet::new());
        for place in places.filter(|place| tried.insert(place.clone())).collect::<Vec<_>>() {
            match self.document(&place).await {
                Ok(document) => return Ok(document),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
        Err(first_problem.unwrap_or_default())
    }

    async fn document<T: DeserializeOwned>(&self, place: &str) -> Result<T, String> {
        let mut url = self.follow(place)?;
        for _ in 0..=REDIRECTS {
            let reply = self.ask(&url, None).await?;
            let moved = reply.headers().get("location").and_then(|location| url.join(location.to_str().ok()?).ok());
            match moved.filter(|_| reply.status().is_redirection()) {
                Some(next) => url = self.follow(next.as_str())?,
                None if !reply.status().is_success() => {
                    return Err(format!("HTTP {} at {url}", reply.status().as_u16()));
                }
                None => return serde_json::from_slice(reply.body()).map_err(|problem| format!("{url}: {problem}")),
            }
        }
        Err(format!("{place} redirects without end"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_resource_covers_only_its_own_origin_and_paths() {
        let server = Url::parse("https://a.example/team/mcp").unwrap();
        for (resource, expected) in [
            ("https://a.example", true),
            ("https://a.example/team/mcp/", true),
            ("https://a.example/te", false),
            ("https://b.example/team/mcp", false),
            ("api://a", false),
        ] {
            assert_eq!(covers(resource, &server), expected, "{resource}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_parameter_is_found_whatever_an_earlier_one_holds(other in r#"[a-z =,"]{0,12}(scope=x)?"#, quoted: bool) {
            let value = if quoted { r#""https://a/b?c=d""# } else { "https://a/b?c=d" };
            let challenge = format!(r#"Basic realm="a", Bearer error="{}", Scope={value}, x=y"#, other.replace('"', "\\\""));
            prop_assert_eq!(challenge_parameter(&challenge, "scope").unwrap(), "https://a/b?c=d");
            prop_assert_eq!(challenge_parameter(&challenge, "error").unwrap(), other);
        }
    }
}
