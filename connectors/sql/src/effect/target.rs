//! A table that a change touches, and how its rows are read and written back exactly.

use crate::engine::{Key, Row, Text};
use crate::statement::{Dialect, Name};
use gaterook_api::effect::{Field, Sample, Verb};
use serde::Deserialize;
use sqlparser::ast::Ident;

#[derive(Deserialize)]
pub struct Layout {
    pub schema: String,
    pub name: String,
    pub shown: String,
    /// What the server counts its rows under.
    pub root: String,
    /// Why a statement on it might not do what it seems to, as in "has rewrite rules".
    pub oddity: Option<String>,
    pub rows: Option<u64>,
    #[serde(default)]
    pub is_partitioned: bool,
    #[serde(default)]
    pub cannot_roll_back: bool,
    /// What this login may not do to it.
    #[serde(default)]
    pub denied: Vec<Verb>,
    /// The login cannot see every table, and so not every foreign key.
    #[serde(default)]
    pub may_have_unseen_children: bool,
    pub columns: Vec<Column>,
    /// The primary key first. None for one that is not simply over whole columns.
    pub uniques: Vec<Option<Vec<String>>>,
    /// MySQL lets a foreign key refer to any of these.
    #[serde(default)]
    pub indexed: Vec<String>,
    /// Each one's name, and its events.
    pub triggers: Vec<(String, Option<String>)>,
}

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub nullable: bool,
    pub is_computed: bool,
    pub has_default: bool,
    /// Its default is a new value each time.
    #[serde(default)]
    pub counts_up: bool,
    /// The server sets it at each update that does not.
    #[serde(default)]
    pub refreshes: bool,
}

/// A foreign key that refers to a target.
#[derive(Deserialize)]
pub struct Reference {
    pub schema: String,
    pub table: String,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Those that SET NULL or SET DEFAULT sets, if not all.
    pub cleared: Option<Vec<String>>,
    /// Equal values are not just what makes a row refer to another, so its rows can only be estimated.
    #[serde(default)]
    pub is_loose: bool,
    pub on_delete: Reaction,
    pub on_update: Reaction,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Reaction {
    #[serde(rename = "CASCADE")]
    Cascade,
    #[serde(rename = "SET NULL")]
    SetNull,
    #[serde(rename = "SET DEFAULT")]
    SetDefault,
    #[serde(rename = "NO ACTION", alias = "RESTRICT")]
    Refuse,
}

pub struct Target {
    pub layout: Layout,
    pub dialect: Dialect,
    /// The columns that tell its rows apart.
    pub key: Option<Vec<usize>>,
    /// Empty unless the change could set one off.
    pub references: Vec<Reference>,
    pub in_scope: bool,
    /// For the first columns.
    pub masked: Vec<bool>,
}

/// How a MySQL column's value is read, since its usual text may not be exact.
enum Spelling {
    Number,
    /// Its text has only six digits.
    Float,
    /// Its text is ambiguous when the clocks go back.
    Timestamp,
    Binary,
    Text,
}

impl Reference {
    pub fn child(&self) -> Name {
        Name::exactly(&self.schema, &self.table)
    }
}

impl Target {
    pub fn new(layout: Layout, dialect: Dialect, in_scope: bool, masked: Vec<bool>) -> Self {
        let mut target = Self { layout, dialect, key: None, references: Vec::new(), in_scope, masked };
        let uniques = target.layout.uniques.iter().flatten().filter_map(|names| target.positions(names));
        target.key = uniques.into_iter().find(|key| key.iter().all(|i| !target.layout.columns[*i].nullable));
        target
    }

    pub fn name(&self) -> Name {
        Name::exactly(&self.layout.schema, &self.layout.name)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let fold = |name: &str| self.dialect.fold_column(&Ident::with_quote('"', name));
        self.layout.columns.iter().position(|column| fold(&column.name) == fold(name))
    }

    pub fn positions(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.position(name)).collect()
    }

    pub fn width(&self) -> usize {
        self.layout.columns.len()
    }

    /// None if it has none, or if part of it is NULL.
    pub fn key_of(&self, row: &Row) -> Option<Key> {
        values(row, self.key.as_ref()?)
    }

    pub fn triggers_on(&self, verb: Verb) -> impl Iterator<Item = String> {
        let fires = move |(_, events): &&(String, Option<String>)| {
            events.as_ref().is_none_or(|events| events.contains(verb.as_str()))
        };
        self.layout.triggers.iter().filter(fires).map(|(name, _)| format!("{name} on {}", self.layout.shown))
    }

    /// Whether a trigger could alter a row on its way in.
    pub fn rewrites_new_rows(&self) -> bool {
        let rewrites = |events: &String| events.contains("before") && events.contains("insert");
        self.layout.triggers.iter().any(|(_, events)| events.as_ref().is_some_and(rewrites))
    }

    pub fn may(&self, verb: Verb) -> bool {
        !self.layout.denied.contains(&verb)
    }

    /// SQLite has no type for times.
    pub fn holds_times(&self, i: usize) -> bool {
        let Column { name, type_name, .. } = &self.layout.columns[i];
        type_name.contains("time") || type_name.contains("date") || name.to_lowercase().ends_with("_at")
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", self.dialect.quote(&self.layout.schema), self.dialect.quote(&self.layout.name))
    }

    pub fn column(&self, i: usize) -> String {
        self.dialect.quote(&self.layout.columns[i].name)
    }

    /// What to select for a whole row, exactly, and one value more: on PostgreSQL which version of the row it is, and on
    /// MySQL the positions of the values that their text would not bring back.
    pub fn select_list(&self, qualifier: &str) -> String {
        let exact = |i| {
            let column = format!("{qualifier}.{}", self.column(i));
            match self.spelling(i) {
                Some(Spelling::Float) => format!("{column} + 0e0"),
                Some(Spelling::Timestamp) => format!("UNIX_TIMESTAMP({column})"),
                Some(Spelling::Binary) => format!("HEX(CAST({column} AS BINARY))"),
                _ => column,
            }
        };
        let mut list: Vec<_> = (0..self.width()).map(exact).collect();
        // MySQL's JSON can hold decimals and times, which come back from text as doubles and strings.
        let inexact = |i| {
            let column = format!("{qualifier}.{}", self.column(i));
            let again = format!("CAST(CAST({column} AS CHAR) AS JSON)");
            format!("IF({column} <> {again} OR CAST({column} AS BINARY) <> CAST({again} AS BINARY), {i}, NULL)")
        };
        let documents: Vec<_> = (0..self.width()).filter(|i| self.base_type(*i) == "json").map(inexact).collect();
        list.push(match self.dialect {
            Dialect::Postgres => format!("{qualifier}.xmin::text || {qualifier}.ctid::text"),
            Dialect::MySql if !documents.is_empty() => format!("CONCAT_WS(' ', {})", documents.join(", ")),
            _ => "NULL".into(),
        });
        list.join(", ")
    }

    /// The columns of this row that could not be put back exactly.
    pub fn inexact(&self, row: &Row) -> impl Iterator<Item = usize> {
        let listed = row[self.width()].iter().filter(|_| self.dialect == Dialect::MySql);
        listed.flat_map(|positions| positions.split(' ')).filter_map(|position| position.parse().ok())
    }

    /// A value that [`Self::select_list`] gave, as a constant for this column.
    pub fn literal(&self, i: usize, value: Option<&str>) -> String {
        let Some(text) = value else { return "NULL".into() };
        let is_number =
            text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.e".contains(&byte)) && !text.contains("--");
        match self.spelling(i) {
            None if self.dialect == Dialect::Sqlite => text.into(),
            Some(Spelling::Number | Spelling::Float) if is_number => text.into(),
            Some(Spelling::Timestamp) if text.parse() == Ok(0.0) => "'0000-00-00 00:00:00'".into(),
            Some(Spelling::Timestamp) if is_number => format!("FROM_UNIXTIME({text})"),
            Some(Spelling::Binary) if text.bytes().all(|byte| byte.is_ascii_hexdigit()) && self.is_bits(i) => {
                format!("0x{text} + 0")
            }
            Some(Spelling::Binary) if text.bytes().all(|byte| byte.is_ascii_hexdigit()) => format!("X'{text}'"),
            _ => self.dialect.literal(text),
        }
    }

    /// Conditions that between them pick the rows whose columns have one of these values.
    pub fn conditions(&self, columns: &[usize], tuples: &[Key]) -> Vec<String> {
        let constant = |i: usize, value: &str| match self.dialect {
            // The same, and shorter.
            Dialect::Postgres if self.is_integer(i) && value.parse::<i64>().is_ok() => value.into(),
            _ => self.literal(i, Some(value)),
        };
        if let [only] = *columns {
            let (name, list) = (self.column(only), |tuples: &[Key]| {
                tuples.iter().map(|tuple| constant(only, &tuple[0])).collect::<Vec<_>>()
            });
            let among = |tuples: &[Key]| match unbroken_range(tuples).filter(|_| self.is_integer(only)) {
                Some((first, last)) => format!("{name} BETWEEN {first} AND {last}"),
                None => format!("{name} IN ({})", list(tuples).join(", ")),
            };
            return tuples.chunks(5000).map(among).collect();
        }
        let is = |tuple: &Key| {
            let equalities =
                columns.iter().zip(tuple).map(|(i, value)| format!("{} = {}", self.column(*i), constant(*i, value)));
            equalities.collect::<Vec<_>>().join(" AND ")
        };
        tuples.chunks(200).map(|tuples| tuples.iter().map(is).collect::<Vec<_>>().join(" OR ")).collect()
    }

    pub fn has_timestamps(&self) -> bool {
        (0..self.width()).any(|i| matches!(self.spelling(i), Some(Spelling::Timestamp)))
    }

    pub fn is_masked(&self, i: usize) -> bool {
        self.masked.get(i).copied().unwrap_or(true)
    }

    /// A value that [`Self::select_list`] gave, for a person.
    pub fn shown(&self, i: usize, value: Option<&str>) -> String {
        let moment = |text: &str| jiff::Timestamp::from_second(text.split('.').next()?.parse().ok()?).ok();
        match (value, self.spelling(i)) {
            (Some(text), Some(Spelling::Binary)) => self.shown_plain(i, Some(&format!("\\x{}", text.to_lowercase()))),
            (Some(text), Some(Spelling::Timestamp)) if let Some(at) = moment(text) => {
                self.shown_plain(i, Some(&at.to_string()))
            }
            _ => self.shown_plain(i, value),
        }
    }

    /// Any other value that is meant for this column.
    pub fn shown_plain(&self, i: usize, value: Option<&str>) -> String {
        let is_text = ["char", "text", "enum"].iter().any(|word| self.base_type(i).contains(word));
        match value {
            None => "NULL".into(),
            Some(_) if self.is_masked(i) => "‹masked›".into(),
            Some(text)
                if self.dialect == Dialect::Sqlite
                    || (!is_text && (text.parse::<f64>().is_ok() || text.starts_with("\\x"))) =>
            {
                text.into()
            }
            Some(text) => format!("'{text}'"),
        }
    }

    pub fn describe_key(&self, key: &[Text]) -> String {
        let part =
            |(i, value): (&usize, &Text)| format!("{} = {}", self.layout.columns[*i].name, self.shown(*i, Some(value)));
        self.key.iter().flatten().zip(key).map(part).collect::<Vec<_>>().join(", ")
    }

    /// Leaves out the columns that would stay as they are.
    pub fn sample(
        &self,
        key: Option<&[Text]>,
        fields: impl Iterator<Item = (usize, Option<String>, Option<String>)>,
    ) -> Sample {
        let in_key = |i: &usize| key.is_some() && self.key.as_ref().is_some_and(|columns| columns.contains(i));
        let is_news = |(i, before, after): &(usize, Option<String>, Option<String>)| match (before, after) {
            (Some(before), Some(after)) => before != after || self.is_masked(*i),
            _ => !in_key(i),
        };
        let field =
            |(i, before, after): (usize, _, _)| Field { name: self.layout.columns[i].name.clone(), before, after };
        let mut fields: Vec<_> = fields.filter(is_news).map(field).collect();
        // Every value that changes is shown, and the start of a whole row.
        if fields.len() > 13 && fields.iter().all(|field| field.before.is_none() || field.after.is_none()) {
            let (more, last) = (format!("{} more columns", fields.len() - 12), &mut fields[12]);
            last.name = "and".into();
            last.before.iter_mut().chain(&mut last.after).for_each(|value| value.clone_from(&more));
            fields.truncate(13);
        }
        Sample { key: key.map(|key| self.describe_key(key)), fields }
    }

    fn base_type(&self, i: usize) -> &str {
        self.layout.columns[i].type_name.split(['(', ' ']).next().unwrap_or_default()
    }

    fn is_bits(&self, i: usize) -> bool {
        self.base_type(i) == "bit"
    }

    /// In SQLite, only the key that is the row's own number can hold nothing else.
    fn is_integer(&self, i: usize) -> bool {
        match self.dialect {
            Dialect::Sqlite => self.base_type(i) == "integer" && self.key.as_deref() == Some(&[i]),
            _ => ["integer", "int", "bigint", "smallint", "mediumint", "tinyint"].contains(&self.base_type(i)),
        }
    }

    fn spelling(&self, i: usize) -> Option<Spelling> {
        const BINARY: [&str; 8] = ["blob", "binary", "bit", "vector", "geom", "point", "linestring", "polygon"];
        (self.dialect == Dialect::MySql).then(|| match self.base_type(i) {
            "float" => Spelling::Float,
            "timestamp" => Spelling::Timestamp,
            name if BINARY.iter().any(|part| name.contains(part)) => Spelling::Binary,
            name if name.ends_with("int") || ["decimal", "double", "year"].contains(&name) => Spelling::Number,
            _ => Spelling::Text,
        })
    }
}

/// None if any of them is NULL.
pub fn values(row: &Row, columns: &[usize]) -> Option<Key> {
    columns.iter().map(|i| row.get(*i)?.clone()).collect()
}

/// The ends, if these are integers that go up by one.
fn unbroken_range(tuples: &[Key]) -> Option<(i64, i64)> {
    let mut numbers = tuples.iter().map(|tuple| tuple[0].parse::<i64>().ok());
    let first = numbers.next()??;
    numbers
        .try_fold(first, |last, next| next.filter(|next| last.checked_add(1) == Some(*next)))
        .map(|last| (first, last))
}
