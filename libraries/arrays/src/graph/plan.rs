//! Decides which steps share a task, and turns a graph into calls, depth first.
//!
//! A step runs inside the task that reads it if that task alone does, and reads no other block of it. Otherwise it
//! ends a task of its own. Its future is dropped as soon as its last reader has it, so that the cluster can free it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ptr;

use super::{AnyCall, Node, Operands, Reads};
use crate::grid::{Pair, positions};

type NodeId = *const Node;

/// The tasks that a node's blocks run in.
#[derive(Clone, Copy, PartialEq)]
struct Home {
    /// The node that ends these tasks.
    last: NodeId,
    /// Whether block `[row, column]` runs in the task of `[column, row]`.
    transposed: bool,
}

#[derive(Default)]
struct Uses<'a> {
    reads: Vec<&'a Reads>,
    /// That of its first reader.
    home: Option<Home>,
    ends_task: bool,
}

/// A call that has been made, and has readers to come.
struct Awaited {
    call: Box<dyn AnyCall>,
    readers_left: usize,
}

pub(super) struct Plan<'a, Submit> {
    uses: HashMap<NodeId, Uses<'a>>,
    awaited: HashMap<(NodeId, Pair), Awaited>,
    submit: Submit,
}

impl<'a, Submit: FnMut(&dyn AnyCall) -> Box<dyn AnyCall>> Plan<'a, Submit> {
    pub fn new(root: &'a Node, submit: Submit) -> Self {
        let mut uses = HashMap::from([(ptr::from_ref(root), Uses::default())]);
        let mut nodes = vec![root];
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            visited += 1;
            for input in &node.inputs {
                let reads = &mut uses.entry(ptr::from_ref(&*input.node)).or_default().reads;
                if reads.is_empty() {
                    nodes.push(&input.node);
                }
                reads.push(&input.reads);
            }
        }
        // Readers come first, so a node's home is settled before its inputs ask for it.
        nodes.sort_by_key(|node| Reverse(node.depth));
        for node in nodes {
            let own = &uses[&ptr::from_ref(node)];
            let home = own.home.filter(|_| !own.ends_task).unwrap_or(Home { last: node, transposed: false });
            for input in &node.inputs {
                let home = Home { transposed: home.transposed ^ matches!(input.reads, Reads::Transposed), ..home };
                let used = uses.entry(ptr::from_ref(&*input.node)).or_default();
                // Making a source twice costs less than keeping all of it, as `x - x.mean_axis(..)` would have to.
                let has_two_homes = *used.home.get_or_insert(home) != home && !input.node.inputs.is_empty();
                used.ends_task |= has_two_homes || !input.reads.is_one_to_one();
            }
        }
        Self { uses, awaited: HashMap::new(), submit }
    }

    /// The call for one block. The tasks that it depends on are submitted on the way.
    pub fn call(&mut self, node: &Node, block: Pair) -> Box<dyn AnyCall> {
        let id = ptr::from_ref(node);
        let Awaited { call, readers_left } =
            self.awaited.remove(&(id, block)).unwrap_or_else(|| self.make(node, block));
        if readers_left > 1 {
            self.awaited.insert((id, block), Awaited { call: call.duplicate(), readers_left: readers_left - 1 });
        }
        call
    }

    fn make(&mut self, node: &Node, block: Pair) -> Awaited {
        let mut operands = Vec::new();
        for input in &node.inputs {
            for read in positions(input.reads.read_by(block)) {
                operands.push(self.call(&input.node, read));
            }
        }
        let call = (node.call)(block, Operands(operands.into_iter()));
        let uses = &self.uses[&ptr::from_ref(node)];
        Awaited {
            call: if uses.ends_task { (self.submit)(&*call) } else { call },
            readers_left: uses.reads.iter().map(|reads| reads.readers_of(block)).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use callsheet::Task;

    use super::super::{Along, Input, Lazy};
    use super::*;
    use crate::grid::all_positions;

    #[callsheet::task]
    fn nothing() {}

    fn step(counts: Pair, inputs: Vec<Input>) -> Lazy<()> {
        Lazy::new(counts, inputs, |_, _| nothing.bind(()))
    }

    fn after(inputs: &[&Lazy<()>]) -> Lazy<()> {
        step([4, 4], inputs.iter().map(|input| input.read(Reads::SAME)).collect())
    }

    /// Reduces each column to one block, and spreads that over the column again.
    fn centred(input: &Lazy<()>) -> Lazy<()> {
        let joins = Reads::Straight([Along::joining([0; 4].into_iter()), Along::Same]);
        let row = step([1, 4], vec![after(&[input]).read(joins)]);
        let spreads = Reads::Straight([Along::stretching(1, 4), Along::Same]);
        step([4, 4], vec![input.read(Reads::SAME), row.read(spreads)])
    }

    #[test]
    fn a_step_ends_a_task_only_if_it_must() {
        let source = after(&[]);
        let derived = after(&[&source]);
        let transposed = step([4, 4], vec![derived.read(Reads::Transposed)]);
        let doubled = (0..100).fold(source.clone(), |lazy, _| after(&[&lazy, &lazy]));
        for (name, lazy, expected) in [
            ("a chain", after(&[&transposed]), 0),
            ("a diamond", after(&[&after(&[&derived]), &derived]), 0),
            ("a hundred diamonds", doubled, 0),
            ("a block and its mirror image", after(&[&derived, &transposed]), 16),
            ("a centred source", centred(&source), 16 + 4),
            ("a centred step", centred(&derived), 16 + 16 + 4),
        ] {
            let mut inner_tasks = 0;
            let mut plan = Plan::new(&lazy.node, |call: &dyn AnyCall| {
                inner_tasks += 1;
                call.duplicate()
            });
            all_positions(lazy.counts()).for_each(|block| drop(plan.call(&lazy.node, block)));
            assert!(plan.awaited.is_empty(), "{name} kept a block after its last reader");
            assert_eq!(inner_tasks, expected, "{name}");
        }
    }
}
