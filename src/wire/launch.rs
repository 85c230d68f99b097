//! An HTTP server that the harness starts and waits for.

use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::process::ChildStdin;
use tokio::time::{sleep, timeout};

use super::{STARTUP, Wire};
use crate::process::Process;
use crate::report::Doubt;
use crate::text::duration;

pub struct Launched {
    pub process: Process,
    /// Kept open, since some servers end when their input does.
    _stdin: ChildStdin,
}

impl Launched {
    /// None if the target is not a command with a URL. Only ports are probed, so the server has seen no request.
    pub async fn start(wire: &Wire) -> Result<Option<Self>, Doubt> {
        let Some(command) = wire.command.as_ref().filter(|_| !wire.addresses.is_empty()) else { return Ok(None) };
        for url in wire.addresses.iter().map(|address| &address.url) {
            if !is_free(url).await {
                let next = "stop it, or leave the command out to test it. ${PORT} in the URL picks a free port";
                return Err(Doubt::new(format!("something already listens at {url}, before the command starts"), next));
            }
        }
        let mut command = command.clone();
        if let Some(port) = wire.addresses[0].url.port().filter(|_| std::env::var_os("PORT").is_none()) {
            command.env.insert(0, ("PORT".into(), port.to_string()));
        }
        let (process, _stdin, stdout) = Process::spawn_piped(&command)?;
        process.keep_output(stdout);
        process.watch_descendants();
        let started = Instant::now();
        for url in wire.addresses.iter().map(|address| &address.url) {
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
                return Err(process.explain(Doubt::new(reason, next)).await);
            }
        }
        Ok(Some(Self { process, _stdin }))
    }

    pub async fn stop(self) {
        self.process.stop(Duration::ZERO).await;
    }
}

impl Wire {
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
    match timeout(Duration::from_secs(3), TcpStream::connect(address)).await {
        Ok(Ok(stream)) => is_other(stream),
        Ok(Err(problem)) => crate::process::is_out_of_descriptors(&problem),
        Err(_) => false,
    }
}
