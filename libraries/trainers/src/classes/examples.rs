//! Labelled rows in the form that trainers read.

use callsheet_files::{Block, raw};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::survey::{Encoding, for_each_value};
use crate::run::Share;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Examples {
    /// Where each row ends.
    #[serde(with = "raw")]
    ends: Vec<u64>,
    #[serde(with = "raw")]
    columns: Vec<u32>,
    #[serde(with = "raw")]
    values: Vec<f32>,
    #[serde(with = "raw")]
    classes: Vec<u32>,
}

impl Examples {
    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        let range = row.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[row] as usize;
        (&self.columns[range.clone()], &self.values[range])
    }

    pub fn class(&self, row: usize) -> usize {
        self.classes[row] as usize
    }
}

#[callsheet::task(version = "1")]
pub(super) fn encode_examples(block: &Block, share: Share, encoding: &Encoding) -> Examples {
    let (labels, mut examples) = (&block.labels()[0], Examples::default());
    let numbers: FxHashMap<&String, u32> = encoding.classes.iter().zip(0..).collect();
    // A label that only incomplete rows have is no class.
    let classes: Vec<u32> = labels.names().iter().map(|name| numbers.get(name).copied().unwrap_or(0)).collect();
    for row in share.rows(block) {
        for_each_value(block, row, |column, value| {
            examples.columns.push(column);
            examples
                .values
                .push(((value - encoding.centres[column as usize]) * encoding.factors[column as usize]) as f32);
        });
        examples.ends.push(examples.values.len() as u64);
        examples.classes.push(classes[labels.codes()[row] as usize]);
    }
    examples
}
