//! The system calls that a worker may make once it is confined. None of them opens a socket, starts
//! a process or signals one.

/// A BPF instruction's code, its two jumps and its operand. It is a tuple because `worker.py` reads
/// it as a JSON list.
pub type BpfInstruction = (u16, u8, u8, u32);

#[derive(Debug, thiserror::Error)]
pub enum SeccompError {
    #[cfg(target_os = "linux")]
    #[error("there is no seccomp filter for this machine ({0})")]
    Compile(seccompiler::BackendError),
    #[cfg(not(target_os = "linux"))]
    #[error("only Linux has Landlock and seccomp")]
    NotLinux,
}

#[cfg(target_os = "linux")]
pub fn filter() -> Result<Vec<BpfInstruction>, SeccompError> {
    let program = linux::compile().map_err(SeccompError::Compile)?;
    Ok(program
        .iter()
        .map(|step| (step.code, step.jt, step.jf, step.k))
        .collect())
}

#[cfg(not(target_os = "linux"))]
pub fn filter() -> Result<Vec<BpfInstruction>, SeccompError> {
    Err(SeccompError::NotLinux)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;

    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
        SeccompFilter, SeccompRule,
    };

    /// The calls that are allowed with any arguments.
    const ALLOWED: &[libc::c_long] = &[
        // Memory.
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_mremap,
        libc::SYS_mprotect,
        libc::SYS_madvise,
        // Files and pipes that are open.
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_lseek,
        libc::SYS_close,
        // Finding modules.
        libc::SYS_statx,
        libc::SYS_fstat,
        libc::SYS_newfstatat,
        libc::SYS_getdents64,
        libc::SYS_getcwd,
        libc::SYS_readlinkat,
        // Handling its own signals and timers.
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigprocmask,
        libc::SYS_rt_sigreturn,
        libc::SYS_sigaltstack,
        libc::SYS_setitimer,
        // The process itself.
        libc::SYS_getpid,
        libc::SYS_gettid,
        libc::SYS_getrusage,
        libc::SYS_futex,
        libc::SYS_exit,
        libc::SYS_exit_group,
        // Randomness, the time and the number of CPUs.
        libc::SYS_getrandom,
        libc::SYS_clock_gettime,
        libc::SYS_sched_getaffinity,
        // Older forms of the calls above, which newer architectures do not have.
        #[cfg(target_arch = "x86_64")]
        libc::SYS_readlink,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_stat,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lstat,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_alarm,
    ];

    /// The position of `flags` among the arguments of `openat`.
    const OPENAT_FLAGS: u8 = 2;

    pub fn compile() -> Result<BpfProgram, BackendError> {
        let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
        // Landlock decides which files may be opened. This rule makes every open read-only, because
        // Landlock before its third version does not stop O_TRUNC.
        let write_flags = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
        let read_only = SeccompCondition::new(
            OPENAT_FLAGS,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(write_flags.unsigned_abs().into()),
            0,
        )?;
        rules.insert(libc::SYS_openat, vec![SeccompRule::new(vec![read_only])?]);
        let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, refusal, SeccompAction::Allow, architecture)?.try_into()
    }
}
