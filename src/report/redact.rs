//! Takes credentials out of a report's free text, and leaves its fixed names alone.

use serde_json::Value;

use super::Report;
use crate::secrets::Secrets;

const FIXED_NAMES: [&str; 17] = [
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
        serde_json::from_value(json).expect("redaction changes only free text")
    }
}

fn redact(json: &mut Value, secrets: &Secrets) {
    match json {
        Value::String(text) => *text = secrets.redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Value::Object(fields) => {
            for (name, value) in fields.iter_mut().filter(|(name, _)| !FIXED_NAMES.contains(&name.as_str())) {
                match name.as_str() {
                    // In these even the keys come from outside.
                    "arguments" | "expect" => *value = secrets.redact_json(value),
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
