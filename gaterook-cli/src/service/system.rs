//! What a system service needs besides its unit: a user, a home, and the passphrase as a credential.

use super::manager::run;
use crate::commands::daemon::{new_passphrase, print_new_key};
use crate::context::Context;
use crate::{Done, failed, gaterookd, terminal};
use gaterook_api::{Failure, FailureKind, Home, SYSTEM_HOME, SYSTEM_SETTINGS, write_private};
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub fn must_be_root() -> Done {
    if rustix::process::geteuid().is_root() {
        Ok(())
    } else {
        Err(FailureKind::Refused.because("a system service is root's to manage; use sudo"))
    }
}

pub fn prepare(context: &Context, program: &Path, members: &[String]) -> Done {
    let is_roots = |path: &&Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o023 == 0o001);
    if let Some(open) = program.ancestors().find(|path| !is_roots(path)) {
        return Err(FailureKind::Refused.because(format!(
            "{} must be open to all and writable only by root, or an agent could replace the daemon; \
             install both programs in /usr/local/bin",
            open.display()
        )));
    }
    let members: Vec<_> = members.iter().cloned().chain(std::env::var("SUDO_USER").ok()).collect();
    // Otherwise it would create a misspelt one.
    members.iter().try_for_each(|member| id("-u", member).map(drop))?;
    let lines = members.iter().map(|member| format!("m {member} gaterook\n"));
    let users = format!("u gaterook - Gaterook /var/lib/gaterook\n{}", lines.collect::<String>());

    let home = Home::locate(Some(SYSTEM_HOME.as_ref()))?;
    let passphrase = if home.is_initialised() { context.passphrase()? } else { new_passphrase(context)? };
    gaterook_api::check_new_passphrase(&passphrase)?;
    let sealed = run(
        Command::new("systemd-creds").args(["encrypt", "--name=passphrase", "-", "-"]),
        passphrase.expose_secret().as_bytes(),
    )?;
    run(Command::new("systemd-sysusers").arg("-"), users.as_bytes())?;
    let (uid, gid) = (id("-u", "gaterook")?, id("-g", "gaterook")?);
    let make = |directory: &Path, owner, mode| {
        let made =
            fs::create_dir_all(directory).and_then(|()| std::os::unix::fs::chown(directory, Some(owner), Some(gid)));
        made.and_then(|()| fs::set_permissions(directory, PermissionsExt::from_mode(mode)))
            .map_err(failed(format!("create {}", directory.display())))
    };
    make(&home.path().with_file_name(""), uid, 0o700)?;
    if home.is_initialised() {
        // A credential with the wrong passphrase would start nothing.
        gaterookd::task_with::<IgnoredAny>(&home, Some(&passphrase), |daemon| daemon.arg("verify").uid(uid).gid(gid))?;
    } else {
        let key = gaterookd::task_with(&home, Some(&passphrase), |daemon| daemon.arg("init").uid(uid).gid(gid))?;
        print_new_key(context, &home, &format!("Created {SYSTEM_HOME}."), &key)?;
    }
    make(SYSTEM_SETTINGS.as_ref(), 0, 0o700)?;
    write_private(&Path::new(SYSTEM_SETTINGS).join("passphrase.cred"), &sealed)
        .map_err(failed("save the credential"))?;
    terminal::remark(format_args!(
        "Members of the group gaterook can use it, from their next login. Added now: {}.\n\
         A user who has a ~/.gaterook of their own keeps using that, until they move it away.",
        gaterook_api::show::list(&members)
    ));
    Ok(())
}

/// The home and the user stay.
pub fn forget_passphrase() -> Done {
    fs::remove_file(Path::new(SYSTEM_SETTINGS).join("passphrase.cred"))
        .and_then(|()| fs::remove_dir(SYSTEM_SETTINGS))
        .map_err(failed(format_args!("remove {SYSTEM_SETTINGS}")))
}

fn id(kind: &str, user: &str) -> Result<u32, Failure> {
    let number = run(Command::new("id").args([kind, "--", user]), b"")?;
    String::from_utf8_lossy(&number).trim().parse().map_err(|_| FailureKind::Failed.because("`id` gave no number"))
}
