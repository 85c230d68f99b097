//! The product as its users meet it: through the binary and the library.

mod action;
mod api;
mod command_line;
mod credentials;
mod endings;
mod formats;
mod layers;
mod library;
mod logs;
mod reach;
mod rounds;
mod scenario_files;
#[path = "../support/mod.rs"]
mod support;
