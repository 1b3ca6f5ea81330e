//! OpenSSH's own server, with keys and a directory of a test's own.

use super::server::{SSHD, Server};
use super::{Ran, Rook, missing};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use tempfile::TempDir;

pub struct Sshd {
    pub server: Server,
    /// Two logins, with bash and with sh, unless the tests' own user is the only one.
    pub users: [String; 2],
    /// The login can write here. It has the keys `host`, `host-rsa`, `client`, `rsa`, `locked` and `stranger`.
    directory: TempDir,
}

fn shell(script: &str, directory: &TempDir) -> Ran {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory);
    shell.into()
}

impl Sshd {
    pub const KEY_PASSPHRASE: &str = "a canary on a key";

    pub fn new() -> Option<Self> {
        let directory =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir_in("/tmp").unwrap();
        let keys = format!(
            "for key in host client stranger; do ssh-keygen -qt ed25519 -N '' -f $key; done
             for key in host-rsa rsa; do ssh-keygen -qt rsa -b 2048 -m PEM -N '' -f $key; done
             ssh-keygen -qt ecdsa -a 1 -N '{}' -f locked && cat client.pub rsa.pub locked.pub >authorized
             chmod 644 authorized && id -un",
            Self::KEY_PASSPHRASE
        );
        let users = match shell(&keys, &directory).stdout.trim() {
            "" => return missing("ssh-keygen"),
            "root" => ["app", "hop"].map(String::from),
            own => [own, own].map(String::from),
        };
        Some(Self { server: SSHD.start(&directory.path().display().to_string())?, users, directory })
    }

    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn fingerprint(&self, key: &str) -> String {
        shell(&format!("ssh-keygen -lf {key}.pub"), &self.directory).stdout.split(' ').nth(1).unwrap().into()
    }

    pub fn url(&self) -> String {
        format!("ssh://{}@127.0.0.1:{}", self.users[0], self.server.port)
    }

    /// The lines with which a connection logs in.
    pub fn login(&self) -> String {
        format!("host_keys = ['{}']\nclient_key = 'file:{}'\n", self.fingerprint("host"), self.path("client"))
    }

    /// As the connection `shop`, with these lines in its `runbooks`.
    pub fn serve(&self, policy: &str, runbooks: &str) -> Rook {
        Rook::serving_url(
            &self.url(),
            "dev",
            policy,
            &format!("{}[connections.shop.runbooks]\n{runbooks}", self.login()),
        )
    }
}
