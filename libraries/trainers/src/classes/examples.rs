//! Labelled rows in the form that trainers read.

use callsheet_files::{Block, raw};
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
    let classes = encoding.class_numbers(labels);
    for row in share.rows(block) {
        for_each_value(block, row, |column, value| {
            examples.columns.push(column);
            examples.values.push(encoding.scaled(column, value) as f32);
        });
        examples.ends.push(examples.values.len() as u64);
        examples.classes.push(classes[labels.codes()[row] as usize]);
    }
    examples
}
