//! The system calls that a tool may make with any arguments. `mod.rs` has those with conditions.
//!
//! All others fail with ENOSYS, so that libraries fall back. Among them: clone3 and openat2, whose
//! arguments a filter cannot read; io_uring, bpf, ptrace, keyctl, userfaultfd, memfd_create,
//! setxattr, and everything about mounts and namespaces.

use libc::*;

#[rustfmt::skip]
pub const COMMON_SYSCALLS: &[c_long] = &[
    // Descriptors
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_pipe2,
    SYS_copy_file_range, SYS_splice, SYS_tee, SYS_readahead,
    // Files, within what the mount view and Landlock allow
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
    SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask, SYS_truncate, SYS_ftruncate, SYS_fsync,
    SYS_fdatasync, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_utimensat, SYS_fchown, SYS_fchownat,
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync, SYS_membarrier,
    SYS_mlock, SYS_munlock,
    // Processes and threads, within the PID namespace
    SYS_execve, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex, SYS_set_tid_address, SYS_set_robust_list,
    SYS_rseq, SYS_prctl, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_getpriority, SYS_getrusage, SYS_getcpu, SYS_times, SYS_pidfd_open,
    // Identity. Only one account is mapped and no capability can be gained, so setting is harmless; ping does it
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_capget, SYS_capset,
    // Signals
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_sigaltstack, SYS_signalfd4, SYS_kill, SYS_tkill, SYS_tgkill, SYS_restart_syscall,
    // Time and waiting
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getitimer,
    SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_ppoll, SYS_pselect6, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    // Sockets, once a condition has allowed their creation
    SYS_connect, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_getsockname, SYS_getpeername, SYS_sendto,
    SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_shutdown, SYS_getsockopt,
    // The host
    SYS_uname, SYS_sysinfo, SYS_getrandom,
];

/// Older forms of the calls above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub const ARCHITECTURE_SYSCALLS: &[c_long] = &[
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_unlink, SYS_rmdir, SYS_rename, SYS_renameat,
    SYS_link, SYS_symlink, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_dup2, SYS_pipe, SYS_sendfile, SYS_fadvise64, SYS_inotify_init,
    SYS_fork, SYS_vfork, SYS_arch_prctl, SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_pause, SYS_alarm, SYS_time,
    SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd,
];

/// renameat, sendfile, getrlimit, setrlimit and fadvise64, which the libc crate does not name here.
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE_SYSCALLS: &[c_long] = &[38, 71, 163, 164, 223];

/// All that init and the cleanup process may do once they are set up.
#[rustfmt::skip]
pub const HELPER_SYSCALLS: &[c_long] = &[
    SYS_openat, SYS_read, SYS_pread64, SYS_lseek, SYS_close, SYS_fcntl, SYS_getdents64, SYS_fstat, SYS_newfstatat, SYS_statx,
    SYS_fstatfs, SYS_flock, SYS_recvmsg, SYS_recvfrom, SYS_sendmsg, SYS_sendto, SYS_ppoll, SYS_signalfd4, SYS_wait4, SYS_kill,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_restart_syscall, SYS_getrandom, SYS_exit_group,
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_futex,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
];

/// What init may do besides, if it answers some of the tool's calls.
#[rustfmt::skip]
pub const MONITOR_SYSCALLS: &[c_long] = &[
    SYS_ioctl, SYS_process_vm_readv, SYS_readlinkat, SYS_memfd_create, SYS_write, SYS_fchmod, SYS_utimensat,
    SYS_faccessat, SYS_faccessat2,
    SYS_pidfd_open, SYS_pidfd_getfd, SYS_bind, SYS_symlinkat, SYS_unlinkat,
    #[cfg(target_arch = "x86_64")]
    SYS_readlink,
    #[cfg(target_arch = "x86_64")]
    SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    SYS_unlink,
];

/// Calls that set a file's mode, as (call, index of the mode, index of the flags that say whether it is used).
pub const MODE_SETTING_SYSCALLS: &[(c_long, u8, Option<u8>)] = &[
    (SYS_openat, 3, Some(2)),
    (SYS_mkdirat, 2, None),
    (SYS_fchmod, 1, None),
    (SYS_fchmodat, 2, None),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 2, Some(1)),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (SYS_mkdir, 1, None),
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1, None),
];
