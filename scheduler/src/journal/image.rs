//! What a run of records adds up to. It is what a scheduler is restored from, and what compaction writes back.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek};

use callsheet_protocol::Result;
use callsheet_protocol::block_file::Next;
use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::error::ErrorId;
use callsheet_protocol::ids::{ActorId, Function, JobId, PeerId, Ref, Run, TaskId};
use callsheet_protocol::messages::{Join, Kind, Product, Program, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::FORMAT;
use super::record::{ActorRecipe, ActorState, Life, Progress, Recipe, Record};
use crate::coordination::Store;

/// The cluster, as far as it outlasts its scheduler. Wants and copies may name peers that have left.
#[derive(Default)]
pub struct Image {
    pub(crate) peers_reserved: u32,
    pub(crate) lives: u32,
    pub(crate) members: BTreeMap<PeerId, Member>,
    pub(crate) kinds: BTreeMap<u64, Kind>,
    pub(crate) tasks: BTreeMap<TaskId, StoredTask>,
    pub(crate) actors: BTreeMap<ActorId, StoredActor>,
    pub(crate) pins: BTreeMap<JobId, BTreeSet<Ref>>,
    pub(crate) programs: BTreeMap<String, Program>,
    pub(crate) broadcasts: Vec<(String, Buffer)>,
    pub(crate) coordination: Store,
    pub(crate) functions_seen: BTreeSet<Function>,
}

pub(crate) struct Member {
    pub name: String,
    pub join: Join,
    pub heard: u64,
    pub is_retiring: bool,
    pub kinds: BTreeMap<u32, u64>,
}

pub(crate) struct StoredTask {
    pub recipe: Recipe,
    pub attempt: u32,
    pub progress: Progress,
    pub holders: SmallVec<[PeerId; 2]>,
    pub wanted_by: SmallVec<[PeerId; 2]>,
    pub is_detached: bool,
    pub retained: Option<Box<Product>>,
}

pub(crate) struct StoredActor {
    pub birth: ActorRecipe,
    pub state: ActorState,
    pub life: Life,
    pub wanted_by: SmallVec<[PeerId; 2]>,
}

/// How far a journal could be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Extent {
    /// The bytes that were sound.
    pub bytes: u64,
    /// Whether the rest, if there is any, is more than a write that a crash cut short.
    pub is_damaged: bool,
}

impl Image {
    /// Reads a journal of this length, as far as it is sound.
    ///
    /// A first pass finds the tasks that are left at its end, so memory goes with those, not with the most at any time.
    pub fn read(mut source: impl Read + Seek, length: u64) -> Result<(Self, Extent)> {
        let needed = needed_tasks(&mut source, length)?;
        source.rewind()?;
        let mut image = Self::default();
        let extent = for_each_record(source, length, |record| match record {
            Record::Task(id, _) if !needed.contains(&id) => {}
            record => image.apply(record),
        })?;
        Ok((image, extent))
    }

    /// Takes in one more record. One about something unknown is ignored.
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Counters { peers, lives } => (self.peers_reserved, self.lives) = (peers, lives),
            Record::Seen(functions) => self.functions_seen.extend(*functions.0),
            Record::Joined(id, name, join) => {
                if let Role::Worker(spec) = &join.0.role {
                    self.functions_seen.extend(spec.functions.iter().cloned());
                }
                self.members
                    .insert(id, Member { name, join: *join.0, heard: 0, is_retiring: false, kinds: BTreeMap::new() });
            }
            Record::Left(id) => drop(self.members.remove(&id)),
            Record::Heard(id, count) => self.change_member(id, |member| member.heard = count),
            Record::Retiring(id) => self.change_member(id, |member| member.is_retiring = true),
            Record::Kind(serial, kind) => drop(self.kinds.insert(serial, *kind.0)),
            Record::KindGone(serial) => drop(self.kinds.remove(&serial)),
            Record::Numbered(id, number, serial) => {
                self.change_member(id, |member| _ = member.kinds.insert(number, serial))
            }
            Record::Unnumbered(id, number) => self.change_member(id, |member| _ = member.kinds.remove(&number)),
            Record::Task(id, recipe) => {
                let progress = if recipe.body.is_some() { Progress::Unfinished } else { Progress::Promised };
                let (holders, wanted_by) = (SmallVec::new(), smallvec::smallvec![PeerId::of(id)]);
                self.tasks.insert(
                    id,
                    StoredTask { recipe, attempt: 0, progress, holders, wanted_by, is_detached: false, retained: None },
                );
            }
            Record::Progress(run, progress) => self.change_task(run.task, |task| {
                if progress.is_final(&task.recipe) {
                    task.recipe = Recipe { kind: task.recipe.kind, ..Recipe::default() };
                }
                task.is_detached &= !matches!(progress, Progress::Done(_) | Progress::Failed(_));
                (task.attempt, task.progress, task.holders) = (run.attempt, progress, SmallVec::new());
            }),
            Record::Nested(id, origin) => self.change_task(id, |task| task.recipe.origin = Some(origin)),
            Record::Parts(id, parts) => self.change_task(id, |task| task.recipe.parts = parts),
            Record::Yielded(id, mark) => self.change_task(id, |task| task.recipe.mark = Some(mark)),
            Record::Confined(run) => self.change_task(run.task, |task| task.recipe.confined = Some(run.attempt)),
            Record::FailedLike(run, other) => {
                if let Some(StoredTask { progress: Progress::Failed(error), .. }) = self.tasks.get(&other) {
                    self.apply(Record::Progress(run, Progress::Failed(error.clone())));
                }
            }
            Record::Copy(id, holder) => self.change_task(id, |task| add(&mut task.holders, holder)),
            Record::Retained(id, product) => self.change_task(id, |task| {
                task.recipe.holds = product.holds.as_slice().into();
                task.retained = Some(product);
            }),
            Record::Detached(id) => self.change_task(id, |task| task.is_detached = true),
            Record::TaskGone(id) => drop(self.tasks.remove(&id)),
            Record::Want(peer, reference) => self.change_wants(reference, |wanted_by| add(wanted_by, peer)),
            Record::Release(peer, reference) => {
                self.change_wants(reference, |wanted_by| wanted_by.retain(|other| *other != peer))
            }
            Record::Pin(job, reference) => drop(self.pins.entry(job).or_default().insert(reference)),
            Record::Unpinned(job) => drop(self.pins.remove(&job)),
            Record::Actor(id, birth) => {
                let (state, life, wanted_by) = Default::default();
                self.actors.insert(id, StoredActor { birth: *birth.0, state, life, wanted_by });
            }
            Record::ActorChanged(id, change) => self.change_actor(id, |actor| (actor.state, actor.life) = *change.0),
            Record::OriginSpent(id) => {
                self.change_actor(id, |actor| (actor.birth.origin, actor.birth.holds) = Default::default())
            }
            Record::ActorGone(id) => drop(self.actors.remove(&id)),
            Record::Program(program) => drop(self.programs.insert(program.0.hash.clone(), *program.0)),
            Record::ProgramGone(hash) => drop(self.programs.remove(&hash)),
            Record::Broadcast(name, body) => {
                self.broadcasts.retain(|(kept, _)| *kept != name);
                self.broadcasts.push((name, body));
            }
            Record::Coordination(change) => self.coordination.replay(*change),
            Record::BroadcastGone(name) => self.broadcasts.retain(|(kept, _)| *kept != name),
        }
    }

    /// Gives `write` the fewest records that add up to it.
    pub fn rewrite(self, mut write: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
        let present: BTreeSet<_> = self.members.keys().copied().collect();
        let heard: Vec<_> = self.members.iter().map(|(id, member)| Record::Heard(*id, member.heard)).collect();
        write(Record::Counters { peers: self.peers_reserved, lives: self.lives })?;
        let used: BTreeSet<_> = self.kinds.values().flat_map(|kind| &kind.functions).collect();
        write(Record::Seen(
            Vec::from_iter(self.functions_seen.iter().filter(|seen| used.contains(seen)).cloned()).into(),
        ))?;
        self.programs.into_values().try_for_each(|program| write(Record::Program(program.into())))?;
        self.broadcasts.into_iter().try_for_each(|(name, body)| write(Record::Broadcast(name, body)))?;
        self.kinds.into_iter().try_for_each(|(serial, kind)| write(Record::Kind(serial, kind.into())))?;
        for (id, Member { name, join, is_retiring, kinds, .. }) in self.members {
            write(Record::Joined(id, name, join.into()))?;
            is_retiring.then(|| write(Record::Retiring(id))).transpose()?;
            kinds.into_iter().try_for_each(|(number, serial)| write(Record::Numbered(id, number, serial)))?;
        }
        for (id, StoredActor { birth, state, life, wanted_by }) in self.actors {
            write(Record::Actor(id, birth.into()))?;
            write(Record::ActorChanged(id, (state, life).into()))?;
            wanted_by
                .iter()
                .filter(|peer| present.contains(peer))
                .try_for_each(|peer| write(Record::Want(*peer, Ref::Actor(id))))?;
        }
        let mut first_to_fail = FxHashMap::default();
        for (task, StoredTask { recipe, attempt, progress, holders, wanted_by, is_detached, retained }) in self.tasks {
            let is_new = attempt == 0 && recipe.body.is_some() && matches!(progress, Progress::Unfinished);
            let (origin, parts, mark, confined) = (recipe.origin, recipe.parts.clone(), recipe.mark, recipe.confined);
            write(Record::Task(task, recipe))?;
            if let Some(origin) = origin {
                write(Record::Nested(task, origin))?;
            }
            if let Some(product) = retained {
                write(Record::Retained(task, product))?;
            }
            if !parts.is_empty() {
                write(Record::Parts(task, parts))?;
            }
            if let Some(mark) = mark {
                write(Record::Yielded(task, mark))?;
            }
            if let Some(attempt) = confined {
                write(Record::Confined(Run { task, attempt }))?;
            }
            let first = match &progress {
                Progress::Failed(error) => *first_to_fail.entry(ErrorId::of(error)).or_insert(task),
                _ => task,
            };
            if first != task {
                write(Record::FailedLike(Run { task, attempt }, first))?;
            } else if !is_new {
                write(Record::Progress(Run { task, attempt }, progress))?;
            }
            holders
                .iter()
                .filter(|peer| present.contains(peer))
                .try_for_each(|peer| write(Record::Copy(task, *peer)))?;
            is_detached.then(|| write(Record::Detached(task))).transpose()?;
            let submitter = PeerId::of(task);
            (!wanted_by.contains(&submitter))
                .then(|| write(Record::Release(submitter, Ref::Task(task))))
                .transpose()?;
            let mut others = wanted_by.iter().filter(|peer| **peer != submitter && present.contains(peer));
            others.try_for_each(|peer| write(Record::Want(*peer, Ref::Task(task))))?;
        }
        for (job, pins) in self.pins {
            pins.into_iter().try_for_each(|reference| write(Record::Pin(job, reference)))?;
        }
        self.coordination
            .into_changes()
            .into_iter()
            .try_for_each(|change| write(Record::Coordination(change.into())))?;
        // Last, so that a journal which is cut short does not claim to have all that its peers sent.
        heard.into_iter().try_for_each(write)
    }

    fn change_member(&mut self, id: PeerId, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(&id) {
            change(member);
        }
    }

    fn change_task(&mut self, id: TaskId, change: impl FnOnce(&mut StoredTask)) {
        if let Some(task) = self.tasks.get_mut(&id) {
            change(task);
        }
    }

    fn change_actor(&mut self, id: ActorId, change: impl FnOnce(&mut StoredActor)) {
        if let Some(actor) = self.actors.get_mut(&id) {
            change(actor);
        }
    }

    fn change_wants(&mut self, reference: Ref, change: impl FnOnce(&mut SmallVec<[PeerId; 2]>)) {
        let wanted_by = match reference {
            Ref::Task(id) => self.tasks.get_mut(&id).map(|task| &mut task.wanted_by),
            Ref::Actor(id) => self.actors.get_mut(&id).map(|actor| &mut actor.wanted_by),
        };
        if let Some(wanted_by) = wanted_by {
            // A named actor sees clients come and go for ever.
            if wanted_by.len() > 2 * self.members.len() {
                wanted_by.retain(|peer| self.members.contains_key(peer));
            }
            change(wanted_by);
        }
    }
}

fn for_each_record(source: impl Read, length: u64, mut take: impl FnMut(Record)) -> Result<Extent> {
    let mut reader = FORMAT.read(source, length)?;
    loop {
        let bytes = reader.offset();
        let next = reader.next_block()?;
        match if let Next::Block(block) = &next { Record::decode_all(block) } else { None } {
            Some(records) => records.into_iter().for_each(&mut take),
            None => return Ok(Extent { bytes, is_damaged: !matches!(next, Next::End | Next::Torn) }),
        }
    }
}

/// Those that are not gone at the end, and those whose errors others share.
fn needed_tasks(source: impl Read, length: u64) -> Result<FxHashSet<TaskId>> {
    let (mut left, mut first_to_fail) = (FxHashSet::default(), FxHashSet::default());
    for_each_record(source, length, |record| match record {
        Record::Task(id, _) => _ = left.insert(id),
        Record::TaskGone(id) => _ = left.remove(&id),
        Record::FailedLike(_, first) => _ = first_to_fail.insert(first),
        _ => {}
    })?;
    left.extend(first_to_fail);
    left.shrink_to_fit();
    Ok(left)
}

fn add(peers: &mut SmallVec<[PeerId; 2]>, peer: PeerId) {
    if !peers.contains(&peer) {
        peers.push(peer);
    }
}

#[cfg(test)]
mod tests {
    use callsheet_protocol::Error;
    use callsheet_protocol::block_file::write_block;

    use super::*;

    #[test]
    fn a_task_that_is_gone_is_read_only_for_an_error_that_it_shares() {
        let [gone, back, first, sharer] = ["3-1", "3-2", "3-3", "3-4"].map(|id| id.parse::<TaskId>().unwrap());
        let (mut block, mut file) = (Vec::new(), Vec::new());
        let added = [gone, back, first, sharer].map(|id| Record::Task(id, Recipe::default()));
        let failed = [
            Record::Progress(Run { task: first, attempt: 0 }, Progress::Failed(Error::other("shared"))),
            Record::FailedLike(Run { task: sharer, attempt: 0 }, first),
        ];
        let records = added.into_iter().chain(failed).chain([gone, back, first].map(Record::TaskGone));
        records.chain([Record::Task(back, Recipe::default())]).for_each(|record| record.encode(&mut block));
        let header = FORMAT.write_header(&mut file).unwrap();
        let length = write_block(&mut file, header, &block).unwrap();

        assert_eq!(needed_tasks(&file[..], length).unwrap(), FxHashSet::from_iter([back, first, sharer]));
        let (image, _) = Image::read(io::Cursor::new(file), length).unwrap();
        assert!(image.tasks.keys().eq([&back, &sharer]));
        assert!(matches!(&image.tasks[&sharer].progress, Progress::Failed(error) if error.message() == "shared"));
    }
}
