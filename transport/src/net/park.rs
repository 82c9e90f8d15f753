//! Blocks a thread until something is ready, and reads a link for it meanwhile.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use super::Link;
use crate::sys::{AtomicU8, Signal};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

struct Parker {
    state: AtomicU8,
    signal: Signal,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == ASLEEP {
            self.signal.raise();
        }
    }
}

thread_local! {
    static PARKER: std::cell::Cell<Option<Arc<Parker>>> = const { std::cell::Cell::new(None) };
}

/// Polls until `poll` is ready, or gives `None` at the deadline. The answer is expected on `link`.
pub fn block_on<T>(
    link: Option<&Arc<Link>>,
    deadline: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> io::Result<Option<T>> {
    let parker = match PARKER.try_with(std::cell::Cell::take) {
        Ok(Some(parker)) => parker,
        _ => Arc::new(Parker { state: AtomicU8::new(AWAKE), signal: Signal::new()? }),
    };
    let waker = Waker::from(Arc::clone(&parker));
    let wait = link.map(|link| Wait { leads: link.begin_wait(), link });
    let mut led = wait.as_ref().filter(|wait| wait.leads).map(|wait| wait.link);
    let outcome = 'polling: loop {
        parker.state.store(AWAKE, SeqCst);
        if let Poll::Ready(value) = poll(&waker) {
            break Some(value);
        }
        if let Some(link) = link {
            link.flush();
        }
        while parker.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok() {
            let readable = parker.signal.wait(led.map(|link| link.stream.socket.as_fd()), deadline);
            let _ = parker.state.compare_exchange(ASLEEP, AWAKE, SeqCst, SeqCst);
            if readable {
                led = led.filter(|link| link.read_as_leader().is_some());
            }
            if parker.state.load(SeqCst) != WOKEN && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break 'polling None;
            }
        }
    };
    let _ = PARKER.try_with(|slot| slot.set(Some(parker)));
    Ok(outcome)
}

/// Gives the link back even if `poll` panics.
struct Wait<'a> {
    link: &'a Arc<Link>,
    leads: bool,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.link.end_wait(self.leads);
    }
}
