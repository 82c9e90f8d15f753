//! A group of actors, each of whose calls goes to every member.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use callsheet_runtime::{ActorRef, Explainer, Promise, RawFuture, Scope};
use parking_lot::Mutex;

use super::supervisor::{Spawn, Supervisor, outcome_of};
use super::{GroupBuilder, settle_all};
use crate::{Error, ErrorKind, Result};

/// After one rank's error the others may be waiting for it in a collective. They have this long to answer.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(10);

/// The members end when this is dropped and their calls have been answered.
pub struct Members {
    scope: Scope,
    size: u32,
    explainer: Explainer,
    /// Gives concurrent calls one order at all members.
    order: Mutex<()>,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    members: Vec<ActorRef>,
    /// The members' replies to each call, and the promises that pass them on.
    calls: VecDeque<(Vec<RawFuture>, Vec<Promise>)>,
    /// Why the members were last replaced, unless a call that somebody waits for has failed with that.
    news: Option<Error>,
    ending: Option<Error>,
    is_dropped: bool,
    supervisor: Option<Waker>,
}

impl Members {
    /// It does not wait for them to start.
    pub fn spawn(settings: &GroupBuilder, name: &str, spawn: Spawn) -> Result<Self> {
        let shared = Arc::new(Mutex::new(Shared::default()));
        let (watched, supervised) = (Arc::clone(&shared), Arc::clone(&shared));
        let mut supervisor = Supervisor::new(settings, name, spawn, Arc::new(move || watched.lock().is_wanted()))?;
        supervisor.start()?;
        shared.lock().members.clone_from(&supervisor.members);
        let (scope, explainer) = (settings.scope.clone(), supervisor.display.explainer());
        std::thread::Builder::new().name("callsheet-group".into()).spawn(move || {
            let Err(ending) = supervise(&mut supervisor, &supervised);
            if supervised.lock().calls.is_empty() {
                // They are at rest, so they may exit as programs do.
                supervisor.members.clear();
            }
            supervisor.conclude(&Err(ending.clone()));
            let mut shared = supervised.lock();
            shared.members.clear();
            shared.fail_calls(&ending);
            shared.ending = Some(ending);
        })?;
        Ok(Self { scope, size: settings.size, explainer, order: Mutex::new(()), shared })
    }

    /// Has `call` made of every member. The futures are all settled at once, with the replies or with one error.
    pub fn call(&self, call: impl FnMut(&ActorRef) -> Result<RawFuture>) -> Vec<RawFuture> {
        let (promises, futures) =
            (0..self.size).map(|_| Promise::new(&self.scope, Arc::clone(&self.explainer))).unzip();
        let _in_turn = self.order.lock();
        let mut shared = self.shared.lock();
        let (members, obstacle) = (shared.members.clone(), shared.ending.clone().or_else(|| shared.news.take()));
        // A call may wait for credit, which the supervisor frees by killing the members.
        drop(shared);
        let replies = obstacle.map_or_else(|| members.iter().map(call).collect::<Result<Vec<_>>>(), Err);
        let mut shared = self.shared.lock();
        let is_stale = shared.members.first().map(ActorRef::id) != members.first().map(ActorRef::id);
        match replies {
            Ok(replies) if !is_stale => shared.calls.push_back((replies, promises)),
            Ok(_) => {
                let cause = shared.ending.clone().or_else(|| shared.news.take());
                settle_all(
                    promises,
                    Err(cause.unwrap_or_else(|| restarted(&Error::other("an earlier call has failed")))),
                );
            }
            Err(error) => settle_all(promises, Err(error)),
        }
        shared.wake();
        futures
    }

    /// What the group is doing, or waiting for.
    pub fn state(&self) -> String {
        (self.explainer)()
    }

    /// Ends the members, and fails their calls.
    pub fn close(&self) {
        let mut shared = self.shared.lock();
        shared.ending.get_or_insert_with(|| Error::new(ErrorKind::Cancelled, "the group was closed"));
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        if !callsheet_transport::fork::is_child() {
            self.shared.lock().is_dropped = true;
        }
    }
}

impl Shared {
    fn is_wanted(&self) -> bool {
        self.ending.is_none() && !(self.is_dropped && self.calls.is_empty())
    }

    fn wake(&mut self) {
        if let Some(supervisor) = self.supervisor.take() {
            supervisor.wake();
        }
    }

    fn fail_calls(&mut self, error: &Error) {
        self.calls.drain(..).for_each(|(_, promises)| settle_all(promises, Err(error.clone())));
    }

    fn settle_first(&mut self, outcome: Result<()>) {
        if let Some((replies, promises)) = self.calls.pop_front() {
            settle_all(promises, outcome.and_then(|()| replies.iter().map(|reply| reply.payload(None)).collect()));
        }
    }
}

fn restarted(cause: &Error) -> Error {
    let message = format!("the group starts again, and has lost all since its last checkpoint: {cause}");
    Error::new(ErrorKind::ActorDied, message)
}

fn supervise(supervisor: &mut Supervisor, shared: &Mutex<Shared>) -> Result<std::convert::Infallible> {
    loop {
        let outcome = supervisor.watch(None, |this, waker| {
            let mut shared = shared.lock();
            shared.supervisor = Some(waker.clone());
            match (outcome_of(&this.started, waker), shared.calls.front()) {
                (failure @ Some(Err(_)), _) => failure,
                (_, Some((replies, _))) => outcome_of(replies, waker),
                (_, None) => this.death().map(Err),
            }
        })?;
        let Some(Err(error)) = outcome else {
            supervisor.deaths = 0;
            shared.lock().settle_first(Ok(()));
            continue;
        };
        let mut death = supervisor.find_death()?;
        if death.is_none() {
            outcome_of(&supervisor.started, Waker::noop()).transpose()?;
            let replies = shared.lock().calls.front().map(|(replies, _)| replies.clone()).unwrap_or_default();
            let all_are_back = |waker: &Waker| replies.iter().all(|reply| reply.poll_outcome(waker).is_some());
            let deadline = Instant::now() + STRAGGLER_PATIENCE;
            let are_back = supervisor.watch(Some(deadline), |_, waker| all_are_back(waker).then_some(()))?.is_some();
            death = supervisor.death();
            if are_back && death.is_none() {
                shared.lock().settle_first(Err(error));
                continue;
            }
        }
        let cause =
            death.clone().unwrap_or_else(|| error.context("the other ranks have not answered since this error"));
        supervisor.restart(&cause, death.is_some())?;
        let mut shared = shared.lock();
        shared.members.clone_from(&supervisor.members);
        let is_heard = shared.calls.iter().flat_map(|(_, promises)| promises).any(Promise::is_wanted);
        shared.news = (!is_heard).then(|| restarted(&cause));
        shared.fail_calls(&restarted(&cause));
    }
}
