//! The system calls that a worker may make once it is confined. None of them opens a socket, starts a process or
//! signals one.

/// A BPF instruction's code, its two jumps and its operand.
pub type Instruction = (u16, u8, u8, u32);

#[cfg(target_os = "linux")]
pub fn filter() -> Result<Vec<Instruction>, String> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    let memory = [
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_mremap,
        libc::SYS_mprotect,
        libc::SYS_madvise,
    ];
    let streams = [
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_lseek,
        libc::SYS_close,
    ];
    let modules = [
        libc::SYS_statx,
        libc::SYS_fstat,
        libc::SYS_newfstatat,
        libc::SYS_getdents64,
        libc::SYS_getcwd,
        libc::SYS_readlinkat,
    ];
    let signals = [
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigprocmask,
        libc::SYS_rt_sigreturn,
        libc::SYS_sigaltstack,
        libc::SYS_setitimer,
    ];
    let itself = [
        libc::SYS_getpid,
        libc::SYS_gettid,
        libc::SYS_getrusage,
        libc::SYS_futex,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];
    let world = [
        libc::SYS_getrandom,
        libc::SYS_clock_gettime,
        libc::SYS_sched_getaffinity,
    ];
    #[cfg(target_arch = "x86_64")]
    let older = [
        libc::SYS_readlink,
        libc::SYS_stat,
        libc::SYS_lstat,
        libc::SYS_alarm,
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let older = [];

    let compile = || -> Result<BpfProgram, seccompiler::BackendError> {
        let calls = [
            &memory[..],
            &streams,
            &modules,
            &signals,
            &itself,
            &world,
            &older,
        ]
        .concat();
        let mut rules: std::collections::BTreeMap<_, _> =
            calls.into_iter().map(|call| (call, Vec::new())).collect();
        // Landlock says which files. Before its third version it did not stop O_TRUNC.
        let writes = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC).unsigned_abs();
        let reads_only = SeccompCondition::new(
            2,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(writes.into()),
            0,
        )?;
        rules.insert(libc::SYS_openat, vec![SeccompRule::new(vec![reads_only])?]);
        let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
        SeccompFilter::new(
            rules,
            refusal,
            SeccompAction::Allow,
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()
    };
    let program = compile()
        .map_err(|error| format!("there is no seccomp filter for this machine ({error})"))?;
    Ok(program
        .iter()
        .map(|it| (it.code, it.jt, it.jf, it.k))
        .collect())
}

#[cfg(not(target_os = "linux"))]
pub fn filter() -> Result<Vec<Instruction>, String> {
    Err("only Linux has Landlock and seccomp".into())
}
