//! This process's own pages, on either side of a fork.

/// A larger region, such as the index of a huge work directory, is mostly not written by any one request.
const MAX_REGION_BYTES: usize = 2 << 20;

/// After a fork, the first write to each page faults and copies it. This triggers all those faults now.
pub fn unshare_pages() {
    let region = |line: &str| {
        let (start, end) = line.split_once(" rw-p ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for region in maps.lines().filter_map(region).filter(|region| region.len() <= MAX_REGION_BYTES) {
        // SAFETY: this advice changes no byte, and the kernel refuses a range that is not mapped.
        unsafe { libc::madvise(region.start as *mut _, region.len(), libc::MADV_POPULATE_WRITE) };
    }
}

/// Unmaps what the allocator holds in reserve, so that a fork need not copy it, nor an `execve` free it.
pub fn drop_free_pages() {
    // SAFETY: `malloc_trim` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
