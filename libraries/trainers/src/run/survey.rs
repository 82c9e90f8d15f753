//! The pass before training, which counts the rows and learns what a model needs to know of them.

use callsheet::{Call, Data, Remote, Result, Task};
use callsheet_files::{Block, Dataset};
use callsheet_learn::report_progress;
use serde::{Deserialize, Serialize};

const FAN_IN: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Census {
    /// The complete rows of each block.
    pub block_rows: Vec<u64>,
    pub dropped: u64,
}

impl Census {
    pub fn of(block: &Block, complete: &Block) -> Self {
        Self { block_rows: vec![complete.rows() as u64], dropped: (block.rows() - complete.rows()) as u64 }
    }

    pub fn append(&mut self, later: &Self) {
        self.block_rows.extend(&later.block_rows);
        self.dropped += later.dropped;
    }

    /// Refuses a table without a complete row.
    pub fn check(&self) -> Result<()> {
        match (self.rows(), self.dropped) {
            (0, 0) => Err(crate::invalid("the table has no rows")),
            (0, _) => Err(crate::invalid("the table has no row without a missing value")),
            _ => Ok(()),
        }
    }

    pub fn rows(&self) -> u64 {
        self.block_rows.iter().sum()
    }
}

/// Merges what `look` finds in each block, in their order. The result stays on the cluster, where it can be recomputed.
pub(crate) fn survey<S: Data>(
    data: &Dataset,
    look: impl Fn(Call<Block>) -> Call<S>,
    merge: impl Task<Params = (Vec<S>,), Output = S>,
) -> Result<Remote<S>> {
    let mut level = data.map_calls(|_, block| look(block));
    for (done, partial) in level.iter().enumerate() {
        data.client().wait([partial])?;
        report_progress("reading", done + 1, level.len());
    }
    while level.len() > 1 {
        level = level.chunks(FAN_IN).map(|partials| data.client().submit(merge, partials)).collect();
    }
    level.pop().ok_or_else(|| crate::invalid("the table has no rows"))
}
