//! An HTTP server that the harness starts and waits for.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::process::ChildStdin;
use tokio::time;
use tokio::time::{Instant, sleep};

use super::Wire;
use super::wire::STARTUP;
use crate::model::{InconclusiveReason, ReasonKind};
use crate::text::duration;
use crate::transport::Process;

pub struct Launched {
    pub process: Process,
    /// Kept open, since some servers end when their input does.
    _stdin: ChildStdin,
}

impl Wire {
    /// Starts the server, if the target is a command with a URL. Only ports are probed, so it has seen no request.
    pub async fn start_server(&self) -> Result<(), InconclusiveReason> {
        let Some(command) = self.command.as_ref().filter(|_| !self.addresses.is_empty()) else { return Ok(()) };
        for url in self.addresses.iter().map(|address| &address.url) {
            if !is_free(url).await {
                let next = "stop it, or leave the command out to test it. ${PORT} in the URL picks a free port";
                return Err(ReasonKind::Unreachable
                    .because(format!("something already listens at {url}, before the command starts"), next));
            }
        }
        let mut command = command.clone();
        if let Some(port) = self.addresses[0].url.port().filter(|_| std::env::var_os("PORT").is_none()) {
            command.env.insert(0, ("PORT".into(), port.to_string()));
        }
        let (process, _stdin, stdout) = Process::spawn_piped(&command, &self.recorder)?;
        process.keep_output(stdout);
        process.watch_descendants();
        let started = Instant::now();
        for url in self.addresses.iter().map(|address| &address.url) {
            while !is_listening(url).await {
                let reason = match process.exit_status() {
                    // A wrapper that succeeds may have left the server starting in the background.
                    Some(status) if !status.success() || started.elapsed() > Duration::from_secs(3) => {
                        format!("the command ended before anything listened at {url}")
                    }
                    _ if started.elapsed() > STARTUP => format!("nothing listens at {url} after {}", duration(STARTUP)),
                    _ => {
                        sleep(Duration::from_millis(15)).await;
                        continue;
                    }
                };
                let next = "run the command by itself, and check that it stays in the foreground on that port";
                return Err(process.explain(ReasonKind::Unreachable.because(reason, next)).await);
            }
        }
        *self.launched.lock().unwrap() = Some(Arc::new(Launched { process, _stdin }));
        Ok(())
    }

    pub(super) async fn stop_server(&self) {
        let launched = self.launched.lock().unwrap().take();
        if let Some(server) = launched {
            server.process.stop(Duration::ZERO).await;
        }
    }

    /// Adds how the started server ended, if it has, and the last lines that it printed.
    pub async fn with_output(&self, reason: InconclusiveReason) -> InconclusiveReason {
        let launched = self.launched.lock().unwrap().clone();
        match launched {
            Some(server) => server.process.explain(reason).await,
            None => reason,
        }
    }

    /// The first of the server's addresses at which nothing listens any more. Behind a proxy that cannot be told.
    pub async fn dead_address(&self) -> Option<&url::Url> {
        for address in &self.addresses {
            let direct = matches!(address.route, super::http::Route::Direct(_)) || super::is_loopback(&address.url);
            if direct && !is_listening(&address.url).await {
                return Some(&address.url);
            }
        }
        None
    }
}

/// A server that was just killed can hold its port a moment longer.
async fn is_free(url: &url::Url) -> bool {
    for _ in 0..20 {
        if !is_listening(url).await {
            return true;
        }
        sleep(Duration::from_millis(50)).await;
    }
    false
}

async fn is_listening(url: &url::Url) -> bool {
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    // Connecting to a free local port can, rarely, connect the socket to itself.
    let is_other = |stream: TcpStream| stream.local_addr().ok() != stream.peer_addr().ok();
    match time::timeout(Duration::from_secs(3), TcpStream::connect(address)).await {
        Ok(Ok(stream)) => is_other(stream),
        Ok(Err(problem)) => super::process::is_out_of_descriptors(&problem),
        Err(_) => false,
    }
}
