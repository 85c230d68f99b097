//! Renderers. Each reads only the report, and treats every string in it as hostile.

mod screen;
mod terminal;
mod wording;

pub use terminal::terminal;

use crate::report::Report;

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&screen::without_colour(&terminal(self)))
    }
}
