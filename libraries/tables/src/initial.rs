//! The value of a row that has not been written.

use callsheet::Result;
use callsheet_splitmix as splitmix;
use serde::{Deserialize, Serialize};

use crate::invalid;

/// Box and Muller's method on 24 bits gives nothing further from the mean than this many deviations.
const DEVIATIONS_MAX: f32 = 6.0;

/// How a row starts. Its values depend on the table's seed and its key alone, and are the same on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Initial {
    /// Normally distributed. The default has mean 0 and deviation 0.01.
    Normal {
        /// The mean.
        mean: f32,
        /// The standard deviation.
        deviation: f32,
    },
    /// Evenly distributed.
    Uniform {
        /// The least value.
        low: f32,
        /// All values are below this.
        high: f32,
    },
    /// This value everywhere.
    Constant(f32),
}

impl Default for Initial {
    fn default() -> Self {
        Self::Normal { mean: 0.0, deviation: 0.01 }
    }
}

impl Initial {
    pub(crate) fn check(self) -> Result<()> {
        let (is_sound, wanted) = match self {
            Self::Normal { mean, deviation } => (
                deviation >= 0.0 && (mean.abs() + DEVIATIONS_MAX * deviation).is_finite(),
                "a finite mean, and a finite deviation that is not negative",
            ),
            Self::Uniform { low, high } => {
                (low < high && (high - low).is_finite(), "finite bounds with low below high")
            }
            Self::Constant(value) => (value.is_finite(), "a finite value"),
        };
        if is_sound { Ok(()) } else { Err(invalid(format!("rows cannot start as {self:?}; give {wanted}"))) }
    }

    #[inline]
    pub(crate) fn fill(self, seed: u64, key: u64, row: &mut [f32]) {
        if let Self::Constant(value) = self {
            return row.fill(value);
        }
        let mut state = splitmix::mix(splitmix::nth(seed, 0) ^ key);
        for pair in row.chunks_mut(2) {
            let bits = splitmix::next(&mut state);
            let values = self.shape([bits as u32, (bits >> 32) as u32].map(|half| (half >> 8) as f32 / 16_777_216.0));
            pair.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        }
    }

    /// Turns two even draws from [0, 1) into two of this distribution.
    #[inline]
    fn shape(self, draws: [f32; 2]) -> [f32; 2] {
        match self {
            Self::Normal { mean, deviation } => {
                let radius = deviation * (-2.0 * libm::logf(1.0 - draws[0])).sqrt();
                let (sine, cosine) = libm::sincosf(std::f32::consts::TAU * draws[1]);
                [mean + radius * cosine, mean + radius * sine]
            }
            Self::Uniform { low, high } => draws.map(|draw| (low + draw * (high - low)).min(high.next_down())),
            Self::Constant(value) => [value; 2],
        }
    }
}
