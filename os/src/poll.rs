//! Waiting for many descriptors at once, with epoll, eventfd and timerfd.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// Any number of threads may wait on it, and an event wakes one of them.
pub struct Poller(OwnedFd);

/// What a socket is watched for.
#[derive(Clone, Copy)]
pub enum Interest {
    /// Withdraws an earlier request.
    None,
    /// Bytes have arrived.
    Read,
    /// There is room to write.
    Write,
}

impl Poller {
    /// One that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Asks for an event each time that a [`Signal`] is raised or a [`Timer`] expires. Neither need be cleared.
    pub fn watch_edges(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, source, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)?)
    }

    /// Asks for one event.
    pub fn watch_once(&self, source: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        let wanted = match interest {
            Interest::None => EventFlags::empty(),
            Interest::Read => EventFlags::IN,
            Interest::Write => EventFlags::OUT,
        };
        let (data, flags) = (EventData::new_u64(token), wanted | EventFlags::ONESHOT);
        match epoll::modify(&self.0, &source, data, flags) {
            Err(rustix::io::Errno::NOENT) => Ok(epoll::add(&self.0, &source, data, flags)?),
            other => Ok(other?),
        }
    }

    /// Sleeps until an event, and gives its token. `None` if the sleep was interrupted.
    pub fn wait(&self) -> Option<u64> {
        let mut events = [MaybeUninit::uninit()];
        let Ok((&mut [event], _)) = epoll::wait(&self.0, &mut events, None) else { return None };
        Some(event.data.u64())
    }
}

/// A descriptor that one thread makes readable to wake another.
pub struct Signal(OwnedFd);

impl Signal {
    /// One that has not been raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // It fails only when the counter is full, after 2^64 signals.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Sleeps until it is raised, which this undoes, or until the deadline or bytes on `socket`. Says whether there
    /// are bytes.
    pub fn wait(&self, socket: Option<BorrowedFd<'_>>, deadline: Option<Instant>) -> bool {
        let left = deadline.and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
        let mut sources =
            [self.as_fd(), socket.unwrap_or(self.as_fd())].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // An interrupted sleep is only an early one.
        let _ = rustix::event::poll(&mut sources[..1 + usize::from(socket.is_some())], left.as_ref());
        if !sources[0].revents().is_empty() {
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        !sources[1].revents().is_empty()
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that becomes readable a fixed time after it is set.
pub struct Timer {
    descriptor: OwnedFd,
    after: Timespec,
}

impl Timer {
    /// One that has not been set.
    pub fn new(after: Duration) -> io::Result<Self> {
        let descriptor = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self { descriptor, after: after.try_into().map_err(io::Error::other)? })
    }

    /// Starts its time afresh.
    pub fn set(&self) {
        let once = Itimerspec { it_interval: Timespec::default(), it_value: self.after };
        rustix::time::timerfd_settime(&self.descriptor, TimerfdTimerFlags::empty(), &once)
            .expect("the timer is open and the delay is valid");
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
