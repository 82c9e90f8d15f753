//! What the machine allows, with no engine in the way.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use callsheet::ndarray::{Array1, Array2};
use callsheet::{Error, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::data::gradient;
use super::{median_us, repeat, timed};
use crate::launch::{Daemon, LaunchCommand};

const PING_BYTES: usize = 64;
const START_PATIENCE: Duration = Duration::from_secs(60);
const THREADS: usize = 2;

/// Another process, at the end of a blocking socket. It answers each request with as many bytes as it asks for.
pub struct BarePeer {
    socket: TcpStream,
    buffer: Vec<u8>,
    _process: Daemon,
}

impl BarePeer {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let process =
            LaunchCommand::this_program()?.start(&["bare-peer".into(), listener.local_addr()?.to_string().into()])?;
        set_socket_timeout(&listener, Timeout::Recv, Some(START_PATIENCE)).map_err(std::io::Error::from)?;
        let (socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(None)?;
        Ok(Self { socket, buffer: Vec::new(), _process: process })
    }

    pub fn round_trip_us(&self) -> Result<f64> {
        median_us(1000, |_| request(&self.socket, &mut [0; PING_BYTES]))
    }

    /// From a reused buffer into a reused buffer.
    pub fn gb_per_s(&mut self, bytes: usize) -> Result<f64> {
        if self.buffer.len() != bytes {
            self.buffer = vec![1; bytes];
            request(&self.socket, &mut self.buffer)?;
        }
        Ok(bytes as f64 / 1e9 / timed(|| request(&self.socket, &mut self.buffer))?.0)
    }
}

fn request(mut socket: &TcpStream, reply: &mut [u8]) -> Result<()> {
    let mut request = [0; PING_BYTES];
    request[..8].copy_from_slice(&(reply.len() as u64).to_le_bytes());
    socket.write_all(&request)?;
    Ok(socket.read_exact(reply)?)
}

/// The other end of a [`BarePeer`].
pub fn serve(address: SocketAddr) -> Result<()> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    let (mut request, mut reply) = ([0; PING_BYTES], Vec::new());
    while socket.read_exact(&mut request).is_ok() {
        let bytes = request.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes)) as usize;
        reply.resize(reply.len().max(bytes), 1);
        socket.write_all(&reply[..bytes])?;
    }
    Ok(())
}

/// Two threads fill fresh blocks with a constant, then do the training step's arithmetic. Both use the engine's own
/// allocator and kernel, so the ratios show only what the engine and its random numbers add.
pub fn fill_and_pass_s(blocks: usize, rows: usize, columns: usize) -> Result<[f64; 2]> {
    let fresh_block = |_| {
        // Zeroed memory is never recycled, and is not touched until it is filled.
        let mut block = black_box(Array2::zeros((rows, columns)));
        block.fill(0.5);
        block
    };
    let (fill_s, shares) = timed(|| on_each_thread(|_| (0..blocks / THREADS).map(fresh_block).collect::<Vec<_>>()))?;
    let parameters = Array1::zeros(columns);
    let pass =
        |thread: usize| shares[thread].iter().for_each(|block| drop(black_box(gradient(block.view(), &parameters))));
    let [pass_s] = repeat(|| Ok([timed(|| on_each_thread(pass))?.0]))?;
    Ok([fill_s, pass_s])
}

fn on_each_thread<T: Send>(work: impl Fn(usize) -> T + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| Error::other("a thread panicked"))).collect()
    })
}
