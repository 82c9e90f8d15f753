//! A group that runs one function to its end. Each member is an actor that gets that as its one call.

use std::marker::PhantomData;
use std::sync::Arc;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::Function;
use callsheet_runtime::{
    ActorEntry, ActorRef, Extract, ExtractAny, Identity, Linked, MethodBody, MethodEntry, Promise, RawFuture,
    TaskEntry, find_task,
};
use parking_lot::Mutex;

use super::supervisor::{Spawn, Supervisor, outcome_of};
use super::{GroupBuilder, join_group, settle_all};
use crate::Result;

/// A member for a Rust task. It is constructed from the task's name, and its one method is the task.
pub(super) static RUNNER: ActorEntry = ActorEntry {
    identity: Identity { name: "callsheet::Runner", line: 0, version: Some("1") },
    construct: |mut inputs| {
        join_group()?;
        Ok(Box::new(find_task(&(&Extract::<Function>(PhantomData)).owned(&mut inputs)?)?))
    },
    state_codec: || None,
    methods: &[MethodEntry {
        name: "run",
        mutates: true,
        parks: false,
        run: MethodBody::Exclusive(|task, inputs| {
            let task = task.downcast_ref::<&TaskEntry>().expect("the constructor has made it");
            (task.run)(inputs)?.encode().map(Some)
        }),
    }],
};

inventory::submit!(Linked::Actor(&RUNNER));

/// Has `call` made of every member once `inputs` are there, and again until all have answered. Returns each rank's future.
pub fn submit(
    settings: &GroupBuilder,
    name: &str,
    inputs: Vec<RawFuture>,
    spawn: Spawn,
    call: impl Fn(&ActorRef) -> Result<RawFuture> + Send + 'static,
) -> Result<Vec<RawFuture>> {
    let promises = Arc::new(Mutex::new(Vec::<Promise>::new()));
    let watched = Arc::clone(&promises);
    let is_wanted = move || {
        let promises = watched.lock();
        promises.iter().any(Promise::is_wanted) && !promises.iter().any(Promise::is_cancelled)
    };
    let mut supervisor = Supervisor::new(settings, name, spawn, Arc::new(is_wanted))?;
    let (own, futures) = (0..settings.size).map(|_| supervisor.display.promise()).unzip();
    *promises.lock() = own;
    let retries = settings.scope.options().retries;
    std::thread::Builder::new().name("callsheet-group".into()).spawn(move || {
        let outcome = run(&mut supervisor, &inputs, retries, call);
        supervisor.conclude(&outcome.as_ref().map(drop).map_err(Clone::clone));
        drop(supervisor);
        settle_all(std::mem::take(&mut *promises.lock()), outcome);
    })?;
    Ok(futures)
}

fn run(
    supervisor: &mut Supervisor,
    inputs: &[RawFuture],
    mut retries: u32,
    call: impl Fn(&ActorRef) -> Result<RawFuture>,
) -> Result<Vec<Payload>> {
    // The members might take the threads that these need.
    supervisor.watch(None, |_, waker| outcome_of(inputs, waker))?.transpose()?;
    supervisor.start()?;
    loop {
        let replies = supervisor.members.iter().map(&call).collect::<Result<Vec<_>>>()?;
        supervisor.replies.clone_from(&replies);
        let mut is_one_back = false;
        let outcome = supervisor.watch(None, |this, waker| {
            let outcome = outcome_of(&replies, waker);
            if let (None, false, Some(rank)) = (&outcome, is_one_back, replies.iter().position(RawFuture::is_done)) {
                is_one_back = true;
                this.coordinator.finish(this.attempt, rank as u32);
            }
            outcome
        })?;
        let Some(Err(error)) = outcome else { return replies.iter().map(|reply| reply.payload(None)).collect() };
        match supervisor.find_death()? {
            Some(death) => supervisor.restart(&death, true)?,
            None => {
                retries = retries.checked_sub(1).ok_or_else(|| error.clone())?;
                supervisor.restart(&error, false)?;
            }
        }
    }
}
