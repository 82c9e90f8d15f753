//! The array that users hold. This module starts and fetches its blocks; the ones below add the operations.

mod arithmetic;
mod create;
mod map;
mod rearrange;
mod reduce;

use std::fmt;

use callsheet::{Client, Remote, Result};
pub use create::CreateArrays;
pub use map::BlockResults;
use ndarray::{Array2, s};

use crate::Element;
use crate::graph::Lazy;
use crate::grid::{Grid, Pair, all_positions};
use crate::kernels::layout;

/// A longer chain of steps is submitted as it stands. This keeps within the 512 calls that can nest, and bounds the
/// recursion over a graph.
const DEPTH_MAX: usize = 256;
/// `to_local` fetches about this much at once, and holds no more than that beside its result.
const FETCH_BYTES: usize = 64 << 20;

/// A two-dimensional array, cut into blocks that are computed and kept on the workers.
///
/// Operations are lazy, and a chain of per-block steps runs as one task per block. Work starts with
/// [`persist`](Self::persist), [`submit`](Self::submit), [`futures`](Self::futures), [`to_local`](Self::to_local) or
/// a reduction to one number; a lazy array is computed again for each of these. Cloning copies no elements.
///
/// An operation on unfit shapes gives an array that carries the error, which comes out wherever a result is awaited.
///
/// `+`, `-`, `*` and `/` work element by element, between arrays or references to them, and with a scalar on either
/// side. Two arrays need the same shape and block shape, except that a single row or column stretches to fit.
#[derive(Clone)]
#[must_use = "an array computes nothing until it is used, and frees its blocks when it is dropped"]
pub struct BlockArray<T> {
    client: Client,
    grid: Result<Grid>,
    /// With an error for a grid, this is one block that fails with it.
    blocks: Lazy<Array2<T>>,
}

impl<T: Element> BlockArray<T> {
    fn new(client: &Client, build: impl FnOnce() -> Result<(Grid, Lazy<Array2<T>>)>) -> Self {
        let (grid, blocks) = match build() {
            Ok((grid, blocks)) => (Ok(grid), blocks),
            Err(error) => (Err(error.clone()), Lazy::source([1, 1], move |_| (T::TASKS.fail)(&error))),
        };
        let array = Self { client: client.clone(), grid, blocks };
        if array.blocks.depth() > DEPTH_MAX { array.submit() } else { array }
    }

    fn grid(&self) -> Result<Grid> {
        self.grid.clone()
    }

    /// Its rows and columns, or the error that it carries.
    pub fn shape(&self) -> Result<(usize, usize)> {
        Ok(self.grid()?.shape().into())
    }

    /// The rows and columns of a block, or the error that it carries. The last blocks along an axis may be shorter.
    pub fn block_shape(&self) -> Result<(usize, usize)> {
        Ok(self.grid()?.block_shape().into())
    }

    /// Starts the blocks, and returns their futures row by row. An array that carries an error gives one that fails.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn futures(&self) -> Vec<Remote<Array2<T>>> {
        self.blocks.submit(&self.client)
    }

    /// Starts the blocks without waiting. The workers keep them while the returned array, or one made from it, lives.
    pub fn submit(&self) -> Self {
        if self.grid.is_ok() { self.made_of(self.futures()) } else { self.clone() }
    }

    /// Like [`Self::submit`], but waits until every block is stored.
    pub fn persist(&self) -> Result<Self> {
        self.grid()?;
        let futures = self.futures();
        self.client.wait(&futures)?;
        Ok(self.made_of(futures))
    }

    /// Like [`Self::persist`], for async code.
    pub async fn persist_async(&self) -> Result<Self> {
        self.grid()?;
        let futures = self.futures();
        self.client.wait_async(&futures).await?;
        Ok(self.made_of(futures))
    }

    fn made_of(&self, futures: Vec<Remote<Array2<T>>>) -> Self {
        Self { blocks: Lazy::submitted(self.blocks.counts(), futures), ..self.clone() }
    }

    /// Computes the array, and brings the whole of it into this process.
    pub fn to_local(&self) -> Result<Array2<T>> {
        let mut download = Download::start(self)?;
        while let Some((positions, futures)) = download.next_batch() {
            download.place(positions, self.client.gather(futures)?);
        }
        Ok(download.local)
    }

    /// Like [`Self::to_local`], for async code.
    pub async fn to_local_async(&self) -> Result<Array2<T>> {
        let mut download = Download::start(self)?;
        while let Some((positions, futures)) = download.next_batch() {
            download.place(positions, self.client.gather_async(futures).await?);
        }
        Ok(download.local)
    }
}

impl<T> fmt::Debug for BlockArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.grid {
            Ok(grid) => write!(f, "BlockArray({grid})"),
            Err(error) => write!(f, "BlockArray(failed: {error})"),
        }
    }
}

/// An array on its way into this process.
struct Download<T> {
    grid: Grid,
    local: Array2<T>,
    remaining: std::vec::IntoIter<(Pair, Remote<Array2<T>>)>,
}

type Batch<T> = (Vec<Pair>, Vec<Remote<Array2<T>>>);

impl<T: Element> Download<T> {
    fn start(array: &BlockArray<T>) -> Result<Self> {
        let grid = array.grid()?;
        let [rows, columns] = grid.shape();
        let mut elements = layout::reserve([rows, columns])?;
        let remaining: Vec<_> = all_positions(grid.counts()).zip(array.futures()).collect();
        elements.resize(rows * columns, T::zero());
        Ok(Self { grid, local: layout::shaped([rows, columns], elements)?, remaining: remaining.into_iter() })
    }

    fn next_batch(&mut self) -> Option<Batch<T>> {
        let [rows, columns] = self.grid.block_shape();
        let blocks = FETCH_BYTES.div_ceil(rows * columns * size_of::<T>());
        (self.remaining.len() > 0).then(|| self.remaining.by_ref().take(blocks).unzip())
    }

    fn place(&mut self, positions: Vec<Pair>, blocks: Vec<Array2<T>>) {
        for (position, block) in positions.into_iter().zip(blocks) {
            let [rows, columns] = self.grid.spans(position);
            self.local.slice_mut(s![rows, columns]).assign(&block);
        }
    }
}
