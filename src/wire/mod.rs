//! MCP on the wire, in raw JSON. An SDK's client would hide what is looked for: it drops unknown ids,
//! duplicates and bad frames, resends calls, and picks its own ids.

mod call;
mod catalog;
mod credentials;
mod detect;
mod handshake;
mod http;
mod inbox;
mod input;
mod launch;
mod lines;
mod message;
mod session;
mod sse;
mod stdio;
mod streams;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;
use url::Url;

pub use call::Prepared;
pub use catalog::Catalog;
pub use detect::{detect, unreachable};
pub use http::is_loopback;
pub use launch::Launched;
pub use lines::{Endings, Lines};
pub use message::{Outgoing, decode, token_owner};
pub use session::Session;

use crate::error::Result;
use crate::history::SessionNumber;
use crate::marker::Markers;
use crate::scenario::{Command, Scenario, parse_url};
use crate::secrets::Secrets;
use crate::vocabulary::{Revision, Transport};

/// How long a started command may take to answer at all; a package runner may download it first.
const STARTUP: Duration = Duration::from_secs(60);

/// What all sessions of a run share.
pub struct Wire {
    pub markers: Markers,
    pub timeout: Duration,
    credentials: credentials::Credentials,
    addresses: Vec<Address>,
    command: Option<Command>,
    /// Every open session, so that an interrupted run can still close them.
    open: Mutex<HashMap<SessionNumber, Arc<Session>>>,
    opened: AtomicU64,
}

#[derive(Clone)]
struct Address {
    url: Url,
    route: http::Route,
}

/// A server as one protocol era sees it.
#[derive(Clone)]
pub struct Endpoint {
    pub wire: Arc<Wire>,
    pub transport: Transport,
    pub revision: Revision,
    pub capabilities: Value,
    pub software: Option<String>,
    /// Whether the server keeps sessions apart by more than the HTTP request that a message came in.
    pub has_sessions: bool,
    /// One for each replica, after redirects.
    addresses: Vec<Address>,
}

impl Wire {
    pub fn new(scenario: &Scenario, markers: Markers, secrets: &Secrets) -> Result<Arc<Self>> {
        let address = |text: &String| {
            let mut url = parse_url(text)?;
            // Credentials in a URL are sent as a header.
            let _ = (url.set_username(""), url.set_password(None));
            Ok(Address { route: http::Route::new(&url, scenario.target.ca.as_deref())?, url })
        };
        Ok(Arc::new(Self {
            markers,
            timeout: scenario.timeout,
            credentials: credentials::Credentials::new(scenario, secrets)?,
            addresses: scenario.target.urls.iter().map(address).collect::<Result<_>>()?,
            command: scenario.target.command.clone(),
            open: Mutex::default(),
            opened: AtomicU64::new(0),
        }))
    }

    pub async fn close_all(&self) {
        let open: Vec<_> = self.open.lock().unwrap().values().cloned().collect();
        futures_util::future::join_all(open.iter().map(|session| session.close())).await;
    }

    /// Lets go of every session without a word, which kills stdio servers. Open sessions refer back to the wire,
    /// so nothing else would when a run's future is dropped.
    pub fn abandon_all(&self) {
        let open = std::mem::take(&mut *self.open.lock().unwrap());
        open.values().for_each(|session| session.stop_reading());
    }

    fn next_session_number(&self) -> SessionNumber {
        self.opened.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Endpoint {
    pub fn replicas(&self) -> usize {
        self.addresses.len().max(1)
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|value| !value.is_null())
    }
}
