//! Listening sockets, and the options of connections.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::handshake::{self, Secret};
use crate::{Error, ErrorKind, Result};

/// Further connections wait in the kernel's backlog until one of these is through or times out.
const UNAUTHENTICATED_MAX: usize = 512;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Binds a port. `flag` is the option that chooses another.
pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listen = || -> io::Result<TcpListener> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    };
    listen().map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::AddrInUse => format!(
                "{address} is already in use; stop the program that has it, or choose another with {flag} \
                 (port 0 picks a free one)"
            ),
            _ => format!("cannot listen on {address}: {error}; choose another with {flag}"),
        };
        Error::new(ErrorKind::Io, message)
    })
}

/// Takes connections for ever, and passes on those that prove the secret. It needs a local task set.
pub async fn serve(listener: tokio::net::TcpListener, secret: Secret, admit: impl Fn(TcpStream, SocketAddr) + 'static) {
    let shared = Rc::new((secret, admit));
    let unauthenticated = Arc::new(Semaphore::new(UNAUTHENTICATED_MAX));
    loop {
        let permit = Arc::clone(&unauthenticated).acquire_owned().await;
        let (mut stream, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot take a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let shared = Rc::clone(&shared);
        tokio::task::spawn_local(async move {
            match handshake::accept(&mut stream, &shared.0).await {
                Ok(()) => shared.1(stream, from),
                Err(error) => tracing::warn!("closed the link from {from}: {error}"),
            }
            drop(permit);
        });
    }
}

/// Has the kernel end a connection whose other end cannot be reached for this long, be it in use or idle.
pub fn limit_silence(socket: &std::net::TcpStream, limit: Duration) -> io::Result<()> {
    use rustix::net::sockopt;
    let probe_every = (limit / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, probe_every)?;
    sockopt::set_tcp_keepintvl(socket, probe_every)?;
    Ok(sockopt::set_tcp_user_timeout(socket, limit.as_millis().min(i32::MAX as u128) as u32)?)
}
