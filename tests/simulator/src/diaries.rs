//! What was written to each actor and acknowledged, which its history is checked against for order, loss and repeats.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::Durability;

use crate::recipes::RecipeId;
use crate::world::World;

/// Of the entries with one key, only one may be written.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Given(JobId, String),
    /// This write of a recipe, whichever task and attempt makes it.
    Write(RecipeId, usize),
}

#[derive(Default)]
pub struct Diary {
    pub durability: Durability,
    /// Other clients may call it from then on.
    pub has_started: bool,
    pub death: Option<String>,
    /// Callers whose keys may have been forgotten with their jobs.
    pub departed: BTreeSet<PeerId>,
    /// An entry is its index in this.
    calls: Vec<(PeerId, Option<Key>)>,
    /// The history as each reply has shown it.
    replies: Vec<Vec<u64>>,
}

pub fn pack(entries: &[u64]) -> Payload {
    Payload::message_pack(entries.iter().flat_map(|entry| entry.to_le_bytes()).collect::<Vec<_>>())
}

pub fn unpack(payload: &Payload) -> Vec<u64> {
    payload.header.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

impl Diary {
    pub fn new(durability: Durability) -> Self {
        Self { durability, ..Self::default() }
    }

    pub fn add(&mut self, caller: PeerId, key: Option<Key>) -> u64 {
        self.calls.push((caller, key));
        self.calls.len() as u64 - 1
    }

    pub fn acknowledge(&mut self, entry: u64, seen: Vec<u64>) {
        let last = *seen.last().expect("the call has written");
        let (own, first) = (&self.calls[entry as usize].1, &self.calls[last as usize].1);
        assert!(last == entry || own.is_some() && own == first, "call {entry} got the reply to {last}");
        self.check_order(&seen);
        self.replies.push(seen);
    }

    /// Each caller's entries rise, no key comes twice, and only a checkpoint may have left gaps.
    fn check_order(&self, history: &[u64]) {
        let (mut latest, mut keys) = (BTreeMap::new(), BTreeSet::new());
        for &entry in history {
            let (caller, key) = &self.calls[entry as usize];
            let before = latest.insert(caller, entry);
            assert!(before < Some(entry), "{entry} is repeated or out of order in {history:?}");
            let is_forgotten = matches!(key, Some(Key::Given(..))) && self.departed.contains(caller);
            assert!(
                key.as_ref().is_none_or(|key| keys.insert(key) || is_forgotten),
                "the key of {entry} is repeated in {history:?}"
            );
            let mut skipped = self.calls[before.map_or(0, |before| before as usize + 1)..entry as usize].iter();
            let has_gap = skipped.any(|(other, key)| other == caller && key.is_none());
            assert!(
                !has_gap || self.durability == Durability::Checkpointed,
                "a call before {entry} is missing in {history:?}"
            );
        }
    }
}

impl World {
    /// For a cluster at rest.
    pub fn check_diaries(&self) {
        let (book, status) = (&self.book, self.machine().status());
        for (id, diary) in &book.diaries {
            let Some(hosted) = self.workers().find_map(|(_, worker)| worker.hosting.actors.get(id)) else {
                // After a death or a move, its backup may for a moment be on its own host.
                let deaths_survived = u32::from(diary.durability != Durability::Plain && !book.has_retirements);
                let never_was = !diary.has_started && book.has_lost_messages;
                let is_excused = book.deaths > deaths_survived || book.has_lost_power || never_was;
                assert!(is_excused, "{} actor {id} died without cause: {:?}", diary.durability, diary.death);
                continue;
            };
            diary.check_order(&hosted.diary);
            let listed = status.actors.iter().find(|actor| actor.id == id.to_string()).expect("it is hosted");
            if listed.recoveries.rolled_back_to.is_none() {
                for seen in &diary.replies {
                    assert!(
                        hosted.diary.starts_with(seen),
                        "{seen:?} was acknowledged, but {id} has {:?}",
                        hosted.diary
                    );
                }
            }
        }
    }
}
