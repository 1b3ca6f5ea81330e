use crate::{Failure, FailureKind};
use gaterook_config::{Name, bare};
use secrecy::{ExposeSecret, SecretString};
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A system service's own home, its sockets, and the directory that shows it to be installed.
pub const SYSTEM_HOME: &str = "/var/lib/gaterook/home";
pub const SYSTEM_SOCKETS: &str = "/run/gaterook";
pub const SYSTEM_SETTINGS: &str = "/etc/gaterook";

/// The private directory that holds all of Gaterook's state. For a user of a system service it holds only their grants.
#[derive(Debug, Clone)]
pub struct Home {
    path: PathBuf,
    /// Where the sockets are, if several users share the daemon.
    shared: Option<PathBuf>,
}

impl Home {
    /// The given directory, else `~/.gaterook`. AI apps start the bridge with almost no environment, so nothing
    /// here may depend on `XDG_*` or `TMPDIR`.
    pub fn locate(given: Option<&Path>) -> Result<Self, Failure> {
        let path = given.map(Path::to_owned).or_else(|| Some(std::env::home_dir()?.join(".gaterook")));
        path.and_then(|path| std::path::absolute(path).ok())
            .map(|path| Self { path: path.components().collect(), shared: None })
            .ok_or_else(|| FailureKind::Usage.because("cannot tell where the home is; pass --home"))
    }

    pub fn with_sockets(self, directory: Option<&Path>) -> Result<Self, Failure> {
        let shared =
            directory.map(std::path::absolute).transpose().map_err(|cause| FailureKind::Usage.because(cause))?;
        Ok(Self { shared, ..self })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn sockets(&self) -> &Path {
        self.shared.as_ref().unwrap_or(&self.path)
    }

    /// Of a daemon that has neither a terminal nor a journal.
    pub fn log(&self) -> PathBuf {
        self.path.join("daemon.log")
    }

    /// Where local MCP servers keep their own files: beside the home, so that none of them has a way into it.
    pub fn servers(&self) -> PathBuf {
        self.path().with_file_name(format!("{}-servers", self.path().file_name().unwrap_or_default().display()))
    }

    pub fn store(&self) -> PathBuf {
        self.path.join("gaterook.db")
    }

    pub fn audit_head(&self) -> PathBuf {
        self.path.join("audit.head")
    }

    pub fn is_initialised(&self) -> bool {
        self.audit_head().exists()
    }

    pub fn lock(&self) -> PathBuf {
        self.path.join("daemon.lock")
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.sockets().join("admin.sock")
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.sockets().join("agent.sock")
    }

    pub fn grant(&self, client: &Name) -> PathBuf {
        self.path.join(format!("clients/{client}.grant"))
    }

    /// The tool list that a client's bridge last saw.
    pub fn tool_list(&self, client: &Name) -> PathBuf {
        self.path.join(format!("clients/{client}.tools.json"))
    }

    /// Why a socket in this home did not answer, and what to do about it.
    pub fn unreachable(&self, cause: &io::Error) -> Failure {
        let home = self.sockets().display();
        FailureKind::NotRunning.because(match cause.kind() {
            io::ErrorKind::PermissionDenied if self.is_shared() => {
                format!("only the members of its group can use the Gaterook daemon at {home}; join it, and log in again")
            }
            io::ErrorKind::NotFound if !self.is_shared() && !self.store().exists() => {
                format!("there is no Gaterook home at {home}; create it with `gaterook init`")
            }
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                format!("the Gaterook daemon is not running for {home}; start it with `gaterook service start`, or run `gaterookd`")
            }
            _ => format!("the Gaterook daemon for {home} does not answer: {cause}"),
        })
    }
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Reads a file that holds one secret.
pub fn read_secret_file(path: &Path) -> Result<SecretString, Failure> {
    const MAX_BYTES: usize = 1024;
    let invalid = |cause: &dyn std::fmt::Display| FailureKind::Invalid.because(format!("{}: {cause}", path.display()));
    let mut text = String::with_capacity(MAX_BYTES + 1);
    // Not /dev/stdin, which a process cannot open once it has become another user.
    let file = if path == "-" { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
    file.and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)).map_err(|cause| {
        match cause.kind() {
            io::ErrorKind::InvalidData => invalid(&"the file is not UTF-8; save it as that"),
            _ => invalid(&cause),
        }
    })?;
    let text = SecretString::from(text);
    match bare(text.expose_secret()) {
        _ if text.expose_secret().len() > MAX_BYTES => Err(invalid(&"the file is longer than 1024 bytes")),
        "" => Err(invalid(&"the file is empty")),
        secret if secret.contains(['\r', '\n']) => Err(invalid(&"the file must hold one line")),
        secret => Ok(secret.into()),
    }
}

pub fn check_new_passphrase(passphrase: &SecretString) -> Result<(), Failure> {
    let text = passphrase.expose_secret();
    if text.chars().count() < 8 || text.len() > 1000 || text.contains(char::is_control) {
        return Err(FailureKind::Invalid.because("a passphrase is one line of 8 characters or more, up to 1000 bytes"));
    }
    Ok(())
}

/// No core file, and on Linux no debugger or `/proc` reader, gets at a process that will hold a secret.
pub fn keep_memory_private() -> Result<(), Failure> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let closed = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    #[cfg(target_os = "linux")]
    let closed = closed.and(rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable));
    closed.map_err(|cause| FailureKind::Failed.because(format!("cannot keep this process's memory private: {cause}")))
}
