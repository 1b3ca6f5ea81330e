//! Judges what may be a read by its syntax tree, and collects the names that the catalogue must vouch for.

use super::lexer::{Lexed, Token};
use super::{Dialect, Statement, respell};
use gaterook_api::Class;
use gaterook_core::Fault;
use sqlparser::ast::{self, AccessExpr, Expr, Ident, ObjectName, Query, Select, SetExpr, TableFactor, Visit, Visitor};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{self, Tokenizer, Whitespace};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

/// Reserved everywhere. If the parser missed one, it would miss a table.
const CLAUSES: [&str; 3] = ["SELECT", "FROM", "JOIN"];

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
    /// `(value).name`, which PostgreSQL may take for `name(value)`. In Oracle any name may be a call.
    Field,
    /// `alias.name`, which it may take for a function of the whole row.
    RowField,
    /// A table, or a view that may call anything.
    Relation,
}

pub(super) fn classify(lexed: &Lexed, tokens: &[Token]) -> Result<Statement, Fault> {
    let mut statement = match parse(lexed, tokens) {
        Ok(tree) => {
            let mut walk = Walk::new(lexed.dialect);
            let ControlFlow::Continue(()) = tree.visit(&mut walk);
            walk.finish()
        }
        Err(ParserError::RecursionLimitExceeded) => {
            return Err(Fault::Invalid("the statement is nested too deeply".into()));
        }
        Err(_) => {
            let into = |pair: &[Token]| lexed.is(&pair[1], "INTO") && !lexed.is_any(&pair[0], &["INSERT", "MERGE"]);
            let unparsed = Statement::of(Class::Unverified, "it uses syntax that Gaterook cannot analyse");
            let (names, opaque) = (words_of(lexed, tokens), Some(unparsed.reason.clone()));
            Statement { parsed: false, may_create: tokens.windows(2).any(into), names, opaque, ..unparsed }
        }
    };
    statement.is_query = true;
    Ok(statement)
}

pub(super) fn parse(lexed: &Lexed, tokens: &[Token]) -> Result<ast::Statement, ParserError> {
    let dialect = lexed.dialect.grammar();
    let refused = |why: &str| ParserError::ParserError(why.into());
    let first = tokens.first().ok_or_else(|| refused("no statement"))?;
    let theirs = Tokenizer::new(dialect, &lexed.text[first.range.start..]).tokenize_with_location()?;
    // The last defence against a misreading: both lexers must have found the same quoted text, and no comment.
    if theirs.iter().filter(|token| hides_text(&token.token)).count() != tokens.iter().filter(|t| t.quoted).count() {
        return Err(refused("the lexers disagree"));
    }
    // In SQLite, `x IN t` reads the table t.
    if lexed.dialect == Dialect::Sqlite
        && tokens.windows(2).any(|pair| lexed.is(&pair[0], "IN") && !lexed.is(&pair[1], "("))
    {
        return Err(refused("IN names a table"));
    }
    let is_clause = |word: &str| CLAUSES.iter().any(|clause| word.eq_ignore_ascii_case(clause));
    let clauses = theirs.iter().filter(|token| matches!(&token.token, tokenizer::Token::Word(word) if word.quote_style.is_none() && is_clause(&word.value)));
    if clauses.count() != tokens.iter().filter(|token| is_clause(lexed.text_of(token))).count() {
        return Err(refused("the lexers disagree"));
    }
    let theirs = respell::for_the_parser(theirs, lexed.dialect).ok_or_else(|| refused("a name cannot be decoded"))?;
    let mut parser = Parser::new(dialect).with_recursion_limit(100).with_tokens_with_locations(theirs);
    let tree = parser.parse_statement()?;
    parser.expect_token(&tokenizer::Token::EOF)?;
    // After a word that it does not know, the parser can take `* FROM t` for a product with an alias.
    let misread = ast::visit_expressions(&tree, |expr| match expr {
        Expr::Identifier(name) if name.quote_style.is_none() && is_clause(&name.value) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    if misread.is_break() { Err(refused("a keyword was taken for a name")) } else { Ok(tree) }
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

impl Name {
    fn of(kind: NameKind, object: &ObjectName, dialect: Dialect) -> Option<Self> {
        let mut parts = object.0.iter().rev().map(|part| part.as_ident().map(|part| dialect.fold_table(part)));
        let (name, mut schema) = (parts.next()??, parts.next().flatten());
        // Another database's catalogue is not read, so such a name must match nothing in this one's.
        if dialect == Dialect::SqlServer && object.0.len() > 2 {
            schema = Some(object.to_string());
        }
        Some(Self { kind, name, schema })
    }

    /// As it is looked up from inside a view of this schema.
    pub fn within(self, home: Option<&str>) -> Self {
        Self { schema: self.schema.or(home.map(str::to_owned)), ..self }
    }

    /// A name on its own, as it would be typed in a statement.
    pub fn typed(text: &str, dialect: Dialect) -> Option<Self> {
        let lexed = Lexed::new(text, dialect).ok()?;
        let is_dotted = matches!(&lexed.tokens[..], [_, dot, _] if lexed.is(dot, "."));
        let names = (is_dotted || lexed.tokens.len() == 1).then(|| words_of(&lexed, &lexed.tokens))?;
        names.into_iter().find(|name| name.schema.is_some() == is_dotted)
    }

    /// A relation, by its name in the catalogue.
    pub fn exactly(schema: &str, name: &str) -> Self {
        Self { kind: NameKind::Relation, schema: Some(schema.into()), name: name.into() }
    }

    pub fn relation(object: &ObjectName, dialect: Dialect) -> Option<Self> {
        Self::of(NameKind::Relation, object, dialect)
    }
}

/// A view's query, from the query itself or from the CREATE VIEW that holds it.
pub fn parse_definition(text: &str, dialect: Dialect) -> Option<ast::Statement> {
    let mut lexed = Lexed::new(text, dialect).ok()?;
    let start = match lexed.is(lexed.tokens.first()?, "CREATE") {
        true => lexed.tokens.iter().position(|token| lexed.is(token, "AS"))? + 1,
        false => 0,
    };
    let is_ending = |at: &usize| {
        lexed.is(&lexed.tokens[*at], "WITH")
            && lexed.tokens.last().is_some_and(|last| lexed.is_any(last, &["OPTION", "ONLY"]))
    };
    // WITH CHECK OPTION, or WITH READ ONLY.
    let end = (lexed.tokens.len().saturating_sub(4).max(start)..lexed.tokens.len()).find(is_ending);
    if let Some(end) = end {
        lexed.text.truncate(lexed.tokens[end].range.start);
        lexed.tokens.truncate(end);
    }
    parse(&lexed, &lexed.tokens[start..]).ok().filter(|tree| matches!(tree, ast::Statement::Query(_)))
}

/// What a definition names, and whether that is the whole story. None if not even its words can be told apart.
pub fn names_in(text: &str, dialect: Dialect) -> Option<(BTreeSet<Name>, bool)> {
    let Some(tree) = parse_definition(text, dialect) else {
        return Lexed::new(text, dialect)
            .ok()
            .filter(|_| !text.is_empty())
            .map(|lexed| (words_of(&lexed, &lexed.tokens), false));
    };
    let mut walk = Walk::new(dialect);
    let ControlFlow::Continue(()) = tree.visit(&mut walk);
    Some((walk.names, true))
}

/// Each word of the text, as the name of a relation.
pub fn words(text: &str, dialect: Dialect) -> BTreeSet<Name> {
    Lexed::new(text, dialect).map(|lexed| words_of(&lexed, &lexed.tokens)).unwrap_or_default()
}

/// The name that a token would be, if it were one.
pub(super) fn ident(lexed: &Lexed, token: &Token) -> Option<Ident> {
    let text = lexed.text_of(token);
    Some(match text.chars().next()? {
        'u' | 'U' if token.quoted && text.len() > 3 => {
            Ident::with_quote('"', respell::unescape(&text[3..text.len() - 1].replace("\"\"", "\""))?)
        }
        '[' if token.quoted => Ident::with_quote('[', text[1..text.len() - 1].replace("]]", "]")),
        quote @ ('"' | '`' | '\'') if token.quoted && text.len() < 260 => {
            Ident::with_quote(quote, text[1..text.len() - 1].replace(&format!("{quote}{quote}"), &quote.to_string()))
        }
        first if !token.quoted && (first.is_alphanumeric() || "_$#".contains(first) || !first.is_ascii()) => {
            Ident::new(text)
        }
        _ => return None,
    })
}

pub(super) fn words_of(lexed: &Lexed, tokens: &[Token]) -> BTreeSet<Name> {
    let word = |token: &Token| ident(lexed, token).map(|name| lexed.dialect.fold_table(&name));
    let name = |(i, token): (usize, _)| {
        let schema =
            i.checked_sub(2).filter(|_| lexed.is(&tokens[i - 1], ".")).and_then(|before| word(&tokens[before]));
        Some(Name { kind: NameKind::Relation, schema, name: word(token)? })
    };
    tokens.iter().enumerate().filter_map(name).collect()
}

struct Walk {
    dialect: Dialect,
    names: BTreeSet<Name>,
    change: Option<(Class, &'static str)>,
    /// The alias of a function in FROM can stand for a single value instead of a row.
    has_table_function: bool,
    calls: Option<Name>,
}

impl Walk {
    fn new(dialect: Dialect) -> Self {
        Self { dialect, names: BTreeSet::new(), change: None, has_table_function: false, calls: None }
    }

    fn finish(self) -> Statement {
        let (class, reason) = self.change.unwrap_or((Class::Read, "it only reads"));
        let widen = |name: Name| match name.kind {
            NameKind::RowField if self.has_table_function => Name { kind: NameKind::Field, ..name },
            _ => name,
        };
        Statement {
            names: self.names.into_iter().map(widen).collect(),
            calls: self.calls,
            ..Statement::of(class, reason)
        }
    }

    /// Keeps the gravest.
    fn found(&mut self, class: Class, reason: &'static str) {
        self.change = self.change.max(Some((class, reason)));
    }

    fn name(&mut self, kind: NameKind, schema: Option<&Ident>, name: &Ident) {
        let fold = |ident| self.dialect.fold_table(ident);
        self.names.insert(Name { kind, schema: schema.map(fold), name: fold(name) });
    }

    fn object(&mut self, kind: NameKind, object: &ObjectName) {
        match Name::of(kind, object, self.dialect) {
            Some(name) => _ = self.names.insert(name),
            None => self.found(Class::Unverified, "it computes a name"),
        }
    }
}

impl Visitor for Walk {
    type Break = Infallible;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Infallible> {
        if let ast::Statement::Call(procedure) = statement {
            self.object(NameKind::Function, &procedure.name);
            self.calls = Name::of(NameKind::Function, &procedure.name, self.dialect);
        }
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
            Expr::Identifier(name) if self.dialect == Dialect::Oracle => self.name(NameKind::Field, None, name),
            Expr::CompoundIdentifier(parts)
                if let ([first, second, ..], Dialect::Oracle) = (&parts[..], self.dialect) =>
            {
                self.name(NameKind::Field, None, first);
                self.name(NameKind::Field, Some(first), second);
            }
            Expr::CompoundIdentifier(parts) => {
                parts.iter().skip(1).for_each(|part| self.name(NameKind::RowField, None, part));
            }
            Expr::CompoundFieldAccess { access_chain, .. }
                if matches!(self.dialect, Dialect::Postgres | Dialect::Oracle) =>
            {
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
