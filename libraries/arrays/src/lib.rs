//! Block arrays for callsheet.

/// What `callsheet::prelude` takes from this crate.
pub mod prelude {}
