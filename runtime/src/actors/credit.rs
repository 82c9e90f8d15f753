//! Slows a caller that is faster than its actor.

use std::mem;
use std::task::Waker;
use std::thread::{self, ThreadId};

use rustc_hash::FxHashMap;

use crate::activity::Activity;

/// A process with this many bytes of unanswered calls to one actor waits before it makes another.
///
/// A parked call counts only against its own caller, since it may take a call from a neighbour to release it.
const CREDIT_BYTES: u64 = 64 << 20;
/// What a call costs besides its arguments, so that empty calls are bounded too.
const CALL_OVERHEAD_BYTES: u64 = 512;

/// Calls wait here while the actor has this much of their futures' values in its mailbox.
const FETCHED_BYTES_MAX: u64 = 256 << 20;

/// What is held up when it runs out of credit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Caller {
    Activity(u64),
    Thread(ThreadId),
}

/// The credit that one call has taken.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    caller: Caller,
    bytes: u64,
    is_parked: bool,
}

impl Charge {
    pub fn new(activity: Option<&Activity>, argument_bytes: u64) -> Self {
        let caller = activity
            .map_or_else(|| Caller::Thread(thread::current().id()), |activity| Caller::Activity(activity.caller));
        Self { caller, bytes: argument_bytes + CALL_OVERHEAD_BYTES, is_parked: false }
    }

    pub fn is_owed_by(&self, activity: &Activity) -> bool {
        self.caller == Caller::Activity(activity.caller)
    }
}

/// One process's credit with one actor.
#[derive(Default)]
pub(super) struct Credit {
    /// The cost of the unanswered calls that are not parked.
    owed_bytes: u64,
    parked_bytes: FxHashMap<Caller, u64>,
    fetched_bytes: u64,
    waiting: Vec<Waker>,
}

impl Credit {
    /// The error says whether the caller has parked calls, which only other tasks may be able to release.
    pub fn charge(&mut self, charge: Charge, waker: Option<&Waker>) -> Result<(), bool> {
        let parked_bytes = self.parked_bytes.get(&charge.caller).copied().unwrap_or(0);
        if self.owed_bytes + parked_bytes >= CREDIT_BYTES {
            self.waiting.extend(waker.cloned());
            return Err(parked_bytes > 0);
        }
        self.owed_bytes += charge.bytes;
        Ok(())
    }

    pub fn park(&mut self, charge: &mut Charge) {
        if !mem::replace(&mut charge.is_parked, true) {
            self.owed_bytes -= charge.bytes;
            *self.parked_bytes.entry(charge.caller).or_default() += charge.bytes;
        }
    }

    pub fn refund(&mut self, charge: Charge) {
        if !charge.is_parked {
            self.owed_bytes -= charge.bytes;
        } else if let Some(left @ 1..) = self.parked_bytes.remove(&charge.caller).map(|bytes| bytes - charge.bytes) {
            self.parked_bytes.insert(charge.caller, left);
        }
    }

    /// For values that the actor's host is to fetch. Returns `bytes`, unless there is no room.
    pub fn reserve_fetch(&mut self, bytes: u64, waker: &Waker) -> Option<u64> {
        if bytes > 0 && self.fetched_bytes >= FETCHED_BYTES_MAX {
            self.waiting.push(waker.clone());
            return None;
        }
        self.fetched_bytes += bytes;
        Some(bytes)
    }

    pub fn refund_fetch(&mut self, bytes: u64) {
        self.fetched_bytes -= bytes;
    }

    /// Those to wake after a refund.
    pub fn take_waiting(&mut self) -> Vec<Waker> {
        mem::take(&mut self.waiting)
    }
}
