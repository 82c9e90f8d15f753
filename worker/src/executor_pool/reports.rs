//! Turns what an executor says, and the end of its link, into events for the pool.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use callsheet_protocol::buffer::{Payload, Portable};
use callsheet_protocol::ids::Ref;
use callsheet_protocol::measurements::Waits;
use callsheet_protocol::messages::{FromExecutor, FromWorker, Product, ToExecutor};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::Value;
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link, pool};
use rustc_hash::FxHashMap;

use super::process::Process;
use crate::locks::{Mutex, rank};
use crate::worker::{SAMPLES, Worker};

pub(super) struct Reports {
    pub worker: Arc<Worker>,
    pub process: Arc<OnceLock<Weak<Process>>>,
    /// Keeps open the results that it is to map, by its tickets.
    pub shown: Arc<Mutex<FxHashMap<u64, Payload>, { rank::LEAF }>>,
}

impl Handler for Reports {
    fn on_frame(&self, link: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let (process, worker) = (self.process.get().and_then(Weak::upgrade).ok_or(FrameError::Closed)?, &self.worker);
        let (id, executors) = (process.id, &worker.executors);
        match frame.decode()? {
            FromExecutor::Ready { printed } => {
                process.pass_on_output(worker, printed, true, || None);
                process.is_ready.store(true, Ordering::SeqCst);
                let bytes = process.footprint().unwrap_or_default().private_bytes;
                executors.step(|pool| pool.on_ready(id, bytes));
            }
            FromExecutor::Finished { outcome, duration, waits, printed } => {
                process.pass_on_output(worker, printed, true, || executors.machine.lock().writers(id)[0]);
                on_finished(worker, &process, outcome, duration, waits);
            }
            FromExecutor::Lend(slots) => executors.step(|pool| pool.on_lend(id, slots)),
            FromExecutor::Item(name, item) => {
                // Its executor has probably died. If not, it does now, and the generator runs again.
                let payload = item.adopt().map_err(|_| FrameError::Closed)?;
                link.send_lazily(&ToExecutor::Retire(name));
                worker.tasks.take_upload(link, name, payload);
                worker.node.session.flush();
            }
            FromExecutor::Obtain { ticket, result, size, host } => {
                let (link, shown) = (Arc::clone(link), Arc::clone(&self.shown));
                let show = move |value: Result<Value>| {
                    let payload = value?.shareable()?;
                    let portable = payload.portable();
                    shown.lock().insert(ticket, payload);
                    Ok(portable)
                };
                let answer = move |found: Option<_>| link.send(&ToExecutor::Value(ticket, found.map(show)));
                worker.tasks.obtain(host, result, size, Box::new(answer));
            }
            FromExecutor::Obtained(ticket) => drop(self.shown.lock().remove(&ticket)),
            FromExecutor::Unfit(reason) => executors.step(|pool| pool.on_unfit(id, &reason)),
            FromExecutor::ActorStarted(outcome) => {
                let starting = executors.machine.lock().starting_actors();
                starting.iter().for_each(|process| executors.measure(process));
                executors.step(|pool| pool.on_actor_started(id, outcome));
            }
            FromExecutor::BroadcastDone { ticket, outcome } => {
                let bytes = process.footprint().unwrap_or_default().private_bytes;
                executors.step(|pool| pool.on_broadcast_done(id, ticket, outcome, bytes))
            }
            FromExecutor::Report(report) => worker.node.absorb(*report),
            FromExecutor::Profile(samples) => SAMPLES.add(samples),
        }
        Ok(())
    }

    fn on_close(&self, _: FrameError) {
        let Some(process) = self.process.get().and_then(Weak::upgrade) else { return };
        self.worker.executors.in_background(move |worker| {
            let Some((status, peak_bytes)) = process.reap() else { return };
            let (printed, [_, writer]) = (process.printed(), worker.executors.writers(&process));
            process.pass_on_output(worker, printed, false, || writer);
            let last_lines = process.last_lines();
            process.pass_on_output(worker, printed, true, || writer);
            worker.executors.step(|pool| pool.on_exited(process.id, status, peak_bytes, &last_lines));
        });
    }
}

fn on_finished(
    worker: &Worker,
    process: &Process,
    outcome: Result<(Portable, Vec<Ref>)>,
    duration: Duration,
    waits: Waits,
) {
    let (is_named, has_refs) =
        outcome.as_ref().map_or((false, false), |(value, holds)| (value.is_named(), !holds.is_empty()));
    let is_confined = outcome.as_ref().is_ok_and(|(value, _)| value.is_confined());
    let adopted = match outcome {
        Ok((value, holds)) => value.adopt().map(|payload| Ok((Product::of(&payload, holds), payload.into()))),
        Err(error) => io::Result::Ok(Err(error)),
    };
    let _reporting = has_refs.then(|| worker.executors.reporting.read());
    let finished = worker.executors.step(|pool| {
        let (task, next) = pool.on_finished(process.id, adopted.is_err())?;
        if is_confined {
            pool.add_confined(process.id, task.start.run);
        }
        Some((task, next))
    });
    let Some((task, next)) = finished else { return };
    let (run, retire) = (task.start.run, ToExecutor::Retire(task.start.run));
    if is_confined {
        worker.tell(FromWorker::Confined(run));
    }
    if is_named && !has_refs {
        process.link.send_lazily(&retire);
    }
    match adopted {
        Ok(outcome) => worker.tasks.finish_handed(task, outcome, duration, waits, next),
        Err(error) => {
            let message = format!("its result could not be taken over from its executor, which may have died: {error}");
            worker.tasks.fail_handed(task, Error::new(ErrorKind::Crashed, message), duration, next);
        }
    }
    if is_confined && worker.tasks.stored(run).is_none() {
        worker.executors.step(|pool| pool.free_confined(run));
    }
    if has_refs {
        // The executor's futures must outlast the scheduler's hearing that the result holds them.
        let (session, link) = (Arc::clone(&worker.node.session), Arc::clone(&process.link));
        pool::spawn(move || {
            if session.barrier().is_ok() {
                link.send(&retire);
            }
        });
    }
}
