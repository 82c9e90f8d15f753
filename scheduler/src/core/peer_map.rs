//! A map of peers that finds one by hashing, and lists them in the order of their ids.
//!
//! A task looks its worker up some twenty times, which in a tree of thousands costs more than the rest of its handling.

use std::collections::BTreeSet;
use std::ops::Index;

use callsheet_protocol::ids::PeerId;
use rustc_hash::FxHashMap;

pub struct PeerMap<V> {
    /// Boxed, so that the table stays small enough for the processor's cache.
    records: FxHashMap<PeerId, Box<V>>,
    order: BTreeSet<PeerId>,
}

impl<V> Default for PeerMap<V> {
    fn default() -> Self {
        Self { records: FxHashMap::default(), order: BTreeSet::new() }
    }
}

impl<V> PeerMap<V> {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn contains_key(&self, id: &PeerId) -> bool {
        self.records.contains_key(id)
    }

    pub fn get(&self, id: &PeerId) -> Option<&V> {
        self.records.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &PeerId) -> Option<&mut V> {
        self.records.get_mut(id).map(Box::as_mut)
    }

    pub fn insert(&mut self, id: PeerId, record: V) {
        self.records.insert(id, Box::new(record));
        self.order.insert(id);
    }

    pub fn remove(&mut self, id: &PeerId) -> Option<V> {
        self.order.remove(id);
        self.records.remove(id).map(|record| *record)
    }

    pub fn keys(&self) -> impl Iterator<Item = &PeerId> + Clone {
        self.order.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.keys().map(|id| &self[id])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PeerId, &V)> + Clone {
        self.keys().map(|id| (id, &self[id]))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&PeerId, &mut V)> {
        let mut records: Vec<_> = self.records.iter_mut().map(|(id, record)| (id, record.as_mut())).collect();
        records.sort_by_cached_key(|(id, _)| **id);
        records.into_iter()
    }
}

impl<V> Index<&PeerId> for PeerMap<V> {
    type Output = V;

    fn index(&self, id: &PeerId) -> &V {
        &self.records[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_are_listed_by_id_whatever_the_order_of_their_coming_and_going() {
        let mut map = PeerMap::default();
        (0..100).map(|step| step * 37 % 100).for_each(|id| map.insert(PeerId(id), id));
        (0..100).step_by(2).for_each(|id| assert_eq!(map.remove(&PeerId(id)), Some(id)));
        let odd: Vec<u32> = (1..100).step_by(2).collect();
        assert_eq!(map.values().copied().collect::<Vec<_>>(), odd);
        assert_eq!(map.iter_mut().map(|(_, record)| *record).collect::<Vec<_>>(), odd);
    }
}
