//! Values that a client supplies: scattered data, and replies from actors that tasks depend on.
//!
//! The scheduler picks a worker for a large one, the client sends it there, and the worker says when it has it.

use callsheet_protocol::ids::{Host, PeerId, Run, TaskId};
use callsheet_protocol::messages::{Product, ToClient};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::progress::FAILED_TRANSFERS_MAX;
use super::{State, TaskKey, Upload};
use crate::core::{Core, Violation};

impl Core {
    pub fn promise(&mut self, peer: PeerId, counter: u64, kind: u32, name: Option<Box<str>>) -> Result<(), Violation> {
        let key = self.add_task(peer, counter, kind, name)?;
        self.journal_task(key);
        self.set_state(key, State::Promised(None));
        self.peer(peer).promises.insert(key);
        Ok(())
    }

    pub fn fulfil(&mut self, peer: PeerId, task: TaskId, outcome: Result<Product>) {
        let Some(&key) = self.task_keys.get(&task).filter(|_| PeerId::of(task) == peer) else { return };
        match (&self.tasks[key].state, outcome) {
            (State::Promised(_), Err(error)) => self.break_promise(key, &error),
            (State::Promised(None), Ok(product)) if product.inline.is_some() => self.finish(key, product, peer),
            (State::Promised(None), Ok(product)) => self.begin_upload(key, product),
            // It was cancelled meanwhile, and the client is still holding the value.
            _ => self.tell_outcome(peer, key),
        }
    }

    pub(in crate::core) fn break_promise(&mut self, key: TaskKey, error: &Error) {
        if !self.supply_deposit(key) {
            self.fail(key, error);
        }
    }

    pub(super) fn begin_upload(&mut self, key: TaskKey, mut product: Product) {
        product.holds = self.keep_existing(product.holds).into();
        self.set_state(key, State::Promised(Some(Box::new(Upload { product, target: None }))));
        self.direct_upload(key);
    }

    /// Sends the value to the emptiest worker that may have it.
    pub(super) fn direct_upload(&mut self, key: TaskKey) {
        let task = &mut self.tasks[key];
        let State::Promised(Some(upload)) = &mut task.state else { return };
        if upload.target.is_some() {
            return;
        }
        let kind = &mut self.kinds[task.kind];
        let fit = self.workers.iter_mut().filter(|(id, worker)| kind.fits(**id, worker));
        let Some((&id, worker)) =
            fit.min_by_key(|(_, worker)| (worker.window.is_shut, worker.stored_bytes + worker.arriving_bytes))
        else {
            return self.graph.deferred.push(key);
        };
        upload.target = Some(id);
        worker.uploads.insert(key);
        worker.arriving_bytes += upload.product.size;
        task.attempt += 1;
        let host = Host { id, address: worker.spec.address };
        self.out.client(PeerId::of(task.id), ToClient::Upload { result: task.run(), host });
    }

    /// Finishes the promise, if this is the upload that it is waiting for.
    pub(in crate::core) fn on_uploaded(&mut self, key: TaskKey, worker: PeerId, result: Run) -> bool {
        match &self.tasks[key].state {
            State::Promised(Some(upload)) if upload.target == Some(worker) && self.tasks[key].run() == result => {
                self.finish(key, upload.product.clone(), worker);
                true
            }
            _ => false,
        }
    }

    pub(in crate::core) fn on_upload_failed(&mut self, key: TaskKey) {
        let State::Promised(Some(upload)) = &mut self.tasks[key].state else { return };
        let Some((target, size)) = upload.target.take().map(|target| (target, upload.product.size)) else { return };
        self.forget_upload(key, target, size);
        self.count_failed_transfer(key, target);
        if self.tasks[key].failed_transfers < FAILED_TRANSFERS_MAX {
            return self.defer_after_failure(key);
        }
        let message = format!(
            "{} could not be sent to a worker; check that the client can reach the workers' addresses",
            self.describe_task(key)
        );
        self.fail(key, &Error::new(ErrorKind::Connection, message));
    }

    pub(super) fn end_promise(&mut self, key: TaskKey, upload: Option<Box<Upload>>) {
        if let Some(peer) = self.peers.get_mut(&PeerId::of(self.tasks[key].id)) {
            peer.promises.remove(&key);
        }
        if let Some(upload) = upload {
            upload.product.holds.iter().for_each(|&reference| self.unkeep(reference));
            if let Some(target) = upload.target {
                self.forget_upload(key, target, upload.product.size);
            }
        }
    }

    fn forget_upload(&mut self, key: TaskKey, target: PeerId, size: u64) {
        if let Some(worker) = self.workers.get_mut(&target) {
            worker.uploads.remove(&key);
            worker.arriving_bytes -= size;
        }
    }

    /// Values that wait to be given a worker.
    pub fn deferred_uploads(&self) -> impl Iterator<Item = TaskKey> {
        let is_upload = |key: &TaskKey| self.tasks.get(*key).is_some_and(|it| matches!(it.state, State::Promised(_)));
        self.graph.deferred.iter().copied().filter(is_upload)
    }
}
