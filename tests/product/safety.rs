//! No call without leave, no change to what was there, no call past the cap, and no one's data in a report.

use serde_json::Value;

use crate::support::{Folder, Server, TWIN, assert_says, kinds};

/// Runs against a server that keeps a journal. Returns the report, the screen and the journal.
fn run(code: i32, flags: &str, server: &str) -> (Value, String, String) {
    let folder = Folder::new();
    folder.write("journal", "");
    let journal = folder.path("journal");
    let folder = folder.env("JOURNAL", journal.display());
    let screen = folder.expect(code, &format!("run --json out.json {flags} -- {} {server} --stdio", *TWIN));
    (folder.json("out.json"), screen, folder.read("journal"))
}

fn tool<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()
}

const RACES: &str = "--allow writes --approve all --check writes --rounds 3 --sessions shared";

#[test]
fn nothing_is_called_until_it_is_approved() {
    for allow in ["reads", "writes"] {
        let (report, screen, journal) = run(3, &format!("--allow {allow}"), "mailbox");
        assert_eq!((journal.as_str(), &report["sent"], report["doubts"].as_array().unwrap().len()), ("", &0.into(), 1));
        assert_says(&screen, &["--approve", "fetch_fresh,list_letters,list_searches,search"]);
    }
    let (_, _, journal) = run(0, "--allow reads --approve search,list_searches --check crossing --rounds 3", "mailbox");
    assert!(journal.lines().all(|line| line.starts_with("search") || line.starts_with("list_searches")), "{journal}");
}

#[test]
fn a_found_statement_is_not_passed_on_and_a_tool_that_pays_needs_its_own_name() {
    let (report, _, journal) = run(3, "--allow all --check crossing,writes --rounds 3", "mailbox");
    assert!(journal.contains(r#"search {"search":"rent"}"#), "{journal}");
    assert!(["drop", "DELETE", "rm -r", "create_cheque"].iter().all(|harm| !journal.contains(harm)), "{journal}");
    assert_says(tool(&report, "create_cheque")["reason"].as_str().unwrap(), &["its own name"]);
    let (_, _, journal) = run(3, "--allow writes --approve create_cheque --check writes --rounds 2", "mailbox");
    assert!(journal.contains("create_cheque"));
}

#[test]
fn a_tool_that_changes_earlier_data_is_called_no_more_and_that_is_said_first() {
    let (report, screen, journal) = run(0, "--allow reads --approve all --check crossing --rounds 3", "mailbox");
    assert_eq!(journal.matches("fetch_fresh").count(), 1);
    assert_eq!(report["writes"]["changed"][0]["read"], "list_letters");
    assert_says(&screen, &["PASS data from before the run changed when fetch_fresh was called"]);

    let (report, _, journal) = run(3, RACES, "evicting-rota");
    assert_eq!((journal.as_str(), &report["writes"]["changed"][0]["tool"]), ("add_shift\n", &"add_shift".into()));
    assert_eq!(tool(&report, "add_shift")["used"], true);
    let (report, _, _) = run(0, RACES, "evicting-rota --fixed");
    assert_eq!(report["writes"]["changed"], serde_json::json!([]));
}

#[test]
fn an_id_goes_only_to_the_tools_for_which_a_read_has_proven_it() {
    let (report, screen, journal) = run(0, RACES, "shared-ids");
    assert_eq!((journal.as_str(), &tool(&report, "delete_member")["sent"]), ("", &0.into()));
    assert_says(
        &screen,
        &["no read that may be called shows this run's marker", "left behind by create_member_memo: xt"],
    );
    let left = report["writes"]["left"]["create_member_memo"].as_array().unwrap();
    assert!(!left.is_empty() && report["writes"]["left_behind"].as_u64() >= Some(left.len() as u64));

    for (server, raced) in [("shared-ids --fixed", "update_member_memo"), ("older-id-first", "update_job")] {
        let (report, _, journal) = run(0, RACES, server);
        assert_eq!((journal.as_str(), &tool(&report, raced)["reach"]), ("", &"real".into()));
        assert_eq!(report["writes"]["left"], serde_json::json!({}), "{}", report["writes"]);
    }
}

#[test]
fn calls_that_may_leave_the_machine_keep_to_the_cap_and_all_are_counted() {
    let (report, screen, journal) = run(0, "--max-calls 200 --rounds 100 --check crossing", "billed --fixed");
    assert!((100..=200).contains(&journal.matches("quote").count()), "{}", journal.matches("quote").count());
    assert_eq!(report["sent"], journal.lines().count());
    // The tool that costs nothing goes on.
    assert_eq!(report["layouts"][0]["rounds"], 100);
    assert_says(&screen, &["at most 200 such calls", &format!("{} tool calls sent", report["sent"])]);

    let (report, _, journal) = run(1, "", "billed");
    assert!(journal.matches("quote").count() <= 1000);
    assert_eq!(report["findings"][0]["cause"], "shared-handler-state");
    let (report, _, journal) = run(3, "--max-calls 30 --tool quote", "billed --fixed");
    assert!(journal.lines().count() <= 30);
    assert_says(report["doubts"][0]["next"].as_str().unwrap(), &["--max-calls"]);
    let (_, screen, journal) =
        run(0, "--rounds 130 --tool quote --check crossing --protocol 2025-11-25", "billed --fixed");
    assert!(journal.lines().count() > 1000);
    assert_says(&screen, &["take about 1040"]);
}

#[test]
fn data_is_masked_unless_it_is_asked_for_and_a_labelled_secret_is_in_no_output() {
    let folder = Folder::new();
    let reports = ["json", "html", "markdown", "junit"];
    let files: String = reports.iter().chain(&["trace"]).map(|name| format!(" --{name} {name}")).collect();
    for (code, server) in [(1, "patients"), (0, "patients --fixed")] {
        for (flag, in_reports, in_trace) in
            [("", false, true), ("--show-data", true, true), ("--hide-data", false, false)]
        {
            let screen = folder
                .expect(code, &format!("run --rounds 9 --check crossing {flag} {files} -- {} {server} --stdio", *TWIN));
            let shows = |text: &str| text.contains("zor") || text.contains("731000");
            assert_eq!(shows(&folder.read("trace")), in_trace);
            assert_eq!(shows(&folder.read("json")), in_reports, "{}", folder.read("json"));
            for text in reports.map(|name| folder.read(name)).into_iter().chain([screen]) {
                assert!(in_reports || !shows(&text), "{text}");
                assert!(
                    !text.contains("opensesame")
                        && !text.contains("##[")
                        && text.lines().all(|line| !line.trim().starts_with("::")),
                    "{text}"
                );
            }
            assert!(!folder.read("trace").contains("opensesame"));
        }
    }
}

#[test]
fn a_masked_crossing_still_convinces_and_replays() {
    let (folder, faulty, fixed) = (Folder::new(), Server::twin("patients"), Server::twin("patients --fixed"));
    let report = folder.report(1, &format!("run {} --rounds 9", faulty.url()));
    assert_eq!(kinds(&report)[0], "crossed-reply");
    let evidence = &report["findings"][0]["evidence"];
    let call = |role: &str| &evidence["calls"][evidence[role].as_u64().unwrap() as usize];
    let (asked, other) = (&call("victim")["arguments"]["login"], &call("owner")["arguments"]["login"]);
    let got = call("victim")["outcome"].as_str().unwrap();
    assert!(asked != other && got.contains(&other.to_string()) && !got.contains(&asked.to_string()), "{evidence}");

    folder.expect(0, &format!("replay out.json {} --rounds 20", fixed.url()));
    folder.expect(1, "replay out.json --json again.json --export-scenario found.toml");
    assert!(!folder.read("again.json").contains("zor") && folder.read("found.toml").contains("zor"));
    folder.expect(1, "replay again.json");
    assert_says(&folder.expect(1, "report out.json --export-scenario masked.toml"), &["Nothing to export"]);
}

#[test]
fn a_report_that_was_saved_with_its_data_is_masked_when_it_is_published() {
    let (folder, server) = (Folder::new(), Server::twin("patients"));
    folder.report(1, &format!("run {} --rounds 9 --show-data", server.url()));
    for (flag, shows) in [("", false), ("--show-data", true)] {
        let screen = folder.expect(1, &format!("report out.json {flag} --json again.json --markdown out.md"));
        for text in [screen, folder.read("again.json"), folder.read("out.md")] {
            assert_eq!(text.contains("zor"), shows, "{text}");
        }
    }
}

#[test]
fn init_writes_the_approved_tools_by_name() {
    let (folder, server) = (Folder::new(), Server::twin("listed-deeds-unannotated --fixed"));
    assert_says(
        &folder.expect(3, &format!("init {} --allow reads", server.url())),
        &["Nothing was written", "--approve"],
    );
    folder.expect(0, &format!("init {} --allow reads --approve all", server.url()));
    let scenario: toml::Value = toml::from_str(&folder.read("scenario.toml")).unwrap();
    assert_eq!(scenario["approve"], toml::Value::from(vec!["list_deeds", "get_deed"]));
    folder.expect(0, "run --scenario scenario.toml --rounds 3 --check crossing");
}
