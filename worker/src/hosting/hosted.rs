//! One actor on its host: feeds its mailbox, carries out the effects, and runs its calls.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use callsheet_protocol::ids::{ActorId, PeerId, Ref};
use callsheet_protocol::measurements::ActorReport;
use callsheet_protocol::messages::{Durability, StartActor, Stop, ToActor, ToScheduler, Watched};
use callsheet_protocol::spans::Spans;
use callsheet_protocol::{Error, ErrorKind};
use callsheet_runtime::Activity;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backing::Backing;
use super::line::ReplyTo;
use super::request::Request;
use super::tally::Tally;
use super::{Behaviour, Spawner};
use crate::locks::{Mutex, rank};
use crate::mailbox::{Effect, Mailbox};
use crate::node::Node;
use crate::profiler::Label;

pub(super) struct Hosted {
    pub id: ActorId,
    pub epoch: u32,
    /// The name of its type.
    pub name: String,
    pub is_durable: bool,
    pub node: Arc<Node>,
    pub activity: Arc<Activity>,
    pub spans: Spans,
    pub label: Label,
    spawner: Spawner,
    inner: Mutex<Inner, { rank::ACTOR }>,
}

pub(super) struct Inner {
    pub mailbox: Mailbox,
    pub backing: Backing,
    pub tally: Tally,
    pub callers: FxHashMap<PeerId, Arc<ReplyTo>>,
    /// Replies to this caller may wait briefly, since another is about to follow.
    pub unhurried: Option<PeerId>,
    pub stop: Option<Stop>,
    /// It may not end meanwhile, since its executor would exit.
    is_removing_backup: bool,
    /// `None` while a thread is working on the actor.
    idle: Option<Box<dyn Behaviour>>,
    is_listed_as_active: bool,
}

/// What the actor's thread does next.
enum Step {
    Serve(Request),
    Save,
    Rest,
    End(Error),
}

impl Inner {
    fn due_stop(&self) -> Option<&Stop> {
        self.stop.as_ref().filter(|_| !self.is_removing_backup)
    }

    fn wants_saving(&self) -> bool {
        self.mailbox.wants_snapshot() && !self.backing.is_postponed()
    }
}

impl Hosted {
    pub fn new(node: &Arc<Node>, start: &StartActor, spawner: Spawner) -> Arc<Self> {
        let (tally, callers, unhurried, stop, is_removing_backup, idle, is_listed_as_active) = Default::default();
        let (mailbox, backing) = (Mailbox::new(start.spec.options.durability), Backing::new(start));
        let inner =
            Inner { mailbox, backing, tally, callers, unhurried, stop, is_removing_backup, idle, is_listed_as_active };
        Arc::new(Self {
            id: start.actor,
            epoch: start.epoch,
            name: start.spec.name().to_owned(),
            is_durable: start.spec.options.durability != Durability::Plain,
            node: Arc::clone(node),
            activity: Activity::of_actor(&node.session, start),
            label: Label::new(&start.spec, Some(start.actor)),
            spans: Spans::new(start.spec.job, Ref::Actor(start.actor), || start.spec.name()),
            spawner,
            inner: Mutex::new(inner),
        })
    }

    /// Every change goes through here. It then carries out the effects, and finds a thread if there is work.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Inner) -> T) -> T {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let changed = change(inner);
        let (mut urgent, unhurried) = (SmallVec::<[Arc<ReplyTo>; 1]>::new(), inner.unhurried.take());
        let (mut effects, mut has_logged) = (mem::take(&mut inner.mailbox.effects), false);
        for effect in effects.drain(..) {
            match effect {
                Effect::Tell(caller, sequence, notice) => {
                    let Some(to) = inner.callers.get(&caller) else { continue };
                    to.tell(self, sequence, notice, unhurried == Some(caller));
                    if unhurried != Some(caller) && urgent.last().is_none_or(|last| !Arc::ptr_eq(last, to)) {
                        urgent.push(Arc::clone(to));
                    }
                }
                Effect::Log(index, entry) => {
                    inner.backing.log(&mut inner.mailbox, index, entry);
                    has_logged = true;
                }
                Effect::Connect(order) => self.connect_backup(inner, order),
                Effect::BackedUp(term) => {
                    self.tell_scheduler(&ToScheduler::BackedUp { actor: self.id, term, outcome: Ok(()) })
                }
                Effect::FindEnded(tasks) => self.tell_scheduler(&ToScheduler::FindEnded(self.id, tasks)),
                Effect::Watch(subject) => self.node.actors.watch(self, subject),
            }
        }
        inner.mailbox.effects = effects;
        let has_work =
            inner.idle.is_some() && (inner.mailbox.has_work() || inner.wants_saving() || inner.due_stop().is_some());
        let idle = inner.idle.take_if(|_| has_work);
        // A thread that is about to start releases the log first, with whatever has arrived by then.
        let log = inner.backing.link().filter(|_| has_logged && idle.is_none()).cloned();
        let becomes_active =
            (has_work || !inner.tally.is_reported) && !mem::replace(&mut inner.is_listed_as_active, true);
        drop(guard);
        if let Some(link) = log {
            link.release();
        }
        urgent.iter().for_each(|to| to.link.flush());
        if becomes_active {
            self.node.actors.list_as_active(self);
        }
        if let Some(behaviour) = idle {
            let this = Arc::clone(self);
            (self.spawner)(Box::new(move || this.work(behaviour)));
        }
        changed
    }

    pub fn tell_scheduler(&self, message: &ToScheduler) {
        let control = self.node.session.control();
        control.enqueue(message);
        control.flush();
    }

    /// Says whether the caller is now reached through this link.
    pub fn attach(self: &Arc<Self>, caller: PeerId, attach: ToActor, reply_to: &Arc<ReplyTo>) -> bool {
        self.change(|inner| {
            let is_taken = inner.mailbox.on_message(caller, attach);
            if is_taken {
                inner.callers.insert(caller, Arc::clone(reply_to));
            }
            is_taken
        })
    }

    pub fn detach(self: &Arc<Self>, caller: PeerId, number: u64, reply_to: &Arc<ReplyTo>) {
        self.change(|inner| {
            if inner.callers.get(&caller).is_some_and(|present| Arc::ptr_eq(present, reply_to)) {
                inner.callers.remove(&caller);
            }
            inner.mailbox.on_detached(caller, number);
        });
    }

    pub fn on_ended(self: &Arc<Self>, ended: Watched) {
        self.change(|inner| {
            if let Watched::Peer(caller) = ended {
                inner.callers.remove(&caller);
            }
            inner.mailbox.on_ended(ended);
        });
    }

    /// Its callers hear from the scheduler what has become of their calls.
    pub fn stop(self: &Arc<Self>, stop: Stop) {
        if stop != Stop::Unneeded {
            self.activity.cancel(self.last_error(&stop));
        }
        let folder = self.change(|inner| {
            inner.mailbox.abandon_order();
            let folder = inner.backing.end(stop != Stop::Moved);
            if stop != Stop::Unneeded {
                inner.callers.clear();
            }
            (inner.stop, inner.is_removing_backup) = (Some(stop), folder.is_some());
            folder
        });
        if let Some(folder) = folder {
            folder.remove();
            self.change(|inner| inner.is_removing_backup = false);
        }
    }

    fn last_error(&self, stop: &Stop) -> Error {
        match stop {
            Stop::Killed(reason) => reason.clone(),
            Stop::Unneeded => {
                Error::new(ErrorKind::ActorDied, format!("actor {} has ended with its last handle", self.id))
            }
            Stop::Moved => Error::new(ErrorKind::Cancelled, format!("actor {} has moved to another worker", self.id)),
        }
    }

    pub fn report(self: &Arc<Self>) -> ActorReport {
        let (report, stays_active) = self.change(|inner| {
            let awaits_checkpoint = inner.backing.tick(&mut inner.mailbox);
            let is_busy =
                inner.idle.is_none() || inner.tally.is_busy() || awaits_checkpoint || inner.mailbox.wants_snapshot();
            inner.is_listed_as_active = (inner.mailbox.review_holds() || is_busy) && inner.stop.is_none();
            if !is_busy {
                inner.mailbox.shrink();
            }
            (inner.tally.report(self.id, &inner.mailbox), inner.is_listed_as_active)
        });
        if stays_active {
            self.node.actors.list_as_active(self);
        }
        report
    }

    /// Runs calls until the mailbox is empty.
    pub fn work(self: &Arc<Self>, behaviour: Box<dyn Behaviour>) {
        let log = self.inner.lock().backing.link().cloned();
        if let Some(link) = log.as_ref() {
            // A small, quick call then shares one write and one receipt with its reply.
            link.release_lazily();
        }
        let mut held = Some(behaviour);
        loop {
            match (self.change(|inner| self.next_step(inner, &mut held)), &mut held) {
                (Step::Serve(request), Some(behaviour)) => self.guarded(|| request.run_on(&mut **behaviour)),
                (Step::Save, Some(behaviour)) => self.save(&mut **behaviour),
                (Step::End(reason), _) => {
                    if let Some(behaviour) = held {
                        self.guarded(|| behaviour.end(&reason));
                    }
                    return;
                }
                _ => break,
            }
        }
        if let Some(link) = log {
            link.flush();
        }
    }

    fn next_step(self: &Arc<Self>, inner: &mut Inner, held: &mut Option<Box<dyn Behaviour>>) -> Step {
        if inner.wants_saving() {
            return Step::Save;
        }
        match (self.next_request(inner), inner.due_stop()) {
            (Some(request), _) => Step::Serve(request),
            (None, Some(stop)) => Step::End(self.last_error(stop)),
            (None, None) => {
                inner.idle = held.take();
                Step::Rest
            }
        }
    }

    pub fn next_request(self: &Arc<Self>, inner: &mut Inner) -> Option<Request> {
        let call = matches!(inner.stop, None | Some(Stop::Unneeded)).then(|| inner.mailbox.next_call())??;
        let is_needless = call.arrived.is_none() && !inner.mailbox.is_awaited(&call);
        let now = Instant::now();
        inner.tally.set_serving(Some(call.method.clone()), now);
        Some(Request::new(call, self, is_needless, now))
    }

    pub fn guarded(&self, work: impl FnOnce()) {
        let outcome = self.activity.run(|| {
            self.label.during(|| self.spans.in_scope(work));
            Ok(())
        });
        if let Err(error) = outcome {
            tracing::warn!("outside its methods, actor `{}` {error}", self.name);
        }
    }
}
