//! Event ids, and replay after `Last-Event-ID`.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc::Receiver;

use super::call::Framing;
use super::{Outlet, Session};

const EVENTS_KEPT: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub enum Resume {
    Sound,
    /// Ends each tool call's stream after the priming event, so that the client has to resume.
    Polled,
    /// Replays the later events of every stream in the session.
    Careless,
}

/// A session's recent events. A stream is named after the id of its priming event.
#[derive(Default)]
pub struct Log {
    events: VecDeque<Event>,
    next_id: u64,
}

#[derive(Clone)]
struct Event {
    id: u64,
    stream: u64,
    /// `None` marks the end of the stream.
    data: Option<Bytes>,
}

impl Log {
    fn push(&mut self, stream: u64, data: Option<Bytes>) {
        if self.events.len() == EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(Event { id: self.next_id, stream, data });
        self.next_id += 1;
    }

    fn since(&self, id: u64) -> impl Iterator<Item = &Event> {
        self.events.range(self.events.partition_point(|event| event.id < id)..)
    }
}

/// Logs a request's messages whether or not anyone listens, and returns the body of its POST.
pub fn record(session: Arc<Session>, mut messages: Receiver<Bytes>, hang_up: bool) -> Receiver<Bytes> {
    let stream = session.events.borrow().next_id;
    session.events.send_modify(|log| log.push(stream, Some(Bytes::new())));
    let (out, body) = Outlet::new(Framing::Event);
    let reader = session.clone();
    tokio::spawn(async move {
        out.write(format!("id: event-{stream}\nretry: 10\ndata: \n\n")).await;
        if !hang_up {
            follow(reader, stream, stream, false, out).await;
        }
    });
    tokio::spawn(async move {
        while let Some(message) = messages.recv().await {
            session.events.send_modify(|log| log.push(stream, Some(message)));
        }
        session.events.send_modify(|log| log.push(stream, None));
    });
    body
}

/// The body of a resuming GET, if the event is known.
pub fn replay(session: Arc<Session>, last_event: &str, resume: Resume) -> Option<Receiver<Bytes>> {
    let last: u64 = last_event.strip_prefix("event-")?.parse().ok()?;
    let stream = session.events.borrow().since(last).next().filter(|event| event.id == last)?.stream;
    let (out, body) = Outlet::new(Framing::Event);
    tokio::spawn(follow(session, stream, last, resume == Resume::Careless, out));
    Some(body)
}

async fn follow(session: Arc<Session>, stream: u64, mut last: u64, careless: bool, out: Outlet) {
    let mut log = session.events.subscribe();
    loop {
        let events: Vec<_> = log.borrow_and_update().since(last + 1).cloned().collect();
        let mut ended = false;
        for event in events {
            last = event.id;
            match event.data {
                Some(data) if !data.is_empty() && (careless || event.stream == stream) => {
                    out.write([format!("id: event-{last}\n").into_bytes(), out.frame(&data)].concat()).await;
                }
                Some(_) => {}
                None => ended |= event.stream == stream,
            }
        }
        if ended || out.is_closed() || log.changed().await.is_err() {
            return;
        }
    }
}
