//! A sampling profiler of the threads that run tasks and actors. It is always on, and sleeps while none does.
//!
//! A thread says whose code it runs, which costs it two stores. Another looks at all of them fifty times a second.

mod collector;
mod native;
mod symbols;
mod unwinding;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use callsheet_os::stacks::{Recorder, Timer};
use callsheet_os::usage::OwnMemory;
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::measurements::{Samples, Subject};
use callsheet_protocol::messages::Kind;
use parking_lot::Mutex;

pub(crate) use self::collector::Collector;
use self::native::NativeStacks;

const PERIOD: Duration = Duration::from_millis(20);
/// It sleeps after this many looks in a row have found nothing running.
const IDLE_LOOKS_MAX: u32 = 50;
/// Set to anything, it turns the profiler off.
const OFF_VARIABLE: &str = "CALLSHEET_NO_PROFILER";

/// Gives an interpreter's stack of the thread with this POSIX id, or `None` if that only waits for another sampled one.
pub type ReadStack = Box<dyn Fn(u64) -> Option<String> + Send>;

/// Where samples go, and how they are taken.
pub(crate) struct Setup {
    pub sink: Box<dyn Fn(Samples) + Send + Sync>,
    /// Without one, stacks are native.
    pub read_stack: Option<ReadStack>,
    /// Whether the process runs one thing at a time, so that its memory is that one's.
    pub measures_memory: bool,
}

struct Profiler {
    is_native: bool,
    sampler: Thread,
}

static PROFILER: OnceLock<Option<Profiler>> = OnceLock::new();
static IS_ASLEEP: AtomicBool = AtomicBool::new(false);
static THREADS: Mutex<Vec<Arc<Watched>>> = Mutex::new(Vec::new());
static LABELS: Mutex<BTreeMap<u64, Arc<Subject>>> = Mutex::new(BTreeMap::new());

struct Watched {
    thread: u64,
    recorder: Arc<Recorder>,
    /// How often it has begun something.
    entries: AtomicU64,
}

thread_local! {
    static THIS_THREAD: (Arc<Watched>, Option<Timer>) = watch_this_thread();
}

fn watch_this_thread() -> (Arc<Watched>, Option<Timer>) {
    // SAFETY: it has no conditions.
    let thread = unsafe { libc::pthread_self() } as usize as u64;
    let watched = Arc::new(Watched { thread, recorder: Arc::default(), entries: 0.into() });
    THREADS.lock().push(Arc::clone(&watched));
    let timer = profiler().filter(|profiler| profiler.is_native).and_then(|_| watched.recorder.start(PERIOD));
    (watched, timer)
}

fn profiler() -> Option<&'static Profiler> {
    PROFILER.get()?.as_ref()
}

/// Only the first call in a process has an effect.
pub(crate) fn start(setup: Setup) {
    PROFILER.get_or_init(|| {
        std::env::var_os(OFF_VARIABLE).is_none().then_some(())?;
        let is_native = setup.read_stack.is_none();
        let sampler = std::thread::Builder::new().name("callsheet-profiler".into()).spawn(|| sample(setup));
        Some(Profiler { is_native, sampler: sampler.ok()?.thread().clone() })
    });
}

/// Stands for a kind of task, or for an actor.
#[derive(Clone)]
pub struct Label {
    number: u64,
    _subject: Arc<Subject>,
}

impl Label {
    pub(crate) fn new(kind: &Kind, actor: Option<ActorId>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(1);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let subject = Arc::new(Subject { job: kind.job, name: kind.label().into(), actor });
        if profiler().is_some() {
            LABELS.lock().insert(number, Arc::clone(&subject));
            wake();
        }
        Self { number, _subject: subject }
    }

    /// Puts this thread's samples down to the label while `work` runs.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leaving<'a>(&'a Label);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.set(false);
            }
        }
        self.set(true);
        let _even_at_a_panic = Leaving(self);
        work()
    }

    /// Like [`Self::during`], for work that has no one call around it.
    #[inline]
    pub fn set(&self, is_running: bool) {
        if profiler().is_some() {
            let _ = THIS_THREAD.try_with(|(watched, _)| {
                watched.entries.store(watched.entries.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
                watched.recorder.mark(if is_running { self.number } else { 0 });
            });
            wake();
        }
    }
}

fn wake() {
    if IS_ASLEEP.load(Ordering::SeqCst)
        && IS_ASLEEP.swap(false, Ordering::SeqCst)
        && let Some(profiler) = profiler()
    {
        profiler.sampler.unpark();
    }
}

fn sample(Setup { sink, read_stack, measures_memory }: Setup) {
    let (memory, mut native) = (measures_memory.then(OwnMemory::open), NativeStacks::default());
    let bytes = || memory.as_ref().map_or(0, OwnMemory::private_bytes);
    let (mut last, mut idle_looks) = (Instant::now(), 0);
    loop {
        std::thread::sleep(PERIOD);
        let (threads, mut found) = (THREADS.lock().clone(), Vec::new());
        for watched in &threads {
            let (label, entries) = (watched.recorder.tag(), watched.entries.load(Ordering::Relaxed));
            match &read_stack {
                _ if label == 0 && read_stack.is_some() => {}
                // The interpreter may answer only when the task has ended, and then its time has no frames.
                Some(read) => {
                    let (before, stack) = (bytes(), read(watched.thread));
                    let is_same = watched.entries.load(Ordering::Relaxed) == entries;
                    let stack = if is_same { stack } else { Some(String::new()) };
                    let peak = if is_same { before.max(bytes()) } else { before };
                    found.extend(stack.map(|stack| (label, stack, peak)));
                }
                None => {
                    let stack = native.read(&watched.recorder, label);
                    found.extend(stack.map(|(label, stack)| (label, stack, bytes())));
                }
            }
        }
        let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        idle_looks = if found.is_empty() { idle_looks + 1 } else { 0 };
        for (label, stack, peak_bytes) in found {
            let subject = LABELS.lock().get(&label).map(|subject| Subject::clone(subject));
            subject.into_iter().for_each(|subject| {
                sink(Samples { subject, stacks: vec![(stack.clone(), seconds)], peak_bytes });
            });
        }
        drop(threads);
        THREADS.lock().retain(|watched| Arc::strong_count(watched) > 1);
        LABELS.lock().retain(|_, subject| Arc::strong_count(subject) > 1);
        if idle_looks > IDLE_LOOKS_MAX {
            IS_ASLEEP.store(true, Ordering::SeqCst);
            if THREADS.lock().iter().all(|watched| watched.recorder.tag() == 0) {
                std::thread::park();
            }
            IS_ASLEEP.store(false, Ordering::SeqCst);
            (last, idle_looks) = (Instant::now(), 0);
        }
    }
}
