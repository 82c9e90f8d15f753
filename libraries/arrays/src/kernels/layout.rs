//! Allocates, cuts, joins and turns blocks.

use std::ops::Range;

use callsheet::{Error, Result};
use ndarray::{Array2, ArrayView2, Axis, s};

use crate::grid::{Pair, Shape};
use crate::{Element, invalid};

/// A transpose works on squares of this side, so that it uses a cache line fully before the line is evicted.
const TILE: usize = 64;

/// Room for an array. A request that the system refuses is an error, where `with_capacity` would end the process.
pub fn reserve<T>(shape: Pair) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(shape[0].saturating_mul(shape[1])).map_err(|_| {
        invalid(format!("an array of shape {} does not fit in one process; work on smaller parts", Shape(shape)))
    })?;
    Ok(elements)
}

pub fn shaped<T>(shape: Pair, elements: Vec<T>) -> Result<Array2<T>> {
    Array2::from_shape_vec(shape, elements).map_err(Error::other)
}

pub fn in_row_order<T: Element>(block: Array2<T>) -> Array2<T> {
    if block.is_standard_layout() { block } else { transpose(block.t()) }
}

pub fn cut<T: Element>(block: ArrayView2<T>, [rows, columns]: Pair<Range<usize>>) -> Result<Array2<T>> {
    join(&[block.slice(s![rows, columns])], 1)
}

/// Joins pieces that are listed row by row, `across` to a row.
pub fn join<T: Element>(pieces: &[ArrayView2<T>], across: usize) -> Result<Array2<T>> {
    let rows = pieces.iter().step_by(across).map(|piece| piece.nrows()).sum();
    let shape = [rows, pieces[..across].iter().map(|piece| piece.ncols()).sum()];
    let mut elements = reserve(shape)?;
    for band in pieces.chunks(across) {
        if let [piece] = band
            && let Some(whole) = piece.as_slice()
        {
            elements.extend_from_slice(whole);
            continue;
        }
        for row in (0..band[0].nrows()).flat_map(|row| band.iter().map(move |piece| piece.row(row))) {
            match row.as_slice() {
                Some(row) => elements.extend_from_slice(row),
                None => elements.extend(row),
            }
        }
    }
    shaped(shape, elements)
}

pub fn transpose<T: Element>(block: ArrayView2<T>) -> Array2<T> {
    let mut turned = Array2::zeros((block.ncols(), block.nrows()));
    for (band, mut target) in block.t().axis_chunks_iter(Axis(0), TILE).zip(turned.axis_chunks_iter_mut(Axis(0), TILE))
    {
        for (tile, mut target) in band.axis_chunks_iter(Axis(1), TILE).zip(target.axis_chunks_iter_mut(Axis(1), TILE)) {
            target.assign(&tile);
        }
    }
    turned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(rows: usize, columns: usize) -> Array2<f64> {
        Array2::from_shape_fn((rows, columns), |(row, column)| (row * columns + column) as f64)
    }

    #[test]
    fn joining_undoes_cutting_in_any_layout() {
        for array in [numbered(5, 7), numbered(7, 5).reversed_axes()] {
            let spans = [[0..2, 0..3], [0..2, 3..7], [2..5, 0..3], [2..5, 3..7]];
            let pieces = spans.map(|spans| cut(array.view(), spans).unwrap());
            assert_eq!(join(&pieces.each_ref().map(|piece| piece.view()), 2).unwrap(), array);
        }
    }

    #[test]
    fn a_transpose_is_in_row_order() {
        for (rows, columns) in [(137, 70), (1, 5), (0, 4), (4, 0)] {
            let array = numbered(rows, columns);
            for turned in [transpose(array.view()), in_row_order(array.clone().reversed_axes())] {
                assert_eq!(turned, array.t());
                assert!(turned.is_standard_layout());
            }
        }
    }

    #[test]
    fn an_impossible_allocation_is_an_error() {
        assert!(reserve::<f64>([1 << 31, 1 << 31]).unwrap_err().to_string().contains("does not fit in one process"));
    }
}
