//! systemd and launchd: the file that each is given, and the commands that each takes.

use crate::apps::config_directory;
use crate::{Done, failed};
use gaterook_api::{Failure, FailureKind, Home};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const UNIT: &str = "gaterook.service";

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    User,
    System,
    Launchd,
}

impl Manager {
    pub fn choose(is_system: bool) -> Result<Self, Failure> {
        match (is_system, cfg!(target_os = "macos")) {
            (true, true) => Err(FailureKind::Usage.because("a system service needs systemd")),
            (true, false) => Ok(Self::System),
            (false, true) => Ok(Self::Launchd),
            (false, false) => Ok(Self::User),
        }
    }

    pub fn file(self) -> Result<PathBuf, Failure> {
        Ok(match self {
            Self::User => config_directory()?.join("systemd/user").join(UNIT),
            Self::System => Path::new("/etc/systemd/system").join(UNIT),
            Self::Launchd => std::env::home_dir().unwrap_or_default().join("Library/LaunchAgents/gaterook.plist"),
        })
    }

    pub fn serves(self, home: &Home) -> bool {
        let text = self.file().ok().and_then(|file| std::fs::read_to_string(file).ok());
        text.is_some_and(|text| self == Self::System || text.contains(&self.word(&home.path().to_string_lossy())))
    }

    /// The packaged file, for this program and this home.
    pub fn render(self, program: &Path, home: &Home, listen: Option<SocketAddr>) -> Result<String, Failure> {
        let own_home = (self != Self::System).then(|| ["--home".into(), home.path().display().to_string()]);
        let listen = listen.map(|address| ["--listen".into(), address.to_string()]);
        let program = program.display().to_string();
        let words: Vec<_> = [program.clone()].into_iter().chain(own_home.into_iter().chain(listen).flatten()).collect();
        if words.iter().any(|word| word.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)) {
            return Err(FailureKind::Invalid.because("a service's paths must be UTF-8, with no control character"));
        } else if self != Self::Launchd && program.contains(['$', '"', '\'', '\\']) {
            return Err(FailureKind::Invalid.because(format!("systemd cannot run a program at {program}; move it")));
        }
        let words: Vec<_> = words.iter().map(|word| self.word(word)).collect();
        Ok(match self {
            Self::User => {
                include_str!("../../../packaging/user/gaterook.service").replace("/usr/bin/gaterookd", &words.join(" "))
            }
            Self::System => include_str!("../../../packaging/system/gaterook.service")
                .replace("/usr/bin/gaterookd", &words.join(" ")),
            Self::Launchd => include_str!("../../../packaging/gaterook.plist")
                .replace("<string>/dev/null</string>", &self.word(&home.log().to_string_lossy()))
                .replace("<string>/usr/local/bin/gaterookd</string>", &words.join("\n    ")),
        })
    }

    /// One argument, whatever it holds.
    fn word(self, text: &str) -> String {
        match self {
            Self::Launchd => {
                format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
            }
            _ => {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$"))
            }
        }
    }

    /// Fails unless it can be spoken to.
    pub fn must_answer(self) -> Done {
        match self {
            Self::Launchd => launchctl(&["print", &domain()]),
            _ => self.systemctl(&["daemon-reload"]),
        }
        .map_err(|failure| {
            failure.kind.because(format!("{failure}. Without a service manager, use `gaterook service start`"))
        })
    }

    pub fn enable(self) -> Done {
        if self == Self::Launchd {
            let _ = self.disable();
            return launchctl(&["bootstrap", &domain(), &self.file()?.to_string_lossy()]);
        }
        [&["daemon-reload"][..], &["enable", UNIT], &["restart", UNIT]].iter().try_for_each(|step| self.systemctl(step))
    }

    pub fn disable(self) -> Done {
        match self {
            Self::Launchd => launchctl(&["bootout", &format!("{}/gaterook", domain())]),
            _ => self.systemctl(&["disable", "--now", UNIT]),
        }
    }

    pub fn start(self) -> Done {
        match self {
            Self::Launchd => launchctl(&["kickstart", &format!("{}/gaterook", domain())]),
            _ => self.systemctl(&["start", UNIT]),
        }
    }

    /// None if it logs to a file.
    pub fn journal(self) -> Option<Command> {
        let mut command = Command::new("journalctl");
        command.args([if self == Self::User { "--user-unit" } else { "--unit" }, UNIT, "--no-pager"]);
        (self != Self::Launchd).then_some(command)
    }

    pub fn systemctl(self, arguments: &[&str]) -> Done {
        run(Command::new("systemctl").args((self == Self::User).then_some("--user")).args(arguments), b"").map(drop)
    }
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn launchctl(arguments: &[&str]) -> Done {
    run(Command::new("launchctl").args(arguments), b"").map(drop)
}

/// Returns its stdout.
pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>, Failure> {
    let program = command.get_program().display().to_string();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(failed(format_args!("run {program}")))?;
    let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input));
    let output = child.wait_with_output().map_err(failed(format_args!("wait for {program}")))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(FailureKind::Failed
            .because(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_argument() {
        let home = |path: &str| Home::locate(Some(path.as_ref())).unwrap();
        let render = |manager: Manager, path| manager.render("/a b/gaterookd".as_ref(), &home(path), None);
        let unit = render(Manager::User, r#"/%h $A "b\"#).unwrap();
        assert!(unit.contains(r#"ExecStart="/a b/gaterookd" "--home" "/%%h $$A \"b\\""#), "{unit}");
        assert!(render(Manager::User, "/a\nExecStartPre=/b").is_err());

        let plist = render(Manager::Launchd, "/<a>&b").unwrap();
        let read = "import plistlib, sys; p = plistlib.loads(sys.stdin.buffer.read()); print(p['ProgramArguments'], p['StandardErrorPath'])";
        let read = run(Command::new("python3").args(["-c", read]), plist.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(read).unwrap(), "['/a b/gaterookd', '--home', '/<a>&b'] /<a>&b/daemon.log\n");
    }
}
