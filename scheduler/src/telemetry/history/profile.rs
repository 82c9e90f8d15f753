//! The profiler's samples: a tree of calls with the totals of each job, and a log of the latest that refers to those.

use std::cmp::Reverse;
use std::sync::Arc;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::measurements::Samples;
use callsheet_protocol::views::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::JobKey;
use crate::core::{Core, clipped};
use crate::telemetry::Telemetry;

/// Of one job. Beyond these, a new callee's time counts as its caller's.
const NODES_MAX: usize = 10_000;
const NAMES_MAX: usize = 2_000;
const NAME_BYTES_MAX: usize = 300;

pub struct Sampled {
    pub time: f64,
    pub job: JobKey,
    pub worker: PeerId,
    pub node: u32,
    pub seconds: f32,
}

/// A node's parent, actor and name.
type NodeKey = (Option<u32>, Option<ActorId>, Arc<str>);

#[derive(Default)]
pub struct CallTree {
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    places: FxHashMap<NodeKey, u32>,
    names: FxHashSet<Arc<str>>,
}

pub struct Node {
    pub parent: Option<u32>,
    /// The name of its task or actor is that of this node.
    pub root: u32,
    pub actor: Option<ActorId>,
    pub name: Arc<str>,
    /// Without its callees'.
    pub seconds: f64,
}

impl CallTree {
    pub fn node(&mut self, parent: Option<u32>, actor: Option<ActorId>, name: &Arc<str>) -> u32 {
        *self.places.entry((parent, actor, Arc::clone(name))).or_insert_with(|| {
            let place = self.nodes.len() as u32;
            let root = parent.map_or(place, |parent| self.nodes[parent as usize].root);
            self.nodes.push(Node { parent, root, actor, name: Arc::clone(name), seconds: 0.0 });
            place
        })
    }

    /// Returns the node that has taken the time.
    fn add(&mut self, name: &Arc<str>, actor: Option<ActorId>, stack: &str, seconds: f64) -> u32 {
        let has_room = self.nodes.len() < NODES_MAX || self.places.contains_key(&(None, actor, Arc::clone(name)));
        let actor = actor.filter(|_| has_room);
        let mut node = self.node(None, actor, name);
        for frame in stack.lines() {
            let frame = clipped(frame, NAME_BYTES_MAX);
            if self.names.len() < NAMES_MAX && !self.names.contains(&*frame) {
                self.names.insert(frame.as_str().into());
            }
            let Some(name) = self.names.get(&*frame).cloned() else { break };
            if self.nodes.len() >= NODES_MAX && !self.places.contains_key(&(Some(node), actor, Arc::clone(&name))) {
                break;
            }
            node = self.node(Some(node), actor, &name);
        }
        self.nodes[node as usize].seconds += seconds;
        node
    }

    /// Those that took longest, with their callees' time.
    pub fn frames(&self, count_max: usize) -> Vec<Frame> {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| node.seconds).collect();
        for (place, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                totals[parent as usize] += totals[place];
            }
        }
        // In this order too, a caller comes before its callees.
        let mut kept: Vec<_> = (0..totals.len()).collect();
        kept.sort_by_key(|&place| Reverse(totals[place].to_bits()));
        kept.truncate(count_max);
        let mut ranks = vec![0; totals.len()];
        kept.iter().zip(0..).for_each(|(&place, rank)| ranks[place] = rank);
        let frame = |&place: &usize| {
            let Node { parent, name, .. } = &self.nodes[place];
            Frame {
                parent: parent.map(|parent| ranks[parent as usize]),
                name: Arc::clone(name),
                seconds: totals[place],
            }
        };
        kept.iter().map(frame).collect()
    }
}

impl Telemetry {
    pub fn on_samples(&mut self, core: &Core, worker: PeerId, samples: Vec<Samples>) {
        for Samples { subject, stacks, peak_bytes } in samples {
            let Some(&job) = self.jobs.by_id.get(&subject.job) else { continue };
            let key = self.jobs.group_named(job, &subject.name, None);
            let (group, tree) = (&mut self.jobs.groups[key], &mut self.jobs.records[job].calls);
            group.peak_heap_bytes = group.peak_heap_bytes.max((peak_bytes > 0).then_some(peak_bytes));
            for (stack, seconds) in stacks.iter().filter(|(_, seconds)| seconds.is_normal() && *seconds > 0.0) {
                let node = tree.add(&group.name, subject.actor, stack, *seconds);
                self.profile.push(Sampled { time: core.seconds(), job, worker, node, seconds: *seconds as f32 });
            }
        }
    }
}
