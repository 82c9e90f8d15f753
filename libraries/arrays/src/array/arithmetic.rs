//! The arithmetic operators.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::graph::{Along, Lazy, Reads};
use crate::kernels::arithmetic::{Operator, Side};
use crate::tasks::{Block, Operand};
use crate::{BlockArray, Element};

impl<T: Element> BlockArray<T> {
    fn with_array(&self, operator: Operator, right: &Self) -> Self {
        Self::new(&self.client, || {
            let grid = self.grid()?.broadcast(right.grid()?)?;
            let counts = grid.counts();
            let inputs = [self, right].map(|Self { blocks, .. }| {
                blocks.read(Reads::Straight([0, 1].map(|axis| Along::stretching(blocks.counts()[axis], counts[axis]))))
            });
            let is_full_size = [self.grid()? == grid, right.grid()? == grid];
            let blocks = Lazy::new(counts, inputs.into(), move |_, mut operands| {
                let [left, right] = is_full_size.map(|is_full_size| operand(operands.one(), is_full_size));
                (T::TASKS.arithmetic)(operator, left, right)
            });
            Ok((grid, blocks))
        })
    }

    fn with_scalar(&self, operator: Operator, scalar_side: Side, scalar: T) -> Self {
        let step = move |_, block| match scalar_side {
            Side::Left => (T::TASKS.arithmetic)(operator, Operand::Scalar(scalar), operand(block, true)),
            Side::Right => (T::TASKS.arithmetic)(operator, operand(block, true), Operand::Scalar(scalar)),
        };
        Self::new(&self.client, || Ok((self.grid()?, self.blocks.map(step))))
    }
}

fn operand<T>(block: Block<T>, is_full_size: bool) -> Operand<T> {
    let is_stored = block.depth() == 0;
    if is_full_size && !is_stored { Operand::Spare(block) } else { Operand::Kept(block) }
}

macro_rules! operators {
    ($($trait:ident $method:ident $operator:ident),*) => {$(
        operators!(@array $trait $method $operator);
        operators!(@array $trait $method $operator &);
    )*};
    (@array $trait:ident $method:ident $operator:ident $($reference:tt)?) => {
        impl<T: Element> $trait<&BlockArray<T>> for $($reference)? BlockArray<T> {
            type Output = BlockArray<T>;

            fn $method(self, right: &BlockArray<T>) -> BlockArray<T> {
                self.with_array(Operator::$operator, right)
            }
        }

        impl<T: Element> $trait<BlockArray<T>> for $($reference)? BlockArray<T> {
            type Output = BlockArray<T>;

            fn $method(self, right: BlockArray<T>) -> BlockArray<T> {
                self.with_array(Operator::$operator, &right)
            }
        }

        impl<T: Element> $trait<T> for $($reference)? BlockArray<T> {
            type Output = BlockArray<T>;

            fn $method(self, right: T) -> BlockArray<T> {
                self.with_scalar(Operator::$operator, Side::Right, right)
            }
        }

        operators!(@scalar f32 $trait $method $operator $($reference)?);
        operators!(@scalar f64 $trait $method $operator $($reference)?);
    };
    (@scalar $element:ident $trait:ident $method:ident $operator:ident $($reference:tt)?) => {
        impl $trait<$($reference)? BlockArray<$element>> for $element {
            type Output = BlockArray<$element>;

            fn $method(self, right: $($reference)? BlockArray<$element>) -> BlockArray<$element> {
                right.with_scalar(Operator::$operator, Side::Left, self)
            }
        }
    };
}
operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl<T: Element> Neg for &BlockArray<T> {
    type Output = BlockArray<T>;

    fn neg(self) -> BlockArray<T> {
        self.with_scalar(Operator::Multiply, Side::Right, -T::one())
    }
}

impl<T: Element> Neg for BlockArray<T> {
    type Output = Self;

    fn neg(self) -> Self {
        -&self
    }
}
