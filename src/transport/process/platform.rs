//! Everything that differs between operating systems.

pub use imp::*;

#[cfg(unix)]
mod imp {
    use std::io;
    use std::path::{Path, PathBuf};

    use rustix::io::Errno;
    use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, kill_process_group, setrlimit};
    use tokio::signal::unix::{SignalKind, signal};

    /// A group of its own lets one signal reach all its children, and keeps the terminal's Ctrl-C from them.
    pub fn give_own_group(command: &mut tokio::process::Command) {
        command.process_group(0);
    }

    pub fn terminate(leader: u32, descendants: &[u32]) {
        send(Signal::TERM, leader, descendants);
    }

    pub fn kill(leader: u32, descendants: &[u32]) {
        send(Signal::KILL, leader, descendants);
    }

    // Descendants are named too, since some leave the group. One that has already ended is no error.
    fn send(signal: Signal, leader: u32, descendants: &[u32]) {
        let pid = |raw: u32| Pid::from_raw(raw.try_into().ok()?);
        let _ = pid(leader).map(|group| kill_process_group(group, signal));
        for descendant in descendants.iter().copied().filter_map(pid) {
            let _ = kill_process(descendant, signal);
        }
    }

    /// Listens from now on, and resolves at Ctrl-C, SIGTERM or the terminal closing.
    pub fn interrupted() -> impl Future<Output = ()> + Send {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
        std::future::poll_fn(move |context| match signals.iter_mut().any(|one| one.poll_recv(context).is_ready()) {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        })
    }

    /// Writes a program that runs `executable` with one variable set, and needs no environment itself.
    pub fn write_launcher(folder: &Path, executable: &Path, (name, value): (&str, &str)) -> io::Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;
        let (path, executable) = (folder.join("mcp-server"), crate::text::shell_word(&executable.to_string_lossy()));
        std::fs::write(&path, format!("#!/bin/sh\nexport {name}={value}\nexec {executable}\n"))?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o700)).map(|()| path)
    }

    pub fn descriptor_limit() -> Option<u64> {
        getrlimit(Resource::Nofile).current
    }

    /// Raises the soft limit towards `needed`, as far as the hard limit allows.
    pub fn raise_descriptor_limit(needed: u64) {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        if current.is_some_and(|current| current < needed) {
            let _ =
                setrlimit(Resource::Nofile, Rlimit { current: Some(needed.min(maximum.unwrap_or(needed))), maximum });
        }
    }

    pub fn is_out_of_descriptors(problem: &std::io::Error) -> bool {
        matches!(Errno::from_io_error(problem), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS))
    }
}

#[cfg(not(unix))]
mod imp {
    use std::io;
    use std::path::{Path, PathBuf};

    pub fn give_own_group(_: &mut tokio::process::Command) {}

    pub fn terminate(leader: u32, descendants: &[u32]) {
        kill(leader, descendants);
    }

    pub fn kill(leader: u32, descendants: &[u32]) {
        for pid in descendants.iter().chain([&leader]) {
            let _ = std::process::Command::new("taskkill").args(["/F", "/T", "/PID", &pid.to_string()]).output();
        }
    }

    pub async fn interrupted() {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }

    pub fn write_launcher(folder: &Path, executable: &Path, (name, value): (&str, &str)) -> io::Result<PathBuf> {
        let path = folder.join("mcp-server.cmd");
        std::fs::write(&path, format!("@set {name}={value}\r\n@\"{}\"\r\n", executable.display())).map(|()| path)
    }

    pub fn descriptor_limit() -> Option<u64> {
        None
    }

    pub fn raise_descriptor_limit(_: u64) {}

    pub fn is_out_of_descriptors(problem: &std::io::Error) -> bool {
        const TOO_MANY_SOCKETS: i32 = 10_024;
        problem.raw_os_error() == Some(TOO_MANY_SOCKETS)
    }
}
