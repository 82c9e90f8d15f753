//! A connection's bytes, encrypted or not. Those who write or read them do the encrypting, on their own threads.

use std::io::{self, BufRead, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use rustix::net::RecvFlags;

use crate::frame::{Filled, FrameError};

/// This much is encrypted at a time. The system's allocator would give more than 128 KiB of records back to the kernel
/// after each write, and fault them in again for the next.
const ENCRYPTED_BYTES_MAX: usize = 112 << 10;
/// This much is decrypted at a time, so that it stays in the cache.
const BATCH_BYTES_MAX: usize = 256 << 10;
/// What a link reads at a time until it has proved busy.
const BATCH_BYTES_MIN: usize = 4 << 10;
const RECORD_HEADER_BYTES: usize = 5;

/// A socket, and its TLS session if it has one. As [`Read`] and [`Write`] it blocks.
pub struct Stream<S> {
    /// For its options, and for waiting on it.
    pub socket: S,
    tls: Option<Box<Mutex<Tls>>>,
}

/// A borrowed [`Stream`] or plain socket. It never blocks.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    socket: BorrowedFd<'a>,
    tls: Option<&'a Mutex<Tls>>,
}

struct Tls {
    session: rustls::Connection,
    /// What the last read brought, and how much of that the session has had.
    arrived: Vec<u8>,
    taken: usize,
}

impl<S> Stream<S> {
    pub(crate) fn new(socket: S, session: Option<rustls::Connection>) -> Self {
        let start = |mut session: rustls::Connection| {
            session.set_buffer_limit(Some(ENCRYPTED_BYTES_MAX));
            Box::new(Mutex::new(Tls { session, arrived: Vec::new(), taken: 0 }))
        };
        Self { socket, tls: session.map(start) }
    }
}

impl Stream<tokio::net::TcpStream> {
    /// Takes it from its runtime. The socket does not block.
    pub fn into_std(self) -> io::Result<Stream<TcpStream>> {
        Ok(Stream { socket: self.socket.into_std()?, tls: self.tls })
    }
}

impl From<Stream<TcpStream>> for Stream<OwnedFd> {
    fn from(Stream { socket, tls }: Stream<TcpStream>) -> Self {
        Self { socket: socket.into(), tls }
    }
}

impl From<UnixStream> for Stream<OwnedFd> {
    fn from(socket: UnixStream) -> Self {
        Self::new(socket.into(), None)
    }
}

impl<'a, S: AsFd> From<&'a Stream<S>> for Wire<'a> {
    fn from(stream: &'a Stream<S>) -> Self {
        Self { socket: stream.socket.as_fd(), tls: stream.tls.as_deref() }
    }
}

impl<'a> From<&'a UnixStream> for Wire<'a> {
    fn from(socket: &'a UnixStream) -> Self {
        Self { socket: socket.as_fd(), tls: None }
    }
}

impl<'a> Wire<'a> {
    /// The socket, if bytes may go to it as they are.
    pub(crate) fn plain(self) -> Option<BorrowedFd<'a>> {
        self.tls.is_none().then_some(self.socket)
    }

    /// Whether bytes that have left the socket are yet to be [received](Self::receive). Epoll does not know of them.
    pub(crate) fn has_unread(self) -> bool {
        self.tls.is_some_and(|tls| tls.lock().has_unread())
    }

    /// Has epoll keep quiet until this much has arrived, or the socket has closed.
    pub(crate) fn wake_at(self, bytes: usize) {
        let (socket, bytes) = (self.socket.as_raw_fd(), bytes as libc::c_int);
        let (value, length) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: the socket is open, and the option takes one `int`, which is only read.
        unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, length) };
    }

    /// Fills the start of `into`, and says how far. It reads the socket only if there is nothing unread.
    pub(crate) fn receive(self, into: &mut [MaybeUninit<u8>]) -> Result<(usize, Filled), FrameError> {
        let Some(mut tls) = self.tls.map(Mutex::lock) else { return receive(self.socket, into) };
        let filled = if tls.has_unread() { Filled::Drained } else { tls.refill(self.socket)? };
        Ok((tls.decrypt_to(into)?, filled))
    }

    /// Takes the start of these bytes, and says how many. They may not all have left until a [flush](Self::flush).
    pub(crate) fn send(self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(mut tls) = self.tls.map(Mutex::lock) else { return Sender(self.socket).write_vectored(slices) };
        tls.flush_to(Sender(self.socket))?;
        tls.session.writer().write_vectored(slices)
    }

    pub(crate) fn flush(self) -> io::Result<()> {
        self.tls.map_or(Ok(()), |tls| tls.lock().flush_to(Sender(self.socket)))
    }
}

impl Tls {
    fn has_unread(&self) -> bool {
        self.taken < self.arrived.len() || !self.session.wants_read()
    }

    fn refill(&mut self, socket: BorrowedFd<'_>) -> Result<Filled, FrameError> {
        let room = (4 * self.arrived.len()).clamp(BATCH_BYTES_MIN, BATCH_BYTES_MAX).max(self.arrived.capacity());
        self.arrived.clear();
        self.arrived.reserve_exact(room);
        self.taken = 0;
        let (count, filled) = receive(socket, self.arrived.spare_capacity_mut())?;
        // SAFETY: the kernel has written `count` bytes at the start of the spare capacity.
        unsafe { self.arrived.set_len(count) };
        Ok(filled)
    }

    fn decrypt_to(&mut self, into: &mut [MaybeUninit<u8>]) -> Result<usize, FrameError> {
        let mut count = 0;
        while count < into.len() {
            let mut reader = self.session.reader();
            match reader.fill_buf() {
                Ok([]) if count == 0 => return Err(FrameError::Closed),
                Ok([]) => break,
                Ok(clear) => {
                    let length = clear.len().min(into.len() - count);
                    into[count..][..length].write_copy_of_slice(&clear[..length]);
                    reader.consume(length);
                    count += length;
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                Err(_) if self.taken == self.arrived.len() => break,
                Err(_) => {
                    self.taken += self.session.read_tls(&mut &self.arrived[self.taken..])?;
                    self.session.process_new_packets().map_err(|error| FrameError::Malformed(error.to_string()))?;
                }
            }
        }
        Ok(count)
    }

    fn flush_to(&mut self, mut sink: impl Write) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(&mut sink)?;
        }
        Ok(())
    }
}

/// It takes one record at a time from the socket, so what follows the caller's message stays where epoll sees it.
impl Read for &Stream<TcpStream> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&self.socket).read(into) };
        loop {
            match tls.lock().session.reader().read(into) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
            let mut record = vec![0; RECORD_HEADER_BYTES];
            (&self.socket).read_exact(&mut record)?;
            record.resize(RECORD_HEADER_BYTES + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
            (&self.socket).read_exact(&mut record[RECORD_HEADER_BYTES..])?;
            let (session, mut rest) = (&mut tls.lock().session, &record[..]);
            while !rest.is_empty() && session.read_tls(&mut rest)? > 0 {
                session.process_new_packets().map_err(io::Error::other)?;
            }
        }
    }
}

/// For one writer at a time. A reader is not held up while it waits.
impl Write for &Stream<TcpStream> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(mut tls) = self.tls.as_ref().map(|tls| tls.lock()) else { return (&self.socket).write(bytes) };
        let (count, mut encrypted) = (tls.session.writer().write(bytes)?, Vec::new());
        tls.flush_to(&mut encrypted)?;
        drop(tls);
        (&self.socket).write_all(&encrypted).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes without blocking, and without `SIGPIPE`.
struct Sender<'a>(BorrowedFd<'a>);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        callsheet_os::socket::send(self.0, slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn receive(socket: BorrowedFd<'_>, into: &mut [MaybeUninit<u8>]) -> Result<(usize, Filled), FrameError> {
    let room = into.len();
    match rustix::net::recv(socket, into, RecvFlags::DONTWAIT).map(|(_, count)| count) {
        Ok(0) | Err(rustix::io::Errno::CONNRESET) => Err(FrameError::Closed),
        Ok(count) => Ok((count, if count == room { Filled::More } else { Filled::Drained })),
        Err(rustix::io::Errno::AGAIN) => Ok((0, Filled::Nothing)),
        Err(rustix::io::Errno::INTR) => Ok((0, Filled::More)),
        Err(error) => Err(io::Error::from(error).into()),
    }
}
