//! Orders the CPU's accesses to memory as a device sees them.
//!
//! On x86-64, devices see memory as other cores do. On AArch64 a plain fence covers only the other
//! cores, and a device needs a barrier for the outer shareable domain, as Linux's `dma_mb` is.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("barriers for DMA are written only for x86-64 and AArch64");

macro_rules! barrier {
    ($ordering:ident, $aarch64:literal) => {{
        #[cfg(target_arch = "x86_64")]
        std::sync::atomic::fence(std::sync::atomic::Ordering::$ordering);
        #[cfg(target_arch = "aarch64")]
        #[allow(unsafe_code)]
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            std::arch::asm!($aarch64, options(nostack, preserves_flags))
        };
    }};
}

/// Comes before the write that hands descriptors or buffers to the device.
#[inline]
pub(crate) fn release() {
    barrier!(Release, "dmb osh")
}

/// Comes after the read that shows the device to be done with them.
#[inline]
pub(crate) fn acquire() {
    barrier!(Acquire, "dmb oshld")
}

/// Also keeps a later read from passing an earlier write.
#[inline]
pub(crate) fn full() {
    barrier!(SeqCst, "dmb osh")
}
