//! The numerical inner loops of callsheet's libraries. Not a public interface.
//!
//! Nothing here is generic or knows of the cluster, so faer is compiled once, and with optimisation in every profile.
//! Vector instructions are chosen at run time. Shapes that do not fit are the caller's bug, and panic.

mod algebra;
mod clusters;
mod householder;
mod log_loss;
mod moments;
mod pairwise;
mod panel;
mod products;
mod ranking;
mod refinement;
mod rows;
mod scatter;
mod sparse_products;
#[cfg(test)]
mod tests;
mod thin_qr;
mod triangular;
mod wide;

pub use algebra::{Decomposition, affine, multiply, svd};
pub use clusters::{Assignment, GroupSums, assign, nearest, sum_groups};
pub use log_loss::{Curvature, log_loss, score_to_gradient, softmax};
pub use moments::{ColumnMoments, column_moments};
pub use pairwise::Pairwise;
pub use refinement::Residuals;
pub use rows::{Csr, Row, Rows};
pub use scatter::{Form, Scatter};
pub use thin_qr::ThinQr;
pub use triangular::{
    Independent, cholesky, independent_columns, invert_upper, norm, solve_cholesky, solve_upper, triangle_of,
};
pub use wide::Wide;

/// Compiles `work`, which must be `#[inline(always)]`, for each instruction set, and runs the best that is there.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Starts bringing a cache line from memory, so that the wait overlaps arithmetic. The address need not be valid.
#[inline(always)]
fn prefetch(address: *const f64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, which reads nothing and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
