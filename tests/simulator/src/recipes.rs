//! What tasks compute, and the serial run that their results are compared with.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use callsheet_protocol::ErrorKind;
use callsheet_protocol::buffer::{Buffer, Format, INLINE_BYTES_MAX, Payload};
use callsheet_protocol::ids::{ActorId, PeerId, Ref, Run, TaskId};
use callsheet_protocol::messages::{Durability, Product};

use crate::diaries::Diary;
use crate::groups::Group;

/// The scheduler gives up on a task that this many workers have died with.
const DEATHS_MAX: u32 = 4;

pub const DURABILITIES: [Durability; 3] = [Durability::Plain, Durability::Checkpointed, Durability::Logged];

/// Of a result that is in parts.
pub const PARTS: u32 = 3;

pub type RecipeId = usize;

/// The part that a task takes of one result, or of each in a group.
#[derive(Clone)]
pub struct Share {
    pub source: TaskId,
    pub members: Vec<RecipeId>,
    pub index: u32,
}

/// The options of a task that go into its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Options {
    pub function: u64,
    /// A group, or an item of a generator.
    pub has_no_function: bool,
    pub is_generator: bool,
    pub retries: u32,
    pub needs_gpu: bool,
    pub only_on: Option<u64>,
    pub replicas: u32,
    pub threads: u32,
    /// An index into [`DURABILITIES`].
    pub durability: usize,
}

#[derive(Clone, Default)]
pub struct Recipe {
    pub options: Options,
    pub priority: i64,
    pub size: u64,
    pub duration: Duration,
    pub inputs: Vec<(TaskId, RecipeId)>,
    pub share: Option<Share>,
    pub is_in_parts: bool,
    /// For a generator: how many items, each of its `size`.
    pub yields: Option<u32>,
    /// Futures inside its arguments, which it waits for.
    pub awaits: Vec<(TaskId, RecipeId)>,
    pub handles: Vec<Ref>,
    /// The diaries that it writes an entry in. However often it runs, each must count once.
    pub writes: Vec<ActorId>,
    /// Tasks that it submits and waits for.
    pub children: Vec<RecipeId>,
    /// A task that it submits, and whose future is inside its result.
    pub returns: Option<RecipeId>,
    pub fails: bool,
    /// Tries that are still to fail; never more than its retries.
    pub flukes: u32,
    pub scattered_by: Option<PeerId>,
    pub cancelled: bool,
    pub detached: bool,
    pub has_run: bool,
    /// Its number in the serial run, where it has one.
    pub serial: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Value {
    pub number: u64,
    pub future: Option<TaskId>,
}

/// Bodies and payloads are indices into this.
#[derive(Default)]
pub struct Book {
    /// What has been written to the backup folder.
    pub disk: callsheet_worker::backup_store::BackupStore,
    pub recipes: Vec<Recipe>,
    values: Vec<Value>,
    /// Whether there are groups, and tasks of two threads.
    pub has_wide_work: bool,
    /// Those that their owners still have.
    pub groups: Vec<Group>,
    pub deaths: u32,
    /// Whether a result has been found damaged on disk.
    pub has_damage: bool,
    /// Whether the journal has lost records that had been acted on. That excuses errors, but no wrong result.
    pub has_lost_power: bool,
    /// Whether a client has gone before the scheduler had all that it sent.
    pub has_lost_messages: bool,
    pub has_retirements: bool,
    pub departed: BTreeSet<PeerId>,
    pub diaries: BTreeMap<ActorId, Diary>,
    finished: BTreeSet<TaskId>,
    pub freed: BTreeSet<TaskId>,
    /// The runs that have been aborted and have not finished, each with its worker.
    pub aborting: BTreeSet<(PeerId, Run)>,
    /// Those of which an actor has been told that they can no longer run.
    pub ended: BTreeSet<TaskId>,
    /// Whether a retry, or a run that was being aborted, may have asked for a result that had been freed.
    pub has_revived: bool,
}

/// What a task makes of the sum of all that it has read.
pub fn compute(id: RecipeId, sum: u64) -> u64 {
    (sum ^ (id as u64 + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

pub fn encode(index: usize) -> Vec<u8> {
    index.to_le_bytes().into()
}

pub fn decode(buffer: &Buffer) -> usize {
    usize::from_le_bytes(buffer[..].try_into().expect("the bytes are an index"))
}

impl Recipe {
    pub fn slots(&self) -> i32 {
        self.options.threads.max(1).cast_signed()
    }

    fn reads(&self) -> impl Iterator<Item = RecipeId> {
        self.inputs.iter().chain(&self.awaits).map(|(_, id)| *id).chain(self.children.iter().copied())
    }

    fn shares(&self) -> impl Iterator<Item = (RecipeId, u32)> {
        self.share.iter().flat_map(|share| share.members.iter().map(|&member| (member, share.index)))
    }
}

impl Book {
    pub fn add(&mut self, mut recipe: Recipe) -> RecipeId {
        let id = self.recipes.len();
        let parts = recipe.shares().map(|(member, index)| Some(compute(index as usize, self.recipes[member].serial?)));
        let mut terms = recipe.reads().map(|read| self.serial_sum(read)).chain(parts);
        let sum = terms.try_fold(0, |sum: u64, term| Some(sum.wrapping_add(term?)));
        drop(terms);
        recipe.serial = sum.filter(|_| !recipe.fails).map(|sum| compute(id, sum));
        self.recipes.push(recipe);
        id
    }

    /// A reader adds up a value and the futures inside it.
    fn serial_sum(&self, id: RecipeId) -> Option<u64> {
        let recipe = &self.recipes[id];
        Some(recipe.serial?.wrapping_add(recipe.returns.map_or(Some(0), |inner| self.serial_sum(inner))?))
    }

    pub fn produce(&mut self, value: Value, size: u64) -> (Product, Payload) {
        let payload = Payload::message_pack(encode(self.values.len()));
        self.values.push(value);
        let inline = (size <= INLINE_BYTES_MAX as u64).then(|| payload.clone());
        (Product { size, inline, holds: value.future.map(Ref::Task).into_iter().collect() }, payload)
    }

    pub fn produce_parts(&mut self, number: u64, size: u64) -> (Product, Payload) {
        let part = |index| self.produce(Value { number: compute(index, number), future: None }, size).1.header;
        let headers: Vec<_> = (0..PARTS as usize).map(part).collect();
        let parts: Vec<_> = headers.iter().map(|header| (Format::MessagePack, vec![(&header[..], 1)])).collect();
        let payload = Payload::of_parts(&parts);
        (
            Product { size, inline: (size <= INLINE_BYTES_MAX as u64).then(|| payload.clone()), holds: Vec::new() },
            payload,
        )
    }

    pub fn note_success(&mut self, task: TaskId) {
        let has_lost_results = self.deaths > 0 || self.has_damage || self.has_lost_power || self.has_retirements;
        assert!(
            self.finished.insert(task) || has_lost_results || self.has_revived,
            "task {task} ran again, though nothing was lost"
        );
    }

    pub fn open(&self, payload: &Payload) -> Value {
        let beyond_the_end = Value { number: 0, future: None };
        if payload.size() == 0 { beyond_the_end } else { self.values[decode(&payload.header)] }
    }

    /// Whether a fault or a cancellation accounts for this error.
    pub fn excuses(&self, id: RecipeId, error: ErrorKind) -> bool {
        if self.has_lost_power && matches!(error, ErrorKind::NotFound | ErrorKind::Lost) {
            return true;
        }
        let (mut seen, mut unseen) = (BTreeSet::new(), vec![id]);
        while let Some(id) = unseen.pop() {
            let recipe = &self.recipes[id];
            let is_fragile =
                |client| self.deaths > 0 || self.has_damage || self.has_revived || self.departed.contains(&client);
            let is_cause = match error {
                ErrorKind::Failed => recipe.fails,
                ErrorKind::Cancelled => recipe.cancelled,
                ErrorKind::Lost => self.deaths >= DEATHS_MAX || recipe.scattered_by.is_some_and(is_fragile),
                _ => false,
            };
            if is_cause {
                return true;
            }
            let members = recipe.shares().map(|(member, _)| member);
            unseen.extend(recipe.reads().chain(members).chain(recipe.returns).filter(|read| seen.insert(*read)));
        }
        false
    }

    pub fn judge(&self, task: TaskId, id: RecipeId, outcome: &callsheet_protocol::Result<u64>) {
        match outcome {
            Ok(sum) => assert_eq!(Some(*sum), self.serial_sum(id), "task {task} differs from the serial run"),
            Err(error) => assert!(self.excuses(id, error.kind()), "task {task} failed without cause: {error}"),
        }
    }
}
