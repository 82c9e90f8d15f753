//! Sums, minima and maxima of blocks. Partial results are `f64` whatever the elements are.

use ndarray::{Array1, Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::Element;
use crate::grid::Pair;

/// Independent running results along a row; enough to hide the latency of an addition.
const LANES: usize = 16;
/// Rows folded in one pass over the running results, which then cost little beside reading the rows.
const ROWS_AT_ONCE: usize = 4;
/// Narrower rows are laid side by side, so that the rows of one pass lie in different pages and prefetch well.
const WIDTH_MIN: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fold {
    Sum,
    Min,
    Max,
}

/// The mean of each column, in one pass and with no temporary block.
///
/// Sums are kept in `f64`, and the result has the same bits on every processor. A block without rows gives NaN.
/// A view whose elements are not contiguous and in row order is copied first.
pub fn column_means<T: Element>(block: ArrayView2<T>) -> Array1<T> {
    let rows = block.nrows() as f64;
    partial(Fold::Sum, [true, false], block).iter().map(|sum| T::rounded_from(sum / rows)).collect()
}

/// Folds the chosen axes, of which there is at least one, down to length 1.
pub fn partial<T: Element>(fold: Fold, axes: Pair<bool>, block: ArrayView2<T>) -> Array2<f64> {
    match fold {
        Fold::Sum => fold_axes(block, axes, 0.0, |a, b| a + b),
        Fold::Min => fold_axes(block, axes, f64::INFINITY, lesser),
        Fold::Max => fold_axes(block, axes, f64::NEG_INFINITY, greater),
    }
}

/// Folds partial results of one shape into one, in order.
pub fn combine(fold: Fold, partials: &[&Array2<f64>]) -> Array2<f64> {
    let mut combined = partials[0].clone();
    for partial in &partials[1..] {
        match fold {
            Fold::Sum => combined += *partial,
            Fold::Min => combined.zip_mut_with(partial, |own, &other| *own = lesser(*own, other)),
            Fold::Max => combined.zip_mut_with(partial, |own, &other| *own = greater(*own, other)),
        }
    }
    combined
}

/// Unlike `f64::min`, it gives NaN if either is NaN.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b || a.is_nan() { a } else { b }
}

#[inline(always)]
fn greater(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

fn fold_axes<T: Element>(
    block: ArrayView2<T>,
    axes: Pair<bool>,
    identity: f64,
    fold: impl Fn(f64, f64) -> f64 + Copy,
) -> Array2<f64> {
    let mut folded = Array2::from_elem([0, 1].map(|axis| if axes[axis] { 1 } else { block.shape()[axis] }), identity);
    if block.is_empty() {
        return folded;
    }
    let block = block.as_standard_layout();
    let (elements, results) = block.as_slice().zip(folded.as_slice_mut()).expect("both are in row order");
    vectorised(
        #[inline(always)]
        || {
            if axes[0] {
                // The whole block folds like a single column.
                return fold_columns(elements, results, identity, fold);
            }
            for (result, row) in results.iter_mut().zip(elements.chunks_exact(block.ncols())) {
                *result = fold_row(row, identity, fold);
            }
        },
    );
    folded
}

/// Runs `kernel` compiled for AVX2 if this processor has it. That takes `#[inline(always)]` on the closure and on
/// what it calls. The compiler never reorders floating-point operations, so both versions give the same bits.
///
/// `pulp::Arch` would choose AVX-512, with which minima took 2.3 to 3 times as long.
#[inline(always)]
fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return simd.vectorize(kernel);
    }
    kernel()
}

#[inline(always)]
fn fold_columns<T: Element>(elements: &[T], results: &mut [f64], identity: f64, fold: impl Fn(f64, f64) -> f64 + Copy) {
    if results.len() >= WIDTH_MIN {
        return fold_rows_into(results, elements, fold);
    }
    let mut wide = vec![identity; WIDTH_MIN.next_multiple_of(results.len())];
    fold_rows_into(&mut wide, elements, fold);
    fold_rows_into(results, &wide, fold);
}

/// Reads `elements` as rows as long as `results`. The last may be shorter.
#[inline(always)]
fn fold_rows_into<T: Element>(results: &mut [f64], elements: &[T], fold: impl Fn(f64, f64) -> f64) {
    let width = results.len();
    let mut bands = elements.chunks_exact(ROWS_AT_ONCE * width);
    for band in &mut bands {
        let rows: [&[T]; ROWS_AT_ONCE] = std::array::from_fn(|row| &band[row * width..][..width]);
        for column in 0..width {
            results[column] = rows.iter().fold(results[column], |result, row| fold(result, row[column].into()));
        }
    }
    for row in bands.remainder().chunks(width) {
        for (result, &element) in results.iter_mut().zip(row) {
            *result = fold(*result, element.into());
        }
    }
}

#[inline(always)]
fn fold_row<T: Element>(row: &[T], identity: f64, fold: impl Fn(f64, f64) -> f64 + Copy) -> f64 {
    let (chunks, rest) = row.as_chunks::<LANES>();
    let result = rest.iter().fold(identity, |result, &element| fold(result, element.into()));
    if chunks.is_empty() {
        return result;
    }
    let mut lanes = [identity; LANES];
    for chunk in chunks {
        for (lane, &element) in lanes.iter_mut().zip(chunk) {
            *lane = fold(*lane, element.into());
        }
    }
    lanes.into_iter().fold(result, fold)
}

#[cfg(test)]
mod tests {
    use ndarray::{Axis, array, s};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn folds_agree_with_ndarray(rows in 0..40_usize, columns in 0..700_usize, salt: u8) {
            // Whole numbers add up exactly in any order.
            let element = |(row, column)| ((row * 131 + column * 31 + usize::from(salt)) % 199) as f64 - 99.0;
            let block = Array2::from_shape_fn((rows, columns), element);
            let plain = [
                (Fold::Sum, 0.0, std::ops::Add::add as fn(f64, f64) -> f64),
                (Fold::Min, f64::INFINITY, f64::min),
                (Fold::Max, f64::NEG_INFINITY, f64::max),
            ];
            for (fold, identity, step) in plain {
                let along = |axis| block.fold_axis(Axis(axis), identity, |&a, &b| step(a, b)).insert_axis(Axis(axis));
                prop_assert_eq!(partial(fold, [true, false], block.view()), along(0));
                prop_assert_eq!(partial(fold, [false, true], block.view()), along(1));
                let overall = block.iter().copied().fold(identity, step);
                prop_assert_eq!(partial(fold, [true, true], block.view()), array![[overall]]);
            }
        }
    }

    #[test]
    fn a_nan_anywhere_makes_the_extreme_nan() {
        for (fold, place) in [Fold::Min, Fold::Max].into_iter().flat_map(|fold| (0..5 * 70).map(move |n| (fold, n))) {
            let block = Array2::from_shape_fn((5, 70), |(r, c)| if r * 70 + c == place { f32::NAN } else { 1.0 });
            for axes in [[true, false], [false, true], [true, true]] {
                let folded = partial(fold, axes, block.view());
                assert_eq!(folded.iter().filter(|result| result.is_nan()).count(), 1, "{fold:?} {place} {axes:?}");
            }
        }
        let (first, second) = (array![[f64::NAN, 1.0]], array![[1.0, f64::NAN]]);
        for fold in [Fold::Min, Fold::Max] {
            assert!(combine(fold, &[&first, &second]).iter().all(|result| result.is_nan()));
        }
    }

    #[test]
    fn small_terms_survive_beside_a_large_f32() {
        let column = Array2::from_shape_fn((1_001, 1), |(row, _)| if row == 0 { 1e9_f32 } else { 1.0 });
        assert_eq!(partial(Fold::Sum, [true, false], column.view()), array![[1e9 + 1_000.0]]);
    }

    #[test]
    fn column_means_take_any_view() {
        let block = array![[1.0_f64, 2.0, 3.0], [3.0, 6.0, 9.0]];
        assert_eq!(column_means(block.view()), array![2.0, 4.0, 6.0]);
        assert_eq!(column_means(block.t()), array![2.0, 6.0]);
        assert_eq!(column_means(block.slice(s![.., ..;-2])), array![6.0, 2.0]);
        assert_eq!(column_means(block.slice(s![..0, ..])).mapv(f64::is_nan), array![true, true, true]);
    }
}
