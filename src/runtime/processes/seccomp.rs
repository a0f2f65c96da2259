//! The system calls that a worker may make once it is confined. None of them opens a socket, starts
//! a process or signals another.

/// A BPF instruction's code, its two jumps and its operand. It is a tuple because a worker reads it
/// as a JSON list.
pub type BpfInstruction = (u16, u8, u8, u32);

/// What a worker is written in, which decides the calls that it needs.
#[derive(Clone, Copy)]
pub enum Profile {
    /// May open files for reading. The worker limits which ones, with Landlock.
    Python,
    /// May start threads and signal them, and may open no file.
    Go { process_id: u32 },
}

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
pub fn filter(profile: Profile) -> Result<Vec<BpfInstruction>, SeccompError> {
    let program = linux::compile(profile).map_err(SeccompError::Compile)?;
    Ok(program
        .iter()
        .map(|step| (step.code, step.jt, step.jf, step.k))
        .collect())
}

#[cfg(not(target_os = "linux"))]
pub fn filter(_: Profile) -> Result<Vec<BpfInstruction>, SeccompError> {
    Err(SeccompError::NotLinux)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;

    use seccompiler::SeccompCmpOp::{self, MaskedEq};
    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::Profile;

    /// The calls in these three lists are allowed with any arguments.
    const FOR_ALL: &[libc::c_long] = &[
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
    ];

    const FOR_PYTHON: &[libc::c_long] = &[
        // Finding modules.
        libc::SYS_statx,
        libc::SYS_fstat,
        libc::SYS_newfstatat,
        libc::SYS_getdents64,
        libc::SYS_getcwd,
        libc::SYS_readlinkat,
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

    /// How Go's scheduler waits.
    const FOR_GO: &[libc::c_long] = &[
        libc::SYS_nanosleep,
        libc::SYS_restart_syscall,
        libc::SYS_sched_yield,
        libc::SYS_epoll_create1,
        libc::SYS_epoll_ctl,
        libc::SYS_epoll_pwait,
        libc::SYS_eventfd2,
    ];

    // The positions of arguments.
    const OPENAT_FLAGS: u8 = 2;
    const CLONE_FLAGS: u8 = 0;
    const TGKILL_PROCESS: u8 = 0;

    /// A call without rules is allowed with any arguments.
    type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

    pub fn compile(profile: Profile) -> Result<BpfProgram, BackendError> {
        let rules = match profile {
            Profile::Python => python_rules()?,
            Profile::Go { process_id } => go_rules(process_id)?,
        };
        let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, refusal, SeccompAction::Allow, architecture)?.try_into()
    }

    fn python_rules() -> Result<Rules, BackendError> {
        let mut rules = allowing(FOR_PYTHON);
        // Landlock decides which files may be opened. This rule makes every open read-only, because
        // Landlock before its third version does not stop O_TRUNC.
        let write_flags = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
        let read_only = only_if(OPENAT_FLAGS, MaskedEq(write_flags.unsigned_abs().into()), 0)?;
        rules.insert(libc::SYS_openat, read_only);
        Ok(rules)
    }

    fn go_rules(process_id: u32) -> Result<Rules, BackendError> {
        let mut rules = allowing(FOR_GO);
        let thread = libc::CLONE_THREAD.unsigned_abs().into();
        let starts_thread = only_if(CLONE_FLAGS, MaskedEq(thread), thread)?;
        rules.insert(libc::SYS_clone, starts_thread);
        let signals_itself = only_if(TGKILL_PROCESS, SeccompCmpOp::Eq, process_id.into())?;
        rules.insert(libc::SYS_tgkill, signals_itself);
        Ok(rules)
    }

    fn allowing(further_calls: &[libc::c_long]) -> Rules {
        let calls = FOR_ALL.iter().chain(further_calls);
        calls.map(|call| (*call, Vec::new())).collect()
    }

    fn only_if(
        argument: u8,
        comparison: SeccompCmpOp,
        value: u64,
    ) -> Result<Vec<SeccompRule>, BackendError> {
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value);
        Ok(vec![SeccompRule::new(vec![condition?])?])
    }
}
