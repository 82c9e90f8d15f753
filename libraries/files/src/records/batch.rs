//! Samples with all their fields, and how some of them are copied along with the rows that they share.

use std::ops::Range;
use std::sync::Arc;

use callsheet::Result;

use super::field::Fields;
use super::{Field, Tensor};
use crate::invalid;

/// Some samples, with the rows of higher levels that cover them.
#[derive(Clone, Debug)]
pub struct Batch {
    fields: Arc<Fields>,
    tensors: Vec<Tensor>,
    epoch: u64,
}

impl Batch {
    pub(super) fn new(fields: &Arc<Fields>, tensors: Vec<Tensor>, epoch: u64) -> Self {
        Self { fields: Arc::clone(fields), tensors, epoch }
    }

    /// How many samples it has.
    pub fn samples(&self) -> usize {
        self.tensors[self.fields.first_of_samples].rows()
    }

    /// The epoch that it belongs to, from 0.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The rows of one field.
    pub fn field(&self, name: &str) -> Result<&Tensor> {
        Ok(&self.tensors[self.fields.find(name)?])
    }

    /// Its fields.
    pub fn fields(&self) -> &[Field] {
        &self.fields.all
    }

    /// The rows of each of [`Self::fields`].
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }

    /// For each row of the level below this one, the row that covers it: the counts `[2, 1]` give `[0, 0, 1]`.
    pub fn parents(&self, level: u8) -> Result<Vec<u32>> {
        let count = usize::from(level).checked_sub(1).and_then(|below| self.fields.counts.get(below));
        let counts =
            self.tensors[*count.ok_or_else(|| invalid(format!("level {level} has no counts")))?].values::<u32>()?;
        Ok((0..).zip(counts).flat_map(|(row, &count)| std::iter::repeat_n(row, count as usize)).collect())
    }
}

/// A record, or the records of a chunk, whose numbers of rows are known to agree.
pub(super) struct Samples {
    pub tensors: Vec<Tensor>,
    pub count: usize,
    /// For each level from 1, where each of its rows starts among those of the level below, and the last one ends.
    starts: Vec<Vec<usize>>,
}

impl Samples {
    pub fn new(fields: &Fields, tensors: Vec<Tensor>) -> Result<Self> {
        let name = |at: usize| &fields.all[at].name;
        let leader =
            |level: u8| level.checked_sub(1).map_or(fields.first_of_samples, |below| fields.counts[usize::from(below)]);
        for (at, field) in fields.all.iter().enumerate() {
            let (leader, rows) = (leader(field.level), tensors[at].rows());
            if rows != tensors[leader].rows() {
                let (other, expected) = (name(leader), tensors[leader].rows());
                return Err(invalid(format!(
                    "`{}` has {rows} rows, but `{other}` of the same level has {expected}",
                    name(at)
                )));
            }
        }
        let mut starts = Vec::new();
        for (&at, below) in fields.counts.iter().zip(0..=u8::MAX) {
            let (counts, mut total) = (tensors[at].values::<u32>()?, 0);
            let ends = counts.iter().map(|&count| {
                total += count as usize;
                total
            });
            starts.push([0].into_iter().chain(ends).collect());
            let rows = tensors[leader(below)].rows();
            if total != rows || counts.contains(&0) {
                let name = name(at);
                return Err(invalid(format!(
                    "the counts in `{name}` must be above 0 and add up to the {rows} rows of level {below}; their sum is {total}"
                )));
            }
        }
        Ok(Self { count: tensors[fields.first_of_samples].rows(), tensors, starts })
    }

    /// The samples that each row of the top level covers. Without levels each sample stands alone.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        let count = self.starts.last().map_or(self.count, |starts| starts.len() - 1);
        let first_sample = |row: usize| self.starts.iter().rev().fold(row, |row, starts| starts[row]);
        (0..count).map(move |row| first_sample(row)..first_sample(row + 1))
    }

    /// Appends some samples. A shared row comes along, with a count of the rows below it that do.
    #[inline]
    pub fn copy(&self, fields: &Fields, samples: Range<usize>, into: &mut [Tensor]) {
        let mut rows = samples;
        for level in 0..=self.starts.len() {
            if let Some(below) = level.checked_sub(1) {
                let (starts, covered) = (&self.starts[below], rows);
                rows = starts.partition_point(|&start| start <= covered.start) - 1
                    ..starts.partition_point(|&start| start < covered.end);
                let count = |row: usize| starts[row + 1].min(covered.end) - starts[row].max(covered.start);
                rows.clone().for_each(|row| into[fields.counts[below]].push_count(count(row) as u32));
            }
            for ((field, own), into) in fields.all.iter().zip(&self.tensors).zip(&mut *into) {
                if usize::from(field.level) == level && !field.is_count {
                    into.append(own, rows.clone());
                }
            }
        }
    }
}
