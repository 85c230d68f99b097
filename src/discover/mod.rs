//! Finds out which tools may be called, their arguments, and their answers alone.

mod calibrate;
mod catalog;
mod choose;
mod extras;
mod lab;
mod sample;

pub use calibrate::Calibration;
pub use catalog::list;
pub use choose::{Candidate, choose, named_probes};
pub use lab::{Alone, Lab};
pub use sample::sample_again;
