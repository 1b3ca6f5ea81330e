//! Keeps the daemon running: under systemd or launchd, or with neither as a process in the background.

mod manager;
mod system;

pub use manager::run;

use crate::commands::daemon;
use crate::context::Context;
use crate::{Done, failed, gaterookd, terminal};
use gaterook_api::routes::{Status, Unlock};
use gaterook_api::{Failure, FailureKind, SYSTEM_HOME, StatusView};
use manager::Manager;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Service {
    /// The system service, which runs as its own user. It needs root and systemd 250
    #[arg(long, global = true)]
    system: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start the daemon now and at each login, with systemd or launchd
    Install {
        #[command(flatten)]
        address: Address,
        /// With --system: a user who may use it, besides the one who ran sudo
        #[arg(long, value_name = "USER")]
        member: Vec<String>,
        /// Print the unit, and change nothing
        #[arg(long)]
        print: bool,
    },
    /// Start the daemon and unlock it. With no service installed, it runs in the background
    Start(Address),
    /// Stop the daemon. A running change has 30 seconds to finish
    Stop,
    /// Show whether a service is installed, and whether the daemon runs
    Status,
    /// Show the daemon's log
    Logs {
        /// Go on printing lines as they are written
        #[arg(long, short)]
        follow: bool,
        /// How many of the latest
        #[arg(long, short = 'n', default_value_t = 50)]
        lines: u32,
    },
    /// Stop and remove the service. The home stays
    Uninstall,
}

#[derive(clap::Args)]
struct Address {
    /// The loopback address for MCP over HTTP [default: 127.0.0.1:7465]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

impl Service {
    pub fn run(self, context: &Context) -> Done {
        let manager = Manager::choose(self.system || context.home.is_shared())?;
        let installed = Some(manager).filter(|manager| manager.serves(&context.home));
        match self.command {
            Command::Install { address, member, print } => install(context, manager, address.listen, &member, print),
            Command::Start(_) | Command::Stop | Command::Uninstall
                if manager == Manager::System && installed.is_none() =>
            {
                Err(FailureKind::NotFound.because("no system service is installed"))
            }
            Command::Start(_) if manager == Manager::System => manager.start().and_then(|()| context.done("Started.")),
            Command::Start(address) => context.print(&start(context, address.listen)?, daemon::describe),
            Command::Stop if manager == Manager::System => {
                manager.systemctl(&["stop", "gaterook.service"]).and_then(|()| context.done("Stopped."))
            }
            Command::Stop => context.done(if stop(context)? { "Stopped." } else { "The daemon was not running." }),
            Command::Status => {
                let (file, status) = (installed.map(Manager::file).transpose()?, context.call(&Status {}));
                context.print(&json!({"installed": file, "daemon": status.as_ref().ok()}), |_| {
                    let service = file.map_or("No service is installed for this home.".into(), |it| {
                        format!("The service is {}.", it.display())
                    });
                    status.iter().map(daemon::describe).fold(service, |one, other| format!("{one}\n{other}"))
                })?;
                if status?.locked { Err(Failure::locked()) } else { Ok(()) }
            }
            Command::Logs { follow, lines } => logs(context, installed, follow, lines),
            Command::Uninstall => uninstall(
                context,
                installed.ok_or_else(|| FailureKind::NotFound.because("no service is installed for this home"))?,
            ),
        }
    }
}

fn install(context: &Context, manager: Manager, listen: Option<SocketAddr>, members: &[String], print: bool) -> Done {
    if listen.is_some_and(|address| !address.ip().is_loopback()) || (manager != Manager::System && !members.is_empty())
    {
        return Err(FailureKind::Usage.because("--listen takes a loopback address, and --member goes with --system"));
    }
    let (program, file) = (gaterookd::program()?, manager.file()?);
    let text = manager.render(&program, &context.home, listen)?;
    if print {
        return context.print(&json!({"file": file, "text": text}), |_| text.trim_end().into());
    } else if manager == Manager::System {
        system::must_be_root()?;
    } else if !context.home.is_initialised() {
        context.call(&Status {})?;
    }
    manager.must_answer()?;
    if fs::read_to_string(&file).is_ok_and(|present| present != text) {
        context.confirm(&format!("Replace {}, which is for another home or other options?", file.display()))?;
    }
    if manager == Manager::System {
        system::prepare(context, &program, members)?;
    }
    let write = fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(&file, text));
    write
        .and_then(|()| fs::set_permissions(&file, PermissionsExt::from_mode(0o644)))
        .map_err(failed(format_args!("write {}", file.display())))?;
    let was_running = manager != Manager::System && stop(context)?;
    if let Err(failure) = manager.enable() {
        if manager == Manager::System {
            return Err(failure.kind.because(format!("{failure}\nSee `gaterook service logs --system`.")));
        }
        let _ = (manager.disable(), fs::remove_file(&file), manager.must_answer());
        terminal::warn(was_running.then(|| start(context, listen).err()).flatten());
        return Err(failure.kind.because(format!("{failure}\nThe service is removed again.")));
    } else if manager != Manager::System {
        open(context)?;
    }
    let done = format!("Installed {}. The daemon is running.", file.display());
    // The new home's recovery code may have been the result.
    if terminal::has_printed() {
        terminal::remark(done);
        return Ok(());
    }
    context.done(done)
}

fn uninstall(context: &Context, manager: Manager) -> Done {
    let (file, mut home) = (manager.file()?, context.home.path());
    if manager == Manager::System {
        system::must_be_root()?;
        home = SYSTEM_HOME.as_ref();
    }
    context.confirm("Stop the daemon, and remove its service?")?;
    terminal::warn(manager.disable().err());
    fs::remove_file(&file).map_err(failed(format_args!("remove {}", file.display())))?;
    if manager == Manager::System {
        system::forget_passphrase()?;
    }
    terminal::warn(manager.must_answer().err());
    context.done(format_args!("Removed {}. The state stays in {}.", file.display(), home.display()))
}

pub fn unit_file() -> Option<std::path::PathBuf> {
    Manager::choose(false).and_then(Manager::file).ok()
}

/// Sees to it that this user's daemon runs.
pub fn start(context: &Context, listen: Option<SocketAddr>) -> Result<StatusView, Failure> {
    let (manager, home) = (Manager::choose(false)?, &context.home);
    match context.call(&Status {}) {
        Ok(status) if listen.is_some_and(|it| it.port() > 0 && !status.mcp_url.contains(&it.to_string())) => {
            return Err(
                FailureKind::Conflict.because(format!("the daemon already serves {}; stop it first", status.mcp_url))
            );
        }
        Ok(_) => {}
        Err(_) if listen.is_some() && manager.serves(home) => {
            return Err(
                FailureKind::Usage.because("a service is installed, so give --listen to `gaterook service install`")
            );
        }
        Err(failure) if !home.is_initialised() => return Err(failure),
        Err(_) if manager.serves(home) => manager.start()?,
        Err(_) => {
            let log = File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(home.log())
                .map_err(failed("open the log"))?;
            let listen = listen.iter().flat_map(|address| ["--listen".into(), address.to_string()]);
            let mut daemon = gaterookd::spawn(home, None, |daemon| {
                daemon.arg("--detach").args(listen).current_dir("/").stdout(Stdio::null()).stderr(log)
            })?;
            gaterookd::await_answer(context, &mut daemon).map_err(|failure| {
                let log = fs::read_to_string(home.log()).unwrap_or_default();
                failure.kind.because(format!("{failure}: {}", log.lines().last().unwrap_or_default()))
            })?;
        }
    }
    open(context)
}

/// Unlocks a daemon that has just been started, if there is a way to the passphrase.
fn open(context: &Context) -> Result<StatusView, Failure> {
    until(|| context.call(&Status {}).is_ok());
    let status = context.call(&Status {})?;
    if !status.locked {
        return Ok(status);
    }
    match context.passphrase() {
        Ok(_) => context.call(&Unlock {}),
        Err(failure) if failure.kind == FailureKind::Refused => {
            terminal::remark("It is locked until `gaterook unlock`.");
            Ok(status)
        }
        Err(failure) => Err(failure),
    }
}

/// False if it was not running. A service manager takes a clean exit as meant, and does not restart it.
fn stop(context: &Context) -> Result<bool, Failure> {
    let Some(pid) = context.call(&Status {}).ok().and_then(|status| Pid::from_raw(status.pid.try_into().ok()?)) else {
        return Ok(false);
    };
    kill_process(pid, Signal::TERM).map_err(|cause| failed("stop the daemon")(cause.into()))?;
    let has_let_go = || File::open(context.home.lock()).is_ok_and(|lock| lock.try_lock().is_ok());
    until(|| test_kill_process(pid).is_err() || has_let_go())
        .then_some(true)
        .ok_or_else(|| FailureKind::Failed.because("the daemon has not stopped"))
}

fn until(holds: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(45) {
        if holds() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    false
}

fn logs(context: &Context, installed: Option<Manager>, follow: bool, lines: u32) -> Done {
    let (log, journal) = (context.home.log(), installed.and_then(Manager::journal));
    if context.options.json {
        return Err(FailureKind::Usage.because("the log is text, and has no JSON form"));
    } else if journal.is_none() && !log.exists() {
        return Err(FailureKind::NotFound.because("there is no log; a daemon in the foreground writes to its stderr"));
    }
    let file = journal.is_none().then_some(log);
    let mut reader = journal.unwrap_or_else(|| std::process::Command::new("tail"));
    Err(failed("show the log")(reader.args(["-n", &lines.to_string()]).args(follow.then_some("-f")).args(file).exec()))
}
