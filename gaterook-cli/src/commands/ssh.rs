//! Takes an SSH connection from the user's own OpenSSH set-up, which OpenSSH itself is asked to read, and pins its key.

use super::{find, must_be_new};
use crate::context::{Context, Review};
use crate::service::run;
use crate::{Done, terminal};
use gaterook_api::routes::{ShowHostKey, ShowSetup};
use gaterook_api::{Failure, FailureKind};
use gaterook_config::{Address, Config, Connection, Name, Password, read_text};
use std::path::{Path, PathBuf};
use std::process::Command;

/// What `ssh -G` says of a destination.
struct Resolved(String);

impl Resolved {
    fn of(destination: &str, file: Option<&Path>) -> Result<Self, Failure> {
        let mut ssh = Command::new("ssh");
        ssh.args(file.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()])).args(["-G", "--", destination]);
        let resolved = Self(String::from_utf8_lossy(&run(&mut ssh, b"")?).into());
        match ["proxycommand", "certificatefile", "pkcs11provider"]
            .into_iter()
            .find(|key| resolved.all(key).any(|it| it != "none"))
        {
            Some(key) => {
                Err(FailureKind::Invalid.because(format!("its ssh_config has {key}, which Gaterook does not follow")))
            }
            None => Ok(resolved),
        }
    }

    fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    fn one<'a>(&'a self, key: &'a str) -> &'a str {
        self.all(key).next().unwrap_or_default()
    }

    fn url(&self) -> Result<Address, Failure> {
        let (host, user) = (self.one("hostname"), self.one("user").replace('%', "%25").replace('@', "%40"));
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        Ok(format!("ssh://{user}@{host}:{}", self.one("port")).parse()?)
    }

    fn pins(&self) -> Vec<String> {
        let name = match (self.one("hostkeyalias"), self.one("hostname"), self.one("port")) {
            ("", host, "22") => host.to_owned(),
            ("", host, port) => format!("[{host}]:{port}"),
            (alias, ..) => alias.into(),
        };
        let (mut pins, mut revoked) = (Vec::new(), Vec::new());
        for file in ["userknownhostsfile", "globalknownhostsfile"].iter().flat_map(|key| self.one(key).split(' ')) {
            let found = run(Command::new("ssh-keygen").args(["-F", &name, "-f"]).arg(self.expand(file)), b"")
                .unwrap_or_default();
            for line in String::from_utf8_lossy(&found).lines().filter(|line| !line.starts_with('#')) {
                let (list, key) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["@revoked", _, kind, key, ..] => (&mut revoked, [kind, key]),
                    [host, kind, key, ..] if !host.starts_with('@') => (&mut pins, [kind, key]),
                    _ => continue,
                };
                let printed =
                    run(Command::new("ssh-keygen").args(["-lf", "-"]), format!("{}\n", key.join(" ")).as_bytes())
                        .unwrap_or_default();
                list.extend(
                    String::from_utf8_lossy(&printed)
                        .split(' ')
                        .nth(1)
                        .map(|fingerprint| format!("{} {fingerprint}", key[0])),
                );
            }
        }
        pins.retain(|pin| !revoked.contains(pin));
        pins
    }

    /// Fills in what the operator did not give.
    fn complete(&self, name: &Name, connection: &mut Connection) -> Done {
        connection.url = self.url()?;
        if connection.host_keys.is_empty() {
            connection.host_keys = self.pins();
        }
        if connection.client_key.is_some() || connection.password.is_some() {
            return Ok(());
        }
        let needs_no_passphrase =
            |file: &PathBuf| run(Command::new("ssh-keygen").args(["-y", "-P", "", "-f"]).arg(file), b"").is_ok();
        let mut keys = String::new();
        for file in self.all("identityfile").map(|path| self.expand(path)).filter(needs_no_passphrase) {
            terminal::remark(format_args!("`{name}` gets a copy of the key {}.", file.display()));
            keys += &read_text(std::fs::File::open(file))?;
        }
        connection.client_key = (!keys.is_empty()).then(|| Password::Given(keys.into()));
        connection.ssh_agent = match self.one("identityagent") {
            "none" => None,
            "" | "SSH_AUTH_SOCK" => std::env::var_os("SSH_AUTH_SOCK").map(Into::into),
            socket => Some(self.expand(socket)),
        };
        Ok(())
    }

    /// `ssh -G` leaves these as they were written.
    fn expand(&self, path: &str) -> PathBuf {
        let home = std::env::home_dir().unwrap_or_default().display().to_string();
        let tokens = [
            ("%h", self.one("hostname")),
            ("%n", self.one("host")),
            ("%p", self.one("port")),
            ("%r", self.one("user")),
            ("%d", &home),
        ];
        let path = path.strip_prefix("~/").map_or(path.into(), |rest| format!("%d/{rest}"));
        tokens.iter().fold(path, |path, (token, value)| path.replace(token, value)).into()
    }
}

/// Resolves its alias. Each jump host becomes a connection of its own, `NAME-jump`, `NAME-jump-jump` and so on.
pub fn resolve(config: &mut Config, name: &Name, connection: &mut Connection, file: Option<&Path>) -> Done {
    let Some(server) = connection.url.server() else { return Ok(()) };
    let (mut bare, options) = (server.clone(), server.options.clone());
    bare.options.clear();
    let mut resolved = Resolved::of(&Address::Server(bare).to_string(), file)?;
    resolved.complete(name, connection)?;
    if let Address::Server(server) = &mut connection.url {
        server.options = options;
    }
    let (mut hops, mut jumps, mut name) = (Vec::<(Name, Connection)>::new(), Vec::new(), name.clone());
    while connection.via.is_none() && hops.len() <= 5 {
        // As in OpenSSH, only the first hop's own ProxyJump counts.
        if jumps.is_empty() {
            jumps = resolved
                .all("proxyjump")
                .filter(|it| *it != "none")
                .flat_map(|list| list.split(','))
                .map(String::from)
                .collect();
        }
        let Some(jump) = jumps.pop() else { break };
        resolved = Resolved::of(&format!("ssh://{}", jump.trim_start_matches("ssh://")), file)?;
        let url = resolved.url()?;
        if let Some((known, _)) = config
            .connections
            .iter()
            .find(|(_, it)| it.url == url && it.env == connection.env && it.via.is_some() != jumps.is_empty())
        {
            hops.last_mut().map_or(&mut connection.via, |(_, nearer)| &mut nearer.via).replace(known.clone());
            break;
        }
        name = format!("{name}-jump").parse()?;
        must_be_new("connection", &config.connections, &name)?;
        let mut hop = Connection::new(url, connection.env);
        resolved.complete(&name, &mut hop)?;
        hops.last_mut().into_iter().for_each(|(_, nearer)| nearer.via = Some(name.clone()));
        hops.push((name.clone(), hop));
    }
    connection.via = connection.via.take().or(hops.first().map(|(name, _)| name.clone()));
    config.connections.extend(hops);
    Ok(())
}

/// Shows the key of it and of each host on the way that has none pinned, the nearest to this machine first, and asks.
pub fn pin_unknown(context: &Context, name: &Name) -> Done {
    let mut config = context.call(&ShowSetup {})?.config;
    let connection = find("connection", &mut config.connections, name)?.clone();
    let hosts: Vec<_> = [(name, &connection)].into_iter().chain(config.bastions(&connection)).collect();
    for (name, host) in hosts.into_iter().rev().filter(|(_, it)| it.url.scheme() == "ssh" && it.host_keys.is_empty()) {
        let key = context.call(&ShowHostKey { name: name.clone() })?;
        terminal::remark(format_args!("{} shows the host key {key}.", host.url));
        // Not left to --yes, since nobody would have looked at it.
        if !terminal::ask("Is that its own, as `ssh-keygen -lf` prints it there? [y/N] ")?
            .is_some_and(|it| terminal::is_yes(&it))
        {
            return Err(FailureKind::Failed
                .because(format!("check it, and run `gaterook connection pin {name} --host-key FINGERPRINT`")));
        }
        pin(context, name, vec![key])?;
    }
    Ok(())
}

pub fn pin(context: &Context, name: &Name, keys: Vec<String>) -> Done {
    let pin = |config: &mut Config| {
        find("connection", &mut config.connections, name).map(|connection| connection.host_keys = keys)
    };
    context.edit(Review::None, pin).map(drop)
}
