//! The mock server over Streamable HTTP.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router, routing};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::server::{MockServer, SESSIONLESS, error, is_modern};

pub async fn serve(server: Arc<MockServer>, listener: TcpListener) {
    let router = Router::new().route("/mcp", routing::post(post).delete(delete)).with_state(server);
    // It ends only by being dropped.
    let _ = axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await;
}

fn session_of(server: &MockServer, headers: &HeaderMap) -> Result<usize, StatusCode> {
    let named = headers.get("mcp-session-id").ok_or(StatusCode::BAD_REQUEST)?;
    let number = named.to_str().ok().and_then(|name| name.strip_prefix("session-")?.parse().ok());
    let is_open =
        |&number: &usize| number != SESSIONLESS && server.seen().sessions.get(number).is_some_and(|one| !one.closed);
    number.filter(is_open).ok_or(StatusCode::NOT_FOUND)
}

async fn post(State(server): State<Arc<MockServer>>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let opens = message["method"] == "initialize" && server.speaks(false);
    let is_notice = message["id"].is_null() || message.get("method").is_none();
    let is_sessionless = !server.speaks(false)
        || (is_modern(&message) && server.speaks(true))
        || (is_notice && !headers.contains_key("mcp-session-id"));
    let session = if opens {
        server.open_session().ok_or(StatusCode::SERVICE_UNAVAILABLE)
    } else if is_sessionless {
        Ok(SESSIONLESS)
    } else {
        session_of(&server, &headers)
    };
    let session = match session {
        Ok(session) => session,
        Err(status) => return (status, Json(error(&Value::Null, -32000, "no such session"))).into_response(),
    };
    let (replies, mut received) = mpsc::unbounded_channel();
    server.receive(session, &message, &replies);
    drop(replies);
    if is_notice {
        return StatusCode::ACCEPTED.into_response();
    }
    // A call's headers go out at once, as from a real server; some clients send nothing more until they have them.
    if message["method"] == "tools/call" {
        let reply = stream::poll_fn(move |context| received.poll_recv(context));
        let events = reply.map(|reply| Event::default().event("message").data(reply.to_string()));
        return Sse::new(stream::iter([Event::default().comment("held")]).chain(events).map(Ok::<_, Infallible>))
            .into_response();
    }
    let reply = Json(received.recv().await.unwrap_or_default());
    if opens {
        ([("mcp-session-id", format!("session-{session}"))], reply).into_response()
    } else if reply["error"]["code"] == -32022 {
        (StatusCode::BAD_REQUEST, reply).into_response()
    } else {
        reply.into_response()
    }
}

async fn delete(State(server): State<Arc<MockServer>>, headers: HeaderMap) -> StatusCode {
    session_of(&server, &headers).map_or_else(
        |status| status,
        |session| {
            server.close_session(session);
            StatusCode::OK
        },
    )
}
