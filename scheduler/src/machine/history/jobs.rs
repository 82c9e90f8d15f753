//! The running counts of each job, and of each name of task within it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::ids::{ActorId, JobId, PeerId, TaskId};
use callsheet_protocol::measurements::Histogram;
use callsheet_protocol::messages::Kind;
use callsheet_protocol::transfers::LoggedTransfer;
use callsheet_protocol::views::{Counts, Stage, Step};
use slotmap::SlotMap;

use super::entries::Chain;
use super::{Spent, clipped};
use crate::machine::board::Board;
use crate::machine::memory::MemoryCosts;
use crate::machine::{KindKey, Machine, TaskKey};

const ENDED_JOBS_KEPT: usize = 100;
/// Further names share one group.
const GROUPS_PER_JOB_MAX: usize = 500;
const OVERFLOW_GROUP: &str = "(other)";
const NAME_BYTES_MAX: usize = 256;
/// Of the groups that one group takes inputs from.
const SOURCES_PER_GROUP_MAX: usize = 64;
/// All pairs of 64 workers.
const LINKS_PER_JOB_MAX: usize = 4096;
const AWAITED_ACTORS_PER_JOB_MAX: usize = 1000;

slotmap::new_key_type! {
    pub(in crate::machine) struct GroupKey;
    pub(in crate::machine) struct JobKey;
}

type Stages = [u64; Stage::ALL.len()];

#[derive(Default)]
pub(in crate::machine) struct Ledger {
    pub records: SlotMap<JobKey, JobRecord>,
    pub groups: SlotMap<GroupKey, Group>,
    pub by_id: BTreeMap<JobId, JobKey>,
    by_client: BTreeMap<PeerId, JobKey>,
    /// Jobs that nothing refers to any more, oldest first.
    retired: VecDeque<JobKey>,
    pub stages: Stages,
    pub spent: Spent,
    /// The cluster's threads, when that number last changed, and the slot time offered until then.
    capacity: (f64, f64, f64),
}

pub(in crate::machine) struct JobRecord {
    pub id: JobId,
    pub name: String,
    client: Option<PeerId>,
    pub started: f64,
    pub ended: Option<f64>,
    /// In the order first seen.
    pub groups: Vec<GroupKey>,
    by_name: BTreeMap<Arc<str>, GroupKey>,
    pub unfinished: u64,
    pub actors: u64,
    /// The meters as they stood when it last came to have unfinished tasks.
    pub busy_from: Meters,
    /// How far they moved in its earlier busy times.
    earlier: Meters,
    pub longest_chain: Chain,
    /// That chain, copied out of the log of tasks when the job ended.
    pub final_steps: Option<Vec<Step>>,
    /// By sender and receiver.
    pub links: BTreeMap<(PeerId, PeerId), Traffic>,
    pub actor_waits: BTreeMap<ActorId, f64>,
    pub memory: MemoryCosts,
    pub board: Board,
}

/// Three totals of the whole cluster, in seconds, that only grow.
#[derive(Clone, Copy, Default)]
pub(in crate::machine) struct Meters {
    pub time: f64,
    pub offered: f64,
    pub used: f64,
}

impl Meters {
    fn advanced(self, from: Self, to: Self) -> Self {
        Self {
            time: self.time + (to.time - from.time),
            offered: self.offered + (to.offered - from.offered),
            used: self.used + (to.used - from.used),
        }
    }
}

#[derive(Default)]
pub(in crate::machine) struct Traffic {
    pub transfers: u64,
    pub bytes: u64,
    /// Time with a transfer under way; those that overlap count once.
    pub seconds: f64,
    busy_until: f64,
}

pub(in crate::machine) struct Group {
    pub job: JobId,
    pub record: JobKey,
    pub name: Arc<str>,
    stages: Stages,
    pub runs: u64,
    pub spent: Spent,
    /// Time that lanes stood empty just before its short runs.
    pub gaps: f64,
    /// Of the time that runs spent computing.
    pub durations: Histogram,
    pub longest: f64,
    /// The run that computed for longest.
    pub slowest: Option<(f64, TaskId, PeerId)>,
    pub output_bytes: u64,
    /// Where its inputs come from, with the number of edges.
    pub sources: Vec<(GroupKey, u64)>,
    pub stuck: Option<Stuck>,
}

/// The last time that no worker could take a group's tasks or actors.
pub(in crate::machine) struct Stuck {
    pub obstacle: String,
    pub since: f64,
    pub until: f64,
    pub tasks: u64,
}

impl Group {
    pub fn counts(&self) -> Counts {
        Counts::of(self.stages)
    }
}

impl Ledger {
    pub fn set_threads(&mut self, threads: u64, now: f64) {
        self.capacity = (threads as f64, now, self.meters(now).offered);
    }

    fn meters(&self, now: f64) -> Meters {
        let (threads, since, offered) = self.capacity;
        Meters { time: now, offered: offered + threads * (now - since), used: self.spent.slot_time() }
    }

    /// How far the meters have moved while the job had unfinished tasks.
    pub fn while_busy(&self, job: &JobRecord, now: f64) -> Meters {
        if job.unfinished == 0 { job.earlier } else { job.earlier.advanced(job.busy_from, self.meters(now)) }
    }

    pub fn groups_of<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a Group> {
        job.groups.iter().map(|&group| &self.groups[group])
    }

    /// A client that has submitted and written nothing has no job to show.
    pub fn is_listed(&self, job: &JobRecord) -> bool {
        job.actors > 0 || job.board.is_used() || self.groups_of(job).any(|group| group.counts().total > 0)
    }

    /// Without `from`, a task is setting out, for the first time or to be recomputed.
    pub(super) fn count(&mut self, key: GroupKey, from: Option<Stage>, to: Stage, now: f64) {
        let group = &mut self.groups[key];
        for stages in [&mut group.stages, &mut self.stages] {
            from.inspect(|&from| stages[from as usize] -= 1);
            stages[to as usize] += 1;
        }
        if from.is_none() == to.is_final() {
            return;
        }
        let (record, meters) = (group.record, self.meters(now));
        let job = &mut self.records[record];
        job.unfinished = if from.is_none() { job.unfinished + 1 } else { job.unfinished - 1 };
        match (from, job.unfinished) {
            (None, 1) => job.busy_from = meters,
            (_, 0) => job.earlier = job.earlier.advanced(job.busy_from, meters),
            _ => {}
        }
    }

    pub(super) fn add_run(&mut self, key: GroupKey, task: TaskId, worker: PeerId, spent: &Spent, gap: f64) {
        let group = &mut self.groups[key];
        self.spent.add(spent);
        group.spent.add(spent);
        group.runs += 1;
        group.gaps += gap;
        group.durations.record(Duration::from_nanos((spent.compute * 1e9) as u64));
        group.longest = group.longest.max(spent.duration());
        if group.slowest.is_none_or(|(compute, ..)| spent.compute > compute) {
            group.slowest = Some((spent.compute, task, worker));
        }
    }

    pub(super) fn add_actor_wait(&mut self, group: GroupKey, actor: ActorId, seconds: f64) {
        let waits = &mut self.records[self.groups[group].record].actor_waits;
        if waits.len() < AWAITED_ACTORS_PER_JOB_MAX || waits.contains_key(&actor) {
            *waits.entry(actor).or_default() += seconds;
        }
    }

    pub(super) fn offer_chain(&mut self, group: GroupKey, chain: Chain) {
        let longest = &mut self.records[self.groups[group].record].longest_chain;
        if chain.seconds >= longest.seconds {
            *longest = chain;
        }
    }

    fn group_named(&mut self, record: JobKey, name: &str) -> GroupKey {
        let job = &mut self.records[record];
        let name = clipped(name, NAME_BYTES_MAX);
        let fits = job.groups.len() < GROUPS_PER_JOB_MAX || job.by_name.contains_key(&*name);
        let name: Arc<str> = if fits { name.into() } else { OVERFLOW_GROUP.into() };
        *job.by_name.entry(Arc::clone(&name)).or_insert_with(|| {
            let key = self.groups.insert(Group {
                job: job.id,
                record,
                name,
                stages: Stages::default(),
                runs: 0,
                spent: Spent::default(),
                gaps: 0.0,
                durations: Histogram::default(),
                longest: 0.0,
                slowest: None,
                output_bytes: 0,
                sources: Vec::new(),
                stuck: None,
            });
            job.groups.push(key);
            key
        })
    }

    fn forget(&mut self, key: JobKey) {
        let Some(job) = self.records.remove(key) else { return };
        self.by_id.remove(&job.id);
        job.client.map(|client| self.by_client.remove(&client));
        job.groups.into_iter().for_each(|group| drop(self.groups.remove(group)));
    }
}

impl Machine {
    /// A job's record, which is made when it is first needed.
    pub(in crate::machine) fn record_for(&mut self, id: JobId) -> JobKey {
        let (now, client) = (self.seconds(), self.jobs.get(&id).and_then(|job| job.owner));
        let ledger = &mut self.history.jobs;
        let record = *ledger.by_id.entry(id).or_insert_with(|| {
            let name = client.and_then(|client| self.peers.get(&client)).map(|peer| peer.name.clone());
            ledger.records.insert(JobRecord {
                id,
                name: name.unwrap_or_else(|| format!("job-{:.8}", id.to_string())),
                client,
                started: now,
                ended: None,
                groups: Vec::new(),
                by_name: BTreeMap::new(),
                unfinished: 0,
                actors: 0,
                busy_from: Meters::default(),
                earlier: Meters::default(),
                longest_chain: Chain::default(),
                final_steps: None,
                links: BTreeMap::new(),
                actor_waits: BTreeMap::new(),
                memory: MemoryCosts::default(),
                board: Board::default(),
            })
        });
        ledger.by_client.extend(client.map(|client| (client, record)));
        record
    }

    /// The group that a new kind's tasks will count towards.
    pub(in crate::machine) fn group_for(&mut self, kind: &Kind) -> GroupKey {
        let (record, ledger) = (self.record_for(kind.job), &mut self.history.jobs);
        // A task that outlives its job may still submit for it.
        ledger.retired.retain(|retired| *retired != record);
        ledger.group_named(record, kind.name())
    }

    /// `is_gone` says that no kind refers to the job, so its record may be dropped in time.
    pub(in crate::machine) fn record_job_end(&mut self, id: JobId, is_gone: bool) {
        let Some(&key) = self.history.jobs.by_id.get(&id) else { return };
        let (now, job) = (self.seconds(), &self.history.jobs.records[key]);
        let steps = (is_gone && job.final_steps.is_none()).then(|| self.steps_of(job.longest_chain));
        let ledger = &mut self.history.jobs;
        let job = &mut ledger.records[key];
        job.ended.get_or_insert(now);
        job.final_steps = job.final_steps.take().or(steps);
        if is_gone && ledger.is_listed(&ledger.records[key]) {
            ledger.retired.push_back(key);
        } else if is_gone {
            ledger.forget(key);
        }
        if ledger.retired.len() > ENDED_JOBS_KEPT
            && let Some(oldest) = ledger.retired.pop_front()
        {
            ledger.forget(oldest);
        }
    }

    pub(in crate::machine) fn record_edges(&mut self, key: TaskKey) {
        let (task, groups) = (&self.tasks[key], &mut self.history.jobs.groups);
        let to = self.kinds[task.kind].group;
        for &input in &task.inputs {
            let from = self.kinds[self.tasks[input].kind].group;
            let is_inside = groups[from].record == groups[to].record;
            let sources = &mut groups[to].sources;
            match sources.iter().position(|(source, _)| *source == from) {
                Some(index) => sources[index].1 += 1,
                None if is_inside && sources.len() < SOURCES_PER_GROUP_MAX => sources.push((from, 1)),
                None => {}
            }
        }
    }

    /// Counts results that `receiver` has fetched from another worker towards the job that made them.
    pub(in crate::machine) fn record_fetch(&mut self, receiver: PeerId, transfer: &LoggedTransfer) {
        let (Some(&(task, _)), ledger) = (transfer.keys.first(), &mut self.history.jobs) else { return };
        // The result may have been dropped before the report came.
        let record = match self.task_keys.get(&task) {
            Some(&key) => Some(ledger.groups[self.kinds[self.tasks[key].kind].group].record),
            None => ledger.by_client.get(&task.submitter()).copied(),
        };
        let Some(JobRecord { links, .. }) = record.and_then(|record| ledger.records.get_mut(record)) else { return };
        let pair = (transfer.peer, receiver);
        if (transfer.stop - transfer.start).is_finite()
            && (links.len() < LINKS_PER_JOB_MAX || links.contains_key(&pair))
        {
            let link = links.entry(pair).or_default();
            link.transfers += 1;
            link.bytes = link.bytes.saturating_add(transfer.total);
            link.seconds += (transfer.stop - transfer.start.max(link.busy_until)).max(0.0);
            link.busy_until = link.busy_until.max(transfer.stop);
        }
    }

    pub(in crate::machine) fn record_stuck(&mut self, kind: KindKey, obstacle: &str, since: Duration) {
        let (until, group) = (self.seconds(), &mut self.history.jobs.groups[self.kinds[kind].group]);
        let (obstacle, tasks) = (obstacle.to_owned(), group.counts().queued);
        group.stuck = Some(Stuck { obstacle, since: since.as_secs_f64(), until, tasks });
    }
}
