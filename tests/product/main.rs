//! The product as its users meet it: through the binary and the library.

mod action;
mod command_line;
mod credentials;
mod endings;
mod formats;
mod library;
mod rounds;
mod scenario_files;
#[path = "../support/mod.rs"]
mod support;
