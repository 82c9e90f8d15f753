//! Holds one caller's messages to an actor, in their order, while the results that a call names are fetched.
//!
//! The mailbox sees only whole calls, so a logged one can be replayed after its futures have gone.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::ToActor;
use callsheet_transport::net::pool;

use super::Hosted;
use crate::locks::{Mutex, rank};

/// The first message stays in its place until the mailbox has it.
type Messages = Mutex<VecDeque<ToActor>, { rank::LEAF }>;

/// What is left in it when it is dropped is sent again on the caller's next link.
#[derive(Default)]
pub(super) struct Backlog(Option<Arc<Messages>>);

impl Backlog {
    pub fn pass_on(&mut self, actor: Arc<Hosted>, caller: PeerId, message: ToActor) {
        if matches!(&message, ToActor::Call(_, _, Some(references)) if !references.results.is_empty()) {
            let messages = self.0.get_or_insert_default();
            let mut queue = messages.lock();
            queue.push_back(message);
            if queue.len() == 1 {
                let messages = Arc::downgrade(messages);
                pool::spawn(move || _ = work_off(&messages, &actor, caller));
            }
        } else if let Some(mut queue) = self.0.as_ref().map(|messages| messages.lock()).filter(|it| !it.is_empty()) {
            queue.push_back(message);
        } else {
            deliver(&actor, caller, message);
        }
    }
}

fn deliver(actor: &Arc<Hosted>, caller: PeerId, message: ToActor) {
    actor.change(|inner| inner.stop.is_none() && inner.mailbox.on_message(caller, message));
}

fn work_off(messages: &Weak<Messages>, actor: &Arc<Hosted>, caller: PeerId) -> Option<()> {
    loop {
        let mut message = mem::replace(messages.upgrade()?.lock().front_mut()?, ToActor::Received(Vec::new()));
        if let ToActor::Call(call, _, Some(references)) = &mut message {
            let results = &references.results;
            match actor.node.session.obtain(&actor.activity, results.iter().map(|(_, task)| *task)) {
                Ok(values) => call.put(results.iter().map(|(place, _)| *place).zip(values)),
                Err(error) => call.spoil(&error),
            }
        }
        let messages = messages.upgrade()?;
        deliver(actor, caller, message);
        let mut queue = messages.lock();
        queue.pop_front();
        queue.front()?;
    }
}
