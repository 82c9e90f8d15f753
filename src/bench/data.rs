//! Workloads on large blocks.

use callsheet::Result;
use callsheet::prelude::*;

use super::footprint::memory_rise;
use super::limits::{self, BarePeer};
use super::{Bench, Figures, check, median, need_memory, repeat, timed};
use crate::demo::job::{BLOCK_ROWS, COLUMNS, ParameterServer, check_updates};

const TRANSFER_COUNT: usize = 32 << 20;
const BLOCK_BYTES: usize = BLOCK_ROWS * COLUMNS * size_of::<f64>();

#[callsheet::task]
fn ones(count: usize) -> Array1<f64> {
    Array1::ones(count)
}

#[callsheet::task]
fn last(values: ArrayView1<f64>) -> Option<f64> {
    values.last().copied()
}

#[callsheet::task]
fn sum(values: ArrayView1<f64>) -> f64 {
    values.sum()
}

fn transfer_gb_per_s(client: &Client) -> Result<f64> {
    let [sender, receiver] = ["worker-0", "worker-1"].map(|name| client.with_workers([name]));
    let mut times = Vec::new();
    for _ in 0..5 {
        let block = sender.submit(ones, TRANSFER_COUNT);
        client.wait([&block])?;
        let (seconds, result) = timed(|| receiver.submit(last, &block).wait())?;
        check(result == Some(1.0) && receiver.submit(sum, &block).wait()? == TRANSFER_COUNT as f64, "a transfer")?;
        times.push(seconds);
    }
    Ok(8e-9 * TRANSFER_COUNT as f64 / median(&mut times))
}

pub fn transfer(figures: &mut Figures) -> Result<()> {
    let (Bench { client, .. }, mut peer) = (&Bench::warm()?, BarePeer::start()?);
    let [own, bare] = repeat(|| {
        let own = transfer_gb_per_s(client)?;
        let mut bare = (0..5).map(|_| peer.gb_per_s(8 * TRANSFER_COUNT)).collect::<Result<Vec<_>>>()?;
        Ok([own, median(&mut bare)])
    })?;
    figures.set_against("transfer_gb_per_s", own, "bare_socket_gb_per_s", bare);
    Ok(())
}

pub fn tls(figures: &mut Figures) -> Result<()> {
    let cluster =
        crate::local::with_flags(LocalCluster::builder().with_threads_per_worker(1), vec!["--tls".into()], Vec::new())
            .start()?;
    let (encrypted, plain) = (cluster.client()?, Bench::warm()?);
    let [with, without] = repeat(|| Ok([transfer_gb_per_s(&encrypted)?, transfer_gb_per_s(&plain.client)?]))?;
    figures.set_against("tls_gb_per_s", with, "plain_gb_per_s", without);
    Ok(())
}

/// How often the busiest worker sends the value, by the workers' own counts.
pub fn broadcast(figures: &mut Figures) -> Result<()> {
    const READERS: u32 = 32;
    const COUNT: usize = 2 << 20;
    let cluster = LocalCluster::builder().with_n_workers(READERS + 1).with_threads_per_worker(1).start()?;
    let client = cluster.client()?;
    let on = |worker: u32| client.with_workers([format!("worker-{worker}")]);
    let value = on(0).submit(ones, COUNT);
    client.wait([&value])?;
    let (seconds, sums) = timed(|| client.gather((1..=READERS).map(|worker| on(worker).submit(sum, &value))))?;
    check(sums == [COUNT as f64; READERS as usize], "a broadcast")?;
    let sends = loop {
        let workers = client.status().wait()?.workers;
        let sends: Vec<_> = workers.iter().map(|worker| worker.outgoing_bytes / (8 * COUNT as u64)).collect();
        if sends.iter().sum::<u64>() >= READERS.into() {
            break sends;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    };
    figures.set("broadcast_s", seconds);
    figures.set("broadcast_sends_by_one_worker", sends.into_iter().max());
    Ok(())
}

/// As in `benches/peers/workloads.py`, it makes a temporary block. The demo's step does without one.
pub fn gradient(block: ArrayView2<f64>, parameters: &Array1<f64>) -> Array1<f64> {
    column_means((&block - parameters).view())
}

/// Waits for the parameters and for its update, as in Python. It returns the first wait, in microseconds.
#[callsheet::task]
fn train_block(block: ArrayView2<f64>, index: usize, server: Handle<ParameterServer>) -> Result<f64> {
    let (fetch_s, parameters) = timed(|| server.get_data().wait())?;
    server.update(index, gradient(block, &parameters)).wait().map(|()| fetch_s * 1e6)
}

pub fn param_server(figures: &mut Figures, blocks: usize) -> Result<()> {
    let data_bytes = blocks * BLOCK_BYTES;
    need_memory("param_server", data_bytes as u64 * 5 / 4)?;
    let [generate_s, train_s, fetch_us, peak, fill_s, pass_s] = repeat(|| {
        wake_memory(data_bytes);
        let [fill_s, pass_s] = limits::fill_and_pass_s(blocks, BLOCK_ROWS, COLUMNS)?;
        wake_memory(data_bytes);
        let (peak, [generate_s, train_s, fetch_us]) = memory_rise(|| job(&Bench::warm()?, blocks))?;
        Ok([generate_s, train_s, fetch_us, peak, fill_s, pass_s])
    })?;
    figures.set_against("ps_generate_s", generate_s, "bare_fill_s", fill_s);
    figures.set_against("ps_train_s", train_s, "bare_pass_s", pass_s);
    figures.set("ps_fetch_us", fetch_us);
    figures.set("ps_peak_memory_over_data", peak / data_bytes as f64);
    Ok(())
}

/// A virtual machine may give idle memory back to its host, and the first touch then costs ten times as much. This
/// touches it and returns it to the kernel, so both sides still start from unmapped pages.
fn wake_memory(data_bytes: usize) {
    drop(std::hint::black_box(vec![1u8; data_bytes * 9 / 8]));
}

fn job(Bench { client, .. }: &Bench, blocks: usize) -> Result<[f64; 3]> {
    let (generate_s, x) = timed(|| client.random((blocks * BLOCK_ROWS, COLUMNS), (BLOCK_ROWS, COLUMNS)).persist())?;
    let [train_s, fetch_us] = repeat(|| {
        let (server, futures) = (ParameterServer::spawn(client, COLUMNS, blocks)?, x.futures());
        client.ready(&server).wait()?;
        let steps = futures.iter().enumerate().map(|(index, block)| (block, index, &server));
        let (seconds, mut fetches) = timed(|| client.gather(client.map(train_block, steps)))?;
        check(check_updates(&server)? == blocks, "training").map(|()| [seconds, median(&mut fetches)])
    })?;
    Ok([generate_s, train_s, fetch_us])
}
