//! What a session needs from the worker that it is part of.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Host, PeerId, Run, TaskId};
use callsheet_protocol::messages::{BackupOrder, ToWorker, Watched};
use callsheet_protocol::transfers::{Direction, LoggedTransfer};
use callsheet_protocol::{Error, Result};

use crate::values::{Encoded, Value};

/// The worker, as its own session sees it. Only [`Self::store_item`] may block.
pub trait Embedding: Send + Sync + 'static {
    /// The scheduler has said something to the worker.
    fn on_message(&self, message: ToWorker);
    /// The scheduler has said where an actor of this process is to be backed up.
    fn on_backup_order(&self, actor: ActorId, epoch: u32, order: BackupOrder);
    /// A peer or a job has ended.
    fn on_ended(&self, ended: Watched);
    /// These tasks, which an actor of this process has asked about, can no longer run.
    fn on_tasks_ended(&self, actor: ActorId, tasks: Vec<TaskId>);
    /// There is a new link to the scheduler, on which nothing has been read yet.
    fn on_return(&self);
    /// The scheduler is lost for good, or is done with this process.
    fn on_close(&self, reason: Error);
    /// A running task lends out its slots, or takes them back.
    fn lend(&self, slots: u32, lent: bool);
    /// A result in the worker's own store.
    fn stored(&self, result: Run) -> Option<Value>;
    /// Gives `then` a result by way of that store, or `None` if it is out of reach.
    fn obtain(&self, host: Host, result: Run, size: u64, then: Box<dyn FnOnce(Option<Result<Payload>>) + Send>);
    /// Puts a generator's item there, and has the scheduler told. It may wait for the disk.
    fn store_item(&self, name: Run, item: Encoded);
    /// Adds to the transfer logs.
    fn log_transfer(&self, transfer: LoggedTransfer);
    /// The counters for calls to and from `peer`, unless that is the worker itself.
    fn call_traffic(&self, peer: PeerId) -> Option<Arc<CallTraffic>>;
}

/// Bytes of actor calls and replies since the worker last logged them.
pub struct CallTraffic {
    bytes: [AtomicU64; 2],
    logger: Waker,
}

impl CallTraffic {
    /// `logger` is woken when there is something new to log.
    pub fn new(logger: Waker) -> Self {
        Self { bytes: Default::default(), logger }
    }

    /// Counts the bytes of one argument list or reply.
    pub fn count(&self, direction: Direction, bytes: u64) {
        if self.bytes[direction as usize].fetch_add(bytes, Ordering::SeqCst) == 0 && bytes > 0 {
            self.logger.wake_by_ref();
        }
    }

    /// Reads a counter and resets it.
    pub fn take(&self, direction: Direction) -> u64 {
        self.bytes[direction as usize].swap(0, Ordering::SeqCst)
    }
}
