//! Moves elements between blocks.

use ndarray::Array2;

use crate::graph::{Along, Lazy, Reads};
use crate::grid::{Grid, Pair, Piece};
use crate::{BlockArray, Element};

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
            let pieces = cut(&self.blocks, source, pieces);
            Ok((target, join(&pieces, target, joins)))
        })
    }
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
