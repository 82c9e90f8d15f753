//! Listening sockets.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::credentials::Secret;
use callsheet_protocol::messages::Endpoint;
use callsheet_protocol::{Error, ErrorKind, Result};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::handshake::{self, HandshakeError};
use crate::tls::Identity;
use crate::wire::Stream;

/// Further connections wait in the kernel's backlog until one of these is through or times out.
const UNAUTHENTICATED_MAX: usize = 512;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Binds the first free port of an endpoint. It returns the address to advertise too.
pub fn bind_endpoint(endpoint: &Endpoint) -> Result<(TcpListener, SocketAddr)> {
    let listener = bind(endpoint.host, endpoint.ports.clone(), "--port")?;
    let own = listener.local_addr()?.port();
    let port = match endpoint.advertised.port() {
        0 => own,
        first => first.saturating_add(own - endpoint.ports.start()),
    };
    Ok((listener, SocketAddr::new(endpoint.advertised.ip(), port)))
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
