//! Opens a connection to the scheduler, and is admitted on it.

use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::{Admission, Admitted, Join, Opening};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::frame;
use callsheet_transport::handshake::{self, HandshakeError};
use callsheet_transport::wire::Stream;

/// An address that has not answered by then is raced by the next.
const HEAD_START: Duration = Duration::from_millis(250);
const STALE: &str =
    "; if that scheduler has ended, the file is stale: start one with `callsheet scheduler`, or delete the file";
const ALTERED: &str = "; the file is stale or altered: use the one that the running scheduler wrote";

/// All that it takes to join, and so to come back.
pub(super) struct Ticket {
    pub file: ConnectionFile,
    /// What errors call the file.
    pub origin: String,
    pub join: Join,
}

impl Ticket {
    /// The error is [`ErrorKind::Connection`] if trying again might help.
    pub fn present(&mut self) -> Result<(Stream<TcpStream>, Admitted)> {
        let origin = self.join.returning_as.is_none().then_some(self.origin.as_str());
        let (stream, _) = reach_scheduler(&mut self.file, origin)?;
        let admission: Admission = frame::write_one(&stream, &Opening::Join(self.join.clone()))
            .and_then(|()| frame::read_one(&stream))
            .map_err(|error| Error::new(ErrorKind::Connection, format!("the scheduler did not admit us: {error}")))?;
        Ok((stream, admission?))
    }
}

/// Connects to the first address that answers, and moves that to the front. It also says why earlier ones did not.
///
/// With an `origin`, which is what to call the file, an error names that and the remedy.
pub fn reach_scheduler(file: &mut ConnectionFile, origin: Option<&str>) -> Result<(Stream<TcpStream>, Vec<String>)> {
    let (sender, outcomes) = mpsc::channel();
    let mut failures: Vec<Option<HandshakeError>> = Vec::new();
    loop {
        let next = file.addresses.get(failures.len()).copied();
        if let Some(address) = next {
            let (index, sender, secret, privacy) =
                (failures.len(), sender.clone(), file.secret.clone(), file.scheduler_privacy());
            let attempt =
                move || drop(sender.send((index, handshake::connect(address, &secret, privacy, handshake::DEADLINE))));
            failures.push(None);
            if file.addresses.len() == 1 { attempt() } else { drop(std::thread::Builder::new().spawn(attempt)?) }
        } else if failures.iter().all(Option::is_some) {
            return Err(unreachable(&file.addresses, &failures, origin));
        }
        match outcomes.recv_timeout(HEAD_START) {
            Ok((index, Ok(stream))) => {
                let passed_over = describe(&file.addresses, &failures[..index]);
                file.addresses[..=index].rotate_right(1);
                return Ok((stream, passed_over));
            }
            Ok((index, Err(error))) => failures[index] = Some(error),
            Err(_) => {}
        }
    }
}

fn describe(addresses: &[SocketAddr], failures: &[Option<HandshakeError>]) -> Vec<String> {
    let why = |failure: &Option<HandshakeError>| failure.as_ref().map_or("no answer yet".into(), ToString::to_string);
    addresses.iter().zip(failures).map(|(address, failure)| format!("{address}: {}", why(failure))).collect()
}

fn unreachable(addresses: &[SocketAddr], failures: &[Option<HandshakeError>], origin: Option<&str>) -> Error {
    let refusal = failures.iter().flatten().find_map(|failure| match failure {
        HandshakeError::Version(_) | HandshakeError::NeedsTls => Some(""),
        HandshakeError::WrongSecret | HandshakeError::WrongCertificate | HandshakeError::Garbage => Some(ALTERED),
        HandshakeError::Silent | HandshakeError::Probe | HandshakeError::Io(_) => None,
    });
    let (kind, remedy) = refusal.map_or((ErrorKind::Connection, STALE), |remedy| (ErrorKind::Invalid, remedy));
    let failures = describe(addresses, failures).join("; ");
    let explained = origin.map(|origin| format!("cannot join the scheduler of {origin} ({failures}){remedy}"));
    Error::new(kind, explained.unwrap_or(failures))
}
