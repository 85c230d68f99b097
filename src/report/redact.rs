//! Takes credentials out of a report's free text, and leaves its fixed names alone.

use serde_json::Value;

use super::Report;
use crate::json;
use crate::model::{CallTemplate, Workflow};
use crate::secrets::Secrets;

const FIXED_NAMES: [&str; 18] = [
    "rerun",
    "reach",
    "verdict",
    "kind",
    "severity",
    "cause",
    "check",
    "status",
    "sessions",
    "protocol",
    "ids",
    "release",
    "method",
    "fault",
    "transport",
    "gates",
    "started",
    "version",
];

impl Report {
    pub(crate) fn redacted(&self, secrets: &Secrets) -> Self {
        let mut json = self.to_json();
        redact(&mut json, secrets);
        let mut redacted: Self = serde_json::from_value(json).expect("redaction changes only free text");
        // What has to run again keeps its ordinary words, and says where each credential comes from.
        let sure = |texts: &[String]| texts.iter().map(|text| secrets.redact_sure(text)).collect();
        (redacted.target.urls, redacted.target.command) = (sure(&self.target.urls), sure(&self.target.command));
        let hide = |value: &Value| {
            json::map(value, &|text| secrets.redact_to_variables(text), &|key| secrets.redact_sure(key))
        };
        for (shown, whole) in redacted.findings.iter_mut().zip(&self.findings) {
            let Some((shown, whole)) = shown.reproduction.as_mut().zip(whole.reproduction.as_ref()) else { continue };
            for (shown, whole) in
                shown.calls.iter_mut().chain(&mut shown.read_back).zip(whole.calls.iter().chain(&whole.read_back))
            {
                shown.arguments = hide(&whole.arguments);
            }
            for (shown, whole) in
                shown.race.iter_mut().flat_map(Workflow::steps_mut).zip(whole.race.iter().flat_map(Workflow::steps))
            {
                *shown = CallTemplate { arguments: hide(&whole.arguments), ..whole.clone() };
            }
            shown
                .setup
                .iter_mut()
                .zip(&whole.setup)
                .for_each(|(shown, whole)| shown.call.arguments = hide(&whole.call.arguments));
        }
        redacted
    }
}

fn redact(json: &mut Value, secrets: &Secrets) {
    match json {
        Value::String(text) => *text = secrets.redact_sentence(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Value::Object(fields) => {
            for (name, value) in fields.iter_mut().filter(|(name, _)| !FIXED_NAMES.contains(&name.as_str())) {
                match name.as_str() {
                    // All of these come from outside, even the keys.
                    "arguments" | "expect" | "output" | "software" | "field" => *value = secrets.redact_json(value),
                    _ => redact(value, secrets),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_that_spells_a_fixed_name_leaves_the_report_whole() {
        let secrets = Secrets::default();
        secrets.add("inconclusive");
        let mut report = Report::new(Default::default());
        report.note("it said inconclusive");
        assert_eq!(report.redacted(&secrets).notes, ["it said [redacted]"]);
    }
}
