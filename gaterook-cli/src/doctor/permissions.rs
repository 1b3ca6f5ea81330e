//! Files that other users could read or replace.

use super::{Check, Report};
use crate::context::Context;
use crate::gaterookd;
use gaterook_config::{Config, Password, Store};
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use walkdir::WalkDir;

/// In such a directory, as in /tmp, only a file's owner can replace it.
const STICKY: u32 = 0o1000;

pub fn check(report: &mut Report, context: &Context, config: &Config, settings: &BTreeSet<PathBuf>) {
    let state = WalkDir::new(context.home.path()).max_depth(2).into_iter().flatten().map(|entry| entry.into_path());
    let passwords = config.uses().into_iter().filter_map(|it| match it.password {
        Password::Outside(reference) if reference.store == Store::File => Some(PathBuf::from(reference.path)),
        _ => None,
    });
    let programs = gaterookd::program()
        .into_iter()
        .flat_map(|daemon| [daemon.with_file_name("gaterook"), daemon.with_file_name(""), daemon]);
    // A password's file may be meant for the daemon's group, and a person's own group is often theirs alone.
    let private = state.chain(context.options.passphrase_file.clone()).map(|path| (path, 0o077, "use", "go-rwx"));
    let readable = passwords.map(|path| (path, 0o007, "use", "o-rwx"));
    let starters =
        settings.iter().cloned().chain(crate::service::unit_file()).flat_map(|file| [file.with_file_name(""), file]);
    let trusted =
        programs.chain(starters).collect::<BTreeSet<_>>().into_iter().map(|path| (path, 0o002, "change", "o-w"));
    for (path, open, verb, mode) in private.chain(readable).chain(trusted) {
        if path
            .metadata()
            .is_ok_and(|it| (it.is_file() || it.is_dir()) && it.mode() & open != 0 && it.mode() & STICKY == 0)
        {
            let quoted = path.to_string_lossy().replace('\'', r"'\''");
            report.found(
                Check::Permissions,
                format!("Other users can {verb} {}.", path.display()),
                format!("chmod {mode} -- '{quoted}'"),
            );
        }
    }
}
