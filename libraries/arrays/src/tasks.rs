//! The kernels as tasks. A task cannot be generic, so each exists once for `f32` and once for `f64`.
//!
//! Any program that links the same `version` may run them: change it with a task's parameters or results.

use std::ops::Range;

use callsheet::{Call, Error, Parts, Result, Task};
use ndarray::{Array2, ArrayView2};

use crate::grid::{Pair, Shape};
use crate::invalid;
use crate::kernels::arithmetic::{self, Operator, Side};
use crate::kernels::layout;
use crate::kernels::reduce::{self, Fold};

/// One block, stored or yet to be computed.
pub type Block<T> = Call<Array2<T>>;

/// A block in pieces, row by row.
pub type Pieces<T> = Call<Parts<Array2<T>>>;

/// Where a block is cut, along each axis.
pub type Spans = Pair<Vec<Range<usize>>>;

/// Binds the tasks for one element type, so that generic code can reach them.
pub struct Tasks<T> {
    pub(crate) fail: fn(&Error) -> Block<T>,
    pub(crate) random: fn(u64, usize, Pair, Pair) -> Block<T>,
    pub(crate) check_shape: fn(Block<T>, Pair, Pair) -> Block<T>,
    pub(crate) arithmetic: fn(Operator, Operand<T>, Operand<T>) -> Block<T>,
    pub(crate) transpose: fn(Block<T>) -> Block<T>,
    pub(crate) cut: fn(Block<T>, Pair<Range<usize>>) -> Block<T>,
    pub(crate) split: fn(Block<T>, Spans) -> Pieces<T>,
    pub(crate) join: fn(Vec<Block<T>>, usize) -> Block<T>,
    pub(crate) reduce: fn(Fold, Pair<bool>, Block<T>) -> Block<f64>,
    pub(crate) finish_axis: fn(Block<f64>, f64) -> Block<T>,
    pub(crate) finish_total: fn(Block<T>) -> Call<T>,
}

pub(crate) enum Operand<T> {
    /// A block of the result's shape that the same task computes, so that the result can take its memory.
    Spare(Block<T>),
    Kept(Block<T>),
    Scalar(T),
}

#[callsheet::task(version = "1")]
pub fn combine(fold: Fold, partials: Vec<&Array2<f64>>) -> Array2<f64> {
    reduce::combine(fold, &partials)
}

macro_rules! tasks {
    ($module:ident, $element:ty) => {
        pub mod $module {
            use super::*;
            use crate::element::Sealed;

            pub const TASKS: Tasks<$element> = Tasks {
                fail: |error| fail.bind(error),
                random: |seed, array_columns, origin, shape| random.bind((seed, array_columns, origin, shape)),
                check_shape: |block, position, shape| check_shape.bind((block, position, shape)),
                arithmetic: bind_arithmetic,
                transpose: |block| transpose.bind(block),
                cut: |block, spans| cut.bind((block, spans)),
                split: |block, spans| split.bind((block, spans)),
                join: |pieces, across| join.bind((pieces, across)),
                reduce: |fold, axes, block| reduce_block.bind((fold, axes, block)),
                finish_axis: |folded, divisor| finish_axis.bind((folded, divisor)),
                finish_total: |block| finish_total.bind(block),
            };

            fn bind_arithmetic(
                operator: Operator,
                left: Operand<$element>,
                right: Operand<$element>,
            ) -> Block<$element> {
                let block = |operand| match operand {
                    Operand::Spare(block) | Operand::Kept(block) => block,
                    Operand::Scalar(value) => scalar.bind(value),
                };
                match (left, right) {
                    (Operand::Spare(own), other) => apply_in_place.bind((operator, Side::Left, own, block(other))),
                    (other, Operand::Spare(own)) => apply_in_place.bind((operator, Side::Right, own, block(other))),
                    (left, right) => apply.bind((operator, block(left), block(right))),
                }
            }

            /// Carries an error that was found in the client to a future.
            #[callsheet::task(version = "1")]
            fn fail(error: Error) -> Result<Array2<$element>> {
                Err(error)
            }

            #[callsheet::task(version = "1")]
            fn random(seed: u64, array_columns: usize, origin: Pair, shape: Pair) -> Result<Array2<$element>> {
                crate::kernels::random::block(seed, array_columns, origin, shape)
            }

            #[callsheet::task(version = "1")]
            fn check_shape(block: Array2<$element>, position: Pair, shape: Pair) -> Result<Array2<$element>> {
                if block.shape() != shape {
                    return Err(wrong_shape(block.dim().into(), position, shape));
                }
                Ok(layout::in_row_order(block))
            }

            #[callsheet::task(version = "1")]
            fn scalar(value: $element) -> Array2<$element> {
                Array2::from_elem((1, 1), value)
            }

            #[callsheet::task(version = "1")]
            fn apply(operator: Operator, left: ArrayView2<$element>, right: ArrayView2<$element>) -> Array2<$element> {
                arithmetic::apply(operator, left, right)
            }

            #[callsheet::task(version = "1")]
            fn apply_in_place(
                operator: Operator,
                side: Side,
                mut block: Array2<$element>,
                other: ArrayView2<$element>,
            ) -> Array2<$element> {
                arithmetic::apply_in_place(operator, side, &mut block, other);
                block
            }

            #[callsheet::task(version = "1")]
            fn transpose(block: ArrayView2<$element>) -> Array2<$element> {
                layout::transpose(block)
            }

            #[callsheet::task(version = "1")]
            fn cut(block: ArrayView2<$element>, spans: Pair<Range<usize>>) -> Result<Array2<$element>> {
                layout::cut(block, spans)
            }

            #[callsheet::task(version = "1")]
            fn split(block: ArrayView2<$element>, spans: Spans) -> Result<Parts<Array2<$element>>> {
                let [rows, columns] = &spans;
                let pieces = rows.iter().flat_map(|rows| columns.iter().map(|columns| [rows.clone(), columns.clone()]));
                pieces.map(|spans| layout::cut(block, spans)).collect()
            }

            #[callsheet::task(version = "1")]
            fn join(pieces: Vec<&Array2<$element>>, across: usize) -> Result<Array2<$element>> {
                layout::join(&pieces.iter().map(|piece| piece.view()).collect::<Vec<_>>(), across)
            }

            #[callsheet::task(version = "1")]
            fn reduce_block(fold: Fold, axes: Pair<bool>, block: ArrayView2<$element>) -> Array2<f64> {
                reduce::partial(fold, axes, block)
            }

            #[callsheet::task(version = "1")]
            fn finish_axis(folded: ArrayView2<f64>, divisor: f64) -> Array2<$element> {
                folded.mapv(|result| <$element>::rounded_from(result / divisor))
            }

            #[callsheet::task(version = "1")]
            fn finish_total(block: ArrayView2<$element>) -> $element {
                block[[0, 0]]
            }
        }
    };
}
tasks!(for_f32, f32);
tasks!(for_f64, f64);

fn wrong_shape(found: Pair, position: Pair, expected: Pair) -> Error {
    invalid(format!(
        "the task given to `map_blocks` returned shape {} for block {}, which has shape {}; \
         keep each block's shape, or take the results with `wait` or `futures` instead of `into_array`",
        Shape(found),
        Shape(position),
        Shape(expected)
    ))
}
