//! A driver for `mcp-crosstalk client` on rmcp: one connection for all calls.

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[allow(deprecated, reason = "any provider will do; reqwest wants one even for plain HTTP")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let server = std::env::args().next_back().ok_or("no server")?;
    let client = match server.starts_with("http") {
        true => ().serve(StreamableHttpClientTransport::from_uri(server)).await?,
        false => ().serve(TokioChildProcess::new(tokio::process::Command::new(server))?).await?,
    };
    let calls: Vec<Value> = serde_json::from_str(&std::env::var("MCP_CALLS")?)?;
    let call = async |&(index, call): &(usize, &Value)| {
        let request = CallToolRequestParams::new(call["tool"].as_str().unwrap_or_default().to_owned());
        match client.call_tool(request.with_arguments(call["arguments"].as_object().cloned().unwrap_or_default())).await
        {
            Ok(result) => println!("{}", json!({"index": index, "result": json!(result)["content"][0]["text"]})),
            Err(error) => println!("{}", json!({"index": index, "error": error.to_string()})),
        }
    };
    for wave in Vec::from_iter(calls.iter().enumerate()).chunk_by(|a, b| a.1["wave"] == b.1["wave"]) {
        futures_util::future::join_all(wave.iter().map(call)).await;
    }
    client.cancel().await?;
    Ok(())
}
