//! Listening sockets, and the options of connections.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::handshake::{self, HandshakeError, Secret};
use crate::tls::Identity;
use crate::wire::Stream;
use crate::{Error, ErrorKind, Result};

/// Further connections wait in the kernel's backlog until one of these is through or times out.
const UNAUTHENTICATED_MAX: usize = 512;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Where a worker and its executors listen, and how others get there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// What they bind.
    pub host: IpAddr,
    /// Each takes the first that is free.
    pub ports: RangeInclusive<u16>,
    /// What others dial. A port other than 0 stands for the first of `ports`, and the next for the next.
    pub advertised: SocketAddr,
}

impl Endpoint {
    /// Returns the address to advertise too.
    pub fn bind(&self) -> Result<(TcpListener, SocketAddr)> {
        let listener = bind(self.host, self.ports.clone(), "--port")?;
        let own = listener.local_addr()?.port();
        let port = match self.advertised.port() {
            0 => own,
            first => first.saturating_add(own - self.ports.start()),
        };
        Ok((listener, SocketAddr::new(self.advertised.ip(), port)))
    }
}

/// Binds the first of these ports that is free. `flag` is the option that chooses others.
pub fn bind(host: IpAddr, ports: RangeInclusive<u16>, flag: &str) -> Result<TcpListener> {
    let listen = |port| -> io::Result<TcpListener> {
        let listener = TcpListener::bind((host, port))?;
        // The default of 128 would make a crowd of workers wait for seconds.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    };
    let is_taken = |tried: &io::Result<_>| tried.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    let bound = ports.clone().map(listen).find(|tried| !is_taken(tried));
    let (address, last) = (SocketAddr::new(host, *ports.start()), *ports.end());
    bound.unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into())).map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::AddrInUse if last > address.port() => format!(
                "every port from {address} to {last} is in use; widen {flag}, since each actor in an executor needs one"
            ),
            io::ErrorKind::AddrInUse => format!(
                "{address} is already in use; stop the program that has it, or choose another with {flag} \
                 (port 0 picks a free one)"
            ),
            io::ErrorKind::AddrNotAvailable => format!(
                "this machine has no address {host}; listen on one that `ip address` shows, and pass others to --advertise"
            ),
            _ => format!("cannot listen on {address}: {error}; choose another with {flag}"),
        };
        Error::new(ErrorKind::Io, message)
    })
}

/// Takes connections for ever, and passes on those that prove the secret. It needs a local task set.
pub async fn serve(
    listener: tokio::net::TcpListener,
    secret: Secret,
    identity: Option<Identity>,
    admit: impl Fn(Stream<TcpStream>, SocketAddr) + 'static,
) {
    let shared = Rc::new((secret, identity, admit));
    let unauthenticated = Arc::new(Semaphore::new(UNAUTHENTICATED_MAX));
    loop {
        let permit = Arc::clone(&unauthenticated).acquire_owned().await;
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot take a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let shared = Rc::clone(&shared);
        tokio::task::spawn_local(async move {
            match handshake::accept(socket, &shared.0, shared.1.as_ref()).await {
                Ok(stream) => shared.2(stream, from),
                Err(HandshakeError::Probe) => {}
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
