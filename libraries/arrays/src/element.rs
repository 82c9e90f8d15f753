//! The types that a block array can hold.

use callsheet::Data;
use ndarray::NdFloat;

use crate::tasks::{self, Tasks};

/// `f32` or `f64`. No other type can implement this.
pub trait Element: NdFloat + Data + Into<f64> + Sealed {}

impl Element for f32 {}
impl Element for f64 {}

pub trait Sealed: Sized {
    const TASKS: Tasks<Self>;

    fn rounded_from(wide: f64) -> Self;

    /// Maps random bits to `[0, 1)`. Filling a mantissa vectorises, where converting a 64-bit integer does not.
    fn uniform_from(bits: u64) -> Self;
}

impl Sealed for f32 {
    const TASKS: Tasks<Self> = tasks::for_f32::TASKS;

    #[inline(always)]
    fn rounded_from(wide: f64) -> Self {
        wide as Self
    }

    #[inline(always)]
    fn uniform_from(bits: u64) -> Self {
        Self::from_bits(Self::to_bits(1.0) | (bits >> 41) as u32) - 1.0
    }
}

impl Sealed for f64 {
    const TASKS: Tasks<Self> = tasks::for_f64::TASKS;

    #[inline(always)]
    fn rounded_from(wide: f64) -> Self {
        wide
    }

    #[inline(always)]
    fn uniform_from(bits: u64) -> Self {
        Self::from_bits(Self::to_bits(1.0) | bits >> 12) - 1.0
    }
}
