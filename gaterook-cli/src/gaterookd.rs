//! Runs the daemon's binary for what needs the store or a driver.

use crate::context::Context;
use crate::{Done, failed};
use gaterook_api::routes::Status;
use gaterook_api::{Failure, FailureKind, Home};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// The one that was installed beside this program, and never one from PATH: it is given the passphrase.
pub fn program() -> Result<PathBuf, Failure> {
    let own = std::env::current_exe().and_then(std::fs::canonicalize).map_err(failed("find this program"))?;
    Ok(own.with_file_name("gaterookd"))
}

/// A passphrase goes through a pipe, where no other process can read it.
pub fn spawn(
    home: &Home,
    passphrase: Option<&SecretString>,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<Child, Failure> {
    let mut command = Command::new(program()?);
    let cannot_run = failed(format!("run {}", command.get_program().display()));
    command.arg("--home").arg(home.path()).args(passphrase.iter().flat_map(|_| ["--passphrase-file", "-"]));
    let mut child = prepare(command.stdin(Stdio::piped())).spawn().map_err(cannot_run)?;
    // If it has gone already, it will say why.
    let _ = child.stdin.take().zip(passphrase).map(|(mut pipe, text)| pipe.write_all(text.expose_secret().as_bytes()));
    Ok(child)
}

pub fn await_answer(context: &Context, daemon: &mut Child) -> Done {
    while !context.call(&Status {}).is_ok_and(|status| status.pid == daemon.id()) {
        if let Some(status) = daemon.try_wait().map_err(failed("wait for gaterookd"))? {
            return Err(FailureKind::Failed.because(format!("the daemon did not start ({status})")));
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(())
}

pub fn task<T: DeserializeOwned>(
    home: &Home,
    task: &[&OsStr],
    passphrase: Option<&SecretString>,
) -> Result<T, Failure> {
    task_with(home, passphrase, |command| command.args(task))
}

pub fn task_with<T: DeserializeOwned>(
    home: &Home,
    passphrase: Option<&SecretString>,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<T, Failure> {
    let child = spawn(home, passphrase, |command| prepare(command).stdout(Stdio::piped()))?;
    let output = child.wait_with_output().map_err(failed("wait for gaterookd"))?;
    let garbled = |_| FailureKind::Failed.because(format!("gaterookd gave no answer ({})", output.status));
    match output.status.success() {
        true => serde_json::from_slice(&output.stdout).map_err(garbled),
        false => Err(serde_json::from_slice(&output.stdout).map_err(garbled)?),
    }
}
