//! Exact statistics over rounds. Calls within a round are correlated, so they are never the unit.

use statrs::function::beta::beta_reg;
use statrs::function::factorial::ln_binomial;

/// The exact (Clopper-Pearson) two-sided 95% interval of a rate.
pub fn interval(hits: u64, rounds: u64) -> Option<[f64; 2]> {
    if rounds == 0 || hits > rounds {
        return None;
    }
    let (hit, missed) = (hits as f64, (rounds - hits) as f64);
    let low = if hits == 0 { 0.0 } else { beta_quantile(hit, missed + 1.0, 0.025) };
    let high = if hits == rounds { 1.0 } else { beta_quantile(hit + 1.0, missed, 0.975) };
    Some([low, high])
}

/// The one-sided 95% upper bound of a rate: about 3/n after n clean rounds.
pub fn upper_bound(hits: u64, rounds: u64) -> f64 {
    if hits >= rounds { 1.0 } else { beta_quantile(hits as f64 + 1.0, (rounds - hits) as f64, 0.95) }
}

/// How many rounds make the chance of missing a fault of this `rate` no more than `miss`.
pub fn rounds_to_catch(rate: f64, miss: f64) -> u64 {
    (miss.ln() / (-rate.min(0.999_999)).ln_1p()).ceil().max(1.0) as u64
}

// Bisection, because the library's own inverse loses precision at one-in-a-million rates.
fn beta_quantile(a: f64, b: f64, probability: f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..60 {
        let middle = (low + high) / 2.0;
        if beta_reg(a, b, middle) < probability { low = middle } else { high = middle }
    }
    (low + high) / 2.0
}

/// Trials and how many of them went wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub hits: u64,
    pub trials: u64,
}

impl Tally {
    pub fn add(&mut self, hit: bool) {
        self.hits += u64::from(hit);
        self.trials += 1;
    }

    pub fn rate(self) -> f64 {
        self.hits as f64 / self.trials.max(1) as f64
    }

    /// Whether this goes wrong clearly more often than `control`: at least twice as often, and with
    /// at most this `chance` of being luck (Fisher's exact test, one-sided).
    pub fn exceeds(self, control: Self, chance: f64) -> bool {
        if self.hits == 0 || control.trials == 0 || self.rate() < 2.0 * control.rate() {
            return false;
        }
        let hits = self.hits + control.hits;
        let all = ln_binomial(self.trials + control.trials, hits);
        let as_uneven = (0..=control.hits).filter(|theirs| hits - theirs <= self.trials);
        let ways = |theirs| ln_binomial(control.trials, theirs) + ln_binomial(self.trials, hits - theirs);
        as_uneven.map(|theirs| (ways(theirs) - all).exp()).sum::<f64>() <= chance
    }
}

/// Trials with and without the one thing that is suspected, made in pairs until they settle the matter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contrast {
    pub suspect: Tally,
    pub control: Tally,
}

impl Contrast {
    const MOST_PAIRS: u64 = 24;

    pub fn is_proven(self) -> bool {
        self.suspect.exceeds(self.control, 1e-3)
    }

    /// Not proven, yet too uneven to call clean.
    pub fn is_suggestive(self) -> bool {
        self.control.hits == 0 && self.suspect.exceeds(self.control, 0.05)
    }

    pub fn wants_more(self) -> bool {
        let Self { suspect, control } = self;
        let is_background = control.hits >= 2 && suspect.rate() < 2.0 * control.rate();
        let was_a_fluke = control.trials >= 8 && suspect.hits <= 1;
        suspect.hits > 0 && control.trials < Self::MOST_PAIRS && !(self.is_proven() || is_background || was_a_fluke)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn intervals_match_published_values() {
        let [low, high] = interval(41, 100).unwrap();
        assert!((low - 0.3126).abs() < 1e-4 && (high - 0.5129).abs() < 1e-4, "{low} {high}");
        assert_eq!(interval(0, 0), None);
        assert_eq!(interval(5, 5).unwrap()[1], 1.0);
    }

    #[test]
    fn the_interval_covers_the_true_rate_at_least_95_times_in_100() {
        let mut rng = StdRng::seed_from_u64(1);
        for (rate, rounds) in [(0.001, 300), (0.02, 100), (0.1, 30), (0.41, 100), (0.5, 12), (0.95, 50)] {
            let intervals: Vec<_> = (0..=rounds).map(|hits| interval(hits, rounds).unwrap()).collect();
            let covers = |_: &u32| {
                let [low, high] = intervals[(0..rounds).filter(|_| rng.random_bool(rate)).count()];
                (low..=high).contains(&rate)
            };
            let covered = (0..4000).filter(covers).count();
            assert!(covered >= 3800, "{covered} of 4000 at rate {rate} over {rounds} rounds");
        }
    }

    #[test]
    fn clean_rounds_bound_the_rate_they_were_sized_for() {
        for rate in [0.01, 0.001, 0.000_01, 0.000_001] {
            let rounds = rounds_to_catch(rate, 0.05);
            assert!(upper_bound(0, rounds) <= rate * 1.000_001, "{rate}");
            assert!(upper_bound(0, rounds * 99 / 100) > rate, "{rate}");
        }
    }

    #[test]
    fn only_a_clear_excess_over_the_control_counts() {
        let tally = |hits, trials| Tally { hits, trials };
        assert!(tally(10, 10).exceeds(tally(0, 10), 1e-5));
        assert!(!tally(9, 9).exceeds(tally(0, 9), 1e-5));
        assert!(!tally(3400, 10_000).exceeds(tally(2800, 10_000), 1e-5));
        assert!(!tally(5, 5).exceeds(tally(0, 0), 1.0));
    }
}
