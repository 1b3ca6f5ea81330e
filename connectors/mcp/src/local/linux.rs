//! The sandbox on Linux: Landlock for files, sockets and signals, and seccomp for what that does not cover.

use super::sandbox::{Grant, Sandbox};
use landlock::{
    ABI, Access, AccessFs, BitFlags, LandlockStatus, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

const KNOWN: ABI = ABI::V9;

/// Both restrict only the thread that asks, and what it starts. So the warden stays free, and out of the server's reach.
pub fn spawn(program: &Path, prepare: impl Fn(&mut Command), sandbox: Option<&Sandbox>) -> io::Result<Child> {
    // A process that leaves its parent is then still the warden's to end.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut command = Command::new(program);
    prepare(&mut command);
    let Some(sandbox) = sandbox else { return command.spawn() };
    apart(|| {
        let abi = available(restrict_files(&sandbox.grants).map_err(io::Error::other)?)?;
        restrict_calls(sandbox.network, abi >= ABI::V9).map_err(io::Error::other)?;
        // Root's would let it read other processes' memory.
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        command.spawn()
    })
}

pub fn describe() -> Result<String, String> {
    static ABI_HERE: LazyLock<Result<ABI, String>> = LazyLock::new(|| {
        apart(|| available(restrict_files(&[]).map_err(io::Error::other)?)).map_err(|cause| cause.to_string())
    });
    let abi = ABI_HERE.clone()?;
    let gaps = [(ABI::V3, "truncating any file"), (ABI::V6, "signalling your other processes")];
    let gaps = gaps.iter().filter(|(since, _)| abi < *since).map(|(_, gap)| format!(" or {gap}"));
    let sockets =
        if abi < ABI::V9 { "it can use no Unix socket" } else { "it can use Unix sockets only where it writes" };
    Ok(format!(
        "Landlock {abi} and seccomp; {sockets}; nothing stops it from changing a file's mode or times{}",
        String::from_iter(gaps)
    ))
}

fn apart<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .map_err(|_| io::Error::other("the sandbox could not be set up"))?
}

fn available(status: LandlockStatus) -> io::Result<ABI> {
    match status {
        LandlockStatus::Available { effective_abi, .. } => Ok(effective_abi),
        _ => Err(io::Error::other("this kernel has no Landlock; to run it with no sandbox, set mcp.sandbox = false")),
    }
}

fn restrict_files(grants: &[Grant]) -> Result<LandlockStatus, RulesetError> {
    let mut rules = Vec::new();
    for Grant { path, may_write, except } in grants {
        let access = if *may_write { AccessFs::from_all(KNOWN) } else { AccessFs::from_read(KNOWN) };
        open(path, access & !(AccessFs::MakeChar | AccessFs::MakeBlock), except, &mut rules);
    }
    let ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(KNOWN))?.scope(Scope::from_all(KNOWN))?.create()?;
    Ok(ruleset.add_rules(rules.into_iter().map(Ok::<_, RulesetError>))?.restrict_self()?.landlock)
}

/// Landlock has no exceptions, and the right to list a directory reaches all below it. So one with something closed in it
/// gets no right at all, and the rest of what it holds is opened one by one. A link is not, since it may lead anywhere.
fn open(path: &Path, access: BitFlags<AccessFs>, except: &[PathBuf], rules: &mut Vec<PathBeneath<PathFd>>) {
    if path.is_symlink() || except.iter().any(|closed| closed == path) {
        return;
    }
    if except.iter().any(|closed| closed.starts_with(path)) {
        path.read_dir().into_iter().flatten().flatten().for_each(|entry| open(&entry.path(), access, except, rules));
    } else {
        let allowed = if path.is_dir() { access } else { access & AccessFs::from_file(KNOWN) };
        rules.extend(PathFd::new(path).map(|found| PathBeneath::new(found, allowed)));
    }
}

fn restrict_calls(network: bool, unix_sockets: bool) -> Result<(), seccompiler::Error> {
    /// On x86-64 each call has a second number.
    const X32: i64 = 0x4000_0000;
    use libc::{SYS_add_key, SYS_bpf, SYS_io_uring_setup, SYS_keyctl, SYS_ptrace, SYS_request_key, SYS_socket};
    let family = |compare| {
        SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, compare, libc::AF_UNIX as u64)?])
    };
    let closed = [(!unix_sockets).then_some(SeccompCmpOp::Eq), (!network).then_some(SeccompCmpOp::Ne)];
    let sockets = closed.into_iter().flatten().map(family).collect::<Result<Vec<_>, _>>()?;
    // io_uring would make sockets unseen, and the kernel's keyring holds the user's keys.
    let never = [SYS_add_key, SYS_bpf, SYS_io_uring_setup, SYS_keyctl, SYS_ptrace, SYS_request_key]
        .map(|call| (call, Vec::new()));
    let rules = never.into_iter().chain((!sockets.is_empty()).then_some((SYS_socket, sockets)));
    let rules = rules.flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EACCES as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::UdpSocket;
    use std::os::unix::net::UnixDatagram;

    #[test]
    fn seccomp_closes_each_family_of_sockets_by_itself() {
        for (network, unix) in [(true, true), (true, false), (false, true), (false, false)] {
            let open = apart(|| {
                restrict_calls(network, unix).unwrap();
                Ok((UdpSocket::bind("127.0.0.1:0").is_ok(), UnixDatagram::unbound().is_ok()))
            });
            assert_eq!(open.unwrap(), (network, unix));
        }
    }
}
