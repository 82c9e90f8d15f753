//! Chooses where a worker listens.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::Endpoint;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::reach_scheduler;

/// What the user has said about it. By default it is any port of the address that the scheduler is reached from.
#[derive(Clone, Debug, Default)]
pub struct Listening {
    /// What to bind.
    pub host: Option<IpAddr>,
    /// For the worker and its executors.
    pub ports: Option<RangeInclusive<u16>>,
    /// See [`Endpoint::advertised`].
    pub advertised: Option<SocketAddr>,
}

impl Listening {
    /// It also moves the scheduler's address that works to the front of the file's.
    pub(crate) fn choose(&self, file: &mut ConnectionFile, origin: &str) -> Result<Endpoint> {
        let is_local = file.addresses.iter().all(|address| address.ip().is_loopback());
        let own = match file.addresses[..] {
            [only] if is_local => only.ip(),
            _ => {
                let (stream, passed_over) = reach_scheduler(file, Some(origin))?;
                passed_over.iter().for_each(|failure| tracing::warn!("passed over the scheduler's address {failure}"));
                stream.socket.local_addr()?.ip().to_canonical()
            }
        };
        let host = self.host.unwrap_or(own);
        if is_local && !file.tls && !host.is_loopback() {
            let message = format!("links to {host} would not be encrypted; start the scheduler with --tls or a --host");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let advertised = self.advertised.unwrap_or(SocketAddr::new(if host.is_unspecified() { own } else { host }, 0));
        Ok(Endpoint { host, ports: self.ports.clone().unwrap_or(0..=0), advertised })
    }
}
