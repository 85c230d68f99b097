//! Legacy sessions. A stdio process has one, and a sessionless request has one to itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;
use tokio::sync::{oneshot, watch};

use super::{Call, Outlet, Server, Shared, resume};

static OPEN: Shared<BTreeMap<String, Arc<Session>>> = Shared::new(BTreeMap::new());

#[derive(Default)]
pub struct Session {
    pub id: String,
    /// The `Authorization` header of the request that opened it.
    pub opened_with: String,
    /// The GET stream.
    pub stream: Shared<Option<Outlet>>,
    pub(super) revision: Shared<&'static str>,
    pub(super) capabilities: Shared<Value>,
    pub(super) events: watch::Sender<resume::Log>,
    questions: Shared<BTreeMap<u64, oneshot::Sender<Value>>>,
    asked: AtomicU64,
}

impl Session {
    pub(super) fn unlisted(revision: &'static str, authorization: &str) -> Arc<Self> {
        Arc::new(Self {
            id: format!("{:032x}", rand::random::<u128>()),
            opened_with: authorization.into(),
            revision: Shared::new(revision),
            ..Self::default()
        })
    }

    pub(super) fn open(revision: &'static str, authorization: &str) -> Arc<Self> {
        let session = Self::unlisted(revision, authorization);
        OPEN.lock().insert(session.id.clone(), session.clone());
        session
    }

    pub(super) fn find(id: &str) -> Option<Arc<Self>> {
        OPEN.lock().get(id).cloned()
    }

    pub fn all() -> Vec<Arc<Self>> {
        OPEN.lock().values().cloned().collect()
    }

    pub(super) fn close(&self, server: &Server) {
        OPEN.lock().remove(&self.id);
        self.stream.lock().take();
        Call::cancel_where(|call| call.session.id == self.id);
        if let Some(on_close) = &server.on_close {
            on_close(self);
        }
    }

    /// Ids count from 0 in each session, so they collide with the client's own, as those of real servers do.
    pub(super) fn expect_answer(&self, sender: oneshot::Sender<Value>) -> u64 {
        let id = self.asked.fetch_add(1, Ordering::Relaxed);
        self.questions.lock().insert(id, sender);
        id
    }

    pub(super) fn answered(&self, response: Value) {
        if let Some(sender) = response["id"].as_u64().and_then(|id| self.questions.lock().remove(&id)) {
            let _ = sender.send(response["result"].clone());
        }
    }
}
