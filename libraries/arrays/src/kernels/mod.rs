//! What tasks do to blocks. Nothing here knows of the cluster, and every block returned is in row order.

pub mod arithmetic;
pub mod layout;
pub mod random;
pub mod reduce;

pub use reduce::column_means;

/// Runs `kernel` compiled for AVX2 if this processor has it. That takes `#[inline(always)]` on the closure and on
/// what it calls. The compiler never reorders floating-point operations, so both versions give the same bits.
#[inline(always)]
fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has AVX2, as just checked.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}
