//! Notices work that no worker can take, and says why.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::Ref;
use callsheet_protocol::messages::LENT_SLOTS_MAX;
use callsheet_protocol::{Error, ErrorKind};

use super::obstacles::{is_code_unknown, obstacle, task_obstacle};
use crate::actors::Actors;
use crate::core::{Core, Fact, KindKey};
use crate::recovery::Replicas;

/// Long enough for workers that were started with the client to join.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A check looks at every kind that is ready, so the next waits longer by this for each.
const PAUSE_PER_KIND: Duration = Duration::from_micros(100);
const STUCK_KINDS_NAMED_MAX: usize = 20;

#[derive(Default)]
pub struct Stalls {
    next_check: Duration,
    /// Since the last check.
    may_have_changed: bool,
    /// When each stuck kind was first seen so, and whether its client has been told.
    stuck: BTreeMap<KindKey, (Duration, bool)>,
    /// What is wrong now.
    warnings: Vec<String>,
    /// Whether some worker was at its limit of memory, or of lent slots, and whether a replica was missing.
    limits_reached: [bool; 3],
}

impl Stalls {
    /// For when something has happened that may begin or end a stall.
    pub fn invalidate(&mut self) {
        self.may_have_changed = true;
    }

    pub fn needs_tick(&self) -> bool {
        self.may_have_changed
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn check(&mut self, core: &mut Core, actors: &mut Actors, replicas: &Replicas, has_work_left: bool) {
        if core.now() < self.next_check {
            return;
        }
        let unplaced = unplaced_kinds(core, actors);
        self.next_check = core.now() + CHECK_EVERY + PAUSE_PER_KIND * unplaced.len() as u32;
        self.warnings.clear();
        self.may_have_changed = false;
        core.ask_for_programs();
        let (previous, mut named_in_job) = (std::mem::take(&mut self.stuck), BTreeMap::new());
        for (kind, example) in unplaced {
            let find = if let Ref::Task(_) = example { task_obstacle } else { obstacle };
            let Some(obstacle) = core.kinds().get(kind).and_then(|kind| find(core, &kind.spec)) else { continue };
            let (since, was_told) = previous.get(&kind).copied().unwrap_or((core.now(), false));
            let is_due = core.now() >= since + GRACE;
            self.stuck.insert(kind, (since, is_due));
            if is_due && is_code_unknown(core, &core.kinds()[kind].spec) {
                fail_kind(core, actors, kind, &Error::new(ErrorKind::NotFound, obstacle));
            } else if is_due {
                core.report(Fact::Stuck(kind, obstacle.clone(), since));
                let named = named_in_job.entry(core.kinds()[kind].spec.job).or_insert(0);
                *named += 1;
                if *named > STUCK_KINDS_NAMED_MAX {
                    continue;
                }
                let warning = format!("{} cannot start: {obstacle}", actors.describe(core, example));
                if !was_told {
                    tracing::warn!("{warning}");
                    core.warn_owner(core.kinds()[kind].spec.job, &warning);
                }
                self.warnings.push(warning);
            }
        }
        self.may_have_changed |= !self.stuck.is_empty() || has_work_left;
        self.check_worker_limits(core, replicas);
    }

    fn check_worker_limits(&mut self, core: &Core, replicas: &Replicas) {
        let full = core.workers().values().find_map(|worker| worker.memory.trouble.clone());
        let blocked = core.workers().values().find(|worker| worker.window.lent >= LENT_SLOTS_MAX).map(|worker| {
            format!(
                "{LENT_SLOTS_MAX} tasks on {} are waiting, so it starts no more; pass futures as arguments instead \
                 of waiting for them inside tasks",
                worker.name
            )
        });
        for (warning, was_so) in
            [full, blocked, replicas.replica_warning(core)].into_iter().zip(&mut self.limits_reached)
        {
            if let (false, Some(warning)) = (std::mem::replace(was_so, warning.is_some()), &warning) {
                tracing::warn!("{warning}");
            }
            self.warnings.extend(warning);
        }
    }
}

/// The kinds of all tasks, values and actors that have no worker, each with one of them.
fn unplaced_kinds(core: &Core, actors: &Actors) -> BTreeMap<KindKey, Ref> {
    let queues = core.workers().values().map(|worker| &worker.queue).chain([&core.queues().shared]);

    let mut kinds = BTreeMap::new();
    for key in queues.flat_map(|queue| queue.heads()).map(|(_, head)| head.task).chain(core.deferred_uploads()) {
        kinds.entry(core.tasks()[key].kind).or_insert(Ref::Task(core.tasks()[key].id));
    }
    for (id, actor) in actors.waiting().iter().filter_map(|id| actors.records().get_key_value(id)) {
        if core.kinds()[actor.kind].spec.options.group.is_none_or(|member| member.rank == 0) {
            kinds.entry(actor.kind).or_insert(Ref::Actor(*id));
        }
    }
    kinds
}

fn fail_kind(core: &mut Core, actors: &mut Actors, kind: KindKey, error: &Error) {
    for key in core.queues().shared.lane(kind).collect::<Vec<_>>() {
        core.fail(key, &error.context(format!("{} cannot run", core.describe_task(key))));
    }
    for id in actors.waiting().to_vec() {
        if actors.records().get(&id).is_some_and(|actor| actor.kind == kind) {
            actors.end_actor(
                core,
                id,
                error.context(format!("{} cannot start", actors.describe_actor(core, id))),
                true,
            );
        }
    }
}
