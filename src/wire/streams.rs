//! Streams on which a server speaks unasked: HTTP+SSE's only one, the GET stream, and subscriptions.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::http::{Media, Response};
use super::session::Link;
use super::sse::{Event, Events};
use super::{Outgoing, Session, call, message};
use crate::history::End;
use crate::limits;
use crate::plan::Id;

/// Some servers send a stream's headers only with its first event, so a session does not wait long for them.
const TIME_TO_LISTEN: Duration = Duration::from_millis(30);

pub(super) struct EventStream {
    response: Response,
    pub events: Events,
}

impl EventStream {
    pub fn new(response: Response) -> Self {
        Self { response, events: Events::new(limits::FRAME_BYTES) }
    }

    /// None when the response is anything but an event stream.
    pub fn of(response: Response) -> Option<Self> {
        (response.head.is_success() && response.head.media == Media::Events).then(|| Self::new(response))
    }

    pub async fn next(&mut self) -> Result<Option<Event>, End> {
        loop {
            if let Some(event) = self.events.next().map_err(|_| End::OverLimit(limits::frame_too_large()))? {
                return Ok(Some(event));
            }
            match self.response.chunk().await? {
                Some(chunk) => self.events.feed(&chunk),
                None => return Ok(None),
            }
        }
    }
}

impl Session {
    /// Takes one frame from the session's own stream.
    pub(super) fn hear(self: &Arc<Self>, frame: &[u8]) -> Result<(), End> {
        for content in message::decode(frame)? {
            if let Ok(message) = &content {
                self.answer_if_request(message, None);
            }
            self.inbox.lock().unwrap().receive(content, frame.len());
        }
        Ok(())
    }

    /// Opens the HTTP+SSE stream and learns from its first event where to post.
    pub(super) async fn connect_sse(self: &Arc<Self>) -> Result<(), End> {
        let Link::Http { url, posts, .. } = &self.link else { unreachable!("HTTP+SSE has an HTTP link") };
        let mut response = self.bodiless("GET", None).await?;
        if !response.head.is_success() || response.head.media != Media::Events {
            return Err(call::refusal(self, &mut response).await);
        }
        let mut stream = EventStream::new(response);
        let address = loop {
            match stream.next().await?.ok_or(End::Empty)? {
                event if event.name == "endpoint" => break String::from_utf8_lossy(&event.data).into_owned(),
                _ => continue,
            }
        };
        // Posting elsewhere would take the credentials along.
        let foreign = || End::Status(307, format!("the endpoint event names another origin: {address}"));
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
            let response = if modern { session.subscribe().await } else { session.bodiless("GET", None).await };
            let weak = Arc::downgrade(&session);
            drop((session, started));
            if let Some(stream) = response.ok().and_then(EventStream::of) {
                read_events(weak, stream).await;
            }
        });
        let _ = timeout(TIME_TO_LISTEN, starting).await;
    }

    async fn subscribe(&self) -> Result<Response, End> {
        let id = self.subscription.get_or_init(|| Id::Text(format!("listen-{}", self.number)));
        let params = json!({"notifications": {"toolsListChanged": true}});
        let message = Outgoing::new(Some(id), "subscriptions/listen", &params);
        self.prime_post(Some(&message), &self.encode(&message), false).await?.send().await
    }
}

async fn read_events(session: Weak<Session>, mut stream: EventStream) {
    loop {
        let event = stream.next().await;
        let Some(session) = session.upgrade() else { return };
        let heard = match event {
            Ok(Some(event)) if event.is_message() => session.hear(&event.data),
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(End::Empty),
            Err(end) => Err(end),
        };
        if let Err(end) = heard {
            // Only where answers come this way does the session end with the stream.
            if session.is_multiplexed() {
                session.inbox.lock().unwrap().end(end);
            }
            return;
        }
    }
}
