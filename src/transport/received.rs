//! Bounds the bytes that one round receives, since they are all kept until it has been judged.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::limits;
use crate::model::Outcome;

#[derive(Default)]
pub struct Received(AtomicUsize);

impl Received {
    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn add(&self, bytes: usize) -> Result<(), Outcome> {
        if self.0.fetch_add(bytes, Ordering::Relaxed) + bytes <= limits::ROUND_BYTES {
            return Ok(());
        }
        Err(Outcome::OverLimit(format!("one round's answers went past the limit of {} MiB", limits::ROUND_BYTES >> 20)))
    }
}
