//! A table whose blocks of rows are read, computed and kept on the workers.

use std::collections::VecDeque;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use callsheet::{Args, Call, Client, Error, Remote, Result, SplitFirst, Task};
use callsheet_arrays::BlockArray;
use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::{Block, Dialect, ReadOptions, Values, invalid};

/// Blocks that the client has sent, for each thread of the cluster, before it waits for the oldest to be used.
const STREAMED_PER_THREAD: usize = 2;

/// What the blocks of a [`Dataset`] hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The names of the values' columns. Where a file has none, they are numbered from 1.
    pub columns: Vec<String>,
    /// The names of the numeric targets.
    pub targets: Vec<String>,
    /// The names of the columns that are read as text.
    pub labels: Vec<String>,
    /// Whether the values are [sparse](Values::Sparse).
    pub sparse: bool,
    /// What was detected and what was left out, a sentence each.
    pub notes: Vec<String>,
    /// How its file was read.
    #[serde(skip)]
    pub dialect: Dialect,
}

impl Schema {
    /// Dense columns with these names.
    pub fn new(columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Dense columns that are named `1`, `2` and so on.
    pub fn numbered(columns: usize) -> Self {
        Self::new((1..=columns).map(|number| number.to_string()))
    }

    fn of(block: &Block) -> Self {
        let names = |stem: &str, count| match count {
            1 => vec![stem.to_owned()],
            _ => (1..=count).map(|number| format!("{stem}_{number}")).collect(),
        };
        Self {
            targets: names("target", block.targets().ncols()),
            labels: names("label", block.labels().len()),
            sparse: matches!(block.values(), Values::Sparse(_)),
            ..Self::numbered(block.columns())
        }
    }

    fn counts(&self) -> [usize; 3] {
        [self.columns.len(), self.targets.len(), self.labels.len()]
    }
}

type MakeBlock = dyn Fn(usize) -> Result<Call<Block>> + Send + Sync;

/// A table, cut into [blocks](Block) of rows that are read or computed on the workers.
///
/// It is lazy: each [`map`](Self::map) reads the blocks again, inside the tasks that use them, so a table larger than
/// memory streams through. [`persist`](Self::persist) keeps them for several passes. How the rows are cut never depends
/// on the number of workers. Cloning copies no rows.
#[derive(Clone)]
#[must_use = "a data set reads no rows until it is used"]
pub struct Dataset {
    client: Client,
    schema: Arc<Schema>,
    block_count: usize,
    make: Arc<MakeBlock>,
    /// Whether making a block's call sends its bytes from this process.
    is_streamed: bool,
}

impl Dataset {
    /// Opens a file, the files of a folder, those that match a pattern such as `logs/*.csv.gz`, or `-` for standard
    /// input. The path may be a URL such as `s3://bucket/logs`. It detects their format and finds where their blocks start.
    pub fn read(client: &Client, path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        crate::read::dataset(client, path.as_ref(), options)
    }

    pub(crate) fn lazy(
        client: &Client,
        schema: Schema,
        block_count: usize,
        is_streamed: bool,
        make: impl Fn(usize) -> Result<Call<Block>> + Send + Sync + 'static,
    ) -> Self {
        Self { client: client.clone(), schema: Arc::new(schema), block_count, make: Arc::new(make), is_streamed }
    }

    /// A table of the blocks that these calls or futures give, which must hold what `schema` says.
    pub fn from_calls(client: &Client, schema: Schema, blocks: impl IntoIterator<Item: Into<Call<Block>>>) -> Self {
        let blocks: Vec<Call<Block>> = blocks.into_iter().map(Into::into).collect();
        Self::lazy(client, schema, blocks.len(), false, move |index| Ok(blocks[index].clone()))
    }

    /// [Scatters](Client::scatter_retained) blocks from this process. Their columns are numbered.
    pub fn from_blocks(client: &Client, blocks: impl IntoIterator<Item = Block>) -> Result<Self> {
        let mut first: Option<Schema> = None;
        let mut futures = Vec::new();
        for block in blocks {
            let first = first.get_or_insert_with(|| Schema::of(&block));
            let counts = [block.columns(), block.targets().ncols(), block.labels().len()];
            if counts != first.counts() || matches!(block.values(), Values::Sparse(_)) != first.sparse {
                return Err(invalid(format!(
                    "block {} differs from the first in its columns, targets or labels, or in being sparse",
                    futures.len()
                )));
            }
            futures.push(client.scatter_retained(block));
        }
        Ok(Self::from_calls(client, first.ok_or_else(|| invalid("a data set needs at least one block"))?, futures))
    }

    /// The rows of a block array, whose blocks start now. Its columns are numbered.
    pub fn from_array(client: &Client, array: &BlockArray<f64>) -> Result<Self> {
        let columns = array.shape()?.1;
        let across = columns.div_ceil(array.block_shape()?.1.max(1)).max(1);
        let futures = array.futures();
        Ok(Self::from_calls(
            client,
            Schema::numbered(columns),
            futures.chunks(across).map(|row| side_by_side.bind(row)),
        ))
    }

    /// Renames the columns, targets and labels, whose numbers must stay the same.
    pub fn with_schema(&self, schema: Schema) -> Result<Self> {
        if schema.counts() != self.schema.counts() {
            let (given, own) = (schema.counts(), self.schema.counts());
            return Err(invalid(format!("there are {own:?} columns, targets and labels, but {given:?} names")));
        }
        Ok(Self { schema: Arc::new(Schema { sparse: self.schema.sparse, ..schema }), ..self.clone() })
    }

    /// The client that its tasks are submitted with.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The names of its columns, and what was detected.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// How many blocks it has. How many rows they have is known only once they are read.
    pub fn block_count(&self) -> usize {
        self.block_count
    }

    /// One block, as an argument for a task, which then reads it itself.
    ///
    /// Of a file that only this process can see, this sends the block's bytes. So go through many blocks with
    /// [`Self::map`] or [`Self::map_calls`], which send no faster than the workers use them.
    pub fn block(&self, index: usize) -> Call<Block> {
        let beyond = || invalid(format!("there is no block {index} among {}", self.block_count));
        let call = if index < self.block_count { (self.make)(index) } else { Err(beyond()) };
        call.unwrap_or_else(|error| fail.bind(error))
    }

    /// Submits `task` for each block, and returns the futures in the order of the rows.
    ///
    /// The task's first parameter takes the `&Block`. `rest` has the other arguments: `()` for none, the argument alone
    /// for one, and a tuple for more.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn map<F>(&self, task: F, rest: impl Args<<F::Params as SplitFirst>::Rest>) -> Vec<Remote<F::Output>>
    where
        F: Task<Params: SplitFirst<First = Block>>,
    {
        let rest = rest.encode();
        self.map_calls(|_, block| task.bind_encoded(SplitFirst::join(block, &rest)))
    }

    /// Like [`Self::map`], where each block needs a call of its own. `bind` is given its index and the block.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn map_calls<R>(&self, bind: impl FnMut(usize, Call<Block>) -> Call<R>) -> Vec<Remote<R>> {
        self.submit_each(bind).collect()
    }

    /// Like [`Self::map_calls`], but submits each task as its future is taken, so that results can be used and freed
    /// while a streamed file is still being sent.
    pub fn submit_each<R>(
        &self,
        mut bind: impl FnMut(usize, Call<Block>) -> Call<R>,
    ) -> impl Iterator<Item = Remote<R>> {
        let window = if self.is_streamed { STREAMED_PER_THREAD * self.threads() } else { usize::MAX };
        let mut under_way = VecDeque::new();
        let mut failure: Option<Error> = None;
        let submit = move |index| {
            if under_way.len() >= window && failure.is_none() {
                failure = self.client.wait(under_way.pop_front()).err();
            }
            // After a failure the rest of the file is not worth sending.
            let block = failure.as_ref().map_or_else(|| self.block(index), |error| fail.bind(error));
            let future = self.client.submit_call(&bind(index, block));
            under_way.extend(self.is_streamed.then(|| future.clone()));
            future
        };
        (0..self.block_count).map(submit)
    }

    /// A lazy table with a block for each of these. `bind` is given its index and the block that it is made from.
    pub fn transform(
        &self,
        schema: Schema,
        bind: impl Fn(usize, Call<Block>) -> Call<Block> + Send + Sync + 'static,
    ) -> Self {
        let source = self.clone();
        let make = move |index| Ok(bind(index, source.block(index)));
        Self { schema: Arc::new(schema), make: Arc::new(make), ..self.clone() }
    }

    fn threads(&self) -> usize {
        let workers = self.client.status().wait().map(|status| status.workers).unwrap_or_default();
        workers.iter().map(|worker| worker.threads as usize).sum::<usize>().max(1)
    }

    /// Starts reading the blocks, and returns their futures.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn futures(&self) -> Vec<Remote<Block>> {
        self.map_calls(|_, block| block)
    }

    /// Starts reading the blocks without waiting. The workers keep them while the returned data set lives.
    pub fn submit(&self) -> Self {
        self.made_of(self.futures())
    }

    /// Like [`Self::submit`], but waits until every block is stored.
    pub fn persist(&self) -> Result<Self> {
        let futures = self.futures();
        self.client.wait(&futures)?;
        Ok(self.made_of(futures))
    }

    fn made_of(&self, futures: Vec<Remote<Block>>) -> Self {
        Self { schema: Arc::clone(&self.schema), ..Self::from_calls(&self.client, Schema::default(), futures) }
    }

    /// Brings the blocks into this process, in order, with a few read ahead.
    pub fn blocks(&self) -> impl Iterator<Item = Result<Block>> + Send + use<> {
        let (table, ahead) = (self.clone(), STREAMED_PER_THREAD * self.threads());
        let mut unread = 0..self.block_count;
        let mut under_way = VecDeque::new();
        std::iter::from_fn(move || {
            let room = ahead - under_way.len();
            under_way.extend(unread.by_ref().take(room).map(|index| table.client.submit_call(&table.block(index))));
            under_way.pop_front().map(Remote::take)
        })
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} columns, {} blocks)", self.schema.columns.len(), self.block_count)
    }
}

/// Carries an error that was found in the client to a future.
#[callsheet::task(version = "1")]
fn fail(error: Error) -> Result<Block> {
    Err(error)
}

#[callsheet::task(version = "1")]
fn side_by_side(pieces: Vec<&Array2<f64>>) -> Result<Block> {
    if let [whole] = pieces[..] {
        return Ok(Block::new(whole.clone()));
    }
    let views: Vec<ArrayView2<f64>> = pieces.iter().map(|piece| piece.view()).collect();
    Ok(Block::new(ndarray::concatenate(Axis(1), &views).map_err(Error::other)?))
}
