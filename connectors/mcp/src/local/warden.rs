//! A process of the daemon's own program that stands over one local server. The server has the warden's stdin and stdout,
//! so nothing is relayed. When that stdin closes, as it does however the daemon ends, the warden ends the whole tree.

use super::enforce;
use super::sandbox::Sandbox;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, kill_process_group, wait};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The daemon's subcommand that runs one.
pub const COMMAND: &str = "contain";
/// Starts its own last line on stderr, which says why the server ended.
pub const SAYS: &str = "gaterookd: ";
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub directory: PathBuf,
    pub sandbox: Option<Sandbox>,
    pub max_memory_mib: u32,
}

/// Starts a warden, which then waits for its [`Orders`] as a line of JSON on stdin.
pub fn command() -> io::Result<tokio::process::Command> {
    // This path still works when an upgrade has replaced the file.
    let daemon = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(daemon);
    command.arg0("gaterookd").arg(COMMAND).env_clear().stdin(Stdio::piped());
    Ok(command)
}

pub fn run() {
    let why = stand_over().unwrap_or_else(|cause| format!("it cannot be started ({cause})"));
    // The daemon may be gone.
    let _ = writeln!(io::stderr(), "\n{SAYS}{why}");
}

fn stand_over() -> io::Result<String> {
    let (daemon, is_told) = (getppid(), Arc::<AtomicBool>::default());
    // Away from the operator's terminal, into which it could otherwise type.
    rustix::process::setsid()?;
    [SIGTERM, SIGINT, SIGHUP]
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, is_told.clone()).map(drop))?;
    let (orders, mut system) = (read_orders()?, System::new().map_err(|cause| io::Error::other(cause.to_string()))?);
    // What it writes in a granted folder is the user's, and not private to the daemon.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let prepare = |command: &mut Command| {
        _ = command
            .args(&orders.arguments)
            .env_clear()
            .envs(&orders.environment)
            .current_dir(&orders.directory)
            .process_group(0)
    };
    let server = Pid::from_child(&enforce::spawn(&orders.program, prepare, orders.sandbox.as_ref())?);

    let stdin = io::stdin();
    let is_released = || {
        is_told.load(Relaxed)
            || getppid() != daemon
            || poll(&mut [PollFd::new(&stdin, PollFlags::HUP)], Some(&TICK)).is_ok_and(|ready| ready > 0)
    };
    let mut ticks = 0_u64..;
    let why = loop {
        if let Some(why) = reap(server) {
            break why;
        } else if is_released() {
            // It has seen the end of its input too, and may be saving its state.
            let ended = (0..10).find_map(|_| reap(server).or_else(|| rest(50)));
            break ended.unwrap_or("it was told to stop".into());
        } else if ticks.next().is_some_and(|tick| tick % 5 == 0)
            && descendants(&mut system).values().sum::<u64>() >> 20 > orders.max_memory_mib.into()
        {
            break format!("it took over {} MiB of memory", orders.max_memory_mib);
        }
    };
    let _ = kill_process_group(server, Signal::KILL);
    // One may start another while it is being ended.
    for _ in 0..200 {
        let left = descendants(&mut system);
        left.keys().for_each(|pid| _ = Pid::from_raw(pid.as_u32() as i32).map(|pid| kill_process(pid, Signal::KILL)));
        if left.is_empty() {
            break;
        }
        rest(5);
        reap(server);
    }
    Ok(why)
}

fn rest(millis: u64) -> Option<String> {
    std::thread::sleep(Duration::from_millis(millis));
    None
}

/// A byte at a time, as what follows the line is the server's.
fn read_orders() -> io::Result<Orders> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while rustix::io::read(io::stdin(), &mut byte)? == 1 && byte != *b"\n" {
        line.extend(byte);
    }
    Ok(serde_json::from_slice(&line)?)
}

/// Collects every child that has ended, adopted ones too. Says how the server itself did, if it has.
fn reap(server: Pid) -> Option<String> {
    let ended =
        std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten()).filter(|(pid, _)| *pid == server).last()?.1;
    Some(ended.exit_status().map_or_else(
        || format!("it got signal {}", ended.terminating_signal().unwrap_or(0)),
        |status| format!("its exit status is {status}"),
    ))
}

/// With the bytes of memory that each holds.
fn descendants(system: &mut System) -> BTreeMap<sysinfo::Pid, u64> {
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().without_tasks().with_memory(),
    );
    let (own, parent) =
        (sysinfo::Pid::from_u32(std::process::id()), |pid: &sysinfo::Pid| system.process(*pid)?.parent());
    let is_below = |pid| std::iter::successors(parent(pid), parent).take(1000).any(|ancestor| ancestor == own);
    system.processes().iter().filter(|(pid, _)| is_below(*pid)).map(|(pid, process)| (*pid, process.memory())).collect()
}
