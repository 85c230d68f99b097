//! The library, the `cargo test` target, and the examples on rmcp.

use std::process::Command;

use mcp_crosstalk::{Check, Kind, Scenario, Sessions, Target, Verdict};

use crate::support::{Folder, Server, TWIN, assert_says, example, printed};

#[tokio::test(flavor = "multi_thread")]
async fn a_run_can_be_spawned_and_its_report_read() {
    let server = Server::twin("shared-arguments");
    let scenario = Scenario::new(Target::url(server.url())).sessions([Sessions::Shared]).rounds(20).batch(4).seed(1);
    let report = tokio::spawn(async move { mcp_crosstalk::run(&scenario).await }).await.unwrap().unwrap();
    let finding = &report.findings()[0];
    assert_eq!(
        (report.verdict(), finding.kind(), finding.cause()),
        (Verdict::Fail, Kind::CrossedReply, Some("shared-handler-state"))
    );
    assert!(report.crossing_rate() > Some(0.0) && report.calls() > 0);
    let panic = std::panic::catch_unwind(|| report.assert_pass()).unwrap_err();
    assert_says(panic.downcast_ref::<String>().unwrap(), &["of 20", "meant for"]);
}

#[tokio::test]
async fn a_mistake_is_an_error_and_a_sound_server_passes() {
    let scenario = Scenario::new(Target::stdio([&TWIN, "echo", "--stdio"])).checks([Check::Crossing]).rounds(5);
    mcp_crosstalk::run(&scenario).await.unwrap().assert_pass();
    assert_says(&mcp_crosstalk::run(&scenario.tool("ecko")).await.unwrap_err().to_string(), &["did you mean `echo`"]);
}

#[test]
fn the_in_process_example_passes() {
    let output = Command::new(example("in_process")).output().unwrap();
    assert!(output.status.success() && printed(&output).contains("PASS"), "{}", printed(&output));
}

#[test]
fn the_rmcp_driver_passes_over_both_transports() {
    for transport in ["http", "stdio"] {
        let report = Folder::new()
            .report(0, &format!("client --transport {transport} --rounds 3 -- {}", example("rmcp_client")));
        assert_eq!(report["crossing"]["rounds"], 3);
    }
}

#[test]
fn each_scenario_is_a_trial() {
    let folder = Folder::new();
    let trials = |flags: &str, passes: bool| {
        let output = Command::new(example("test_target"))
            .args(flags.split_whitespace())
            .current_dir(folder.path(""))
            .output()
            .unwrap();
        assert_eq!(output.status.success(), passes, "{}", printed(&output));
        printed(&output)
    };
    folder.write("scenarios/README", "");
    assert_says(&trials("", false), &["no scenario"]);
    let stdio =
        |twin: &str| format!("rounds = 9\ncheck = 'crossing'\nserver.command = ['{}', '{twin}', '--stdio']", *TWIN);
    folder.write("scenarios/sound.toml", stdio("echo"));
    folder.write("scenarios/faulty.toml", stdio("shared-arguments"));
    folder.write("scenarios/unproven.toml", "skip = true\nserver.command = ['touch', 'started']");
    folder.write(
        "scenarios/client.toml",
        format!("rounds = 2\nclient = {{ command = ['{}'], transport = 'stdio' }}", example("rmcp_client")),
    );

    assert_says(&trials("--list --format terse", true), &["client: test faulty: test sound: test unproven: test"]);
    assert!(!folder.path("scenarios/started").exists());
    assert_says(&trials("sound", true), &["1 passed"]);
    assert_says(&trials("", false), &["2 passed; 1 failed; 1 ignored", "of 9", "meant for"]);
    assert_says(&trials("--ignored", false), &["INCONCLUSIVE"]);
}
