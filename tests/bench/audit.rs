//! An audit of a million records, written by real calls, and read through the CLI.

use crate::harness::*;
use crate::{median, report};
use serde_json::json;

pub fn run() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.apply("[policies.dev]\ncalls_per_minute = 1000000000");
    rook.ok(&["client", "add", "rare", "--endpoint", "debug"]);
    let read = json!({"name": "sql_query", "arguments": {"sql": "SELECT * FROM orders WHERE id = 1001"}});
    let mut traced = read.clone();
    traced["_meta"] = json!({"traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01")});
    Agent::bridge(&rook, "rare", "2025-11-25").request("tools/call", traced);
    let mut agent = rook.agent();
    for _ in 0..500_000 / 50 {
        (0..50).for_each(|_| _ = agent.send("tools/call", read.clone()));
        (0..50).for_each(|_| assert_eq!(Agent::result(&agent.receive())["rows"][0][0], 1001));
        agent.heard.clear();
    }
    rook.stop();
    report("start, with every record verified", median(1, || rook.start()));
    println!("  {} records", rook.json(&["audit", "verify"])["records"]);
    for filter in [
        &["--client", "agent", "--tool", "sql_query"][..],
        &["--client", "rare"],
        &["--decision", "refuse"],
        &["--trace", TRACE],
        &["--connection", "shop", "--until", "20s"],
    ] {
        let list = [&["audit", "list"], filter].concat();
        report(&list.join(" "), median(21, || drop(rook.ok(&list))));
    }
    report(
        "audit list --search, which nothing matches",
        median(3, || drop(rook.ok(&["audit", "list", "--search", "zzz"]))),
    );
    crate::dashboard::run(&rook);
    report("insights, over all of them", median(3, || drop(rook.ok(&["insights"]))));
}
