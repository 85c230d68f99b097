//! The smallest set of calls that still fails, in a form that `replay` can run again.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::CallTemplate;
use crate::model::{Ids, Release, Sessions};
use crate::protocol::{Method, Revision};

/// For the `crossing` check, one round exactly. For any other check, the calls and settings to run it with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reproduction {
    pub protocol: Revision,
    pub sessions: Sessions,
    pub ids: Ids,
    pub release: Release,
    /// In the order sent.
    pub calls: Vec<ReproductionCall>,
    /// The call that reads writes back, for `lost-update`.
    #[serde(default)]
    pub read_back: Option<ReproductionCall>,
    /// The race to run, for `writes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<super::Workflow>,
    /// The calls to make on each new session first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<SetupStep>,
    /// How often it failed when it was tried.
    pub failed_rounds: u64,
    pub rounds: u64,
    /// The messages of one failing try.
    pub transcript: Vec<WireLine>,
    /// Where values are masked, the reading tools with which `replay` finds such values again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found_with: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReproductionCall {
    /// From 1; calls with the same number share a session.
    pub session: usize,
    pub identity: Option<String>,
    /// The wait between the release and this call.
    pub after_ms: f64,
    pub method: Method,
    pub name: String,
    /// `{{marker}}` stands for a value unique to the call. For a resource, `uri` holds its address.
    pub arguments: Value,
    /// True when these arguments had never been sent before, so a replay needs new ones each round.
    pub never_seen: bool,
    /// The scenario's expectations: JSON Pointers into `structuredContent`, and their values.
    #[serde(default)]
    pub expect: BTreeMap<String, Value>,
    #[serde(default)]
    pub expect_text: Vec<String>,
    #[serde(default)]
    pub ignore: Vec<String>,
    /// Arguments that 2026-07-28 repeats in `Mcp-Param-` headers: each header's suffix and a JSON Pointer.
    #[serde(default)]
    pub mirrored: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WireLine {
    pub at_ms: f64,
    pub session: usize,
    /// True for what the harness sent.
    pub sent: bool,
    /// The JSON-RPC message, shortened, or how a stream ended.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SetupStep {
    /// Null for every identity.
    pub identity: Option<String>,
    #[serde(flatten)]
    pub call: CallTemplate,
}
