//! Rust tasks and an actor for Python to call. `examples/rust_kernels.py` does.

use callsheet::ndarray::{Array, ArrayD, NdFloat};
use callsheet::prelude::*;
use serde::{Deserialize, Serialize};

#[callsheet::task(types(f32, f64))]
fn scale<T: NdFloat>(values: ArrayD<T>, factor: T) -> ArrayD<T> {
    values * factor
}

#[callsheet::task]
fn gram(rows: ArrayView2<f64>) -> Array2<f64> {
    rows.t().dot(&rows)
}

#[derive(Clone, Serialize, Deserialize)]
struct Sum {
    terms: u64,
    total: Array2<f64>,
}

#[callsheet::actor]
impl Sum {
    fn new(width: usize) -> Self {
        Self { terms: 0, total: Array::zeros((width, width)) }
    }

    fn add(&mut self, term: ArrayView2<f64>) -> Result<(), String> {
        if term.dim() != self.total.dim() {
            return Err(format!("expected a shape of {:?}, not {:?}", self.total.dim(), term.dim()));
        }
        self.total += &term;
        self.terms += 1;
        Ok(())
    }

    fn replace(&mut self, state: Self) {
        *self = state;
    }

    fn state(&self) -> Self {
        self.clone()
    }
}

#[callsheet::main]
fn main() {
    println!("Run `python examples/rust_kernels.py PATH`, with the path of this program.");
}
