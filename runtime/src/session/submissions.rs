//! Sends new tasks and values to the scheduler.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{Host, JobId, Ref, TaskId, TaskOrigin};
use callsheet_protocol::messages::{Kind, Part, Product, Submission, TaskOptions, ToScheduler};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Session, State};
use crate::activity::Activity;
use crate::code::{Compiled, Identity, PROGRAM};
use crate::futures::{Blocked, Slot, Source, block};
use crate::values::Encoded;

/// A submitter waits while this much has not been taken in by the scheduler.
const UNSENT_BYTES_MAX: usize = 4 << 20;
/// `scatter` waits while this much is on its way to workers.
const UPLOAD_BYTES_MAX: u64 = 256 << 20;
const SLOW_SCHEDULER: Duration = Duration::from_secs(10);

/// A kind, with the addresses of its functions in place of their names.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct KindKey(JobId, SmallVec<[usize; 2]>, Arc<TaskOptions>);

impl KindKey {
    pub fn job(&self) -> JobId {
        self.0
    }
}

/// Values that this process keeps until a worker has them.
#[derive(Default)]
pub(super) struct Uploads {
    values: FxHashMap<TaskId, Upload>,
    bytes: u64,
    short_of_room: Vec<Waker>,
}

pub(super) struct Upload {
    payload: Payload,
    host: Option<Host>,
    /// Only a process that wants the task hears that it has settled.
    _promise: Arc<Slot>,
}

impl Uploads {
    fn begin(&mut self, task: TaskId, upload: Upload) {
        self.bytes += upload.payload.size();
        self.values.insert(task, upload);
    }

    pub fn direct(&mut self, task: TaskId, host: Host) -> Option<Payload> {
        let upload = self.values.get_mut(&task)?;
        upload.host = Some(host);
        Some(upload.payload.clone())
    }

    pub fn bound_for(&self, host: Host) -> Vec<TaskId> {
        self.values.iter().filter(|(_, upload)| upload.host == Some(host)).map(|(task, _)| *task).collect()
    }

    pub fn finish(&mut self, task: TaskId) -> Option<Upload> {
        let upload = self.values.remove(&task)?;
        self.bytes -= upload.payload.size();
        self.short_of_room.drain(..).for_each(Waker::wake);
        Some(upload)
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.short_of_room.drain(..).for_each(Waker::wake);
    }
}

impl Session {
    pub(crate) fn submit(
        self: &Arc<Self>,
        job: JobId,
        options: &Arc<TaskOptions>,
        priority: i64,
        mut task: Compiled,
    ) -> Result<Arc<Slot>> {
        self.wait_for_intake();
        let functions: SmallVec<[_; 2]> = task.functions.iter().rev().map(|entry| &entry.identity).collect();
        let origin = self.next_origin(functions.first().map_or("", |function| function.name));
        let (holds, key) = (task.holds.iter().map(|held| held.reference).collect(), None);
        let (inputs, parts, body) =
            (std::mem::take(&mut task.inputs), std::mem::take(&mut task.parts), std::mem::take(&mut task.body));
        self.add_task(
            |state| self.kind(state, job, options, &functions),
            |counter, kind| {
                ToScheduler::Submit(Submission { counter, kind, priority, inputs, parts, holds, body, origin, key })
            },
        )
    }

    /// Submits a task of a kind that has been [defined](Self::define).
    pub(crate) fn submit_defined(
        self: &Arc<Self>,
        kind: u32,
        (label, key): (&str, Option<Box<str>>),
        priority: i64,
        (inputs, parts): (Vec<TaskId>, Vec<Part>),
        holds: Vec<Ref>,
        body: Buffer,
    ) -> Result<Arc<Slot>> {
        self.wait_for_intake();
        let origin = self.next_origin(label);
        self.add_task(
            |state| state.check_open().map(|()| kind),
            |counter, kind| {
                ToScheduler::Submit(Submission { counter, kind, priority, inputs, parts, holds, body, origin, key })
            },
        )
    }

    /// Submits a task that runs nowhere: a group, or an item of a generator.
    pub(crate) fn stand_in(
        self: &Arc<Self>,
        job: JobId,
        options: &Arc<TaskOptions>,
        inputs: Vec<TaskId>,
        parts: Vec<Part>,
    ) -> Result<Arc<Slot>> {
        let (priority, holds, body, origin, key) = Default::default();
        self.add_task(
            |state| self.kind(state, job, options, &[]),
            |counter, kind| {
                ToScheduler::Submit(Submission { counter, kind, priority, inputs, parts, holds, body, origin, key })
            },
        )
    }

    fn next_origin(&self, label: &str) -> Option<TaskOrigin> {
        Some(Activity::current()?.numbering(self)?.next_child(label))
    }

    fn wait_for_intake(&self) {
        while !self.control.wait_for_room(UNSENT_BYTES_MAX, SLOW_SCHEDULER) {
            tracing::warn!("the scheduler has taken in nothing for {} s", SLOW_SCHEDULER.as_secs());
        }
    }

    /// Gives a number to a kind. The caller undefines it.
    pub(crate) fn define(&self, kind: Kind) -> Result<u32> {
        let mut state = self.state.lock();
        state.check_open().map(|()| self.number_kind(&mut state, kind))
    }

    fn number_kind(&self, state: &mut State, kind: Kind) -> u32 {
        let number = state.ticket() as u32;
        self.control.enqueue(&ToScheduler::Define(number, Box::new(kind)));
        number
    }

    /// Makes a task whose value [`Self::fulfil`] will supply.
    pub(crate) fn promise(
        self: &Arc<Self>,
        job: JobId,
        options: &Arc<TaskOptions>,
        key: Option<Box<str>>,
    ) -> Result<Arc<Slot>> {
        let promise = self.add_task(
            |state| self.kind(state, job, options, &[]),
            |counter, kind| ToScheduler::Promise { counter, kind, key },
        )?;
        self.state.lock().promises.extend(promise.task());
        Ok(promise)
    }

    pub(crate) fn detach(&self, task: TaskId) {
        let mut state = self.state.lock();
        state.made_at_detach = state.tasks_made;
        self.send(&ToScheduler::Detach(task));
    }

    /// The values and replies that detached tasks may still need from this process.
    pub(crate) fn owed_to_detached(&self) -> Vec<Arc<Slot>> {
        let state = self.state.lock();
        let owed = state.promises.range(..=self.id.task(state.made_at_detach));
        owed.filter_map(|task| state.tasks.get(task)?.upgrade()).collect()
    }

    /// A value that `is_retained` is uploaded again if it is lost.
    pub(crate) fn fulfil(&self, promise: &Arc<Slot>, value: Result<Encoded>, is_retained: bool) {
        let Source::Task(task) = promise.source else { return };
        let Encoded { payload, holds } = match &value {
            Ok(value) => value,
            Err(error) => return self.send(&ToScheduler::Fulfil { task, outcome: Err(error.clone()) }),
        };
        let product = Product::of(payload, holds.iter().map(|held| held.reference).collect());
        let mut state = self.state.lock();
        let is_uploaded = product.inline.is_none() && state.closed.is_none();
        if is_uploaded {
            state.uploads.begin(task, Upload { payload: payload.clone(), host: None, _promise: Arc::clone(promise) });
        }
        if !(is_uploaded && is_retained) {
            return self.send(&ToScheduler::Fulfil { task, outcome: Ok(product) });
        }
        self.literals.insert(task, payload.clone());
        self.send(&ToScheduler::Retained(task, product));
        drop(state);
        self.literals.spill_if_full(task);
    }

    /// The value, if it has been retained.
    pub(super) fn upload_again(self: &Arc<Self>, task: TaskId, host: Host) -> Option<Payload> {
        let payload = self.literals.get(task)?;
        let upload = Upload { payload: payload.clone(), host: Some(host), _promise: self.want_task(task) };
        self.state.lock().uploads.begin(task, upload);
        Some(payload)
    }

    pub(crate) fn wait_for_upload_room(&self) -> Result<()> {
        let has_room = |waker: Option<&Waker>| {
            let uploads = &mut self.state.lock().uploads;
            if uploads.bytes < UPLOAD_BYTES_MAX {
                return Ok(());
            }
            uploads.short_of_room.extend(waker.cloned());
            Err(Blocked::default())
        };
        has_room(None).or_else(|_| block(self.link_to_wait_on().as_ref(), None, |waker| has_room(Some(waker))))
    }

    pub(crate) fn define_kind(&self, job: JobId, options: &Arc<TaskOptions>, functions: &[&Identity]) -> Result<u32> {
        self.kind(&mut self.state.lock(), job, options, functions)
    }

    pub(super) fn forget_job(&self, state: &mut State, job: JobId) {
        state.pinned.retain(|(owner, _)| *owner != job);
        for (_, kind) in state.kinds.extract_if(|key, _| key.0 == job) {
            self.control.send_lazily(&ToScheduler::Undefine(kind));
        }
    }

    fn add_task(
        self: &Arc<Self>,
        kind: impl FnOnce(&mut State) -> Result<u32>,
        message: impl FnOnce(u64, u32) -> ToScheduler,
    ) -> Result<Arc<Slot>> {
        let mut state = self.state.lock();
        let kind = kind(&mut state)?;
        state.tasks_made += 1;
        let task = self.id.task(state.tasks_made);
        let slot = Slot::new(self, Source::Task(task));
        state.tasks.insert(task, Arc::downgrade(&slot));
        self.send(&message(state.tasks_made, kind));
        Ok(slot)
    }

    fn kind(&self, state: &mut State, job: JobId, options: &Arc<TaskOptions>, functions: &[&Identity]) -> Result<u32> {
        state.check_open()?;
        let addresses = functions.iter().map(|identity| std::ptr::from_ref(*identity).addr()).collect();
        let key = KindKey(job, addresses, Arc::clone(options));
        if let Some(&kind) = state.kinds.get(&key) {
            return Ok(kind);
        }
        let program = (!functions.is_empty()).then(|| PROGRAM.clone());
        let functions = functions.iter().map(|identity| identity.function()).collect();
        let kind = Kind { job, functions, program, code: Buffer::default(), options: TaskOptions::clone(options) };
        let number = self.number_kind(state, kind);
        state.kinds.insert(key, number);
        Ok(number)
    }
}
