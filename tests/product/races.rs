//! Write races as people use them: found, exported, replayed and kept in a baseline.

use serde_json::{Value, json};

use crate::support::{Folder, Server, TWIN, assert_says, printed, signal, wait_until};

const COPIES: &str = r#"
[[race]]
name = "copies"
setup = [{ tool = "register_book", arguments = { title = "{{trial}}" }, capture = { id = { regex = 'as (B-\d+)' } } }]
together = [{ tool = "restock_book", arguments = { book_id = "{{id}}", copies = 1 }, times = 2 }]
observe = [{ tool = "show_book", arguments = { book_id = "{{id}}" } }]
cleanup = [{ tool = "discard_book", arguments = { book_id = "{{id}}" } }]
"#;

/// What the library holds.
fn books(folder: &Folder, server: &Server) -> Value {
    folder
        .command(&format!(
            "run {} --tool list_books --check crossing --rounds 1 --show-data --json list.json",
            server.url()
        ))
        .output()
        .unwrap();
    let report = folder.json("list.json");
    let answer = &report["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "list_books").unwrap()["sample"]
        ["answer"];
    assert!(answer.as_str().unwrap().contains("Flatland"));
    answer.clone()
}

#[test]
fn an_inferred_race_becomes_a_regression_test_and_leaves_the_data_as_it_was() {
    let (folder, faulty, fixed) = (Folder::new(), Server::twin("library-lost-copy"), Server::twin("library"));
    let before = books(&folder, &faulty);
    let flags = "--allow writes --approve all --show-data --check writes --rounds 4 --fail-fast --export-scenario race.toml --html r.html --markdown r.md --junit r.xml";
    let report = folder.report(1, &format!("run {} {flags}", faulty.url()));
    assert_eq!(
        (&report["findings"][0]["race"], &report["writes"]["left_behind"]),
        (&json!("restock_book twice"), &json!(0))
    );
    assert_eq!(books(&folder, &faulty), before);
    for file in ["r.html", "r.md", "r.xml"] {
        assert_says(&folder.read(file), &["write-race", "in turn", "Copies: 1", "Copies: 2"]);
    }
    for command in ["run --scenario race.toml", "replay out.json"] {
        folder.expect(1, command);
        folder.expect(0, &format!("{command} {} --rounds 8", fixed.url()));
    }
    folder.expect(1, "report out.json --hide-data --json hidden.json");
    assert!(!folder.read("hidden.json").contains("Copies"));
}

#[test]
fn baselines_and_merging_go_by_the_race() {
    let (folder, server) = (Folder::new(), Server::twin("library-lost-copy"));
    folder.write("s.toml", COPIES);
    let run = format!("run {} --scenario s.toml", server.url());
    folder.expect(1, &format!("{run} --write-baseline known.json --json a.json"));
    folder.expect(0, &format!("{run} --baseline known.json --json b.json"));
    let merged = folder.report(0, "report a.json b.json");
    let rounds = |report: &Value| report["findings"][0]["rounds"].as_u64().unwrap();
    assert_eq!(rounds(&merged), rounds(&folder.json("a.json")) + rounds(&folder.json("b.json")));
    folder.write("s.toml", COPIES.replace(r#""copies""#, r#""another""#));
    folder.expect(1, &format!("{run} --baseline known.json"));
}

#[test]
fn mistakes_point_at_their_line_and_are_found_before_any_write() {
    let folder = Folder::new();
    let run = format!("run --scenario s.toml --trace t.jsonl -- {} library --stdio", *TWIN);
    for (right, wrong, phrases) in [
        ("restock_book", "restock", ["s.toml:5", "no tool named `restock`"]),
        (r#""{{id}}", copies"#, r#""{{di}}", copies"#, ["s.toml:5", "no earlier step captures `di`"]),
        ("copies = 1", r#"copies = "one""#, ["s.toml:5", "inputSchema"]),
        (", times = 2", "", ["s.toml:2", "has 1 caller"]),
    ] {
        folder.write("t.jsonl", "");
        folder.write("s.toml", COPIES.replace(right, wrong));
        assert_says(&folder.expect(2, &run), &phrases);
        assert!(!folder.read("t.jsonl").contains("tools/call"));
    }
    folder.write("s.toml", COPIES.replace("as (B-", "as (C-"));
    assert_says(
        &folder.expect(2, &run.replace(" -- ", " --show-data -- ")),
        &["s.toml:4", "finds nothing", "Registered"],
    );
}

#[test]
fn a_dry_run_lists_the_races_and_calls_nothing() {
    let folder = Folder::new();
    let screen =
        folder.expect(3, &format!("run --allow writes --dry-run --trace t.jsonl -- {} library --stdio", *TWIN));
    assert_says(&screen, &["restock_book twice", "lend_book beside show_book"]);
    assert!(!folder.read("t.jsonl").contains("tools/call"));
}

#[test]
fn an_interrupted_run_cleans_up() {
    let (folder, server) = (Folder::new(), Server::twin("library"));
    let before = books(&folder, &server);
    folder.write("s.toml", COPIES);
    folder.write("t.jsonl", "");
    let line = format!("run {} --scenario s.toml --rounds 1000 --trace t.jsonl", server.url());
    let run = folder.command(&line).stdout(std::process::Stdio::piped()).spawn().unwrap();
    wait_until("it has written", || folder.read("t.jsonl").contains("Restocked"));
    signal("INT", run.id());
    assert_says(&printed(&run.wait_with_output().unwrap()), &["interrupted"]);
    assert_eq!(books(&folder, &server), before);
}
