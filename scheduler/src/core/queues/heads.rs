//! Finds the first task that a worker can take, without looking at the head of every lane.
//!
//! The heads are in a treap, sorted by class and then by the resources that they need. Each subtree knows its first
//! task, the least that any of its tasks needs, and the workers that have been found unfit for all of them, so a search
//! skips it whole.

use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::Resources;

use crate::core::{Entry, KindKey};

/// A search ends after this many tasks that must wait for a passing reason. Other workers, or later turns, take those.
const POSTPONED_MAX: u32 = 64;

/// A worker that is looking for a task.
pub trait Taker {
    fn id(&self) -> PeerId;
    /// Whether it could ever run the kind. A no is remembered.
    fn fits(&mut self, kind: KindKey) -> bool;
    fn affords(&self, needs: &Resources) -> bool;
    /// Whether it would take this task now, given the two above.
    fn accepts(&mut self, kind: KindKey, head: Entry) -> bool;
}

#[derive(Default)]
pub struct Heads(Tree);

type Tree = Option<Box<Node>>;

struct Node {
    class: u64,
    kind: KindKey,
    needs: Resources,
    head: Entry,
    /// No child's is greater.
    weight: u64,
    children: [Tree; 2],
    /// These three are of the whole subtree. The workers are sorted.
    first: Entry,
    least_needs: Resources,
    unfit: Vec<PeerId>,
}

impl Heads {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Adds, changes or removes the head of a lane. Kinds of one `class` are expected to fit the same workers.
    pub(super) fn set(&mut self, class: u64, kind: KindKey, needs: &Resources, head: Option<Entry>) {
        set(&mut self.0, class, kind, needs, head);
    }

    pub fn first_for(&mut self, taker: &mut impl Taker) -> Option<Entry> {
        let mut search = Search { taker, best: None, postponed: 0 };
        search.visit(&mut self.0);
        search.best
    }

    pub fn reconsider_workers(&mut self) {
        let mut nodes: Vec<_> = self.0.iter_mut().collect();
        while let Some(node) = nodes.pop() {
            node.unfit.clear();
            nodes.extend(node.children.iter_mut().flatten());
        }
    }
}

impl Node {
    fn summarise(&mut self) {
        self.first = self.head;
        self.least_needs.clone_from(&self.needs);
        self.unfit.clear();
        for child in self.children.iter().flatten() {
            self.first = self.first.min(child.first);
            self.least_needs.retain_mut(|(name, least)| {
                let other = child.least_needs.iter().find(|(other, _)| other == name);
                let Some((_, amount)) = other else { return false };
                *least = (*least).min(*amount);
                true
            });
        }
    }
}

fn set(tree: &mut Tree, class: u64, kind: KindKey, needs: &Resources, head: Option<Entry>) {
    let Some(node) = tree else {
        *tree = head.map(|head| {
            let weight = BuildHasherDefault::<DefaultHasher>::new().hash_one(kind);
            let (needs, least_needs, (children, unfit)) = (needs.clone(), needs.clone(), Default::default());
            Box::new(Node { class, kind, needs, head, weight, children, first: head, least_needs, unfit })
        });
        return;
    };
    match ((class, needs, kind).cmp(&(node.class, &node.needs, node.kind)), head) {
        (Ordering::Equal, Some(head)) => node.head = head,
        (Ordering::Equal, None) => {
            *tree = merge(std::mem::take(&mut node.children));
            return;
        }
        (order, _) => {
            let (side, weight) = (usize::from(order.is_gt()), node.weight);
            set(&mut node.children[side], class, kind, needs, head);
            if let Some(mut child) = node.children[side].take_if(|child| child.weight > weight) {
                node.children[side] = child.children[1 - side].take();
                node.summarise();
                std::mem::swap(node, &mut child);
                node.children[1 - side] = Some(child);
            }
        }
    }
    node.summarise();
}

fn merge(trees: [Tree; 2]) -> Tree {
    let mut root = match trees {
        [Some(mut left), Some(right)] if left.weight >= right.weight => {
            left.children[1] = merge([left.children[1].take(), Some(right)]);
            left
        }
        [left @ Some(_), Some(mut right)] => {
            right.children[0] = merge([left, right.children[0].take()]);
            right
        }
        [left, right] => return left.or(right),
    };
    root.summarise();
    Some(root)
}

struct Search<'a, T> {
    taker: &'a mut T,
    best: Option<Entry>,
    postponed: u32,
}

impl<T: Taker> Search<'_, T> {
    fn is_worth_a_look(&self, entry: Entry, needs: &Resources) -> bool {
        self.best.is_none_or(|best| entry < best) && self.postponed < POSTPONED_MAX && self.taker.affords(needs)
    }

    /// Says whether the worker is known to be unfit for the whole tree.
    fn visit(&mut self, tree: &mut Tree) -> bool {
        let Some(node) = tree else { return true };
        let Err(place) = node.unfit.binary_search(&self.taker.id()) else { return true };
        if !self.is_worth_a_look(node.first, &node.least_needs) {
            return false;
        }
        let sooner = usize::from(node.children[1].as_ref().is_some_and(|right| right.first == node.first));
        let mut is_unfit = self.visit(&mut node.children[sooner]);
        if self.taker.fits(node.kind) {
            is_unfit = false;
            if self.is_worth_a_look(node.head, &node.needs) {
                match self.taker.accepts(node.kind, node.head) {
                    true => self.best = Some(node.head),
                    false => self.postponed += 1,
                }
            }
        }
        is_unfit &= self.visit(&mut node.children[1 - sooner]);
        if is_unfit {
            node.unfit.insert(place, self.taker.id());
        }
        is_unfit
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeMap;

    use slotmap::{Key, KeyData};

    use super::*;
    use crate::core::TaskKey;

    /// It is fit for one kind in `fit_every`, and counts the kinds that it is asked about.
    struct Probe {
        fit_every: u32,
        free: u64,
        looks: usize,
    }

    impl Taker for Probe {
        fn id(&self) -> PeerId {
            PeerId(self.fit_every)
        }

        fn fits(&mut self, kind: KindKey) -> bool {
            self.looks += 1;
            (kind.data().as_ffi() as u32).is_multiple_of(self.fit_every)
        }

        fn affords(&self, needs: &Resources) -> bool {
            needs.iter().all(|(_, amount)| *amount <= self.free)
        }

        fn accepts(&mut self, _: KindKey, _: Entry) -> bool {
            true
        }
    }

    #[test]
    fn a_search_finds_what_a_scan_would_and_looks_at_few_lanes() {
        const LANES: u64 = 1000;
        let shuffled = |seed: u64| BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) % LANES;
        for (fit_every, free) in [(1, LANES), (1, LANES / 2), (3, LANES), (3, LANES / 2), (u32::MAX, LANES), (1, 0)] {
            let (mut heads, mut lanes) = (Heads::default(), BTreeMap::new());
            for number in 1..=LANES {
                let (key, needs) = (KeyData::from_ffi(number), vec![("memory".to_owned(), 1 + shuffled(number))]);
                let head = Entry { priority: Reverse(0), rank: shuffled(!number) as i64, task: TaskKey::from(key) };
                heads.set(number % 3, key.into(), &needs, Some(head));
                lanes.insert(head, (KindKey::from(key), needs));
            }
            let (mut probe, mut scan) = [(); 2].map(|()| Probe { fit_every, free, looks: 0 }).into();
            for _ in 0..LANES {
                let expected = lanes.iter().find(|(_, (kind, needs))| scan.fits(*kind) && scan.affords(needs));
                let found = heads.first_for(&mut probe);
                assert_eq!(found, expected.map(|(head, _)| *head));
                // What this worker cannot take, another does.
                let (kind, needs) = lanes.remove(&found.or(lanes.keys().next().copied()).unwrap()).unwrap();
                heads.set(u64::from(kind.data().as_ffi() as u32 % 3), kind, &needs, None);
            }
            assert!(heads.is_empty() && probe.looks < 80 * LANES as usize, "{} looks", probe.looks);
        }
    }
}
