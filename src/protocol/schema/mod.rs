//! JSON Schema: bounded validation, and values made to fit a schema.

mod dialect;
mod generate;
mod numbers;
mod strings;
mod validate;

pub use generate::{Generator, Style, fill_form};
pub use validate::{Problem, Schema};
