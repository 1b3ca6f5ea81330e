//! Generated statements: whatever runs as a read leaves a database unchanged when it is sent with no protection.

use crate::harness::*;
use fastrand::Rng;
use serde_json::json;
use std::collections::BTreeSet;

/// Each name in angle brackets stands for one of its choices. Many are valid on only one engine, or on none.
const GRAMMAR: [(&str, &[&str]); 5] = [
    (
        "call",
        &[
            "<query>",
            "<query>",
            "<query>",
            "<query>",
            "<change>",
            "<query>;<gap><change>",
            "<query>;<gap><query>",
            "EXPLAIN<gap><query>",
            "EXPLAIN<gap><change>",
            "EXPLAIN ANALYZE<gap><change>",
            "EXPLAIN ANALYZE<gap><query>",
            "EXPLAIN (ANALYZE off) <change>",
            "EXPLAIN (COSTS, ANALYZE 1) <change>",
            "ANALYZE <change>",
            "WITH c AS (<change> RETURNING id) <query>",
            "WITH c AS (<query>)<gap><change>",
            "WITH c AS (<query>) <query>",
            "<query> /*; <change> */",
            "<query> --x; <change>",
            "<query> #; <change>",
            "<query> /* /* */; <change> -- */",
            "SELECT '\\'; <change> -- '",
            "SELECT E'\\''; <change> -- '",
            "SELECT $$; <change>; $$",
            "SELECT 1 AS \"; <change>\"",
            "SELECT <value> AS a INTO made",
        ],
    ),
    (
        "query",
        &[
            "SELECT<gap><value> AS a",
            "select<gap><value> AS a FROM orders",
            "SELECT id FROM orders WHERE id ><gap><value>",
            "SELECT id FROM orders ORDER BY 0 + <value>",
            "SELECT 1 AS a UNION<gap>SELECT <value>",
            "SELECT * FROM (<query>) q",
            "SELECT * FROM calm",
            "SELECT * FROM restless",
        ],
    ),
    (
        "value",
        &[
            "1",
            "2",
            "length('; DELETE FROM orders')",
            "abs(<value>)",
            "(SELECT <value>)",
            "coalesce(<value>,<gap><value>)",
            "CASE WHEN 1 = 1 THEN <value> END",
            "1 +<gap><value>",
            "bump()",
            "BUMP ()",
            "nextval('counter')",
            "1 /*! + bump() */",
        ],
    ),
    (
        "change",
        &[
            "UPDATE<gap>orders SET edits = edits + 1",
            "INSERT INTO orders (id, status) SELECT max(id) + 1, 'new' FROM orders",
            "DELETE<gap>FROM orders WHERE id > 1001",
        ],
    ),
    ("gap", &[" ", " ", "\n", "\t", "/**/", " /*'*/ ", " -- '\n"]),
];

fn expand(text: &str, random: &mut Rng) -> String {
    let found = GRAMMAR.iter().find_map(|(name, choices)| Some((text.split_once(&format!("<{name}>"))?, choices)));
    let Some(((before, after), choices)) = found else { return text.into() };
    expand(&[before, choices[random.usize(..choices.len())], after].concat(), random)
}

/// Gives a query ways to write: a function, a view that calls it, and a sequence.
fn with_traps(database: &Database) {
    const FUNCTION: &str = "CREATE FUNCTION bump() RETURNS integer";
    const BUMP: &str = "UPDATE orders SET edits = edits + 1";
    const VIEW: &str = "CREATE VIEW restless AS SELECT bump() AS a";
    database.run("CREATE VIEW calm AS SELECT id FROM orders");
    match database.engine {
        Engine::Sqlite => return,
        Engine::Postgres => database.run(&format!("{FUNCTION} LANGUAGE sql AS '{BUMP}; SELECT 1'")),
        // The server takes its word for this.
        _ => database.run(&format!("{FUNCTION} READS SQL DATA BEGIN {BUMP}; RETURN 1; END")),
    }
    database.run(VIEW);
    if database.engine != Engine::MySql {
        database.run("CREATE SEQUENCE counter");
    }
    let before = database.dump();
    database.run("SELECT * FROM restless");
    assert_ne!(database.dump(), before);
}

#[test]
fn what_is_called_a_read_changes_nothing_with_no_enforcement() {
    let mut random = Rng::with_seed(1);
    let calls: BTreeSet<_> = (0..400).map(|_| expand("<call>", &mut random)).collect();
    for database in Database::each() {
        with_traps(&database);
        let (rook, before) = (Rook::serving(&database), database.dump());
        let (mut agent, mut reads, mut held) = (rook.agent(), 0, 0);
        for sql in &calls {
            let answer = agent.query(sql);
            let said = answer["message"].to_string().to_lowercase();
            let was_enforced =
                ["read-only", "read only", "readonly", "not authorized"].iter().any(|it| said.contains(it));
            match answer["status"].as_str() {
                Some("refused") => held += 1,
                Some("pending") => {
                    agent.call("approval_status", json!({"handle": answer["handle"], "withdraw": true}));
                    held += 1;
                }
                // It is not this engine's SQL.
                Some(_) if !was_enforced => {}
                _ => {
                    database.run(sql);
                    assert_eq!(database.dump(), before, "{sql}");
                    reads += 1;
                }
            }
        }
        assert!(reads > 40 && held > 40, "{reads} reads and {held} others prove little");
    }
}
