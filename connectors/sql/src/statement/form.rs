//! Takes a plain INSERT, UPDATE or DELETE apart into pieces of its own text, from which reads can be put together.
//! Whatever does not plainly fit has no form, and so no known effect.

use super::lexer::{Lexed, Token};
use super::{Dialect, Name, Statement, tree};

pub struct Form {
    pub table: Name,
    /// What its other clauses call the table.
    pub qualifier: String,
    /// A leading WITH clause, or nothing.
    pub with: String,
    pub kind: Kind,
    /// Where the list of its RETURNING clause starts.
    pub returning: Option<usize>,
    /// Which rows it takes depends on chance.
    pub is_random: bool,
    /// Some value in it depends on chance or on the clock.
    pub is_unsteady: bool,
}

pub enum Kind {
    /// Each column, with its new value unless that is one of several that are set together.
    Update(Source, Vec<(String, Option<String>)>),
    Delete(Source),
    Insert(Insert),
}

pub struct Source {
    pub from: String,
    /// WHERE, ORDER BY and LIMIT.
    pub filter: String,
    pub has_where: bool,
    pub has_limit: bool,
    /// If it is a plain number.
    pub limit: Option<u64>,
    /// The columns that ORDER BY names outright.
    pub order: Vec<String>,
    pub is_joined: bool,
}

pub struct Insert {
    /// None are named if all are meant.
    pub columns: Vec<String>,
    pub rows: Inserted,
    pub conflict: Option<Conflict>,
}

pub enum Inserted {
    Values(Vec<Vec<String>>),
    Query(String),
}

pub struct Conflict {
    pub action: OnConflict,
    /// The one unique index that counts, if it names one.
    pub columns: Option<Vec<String>>,
    /// False if more than a unique key decides what becomes of a row.
    pub is_by_key: bool,
}

#[derive(PartialEq)]
pub enum OnConflict {
    Skip,
    Update(Vec<String>),
    Replace,
}

const CHANCE: [&str; 9] =
    ["random", "rand", "randomblob", "random_normal", "uuid", "gen_random_uuid", "uuidv4", "uuidv7", "TABLESAMPLE"];
const CLOCK: [&str; 12] = [
    "now",
    "'now'",
    "current_timestamp",
    "current_time",
    "localtimestamp",
    "clock_timestamp",
    "sysdate",
    "curtime",
    "utc_timestamp",
    "unix_timestamp",
    "unixepoch",
    "statement_timestamp",
];

impl Form {
    pub fn of(statement: &Statement, dialect: Dialect) -> Option<Self> {
        let is_plain = statement.parsed && !statement.explains && statement.calls.is_none();
        let lexed = Lexed::new(&statement.text, dialect).ok().filter(|_| is_plain)?;
        let (with, rest) =
            Run { lexed: &lexed, tokens: &lexed.tokens }.until(&["INSERT", "REPLACE", "UPDATE", "DELETE"]);
        (with.is_empty() || with.opens(&["WITH"]) && !with.has(&["SELECT", "MERGE"])).then_some(())?;
        let (rest, returning) = rest.until(&["RETURNING"]);
        (!returning.has(&["ORDER", "LIMIT"])).then_some(())?;
        let (table, kind, deciding) = match rest {
            _ if rest.opens(&["UPDATE"]) => update(rest.skip(1))?,
            _ if rest.opens(&["DELETE"]) => delete(rest.skip(1))?,
            _ => insert(rest)?,
        };
        let mentions =
            |words: &[&str]| with.tokens.iter().chain(deciding.tokens).any(|token| lexed.is_any(token, words));
        Some(Self {
            table: table.name,
            qualifier: table.qualifier,
            with: with.text(),
            kind,
            returning: returning.tokens.first().map(|word| word.range.end),
            is_random: mentions(&CHANCE),
            is_unsteady: lexed.tokens.iter().any(|token| lexed.is_any(token, &CHANCE) || lexed.is_any(token, &CLOCK)),
        })
    }
}

pub(super) fn tables_named(lexed: &Lexed) -> Vec<Name> {
    let whole = Run { lexed, tokens: &lexed.tokens };
    let list = whole.skip(1).past(&["TABLE", "IF", "EXISTS"]).items();
    let most = if whole.opens(&["ALTER"]) { 1 } else { usize::MAX };
    list.into_iter().take(most).filter_map(|item| Some(item.table(None)?.name)).collect()
}

/// The table, what is done to it, and the part that decides which rows.
type Taken<'a> = Option<(Table, Kind, Run<'a>)>;

fn update(rest: Run<'_>) -> Taken<'_> {
    let rest = rest.past(&["LOW_PRIORITY"]);
    (!rest.opens(&["OR", "IGNORE"])).then_some(())?;
    let (tables, rest) = rest.until(&["SET"]);
    let (assigned, rest) = rest.skip(1).until(&["FROM", "WHERE", "ORDER", "LIMIT"]);
    let (others, filter) = rest.until(&["WHERE", "ORDER", "LIMIT"]);
    let (mut assignments, mut qualifiers) = assignments(assigned)?;
    assignments.retain(|(column, value)| !is_itself(column, value, ""));
    qualifiers.dedup();
    let table = match (&qualifiers[..], rest.lexed.dialect) {
        ([None], _) => tables.table(None)?,
        ([Some(qualifier)], Dialect::MySql) => tables.table(Some(qualifier))?,
        (_, Dialect::MySql) if !tables.is_joined() => tables.table(None)?,
        _ => return None,
    };
    Some((table, Kind::Update(source(tables, others.skip(1), filter), assignments), rest))
}

fn delete(rest: Run<'_>) -> Taken<'_> {
    let (named, rest) = rest.past(&["LOW_PRIORITY", "QUICK"]).until(&["FROM"]);
    let (tables, filter) = rest.skip(1).until(&["WHERE", "ORDER", "LIMIT"]);
    let (first, using) = tables.until(&["USING"]);
    let (table, source) = match rest.lexed.dialect {
        Dialect::MySql if !named.is_empty() => {
            (tables.table(Some(&named.name()?))?, source(tables, named.skip(usize::MAX), filter))
        }
        Dialect::MySql if !using.is_empty() => {
            (using.skip(1).table(Some(&first.name()?))?, source(using.skip(1), named, filter))
        }
        _ => (first.table(None)?, source(first, using.skip(1), filter)),
    };
    Some((table, Kind::Delete(source), rest))
}

fn source(tables: Run<'_>, others: Run<'_>, filter: Run<'_>) -> Source {
    let order = filter.until(&["ORDER"]).1.skip(2).until(&["LIMIT"]).0;
    Source {
        from: if others.is_empty() { tables.text() } else { format!("{}, {}", tables.text(), others.text()) },
        filter: filter.text(),
        has_where: filter.opens(&["WHERE"]),
        has_limit: filter.has(&["LIMIT"]),
        limit: filter.until(&["LIMIT"]).1.skip(1).text().parse().ok(),
        order: order.items().into_iter().filter_map(|key| key.until(&["ASC", "DESC"]).0.column()).collect(),
        is_joined: !others.is_empty() || tables.is_joined(),
    }
}

/// Each column with its value, and what each was qualified with.
type Assignments = (Vec<(String, Option<String>)>, Vec<Option<String>>);

fn assignments(list: Run<'_>) -> Option<Assignments> {
    let (mut all, mut qualifiers) = Assignments::default();
    for (target, value) in list.items().into_iter().map(|assignment| assignment.until(&["="])) {
        let (qualifier, column) =
            if target.has(&["."]) { (Some(target.first(1).name()?), target.skip(2)) } else { (None, target) };
        match column.inside() {
            Some(columns) => all.extend(columns.names()?.into_iter().map(|name| (name, None))),
            None => all.push((column.name()?, Some(value.skip(1).text()))),
        }
        qualifiers.push(qualifier);
    }
    Some((all, qualifiers))
}

fn insert(whole: Run<'_>) -> Taken<'_> {
    let rest = whole.past(&["INSERT", "REPLACE", "OR", "IGNORE", "ABORT", "LOW_PRIORITY", "HIGH_PRIORITY", "INTO"]);
    let opening = whole.first(whole.tokens.len() - rest.tokens.len());
    let (table, rest) =
        rest.until(&["(", "VALUES", "VALUE", "SELECT", "WITH", "DEFAULT", "SET", "OVERRIDING", "TABLE"]);
    let listed = rest.first(rest.top_level().nth(1).unwrap_or(rest.tokens.len())).inside().and_then(Run::names);
    let rest = if listed.is_some() { rest.skip(rest.top_level().nth(1)?) } else { rest };
    let rest = if rest.opens(&["OVERRIDING"]) && rest.skip(1).opens(&["SYSTEM"]) { rest.skip(3) } else { rest };
    let clause = rest
        .top_level()
        .find(|at| rest.skip(*at).opens(&["ON"]) && rest.skip(at + 1).opens(&["CONFLICT", "DUPLICATE"]));
    let (body, tail) = (rest.first(clause.unwrap_or(usize::MAX)), rest.skip(clause.unwrap_or(usize::MAX)));

    let row = |row: Run<'_>| Some(row.past(&["ROW"]).inside()?.items().into_iter().map(Run::text).collect());
    let values =
        body.opens(&["VALUES", "VALUE"]).then(|| body.skip(1).until(&["AS"]).0.items().into_iter().map(row).collect());
    let (columns, rows) = match values.flatten() {
        Some(rows) => (listed.unwrap_or_default(), Inserted::Values(rows)),
        None if body.opens(&["DEFAULT"]) => (Vec::new(), Inserted::Values(vec![Vec::new()])),
        None if body.opens(&["SET"]) => {
            let (columns, values): (_, Vec<_>) = assignments(body.skip(1).until(&["AS"]).0)?.0.into_iter().unzip();
            (columns, Inserted::Values(vec![values.into_iter().collect::<Option<_>>()?]))
        }
        None => (listed.unwrap_or_default(), Inserted::Query(body.text())),
    };
    let conflict = match (tail.is_empty(), opening.has(&["REPLACE"]), opening.has(&["IGNORE"])) {
        (true, false, false) => None,
        (true, true, _) => Some(Conflict { action: OnConflict::Replace, columns: None, is_by_key: true }),
        // It also skips a row that breaks any other constraint.
        (true, _, true) => Some(Conflict { action: OnConflict::Skip, columns: None, is_by_key: false }),
        (false, false, false) => Some(conflict(tail.skip(2))?),
        (false, ..) => return None,
    };
    let deciding = match rows {
        Inserted::Query(_) if body.opens(&["SELECT"]) && !body.has(&["DISTINCT", "GROUP"]) => {
            body.until(&["FROM", "WHERE"]).1
        }
        Inserted::Query(_) => body,
        Inserted::Values(_) => body.first(0),
    };
    Some((table.table(None)?, Kind::Insert(Insert { columns, rows, conflict }), deciding))
}

/// As in `id = id`, which ORMs write and which changes nothing.
fn is_itself(column: &str, value: &Option<String>, qualifier: &str) -> bool {
    let is_a_word = |value: &&String| !value.starts_with(|c: char| c == '"' || c.is_ascii_digit());
    value
        .as_ref()
        .filter(is_a_word)
        .is_some_and(|value| value.replace(['"', '`'], "").eq_ignore_ascii_case(&format!("{qualifier}{column}")))
}

/// What follows ON CONFLICT or ON DUPLICATE.
fn conflict(tail: Run<'_>) -> Option<Conflict> {
    let (target, action) = tail.until(&["DO", "UPDATE"]);
    let columns = match target.inside() {
        Some(columns) => Some(columns.names()?),
        None if target.is_empty() || target.opens(&["KEY"]) => None,
        None => return None,
    };
    let (assigned, filter) = action.past(&["DO", "UPDATE", "SET"]).until(&["WHERE", "ON"]);
    let action = match assigned.opens(&["NOTHING"]) {
        _ if filter.has(&["ON"]) => return None,
        true => OnConflict::Skip,
        false => {
            let is_the_key = |column: &String| columns.as_ref().is_some_and(|key| key.contains(column));
            let changes = |(column, value): &(String, _)| {
                !(is_itself(column, value, "") || is_the_key(column) && is_itself(column, value, "excluded."))
            };
            OnConflict::Update(assignments(assigned)?.0.into_iter().filter(changes).map(|(column, _)| column).collect())
        }
    };
    Some(Conflict { action, columns, is_by_key: filter.is_empty() })
}

struct Table {
    name: Name,
    qualifier: String,
}

/// Some tokens in a row. Words inside brackets are not its own.
#[derive(Clone, Copy)]
struct Run<'a> {
    lexed: &'a Lexed,
    tokens: &'a [Token],
}

impl<'a> Run<'a> {
    fn is_empty(self) -> bool {
        self.tokens.is_empty()
    }

    fn text(self) -> String {
        let ends = self.tokens.first().zip(self.tokens.last());
        ends.map_or(String::new(), |(first, last)| self.lexed.text[first.range.start..last.range.end].into())
    }

    fn first(self, count: usize) -> Self {
        Self { tokens: &self.tokens[..count.min(self.tokens.len())], ..self }
    }

    fn skip(self, count: usize) -> Self {
        Self { tokens: &self.tokens[count.min(self.tokens.len())..], ..self }
    }

    fn opens(self, words: &[&str]) -> bool {
        self.tokens.first().is_some_and(|token| self.lexed.is_any(token, words))
    }

    fn past(self, words: &[&str]) -> Self {
        self.skip(self.tokens.iter().take_while(|token| self.lexed.is_any(token, words)).count())
    }

    /// Where each word starts, and each whole pair of brackets.
    fn top_level(self) -> impl Iterator<Item = usize> + 'a {
        let mut depth = 0_usize;
        (0..self.tokens.len()).filter(move |at| {
            let (is_outside, here) = (depth == 0, self.skip(*at));
            depth = (depth + usize::from(here.opens(&["(", "["]))).saturating_sub(here.opens(&[")", "]"]).into());
            is_outside
        })
    }

    /// Splits before the first of these words. One after a dot is a name, and IS DISTINCT FROM starts no clause.
    fn until(self, words: &[&str]) -> (Self, Self) {
        let is_clause =
            |at: &usize| self.skip(*at).opens(words) && (*at == 0 || !self.skip(at - 1).opens(&[".", "DISTINCT"]));
        let at = self.top_level().find(is_clause).unwrap_or(usize::MAX);
        (self.first(at), self.skip(at))
    }

    fn has(self, words: &[&str]) -> bool {
        !self.until(words).1.is_empty()
    }

    fn split(self, words: &[&str]) -> Vec<Self> {
        let (mut parts, mut rest) = (Vec::new(), self);
        while !rest.is_empty() {
            let (part, after) = rest.until(words);
            parts.push(part);
            rest = after.skip(1);
        }
        parts
    }

    fn items(self) -> Vec<Self> {
        self.split(&[","])
    }

    /// What is in it, if it is one pair of brackets.
    fn inside(self) -> Option<Self> {
        (self.opens(&["("]) && self.top_level().count() == 1).then(|| self.first(self.tokens.len() - 1).skip(1))
    }

    /// As a column's name is compared, if it is one word.
    fn name(self) -> Option<String> {
        let [token] = self.tokens else { return None };
        tree::ident(self.lexed, token).map(|name| self.lexed.dialect.fold_column(&name))
    }

    /// The same, with or without a table's name before it.
    fn column(self) -> Option<String> {
        if self.skip(1).opens(&["."]) { self.skip(2) } else { self }.name()
    }

    fn names(self) -> Option<Vec<String>> {
        self.items().into_iter().map(Self::name).collect()
    }

    fn is_joined(self) -> bool {
        self.has(&[",", "JOIN", "STRAIGHT_JOIN"])
    }

    /// The table that goes by this name in a FROM clause, or else the first.
    fn table(self, called: Option<&String>) -> Option<Table> {
        const NO_ALIAS: &str = "ON USING USE FORCE IGNORE PARTITION INNER LEFT RIGHT CROSS NATURAL INDEXED NOT";
        let read = |run: Self| {
            let run = run.past(&["ONLY"]);
            let length = if run.skip(1).opens(&["."]) { 3 } else { 1 };
            let alias = run.skip(length).past(&["*", "AS"]).first(1);
            let is_alias = alias.name().is_some() && !alias.opens(&NO_ALIAS.split(' ').collect::<Vec<_>>());
            let qualifier = if is_alias { alias } else { run.skip(length - 1).first(1) };
            (called.is_none() || qualifier.name().as_ref() == called).then_some(())?;
            let name = Name::typed(&run.first(length).text(), self.lexed.dialect).filter(|_| !alias.opens(&["."]))?;
            Some(Table { name, qualifier: qualifier.text() })
        };
        let tables = self.split(&[",", "JOIN", "STRAIGHT_JOIN"]);
        tables.into_iter().take(if called.is_some() { usize::MAX } else { 1 }).find_map(read)
    }
}
