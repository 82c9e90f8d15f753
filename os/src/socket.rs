//! The flags and options of sockets that differ between systems.

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendFlags, sockopt};

/// Writes without blocking, and without `SIGPIPE`.
#[inline]
pub fn send(socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    Ok(rustix::io::retry_on_intr(|| match slices {
        [only] => rustix::net::send(socket, only, flags),
        _ => rustix::net::sendmsg(socket, slices, &mut SendAncillaryBuffer::default(), flags),
    })?)
}

/// Has the kernel end a connection whose other end cannot be reached for this long, be it in use or idle.
pub fn limit_silence(socket: &TcpStream, limit: Duration) -> io::Result<()> {
    let probe_every = (limit / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, probe_every)?;
    sockopt::set_tcp_keepintvl(socket, probe_every)?;
    Ok(sockopt::set_tcp_user_timeout(socket, limit.as_millis().min(i32::MAX as u128) as u32)?)
}
