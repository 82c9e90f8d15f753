//! Finds for each row the lowest of many linear scores.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use std::ops::Range;

use ndarray::{Array1, Array2};
use pulp::{Arch, Simd, WithSimd};

use crate::prefetch;
use crate::rows::{Rows, add_scaled};

/// The dense rows that meet a tile of slopes while it is in the first cache.
const CHUNK_ROWS: usize = 96;

/// Scores of the form `row · slopes + constants`.
pub struct Ranking {
    /// In row order, with a column for each score.
    pub slopes: Array2<f64>,
    pub constants: Array1<f64>,
}

impl Ranking {
    /// Calls `found` with each row's index and the first position of its lowest score, while the row is in the cache.
    /// `found` must be `#[inline(always)]` to get vector instructions.
    #[inline(always)]
    pub fn for_each_lowest(&self, rows: Rows<'_>, found: impl FnMut(usize, usize)) {
        struct Rank<'a, 'b, F>(&'a Ranking, Rows<'b>, F);
        impl<F: FnMut(usize, usize)> WithSimd for Rank<'_, '_, F> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                let Self(ranking, rows, mut found) = self;
                match rows {
                    _ if ranking.constants.len() == 1 => {
                        for index in 0..rows.height() {
                            found(index, 0);
                        }
                    }
                    Rows::Sparse(_) => ranking.of_sparse(rows, found),
                    Rows::Dense(_) if S::REGISTER_COUNT >= 32 => ranking.of_dense::<S, 8>(simd, rows, found),
                    Rows::Dense(_) => ranking.of_dense::<S, 6>(simd, rows, found),
                }
            }
        }
        Arch::new().dispatch(Rank(self, rows, found));
    }

    #[inline(always)]
    fn of_sparse(&self, rows: Rows<'_>, mut found: impl FnMut(usize, usize)) {
        let (slopes, constants) = (Rows::Dense(self.slopes.view()), self.constants.to_vec());
        let mut scores = constants.clone();
        for index in 0..rows.height() {
            scores.copy_from_slice(&constants);
            rows.row(index).for_each(|column, value| add_scaled(&mut scores, value, slopes.row(column).values));
            let lowest = (0..scores.len()).fold(0, |best, next| if scores[next] < scores[best] { next } else { best });
            found(index, lowest);
        }
    }

    /// A general matrix product would first copy the rows, waiting for memory, and then write out every score.
    #[inline(always)]
    fn of_dense<S: Simd, const R: usize>(&self, simd: S, rows: Rows<'_>, mut found: impl FnMut(usize, usize)) {
        let (tiles, unbeaten) = (self.tiles::<S>(), simd.splat_f64s(f64::INFINITY));
        for first in (0..rows.height()).step_by(CHUNK_ROWS) {
            let span = first..rows.height().min(first + CHUNK_ROWS);
            let mut leaders = [Leaders::<S> { scores: unbeaten, positions: simd.splat_f64s(0.0) }; CHUNK_ROWS];
            let mut ahead = rows.row(span.end - 1).values.as_ptr_range().end;
            let pace = (R * size_of::<f64>()).div_ceil(tiles.len());
            for tile in &tiles {
                for (start, leaders) in span.clone().step_by(R).zip(leaders.as_chunks_mut::<R>().0) {
                    tile.challenge(simd, group(rows, start..span.end), leaders, &mut ahead, pace);
                }
            }
            for (index, Leaders { scores, positions }) in span.zip(leaders) {
                let is_lowest = simd.equal_f64s(scores, simd.splat_f64s(simd.reduce_min_f64s(scores)));
                found(index, simd.reduce_min_f64s(simd.select_f64s(is_lowest, positions, unbeaten)) as usize);
            }
        }
    }

    fn tiles<S: Simd>(&self) -> Vec<Tile<S>> {
        let count = self.constants.len();
        let tile = |first: usize| {
            let pair = |padding: f64, at: &dyn Fn(usize) -> f64| {
                let mut pair: [S::f64s; 2] = bytemuck::Zeroable::zeroed();
                for (lane, position) in bytemuck::cast_slice_mut(&mut pair).iter_mut().zip(first..) {
                    *lane = if position < count { at(position) } else { padding };
                }
                pair
            };
            Tile {
                slopes: self.slopes.rows().into_iter().map(|slopes| pair(0.0, &|position| slopes[position])).collect(),
                constants: pair(f64::INFINITY, &|position| self.constants[position]),
                positions: pair(0.0, &|position| position as f64),
            }
        };
        (0..count).step_by(2 * S::F64_LANES).map(tile).collect()
    }
}

/// The first rows of a span. If there are too few, the last is repeated.
#[inline(always)]
fn group<const R: usize>(rows: Rows<'_>, span: Range<usize>) -> [&[f64]; R] {
    let mut group = [&[][..]; R];
    for offset in 0..R {
        group[offset] = rows.row((span.start + offset).min(span.end - 1)).values;
    }
    group
}

/// Each lane's lowest score so far for one row.
#[derive(Clone, Copy)]
struct Leaders<S: Simd> {
    scores: S::f64s,
    positions: S::f64s,
}

/// Two vectors of scores.
struct Tile<S: Simd> {
    slopes: Vec<[S::f64s; 2]>,
    constants: [S::f64s; 2],
    positions: [S::f64s; 2],
}

impl<S: Simd> Tile<S> {
    /// Scores some rows, and meanwhile fetches later ones at `pace` bytes for each column.
    #[inline(always)]
    fn challenge<const R: usize>(
        &self,
        simd: S,
        mut rows: [&[f64]; R],
        leaders: &mut [Leaders<S>; R],
        ahead: &mut *const f64,
        pace: usize,
    ) {
        let width = self.slopes.len();
        for row in &mut rows {
            *row = &row[..width];
        }
        let mut scores = [self.constants; R];
        for column in 0..width {
            prefetch(*ahead);
            *ahead = ahead.wrapping_byte_add(pace);
            let slopes = self.slopes[column];
            for row in 0..R {
                let value = simd.splat_f64s(rows[row][column]);
                for half in 0..2 {
                    scores[row][half] = simd.mul_add_e_f64s(value, slopes[half], scores[row][half]);
                }
            }
        }
        for row in 0..R {
            for half in 0..2 {
                let (own, is_lower) = (leaders[row], simd.less_than_f64s(scores[row][half], leaders[row].scores));
                leaders[row].scores = simd.select_f64s(is_lower, scores[row][half], own.scores);
                leaders[row].positions = simd.select_f64s(is_lower, self.positions[half], own.positions);
            }
        }
    }
}
