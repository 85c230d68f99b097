//! OAuth as MCP uses it: discovery, a browser login, and tokens that are renewed. An error is a sentence for the user.

mod authorization;
mod discovery;
mod grant;
mod tokens;

use std::path::PathBuf;
use std::time::Duration;

pub use authorization::{Authorization, Wishes};
pub use discovery::challenge_parameter;
pub use tokens::{Source, Tokens};
use url::Url;

use super::http::{general_client, general_failure, is_loopback};
use crate::error::Result;
use crate::secrets::Secrets;

const DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 1 << 20;

/// Makes the requests around one MCP server.
#[derive(Clone)]
pub struct Agent {
    server: Url,
    ca: Option<PathBuf>,
    secrets: Secrets,
}

impl Agent {
    pub fn new(mut server: Url, ca: Option<PathBuf>, secrets: Secrets) -> Result<Self> {
        ca.iter().try_for_each(|ca| general_client(&server, Some(ca), false).map(drop))?;
        let _ = (server.set_username(""), server.set_password(None));
        Ok(Self { server, ca, secrets })
    }

    /// An address that a server named. Credentials cross no network in the clear, and a remote server leads to no local one.
    fn follow(&self, address: &str) -> Result<Url, String> {
        let url = Url::parse(address).map_err(|_| format!("the server names `{address}`, which is no URL"))?;
        let is_allowed = match is_loopback(&url) {
            true => is_loopback(&self.server) && matches!(url.scheme(), "http" | "https"),
            false => url.scheme() == "https" || url.origin() == self.server.origin(),
        };
        is_allowed
            .then_some(url)
            .ok_or_else(|| format!("the server names {address}, which is not a remote https address"))
    }

    async fn send(&self, request: oauth2::HttpRequest) -> Result<oauth2::HttpResponse, String> {
        let (parts, body) = request.into_parts();
        let url = Url::parse(&parts.uri.to_string()).map_err(|problem| problem.to_string())?;
        let failed = |problem| format!("{url} cannot be reached: {}", general_failure(problem).said());
        let client = general_client(&url, self.ca.as_deref(), false).map_err(|error| error.in_one_line())?;
        let request = client.request(parts.method, url.clone()).header("User-Agent", super::credentials::USER_AGENT);
        let mut response = request.headers(parts.headers).body(body).timeout(DEADLINE).send().await.map_err(failed)?;
        let mut reply = oauth2::HttpResponse::default();
        (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
        while let Some(chunk) = response.chunk().await.map_err(failed)?.filter(|_| reply.body().len() < LARGEST_REPLY) {
            reply.body_mut().extend_from_slice(&chunk);
        }
        Ok(reply)
    }

    /// A POST of this media type and text, or with none a GET.
    async fn ask(&self, url: &Url, body: Option<(&str, String)>) -> Result<oauth2::HttpResponse, String> {
        let request =
            oauth2::http::Request::builder().uri(url.as_str()).header("Accept", "application/json, text/event-stream");
        let request = match body {
            Some((media, text)) => request.method("POST").header("Content-Type", media).body(text.into_bytes()),
            None => request.body(Vec::new()),
        };
        self.send(request.map_err(|problem| problem.to_string())?).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_leads_only_to_https_and_a_remote_one_never_to_this_machine() {
        let follows = |server: &str, named| {
            Agent::new(server.parse().unwrap(), None, Secrets::default()).unwrap().follow(named).is_ok()
        };
        assert!(follows("https://a.example/mcp", "https://b.example/token"));
        assert!(follows("http://localhost:1/mcp", "http://127.0.0.1:2/token"));
        assert!(follows("http://intranet/mcp", "http://intranet/token"));
        for named in
            ["http://b.example/token", "https://127.0.0.1/token", "file:///token", "javascript:alert(1)", "token"]
        {
            assert!(!follows("https://a.example/mcp", named), "{named}");
        }
    }
}
