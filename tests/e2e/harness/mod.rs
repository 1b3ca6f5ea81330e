/// Unwraps what a test cannot do without, or ends the test. [`missing`] has then said so.
macro_rules! need {
    ($thing:expr) => {
        match $thing {
            Some(thing) => thing,
            None => return,
        }
    };
}

macro_rules! assert_has {
    ($whole:expr, $part:expr) => {{
        let (whole, part) = ($whole.to_string(), $part.to_string());
        assert!(whole.contains(&part), "no `{part}` in: {whole}");
    }};
}

mod database;
mod faults;
mod issuer;
mod kube;
mod mcp;
mod mongo;
pub mod proxy;
mod redis;
mod remote;
mod rook;
pub mod server;
mod sshd;
mod terminal;
mod upstream;
mod web;

pub use database::{Database, ENCODED_PASSWORD, Engine, PASSWORD};
pub use faults::{Fault, Faults};
pub use issuer::{Issued, Issuer};
pub use kube::Kube;
pub use mcp::{Agent, Http, REVISIONS, http};
pub use mongo::Mongo;
pub use redis::Redis;
pub use rook::{PASSPHRASE, Ran, Rook, gaterook, read_all};
pub use sshd::Sshd;
pub use terminal::Terminal;
pub use upstream::{Fixture, in_tree, python};
pub use web::{Answer, Seen, Web};

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub const SHIP: &str = "UPDATE orders SET status = 'shipped', edits = edits + 1 WHERE id = 1001";

/// Only a hung test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn missing<T>(what: &str) -> Option<T> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let message = format!("{test} needs {what}, which is not here; `make test` tries to install it");
    assert!(std::env::var_os("CI").is_none(), "{message}");
    untested(&message);
    None
}

pub fn untested(what: &str) {
    // Not eprintln, which the test runner would hide.
    let _ = writeln!(std::io::stderr(), "\n*** NOT TESTED: {what} ***");
}

/// A file of an npm package that `tests/with-tools` has installed.
pub fn node_module(path: &str) -> Option<String> {
    let file = std::env::var("GATEROOK_TEST_NODE").map(|directory| format!("{directory}/node_modules/{path}"));
    file.ok().filter(|file| std::path::Path::new(file).exists()).or_else(|| missing(path))
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    let found = std::env::split_paths(&std::env::var_os("PATH")?).map(|it| it.join(program)).find(|it| it.exists());
    found.or_else(|| missing(program))
}

pub fn github_openapi() -> Option<String> {
    node_module("@octokit/openapi/generated/api.github.com.json")
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
