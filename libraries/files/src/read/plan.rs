//! How each block of an opened table is read, by the workers or by this process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use callsheet::{Call, Client, Result, Task};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::matrix_market::{Gathering, gather_rows};
use super::site::Site;
use super::source::{Piece, fetch};
use super::{csv, libsvm, matrix_market, npy};
use crate::{Block, Dataset, Schema};

/// A streamed table up to this size goes inside its tasks, where the scheduler keeps it for running them again.
const CARRIED_BYTES_MAX: u64 = 64 << 20;

/// Where a block lies in its file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub line: u64,
    /// Counted from 0. In text, these are records, some of which may turn out to be empty.
    pub rows: Range<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Decoder {
    Csv(csv::Decoder),
    Libsvm(libsvm::Decoder),
    MatrixMarket(matrix_market::Decoder),
    Npy(npy::Decoder),
    #[cfg(feature = "parquet")]
    Parquet(super::parquet::Decoder),
}

#[callsheet::task(version = "1")]
fn decode(bytes: &[u8], decoder: &Decoder, place: &Place) -> Result<Block> {
    match decoder {
        Decoder::Csv(decoder) => decoder.decode(bytes, place),
        Decoder::Libsvm(decoder) => decoder.decode(bytes, place),
        Decoder::MatrixMarket(decoder) => decoder.decode(bytes, place),
        Decoder::Npy(decoder) => decoder.decode(bytes, place),
        #[cfg(feature = "parquet")]
        Decoder::Parquet(_) => Err(crate::invalid("Parquet is decoded from its file")),
    }
}

/// One task, so that the bytes are freed before the block is used.
#[callsheet::task(version = "1")]
fn read_block(piece: &Piece, decoder: &Decoder, place: &Place) -> Result<Block> {
    match decoder {
        #[cfg(feature = "parquet")]
        Decoder::Parquet(decoder) => decoder.read(piece, place),
        _ => decode(&fetch(piece)?, decoder, place),
    }
}

#[cfg(feature = "parquet")]
#[callsheet::task(version = "1")]
fn carry(block: Block) -> Block {
    block
}

pub(super) struct Part {
    pub piece: Piece,
    decoder: Arc<Decoder>,
    place: Place,
}

impl Part {
    fn streamed_bytes(&self) -> u64 {
        match &*self.decoder {
            #[cfg(feature = "parquet")]
            Decoder::Parquet(decoder) => decoder.row_bytes * (self.place.rows.end - self.place.rows.start),
            _ => self.piece.length(),
        }
    }

    /// A call that needs no file. Its bytes are scattered if there is a client for that, and else carried within it.
    fn stream(&self, scatterer: Option<&Client>) -> Result<Call<Block>> {
        let Self { piece, decoder, place } = self;
        Ok(match (&**decoder, scatterer) {
            // Only decoding it shows which bytes of the file a block needs.
            #[cfg(feature = "parquet")]
            (Decoder::Parquet(_), Some(client)) => client.scatter_retained(self.read()?).into(),
            #[cfg(feature = "parquet")]
            (Decoder::Parquet(_), None) => carry.bind(self.read()?),
            (decoder, Some(client)) => decode.bind((client.scatter_retained(fetch(piece)?), decoder, place)),
            (decoder, None) => decode.bind((fetch(piece)?, decoder, place)),
        })
    }

    pub fn read(&self) -> Result<Block> {
        read_block(&self.piece, &self.decoder, &self.place)
    }
}

pub(super) struct Plan {
    pub schema: Schema,
    pub parts: Vec<Part>,
    /// If the parts are not the blocks themselves, those that each block is gathered from.
    pub gatherings: Option<Vec<(Vec<usize>, Gathering)>>,
    /// The copy of a pipe, which is deleted with this.
    pub _spool: Option<TempPath>,
}

impl Plan {
    pub fn new(schema: Schema) -> Self {
        Self { schema, parts: Vec::new(), gatherings: None, _spool: None }
    }

    pub fn add(&mut self, decoder: Decoder, blocks: impl IntoIterator<Item = (Piece, Place)>) {
        let decoder = Arc::new(decoder);
        self.parts.extend(blocks.into_iter().map(|(piece, place)| Part {
            piece,
            decoder: Arc::clone(&decoder),
            place,
        }));
    }

    pub fn block_count(&self) -> usize {
        self.gatherings.as_ref().map_or(self.parts.len(), Vec::len)
    }

    pub fn into_dataset(mut self, client: &Client, site: &Site) -> Dataset {
        let (schema, gatherings) = (std::mem::take(&mut self.schema), self.gatherings.take());
        let (count, is_streamed) = (self.parts.len(), matches!(site, Site::Here));
        let is_scattered = is_streamed && self.parts.iter().map(Part::streamed_bytes).sum::<u64>() > CARRIED_BYTES_MAX;
        let (plan, scatterer) = (Arc::new(self), is_scattered.then(|| client.clone()));
        let part = move |index: usize| match &plan.parts[index] {
            part if is_streamed => part.stream(scatterer.as_ref()),
            Part { piece, decoder, place } => Ok(read_block.bind((piece, &**decoder, place))),
        };
        let Some(gatherings) = gatherings else { return Dataset::lazy(client, schema, count, is_scattered, part) };
        let mut parts = Dataset::lazy(client, Schema::default(), count, is_scattered, part);
        // Entries in the order of their rows are each read about once. Others would be read for every block.
        if gatherings.iter().map(|(parts, _)| parts.len()).sum::<usize>() > 3 * count {
            parts = parts.submit();
        }
        Dataset::lazy(client, schema, gatherings.len(), is_scattered, move |index| {
            let (own, gathering) = &gatherings[index];
            Ok(gather_rows.bind((own.iter().map(|&part| parts.block(part)).collect::<Vec<Call<Block>>>(), gathering)))
        })
    }
}

/// Reads a table block by block in this process, with no cluster. The blocks are those of [`Dataset::read`].
///
/// ```
/// # use callsheet_files::{ReadOptions, TableReader};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("fruit.csv");
/// std::fs::write(&path, "fruit;grams;price\napple;180;0,5\npear;150;0,75\n")?;
/// let mut reader = TableReader::open(&path, &ReadOptions::new().with_target("price"))?;
/// assert_eq!(reader.schema().columns, ["grams"]);
/// assert_eq!(reader.next().unwrap()?.targets(), ndarray::array![[0.5], [0.75]]);
/// # Ok::<(), callsheet_client::Error>(())
/// ```
pub struct TableReader {
    plan: Plan,
    unread: Range<usize>,
    /// The parts that the last block was gathered from.
    kept: BTreeMap<usize, Block>,
}

impl TableReader {
    /// Opens a file, a folder, a pattern, the URL of any of those, or `-`.
    pub fn open(path: impl AsRef<std::path::Path>, options: &crate::ReadOptions) -> Result<Self> {
        let (plan, _) = super::open(None, path.as_ref(), options)?;
        Ok(Self { unread: 0..plan.block_count(), plan, kept: BTreeMap::new() })
    }

    /// The names of its columns, and what was detected.
    pub fn schema(&self) -> &Schema {
        &self.plan.schema
    }

    pub(crate) fn reads(&self, path: &std::path::Path) -> bool {
        let path = if callsheet_storage::is_url(path) { Ok(path.to_owned()) } else { path.canonicalize() };
        path.is_ok_and(|path| self.plan.parts.iter().any(|part| part.piece.is_of(&path)))
    }

    pub(crate) fn rewind(&mut self) {
        self.unread.start = 0;
    }

    fn read(&mut self, index: usize) -> Result<Block> {
        let Some(gatherings) = &self.plan.gatherings else { return self.plan.parts[index].read() };
        let (parts, gathering) = &gatherings[index];
        let mut earlier = std::mem::take(&mut self.kept);
        for &part in parts {
            self.kept.insert(part, earlier.remove(&part).map_or_else(|| self.plan.parts[part].read(), Ok)?);
        }
        gather_rows(self.kept.values().collect(), gathering)
    }
}

impl Iterator for TableReader {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        self.unread.next().map(|index| self.read(index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.unread.size_hint()
    }
}

impl ExactSizeIterator for TableReader {}
