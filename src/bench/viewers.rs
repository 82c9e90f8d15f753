//! What people watching the dashboard cost a job.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use callsheet::{Error, Result};
use callsheet_os::usage::Resident;
use callsheet_protocol::buffer::INLINE_BYTES_MAX;

use super::footprint::{idle_share, memory_bytes};
use super::tasks::{inc, rate};
use super::{Bench, Figures, median};

const READERS: usize = 10;
const TASKS: u64 = 100_000;
/// Single runs differ by more than the effect that is being measured.
const PAIRS: usize = 31;
/// They leave about 10 MB in the transfer log, which is more than a socket's buffers hold.
const HOPS: usize = 15_000;
/// Long enough for the dashboard to fill a socket, or to find that its reader has gone.
const SETTLE: Duration = Duration::from_secs(2);

#[callsheet::task]
fn relay(data: &[u8]) -> Vec<u8> {
    data.to_vec()
}

pub fn viewers(figures: &mut Figures) -> Result<()> {
    let (mut alone, mut watched, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    for pair in 0..PAIRS {
        // Each goes first in turn.
        let (first, second) = (rate_with(READERS * (pair % 2))?, rate_with(READERS * (1 - pair % 2))?);
        let (without, with) = if pair % 2 == 0 { (first, second) } else { (second, first) };
        alone.push(without);
        watched.push(with);
        ratios.push(with / without);
    }
    figures.set("unwatched_tasks_per_s", median(&mut alone));
    figures.set("watched_tasks_per_s", median(&mut watched));
    figures.set("viewers_cost_percent", 100.0 * (1.0 - median(&mut ratios)));
    stalled_readers(figures)
}

/// A stream of all topics, of which the first bytes have come.
fn open_stream(bench: &Bench) -> Result<TcpStream> {
    let link = bench.client.status().wait()?.dashboard.unwrap_or_default();
    let parts = link.strip_prefix("http://").and_then(|rest| rest.split_once("/?token="));
    let (address, token) = parts.ok_or_else(|| Error::other("the cluster has no dashboard"))?;
    let (mut socket, mut status) = (TcpStream::connect(address)?, [0; 12]);
    write!(socket, "GET /api/v1/events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n")?;
    socket.read_exact(&mut status)?;
    if status.ends_with(b"200") { Ok(socket) } else { Err(Error::other("the dashboard refused a stream")) }
}

fn while_reading<T>(bench: &Bench, readers: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let sockets = (0..readers).map(|_| open_stream(bench)).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        for mut socket in &sockets {
            scope.spawn(move || io::copy(&mut socket, &mut io::sink()));
        }
        let outcome = work();
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        outcome
    })
}

fn rate_with(readers: usize) -> Result<f64> {
    let bench = Bench::warm()?;
    while_reading(&bench, readers, || rate(&bench.client, TASKS, || bench.client.map(inc, 0..TASKS)))
}

fn stalled_readers(figures: &mut Figures) -> Result<()> {
    let bench = Bench::warm()?;
    let scheduler = bench.client.status().wait()?.scheduler_pid;
    let ends = ["worker-0", "worker-1"].map(|worker| bench.client.with_workers([worker]));
    while_reading(&bench, 1, || {
        let first = bench.client.scatter(vec![0u8; 2 * INLINE_BYTES_MAX]);
        let last = (0..HOPS).fold(first, |data, hop| ends[hop % 2].submit(relay, &data));
        bench.client.wait([&last])
    })?;
    thread::sleep(SETTLE);
    let before = memory_bytes(scheduler, Resident::Now)?;
    let stalled = (0..READERS).map(|_| open_stream(&bench)).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLE);
    figures
        .set("stalled_reader_bytes", memory_bytes(scheduler, Resident::Now)?.saturating_sub(before) / READERS as u64);
    drop(stalled);
    thread::sleep(SETTLE);
    figures.set("scheduler_percent_of_a_core_after_viewers", 100.0 * idle_share(&[scheduler])?);
    Ok(())
}
