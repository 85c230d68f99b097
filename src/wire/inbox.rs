//! What arrives on a session's own stream: answers for waiting requests, and everything else.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::history::{End, Frames, is_response};
use crate::plan::Id;

#[derive(Default)]
pub struct Inbox {
    waiting: HashMap<Id, oneshot::Sender<End>>,
    /// Requests that were given up on. Their answers may still come, and are no fault.
    abandoned: HashSet<Id>,
    overheard: Frames,
    /// Set once the stream has ended, to how every later request ends.
    ended: Option<End>,
}

impl Inbox {
    pub fn expect(&mut self, id: Id) -> Result<oneshot::Receiver<End>, End> {
        self.ended.clone().map_or(Ok(()), Err)?;
        let (sender, receiver) = oneshot::channel();
        self.waiting.insert(id, sender);
        Ok(receiver)
    }

    pub fn abandon(&mut self, id: &Id) {
        self.waiting.remove(id);
        self.abandoned.insert(id.clone());
    }

    pub fn receive(&mut self, content: Result<Value, String>, bytes: usize) {
        let response = content.as_ref().ok().filter(|message| is_response(message));
        let id = response.and_then(|message| Id::of(&message["id"]));
        match (id.map(|id| self.waiting.entry(id)), content) {
            // The caller may have just stopped waiting, which is the same as abandoning it.
            (Some(Entry::Occupied(waiting)), Ok(message)) => {
                drop(waiting.remove().send(super::message::answer(message)))
            }
            (Some(Entry::Vacant(unknown)), _) if self.abandoned.contains(unknown.key()) => {}
            (_, content) => self.overheard.push(content, bytes),
        }
    }

    pub fn end(&mut self, end: End) {
        self.waiting.drain().for_each(|(_, waiting)| drop(waiting.send(end.clone())));
        self.ended.get_or_insert(end);
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub fn take_overheard(&mut self) -> Frames {
        std::mem::take(&mut self.overheard)
    }
}
