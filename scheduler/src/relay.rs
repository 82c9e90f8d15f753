//! Carries bytes between a worker and a client that can reach only the scheduler, away from the scheduling thread.

use std::io::{self, BufReader};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::limit_silence;
use callsheet_transport::wire::Stream;
use callsheet_transport::{frame, handshake};
use tokio::sync::Semaphore;

/// Each has two threads.
const RELAYS_MAX: usize = 1024;
/// Shorter than the client's wait for the answer.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Relays {
    cluster: ConnectionFile,
    client_timeout: Duration,
    vacancies: Semaphore,
}

impl Relays {
    pub fn new(cluster: ConnectionFile, client_timeout: Duration) -> Arc<Self> {
        Arc::new(Self { cluster, client_timeout, vacancies: Semaphore::new(RELAYS_MAX) })
    }

    pub fn open(self: Arc<Self>, client: Stream<TcpStream>, address: SocketAddr) -> io::Result<()> {
        client.socket.set_nonblocking(false)?;
        limit_silence(&client.socket, self.client_timeout)?;
        let relay = move || {
            let (permit, full) =
                (self.vacancies.try_acquire(), "the scheduler relays all that it can; let clients reach the workers");
            let worker =
                if permit.is_ok() { self.reach(address) } else { Err(Error::new(ErrorKind::Connection, full)) };
            if let (Ok(()), Ok(worker)) = (frame::write_one(&client, &worker.as_ref().map(drop)), &worker) {
                thread::scope(|scope| {
                    if thread::Builder::new().spawn_scoped(scope, || carry(worker, &client)).is_ok() {
                        carry(&client, worker);
                    }
                });
            }
        };
        thread::Builder::new().name("callsheet-relay".into()).spawn(relay).map(drop)
    }

    fn reach(&self, address: SocketAddr) -> Result<Stream<TcpStream>> {
        let refusal = |why: String| Error::new(ErrorKind::Connection, why);
        let worker = handshake::connect(address, &self.cluster.secret, self.cluster.worker_privacy(), CONNECT_PATIENCE)
            .map_err(|error| refusal(format!("the scheduler cannot reach it either: {error}")))?;
        worker.socket.set_read_timeout(None)?;
        limit_silence(&worker.socket, self.client_timeout)?;
        Ok(worker)
    }
}

/// The end of either direction ends both.
fn carry(from: &Stream<TcpStream>, mut to: &Stream<TcpStream>) {
    let _ = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to);
    let _ = (from.socket.shutdown(Shutdown::Both), to.socket.shutdown(Shutdown::Both));
}
