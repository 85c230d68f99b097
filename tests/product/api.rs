//! Every item that a release has exported, with its signature. A change that breaks a user's program breaks this.

use std::panic::RefUnwindSafe;
use std::process::ExitCode;
use std::time::Duration;

use mcp_crosstalk::{Check, Error, Finding, Kind, Report, Scenario, Sessions, Severity, Target, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const _: fn(&'static str) -> ExitCode = mcp_crosstalk::test_main;
const _: fn(&'static str) -> Result<Scenario, Error> = Scenario::from_file;
const _: fn(&Report) -> Verdict = Report::verdict;
const _: fn(&Report) -> &[Finding] = Report::findings;
const _: fn(&Report) -> u64 = Report::calls;
const _: fn(&Report) -> Option<f64> = Report::crossing_rate;
const _: fn(&Report) -> Value = Report::to_json;
const _: fn(&Report) = Report::assert_pass;
const _: fn(&Finding) -> Kind = Finding::kind;
const _: fn(&Finding) -> &str = Finding::summary;
const _: fn(&Finding) -> Option<&str> = Finding::cause;
const _: fn(Kind) -> Severity = Kind::severity;
const _: fn(Verdict) -> u8 = Verdict::exit_code;

const fn is_shareable<T: Clone + Send + Sync + RefUnwindSafe + 'static>() {}
const fn is_data<T: std::fmt::Debug + Serialize + DeserializeOwned>() {}
const fn is_error<T: std::error::Error>() {}
const _: [(); 8] = [
    is_shareable::<Scenario>(),
    is_shareable::<Target>(),
    is_shareable::<Report>(),
    is_shareable::<Finding>(),
    is_shareable::<Error>(),
    is_data::<Report>(),
    is_data::<Finding>(),
    is_error::<Error>(),
];

#[tokio::test]
async fn every_builder_method_takes_what_it_did() {
    let scenario = Scenario::new(Target::url("http://127.0.0.1:9/mcp").header("Key", String::from("value")))
        .rounds(1_u64)
        .batch(1_usize)
        .sessions([Sessions::Separate, Sessions::Shared, Sessions::PerCall])
        .checks(vec![Check::Crossing])
        .tool("a")
        .call("b", json!({}))
        .ignore("/c")
        .allow_reads()
        .skip_tool("e")
        .setup("f", json!({}))
        .read_back("d", json!({}))
        .identity("ann", "Key", "value")
        .timeout(Duration::from_secs(1))
        .seed(1_u64);
    let error: Error = mcp_crosstalk::run(&scenario).await.unwrap_err();
    assert!(error.to_string().contains("a batch of 1"), "{error}");
    assert!(mcp_crosstalk::run(&Scenario::new(Target::stdio([""; 0]))).await.is_err());
}

#[test]
fn released_names_keep_their_spelling() {
    fn spelt<T: std::str::FromStr<Err = Error> + std::fmt::Display + Serialize + PartialEq>(values: &[T], names: &str) {
        assert_eq!(values.len(), names.split_whitespace().count());
        for (value, name) in values.iter().zip(names.split_whitespace()) {
            assert!(
                name.parse::<T>().unwrap() == *value && value.to_string() == name && json!(value) == name,
                "{name}"
            );
        }
    }
    spelt(&[Verdict::Pass, Verdict::Fail, Verdict::Inconclusive], "pass fail inconclusive");
    spelt(&[Severity::Fault, Severity::Warning], "fault warning");
    spelt(&[Sessions::Separate, Sessions::Shared, Sessions::PerCall], "separate shared per-call");
    {
        use Check::*;
        spelt(
            &[Crossing, Payload, LostUpdate, Blocking, Ids, Resume, Teardown, ColdStart, Leak],
            "crossing payload lost-update blocking ids resume teardown cold-start leak",
        );
    }
    use Kind::*;
    spelt(
        &[CrossedIdentity, CrossedReply, StrayMessage, CorruptFrame, LostReply, DuplicateReply, WrongResult],
        "crossed-identity crossed-reply stray-message corrupt-frame lost-reply duplicate-reply wrong-result",
    );
    spelt(
        &[SchemaViolation, OverlapError, LostUpdate, CollateralFailure, ColdStart, Leak, EarlyClose],
        "schema-violation overlap-error lost-update collateral-failure cold-start leak early-close",
    );
    spelt(
        &[DoubleStart, StaleIdentity, Blocking, IdConfusion, RepeatedId, ListStampede, ReplicaBound],
        "double-start stale-identity blocking id-confusion repeated-id list-stampede replica-bound",
    );
}
