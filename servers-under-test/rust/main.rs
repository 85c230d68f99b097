//! Faulty MCP servers and their sound twins, for the harness's tests.
//!
//! `twin NAME [--fixed] [--stdio]` serves one on `127.0.0.1:$PORT` at `/mcp` (HTTP+SSE at `/sse`), or on stdio.
//! `catalog.json` holds the verdict that each should get. They share no code with the harness, so that a misreading
//! of the protocol on one side shows on the other.

mod echo;
mod kit;
mod servers;

use std::net::Ipv4Addr;
use std::{env, io, process};

use tokio::net::{TcpListener, TcpSocket};

// One thread, as in the Node and Python servers that these imitate: the blocking and one-tick faults depend on it.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (mut name, mut fixed, mut stdio) = (None, false, false);
    for argument in env::args().skip(1) {
        match argument.as_str() {
            "--fixed" => fixed = true,
            "--stdio" => stdio = true,
            _ if name.is_none() && !argument.starts_with('-') => name = Some(argument),
            _ => usage(),
        }
    }
    if let Err(error) = serve(&name.unwrap_or_else(|| usage()), fixed, stdio).await {
        eprintln!("twin: {error}");
        process::exit(1);
    }
    // Returning would wait for the thread that reads stdin.
    process::exit(0);
}

async fn serve(name: &str, fixed: bool, stdio: bool) -> io::Result<()> {
    if matches!(name, "echo" | "echo-crossed") {
        let crossed = name == "echo-crossed" && !fixed;
        return if stdio { echo::serve_stdio(crossed) } else { echo::serve_http(listen()?, crossed).await };
    }
    let (_, build) = servers::all().find(|(known, _)| *known == name).unwrap_or_else(|| usage());
    let server = Box::leak(Box::new(build(fixed)));
    if stdio { kit::stdio::serve(server).await } else { kit::http::serve(server, listen()?).await }
}

fn listen() -> io::Result<TcpListener> {
    let port = kit::setting("PORT").parse().unwrap_or_else(|_| kit::quit("PORT must be a port number"));
    let socket = TcpSocket::new_v4()?;
    // Cold-start checks restart the server on the same port.
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(4096)
}

fn usage() -> ! {
    let names: Vec<_> = servers::all().map(|(name, _)| *name).collect();
    kit::quit(&format!("usage: twin NAME [--fixed] [--stdio]\nnames: echo echo-crossed {}", names.join(" ")))
}
