//! The behaviour of a Rust actor with `async` methods that take `&self`.
//!
//! While calls of `&self` methods are under way, one thread has the state and polls them all. Any other call waits
//! for them to end, and holds up those behind it.

use std::mem;
use std::sync::Arc;
use std::task::Poll;

use callsheet_protocol::{Error, Result};
use callsheet_runtime::{ActorEntry, Encoded, MethodBody, MethodEntry, block_on};
use callsheet_transport::net::pool;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::{Condvar, Mutex};

use super::linked::{Linked, inputs, method_names, method_of};
use super::{Behaviour, Request};

pub(super) struct Overlapping {
    entry: &'static ActorEntry,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    has_returned: Condvar,
}

struct State {
    /// `None` while the polling thread has it.
    actor: Option<Linked>,
    arrived: Vec<(&'static MethodEntry, Request)>,
    poller: Option<std::task::Waker>,
    has_ended: bool,
}

impl Overlapping {
    pub fn new(actor: Linked) -> Self {
        let (entry, state) =
            (actor.entry, State { actor: Some(actor), arrived: Vec::new(), poller: None, has_ended: false });
        Self { entry, shared: Arc::new(Shared { state: Mutex::new(state), has_returned: Condvar::new() }) }
    }

    /// Waits for the calls that are under way.
    fn take_actor(&self) -> Linked {
        let mut state = self.shared.state.lock();
        self.shared.has_returned.wait_while(&mut state, |state| state.actor.is_none());
        state.actor.take().expect("it has been waited for")
    }

    fn alone<T>(&self, work: impl FnOnce(&mut Linked) -> T) -> T {
        let mut actor = self.take_actor();
        let output = work(&mut actor);
        self.shared.state.lock().actor = Some(actor);
        output
    }

    fn tell_poller(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.shared.state.lock();
        change(&mut state);
        if let Some(poller) = state.poller.take() {
            poller.wake();
        }
    }
}

impl Shared {
    /// Gives the actor back once no call is left.
    fn poll_calls(&self, actor: Linked) {
        loop {
            let mut running = FuturesUnordered::new();
            let outcome = block_on(std::future::poll_fn(|context| {
                let mut state = self.state.lock();
                let (arrived, has_ended) = (mem::take(&mut state.arrived), state.has_ended);
                state.poller = Some(context.waker().clone());
                drop(state);
                running.extend(arrived.into_iter().map(|(method, request)| answer(&actor, method, request)));
                while !has_ended && std::task::ready!(running.poll_next_unpin(context)).is_some() {}
                Poll::Ready(())
            }));
            drop(running);
            let mut state = self.state.lock();
            if state.arrived.is_empty() || state.has_ended || outcome.is_err() {
                let _failed_outside_the_lock = mem::take(&mut state.arrived);
                state.actor = Some(actor);
                self.has_returned.notify_all();
                return drop(state);
            }
        }
    }
}

async fn answer(actor: &Linked, method: &'static MethodEntry, mut request: Request) {
    let MethodBody::Shared(start) = method.run else { return };
    request.begin_in_background();
    let (activity, arguments) = (Arc::clone(request.activity()), mem::take(request.arguments()));
    let mut reply = Box::pin(async { start(&*actor.state, inputs(&actor.session, arguments)?).await });
    // A panic fails only its own call.
    let poll = |context: &mut std::task::Context<'_>| {
        activity.run(|| Ok(reply.as_mut().poll(context))).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    };
    request.answer(method.name, std::future::poll_fn(poll).await, false);
}

impl Behaviour for Overlapping {
    fn serve(&mut self, mut request: Request) {
        let Some(method @ MethodEntry { run: MethodBody::Shared(_), .. }) = method_of(self.entry, &mut request) else {
            return self.alone(|actor| actor.serve(request));
        };
        if request.is_needless() {
            return;
        }
        request.go_to_background();
        let (activity, mut idle) = (Arc::clone(request.activity()), None);
        self.tell_poller(|state| {
            state.arrived.push((method, request));
            idle = state.actor.take();
        });
        if let Some(actor) = idle {
            let shared = Arc::clone(&self.shared);
            pool::spawn(move || {
                let _ = activity.run(|| {
                    shared.poll_calls(actor);
                    Ok(())
                });
            });
        }
    }

    fn save(&mut self) -> Result<Option<Encoded>> {
        let is_at_rest = self.shared.state.lock().actor.is_some();
        if is_at_rest { self.alone(Linked::save) } else { Ok(None) }
    }

    fn method_names(&self) -> Vec<String> {
        method_names(self.entry)
    }

    fn end(self: Box<Self>, _: &Error) {
        self.tell_poller(|state| state.has_ended = true);
        drop(self.take_actor());
    }
}
