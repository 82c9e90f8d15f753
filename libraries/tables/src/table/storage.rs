//! Moves a table to a file and back, a page at a time, through the process that holds the handle.

use std::path::Path;

use callsheet::{Client, Handle, Remote, Result};

use super::Table;
use crate::file::{Header, Reader, Writer};
use crate::store::{Layout, key_of};
use crate::{TableOptions, invalid};

const PAGE_WORDS: usize = 1 << 20;

impl<Kind: Clone> Table<Kind> {
    /// Writes the options, the rows and the solver's state to one file on this machine, which is replaced only once the
    /// new one is whole.
    ///
    /// Pushes that arrive meanwhile may be in some rows and not in others, so save at a barrier or after training.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (shared, path) = (&*self.shared, path.as_ref());
        let options = TableOptions { shards: None, ..shared.options.clone() };
        let header = Header { row_length: shared.layout.row_length, length: shared.length, options };
        let write = || {
            let mut writer = Writer::create(path, &header)?;
            self.for_each_page(shared.layout.stride(), |page| writer.write_page(page))?;
            writer.finish()
        };
        write().map_err(|error| error.context("cannot save the table"))
    }

    /// Calls `take` with the first `words` of every record. The next page is on its way meanwhile.
    pub(super) fn for_each_page(&self, words: usize, mut take: impl FnMut(&[u32]) -> Result<()>) -> Result<()> {
        let count = PAGE_WORDS.div_ceil(words);
        for shard in &self.shared.shards {
            let (mut first, mut coming) = (0, Some(shard.export(0, count, words)));
            while let Some(page) = coming.map(Remote::take).transpose()? {
                first += count;
                coming = (page.len() == count * words).then(|| shard.export(first, count, words));
                take(&page)?;
            }
        }
        Ok(())
    }

    pub(super) fn restore(
        client: &Client,
        path: &Path,
        is_array: bool,
        change: impl FnOnce(TableOptions) -> TableOptions,
    ) -> Result<Self> {
        let read = || {
            let (mut reader, Header { row_length, length, options }) = Reader::open(path)?;
            if length.is_some() != is_array {
                let kind = if is_array { "a `KeyValueTable`" } else { "an `ArrayTable`" };
                return Err(invalid(format!("it holds {kind}; load it as one")));
            }
            let (saved, options) = (Layout::new(row_length, &options)?, change(options));
            check_state_fits(&saved, &Layout::new(row_length, &options)?)?;
            let table = Self::spawn(client, row_length, length, &options)?;
            let mut earlier = Vec::new();
            while let Some(page) = reader.read_page(saved.stride())? {
                std::mem::replace(&mut earlier, table.import(&page)).into_iter().try_for_each(Remote::take)?;
            }
            earlier.into_iter().try_for_each(Remote::take).map(|()| table)
        };
        read().map_err(|error| error.context(format!("cannot load a table from {}", path.display())))
    }

    fn import(&self, page: &[u32]) -> Vec<Remote<()>> {
        let mut parts = vec![Vec::new(); self.shards()];
        for record in page.chunks_exact(self.shared.layout.stride()) {
            parts[self.shared.owner(key_of(record))].extend_from_slice(record);
        }
        let parts = self.shared.shards.iter().zip(parts).filter(|(_, part)| !part.is_empty());
        parts.map(|(shard, part)| Handle::repeatable(shard).import(part)).collect()
    }
}

fn check_state_fits(saved: &Layout, wanted: &Layout) -> Result<()> {
    if saved.solver != wanted.solver {
        let remedy = "load it with that, and `set` its rows in a new table";
        return Err(invalid(format!("it has the state of the solver `{}`; {remedy}", saved.solver)));
    }
    if saved.own_states != wanted.own_states {
        return Err(invalid(format!("its solver has state for {} trainers; load it with as many", saved.own_states)));
    }
    Ok(())
}
