//! What a command may read because it names it.

use crate::{Done, failed, terminal};
use gaterook_api::{FailureKind, show};
use gaterook_config::mcp::key_places;
use gaterook_config::{Connection, Name};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// With no link in it, if it exists.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

pub fn keys() -> Vec<PathBuf> {
    key_places(&std::env::home_dir().unwrap_or_default())
}

fn shown(path: &Path) -> String {
    show::one_line(&path.display().to_string(), 400)
}

/// The daemon has neither this shell's PATH nor its directory. Gives the files that the command names, each with its project.
pub fn locate(connection: &mut Connection) -> Result<BTreeSet<PathBuf>, gaterook_api::Failure> {
    let Connection { command, mcp, .. } = connection;
    let here = mcp.directory.clone().map_or_else(std::env::current_dir, Ok).map_err(failed("find this directory"))?;
    let program =
        which::which_in(&command[0], mcp.variables.get("PATH").cloned().or(std::env::var("PATH").ok()), &here);
    let missing =
        |_| FailureKind::NotFound.because(format!("there is no program `{}`", show::one_line(&command[0], 40)));
    command[0] = program.map_err(missing)?.display().to_string();
    let home = std::env::home_dir().unwrap_or_default();
    let mut named = BTreeSet::from_iter(mcp.directory.as_deref().map(real));
    for word in command
        .iter_mut()
        .skip(1)
        .filter(|word| word.contains(['/', '.']))
        .chain(mcp.variables.values_mut().filter(|it| it.starts_with('/')))
    {
        let Some(path) = here.join(&*word).canonicalize().ok().filter(|path| path.parent().is_some()) else { continue };
        let is_a_project = |it: &&Path| {
            path.is_file()
                && !home.starts_with(it)
                && ["node_modules", "pyproject.toml"].iter().any(|name| it.join(name).exists())
        };
        let is_code =
            path.extension().is_some_and(|it| ["js", "mjs", "cjs", "ts", "py"].iter().any(|known| it == *known));
        named.insert(path.ancestors().filter(is_a_project).last().filter(|_| is_code).unwrap_or(&path).into());
        if !word.starts_with('/') {
            *word = path.display().to_string();
        }
    }
    Ok(named)
}

/// Someone else's snippet must not open the user's keys by naming them.
pub fn is_among_keys(path: &Path) -> bool {
    keys().iter().any(|place| path.starts_with(place))
}

/// Says where a command has less than it would have had in its app.
pub fn advise(name: &Name, Connection { command, mcp, .. }: &Connection, named: &BTreeSet<PathBuf>) {
    let is_in = |grants: &BTreeSet<PathBuf>, path: &Path| {
        grants.iter().map(|it| real(it)).any(|it| path.starts_with(&it) && is_among_keys(&it) == is_among_keys(path))
    };
    let holds_keys = |path: &&PathBuf| keys().iter().any(|place| place.starts_with(path) && place != *path);
    for path in named.iter().filter(|_| mcp.sandbox && cfg!(target_os = "linux")).filter(holds_keys) {
        terminal::warn([format!(
            "`{name}` cannot list {}, which holds keys; name the folders in it instead",
            shown(path)
        )]);
    }
    for path in named.iter().filter(|path| mcp.sandbox && !is_in(&mcp.write, path)) {
        let (shown, edit) = (shown(path), format!("gaterook mcp edit {name}"));
        if is_among_keys(path) && !is_in(&mcp.read, path) {
            terminal::warn([format!(
                "`{name}` names {shown}, where keys are kept; it stays closed until `{edit} --read {shown}`"
            )]);
        } else if mcp.read.contains(path) && path.is_dir() && command.iter().any(|word| real(word.as_ref()) == *path) {
            terminal::remark(format_args!("`{name}` can only read {shown}. To let it write: `{edit} --write {shown}`"));
        }
    }
}

pub fn revoke(connection: &mut Connection, path: &Path) -> Done {
    let (mcp, path) = (&mut connection.mcp, real(path));
    let all: Vec<_> = mcp.read.union(&mcp.write).cloned().collect();
    if all.iter().all(|granted| real(granted) != path) {
        let has = show::list(all.iter().map(|it| shown(it)));
        return Err(FailureKind::NotFound.because(format!("{} is not granted; its grants are: {has}", shown(&path))));
    }
    [&mut mcp.read, &mut mcp.write].into_iter().for_each(|grants| grants.retain(|granted| real(granted) != path));
    Ok(())
}
