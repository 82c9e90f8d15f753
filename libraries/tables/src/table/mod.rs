//! The handle that users hold. What differs between the two kinds of table is in [`array`] and [`key_value`].

mod array;
mod key_value;
mod names;
mod pending;
mod requests;
mod storage;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use array::ArrayTable;
use callsheet::{ActorId, Attempt, Client, Durability, Handle, Remote, Result};
pub use key_value::KeyValueTable;
pub use pending::{Pending, settle_within};
pub(crate) use requests::{checked_rows, matrix};
use serde::{Deserialize, Serialize};

use crate::options::SHARDS_MAX;
use crate::shard::{Place, Shard};
use crate::store::Layout;
use crate::team::{Roster, Seat};
use crate::{Consistency, ShardStatistics, SolverOptions, TableOptions, invalid};

/// What a [`KeyValueTable`] and an [`ArrayTable`] have in common.
///
/// It is a handle: clones share the table, it can be passed to tasks and actors, and the table lives while one exists.
/// A table is durable if the client that creates it makes [logged](callsheet::Durability::Logged) actors.
///
/// A task that runs again repeats none of the pushes that it has made on its own thread.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Table<Kind> {
    shared: Arc<Shared>,
    push_options: SolverOptions,
    weight: f32,
    once: Option<String>,
    #[serde(default)]
    sums_repeats: bool,
    #[serde(skip)]
    is_odd_turn: bool,
    #[serde(skip)]
    seat: Option<Arc<Seat>>,
    #[serde(skip)]
    kind: PhantomData<Kind>,
}

#[derive(Serialize, Deserialize)]
struct Shared {
    options: TableOptions,
    layout: Layout,
    /// The length of an array table.
    length: Option<usize>,
    shards: Vec<Handle<Shard>>,
    roster: Option<Handle<Roster>>,
}

impl<Kind: Clone> Table<Kind> {
    fn spawn(client: &Client, row_length: usize, length: Option<usize>, options: &TableOptions) -> Result<Self> {
        static TABLES: AtomicU32 = AtomicU32::new(1);
        if client.durability() == Durability::Checkpointed {
            return Err(invalid(
                "a table cannot be checkpointed, since its shards would go back to different steps; make it logged",
            ));
        }
        let layout = Layout::new(row_length, options)?;
        if length.is_some() && layout.padding.is_some() {
            return Err(invalid("an array table has no keys, and so no `padding`"));
        }
        let workers = || client.status().take().map(|status| status.workers.len().clamp(1, SHARDS_MAX));
        let count = options.shards.map_or_else(workers, Ok)?;
        let count = length.map_or(count, |length| count.min(length.div_ceil(row_length)));
        let table = options.name.clone().unwrap_or_else(|| format!("table {}", TABLES.fetch_add(1, Ordering::Relaxed)));
        let spawn = |index| Shard::spawn(client, Place { table: table.clone(), index }, layout, options);
        let shards = (0..count).map(spawn).collect::<Result<_>>()?;
        let roster = (options.trainers > 0).then(|| Roster::spawn(client, options.trainers)).transpose()?;
        let shared = Arc::new(Shared { options: options.clone(), layout, length, shards, roster });
        let push_options = SolverOptions::new();
        Ok(Self {
            shared,
            push_options,
            weight: 1.0,
            once: None,
            sums_repeats: false,
            is_odd_turn: false,
            seat: None,
            kind: PhantomData,
        })
    }

    /// How many actors share the rows.
    pub fn shards(&self) -> usize {
        self.shared.shards.len()
    }

    /// A handle whose pushes use these options, and the table's for the rest.
    pub fn with_solver_options(&self, options: SolverOptions) -> Result<Self> {
        options.check(self.shared.layout.solver)?;
        Ok(Self { push_options: options.or(&self.push_options), ..self.clone() })
    }

    /// A handle whose pushes have this weight, such as their batch's size, in an
    /// [averaged](Consistency::Averaged) step. The default is 1.
    pub fn with_weight(&self, weight: f32) -> Result<Self> {
        if self.shared.options.consistency != Consistency::Averaged {
            return Err(invalid("only the pushes of a table whose consistency is `averaged` have a weight"));
        }
        if !(weight > 0.0 && weight.is_finite()) {
            return Err(invalid(format!("`weight` must be finite and above 0, but is {weight}")));
        }
        Ok(Self { weight, ..self.clone() })
    }

    /// A handle for one push that must count once, whichever task, thread or actor makes it, and however often.
    ///
    /// Of a job's pushes with one key, a shard takes the first. It keeps the keys as for any [`Handle::once`].
    pub fn once(&self, key: impl fmt::Display) -> Result<Self> {
        if self.shared.options.consistency != Consistency::Asynchronous {
            return Err(invalid(
                "`once` needs an asynchronous table; in any other, each push is a step of its trainer",
            ));
        }
        Ok(Self { once: Some(key.to_string()), ..self.clone() })
    }

    /// Joins as the trainer with this index, from 0, and returns the handle to train through.
    ///
    /// The trainer leaves at [`leave`](Self::leave), when its task succeeds, or when that handle and its clones are
    /// dropped; in a task the last takes the [patience](TableOptions::with_patience). If its task fails, the others wait
    /// for that to be run again. Once all have left or failed, the next to join begins a new run, in which all are
    /// expected again. A handle that is sent elsewhere is no trainer.
    pub fn trainer(&self, index: usize) -> Result<Self> {
        let Shared { options, shards, roster, .. } = &*self.shared;
        let Some(roster) = roster.as_ref().filter(|_| index < options.trainers) else {
            let count = options.trainers;
            return Err(invalid(format!(
                "there is no trainer {index}: the table was made with `trainers` set to {count}"
            )));
        };
        Ok(Self { seat: Some(Arc::new(Seat::take(index, roster, shards, options)?)), ..self.clone() })
    }

    /// The trainer that this handle is, if it is one.
    pub fn trainer_index(&self) -> Option<usize> {
        self.seat.as_ref().map(|seat| seat.trainer())
    }

    /// Waits until every trainer is here or has left. All that they pushed before has then been applied.
    pub fn barrier(&self) -> Result<()> {
        self.seat()?.ok_or_else(|| invalid("only a trainer can wait at the barrier; call `trainer` first"))?.barrier()
    }

    /// Leaves now, for this handle and its clones, so that the other trainers no longer wait for this one.
    pub fn leave(&self) -> Result<()> {
        self.seat.as_ref().map_or(Ok(()), |seat| seat.leave())
    }

    /// In a task that is run again, skips the pushes that all shards have had from it, and says how many they are.
    ///
    /// Call it before the first push, and go on with the next one. Without it a task must make all its pushes again.
    pub fn resume(&self) -> Result<u64> {
        let Some(attempt) = Attempt::current() else { return Ok(0) };
        let pushes = self.ask_all(Handle::progress)?.iter().map(|shard| shard.position).min().unwrap_or(0);
        self.skip_to(&attempt, pushes);
        Ok(pushes)
    }

    /// Each shard's figures. They reflect all that this handle has sent.
    pub fn statistics(&self) -> Result<Vec<ShardStatistics>> {
        let mut statistics = self.ask_all(|shard| shard.statistics())?;
        statistics
            .iter_mut()
            .zip(self.ask_all(Handle::progress)?)
            .for_each(|(shard, seen)| shard.repeats = seen.repeats);
        Ok(statistics)
    }

    fn ask_all<T: callsheet::Data>(&self, ask: impl Fn(&Handle<Shard>) -> Remote<T>) -> Result<Vec<T>> {
        let answers: Vec<_> = self.shared.shards.iter().map(ask).collect();
        answers.into_iter().map(Remote::take).collect()
    }

    fn id(&self) -> ActorId {
        Handle::id(&self.shared.shards[0])
    }

    fn seat(&self) -> Result<Option<&Seat>> {
        match self.seat.as_deref() {
            Some(seat) if seat.has_left() => {
                Err(invalid(format!("trainer {} has left the table; call `trainer` to join again", seat.trainer())))
            }
            seat => Ok(seat),
        }
    }
}

impl<Kind> fmt::Debug for Table<Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { layout, length, shards, .. } = &*self.shared;
        match length {
            Some(length) => write!(f, "ArrayTable(length={length}")?,
            None => write!(f, "KeyValueTable(row_length={}", layout.row_length)?,
        }
        write!(f, ", solver={}, shards={}", layout.solver, shards.len())?;
        if let Some(seat) = &self.seat {
            write!(f, ", trainer={}", seat.trainer())?;
        }
        f.write_str(")")
    }
}

/// Shards measure a push's staleness from the last read of the same turn. A caller that reads one batch ahead
/// gives its batches even and odd turns.
pub fn in_turn<Kind: Clone>(table: &Table<Kind>, is_odd: bool) -> Table<Kind> {
    Table { is_odd_turn: is_odd, ..table.clone() }
}

/// Does what dropping this handle and all its clones would.
pub fn release<Kind>(table: &Table<Kind>) {
    if let Some(seat) = &table.seat {
        seat.release();
    }
}
