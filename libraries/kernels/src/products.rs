//! The products of a panel's columns with each other.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};

use crate::algebra::add_products;
use crate::panel::Panel;

/// Up to here a panel stays in the second cache, and a general product loses more than it gains: it copies the panel,
/// and its large tiles reach far across the diagonal.
const NARROW_MAX: usize = 192;
/// The columns that pass by those held in the first cache, at a time.
const PASSING: usize = 4;

/// Adds them to the upper triangle of `sums`, which is in row order.
pub fn add_panel_products(sums: &mut Array2<f64>, panel: &Panel) {
    struct Add<'a>(&'a mut [f64], &'a Panel);
    impl WithSimd for Add<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            if S::REGISTER_COUNT >= 32 {
                add_tiles::<S, 6>(simd, self.0, self.1);
            } else {
                add_tiles::<S, 3>(simd, self.0, self.1);
            }
        }
    }
    if panel.width > NARROW_MAX {
        return add_products(sums.view_mut(), panel.view());
    }
    Arch::new().dispatch(Add(sums.as_slice_mut().expect("it is in row order"), panel));
}

/// `N` columns from `first` on. Past the panel's edge, its last is repeated.
#[inline(always)]
fn columns<S: Simd, const N: usize>(panel: &Panel, first: usize, length: usize) -> [&[S::f64s]; N] {
    let vectors: &[S::f64s] = bytemuck::cast_slice(panel.values());
    let mut columns = [&vectors[..0]; N];
    for offset in 0..N {
        columns[offset] = &vectors[(first + offset).min(panel.width - 1) * panel.stride / S::F64_LANES..][..length];
    }
    columns
}

#[inline(always)]
fn add_tiles<S: Simd, const HELD: usize>(simd: S, sums: &mut [f64], panel: &Panel) {
    let (width, length) = (panel.width, panel.padded_height() / S::F64_LANES);
    for right in (0..width).step_by(HELD) {
        let held = columns::<S, HELD>(panel, right, length);
        for left in (0..width.min(right + HELD)).step_by(PASSING) {
            let passing = columns::<S, PASSING>(panel, left, length);
            let mut tile = [[simd.splat_f64s(0.0); HELD]; PASSING];
            for row in 0..length {
                for down in 0..PASSING {
                    for across in 0..HELD {
                        // SAFETY: `columns` cut each to `length`.
                        let (a, b) = unsafe { (*passing[down].get_unchecked(row), *held[across].get_unchecked(row)) };
                        tile[down][across] = simd.mul_add_e_f64s(a, b, tile[down][across]);
                    }
                }
            }
            let mut products = [[0.0; HELD]; PASSING];
            for down in 0..PASSING {
                for across in 0..HELD {
                    products[down][across] = simd.reduce_sum_f64s(tile[down][across]);
                }
            }
            for (row, products) in (left..width).zip(products) {
                for (column, product) in (right..width).zip(products).filter(|&(column, _)| column >= row) {
                    sums[row * width + column] += product;
                }
            }
        }
    }
}
