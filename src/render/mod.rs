//! Renderers. Each reads only the report.

use crate::report::Report;

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:#}", self.to_json())
    }
}
