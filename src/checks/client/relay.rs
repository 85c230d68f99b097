//! The mock server over stdio. The client is handed a small program that starts this same executable again, which relays
//! its input and output to the harness. It carries its own address, since SDKs pass their children little environment.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::server::MockServer;
use crate::limits;
use crate::protocol::{Endings, Lines, decode};
use crate::transport::write_launcher;

const ADDRESS: &str = "MCP_CROSSTALK_RELAY";
/// Whether this executable's `main` looks for the variable; a user's own test binary does not.
static CAN_RELAY: AtomicBool = AtomicBool::new(false);

/// Relays until either side ends, if this process was started as a relay.
pub fn relay_if_asked() -> Option<ExitCode> {
    CAN_RELAY.store(true, Ordering::Relaxed);
    let address: SocketAddr = std::env::var(ADDRESS).ok()?.parse().ok()?;
    let relay = || {
        let harness = TcpStream::connect(address)?;
        harness.set_nodelay(true)?;
        let mut requests = harness.try_clone()?;
        std::thread::spawn(move || {
            let _ = forward(&mut io::stdin(), &mut requests);
            requests.shutdown(Shutdown::Write)
        });
        forward(&mut &harness, &mut io::stdout())
    };
    Some(if relay().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

// `io::copy` would splice, which holds a pipe's lock while it waits and so blocks the client's reads.
fn forward(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut chunk = [0; 16 * 1024];
    loop {
        match from.read(&mut chunk)? {
            0 => return Ok(()),
            length => to.write_all(&chunk[..length]).and_then(|()| to.flush())?,
        }
    }
}

pub fn write_program(folder: &Path, harness: SocketAddr) -> io::Result<PathBuf> {
    if !CAN_RELAY.load(Ordering::Relaxed) {
        return Err(io::Error::other("a stdio client can be tested only from the command line or test_main"));
    }
    write_launcher(folder, &std::env::current_exe()?, (ADDRESS, &harness.to_string()))
}

/// Each connection is one spawn of the program, and so one session.
pub async fn serve(server: Arc<MockServer>, listener: TcpListener) {
    let mut relays = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (server, Some(session)) = (Arc::clone(&server), server.open_session()) else { continue };
        relays.spawn(async move {
            let _ = converse(&server, session, stream).await;
            server.close_session(session);
        });
    }
}

async fn converse(server: &Arc<MockServer>, session: usize, mut stream: tokio::net::TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (replies, mut to_send) = mpsc::unbounded_channel();
    let (mut lines, mut chunk) = (Lines::new(Endings::LineFeed, limits::FRAME_BYTES), vec![0; 16 * 1024]);
    loop {
        tokio::select! {
            Some(reply) = to_send.recv() => stream.write_all(format!("{reply}\n").as_bytes()).await?,
            read = stream.read(&mut chunk) => {
                let length @ 1.. = read? else { return Ok(()) };
                lines.feed(&chunk[..length]);
                while let Some(line) = lines.next().map_err(|_| io::Error::other(limits::frame_too_large()))? {
                    decode(line).into_iter().flatten().flatten().for_each(|message| _ = server.receive(session, &message, &replies));
                }
            }
        }
    }
}
