//! Plans, and the thread that reads a trainer's share of one ahead of its use.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use callsheet::{Error, ErrorKind, Result};
use callsheet_splitmix as splitmix;
use callsheet_storage::{absolute, fetch_ahead};
use serde::{Deserialize, Serialize};

use super::batch::Samples;
use super::field::Fields;
use super::file::{CHUNKS_AHEAD, Chunk, spans_ahead};
use super::packer::Packer;
use super::{Batch, Field, RecordFile};
use crate::invalid;

/// Small batches are handed over about this much at a time, since waking a thread costs more than making one.
const PARCEL_BYTES: usize = 512 << 10;
/// What a tensor takes beside its numbers.
const TENSOR_OVERHEAD_BYTES: usize = 160;

/// Which record files to go through, how often and in what batches. It can be passed to tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    paths: Vec<PathBuf>,
    epochs: u64,
    batch_size: usize,
    seed: Option<u64>,
    shuffle_bytes: usize,
    prefetch_bytes: usize,
}

impl Plan {
    /// One epoch over these files, folders or patterns, in order, in batches of 128. Every trainer must see the files.
    pub fn new(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        let paths = paths.into_iter().map(|path| absolute(path.as_ref())).collect();
        Self { paths, epochs: 1, batch_size: 128, seed: None, shuffle_bytes: 8 << 20, prefetch_bytes: 4 << 20 }
    }

    /// Sets how many times every sample is delivered.
    #[must_use]
    pub fn with_epochs(self, epochs: u64) -> Self {
        Self { epochs, ..self }
    }

    /// Sets the samples in a batch. A trainer's last batch of an epoch may have fewer.
    #[must_use]
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Gives each epoch an order of its own, which the seed decides.
    ///
    /// The files' chunks of about 64 KiB are shuffled, and then the samples of those that are in memory together.
    #[must_use]
    pub fn with_shuffle(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets how much a feeder holds in memory to shuffle. The default is 8 MiB.
    #[must_use]
    pub fn with_shuffle_bytes(self, shuffle_bytes: usize) -> Self {
        Self { shuffle_bytes, ..self }
    }

    /// Sets about how much a feeder has ready ahead of its trainer, which is at least one batch. The default is 4 MiB.
    #[must_use]
    pub fn with_prefetch_bytes(self, prefetch_bytes: usize) -> Self {
        Self { prefetch_bytes, ..self }
    }

    /// Opens its files.
    pub fn files(&self) -> Result<Vec<RecordFile>> {
        let mut files = Vec::new();
        for path in &self.paths {
            files.extend(RecordFile::open_all(&crate::read::listing::files(path, &mut Vec::new())?)?);
        }
        Ok(files)
    }

    /// Starts reading the share of one of so many trainers, who are numbered from 0.
    ///
    /// In each epoch every sample goes to exactly one trainer, and their shares differ by one sample at most.
    pub fn feed(&self, trainer: usize, trainers: usize) -> Result<Feeder> {
        if trainer >= trainers {
            return Err(invalid(format!("there is no trainer {trainer} among {trainers}; they are numbered from 0")));
        }
        if self.batch_size == 0 {
            return Err(invalid("a batch needs at least one sample"));
        }
        let files = self.files()?;
        let fields = Arc::new(common_fields(&files)?);
        let total: u128 = files.iter().map(|file| u128::from(file.samples())).sum();
        let bound = |trainer: usize| (total * trainer as u128 / trainers as u128) as u64;
        let share = bound(trainer)..bound(trainer + 1);
        let sample_bytes = files.iter().map(RecordFile::bytes).sum::<u64>().div_ceil(total.max(1) as u64) as usize;
        let batch_bytes =
            sample_bytes.saturating_mul(self.batch_size).saturating_add(TENSOR_OVERHEAD_BYTES * fields.all.len());
        let parcel_batches = (PARCEL_BYTES.min(self.prefetch_bytes / 2) / batch_bytes).max(1);
        let depth = (self.prefetch_bytes / (parcel_batches * batch_bytes)).saturating_sub(1).min(1 << 16);
        let (sender, parcels) = mpsc::sync_channel(depth);
        let packer = Packer::new(&fields, self.batch_size, parcel_batches, sender);
        let samples_per_epoch = share.end - share.start;
        let reader = Reader { plan: self.clone(), files, share, trainer, packer };
        let thread = thread::Builder::new().name("feeder".to_owned()).spawn(|| reader.run())?;
        Ok(Feeder { fields, samples_per_epoch, parcel: Vec::new().into_iter(), parcels, thread: Some(thread) })
    }
}

/// The fields that every file must have, with shapes that allow the rows of all.
fn common_fields(files: &[RecordFile]) -> Result<Fields> {
    let mut filled = files.iter().filter(|file| file.samples() > 0);
    let first = filled.next().or(files.first()).ok_or_else(|| invalid("a plan needs at least one file"))?;
    let mut common = first.fields.clone();
    for file in filled {
        let differs =
            |how: String| invalid(format!("{} and {} differ in {how}", first.path().display(), file.path().display()));
        if !common.all.iter().map(|field| &field.name).eq(file.fields().iter().map(|field| &field.name)) {
            return Err(differs("the names or the order of their fields".to_owned()));
        }
        for (own, other) in common.all.iter_mut().zip(file.fields()) {
            let form = |field: &Field| (field.element_type, field.level, field.is_count, field.axes().len());
            if form(own) != form(other) {
                return Err(differs(format!("the type, level or number of axes of `{}`", own.name)));
            }
            if let Some((a, b)) = own.names.iter().zip(&other.names).find(|(a, b)| a != b) {
                return Err(differs(format!("what `{}` stands for (`{a}` or `{b}`); convert them together", own.name)));
            }
            own.names.extend(other.names.iter().skip(own.names.len()).cloned());
            own.widen(other.axes().iter().copied());
        }
    }
    Ok(common)
}

/// One trainer's batches. It ends after the last epoch or after an error, and dropping it stops its thread.
#[derive(Debug)]
pub struct Feeder {
    fields: Arc<Fields>,
    samples_per_epoch: u64,
    parcel: std::vec::IntoIter<Batch>,
    parcels: Receiver<Vec<Batch>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Feeder {
    /// The fields of its batches.
    pub fn fields(&self) -> &[Field] {
        &self.fields.all
    }

    /// How many samples it delivers in each epoch.
    pub fn samples_per_epoch(&self) -> u64 {
        self.samples_per_epoch
    }
}

impl Iterator for Feeder {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(batch) = self.parcel.next() {
                return Some(Ok(batch));
            }
            let Ok(parcel) = self.parcels.recv() else { break };
            self.parcel = parcel.into_iter();
        }
        let ended = self.thread.take()?.join();
        ended.unwrap_or_else(|_| Err(Error::new(ErrorKind::Panicked, "the feeder's thread panicked"))).err().map(Err)
    }
}

/// The state of a SplitMix64 stream.
struct Shuffler(u64);

impl Shuffler {
    fn new(keys: [u64; 3]) -> Self {
        Self(keys.into_iter().fold(0, |state, key| splitmix::nth(state, 0) ^ key))
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, ((u128::from(splitmix::next(&mut self.0)) * (last as u128 + 1)) >> 64) as usize);
        }
    }
}

struct Reader {
    plan: Plan,
    files: Vec<RecordFile>,
    /// Positions in an epoch's order of all samples.
    share: Range<u64>,
    trainer: usize,
    packer: Packer,
}

impl Reader {
    fn run(mut self) -> Result<()> {
        let epochs = if self.share.is_empty() { 0 } else { self.plan.epochs };
        let outcome = (0..epochs).try_for_each(|epoch| self.feed_epoch(epoch));
        // Whole batches from before a damaged place are still delivered.
        self.packer.send().and(outcome)
    }

    fn feed_epoch(&mut self, epoch: u64) -> Result<()> {
        let chunks =
            self.files.iter().enumerate().flat_map(|(at, file)| file.chunks.iter().map(move |&chunk| (at, chunk)));
        let mut chunks: Vec<(usize, Chunk)> = chunks.collect();
        let mut shuffler = self.plan.seed.map(|seed| {
            Shuffler::new([seed, epoch, 0]).shuffle(&mut chunks);
            Shuffler::new([seed, epoch, self.trainer as u64 + 1])
        });
        self.packer.epoch = epoch;
        let (mut end, from, to) = (0, self.share.start, self.share.end);
        // Each chunk that has samples of the share, with its file and those samples.
        let own = chunks.into_iter().filter_map(|(file, chunk)| {
            let start = end;
            end += u64::from(chunk.samples);
            let own = start.max(from)..end.min(to);
            (!own.is_empty()).then(|| (file, chunk, (own.start - start) as usize..(own.end - start) as usize))
        });
        let (mut window, mut window_bytes) = (Vec::new(), 0);
        for ahead in own.collect::<Vec<_>>().chunks(CHUNKS_AHEAD) {
            let mut open: BTreeMap<_, _> = ahead.iter().map(|&(file, ..)| (file, None)).collect();
            open.iter_mut().for_each(|(&at, file)| *file = self.files[at].reopen().ok());
            let spans = |at| spans_ahead(ahead.iter().filter(|own| own.0 == at).map(|own| &own.1));
            // A failure comes again when its chunk is read, after the samples before it.
            let _ = fetch_ahead(open.iter_mut().filter_map(|(&at, file)| Some((file.as_mut()?, spans(at)))));
            for (at, chunk, own) in ahead {
                let samples = match &open[at] {
                    Some(file) => self.files[*at].read(file, chunk)?,
                    None => self.files[*at].read(&self.files[*at].reopen()?, chunk)?,
                };
                window.push((samples, own.clone()));
                window_bytes += chunk.bytes as usize;
                if shuffler.is_none() || window_bytes >= self.plan.shuffle_bytes {
                    self.deliver(&window, shuffler.as_mut())?;
                    window.clear();
                    window_bytes = 0;
                }
            }
        }
        if !window.is_empty() {
            self.deliver(&window, shuffler.as_mut())?;
        }
        self.packer.close_batch()
    }

    fn deliver(&mut self, window: &[(Samples, Range<usize>)], shuffler: Option<&mut Shuffler>) -> Result<()> {
        let Some(shuffler) = shuffler else {
            return window.iter().try_for_each(|(samples, own)| self.packer.take(samples, own.clone()));
        };
        let mut groups: Vec<(u32, Range<u32>)> = Vec::new();
        for ((samples, own), at) in window.iter().zip(0..) {
            let clipped =
                samples.groups().map(|group| group.start.max(own.start) as u32..group.end.min(own.end) as u32);
            groups.extend(clipped.filter(|group| !group.is_empty()).map(|group| (at, group)));
        }
        shuffler.shuffle(&mut groups);
        self.packer.take_groups(&window.iter().map(|(samples, _)| samples).collect::<Vec<_>>(), &groups)
    }
}
