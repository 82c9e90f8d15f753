//! Jobs, their progress and their errors.

use callsheet_protocol::Result;
use callsheet_protocol::ids::JobId;
use callsheet_protocol::views::{
    Counts, Dependency, Errors, GroupView, JobDetail, JobView, Jobs, Progress, Stage, Totals,
};

use super::View;
use crate::telemetry::history::jobs::{Group, JobRecord, unknown_job};

const JOBS_LISTED_MAX: usize = 1_000;
const GROUPS_LISTED_MAX: usize = 1_000;
/// A shorter pause between the calls of its actors does not make a job idle.
const ACTOR_PAUSE_SECONDS: f64 = 1.0;

/// The slot time that a run takes up, with what comes between runs.
fn cost_per_run(group: &Group) -> Option<f64> {
    (group.runs > 0).then(|| (group.spent.slot_time() + group.gaps) / group.runs as f64)
}

impl View<'_> {
    /// Newest first.
    fn listed_jobs(&self) -> Vec<&JobRecord> {
        let is_listed =
            |job: &&JobRecord| self.history.jobs.is_listed(job) && !self.history.saved.contains_key(&job.id);
        let mut jobs: Vec<_> = self.history.jobs.records.values().filter(is_listed).collect();
        jobs.sort_by(|a, b| b.started.total_cmp(&a.started));
        jobs
    }

    /// With those from before this scheduler started, newest first.
    fn all_jobs(&self) -> Vec<JobView> {
        let saved = self.history.saved.values().map(|(saved, _)| saved.detail.job.clone());
        let present = self.listed_jobs().into_iter().take(JOBS_LISTED_MAX).map(|job| self.job_view(job));
        let mut jobs: Vec<_> = present.chain(saved).collect();
        jobs.sort_by(|a, b| b.started.total_cmp(&a.started));
        jobs
    }

    pub(super) fn jobs_view(&self) -> Jobs {
        Jobs { jobs: self.all_jobs() }
    }

    pub(super) fn job_detail(&self, text: &str) -> Result<JobDetail> {
        let is_it = |job: &JobView| job.name == text || job.client.as_deref() == Some(text);
        let named = || self.all_jobs().into_iter().find(is_it).map(|job| job.id);
        let id = text.parse().ok().or_else(named).ok_or_else(|| unknown_job(text))?;
        if let Some((saved, _)) = self.history.saved.get(&id) {
            return Ok(saved.detail.clone());
        }
        let job = self.history.job_record(id).ok().filter(|job| self.history.jobs.is_listed(job));
        job.map(|job| self.detail_of(job)).ok_or_else(|| unknown_job(text))
    }

    pub(in crate::telemetry) fn detail_of(&self, job: &JobRecord) -> JobDetail {
        let log = &self.history.jobs;
        let dependencies = log.groups_of(job).flat_map(|to| {
            let edge = |&(from, edges)| Dependency { from: log.groups[from].name.clone(), to: to.name.clone(), edges };
            to.sources.iter().map(edge)
        });
        let groups = self.group_views(job).collect();
        JobDetail { job: self.job_view(job), groups, dependencies: dependencies.collect() }
    }

    pub(super) fn job_view(&self, job: &JobRecord) -> JobView {
        let groups = || self.history.jobs.groups_of(job);
        let mut stages = [0; Stage::ALL.len()];
        groups().flat_map(|group| group.counts().by_stage()).for_each(|(stage, count)| stages[stage as usize] += count);
        let (runs, cost) = groups()
            .fold((0.0, 0.0), |sum, group| (sum.0 + group.runs as f64, sum.1 + group.spent.slot_time() + group.gaps));
        // A group that has not begun is taken to be like the rest.
        let work =
            groups().map(|group| group.counts().unfinished() as f64 * cost_per_run(group).unwrap_or(cost / runs));
        let state = match job.ended {
            Some(_) => "ended",
            None if job.unfinished > 0 || !job.busy_actors.is_empty() => "running",
            None if self.core.seconds() < job.last_actor_work + ACTOR_PAUSE_SECONDS => "running",
            None => "idle",
        };
        JobView {
            id: job.id,
            name: job.name(),
            client: job.client.clone(),
            host: job.label.as_ref().map(|label| label.host.clone()),
            user: job.label.as_ref().map(|label| label.user.clone()),
            state: state.to_owned(),
            started: job.started,
            ended: job.ended,
            tasks: Counts::of(stages),
            actors: job.actors,
            compute: groups().map(|group| group.spent.compute).fold(0.0, |sum, compute| sum + compute),
            transferred_bytes: job.transferred_bytes,
            time_left: self.time_for(work.sum(), job.unfinished).filter(|_| runs > 0.0),
        }
    }

    /// How long these tasks would take with the cluster to themselves.
    fn time_for(&self, work: f64, tasks: u64) -> Option<f64> {
        let slots = tasks.min(self.core.directory().threads);
        (slots > 0).then(|| work / slots as f64)
    }

    fn group_views<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = GroupView> {
        self.history.jobs.groups_of(job).filter(|group| group.counts().total > 0).map(|group| {
            let (tasks, has_run) = (group.counts(), group.runs > 0);
            let left = tasks.unfinished();
            GroupView {
                job: job.id,
                name: group.name.clone(),
                span: group.span.clone(),
                first: group.period.map(|(first, _)| first),
                last: group.period.map(|(_, last)| last),
                tasks,
                compute: group.spent.compute,
                time_left: cost_per_run(group).and_then(|cost| self.time_for(cost * left as f64, left)),
                mean: has_run.then(|| group.spent.duration() / group.runs as f64),
                longest: has_run.then_some(group.longest),
                output_bytes: group.output_bytes,
                peak_stored_bytes: group.peak_stored_bytes,
                peak_heap_bytes: group.peak_heap_bytes,
            }
        })
    }

    pub fn progress(&self, only: Option<JobId>) -> Progress {
        let listed = self.listed_jobs();
        let is_shown = |job: &&JobRecord| only.map_or(job.ended.is_none(), |only| job.id == only);
        let mut shown: Vec<_> = listed.iter().copied().rev().filter(is_shown).collect();
        if shown.is_empty() && only.is_none() {
            shown.extend(listed.first());
        }
        Progress { groups: shown.into_iter().flat_map(|job| self.group_views(job)).take(GROUPS_LISTED_MAX).collect() }
    }

    pub(in crate::telemetry) fn errors(&self, job: Option<JobId>) -> Errors {
        let causes = self.history.causes.kept.values().filter(|cause| job.is_none_or(|job| job == cause.job));
        let mut errors: Vec<_> = causes.cloned().collect();
        errors.sort_by(|a, b| b.last.total_cmp(&a.last));
        Errors { errors }
    }

    pub(super) fn totals(&self) -> Totals {
        let (tasks, spent) = (Counts::of(self.history.jobs.stages), self.history.jobs.spent);
        Totals { tasks, compute: spent.compute, transfer: spent.transfer, actor_wait: spent.actor_wait }
    }
}
