//! Merges a partial result of each block into one, in a tree that does not depend on the workers.

use std::collections::VecDeque;

use callsheet::{Call, Client, Data, Remote, Result, Task};
use callsheet_files::{Block, Dataset, Values};
use callsheet_kernels::{Csr, Form, Rows, Scatter};
use ndarray::Array2;

use crate::{checks, invalid, report_progress};

/// The partials that one task merges. Each level of the tree holds up to this many at a time.
pub const FAN_IN: usize = 4;

/// Defines a task that merges partials in their order, by their `merge` method or by the given function.
macro_rules! merging_task {
    ($name:ident, $partial:ty) => {
        $crate::reduce::merging_task!($name, $partial, <$partial>::merge);
    };
    ($name:ident, $partial:ty, $merge:expr) => {
        #[callsheet::task(version = "1")]
        pub fn $name(partials: Vec<&$partial>) -> $partial {
            let mut merged = partials[0].clone();
            partials[1..].iter().for_each(|next| $merge(&mut merged, next));
            merged
        }
    };
}
pub(crate) use merging_task;

/// Computes `partial` for each block, and merges the results. Of several errors it gives that of the first block.
pub fn reduce<P: Data>(
    data: &Dataset,
    step: &str,
    partial: impl FnMut(usize, Call<Block>) -> Call<P>,
    merge: impl Task<Params = (Vec<P>,), Output = P>,
) -> Result<P> {
    let client = data.client();
    let mut levels: Vec<Vec<Remote<P>>> = Vec::new();
    for_each_block(data, step, partial, |mut future| {
        for level in 0.. {
            if level == levels.len() {
                levels.push(Vec::new());
            }
            levels[level].push(future);
            if levels[level].len() < FAN_IN {
                break;
            }
            future = client.submit(merge, std::mem::take(&mut levels[level]));
        }
    })?;
    let carry = |later: Option<Remote<P>>, mut level: Vec<Remote<P>>| {
        level.extend(later);
        if level.len() > 1 { Some(client.submit(merge, level)) } else { level.pop() }
    };
    levels.into_iter().fold(None, carry).ok_or_else(no_rows)?.take()
}

/// Submits a task for each block, hands its future to `take` at once, and reports progress until all have finished.
pub fn for_each_block<P>(
    data: &Dataset,
    step: &str,
    bind: impl FnMut(usize, Call<Block>) -> Call<P>,
    mut take: impl FnMut(Remote<P>),
) -> Result<()> {
    let (mut pending, mut done) = (VecDeque::new(), 0);
    let mut finish = |future: Remote<P>| {
        done += 1;
        data.client().wait([future]).map(|()| report_progress(step, done, data.block_count()))
    };
    report_progress(step, 0, data.block_count());
    for future in data.submit_each(bind) {
        pending.push_back(future.clone());
        take(future);
        while let Some(finished) = pending.pop_front_if(|future| future.is_done()) {
            finish(finished)?;
        }
    }
    pending.into_iter().try_for_each(finish)
}

pub fn no_rows() -> callsheet::Error {
    invalid("the table has no rows")
}

/// Puts a matrix where many tasks can take it. Unlike a scattered value, it outlives its worker.
pub fn share(client: &Client, matrix: Array2<f64>) -> Remote<Array2<f64>> {
    client.submit(parameters, matrix)
}

#[callsheet::task(version = "1")]
fn parameters(matrix: Array2<f64>) -> Array2<f64> {
    matrix
}

/// A block's values, as the kernels take them.
pub fn rows_of(block: &Block) -> Rows<'_> {
    match block.values() {
        Values::Dense(dense) => Rows::Dense(dense.view()),
        Values::Sparse(csr) => Rows::Sparse(Csr {
            offsets: csr.offsets(),
            indices: csr.indices(),
            values: csr.values(),
            width: csr.columns(),
        }),
    }
}

/// The scatter of a table's complete rows, which is finite and not empty.
pub fn scatter_of(data: &Dataset, form: Form, includes_targets: bool) -> Result<Scatter> {
    let partial = |_, block| summarise.bind((block, form, includes_targets));
    let scatter = reduce(data, "fitting", partial, merge_summaries)?;
    if checks::is_usable(&scatter) { Ok(scatter) } else { Err(checks::diagnose(data)) }
}

#[callsheet::task(version = "1")]
fn summarise(block: &Block, form: Form, includes_targets: bool) -> Scatter {
    let parts = [rows_of(block), Rows::Dense(block.targets())];
    Scatter::of(&parts[..1 + usize::from(includes_targets)], form)
}

merging_task!(merge_summaries, Scatter);
