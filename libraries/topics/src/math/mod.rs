//! The arithmetic that both trainers and the scorer share.

pub mod lanes;
pub mod mixture;
pub mod random;
pub mod rows;

/// The kernels take a smaller prior as this one, which keeps their products within `f32`'s normal range.
pub const PRIOR_MIN: f32 = 1e-12;
