//! Fills batches, and sends them to their feeder in parcels.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use callsheet::{Error, ErrorKind, Result};

use super::batch::Samples;
use super::field::Fields;
use super::{Batch, Field, Tensor};

pub(super) struct Packer {
    fields: Arc<Fields>,
    batch_size: usize,
    pub epoch: u64,
    tensors: Vec<Tensor>,
    samples: usize,
    parcel: Vec<Batch>,
    parcel_batches: usize,
    sender: SyncSender<Vec<Batch>>,
}

impl Packer {
    pub fn new(fields: &Arc<Fields>, batch_size: usize, parcel_batches: usize, sender: SyncSender<Vec<Batch>>) -> Self {
        let tensors = fields.all.iter().map(|field| Tensor::empty(field, 0)).collect();
        Self {
            fields: Arc::clone(fields),
            batch_size,
            epoch: 0,
            tensors,
            samples: 0,
            parcel: Vec::new(),
            parcel_batches,
            sender,
        }
    }

    pub fn take(&mut self, from: &Samples, mut samples: Range<usize>) -> Result<()> {
        while !samples.is_empty() {
            let count = samples.len().min(self.batch_size - self.samples);
            from.copy(&self.fields, samples.start..samples.start + count, &mut self.tensors);
            samples.start += count;
            self.samples += count;
            if self.samples == self.batch_size {
                self.close_batch()?;
            }
        }
        Ok(())
    }

    /// Each group is the position of its source, and its samples there.
    pub fn take_groups(&mut self, sources: &[&Samples], mut groups: &[(u32, Range<u32>)]) -> Result<()> {
        if !self.fields.counts.is_empty() {
            return groups.iter().try_for_each(|(at, group)| {
                self.take(sources[*at as usize], group.start as usize..group.end as usize)
            });
        }
        let of_field = |field: usize| sources.iter().map(|samples| &samples.tensors[field]).collect();
        let sources: Vec<Vec<&Tensor>> = (0..self.tensors.len()).map(of_field).collect();
        while let Some(picks @ [_, ..]) = groups.split_off(..groups.len().min(self.batch_size - self.samples)) {
            self.tensors.iter_mut().zip(&sources).for_each(|(tensor, sources)| tensor.gather(sources, picks));
            self.samples += picks.len();
            if self.samples == self.batch_size {
                self.close_batch()?;
            }
        }
        Ok(())
    }

    pub fn close_batch(&mut self) -> Result<()> {
        if std::mem::take(&mut self.samples) > 0 {
            let like_the_last = |(field, last): (&Field, &Tensor)| Tensor::empty(field, last.bytes().len());
            let next = self.fields.all.iter().zip(&self.tensors).map(like_the_last).collect();
            self.parcel.push(Batch::new(&self.fields, std::mem::replace(&mut self.tensors, next), self.epoch));
        }
        if self.parcel.len() >= self.parcel_batches { self.send() } else { Ok(()) }
    }

    pub fn send(&mut self) -> Result<()> {
        let sent = self.sender.send(std::mem::take(&mut self.parcel));
        sent.map_err(|_| Error::new(ErrorKind::Cancelled, "the feeder was dropped"))
    }
}
