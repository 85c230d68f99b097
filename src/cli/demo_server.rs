//! The server that `demo` tests: a geodata service on rmcp, with a fault and without.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{Json, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
struct Geodata {
    /// The fault: one "current place" for all callers. The fixed twin has none.
    current: Option<Arc<Mutex<String>>>,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    place: String,
}

#[derive(Serialize, JsonSchema)]
struct Position {
    lat: f64,
    lon: f64,
}

#[tool_router]
impl Geodata {
    #[tool(description = "The coordinates of a place", annotations(read_only_hint = true))]
    async fn geocode(&self, Parameters(Query { mut place }): Parameters<Query>) -> Json<Position> {
        if let Some(current) = &self.current {
            current.lock().unwrap().clone_from(&place);
        }
        // Stands for a database query, during which other calls run.
        tokio::time::sleep(Duration::from_millis(4)).await;
        if let Some(current) = &self.current {
            place.clone_from(&current.lock().unwrap());
        }
        let hash = place.bytes().fold(7_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        Json(Position { lat: f64::from(hash % 900_000) / 1e4, lon: f64::from(hash / 2400) / 1e4 })
    }
}

#[tool_handler]
impl ServerHandler for Geodata {
    fn get_info(&self) -> ServerConfig {
        let name = if self.current.is_some() { "geodata-faulty" } else { "geodata-fixed" };
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(name, "1.0"))
    }
}

/// Serves on a free loopback port until the handle is dropped, and returns the URL.
pub async fn serve(faulty: bool) -> std::io::Result<(String, AbortOnDropHandle<std::io::Result<()>>)> {
    use axum::serve::ListenerExt;
    let server = Geodata { current: faulty.then(Arc::default) };
    let sessions = Arc::new(LocalSessionManager::default());
    let service =
        StreamableHttpService::new(move || Ok(server.clone()), sessions, StreamableHttpServerConfig::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let serving = axum::serve(listener, axum::Router::new().route_service("/mcp", service));
    Ok((url, AbortOnDropHandle::new(tokio::spawn(serving.into_future()))))
}
