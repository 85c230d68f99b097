//! Finds out which tools may be called, their arguments, and their answers alone.

mod advice;
mod answer;
mod calibrate;
mod catalog;
mod choose;
mod consent;
mod earlier;
mod existing;
mod explore;
mod extras;
mod harvest;
mod parameter;
mod races;
mod safety;
mod sample;
mod search;
mod server;
mod setup;
mod standing;
mod statement;
#[cfg(test)]
mod tests;
mod withheld;
mod writers;

pub use answer::{Answer, leaves, plain};
pub use calibrate::{Calibration, Explorations};
pub use catalog::list;
pub use choose::{Candidate, choose, named_probes};
pub use consent::{Consent, Leave, Proposal};
pub use earlier::{EarlierData, Numbers};
pub use existing::{UNUSED_NUMBERS, earlier_data, existing_values, unused_number, writable_folder};
pub use harvest::is_id_shaped;
pub use races::check_races;
pub use safety::Class;
pub use sample::sample_again;
pub use server::{Alone, ServerUnderTest};
pub use setup::set_up;
pub use writers::{Form, Role, Slot, nouns, singular};
