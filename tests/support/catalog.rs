//! The servers and clients in servers-under-test/, and what each must get.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use super::{BINARY, ROOT, Server, TWIN, free_port, kinds, printed};

/// A parcel, which most of the Rust servers answer with, or a mark of quotation: no check may let either into a report.
static UNMASKED: std::sync::LazyLock<regex::Regex> =
    std::sync::LazyLock::new(|| regex::Regex::new(r".{0,80}(P-[0-9a-f]{8}|[\x{fdd0}-\x{fdd4}])").unwrap());

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub group: String,
    pub env: String,
    pub software: Option<String>,
    pub about: String,
    /// Where its fault was publicly reported.
    pub report: Option<String>,
    pub mode: Mode,
    pub run: Vec<String>,
    pub path: Option<String>,
    #[serde(default)]
    pub flags: Vec<String>,
    /// Alternatives are joined by `|`.
    pub verdict: String,
    /// At least one of these kinds must be found, and none of `never`.
    #[serde(default)]
    pub finds: Vec<String>,
    #[serde(default)]
    pub never: Vec<String>,
    /// The first finding's cause.
    pub cause: Option<String>,
    /// Words that the report must hold.
    pub says: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Url,
    Launch,
    Stdio,
    Client,
}

pub struct Outcome {
    pub report: Value,
    pub screen: String,
    pub code: Option<i32>,
}

pub fn entries() -> Vec<Entry> {
    let read = |language| std::fs::read_to_string(home().join(language).join("catalog.json")).unwrap();
    ["rust", "node", "python"]
        .into_iter()
        .flat_map(|language| serde_json::from_str::<Vec<Entry>>(&read(language)).unwrap())
        .collect()
}

fn home() -> PathBuf {
    Path::new(ROOT).join("servers-under-test")
}

/// Why an environment's tests cannot run here. In CI nothing is excused, so that they fail.
pub fn missing(env: &str) -> Option<&'static str> {
    let works = |line: &str| Command::new("sh").args(["-c", line]).output().is_ok_and(|output| output.status.success());
    match env {
        _ if env == "rust" || std::env::var_os("CI").is_some() => None,
        "node" => (!works("command -v npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'"))
            .then_some("needs Node.js 20"),
        _ => (!works("python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'")).then_some("needs Python 3.11"),
    }
}

/// Installs an environment's pinned packages, unless they are there.
pub fn install(env: &str) {
    let output = Command::new(home().join("install")).arg(env).output().unwrap();
    assert!(output.status.success(), "{}", printed(&output));
}

impl Entry {
    pub fn named(name: &str) -> Self {
        entries().into_iter().find(|entry| entry.name == name).unwrap()
    }

    fn folder(&self) -> PathBuf {
        home().join(if ["rust", "node"].contains(&self.env.as_str()) { &self.env } else { "python" })
    }

    fn words(&self) -> Vec<String> {
        (self.env != "rust").then(|| install(&self.env));
        let program = match self.env.as_str() {
            "rust" => TWIN.clone(),
            "node" => "node".to_owned(),
            python => format!(".venvs/{python}/bin/python"),
        };
        [program].into_iter().chain(self.run.iter().cloned()).collect()
    }

    /// Starts it as an HTTP server, and gives its URL.
    pub fn serve(&self) -> (Server, String) {
        let words = self.words();
        let server = Server::start(Command::new(&words[0]).args(&words[1..]).current_dir(self.folder()));
        let url = self.url(server.port);
        (server, url)
    }

    fn url(&self, port: u16) -> String {
        format!("http://127.0.0.1:{port}{}", self.path.as_deref().unwrap_or("/mcp"))
    }

    /// Tests it, with `more` flags after its own.
    pub fn test(&self, more: &[&str]) -> Outcome {
        let mut command = Command::new(BINARY);
        command.arg(if self.mode == Mode::Client { "client" } else { "run" }).args(["--json", "-"]);
        command.args(&self.flags).args(more).env_remove("PORT").current_dir(self.folder());
        let served = (self.mode == Mode::Url).then(|| self.serve());
        match &served {
            Some((_, url)) => command.arg(url),
            None => {
                command.args((self.mode == Mode::Launch).then(|| self.url(free_port()))).arg("--").args(self.words())
            }
        };
        let output = command.output().unwrap();
        let report =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no report:\n{}", printed(&output)));
        Outcome { report, screen: String::from_utf8_lossy(&output.stderr).into_owned(), code: output.status.code() }
    }

    /// What is wrong with an outcome, if anything.
    pub fn mistake(&self, Outcome { report, code, .. }: &Outcome) -> Option<String> {
        let (verdict, found) = (report["verdict"].as_str().unwrap(), kinds(report));
        let has = |listed: &[String]| listed.iter().any(|kind| found.contains(&kind.as_str()));
        let cause = report["findings"][0]["cause"].as_str();
        Some(if !self.verdict.split('|').any(|allowed| allowed == verdict) {
            format!("{verdict}, not {}", self.verdict)
        } else if *code
            != ["pass", "fail", "", "inconclusive"].iter().position(|&one| one == verdict).map(|code| code as i32)
        {
            format!("exit code {code:?} with {verdict}")
        } else if verdict == "pass" && report["calls"] == 0 {
            "a pass on no calls".to_owned()
        } else if (!self.finds.is_empty() && !has(&self.finds)) || has(&self.never) {
            format!("found {found:?}")
        } else if self.cause.is_some() && cause != self.cause.as_deref() {
            format!("the cause is {cause:?}, not {:?}", self.cause)
        } else if self.says.as_ref().is_some_and(|words| !report.to_string().contains(words)) {
            format!("it does not say {:?}", self.says)
        } else if let Some(leak) = UNMASKED.find(&report.to_string()) {
            format!("the report holds {}", leak.as_str())
        } else {
            return None;
        })
    }
}
