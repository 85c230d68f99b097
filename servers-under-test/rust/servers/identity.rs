//! Servers with two tenants, whose tokens are `token-one` and `token-two`.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Entry, lookup, lookup_with, parcel};
use crate::kit::http::header;
use crate::kit::{Global, Reply, Server, Shared, Tool, digest, work};

pub const SERVERS: &[Entry] = &[
    ("tenant-global", tenant_global),
    ("tenant-cache", tenant_cache),
    ("tenant-tool-list", tenant_tool_list),
    ("stale-identity", stale_identity),
    ("repeats-credential", repeats_credential),
];

static AUTHORIZATION: Global<String> = Global::new();

fn tenant(authorization: &str) -> &'static str {
    match authorization {
        "Bearer token-one" => "acme",
        "Bearer token-two" => "globex",
        _ => "nobody",
    }
}

pub fn unauthorized(reason: String) -> Response {
    (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], reason).into_response()
}

fn guarded(tools: impl IntoIterator<Item = Tool>) -> Server {
    Server::new(tools).gate(|request, _| {
        (tenant(header(request, "authorization")) == "nobody").then(|| unauthorized("Unauthorized".into()))
    })
}

fn profile(authorization: &str) -> Reply {
    let tenant = tenant(authorization);
    Reply::structured(json!({"tenant": tenant, "account": digest(tenant) % 1_000_000}))
}

fn tenant_global(fixed: bool) -> Server {
    guarded([Tool::new("whoami", json!({}), move |call| async move {
        profile(&AUTHORIZATION.hold(fixed, call.authorization, work()).await)
    })])
}

/// Needs no overlap: whoever first sends a query decides what both tenants get for it.
fn tenant_cache(fixed: bool) -> Server {
    static CACHE: Shared<BTreeMap<(&str, String), Value>> = Shared::new(BTreeMap::new());
    guarded([lookup_with(move |call| async move {
        let (tenant, query) = (tenant(&call.authorization), call.argument("query"));
        work().await;
        let mut answer = parcel(&format!("{tenant}/{query}"));
        answer["tenant"] = json!(tenant);
        Reply::structured(CACHE.lock().entry((if fixed { tenant } else { "" }, query)).or_insert(answer).clone())
    })])
}

/// The tenants' own tools are not read-only, so only the list can show the fault.
fn tenant_tool_list(fixed: bool) -> Server {
    let export = |authorization: &str| {
        let owner = tenant(authorization);
        Tool::new(&format!("export_{owner}_ledger"), json!({}), move |call| async move {
            if tenant(&call.authorization) == owner { Reply::text("Exported") } else { Reply::failure("Forbidden") }
        })
        .writes(false)
    };
    guarded([lookup(), export("Bearer token-one"), export("Bearer token-two")]).on(
        "tools/list",
        move |call| async move {
            let authorization = AUTHORIZATION.hold(fixed, call.authorization, work()).await;
            Reply::Result(json!({"tools": [lookup().definition, export(&authorization).definition]}))
        },
    )
}

fn stale_identity(fixed: bool) -> Server {
    guarded([Tool::new("whoami", json!({}), move |call| async move {
        work().await;
        profile(if fixed { &call.authorization } else { &call.session.opened_with })
    })])
}

/// Takes any bearer token but `expired…`, and repeats it wherever a report might quote the server.
fn repeats_credential(fixed: bool) -> Server {
    static LAST: Global<Value> = Global::new();
    let tool = lookup_with(move |call| async move {
        let (query, authorization) = (call.argument("query"), &call.authorization);
        let mut answer = parcel(&query);
        answer["request"] = json!(format!("{query} with {authorization}"));
        answer["token"] = json!(authorization.trim_start_matches("Bearer "));
        let answer = LAST.hold(fixed, answer, work()).await;
        match rand::random_range(0..50) {
            0 => Reply::failure(format!("Upstream refused Authorization: {authorization}")),
            1 => Reply::Error(-32603, format!("Upstream timed out for Authorization: {authorization}")),
            _ => Reply::structured(answer),
        }
    });
    Server::new([tool]).gate(|request, _| {
        let authorization = header(request, "authorization");
        let valid = authorization.strip_prefix("Bearer ").is_some_and(|token| !token.starts_with("expired"));
        (!valid).then(|| unauthorized(format!("Rejected Authorization: {authorization}")))
    })
}
