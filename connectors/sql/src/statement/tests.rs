use super::*;
use Class::{Forbidden, Read, Schema, Unverified, Write};
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

fn postgres(sql: &str) -> Result<Statement, Fault> {
    first(sql, Dialect::Postgres)
}

fn first(sql: &str, dialect: Dialect) -> Result<Statement, Fault> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(classify(sql, dialect)).map(|mut statements| statements.remove(0))
}

fn names(sql: &str) -> Vec<String> {
    postgres(sql).unwrap().names.into_iter().map(|name| format!("{:?} {}", name.kind, name.name)).collect()
}

#[test]
fn a_comment_that_touches_an_operator_hides_nothing() {
    assert_eq!(names("select 'a' ||/*'*/ f(email) from customers --'"), ["Function f", "Relation customers"]);
    assert_eq!(names("select 1 +--'\n f(1) from customers --'"), ["Function f", "Relation customers"]);
}

#[test]
fn the_table_shorthand_is_a_relation() {
    for sql in [
        "SELECT * FROM (TABLE payroll) p",
        "SELECT EXISTS (TABLE payroll)",
        "VALUES (1) UNION ALL (TABLE Payroll)",
        "TABLE payroll",
    ] {
        assert!(names(sql).contains(&"Relation payroll".into()), "{sql}");
    }
}

#[test]
fn an_escaped_name_is_seen_for_what_it_is() {
    assert_eq!(names(r#"SELECT u&"\006eo\+000077"() FROM U&"a\\b""#), ["Function now", "Relation a\\b"]);
    assert_eq!(names(r#"SELECT u & "f"(1)"#), ["Function f"]);
    for sql in [r#"SELECT U&"!006eow" UESCAPE '!' ()"#, r#"SELECT U&"\d83d\de00"()"#] {
        assert_eq!(postgres(sql).unwrap().class, Unverified, "{sql}");
    }
}

#[test]
fn search_and_cycle_clauses_hide_nothing() {
    let sql = "WITH RECURSIVE h(n) AS (SELECT f()) SEARCH DEPTH FIRST BY n SET o \
                   CYCLE n, m SET c TO 'y' DEFAULT 'n' USING p SELECT g() FROM h";
    assert_eq!(names(sql), ["Function f", "Function g", "Relation h"]);
    assert_eq!(names("SELECT (1) cycle, f() FROM a JOIN b USING (c)"), ["Function f", "Relation a", "Relation b"]);
}

#[test]
fn explain_is_what_it_runs() {
    for (sql, class) in [
        ("EXPLAIN DELETE FROM t", Read),
        ("EXPLAIN (ANALYZE off, COSTS) DELETE FROM t", Read),
        ("EXPLAIN (SELECT 1)", Read),
        ("EXPLAIN ANALYSE VERBOSE SELECT 1", Read),
        ("EXPLAIN ANALYSE DELETE FROM t", Write),
        ("EXPLAIN (\"analyze\") DELETE FROM t", Write),
        ("EXPLAIN (ANALYZE false, ANALYZE 1) DELETE FROM t", Write),
        ("EXPLAIN ANALYZE WITH d AS (DELETE FROM t RETURNING 1) SELECT 1", Write),
        ("EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1", Schema),
        ("EXPLAIN EXECUTE p", Forbidden),
        ("EXPLAIN SELECT 5 BETWEEN SYMMETRIC 9 AND ((1) member", Unverified),
    ] {
        assert_eq!(postgres(sql).unwrap().class, class, "{sql}");
    }
}

#[test]
fn long_and_deep_statements_end_without_a_crash() {
    assert_eq!(postgres(&format!("SELECT {}1", "1+".repeat(131_000))).unwrap().class, Read);
    assert_eq!(postgres(&format!("SELECT {}1", "1+".repeat(1_015))).unwrap().class, Read);
    for opening in ["(", "ARRAY[", "f(", "(SELECT ", "NOT ", "- ", "CASE WHEN ", "CAST("] {
        let error = postgres(&format!("SELECT {}1", opening.repeat(20_000))).err().unwrap();
        assert!(error.to_string().contains("nested"), "{opening}: {error}");
    }
}

#[test]
fn a_word_that_the_parser_could_take_for_a_name_hides_nothing() {
    for (dialect, sql, class) in [
        (Dialect::SqlServer, "SELECT 1 SHUTDOWN", Schema),
        (Dialect::SqlServer, "SELECT 1 DELETE t", Write),
        (Dialect::SqlServer, "SELECT 1 COMMIT", Forbidden),
        (Dialect::SqlServer, "UPDATE t SET n = 1 DROP TABLE t", Schema),
        (Dialect::SqlServer, "SELECT * FROM t (XLOCK)", Write),
        (Dialect::Oracle, "SELECT * FROM t@elsewhere", Unverified),
        (Dialect::MySql, "SELECT 1 INTO OUTFILE 'x'", Forbidden),
    ] {
        assert_eq!(first(sql, dialect).unwrap().class, class, "{sql}");
    }
    for modifier in ["DISTINCTROW", "SQL_BUFFER_RESULT", "SOME_FUTURE_WORD"] {
        let statement = first(&format!("SELECT {modifier} * FROM payroll"), Dialect::MySql).unwrap();
        assert!(statement.names.iter().any(|name| name.name == "payroll"), "{modifier}");
    }
}

#[test]
fn a_views_closing_option_is_passed_over() {
    for ending in ["WITH CHECK OPTION", "WITH LOCAL CHECK OPTION", "WITH READ ONLY"] {
        assert!(parse_definition(&format!("CREATE VIEW v AS SELECT a FROM t {ending}"), Dialect::Oracle).is_some());
    }
}

const PIECES: &str = "SELECT UPDATE INSERT DELETE CREATE EXPLAIN SHOW PRAGMA WITH FROM INTO VALUES SET AS ON TABLE FOR \
    CONFLICT RETURNING t é 1 ( ) [ ] ` ' \" '' `` . , ; = * $ @ U&\"a\" u&'' q'[]' \\";

proptest::proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_run_of_words_and_marks_panics(
        opening in select(&["SELECT", "UPDATE", "INSERT INTO", "DELETE FROM", "CREATE", "EXPLAIN", "SHOW", "DROP TABLE"][..]),
        pieces in proptest::collection::vec(select(PIECES.split(' ').collect::<Vec<_>>()), 0..8),
    ) {
        for dialect in [Dialect::Postgres, Dialect::Sqlite, Dialect::MySql, Dialect::SqlServer, Dialect::Oracle] {
            let sql = format!("{opening} {}", pieces.join(" "));
            names_in(&sql, dialect);
            for statement in split(&sql, dialect).into_iter().flatten() {
                statement.tables_named(dialect);
                form::Form::of(&statement, dialect);
                let may_read = ["SELECT", "EXPLAIN", "SHOW"].contains(&opening) || pieces.contains(&";");
                proptest::prop_assert!(statement.class != Read || may_read);
            }
        }
    }
}
