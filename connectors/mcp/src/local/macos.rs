//! The sandbox on macOS, by `sandbox-exec`.

use super::sandbox::{Grant, Sandbox};
use std::io;
use std::path::Path;
use std::process::{Child, Command};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
/// The last rule that matches decides.
const PROFILE: &str = r#"(version 1) (allow default) (deny file-write*)
    (deny file-read-data (subpath "/Users") (subpath "/Volumes") (subpath "/private/tmp") (subpath "/private/var/folders") (subpath "/private/var/lib"))
    (deny network-outbound (remote unix-socket)) (deny signal) (allow signal (target same-sandbox)) (deny appleevent-send) (deny lsopen)
    (deny mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))"#;
const NETWORK: &str = r#"(allow network-outbound (literal "/private/var/run/mDNSResponder"))"#;

pub fn spawn(program: &Path, prepare: impl Fn(&mut Command), sandbox: Option<&Sandbox>) -> io::Result<Child> {
    let mut command = Command::new(if sandbox.is_some() { SANDBOX_EXEC.as_ref() } else { program });
    if let Some(Sandbox { grants, network }) = sandbox {
        let (mut profile, mut count) = (format!("{PROFILE} {}", if *network { NETWORK } else { "(deny network*)" }), 0);
        // Each path is a parameter, so that none is ever read as a rule.
        let mut under = |path: &Path| {
            count += 1;
            command.arg("-D").arg(format!("P{count}={}", path.display()));
            format!(r#"(subpath (param "P{count}"))"#)
        };
        for Grant { path, may_write, except } in grants {
            let except: String = except.iter().map(|closed| format!("(require-not {})", under(closed))).collect();
            profile += &format!(
                " (allow file-read-data {} (require-all {} {except}))",
                if *may_write { "file-write*" } else { "" },
                under(path)
            );
        }
        command.args(["-p", &profile]).arg(program);
    }
    prepare(&mut command);
    command.spawn()
}

pub fn describe() -> Result<String, String> {
    match Path::new(SANDBOX_EXEC).exists() {
        true => Ok("sandbox-exec; it can use no Unix socket; a process that detaches itself is not ended".into()),
        false => Err("there is no sandbox-exec; to run it with no sandbox, set mcp.sandbox = false".into()),
    }
}
