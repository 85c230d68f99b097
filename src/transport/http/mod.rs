//! HTTP with the control that races need: connect first, then send; hold the last byte; never retry or redirect.

mod direct;
mod general;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use general::client as general_client;
use url::{Host, Url};

use crate::error::Result;
use crate::limits;
use crate::model::{Absence, Outcome};

/// How to reach one origin.
#[derive(Clone)]
pub enum Route {
    /// Plain HTTP with no proxy, on our own sockets: much of a fast run's time would otherwise go to the client.
    Direct(Arc<direct::Origin>),
    /// TLS or a proxy.
    General(reqwest::Client),
}

/// One caller's connections.
pub struct Http {
    route: Route,
    idle: direct::Idle,
}

pub struct HttpRequest<'a> {
    pub method: &'static str,
    pub url: &'a Url,
    /// Lines of `Name: value\r\n`.
    pub headers: &'a str,
    pub body: &'a [u8],
}

/// A request that is ready to go.
pub enum Primed {
    Direct(direct::Primed),
    General(general::Primed),
}

pub struct Response {
    pub head: Head,
    body: Body,
}

#[derive(Default)]
pub struct Head {
    pub status: u16,
    pub media: Media,
    pub session_id: Option<String>,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Media {
    Events,
    Page,
    #[default]
    Other,
}

enum Body {
    Direct(direct::Body),
    General(Box<reqwest::Response>),
}

impl Route {
    pub fn new(url: &Url, ca: Option<&Path>) -> Result<Self> {
        let proxied = || {
            let names = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
            !is_loopback(url) && names.iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
        };
        if url.scheme() == "http" && !proxied() {
            Ok(Self::Direct(Arc::new(direct::Origin::new(url))))
        } else {
            general::client(url, ca).map(Self::General)
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}

impl Http {
    pub fn new(route: Route) -> Self {
        Self { route, idle: direct::Idle::default() }
    }

    /// Connects. With `hold`, it also sends all but the body's last byte.
    pub async fn prime(&self, request: HttpRequest<'_>, hold: bool) -> Result<Primed, Outcome> {
        match &self.route {
            Route::Direct(origin) => direct::prime(origin, &self.idle, request, hold).await.map(Primed::Direct),
            Route::General(client) => Ok(Primed::General(Box::pin(general::prime(client, request, hold)).await)),
        }
    }
}

impl Primed {
    pub async fn send(self) -> Result<Response, Outcome> {
        match self {
            Self::Direct(primed) => primed.send().await,
            Self::General(primed) => Box::pin(primed.send()).await,
        }
    }
}

impl Head {
    fn take_header(&mut self, name: &str, value: &[u8]) {
        let text = || String::from_utf8_lossy(value).trim().to_owned();
        let starts = |media: &[u8]| value.get(..media.len()).is_some_and(|start| start.eq_ignore_ascii_case(media));
        if name.eq_ignore_ascii_case("content-type") {
            self.media = if starts(b"text/event-stream") {
                Media::Events
            } else if starts(b"text/html") {
                Media::Page
            } else {
                Media::Other
            };
        } else if name.eq_ignore_ascii_case("mcp-session-id") {
            self.session_id = Some(text());
        } else if name.eq_ignore_ascii_case("location") {
            self.location = Some(text());
        } else if name.eq_ignore_ascii_case("retry-after") {
            self.retry_after = text().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl Response {
    /// The next piece of the body, or None at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Outcome> {
        match &mut self.body {
            Body::Direct(body) => body.chunk().await,
            Body::General(response) => response.chunk().await.map_err(general::failure),
        }
    }

    pub async fn whole_body(&mut self) -> Result<Bytes, Outcome> {
        let Some(first) = self.chunk().await? else { return Ok(Bytes::new()) };
        let Some(second) = self.chunk().await? else { return Ok(first) };
        let mut body = [first, second].concat();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limits::FRAME_BYTES {
                return Err(Outcome::OverLimit(limits::frame_too_large()));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}

/// Why a connection could not be made: the harness's own limits are kept apart from the server's absence.
fn connect_failure(problem: &std::io::Error) -> Outcome {
    if super::process::is_out_of_descriptors(problem) || problem.kind() == std::io::ErrorKind::AddrNotAvailable {
        let limit = super::process::descriptor_limit().map_or(String::new(), |limit| format!("; its limit is {limit}"));
        Outcome::Overloaded(format!("the harness could not open a connection: {problem}{limit}"))
    } else {
        cannot_connect(&problem.to_string())
    }
}

fn cannot_connect(problem: &str) -> Outcome {
    // Each platform's verifier has its own error type, and all name the certificate.
    let absence = if problem.contains("certificate") { Absence::UntrustedCertificate } else { Absence::NotListening };
    Outcome::Gone(absence, format!("cannot connect: {problem}"))
}
