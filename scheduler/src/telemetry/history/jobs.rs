//! The running counts of each job, and of each name of task within it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::ids::{ActorId, JobId, PeerId, TaskId};
use callsheet_protocol::measurements::Histogram;
use callsheet_protocol::transfers::LoggedTransfer;
use callsheet_protocol::views::{Counts, JobLabel, Stage, Step};
use callsheet_protocol::{Error, ErrorKind, Result};
use slotmap::SlotMap;

use super::Spent;
use super::entries::Chain;
use super::memory::MemoryCosts;
use super::meters::{Meters, SlotMeter};
use super::path::Path;
use super::profile::CallTree;
use crate::core::{Core, KindKey, clipped};
use crate::telemetry::Telemetry;
use crate::telemetry::board::Board;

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
    pub struct GroupKey;
    pub struct JobKey;
}

type Stages = [u64; Stage::ALL.len()];

#[derive(Default)]
pub struct JobLog {
    pub records: SlotMap<JobKey, JobRecord>,
    pub groups: SlotMap<GroupKey, Group>,
    pub by_id: BTreeMap<JobId, JobKey>,
    /// What each client has said of itself, until its job ends.
    labels: BTreeMap<JobId, JobLabel>,
    /// Jobs that nothing refers to any more, oldest first.
    retired: VecDeque<JobKey>,
    pub stages: Stages,
    pub spent: Spent,
    pub(super) slots: SlotMeter,
}

pub struct JobRecord {
    pub id: JobId,
    /// The name of its client in the cluster, such as `client-3`.
    pub client: Option<String>,
    pub label: Option<JobLabel>,
    pub started: f64,
    pub ended: Option<f64>,
    /// In the order first seen.
    pub groups: Vec<GroupKey>,
    by_name: BTreeMap<Arc<str>, GroupKey>,
    pub unfinished: u64,
    pub actors: u64,
    /// Those of them that are in a call, and when any last ran its code.
    pub busy_actors: BTreeSet<ActorId>,
    pub last_actor_work: f64,
    /// The meters as they stood when it last came to have unfinished tasks.
    pub busy_from: Meters,
    /// How far they moved in its earlier busy times.
    pub(super) earlier: Meters,
    /// That of the task which has ended last.
    pub path: Path,
    pub longest_chain: Chain,
    /// That chain, copied out of the log of tasks when the job ended.
    pub final_steps: Option<Vec<Step>>,
    /// By sender and receiver.
    pub links: BTreeMap<(PeerId, PeerId), Traffic>,
    pub actor_waits: BTreeMap<ActorId, f64>,
    pub memory: MemoryCosts,
    pub board: Board,
    pub calls: CallTree,
    pub transferred_bytes: u64,
    /// How often it has been saved since it ended.
    pub saves: u8,
}

impl JobRecord {
    pub fn name(&self) -> String {
        let given = self.label.as_ref().map(|label| &label.name).filter(|name| !name.is_empty());
        given.or(self.client.as_ref()).cloned().unwrap_or_else(|| format!("job-{:.8}", self.id.to_string()))
    }
}

#[derive(Default)]
pub struct Traffic {
    pub transfers: u64,
    pub bytes: u64,
    /// Time with a transfer under way; those that overlap count once.
    pub seconds: f64,
    busy_until: f64,
}

pub struct Group {
    pub job: JobId,
    pub record: JobKey,
    pub name: Arc<str>,
    pub span: Option<Arc<str>>,
    /// From the start of its first run to the end of its last.
    pub period: Option<(f64, f64)>,
    stages: Stages,
    pub runs: u64,
    pub spent: Spent,
    /// Time that lanes stood empty just before its short runs.
    pub gaps: f64,
    /// Of the time that runs spent computing.
    pub durations: Histogram,
    pub longest: f64,
    pub slowest: Option<Slowest>,
    pub output_bytes: u64,
    /// With all copies.
    pub stored_bytes: u64,
    pub peak_stored_bytes: u64,
    pub peak_heap_bytes: Option<u64>,
    /// Where its inputs come from, with the number of edges.
    pub sources: Vec<(GroupKey, u64)>,
    pub stuck: Option<Stuck>,
}

/// The run of a group that computed for longest.
#[derive(Clone, Copy)]
pub struct Slowest {
    pub compute: f64,
    pub task: TaskId,
    pub worker: PeerId,
    /// The cluster's slot time that went unused meanwhile.
    pub idle: f64,
}

/// The last time that no worker could take a group's tasks or actors.
pub struct Stuck {
    pub obstacle: String,
    pub since: f64,
    pub until: f64,
    pub tasks: u64,
}

impl Group {
    pub fn counts(&self) -> Counts {
        Counts::of(self.stages)
    }

    pub fn note_period(&mut self, start: f64, stop: f64) {
        self.period = Some(self.period.map_or((start, stop), |(first, last)| (first.min(start), last.max(stop))));
    }
}

impl JobLog {
    pub fn groups_of<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a Group> {
        job.groups.iter().map(|&group| &self.groups[group])
    }

    /// A client that has submitted and written nothing has no job to show.
    pub fn is_listed(&self, job: &JobRecord) -> bool {
        job.actors > 0 || job.board.is_used() || self.groups_of(job).any(|group| group.counts().total > 0)
    }

    /// Without `from`, a task is setting out, for the first time or to be recomputed.
    pub fn count(&mut self, key: GroupKey, from: Option<Stage>, to: Stage, now: f64) {
        let group = &mut self.groups[key];
        for stages in [&mut group.stages, &mut self.stages] {
            if let Some(from) = from {
                stages[from as usize] -= 1;
            }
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

    pub fn add_run(&mut self, key: GroupKey, run: Slowest, spent: &Spent, gap: f64) {
        let group = &mut self.groups[key];
        self.spent.add(spent);
        group.spent.add(spent);
        group.runs += 1;
        group.gaps += gap;
        group.durations.record(Duration::from_nanos((spent.compute * 1e9) as u64));
        group.longest = group.longest.max(spent.duration());
        if group.slowest.is_none_or(|slowest| run.compute > slowest.compute) {
            group.slowest = Some(run);
        }
    }

    pub fn add_actor_wait(&mut self, group: GroupKey, actor: ActorId, seconds: f64) {
        let waits = &mut self.records[self.groups[group].record].actor_waits;
        if waits.len() < AWAITED_ACTORS_PER_JOB_MAX || waits.contains_key(&actor) {
            *waits.entry(actor).or_default() += seconds;
        }
    }

    pub fn add_edge(&mut self, from: GroupKey, to: GroupKey) {
        let is_inside = self.groups[from].record == self.groups[to].record;
        let sources = &mut self.groups[to].sources;
        match sources.iter().position(|(source, _)| *source == from) {
            Some(index) => sources[index].1 += 1,
            None if is_inside && sources.len() < SOURCES_PER_GROUP_MAX => sources.push((from, 1)),
            None => {}
        }
    }

    pub fn offer_chain(&mut self, group: GroupKey, chain: Chain) {
        let longest = &mut self.records[self.groups[group].record].longest_chain;
        if chain.seconds >= longest.seconds {
            *longest = chain;
        }
    }

    pub(super) fn group_named(&mut self, record: JobKey, name: &str, span: Option<&str>) -> GroupKey {
        let job = &mut self.records[record];
        let name = clipped(name, NAME_BYTES_MAX);
        let fits = job.groups.len() < GROUPS_PER_JOB_MAX || job.by_name.contains_key(&*name);
        let name: Arc<str> = if fits { name.into() } else { OVERFLOW_GROUP.into() };
        *job.by_name.entry(Arc::clone(&name)).or_insert_with(|| {
            let key = self.groups.insert(Group {
                job: job.id,
                record,
                name,
                span: span.filter(|_| fits).map(|span| clipped(span, NAME_BYTES_MAX).into()),
                period: None,
                stages: Stages::default(),
                runs: 0,
                spent: Spent::default(),
                gaps: 0.0,
                durations: Histogram::default(),
                longest: 0.0,
                slowest: None,
                output_bytes: 0,
                stored_bytes: 0,
                peak_stored_bytes: 0,
                peak_heap_bytes: None,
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
        job.groups.into_iter().for_each(|group| drop(self.groups.remove(group)));
    }
}

pub fn unknown_job(job: impl std::fmt::Display) -> Error {
    let message = format!("no job has the id or name `{job}`; it may have submitted nothing, or ended long ago");
    Error::new(ErrorKind::NotFound, message)
}

impl Telemetry {
    /// A job's record, which is made when it is first needed.
    pub(in crate::telemetry) fn record_for(&mut self, core: &Core, id: JobId) -> JobKey {
        let (now, client) = (core.seconds(), core.jobs().get(&id).and_then(|job| job.owner));
        let log = &mut self.jobs;
        *log.by_id.entry(id).or_insert_with(|| {
            log.records.insert(JobRecord {
                id,
                client: client.and_then(|client| core.peers().get(&client)).map(|peer| peer.name.clone()),
                label: log.labels.get(&id).cloned(),
                started: now,
                ended: None,
                groups: Vec::new(),
                by_name: BTreeMap::new(),
                unfinished: 0,
                actors: 0,
                busy_actors: BTreeSet::new(),
                last_actor_work: f64::NEG_INFINITY,
                busy_from: Meters::default(),
                earlier: Meters::default(),
                path: Path::starting_at(now),
                longest_chain: Chain::default(),
                final_steps: None,
                links: BTreeMap::new(),
                actor_waits: BTreeMap::new(),
                memory: MemoryCosts::default(),
                board: Board::default(),
                calls: CallTree::default(),
                transferred_bytes: 0,
                saves: 0,
            })
        })
    }

    /// `is_gone` says that no kind refers to the job, so its record may be dropped in time.
    pub(in crate::telemetry) fn record_job_end(&mut self, core: &Core, id: JobId, is_gone: bool) {
        self.jobs.labels.remove(&id);
        let Some(&key) = self.jobs.by_id.get(&id) else { return };
        let (now, job) = (core.seconds(), &self.jobs.records[key]);
        let steps = (is_gone && job.final_steps.is_none()).then(|| self.steps_of(job.longest_chain));
        let log = &mut self.jobs;
        let job = &mut log.records[key];
        job.ended.get_or_insert(now);
        job.final_steps = job.final_steps.take().or(steps);
        if is_gone && log.is_listed(&log.records[key]) {
            log.retired.push_back(key);
        } else if is_gone {
            log.forget(key);
        }
        if log.retired.len() > ENDED_JOBS_KEPT
            && let Some(oldest) = log.retired.pop_front()
        {
            log.forget(oldest);
        }
    }

    pub fn on_label(&mut self, job: JobId, JobLabel { name, host, user }: &JobLabel) {
        let [name, host, user] = [name, host, user].map(|text| clipped(text, NAME_BYTES_MAX));
        let label = JobLabel { name, host, user };
        if let Some(&record) = self.jobs.by_id.get(&job) {
            self.jobs.records[record].label = Some(label.clone());
        }
        self.jobs.labels.insert(job, label);
    }

    /// Counts results that `receiver` has fetched from another worker towards the job that made the first of them.
    pub(super) fn record_fetch(&mut self, core: &Core, receiver: PeerId, transfer: &LoggedTransfer) {
        let identity = transfer.keys.first().and_then(|&(task, _)| self.identity_of(core, task));
        let Some(group) = identity.and_then(|(group, _)| self.jobs.groups.get(group)) else { return };
        let JobRecord { links, transferred_bytes, .. } = &mut self.jobs.records[group.record];
        *transferred_bytes = transferred_bytes.saturating_add(transfer.total);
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

    pub(in crate::telemetry) fn record_stuck(&mut self, core: &Core, kind: KindKey, obstacle: &str, since: Duration) {
        let (until, group) = (core.seconds(), &mut self.jobs.groups[self.kinds[kind]]);
        let (obstacle, tasks) = (obstacle.to_owned(), group.counts().queued);
        group.stuck = Some(Stuck { obstacle, since: since.as_secs_f64(), until, tasks });
    }

    /// Finds the group that a new kind's tasks will count towards.
    pub(in crate::telemetry) fn record_kind(
        &mut self,
        core: &Core,
        kind: KindKey,
        job: JobId,
        name: &str,
        span: Option<&str>,
    ) {
        let (record, log) = (self.record_for(core, job), &mut self.jobs);
        // A task that outlives its job may still submit for it.
        log.retired.retain(|retired| *retired != record);
        self.kinds.insert(kind, log.group_named(record, name, span));
    }

    pub fn cancelled_in(&self, job: JobId) -> Result<u64> {
        Ok(self.jobs.groups_of(self.job_record(job)?).map(|group| group.counts().cancelled).sum())
    }

    pub(in crate::telemetry) fn job_record(&self, id: JobId) -> Result<&JobRecord> {
        let log = &self.jobs;
        log.by_id.get(&id).map(|&key| &log.records[key]).ok_or_else(|| unknown_job(id))
    }

    pub(in crate::telemetry) fn group_of(&self, kind: KindKey) -> &Group {
        &self.jobs.groups[self.kinds[kind]]
    }
}
