//! The stdio transport.

use std::io;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::call::{Framing, error};
use super::{Call, Outlet, Server, Session, modern};

/// How long a server that refuses to stop lives on, so that a failed test does not leave it behind for good.
pub const LINGER: Duration = Duration::from_secs(600);

pub async fn serve(server: &'static Server) -> io::Result<()> {
    let (out, mut chunks) = Outlet::new(Framing::Line);
    let writer = tokio::spawn(async move {
        let mut stdout = tokio::io::stdout();
        while let Some(chunk) = chunks.recv().await {
            stdout.write_all(&chunk).await?;
            stdout.flush().await?;
        }
        io::Result::Ok(())
    });

    let session = Session::unlisted(server.negotiate(""), "");
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let Ok(message) = serde_json::from_slice::<Value>(&line) else {
            out.send(&error(&Value::Null, -32700, "Parse error")).await;
            continue;
        };
        if server.is_modern(&message["params"])
            && let Some((_, refusal)) = modern::refusal(server, &message, None)
        {
            out.send(&refusal).await;
        } else {
            Call::start(server, session.clone(), message, "", out.clone());
        }
    }

    if server.quits_with_stdin {
        std::process::exit(0);
    }
    if server.outlives_stdin {
        tokio::time::sleep(LINGER).await;
    }
    // Running calls may finish, but an endless one must not keep the process.
    drop(out);
    let _ = tokio::time::timeout(Duration::from_millis(250), writer).await;
    Ok(())
}
