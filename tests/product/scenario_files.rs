//! Scenario files, `init` and client configs.

use serde_json::json;

use crate::support::{Folder, ROOT, Server, TWIN, assert_says, kinds};

const ECHO: &str = "rounds = 6\ncheck = \"crossing\"\n[server]\ncommand = [\"${TWIN}\", \"echo\", \"--stdio\"]\n";

fn folder() -> Folder {
    Folder::new().env("TWIN", &*TWIN)
}

#[test]
fn format_1_runs_with_every_key_and_fits_the_published_schema() {
    let sample = include_str!("../samples/scenario-1.toml");
    let folder = folder().env("TOKEN", "token-one");
    folder.write("tests/all.toml", sample);
    folder.write("tests/headers.txt", "X-Trace: on-for-tests\n");
    folder.write("tests/baseline.json", r#"{"format": 1, "findings": []}"#);
    let report = folder.report(0, "run --scenario tests/all.toml");
    assert_eq!((&report["calls"], &report["seed"], &report["scenario"]), (&json!(2 * 5 * 4), &json!(7), &json!("all")));
    assert_eq!(report["target"]["headers"], json!(["X-Trace", "Authorization"]));

    let schema = serde_json::from_str(include_str!("../../docs/scenario.schema.json")).unwrap();
    let examples = std::fs::read_dir(format!("{ROOT}/scenarios"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    for text in examples.chain([sample.to_owned()]) {
        jsonschema::validate(&schema, &toml::from_str(&text).unwrap()).unwrap();
    }
}

#[test]
fn flags_override_the_file() {
    let (folder, faulty) = (folder(), Server::twin("shared-arguments"));
    folder.write("a.toml", ECHO);
    assert_eq!(folder.report(0, "run --scenario a.toml --rounds 2 --batch 3")["calls"], 6);
    assert_eq!(kinds(&folder.report(1, &format!("run --scenario a.toml {}", faulty.url()))), ["crossed-reply"]);
}

#[test]
fn a_missed_expectation_is_a_wrong_result() {
    let folder = folder();
    for (expectation, says) in
        [(r#"expect = { "/text" = "b" }"#, r#"/text is "a", not "b""#), (r#"expect_text = "zzz""#, "lacks")]
    {
        folder
            .write("a.toml", format!("{ECHO}[[call]]\ntool = \"echo\"\narguments = {{ text = \"a\" }}\n{expectation}"));
        let report = folder.report(1, "run --scenario a.toml --show-data");
        assert_eq!(kinds(&report), ["wrong-result"]);
        assert_says(report["findings"][0]["summary"].as_str().unwrap(), &["Even alone", says]);
    }
}

#[test]
fn an_expected_finding_fails_once_it_is_gone() {
    let folder = folder();
    folder.write(
        "a.toml",
        format!("expect_findings = [\"crossed-reply\"]\n{}", ECHO.replace("echo", "shared-arguments")),
    );
    assert_eq!(folder.report(0, "run --scenario a.toml")["findings"][0]["accepted"], true);
    let fixed = format!("run --scenario a.toml -- {} shared-arguments --stdio --fixed", *TWIN);
    assert_says(&folder.expect(1, &fixed), &["crossed-reply is gone"]);
}

#[test]
fn a_folder_fails_if_any_scenario_does_and_an_empty_one_is_an_error() {
    let folder = folder();
    folder.write("all/notes.txt", "");
    assert_says(&folder.expect(2, "run --scenario all"), &["no scenario"]);
    folder.write("all/good.toml", ECHO);
    folder.write("all/later.toml", format!("skip = true\n{}", ECHO.replace("echo", "no-such-server")));
    folder.expect(0, "run --scenario all");
    folder.write("all/more/bad.toml", ECHO.replace("echo", "shared-arguments"));
    let report = folder.report(1, "run --scenario all");
    let verdicts: Vec<_> = report["scenarios"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{}{}", one["scenario"], one["verdict"]))
        .collect();
    assert_eq!(verdicts, [r#""good""pass""#, r#""more/bad""fail""#]);
}

#[test]
fn a_mistake_points_at_its_line_with_a_suggestion() {
    let folder = folder();
    let call = "[[call]]\ntool = \"echo\"\n";
    for (text, place, help) in [
        (format!("bacth = 2\n{ECHO}"), ":1:1", "did you mean `batch`"),
        (format!("batch = \"two\"\n{ECHO}"), ":1:9", "a whole number"),
        (format!("batch = 1\n{ECHO}"), ":1:9", "2 to 10000"),
        (format!("sessions = [\"per_call\"]\n{ECHO}"), ":1:12", "did you mean `per-call`"),
        (format!("{ECHO}seed = 1"), ":5:1", "move it above"),
        (format!("cwd = \".\"\n{ECHO}"), ":1:1", "move it under [server]"),
        (ECHO.replace("TWIN", "TWIM_PATH"), ":4:11", "export TWIM_PATH"),
        (format!("{ECHO}cwd = \"nowhere\""), ":5:7", "does not exist"),
        (format!("{ECHO}{}", call.replace("echo", "ehco")), ":6:8", "did you mean `echo`"),
        (format!("{ECHO}{call}arguments = {{ text = 5 }}"), ":7:13", "break its inputSchema"),
        (format!("{ECHO}{call}expect = {{ \"a.b\" = 5 }}"), ":7:10", "did you mean \"/a/b\""),
        (format!("{ECHO}headers = \"Bearer hunter22\""), ":5:11", "a table"),
        (format!("{ECHO}[server.headers]\nX-Thing = \"hunter22"), ":6:", "a.toml"),
        (format!("format = 2\nnew_key = 1\n{ECHO}"), "format 2", "upgrade"),
    ] {
        folder.write("a.toml", text);
        let screen = folder.expect(2, "run --scenario a.toml");
        assert_says(&screen, &[place, help]);
        assert!(!screen.contains("hunter22"), "{screen}");
    }
}

#[test]
fn init_writes_a_scenario_that_runs_as_it_stands_and_overwrites_nothing() {
    let folder = folder().env("TRIPWIRE", "tripped");
    folder.write("tests/keep", "");
    let init = format!("init --output tests/mine.toml -- {} tripwire --stdio", *TWIN);
    folder.expect(0, &init);
    let written = folder.read("tests/mine.toml");
    assert!(written.contains("\ntool = \"lookup\"") && written.contains("\n# tool = \"delete_all\""), "{written}");
    folder.expect(0, "run --scenario tests/mine.toml --check crossing --rounds 3");
    assert!(!folder.path("tripped").exists());
    assert_says(&folder.expect(2, &init), &["already exists"]);
    assert_eq!(folder.read("tests/mine.toml"), written);
}

#[test]
fn init_keeps_hostile_text_and_credentials_out_of_the_way() {
    let (folder, server) = (Folder::new(), Server::twin("hostile-text"));
    folder.expect(0, &format!("init {} --header 'X-Key: hunter22'", server.url()));
    assert!(!folder.read("scenario.toml").contains("hunter22") && !folder.read("scenario.toml").contains('\u{1b}'));
    folder.env("MCP_HEADER_X_KEY", "hunter22").expect(1, "run --scenario scenario.toml --fail-fast");
}

#[test]
fn a_config_with_several_servers_starts_only_the_one_that_is_named() {
    let folder = folder();
    let config = r#"{"mcpServers": { // as an editor saves it
        "good": {"command": "${TWIN}", "args": ["echo", "--stdio"],},
        "other": {"command": "touch", "args": ["started"]}}}"#;
    folder.write("mcp.json", config);
    assert_says(&folder.expect(2, "run --config mcp.json"), &["good, other", "--server"]);
    folder.expect(0, "run --config mcp.json --server good --check crossing --rounds 3");
    assert!(!folder.path("started").exists());
}

#[test]
fn expectations_are_not_held_against_padded_calls() {
    let (folder, marked) = (folder(), r#"{ text = "{{marker}}" }"#);
    folder.write(
        "a.toml",
        format!("{ECHO}[[call]]\ntool = 'echo'\narguments = {marked}\nexpect = {}", marked.replace("text", "'/text'")),
    );
    folder.expect(0, "run --scenario a.toml --check crossing,payload");
}
