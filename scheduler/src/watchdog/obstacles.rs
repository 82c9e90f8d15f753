//! Says why no worker can take a kind of task, and what would help.

use callsheet_protocol::ids::{Function, Runtime};
use callsheet_protocol::messages::{Kind, RESOURCE_UNIT};

use crate::core::{Availability, Core, Worker};

const WORKERS_NAMED_MAX: usize = 8;

/// Why no present worker will ever take this kind, with the remedy.
pub fn obstacle(core: &Core, kind: &Kind) -> Option<String> {
    let is_suitable = |worker: &Worker| worker.can_ever_run(kind) && !worker.is_retiring;
    if let Some(member) = kind.options.group.filter(|_| core.workers().values().any(is_suitable)) {
        return group_obstacle(core, kind, member.size);
    }
    if core.workers().values().any(|worker| core.will_afford(worker, kind)) {
        return None;
    }
    let threads = kind.options.threads;
    let lacked =
        |(name, amount): &&(String, u64)| core.workers().values().all(|worker| worker.capacity(name) < *amount);
    Some(if !core.workers().is_empty() && !core.workers().values().any(|worker| worker.has_code(kind)) {
        describe_absent(core, kind)
    } else if let Some((name, amount)) = kind.options.resources.iter().find(lacked) {
        let need = format!("{name}={}", *amount as f64 / RESOURCE_UNIT);
        format!("it needs {need}, which no worker has; start one with `--resources {need}`")
    } else if core.workers().values().all(|worker| worker.is_retiring) {
        "the cluster has no workers; start one with `callsheet worker`".to_owned()
    } else if core.workers().values().all(|worker| worker.spec.threads < threads) {
        format!("it needs {threads} threads, which no worker has; start one with `--nthreads {threads}`")
    } else if !kind.options.workers.is_empty()
        && !kind.options.workers.iter().any(|name| core.directory().by_name.contains_key(name))
    {
        format!(
            "it may only run on `{}`, and no worker has such a name; start one with `--name`",
            kind.options.workers.join("`, `")
        )
    } else if core.workers().values().any(|worker| worker.can_ever_run(kind) && worker.is_retiring) {
        "the worker that could run it is retiring; start another like it".to_owned()
    } else if core.workers().values().any(|worker| worker.can_ever_run(kind)) {
        let needs = if threads > 0 { "threads or resources" } else { "resources" };
        format!("actors or waiting tasks hold the {needs} that it needs; end one of them, or add a worker")
    } else {
        "no one worker has its code, its resources and an allowed name together; start one that does".to_owned()
    })
}

/// The same for a task, which also needs a slot.
pub fn task_obstacle(core: &Core, kind: &Kind) -> Option<String> {
    let is_taken = |worker: &Worker| worker.window.slots() == 0 || !core.will_afford(worker, kind);
    obstacle(core, kind).or_else(|| {
        (!kind.functions.is_empty() && core.workers().values().all(is_taken))
            .then(|| "groups or actors hold all the threads; it starts when one ends, or a worker joins".to_owned())
    })
}

/// Why an actor has no worker.
pub fn actor_obstacle(core: &Core, kind: &Kind) -> String {
    obstacle(core, kind).unwrap_or_else(|| {
        let awaited = core.workers().values().filter(|worker| worker.has_claim() && worker.can_ever_run(kind));
        let names: Vec<_> = awaited.take(WORKERS_NAMED_MAX).map(|worker| worker.name.as_str()).collect();
        let place = if names.is_empty() { String::new() } else { format!(" on {}", names.join(", ")) };
        format!("it waits for tasks to give back the threads or resources that it needs{place}")
    })
}

fn group_obstacle(core: &Core, kind: &Kind, size: u32) -> Option<String> {
    let room = core.workers().values().map(|worker| core.eventual_room(worker, kind)).fold(0, u32::saturating_add);
    let is_shared = core.workers().values().any(|worker| worker.window.held > 0);
    let remedy = if is_shared { "end another group or actor" } else { "make the group smaller" };
    (room < size)
        .then(|| format!("the workers have room for {room} of its group's {size} members; add workers, or {remedy}"))
}

/// Code that no worker has ever had, in a cluster that has workers. Waiting for it would be in vain.
pub(super) fn is_code_unknown(core: &Core, kind: &Kind) -> bool {
    let was_seen = |function: &Function| match function.runtime {
        Runtime::Rust => core.directory().functions_seen.contains(function),
        Runtime::Python => core.directory().pythons_seen.contains(&function.program),
    };
    let may_be_sent = matches!(
        core.programs().availability(kind),
        Availability::OnItsWay | Availability::Held { has_had_a_worker: true, .. }
    );
    !core.workers().is_empty() && !kind.functions.iter().all(was_seen) && !may_be_sent
}

/// Says what the first worker lacks, for a kind whose code none has.
fn describe_absent(core: &Core, kind: &Kind) -> String {
    let lack = core
        .workers()
        .values()
        .find_map(|worker| Some((worker, kind.functions.iter().find(|function| !worker.has(function))?)));
    let Some((worker, Function { runtime, program, name })) = lack else { return String::new() };
    if *runtime == Runtime::Python {
        return match core.workers().values().find_map(|worker| Some((&worker.name, worker.spec.python.as_ref()?))) {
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
    match core.programs().availability(kind) {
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
