//! What a server offers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Lab;
use crate::limits;
use crate::model::{InconclusiveReason, Outcome, ReasonKind};
use crate::scenario::Scenario;
use crate::transport::{ServerInfo, Session};

#[derive(Default)]
pub struct Catalog {
    pub tools: Vec<Value>,
    pub resources: Vec<Value>,
    pub resource_templates: Vec<Value>,
    pub prompts: Vec<Value>,
}

/// Finds what the server offers to its first identity, and any further tools that only others see. Returns notes.
pub async fn list(lab: &mut Lab, scenario: &Scenario) -> Result<Vec<String>, InconclusiveReason> {
    let mut notes = Vec::new();
    for identity in 0..lab.identities {
        match list_as(
            lab,
            identity,
            identity == 0 && (scenario.calls.is_empty() || scenario.allow.is_some()),
            &mut notes,
        )
        .await
        {
            Ok(listed) if identity == 0 => lab.catalog = listed,
            Ok(mut listed) => {
                listed.tools.retain(|tool| !lab.catalog.tools.contains(tool));
                lab.catalog.tools.append(&mut listed.tools);
            }
            Err(outcome @ Outcome::SetupFailed(..)) => {
                let who = scenario.identity_name(identity).map(|name| format!("as {name}, ")).unwrap_or_default();
                return Err(ReasonKind::SetupFailed
                    .because(format!("{who}{}", outcome.describe()), "correct that step of the setup"));
            }
            Err(outcome) => {
                let reason = lab.engine.explain(&outcome).await;
                let who = scenario.identity_name(identity).map(|name| format!(" as {name}")).unwrap_or_default();
                return Err(InconclusiveReason {
                    what: format!("the tools could not be listed{who}: {}", reason.what),
                    ..reason
                });
            }
        }
        lab.close_sessions().await;
    }
    Ok(notes)
}

async fn list_as(
    lab: &mut Lab,
    identity: usize,
    beyond_tools: bool,
    notes: &mut Vec<String>,
) -> Result<Catalog, Outcome> {
    let opened = lab.open(lab.opening_as(0, identity)).await?;
    notes.extend(lab.oracle.judge(&opened, None).notes);
    let session = Arc::clone(lab.engine.session(0)?);
    let listed = Catalog::fetch(&session, lab.server(), beyond_tools).await?;
    let idle = if lab.server().revision.is_modern() { "server/discover" } else { "ping" };
    let asked = Instant::now();
    // Only the time matters: an error for an unknown method is as quick as an answer.
    let _ = session.request(idle, json!({}), Duration::from_millis(300)).await;
    lab.baseline = asked.elapsed().min(Duration::from_millis(5));
    Ok(listed)
}

impl Catalog {
    /// `beyond_tools` also lists resources and prompts, which are extras: failing to list them is no failure.
    async fn fetch(session: &Arc<dyn Session>, server: &ServerInfo, beyond_tools: bool) -> Result<Self, Outcome> {
        let list = |method, key, pages| pages_of(session, server.timeout, method, key, pages);
        let mut catalog = Self::default();
        match list("tools/list", "tools", limits::LIST_PAGES).await {
            Ok(tools) => catalog.tools = tools,
            Err(Outcome::Answered(_) | Outcome::Status(404, _)) if !server.offers("tools") => {}
            Err(outcome) => return Err(outcome),
        }
        let first_page = |method, key| list(method, key, 0).map(Result::unwrap_or_default);
        if beyond_tools && server.offers("resources") {
            catalog.resources = first_page("resources/list", "resources").await;
            catalog.resource_templates = first_page("resources/templates/list", "resourceTemplates").await;
        }
        if beyond_tools && server.offers("prompts") {
            catalog.prompts = first_page("prompts/list", "prompts").await;
        }
        Ok(catalog)
    }
}

/// Every page, up to `pages`; with 0, only the first.
async fn pages_of(
    session: &Arc<dyn Session>,
    timeout: Duration,
    method: &'static str,
    key: &str,
    pages: usize,
) -> Result<Vec<Value>, Outcome> {
    let started = Instant::now();
    let (mut entries, mut params, mut bytes) = (Vec::new(), json!({}), 0);
    for page in 1.. {
        // Some servers end their last page with an empty cursor, and take that for the first page's or for a mistake.
        let is_after_empty = params["cursor"] == "";
        let mut result = match Arc::clone(session).request(method, params, timeout).await {
            Err(outcome) if is_after_empty && outcome.is_error() => break,
            result => result?,
        };
        bytes += result.to_string().len();
        if let Some(Value::Array(listed)) = result.get_mut(key).map(Value::take) {
            if is_after_empty && listed.first() == entries.first() {
                break;
            }
            entries.extend(listed);
        }
        // An empty string is a cursor too.
        let Some(cursor) =
            result["nextCursor"].as_str().filter(|cursor| pages > 0 && !(is_after_empty && cursor.is_empty()))
        else {
            break;
        };
        let too_much = entries.len() > limits::LIST_ENTRIES || bytes > limits::FRAME_BYTES;
        if page >= pages || too_much || started.elapsed() > timeout * 3 {
            return Err(Outcome::OverLimit(format!("{method} was still paging after {page} pages")));
        }
        params = json!({"cursor": cursor});
    }
    Ok(entries)
}
