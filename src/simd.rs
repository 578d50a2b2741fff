//! Chooses vector instructions at run time, since one binary serves nodes with unlike CPUs.

/// Runs `kernel`, compiled for AVX2 if the CPU has that. Only code that is inlined into it gains,
/// so mark the closure `#[inline(always)]`. Results are the same either way.
#[inline(always)]
#[allow(unsafe_code, reason = "a call that needs a CPU feature")]
pub(crate) fn run_vectorized<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn run_with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { run_with_avx2(kernel) };
    }
    kernel()
}
