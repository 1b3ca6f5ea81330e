//! Large tables, large cells and many tables, through the bridge.

use crate::harness::*;
use crate::{median, report};
use serde_json::json;

/// A table `name` of this many rows, a power of ten.
pub fn fill(database: &Database, name: &str, digits: u32) {
    let tables = (0..digits).map(|i| format!("ten t{i}")).collect::<Vec<_>>().join(", ");
    let id = (0..digits).rev().map(|i| format!("t{i}.n * {}", 10_u32.pow(i))).collect::<Vec<_>>().join(" + ");
    database.run(&format!(
        "CREATE TABLE IF NOT EXISTS ten AS SELECT 0 AS n {};
         CREATE TABLE {name} (id integer PRIMARY KEY, batch integer, status varchar(20), total decimal(10, 2));
         INSERT INTO {name} SELECT {id} AS id, t0.n + 10 * t1.n, 'pending', 15.01 FROM {tables} ORDER BY id",
        (1..10).map(|n| format!("UNION ALL SELECT {n} ")).collect::<String>()
    ));
}

pub fn run() {
    for database in Database::each() {
        fill(&database, "big", 7);
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        let mut time = |what: &str, times, tool: &str, arguments: serde_json::Value, expected: &str| {
            let mut call = || assert_has!(agent.call(tool, arguments.clone()), expected);
            let first = median(1, &mut call);
            report(
                &format!("{:?}: {what} (the first took {} ms)", database.engine, first.as_millis()),
                median(times, call),
            );
        };
        time("ten million rows, no LIMIT", 21, "sql_query", json!({"sql": "SELECT * FROM big"}), "only the first 100");
        time("one row by its key", 2001, "sql_query", json!({"sql": "SELECT * FROM big WHERE id = 77"}), "pending");
        let huge = if database.engine == Engine::Sqlite { "zeroblob(100000000)" } else { "repeat('x', 100000000)" };
        time("a 100 MB cell, refused", 3, "sql_query", json!({"sql": format!("SELECT {huge}")}), "larger than");
        let large = if database.engine == Engine::Sqlite { "hex(zeroblob(8000000))" } else { "repeat('x', 16000000)" };
        time("a 16 MB cell, cut", 3, "sql_query", json!({"sql": format!("SELECT {large}")}), "were cut");
        println!("  the daemon's peak so far: {} MiB", rook.peak_mib().unwrap_or(0));

        for thousand in 0..10 {
            let tables: String = (0..1000).map(|i| format!("CREATE TABLE part_{thousand}_{i} (id integer);")).collect();
            database.run(&format!("BEGIN; {tables} COMMIT"));
        }
        time("10,000 tables, listed", 5, "sql_list_tables", json!({}), "truncated_reason");
        time("10,000 tables, searched", 5, "sql_list_tables", json!({"pattern": "7_777"}), "part_7_777");
        time("10,000 tables, one described", 5, "sql_describe_table", json!({"table": "big"}), "primary_key");
        rook.ok(&["connection", "edit", "shop", "--allow", "part_9_999"]);
        time("10,000 tables, one in scope", 3, "sql_list_tables", json!({}), "part_9_999");
    }
}
