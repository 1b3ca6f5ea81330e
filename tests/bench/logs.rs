//! A log of 1 GB through the bridge, beside ripgrep.

use crate::harness::*;
use crate::{median, report};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::io::{BufWriter, Write};
use std::process::Command;

pub fn run() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("app.log");
    let (mut file, mut random) = (BufWriter::new(std::fs::File::create(&path).unwrap()), fastrand::Rng::with_seed(1));
    let (start, count) = (Timestamp::now() - SignedDuration::from_hours(100), 7_100_000);
    for i in 0..count {
        let (time, user) = (start + SignedDuration::from_millis(i * 50), random.u32(..99_999));
        let (level, what) =
            if i % 700_000 == 5 { ("ERROR", "connection Refused by db-7") } else { ("INFO", "request served") };
        let (id, millis) = (random.u64(..), random.u16(..900));
        writeln!(file, "{time:.3} {level} shop::http {what} path=/orders/{i} user=u{user}@example.com trace={id:016x} took={millis}ms ok").unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    println!("  {} MB", std::fs::metadata(&path).unwrap().len() / 1_000_000);

    let rook = Rook::serving_url(&format!("file://{}", path.display()), "prod", "", "");
    let mut agent = rook.agent();
    let mut time = |what: &str, times, arguments: serde_json::Value, expected: usize| {
        let search =
            || assert_eq!(agent.call("logs_search", arguments.clone())["entries"].as_array().unwrap().len(), expected);
        report(what, median(times, search));
    };
    time("its last 100 lines", 201, json!({}), 100);
    for (what, flags, query, syntax, expected) in [
        ("a rare text", "-iF", "connection refused", "text", 11),
        ("a text that is not there", "-iF", "deadlock", "text", 0),
        ("a regular expression", "-s", r"(Refused|reset) by db-\d+", "regex", 11),
    ] {
        let mut ripgrep = Command::new("rg");
        ripgrep.args([flags, "-N", query]).arg(&path);
        report(
            &format!("{what}: ripgrep"),
            median(5, || assert_eq!(ripgrep.output().unwrap().stdout.split(|it| *it == b'\n').count(), expected + 1)),
        );
        time(what, 5, json!({"query": query, "syntax": syntax}), expected);
    }
    time("every error", 5, json!({"level": "error"}), 11);
    time("100 lines from two days ago", 21, json!({"to": "48h"}), 100);
    println!("  the daemon's peak: {} MiB", rook.peak_mib().unwrap_or_default());
}
