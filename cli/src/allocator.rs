//! Makes glibc give a controller's memory back.

/// By default each thread keeps all that it has ever needed, up to whole snapshots. In a large fleet that nearly
/// doubles what a controller holds.
pub fn keep_little() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 1 << 20)] {
        #[allow(unsafe_code, reason = "there is no safe wrapper")]
        // SAFETY: it takes two numbers, and no other thread has been started.
        unsafe {
            libc::mallopt(setting, value)
        };
    }
}
