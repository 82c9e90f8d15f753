//! How an array is cut into blocks, and which cuts go together. It knows nothing of elements or tasks.

use std::fmt;
use std::ops::Range;

use callsheet::Result;

use crate::invalid;

/// Each block is at least one task, so this bounds what a slip in a block shape costs the scheduler.
const BLOCKS_MAX: usize = 4_000_000;
/// 4 GiB of `f64`.
const BLOCK_ELEMENTS_MAX: usize = 1 << 29;

/// Something for the rows, then something for the columns.
pub type Pair<T = usize> = [T; 2];

/// One axis, in blocks of one length except for a shorter last one. An empty axis has one empty block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cuts {
    length: usize,
    /// Never more than `length` unless that is 0, so that equal cuts compare equal.
    step: usize,
}

impl Cuts {
    const SINGLE: Self = Self { length: 1, step: 1 };

    fn count(self) -> usize {
        self.length.div_ceil(self.step).max(1)
    }

    fn span(self, block: usize) -> Range<usize> {
        let start = block * self.step;
        start..self.length.min(start + self.step)
    }

    /// The stretches that lie within one block of `self` and one block of `target`, in order.
    fn pieces(self, target: Self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut start = 0;
        loop {
            let (from, to) = (start / self.step, start / target.step);
            let source = self.span(from);
            let end = source.end.min(target.span(to).end);
            pieces.push(Piece { from, to, within: start - source.start..end - source.start });
            if end == self.length {
                return pieces;
            }
            start = end;
        }
    }
}

/// A stretch of an axis that moves from one block to another in a rechunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub from: usize,
    pub to: usize,
    /// Where it lies in the block that it comes from.
    pub within: Range<usize>,
}

/// The blocks of an array. Every grid is within the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid(Pair<Cuts>);

impl Grid {
    pub fn new(shape: Pair, block_shape: Pair) -> Result<Self> {
        if block_shape.contains(&0) {
            let shape = Shape(block_shape);
            return Err(invalid(format!("the block shape {shape} is empty; give blocks at least one row and column")));
        }
        let cuts = |axis: usize| Cuts { length: shape[axis], step: block_shape[axis].min(shape[axis].max(1)) };
        let grid = Self([0, 1].map(cuts));
        let [rows, columns] = grid.block_shape();
        if rows.saturating_mul(columns) > BLOCK_ELEMENTS_MAX {
            return Err(invalid(format!(
                "a block of {} is over the limit of {BLOCK_ELEMENTS_MAX} elements; use smaller blocks",
                Shape([rows, columns])
            )));
        }
        check_count(grid.counts(), format_args!("an array of {grid}"), "use larger blocks")?;
        Ok(grid)
    }

    pub fn shape(self) -> Pair {
        self.0.map(|cuts| cuts.length)
    }

    pub fn block_shape(self) -> Pair {
        self.0.map(|cuts| cuts.step)
    }

    pub fn counts(self) -> Pair {
        self.0.map(Cuts::count)
    }

    pub fn spans(self, block: Pair) -> Pair<Range<usize>> {
        [0, 1].map(|axis| self.0[axis].span(block[axis]))
    }

    pub fn shape_of(self, block: Pair) -> Pair {
        self.spans(block).map(|span| span.len())
    }

    pub fn transposed(self) -> Self {
        Self([self.0[1], self.0[0]])
    }

    /// The grid with the chosen axes shrunk to length 1.
    pub fn reduced(self, axes: Pair<bool>) -> Self {
        Self([0, 1].map(|axis| if axes[axis] { Cuts::SINGLE } else { self.0[axis] }))
    }

    /// The grid of an element-wise result, in which an axis of length 1 stretches to fit the other array.
    pub fn broadcast(self, other: Self) -> Result<Self> {
        let pairs = [0, 1].map(|axis| (self.0[axis], other.0[axis]));
        let stretches = |left: Cuts, right: Cuts| left.length == 1 || right.length == 1;
        if pairs.iter().any(|&(left, right)| left.length != right.length && !stretches(left, right)) {
            return Err(invalid(format!(
                "cannot combine arrays of shapes {} and {}; along each axis the lengths must be equal, or one must be 1",
                Shape(self.shape()),
                Shape(other.shape())
            )));
        }
        let joint = Self(pairs.map(|(left, right)| if left.length == 1 { right } else { left }));
        if pairs.iter().any(|&(left, right)| left != right && !stretches(left, right)) {
            return Err(invalid(format!(
                "cannot combine arrays with block shapes {} and {}; call `rechunk({})` on the second",
                Shape(self.block_shape()),
                Shape(other.block_shape()),
                Shape(joint.block_shape())
            )));
        }
        Self::new(joint.shape(), joint.block_shape())
    }

    /// The pieces along each axis that turn this grid into `target`, which has the same shape.
    pub fn pieces(self, target: Self) -> Result<Pair<Vec<Piece>>> {
        let pieces = [0, 1].map(|axis| self.0[axis].pieces(target.0[axis]));
        check_count(
            pieces.each_ref().map(Vec::len),
            format_args!("rechunking an array of {self} to {}", Shape(target.block_shape())),
            "rechunk in two steps, through squarer blocks",
        )?;
        Ok(pieces)
    }
}

fn check_count([rows, columns]: Pair, subject: fmt::Arguments<'_>, remedy: &str) -> Result<()> {
    let count = rows as u128 * columns as u128;
    if count > BLOCKS_MAX as u128 {
        return Err(invalid(format!("{subject} takes {count} blocks, and the limit is {BLOCKS_MAX}; {remedy}")));
    }
    Ok(())
}

/// Every position in the ranges, row by row.
pub fn positions([rows, columns]: Pair<Range<usize>>) -> impl Iterator<Item = Pair> {
    rows.flat_map(move |row| columns.clone().map(move |column| [row, column]))
}

/// Every position in a grid with these counts, row by row.
pub fn all_positions(counts: Pair) -> impl Iterator<Item = Pair> {
    positions(counts.map(|count| 0..count))
}

/// Prints a shape as a user writes it.
pub struct Shape(pub Pair);

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.0[0], self.0[1])
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in blocks of {}", Shape(self.shape()), Shape(self.block_shape()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(shape: Pair, block_shape: Pair) -> Grid {
        Grid::new(shape, block_shape).unwrap()
    }

    #[test]
    fn the_last_block_takes_what_is_left() {
        for (length, step, expected) in
            [(10, 4, vec![4, 4, 2]), (8, 4, vec![4, 4]), (3, usize::MAX, vec![3]), (0, 5, vec![0])]
        {
            let Grid([cuts, _]) = grid([length, 1], [step, 1]);
            let lengths: Vec<_> = (0..cuts.count()).map(|block| cuts.span(block).len()).collect();
            assert_eq!(lengths, expected, "{length} by {step}");
        }
    }

    #[test]
    fn a_grid_beyond_the_limits_is_refused_with_a_remedy() {
        const HUGE: Pair = [usize::MAX; 2];
        for (shape, block_shape, expected) in [
            ([4, 4], [0, 2], "the block shape (0, 2) is empty; give blocks at least one row and column"),
            ([5_000, 1_000], [1, 1], "takes 5000000 blocks, and the limit is 4000000; use larger blocks"),
            (HUGE, [1, 1], "the limit is 4000000; use larger blocks"),
            (HUGE, HUGE, "is over the limit of 536870912 elements; use smaller blocks"),
            ([0, usize::MAX], HUGE, "use smaller blocks"),
        ] {
            let error = Grid::new(shape, block_shape).unwrap_err().to_string();
            assert!(error.ends_with(expected), "{error}");
        }
    }

    #[test]
    fn an_axis_of_one_stretches() {
        let full = grid([10, 6], [4, 3]);
        let (row, column) = (grid([1, 6], [9, 3]), grid([10, 1], [4, 9]));
        for (left, right) in [(full, full), (full, row), (column, full), (row, column), (grid([1, 1], [1, 1]), full)] {
            assert_eq!(left.broadcast(right), Ok(full), "{left} with {right}");
        }
        assert_eq!(row.broadcast(grid([0, 6], [2, 3])).unwrap().shape(), [0, 6]);
    }

    #[test]
    fn grids_that_do_not_go_together_are_both_named() {
        let refusal = |other| grid([10, 6], [4, 3]).broadcast(other).unwrap_err().to_string();
        assert_eq!(
            refusal(grid([10, 6], [5, 3])),
            "cannot combine arrays with block shapes (4, 3) and (5, 3); call `rechunk((4, 3))` on the second"
        );
        assert!(refusal(grid([10, 7], [5, 3])).starts_with("cannot combine arrays of shapes (10, 6) and (10, 7); "));
    }

    #[test]
    fn pieces_end_wherever_either_grid_cuts() {
        let [rows, columns] = grid([7, 0], [3, 1]).pieces(grid([7, 0], [4, 1])).unwrap();
        let rows: Vec<_> = rows.into_iter().map(|piece| (piece.from, piece.to, piece.within)).collect();
        assert_eq!(rows, [(0, 0, 0..3), (1, 0, 0..1), (1, 1, 1..3), (2, 1, 0..1)]);
        assert_eq!(columns, [Piece { from: 0, to: 0, within: 0..0 }]);
    }

    #[test]
    fn a_rechunk_into_too_many_pieces_is_refused() {
        let error = grid([3_000, 3_000], [1, 3_000]).pieces(grid([3_000, 3_000], [3_000, 1])).unwrap_err();
        assert!(error.to_string().contains("takes 9000000 blocks, and the limit is 4000000; rechunk in two steps"));
    }
}
