//! Hosts actors. Each has a mailbox, and borrows a pool thread while that is not empty.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use callsheet_client::host::{Activity, ActorEntry, Inputs, Session, Value, find_actor};
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Ref};
use callsheet_protocol::messages::{Call, FromWorker, Kind, Passed, ToScheduler};
use callsheet_protocol::net::pool;
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::peers::ReplyTo;

#[derive(Default)]
pub(crate) struct Actors(Mutex<FxHashMap<ActorId, Arc<Hosted>>>);

struct Hosted {
    name: String,
    epoch: u32,
    session: Arc<Session>,
    activity: Arc<Activity>,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    /// Bounded by the credit of its callers.
    calls: VecDeque<Envelope>,
    /// `None` while a thread is working on the actor.
    idle: Option<Instance>,
    /// The error for calls that will not run, once it has been told to stop.
    stopped: Option<Error>,
}

struct Instance {
    entry: &'static ActorEntry,
    state: Box<dyn Any + Send>,
    parked: Vec<Envelope>,
}

struct Envelope {
    call: Call,
    reply_to: Arc<ReplyTo>,
}

impl Envelope {
    fn refuse(self, reason: &Error) {
        self.reply_to.reply(self.call.sequence, Err(reason.clone()), true);
    }
}

impl Actors {
    pub fn start(&self, session: &Arc<Session>, id: ActorId, epoch: u32, kind: &Kind, arguments: Vec<Passed<Payload>>) {
        let activity = Activity::new(session, kind.job, Ref::Actor(id));
        let (name, session) = (kind.name().to_owned(), Arc::clone(session));
        let actor = Arc::new(Hosted { name, epoch, session, activity, mailbox: Mutex::default() });
        self.0.lock().insert(id, Arc::clone(&actor));
        let unnamed = || Error::new(ErrorKind::Invalid, "the actor has no type");
        let entry = kind.functions.last().ok_or_else(unnamed).and_then(find_actor);
        pool::spawn(move || {
            let instance = entry.and_then(|entry| {
                let state = actor.activity.run(|| (entry.construct)(actor.inputs(arguments)?))?;
                Ok(Instance { entry, state, parked: Vec::new() })
            });
            let outcome = instance.as_ref().map(drop).map_err(Clone::clone);
            actor.session.control().send(&ToScheduler::Worker(FromWorker::ActorStarted { actor: id, outcome }));
            instance.into_iter().for_each(|instance| actor.work(instance));
        });
    }

    pub fn stop(&self, id: ActorId, reason: Option<Error>) {
        let Some(actor) = self.0.lock().remove(&id) else { return };
        let mut mailbox = actor.mailbox.lock();
        mailbox.stopped = Some(reason.clone().unwrap_or_else(|| not_here(id)));
        let refused = reason.map(|reason| (mem::take(&mut mailbox.calls), reason));
        let idle = mailbox.idle.take();
        drop(mailbox);
        if let Some((calls, reason)) = refused {
            calls.into_iter().for_each(|envelope| envelope.refuse(&reason));
            actor.activity.cancel(reason);
        }
        if let Some(instance) = idle {
            pool::spawn(move || actor.work(instance));
        }
    }

    pub fn deliver(&self, call: Call, reply_to: &Arc<ReplyTo>) {
        let id = call.actor;
        let actor = self.0.lock().get(&id).filter(|actor| actor.epoch == call.epoch).cloned();
        let envelope = Envelope { call, reply_to: Arc::clone(reply_to) };
        let Some(actor) = actor else { return envelope.refuse(&not_here(id)) };
        let mut mailbox = actor.mailbox.lock();
        if let Some(reason) = &mailbox.stopped {
            return envelope.refuse(reason);
        }
        mailbox.calls.push_back(envelope);
        let idle = mailbox.idle.take();
        drop(mailbox);
        if let Some(instance) = idle {
            pool::spawn(move || actor.work(instance));
        }
    }
}

fn not_here(id: ActorId) -> Error {
    Error::new(ErrorKind::ActorDied, format!("actor {id} has been killed, or has ended with its last handle"))
}

impl Hosted {
    /// Runs calls until the mailbox is empty.
    fn work(&self, mut instance: Instance) {
        loop {
            let mut mailbox = self.mailbox.lock();
            let Some(envelope) = mailbox.calls.pop_front() else {
                let Some(reason) = mailbox.stopped.clone() else { return mailbox.idle = Some(instance) };
                drop(mailbox);
                return self.end(instance, &reason);
            };
            // A reply may wait briefly for the next one to the same caller.
            let is_last = mailbox.calls.front().is_none_or(|next| !Arc::ptr_eq(&next.reply_to, &envelope.reply_to));
            drop(mailbox);
            match self.try_call(&mut instance, envelope, is_last) {
                Ok(true) => self.retry_parked(&mut instance),
                Ok(false) => {}
                Err(parked) => {
                    parked.reply_to.say_parked(parked.call.sequence);
                    instance.parked.push(parked);
                }
            }
        }
    }

    /// Says whether the call may have changed the state, or gives it back if it is to be parked.
    fn try_call(&self, instance: &mut Instance, mut envelope: Envelope, urgent: bool) -> Result<bool, Envelope> {
        let Some(method) = instance.entry.methods.get(envelope.call.method as usize) else {
            let remedy = "the actor has no such method; give its type a new `version` when its methods change";
            envelope.refuse(&Error::new(ErrorKind::Invalid, remedy));
            return Ok(false);
        };
        let arguments = &mut envelope.call.arguments;
        let arguments = if method.parks { arguments.clone() } else { mem::take(arguments) };
        let outcome = self.activity.run(|| {
            let reply = (method.run)(&mut *instance.state, self.inputs(arguments)?)?;
            reply.map(|reply| reply.escape(&self.session)).transpose()
        });
        let Some(outcome) = outcome.transpose() else { return Err(envelope) };
        let describe =
            |error: Error| error.context(format!("`{}::{}` failed on {}", self.name, method.name, self.session.name()));
        envelope.reply_to.reply(envelope.call.sequence, outcome.map_err(describe), urgent);
        envelope.reply_to.wait_until_read();
        Ok(method.mutates)
    }

    fn retry_parked(&self, instance: &mut Instance) {
        let mut changed = true;
        while mem::take(&mut changed) {
            // The call of a process that has gone would take an item, or a lock, that nobody receives.
            for envelope in mem::take(&mut instance.parked).into_iter().filter(|parked| !parked.reply_to.is_gone()) {
                match self.try_call(instance, envelope, true) {
                    Ok(mutated) => changed |= mutated,
                    Err(parked) => instance.parked.push(parked),
                }
            }
        }
    }

    fn end(&self, Instance { state, parked, .. }: Instance, reason: &Error) {
        parked.into_iter().for_each(|envelope| envelope.refuse(reason));
        let dropped = self.activity.run(|| {
            drop(state);
            Ok(())
        });
        if let Err(error) = dropped {
            tracing::warn!("while it was dropped, actor `{}` {error}", self.name);
        }
    }

    fn inputs(&self, arguments: Vec<Passed<Payload>>) -> Result<Inputs<'_>> {
        let values = arguments.into_iter().map(|argument| argument.try_map(|payload| Ok(Value::from(payload))));
        Ok(Inputs::new(values.collect::<Result<_>>()?, &self.session))
    }
}
