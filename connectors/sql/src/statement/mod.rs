//! From an agent's text to classified statements. Pure: the server's catalogue comes later.
//!
//! The lexer finds the statement by the engine's own rules. Its first word sorts out all that cannot be a read, and
//! what could be one is judged on its syntax tree.

mod dialect;
pub mod form;
mod hazards;
mod lexer;
mod opening;
mod pragma;
mod respell;
mod show;
mod tree;

pub use dialect::Dialect;
pub use pragma::{LOADS_CODE, is_reading_pragma};
pub use tree::{Name, NameKind, names_in, parse_definition, words};

use crate::guard::Shape;
use gaterook_api::Class;
use gaterook_core::{Fault, Recalled, Table, is_sensitive_name};
use lexer::Lexed;
use std::borrow::Cow;
use std::collections::BTreeSet;

const MAX_STATEMENTS: usize = 20;

#[derive(Clone)]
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

    /// It tells of the tables that it names, and shows none of their rows.
    pub describes: bool,
    /// The procedure, if it is a CALL.
    pub calls: Option<Name>,
    pub rollback: Rollback,
    /// It calls a function that only the operator vouches for.
    pub takes_on_trust: bool,

    /// What to mask in its result.
    pub shape: Option<Shape>,
    pub probes_masked: bool,
    /// An error that it raises while it runs may hold a masked value.
    pub discreet: bool,
    /// The values of its placeholders, in order.
    pub values: Vec<String>,
}

/// How much of a change a transaction can take back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rollback {
    Whole,
    /// It names a table that has no transactions.
    Partly,
    /// It cannot run in one.
    Alone,
}

/// A tag, and the type of what it is compared with.
pub struct Binding {
    pub tag: Recalled,
    pub type_name: Option<String>,
}

impl Statement {
    pub fn of(class: Class, reason: impl Into<Cow<'static, str>>) -> Self {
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
            describes: false,
            calls: None,
            rollback: Rollback::Whole,
            takes_on_trust: false,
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
            // The statement's own placeholder could show a value that is bound for a tag.
            let marks: &[char] = match dialect {
                Dialect::Postgres | Dialect::Sqlite => &['$'],
                Dialect::MySql | Dialect::SqlServer => &['@'],
                Dialect::Oracle => &[':'],
            };
            if !token.quoted && spelt.starts_with(marks) {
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

    /// Whether it starts with these words.
    pub fn opens_with(&self, phrase: &str) -> bool {
        let mut words = self.text.split_whitespace();
        phrase.split(' ').all(|wanted| words.next().is_some_and(|word| word.eq_ignore_ascii_case(wanted)))
    }

    /// The list of tables in a DROP TABLE, TRUNCATE or ALTER TABLE.
    pub fn tables_named(&self, dialect: Dialect) -> Vec<Name> {
        Lexed::new(&self.text, dialect).map(|lexed| form::tables_named(&lexed)).unwrap_or_default()
    }

    pub fn says(&self, word: &str, dialect: Dialect) -> bool {
        Lexed::new(&self.text, dialect).is_ok_and(|lexed| lexed.has_phrase(&lexed.tokens, word))
    }

    pub fn leaves_no_state(&self) -> bool {
        self.class == Class::Read && !self.takes_on_trust
    }

    pub fn conceal(&self, result: &mut Table) {
        self.shape.iter().for_each(|shape| shape.conceal(result));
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

pub async fn classify(sql: &str, dialect: Dialect) -> Result<Vec<Statement>, Fault> {
    let sql = sql.to_owned();
    with_stack_for(sql.len(), move || split(&sql, dialect)).await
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

fn split(sql: &str, dialect: Dialect) -> Result<Vec<Statement>, Fault> {
    let lexed = Lexed::new(sql, dialect).map_err(Fault::Invalid)?;
    let pieces: Vec<_> = lexed.tokens.split(|token| lexed.is(token, ";")).filter(|piece| !piece.is_empty()).collect();
    if opening::has_a_body(&lexed) || !lexed.tokens.iter().any(|token| lexed.is(token, ";")) {
        return Ok(vec![classify_one(lexed)?]);
    } else if pieces.len() > MAX_STATEMENTS {
        return Err(Fault::Invalid(format!("a change can have at most {MAX_STATEMENTS} statements")));
    }
    let texts = pieces.into_iter().map(|piece| &lexed.text[piece[0].range.start..piece[piece.len() - 1].range.end]);
    texts.map(|text| classify_one(Lexed::new(text, dialect).map_err(Fault::Invalid)?)).collect()
}

fn classify_one(lexed: Lexed) -> Result<Statement, Fault> {
    let mut statement = opening::classify(&lexed, &lexed.tokens)?;
    hazards::apply(&lexed, &mut statement);
    let names_a_credential =
        lexed.tokens.iter().any(|token| lexed.text_of(token).split(['.', ',']).any(is_sensitive_name));
    // PL/SQL, unlike SQL, ends with its semicolon.
    let end = if lexed.dialect == Dialect::Oracle && opening::has_a_body(&lexed) { ";" } else { "" };
    Ok(Statement { text: lexed.text + end, names_a_credential, ..statement })
}

#[cfg(test)]
mod tests;
