//! Which blocks of an input each block of a node reads.

use std::ops::Range;

use crate::grid::Pair;

/// How a node's blocks relate to an input's along one axis.
pub enum Along {
    /// Each reads its counterpart.
    Same,
    /// Block `n` reads the input's blocks `bounds[n]..bounds[n + 1]`.
    Joins(Vec<usize>),
    /// The input's block `n` is read by the blocks `bounds[n]..bounds[n + 1]`.
    Shares(Vec<usize>),
}

impl Along {
    /// `targets` gives, in order, the block that each of the input's goes into.
    pub fn joining(targets: impl Iterator<Item = usize>) -> Self {
        bounds_of_runs(targets).map_or(Self::Same, Self::Joins)
    }

    /// `sources` gives, in order, the input's block that each block reads.
    pub fn sharing(sources: impl Iterator<Item = usize>) -> Self {
        bounds_of_runs(sources).map_or(Self::Same, Self::Shares)
    }

    /// For an input that has either as many blocks as its reader, or one.
    pub fn stretching(input_count: usize, count: usize) -> Self {
        if input_count == count { Self::Same } else { Self::Shares(vec![0, count]) }
    }

    pub fn read_by(&self, block: usize) -> Range<usize> {
        match self {
            Self::Same => block..block + 1,
            Self::Joins(bounds) => bounds[block]..bounds[block + 1],
            Self::Shares(bounds) => {
                let end = bounds.partition_point(|&bound| bound <= block);
                end - 1..end
            }
        }
    }

    fn readers_of(&self, block: usize) -> usize {
        if let Self::Shares(bounds) = self { bounds[block + 1] - bounds[block] } else { 1 }
    }
}

/// Where each run of equal labels starts, and where the last ends; `None` if no label repeats. Labels count up from 0.
fn bounds_of_runs(labels: impl Iterator<Item = usize>) -> Option<Vec<usize>> {
    let mut bounds = vec![0];
    for (index, label) in labels.enumerate() {
        bounds.truncate(label + 1);
        bounds.push(index + 1);
    }
    (bounds.last() != Some(&(bounds.len() - 1))).then_some(bounds)
}

/// How a node's blocks relate to an input's.
pub enum Reads {
    Straight(Pair<Along>),
    Transposed,
}

impl Reads {
    pub const SAME: Self = Self::Straight([Along::Same, Along::Same]);

    pub(super) fn read_by(&self, [row, column]: Pair) -> Pair<Range<usize>> {
        match self {
            Self::Straight([rows, columns]) => [rows.read_by(row), columns.read_by(column)],
            Self::Transposed => [column..column + 1, row..row + 1],
        }
    }

    pub(super) fn readers_of(&self, [row, column]: Pair) -> usize {
        match self {
            Self::Straight([rows, columns]) => rows.readers_of(row) * columns.readers_of(column),
            Self::Transposed => 1,
        }
    }

    pub(super) fn is_one_to_one(&self) -> bool {
        matches!(self, Self::Transposed | Self::Straight([Along::Same, Along::Same]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_labels_become_ranges() {
        let labels = [0, 0, 1, 2, 2, 2];
        let joins = Along::joining(labels.into_iter());
        assert_eq!([0, 1, 2].map(|block| joins.read_by(block)), [0..2, 2..3, 3..6]);
        let shares = Along::sharing(labels.into_iter());
        assert_eq!([0, 1, 2, 3, 4, 5].map(|block| shares.read_by(block).start), labels);
        assert_eq!([0, 1, 2].map(|block| shares.readers_of(block)), [2, 1, 3]);
    }

    #[test]
    fn labels_that_never_repeat_are_one_to_one() {
        assert!(Reads::Straight([Along::joining(0..4), Along::sharing(0..1)]).is_one_to_one());
    }
}
