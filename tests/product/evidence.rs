//! Findings stay true, and what is exported from them runs as it is.

use std::process::Command;

use serde_json::json;

use crate::support::{Folder, Server, TWIN, assert_says, printed};

#[test]
fn lasting_damage_is_measured_on_fresh_processes_or_not_at_all() {
    let (folder, server) = (Folder::new(), Server::twin("breaks-for-good"));
    let report = folder.report(1, &format!("run {}", server.url()));
    let finding = &report["findings"][0];
    assert_eq!(
        (&finding["lasting"], &finding["rate"], &report["crossing"]["rate"]),
        (&json!(true), &json!(null), &json!(null))
    );

    let report =
        folder.report(1, &format!("run --sessions shared http://127.0.0.1:${{PORT}}/mcp -- {} breaks-for-good", *TWIN));
    assert!(report["findings"][0]["reproduction"]["calls"].as_array().unwrap().len() >= 4, "{report}");
    folder.expect(1, "replay out.json --start");
}

#[test]
fn a_baseline_that_names_one_tool_does_not_hide_another() {
    let run = |faulty: &str, code, flags: &str| {
        let folder = Folder::new().env("FAULTY", faulty);
        folder.write("two.json", include_str!("../samples/baseline-2.json"));
        folder.write("one.json", r#"{"format": 1, "findings": [{"check": "crossing", "kind": "crossed-reply"}]}"#);
        let screen =
            folder.expect(code, &format!("run --check crossing --rounds 12 {flags} -- {} one-of-two --stdio", *TWIN));
        (screen, folder)
    };
    let (_, folder) = run("alpha", 1, "--write-baseline new.json");
    assert_eq!(folder.json("new.json"), folder.json("two.json"));
    run("alpha", 0, "--baseline two.json");
    assert_says(&run("beta", 1, "--baseline two.json").0, &["known in alpha, and now shows in beta"]);
    run("beta", 0, "--baseline one.json");
}

#[test]
fn an_export_and_a_replay_keep_the_port_the_folder_and_the_environment() {
    let folder = Folder::new();
    folder.write("app/start.sh", format!("[ \"$API_TOKEN\" = s3cret-77 ] && exec {} one-of-two", *TWIN));
    let server = "url = 'http://127.0.0.1:${PORT}/mcp'\ncommand = ['sh', 'start.sh']\nenv = { FAULTY = 'beta', API_TOKEN = 's3cret-77' }";
    folder.write("app/s.toml", format!("rounds = 9\nsessions = 'shared'\n[server]\n{server}"));
    folder.write("kept/empty", "");
    folder.report(1, "run --scenario app/s.toml --export-scenario kept/x.toml --header 'X-Mode: beta'");
    let exported = folder.read("kept/x.toml");
    assert_says(
        &exported,
        &[":${PORT}/mcp", "../app", r#"FAULTY = "beta""#, r#"API_TOKEN = "${API_TOKEN}""#, r#"tool = "beta""#],
    );
    assert!(!folder.read("out.json").contains("s3cret"));
    assert_says(&folder.expect(2, "replay out.json --start"), &["API_TOKEN"]);
    let folder = folder.env("API_TOKEN", "s3cret-77").env("MCP_HEADER_X_MODE", "beta");
    folder.expect(1, "replay out.json --start --rounds 5");
    folder.expect(1, "run --scenario kept/x.toml --rounds 5 --fail-fast");
}

#[test]
fn a_crossing_deep_in_an_answer_is_shown_and_fails_the_curl_script() {
    let (folder, faulty, fixed) = (Folder::new(), Server::twin("last-hit"), Server::twin("last-hit --fixed"));
    let report = folder.report(1, &format!("run {} --sessions shared --curl repro.sh", faulty.url()));
    let evidence = &report["findings"][0]["evidence"];
    let victim = &evidence["calls"][evidence["victim"].as_u64().unwrap() as usize];
    assert!(victim["outcome"].as_str().unwrap().starts_with('…') && victim["outcome"] != victim["alone"], "{victim}");
    let script = |server: &Server| {
        Command::new("sh").arg(folder.path("repro.sh")).arg(server.url()).env("ROUNDS", "5").output().unwrap()
    };
    assert_says(&printed(&script(&faulty)), &["CROSSED: it got \"id\":"]);
    assert_eq!([&faulty, &fixed].map(|server| script(server).status.code()), [Some(1), Some(0)]);
}
