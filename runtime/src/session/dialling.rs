//! Opens connections to workers: directly, or for a client that cannot do that, through the scheduler.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::Opening;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::wire::Stream;
use callsheet_transport::{frame, handshake};

use super::joining::reach_scheduler;

/// A firewall that drops packets gives no answer at all.
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Dialler {
    pub file: ConnectionFile,
    /// Workers must not make the scheduler carry their traffic.
    may_relay: bool,
    prefers_relay: AtomicBool,
}

impl Dialler {
    pub fn new(file: ConnectionFile, is_client: bool) -> Self {
        Self { file, may_relay: is_client, prefers_relay: false.into() }
    }

    pub fn connect(&self, address: SocketAddr) -> Result<Stream<TcpStream>> {
        if self.prefers_relay.load(Ordering::Relaxed) {
            return self.relay(address).or_else(|error| self.direct(address).map_err(|_| error));
        }
        self.direct(address).or_else(|error| {
            let relayed = self.may_relay.then(|| self.relay(address).ok()).flatten().ok_or_else(|| error.clone())?;
            if !self.prefers_relay.swap(true, Ordering::Relaxed) {
                super::warn(&format!(
                    "the worker at {address} cannot be reached from here ({error}), so results and calls go through the scheduler"
                ));
            }
            Ok(relayed)
        })
    }

    fn direct(&self, address: SocketAddr) -> Result<Stream<TcpStream>> {
        let patience = if self.may_relay { CLIENT_PATIENCE } else { handshake::DEADLINE };
        handshake::connect(address, &self.file.secret, self.file.worker_privacy(), patience).map_err(broken)
    }

    fn relay(&self, address: SocketAddr) -> Result<Stream<TcpStream>> {
        let (stream, _) = reach_scheduler(&mut self.file.clone(), None).map_err(broken)?;
        frame::write_one(&stream, &Opening::Relay(address)).map_err(broken)?;
        frame::read_one::<Result<()>>(&stream).map_err(broken)?.map(|()| stream)
    }
}

fn broken(error: impl ToString) -> Error {
    Error::new(ErrorKind::Connection, error.to_string())
}
