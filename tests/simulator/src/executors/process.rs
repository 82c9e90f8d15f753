//! A model of an executor, which claims its tasks on a real gauge.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{ActorId, Run};
use callsheet_protocol::messages::{HandedTask, ToExecutor};
use callsheet_worker::executor_pool::machine::{ExecutorId, Flavour};
use rand::Rng;

use super::driver::Handle;
use super::scheduler::Behaviour;
use super::{MEMORY, World};

const BASE_BYTES: u64 = MEMORY / 100;
pub const LEAK_BYTES: u64 = MEMORY / 8;

/// What an executor says.
#[derive(Clone, Copy, Debug)]
pub enum Frame {
    Ready,
    Finished(Run),
    Lend(bool),
    Unfit,
    ActorStarted,
    BroadcastDone(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    Free,
    /// A task that is about to return.
    Running(Run),
    /// It goes on if it is cancelled and `listens`.
    Hanging {
        run: Run,
        listens: bool,
    },
    Waiting {
        run: Run,
        on: Run,
    },
    Unfit,
    Dead,
}

pub struct Process {
    handle: Arc<Handle>,
    pub flavour: Flavour,
    gpus: usize,
    state: State,
    pub is_frozen: bool,
    /// The thread that reads its link is held up until then.
    pub unread_until: Option<Instant>,
    pub inbox: VecDeque<ToExecutor>,
    pub outbox: VecDeque<Frame>,
    kinds: BTreeSet<u64>,
    batch: (u32, VecDeque<HandedTask>),
    pub last_claimed: Option<Run>,
    pub last_reported: Option<Run>,
    pub actor: Option<ActorId>,
    pub confined: BTreeSet<Run>,
    /// It has had such a result, whose memory cannot be told from a leak.
    pub has_confined: bool,
    pub plugin: Option<Buffer>,
    pub bytes: u64,
    /// The last reading between tasks, and the function before it.
    pub at_rest: Option<(String, u64)>,
    pub must_retire: bool,
}

impl Process {
    pub fn new(handle: Arc<Handle>, flavour: Flavour, gpus: usize) -> Self {
        Self {
            handle,
            flavour,
            gpus,
            state: State::Starting,
            is_frozen: false,
            unread_until: None,
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
            kinds: BTreeSet::new(),
            batch: Default::default(),
            last_claimed: None,
            last_reported: None,
            actor: None,
            confined: BTreeSet::new(),
            has_confined: false,
            plugin: None,
            bytes: BASE_BYTES,
            at_rest: None,
            must_retire: false,
        }
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    pub fn is_readable(&self) -> bool {
        self.is_dead() || !self.outbox.is_empty()
    }

    pub fn has_leaked(&self) -> bool {
        self.bytes > BASE_BYTES
    }

    pub fn running(&self) -> Option<Run> {
        match self.state {
            State::Running(run) | State::Hanging { run, .. } | State::Waiting { run, .. } => Some(run),
            _ => None,
        }
    }

    fn say(&mut self, frame: Frame, then: State) {
        self.outbox.push_back(frame);
        self.state = then;
    }
}

impl World {
    pub fn process(&mut self, id: ExecutorId) -> &mut Process {
        self.processes.get_mut(&id).expect("it has not been reaped")
    }

    /// What it had yet to write dies with it.
    pub fn crash(&mut self, id: ExecutorId) {
        self.trace(format_args!("{id:?} dies"));
        if let Some(process) = self.processes.get_mut(&id).filter(|process| !process.is_dead()) {
            process.state = State::Dead;
            process.outbox.truncate(self.dice.random_range(0..=process.outbox.len()));
        }
    }

    pub fn has_step(&self, id: ExecutorId) -> bool {
        let process = &self.processes[&id];
        let has_own_step = match process.state {
            State::Starting | State::Running(_) => true,
            State::Free => !process.batch.1.is_empty(),
            State::Waiting { on, .. } => self.scheduler.tasks[&on].is_reported,
            _ => false,
        };
        !process.is_frozen && !process.is_dead() && (has_own_step || !process.inbox.is_empty())
    }

    pub fn advance(&mut self, id: ExecutorId) {
        let process = self.process(id);
        if process.state == State::Starting {
            return process.say(Frame::Ready, State::Free);
        }
        if let Some(order) = process.inbox.pop_front() {
            return self.obey(id, order);
        }
        match process.state {
            State::Running(run) => process.say(Frame::Finished(run), State::Free),
            State::Waiting { run, .. } => process.say(Frame::Lend(false), State::Running(run)),
            _ => self.begin_task(id),
        }
    }

    fn obey(&mut self, id: ExecutorId, order: ToExecutor) {
        let (fails, actor_bytes) = (self.chance(self.fault_percent * 10), self.dice.random_range(0..MEMORY / 2));
        let process = self.process(id);
        match (order, process.state) {
            (ToExecutor::Define { kind, .. }, _) => assert!(process.kinds.insert(kind), "defined twice"),
            (ToExecutor::Forget { kind }, _) => assert!(process.kinds.remove(&kind), "forgot an unknown kind"),
            (ToExecutor::Batch { number, tasks }, _) => {
                assert!(process.running().is_none() && process.actor.is_none(), "{id:?} gets a batch while it is busy");
                assert!(!process.must_retire, "{id:?} is given a batch after it has leaked");
                process.batch = (number, tasks.into());
            }
            (ToExecutor::Cancel(wanted), State::Hanging { run, listens: true }) if run == wanted => {
                process.state = State::Running(run)
            }
            (ToExecutor::Cancel(wanted), State::Waiting { run, .. }) if run == wanted => {
                process.say(Frame::Lend(false), State::Running(run))
            }
            (ToExecutor::Cancel(_) | ToExecutor::Interrupt(_) | ToExecutor::Value(..), _) => {}
            (ToExecutor::Retire(result), _) => assert!(process.confined.remove(&result), "retired an unknown result"),
            (ToExecutor::StartActor(_), _) if fails => process.say(Frame::Unfit, State::Unfit),
            (ToExecutor::StartActor(start), _) => {
                assert!(
                    process.last_claimed.is_none() && process.actor.is_none(),
                    "an actor gets {id:?}, which is used"
                );
                (process.actor, process.bytes) = (Some(start.actor), actor_bytes);
                process.say(Frame::ActorStarted, State::Free);
            }
            (ToExecutor::Broadcast { ticket, body }, state) => {
                process.plugin = Some(body);
                process.say(Frame::BroadcastDone(ticket), state);
            }
            (ToExecutor::StopActor(_) | ToExecutor::End, _) => self.crash(id),
        }
    }

    fn begin_task(&mut self, id: ExecutorId) {
        let (fails, heads) = (self.chance(self.fault_percent), self.chance(50));
        let process = self.processes.get_mut(&id).expect("it has a step");
        let HandedTask { run, kind, body, .. } = process.batch.1.pop_front().expect("it has a step");
        // A real executor may find itself unfit before a task that has been taken back, too.
        if fails {
            return process.say(Frame::Unfit, State::Unfit);
        }
        if !process.handle.gauge.claim(process.batch.0) {
            return process.batch.1.clear();
        }
        let task = &self.scheduler.tasks[&run];
        assert!(*body == [task.handing] && !task.is_reported, "{id:?} runs {}, which was taken from it", run.task);
        assert!(process.kinds.contains(&kind) && process.flavour == task.code.flavour, "it lacks the task's code");
        match task.input {
            Some(input) => assert!(process.confined.contains(&input) || task.is_cancelled.get(), "it lacks its input"),
            None => assert_eq!(process.gpus, usize::from(task.code.behaviour == Behaviour::UsesGpu), "wrong GPUs"),
        }
        (process.last_claimed, process.state) = (Some(run), State::Running(run));
        match task.code.behaviour {
            Behaviour::Leaks => process.bytes += LEAK_BYTES,
            Behaviour::Confines => process.has_confined = process.confined.insert(run),
            Behaviour::Crashes => self.crash(id),
            Behaviour::Hangs => process.state = State::Hanging { run, listens: heads },
            Behaviour::Dawdles if heads => process.state = State::Hanging { run, listens: false },
            Behaviour::Hoards => (process.bytes, process.state) = (2 * MEMORY, State::Hanging { run, listens: false }),
            Behaviour::Waits => {
                if let Some(on) = self.submit_nested(run) {
                    self.process(id).say(Frame::Lend(true), State::Waiting { run, on });
                }
            }
            Behaviour::Returns | Behaviour::UsesGpu | Behaviour::Dawdles => {}
        }
        self.trace(format_args!("{id:?} has claimed {}", run.task));
    }
}
