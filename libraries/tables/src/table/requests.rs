//! Checks a request, cuts it into a part for each shard, and puts the answers together.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering;

use callsheet::{Actor, Attempt, Handle, Remote, Result};
use callsheet_splitmix::mix;
use ndarray::{Array2, ArrayView2};
use rustc_hash::FxBuildHasher;

use super::{Pending, Shared, Table};
use crate::shard::{Origin, PushHeader, Shard};
use crate::{Consistency, invalid};

/// A synchronous trainer that pushes this often without reading waits for the others, since shards hold its pushes.
const LEAD_MAX: u32 = 8;

/// The position of the first value that is not finite.
pub(super) fn find_non_finite(values: &[f32]) -> Option<usize> {
    // Without an early exit the usual case runs on vectors.
    let has_any = values.iter().fold(false, |has_any, value| has_any | !value.is_finite());
    has_any.then(|| values.iter().position(|value| !value.is_finite()))?
}

/// The values in row order, if there is a finite row of the right length for each key.
pub(crate) fn checked_rows<'a>(keys: &[u64], rows: ArrayView2<'a, f32>, row_length: usize) -> Result<Cow<'a, [f32]>> {
    if rows.dim() != (keys.len(), row_length) {
        let (given, length, count) = (rows.nrows(), rows.ncols(), keys.len());
        return Err(invalid(format!(
            "the push has {given} rows of {length} values, but its {count} keys need {count} rows of {row_length}"
        )));
    }
    let values = rows.to_slice().map_or_else(|| rows.iter().copied().collect(), Cow::Borrowed);
    let Some(at) = find_non_finite(&values) else { return Ok(values) };
    let (key, column, value) = (keys[at / row_length], at % row_length, values[at]);
    Err(invalid(format!("value {column} for key {key} is {value}, so the whole push was refused")))
}

pub(crate) fn matrix(values: Vec<f32>, row_length: usize) -> Array2<f32> {
    Array2::from_shape_vec((values.len() / row_length, row_length), values).expect("shards answer in whole rows")
}

impl Shared {
    /// An array's few rows are dealt out in turn. Users' keys may have any pattern, so they are mixed first.
    #[inline]
    pub(super) fn owner(&self, key: u64) -> usize {
        let count = self.shards.len() as u64;
        (if self.length.is_some() { key % count } else { ((mix(key) >> 32) * count) >> 32 }) as usize
    }

    /// Each key's shard, and each shard's keys.
    pub(super) fn split(&self, keys: &[u64]) -> (Vec<u16>, Vec<Vec<u64>>) {
        let owners: Vec<u16> = keys.iter().map(|&key| self.owner(key) as u16).collect();
        let likely = keys.len() / self.shards.len();
        let mut parts: Vec<Vec<u64>> = self.shards.iter().map(|_| Vec::with_capacity(likely + likely / 4)).collect();
        keys.iter().zip(&owners).for_each(|(&key, &owner)| parts[usize::from(owner)].push(key));
        (owners, parts)
    }

    /// Each shard with its keys and their rows. The last row is filled up with zeros if it is short.
    fn deal(&self, keys: &[u64], values: &[f32]) -> impl Iterator<Item = (&Handle<Shard>, Vec<u64>, Vec<f32>)> {
        let ((owners, parts), row_length) = (self.split(keys), self.layout.row_length);
        let mut rows: Vec<Vec<f32>> = parts.iter().map(|keys| Vec::with_capacity(keys.len() * row_length)).collect();
        values.chunks(row_length).zip(owners).for_each(|(row, owner)| rows[usize::from(owner)].extend_from_slice(row));
        self.shards.iter().zip(parts).zip(rows).map(move |((shard, keys), mut rows)| {
            rows.resize(keys.len() * row_length, 0.0);
            (shard, keys, rows)
        })
    }
}

impl<Kind: Clone> Table<Kind> {
    fn origin(&self, attempt: Option<&Attempt>, keys: &[u64]) -> Origin {
        let by_task = || attempt.map_or(0, |attempt| mix(FxBuildHasher.hash_one(attempt.task())) as u8);
        let tag = self.seat.as_ref().map_or_else(by_task, |seat| seat.trainer() as u8);
        Origin { tag: tag ^ (u8::from(self.is_odd_turn) << 7), even_share: keys.len() as f32 / self.shards() as f32 }
    }

    /// `shape` gets the rows one after another.
    pub(super) fn read<T>(
        &self,
        keys: &[u64],
        shape: impl FnOnce(Vec<f32>) -> T + Send + Sync + 'static,
    ) -> Result<Pending<T>> {
        let attempt = Attempt::current();
        // A push that reached only some shards leaves them at odds about this trainer until it has been made again.
        let pushes = attempt.as_ref().map_or(u64::MAX, |attempt| attempt.position(self.id()));
        let keeps_step = self.shared.options.consistency != Consistency::Asynchronous;
        let seat = self.seat()?.filter(|seat| keeps_step && pushes >= seat.repeats_until);
        if let Some(seat) = &self.seat {
            seat.lead.store(0, Ordering::Relaxed);
        }

        let (origin, (owners, parts)) = (self.origin(attempt.as_ref(), keys), self.shared.split(keys));
        let (mut reads, mut reply_of) = (Vec::new(), Vec::new());
        for (shard, keys) in self.shared.shards.iter().zip(parts) {
            reply_of.push(reads.len());
            match seat {
                Some(seat) => reads.push(shard.get_in_step(origin, seat.trainer(), keys)),
                None if keys.is_empty() => {}
                None => reads.push(shard.get(origin, keys)),
            }
        }
        let row_length = self.shared.layout.row_length;
        Ok(Pending::reading(reads, move |mut replies| {
            if replies.len() == 1 {
                return shape(replies.remove(0));
            }
            let mut sources: Vec<_> = replies.iter().map(|reply| reply.chunks_exact(row_length)).collect();
            let mut rows = Vec::with_capacity(owners.len() * row_length);
            for owner in owners {
                rows.extend_from_slice(sources[reply_of[usize::from(owner)]].next().unwrap_or_default());
            }
            shape(rows)
        }))
    }

    pub(super) fn push(&self, keys: &[u64], values: &[f32]) -> Result<Pending<()>> {
        let (seat, options) = (self.seat()?, &self.shared.options);
        if let (None, Some(need)) = (seat, options.need_for_trainer()) {
            return Err(invalid(format!("a table that {need} takes pushes only from trainers; call `trainer` first")));
        }
        if let Some(seat) = seat.filter(|_| options.consistency.holds_pushes()) {
            if seat.lead.load(Ordering::Relaxed) >= LEAD_MAX {
                self.read(&[], drop)?.wait()?;
            }
            seat.lead.fetch_add(1, Ordering::Relaxed);
        }
        let (attempt, trainer) = (Attempt::current(), seat.map(|seat| seat.trainer()));
        let (origin, options, weight) = (self.origin(attempt.as_ref(), keys), self.push_options, self.weight);
        let header = PushHeader { origin, stamp: None, trainer, options, weight };
        // A trainer's step, or a key for `once`, counts at every shard, whether or not the push has rows there.
        let is_for_all = trainer.is_some() || self.once.is_some();
        // A push with a key takes no position, so its task need not make it at the same point when it runs again.
        let next = attempt.filter(|_| self.once.is_none()).map(|attempt| (attempt.position(self.id()) + 1, attempt));
        let parts = self.shared.deal(keys, values).filter(|(_, keys, _)| is_for_all || !keys.is_empty());
        let writes = parts.map(|(shard, keys, rows)| self.write(shard, |shard| shard.add(header, keys, rows)));
        let writes = writes.collect();
        if let Some((position, attempt)) = next {
            self.skip_to(&attempt, position);
        }
        Ok(Pending::writing(writes))
    }

    pub(super) fn replace(&self, keys: &[u64], values: &[f32]) -> Result<()> {
        let parts = self.shared.deal(keys, values);
        let writes = parts.map(|(shard, keys, rows)| self.write(shard, |shard| shard.replace(keys, rows)));
        Pending::writing(writes.collect()).wait()
    }

    /// Keeps a task's position the same at all shards, so that it counts the pushes to the table.
    pub(super) fn skip_to(&self, attempt: &Attempt, position: u64) {
        self.shared.shards.iter().for_each(|shard| attempt.skip_to(Handle::id(shard), position));
    }

    fn write(&self, shard: &Handle<Shard>, call: impl FnOnce(&<Shard as Actor>::Methods) -> Remote<()>) -> Remote<()> {
        match &self.once {
            Some(key) => call(&shard.once(key)),
            None => call(shard),
        }
    }
}
