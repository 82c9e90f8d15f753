//! Copies a thread's stack whenever that has used some more processor time.
//!
//! The signal's handler only copies memory, so it is safe wherever it interrupts. A thread that is blocked uses no
//! processor time, and so its system calls are left alone.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, ptr};

/// Of a deeper stack, only the innermost part is copied.
const STACK_BYTES_MAX: usize = 64 << 10;

/// Where a thread was.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    /// The instruction.
    pub pc: u64,
    /// The top of the stack.
    pub sp: u64,
    /// The frame pointer, or whatever else its register held.
    pub fp: u64,
    /// The link register, on processors that have one.
    pub lr: u64,
}

/// One copy.
pub struct Snapshot {
    /// What the thread had been [marked](Recorder::mark) with.
    pub tag: u64,
    /// Where it was.
    pub registers: Registers,
    /// From `registers.sp` on.
    pub stack: Vec<u8>,
}

/// Holds a thread's latest copy until another thread takes it.
pub struct Recorder {
    tag: AtomicU64,
    base: AtomicUsize,
    bounds: Range<usize>,
    /// The handler owns the snapshot while this is false, and the taker while it is true.
    is_full: AtomicBool,
    snapshot: UnsafeCell<Snapshot>,
}

// SAFETY: `is_full` passes the snapshot between the one handler and the one taker.
unsafe impl Sync for Recorder {}

/// Has its thread's stack copied for as long as it lives. It cannot leave that thread.
pub struct Timer {
    id: libc::timer_t,
    _recorder: Arc<Recorder>,
}

impl Recorder {
    /// For the calling thread.
    pub fn new() -> Self {
        let snapshot = Snapshot { tag: 0, registers: Registers::default(), stack: Vec::new() }.into();
        Self { tag: 0.into(), base: 0.into(), bounds: stack_bounds(), is_full: false.into(), snapshot }
    }

    /// Called on its thread. Copies reach down to the caller's frame, and are empty while the tag is 0.
    #[inline]
    pub fn mark(&self, tag: u64) {
        let here = 0_u8;
        self.base.store(ptr::from_ref(&here).addr(), Ordering::Relaxed);
        self.tag.store(tag, Ordering::SeqCst);
    }

    /// What it is marked with.
    pub fn tag(&self) -> u64 {
        self.tag.load(Ordering::SeqCst)
    }

    /// Shows the latest copy, if there is a new one.
    ///
    /// # Safety
    /// Only one thread may call it.
    pub unsafe fn take<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> Option<T> {
        // SAFETY: the handler leaves it alone until it is given back.
        let taken = self.is_full.load(Ordering::Acquire).then(|| read(unsafe { &*self.snapshot.get() }))?;
        self.is_full.store(false, Ordering::Release);
        Some(taken)
    }

    /// Called once, on its thread. `None` if the program has its own use for `SIGPROF`, or the kernel refuses.
    pub fn start(self: &Arc<Self>, period: Duration) -> Option<Timer> {
        static IS_HANDLED: OnceLock<bool> = OnceLock::new();
        IS_HANDLED.get_or_init(install_handler).then_some(())?;
        // SAFETY: no timer has the recorder yet, so nothing else touches the snapshot. Zeros are valid for the records.
        unsafe {
            (*self.snapshot.get()).stack.reserve_exact(STACK_BYTES_MAX);
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGPROF);
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_value.sival_ptr = Arc::as_ptr(self).cast_mut().cast();
            let mut id = MaybeUninit::uninit();
            (libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut event, id.as_mut_ptr()) == 0).then_some(())?;
            let timer = Timer { id: id.assume_init(), _recorder: Arc::clone(self) };
            let mut times: libc::itimerspec = mem::zeroed();
            times.it_interval.tv_nsec = period.subsec_nanos() as _;
            times.it_value = times.it_interval;
            (libc::timer_settime(timer.id, 0, &raw const times, ptr::null_mut()) == 0).then_some(timer)
        }
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: it is this thread's own timer. A signal that is pending is handled before the call returns.
        unsafe { libc::timer_delete(self.id) };
    }
}

fn install_handler() -> bool {
    // SAFETY: zeros are a valid action, and the handler has the form that its flags say.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(libc::SIGPROF, ptr::null(), &raw mut action) != 0 || action.sa_sigaction != libc::SIG_DFL {
            return false;
        }
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGPROF, &raw const action, ptr::null_mut()) == 0
    }
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both records. Only our timers send this signal with a value, and each keeps its
    // recorder alive. The bytes that are copied are within this thread's stack, and the buffer has room for them.
    unsafe {
        if (*info).si_code != libc::SI_TIMER {
            return;
        }
        let Some(recorder) = (*info).si_value().sival_ptr.cast::<Recorder>().as_ref() else { return };
        let (tag, registers) = (recorder.tag(), registers_of(&*context.cast()));
        let (top, base) = (registers.sp as usize, recorder.base.load(Ordering::Relaxed));
        // A coroutine has a stack of its own, whose end is not known.
        let is_on_own_stack = recorder.bounds.contains(&top) && recorder.bounds.contains(&base);
        if recorder.is_full.load(Ordering::Acquire) {
            return;
        }
        let length = if is_on_own_stack && tag != 0 { base.saturating_sub(top).min(STACK_BYTES_MAX) } else { 0 };
        let snapshot = &mut *recorder.snapshot.get();
        (snapshot.tag, snapshot.registers) = (tag, registers);
        libc::memcpy(snapshot.stack.as_mut_ptr().cast(), ptr::with_exposed_provenance(top), length);
        snapshot.stack.set_len(length);
        recorder.is_full.store(true, Ordering::Release);
    }
}

fn registers_of(context: &libc::ucontext_t) -> Registers {
    let machine = &context.uc_mcontext;
    #[cfg(target_arch = "x86_64")]
    let [pc, sp, fp, lr] =
        [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_RIP].map(|name| machine.gregs[name as usize] as u64);
    #[cfg(target_arch = "aarch64")]
    let [pc, sp, fp, lr] = [machine.pc, machine.sp, machine.regs[29], machine.regs[30]];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let [pc, sp, fp, lr] = [0; 4];
    Registers { pc, sp, fp, lr }
}

fn stack_bounds() -> Range<usize> {
    let (mut attributes, mut start, mut length) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut length);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start.addr()..start.addr() + length
}
