//! Eight numbers at a time, with AVX2 where the processor has it.
//!
//! A kernel is generic over [`Lanes`], marked `#[inline(always)]`, and entered through [`vectorised`]. Both forms round
//! alike, so a seed gives the same model on any processor.

use std::ops::{Add, Div, Mul, Sub};

/// Eight numbers in memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(32))]
pub struct Eight(pub [f32; 8]);

// SAFETY: any bits make eight numbers, and they fill the 32 bytes without padding.
unsafe impl bytemuck::Zeroable for Eight {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Eight {}

/// Eight numbers in registers.
pub trait Lanes: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    fn load(numbers: &[f32; 8]) -> Self;
    fn numbers(self) -> [f32; 8];
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// A bit for each lane that exceeds the other's.
    fn above(self, other: Self) -> u32;
    /// Each lane's bits, moved up by the width of a mantissa.
    fn bits_to_exponent(self) -> Self;
    /// The sums of four vectors, in the first four lanes and again in the last.
    fn sums(vectors: [Self; 4]) -> Self;

    #[inline(always)]
    fn splat(number: f32) -> Self {
        Self::load(&[number; 8])
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.max(Self::splat(0.0) - self)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        Self::sums([self; 4]).numbers()[0]
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.numbers().into_iter().fold(0.0, |most, number| if number > most { number } else { most })
    }
}

/// Calls a kernel with the best [`Lanes`] that this processor has.
macro_rules! vectorised {
    ($($kernel:ident).+($($argument:expr),*)) => {'chosen: {
        #[cfg(target_arch = "x86_64")]
        if let Some(processor) = $crate::math::lanes::avx2::Processor::detect() {
            break 'chosen processor.run(
                #[inline(always)]
                || $($kernel).+::<$crate::math::lanes::avx2::Avx2>($($argument),*),
            );
        }
        $($kernel).+::<$crate::math::lanes::Plain>($($argument),*)
    }};
}
pub(crate) use vectorised;

/// Asks for memory that will soon be read.
#[inline(always)]
pub fn prefetch<T>(_place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(_place).cast());
    }
}

#[derive(Clone, Copy)]
pub struct Plain([f32; 8]);

macro_rules! operators {
    ($($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl $operator for Plain {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(std::array::from_fn(|lane| self.0[lane].$method(other.0[lane])))
            }
        }

        #[cfg(target_arch = "x86_64")]
        impl $operator for avx2::Avx2 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: see `Avx2`.
                Self(unsafe { std::arch::x86_64::$intrinsic(self.0, other.0) })
            }
        }
    )*};
}
operators!(Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Lanes for Plain {
    #[inline(always)]
    fn load(numbers: &[f32; 8]) -> Self {
        Self(*numbers)
    }

    #[inline(always)]
    fn numbers(self) -> [f32; 8] {
        self.0
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| if self.0[lane] > other.0[lane] { self.0[lane] } else { other.0[lane] }))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }

    #[inline(always)]
    fn above(self, other: Self) -> u32 {
        (0..8).map(|lane| u32::from(self.0[lane] > other.0[lane]) << lane).sum()
    }

    #[inline(always)]
    fn bits_to_exponent(self) -> Self {
        Self(self.0.map(|number| f32::from_bits(number.to_bits() << 23)))
    }

    #[inline(always)]
    fn sums(vectors: [Self; 4]) -> Self {
        let sums = vectors.map(|Self([a, b, c, d, e, f, g, h])| ((a + b) + (c + d)) + ((e + f) + (g + h)));
        Self(std::array::from_fn(|lane| sums[lane % 4]))
    }
}

#[cfg(target_arch = "x86_64")]
pub mod avx2 {
    use std::arch::x86_64::*;

    use super::Lanes;

    /// Proof that the processor has AVX2.
    pub struct Processor(());

    impl Processor {
        pub fn detect() -> Option<Self> {
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")).then_some(Self(()))
        }

        #[inline(always)]
        pub fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,popcnt")]
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `detect` has found these features.
            unsafe { enabled(kernel) }
        }
    }

    /// Its methods need AVX2. Only `vectorised` may name this type, which it does after finding a [`Processor`].
    #[derive(Clone, Copy)]
    pub struct Avx2(pub(super) __m256);

    impl Lanes for Avx2 {
        #[inline(always)]
        fn load(numbers: &[f32; 8]) -> Self {
            Self(bytemuck::cast(*numbers))
        }

        #[inline(always)]
        fn numbers(self) -> [f32; 8] {
            bytemuck::cast(self.0)
        }

        #[inline(always)]
        fn max(self, other: Self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_max_ps(self.0, other.0) })
        }

        #[inline(always)]
        fn sqrt(self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_sqrt_ps(self.0) })
        }

        #[inline(always)]
        fn above(self, other: Self) -> u32 {
            // SAFETY: see the type.
            unsafe { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(self.0, other.0)) as u32 }
        }

        #[inline(always)]
        fn bits_to_exponent(self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))) })
        }

        #[inline(always)]
        fn sums([a, b, c, d]: [Self; 4]) -> Self {
            // SAFETY: see the type.
            unsafe {
                let halves = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
                Self(_mm256_add_ps(halves, _mm256_permute2f128_ps::<1>(halves, halves)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(always)]
    fn every_operation<L: Lanes>(a: &[f32; 8], b: &[f32; 8]) -> ([[f32; 8]; 4], u32) {
        let (a, b) = (L::load(a), L::load(b));
        let results =
            [((a + b) * a / b - b).abs().sqrt(), a.max(b), L::sums([a, b, a * b, a / b]), a.bits_to_exponent()];
        (results.map(L::numbers), a.above(b))
    }

    #[test]
    fn every_processor_gives_the_same_values() {
        let (a, b) = ([0.1, -2.3, 3e7, 4.0, 5.5, -6.0, 7e-3, 8.0], [1.7, 0.3, -9.0, 4.0, 1e-4, 2.2, 3.3, 0.9]);
        assert_eq!(vectorised!(every_operation(&a, &b)), every_operation::<Plain>(&a, &b));
    }
}
