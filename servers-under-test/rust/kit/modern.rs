//! What revision 2026-07-28 demands of requests and results.

use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Server;
use super::call::error;

pub const REVISION: &str = "2026-07-28";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

pub fn complete(method: &str, result: &mut Value) {
    if result.get("resultType").is_none() {
        result["resultType"] = json!("complete");
    }
    if method.ends_with("/list") || matches!(method, "server/discover" | "resources/read") {
        result["ttlMs"] = json!(0);
        result["cacheScope"] = result["cacheScope"].as_str().unwrap_or("private").into();
    }
}

/// Why a request cannot be served, if it cannot. There are no headers on stdio.
pub fn refusal(server: &Server, message: &Value, headers: Option<&HeaderMap>) -> Option<(StatusCode, Value)> {
    let (id, method, meta) = (message.get("id")?, message["method"].as_str()?, &message["params"]["_meta"]);
    let bad = |body| Some((StatusCode::BAD_REQUEST, body));
    if method == "initialize" || meta[VERSION].as_str().is_some_and(|version| version != REVISION) {
        let mut body = error(id, -32022, "Unsupported protocol version");
        body["error"]["data"] = json!({"supported": [REVISION]});
        return bad(body);
    }
    if !meta[VERSION].is_string() || !meta[CAPABILITIES].is_object() {
        return bad(error(id, -32602, "_meta needs the protocol version and the client's capabilities"));
    }
    if let Some(name) = headers.and_then(|headers| mismatch(server, method, &message["params"], headers)) {
        return bad(error(id, -32020, &format!("Header {name} does not mirror the body")));
    }
    let known =
        matches!(method, "server/discover" | "tools/list" | "tools/call") || server.handlers.contains_key(method);
    (!known).then(|| (StatusCode::NOT_FOUND, error(id, -32601, "Method not found")))
}

fn mismatch(server: &Server, method: &str, params: &Value, headers: &HeaderMap) -> Option<String> {
    let mut mirrors = vec![("MCP-Protocol-Version".to_owned(), json!(REVISION)), ("Mcp-Method".into(), json!(method))];
    match method {
        "tools/call" | "prompts/get" => mirrors.push(("Mcp-Name".into(), params["name"].clone())),
        "resources/read" => mirrors.push(("Mcp-Name".into(), params["uri"].clone())),
        _ => {}
    }
    if let Some(tool) = server.tool(params).filter(|_| method == "tools/call") {
        mirrored_arguments(&tool.definition["inputSchema"], &params["arguments"], &mut mirrors);
    }
    let agrees = |name: &str, value: &Value| match (headers.get(name), value) {
        (header, Value::Null) => header.is_none(),
        (None, _) => false,
        (Some(header), _) => {
            let expected = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            header.to_str().ok().and_then(decode) == Some(expected.into_bytes())
        }
    };
    mirrors.into_iter().find(|(name, value)| !agrees(name, value)).map(|(name, _)| name)
}

fn mirrored_arguments(schema: &Value, value: &Value, mirrors: &mut Vec<(String, Value)>) {
    if let Some(name) = schema["x-mcp-header"].as_str() {
        mirrors.push((format!("Mcp-Param-{name}"), value.clone()));
    }
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        mirrored_arguments(property, &value[key], mirrors);
    }
}

fn decode(header: &str) -> Option<Vec<u8>> {
    match header.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(header.into()),
    }
}
