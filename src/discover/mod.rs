//! Finds out which tools may be called, their arguments, and their answers alone.

mod advice;
mod answer;
mod calibrate;
mod catalog;
mod choose;
mod explore;
mod extras;
mod harvest;
mod lab;
mod parameter;
mod safety;
mod sample;
mod search;
mod setup;
mod standing;
#[cfg(test)]
mod tests;
mod withheld;

pub use advice::command_with;
pub use calibrate::{Calibration, Explorations};
pub use catalog::list;
pub use choose::{Candidate, choose, named_probes};
pub use lab::{Alone, Lab};
pub use sample::sample_again;
pub use setup::set_up;
