//! MySQL's SHOW and DESCRIBE.

use super::lexer::{Lexed, Token};
use super::{Statement, tree};
use gaterook_api::Class;
use gaterook_core::Fault;

/// These tell of the server, or of a table that they name.
const CONTAINED: [&str; 21] = [
    "CHARSET",
    "PRIVILEGES",
    "MASTER",
    "STORAGE",
    "PROCESSLIST",
    "STATUS",
    "VARIABLES",
    "COLUMNS",
    "FIELDS",
    "INDEX",
    "INDEXES",
    "KEYS",
    "CREATE",
    "ENGINES",
    "PLUGINS",
    "COLLATION",
    "CHARACTER",
    "REPLICA",
    "REPLICAS",
    "SLAVE",
    "BINARY",
];

pub(super) fn describing(lexed: &Lexed, tokens: &[Token]) -> Statement {
    Statement {
        names: tree::words_of(lexed, tokens),
        describes: true,
        ..Statement::of(Class::Read, "it only describes")
    }
}

/// `tokens` follow DESCRIBE or EXPLAIN: a table, and perhaps a column.
pub(super) fn is_just_a_table(lexed: &Lexed, tokens: &[Token]) -> bool {
    const OTHERS: [&str; 13] = [
        "SELECT", "WITH", "TABLE", "VALUES", "INSERT", "UPDATE", "DELETE", "REPLACE", "FOR", "(", "=", "ANALYZE",
        "INTO",
    ];
    tokens.len() <= 4 && !tokens.iter().any(|token| lexed.is_any(token, &OTHERS))
}

/// `tokens` follow the word SHOW.
pub(super) fn classify(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    let (what, filter) =
        tokens.split_at(tokens.iter().position(|token| lexed.is(token, "WHERE")).unwrap_or(tokens.len()));
    let kind = what.iter().find(|token| !lexed.is_any(token, &["FULL", "GLOBAL", "SESSION", "EXTENDED", "ALL"]));
    let is = |words: &[&str]| kind.is_some_and(|kind| lexed.is_any(kind, words));
    if is(&["WARNINGS", "ERRORS", "COUNT", "PROFILE", "PROFILES"]) {
        return Ok(Statement::of(
            Class::Forbidden,
            "it tells of a connection's earlier statements, and calls share connections",
        ));
    }
    if lexed.has_phrase(what, "CREATE USER") || lexed.has_phrase(what, "CREATE SERVER") {
        return Ok(Statement::of(Class::Forbidden, "it shows a password or its hash"));
    }
    let names_a_table = is(&["COLUMNS", "FIELDS", "INDEX", "INDEXES", "KEYS", "CREATE"]);
    let mut statement = describing(lexed, if names_a_table { what } else { &[] });
    statement.sweeps = !is(&CONTAINED) || what.iter().filter(|token| lexed.is_any(token, &["FROM", "IN"])).count() > 1;
    statement.opaque =
        is(&["ENGINE", "BINLOG", "RELAYLOG", "EXPLAIN", "ANALYZE"]).then_some("it can quote any table's rows".into());
    if let Some(first) = filter.first() {
        let query = Lexed::new(&format!("SELECT 1 {}", &lexed.text[first.range.start..]), lexed.dialect)
            .map_err(Fault::Invalid)?;
        let judged = tree::classify(&query, &query.tokens)?;
        if judged.class != Class::Read || lexed.has_phrase(filter, "SELECT") || lexed.has_phrase(filter, "TABLE") {
            let why = "its filter is more than a plain condition";
            statement = Statement { opaque: Some(why.into()), ..Statement::of(Class::Unverified, why) };
        }
        statement.names.extend(judged.names);
    }
    Ok(statement)
}
