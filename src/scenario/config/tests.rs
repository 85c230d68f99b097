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
        format!(r#"{{"mcp": {{"servers": {{"a": {{"type": "streamableHttp", "url": "http://h/mcp", {rest}}}}}}}}}"#),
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
    assert_eq!((command.words.join("|"), command.env), ("node|my server.js|3".into(), vec![("N".into(), "1".into())]));
    assert!(read(text, None).err().unwrap().contains("several servers: a, b"));
}

#[test]
fn a_mistake_names_its_line_and_never_quotes_it() {
    let error = read("{\"servers\": {\"a\": {\n\"command\": \"x\",\n\"arg\": [\"hunter2\"]}}}", None).err().unwrap();
    assert!(error.contains(":3:1") && error.contains("did you mean `args`") && !error.contains("hunter2"), "{error}");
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
