//! A server on this machine. A warden starts it, holds it in, and ends all of it when the daemon lets go.

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod enforce;
#[cfg(not(target_os = "linux"))]
#[path = "macos.rs"]
mod enforce;
mod process;
mod sandbox;
pub mod warden;

pub use process::Process;

use crate::Host;
use crate::inbox::Inbox;
use crate::template::Revealed;
use gaterook_config::mcp::Mcp;
use gaterook_config::{Connection, Invalid, Name};
use gaterook_core::Secrets;
use sandbox::Sandbox;
use secrecy::ExposeSecret;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use warden::Orders;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin";
const MAX_MEMORY_MIB: u32 = 2048;

pub struct Launcher {
    command: Vec<String>,
    settings: Mcp,
    secrets: Arc<dyn Secrets>,
    /// Its home, and the only place that it can write without a grant.
    own: PathBuf,
    closed: Vec<PathBuf>,
}

impl Launcher {
    pub fn new(name: &Name, connection: &Connection, secrets: Arc<dyn Secrets>, host: &Host) -> Result<Self, Invalid> {
        let (command, settings) = (connection.command.clone(), Mcp { tools: None, ..connection.mcp.clone() });
        let closed = [host.closed.as_slice(), std::slice::from_ref(&host.directories)].concat();
        if let Some(path) = settings
            .read
            .iter()
            .chain(&settings.write)
            .find(|path| closed.iter().any(|closed| path.starts_with(closed)))
        {
            return Err(Invalid(format!("{} is Gaterook's own, and cannot be granted", path.display())));
        } else if command.iter().chain(settings.variables.values()).any(|word| word.contains('\0'))
            || command[0].is_empty()
        {
            return Err(Invalid::new("its program is empty, or something holds a NUL"));
        } else if command[0].contains('/') && !command[0].starts_with('/') {
            return Err(Invalid::new("its program must be a name, or a whole path"));
        }
        Ok(Self { command, settings, secrets, own: host.directories.join(name.as_str()), closed })
    }

    pub async fn start(&self, inbox: Arc<Inbox>) -> Result<Process, String> {
        let (Mcp { variables, directory, .. }, temporary) = (&self.settings, self.own.join("tmp"));
        let revealed = Revealed::of(&self.settings.secrets, &*self.secrets).await.map_err(|fault| fault.to_string())?;
        std::fs::create_dir_all(&temporary).map_err(|cause| format!("cannot make {}: {cause}", temporary.display()))?;
        let searched = variables
            .get("PATH")
            .cloned()
            .unwrap_or_else(|| format!("{}:{SYSTEM_PATH}", std::env::var("PATH").unwrap_or_default()));
        let program = which::which_in(&self.command[0], Some(&searched), "/");
        let program = program.map_err(|_| format!("there is no program `{}`; give its whole path", self.command[0]))?;

        let text = |path: &std::path::Path| path.display().to_string();
        let path = format!("{}:{SYSTEM_PATH}", text(program.parent().unwrap_or(&program)));
        let usual =
            [("PATH", path), ("HOME", text(&self.own)), ("TMPDIR", text(&temporary)), ("LANG", "C.UTF-8".into())];
        let mut environment = BTreeMap::from(usual.map(|(name, value)| (name.to_owned(), value)));
        environment.extend(
            revealed
                .0
                .iter()
                .filter(|(name, _)| !self.settings.places(&self.command, name))
                .map(|(name, secret)| (name.clone(), secret.expose_secret().into())),
        );
        environment.extend(variables.iter().map(|(name, value)| (name.clone(), revealed.fill(value))));
        let orders = Orders {
            sandbox: self
                .settings
                .sandbox
                .then(|| Sandbox::new(&self.settings, &program, &environment["PATH"], &self.own, &self.closed)),
            arguments: self.command[1..].iter().map(|word| revealed.fill(word)).collect(),
            directory: directory.clone().unwrap_or_else(|| self.own.clone()),
            max_memory_mib: self.settings.max_memory_mib.unwrap_or(MAX_MEMORY_MIB),
            program,
            environment,
        };
        Process::start(&orders, inbox).map_err(|cause| format!("cannot start its warden: {cause}"))
    }

    pub fn containment(&self) -> Vec<String> {
        let paths = |paths: &std::collections::BTreeSet<PathBuf>| {
            paths.iter().map(|path| format!(", {}", path.display())).collect::<String>()
        };
        let mut lines = match (self.settings.sandbox, enforce::describe()) {
            (false, _) => {
                vec!["NO SANDBOX: it can do all that this account can, and can reach Gaterook's own files".into()]
            }
            (true, Err(why)) => vec![format!("it cannot start: {why}")],
            (true, Ok(how)) => vec![
                how,
                format!("reads the system, its own program{}", paths(&self.settings.read)),
                format!("writes {}{}", self.own.display(), paths(&self.settings.write)),
                if self.settings.network {
                    "the network is open to it, loopback too".into()
                } else {
                    "the network is cut".into()
                },
            ],
        };
        lines.push(format!("it is ended above {} MiB", self.settings.max_memory_mib.unwrap_or(MAX_MEMORY_MIB)));
        lines
    }
}
