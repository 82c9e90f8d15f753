//! A shard as it was at one step, which can be read while pushes go on. It is not part of a durable shard's state.
//!
//! A save begins at another moment on each shard. It then learns the furthest step that any had applied of each
//! trainer, and takes in the pushes up to there. Only the rows that change meanwhile are copied.

use std::time::{Duration, Instant};

use callsheet::{Error, ErrorKind, Result};

use super::rounds::Push;
use crate::store::{Step, Store};

/// A save that has asked nothing for this long has lost its caller.
const SILENCE_MAX: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Saves(Vec<Save>);

pub(super) struct Save {
    id: u64,
    asked: Instant,
    keys: Vec<u64>,
    /// The saved state of each row that has changed since.
    copies: Store,
    /// Rows that the shard has made since, which are none of the save's unless a push in it makes them.
    unborn: rustc_hash::FxHashSet<u64>,
    /// How many steps of each trainer are in it.
    cut: Option<Vec<u64>>,
    /// The pushes that were applied before the cut was known.
    undecided: Vec<(Push, Step)>,
}

impl Saves {
    pub fn begin(&mut self, id: u64, store: &Store, has_trainers: bool) {
        self.end(id);
        self.0.push(Save {
            id,
            asked: Instant::now(),
            keys: store.keys().collect(),
            copies: Store::new(*store.layout()),
            unborn: Default::default(),
            cut: (!has_trainers).then(Vec::new),
            undecided: Vec::new(),
        });
    }

    pub fn get(&mut self, id: u64) -> Result<&mut Save> {
        let gone = || Error::new(ErrorKind::Failed, "a shard has moved or run out of memory meanwhile; try again");
        let save = self.0.iter_mut().find(|save| save.id == id).ok_or_else(gone)?;
        save.asked = Instant::now();
        Ok(save)
    }

    pub fn end(&mut self, id: u64) {
        self.0.retain(|save| save.id != id);
    }

    /// To be called before the rows of these keys change. A save that fails must not fail the change.
    pub fn preserve(&mut self, store: &Store, keys: &[u64]) {
        self.0.retain_mut(|save| save.asked.elapsed() < SILENCE_MAX && save.preserve(store, keys).is_ok());
    }

    /// To be called for a trainer's push, after [`Self::preserve`].
    pub fn offer(&mut self, push: &Push, step: Step) {
        self.0.retain_mut(|save| save.offer(push, step).is_ok());
    }
}

impl Save {
    fn preserve(&mut self, store: &Store, keys: &[u64]) -> Result<()> {
        for &key in keys {
            if self.copies.record_of(key).is_none() && !self.unborn.contains(&key) {
                match store.record_of(key) {
                    Some(record) => self.copies.import(record)?,
                    None => _ = self.unborn.insert(key),
                }
            }
        }
        Ok(())
    }

    fn offer(&mut self, push: &Push, step: Step) -> Result<()> {
        match &self.cut {
            None => self.undecided.push((push.clone(), step)),
            Some(cut) if cut.get(push.trainer).is_some_and(|&steps| push.step < steps) => {
                self.copies.add(&push.keys, &push.values, &step)?;
                let is_made = |key: &&u64| self.copies.record_of(**key).is_some() && self.unborn.remove(*key);
                self.keys.extend(push.keys.iter().filter(is_made));
            }
            Some(_) => {}
        }
        Ok(())
    }

    pub fn cut_at(&mut self, steps: &[u64]) -> Result<()> {
        self.cut = Some(steps.to_vec());
        std::mem::take(&mut self.undecided).iter().try_for_each(|(push, step)| self.offer(push, *step))
    }

    /// The first `words` of up to `count` records, from the one with the number `first`.
    pub fn page(&self, store: &Store, first: usize, count: usize, words: usize) -> Vec<u32> {
        let keys = self.keys.iter().skip(first).take(count);
        let mut page = Vec::with_capacity(keys.len() * words);
        for record in keys.filter_map(|&key| self.copies.record_of(key).or_else(|| store.record_of(key))) {
            page.extend_from_slice(&record[..words]);
        }
        page
    }
}
