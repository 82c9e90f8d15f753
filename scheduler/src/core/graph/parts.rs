//! Tasks that take one part of an input, and groups, through which a task takes one part of many results.
//!
//! A group is done when its members are, and then keeps them. It hears nothing of a member's loss: the next reader to be
//! assigned finds out, and the group waits again.

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::{Location, Part, Product};

use super::{Outcome, State, TaskKey};
use crate::core::Core;

impl Core {
    /// What the task takes of each of its last inputs.
    pub(in crate::core) fn parts_of(&self, key: TaskKey) -> &[Part] {
        self.graph.parts.get(&key).map_or(&[], |parts| parts)
    }

    pub(in crate::core) fn set_parts(&mut self, key: TaskKey, parts: Box<[Part]>) {
        if (1..=self.tasks[key].inputs.len()).contains(&parts.len()) {
            self.graph.parts.insert(key, parts);
        }
    }

    pub fn is_group(&self, key: TaskKey) -> bool {
        let task = &self.tasks[key];
        self.kinds[task.kind].spec.functions.is_empty() && task.body.is_some() && self.item_of(key).is_none()
    }

    /// For a group that is ready.
    pub fn finish_group(&mut self, key: TaskKey) {
        let holds = self.tasks[key].inputs.iter().map(|&member| Ref::Task(self.tasks[member].id)).collect();
        let product = Product { size: 0, inline: Some(Payload::message_pack(Buffer::default())), holds };
        self.finish(key, product, PeerId::of(self.tasks[key].id));
    }

    /// Unlike the futures inside a value, members do not escape their submitter.
    pub(super) fn keep_members(&mut self, members: Vec<Ref>) -> Box<[Ref]> {
        members.iter().for_each(|&member| self.count_keeper(member, 1));
        members.into()
    }

    /// Each input of the task that is done, with its outcome and about how many of its bytes the task takes.
    pub fn inputs_taken(&self, key: TaskKey) -> impl Iterator<Item = (TaskKey, &Outcome, u64)> {
        let (inputs, parts) = (&self.tasks[key].inputs, self.parts_of(key));
        let counts =
            std::iter::repeat_n(1, inputs.len() - parts.len()).chain(parts.iter().map(|part| part.count.max(1)));
        inputs.iter().zip(counts).filter_map(|(&input, count)| match &self.tasks[input].state {
            State::Done(outcome) => Some((input, &**outcome, outcome.size.div_ceil(count.into()))),
            _ => None,
        })
    }

    /// Where `reader` finds the task's inputs, with the parts that it takes of the last. `None` if one has been lost.
    pub(in crate::core) fn locate_inputs(&mut self, key: TaskKey, reader: PeerId) -> Option<(Vec<Location>, Vec<u32>)> {
        let (inputs, parts) = (&self.tasks[key].inputs, self.parts_of(key));
        let (whole, divided) = inputs.split_at(inputs.len() - parts.len());
        let mut locations: Vec<_> = whole.iter().map(|&input| self.location(input, reader)).collect::<Option<_>>()?;
        let mut indices = Vec::new();
        for (input, &Part { index, count }) in divided.iter().zip(parts) {
            let State::Done(_) = self.tasks[*input].state else { return None };
            let members = if self.is_group(*input) { &self.tasks[*input].inputs } else { std::slice::from_ref(input) };
            for &member in members {
                let Some(mut location) = self.location(member, reader) else {
                    let group = *input;
                    self.leave_state(group, State::Released);
                    self.activate(group);
                    return None;
                };
                if let Location::Stored { size, .. } = &mut location {
                    *size = size.div_ceil(count.max(1).into());
                }
                locations.push(location);
                indices.push(index);
            }
        }
        Some((locations, indices))
    }
}
