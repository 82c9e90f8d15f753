//! The parts of a running worker, and the messages from the scheduler that reach them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Host, PeerId, Run, TaskId};
use callsheet_protocol::measurements::{Line, Usage};
use callsheet_protocol::messages::{
    BackupFailure, BackupOrder, FromWorker, Inventory, Origin, Question, StartActor, Started, ToScheduler, ToWorker,
    Watched,
};
use callsheet_protocol::transfers::LoggedTransfer;
use callsheet_protocol::{Error, Result};
use callsheet_runtime::{CallTraffic, Embedding, Encoded, Value};
use callsheet_transport::net::pool;
use tokio::sync::mpsc;

use crate::backup_folder::BackupFolder;
use crate::executor_pool::ExecutorPool;
use crate::executor_pool::machine::{Flavour, Pool};
use crate::hosting::construct_linked;
use crate::locks::{Mutex, rank};
use crate::log_tail;
use crate::machine::Event;
use crate::node::Node;
use crate::profiler::Collector;
use crate::tasks::{Tasks, flavour_for};

/// Output is dropped while the scheduler has this much of the worker's messages unread.
const UNSENT_BYTES_MAX: usize = 64 << 20;

/// The profiler is the process's, and outlasts a worker that starts afresh.
pub(crate) static SAMPLES: LazyLock<Collector> = LazyLock::new(Collector::default);

pub(crate) struct Worker {
    pub node: Arc<Node>,
    pub tasks: Arc<Tasks>,
    pub executors: ExecutorPool,
    /// The epoch of each actor that it has been told to start, and not yet to stop.
    pub epochs: Mutex<BTreeMap<ActorId, u32>, { rank::LEAF }>,
    /// The slots of those among them that hold any.
    pub held_slots: Mutex<BTreeMap<ActorId, u32>, { rank::LEAF }>,
    /// Takes the reason why the link to the scheduler ended.
    pub ended: mpsc::Sender<Error>,
}

impl Worker {
    pub fn tell(&self, message: FromWorker) {
        self.node.session.control().send(&ToScheduler::Worker(message));
    }

    /// Passes on lines of output, unless the scheduler has fallen far behind.
    pub fn print(&self, mut lines: Vec<Line>) {
        if !lines.is_empty() && self.node.session.control().wait_for_room(UNSENT_BYTES_MAX, std::time::Duration::ZERO) {
            let offset = self.node.transfers.clock_offset();
            lines.iter_mut().for_each(|line| line.time += offset);
            self.tell(FromWorker::Lines(lines));
        }
    }

    /// Does the periodic work, and says whether it is due again soon.
    pub fn report(&self, usage: Option<Usage>) -> bool {
        let needs_watching = self.executors.supervise(self);
        let news = self.tasks.store.review();
        news.into_iter().for_each(|news| self.tell(FromWorker::Memory(news)));
        self.print(log_tail::take());
        if usage.is_some() {
            self.send_profile();
        }
        let mut report = self.node.report();
        (report.running, report.usage) = (self.tasks.running(), usage);
        let has_news = !(report.transfers.is_empty() && report.actors.is_empty() && report.running.is_empty());
        self.tell(FromWorker::Report(Box::new(report)));
        needs_watching || has_news
    }

    fn send_profile(&self) {
        let samples = SAMPLES.take();
        if !samples.is_empty() {
            self.tell(FromWorker::Profile(samples));
        }
    }

    fn start_actor(&self, start: Box<StartActor>) {
        let (actor, epoch) = (start.actor, start.epoch);
        self.epochs.lock().insert(actor, epoch);
        self.hold_slots(actor, start.spec.options.threads);
        if let Some(flavour) = flavour_for(&start.spec, self.executors.has_gpus()) {
            return self.executors.step(|pool| pool.start_actor(flavour, start));
        }
        let (session, control, kind) =
            (Arc::clone(&self.node.session), Arc::clone(self.node.session.control()), start.spec.clone());
        let build = move |constructor| construct_linked(&session, &kind, constructor);
        let report = move |outcome: Result<Option<f64>>| {
            let outcome = outcome.map(|snapshot_time| Started { apart: None, snapshot_time });
            control.send(&ToScheduler::Worker(FromWorker::ActorStarted { actor, epoch, outcome }));
        };
        self.node.actors.start(&self.node, *start, Arc::new(pool::spawn), build, report);
    }

    /// Only the thread that reads the scheduler's messages calls it.
    fn hold_slots(&self, actor: ActorId, slots: u32) {
        let mut held = self.held_slots.lock();
        let before = if slots > 0 { held.insert(actor, slots) } else { held.remove(&actor) };
        let sum = held.values().sum();
        drop(held);
        if before.unwrap_or(0) != slots {
            self.tasks.handle(Event::Hold(sum));
        }
    }

    fn save_backup(&self, start: Box<StartActor>) {
        let (actor, Origin::Backup(_, term)) = (start.actor, &start.origin) else { return };
        let (term, node) = (*term, Arc::clone(&self.node));
        pool::spawn(move || {
            let backup = node.backup_store.lock().reclaim(actor, term).cloned();
            let backup = backup.ok_or_else(|| Error::other("its holder no longer has it"));
            let saved = backup.and_then(|backup| BackupFolder::of(&start)?.save(term, &backup));
            let outcome = saved.map_err(BackupFailure::Unwritable);
            node.session.control().send(&ToScheduler::BackedUp { actor, term, outcome });
        });
    }

    fn answer(&self, ticket: u64, question: Question) {
        let answer =
            move |outcome: Result<Encoded>| FromWorker::Answer { ticket, outcome: outcome.map(Encoded::into_payload) };
        match question {
            Question::Broadcast { body, name, as_distributed, .. } => {
                let flavour = Flavour::python(as_distributed);
                return self.executors.step(|pool| pool.broadcast(flavour, ticket, &body, name));
            }
            Question::ForgetBroadcast(name) => self.executors.step(|pool| pool.forget_broadcast(&name)),
            Question::SendProfile => self.send_profile(),
            Question::Restart => self.executors.step(Pool::restart),
            Question::Stack(subject) => {
                return self.executors.in_background(move |worker| {
                    worker.tell(answer(worker.executors.stack(subject).and_then(Encoded::from_owned)))
                });
            }
        }
        self.tell(answer(Encoded::from_owned(())));
    }
}

impl Embedding for Worker {
    fn on_message(&self, message: ToWorker) {
        match message {
            ToWorker::Define { kind, spec } => self.tasks.define(kind, *spec),
            ToWorker::Forget { kind } => {
                self.tasks.forget(kind);
                self.executors.step(|pool| pool.forget_kind(kind));
            }
            ToWorker::Program(program) => self.executors.add_program(&program),
            ToWorker::ForgetProgram(hash) => self.executors.forget_program(hash),
            ToWorker::Ask { ticket, question } => self.answer(ticket, question),
            ToWorker::Assign(assignment) => self.tasks.assign(assignment),
            ToWorker::Group(group, members) => self.tasks.handle(Event::Group(group, members)),
            ToWorker::Abort(run) => self.tasks.handle(Event::Abort(run)),
            ToWorker::Grace(run, grace) => self.executors.step(|pool| pool.give_grace(run, grace)),
            ToWorker::GiveBack(count) => self.tasks.handle(Event::GiveBack(count)),
            ToWorker::Free(result) => {
                if self.tasks.stored(result).is_some_and(|stored| stored.confined().is_some()) {
                    self.executors.step(|pool| pool.free_confined(result));
                }
                self.tasks.handle(Event::Free(result));
            }
            ToWorker::Copy { result, size, host } => self.tasks.handle(Event::Copy(host, result, size)),
            ToWorker::StartActor(start) => self.start_actor(start),
            ToWorker::SaveBackup(start) => self.save_backup(start),
            ToWorker::DropBackup { actor, term } => drop(self.node.backup_store.lock().discard(actor, term)),
            ToWorker::KillExecutor(pid) => self.executors.kill_silent(pid),
            ToWorker::StopActor { actor, stop } => {
                self.epochs.lock().remove(&actor);
                self.hold_slots(actor, 0);
                if !self.executors.step(|pool| pool.stop_actor(actor, &stop)) {
                    self.node.actors.stop(actor, stop);
                }
                self.node.report_trigger.nudge();
            }
            ToWorker::Clock { echo, scheduler } => self.node.transfers.on_clock(echo, scheduler),
        }
    }

    fn on_backup_order(&self, actor: ActorId, epoch: u32, order: BackupOrder) {
        self.node.actors.on_order(actor, epoch, order);
    }

    fn on_tasks_ended(&self, actor: ActorId, tasks: Vec<TaskId>) {
        self.node.actors.on_tasks_ended(actor, tasks);
    }

    fn on_ended(&self, ended: Watched) {
        self.node.actors.on_ended(ended);
    }

    fn on_return(&self) {
        let actors = self.epochs.lock().clone().into_iter().collect();
        let backups = self.node.backup_store.lock().contents();
        self.tasks.report_inventory(Inventory { actors, backups, ..Inventory::default() });
        self.tasks.store.report_afresh();
        self.node.actors.report_afresh();
    }

    fn on_close(&self, reason: Error) {
        let _ = self.ended.try_send(reason);
    }

    fn lend(&self, slots: u32, lent: bool) {
        self.tasks.store.note_lent(lent);
        self.tasks.handle(Event::Lend(slots.cast_signed() * if lent { 1 } else { -1 }));
    }

    fn stored(&self, result: Run) -> Option<Value> {
        self.tasks.stored(result)?.in_memory()
    }

    fn obtain(&self, host: Host, result: Run, size: u64, then: Box<dyn FnOnce(Option<Result<Payload>>) + Send>) {
        self.tasks.obtain(host, result, size, Box::new(|found| then(found.map(|value| value?.payload()))));
    }

    fn store_item(&self, name: Run, item: Encoded) {
        self.tasks.take_value(name, item.into_payload());
        self.node.session.flush();
        self.tasks.store.wait_for_spilling();
    }

    fn log_transfer(&self, transfer: LoggedTransfer) {
        self.node.log_transfer(transfer);
    }

    fn call_traffic(&self, peer: PeerId) -> Option<Arc<CallTraffic>> {
        self.node.call_traffic(peer)
    }
}
