//! Element-wise arithmetic on two blocks, where an axis of length 1 stretches. A scalar is a block of one element.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::layout::in_row_order;
use crate::Element;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Which operand of an operator something is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Side {
    Left,
    Right,
}

pub fn apply<T: Element>(operator: Operator, left: ArrayView2<T>, right: ArrayView2<T>) -> Array2<T> {
    macro_rules! with {
        ($sign:tt) => {
            match (scalar(left), scalar(right)) {
                (_, Some(right)) => left.mapv(|left| left $sign right),
                (Some(left), _) => right.mapv(|right| left $sign right),
                _ => &left $sign &right,
            }
        };
    }
    in_row_order(match operator {
        Operator::Add => with!(+),
        Operator::Subtract => with!(-),
        Operator::Multiply => with!(*),
        Operator::Divide => with!(/),
    })
}

/// Overwrites `block`, which is the operand on `side` and has the shape of the result.
pub fn apply_in_place<T: Element>(operator: Operator, side: Side, block: &mut Array2<T>, other: ArrayView2<T>) {
    match operator {
        Operator::Add => update(block, other, side, T::add),
        Operator::Subtract => update(block, other, side, T::sub),
        Operator::Multiply => update(block, other, side, T::mul),
        Operator::Divide => update(block, other, side, T::div),
    }
}

fn update<T: Element>(block: &mut Array2<T>, other: ArrayView2<T>, side: Side, operate: impl Fn(T, T) -> T) {
    match (side, scalar(other)) {
        (Side::Left, Some(other)) => block.mapv_inplace(|own| operate(own, other)),
        (Side::Right, Some(other)) => block.mapv_inplace(|own| operate(other, own)),
        (Side::Left, None) => block.zip_mut_with(&other, |own, &other| *own = operate(*own, other)),
        (Side::Right, None) => block.zip_mut_with(&other, |own, &other| *own = operate(other, *own)),
    }
}

/// A loop over a stretched block does not vectorise, and one over a plain number does.
fn scalar<T: Copy>(block: ArrayView2<T>) -> Option<T> {
    block.first().copied().filter(|_| block.len() == 1)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn operands_keep_their_sides_however_they_stretch() {
        let block = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
        for other in [&block * 3.0, array![[7.0, 8.0, 9.0]], array![[2.0], [8.0]], array![[4.0]]] {
            assert_eq!(apply(Operator::Subtract, block.view(), other.view()), &block - &other);
            assert_eq!(apply(Operator::Divide, other.view(), block.view()), &other / &block);
            for (side, expected) in [(Side::Left, &block / &other), (Side::Right, &other / &block)] {
                let mut changed = block.clone();
                apply_in_place(Operator::Divide, side, &mut changed, other.view());
                assert_eq!(changed, expected);
            }
        }
    }

    #[test]
    fn a_row_and_a_column_make_a_block_in_row_order() {
        let product = apply(Operator::Multiply, array![[1.0], [2.0]].view(), array![[3.0, 4.0]].view());
        assert_eq!(product.as_slice(), Some(&[3.0, 4.0, 6.0, 8.0][..]));
    }
}
