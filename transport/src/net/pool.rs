//! The process's threads, which take turns at waiting for sockets and running jobs.
//!
//! All idle threads sleep on one epoll. The one that is woken reads the link and then runs the first job that the
//! frames gave rise to. Another is always left asleep, so a job may take as long as it likes.

use std::cell::Cell;
use std::io;
use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Link;
pub use super::backlog::JOBS_MAX;
use super::backlog::{Backlog, Help, REVIEW_DELAY};
use crate::sys::{AtomicUsize, IDLE_THREADS_MAX, Mutex, OnceLock, Poller, Signal, ThreadBuilder, Timer};

const THREAD_NAME: &str = "callsheet-pool";
/// Tasks get the stack that a program's main thread has.
const STACK_BYTES: usize = 8 << 20;
/// How long frames may gather when their sender has gone on to other things.
pub(super) const FLUSH_DELAY: Duration = Duration::from_micros(200);
/// How long a link is left to a caller that may be about to wait on it again.
const RESUME_DELAY: Duration = Duration::from_millis(2);

const JOB_TOKEN: u64 = 0;
const FLUSH_TOKEN: u64 = 1;
const RESUME_TOKEN: u64 = 2;
const REVIEW_TOKEN: u64 = 3;
/// A link's even token stands for reading, and the next one for writing.
const FIRST_LINK_TOKEN: u64 = 4;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static READING: Cell<bool> = const { Cell::new(false) };
    static NEXT_JOB: Cell<Option<Job>> = const { Cell::new(None) };
}

pub(super) struct Pool {
    pub(super) poller: Poller,
    job_signal: Signal,
    jobs: Mutex<Backlog<Job>>,
    review_timer: Timer,
    idle: AtomicUsize,
    links: Mutex<(u64, FxHashMap<u64, Arc<Link>>)>,
    pub(super) flush_later: Delay,
    pub(super) resume_later: Delay,
}

/// Links that are due for attention after a fixed time.
pub(super) struct Delay {
    timer: Timer,
    links: Mutex<Vec<Arc<Link>>>,
}

static POOL: OnceLock<Pool> = OnceLock::new();

/// Runs a job, which may block. When called while a frame is handled, it runs next on the same thread.
///
/// # Panics
/// If no link has been opened yet.
pub fn spawn(job: impl FnOnce() + Send + 'static) {
    let job: Job = Box::new(job);
    if READING.replace(false) {
        return NEXT_JOB.set(Some(job));
    }
    let pool = POOL.get().expect("jobs come from links");
    let mut jobs = pool.jobs.lock();
    jobs.push(job);
    let help = jobs.wanted_help();
    drop(jobs);
    pool.call_for(help);
}

/// Whether this thread belongs to the pool.
pub fn is_pool_thread() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}

impl Pool {
    pub(super) fn get() -> io::Result<&'static Self> {
        if let Some(pool) = POOL.get() {
            return Ok(pool);
        }
        let mut fresh = Some(Self::new()?);
        let pool = POOL.get_or_init(|| fresh.take().expect("the closure runs once"));
        if fresh.is_none() {
            crate::fork::watch();
            pool.add_thread()?;
        }
        Ok(pool)
    }

    fn new() -> io::Result<Self> {
        let pool = Self {
            poller: Poller::new()?,
            job_signal: Signal::new()?,
            jobs: Mutex::new(Backlog::new(std::thread::available_parallelism().map_or(1, usize::from))),
            review_timer: Timer::new(REVIEW_DELAY)?,
            idle: AtomicUsize::new(0),
            links: Mutex::new((FIRST_LINK_TOKEN, FxHashMap::default())),
            flush_later: Delay::new(FLUSH_DELAY)?,
            resume_later: Delay::new(RESUME_DELAY)?,
        };
        for (source, token) in [
            (pool.job_signal.as_fd(), JOB_TOKEN),
            (pool.flush_later.timer.as_fd(), FLUSH_TOKEN),
            (pool.resume_later.timer.as_fd(), RESUME_TOKEN),
            (pool.review_timer.as_fd(), REVIEW_TOKEN),
        ] {
            pool.poller.watch_edges(source, token)?;
        }
        Ok(pool)
    }

    pub(super) fn register(&self, make: impl FnOnce(u64) -> Arc<Link>) -> Arc<Link> {
        let (next, links) = &mut *self.links.lock();
        let link = make(*next);
        links.insert(*next, Arc::clone(&link));
        *next += 2;
        link
    }

    pub(super) fn unregister(&self, token: u64) {
        let removed = self.links.lock().1.remove(&token);
        drop(removed);
    }

    fn call_for(&self, help: Help) {
        match help {
            Help::Now => self.job_signal.raise(),
            Help::AfterReview => self.review_timer.set(),
            Help::No => {}
        }
    }

    fn add_thread(&'static self) -> io::Result<()> {
        self.idle.fetch_add(1, Ordering::SeqCst);
        let thread = ThreadBuilder::new().name(THREAD_NAME.into()).stack_size(STACK_BYTES);
        thread.spawn(|| self.serve()).map(drop).inspect_err(|_| _ = self.idle.fetch_sub(1, Ordering::SeqCst))
    }

    fn serve(&'static self) {
        loop {
            let Some(token) = self.poller.wait() else { continue };
            if self.idle.fetch_sub(1, Ordering::SeqCst) == 1
                && let Err(error) = self.add_thread()
            {
                tracing::warn!("cannot start another thread ({error}); raise the limit with `ulimit -u`");
            }
            self.attend(token);
            if self.idle.fetch_add(1, Ordering::SeqCst) >= IDLE_THREADS_MAX {
                // Others may have woken since, and the last one asleep must stay.
                let leave = |idle| (idle > 1).then(|| idle - 1);
                if self.idle.fetch_update(Ordering::SeqCst, Ordering::SeqCst, leave).is_ok() {
                    return;
                }
            }
        }
    }

    fn attend(&self, token: u64) {
        match token {
            JOB_TOKEN => self.run_jobs(None),
            REVIEW_TOKEN => {
                self.jobs.lock().review();
                self.run_jobs(None);
            }
            FLUSH_TOKEN => self.flush_later.take().iter().for_each(|link| link.flush_due()),
            RESUME_TOKEN => self.resume_later.take().iter().for_each(|link| link.resume_due()),
            _ => {
                let Some(link) = self.links.lock().1.get(&(token & !1)).cloned() else { return };
                if token & 1 == 1 {
                    return link.writable();
                }
                READING.set(true);
                link.readable();
                READING.set(false);
                drop(link);
                if let Some(job) = NEXT_JOB.take() {
                    self.run_jobs(Some(job));
                }
            }
        }
    }

    fn run_jobs(&self, first: Option<Job>) {
        let mut jobs = self.jobs.lock();
        if let Some(job) = first {
            jobs.push(job);
        }
        let mut next = jobs.join();
        loop {
            let help = jobs.wanted_help();
            drop(jobs);
            self.call_for(help);
            let Some(job) = next else { return };
            job();
            jobs = self.jobs.lock();
            next = jobs.finish();
        }
    }
}

impl Delay {
    fn new(after: Duration) -> io::Result<Self> {
        Ok(Self { timer: Timer::new(after)?, links: Mutex::default() })
    }

    pub(super) fn add(&self, link: &Arc<Link>) {
        let mut links = self.links.lock();
        links.push(Arc::clone(link));
        if links.len() == 1 {
            self.timer.set();
        }
    }

    fn take(&self) -> Vec<Arc<Link>> {
        mem::take(&mut self.links.lock())
    }
}
