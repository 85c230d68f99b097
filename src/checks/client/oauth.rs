//! The mock server's authorisation: its metadata, and a slow token endpoint that rotates the refresh token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json, Router, routing};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::launch::MockBehaviour;
use super::server::MockServer;

/// Long enough for every refused caller to find the refresh still under way.
const REFRESHING: Duration = Duration::from_millis(250);
/// How long calls with the expired token wait for the rest of their wave.
const GATHERING: Duration = Duration::from_millis(1500);
const MOST_REFRESHES: usize = 1000;

/// The value of `MCP_OAUTH`.
pub fn credentials(issuer: &str) -> String {
    json!({"issuer": issuer, "client_id": "driver", "access_token": "access-0", "refresh_token": "refresh-0"})
        .to_string()
}

pub fn add_routes(router: Router<Arc<MockServer>>) -> Router<Arc<MockServer>> {
    router
        .route("/.well-known/oauth-protected-resource", routing::get(resource))
        .route("/.well-known/oauth-protected-resource/mcp", routing::get(resource))
        .route("/.well-known/oauth-authorization-server", routing::get(issuer))
        .route("/token", routing::post(token))
}

async fn resource(State(server): State<Arc<MockServer>>) -> Json<Value> {
    Json(json!({"resource": format!("{}/mcp", server.origin), "authorization_servers": [server.origin]}))
}

async fn issuer(State(server): State<Arc<MockServer>>) -> Json<Value> {
    Json(json!({
        "issuer": server.origin,
        "authorization_endpoint": format!("{}/authorize", server.origin),
        "token_endpoint": format!("{}/token", server.origin),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
    }))
}

async fn token(State(server): State<Arc<MockServer>>, Form(form): Form<BTreeMap<String, String>>) -> Response {
    let granted = {
        let (mut seen, presented) = (server.seen(), form.get("refresh_token"));
        let is_current = presented == Some(&format!("refresh-{}", seen.rotations));
        let has_room = seen.refreshes.len() < MOST_REFRESHES;
        seen.refreshes.extend(presented.filter(|_| has_room).map(|token| crate::text::shorten(token, 40)));
        seen.rotations += usize::from(is_current);
        is_current.then_some(seen.rotations)
    };
    sleep(REFRESHING).await;
    let Some(nth) = granted else {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response();
    };
    Json(json!({"access_token": format!("access-{nth}"), "refresh_token": format!("refresh-{nth}"), "token_type": "Bearer", "expires_in": 3600})).into_response()
}

/// A 401, unless the request has a token that is good. The first one is, until one call has arrived.
pub async fn refusal(server: &MockServer, headers: &HeaderMap, message: &Value) -> Option<Response> {
    if server.behaviour != MockBehaviour::Expire {
        return None;
    }
    let token = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.rsplit_once("access-")?.1.parse::<usize>().ok());
    let is_call = message["method"] == "tools/call";
    {
        let mut seen = server.seen();
        match token {
            Some(0) if is_call && server.mock.count() > 0 => seen.expired += 1,
            Some(_) => return None,
            None => seen.tokenless += 1,
        }
    }
    let started = Instant::now();
    while token.is_some()
        && server.seen().expired < server.mock.plans()[1].calls().count()
        && started.elapsed() < GATHERING
    {
        sleep(Duration::from_millis(4)).await;
    }
    let challenge = format!(
        r#"Bearer error="invalid_token", resource_metadata="{}/.well-known/oauth-protected-resource""#,
        server.origin
    );
    Some(
        (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)], Json(json!({"error": "invalid_token"})))
            .into_response(),
    )
}
