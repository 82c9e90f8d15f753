//! Random numbers that a seed fixes for good, whatever the version of any library.

/// The wyrand generator: one multiplication a draw.
#[derive(Clone)]
pub struct Random(u64);

impl Random {
    /// A stream of its own for each seed and each list of numbers that say what it is for.
    pub fn new<const N: usize>(seed: u64, purpose: [u64; N]) -> Self {
        Self(purpose.into_iter().fold(Self(seed).bits(), |state, part| Self(state ^ part).bits()))
    }

    #[inline(always)]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x2d35_8dcc_aa6c_78a5);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0x8bb8_4b93_962e_acc9);
        product as u64 ^ (product >> 64) as u64
    }

    #[inline(always)]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// Strictly between 0 and 1.
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
    }

    pub fn exponential(&mut self) -> f64 {
        -self.uniform().ln()
    }

    pub fn normal(&mut self) -> f64 {
        (2.0 * self.exponential()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// Draws made once. A run of them from a random place costs a row no more than reading it.
pub struct Pool(Vec<f32>);

impl Pool {
    const STARTS: usize = 1 << 13;

    pub fn new(topics: usize, mut draw: impl FnMut() -> f64) -> Self {
        Self((0..Self::STARTS + topics.next_multiple_of(8)).map(|_| draw() as f32).collect())
    }

    /// Enough for a padded row.
    #[inline(always)]
    pub fn run(&self, random: &mut Random) -> &[[f32; 8]] {
        self.0[random.below(Self::STARTS)..][..self.0.len() - Self::STARTS].as_chunks().0
    }
}

/// The numbers of NumPy's `default_rng(0).random()`, which is PCG64.
pub struct NumpyDefault(u128);

impl NumpyDefault {
    const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
    const INCREMENT: u128 = 87_136_372_517_582_989_555_478_159_403_783_844_777;

    pub fn new() -> Self {
        Self(35_399_562_948_360_463_058_890_781_895_381_311_971)
    }

    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(Self::INCREMENT);
        let bits = ((self.0 >> 64) as u64 ^ self.0 as u64).rotate_right((self.0 >> 122) as u32);
        (bits >> 11) as f64 / (1_u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scorers_numbers_are_numpys() {
        let mut numpy = NumpyDefault::new();
        for expected in [0.636_961_69, 0.269_786_71, 0.040_973_52] {
            assert!((numpy.uniform() - expected).abs() < 1e-8);
        }
    }
}
