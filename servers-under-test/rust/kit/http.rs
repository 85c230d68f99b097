//! Streamable HTTP at `/mcp`, and HTTP+SSE at `/sse`. Strict about headers, so that a client's slips show.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc::Receiver;

use super::call::{Framing, error};
use super::server::LEGACY;
use super::{Call, Eras, Outlet, Resume, Server, Session, modern, resume};

const BODY_LIMIT: usize = 4 << 20;

/// A status and its reason.
type Refusal = (StatusCode, &'static str);

pub async fn serve(server: &'static Server, listener: TcpListener) -> io::Result<()> {
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let answer = move |request| async move {
        route(server, request)
            .await
            .unwrap_or_else(|(status, reason)| (status, Json(error(&Value::Null, -32000, reason))).into_response())
    };
    axum::serve(listener, Router::new().fallback(answer)).await
}

/// A header's value, or an empty string.
pub fn header<'a>(request: &'a Parts, name: &str) -> &'a str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

async fn route(server: &'static Server, request: Request) -> Result<Response, Refusal> {
    let (request, body) = request.into_parts();
    let body = to_bytes(body, BODY_LIMIT).await.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "Body too large"))?;
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    if let Some(response) = server.gate.as_ref().and_then(|gate| gate(&request, &message)) {
        return Ok(response);
    }
    let legacy = server.eras != Eras::Modern;
    let sessions = legacy && !server.sessionless;
    match (request.method.as_str(), request.uri.path().trim_end_matches('/')) {
        (_, "/mcp") if server.revision == Some(LEGACY[0]) => Err((StatusCode::NOT_FOUND, "Not found")),
        ("POST", "/mcp" | "/messages") if message["jsonrpc"] != "2.0" => {
            Err((StatusCode::BAD_REQUEST, "Expected one JSON-RPC message"))
        }
        ("POST", "/mcp") => post(server, &request, message).await,
        ("GET", "/mcp") if sessions => get(server, &request),
        ("DELETE", "/mcp") if sessions => {
            find(header(&request, "mcp-session-id"))?.close(server);
            Ok(StatusCode::OK.into_response())
        }
        ("GET", "/sse") if legacy => Ok(open_sse(server, &request).await),
        ("POST", "/messages") => post_sse(server, &request, message),
        (_, "/mcp" | "/sse") => Err((StatusCode::METHOD_NOT_ALLOWED, "Method not allowed")),
        _ => Err((StatusCode::NOT_FOUND, "Not found")),
    }
}

async fn post(server: &'static Server, request: &Parts, message: Value) -> Result<Response, Refusal> {
    let (accept, authorization) = (header(request, "accept"), header(request, "authorization"));
    if !accept.contains("application/json") || !accept.contains("text/event-stream") {
        return Err((StatusCode::NOT_ACCEPTABLE, "Accept both application/json and text/event-stream"));
    }
    let modern = server.is_modern(&message["params"]);
    let opens = !modern && !server.sessionless && message["method"] == "initialize";
    let session = if modern {
        if let Some((status, body)) = modern::refusal(server, &message, Some(&request.headers)) {
            return Ok((status, Json(body)).into_response());
        }
        Session::unlisted(modern::REVISION, authorization)
    } else if opens {
        Session::open(LEGACY[3], authorization)
    } else {
        legacy_session(server, request, &message)?
    };

    let (id, is_tool_call) = (message["id"].clone(), message["method"] == "tools/call");
    let is_request = !id.is_null() && message["method"].is_string();
    let framing = match server.resume {
        _ if server.json_replies => Framing::Body,
        Some(_) => Framing::Bare,
        None => Framing::Event,
    };
    let (out, mut messages) = Outlet::new(framing);
    Call::start(server, session.clone(), message, authorization, out);
    let response = match framing {
        _ if !is_request => StatusCode::ACCEPTED.into_response(),
        Framing::Body => {
            let body = messages.recv().await.unwrap_or_else(|| error(&id, -32800, "Cancelled").to_string().into());
            ([("content-type", "application/json")], body).into_response()
        }
        Framing::Bare => {
            events(resume::record(session.clone(), messages, is_tool_call && server.resume == Some(Resume::Polled)))
        }
        _ => events(messages),
    };
    Ok(if opens { ([("mcp-session-id", session.id.as_str())], response).into_response() } else { response })
}

fn legacy_session(server: &Server, request: &Parts, message: &Value) -> Result<Arc<Session>, Refusal> {
    let claimed = header(request, "mcp-protocol-version");
    let session = if server.sessionless {
        // Clients older than the header do not send it.
        let revision = server.negotiate(if claimed.is_empty() { LEGACY[1] } else { claimed });
        Session::unlisted(revision, header(request, "authorization"))
    } else {
        find(header(request, "mcp-session-id"))?
    };
    let revision = *session.revision.lock();
    if claimed == revision || claimed.is_empty() && revision < LEGACY[2] || message["method"] == "initialize" {
        Ok(session)
    } else {
        Err((StatusCode::BAD_REQUEST, "MCP-Protocol-Version is not the negotiated revision"))
    }
}

fn find(id: &str) -> Result<Arc<Session>, Refusal> {
    if id.is_empty() {
        return Err((StatusCode::BAD_REQUEST, "No session id"));
    }
    Session::find(id).ok_or((StatusCode::NOT_FOUND, "Session not found"))
}

fn get(server: &Server, request: &Parts) -> Result<Response, Refusal> {
    let session = find(header(request, "mcp-session-id"))?;
    let last_event = header(request, "last-event-id");
    if let Some(resume) = server.resume.filter(|_| !last_event.is_empty()) {
        return resume::replay(session, last_event, resume)
            .map(events)
            .ok_or((StatusCode::BAD_REQUEST, "Unknown event"));
    }
    let (out, messages) = Outlet::new(Framing::Event);
    *session.stream.lock() = Some(out);
    Ok(events(messages))
}

async fn open_sse(server: &'static Server, request: &Parts) -> Response {
    let session = Session::open(LEGACY[0], header(request, "authorization"));
    let (out, messages) = Outlet::new(Framing::Event);
    out.write(format!("event: endpoint\ndata: /messages?sessionId={}\n\n", session.id)).await;
    *session.stream.lock() = Some(out.clone());
    tokio::spawn(async move {
        out.closed().await;
        session.close(server);
    });
    events(messages)
}

fn post_sse(server: &'static Server, request: &Parts, message: Value) -> Result<Response, Refusal> {
    let session = find(request.uri.query().and_then(|query| query.strip_prefix("sessionId=")).unwrap_or_default())?;
    let out = session.stream.lock().clone().ok_or((StatusCode::NOT_FOUND, "Session has no stream"))?;
    Call::start(server, session, message, header(request, "authorization"), out);
    Ok(StatusCode::ACCEPTED.into_response())
}

fn events(mut chunks: Receiver<Bytes>) -> Response {
    let chunks = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|c| c.map(Ok::<_, Infallible>)));
    ([("content-type", "text/event-stream"), ("cache-control", "no-cache")], Body::from_stream(chunks)).into_response()
}
