//! Tests an rmcp server inside the process that started it. The body of `main` works as a `#[tokio::test]` too.
//!
//! Run it with `cargo run --example in_process`.

use std::sync::Arc;
use std::time::Duration;

use mcp_crosstalk::{Scenario, Target};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};

#[derive(Clone)]
struct Greeter;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Guest {
    name: String,
}

#[tool_router]
impl Greeter {
    #[tool(description = "Greets a guest", annotations(read_only_hint = true))]
    async fn greet(&self, Parameters(guest): Parameters<Guest>) -> String {
        tokio::time::sleep(Duration::from_millis(3)).await;
        format!("Hello, {}", guest.name)
    }
}

#[tool_handler]
impl ServerHandler for Greeter {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(|| Ok(Greeter), sessions, StreamableHttpServerConfig::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).into_future());

    let report = mcp_crosstalk::run(&Scenario::new(Target::url(url)).rounds(20)).await?;
    println!("{report}");
    report.assert_pass();
    Ok(())
}
