//! Every server and client in servers-under-test/ gets the verdict that its catalogue entry gives.
//!
//! Those on the Node and Python SDKs, and `SLOW_GROUPS`, take most of the time. They run only with `CROSSTALK_CATALOG=all`.

mod support;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};
use support::catalog::{Entry, Mode, entries, missing};
use support::{Folder, kinds};
use tokio::sync::Semaphore;

const SLOW_GROUPS: [&str; 3] = ["::hostile::", "::production::", "::replay::"];

fn main() -> ExitCode {
    let (mut excuses, is_whole) =
        (HashMap::new(), std::env::var_os("CROSSTALK_CATALOG").is_some_and(|which| which == "all"));
    // The Rust servers mostly wait, so several can share a core. The others get one each.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let free_cores = Arc::new(Semaphore::new(cores));
    let mut trial = |env: &str, name: String, test: Box<dyn FnOnce() -> Result<(), Failed> + Send>| {
        let needed = (env != "rust").then(|| Arc::clone(&free_cores));
        let test = move || {
            let waiting = tokio::runtime::Builder::new_current_thread().build()?;
            let _core = needed.map(|cores| waiting.block_on(cores.acquire_owned())).transpose()?;
            test()
        };
        let is_slow = env != "rust" || SLOW_GROUPS.iter().any(|group| name.contains(group));
        let left_out = (is_slow && !is_whole).then_some("set CROSSTALK_CATALOG=all");
        let excuse = left_out.or_else(|| *excuses.entry(env.to_owned()).or_insert_with(|| missing(env)));
        Trial::test(excuse.map_or(name.clone(), |excuse| format!("{name} ({excuse})")), test)
            .with_ignored_flag(excuse.is_some())
    };
    let mut trials = Vec::new();
    for entry in entries() {
        let (env, name) = (entry.env.clone(), format!("{}::{}::{}", entry.env, entry.group, entry.name));
        trials.push(trial(&env, name, Box::new(move || gets_its_verdict(&entry))));
    }
    for entry in entries().into_iter().filter(|entry| REPLAYED.contains(&entry.name.as_str())) {
        let (env, name) = (entry.env.clone(), format!("{}::replay::{}", entry.env, entry.name));
        trials.push(trial(&env, name, Box::new(move || replays_until_fixed(&entry))));
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads = arguments.test_threads.or(Some(4 * cores));
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn gets_its_verdict(entry: &Entry) -> Result<(), Failed> {
    // A sound server would be given its full time, which adds minutes to the suite and little to its power.
    let is_shortened =
        entry.verdict == "pass" && entry.mode != Mode::Client && !entry.flags.contains(&"--rounds".into());
    let outcome = entry.test(if is_shortened { &["--rounds", "27"] } else { &[] });
    entry
        .mistake(&outcome)
        .map_or(Ok(()), |mistake| Err(format!("{mistake}\n{}\n{}", entry.about, outcome.screen).into()))
}

const REPLAYED: [&str; 14] = [
    "listed-deeds",
    "geodata",
    "shared-transport-sse",
    "global-sse-transport",
    "global-args-http",
    "two-schemas",
    "poisoned-cache",
    "tenant-global",
    "crossed-resources",
    "torn-characters",
    "lost-update",
    "careless-resume",
    "id-confusion",
    "stale-identity",
];

/// The reproduction is small, fails where it was found, and passes on the sound twin.
fn replays_until_fixed(entry: &Entry) -> Result<(), Failed> {
    let (found, folder) = (entry.test(&[]).report, Folder::new());
    folder.write("found.json", found.to_string());
    let finding = &found["findings"][0];
    assert!(
        finding["check"] != "crossing" || finding["reproduction"]["calls"].as_array().unwrap().len() <= 3,
        "{finding}"
    );
    let identities = entry.flags.windows(2).filter(|pair| pair[0] == "--identity");
    let identities: String = identities.map(|pair| format!(" --identity '{}'", pair[1])).collect();
    let replay = |entry: &Entry, code| {
        let (_server, url) = entry.serve();
        folder.report(code, &format!("replay found.json {url} --timeout 2s{identities}"))
    };
    assert!(kinds(&replay(entry, 1)).contains(&finding["kind"].as_str().unwrap()));
    assert!(kinds(&replay(&Entry::named(&format!("{}-fixed", entry.name)), 0)).is_empty());
    Ok(())
}
