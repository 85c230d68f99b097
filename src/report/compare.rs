//! What changed between two runs: rates, like with like, and findings.

use super::Report;
use super::merge::same_target;
use crate::model::{Finding, Layout, Rate, Verdict, interval};
use crate::text::count;

pub struct Comparison {
    /// Which run each is, in a line.
    pub old: String,
    pub new: String,
    /// The new run's.
    pub verdict: Verdict,
    pub rates: Vec<RateChange>,
    pub findings: Vec<(Fate, String)>,
    pub caveats: Vec<String>,
}

pub struct RateChange {
    pub label: String,
    pub old: Option<Rate>,
    pub new: Option<Rate>,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Worse,
    Better,
    Unclear,
    Incomparable,
}

/// What became of a finding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Appeared,
    Remains,
    Gone,
    /// It is absent, but its check proved nothing in the new run.
    Untested,
}

impl std::fmt::Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Worse => "worse",
            Self::Better => "better",
            Self::Unclear => "none clear",
            Self::Incomparable => "not alike",
        })
    }
}

impl Fate {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Appeared => "appeared",
            Self::Remains => "remains",
            Self::Gone => "gone",
            Self::Untested => "untested",
        }
    }
}

pub fn compare(old: &Report, new: &Report) -> Comparison {
    let describe = |report: &Report| format!("{} at {} {}", report.verdict, report.started, report.target.label());
    let mut comparison = Comparison {
        old: describe(old),
        new: describe(new),
        verdict: new.verdict,
        rates: Vec::new(),
        findings: Vec::new(),
        caveats: Vec::new(),
    };
    if old.scenarios.is_empty() && new.scenarios.is_empty() {
        comparison.add("", old, new);
        return comparison;
    }
    fn namesake<'a>(part: &Report, report: &'a Report) -> Option<&'a Report> {
        report.parts().iter().find(|other| other.scenario == part.scenario)
    }
    let prefix = |part: &Report| part.scenario.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let nothing = Report::new(Default::default());
    for part in new.parts() {
        comparison.add(&prefix(part), namesake(part, old).unwrap_or(&nothing), part);
    }
    for part in old.parts().iter().filter(|part| namesake(part, new).is_none()) {
        comparison.add(&prefix(part), part, &nothing);
    }
    comparison
}

impl Comparison {
    pub fn summary(&self) -> String {
        let mut clauses = Vec::new();
        for change in [Change::Worse, Change::Better] {
            let layouts = self.rates.iter().filter(|row| row.change == change).count();
            clauses.extend((layouts > 0).then(|| format!("{change} in {}", count(layouts, "layout"))));
        }
        if clauses.is_empty() {
            let compared = self.rates.iter().any(|row| row.change == Change::Unclear);
            clauses.push(if compared { "no clear change in any rate" } else { "no rates to compare" }.to_owned());
        }
        for fate in [Fate::Appeared, Fate::Gone, Fate::Untested] {
            let findings = self.findings.iter().filter(|(known, _)| *known == fate).count();
            clauses.extend((findings > 0).then(|| format!("{} {}", count(findings, "finding"), fate.as_str())));
        }
        clauses.join("; ")
    }

    fn add(&mut self, prefix: &str, old: &Report, new: &Report) {
        if !old.layouts.is_empty() && !new.layouts.is_empty() {
            if !same_target(&old.target, &new.target) {
                self.caveats.push(format!("{prefix}the runs differ in their target or its version"));
            }
            if old.batch != new.batch {
                let sizes = format!("{} and {}", old.batch, new.batch);
                self.caveats.push(format!("{prefix}rounds of {sizes} calls cross at different rates"));
            }
        }
        let key = |layout: &Layout| (layout.sessions, layout.protocol);
        let only_old = old.layouts.iter().filter(|layout| new.layouts.iter().all(|other| key(other) != key(layout)));
        for layout in new.layouts.iter().chain(only_old) {
            let [before, after] = [old, new].map(|run| run.layouts.iter().find(|other| key(other) == key(layout)));
            let alike = before.zip(after).filter(|_| old.batch == new.batch);
            self.rates.push(RateChange {
                label: format!("{prefix}{} {}", layout.sessions, layout.protocol),
                old: before.map(|layout| layout.crossing),
                new: after.map(|layout| layout.crossing),
                change: alike.and_then(|(before, after)| change(before, after)).unwrap_or(Change::Incomparable),
            });
        }

        let has = |report: &Report, finding: &Finding| report.findings.iter().any(|other| other.is_same(finding));
        let name = |finding: &Finding| match &finding.race {
            Some(race) => format!("{prefix}{} in \"{race}\"", finding.kind),
            None => format!("{prefix}{} in the {} check", finding.kind, finding.check),
        };
        for finding in &new.findings {
            self.findings.push((if has(old, finding) { Fate::Remains } else { Fate::Appeared }, name(finding)));
        }
        for finding in old.findings.iter().filter(|finding| !has(new, finding)) {
            let tested = new.rounds_of(&finding.check, finding.race.as_ref()).is_some();
            self.findings.push((if tested { Fate::Gone } else { Fate::Untested }, name(finding)));
        }
    }
}

/// A change is clear when the 95% intervals do not overlap. Each schedule is first cut to the rounds that both
/// runs gave it, since a different mix of schedules would move the rate by itself.
fn change(old: &Layout, new: &Layout) -> Option<Change> {
    let mut pairs = Vec::new();
    for before in &old.schedules {
        let after = new.schedules.iter().find(|after| (after.ids, after.release) == (before.ids, before.release));
        pairs.extend(after.map(|after| [before.crossing, after.crossing]));
    }
    if old.schedules.is_empty() || new.schedules.is_empty() {
        pairs.push([old.crossing, new.crossing]);
    }
    let common = |pair: &[Rate; 2]| pair[0].rounds.min(pair[1].rounds);
    let matched = |side: usize| {
        let hits =
            |pair: &[Rate; 2]| pair[side].crossed_rounds as f64 / pair[side].rounds.max(1) as f64 * common(pair) as f64;
        interval(pairs.iter().map(hits).sum::<f64>().round() as u64, pairs.iter().map(common).sum())
    };
    let ([old_low, old_high], [new_low, new_high]) = (matched(0)?, matched(1)?);
    Some(if new_low > old_high {
        Change::Worse
    } else if new_high < old_low {
        Change::Better
    } else {
        Change::Unclear
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Ids, Release, Sessions};
    use crate::protocol::Revision;

    fn layout(equal: (u64, u64), distinct: (u64, u64)) -> Layout {
        let mut layout = Layout::new(Sessions::Separate, Revision::Nov2025);
        *layout.schedule(Ids::Equal, Release::Barrier) = Rate::new(equal.0, equal.1);
        *layout.schedule(Ids::Distinct, Release::Barrier) = Rate::new(distinct.0, distinct.1);
        layout
    }

    #[test]
    fn only_a_change_beyond_chance_and_beyond_the_mix_of_schedules_is_clear() {
        let old = layout((80, 100), (0, 100));
        assert_eq!(change(&old, &layout((10, 100), (0, 100))), Some(Change::Better));
        assert_eq!(change(&old, &layout((80, 100), (70, 100))), Some(Change::Worse));
        assert_eq!(change(&old, &layout((74, 100), (0, 100))), Some(Change::Unclear));
        assert_eq!(change(&old, &layout((80, 100), (0, 9000))), Some(Change::Unclear));
        assert_eq!(change(&layout((5, 9), (0, 0)), &layout((0, 0), (0, 9))), None);
    }

    #[test]
    fn a_finding_is_gone_only_if_its_check_ran() {
        let old = crate::report::sample();
        let mut new = Report { findings: Vec::new(), ..old.clone() };
        assert_eq!(compare(&old, &new).findings[0].0, Fate::Gone);
        assert_eq!(compare(&new, &old).findings[0].0, Fate::Appeared);
        new.checks.clear();
        assert_eq!(compare(&old, &new).findings[0].0, Fate::Untested);
    }
}
