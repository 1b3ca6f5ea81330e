//! Judges what may be a read by its syntax tree, and collects the names that the catalogue must vouch for.

use super::lexer::{Lexed, Token};
use super::{Dialect, Statement, respell};
use gaterook_api::Class;
use gaterook_core::Fault;
use sqlparser::ast::{self, AccessExpr, Expr, Ident, ObjectName, Query, Select, SetExpr, TableFactor, Visit, Visitor};
use sqlparser::dialect::{PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{self, Tokenizer, Whitespace};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

/// A name as the server will look it up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub kind: NameKind,
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NameKind {
    Function,
    /// `(value).name`, which PostgreSQL may take for `name(value)`.
    Field,
    /// `alias.name`, which it may take for a function of the whole row.
    RowField,
    /// A table, or a view that may call anything.
    Relation,
}

pub(super) fn classify(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    let mut statement = match parse(lexed, tokens) {
        Ok(tree) => {
            let mut walk = Walk::default();
            let ControlFlow::Continue(()) = tree.visit(&mut walk);
            walk.finish()
        }
        Err(ParserError::RecursionLimitExceeded) => {
            return Err(Fault::Invalid("the statement is nested too deeply".into()));
        }
        Err(_) => {
            let into = |pair: &[Token]| lexed.is(&pair[1], "INTO") && !lexed.is_any(&pair[0], &["INSERT", "MERGE"]);
            let unparsed = Statement::of(Class::Unverified, "it uses syntax that Gaterook cannot analyse");
            Statement { parsed: false, may_create: tokens.windows(2).any(into), ..unparsed }
        }
    };
    statement.is_query = true;
    Ok(statement)
}

fn parse(lexed: &Lexed, tokens: &[Token]) -> Result<ast::Statement, ParserError> {
    let dialect: &dyn sqlparser::dialect::Dialect = match lexed.dialect {
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
    };
    let refused = |why: &str| ParserError::ParserError(why.into());
    let first = tokens.first().ok_or_else(|| refused("no statement"))?;
    let theirs = Tokenizer::new(dialect, &lexed.text[first.range.start..]).tokenize_with_location()?;
    // The last defence against a misreading: both lexers must have found the same quoted text, and no comment.
    if theirs.iter().filter(|token| hides_text(&token.token)).count() != tokens.iter().filter(|t| t.quoted).count() {
        return Err(refused("the lexers disagree"));
    }
    let theirs = match lexed.dialect {
        Dialect::Postgres => respell::postgres(theirs).ok_or_else(|| refused("a name cannot be decoded"))?,
        Dialect::Sqlite => theirs,
    };
    let mut parser = Parser::new(dialect).with_recursion_limit(100).with_tokens_with_locations(theirs);
    let tree = parser.parse_statement()?;
    parser.expect_token(&tokenizer::Token::EOF)?;
    Ok(tree)
}

fn hides_text(token: &tokenizer::Token) -> bool {
    use tokenizer::Token as T;
    match token {
        T::Word(word) => word.quote_style.is_some(),
        T::Whitespace(space) => !matches!(space, Whitespace::Space | Whitespace::Newline | Whitespace::Tab),
        T::Number(..) | T::Comma | T::LParen | T::RParen | T::Period | T::Eq | T::Mul => false,
        other => other.to_string().ends_with(['\'', '"', '$']),
    }
}

#[derive(Default)]
struct Walk {
    names: BTreeSet<Name>,
    change: Option<(Class, &'static str)>,
    /// The alias of a function in FROM can stand for a single value instead of a row.
    has_table_function: bool,
}

impl Walk {
    fn finish(self) -> Statement {
        let (class, reason) = self.change.unwrap_or((Class::Read, "it only reads"));
        let widen = |name: Name| match name.kind {
            NameKind::RowField if self.has_table_function => Name { kind: NameKind::Field, ..name },
            _ => name,
        };
        Statement { names: self.names.into_iter().map(widen).collect(), ..Statement::of(class, reason) }
    }

    /// Keeps the gravest.
    fn found(&mut self, class: Class, reason: &'static str) {
        self.change = self.change.max(Some((class, reason)));
    }

    fn name(&mut self, kind: NameKind, schema: Option<&Ident>, name: &Ident) {
        let fold = |ident: &Ident| match ident.quote_style {
            Some(_) => ident.value.clone(),
            None => ident.value.to_ascii_lowercase(),
        };
        self.names.insert(Name { kind, schema: schema.map(fold), name: fold(name) });
    }

    fn object(&mut self, kind: NameKind, object: &ObjectName) {
        let mut parts = object.0.iter().rev().map(|part| part.as_ident());
        match parts.next().flatten() {
            Some(name) => self.name(kind, parts.next().flatten(), name),
            None => self.found(Class::Unverified, "it computes a name"),
        }
    }
}

impl Visitor for Walk {
    type Break = Infallible;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Infallible> {
        if !matches!(statement, ast::Statement::Query(_)) {
            self.found(Class::Write, "part of it changes rows");
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        if !query.locks.is_empty() {
            self.found(Class::Write, "it locks rows");
        }
        // The visitor does not count `TABLE t` as a relation.
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Table(table) => {
                    table
                        .table_name
                        .iter()
                        .for_each(|name| self.name(NameKind::Relation, table.schema_name.as_ref(), name));
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        if select.into.is_some() {
            self.found(Class::Schema, "SELECT INTO makes a table");
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<Infallible> {
        self.object(NameKind::Relation, relation);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
                self.object(NameKind::Function, name);
                self.has_table_function = true;
            }
            TableFactor::Table { .. } | TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => {}
            _ => self.has_table_function = true,
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(function) => self.object(NameKind::Function, &function.name),
            Expr::CompoundIdentifier(parts) => {
                parts.iter().skip(1).for_each(|part| self.name(NameKind::RowField, None, part));
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        self.name(NameKind::Field, None, field);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
