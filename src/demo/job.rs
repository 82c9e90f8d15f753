//! The parameter-server job, as a user would write it.

use std::time::Instant;

use callsheet::Result;
use callsheet::prelude::*;
use serde::{Deserialize, Serialize};

pub const COLUMNS: usize = 1_000;
pub const BLOCK_ROWS: usize = 1_000;

#[derive(Serialize, Deserialize)]
pub struct ParameterServer {
    data: Array1<f64>,
    /// How many updates each block has made.
    updates: Vec<u32>,
}

#[callsheet::actor(version = "1")]
impl ParameterServer {
    pub fn new(columns: usize, blocks: usize) -> Self {
        Self { data: Array1::zeros(columns), updates: vec![0; blocks] }
    }

    pub fn get_data(&self) -> Array1<f64> {
        self.data.clone()
    }

    pub fn update(&mut self, block: usize, x: Array1<f64>) {
        self.data = (&self.data + &x) / 2.0;
        self.updates[block] += 1;
    }

    pub fn updates(&self) -> Vec<u32> {
        self.updates.clone()
    }
}

/// Sends the column means of (block - parameters), and returns how long the fetch took, in microseconds.
#[callsheet::task(version = "1")]
pub fn train(block: ArrayView2<f64>, index: usize, server: Handle<ParameterServer>) -> Result<f64> {
    let asked = Instant::now();
    let parameters = server.get_data().wait()?;
    let fetch = asked.elapsed();
    server.update(index, column_means(block) - parameters);
    Ok(fetch.as_secs_f64() * 1e6)
}

/// Trains on these blocks, of which the first has the index `first`.
pub fn submit_training(
    client: &Client,
    blocks: &[Remote<Array2<f64>>],
    first: usize,
    server: &Handle<ParameterServer>,
) -> Vec<Remote<f64>> {
    client.map(train, blocks.iter().zip(first..).map(|(block, index)| (block, index, server)))
}

/// Fails unless every block's update has been applied exactly once, and says how many there were.
pub fn check_updates(server: &Handle<ParameterServer>) -> Result<usize> {
    let updates = server.updates().wait()?;
    match updates.iter().enumerate().find(|(_, count)| **count != 1) {
        Some((block, count)) => {
            Err(callsheet::Error::other(format!("the check failed: block {block} made {count} updates")))
        }
        None => Ok(updates.len()),
    }
}
