//! Takes in results from other workers and from clients, no faster than the store can make room for them.

use std::collections::VecDeque;
use std::sync::Arc;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Host, Run};
use callsheet_protocol::messages::{FromWorker, MemoryNews, Selection, ToScheduler};
use callsheet_protocol::{Error, Result};
use callsheet_runtime::{Fetched, Value};
use callsheet_transport::net::{Link, pool};
use rustc_hash::FxHashMap;

use crate::machine::Event;
use crate::store::Origin;
use crate::tasks::Tasks;

/// Fetches under way take at most one part in this many of the memory limit, unless there is only one.
const IN_FLIGHT_DIVISOR: u64 = 10;

/// It gets `None` if the result is out of reach, and may block.
type Reader = Box<dyn FnOnce(Option<Result<Value>>) + Send>;

#[derive(Default)]
pub(crate) struct Intake {
    waiting: VecDeque<(Host, Selection, u64)>,
    in_flight_bytes: u64,
    is_held: bool,
    /// Those that are no tasks.
    readers: FxHashMap<Run, Vec<Reader>>,
}

impl Tasks {
    pub fn fetch(self: &Arc<Self>, wanted: Vec<(Host, Selection, u64)>) {
        self.intake.lock().waiting.extend(wanted);
        self.advance_fetches();
    }

    /// Gives `reader` a result, which is fetched once for all who want it here, and kept as a copy.
    pub fn obtain(self: &Arc<Self>, host: Host, result: Run, size: u64, reader: Reader) {
        self.intake.lock().readers.entry(result).or_default().push(reader);
        self.handle(Event::Copy(host, result, size));
        if !self.awaits(result) {
            self.deliver(result, None);
        }
    }

    fn deliver(self: &Arc<Self>, result: Run, error: Option<Error>) {
        let Some(readers) = self.intake.lock().readers.remove(&result) else { return };
        let this = Arc::clone(self);
        pool::spawn(move || {
            let (mut values, _room) = this.store.serve(this.stored(result).as_slice());
            let value = values.pop().and_then(|value| value.map_err(|damaged| this.discard_damaged(&damaged)).ok());
            let outcome = value.map(Ok).or(error.map(Err));
            readers.into_iter().for_each(|reader| reader(outcome.clone()));
        });
    }

    /// Stores a value that is no task's result here, and tells the scheduler how that went.
    pub fn take_value(self: &Arc<Self>, result: Run, payload: Payload) {
        if let Err(error) = self.take_in(result.into(), payload, Origin::New) {
            let refusal = FromWorker::Memory(MemoryNews::NotStored(result, Some(error)));
            self.node.session.control().send(&ToScheduler::Worker(refusal));
        }
    }

    /// Stores what a client or an executor has sent. While the disk is behind, its link is not read.
    pub fn take_upload(self: &Arc<Self>, link: &Arc<Link>, result: Run, payload: Payload) {
        self.take_value(result, payload);
        if self.store.is_behind() {
            link.hold();
            let (this, link) = (Arc::clone(self), Arc::clone(link));
            pool::spawn(move || {
                this.store.wait_for_spilling();
                link.resume();
            });
        }
    }

    fn take_in(self: &Arc<Self>, wanted: Selection, payload: Payload, origin: Origin) -> Result<()> {
        let size = payload.size();
        let (stored, _pin) = self.store.keep(wanted.result, payload.into(), size, origin)?;
        self.handle(Event::Arrived(wanted, stored));
        if wanted.part.is_none() {
            self.deliver(wanted.result, None);
        }
        self.node.report_trigger.nudge();
        Ok(())
    }

    fn advance_fetches(self: &Arc<Self>) {
        let (is_behind, mut intake) = (self.store.is_behind(), self.intake.lock());
        if is_behind && !intake.waiting.is_empty() && !std::mem::replace(&mut intake.is_held, true) {
            let this = Arc::clone(self);
            pool::spawn(move || {
                this.store.wait_for_spilling();
                this.intake.lock().is_held = false;
                this.advance_fetches();
            });
        }
        let (window, mut due) = (self.store.limit() / IN_FLIGHT_DIVISOR, Vec::new());
        while let (false, Some(&(host, wanted, size))) = (intake.is_held, intake.waiting.front())
            && (intake.in_flight_bytes == 0 || intake.in_flight_bytes + size <= window)
        {
            intake.waiting.pop_front();
            intake.in_flight_bytes += size;
            due.push((host, wanted, size));
        }
        drop(intake);
        for (host, wanted, size) in due {
            let this = Arc::clone(self);
            self.node.session.fetch(host, wanted, size, move |fetched| {
                this.on_fetched(host, wanted, size, fetched);
                this.intake.lock().in_flight_bytes -= size;
                this.advance_fetches();
            });
        }
    }

    fn on_fetched(self: &Arc<Self>, host: Host, wanted: Selection, size: u64, fetched: Fetched) {
        let error = match fetched {
            Fetched::Value(payload) => match self.take_in(wanted, payload, Origin::Fetched) {
                Ok(()) => return,
                Err(error) => Some(error),
            },
            Fetched::Postponed => {
                return self.intake.lock().waiting.push_front((
                    host,
                    wanted,
                    size.saturating_mul(4).min(self.store.limit() / 2),
                ));
            }
            Fetched::Unserialisable(error) => Some(error),
            Fetched::Unavailable(why) => {
                tracing::debug!("cannot fetch {} from {}: {why}", wanted.result.task, host.address);
                None
            }
        };
        self.handle(Event::FetchFailed(wanted, error.clone()));
        if wanted.part.is_none() {
            self.deliver(wanted.result, error);
        }
    }
}
