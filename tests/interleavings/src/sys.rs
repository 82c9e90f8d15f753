//! The transport's `sys`, on shuttle's threads and locks and a model of epoll.

use std::any::Any;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

pub use shuttle::sync::atomic::{AtomicU8, AtomicU64 as SharedWord, AtomicUsize};
use shuttle::sync::{self, MutexGuard};
use shuttle::thread::{AccessError, LocalKey};

/// So that threads end as often as they can.
pub const IDLE_THREADS_MAX: usize = 1;

#[derive(Default)]
pub struct Kernel {
    pub unread: VecDeque<usize>,
    /// The token of the one event that has been asked for on the socket.
    armed: Option<u64>,
    signals: RawFd,
    /// As in epoll, a signal that is raised twice before anybody waits gives one event.
    raised: BTreeSet<RawFd>,
    tokens: BTreeMap<RawFd, u64>,
}

shuttle::lazy_static! {
    static ref KERNEL: (sync::Mutex<Kernel>, sync::Condvar) = Default::default();
}

pub fn change_kernel<T>(change: impl FnOnce(&mut Kernel) -> T) -> T {
    let outcome = change(&mut KERNEL.0.lock().unwrap());
    KERNEL.1.notify_all();
    outcome
}

fn sleep_until<T>(mut event: impl FnMut(&mut Kernel) -> Option<T>) -> T {
    let mut kernel = KERNEL.0.lock().unwrap();
    loop {
        match event(&mut kernel) {
            Some(outcome) => return outcome,
            None => kernel = KERNEL.1.wait(kernel).unwrap(),
        }
    }
}

#[derive(PartialEq)]
pub enum Interest {
    None,
    Read,
    Write,
}

pub struct Poller;

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn watch_edges(&self, source: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        change_kernel(|kernel| kernel.tokens.insert(source.as_raw_fd(), token));
        Ok(())
    }

    pub fn watch_once(&self, _: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        change_kernel(|kernel| kernel.armed = (interest == Interest::Read).then_some(token));
        Ok(())
    }

    pub fn wait(&self) -> Option<u64> {
        Some(sleep_until(|Kernel { unread, armed, raised, tokens, .. }| {
            let signalled = tokens.iter().find(|(signal, _)| raised.remove(signal)).map(|(_, token)| *token);
            signalled.or_else(|| armed.take_if(|_| !unread.is_empty()))
        }))
    }
}

pub struct Signal(RawFd);

impl Signal {
    pub fn new() -> io::Result<Self> {
        Ok(change_kernel(|kernel| {
            kernel.signals += 1;
            Self(kernel.signals)
        }))
    }

    pub fn raise(&self) {
        change_kernel(|kernel| kernel.raised.insert(self.0));
    }

    pub fn wait(&self, socket: Option<BorrowedFd<'_>>, _: Option<Instant>) -> bool {
        sleep_until(|kernel| {
            let is_readable = socket.is_some() && !kernel.unread.is_empty();
            (kernel.raised.remove(&self.0) || is_readable).then_some(is_readable)
        })
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the number is positive, and goes only to the model's `Poller`, never to the system.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

/// It expires at once. The thread that it wakes may still be the last to run.
pub struct Timer(Signal);

impl Timer {
    pub fn new(_: Duration) -> io::Result<Self> {
        Signal::new().map(Self)
    }

    pub fn set(&self) {
        self.0.raise();
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// Only senders wait on one.
pub struct Condvar;

impl Condvar {
    pub fn new() -> Self {
        Self
    }

    pub fn notify_all(&self) {}

    pub fn wait_for<G>(&self, _: &mut G, _: Duration) -> sync::WaitTimeoutResult {
        unreachable!("nothing is sent")
    }
}

pub struct ThreadBuilder;

impl ThreadBuilder {
    pub fn new() -> Self {
        Self
    }

    pub fn name(self, _: String) -> Self {
        self
    }

    pub fn stack_size(self, _: usize) -> Self {
        self
    }

    /// Shuttle waits for its threads, but not for a task that is detached, and the pool's never all end.
    pub fn spawn(self, work: impl FnOnce() + Send + 'static) -> io::Result<impl Sized> {
        Ok(shuttle::future::spawn(async { work() }))
    }
}

pub struct Local<T: 'static>(pub &'static LocalKey<T>);

impl<T: Default> Local<Cell<T>> {
    pub fn try_with<R>(&self, work: impl FnOnce(&Cell<T>) -> R) -> Result<R, AccessError> {
        self.0.try_with(work)
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn take(&self) -> T {
        self.replace(T::default())
    }
}

std::thread_local! {
    /// All of an execution runs on one real thread.
    static POOL: Cell<Option<&'static dyn Any>> = const { Cell::new(None) };
}

pub fn forget_pool() {
    POOL.set(None);
}

/// Holds the pool, for one execution.
pub struct OnceLock<T>(PhantomData<T>);

impl<T: 'static> OnceLock<T> {
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    pub fn get(&self) -> Option<&T> {
        POOL.get()?.downcast_ref()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let pool = Box::leak(Box::new(make()));
        POOL.set(Some(pool));
        pool
    }
}
