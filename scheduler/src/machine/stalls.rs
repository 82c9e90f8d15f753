//! Notices work that no worker can take, and says why.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::{Function, Ref, Runtime};
use callsheet_protocol::messages::{Kind, LENT_SLOTS_MAX, RESOURCE_UNIT, ToClient};
use callsheet_protocol::{Error, ErrorKind};

use super::graph::State;
use super::programs::Availability;
use super::{KindKey, Machine, Worker};

/// Long enough for workers that were started with the client to join.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A check looks at every kind that is ready, so the next waits longer by this for each.
const PAUSE_PER_KIND: Duration = Duration::from_micros(100);
const STUCK_KINDS_NAMED_MAX: usize = 20;

#[derive(Default)]
pub(super) struct Stalls {
    next_check: Duration,
    /// Since the last check.
    pub may_have_changed: bool,
    /// When each stuck kind was first seen so, and whether its client has been told.
    stuck: BTreeMap<KindKey, (Duration, bool)>,
    /// What is wrong now.
    pub warnings: Vec<String>,
    /// Whether some worker was at its limit of memory, or of lent slots, and whether a replica was missing.
    limits_reached: [bool; 3],
}

impl Machine {
    pub(super) fn check_stalls(&mut self) {
        if self.now < self.stalls.next_check {
            return;
        }
        let unplaced = self.unplaced_kinds();
        self.stalls.next_check = self.now + CHECK_EVERY + PAUSE_PER_KIND * unplaced.len() as u32;
        self.stalls.warnings.clear();
        self.stalls.may_have_changed = false;
        self.ask_for_programs();
        let (previous, mut named_in_job) = (std::mem::take(&mut self.stalls.stuck), BTreeMap::new());
        for (kind, example) in unplaced {
            let Some(obstacle) = self.kinds.get(kind).and_then(|kind| self.obstacle(&kind.spec)) else { continue };
            let (since, was_told) = previous.get(&kind).copied().unwrap_or((self.now, false));
            let is_due = self.now >= since + GRACE;
            self.stalls.stuck.insert(kind, (since, is_due));
            if is_due && self.is_code_unknown(&self.kinds[kind].spec) {
                self.fail_kind(kind, &Error::new(ErrorKind::NotFound, obstacle));
            } else if is_due {
                self.record_stuck(kind, &obstacle, since);
                let named = named_in_job.entry(self.kinds[kind].spec.job).or_insert(0);
                *named += 1;
                if *named > STUCK_KINDS_NAMED_MAX {
                    continue;
                }
                let warning = format!("{} cannot start: {obstacle}", self.describe(example));
                if !was_told {
                    tracing::warn!("{warning}");
                    let owner = self.job_of(kind).owner;
                    owner.inspect(|&owner| self.out.client(owner, ToClient::Warning(warning.clone())));
                }
                self.stalls.warnings.push(warning);
            }
        }
        self.stalls.may_have_changed |= !self.stalls.stuck.is_empty() || self.has_work_left();
        self.check_worker_limits();
    }

    /// The kinds of all tasks, values and actors that have no worker, each with one of them.
    fn unplaced_kinds(&self) -> BTreeMap<KindKey, Ref> {
        let queues = self.workers.values().map(|worker| &worker.queue).chain([&self.placement.shared]);
        let uploads = self.graph.deferred.iter().copied();
        let uploads =
            uploads.filter(|&key| self.tasks.get(key).is_some_and(|task| matches!(task.state, State::Promised(_))));
        let mut kinds = BTreeMap::new();
        for key in queues.flat_map(|queue| queue.heads()).map(|(_, head)| head.task).chain(uploads) {
            kinds.entry(self.tasks[key].kind).or_insert(Ref::Task(self.tasks[key].id));
        }
        for (id, actor) in self.actors.waiting.iter().filter_map(|id| self.actors.records.get_key_value(id)) {
            kinds.entry(actor.kind).or_insert(Ref::Actor(*id));
        }
        kinds
    }

    /// Why no present worker will ever take this kind, with the remedy.
    pub(super) fn obstacle(&self, kind: &Kind) -> Option<String> {
        if self.workers.values().any(|worker| self.will_afford(worker, kind)) {
            return None;
        }
        let lacked =
            |(name, amount): &&(String, u64)| self.workers.values().all(|worker| worker.capacity(name) < *amount);
        Some(if !self.workers.is_empty() && !self.workers.values().any(|worker| worker.has_code(kind)) {
            self.describe_absent(kind)
        } else if let Some((name, amount)) = kind.options.resources.iter().find(lacked) {
            let need = format!("{name}={}", *amount as f64 / RESOURCE_UNIT);
            format!("it needs {need}, which no worker has; start one with `--resources {need}`")
        } else if self.workers.len() == self.retirements.workers.len() {
            "the cluster has no workers; start one with `callsheet worker`".to_owned()
        } else if !kind.options.workers.is_empty()
            && !kind.options.workers.iter().any(|name| self.directory.by_name.contains_key(name))
        {
            format!(
                "it may only run on `{}`, and no worker has such a name; start one with `--name`",
                kind.options.workers.join("`, `")
            )
        } else if self.workers.values().any(|worker| worker.can_ever_run(kind) && worker.retirement.is_some()) {
            "the worker that could run it is retiring; start another like it".to_owned()
        } else if self.workers.values().any(|worker| worker.can_ever_run(kind)) {
            "actors or waiting tasks hold the resources that it needs; end one of them, or add a worker".to_owned()
        } else {
            "no one worker has its code, its resources and an allowed name together; start one that does".to_owned()
        })
    }

    /// Whether the worker can run the kind without an actor or a waiting task giving up its resources.
    pub(super) fn will_afford(&self, worker: &Worker, kind: &Kind) -> bool {
        worker.retirement.is_none()
            && worker.can_ever_run(kind)
            && kind.options.resources.iter().all(|(name, amount)| {
                let running = worker.runs.iter().filter(|(run, _)| self.waits.target_of(Ref::Task(run.task)).is_none());
                let running = running.flat_map(|(_, booking)| &self.kinds[booking.kind].spec.options.resources);
                let returning: u64 = running.filter(|(held, _)| held == name).map(|(_, amount)| amount).sum();
                worker.free_resources.get(name).unwrap_or(&0) + returning >= *amount
            })
    }

    /// Code that no worker has ever had, in a cluster that has workers. Waiting for it would be in vain.
    fn is_code_unknown(&self, kind: &Kind) -> bool {
        let was_seen = |function: &Function| match function.runtime {
            Runtime::Rust => self.directory.functions_seen.contains(function),
            Runtime::Python => self.directory.pythons_seen.contains(&function.program),
        };
        let may_be_sent = matches!(
            self.programs.availability(kind),
            Availability::OnItsWay | Availability::Held { has_had_a_worker: true, .. }
        );
        !self.workers.is_empty() && !kind.functions.iter().all(was_seen) && !may_be_sent
    }

    /// Says what the first worker lacks, for a kind whose code none has.
    fn describe_absent(&self, kind: &Kind) -> String {
        let lack = self
            .workers
            .values()
            .find_map(|worker| Some((worker, kind.functions.iter().find(|function| !worker.has(function))?)));
        let Some((worker, Function { runtime, program, name })) = lack else { return String::new() };
        if *runtime == Runtime::Python {
            return match self.workers.values().find_map(|worker| Some((&worker.name, worker.spec.python.as_ref()?))) {
                Some((worker, other)) => format!(
                    "the client runs {program} but {worker} runs {other}, and functions cannot pass between minor versions; \
                     start workers with `--python PATH` of the client's version"
                ),
                None => format!(
                    "it is Python code, and {} and any other workers have no Python; start them with `--python PATH`, \
                     or with the `callsheet` command that pip installs",
                    worker.name
                ),
            };
        }
        let cause = match worker.spec.functions.iter().find(|had| had.name == *name) {
            Some(had) => format!("the workers have `{name}` of {}, not of {program}", had.program),
            None => format!("no worker has `{name}`"),
        };
        let by_hand = "start workers from the program that defines it, as `PROGRAM --callsheet worker`";
        match self.programs.availability(kind) {
            Availability::OnItsWay => "its program is still on its way from the client".to_owned(),
            Availability::Absent => format!("{cause}; {by_hand}"),
            Availability::Refused(why) => {
                format!("{cause}, and the program cannot be sent because {why}; mend that, or {by_hand}")
            }
            Availability::Held { program, .. } => format!(
                "{cause}, and the program is built for {} while {} is {}; build it for the workers' platform",
                program.needs, worker.name, worker.spec.platform
            ),
        }
    }

    fn fail_kind(&mut self, kind: KindKey, error: &Error) {
        for key in self.placement.shared.lane(kind).collect::<Vec<_>>() {
            self.fail(key, &error.context(format!("{} cannot run", self.describe_task(key))));
        }
        for id in self.actors.waiting.clone() {
            if self.actors.records.get(&id).is_some_and(|actor| actor.kind == kind) {
                self.end_actor(id, error.context(format!("{} cannot start", self.describe_actor(id))), true);
            }
        }
    }

    fn check_worker_limits(&mut self) {
        let full = self.workers.values().find_map(|worker| worker.memory.trouble.clone());
        let blocked = self.workers.values().find(|worker| worker.window.lent >= LENT_SLOTS_MAX).map(|worker| {
            format!(
                "{LENT_SLOTS_MAX} tasks on {} are waiting, so it starts no more; pass futures as arguments instead \
                 of waiting for them inside tasks",
                worker.name
            )
        });
        for (warning, was_so) in
            [full, blocked, self.replica_warning()].into_iter().zip(&mut self.stalls.limits_reached)
        {
            if let (false, Some(warning)) = (std::mem::replace(was_so, warning.is_some()), &warning) {
                tracing::warn!("{warning}");
            }
            self.stalls.warnings.extend(warning);
        }
    }
}
