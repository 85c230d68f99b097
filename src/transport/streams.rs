//! Streams on which a server speaks unasked: HTTP+SSE's only one, the GET stream, and subscriptions.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::json;
use tokio::sync::oneshot;
use tokio::time;

use super::http::{Media, Response};
use super::session::{Link, WireSession};
use super::{Outgoing, Session, call};
use crate::limits;
use crate::model::{Outcome, Stream};
use crate::protocol::{Id, ServerSentEvent, SseParser, decode};

/// Some servers send a stream's headers only with its first event, so a session does not wait long for them.
const TIME_TO_LISTEN: Duration = Duration::from_millis(30);

pub(super) struct EventStream {
    response: Response,
    pub events: SseParser,
}

impl EventStream {
    pub fn new(response: Response) -> Self {
        Self { response, events: SseParser::new(limits::FRAME_BYTES) }
    }

    /// None when the response is anything but an event stream.
    pub fn of(response: Response) -> Option<Self> {
        (response.head.is_success() && response.head.media == Media::Events).then(|| Self::new(response))
    }

    pub async fn next(&mut self) -> Result<Option<ServerSentEvent>, Outcome> {
        loop {
            if let Some(event) = self.events.next().map_err(|_| Outcome::OverLimit(limits::frame_too_large()))? {
                return Ok(Some(event));
            }
            match self.response.chunk().await? {
                Some(chunk) => self.events.feed(&chunk),
                None => return Ok(None),
            }
        }
    }
}

impl WireSession {
    /// Takes one frame from the session's own stream.
    pub(super) fn hear(self: &Arc<Self>, frame: &[u8]) -> Result<(), Outcome> {
        self.trace_frame(&Stream::Session, false, frame);
        for content in decode(frame)? {
            match (&content, self.process()) {
                (Ok(message), _) => self.answer_if_request(message, None),
                // A stdio server that logs to its stdout has printed that too.
                (Err(_), Some(process)) => self.endpoint.wire.recorder.printed(process.pid(), frame),
                (Err(_), None) => {}
            }
            self.inbox.lock().unwrap().receive(self.now(), content, frame.len());
        }
        Ok(())
    }

    /// Opens the HTTP+SSE stream and learns from its first event where to post.
    pub(super) async fn connect_sse(self: &Arc<Self>) -> Result<(), Outcome> {
        let Link::Http { url, posts, .. } = &self.link else { unreachable!("HTTP+SSE has an HTTP link") };
        let mut response = self.bodiless("GET", &Stream::Session, None).await?;
        if !response.head.is_success() || response.head.media != Media::Events {
            return Err(call::refusal(self, &Stream::Session, &mut response).await);
        }
        let mut stream = EventStream::new(response);
        let address = loop {
            match stream.next().await?.ok_or(Outcome::Empty)? {
                event if event.name == "endpoint" => break String::from_utf8_lossy(&event.data).into_owned(),
                _ => continue,
            }
        };
        // Posting elsewhere would take the credentials along.
        let foreign = || Outcome::Status(307, format!("the endpoint event names another origin: {address}"));
        let address =
            url.join(address.trim()).ok().filter(|posts| posts.origin() == url.origin()).ok_or_else(foreign)?;
        posts.get_or_init(|| address);
        self.spawn(read_events(Arc::downgrade(self), stream));
        Ok(())
    }

    /// Starts reading what the server sends outside any call. A server need not offer that, so no failure is one.
    pub(super) async fn listen(self: &Arc<Self>) {
        let modern = self.endpoint.revision.is_modern();
        if self.is_multiplexed() || (modern && self.endpoint.capabilities["tools"]["listChanged"] != true) {
            return;
        }
        let (session, (started, starting)) = (Arc::clone(self), oneshot::channel::<()>());
        self.spawn(async move {
            let response =
                if modern { session.subscribe().await } else { session.bodiless("GET", &Stream::Session, None).await };
            let weak = Arc::downgrade(&session);
            drop((session, started));
            if let Some(stream) = response.ok().and_then(EventStream::of) {
                read_events(weak, stream).await;
            }
        });
        let _ = time::timeout(TIME_TO_LISTEN, starting).await;
    }

    async fn subscribe(&self) -> Result<Response, Outcome> {
        let id = self.subscription.get_or_init(|| Id::Text(format!("listen-{}", self.number)));
        let params = json!({"notifications": {"toolsListChanged": true}});
        let message = Outgoing::new(Some(id), "subscriptions/listen", &params);
        self.post(&Stream::Session, Some(&message), &self.encode(&message)).await
    }
}

async fn read_events(session: Weak<WireSession>, mut stream: EventStream) {
    loop {
        let event = stream.next().await;
        let Some(session) = session.upgrade() else { return };
        let heard = match event {
            Ok(Some(event)) if event.is_message() => session.hear(&event.data),
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(Outcome::Empty),
            Err(outcome) => Err(outcome),
        };
        if let Err(outcome) = heard {
            // Only where answers come this way does the session end with the stream.
            if session.is_multiplexed() {
                session.inbox.lock().unwrap().close(outcome);
            }
            return;
        }
    }
}
