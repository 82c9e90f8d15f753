//! Every call that only Linux has, and every read of `/proc`. The other crates keep to POSIX, so a port changes this one.
//!
//! This crate is an implementation detail: depend on `callsheet`.

pub mod cgroups;
pub mod files;
pub mod heap;
pub mod objects;
pub mod poll;
pub mod process;
pub mod shared_memory;
pub mod shared_word;
pub mod signals;
pub mod socket;
pub mod stacks;
pub mod usage;

/// This machine's name, or an empty text.
pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// The minor version of glibc 2, if this program runs on it.
pub fn glibc_minor() -> Option<u32> {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: it returns a static string that ends in a zero.
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
        version.to_str().ok()?.split('.').nth(1)?.parse().ok()
    }
    #[cfg(not(target_env = "gnu"))]
    None
}
