//! The values in a command, its environment and a URL that are known to be no credential. Any other may be one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use regex::Regex;

use super::find::{is_switch, may_hold_a_secret};
use crate::text::is_one_of;

/// The words of the protocol, and those with which any program is started or routed.
const COMMON: &str = "mcp sse http https stdio streamable stream streamablehttp json jsonrpc rpc message messages api app server servers
    service client serve start run exec dlx tool tools dev development prod production test testing staging local localhost latest
    trace debug info warn warning error quiet verbose read only readonly write all default release example bin utf utc oauth token authorize";
/// The word after one of these, options aside, names a package, a module or an image.
const LAUNCHERS: &str = "npx pnpx bunx uvx";
/// The same, after one of these programs.
const SUBCOMMANDS: (&str, &str) = ("dlx exec run x", "npm pnpm yarn bun deno uv pipx poetry go docker podman");
const NAMING_FLAGS: &str = "-m --from --with --package --example --bin";
const LARGEST_PROGRAM: u64 = 512 << 20;

/// A command, as evidence of which of its words are harmless.
#[derive(Clone, Copy, Default)]
pub struct Program<'a> {
    pub words: &'a [String],
    pub folder: Option<&'a Path>,
    /// It takes no credential without saying so, as with the harness's own flags.
    pub is_trusted: bool,
}

/// Words of [`COMMON`], ports, versions, switches and addresses on this machine.
pub fn is_common(value: &str) -> bool {
    static SHORT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(?:[a-z]{0,3}|v?[0-9]{1,5}[a-z]{0,2})$").unwrap());
    static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:v?\d{1,3}(?:\.\d{1,3}){1,3}(?::\d{1,5})?|\d{1,5}:\d{1,5}|20\d\d-\d\d-\d\d)$").unwrap()
    });
    let parts = value.split(['-', '_', '.', '/', ':', ',', '&', '|', ';', '<', '>']);
    let is_known = |part: &&str| part.is_empty() || is_one_of(&part.to_lowercase(), COMMON) || is_switch(part);
    // One short part holds too little to be a credential, and several may be one.
    let others: Vec<&str> =
        parts.filter(|part| !is_known(part) || part.starts_with(|first: char| first.is_ascii_digit())).collect();
    NUMBERED.is_match(value) || (others.len() <= 1 && others.iter().all(|part| SHORT.is_match(part)))
}

impl Program<'_> {
    fn path(&self, word: &str) -> PathBuf {
        self.folder.unwrap_or(Path::new(".")).join(word)
    }

    pub fn is_harmless(&self, value: &str) -> bool {
        // A file may be made only when the server starts, so its folder is evidence enough.
        let is_file_name = |path: &Path| {
            path.extension().is_some_and(|ending| is_one_of(&ending.to_string_lossy(), crate::address::FILE_ENDINGS))
        };
        let path = self.path(value);
        let is_on_disk = path.exists()
            || (is_file_name(&path) && path.parent().is_some_and(Path::is_dir) && super::find::is_ordinary(value));
        self.is_trusted
            || is_common(value)
            || is_on_disk
            || (value.starts_with('/') && path.ancestors().any(|folder| folder.parent().is_some() && folder.is_dir()))
            || is_installed(value)
            || self.knows(value)
    }

    /// Whether the word at this place is the program, or the package that a launcher starts.
    pub fn is_named_at(&self, place: usize) -> bool {
        static PACKAGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[@a-z][a-z0-9@/:.+_=\[\]^~-]*$").unwrap());
        let Some((before, earlier)) = self.words[..place].split_last() else { return true };
        let stem = |word: &String| Path::new(word).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let is_plain_option = |word: &&String| is_one_of(word, "-y --yes -q --quiet -i --rm -it --init");
        let launcher = earlier.iter().chain([before]).rev().find(|word| !is_plain_option(word));
        let is_image = earlier.first().is_some_and(|first| is_one_of(&stem(first), "docker podman"))
            && self.words[place].contains('/');
        let is_subcommand = |word: &String| {
            is_one_of(word, SUBCOMMANDS.0) && earlier.iter().any(|word| is_one_of(&stem(word), SUBCOMMANDS.1))
        };
        let is_launched = is_one_of(before, NAMING_FLAGS)
            || launcher.is_some_and(|word| is_one_of(&stem(word), LAUNCHERS) || is_subcommand(word));
        (is_launched || is_image) && PACKAGE.is_match(&self.words[place]) && !may_hold_a_secret(&self.words[place])
    }

    /// A plain word that the server's own script or binary holds is one of its modes, and no one's password.
    fn knows(&self, value: &str) -> bool {
        static KNOWN: Mutex<BTreeMap<(PathBuf, String), bool>> = Mutex::new(BTreeMap::new());
        let is_plain = value.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte));
        let is_script = |word: &&String| {
            Path::new(word)
                .extension()
                .is_some_and(|ending| is_one_of(&ending.to_string_lossy(), "js mjs cjs ts py rb php"))
        };
        let code = self.words.iter().find(is_script).or(self.words.first().filter(|program| program.contains('/')));
        let Some(code) = code.map(|word| self.path(word)).filter(|_| is_plain) else { return false };
        *KNOWN.lock().unwrap().entry((code.clone(), value.to_owned())).or_insert_with(|| {
            code.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_PROGRAM)
                && std::fs::read(&code).is_ok_and(|bytes| memchr::memmem::find(&bytes, value.as_bytes()).is_some())
        })
    }
}

/// A wrapper such as `env` or `sudo` is followed by another program.
fn is_installed(word: &str) -> bool {
    std::env::var_os("PATH").is_some_and(|path| std::env::split_paths(&path).any(|folder| folder.join(word).is_file()))
}
