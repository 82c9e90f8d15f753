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

/// What is held up when it runs out of credit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Debtor {
    Activity(u64),
    Thread(ThreadId),
}

/// The credit that one call has taken.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    debtor: Debtor,
    bytes: u64,
    is_parked: bool,
}

impl Debt {
    pub fn new(activity: Option<&Activity>, argument_bytes: u64) -> Self {
        let debtor = activity
            .map_or_else(|| Debtor::Thread(thread::current().id()), |activity| Debtor::Activity(activity.caller));
        Self { debtor, bytes: argument_bytes + CALL_OVERHEAD_BYTES, is_parked: false }
    }

    pub fn is_owed_by(&self, activity: &Activity) -> bool {
        self.debtor == Debtor::Activity(activity.caller)
    }
}

/// One process's credit with one actor.
#[derive(Default)]
pub(super) struct Credit {
    /// The cost of the unanswered calls that are not parked.
    owed_bytes: u64,
    parked_bytes: FxHashMap<Debtor, u64>,
    waiting: Vec<Waker>,
}

impl Credit {
    /// The error says whether the debtor has parked calls, which only other tasks may be able to release.
    pub fn charge(&mut self, debt: Debt, waker: Option<&Waker>) -> Result<(), bool> {
        let parked_bytes = self.parked_bytes.get(&debt.debtor).copied().unwrap_or(0);
        if self.owed_bytes + parked_bytes >= CREDIT_BYTES {
            self.waiting.extend(waker.cloned());
            return Err(parked_bytes > 0);
        }
        self.owed_bytes += debt.bytes;
        Ok(())
    }

    pub fn park(&mut self, debt: &mut Debt) {
        if !mem::replace(&mut debt.is_parked, true) {
            self.owed_bytes -= debt.bytes;
            *self.parked_bytes.entry(debt.debtor).or_default() += debt.bytes;
        }
    }

    pub fn refund(&mut self, debt: Debt) {
        if !debt.is_parked {
            self.owed_bytes -= debt.bytes;
        } else if let Some(left @ 1..) = self.parked_bytes.remove(&debt.debtor).map(|bytes| bytes - debt.bytes) {
            self.parked_bytes.insert(debt.debtor, left);
        }
    }

    /// Those to wake after a refund.
    pub fn take_waiting(&mut self) -> Vec<Waker> {
        mem::take(&mut self.waiting)
    }
}
