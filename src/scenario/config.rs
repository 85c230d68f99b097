//! Takes a server from the config file of an MCP client: Claude Desktop, Claude Code, Cursor, VS Code or LangChain.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::encoding::pasted_mistake;
use super::{Command, Target, Variables, parse_url, read_text};
use crate::error::{Error, Place, Result};

const URL_KEYS: [&str; 4] = ["url", "serverUrl", "httpUrl", "uri"];
const KEYS: [&str; 6] = ["command", "args", "env", "cwd", "url", "headers"];

/// The server called `name`, or the only one. With several and no name, they are listed and none is started.
pub fn from_config(path: &Path, name: Option<&str>) -> Result<Target> {
    let text = read_text(path)?;
    let options = jsonc_parser::ParseOptions::default();
    let root: Value = jsonc_parser::parse_to_serde_value(&text, &options).map_err(|problem| {
        Error::new(format!("this is not JSON: {}", problem.kind()))
            .at(Place::new(path, &text, problem.range().start))
            .help(
                pasted_mistake(&text, problem.range().start).unwrap_or_else(|| "check the quotes and brackets".into()),
            )
    })?;
    let servers = servers(&root);
    let names = || servers.iter().map(|(name, _)| name.as_str());
    let (name, server) = match (name, servers.as_slice()) {
        (_, []) => {
            let help = "it should have `mcpServers` or `servers`, or map names to objects with a `command` or a `url`";
            let error = Error::new(format!("{} lists no MCP server", path.display())).help(help);
            let is_near = |key: &&String| {
                strsim::damerau_levenshtein(&key.to_lowercase(), "mcpservers") <= 2 && *key != "mcpServers"
            };
            let near = root.as_object().into_iter().flat_map(Map::keys).find(is_near);
            return Err(near
                .into_iter()
                .fold(error, |error, key| error.help(format!("did you mean `mcpServers` for `{key}`?"))));
        }
        (None, [only]) => only,
        (None, _) => {
            let message =
                format!("{} lists several servers: {}", path.display(), names().collect::<Vec<_>>().join(", "));
            return Err(Error::new(message).help("choose one with --server NAME"));
        }
        (Some(wanted), _) => servers.iter().find(|(name, _)| *name == wanted).ok_or_else(|| {
            Error::new(format!("{} has no server named `{wanted}`", path.display())).suggest(wanted, names())
        })?,
    };
    let mut entry = Entry { path, text: &text, name, server, variables: Variables::default() };
    let target = entry.target()?;
    Ok(Target { hidden: entry.variables.hidden, ..target })
}

fn servers(root: &Value) -> Vec<(&String, &Value)> {
    // Claude Code keeps further servers for each project.
    let projects = root["projects"].as_object().into_iter().flat_map(Map::values).map(|project| &project["mcpServers"]);
    let lists = [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]]
        .into_iter()
        .chain(projects);
    let listed: Vec<_> = lists.filter_map(Value::as_object).flatten().collect();
    let is_server =
        |server: &Value| URL_KEYS.iter().chain(&["command", "transport"]).any(|key| server.get(key).is_some());
    if listed.is_empty() {
        root.as_object().into_iter().flatten().filter(|(_, server)| is_server(server)).collect()
    } else {
        listed
    }
}

struct Entry<'a> {
    path: &'a Path,
    text: &'a str,
    name: &'a str,
    server: &'a Value,
    variables: Variables,
}

impl Entry<'_> {
    /// Reads one key of the server, and points any error at it.
    fn at<T>(&mut self, key: &str, read: impl FnOnce(&mut Self, &Value) -> Result<T>) -> Result<Option<T>> {
        let Some(value) = self.server.get(key).filter(|value| !value.is_null()) else { return Ok(None) };
        read(self, value).map(Some).map_err(|error| error.at(self.place(key)))
    }

    fn place(&self, key: &str) -> Place {
        let find = |from: usize, key: &str| {
            let quoted = Value::from(key).to_string();
            let is_key = |(at, _): &(usize, &str)| self.text[from + at + quoted.len()..].trim_start().starts_with(':');
            self.text[from..].match_indices(&quoted).find(is_key).map_or(from, |(at, _)| from + at)
        };
        Place::new(self.path, self.text, find(find(0, self.name), key))
    }

    fn target(&mut self) -> Result<Target> {
        let workspace = self.workspace();
        self.variables.define("workspaceFolder", workspace.to_string_lossy().into_owned());
        self.variables.define(
            "workspaceFolderBasename",
            workspace.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        );
        self.variables.define("userHome", std::env::home_dir().unwrap_or_default().to_string_lossy().into_owned());
        for separator in ["pathSeparator", "/"] {
            self.variables.define(separator, std::path::MAIN_SEPARATOR_STR.to_owned());
        }
        let misspelt = |key: &&String| {
            !KEYS.contains(&key.as_str())
                && KEYS.iter().any(|known| {
                    strsim::damerau_levenshtein(&key.to_lowercase(), known) <= 1 && !URL_KEYS.contains(&key.as_str())
                })
        };
        // Clients add keys of their own, so only one that is nearly ours is a mistake.
        if let Some(key) = self.server.as_object().into_iter().flat_map(Map::keys).find(misspelt) {
            return Err(Error::new(format!("`{key}` is not a key of a server")).suggest(key, KEYS).at(self.place(key)));
        }
        let is_stdio = self.at("type", Self::is_stdio)?.or(self.at("transport", Self::is_stdio)?);
        let url_key = URL_KEYS.into_iter().find(|key| self.server[key].is_string()).filter(|_| is_stdio != Some(true));
        if let Some(key) = url_key {
            let url = self.at(key, |entry, url| entry.text(url).and_then(|url| parse_url(&url).map(|_| url)))?;
            let header = |entry: &mut Self, (name, value): (String, String)| entry.variables.header_of(&name, &value);
            let headers = self.at("headers", |entry, headers| {
                pairs(headers)?.into_iter().map(|pair| header(entry, pair)).collect()
            })?;
            return Ok(Target { urls: Vec::from_iter(url), headers: headers.unwrap_or_default(), ..Target::default() });
        }
        let needs = if is_stdio == Some(false) { "a `url`" } else { "a `command` or a `url`" };
        let missing = Error::new(format!("the server `{}` needs {needs}", self.name))
            .help("add it as a string")
            .at(self.place(self.name));
        let mut words = self.at("command", Self::words)?.filter(|_| is_stdio != Some(false)).ok_or(missing)?;
        // Cursor lets the whole command line stand in `command`.
        if let ([line], None) = (words.as_slice(), self.server["args"].get(0))
            && !Path::new(line).exists()
        {
            // A backslash there is part of a path, and a lone quote part of a name.
            words = shlex::split(&line.replace('\\', r"\\"))
                .unwrap_or_else(|| line.split_whitespace().map(str::to_owned).collect());
        }
        let args = |entry: &mut Self, args: &Value| match args {
            Value::Array(_) => entry.words(args),
            _ => Err(Error::new("`args` is not a list").help(r#"write it like ["server.js", "--flag"]"#)),
        };
        words.extend(self.at("args", args)?.into_iter().flatten());
        let mut env =
            self.at("envFile", |entry, path| env_file(&workspace.join(entry.text(path)?)))?.unwrap_or_default();
        let expand = |entry: &mut Self, env: &Value| {
            pairs(env)?.into_iter().map(|(name, value)| Ok((name, entry.variables.expand(&value)?))).collect()
        };
        env.extend(self.at::<Vec<_>>("env", expand)?.into_iter().flatten());
        let cwd = self.at("cwd", |entry, folder| Ok(workspace.join(entry.text(folder)?)))?;
        Ok(Target { command: Some(Command { words, env, cwd }), ..Target::default() })
    }

    /// The project that the file belongs to: its folder, or the one above an editor's own.
    fn workspace(&self) -> PathBuf {
        let file = std::path::absolute(self.path).unwrap_or_else(|_| self.path.to_owned());
        let is_editors = |folder: &&Path| folder.ends_with(".vscode") || folder.ends_with(".cursor");
        file.ancestors().skip(1).find(|folder| !is_editors(folder)).unwrap_or(&file).to_owned()
    }

    /// Which HTTP transport it is gets detected, so the spelling only has to say whether it is one.
    fn is_stdio(&mut self, transport: &Value) -> Result<bool> {
        let name = transport.as_str().or(transport["type"].as_str()).unwrap_or_default();
        match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "stdio" | "local" => Ok(true),
            "http" | "streamablehttp" | "httpstream" | "sse" | "remote" => Ok(false),
            _ => Err(Error::new(format!("the transport `{name}` cannot be tested"))
                .suggest(name, ["stdio", "http", "streamable-http", "sse"])),
        }
    }

    fn text(&mut self, value: &Value) -> Result<String> {
        self.variables.expand(&scalar(value)?)
    }

    fn words(&mut self, value: &Value) -> Result<Vec<String>> {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(|word| self.text(word)).collect()
    }
}

fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(Error::new("this holds a value that is not a string").help("write it in double quotes")),
    }
}

fn pairs(object: &Value) -> Result<Vec<(String, String)>> {
    let fields = object
        .as_object()
        .ok_or_else(|| Error::new("this is not an object").help(r#"write it like {"NAME": "value"}"#))?;
    fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| Ok((name.clone(), scalar(value)?)))
        .collect()
}

/// As Node.js reads one, like the clients that name it: a shell's rules would alter `$`, `\` and JSON in values.
fn env_file(path: &Path) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    deno_dotenv::parse_env_content_hook(&read_text(path)?, &mut |name, value| {
        pairs.push((name.to_owned(), value.to_owned()))
    });
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, name: Option<&str>) -> Result<Target, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        from_config(file.path(), name).map_err(|error| error.to_string())
    }

    #[test]
    fn each_clients_spelling_gives_the_same_url_and_headers() {
        let rest = r#""headers": {"X-Key": "${env:CARGO_PKG_NAME}",}, /* a comment */"#;
        for text in [
            format!(r#"{{"mcpServers": {{"a": {{"type": "http", "url": "http://h/mcp", {rest}}}}}}}"#),
            format!(r#"{{"mcpServers": {{"a": {{"serverUrl": "http://h/mcp", {rest}}}}}}}"#),
            format!(r#"{{"inputs": [], "servers": {{"a": {{"type": "sse", "url": "http://h/mcp", {rest}}}}}}}"#),
            format!(
                r#"{{"mcp": {{"servers": {{"a": {{"type": "streamableHttp", "url": "http://h/mcp", {rest}}}}}}}}}"#
            ),
            format!(r#"{{"a": {{"transport": "streamable_http", "url": "http://h/mcp", {rest}}}}}"#),
        ] {
            let target = read(&text, None).unwrap();
            assert_eq!((target.urls[0].as_str(), target.headers[0].value.as_str()), ("http://h/mcp", "mcp-crosstalk"));
        }
    }

    #[test]
    fn a_stdio_server_keeps_its_arguments_and_environment() {
        let text = r#"{"mcpServers": {"a": {"command": "node", "args": ["my server.js", 3], "env": {"N": 1}}, "b": {"url": "x"}}}"#;
        let command = read(text, Some("a")).unwrap().command.unwrap();
        assert_eq!(
            (command.words.join("|"), command.env),
            ("node|my server.js|3".into(), vec![("N".into(), "1".into())])
        );
        assert!(read(text, None).err().unwrap().contains("several servers: a, b"));
    }

    #[test]
    fn a_mistake_names_its_line_and_never_quotes_it() {
        let error =
            read("{\"servers\": {\"a\": {\n\"command\": \"x\",\n\"arg\": [\"hunter2\"]}}}", None).err().unwrap();
        assert!(
            error.contains(":3:1") && error.contains("did you mean `args`") && !error.contains("hunter2"),
            "{error}"
        );
    }

    #[test]
    fn a_whole_command_line_and_an_env_file_are_read_as_their_clients_read_them() {
        let env = tempfile::NamedTempFile::new().unwrap();
        let lines = "# note\r\nexport A=two words\r\nB='x # y' # note\r\nC=pa$$word\r\nD={\"k\":1}\r\nE=C:\\new\r\nF=\"1\r\n2\"\r\nstray\r\n";
        std::fs::write(&env, lines).unwrap();
        let config = serde_json::json!({"a": {"command": r#"C:\bin\node "my server.js""#, "envFile": env.path()}});
        let command = read(&config.to_string(), None).unwrap().command.unwrap();
        assert_eq!(command.words, [r"C:\bin\node", "my server.js"]);
        let values: Vec<String> = command.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(values, ["A=two words", "B=x # y", "C=pa$$word", r#"D={"k":1}"#, r"E=C:\new", "F=1\n2"]);
    }
}
