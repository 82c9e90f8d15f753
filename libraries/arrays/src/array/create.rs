//! Makes arrays from nothing, or from local ones.

use std::hash::{BuildHasher, RandomState};

use callsheet::{Client, Result};
use ndarray::ArrayRef2;

use crate::graph::Lazy;
use crate::grid::{Grid, all_positions};
use crate::kernels::layout;
use crate::{BlockArray, Element};

/// The methods that make a [`BlockArray`]. Only [`Client`] has them.
///
/// Shapes are `(rows, columns)`. A block shape need not divide the shape, and may exceed it. The array's tasks, and
/// those of arrays made from it, take this client's options.
pub trait CreateArrays: Sealed {
    /// A lazy array of `f64`, uniform in `[0, 1)`, with a fresh seed. It has the same values each time it is computed.
    fn random(&self, shape: (usize, usize), block_shape: (usize, usize)) -> BlockArray<f64> {
        self.random_seeded(shape, block_shape, RandomState::new().hash_one(shape))
    }

    /// A lazy array, uniform in `[0, 1)`. An element depends only on the seed and its index in row order: not on the
    /// block shape, the cluster or the processor. The values are not fit for secrets.
    fn random_seeded<T: Element>(&self, shape: (usize, usize), block_shape: (usize, usize), seed: u64)
    -> BlockArray<T>;

    /// Copies an array or a view to the workers. A block that is lost is [sent again](Client::scatter_retained).
    #[allow(clippy::wrong_self_convention, reason = "it converts its argument, and mirrors `to_local`")]
    fn from_local<T: Element>(&self, array: &ArrayRef2<T>, block_shape: (usize, usize)) -> BlockArray<T>;
}

pub trait Sealed {}

impl Sealed for Client {}

impl CreateArrays for Client {
    fn random_seeded<T: Element>(
        &self,
        shape: (usize, usize),
        block_shape: (usize, usize),
        seed: u64,
    ) -> BlockArray<T> {
        BlockArray::new(self, || {
            let grid = Grid::new(shape.into(), block_shape.into())?;
            let origin = move |block| grid.spans(block).map(|span| span.start);
            let call = move |block| (T::TASKS.random)(seed, shape.1, origin(block), grid.shape_of(block));
            Ok((grid, Lazy::source(grid.counts(), call)))
        })
    }

    fn from_local<T: Element>(&self, array: &ArrayRef2<T>, block_shape: (usize, usize)) -> BlockArray<T> {
        BlockArray::new(self, || {
            let grid = Grid::new(array.dim().into(), block_shape.into())?;
            let scatter = |block| Ok(self.scatter_retained(layout::cut(array.view(), grid.spans(block))?));
            let futures = all_positions(grid.counts()).map(scatter).collect::<Result<_>>()?;
            Ok((grid, Lazy::submitted(grid.counts(), futures)))
        })
    }
}
