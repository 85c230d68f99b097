//! Exact statistics over rounds. Calls within a round are correlated, so they are never the unit.

use statrs::function::beta::beta_reg;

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
}
