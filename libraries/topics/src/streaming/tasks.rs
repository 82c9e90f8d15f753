//! What the workers do for the streaming method.
//!
//! A batch takes two tasks. Learning changes nothing, so it can be repeated, although it would then read newer topics
//! and give another result. Merging is handed the one result that the driver has counted, and the table applies a
//! task's push once however often the task runs. So the table and the driver's totals agree after any death.

use callsheet::{Client, ErrorKind, Result};
use callsheet_tables::KeyValueTable;
use ndarray::Array2;

use super::posterior::{Batch, Prior, contribution};
use crate::bits::WordSet;
use crate::documents::Documents;
use crate::math::rows::{Rows, flat_mut};
use crate::sparse::Counts;

/// Rows are pulled and pushed in pieces of this many numbers, which stay in the processor's cache.
const PIECE_NUMBERS: usize = 1 << 18;
/// A task carries at most this many counts to merge. Larger arguments would be scattered, and could then be lost.
const MERGED_COUNTS_MAX: usize = 1 << 19;
const TRIES_MAX: usize = 3;

/// Hands over the table's row for each word, with its place among them. The next piece is fetched meanwhile.
fn for_each_row(table: &KeyValueTable, words: &[u32], mut take: impl FnMut(usize, &[f32])) -> Result<()> {
    let keys: Vec<u64> = words.iter().copied().map(u64::from).collect();
    let mut pieces = keys.chunks(PIECE_NUMBERS.div_ceil(table.row_length())).map(|keys| table.get_async(keys));
    let (mut upcoming, mut place) = (pieces.next(), 0);
    while let Some(piece) = std::mem::replace(&mut upcoming, pieces.next()) {
        let piece = piece?.wait()?;
        for row in piece.as_standard_layout().as_slice().unwrap_or_default().chunks(table.row_length()) {
            take(place, row);
            place += 1;
        }
    }
    Ok(())
}

/// `earlier` is what this batch added in the last pass, which it must not learn from.
#[callsheet::task(version = "1")]
fn learn_topics(table: KeyValueTable, mut documents: Documents, mut prior: Prior, earlier: Counts) -> Result<Counts> {
    let (words, topics) = (WordSet::renumber(&mut documents.words), prior.totals.len());
    let mut counts = Rows::zeros(words.len(), topics);
    earlier.add_to(&mut prior.totals, -1.0);
    for_each_row(&table, &words, |place, row| {
        let own = &mut flat_mut(counts.row_mut(place))[..topics];
        own.copy_from_slice(row);
        earlier.of_word(words[place]).for_each(|(topic, count)| own[topic] -= count);
        // Taking a contribution back can leave a count just under zero.
        own.iter_mut().for_each(|count| *count = if *count > 0.0 { *count } else { 0.0 });
    })?;
    Ok(contribution(&Batch { documents: &documents, words: &words, counts: &counts }, &prior))
}

#[callsheet::task(version = "1")]
fn merge_topics(table: KeyValueTable, change: &Counts) -> Result<()> {
    let (topics, mut pushes) = (table.row_length(), std::collections::VecDeque::new());
    let rows_max = PIECE_NUMBERS.div_ceil(topics);
    for (piece, words) in change.words().chunks(rows_max).enumerate() {
        let mut rows = Array2::zeros((words.len(), topics));
        for row in 0..words.len() {
            change.row(piece * rows_max + row).for_each(|(topic, count)| rows[[row, topic]] += count);
        }
        pushes.push_back(table.add_async(&words.iter().copied().map(u64::from).collect::<Vec<_>>(), &rows)?);
        if pushes.len() > 2 {
            pushes.pop_front().map_or(Ok(()), |push| push.wait())?;
        }
    }
    pushes.into_iter().try_for_each(|push| push.wait())
}

#[callsheet::task(version = "1")]
fn read_topics(table: KeyValueTable, words: &[u32]) -> Result<Counts> {
    let mut counts = Counts::default();
    for_each_row(&table, words, |place, row| counts.push_above(words[place], row, 0.0))?;
    Ok(counts)
}

/// The driver's side of these tasks.
#[derive(Clone)]
pub struct Topics {
    pub client: Client,
    pub table: KeyValueTable,
}

impl Topics {
    pub fn learn(&self, documents: &Documents, prior: &Prior, earlier: &Counts) -> Result<Counts> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.client.submit(learn_topics, (&self.table, documents, prior, earlier)).wait() {
                // A large argument was scattered, and has died with its worker.
                Err(error) if error.kind() == ErrorKind::Lost && tries < TRIES_MAX => {}
                outcome => return outcome,
            }
        }
    }

    /// Adds `new` to the table, and takes `earlier` back, which has the same words or none.
    pub fn merge(&self, new: &Counts, earlier: &Counts) -> Result<()> {
        let pieces = new.less(earlier, MERGED_COUNTS_MAX);
        let merges: Vec<_> = pieces.map(|piece| self.client.submit(merge_topics, (&self.table, piece))).collect();
        self.client.wait(&merges)
    }

    /// The rows of these words, which ascend.
    pub fn read(&self, words: &[u32]) -> Result<Counts> {
        let pieces = words.chunks((8 * PIECE_NUMBERS).div_ceil(self.table.row_length()));
        let mut counts = Counts::default();
        for piece in self.client.map(read_topics, pieces.map(|words| (&self.table, words))) {
            counts.append(&piece.wait()?);
        }
        Ok(counts)
    }
}
