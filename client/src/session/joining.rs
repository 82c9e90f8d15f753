//! Opens a connection to the scheduler, and is admitted on it.

use std::net::TcpStream;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::handshake::{self, HandshakeError};
use callsheet_protocol::messages::{Admission, Admitted, Join};
use callsheet_protocol::{Error, ErrorKind, Result, frame};

/// All that it takes to join, and so to come back.
pub(super) struct Ticket {
    pub file: ConnectionFile,
    /// What errors call the file.
    pub origin: String,
    pub join: Join,
}

impl Ticket {
    /// The error is [`ErrorKind::Connection`] if trying again might help.
    pub fn present(&self) -> Result<(TcpStream, Admitted)> {
        let socket = self.reach_scheduler()?;
        let admission: Admission = frame::write_one(&socket, &self.join)
            .and_then(|()| frame::read_one(&socket))
            .map_err(|error| Error::new(ErrorKind::Connection, format!("the scheduler did not admit us: {error}")))?;
        Ok((socket, admission?))
    }

    fn reach_scheduler(&self) -> Result<TcpStream> {
        let mut failures = Vec::new();
        let mut kind = ErrorKind::Connection;
        let mut remedy = "; if that scheduler has ended, the file is stale: start one with `callsheet scheduler`, or delete the file";
        for &address in &self.file.addresses {
            let error = match handshake::connect(address, &self.file.secret) {
                Ok(socket) => return Ok(socket),
                Err(error) => error,
            };
            match error {
                HandshakeError::Version(_) => (kind, remedy) = (ErrorKind::Invalid, ""),
                HandshakeError::WrongSecret | HandshakeError::Garbage => {
                    (kind, remedy) = (
                        ErrorKind::Invalid,
                        "; the file is stale or altered: use the one that the running scheduler wrote",
                    );
                }
                HandshakeError::Silent | HandshakeError::Io(_) => {}
            }
            failures.push(format!("{address}: {error}"));
        }
        let failures = failures.join("; ");
        Err(Error::new(
            kind,
            match self.join.returning_as {
                Some(_) => failures,
                None => format!("cannot join the scheduler of {} ({failures}){remedy}", self.origin),
            },
        ))
    }
}
