//! The real worker machine, with models of the threads that run its tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, JobId, Ref, Run, TaskId};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::{FromWorker, Inventory, Once, Product, ToClient, ToScheduler, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::Numbering;
use callsheet_worker::machine::{Effect, Event, Machine, Start};

use crate::calls::Calls;
use crate::client::Context;
use crate::diaries::Key;
use crate::hosting::Hosting;
use crate::network::{Delivery, Fetch, Input};
use crate::recipes::{RecipeId, Value, compute, decode};
use crate::session::Reading;
use crate::streams::{Next, Yielding};

pub struct Worker {
    /// It gives its name, which passes to the worker that replaces it.
    pub number: u64,
    pub machine: Machine<Payload, JobId>,
    pub kinds: BTreeMap<u64, JobId>,
    pub hosting: Hosting,
    /// Those of its tasks.
    pub calls: Calls,
    pub is_retiring: bool,
    pub has_returned: bool,
    pub threads: BTreeMap<Run, Thread>,
    slots: i32,
    unconfirmed: BTreeMap<Run, Ending>,
}

pub struct Thread {
    recipe: RecipeId,
    job: JobId,
    began: Duration,
    reading: Reading,
    numbering: Numbering,
    /// The entries that it has written in diaries.
    written: Vec<(ActorId, u64)>,
    /// The token of its reported wait, while it has lent out its slot.
    lent: Option<u64>,
    is_cancelled: bool,
    /// Set once it has stopped waiting.
    read: Option<Result<u64>>,
    yielding: Option<Yielding>,
}

struct Ending {
    outcome: Result<(Product, Payload)>,
    duration: Duration,
    future: Option<TaskId>,
}

impl Worker {
    pub fn new(number: u64, slots: u32) -> Self {
        let (machine, (kinds, hosting, is_retiring, threads, unconfirmed)) = (Machine::new(slots), Default::default());
        Self {
            number,
            machine,
            kinds,
            hosting,
            calls: Calls::default(),
            is_retiring,
            has_returned: false,
            threads,
            slots: slots.cast_signed(),
            unconfirmed,
        }
    }

    pub fn on_return(&mut self, cx: &mut Context) {
        self.has_returned = true;
        let mut inventory = Inventory {
            kinds: self.kinds.keys().copied().collect(),
            actors: self.hosting.actors.iter().map(|(id, hosted)| (*id, hosted.epoch)).collect(),
            backups: self.hosting.backup_store.contents(),
            ..self.machine.inventory()
        };
        inventory.results.sort();
        cx.send(ToScheduler::Worker(FromWorker::Inventory(Box::new(inventory))));
        for (run, thread) in &self.threads {
            if let Some(yielding) = &thread.yielding {
                yielding.ask(cx);
            }
            if let (Some(token), Some(&on)) = (thread.lent, thread.reading.pending.last()) {
                cx.send(ToScheduler::WaitBegan { token, waiter: Ref::Task(run.task), on: Ref::Task(on) });
            }
        }
    }

    pub fn on_message(&mut self, cx: &mut Context, message: ToWorker) {
        match message {
            ToWorker::Define { kind, spec } => assert!(self.kinds.insert(kind, spec.job).is_none(), "defined twice"),
            ToWorker::Forget { kind } => assert!(self.kinds.remove(&kind).is_some(), "forgot an unknown kind"),
            ToWorker::Assign(assignment) => {
                let job = self.kinds[&assignment.kind];
                self.handle(cx, Event::Assigned(assignment, Arc::new(job), job));
            }
            ToWorker::Group(group, members) => self.handle(cx, Event::Group(group, members)),
            ToWorker::Abort(run) => self.handle(cx, Event::Abort(run)),
            ToWorker::GiveBack(count) => self.handle(cx, Event::GiveBack(count)),
            ToWorker::Free(result) => self.handle(cx, Event::Free(result)),
            ToWorker::Copy { result, size, host } => self.handle(cx, Event::Copy(host, result, size)),
            ToWorker::StartActor(start) => {
                self.hosting.start(cx, *start);
                self.handle(cx, Event::Hold(self.hosting.threads()));
            }
            ToWorker::StopActor { actor, .. } => {
                assert!(
                    self.hosting.actors.remove(&actor).is_some() || cx.book.has_lost_power,
                    "actor {actor} is not here"
                );
                self.handle(cx, Event::Hold(self.hosting.threads()));
            }
            ToWorker::SaveBackup(start) => self.hosting.save_backup(cx, &start),
            ToWorker::DropBackup { actor, term } => drop(self.hosting.backup_store.discard(actor, term)),
            ToWorker::Clock { .. } | ToWorker::Grace(..) => {}
            ToWorker::Program(_) | ToWorker::ForgetProgram(_) | ToWorker::Ask { .. } | ToWorker::KillExecutor(_) => {
                panic!("nobody asked for {message:?}")
            }
        }
    }

    pub fn handle(&mut self, cx: &mut Context, event: Event<Payload, JobId>) {
        let mut effects = Vec::new();
        self.machine.handle(event, &mut effects);
        for effect in effects {
            match effect {
                Effect::Report(message) => cx.send(ToScheduler::Worker(message)),
                Effect::Start(start) => self.start(cx, start),
                Effect::Fetch(host, wanted, _) => {
                    let reader = cx.session.id;
                    assert!(
                        host.id != reader || cx.book.has_damage,
                        "the scheduler wrongly believes {wanted:?} to be here"
                    );
                    cx.net.tell_peer(reader, host.id, Input::Fetch(Fetch { reader, wanted, is_input: true }));
                }
                Effect::Cancel(run) => self.threads.get_mut(&run).expect("it is running").is_cancelled = true,
                Effect::Discard(_) => {}
            }
        }
    }

    fn start(&mut self, cx: &mut Context, Start { run, origin, kind, body, inputs, .. }: Start<Payload, JobId>) {
        let (id, job) = (decode(&body), *kind);
        let recipe = cx.book.recipes[id].clone();
        let running = self.threads.values().filter(|thread| thread.lent.is_none());
        let busy: i32 = running.map(|thread| cx.book.recipes[thread.recipe].slots()).sum();
        assert!(busy + recipe.slots() <= self.slots, "{run:?} started without free slots");
        assert!(recipe.options.only_on.is_none_or(|number| number == self.number), "{run:?} is on the wrong worker");
        let has_gpu = |thread: &Thread| cx.book.recipes[thread.recipe].options.needs_gpu;
        assert!(!recipe.options.needs_gpu || !self.threads.values().any(has_gpu), "two tasks share a GPU");
        let mut reading = Reading::default();
        inputs.iter().for_each(|input| cx.session.absorb(cx.net, cx.book, &mut reading, input));
        recipe.handles.iter().for_each(|&handle| cx.session.claim(cx.net, handle));
        for (task, _) in recipe.awaits {
            cx.session.claim(cx.net, Ref::Task(task));
            reading.pending.push(task);
        }
        let mut numbering = Numbering::new(run, origin);
        for child in recipe.children {
            reading.pending.push(cx.session.submit(cx.net, cx.book, job, child, Some(numbering.next_child(""))));
        }
        let mut written = Vec::new();
        for (index, actor) in recipe.writes.into_iter().enumerate() {
            cx.session.claim(cx.net, Ref::Actor(actor));
            let once = Once::Numbered(numbering.next_call(actor, false));
            written.extend(self.calls.send(cx, actor, Some(Key::Write(id, index)), once).map(|entry| (actor, entry)));
        }
        let (began, lent, is_cancelled, read, yielding) = (cx.net.now, None, false, None, None);
        let thread = Thread { recipe: id, job, began, reading, numbering, written, lent, is_cancelled, read, yielding };
        assert!(self.threads.insert(run, thread).is_none(), "{run:?} started twice");
    }

    /// Lets every waiting thread look again. Lending a slot may start further ones.
    pub fn advance(&mut self, cx: &mut Context) {
        let mut seen = BTreeSet::new();
        while let Some((&run, thread)) =
            self.threads.iter_mut().find(|(run, thread)| thread.read.is_none() && seen.insert(**run))
        {
            if thread.written.iter().any(|&(actor, entry)| self.calls.awaits(actor, entry)) {
                continue;
            }
            thread.read = cx.session.advance(cx.net, cx.book, &mut thread.reading);
            if thread.read.is_none() && thread.is_cancelled {
                cx.session.abandon(cx.net, &mut thread.reading);
                thread.read = Some(Err(Error::new(ErrorKind::Cancelled, "this task was cancelled")));
            }
            if let (Some(Ok(sum)), Some(_)) = (&thread.read, cx.book.recipes[thread.recipe].yields) {
                thread.yielding = Some(Yielding::begin(cx, run, thread.recipe, compute(thread.recipe, *sum)));
            } else if thread.read.is_some() {
                cx.net.after(
                    cx.book.recipes[thread.recipe].duration,
                    Delivery::Peer(cx.session.id, Input::Computed(run)),
                );
            }
            let slots = cx.book.recipes[thread.recipe].slots();
            match (thread.reading.pending.last(), thread.lent) {
                (Some(&on), None) => {
                    let token = *thread.lent.insert(cx.session.ticket());
                    cx.send(ToScheduler::WaitBegan { token, waiter: Ref::Task(run.task), on: Ref::Task(on) });
                    self.handle(cx, Event::Lend(slots));
                }
                (None, Some(token)) => {
                    thread.lent = None;
                    cx.send(ToScheduler::WaitEnded { token });
                    self.handle(cx, Event::Lend(-slots));
                }
                _ => {}
            }
        }
    }

    /// Passes on what the scheduler says to a generator.
    pub fn on_news(&mut self, cx: &mut Context, message: &ToClient) {
        let (ToClient::Answer { request, .. } | ToClient::Parked(request)) = message else { return };
        let is_asker = |thread: &Thread| thread.yielding.as_ref().is_some_and(|its| its.request == *request);
        let Some((&run, thread)) = self.threads.iter_mut().find(|(_, thread)| is_asker(thread)) else { return };
        let was_lent = thread.lent.take().is_some();
        let next = match (message, &mut thread.yielding) {
            (ToClient::Answer { outcome, .. }, Some(yielding)) => yielding.on_answer(cx, outcome),
            _ => {
                thread.lent = Some(*request);
                Next::Wait
            }
        };
        if let Next::End(outcome) = &next {
            thread.yielding = None;
            thread.read = thread.read.take().map(|read| outcome.clone().and(read));
            cx.net.after(cx.book.recipes[thread.recipe].duration, Delivery::Peer(cx.session.id, Input::Computed(run)));
        }
        if thread.lent.is_some() != was_lent {
            let slots = cx.book.recipes[thread.recipe].slots();
            self.handle(cx, Event::Lend(if was_lent { -slots } else { slots }));
        }
        if let Next::Store(name, payload) = next {
            // As with an executor, the scheduler may hear of it before or after the next offer.
            cx.net.within(200, Delivery::Peer(cx.session.id, Input::Item(name, payload)));
        }
    }

    pub fn on_computed(&mut self, cx: &mut Context, run: Run) {
        let Thread { recipe: id, job, began, read, mut numbering, .. } =
            self.threads.remove(&run).expect("it is running");
        let recipe = &mut cx.book.recipes[id];
        recipe.has_run = true;
        let fails = recipe.fails || recipe.flukes > 0;
        recipe.flukes = recipe.flukes.saturating_sub(1);
        let size = if recipe.yields.is_some() { 1 } else { recipe.size };
        let (returns, is_in_parts) = (recipe.returns, recipe.is_in_parts);
        recipe.handles.iter().for_each(|&handle| cx.session.release(cx.net, handle));
        recipe.writes.iter().for_each(|&actor| cx.session.release(cx.net, Ref::Actor(actor)));
        let mut future = None;
        let outcome = read.expect("it has stopped waiting").and_then(|sum| {
            if fails {
                return Err(Error::new(ErrorKind::Failed, "the recipe says so"));
            }
            cx.book.note_success(run.task);
            future =
                returns.map(|inner| cx.session.submit(cx.net, cx.book, job, inner, Some(numbering.next_child(""))));
            let number = compute(id, sum);
            Ok(if is_in_parts {
                cx.book.produce_parts(number, size)
            } else {
                cx.book.produce(Value { number, future }, size)
            })
        });
        self.unconfirmed.insert(run, Ending { outcome, duration: cx.net.now - began, future });
        if cx.net.chance(90) {
            return self.on_confirmed(cx, run);
        }
        let delay = cx.net.up_to(20_000);
        cx.net.after(delay, Delivery::Peer(cx.session.id, Input::Confirmed(run)));
        self.handle(cx, Event::Returned(run));
    }

    pub fn on_confirmed(&mut self, cx: &mut Context, run: Run) {
        let Ending { outcome, duration, future } = self.unconfirmed.remove(&run).expect("it has returned");
        self.handle(cx, Event::Finished(run, outcome, Timing { duration, ..Timing::default() }));
        if let Some(future) = future {
            cx.session.release(cx.net, Ref::Task(future));
        }
    }
}
