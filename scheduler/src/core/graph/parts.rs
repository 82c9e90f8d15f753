//! Tasks that take one part of an input, and groups, through which a task takes one part of many results.
//!
//! A group is done when its members are, and then keeps them. Each worker that reads it is told once where they are, and
//! again after any result has been lost. That is also when a member's loss is found, and the group waits again.

use std::ops::Bound::{Included, Unbounded};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::{Divided, Location, Part, Product, ToWorker};

use super::{Outcome, State, TaskKey};
use crate::core::Core;

pub struct Inputs {
    pub whole: Vec<Location>,
    pub parts: Vec<(Divided, Part)>,
    /// Whether any is on another worker.
    pub fetches: bool,
}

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

    /// Where `reader` finds the inputs that the task takes whole, and the others. `None` if one has been lost.
    pub(in crate::core) fn locate_inputs(&mut self, key: TaskKey, reader: PeerId) -> Option<Inputs> {
        let (inputs, part_count) = (&self.tasks[key].inputs, self.parts_of(key).len());
        let whole = inputs[..inputs.len() - part_count].iter().map(|&input| self.location(input, reader));
        let whole: Vec<_> = whole.collect::<Option<_>>()?;
        let (mut parts, mut fetches) = (Vec::new(), whole.iter().any(|location| is_elsewhere(location, reader)));
        for index in 0..part_count {
            let input = self.tasks[key].inputs[whole.len() + index];
            let (divided, is_remote) = if self.is_group(input) {
                (Divided::Group(self.tasks[input].id), self.introduce_group(input, reader)?)
            } else {
                let location = self.location(input, reader)?;
                let is_remote = is_elsewhere(&location, reader);
                (Divided::Result(location), is_remote)
            };
            parts.push((divided, self.parts_of(key)[index]));
            fetches |= is_remote;
        }
        Some(Inputs { whole, parts, fetches })
    }

    /// Tells the worker where the members are, unless it knows, and says whether any is elsewhere. `None` if one is lost.
    fn introduce_group(&mut self, group: TaskKey, worker: PeerId) -> Option<bool> {
        let State::Done(_) = self.tasks[group].state else { return None };
        if let Some(&fetches) = self.graph.located_groups.get(&(group, worker)) {
            return Some(fetches);
        }
        let members = self.tasks[group].inputs.iter().map(|&member| self.location(member, worker));
        let Some(members) = members.collect::<Option<Vec<_>>>() else {
            self.leave_state(group, State::Released);
            self.activate(group);
            return None;
        };
        let fetches = members.iter().any(|member| is_elsewhere(member, worker));
        self.graph.located_groups.insert((group, worker), fetches);
        self.out.worker(worker, ToWorker::Group(self.tasks[group].id, Some(members)));
        Some(fetches)
    }

    /// Has workers forget where the members of this group are, or those of all.
    pub(in crate::core) fn forget_locations(&mut self, group: Option<TaskKey>) {
        let known = group.map_or((Unbounded, Unbounded), |group| {
            (Included((group, PeerId(0))), Included((group, PeerId(u32::MAX))))
        });
        for ((group, worker), _) in self.graph.located_groups.extract_if(known, |_, _| true) {
            if self.workers.contains_key(&worker) {
                self.out.worker(worker, ToWorker::Group(self.tasks[group].id, None));
            }
        }
    }
}

fn is_elsewhere(location: &Location, reader: PeerId) -> bool {
    matches!(location, Location::Stored { host, .. } if host.id != reader)
}
