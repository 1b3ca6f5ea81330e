//! The daemon: the store, vault, audit and approvals behind the core's traits, and the MCP and admin servers.

mod admin;
mod audit;
mod clock;
mod connectors;
mod daemon;
mod export;
mod logging;
mod mcp;
mod notify;
mod offline;
mod outside;
mod public;
mod serve;
mod setup;
mod store;
mod vault;

use clap::{CommandFactory, Parser, Subcommand};
use gaterook_api::{Failure, FailureKind, Home, read_secret_file};
use serde_json::json;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

/// The Gaterook daemon. It runs in the foreground and logs to stderr.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  gaterookd --listen 127.0.0.1:7465")]
struct Arguments {
    /// The directory that holds all state [default: ~/.gaterook]
    #[arg(long, global = true, env = "GATEROOK_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// The loopback address for MCP over HTTP. Port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7465", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Unlock with the passphrase in this file. Without it, the daemon asks the keyring or starts locked
    #[arg(long, global = true, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Put the sockets here, and serve every member of the daemon's group
    #[arg(long, value_name = "DIR")]
    sockets: Option<PathBuf>,
    /// Leave the terminal's session
    #[arg(long, hide = true)]
    detach: bool,
    #[command(subcommand)]
    task: Option<Task>,
}

/// What needs the store or a driver but no running daemon. `gaterook` calls these, and reads their JSON.
#[derive(Subcommand)]
enum Task {
    #[command(hide = true)]
    Init {
        #[arg(long)]
        keyring: bool,
    },
    #[command(hide = true)]
    RotateKey,
    #[command(hide = true)]
    Manual { directory: PathBuf },
    #[command(hide = true)]
    CreateBackup { file: PathBuf },
    #[command(hide = true)]
    VerifyBackup { file: PathBuf },
    #[command(hide = true)]
    RestoreBackup { file: PathBuf },
    #[command(hide = true)]
    Verify,
    #[command(hide = true)]
    CheckHead { head: String },
    #[command(hide = true, name = gaterook_mcp::warden::COMMAND)]
    Contain,
    #[command(hide = true)]
    Check { file: PathBuf },
    #[command(hide = true)]
    DemoShop { file: PathBuf },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let Err(failure) = run(&arguments) else { return ExitCode::SUCCESS };
    match arguments.task {
        Some(_) => println!("{}", json!(failure)),
        None => eprintln!("gaterookd: {failure}"),
    }
    failure.kind.exit_code().into()
}

fn run(arguments: &Arguments) -> Result<(), Failure> {
    gaterook_api::keep_memory_private()?;
    if matches!(arguments.task, Some(Task::Contain)) {
        gaterook_mcp::warden::run();
        return Ok(());
    }
    let home = Home::locate(arguments.home.as_deref())?.with_sockets(arguments.sockets.as_deref())?;
    if arguments.detach {
        rustix::process::setsid().map_err(|cause| failed("leave the terminal")(cause.into()))?;
    }
    let passphrase = arguments.passphrase_file.as_deref().map(read_secret_file).transpose()?;
    let Some(task) = &arguments.task else { return serve::run(home, arguments.listen, passphrase) };
    let passphrase = passphrase.ok_or_else(|| FailureKind::Usage.because("pass --passphrase-file"));
    let answer = match task {
        Task::Init { keyring } => json!(offline::init(&home, &passphrase?, *keyring)?),
        Task::RotateKey => json!(offline::rotate_master_key(&home, &passphrase?)?),
        Task::CreateBackup { file } => json!(offline::backup::create(&home, file, &passphrase?)?),
        Task::VerifyBackup { file } => json!(offline::backup::verify(file, &passphrase?)?),
        Task::RestoreBackup { file } => json!(offline::backup::restore(&home, file, &passphrase?)?),
        Task::Manual { directory } => {
            let page = clap_mangen::Man::new(Arguments::command()).section("8").generate_to(directory);
            json!(page.map_err(failed("write the manual"))?)
        }
        Task::Contain => return Ok(()),
        Task::Verify => json!(offline::verify(&home, &passphrase?)?),
        Task::CheckHead { head } => json!(offline::check_head(&home, &passphrase?, head)?),
        Task::Check { file } => json!(offline::check(&home, file)?),
        Task::DemoShop { file } => json!(offline::demo_shop(file)?),
    };
    println!("{answer}");
    Ok(())
}

/// An operating system's error, with what was being done.
fn failed(doing: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Failure {
    move |cause| FailureKind::Failed.because(format!("cannot {doing}: {cause}"))
}

/// Runs work that would stall every call if it ran on the daemon's one async thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Failure> + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| FailureKind::Failed.because(panic))?
}
