//! One call, from its arrival to its answer, and the figures that it leaves behind.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use callsheet_client::host::{Activity, Encoded};
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::measurements::{ActorReport, MethodReport};
use callsheet_protocol::messages::{Call, Method, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::Hosted;
use crate::peers::ReplyTo;

/// Further names, which only a Python actor's `__getattr__` can bring, are not told apart.
const METHODS_MAX: usize = 256;

/// A call that has reached its actor. Dropping it unanswered fails the call.
pub struct Request {
    call: Call,
    reply_to: Arc<ReplyTo>,
    actor: Arc<Hosted>,
    arrived: Instant,
    began: Instant,
    /// Otherwise the reply may wait briefly for the next one to the same caller.
    is_urgent: bool,
    is_parked: bool,
    is_answered: bool,
}

#[derive(Default)]
pub(super) struct Tally {
    parked: u32,
    methods: Vec<MethodReport>,
    callers: FxHashMap<PeerId, u64>,
}

impl Tally {
    pub fn report(&mut self, actor: ActorId, queued: u32) -> ActorReport {
        ActorReport {
            actor,
            queued,
            parked: self.parked,
            methods: mem::take(&mut self.methods),
            callers: self.callers.drain().collect(),
        }
    }

    fn method(&mut self, name: &str) -> &mut MethodReport {
        let known = self.methods.iter().position(|method| method.name == name);
        let index = known.or((self.methods.len() == METHODS_MAX).then_some(METHODS_MAX - 1)).unwrap_or_else(|| {
            self.methods.push(MethodReport { name: name.to_owned(), ..MethodReport::default() });
            self.methods.len() - 1
        });
        &mut self.methods[index]
    }
}

impl Request {
    pub(super) fn new(call: Call, reply_to: &Arc<ReplyTo>, actor: &Arc<Hosted>) -> Self {
        let (reply_to, actor, arrived) = (Arc::clone(reply_to), Arc::clone(actor), Instant::now());
        Self { call, reply_to, actor, arrived, began: arrived, is_urgent: true, is_parked: false, is_answered: false }
    }

    /// Notes that its method starts now, and which request is next.
    pub(super) fn begin(&mut self, next: Option<&Self>) {
        self.began = Instant::now();
        self.is_urgent = next.is_none_or(|next| !Arc::ptr_eq(&next.reply_to, &self.reply_to));
    }

    /// Which method is called.
    pub fn method(&self) -> &Method {
        &self.call.method
    }

    /// Its arguments, to be taken or cloned.
    pub fn arguments(&mut self) -> &mut Vec<Passed<Payload>> {
        &mut self.call.arguments
    }

    /// The actor's activity.
    pub fn activity(&self) -> &Arc<Activity> {
        &self.actor.activity
    }

    /// Whether the caller's process has gone.
    pub fn is_abandoned(&self) -> bool {
        self.reply_to.is_gone()
    }

    /// Says that the answer depends on later calls, so that a waiting task lends out its slot.
    pub fn park(&mut self) {
        self.is_urgent = true;
        if !mem::replace(&mut self.is_parked, true) {
            self.actor.tally.lock().parked += 1;
            self.reply_to.say_parked(self.call.sequence);
        }
    }

    /// Replies. It blocks while the caller has too much unread.
    pub fn answer(mut self, method: &str, outcome: Result<Encoded>) {
        let (session, ran) = (&self.actor.station.session, self.began.elapsed());
        let outcome = outcome.and_then(|reply| reply.escape(session));
        let has_failed = outcome.is_err();
        let describe =
            |error: Error| error.context(format!("`{}::{method}` failed on {}", self.actor.name, session.name()));
        self.reply_to.reply(self.call.sequence, outcome.map_err(describe), self.is_urgent);
        self.is_answered = true;
        let mut tally = self.actor.tally.lock();
        *tally.callers.entry(self.reply_to.peer()).or_default() += 1;
        let figures = tally.method(method);
        figures.errors += u64::from(has_failed);
        figures.waiting.record(self.began - self.arrived);
        figures.running.record(ran);
        drop(tally);
        self.reply_to.wait_until_read();
    }

    /// Fails the call without running it.
    pub fn refuse(mut self, reason: &Error) {
        self.reply_to.reply(self.call.sequence, Err(reason.clone()), true);
        self.is_answered = true;
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.is_answered {
            let error =
                Error::new(ErrorKind::ActorDied, format!("actor `{}` ended before it answered", self.actor.name));
            self.reply_to.reply(self.call.sequence, Err(error), true);
        }
        if self.is_parked {
            self.actor.tally.lock().parked -= 1;
            if !mem::replace(&mut self.actor.mailbox.lock().is_listed_as_active, true) {
                self.actor.station.actors.list_as_active(&self.actor);
            }
        }
    }
}
