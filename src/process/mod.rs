//! A command that the harness starts, and always stops together with everything that it started.

mod platform;
mod usage;

use std::collections::VecDeque;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use platform::{descriptor_limit, interrupted, is_out_of_descriptors, raise_descriptor_limit, write_launcher};
pub use usage::Usage;

use crate::report::Doubt;
use crate::scenario::Command;
use crate::text::shorten;

/// How much of the end of a command's output is kept.
const OUTPUT_BYTES: usize = 16 * 1024;
const TIME_TO_TERMINATE: Duration = Duration::from_secs(2);

pub struct Process {
    pid: u32,
    exit: watch::Receiver<Option<ExitStatus>>,
    output: Arc<Mutex<VecDeque<u8>>>,
    known: Arc<Mutex<Vec<usage::Descendant>>>,
    stopped: std::sync::atomic::AtomicBool,
}

impl Process {
    /// Starts a command whose input and output the caller speaks on. Its stderr is drained and its end kept.
    pub fn spawn_piped(command: &Command) -> Result<(Self, ChildStdin, ChildStdout), Doubt> {
        let (program, arguments) = command.words.split_first().expect("an empty command is refused when it is read");
        // Platforms differ on whether a relative program is found from the old folder or the new one.
        let in_folder = command.cwd.as_ref().filter(|_| program.contains('/')).map(|folder| folder.join(program));
        let in_folder = in_folder.and_then(|path| std::path::absolute(path).ok());
        let mut builder = tokio::process::Command::new(in_folder.unwrap_or_else(|| program.into()));
        builder.args(arguments).envs(command.env.iter().cloned());
        builder.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &command.cwd {
            builder.current_dir(folder);
        }
        platform::give_own_group(&mut builder);
        let mut child = builder.spawn().map_err(|problem| {
            let next = "check that it is installed and on the PATH, and give each argument as a word of its own";
            Doubt::new(format!("`{program}` could not be started: {problem}"), next)
        })?;
        let pipes = (child.id(), child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(pid), Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all three are piped") };
        let (exited, exit) = watch::channel(None);
        tokio::spawn(async move { exited.send(child.wait().await.ok()) });
        let process = Self { pid, exit, output: Arc::default(), known: Arc::default(), stopped: false.into() };
        process.keep_output(stderr);
        Ok((process, stdin, stdout))
    }

    /// Drains a stream, so that the command never blocks on it, and keeps its end.
    pub fn keep_output(&self, mut stream: impl AsyncRead + Unpin + Send + 'static) {
        let output = Arc::clone(&self.output);
        tokio::spawn(async move {
            let mut chunk = vec![0; 4 * OUTPUT_BYTES];
            while let Ok(length @ 1..) = stream.read(&mut chunk).await {
                let mut kept = output.lock().unwrap();
                kept.extend(&chunk[length.saturating_sub(OUTPUT_BYTES)..length]);
                let excess = kept.len().saturating_sub(OUTPUT_BYTES);
                kept.drain(..excess);
            }
        });
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        *self.exit.borrow()
    }

    /// Waits until the command itself ends; its children may live on.
    pub async fn exited(&self) -> Option<ExitStatus> {
        *self.exit.clone().wait_for(Option::is_some).await.ok()?
    }

    /// Adds how the command ended, if it has, and the last lines that it printed.
    pub async fn explain(&self, mut doubt: Doubt) -> Doubt {
        // A dying command's last words and its status arrive a moment after its pipes close.
        if let Ok(Some(status)) = timeout(Duration::from_millis(200), self.exited()).await {
            doubt.reason += &format!(" ({status})");
            sleep(Duration::from_millis(50)).await;
        }
        doubt.output = self.last_lines();
        doubt
    }

    fn last_lines(&self) -> Vec<String> {
        let mut output = self.output.lock().unwrap();
        let cut = output.len() == OUTPUT_BYTES;
        let text = String::from_utf8_lossy(output.make_contiguous());
        // A line that lost its start could hold the end of a credential, which redaction would not know.
        let lines: Vec<&str> = text.lines().skip(cut.into()).filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(12)..].iter().map(|line| shorten(line, 300)).collect()
    }

    /// Keeps note of its descendants, for a command that may end by itself and orphan some outside its group.
    pub fn watch_descendants(&self) {
        let (pid, exit, known) = (self.pid, self.exit.clone(), Arc::clone(&self.known));
        tokio::spawn(async move {
            let started = std::time::Instant::now();
            while exit.borrow().is_none() {
                let earlier = known.lock().unwrap().clone();
                let look = move || usage::descendants(Some(pid), &earlier);
                let Ok(now) = tokio::task::spawn_blocking(look).await else { return };
                *known.lock().unwrap() = now;
                sleep((started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
            }
        });
    }

    /// Once it has ended, its id may be another process's.
    fn descendants(&self) -> Vec<u32> {
        let root = self.exit_status().is_none().then_some(self.pid);
        usage::descendants(root, &self.known.lock().unwrap()).iter().map(|descendant| descendant.pid).collect()
    }

    /// Gives it `grace` to end by itself, then asks its whole tree to end, then kills what is left.
    pub async fn stop(&self, grace: Duration) {
        let tree = self.descendants();
        let _ = timeout(grace, self.exited()).await;
        platform::terminate(self.pid, &tree);
        let _ = timeout(TIME_TO_TERMINATE, self.exited()).await;
        platform::kill(self.pid, &tree);
        let _ = timeout(TIME_TO_TERMINATE, self.exited()).await;
        self.stopped.store(true, std::sync::atomic::Ordering::Relaxed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !*self.stopped.get_mut() {
            let tree = self.descendants();
            platform::kill(self.pid, &tree);
        }
    }
}
