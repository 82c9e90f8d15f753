//! One actor on its host: feeds its mailbox, carries out the effects, and runs its calls.

use std::mem;
use std::sync::Arc;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::measurements::ActorReport;
use callsheet_protocol::messages::{StartActor, Stop, ToActor, ToScheduler, Watched};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_runtime::Activity;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backing::Backing;
use super::line::ReplyTo;
use super::request::{Request, Tally};
use super::{Behaviour, Spawner};
use crate::mailbox::{Effect, Mailbox};
use crate::station::Station;

pub(super) struct Hosted {
    pub id: ActorId,
    pub epoch: u32,
    /// The name of its type.
    pub name: String,
    pub station: Arc<Station>,
    pub activity: Arc<Activity>,
    spawner: Spawner,
    desk: Mutex<Desk>,
}

pub(super) struct Desk {
    pub mailbox: Mailbox,
    pub backing: Backing,
    pub tally: Tally,
    pub callers: FxHashMap<PeerId, Arc<ReplyTo>>,
    /// Replies to this caller may wait briefly, since another is about to follow.
    pub unhurried: Option<PeerId>,
    pub stop: Option<Stop>,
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

impl Desk {
    fn wants_saving(&self) -> bool {
        self.mailbox.wants_snapshot() && !self.backing.is_postponed()
    }
}

impl Hosted {
    pub fn new(station: &Arc<Station>, start: &StartActor, spawner: Spawner) -> Arc<Self> {
        let (tally, callers, unhurried, stop, idle, is_listed_as_active) = Default::default();
        let (mailbox, backing) = (Mailbox::new(start.spec.options.durability), Backing::new(start));
        Arc::new(Self {
            id: start.actor,
            epoch: start.epoch,
            name: start.spec.name().to_owned(),
            station: Arc::clone(station),
            activity: Activity::of_actor(&station.session, start.spec.job, start.actor),
            spawner,
            desk: Mutex::new(Desk { mailbox, backing, tally, callers, unhurried, stop, idle, is_listed_as_active }),
        })
    }

    /// Every change goes through here. It then carries out the effects, and finds a thread if there is work.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Desk) -> T) -> T {
        let mut guard = self.desk.lock();
        let desk = &mut *guard;
        let changed = change(desk);
        let (mut urgent, unhurried) = (SmallVec::<[Arc<ReplyTo>; 1]>::new(), desk.unhurried.take());
        let (mut effects, mut has_logged) = (mem::take(&mut desk.mailbox.effects), false);
        for effect in effects.drain(..) {
            match effect {
                Effect::Tell(caller, sequence, notice) => {
                    let Some(to) = desk.callers.get(&caller) else { continue };
                    to.tell(self, sequence, notice, unhurried == Some(caller));
                    if unhurried != Some(caller) && urgent.last().is_none_or(|last| !Arc::ptr_eq(last, to)) {
                        urgent.push(Arc::clone(to));
                    }
                }
                Effect::Log(index, entry) => {
                    desk.backing.log(&mut desk.mailbox, index, entry);
                    has_logged = true;
                }
                Effect::Connect(order) => self.connect_backup(desk, order),
                Effect::BackedUp(term) => {
                    self.tell_scheduler(&ToScheduler::BackedUp { actor: self.id, term, outcome: Ok(()) })
                }
                Effect::FindEnded(tasks) => self.tell_scheduler(&ToScheduler::FindEnded(self.id, tasks)),
                Effect::Watch(subject) => self.station.actors.watch(self, subject),
            }
        }
        desk.mailbox.effects = effects;
        let has_work = desk.idle.is_some() && (desk.mailbox.has_work() || desk.wants_saving() || desk.stop.is_some());
        let idle = desk.idle.take_if(|_| has_work);
        // A thread that is about to start sends the log first, with whatever has arrived by then.
        let log = desk.backing.link().filter(|_| has_logged && idle.is_none()).cloned();
        let becomes_active = (has_work || desk.tally.has_news()) && !mem::replace(&mut desk.is_listed_as_active, true);
        drop(guard);
        log.inspect(|link| link.release());
        urgent.iter().for_each(|to| to.link.flush());
        if becomes_active {
            self.station.actors.list_as_active(self);
        }
        if let Some(behaviour) = idle {
            let this = Arc::clone(self);
            (self.spawner)(Box::new(move || this.work(behaviour)));
        }
        changed
    }

    pub fn tell_scheduler(&self, message: &ToScheduler) {
        let control = self.station.session.control();
        control.enqueue(message);
        control.flush();
    }

    /// Says whether the caller is now reached through this link.
    pub fn attach(self: &Arc<Self>, caller: PeerId, attach: ToActor, reply_to: &Arc<ReplyTo>) -> bool {
        self.change(|desk| {
            let is_taken = desk.mailbox.on_message(caller, attach);
            if is_taken {
                desk.callers.insert(caller, Arc::clone(reply_to));
            }
            is_taken
        })
    }

    pub fn detach(self: &Arc<Self>, caller: PeerId, number: u64, reply_to: &Arc<ReplyTo>) {
        self.change(|desk| {
            if desk.callers.get(&caller).is_some_and(|present| Arc::ptr_eq(present, reply_to)) {
                desk.callers.remove(&caller);
            }
            desk.mailbox.on_detached(caller, number);
        });
    }

    pub fn on_ended(self: &Arc<Self>, ended: Watched) {
        self.change(|desk| {
            if let Watched::Peer(caller) = ended {
                desk.callers.remove(&caller);
            }
            desk.mailbox.on_ended(ended);
        });
    }

    /// Its callers hear from the scheduler what has become of their calls.
    pub fn stop(self: &Arc<Self>, stop: Stop) {
        if stop != Stop::Unneeded {
            self.activity.cancel(self.last_error(&stop));
        }
        self.change(|desk| {
            desk.mailbox.abandon_order();
            desk.backing.end(stop != Stop::Moved);
            if stop != Stop::Unneeded {
                desk.callers.clear();
            }
            desk.stop = Some(stop);
        });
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
        let (report, stays_active) = self.change(|desk| {
            let awaits_checkpoint = desk.backing.tick(&mut desk.mailbox);
            let is_busy = desk.idle.is_none() || awaits_checkpoint || desk.mailbox.wants_snapshot();
            desk.is_listed_as_active = is_busy && desk.stop.is_none();
            if !is_busy {
                desk.mailbox.shrink();
            }
            (desk.tally.report(self.id, desk.mailbox.depth()), desk.is_listed_as_active)
        });
        if stays_active {
            self.station.actors.list_as_active(self);
        }
        report
    }

    /// Runs calls until the mailbox is empty.
    pub fn work(self: &Arc<Self>, behaviour: Box<dyn Behaviour>) {
        let log = self.desk.lock().backing.link().cloned();
        log.as_ref().inspect(|link| link.flush());
        let mut held = Some(behaviour);
        loop {
            match (self.change(|desk| self.next_step(desk, &mut held)), &mut held) {
                (Step::Serve(request), Some(behaviour)) => self.guarded(|| behaviour.serve(request)),
                (Step::Save, Some(behaviour)) => self.save(&mut **behaviour),
                (Step::End(reason), _) => {
                    return self.guarded(|| held.into_iter().for_each(|behaviour| behaviour.end(&reason)));
                }
                _ => return log.into_iter().for_each(|link| link.flush()),
            }
        }
    }

    fn next_step(self: &Arc<Self>, desk: &mut Desk, held: &mut Option<Box<dyn Behaviour>>) -> Step {
        if desk.wants_saving() {
            return Step::Save;
        }
        match (self.next_request(desk), &desk.stop) {
            (Some(request), _) => Step::Serve(request),
            (None, Some(stop)) => Step::End(self.last_error(stop)),
            (None, None) => {
                desk.idle = held.take();
                Step::Rest
            }
        }
    }

    pub fn next_request(self: &Arc<Self>, desk: &mut Desk) -> Option<Request> {
        let call = matches!(desk.stop, None | Some(Stop::Unneeded)).then(|| desk.mailbox.next_call())??;
        let is_needless = call.arrived.is_none() && !desk.mailbox.is_awaited(&call);
        Some(Request::new(call, self, is_needless))
    }

    pub fn guarded(&self, work: impl FnOnce()) {
        let outcome = self.activity.run(|| {
            work();
            Ok(())
        });
        if let Err(error) = outcome {
            tracing::warn!("outside its methods, actor `{}` {error}", self.name);
        }
    }
}
