//! A model of one socket on which numbers arrive. It stands for the transport's `wire`, `frame` and `fork`.

use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use crate::sys::change_kernel;

pub fn arrive(number: usize) {
    change_kernel(|kernel| kernel.unread.push_back(number));
}

pub struct Stream<S> {
    /// A link sets options on it, and no bytes pass.
    pub socket: &'static OwnedFd,
    kind: PhantomData<S>,
}

impl Stream<OwnedFd> {
    pub fn new() -> Self {
        static SOCKET: LazyLock<OwnedFd> = LazyLock::new(|| UnixStream::pair().unwrap().0.into());
        Self { socket: &SOCKET, kind: PhantomData }
    }
}

pub type Frame<'a> = &'a usize;

pub enum FrameError {
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Filled {
    Nothing,
    Drained,
    More,
}

#[derive(Default)]
pub struct Inbox {}

impl Inbox {
    pub fn read_from(
        &mut self,
        _: &Stream<OwnedFd>,
        mut deliver: impl FnMut(Frame<'_>) -> Result<(), FrameError>,
    ) -> Result<Filled, FrameError> {
        match change_kernel(|kernel| (kernel.unread.pop_front(), kernel.unread.is_empty())) {
            (None, _) => Ok(Filled::Nothing),
            (Some(number), is_last) => deliver(&number).map(|()| if is_last { Filled::Drained } else { Filled::More }),
        }
    }
}

/// Nothing is sent.
#[derive(Default)]
pub struct Outbox {}

impl Outbox {
    pub fn push<M>(&mut self, _: &M) {}

    pub fn after_written(&mut self, _: Box<dyn FnOnce() + Send>) {}

    pub fn bytes(&self) -> usize {
        0
    }

    pub fn write_to(&mut self, _: &Stream<OwnedFd>) -> io::Result<()> {
        Ok(())
    }
}

pub fn watch() {}

pub fn is_child() -> bool {
    false
}
