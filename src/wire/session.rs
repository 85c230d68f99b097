//! One logical client's link to the server: a session id, an HTTP+SSE stream, a process, or just its connections.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::http::{Http, Primed, Request, Response};
use super::inbox::Inbox;
use super::stdio::Pipe;
use super::{Endpoint, Outgoing, input};
use crate::history::{End, Overheard, SessionNumber};
use crate::marker::Marker;
use crate::plan::{Id, Opening, Slot};
use crate::process::Process;
use crate::vocabulary::{Revision, Transport};

const TIME_TO_CLOSE: Duration = Duration::from_secs(2);
/// Answers to server requests that may be on their way at once; a flood of requests goes unanswered.
const ANSWERS_IN_FLIGHT: usize = 10_000;

pub struct Session {
    pub number: SessionNumber,
    pub opening: Opening,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) link: Link,
    pub(super) inbox: Mutex<Inbox>,
    /// The revision that the handshake settled on.
    pub(super) agreed: OnceLock<Revision>,
    pub(super) id: OnceLock<String>,
    pub(super) subscription: OnceLock<Id>,
    /// Set when the server no longer knows the session, or a request was left hanging on a shared stream.
    pub(super) spoilt: AtomicBool,
    /// Whether the server agreed to end it.
    ended_by_server: AtomicBool,
    borrowed: bool,
    serials: AtomicU64,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

pub(super) enum Link {
    /// `posts` is where HTTP+SSE told us to send; Streamable HTTP posts to the URL itself.
    Http {
        http: Http,
        url: Url,
        posts: OnceLock<Url>,
    },
    Stdio(Pipe),
}

impl Session {
    pub(super) fn new(endpoint: &Arc<Endpoint>, opening: Opening, link: Link) -> Self {
        Self {
            number: endpoint.wire.next_session_number(),
            opening,
            endpoint: Arc::clone(endpoint),
            link,
            inbox: Mutex::default(),
            agreed: OnceLock::new(),
            id: OnceLock::new(),
            subscription: OnceLock::new(),
            spoilt: AtomicBool::new(false),
            ended_by_server: AtomicBool::new(false),
            borrowed: false,
            serials: AtomicU64::new(0),
            tasks: Mutex::default(),
        }
    }

    pub(super) fn http_link(endpoint: &Endpoint, replica: usize) -> Link {
        let address = &endpoint.addresses[replica];
        Link::Http { http: Http::new(address.route.clone()), url: address.url.clone(), posts: OnceLock::new() }
    }

    /// The same Streamable HTTP session, with other credentials or through another replica.
    pub fn borrow(&self, opening: Opening) -> Arc<Self> {
        let fresh = Self::new(&self.endpoint, opening, Self::http_link(&self.endpoint, opening.replica));
        Arc::new(Self { id: self.id.clone(), agreed: self.agreed.clone(), borrowed: true, ..fresh })
    }

    pub fn process(&self) -> Option<&Process> {
        match &self.link {
            Link::Stdio(pipe) => Some(&pipe.process),
            Link::Http { .. } => None,
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.spoilt.load(Ordering::Relaxed) && !self.inbox.lock().unwrap().has_ended()
    }

    pub fn was_ended_by_server(&self) -> bool {
        self.ended_by_server.load(Ordering::Relaxed)
    }

    pub fn take_overheard(&self, slot: Slot, into: &mut Vec<Overheard>) {
        let frames = self.inbox.lock().unwrap().take_overheard().kept;
        let subscription = || self.subscription.get().cloned();
        into.extend(frames.into_iter().map(|frame| Overheard {
            slot,
            session: self.number,
            subscription: subscription(),
            frame,
        }));
    }

    pub async fn close(&self) {
        if self.borrowed || !self.endpoint.wire.open.lock().unwrap().contains_key(&self.number) {
            return;
        }
        if let Link::Stdio(pipe) = &self.link {
            pipe.stop().await;
        }
        let ended = self.id.get().is_none() || timeout(TIME_TO_CLOSE, self.delete()).await == Ok(true);
        self.ended_by_server.store(ended, Ordering::Relaxed);
        self.stop_reading();
        self.endpoint.wire.open.lock().unwrap().remove(&self.number);
    }

    async fn delete(&self) -> bool {
        // A rate limit may refuse this too, and the session would be left open.
        loop {
            let Ok(mut response) = self.bodiless("DELETE", None).await else { return false };
            let _ = response.whole_body().await;
            if response.head.status != 429 {
                return response.head.is_success();
            }
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
    }

    pub(super) fn stop_reading(&self) {
        self.tasks.lock().unwrap().clear();
        self.inbox.lock().unwrap().end(End::Left);
    }

    pub(super) fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }

    /// Runs a task for as long as the session is open.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock().unwrap();
        if tasks.len().is_multiple_of(64) {
            tasks.retain(|task| !task.is_finished());
        }
        if tasks.len() < ANSWERS_IN_FLIGHT {
            tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
        }
    }

    /// Whether answers come on the session's one stream, rather than each on its own request's.
    pub(super) fn is_multiplexed(&self) -> bool {
        self.endpoint.transport != Transport::StreamableHttp
    }

    pub(super) fn encode(&self, message: &Outgoing<'_>) -> Vec<u8> {
        message.encode(self.endpoint.revision, self.endpoint.offers("logging"))
    }

    /// Answers a message if it is a request. `marker` is that of the call whose stream it came on.
    pub(super) fn answer_if_request(self: &Arc<Self>, message: &Value, marker: Option<Marker>) {
        if message.get("method").is_none() || message.get("id").is_none_or(Value::is_null) {
            return;
        }
        let body = input::respond(message, self.endpoint.wire.markers, marker).to_string().into_bytes();
        let session = Arc::clone(self);
        self.spawn(async move {
            let _ = timeout(session.endpoint.wire.timeout, session.tell(None, body)).await;
        });
    }

    /// Sends a notification or a response. Nothing comes back for those, so only a failure to send is returned.
    pub(super) async fn tell(&self, message: Option<&Outgoing<'_>>, body: Vec<u8>) -> Result<(), End> {
        if let Link::Stdio(pipe) = &self.link {
            pipe.write(body);
            return Ok(());
        }
        let mut response = self.prime_post(message, &body, false).await?.send().await?;
        match response.head.status {
            429 | 503 => Err(End::Refused(response.head.retry_after)),
            // Read to the end only to keep the connection.
            _ => timeout(Duration::from_millis(50), response.whole_body()).await.map(drop).or(Ok(())),
        }
    }

    pub(super) async fn prime_post(
        &self,
        message: Option<&Outgoing<'_>>,
        body: &[u8],
        hold: bool,
    ) -> Result<Primed, End> {
        let Link::Http { http, url, posts } = &self.link else { unreachable!("only HTTP links post") };
        let mut headers = self.headers().await?;
        headers.push_str("Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n");
        if let Some(message) = message.filter(|_| self.endpoint.revision.is_modern()) {
            message.mirror_into(&mut headers);
        }
        http.prime(Request { method: "POST", url: posts.get().unwrap_or(url), headers: &headers, body }, hold).await
    }

    pub(super) async fn bodiless(&self, method: &'static str, last_event: Option<&str>) -> Result<Response, End> {
        let Link::Http { http, url, .. } = &self.link else { unreachable!("only HTTP links make requests") };
        let mut headers = self.headers().await?;
        headers.push_str("Accept: text/event-stream\r\n");
        if let Some(id) = last_event {
            headers.extend(["Last-Event-ID: ", id, "\r\n"]);
        }
        http.send(Request { method, url, headers: &headers, body: b"" }).await
    }

    async fn headers(&self) -> Result<String, End> {
        let mut headers = String::with_capacity(256);
        self.endpoint.wire.credentials.write(self.opening.identity, &mut headers).await?;
        if let Some(revision) = self.agreed.get().filter(|&&revision| revision >= Revision::Jun2025) {
            headers.extend(["MCP-Protocol-Version: ", revision.as_str(), "\r\n"]);
        }
        if let Some(id) = self.id.get() {
            headers.extend(["Mcp-Session-Id: ", id, "\r\n"]);
        }
        Ok(headers)
    }
}
