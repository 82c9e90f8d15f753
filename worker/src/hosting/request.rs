//! One call, from its start to its answer, and the figures that it leaves behind.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Instant;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Invocation, Method, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Activity, Encoded};

use super::hosted::Inner;
use super::{Behaviour, Hosted};
use crate::mailbox::Outcome;

/// A call that its actor is to run. Dropping it unanswered fails the call.
pub struct Request {
    /// `None` once it has been answered.
    call: Option<Invocation>,
    actor: Arc<Hosted>,
    began: Instant,
    is_needless: bool,
    is_in_background: bool,
}

/// Tells the dashboard and the profiler when an actor's event loop is running its code.
pub struct LoopMeter(Weak<Hosted>);

impl LoopMeter {
    /// To be called on the loop's thread.
    pub fn set_running(&self, is_running: bool) {
        if let Some(actor) = self.0.upgrade() {
            actor.label.set(is_running);
            actor.change(|inner| inner.tally.set_loop_running(is_running));
        }
    }
}

impl Request {
    pub(super) fn new(call: Invocation, actor: &Arc<Hosted>, is_needless: bool, began: Instant) -> Self {
        Self { call: Some(call), actor: Arc::clone(actor), began, is_needless, is_in_background: false }
    }

    fn call(&mut self) -> &mut Invocation {
        self.call.as_mut().expect("answering consumes the request")
    }

    pub(super) fn id(&mut self) -> (PeerId, u64) {
        (self.call().caller, self.call().sequence)
    }

    pub(super) fn run_on(mut self, behaviour: &mut dyn Behaviour) {
        match self.call().argument_error() {
            Some(error) => self.refuse(&error),
            None => behaviour.serve(self),
        }
    }

    /// Which method is called.
    pub fn method(&mut self) -> &Method {
        &self.call().method
    }

    /// Its arguments, to be taken, or cloned if the answer may be "not yet".
    pub fn arguments(&mut self) -> &mut Vec<Passed<Payload>> {
        &mut self.call().arguments
    }

    /// The actor's activity.
    pub fn activity(&self) -> &Arc<Activity> {
        &self.actor.activity
    }

    /// Whether it is replayed from a log and its caller has the reply. It may be dropped if it changes nothing.
    pub fn is_needless(&self) -> bool {
        self.is_needless
    }

    /// Says that it will be answered while later calls run, so that a waiting task lends out its slot.
    pub fn go_to_background(&mut self) {
        if let (Some(call), false) = (&self.call, mem::replace(&mut self.is_in_background, true)) {
            self.actor.change(|inner| {
                inner.tally.set_serving(None, Instant::now());
                inner.tally.background.insert((call.caller, call.sequence), (call.method.clone(), None));
                inner.mailbox.background(call);
            });
        }
    }

    /// Says that the event loop has come to a call in the background. Until now it counts as waiting.
    pub fn begin_in_background(&mut self) {
        let (id, now) = (self.id(), Instant::now());
        self.began = now;
        self.actor.change(|inner| _ = inner.tally.background.entry(id).and_modify(|(_, began)| *began = Some(now)));
    }

    /// That of its actor.
    pub fn loop_meter(&self) -> LoopMeter {
        LoopMeter(Arc::downgrade(&self.actor))
    }

    /// Has it tried again after the next change.
    pub fn not_yet(mut self) {
        self.finish(Outcome::NotYet, None);
    }

    /// Replies. It blocks while the caller has too much unread.
    pub fn answer(mut self, method: &str, outcome: Result<Encoded>, may_have_changed: bool) {
        // A call from a backup no longer says whether its arguments refer to anything.
        let may_have_claimed = self.call().holds.keeper().is_some() || self.call().arrived.is_none();
        let session = &self.actor.node.session;
        let describe =
            |error: Error| error.context(format!("`{}::{method}` failed on {}", self.actor.name, session.name()));
        let send =
            |reply: Encoded| if self.actor.is_durable { reply.escape(session) } else { reply.into_holding(session) };
        // The caller lets go of the arguments at the reply.
        let confirmed = if may_have_claimed { session.confirm_claims() } else { Ok(()) };
        let reply = confirmed.and(outcome).and_then(send).map_err(describe);
        tracing::trace!(method, failed = reply.is_err(), "has answered");
        self.finish(Outcome::Replied(reply, may_have_changed), Some(method));
    }

    /// Fails the call without running it.
    pub fn refuse(mut self, reason: &Error) {
        self.finish(Outcome::Replied(Err(reason.clone()), false), None);
    }

    fn finish(&mut self, outcome: Outcome, method: Option<&str>) {
        let Some(call) = self.call.take() else { return };
        let (caller, sequence, arrived, now) = (call.caller, call.sequence, call.arrived, Instant::now());
        let ran = now - self.began;
        let (has_failed, has_changed) = match &outcome {
            Outcome::Replied(reply, has_changed) => (reply.is_err(), *has_changed),
            Outcome::NotYet => (false, true),
        };
        let reply_to = self.actor.change(|Inner { mailbox, backing, tally, callers, unhurried, .. }| {
            mailbox.finish(call, outcome);
            if has_changed {
                backing.note_change(mailbox, self.began, ran);
            }
            *unhurried =
                mailbox.next_caller().filter(|next| *next == caller && method.is_some() && !self.is_in_background);
            match self.is_in_background {
                true => tally.is_reported &= tally.background.remove(&(caller, sequence)).is_none(),
                false => tally.set_serving(None, now),
            }
            let (method, arrived, reply_to) = (method?, arrived?, callers.get(&caller));
            *tally.callers.entry(reply_to.map_or(caller, |to| to.node)).or_default() += 1;
            let figures = tally.method(method);
            figures.errors += u64::from(has_failed);
            figures.waiting.record(self.began - arrived);
            figures.running.record(ran);
            reply_to.cloned()
        });
        if let Some(to) = reply_to {
            to.wait_until_read();
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.call.is_some() {
            let error =
                Error::new(ErrorKind::ActorDied, format!("actor `{}` ended before it answered", self.actor.name));
            self.finish(Outcome::Replied(Err(error), false), None);
        }
    }
}
