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
mod mcp;
mod mongo;
pub mod proxy;
mod redis;
mod remote;
mod rook;
pub mod server;
mod terminal;

pub use database::{Database, ENCODED_PASSWORD, Engine, PASSWORD};
pub use mcp::{Agent, Http, REVISIONS, http};
pub use mongo::Mongo;
pub use redis::Redis;
pub use rook::{PASSPHRASE, Ran, Rook, gaterook, read_all};
pub use terminal::Terminal;

use std::io::Write;
use std::time::{Duration, Instant};

pub const SHIP: &str = "UPDATE orders SET status = 'shipped', edits = edits + 1 WHERE id = 1001";

/// Only a hung test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn missing<T>(what: &str) -> Option<T> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let message = format!("NOT TESTED: {test} needs {what}, which is not here; `make test` tries to install it");
    assert!(std::env::var_os("CI").is_none(), "{message}");
    // Not eprintln, which the test runner would hide.
    let _ = writeln!(std::io::stderr(), "\n*** {message} ***");
    None
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
