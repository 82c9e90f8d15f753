//! Uniform random blocks.
//!
//! The elements of an array, in row order, are cut into stretches of 1,024. Each comes from eight interleaved
//! xoshiro256+ generators, seeded by their place in one SplitMix64 stream. So any block can start anywhere, and the
//! eight advance together in vector registers with no multiplication, which AVX2 lacks for 64 bits.

use std::mem::MaybeUninit;

use callsheet::Result;
use callsheet_splitmix::{INCREMENT, mix};
use ndarray::Array2;

use super::layout;
use crate::Element;
use crate::grid::Pair;

const STRETCH: u64 = 1024;
const LANES: usize = 8;

/// The block of this shape that starts at `origin` in an array of `array_columns` columns.
pub fn block<T: Element>(seed: u64, array_columns: usize, origin: Pair, shape: Pair) -> Result<Array2<T>> {
    let mut elements = layout::reserve(shape)?;
    let length = shape[0] * shape[1];
    // Rows of full width follow each other in the stream, which keeps narrow arrays fast.
    let run_length = if shape[1] == array_columns { length } else { shape[1] };
    for (row, run) in elements.spare_capacity_mut()[..length].chunks_mut(run_length.max(1)).enumerate() {
        let position = (origin[0] + row) as u64 * array_columns as u64 + origin[1] as u64;
        // Mixing the seed puts the streams of related seeds far apart.
        fill(run, mix(seed), position);
    }
    // SAFETY: the runs cover the first `length` elements of the capacity, and `fill` writes the whole of each.
    unsafe { elements.set_len(length) };
    layout::shaped(shape, elements)
}

/// Word by word, the states of the generators of one stretch.
type States = [[u64; LANES]; 4];

#[inline(always)]
fn seed_stretch(stream: u64, stretch: u64) -> States {
    let mut state = stream.wrapping_add(stretch.wrapping_mul(4 * LANES as u64).wrapping_mul(INCREMENT));
    let mut words = [[0; LANES]; 4];
    for word in words.as_flattened_mut() {
        *word = callsheet_splitmix::next(&mut state);
    }
    words
}

fn step_plainly([a, b, c, d]: &mut States) -> [u64; LANES] {
    std::array::from_fn(|lane| {
        let (bits, shifted) = (a[lane].wrapping_add(d[lane]), b[lane] << 17);
        c[lane] ^= a[lane];
        d[lane] ^= b[lane];
        b[lane] ^= c[lane];
        a[lane] ^= d[lane];
        c[lane] ^= shifted;
        d[lane] = d[lane].rotate_left(45);
        bits
    })
}

fn fill<T: Element>(run: &mut [MaybeUninit<T>], stream: u64, position: u64) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return avx2::fill(simd, run, stream, position);
    }
    fill_by(step_plainly, run, stream, position);
}

#[inline(always)]
fn fill_by<T: Element>(
    step: impl Fn(&mut States) -> [u64; LANES],
    mut run: &mut [MaybeUninit<T>],
    stream: u64,
    mut position: u64,
) {
    while !run.is_empty() {
        let (mut states, skipped) = (seed_stretch(stream, position / STRETCH), (position % STRETCH) as usize);
        let (own, rest) = run.split_at_mut(run.len().min(STRETCH as usize - skipped));
        (run, position) = (rest, position + own.len() as u64);
        for _ in 0..skipped / LANES {
            step(&mut states);
        }
        let (head, own) = own.split_at_mut(own.len().min(skipped.next_multiple_of(LANES) - skipped));
        if !head.is_empty() {
            write(head, &step(&mut states)[skipped % LANES..]);
        }
        let (rows, tail) = own.as_chunks_mut::<LANES>();
        for row in rows {
            write(row, &step(&mut states));
        }
        write(tail, &step(&mut states));
    }
}

#[inline(always)]
fn write<T: Element>(elements: &mut [MaybeUninit<T>], bits: &[u64]) {
    for index in 0..elements.len() {
        elements[index].write(T::uniform_from(bits[index]));
    }
}

/// Left to itself, the compiler makes code that takes two to four times as long.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use pulp::x86::V3;
    use pulp::{cast, u64x4};

    use super::*;

    pub fn fill<T: Element>(simd: V3, run: &mut [MaybeUninit<T>], stream: u64, position: u64) {
        simd.vectorize(
            #[inline(always)]
            || {
                fill_by(
                    #[inline(always)]
                    |states| step(simd, states),
                    run,
                    stream,
                    position,
                )
            },
        );
    }

    #[inline(always)]
    fn step(simd: V3, states: &mut States) -> [u64; LANES] {
        let [a, b, c, d]: [[u64x4; 2]; 4] = cast(*states);
        let [low, high] = [half(simd, [a[0], b[0], c[0], d[0]]), half(simd, [a[1], b[1], c[1], d[1]])];
        *states = cast([low[0], high[0], low[1], high[1], low[2], high[2], low[3], high[3]]);
        cast([simd.wrapping_add_u64x4(a[0], d[0]), simd.wrapping_add_u64x4(a[1], d[1])])
    }

    #[inline(always)]
    fn half(simd: V3, [a, b, c, d]: [u64x4; 4]) -> [u64x4; 4] {
        let (c, d) = (simd.xor_u64x4(c, a), simd.xor_u64x4(d, b));
        let rotated = simd.or_u64x4(simd.shl_const_u64x4::<45>(d), simd.shr_const_u64x4::<19>(d));
        [simd.xor_u64x4(a, d), simd.xor_u64x4(b, c), simd.xor_u64x4(c, simd.shl_const_u64x4::<17>(b)), rotated]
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
        let (wide, narrow) = (whole::<f64>(42, [1, 3000]), whole::<f32>(42, [1, 3000]));
        for (position, bits) in [
            (0, 0x0fb6_a563_7edc_b952),
            (9, 0x4f5a_fc1c_e07e_15b2),
            (1023, 0x170f_a3b7_5ed2_df66),
            (2999, 0x359b_4e9b_1c54_539b),
        ] {
            assert_eq!(
                (wide[[0, position]], narrow[[0, position]]),
                (f64::uniform_from(bits), f32::uniform_from(bits))
            );
        }
    }

    #[test]
    fn an_element_depends_on_its_position_and_not_on_its_block() {
        let array = whole::<f64>(7, [29, 101]);
        for ((row, column), &element) in array.indexed_iter() {
            assert_eq!(block::<f64>(7, 101, [row, column], [1, 1]).unwrap()[[0, 0]], element);
        }
        assert_eq!(block::<f64>(7, 101, [2, 30], [25, 67]).unwrap(), array.slice(s![2..27, 30..97]));
        assert_eq!(block::<f64>(7, 101, [4, 0], [3, 101]).unwrap(), array.slice(s![4..7, ..]));
    }

    #[test]
    fn every_processor_gives_the_same_values() {
        let mut plain = [MaybeUninit::new(0.0); 2000];
        fill_by(step_plainly, &mut plain, mix(5), 0);
        // SAFETY: every element was initialised.
        assert_eq!(whole::<f64>(5, [1, 2000]).as_slice().unwrap(), unsafe { plain.assume_init_ref() });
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
