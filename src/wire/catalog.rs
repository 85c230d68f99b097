//! What a server offers.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::Session;
use crate::history::End;
use crate::limits;

#[derive(Default)]
pub struct Catalog {
    pub tools: Vec<Value>,
    pub resources: Vec<Value>,
    pub resource_templates: Vec<Value>,
    pub prompts: Vec<Value>,
}

impl Catalog {
    /// `beyond_tools` also lists resources and prompts, which are extras: failing to list them is no failure.
    pub async fn fetch(session: &Arc<Session>, beyond_tools: bool) -> Result<Self, End> {
        let endpoint = &session.endpoint;
        let mut catalog = Self::default();
        match list(session, "tools/list", "tools", limits::LIST_PAGES).await {
            Ok(tools) => catalog.tools = tools,
            Err(End::Answered(_) | End::Status(404, _)) if !endpoint.offers("tools") => {}
            Err(end) => return Err(end),
        }
        let first_page = |method, key| list(session, method, key, 0).map(Result::unwrap_or_default);
        if beyond_tools && endpoint.offers("resources") {
            catalog.resources = first_page("resources/list", "resources").await;
            catalog.resource_templates = first_page("resources/templates/list", "resourceTemplates").await;
        }
        if beyond_tools && endpoint.offers("prompts") {
            catalog.prompts = first_page("prompts/list", "prompts").await;
        }
        Ok(catalog)
    }
}

/// Every page, up to `pages`; with 0, only the first.
async fn list(session: &Arc<Session>, method: &str, key: &str, pages: usize) -> Result<Vec<Value>, End> {
    let (timeout, started) = (session.endpoint.wire.timeout, Instant::now());
    let (mut entries, mut params, mut bytes) = (Vec::new(), json!({}), 0);
    for page in 1.. {
        let mut result = session.request(method, params, timeout).await?;
        bytes += result.to_string().len();
        if let Some(Value::Array(listed)) = result.get_mut(key).map(Value::take) {
            entries.extend(listed);
        }
        // An empty string is a cursor too.
        let Some(cursor) = result["nextCursor"].as_str().filter(|_| pages > 0) else { break };
        let too_much = entries.len() > limits::LIST_ENTRIES || bytes > limits::FRAME_BYTES;
        if page >= pages || too_much || started.elapsed() > timeout * 3 {
            return Err(End::OverLimit(format!("{method} was still paging after {page} pages")));
        }
        params = json!({"cursor": cursor});
    }
    Ok(entries)
}
