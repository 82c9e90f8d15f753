//! Runs a user's task on each block.

use std::fmt;

use callsheet::{Args, Client, Data, Remote, Result, SplitFirst, Task};
use ndarray::Array2;

use crate::graph::Lazy;
use crate::grid::Grid;
use crate::{BlockArray, Element};

impl<T: Element> BlockArray<T> {
    /// Calls `task` on each block, lazily.
    ///
    /// The task's first parameter takes the block, as an `ArrayView2<T>` or, to change it, an `Array2<T>`. `rest` has
    /// the other arguments: `()` for none, the argument alone for one, and a tuple for more. They are sent with each
    /// task, so [scatter](Client::scatter) a large one and pass its future.
    pub fn map_blocks<F>(&self, task: F, rest: impl Args<<F::Params as SplitFirst>::Rest>) -> BlockResults<F::Output>
    where
        F: Task<Params: SplitFirst<First = Array2<T>>>,
    {
        let rest = rest.encode();
        let results = self.blocks.map(move |_, block| task.bind_encoded(SplitFirst::join(block, &rest)));
        BlockResults { client: self.client.clone(), grid: self.grid(), results }
    }
}

/// One result for each block of an array, from [`BlockArray::map_blocks`]. The tasks run anew for each use.
#[must_use = "the tasks do not run until `wait`, `futures` or `into_array` is called"]
pub struct BlockResults<R> {
    client: Client,
    grid: Result<Grid>,
    results: Lazy<R>,
}

impl<R: Data> BlockResults<R> {
    /// Starts the tasks, and returns their futures row by row. An array that carries an error gives one that fails.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn futures(&self) -> Vec<Remote<R>> {
        self.results.submit(&self.client)
    }

    /// Runs the tasks, and returns their results row by row, or the first error in that order.
    pub fn wait(&self) -> Result<Vec<R>> {
        self.grid.clone()?;
        self.client.gather(self.futures())
    }

    /// Like [`Self::wait`], for async code.
    pub async fn wait_async(&self) -> Result<Vec<R>> {
        self.grid.clone()?;
        self.client.gather_async(self.futures()).await
    }
}

impl<T: Element> BlockResults<Array2<T>> {
    /// Goes on with the results as a lazy array. Each must have the shape of the block that it was made from.
    pub fn into_array(self) -> BlockArray<T> {
        BlockArray::new(&self.client, || {
            let grid = self.grid?;
            Ok((grid, self.results.map(move |at, block| (T::TASKS.check_shape)(block, at, grid.shape_of(at)))))
        })
    }
}

impl<R> fmt::Debug for BlockResults<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.grid {
            Ok(grid) => write!(f, "BlockResults({grid})"),
            Err(error) => write!(f, "BlockResults(failed: {error})"),
        }
    }
}
