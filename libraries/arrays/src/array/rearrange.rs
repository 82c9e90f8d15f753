//! Moves elements between blocks.

use callsheet::Parts;
use ndarray::Array2;

use crate::graph::{Along, Lazy, Reads};
use crate::grid::{Grid, Pair, Piece};
use crate::{BlockArray, Element};

/// With fewer pieces than this for each block, each piece has a task, and so is freed as soon as it has been joined.
const SPLIT_PIECES_MIN: usize = 5;

impl<T: Element> BlockArray<T> {
    /// Swaps rows and columns, in the shape and in the block shape.
    pub fn transpose(&self) -> Self {
        Self::new(&self.client, || {
            let grid = self.grid()?.transposed();
            let inputs = vec![self.blocks.read(Reads::Transposed)];
            Ok((grid, Lazy::new(grid.counts(), inputs, |_, mut operands| (T::TASKS.transpose)(operands.one()))))
        })
    }

    /// The same elements in blocks of another shape.
    pub fn rechunk(&self, block_shape: (usize, usize)) -> Self {
        Self::new(&self.client, || {
            let source = self.grid()?;
            let target = Grid::new(source.shape(), block_shape.into())?;
            let pieces = source.pieces(target)?;
            let joins = pieces.each_ref().map(|pieces| Along::joining(pieces.iter().map(|piece| piece.to)));
            // Cutting first, in tasks that run beside the source block, means that only the pieces travel.
            let count = |[rows, columns]: Pair| rows * columns;
            let is_dense = count(pieces.each_ref().map(Vec::len)) >= SPLIT_PIECES_MIN * count(source.counts());
            let pieces = if is_dense { split(&self.blocks, pieces) } else { cut(&self.blocks, source, pieces) };
            Ok((target, join(&pieces, target, joins)))
        })
    }
}

/// One task splits each block into parts. The block itself need then not be stored.
fn split<T: Element>(blocks: &Lazy<Array2<T>>, pieces: Pair<Vec<Piece>>) -> Lazy<Array2<T>> {
    let shares = pieces.each_ref().map(|pieces| Along::sharing(pieces.iter().map(|piece| piece.from)));
    let counts = pieces.each_ref().map(Vec::len);
    let by_block = pieces.each_ref().map(|pieces| pieces.chunk_by(|a, b| a.from == b.from));
    // For each piece, its number among those of its block, and how many those are.
    let places: Pair<Vec<_>> =
        by_block.clone().map(|blocks| blocks.flat_map(|own| (0..own.len()).map(|at| (at, own.len()))).collect());
    let spans: Pair<Vec<Vec<_>>> =
        by_block.map(|blocks| blocks.map(|own| own.iter().map(|piece| piece.within.clone()).collect()).collect());
    let parts = blocks.map(move |at, block| (T::TASKS.split)(block, [0, 1].map(|axis| spans[axis][at[axis]].clone())));
    Lazy::new(counts, vec![parts.read(Reads::Straight(shares))], move |at, mut operands| {
        let [(row, rows), (column, columns)] = [0, 1].map(|axis| places[axis][at[axis]]);
        operands.one::<Parts<Array2<T>>>().part((row * columns + column) as u32, (rows * columns) as u32)
    })
}

fn cut<T: Element>(blocks: &Lazy<Array2<T>>, source: Grid, pieces: Pair<Vec<Piece>>) -> Lazy<Array2<T>> {
    let shares = pieces.each_ref().map(|pieces| Along::sharing(pieces.iter().map(|piece| piece.from)));
    let inputs = vec![blocks.read(Reads::Straight(shares))];
    Lazy::new(pieces.each_ref().map(Vec::len), inputs, move |at, mut operands| {
        let piece = [0, 1].map(|axis| &pieces[axis][at[axis]]);
        let is_whole = piece.map(|piece| piece.within.len()) == source.shape_of(piece.map(|piece| piece.from));
        if is_whole { operands.one() } else { (T::TASKS.cut)(operands.one(), piece.map(|piece| piece.within.clone())) }
    })
}

fn join<T: Element>(pieces: &Lazy<Array2<T>>, target: Grid, joins: Pair<Along>) -> Lazy<Array2<T>> {
    let across: Vec<_> = (0..target.counts()[1]).map(|column| joins[1].read_by(column).len()).collect();
    Lazy::new(target.counts(), vec![pieces.read(Reads::Straight(joins))], move |[_, column], operands| {
        match <[_; 1]>::try_from(operands.all()) {
            Ok([whole]) => whole,
            Err(pieces) => (T::TASKS.join)(pieces, across[column]),
        }
    })
}
