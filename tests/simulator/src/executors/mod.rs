//! One worker's real executor pool, task machine and claim words, with models of processes and of a scheduler.
//!
//! In each round, any thread of the worker, any executor and any link may take a step, or not. So an effect can be
//! overtaken by later events, as it can in the worker.

mod driver;
mod process;
mod scheduler;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::Stop;
use callsheet_protocol::{Error, ErrorKind};
use callsheet_worker::executor_pool::machine::{Capacity, ExecutorId, Flavour, Pool};
use callsheet_worker::machine::Machine;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use self::driver::{Handed, Handle, Job};
use self::process::Process;
use self::scheduler::{Behaviour, Code, Scheduler};

const MEMORY: u64 = 800_000;
const TICK: Duration = Duration::from_millis(50);
const BUSY_ROUNDS: usize = 400;
const SETTLING_ROUNDS_MAX: usize = 50_000;
/// Longer than surplus executors live.
const REST: Duration = Duration::from_secs(11);

struct World {
    dice: SmallRng,
    traces: bool,
    history: DefaultHasher,
    now: Instant,
    next_tick: Instant,
    slots: u32,
    /// How likely a thread, a process and a link are to take a step in a round, in percent.
    paces: [u32; 3],
    fault_percent: u32,
    pool: Pool<Handed, Handle>,
    machine: Machine<Payload, Code>,
    scheduler: Scheduler,
    processes: BTreeMap<ExecutorId, Process>,
    /// What each has yet to do, and the link that it is reading, which nobody else reads meanwhile.
    threads: Vec<(VecDeque<Job>, Option<ExecutorId>)>,
    /// What the present step has left for its thread to do next.
    jobs: VecDeque<Job>,
    /// The latest executor, and the latest that a restart or the shutdown has ended.
    newest: [Option<ExecutorId>; 2],
    /// Those that the pool has heard to be waiting, and what the effects have made of that.
    waiting: BTreeSet<ExecutorId>,
    counted_waits: i32,
}

/// Panics if anything is wrong. Returns a hash of what happened when.
pub fn run(seed: u64, traces: bool) -> u64 {
    let mut world = World::new(seed, traces);
    world.step(|pool| pool.expect(Flavour::Python));
    for _ in 0..BUSY_ROUNDS {
        world.disturb();
        world.round();
    }
    world.fault_percent = 0;
    world.release_hung_work();
    world.settle("all work is reported", |world| world.scheduler.is_answered());
    world.check_survivors();
    for actor in world.scheduler.actors.keys().copied().collect::<Vec<_>>() {
        world.stop_actor(actor, Stop::Unneeded);
    }
    world.settle("the actors have ended", |world| world.processes.values().all(|process| process.actor.is_none()));
    world.scheduler.confined.clone().into_iter().for_each(|result| world.free(result));
    world.now += REST;
    world.settle("surplus executors have ended", |world| {
        let count = |flavour| world.processes.values().filter(|process| process.flavour == flavour).count();
        count(Flavour::Python).max(count(Flavour::Own)) <= world.slots as usize
    });
    world.shut_down();
    world.history.finish()
}

impl World {
    fn new(seed: u64, traces: bool) -> Self {
        let (mut dice, now) = (SmallRng::seed_from_u64(seed), Instant::now());
        let slots = dice.random_range(1..=4);
        let capacity = Capacity { threads: slots, memory: MEMORY, cores: 2, gpus: 2, has_python: true };
        let (history, processes, threads, jobs, newest, waiting, counted_waits) = Default::default();
        Self {
            traces,
            history,
            now,
            next_tick: now,
            slots,
            paces: [(); 3].map(|()| [15, 50, 95][dice.random_range(0..3)]),
            fault_percent: dice.random_range(0..4),
            pool: Pool::new(capacity, now),
            machine: Machine::new(slots),
            scheduler: Scheduler::new(&mut dice),
            processes,
            threads,
            jobs,
            newest,
            waiting,
            counted_waits,
            dice,
        }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.dice.random_ratio(percent, 100)
    }

    fn pick<T>(&mut self, mut choices: Vec<T>) -> Option<T> {
        (!choices.is_empty()).then(|| choices.swap_remove(self.dice.random_range(0..choices.len())))
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.traces {
            println!("{line}");
        }
    }

    /// Brings new work, and faults.
    fn disturb(&mut self) {
        self.give_orders();
        let victim = self.pick(self.processes.keys().copied().collect());
        match (self.chance(self.fault_percent), self.dice.random_range(0..10), victim) {
            (true, 0..4, Some(id)) => self.crash(id),
            (true, 4..6, Some(id)) => self.process(id).unread_until = Some(self.now + Duration::from_millis(700)),
            (true, 6, Some(id)) => self.process(id).is_frozen = true,
            (true, 7, _) => {
                self.newest[1] = self.newest[0];
                self.step(Pool::restart);
            }
            // The whole worker has been held up.
            (true, ..) => self.now += Duration::from_secs(1),
            (false, ..) => {}
        }
    }

    /// Says whether anything was left to do.
    fn round(&mut self) -> bool {
        self.start_thread(None);
        let mut is_busy = !self.threads.is_empty();
        for index in 0..self.threads.len() {
            if self.chance(self.paces[0])
                && let Some(job) = self.threads[index].0.pop_front()
            {
                self.carry_out(job);
                self.jobs.drain(..).rev().for_each(|job| self.threads[index].0.push_front(job));
            }
        }
        self.threads.retain(|(jobs, _)| !jobs.is_empty());
        for id in self.processes.keys().copied().collect::<Vec<_>>() {
            is_busy |= self.has_step(id) || self.processes[&id].is_readable();
            if self.has_step(id) && self.chance(self.paces[1]) {
                self.advance(id);
            }
            let is_free = self.threads.iter().all(|(_, link)| *link != Some(id));
            if is_free && self.processes[&id].unread_until < Some(self.now) && self.chance(self.paces[2]) {
                self.read(id);
            }
            self.start_thread(Some(id));
        }
        self.now += if is_busy { Duration::from_micros(self.dice.random_range(0..4000)) } else { TICK };
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.measure(id));
            self.step(Pool::tick);
            self.start_thread(None);
        }
        self.check_loans();
        is_busy || !self.threads.is_empty()
    }

    fn start_thread(&mut self, link: Option<ExecutorId>) {
        if !self.jobs.is_empty() {
            self.threads.push((std::mem::take(&mut self.jobs), link));
        }
    }

    fn settle(&mut self, goal: &str, is_reached: fn(&Self) -> bool) {
        assert!((0..SETTLING_ROUNDS_MAX).any(|_| !self.round() && is_reached(self)), "it never happens that {goal}");
    }

    /// Does what a user and the scheduler would do in the end about work that hangs.
    fn release_hung_work(&mut self) {
        let hung = self.scheduler.tasks.iter().filter(|(_, task)| task.code.behaviour == Behaviour::Hangs);
        hung.map(|(run, _)| *run).collect::<Vec<_>>().into_iter().for_each(|run| self.abort(run));
        for id in self.processes.iter().filter(|(_, it)| it.is_frozen).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.step(|pool| pool.kill(id, Error::new(ErrorKind::Crashed, "it froze")));
        }
    }

    /// With work under way, and an executor that does not listen.
    fn shut_down(&mut self) {
        for _ in 0..self.dice.random_range(0..20) {
            self.give_orders();
            self.round();
        }
        if let Some(id) = self.pick(self.processes.keys().copied().collect()) {
            self.process(id).is_frozen = true;
        }
        self.newest[1] = self.newest[0];
        self.step(Pool::shut_down);
        self.settle("the pool is empty", |world| world.pool.is_empty());
        assert!(self.processes.is_empty(), "a process has outlived the pool");
        assert!(self.scheduler.is_answered(), "some work was never reported");
        assert!(self.machine.is_empty(), "a task or a loan is left");
    }

    fn check_loans(&self) {
        if self.threads.is_empty() {
            let (waiting, lent) = (self.waiting.len() as u32, self.machine.inventory().lent);
            assert_eq!(self.counted_waits, waiting as i32, "the waits are miscounted");
            assert!((waiting.min(self.slots)..=waiting).contains(&lent), "{lent} slots are lent for {waiting} waits");
        }
    }

    fn check_survivors(&self) {
        let living = self.scheduler.actors.iter().filter(|(_, actor)| actor.is_living());
        let host_of = |id| self.processes.values().find(|process| process.actor == Some(id));
        let hosts: Vec<_> = living.map(|(id, _)| host_of(*id).expect("an actor has died unreported")).collect();
        assert!(hosts.len() < 2 || hosts.iter().map(|host| host.bytes).sum::<u64>() <= MEMORY, "too many actors live");
        for process in self.processes.values().filter(|process| process.flavour == Flavour::Python) {
            assert_eq!(process.plugin, self.scheduler.plugin, "an executor has missed a broadcast");
        }
    }
}
