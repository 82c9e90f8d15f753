//! Work that has not been submitted: a graph with one node for each step on a whole array.
//!
//! A node says which blocks of its inputs each of its own blocks reads, and how to make the call for one block. So
//! building a step costs nothing per block, and [`plan`] sees every reader of a block before it decides what to fuse.

mod plan;
mod reads;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use callsheet::{Call, Client, Remote};
pub use reads::{Along, Reads};

use crate::grid::{Pair, all_positions};

/// A grid of values of type `V`, yet to be computed. Cloning shares it.
pub struct Lazy<V> {
    node: Arc<Node>,
    value: PhantomData<fn() -> V>,
}

struct Node {
    counts: Pair,
    inputs: Vec<Input>,
    /// More than that of any input.
    depth: usize,
    call: Box<dyn Fn(Pair, Operands) -> Box<dyn AnyCall> + Send + Sync>,
}

/// A node as another one reads it.
pub struct Input {
    node: Arc<Node>,
    reads: Reads,
}

/// The calls for the blocks that one block reads: input by input, and row by row within each.
pub struct Operands(std::vec::IntoIter<Box<dyn AnyCall>>);

impl Operands {
    pub fn one<V: 'static>(&mut self) -> Call<V> {
        typed(self.0.next().expect("a node takes no more operands than it reads"))
    }

    pub fn all<V: 'static>(self) -> Vec<Call<V>> {
        self.0.map(|call| typed(call)).collect()
    }
}

/// A `Call` of any type, since the nodes of one graph differ in theirs.
trait AnyCall: Any {
    fn duplicate(&self) -> Box<dyn AnyCall>;
    fn submit(&self, client: &Client) -> Box<dyn AnyCall>;
}

impl<V: 'static> AnyCall for Call<V> {
    fn duplicate(&self) -> Box<dyn AnyCall> {
        Box::new(self.clone())
    }

    fn submit(&self, client: &Client) -> Box<dyn AnyCall> {
        // A future, or a part of one, needs no task.
        if self.depth() == 0 { self.duplicate() } else { Box::new(Self::from(client.submit_call(self))) }
    }
}

fn typed<V: 'static>(call: Box<dyn Any>) -> Call<V> {
    *call.downcast().expect("a node takes its operands as the types of its inputs")
}

impl<V: 'static> Lazy<V> {
    pub fn new(
        counts: Pair,
        inputs: Vec<Input>,
        call: impl Fn(Pair, Operands) -> Call<V> + Send + Sync + 'static,
    ) -> Self {
        let depth = 1 + inputs.iter().map(|input| input.node.depth).max().unwrap_or(0);
        let call = Box::new(move |block, operands| Box::new(call(block, operands)) as Box<dyn AnyCall>);
        Self { node: Arc::new(Node { counts, inputs, depth, call }), value: PhantomData }
    }

    /// Blocks that read nothing. Their calls must give the same value each time, as they may be made more than once.
    pub fn source(counts: Pair, call: impl Fn(Pair) -> Call<V> + Send + Sync + 'static) -> Self {
        Self::new(counts, Vec::new(), move |block, _| call(block))
    }

    /// Blocks that have been submitted, row by row.
    pub fn submitted(counts: Pair, futures: Vec<Remote<V>>) -> Self {
        Self::source(counts, move |[row, column]| futures[row * counts[1] + column].clone().into())
    }

    /// One more step on each block.
    pub fn map<W: 'static>(&self, step: impl Fn(Pair, Call<V>) -> Call<W> + Send + Sync + 'static) -> Lazy<W> {
        Lazy::new(self.counts(), vec![self.read(Reads::SAME)], move |block, mut operands| step(block, operands.one()))
    }

    pub fn read(&self, reads: Reads) -> Input {
        Input { node: Arc::clone(&self.node), reads }
    }

    pub fn counts(&self) -> Pair {
        self.node.counts
    }

    /// The number of steps on the longest path into this one, itself included.
    pub fn depth(&self) -> usize {
        self.node.depth
    }

    /// Submits the blocks row by row, each straight after the tasks that it needs.
    pub fn submit(&self, client: &Client) -> Vec<Remote<V>> {
        let mut plan = plan::Plan::new(&self.node, |call: &dyn AnyCall| call.submit(client));
        all_positions(self.counts()).map(|block| client.submit_call(&typed(plan.call(&self.node, block)))).collect()
    }
}

impl<V> Clone for Lazy<V> {
    fn clone(&self) -> Self {
        Self { node: Arc::clone(&self.node), value: PhantomData }
    }
}
