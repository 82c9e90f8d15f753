//! Block arrays for callsheet: two-dimensional `f32` and `f64` arrays whose blocks live on the workers.
//!
//! Start from [`CreateArrays`], which adds methods to the client, and go on with [`BlockArray`].
//!
//! ```no_run
//! # use callsheet_client::{Client, Result};
//! # use callsheet_arrays::CreateArrays;
//! # use ndarray::Axis;
//! # fn run(client: &Client) -> Result<()> {
//! let x = client.random((100_000, 100), (10_000, 100));
//! let centred = &x - x.mean_axis(Axis(0));
//! println!("{}", centred.max().wait()?);
//! # Ok(()) }
//! ```

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod array;
mod element;
mod graph;
mod grid;
mod kernels;
mod tasks;

pub use array::{BlockArray, BlockResults, CreateArrays};
pub use element::Element;
pub use kernels::column_means;

/// What `callsheet::prelude` takes from this crate.
pub mod prelude {
    pub use crate::{BlockArray, CreateArrays, column_means};
}

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
