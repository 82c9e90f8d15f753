//! Folds a panel of rows into a triangle by Householder reflections, and unfolds it again.
//!
//! A reflection touches one row of the triangle and the whole panel. A general QR routine knows neither that the
//! triangle is mostly zeros nor that the panel fits the cache, and takes half as long again.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use pulp::{Arch, Simd, WithSimd};

use crate::panel::Panel;
use crate::triangular::{is_safe_square, norm};

/// Reflections are applied four at a time to three columns: twelve sums, which fit the registers of AVX2.
const GROUP: usize = 4;

/// Turns `triangle`, which is square and in row order, into the R of itself stacked on the panel. The panel is left
/// holding the reflections' vectors, and their weights are returned.
pub fn fold(triangle: &mut [f64], panel: &mut Panel) -> Vec<f64> {
    struct Fold<'a>(&'a mut [f64], &'a mut Panel);
    impl WithSimd for Fold<'_> {
        type Output = Vec<f64>;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Vec<f64> {
            fold_with(simd, self.0, self.1)
        }
    }
    Arch::new().dispatch(Fold(triangle, panel))
}

/// Multiplies `top` stacked on `bottom` by the Q of a [`fold`]. `is_triangular` promises that `top` is upper
/// triangular and `bottom` zero, which halves the work; `top` then stays triangular.
pub fn unfold(vectors: &Panel, weights: &[f64], top: &mut [f64], bottom: &mut Panel, is_triangular: bool) {
    struct Unfold<'a>(&'a Panel, &'a [f64], &'a mut [f64], &'a mut Panel, bool);
    impl WithSimd for Unfold<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            unfold_with(simd, self.0, self.1, self.2, self.3, self.4);
        }
    }
    Arch::new().dispatch(Unfold(vectors, weights, top, bottom, is_triangular));
}

/// The columns of a panel, in vectors.
#[derive(Clone, Copy)]
struct Layout {
    stride: usize,
    length: usize,
}

impl Layout {
    #[inline(always)]
    fn of<S: Simd>(panel: &Panel) -> Self {
        let lanes = size_of::<S::f64s>() / size_of::<f64>();
        Self { stride: panel.stride / lanes, length: panel.padded_height() / lanes }
    }

    #[inline(always)]
    fn columns<T, const N: usize>(self, vectors: &[T]) -> [&[T]; N] {
        let mut columns = [&vectors[..0]; N];
        for index in 0..N {
            columns[index] = &vectors[index * self.stride..][..self.length];
        }
        columns
    }
}

#[inline(always)]
fn fold_with<S: Simd>(simd: S, triangle: &mut [f64], panel: &mut Panel) -> Vec<f64> {
    let (layout, width) = (Layout::of::<S>(panel), panel.width);
    let values: &mut [S::f64s] = bytemuck::cast_slice_mut(panel.values_mut());
    let mut weights = vec![0.0; width];
    for first in (0..width).step_by(GROUP) {
        let end = width.min(first + GROUP);
        for index in first..end {
            let (own, later) = values[index * layout.stride..end * layout.stride].split_at_mut(layout.stride);
            let diagonal = index * width + index;
            weights[index] = make_reflection(simd, &mut triangle[diagonal], &mut own[..layout.length]);
            let single = Group::<S, 1>::new(simd, layout, own, &weights[index..], false);
            single.apply(&mut triangle[diagonal + 1..], width, later, layout.stride);
        }
        if end < width {
            let (own, later) = values[first * layout.stride..].split_at_mut(GROUP * layout.stride);
            let group = Group::<S, GROUP>::new(simd, layout, own, &weights[first..], false);
            group.apply(&mut triangle[first * width + end..], width, later, layout.stride);
        }
    }
    weights
}

#[inline(always)]
fn unfold_with<S: Simd>(
    simd: S,
    vectors: &Panel,
    weights: &[f64],
    top: &mut [f64],
    bottom: &mut Panel,
    is_triangular: bool,
) {
    let (layout, stride, width) = (Layout::of::<S>(vectors), Layout::of::<S>(bottom).stride, bottom.width);
    let vectors: &[S::f64s] = bytemuck::cast_slice(vectors.values());
    let bottom: &mut [S::f64s] = bytemuck::cast_slice_mut(bottom.values_mut());
    let mut end = weights.len();
    while end > 0 {
        let first = if end.is_multiple_of(GROUP) { end - GROUP } else { end - 1 };
        let skipped = if is_triangular { first } else { 0 };
        let (own, weights) = (&vectors[first * layout.stride..], &weights[first..end]);
        let (top, bottom) = (&mut top[first * width + skipped..], &mut bottom[skipped * stride..]);
        if weights.len() == GROUP {
            Group::<S, GROUP>::new(simd, layout, own, weights, true).apply(top, width, bottom, stride);
        } else {
            Group::<S, 1>::new(simd, layout, own, weights, true).apply(top, width, bottom, stride);
        }
        end = first;
    }
}

/// Moves a column's length into `head`, leaves the reflection's vector in its place, and returns the weight.
#[inline(always)]
fn make_reflection<S: Simd>(simd: S, head: &mut f64, column: &mut [S::f64s]) -> f64 {
    let (fours, rest) = column.as_chunks::<4>();
    let mut sums = [simd.splat_f64s(0.0); 4];
    for four in fours {
        for strand in 0..4 {
            sums[strand] = simd.mul_add_e_f64s(four[strand], four[strand], sums[strand]);
        }
    }
    for &value in rest {
        sums[0] = simd.mul_add_e_f64s(value, value, sums[0]);
    }
    let square = simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3])));
    let column: &mut [f64] = bytemuck::cast_slice_mut(column);
    reflect_onto(head, if is_safe_square(square) { square.sqrt() } else { norm(column) }, column)
}

/// The same, for a column whose length is known.
#[inline(always)]
pub fn reflect_onto(head: &mut f64, length: f64, column: &mut [f64]) -> f64 {
    if length < f64::MIN_POSITIVE {
        return 0.0;
    }
    let image = -head.hypot(length).copysign(*head);
    let (weight, scale) = ((image - *head) / image, 1.0 / (*head - image));
    for value in column {
        *value *= scale;
    }
    *head = image;
    weight
}

/// `N` reflections in a row.
struct Group<'a, S: Simd, const N: usize> {
    simd: S,
    length: usize,
    vectors: [&'a [S::f64s]; N],
    /// Takes a column's products with the vectors to the amount of each vector that the column loses.
    mixing: [[f64; N]; N],
}

impl<'a, S: Simd, const N: usize> Group<'a, S, N> {
    #[inline(always)]
    fn new(simd: S, layout: Layout, vectors: &'a [S::f64s], weights: &[f64], is_reversed: bool) -> Self {
        let mut group = Self { simd, length: layout.length, vectors: layout.columns(vectors), mixing: [[0.0; N]; N] };
        let overlaps = if N > 1 { group.products::<3>(layout.columns(vectors)) } else { [[0.0; N]; 3] };
        let mut mixing = [[0.0; N]; N];
        for later in 0..N {
            mixing[later][later] = weights[later];
            for earlier in 0..later {
                for source in 0..=earlier {
                    mixing[later][source] -= weights[later] * overlaps[earlier][later] * mixing[earlier][source];
                }
            }
        }
        for source in 0..N {
            for target in 0..N {
                group.mixing[source][target] =
                    if is_reversed { mixing[source][target] } else { mixing[target][source] };
            }
        }
        group
    }

    /// Reflects each of `columns`, whose `N` elements above the panel are in rows of `top` that lie `width` apart.
    #[inline(always)]
    fn apply(&self, top: &mut [f64], width: usize, columns: &mut [S::f64s], stride: usize) {
        for (index, three) in columns.chunks_mut(3 * stride).enumerate() {
            let top = &mut top[3 * index..];
            if three.len() == 3 * stride {
                self.apply_to::<3>(top, width, three, stride);
            } else if three.len() == 2 * stride {
                self.apply_to::<2>(top, width, three, stride);
            } else {
                self.apply_to::<1>(top, width, three, stride);
            }
        }
    }

    #[inline(always)]
    fn apply_to<const C: usize>(&self, top: &mut [f64], width: usize, columns: &mut [S::f64s], stride: usize) {
        let (simd, length) = (self.simd, self.length);
        let products = self.products::<C>(Layout { stride, length }.columns(columns));
        let mut losses = [[simd.splat_f64s(0.0); N]; C];
        for column in 0..C {
            let mut amounts = [0.0; N];
            for source in 0..N {
                let product = products[column][source] + top[source * width + column];
                for target in 0..N {
                    amounts[target] += self.mixing[source][target] * product;
                }
            }
            for target in 0..N {
                top[target * width + column] -= amounts[target];
                losses[column][target] = simd.splat_f64s(-amounts[target]);
            }
        }
        assert!(length <= stride && columns.len() == C * stride);
        for row in 0..length {
            let mut values = [simd.splat_f64s(0.0); C];
            for column in 0..C {
                // SAFETY: `row < length <= stride`, and there are `C` strides, as asserted above.
                values[column] = unsafe { *columns.get_unchecked(column * stride + row) };
            }
            for index in 0..N {
                // SAFETY: `Layout::columns` cut each vector to `length`.
                let vector = unsafe { *self.vectors[index].get_unchecked(row) };
                for column in 0..C {
                    values[column] = simd.mul_add_e_f64s(losses[column][index], vector, values[column]);
                }
            }
            for column in 0..C {
                // SAFETY: as for the reading.
                unsafe { *columns.get_unchecked_mut(column * stride + row) = values[column] };
            }
        }
    }

    #[inline(always)]
    fn products<const C: usize>(&self, mut columns: [&[S::f64s]; C]) -> [[f64; N]; C] {
        let (simd, mut vectors) = (self.simd, self.vectors);
        for column in &mut columns {
            *column = &column[..self.length];
        }
        for vector in &mut vectors {
            *vector = &vector[..self.length];
        }
        let mut sums = [[simd.splat_f64s(0.0); N]; C];
        for row in 0..self.length {
            for index in 0..N {
                for column in 0..C {
                    sums[column][index] =
                        simd.mul_add_e_f64s(vectors[index][row], columns[column][row], sums[column][index]);
                }
            }
        }
        let mut products = [[0.0; N]; C];
        for column in 0..C {
            for index in 0..N {
                products[column][index] = simd.reduce_sum_f64s(sums[column][index]);
            }
        }
        products
    }
}
