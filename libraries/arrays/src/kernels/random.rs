//! Uniform random blocks.
//!
//! The elements of an array, in row order, are one SplitMix64 stream. Its state is a counter, so any block can start
//! anywhere, and neighbouring elements are computed side by side in vector registers.

use std::mem::MaybeUninit;

use callsheet::Result;
use ndarray::Array2;

use super::layout;
use crate::Element;
use crate::grid::Pair;

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const MULTIPLIERS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];

fn mix(state: u64) -> u64 {
    let bits = (state ^ state >> 30).wrapping_mul(MULTIPLIERS[0]);
    let bits = (bits ^ bits >> 27).wrapping_mul(MULTIPLIERS[1]);
    bits ^ bits >> 31
}

/// The block of this shape that starts at `origin` in an array of `array_columns` columns.
pub fn block<T: Element>(seed: u64, array_columns: usize, origin: Pair, shape: Pair) -> Result<Array2<T>> {
    let mut elements = layout::reserve(shape)?;
    let length = shape[0] * shape[1];
    // Rows of full width follow each other in the stream, which keeps narrow arrays fast.
    let run_length = if shape[1] == array_columns { length } else { shape[1] };
    for (row, run) in elements.spare_capacity_mut()[..length].chunks_mut(run_length.max(1)).enumerate() {
        let position = (origin[0] + row) as u64 * array_columns as u64 + origin[1] as u64;
        // Mixing the seed puts the streams of related seeds far apart.
        fill(run, advance(mix(seed), position + 1));
    }
    // SAFETY: the runs cover the first `length` elements of the capacity, and `fill` writes the whole of each.
    unsafe { elements.set_len(length) };
    layout::shaped(shape, elements)
}

fn advance(state: u64, steps: u64) -> u64 {
    state.wrapping_add(steps.wrapping_mul(INCREMENT))
}

fn fill<T: Element>(run: &mut [MaybeUninit<T>], first_state: u64) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2, as just checked.
        return unsafe { avx2::fill(run, first_state) };
    }
    fill_plainly(run, first_state);
}

fn fill_plainly<T: Element>(run: &mut [MaybeUninit<T>], mut state: u64) {
    for element in run {
        element.write(T::uniform_from(mix(state)));
        state = advance(state, 1);
    }
}

/// AVX2 has no 64-bit multiplication. The compiler builds one from three 32-bit ones, and this needs two.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::*;

    #[target_feature(enable = "avx2")]
    pub fn fill<T: Element>(run: &mut [MaybeUninit<T>], first_state: u64) {
        let state = |steps| advance(first_state, steps);
        let lanes =
            |n| _mm256_set_epi64x(state(n + 3) as i64, state(n + 2) as i64, state(n + 1) as i64, state(n) as i64);
        let mut states = [lanes(0), lanes(4)];
        let (chunks, rest) = run.as_chunks_mut::<8>();
        fill_plainly(rest, state(8 * chunks.len() as u64));
        for chunk in chunks {
            // SAFETY: both types are 64 bytes of plain integers.
            let bits: [u64; 8] = unsafe { std::mem::transmute([mix(states[0]), mix(states[1])]) };
            for (element, bits) in chunk.iter_mut().zip(bits) {
                element.write(T::uniform_from(bits));
            }
            for state in &mut states {
                *state = _mm256_add_epi64(*state, splat(advance(0, 8)));
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn mix(states: __m256i) -> __m256i {
        let bits = multiply(_mm256_xor_si256(states, _mm256_srli_epi64(states, 30)), MULTIPLIERS[0]);
        let bits = multiply(_mm256_xor_si256(bits, _mm256_srli_epi64(bits, 27)), MULTIPLIERS[1]);
        _mm256_xor_si256(bits, _mm256_srli_epi64(bits, 31))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn multiply(lanes: __m256i, by: u64) -> __m256i {
        // With the halves of `by` swapped, one instruction gives both products of a low half and a high one.
        let crossed = _mm256_mullo_epi32(lanes, splat(by.rotate_left(32)));
        let high = _mm256_add_epi32(_mm256_slli_epi64(crossed, 32), _mm256_and_si256(crossed, splat(u64::MAX << 32)));
        _mm256_add_epi64(_mm256_mul_epu32(lanes, splat(by)), high)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn splat(value: u64) -> __m256i {
        _mm256_set1_epi64x(value as i64)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::s;

    use super::*;
    use crate::element::Sealed;

    fn whole<T: Element>(seed: u64, shape: Pair) -> Array2<T> {
        block(seed, shape[1], [0, 0], shape).unwrap()
    }

    #[test]
    fn a_seed_gives_the_same_values_for_ever() {
        let splitmix_from_zero = [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4, 0x06c4_5d18_8009_454f];
        assert_eq!(whole::<f64>(0, [1, 3]).as_slice().unwrap(), splitmix_from_zero.map(f64::uniform_from));
        assert_eq!(whole::<f64>(42, [1, 2]).as_slice().unwrap(), [0.5961188718302075, 0.1603653875985771]);
        assert_eq!(whole::<f32>(42, [1, 2]).as_slice().unwrap(), [0.5961188, 0.16036534]);
    }

    #[test]
    fn an_element_depends_on_its_position_and_not_on_its_block() {
        let array = whole::<f64>(7, [9, 101]);
        // A single element takes the plain path, so this also holds the vector path to the same bits.
        for ((row, column), &element) in array.indexed_iter() {
            assert_eq!(block::<f64>(7, 101, [row, column], [1, 1]).unwrap()[[0, 0]], element);
        }
        assert_eq!(block::<f64>(7, 101, [2, 30], [5, 67]).unwrap(), array.slice(s![2..7, 30..97]));
        assert_eq!(block::<f64>(7, 101, [4, 0], [3, 101]).unwrap(), array.slice(s![4..7, ..]));
    }

    #[test]
    fn values_reach_zero_but_not_one() {
        assert_eq!([0, u64::MAX].map(f64::uniform_from), [0.0, 1.0 - f64::EPSILON]);
        assert_eq!([0, u64::MAX].map(f32::uniform_from), [0.0, 1.0 - f32::EPSILON]);
    }

    #[test]
    fn neighbours_in_position_or_seed_are_jointly_uniform() {
        let (array, next_seed) = (whole::<f64>(1, [257, 257]), whole::<f64>(2, [256, 256]));
        for neighbours in [array.slice(s![1.., ..256]), array.slice(s![..256, 1..]), next_seed.view()] {
            let mut cells = [[0.0_f64; 16]; 16];
            for (x, y) in array.slice(s![..256, ..256]).iter().zip(neighbours) {
                cells[(x * 16.0) as usize][(y * 16.0) as usize] += 1.0;
            }
            let chi_squared: f64 = cells.as_flattened().iter().map(|count| (count - 256.0).powi(2) / 256.0).sum();
            assert!((165.0..345.0).contains(&chi_squared), "{chi_squared} is not within 4 deviations of 255");
        }
    }

    #[test]
    fn a_block_can_be_empty() {
        assert_eq!(whole::<f32>(1, [0, 3]).dim(), (0, 3));
        assert_eq!(whole::<f32>(1, [3, 0]).dim(), (3, 0));
    }
}
