//! What a run writes down as it goes.

use hdrhistogram::Histogram;

use super::Run;
use crate::history::{End, Round};
use crate::report::{Finding, Latency, Percentiles, Report, ToolUse};

/// Microseconds, to two digits.
pub struct Latencies {
    alone: Histogram<u64>,
    overlapped: Histogram<u64>,
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = || Histogram::new(2).expect("two digits is a valid precision");
        Self { alone: histogram(), overlapped: histogram() }
    }
}

impl Run<'_> {
    pub fn add(&mut self, mut finding: Finding) {
        finding.found_after_seconds = crate::text::milliseconds(self.elapsed()).round() / 1e3;
        if self.report.finding_mut(&finding.check, finding.kind).is_none() {
            self.report.findings.push(finding);
        }
    }

    /// A tool is listed once, as used if any era used it.
    pub fn list_tool(&mut self, tool: ToolUse) {
        match self.report.tools.iter_mut().find(|listed| listed.name == tool.name) {
            Some(listed) if tool.used => *listed = tool,
            Some(_) => {}
            None => self.report.tools.push(tool),
        }
    }

    pub fn time_alone(&mut self, round: &Round) {
        time(&mut self.latencies.alone, round);
    }

    pub fn time_overlapped(&mut self, round: &Round) {
        time(&mut self.latencies.overlapped, round);
    }

    pub(super) fn finish(&mut self) -> Report {
        let mut report = self.report.clone();
        let Latencies { alone, overlapped } = &self.latencies;
        let is_measured = !alone.is_empty() && !overlapped.is_empty();
        report.latency =
            is_measured.then(|| Latency { alone: percentiles(alone), overlapped: percentiles(overlapped) });
        report.seconds = crate::text::milliseconds(self.elapsed()).round() / 1e3;
        if report.refused > 0 {
            report.note(
                "Refused calls were waited out and not judged; a rate limit lowers the overlap that a run can reach.",
            );
        }
        report.conclude();
        report
    }
}

fn time(histogram: &mut Histogram<u64>, round: &Round) {
    for exchange in round.exchanges.iter().filter(|exchange| matches!(exchange.reply.end, End::Answered(_))) {
        // The histogram grows to fit any value.
        let _ = histogram.record(exchange.latency().as_micros() as u64);
    }
}

fn percentiles(histogram: &Histogram<u64>) -> Percentiles {
    let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
    Percentiles { p50_ms: at(0.5), p90_ms: at(0.9), p99_ms: at(0.99), max_ms: at(1.0) }
}
