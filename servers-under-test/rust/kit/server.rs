//! A server's options, and its answers where no handler replaces them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{Call, Reply, Resume, Session, Tool, modern};

pub(super) const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

pub(super) type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Reply> + Send + Sync>;
type Gate = Box<dyn Fn(&Parts, &Value) -> Option<Response> + Send + Sync>;
type OnClose = Box<dyn Fn(&Session) + Send + Sync>;

pub(super) fn handler<F>(run: impl Fn(Call) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Reply> + Send + 'static,
{
    Box::new(move |call| Box::pin(run(call)))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Eras {
    #[default]
    Legacy,
    Modern,
    Both,
}

/// By default: any legacy revision, with sessions and SSE replies.
#[derive(Default)]
pub struct Server {
    pub name: Option<&'static str>,
    pub eras: Eras,
    /// The legacy revision to answer, whatever the client asks for.
    pub revision: Option<&'static str>,
    pub sessionless: bool,
    pub json_replies: bool,
    pub resume: Option<Resume>,
    pub outlives_stdin: bool,
    /// It ends with its input, whatever is running.
    pub quits_with_stdin: bool,
    pub tools: Vec<Tool>,
    pub handlers: BTreeMap<&'static str, Handler>,
    pub gate: Option<Gate>,
    pub on_close: Option<OnClose>,
}

impl Server {
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().collect(), ..Self::default() }
    }

    /// Adds or replaces the handler of a method.
    pub fn on<F>(mut self, method: &'static str, run: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        self.handlers.insert(method, handler(run));
        self
    }

    /// Replaces how a tool's finished response is written.
    pub fn deliver<F>(self, write: impl Fn(Call, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let write = Arc::new(write);
        self.on("tools/call", move |call| {
            let write = write.clone();
            async move {
                if let Some(response) = call.response(call.usual().await) {
                    write(call, response).await;
                }
                Reply::Handled
            }
        })
    }

    /// Sees each HTTP request and its JSON body first, and may answer in the server's place.
    pub fn gate(self, gate: impl Fn(&Parts, &Value) -> Option<Response> + Send + Sync + 'static) -> Self {
        Self { gate: Some(Box::new(gate)), ..self }
    }

    pub fn on_close(self, hook: impl Fn(&Session) + Send + Sync + 'static) -> Self {
        Self { on_close: Some(Box::new(hook)), ..self }
    }

    pub(super) fn is_modern(&self, params: &Value) -> bool {
        self.eras == Eras::Modern || self.eras == Eras::Both && params["_meta"].get(modern::VERSION).is_some()
    }

    pub(super) fn negotiate(&self, wanted: &str) -> &'static str {
        self.revision.or(LEGACY.into_iter().find(|known| *known == wanted)).unwrap_or(LEGACY[3])
    }

    pub(super) fn tool(&self, params: &Value) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.definition["name"] == params["name"])
    }

    pub(super) async fn handle(&self, call: Call) -> Reply {
        match self.handlers.get(call.method.as_str()) {
            Some(handler) => handler(call).await,
            None => self.usual(&call).await,
        }
    }

    pub(super) async fn usual(&self, call: &Call) -> Reply {
        let info = || json!({"name": self.name.unwrap_or("twin"), "version": "1.0.0"});
        Reply::Result(match call.method.as_str() {
            "initialize" => {
                let revision = self.negotiate(call.params["protocolVersion"].as_str().unwrap_or_default());
                *call.session.revision.lock() = revision;
                *call.session.capabilities.lock() = call.params["capabilities"].clone();
                json!({"protocolVersion": revision, "capabilities": self.capabilities(), "serverInfo": info()})
            }
            "server/discover" if call.is_modern() => json!({
                "supportedVersions": [modern::REVISION],
                "capabilities": self.capabilities(),
                "_meta": {"io.modelcontextprotocol/serverInfo": info()},
            }),
            "ping" => json!({}),
            "tools/list" => {
                json!({"tools": self.tools.iter().map(|tool| tool.listed(call.revision())).collect::<Vec<_>>()})
            }
            "tools/call" => {
                return match self.tool(&call.params) {
                    Some(tool) => tool.run(call).await,
                    None => Reply::Error(-32602, format!("Unknown tool {}", call.params["name"])),
                };
            }
            "notifications/cancelled" => {
                Call::cancel_where(|other| other.session.id == call.session.id && other.id == call.params["requestId"]);
                return Reply::Handled;
            }
            _ => return Reply::Error(-32601, "Method not found".into()),
        })
    }

    fn capabilities(&self) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": self.handlers.contains_key("subscriptions/listen")}});
        for (name, method) in
            [("resources", "resources/list"), ("prompts", "prompts/list"), ("logging", "logging/setLevel")]
        {
            if self.handlers.contains_key(method) {
                capabilities[name] = json!({});
            }
        }
        if self.handlers.contains_key("resources/subscribe") {
            capabilities["resources"]["subscribe"] = true.into();
        }
        if self.handlers.contains_key("tasks/result") {
            capabilities["tasks"] = json!({"requests": {"tools": {"call": {}}}});
        } else if self.handlers.contains_key("tasks/get") {
            capabilities["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
        }
        capabilities
    }
}
