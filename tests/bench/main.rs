//! `make bench`. Each part prints the figures that docs/performance.md quotes.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot be set up should stop")]

#[macro_use]
#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest of it")]
mod harness;

mod audit;
mod changes;
mod dashboard;
mod hosts;
mod load;
mod logs;
mod masking;
mod peers;
mod sql;
mod stores;
mod upstream;
mod wide;

use std::time::{Duration, Instant};

fn main() {
    let only: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if only == ["serve-echo"] {
        return peers::serve_echo();
    }
    let parts: [(_, fn()); _] = [
        ("peers", peers::run),
        ("wide", wide::run),
        ("masking", masking::run),
        ("audit", audit::run),
        ("sql", sql::run),
        ("changes", changes::run),
        ("stores", stores::run),
        ("hosts", hosts::run),
        ("logs", logs::run),
        ("upstream", upstream::run),
    ];
    for (name, run) in parts.into_iter().filter(|(name, _)| only.is_empty() || only.iter().any(|o| o == name)) {
        println!("\n{name}");
        run();
    }
}

fn median(times: usize, mut work: impl FnMut()) -> Duration {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed()
    };
    middle((0..times).map(time).collect())
}

fn middle<T: Ord + Copy>(mut times: Vec<T>) -> T {
    times.sort();
    times[times.len() / 2]
}

fn report(what: &str, time: Duration) {
    println!("  {what:<64}{:>9.2} ms", time.as_secs_f64() * 1e3);
}
