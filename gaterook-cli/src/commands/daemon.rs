//! `status`, `unlock` and `tui`.

use crate::context::Context;
use crate::{Done, failed, terminal};
use gaterook_api::routes::{self, Recover, Status};
use gaterook_api::show::count;
use gaterook_api::{Admin, Failure, FailureKind, Home, NewKeyView, StatusView, read_secret_file};
use gaterook_tui::Captions;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use std::io::IsTerminal;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Unlock {
    /// Use the recovery code, and set a new passphrase
    #[arg(long)]
    recover: bool,
    /// Read the recovery code from a file; --passphrase-file then holds the new passphrase
    #[arg(long, value_name = "FILE")]
    recovery_file: Option<PathBuf>,
}

pub fn print_new_key(context: &Context, home: &Home, heading: &str, key: &NewKeyView) -> Done {
    let NewKeyView { recovery_code, protection, warning } = key;
    terminal::warn(warning);
    context.print(&json!({"home": home.path(), "recovery_code": recovery_code, "protection": protection}), |_| {
        format!("{heading}\nProtection: {}.\nRecovery code: {recovery_code}", protection.describe())
    })?;
    terminal::remark(
        "Keep the code where no agent can read it. It is shown once, and it alone can replace a lost passphrase.",
    );
    Ok(())
}

pub fn status(context: &Context) -> Done {
    let status = context.call(&Status {})?;
    context.print(&status, describe)?;
    match status.activity.map(|activity| activity.audit_problem) {
        None => Err(FailureKind::Locked.because("calls are refused until `gaterook unlock`")),
        Some(Some(problem)) => Err(FailureKind::Failed.because(format!("calls are refused: {problem}"))),
        Some(None) => Ok(()),
    }
}

pub fn dashboard(context: &Context, captions: Option<Captions>) -> Done {
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() || context.options.json {
        return Err(FailureKind::Usage.because("the dashboard needs a terminal; `gaterook approval watch` does not"));
    } else if !context.home.is_initialised() && !context.home.is_shared() {
        context.call(&Status {})?;
    }
    let is_given = context.options.passphrase_file.is_some() || context.passphrase.get().is_some();
    let passphrase = is_given.then(|| context.passphrase()).transpose()?;
    let dashboard = gaterook_tui::run(context.home.clone(), passphrase, captions);
    context.runtime.block_on(dashboard).map_err(failed("use the terminal"))
}

impl Unlock {
    pub fn run(self, context: &Context) -> Done {
        context.call(&Status {})?;
        if !self.recover && self.recovery_file.is_none() {
            context.passphrase()?;
            return context.print(&context.call(&routes::Unlock {})?, describe);
        }
        let code = match &self.recovery_file {
            Some(file) => read_secret_file(file)?,
            None => terminal::ask_secret("Recovery code: ")?
                .ok_or_else(|| FailureKind::Usage.because("there is no terminal; pass --recovery-file"))?,
        };
        let recover = Recover { new_passphrase: new_passphrase(context)?.expose_secret().into() };
        let status = context.runtime.block_on(Admin::new(context.home.clone(), Some(code)).call(&recover))?;
        terminal::remark("The passphrase is replaced. The recovery code stays the same.");
        context.print(&status, describe)
    }
}

pub fn new_passphrase(context: &Context) -> Result<SecretString, Failure> {
    if context.options.passphrase_file.is_some() {
        return context.passphrase();
    }
    ask_new_passphrase("--passphrase-file")
}

pub fn ask_new_passphrase(flag: &str) -> Result<SecretString, Failure> {
    let question = "Choose an operator passphrase, which approves changes (8 characters or more): ";
    terminal::ask_twice(question, gaterook_api::check_new_passphrase)?
        .ok_or_else(|| FailureKind::Usage.because(format!("there is no terminal; pass {flag}")))
}

pub fn describe(status: &StatusView) -> String {
    let StatusView { version, pid, home, mcp_url, .. } = status;
    let state = if status.locked { "locked" } else { "running" };
    let mut text =
        format!("gaterookd {version} is {state} (pid {pid})\n  Home     {home}\n  HTTP     {mcp_url}/ENDPOINT");
    text += &format!("\n  Key      under {}", status.protection.describe());
    if let Some(activity) = &status.activity {
        let set_up =
            [(activity.connections, "connection"), (activity.endpoints, "endpoint"), (activity.clients, "client")];
        text += &format!("\n  Set-up   {}", set_up.map(|(number, noun)| count(number, noun)).join(", "));
        text += &format!("\n  Waiting  {}", count(activity.pending, "request"));
        if !activity.public.is_empty() {
            text += &format!("\n  Tunnels  to {}", gaterook_api::show::list(&activity.public));
        }
        if !activity.paused.is_empty() {
            text += &format!("\n  Paused   {}", gaterook_api::show::list(&activity.paused));
        }
    }
    text
}
