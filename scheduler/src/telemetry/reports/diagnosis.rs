//! Works out where a job's slot time went. [`super::findings`] says what that means.

use callsheet_protocol::Result;
use callsheet_protocol::ids::{JobId, Ref};
use callsheet_protocol::views::{CriticalPath, Diagnosis, Link, SlotTime, WallTime};

use super::View;
use super::findings::{Analysis, summary};
use crate::telemetry::history::Spent;
use crate::telemetry::history::jobs::JobRecord;
use crate::telemetry::history::meters::Meters;

const LINKS_LISTED: usize = 20;

impl View<'_> {
    pub(in crate::telemetry) fn diagnosis(&self, id: JobId) -> Result<Diagnosis> {
        let job = self.history.job_record(id)?;
        let busy = self.history.jobs.while_busy(job, self.core.seconds());
        let slot_time = self.slot_time(job, busy);
        let mut links: Vec<_> = job.links.iter().filter(|(_, traffic)| traffic.seconds > 0.0).collect();
        links.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
        let listed = links.iter().take(LINKS_LISTED).map(|((from, to), traffic)| Link {
            from: self.history.names.name_of(*from),
            to: self.history.names.name_of(*to),
            transfers: traffic.transfers,
            bytes: traffic.bytes,
            duration: traffic.seconds,
            bandwidth: traffic.bytes as f64 / traffic.seconds,
        });
        let links: Vec<_> = listed.collect();
        let chain = job.longest_chain;
        let steps = job.final_steps.clone().unwrap_or_else(|| self.history.steps_of(chain));
        let wall_time = self.wall_time(job);
        Ok(Diagnosis {
            job: self.job_view(job),
            elapsed: busy.time,
            slot_time,
            wall_time,
            summary: summary(&wall_time),
            critical_path: CriticalPath { duration: chain.seconds.into(), tasks: chain.tasks, steps },
            findings: Analysis { view: self, job, elapsed: busy.time, slots: slot_time, links: &links }.findings(),
            links,
        })
    }

    fn wall_time(&self, job: &JobRecord) -> WallTime {
        let (now, mut path) = (self.core.seconds(), job.path);
        if job.unfinished > 0 {
            let own = self.active_runs().filter(|run| run.group.job == job.id);
            let since = own.fold(now, |first, run| first.min(run.start));
            path = path.until_submitted(job.busy_from.time, false).until_running(since, now);
        }
        path.wall_time(job.started)
    }

    pub(in crate::telemetry) fn slot_time(&self, job: &JobRecord, busy: Meters) -> SlotTime {
        let mut spent = Spent::default();
        self.history.jobs.groups_of(job).for_each(|group| spent.add(&group.spent));
        // How a run divides is known only when it ends. Until then it counts as computing, unless it is seen to wait.
        for run in self.active_runs().filter(|run| job.unfinished > 0 && run.group.job == job.id && run.holds_slot) {
            let so_far = (self.core.seconds() - run.start.max(job.busy_from.time)).max(0.0);
            match self.core.waits().target_of(Ref::Task(run.task)) {
                Some(Ref::Actor(_)) => spent.actor_wait += so_far,
                _ => spent.compute += so_far,
            }
        }
        let others = (busy.used - spent.slot_time()).max(0.0);
        let Spent { compute, transfer, actor_wait, .. } = spent;
        let total = busy.offered.max(spent.slot_time());
        let other_jobs = others.min(total - spent.slot_time());
        SlotTime { total, compute, transfer, actor_wait, other_jobs, idle: total - spent.slot_time() - other_jobs }
    }
}
