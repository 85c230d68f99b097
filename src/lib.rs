//! Finds concurrency faults in MCP servers and clients.

mod error;
mod process;
mod progress;
mod render;
mod report;
mod scenario;
mod secrets;
mod stats;
mod text;
mod vocabulary;

pub use error::Error;
pub use report::{Finding, Report};
pub use scenario::{Scenario, Target};
pub use vocabulary::{Check, Kind, Sessions, Severity, Verdict};
