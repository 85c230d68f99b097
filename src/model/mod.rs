//! Plain data: plans, what happened when they ran, and what checks made of that.

mod event;
mod finding;
mod history;
mod marker;
mod measures;
mod origin;
mod outcome;
mod plan;
mod race;
mod reason;
mod refusal;
mod reproduction;
mod stats;
mod vocabulary;

pub use event::{Event, Happening, Stream};
pub use finding::Finding;
pub(crate) use finding::{CallRecord, Diagnosis, Evidence, Experiment, Rule};
pub use history::{
    Absence, Effect, Exchange, Frame, Frames, Outcome, PROGRESS_TOKEN_PREFIX, Reply, Round, SessionNumber, Time,
    UnsolicitedMessage, Usage, root_name, token_owner,
};
pub use marker::{MARKER_LENGTH, Marker, Markers, PLACEHOLDER, has_placeholder};
pub use measures::{
    Growth, Latencies, Latency, Layout, MatrixCell, Percentiles, Rate, Sample, ToolUse, count_crossing,
};
pub use origin::Origin;
pub use outcome::{CheckOutcome, Ending, MOST_NOTES, Shedding};
pub use plan::{Call, CallerBehaviour, Capture, Captures, Opening, Operation, Plan, Purpose, Request, Slot, Step};
pub use race::{CHANGED, Change, NOT_RACED, Race, RaceEvidence, RaceRun, RaceStep, TRIAL, Writes, placeholders};
pub use reason::{Advice, InconclusiveReason, ReasonKind};
pub use refusal::{Refusals, asks_for_a_retry, sounds_like_a_refusal};
pub(crate) use reproduction::{Reproduction, ReproductionCall, SetupStep, WireLine};
pub use stats::{Tally, interval, rounds_to_catch, upper_bound};
pub use vocabulary::{Allow, Check, Ids, Kind, Reach, Release, Sessions, Severity, Status, Verdict};
