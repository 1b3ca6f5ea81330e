//! The `gaterook` command. It talks to the daemon, and never opens the store or links a driver.

mod apps;
mod bridge;
mod commands;
mod context;
mod demo;
mod doctor;
mod gaterookd;
mod help;
mod service;
mod terminal;

use clap::error::{ContextKind, ContextValue};
use clap::{FromArgMatches, Parser, Subcommand};
use commands::{
    approval, audit, backup, client, config, connection, daemon, endpoint, import, init, insights, key, mcp,
    playground, secret, tunnel,
};
use context::{Context, Options};
use gaterook_api::{CallId, Failure, FailureKind, Pausable};
use gaterook_config::Name;
use std::process::ExitCode;

type Done = Result<(), Failure>;

/// Gaterook stands between AI clients and your systems. Reads run at once; changes wait for you.
#[derive(Parser)]
#[command(name = "gaterook", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

const AFTER_HELP: &str = "\
Examples:
  gaterook demo
  gaterook init
  gaterook tui

Exit codes: 0 done, 1 failed, 2 usage, 3 refused, 4 daemon not running or locked";

#[derive(Subcommand)]
enum Command {
    /// Review a scripted agent's work on a generated shop, in a throwaway home
    Demo,
    /// Open the dashboard: the approval queue, activity and set-up
    Tui,
    /// Set up: the passphrase, the daemon, a first connection and your AI app
    Init(init::Init),
    /// Find what would make the protection hollow, and say how to fix it
    Doctor(doctor::Doctor),
    /// Start and stop the daemon, or have systemd or launchd run it
    Service(service::Service),
    /// Show whether the daemon is running, and what waits
    Status,
    /// Open a daemon that started locked
    Unlock(daemon::Unlock),
    /// Refuse every call, and cancel those that are running. This needs no passphrase
    StopCalls,
    /// Lift `stop-calls`. What was paused before stays paused
    ResumeCalls,
    /// Show what would become of a call, and where each limit comes from
    Explain(playground::Call),
    /// Make a call as an agent would. It is in the audit as client `playground`
    Call(playground::Call),
    /// Take back a change that was committed. It shows what it would restore, and asks
    Undo {
        /// The change's handle, or its call's id in the audit
        id: CallId,
        #[command(flatten)]
        room: approval::Room,
    },
    /// Sum up use, refusals, waits and latency
    Insights(audit::Search),
    /// The systems that Gaterook reaches
    #[command(subcommand)]
    Connection(connection::Command),
    /// Other MCP servers and plugins, behind the same controls
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Sets of connections that clients reach as one MCP server
    #[command(subcommand)]
    Endpoint(endpoint::Command),
    /// Whether a tool is off, runs reads, waits for approval, or runs anything
    #[command(subcommand)]
    Mode(endpoint::ModeCommand),
    /// The AI apps that may use an endpoint
    #[command(subcommand)]
    Client(client::Command),
    /// Let AI apps that run elsewhere reach an endpoint, and sign in to it
    #[command(subcommand)]
    Tunnel(tunnel::Command),
    /// Review the changes and sign-ins that wait
    #[command(subcommand)]
    Approval(approval::Command),
    /// The record of every call and every change of set-up
    #[command(subcommand)]
    Audit(audit::Command),
    /// The configuration as a file
    #[command(subcommand)]
    Config(config::Command),
    /// Add the connections in an application's settings, or in this shell's variables
    Import(import::Import),
    /// Passwords and tokens in the vault
    #[command(subcommand)]
    Secret(secret::Command),
    /// The passphrase, the keyring and the master key
    #[command(subcommand)]
    Key(key::Command),
    /// The whole state as one encrypted file
    #[command(subcommand)]
    Backup(backup::Command),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Manual { directory: std::path::PathBuf },
    /// Serve MCP on stdio, for an AI app
    Bridge {
        #[arg(long, value_name = "NAME")]
        client: Name,
    },
}

fn main() -> ExitCode {
    let arguments = help::command().try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches));
    let Arguments { command, options } = arguments.unwrap_or_else(|error| without_secrets(error).exit());
    // The bridge's stdout is for the protocol alone.
    let json = options.json && !matches!(command, Command::Bridge { .. });
    let Err(failure) = run(command, options) else { return ExitCode::SUCCESS };
    if json && !terminal::has_printed() {
        terminal::print_json(&serde_json::json!({"error": failure}));
    }
    terminal::remark(format_args!("gaterook: {failure}"));
    failure.kind.exit_code().into()
}

fn run(command: Command, options: Options) -> Done {
    gaterook_api::keep_memory_private()?;
    let context = &Context::new(options)?;
    match command {
        Command::Demo => demo::run(context),
        Command::Tui => daemon::dashboard(context, None),
        Command::Init(init) => init.run(context),
        Command::Doctor(doctor) => doctor.run(context),
        Command::Service(service) => service.run(context),
        Command::Completions { shell } => help::completions(shell),
        Command::Manual { directory } => help::manual(&directory),
        Command::Status => daemon::status(context),
        Command::Unlock(unlock) => unlock.run(context),
        Command::StopCalls => commands::pause(context, Pausable::Everything),
        Command::ResumeCalls => commands::resume(context, Pausable::Everything),
        Command::Explain(call) => call.explain(context),
        Command::Call(call) => call.play(context),
        Command::Undo { id, room } => approval::undo(context, id, room.into()),
        Command::Insights(search) => insights::run(context, search),
        Command::Connection(command) => command.run(context),
        Command::Mcp(command) => command.run(context),
        Command::Endpoint(command) => command.run(context),
        Command::Mode(command) => command.run(context),
        Command::Client(command) => command.run(context),
        Command::Tunnel(command) => command.run(context),
        Command::Approval(command) => command.run(context),
        Command::Audit(command) => command.run(context),
        Command::Config(command) => command.run(context),
        Command::Import(import) => import.run(context),
        Command::Secret(command) => command.run(context),
        Command::Key(command) => command.run(context),
        Command::Backup(command) => command.run(context),
        Command::Bridge { client } => bridge::run(context.home.clone(), client),
    }
}

/// clap repeats what it could not parse, and that may be a URL or a password in the wrong place.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let is_flag_or_word =
        |text: &str| text.chars().all(|c| c.is_ascii_lowercase() || "-<>_ ".contains(c)) || text.len() < 6;
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidSubcommand, ContextKind::InvalidArg] {
        let typed = kind != ContextKind::InvalidArg || error.kind() == clap::error::ErrorKind::UnknownArgument;
        if typed && matches!(error.get(kind), Some(ContextValue::String(text)) if !is_flag_or_word(text)) {
            error.insert(kind, ContextValue::String("…".into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// An operating system's error, with what was being done.
fn failed(doing: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Failure {
    move |cause| FailureKind::Failed.because(format!("cannot {doing}: {cause}"))
}
