//! From an agent's text to one classified statement. Pure: the server's catalogue comes later.
//!
//! The lexer finds the statement by the engine's own rules. Its first word sorts out all that cannot be a read, and
//! what could be one is judged on its syntax tree.

mod lexer;
mod pragma;
mod respell;
mod tree;

pub use pragma::is_reading_pragma;
pub use tree::{Name, NameKind};

use gaterook_api::Class;
use gaterook_core::Fault;
use lexer::{Lexed, Token};
use std::borrow::Cow;
use std::collections::BTreeSet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

#[derive(Debug)]
pub struct Statement {
    /// What both the parser and the server get: the agent's text with comments and the final `;` blanked. Each
    /// character keeps its place, so the server's error positions hold.
    pub text: String,
    pub class: Class,
    pub reason: Cow<'static, str>,
    /// Whether it can be a cursor's query.
    pub is_query: bool,
    /// False if the parser refused it, so that `names` is not the whole story.
    pub parsed: bool,
    /// What the catalogue must vouch for before this is a read.
    pub names: BTreeSet<Name>,
    /// Whether, for all that is known, it makes a table with `SELECT INTO`.
    may_create: bool,
}

impl Statement {
    /// A query that the connector wrote itself.
    pub fn own(text: String) -> Self {
        Self { text, is_query: true, ..Self::of(Class::Read, "it reads the catalogue") }
    }

    fn of(class: Class, reason: impl Into<Cow<'static, str>>) -> Self {
        let (text, names, reason) = (String::new(), BTreeSet::new(), reason.into());
        Self { text, class, reason, is_query: false, parsed: true, names, may_create: false }
    }

    pub fn reclassify(&mut self, class: Class, reason: impl Into<Cow<'static, str>>) {
        (self.class, self.reason) = (class, reason.into());
    }

    /// What cannot be shown harmless is, when sent as a change, taken for one.
    pub fn offer_as_change(&mut self) {
        if self.class == Class::Unverified {
            self.class = if self.may_create { Class::Schema } else { Class::Write };
        }
    }
}

pub async fn classify(sql: &str, dialect: Dialect) -> Result<Statement, Fault> {
    /// A tree is as deep as `1+1+…` is long, and is dropped by recursion. This much fits any thread's stack.
    const INLINE_BYTES: usize = 2048;
    /// Enough for the longest statement. Untouched, it costs only address space.
    const STACK_BYTES: usize = 256 << 20;
    if sql.len() <= INLINE_BYTES {
        return classify_text(sql, dialect);
    }
    let (sql, (sender, receiver)) = (sql.to_owned(), tokio::sync::oneshot::channel());
    let parse = move || drop(sender.send(classify_text(&sql, dialect)));
    let failed = |cause: &dyn std::fmt::Display| Fault::Invalid(format!("the statement could not be parsed: {cause}"));
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(parse).map_err(|cause| failed(&cause))?;
    receiver.await.map_err(|cause| failed(&cause))?
}

fn classify_text(sql: &str, dialect: Dialect) -> Result<Statement, Fault> {
    let lexed = Lexed::new(sql, dialect).map_err(Fault::Invalid)?;
    let statement = if lexed.tokens.iter().any(|token| lexed.is(token, ";")) && !has_a_body(&lexed) {
        Statement::of(Class::Forbidden, "it holds more than one statement; send one at a time")
    } else {
        classify_tokens(&lexed, &lexed.tokens)?
    };
    Ok(Statement { text: lexed.text, ..statement })
}

/// A trigger's or routine's body has semicolons of its own. Such a statement is a schema change in any case, and
/// the server proves that it is only one before it runs.
fn has_a_body(lexed: &Lexed) -> bool {
    let mut opening = lexed.tokens.iter().take(4);
    opening.next().is_some_and(|first| lexed.is(first, "CREATE"))
        && opening.any(|token| lexed.is_any(token, &["TRIGGER", "FUNCTION", "PROCEDURE", "RULE"]))
}

fn classify_tokens(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    use Dialect::{Postgres, Sqlite};
    let Some(first) = tokens.iter().find(|token| !lexed.is(token, "(")) else {
        return Err(Fault::Invalid("there is no statement".into()));
    };
    let word = lexed.text_of(first).to_ascii_uppercase();
    let has = |among: usize, words: &[&str]| tokens.iter().take(among).any(|token| lexed.is_any(token, words));
    let never = |why: &str| Statement::of(Class::Forbidden, format!("{word} {why}"));
    Ok(match (word.as_str(), lexed.dialect) {
        ("SELECT" | "WITH" | "VALUES", _) | ("TABLE", Postgres) => tree::classify(lexed, tokens)?,
        ("EXPLAIN", _) => explain(lexed, &tokens[1..])?,
        ("SHOW", Postgres) => Statement::of(Class::Read, "it shows a setting"),
        ("PRAGMA", Sqlite) => pragma::classify(lexed, &tokens[1..]),

        ("BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT" | "RELEASE" | "LOCK", _) => {
            never("is transaction control, and each call already has its own transaction")
        }
        ("SET" | "RESET" | "DISCARD" | "DECLARE" | "FETCH" | "MOVE" | "CLOSE" | "PREPARE" | "EXECUTE", _)
        | ("DEALLOCATE" | "LISTEN" | "UNLISTEN" | "LOAD" | "ATTACH" | "DETACH" | "USE", _) => {
            never("works on a connection's state, and calls share connections")
        }
        ("CREATE", _) if has(2, &["TEMP", "TEMPORARY", "GLOBAL", "LOCAL"]) => {
            never("of something temporary would not outlast the call; use a WITH query")
        }
        ("COPY", _) => never("reaches files and programs on the server; use SELECT or INSERT"),
        ("VACUUM", Sqlite) if has(3, &["INTO"]) => never("INTO writes a file"),

        ("INSERT" | "UPDATE" | "DELETE" | "MERGE" | "REPLACE", _) => {
            Statement::of(Class::Write, format!("{word} changes rows"))
        }
        ("VACUUM" | "ANALYZE" | "ANALYSE" | "REFRESH" | "NOTIFY" | "CHECKPOINT", _) => {
            Statement::of(Class::Write, format!("{word} changes the server's state"))
        }
        ("CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "GRANT" | "REVOKE" | "COMMENT" | "REINDEX" | "CLUSTER", _)
        | ("REASSIGN" | "SECURITY" | "IMPORT", _) => Statement::of(Class::Schema, format!("{word} is a schema change")),
        ("DO" | "CALL", _) => Statement::of(Class::Schema, format!("{word} runs code that can change the schema")),
        _ => {
            let shown = lexed.text_of(first);
            return Err(Fault::Invalid(format!("no statement of this database starts with `{shown}`")));
        }
    })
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
                Dialect::Postgres => &["ANALYZE", "ANALYSE", "VERBOSE"],
                Dialect::Sqlite => &["QUERY", "PLAN"],
            };
            tokens.iter().take_while(|token| lexed.is_any(token, words)).count()
        }
    };
    let (options, inner) = tokens.split_at(options);
    if inner.iter().find(|token| !lexed.is(token, "(")).is_some_and(|first| lexed.is(first, "EXPLAIN")) {
        return Err(Fault::Invalid("EXPLAIN cannot explain an EXPLAIN".into()));
    }
    let analyses = options.iter().enumerate().any(|(i, option)| {
        lexed.is_any(option, &["ANALYZE", "ANALYSE", "\"analyze\""])
            && !options.get(i + 1).is_some_and(|value| lexed.is_any(value, &["FALSE", "OFF", "0"]))
    });
    let mut statement = classify_tokens(lexed, inner)?;
    if !analyses && statement.class == Class::Write {
        // The functions that it names still count, as the planner may call them.
        statement = tree::classify(lexed, inner)?;
        if statement.class == Class::Write {
            statement.reclassify(Class::Read, "it only plans");
        }
    }
    Ok(Statement { is_query: false, ..statement })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Class::{Forbidden, Read, Schema, Unverified, Write};

    fn postgres(sql: &str) -> Result<Statement, Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(classify(sql, Dialect::Postgres))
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
            let error = postgres(&format!("SELECT {}1", opening.repeat(20_000))).unwrap_err();
            assert!(error.to_string().contains("nested"), "{opening}: {error}");
        }
    }
}
