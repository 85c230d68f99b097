//! What the curl script and the exported scenario share: which reproduction, and where credentials come from.

use crate::model::{Finding, Reproduction};
use crate::report::Report;

pub struct Export<'a> {
    /// The report itself or, in a folder's, the scenario that holds the finding.
    pub report: &'a Report,
    pub finding: &'a Finding,
    pub reproduction: &'a Reproduction,
}

/// Every reproduction of a server's fault, those that fail the run first. It is never empty.
pub fn candidates(report: &Report) -> Result<Vec<Export<'_>>, String> {
    if report.target.client {
        return Err("the report is of a client, and only a server's faults can be exported".to_owned());
    }
    let mut exports = Vec::new();
    for report in report.parts() {
        for finding in &report.findings {
            exports.extend(finding.reproduction.as_ref().map(|reproduction| Export { report, finding, reproduction }));
        }
    }
    exports.sort_by_key(|export| (export.finding.accepted, !export.finding.is_fault()));
    if report.findings.is_empty() {
        Err("nothing was found, so there is no reproduction".to_owned())
    } else if exports.is_empty() {
        Err("no finding has a reproduction".to_owned())
    } else {
        Ok(exports)
    }
}

/// The environment variable that holds a header's value.
pub fn header_variable(header: &str) -> String {
    variable("MCP_HEADER_", header)
}

/// The environment variable that holds an identity's credential.
pub fn identity_variable(identity: &str) -> String {
    variable("MCP_IDENTITY_", identity)
}

fn variable(prefix: &str, name: &str) -> String {
    let spell = |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_uppercase() } else { '_' };
    prefix.chars().chain(name.chars().map(spell)).collect()
}
