//! What the tests and benchmarks share: the servers under test, and running the binary.
#![allow(dead_code, reason = "each target uses a part of it")]

pub mod catalog;

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_mcp-crosstalk");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The program that holds the Rust servers.
pub static TWIN: LazyLock<String> = LazyLock::new(|| example("twin"));

/// An example's path. A whole `cargo test` has built it; a run of one target has not.
pub fn example(name: &str) -> String {
    build(["--example", name]);
    Path::new(BINARY).with_file_name("examples").join(name).to_str().unwrap().to_owned()
}

/// Builds one target in this test's profile.
pub fn build(target: [&str; 2]) {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet"]).args(target).current_dir(ROOT);
    // Some build scripts watch these, and would build everything again if they saw this test's.
    for (variable, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        build.env_remove(variable);
    }
    let profile = Path::new(BINARY).parent().unwrap().file_name().unwrap();
    if profile != "debug" {
        build.arg("--profile").arg(profile);
    }
    assert!(build.status().unwrap().success(), "cargo build {} failed", target.join(" "));
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Polls for up to a minute.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let held = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        holds()
    });
    assert!(held, "gave up waiting until {what}");
}

pub fn signal(name: &str, pid: impl ToString) -> bool {
    let kill = format!("kill -s {name} -- {}", pid.to_string());
    Command::new("sh").args(["-c", &kill]).stderr(Stdio::null()).status().unwrap().success()
}

/// An HTTP server that this test started. It ends, with its children, when dropped.
pub struct Server {
    pub child: Child,
    pub port: u16,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        use std::os::unix::process::CommandExt;
        let port = free_port();
        command.env("PORT", port.to_string()).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        let server = Self { child: command.stdin(Stdio::null()).spawn().unwrap(), port };
        wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }

    /// A Rust server: its name, and perhaps `--fixed`.
    pub fn twin(words: &str) -> Self {
        Self::start(Command::new(&*TWIN).args(words.split(' ')))
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        signal("KILL", format!("-{}", self.child.id()));
        let _ = self.child.wait();
    }
}

/// A temporary folder in which the binary runs.
pub struct Folder {
    root: TempDir,
    env: Vec<(String, String)>,
}

impl Folder {
    pub fn new() -> Self {
        Self { root: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The binary with the words of `line`, where single quotes group words as in a shell.
    pub fn command(&self, line: &str) -> Command {
        let words = line.split('\'').enumerate().flat_map(|(part, text)| match part % 2 {
            0 => text.split_whitespace().collect(),
            _ => vec![text],
        });
        let mut command = Command::new(BINARY);
        command.args(words).env_remove("PORT").envs(self.env.iter().cloned()).current_dir(&self.root);
        command
    }

    /// Runs the binary, expects an exit code, and gives all that it printed.
    #[track_caller]
    pub fn expect(&self, code: i32, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}\n{}", printed(&output));
        printed(&output)
    }

    /// The same for a subcommand and its flags, but gives the JSON report, which stays as `out.json`.
    #[track_caller]
    pub fn report(&self, code: i32, line: &str) -> Value {
        self.expect(code, &line.replacen(' ', " --json out.json ", 1));
        self.json("out.json")
    }
}

pub fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[output.stdout.as_slice(), &output.stderr].concat()).into_owned()
}

/// Asserts that the text holds each phrase, however it was wrapped.
#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let flowing = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(flowing.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

pub fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// Sorts the values too.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
