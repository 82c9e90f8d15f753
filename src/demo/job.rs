//! The parameter-server job, as a user would write it.

use std::time::Instant;

use callsheet::Result;
use callsheet::prelude::*;

pub const COLUMNS: usize = 1_000;
pub const BLOCK_ROWS: usize = 1_000;

pub struct ParameterServer {
    data: Array1<f64>,
    updates: u64,
}

#[callsheet::actor(version = "1")]
impl ParameterServer {
    pub fn new(n: usize) -> Self {
        Self { data: Array1::zeros(n), updates: 0 }
    }

    pub fn get_data(&self) -> Array1<f64> {
        self.data.clone()
    }

    pub fn update(&mut self, x: Array1<f64>) {
        self.data = (&self.data + &x) / 2.0;
        self.updates += 1;
    }

    pub fn count(&self) -> u64 {
        self.updates
    }
}

/// Sends the column means of (block - parameters), and returns how long the fetch took, in microseconds.
#[callsheet::task(version = "1")]
pub fn train(block: ArrayView2<f64>, server: Handle<ParameterServer>) -> Result<f64> {
    let asked = Instant::now();
    let parameters = server.get_data().wait()?;
    let fetch = asked.elapsed();
    server.update(column_means(block) - parameters);
    Ok(fetch.as_secs_f64() * 1e6)
}
