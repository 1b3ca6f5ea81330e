//! Sorts a statement by its first word. What could be a read goes on to be judged on its syntax tree.

use super::lexer::{Lexed, Token};
use super::{Dialect, Rollback, Statement, pragma, show, tree};
use Dialect::{MySql, Oracle, Postgres, SqlServer, Sqlite};
use gaterook_api::Class;
use gaterook_core::Fault;

const ROUTINES: [&str; 8] = ["TRIGGER", "FUNCTION", "PROCEDURE", "PROC", "RULE", "EVENT", "PACKAGE", "BODY"];

/// A trigger's or routine's body has semicolons of its own. Such a statement is a schema change in any case, and
/// wherever the server can, it proves that it is only one before it runs.
pub(super) fn has_a_body(lexed: &Lexed) -> bool {
    let opens_with = |words: &[&str]| lexed.tokens.first().is_some_and(|first| lexed.is_any(first, words));
    let kind = lexed.tokens.iter().take(8).find(|token| {
        lexed.is_any(token, &ROUTINES)
            || lexed.is_any(token, &["TABLE", "INDEX", "VIEW", "TYPE", "SCHEMA", "SEQUENCE", ";"])
    });
    let defines = opens_with(&["CREATE"]) || (lexed.dialect == SqlServer && opens_with(&["ALTER"]));
    (defines && kind.is_some_and(|kind| lexed.is_any(kind, &ROUTINES)))
        || (lexed.dialect == Oracle && opens_with(&["BEGIN", "DECLARE"]))
}

pub(super) fn classify(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    let Some(first) = tokens.iter().find(|token| !lexed.is(token, "(")) else {
        return Err(Fault::Invalid("there is no statement".into()));
    };
    let word = lexed.text_of(first).to_ascii_uppercase();
    let has = |among: usize, words: &[&str]| tokens.iter().take(among).any(|token| lexed.is_any(token, words));
    let never = |why: &str| Statement::of(Class::Forbidden, format!("{word} {why}"));
    // What is not parsed is judged by its words.
    let by_words = |class, why: &str| Statement {
        names: tree::words_of(lexed, tokens),
        parsed: false,
        opaque: (has(1, &["DO", "CALL", "EXEC", "EXECUTE", "DBCC"]) || has_a_body(lexed))
            .then_some("it runs code".into()),
        sweeps: tokens.len() == 1 || has(usize::MAX, &["SCHEMA", "DATABASE", "CASCADE", "OWNED"]),
        may_move_data: has(usize::MAX, &["AS", "SELECT", "RENAME", "INHERIT", "ATTACH", "DETACH", "VIRTUAL", "CHANGE"])
            || has(usize::MAX, &["SYNONYM", "EXCHANGE", "SWITCH", "TRANSFER", "UNION"])
            || tokens.iter().filter(|token| lexed.is(token, "TABLE")).count() > 1
            || has(1, &["ALTER"])
                && (has(usize::MAX, &["SCHEMA"]) || has(usize::MAX, &["USING"]) && has(usize::MAX, &["TYPE"])),
        rollback: if must_run_alone(lexed, tokens) { Rollback::Alone } else { Rollback::Whole },
        ..Statement::of(class, format!("{word} {why}"))
    };
    Ok(match (word.as_str(), lexed.dialect) {
        ("SELECT" | "WITH" | "VALUES", _) | ("TABLE", Postgres | MySql) => tree::classify(lexed, tokens)?,
        ("SHOW", Postgres) => Statement::of(Class::Read, "it shows a setting"),
        ("SHOW", MySql) => show::classify(lexed, &tokens[1..])?,
        ("EXPLAIN" | "DESCRIBE" | "DESC", MySql) if show::is_just_a_table(lexed, &tokens[1..]) => {
            show::describing(lexed, tokens)
        }
        ("EXPLAIN", Postgres | Sqlite | MySql) | ("DESCRIBE" | "DESC", MySql) => explain(lexed, &tokens[1..])?,
        ("ANALYZE", MySql) if !has(3, &["TABLE", "TABLES"]) => explain(lexed, tokens)?,
        ("PRAGMA", Sqlite) => pragma::classify(lexed, &tokens[1..]),
        ("CHECKSUM", MySql) => by_words(Class::Unverified, "reads whole tables"),

        ("CALL", Postgres | MySql | Oracle)
            if let call @ Statement { calls: Some(_), .. } = tree::classify(lexed, tokens)? =>
        {
            Statement {
                names: call.names,
                calls: call.calls,
                parsed: true,
                ..by_words(Class::Schema, "runs code that can change the schema")
            }
        }
        ("DO" | "CALL", _) | ("EXEC" | "EXECUTE" | "DBCC", SqlServer) | ("BEGIN" | "DECLARE", Oracle) => {
            by_words(Class::Schema, "runs code that can change the schema")
        }
        ("BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT" | "RELEASE" | "LOCK", _)
        | ("UNLOCK" | "XA" | "SAVE", _) => {
            never("is transaction control, and each call already has its own transaction")
        }
        ("SET" | "RESET" | "DISCARD" | "DECLARE" | "FETCH" | "MOVE" | "CLOSE" | "PREPARE" | "EXECUTE", _)
        | ("DEALLOCATE" | "LISTEN" | "UNLISTEN" | "LOAD" | "ATTACH" | "DETACH" | "USE" | "HANDLER", _) => {
            never("works on a connection's state, and calls share connections")
        }
        ("ALTER", Oracle) if has(2, &["SESSION"]) => {
            never("SESSION works on a connection's state, and calls share connections")
        }
        ("CREATE", Postgres | Sqlite | MySql) if has(2, &["TEMP", "TEMPORARY", "GLOBAL", "LOCAL"]) => {
            never("of something temporary would not outlast the call; use a WITH query")
        }
        ("COPY" | "BULK", _) => never("reaches files and programs on the server; use SELECT or INSERT"),
        ("VACUUM", Sqlite) if has(usize::MAX, &["INTO"]) => never("INTO writes a file"),

        ("INSERT" | "UPDATE" | "DELETE" | "MERGE" | "REPLACE", _) => Statement {
            class: Class::Write,
            reason: format!("{word} changes rows").into(),
            is_query: false,
            ..tree::classify(lexed, tokens)?
        },
        ("VACUUM" | "ANALYZE" | "ANALYSE" | "REFRESH" | "NOTIFY" | "CHECKPOINT", _)
        | ("KILL" | "OPTIMIZE" | "CHECK" | "FLUSH", MySql) => by_words(Class::Write, "changes the server's state"),
        ("CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "GRANT" | "REVOKE" | "COMMENT" | "REINDEX" | "CLUSTER", _)
        | ("REASSIGN" | "SECURITY" | "IMPORT" | "RENAME" | "REPAIR" | "DENY" | "KILL" | "FLASHBACK" | "PURGE", _) => {
            by_words(Class::Schema, "is a schema change")
        }
        _ => {
            let shown = lexed.text_of(first);
            return Err(Fault::Invalid(format!(
                "Gaterook knows no statement of this database that starts with `{shown}`"
            )));
        }
    })
}

/// For a statement that is neither a query nor a change of rows.
fn must_run_alone(lexed: &Lexed, tokens: &[Token]) -> bool {
    let opens = |phrases: &str| {
        phrases
            .split(", ")
            .any(|phrase| tokens.get(..phrase.split(' ').count()).is_some_and(|start| lexed.has_phrase(start, phrase)))
    };
    match lexed.dialect {
        // These commit before and after each such statement.
        MySql | Oracle => true,
        Sqlite => opens("VACUUM"),
        SqlServer => opens(
            "KILL, CREATE DATABASE, ALTER DATABASE, DROP DATABASE, CREATE FULLTEXT, ALTER FULLTEXT, DROP FULLTEXT",
        ),
        Postgres => {
            opens(
                "VACUUM, CLUSTER, ALTER SYSTEM, CREATE DATABASE, DROP DATABASE, CREATE TABLESPACE, DROP TABLESPACE, \
                 REINDEX SCHEMA, REINDEX DATABASE, REINDEX SYSTEM, CREATE SUBSCRIPTION, ALTER SUBSCRIPTION, DROP SUBSCRIPTION",
            ) || (lexed.has_phrase(tokens, "CONCURRENTLY") && !opens("REFRESH") && !has_a_body(lexed))
        }
    }
}

/// `tokens` follow the word EXPLAIN. Unless it analyses, nothing runs but what the planner evaluates.
fn explain(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    let opens_query = |token| lexed.is_any(token, &["(", "SELECT", "WITH", "VALUES", "TABLE"]);
    let options = match tokens {
        [open, next, ..] if lexed.is(open, "(") && !opens_query(next) => {
            tokens.iter().position(|token| lexed.is(token, ")")).map_or(tokens.len(), |close| close + 1)
        }
        _ => {
            let words: &[&str] = match lexed.dialect {
                Sqlite => &["QUERY", "PLAN"],
                MySql => &["ANALYZE", "EXTENDED", "PARTITIONS", "FORMAT", "=", "JSON", "TREE", "TRADITIONAL"],
                _ => &["ANALYZE", "ANALYSE", "VERBOSE"],
            };
            tokens.iter().take_while(|token| lexed.is_any(token, words)).count()
        }
    };
    let (options, inner) = tokens.split_at(options);
    let first = inner.iter().find(|token| !lexed.is(token, "("));
    if first.is_some_and(|first| lexed.is_any(first, &["EXPLAIN", "DESCRIBE", "DESC", "ANALYZE"])) {
        return Err(Fault::Invalid("EXPLAIN cannot explain an EXPLAIN".into()));
    } else if lexed.dialect == MySql && first.is_some_and(|first| lexed.is(first, "FOR")) {
        if inner.len() != 3 || !lexed.is(&inner[1], "CONNECTION") {
            return Err(Fault::Invalid("only FOR CONNECTION can follow EXPLAIN; put the schema in each name".into()));
        }
        let opaque = Some("it shows another session's plan".into());
        return Ok(Statement { opaque, ..show::describing(lexed, &[]) });
    }
    let analyses = options.iter().enumerate().any(|(i, option)| {
        lexed.is_any(option, &["ANALYZE", "ANALYSE", "\"analyze\""])
            && !options.get(i + 1).is_some_and(|value| lexed.is_any(value, &["FALSE", "OFF", "0"]))
    });
    let mut statement = classify(lexed, inner)?;
    if !analyses && statement.class == Class::Write {
        // The functions that it names still count, as the planner may call them.
        statement = tree::classify(lexed, inner)?;
        if statement.class == Class::Write {
            statement.reclassify(Class::Read, "it only plans");
        }
    }
    Ok(Statement { is_query: false, explains: true, start: inner[0].range.start, ..statement })
}
