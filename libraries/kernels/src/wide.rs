//! Numbers of twice the precision, for sums whose differences matter.

use std::ops::{Add, Div, Mul, Neg, Sub};

use serde::{Deserialize, Serialize};

/// A rounded number, and what the rounding lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wide(f64, f64);

/// The rounded sum and its exact error.
#[inline(always)]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl Wide {
    /// `value + correction`. An infinite value stays so, whatever has become of its correction.
    #[inline(always)]
    pub fn new(value: f64, correction: f64) -> Self {
        let (high, low) = two_sum(value, correction);
        if high.is_finite() { Self(high, low) } else { Self(value, 0.0) }
    }

    /// The nearest `f64`.
    #[inline(always)]
    pub fn rounded(self) -> f64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn remainder(self) -> f64 {
        self.1
    }
}

impl From<f64> for Wide {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self(value, 0.0)
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (sum, error) = two_sum(self.0, other.0);
        Self::new(sum, error + (self.1 + other.1))
    }
}

impl Neg for Wide {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl Sub for Wide {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul<f64> for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        let product = self.0 * factor;
        Self::new(product, self.0.mul_add(factor, -product) + self.1 * factor)
    }
}

impl Div<f64> for Wide {
    type Output = Self;

    #[inline(always)]
    fn div(self, divisor: f64) -> Self {
        let quotient = self.0 / divisor;
        Self::new(quotient, (quotient.mul_add(-divisor, self.0) + self.1) / divisor)
    }
}

/// The weight of the squared difference of two groups' means in the spread of their union.
pub(crate) fn link_weight(count: f64, other: f64) -> f64 {
    count * other / (count + other)
}
