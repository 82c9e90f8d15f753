//! The size and the temperature of each step, and the steps after which the chains are merged.

use serde::{Deserialize, Serialize};

const FIRST_SIZE: f64 = 0.3;
const LAST_SIZE_MAX: f64 = 0.1;
/// The share of the steps over which the noise falls to nothing.
const COOLING: f64 = 0.9;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub steps: u32,
    last_size: f64,
    first_temperature: f64,
}

impl Schedule {
    /// `density` is the corpus's tokens for each number of the model.
    pub fn new(steps: u32, steps_per_pass: usize, density: f64) -> Self {
        // At the end the topics must remember about a whole pass, or they would have lost their rarer words.
        let last_size = LAST_SIZE_MAX.min(1.0 / steps_per_pass as f64);
        // Reflection at zero lifts every count by a share of the noise, which must not drown a sparse model.
        let first_temperature = density.min(1.0);
        Self { steps, last_size, first_temperature }
    }

    fn done(&self, step: u32) -> f64 {
        f64::from(step) / f64::from(self.steps)
    }

    /// The logarithm of what is left of a count after this many steps without its word.
    pub fn log_left(&self, step: u32) -> f64 {
        let fall = (self.last_size / FIRST_SIZE).ln();
        -FIRST_SIZE * f64::from(self.steps) * (fall * self.done(step)).exp_m1() / fall
    }

    /// The share of each count that this step replaces. It falls geometrically.
    pub fn size(&self, step: u32) -> f64 {
        -(self.log_left(step + 1) - self.log_left(step)).exp_m1()
    }

    /// The noise's variance, as a share of Langevin's. It ends at zero, for a mean of the posterior and not one draw.
    pub fn temperature(&self, step: u32) -> f64 {
        self.first_temperature * (1.0 - self.done(step) / COOLING).max(0.0)
    }

    /// The step that ends the round which starts at this one: the next of 2, 8, 18, 32 and so on, or the last.
    pub fn end_of_round(&self, step: u32) -> u32 {
        let round = u64::from(step / 2).isqrt() + 1;
        (2 * round * round).min(self.steps.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_thin_out_and_the_last_ends_the_run() {
        let schedule = Schedule::new(60, 20, 1.0);
        let ends = std::iter::successors(Some(0), |&step| (step < 60).then(|| schedule.end_of_round(step)));
        assert_eq!(ends.collect::<Vec<_>>(), [0, 2, 8, 18, 32, 50, 60]);
    }

    #[test]
    fn a_lazy_decay_equals_the_steps_that_it_stands_for() {
        let schedule = Schedule::new(60, 20, 1.0);
        let stepwise: f64 = (7..31).map(|step| 1.0 - schedule.size(step)).product();
        assert!((stepwise / (schedule.log_left(31) - schedule.log_left(7)).exp() - 1.0).abs() < 1e-12);
    }
}
