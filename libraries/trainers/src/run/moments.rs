//! A mean and a deviation that merge without losing digits.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Moments {
    pub count: f64,
    pub mean: f64,
    centred_squares: f64,
}

impl Moments {
    pub fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, centred_squares: 0.0 }
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        let (gap, share) = (other.mean - self.mean, other.count / (self.count + other.count).max(1.0));
        self.centred_squares += other.centred_squares + self.count * share * gap * gap;
        self.mean += gap * share;
        self.count += other.count;
    }

    /// Not finite if any value was not.
    pub fn deviation(&self) -> f64 {
        (self.centred_squares / self.count).sqrt()
    }
}
