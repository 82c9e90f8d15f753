//! Uniform random blocks.
//!
//! The elements of an array, in row order, are one SplitMix64 stream. Its state is a counter, so any block can start
//! anywhere, and neighbouring elements are computed side by side in vector registers.

use std::mem::MaybeUninit;

use callsheet::Result;
use ndarray::Array2;

use super::{layout, vectorised};
use crate::Element;
use crate::grid::Pair;

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(state: u64) -> u64 {
    let bits = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// The block of this shape that starts at `origin` in an array of `array_columns` columns.
pub fn block<T: Element>(seed: u64, array_columns: usize, origin: Pair, shape: Pair) -> Result<Array2<T>> {
    let mut elements = layout::reserve(shape)?;
    let length = shape[0] * shape[1];
    // Rows of full width follow each other in the stream, which keeps narrow arrays fast.
    let run_length = if shape[1] == array_columns { length } else { shape[1] };
    vectorised(
        #[inline(always)]
        || {
            for (row, run) in elements.spare_capacity_mut()[..length].chunks_mut(run_length.max(1)).enumerate() {
                fill(run, seed, (origin[0] + row) as u64 * array_columns as u64 + origin[1] as u64);
            }
        },
    );
    // SAFETY: the runs cover the first `length` elements of the capacity, and `fill` writes the whole of each.
    unsafe { elements.set_len(length) };
    layout::shaped(shape, elements)
}

#[inline(always)]
fn fill<T: Element>(run: &mut [MaybeUninit<T>], seed: u64, position: u64) {
    // Mixing the seed puts the streams of related seeds far apart.
    let mut state = mix(seed).wrapping_add(position.wrapping_mul(INCREMENT));
    for element in run {
        state = state.wrapping_add(INCREMENT);
        element.write(T::uniform_from(mix(state)));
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
