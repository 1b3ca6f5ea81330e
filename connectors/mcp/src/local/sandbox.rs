//! Which files a local server may use, whatever enforces that.

use gaterook_config::mcp::{Mcp, key_places};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/bin /etc /home/linuxbrew /lib /lib32 /lib64 /nix /opt /proc /run/systemd/resolve /etc/resolv.conf /sbin /snap /sys /usr";
const DEVICES: &str = "/dev/null /dev/random /dev/urandom /dev/zero";

#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    pub grants: Vec<Grant>,
    pub network: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    /// With no link in it.
    pub path: PathBuf,
    pub may_write: bool,
    /// What stays closed inside it.
    pub except: Vec<PathBuf>,
}

impl Sandbox {
    pub fn new(settings: &Mcp, program: &Path, search_path: &str, own: &Path, gaterooks: &[PathBuf]) -> Self {
        let real = |path: PathBuf| path.canonicalize().ok();
        let paths = |list: &'static str| list.split_whitespace().map(PathBuf::from);
        let home = std::env::home_dir().unwrap_or_default();
        let gaterooks: Vec<_> = gaterooks.iter().cloned().filter_map(real).collect();
        let closed = [key_places(&home), gaterooks.clone()].concat();

        // A link such as a virtual environment's python leads to another installation.
        let places = std::env::split_paths(search_path).chain(
            [program.into(), program.with_file_name("python")]
                .into_iter()
                .flat_map(|it| real(it)?.parent().map(Into::into)),
        );
        let installed = places
            .filter(|directory| directory.is_absolute() && !home.starts_with(directory))
            .flat_map(|directory| installation(&directory))
            .filter_map(real)
            .filter(|path| !closed.contains(path));
        let read = paths(SYSTEM)
            .chain(installed)
            .chain([program.into()])
            .chain(settings.read.iter().cloned())
            .map(|path| (path, false));
        let write = paths(DEVICES).chain(settings.write.iter().cloned()).map(|path| (path, true));
        let grant = |(path, may_write)| {
            let path = real(path).filter(|path| gaterooks.iter().all(|own| !path.starts_with(own)))?;
            let except =
                closed.iter().filter(|closed| closed.starts_with(&path) && **closed != path).cloned().collect();
            Some(Grant { path, may_write, except })
        };
        let own = real(own.into()).map(|path| Grant { path, may_write: true, except: Vec::new() });
        Self { grants: read.chain(write).filter_map(grant).chain(own).collect(), network: settings.network }
    }
}

/// What the programs in a directory need beside it. Not all of its parent, which may be `~/.local` or `~/.cargo`.
fn installation(directory: &Path) -> Vec<PathBuf> {
    let beside = |name| directory.with_file_name(name);
    match directory.file_name().and_then(|name| name.to_str()) {
        Some("shims") => vec![directory.join("..")],
        Some("bin") => ["bin", "lib", "lib64", "libexec", "pyvenv.cfg", "ssl"].map(beside).into(),
        _ => Vec::from_iter(directory.ancestors().filter(|it| it.ends_with("node_modules")).last().map(Into::into)),
    }
}
