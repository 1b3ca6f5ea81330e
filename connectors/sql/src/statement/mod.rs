//! From an agent's text to one classified statement. Pure: the server's catalogue comes later.
//!
//! The lexer finds the statement by the engine's own rules. Its first word sorts out all that cannot be a read, and
//! what could be one is judged on its syntax tree.

mod dialect;
mod lexer;
mod pragma;
mod respell;
mod tree;

pub use dialect::Dialect;
pub use pragma::is_reading_pragma;
pub use tree::{Name, NameKind, parse_definition, relations_in, words};

use crate::guard::Shape;
use gaterook_api::Class;
use gaterook_core::{Fault, Recalled, is_sensitive_name};
use lexer::{Lexed, Token};
use std::borrow::Cow;
use std::collections::BTreeSet;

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
    /// It is an EXPLAIN, of the statement that starts at `start`.
    pub explains: bool,
    start: usize,
    /// Why it could read any table at all, if it could.
    pub opaque: Option<Cow<'static, str>>,
    /// It acts on tables, or tells of them, without naming them.
    sweeps: bool,
    /// Its words suggest that it copies or renames what it names.
    pub may_move_data: bool,
    /// A name or string in it ends as a credential's name does.
    pub names_a_credential: bool,
    /// The text for the audit, if that must differ.
    pub on_record: Option<String>,

    /// What to mask in its result.
    pub shape: Option<Shape>,
    pub probes_masked: bool,
    /// An error that it raises while it runs may hold a masked value.
    pub discreet: bool,
    /// The values of its placeholders, in order.
    pub values: Vec<String>,
}

/// A tag, and the type of what it is compared with.
pub struct Binding {
    pub tag: Recalled,
    pub type_name: Option<String>,
}

impl Statement {
    fn of(class: Class, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            text: String::new(),
            class,
            reason: reason.into(),
            is_query: false,
            parsed: true,
            names: BTreeSet::new(),
            may_create: false,
            explains: false,
            start: 0,
            opaque: None,
            sweeps: false,
            may_move_data: false,
            names_a_credential: false,
            on_record: None,
            shape: None,
            probes_masked: false,
            discreet: false,
            values: Vec::new(),
        }
    }

    /// Parsed anew, as a tree is too deep to keep or drop on just any thread.
    pub fn tree(&self, dialect: Dialect) -> Option<sqlparser::ast::Statement> {
        let lexed = Lexed::new(&self.text[self.start..], dialect).ok().filter(|_| self.parsed)?;
        tree::parse(&lexed, &lexed.tokens).ok()
    }

    /// Why there is no telling which tables it reaches.
    pub fn unchecked(&self, has_scope: bool) -> Option<Cow<'static, str>> {
        self.opaque.clone().or((self.sweeps && has_scope).then_some("it reaches tables without naming them".into()))
    }

    /// Keeps these constants out of the audit.
    pub fn withhold(&mut self, constants: &BTreeSet<String>, dialect: Dialect) {
        let Some(lexed) = (!constants.is_empty()).then(|| Lexed::new(&self.text, dialect).ok()).flatten() else {
            return;
        };
        let bare = |text: &str| text.replace(['\'', '"', '\\'], "");
        let constants: BTreeSet<_> = constants.iter().map(|constant| bare(constant)).collect();
        let (mut text, mut from) = (String::new(), 0);
        for token in lexed.tokens.iter().filter(|token| constants.contains(&bare(lexed.text_of(token)))) {
            text = text + &self.text[from..token.range.start] + "‹masked›";
            from = token.range.end;
        }
        self.on_record = Some(text + &self.text[from..]);
    }

    /// Puts a placeholder where each tag stands.
    pub fn bind(&mut self, bindings: Vec<Binding>, dialect: Dialect) -> Result<(), Fault> {
        if bindings.is_empty() {
            return Ok(());
        }
        let (lexed, mut text, mut from) = (Lexed::new(&self.text, dialect).map_err(Fault::Invalid)?, String::new(), 0);
        for token in &lexed.tokens {
            let spelt = lexed.text_of(token);
            if spelt == "$" {
                return Err(Fault::Invalid(lexer::NO_PARAMETERS.into()));
            } else if let Some(binding) = bindings.iter().find(|binding| spelt.trim_matches('\'') == binding.tag.marker)
            {
                self.values.push(binding.tag.value.clone());
                text += &self.text[from..token.range.start];
                text += &format!(" {} ", dialect.placeholder(self.values.len(), binding.type_name.as_deref()));
                from = token.range.end;
            }
        }
        self.text = text + &self.text[from..];
        Ok(())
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
    let sql = sql.to_owned();
    with_stack_for(sql.len(), move || classify_text(&sql, dialect)).await
}

/// Runs work on the trees of this much SQL. A tree is as deep as `1+1+…` is long, and is dropped by recursion.
pub async fn with_stack_for<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    /// This much fits any thread's stack.
    const INLINE_BYTES: usize = 2048;
    /// Enough for the longest statement. Untouched, it costs only address space.
    const STACK_BYTES: usize = 256 << 20;
    if bytes <= INLINE_BYTES {
        return work();
    }
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let failed = |cause: &dyn std::fmt::Display| Fault::Invalid(format!("the statement could not be parsed: {cause}"));
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || drop(sender.send(work())))
        .map_err(|cause| failed(&cause))?;
    receiver.await.map_err(|cause| failed(&cause))?
}

fn classify_text(sql: &str, dialect: Dialect) -> Result<Statement, Fault> {
    let lexed = Lexed::new(sql, dialect).map_err(Fault::Invalid)?;
    let statement = if lexed.tokens.iter().any(|token| lexed.is(token, ";")) && !has_a_body(&lexed) {
        Statement::of(Class::Forbidden, "it holds more than one statement; send one at a time")
    } else {
        classify_tokens(&lexed, &lexed.tokens)?
    };
    let names_a_credential =
        lexed.tokens.iter().any(|token| lexed.text_of(token).split(['.', ',']).any(is_sensitive_name));
    Ok(Statement { text: lexed.text, names_a_credential, ..statement })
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
    // What is not parsed is judged by its words.
    let by_words = |class, reason: String| Statement {
        names: tree::words_of(lexed, tokens),
        parsed: false,
        opaque: (has(1, &["DO", "CALL"])
            || has(4, &["FUNCTION", "PROCEDURE", "TRIGGER", "RULE"]) && has(1, &["CREATE"]))
        .then_some("it runs code".into()),
        sweeps: tokens.len() == 1 || has(usize::MAX, &["SCHEMA", "DATABASE", "CASCADE", "OWNED"]),
        may_move_data: has(usize::MAX, &["AS", "SELECT", "RENAME", "INHERIT", "ATTACH", "DETACH", "VIRTUAL", "CHANGE"])
            || has(1, &["ALTER"]) && has(usize::MAX, &["USING", "SCHEMA"]),
        ..Statement::of(class, reason)
    };
    Ok(match (word.as_str(), lexed.dialect) {
        ("SELECT" | "WITH" | "VALUES", _) | ("TABLE", Postgres) => tree::classify(lexed, tokens)?,
        ("EXPLAIN", _) => explain(lexed, &tokens[1..])?,
        ("SHOW", Postgres) => Statement::of(Class::Read, "it shows a setting"),
        ("PRAGMA", Sqlite) => Statement { sweeps: true, ..pragma::classify(lexed, &tokens[1..]) },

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

        ("INSERT" | "UPDATE" | "DELETE" | "MERGE" | "REPLACE", _) => Statement {
            class: Class::Write,
            reason: format!("{word} changes rows").into(),
            is_query: false,
            ..tree::classify(lexed, tokens)?
        },
        ("VACUUM" | "ANALYZE" | "ANALYSE" | "REFRESH" | "NOTIFY" | "CHECKPOINT", _) => {
            by_words(Class::Write, format!("{word} changes the server's state"))
        }
        ("CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "GRANT" | "REVOKE" | "COMMENT" | "REINDEX" | "CLUSTER", _)
        | ("REASSIGN" | "SECURITY" | "IMPORT", _) => by_words(Class::Schema, format!("{word} is a schema change")),
        ("DO" | "CALL", _) => by_words(Class::Schema, format!("{word} runs code that can change the schema")),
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
    Ok(Statement { is_query: false, explains: true, start: inner[0].range.start, ..statement })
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
            let error = postgres(&format!("SELECT {}1", opening.repeat(20_000))).err().unwrap();
            assert!(error.to_string().contains("nested"), "{opening}: {error}");
        }
    }
}
