//! Renderers. Each reads only the report, and treats every string in it as hostile.
//!
//! The library needs only the screen; files are written by the command line.

use crate::report::Report;

#[cfg(feature = "cli")]
mod badge;
#[cfg(feature = "cli")]
mod curl;
pub(crate) mod export;
#[cfg(feature = "cli")]
mod figures;
#[cfg(feature = "cli")]
mod format;
#[cfg(feature = "cli")]
mod html;
#[cfg(feature = "cli")]
mod junit;
#[cfg(feature = "cli")]
mod markdown;
#[cfg(feature = "cli")]
mod markup;
#[cfg(feature = "cli")]
mod scenario;
mod screen;
#[cfg(feature = "cli")]
mod sheet;
#[cfg(feature = "cli")]
mod sheets;
mod terminal;
#[cfg(all(test, feature = "cli"))]
mod tests;

pub(crate) mod wording;

#[cfg(feature = "cli")]
pub use format::Format;
#[cfg(feature = "cli")]
pub(crate) use sheet::Sheet;
pub use terminal::terminal;

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&screen::without_colour(&terminal(self)))
    }
}
