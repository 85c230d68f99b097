//! Reports as files: writing and loading them, and merging and comparing several.

mod compare;
mod destination;
mod load;
mod merge;
mod review;
mod sheets;
mod trend;

pub(crate) use compare::compare;
pub(crate) use destination::Destination;
pub(crate) use load::{load, load_baseline, report_schema};
pub(crate) use merge::merge;
pub(crate) use review::Review;
pub(crate) use trend::trend;
