//! Opening a session.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::timeout;

use super::session::Link;
use super::stdio::{self, Pipe};
use super::{Endpoint, Outgoing, STARTUP, Session, message};
use crate::history::End;
use crate::plan::{Id, Opening};
use crate::vocabulary::{Revision, Transport};

impl Session {
    /// Opens a session. What a failed one overheard goes to `on_failure`, since it may be another caller's.
    pub async fn open(
        endpoint: &Arc<Endpoint>,
        opening: Opening,
        patience: Duration,
        on_failure: impl FnOnce(&Self),
    ) -> Result<Arc<Self>, End> {
        let session = Self::attach(endpoint, opening)?;
        let stdio = endpoint.transport == Transport::Stdio;
        // The modern era has no handshake, but a new process must be up before any call's deadline starts.
        if (stdio || !endpoint.revision.is_modern())
            && let Err(end) = session.greet(if stdio { STARTUP } else { patience }).await
        {
            on_failure(&session);
            session.close().await;
            return Err(end);
        }
        if opening.listen {
            session.listen().await;
            if endpoint.offers("logging") && !endpoint.revision.is_modern() {
                // Logs are side traffic to judge; a server that will not send them is none the worse.
                let _ = session.request("logging/setLevel", json!({"level": "debug"}), patience).await;
            }
        }
        Ok(session)
    }

    /// Starts the process or prepares the connections, and sends nothing yet.
    pub(super) fn attach(endpoint: &Arc<Endpoint>, opening: Opening) -> Result<Arc<Self>, End> {
        let session = match endpoint.wire.command.as_ref().filter(|_| endpoint.transport == Transport::Stdio) {
            Some(command) => {
                let (pipe, stdout) = Pipe::start(command).map_err(|doubt| End::Overloaded(doubt.reason))?;
                let session = Arc::new(Self::new(endpoint, opening, Link::Stdio(pipe)));
                session.spawn(stdio::read_lines(Arc::downgrade(&session), stdout));
                session
            }
            None => Arc::new(Self::new(endpoint, opening, Self::http_link(endpoint, opening.replica))),
        };
        if endpoint.revision.is_modern() {
            session.agreed.get_or_init(|| endpoint.revision);
        }
        endpoint.wire.open.lock().unwrap().insert(session.number, Arc::clone(&session));
        Ok(session)
    }

    /// Makes the era's first request, and returns what the server says of itself.
    pub(super) async fn greet(self: &Arc<Self>, patience: Duration) -> Result<Value, End> {
        let (id, revision) = (Id::Number(self.opening.id), self.endpoint.revision);
        if revision.is_modern() {
            return self.request_with_id(&id, "server/discover", json!({}), patience).await;
        }
        if self.endpoint.transport == Transport::HttpSse {
            timeout(patience, self.connect_sse()).await.map_err(|_| End::TimedOut(patience))??;
        }
        let greeting = self.request_with_id(&id, "initialize", message::initialize_params(revision), patience).await?;
        if let Some(agreed) = greeting["protocolVersion"].as_str().and_then(|text| text.parse::<Revision>().ok()) {
            self.agreed.get_or_init(|| agreed);
        }
        let notified = timeout(patience, self.notify("notifications/initialized", Value::Null)).await;
        notified.map_err(|_| End::TimedOut(patience))??;
        Ok(greeting)
    }

    /// A request outside any round, repeated while the server refuses it as too many.
    pub async fn request(self: &Arc<Self>, method: &str, params: Value, patience: Duration) -> Result<Value, End> {
        let started = Instant::now();
        loop {
            // Far above the ids of rounds, which count up from 1.
            let id = Id::Number(1_000_000_000 + self.next_serial() as i64);
            match self.request_with_id(&id, method, params.clone(), patience).await {
                Err(End::Refused(wait)) if started.elapsed() < patience => {
                    tokio::time::sleep(wait.unwrap_or(Duration::from_millis(500)).min(patience)).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn notify(&self, method: &str, params: Value) -> Result<(), End> {
        let message = Outgoing::new(None, method, &params);
        self.tell(Some(&message), self.encode(&message)).await
    }
}
