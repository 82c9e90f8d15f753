//! Moves a table to a file and back, a page at a time, through the process that holds the handle.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Instant;

use callsheet::{Client, ErrorKind, Handle, Remote, Result};

use super::Table;
use crate::file::{Header, Reader, Writer};
use crate::store::{Layout, key_of};
use crate::{Solver, TableOptions, invalid};

const PAGE_WORDS: usize = 1 << 20;

impl<Kind: Clone> Table<Kind> {
    /// Writes the options, the rows and the solver's state to one file on this machine or in a store, which is replaced only once the
    /// new one is whole.
    ///
    /// Training may go on meanwhile. Each push of a [trainer](Table::trainer) is then in all its rows or in none, and a
    /// synchronous table is saved as it was at one step. Other writes are cut off at one moment on each shard.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write_file(path.as_ref(), TableOptions { shards: None, ..self.shared.options.clone() })
    }

    /// Saves the rows without the solver's state, for [`Weights`](crate::Weights) to serve.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        let Layout { initial, seed, padding, .. } = self.shared.layout;
        self.write_file(
            path.as_ref(),
            TableOptions { solver: Solver::Add, initial, seed, padding, ..TableOptions::new() },
        )
    }

    fn write_file(&self, path: &Path, options: TableOptions) -> Result<()> {
        let header = Header { row_length: self.shared.layout.row_length, length: self.shared.length, options };
        let write = || {
            let mut writer = Writer::create(path, &header)?;
            let words = Layout::new(header.row_length, &header.options)?.stride();
            self.for_each_page(words, |page| writer.write_page(page))?;
            writer.finish()
        };
        write().map_err(|error| error.context("cannot save the table"))
    }

    /// Calls `take` with the first `words` of every record, as of one step. The next page is on its way meanwhile.
    pub(super) fn for_each_page(&self, words: usize, mut take: impl FnMut(&[u32]) -> Result<()>) -> Result<()> {
        let (id, count) = (RandomState::new().hash_one(Instant::now()), PAGE_WORDS.div_ceil(words));
        let outcome = self.begin_save(id).and_then(|()| {
            // In turn, so that no shard takes the save for abandoned.
            let ask =
                |shard: usize, first| (shard, first, self.shared.shards[shard].saved_page(id, first, count, words));
            let (mut due, mut coming) =
                ((1..self.shards()).map(|shard| (shard, 0)).collect::<VecDeque<_>>(), Some(ask(0, 0)));
            while let Some((shard, first, page)) = coming {
                let page = page.take()?;
                due.extend((page.len() == count * words).then_some((shard, first + count)));
                coming = due.pop_front().map(|(shard, first)| ask(shard, first));
                take(&page)?;
            }
            Ok(())
        });
        let ended = self.ask_all(|shard| shard.end_save(id));
        outcome.and(ended.map(drop))
    }

    fn begin_save(&self, id: u64) -> Result<()> {
        let applied = self.ask_all(|shard| shard.begin_save(id))?;
        let furthest = |trainer: usize| applied.iter().map(|steps| steps[trainer]).max().unwrap_or(0);
        let steps: Vec<_> = (0..self.shared.options.trainers).map(furthest).collect();
        let cuts: Vec<_> = self.shared.shards.iter().map(|shard| shard.cut_save(id, steps.clone())).collect();
        match cuts.iter().try_for_each(|cut| cut.wait_timeout(self.shared.options.patience)) {
            // Waiting longer would make such a table impossible to save.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                tracing::warn!("a trainer has gone in the middle of a push, which only some rows of the save have");
                Ok(())
            }
            outcome => outcome,
        }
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
        read().map_err(|error| error.context(format!("cannot load a table from {}", callsheet_files::shown(path))))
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
