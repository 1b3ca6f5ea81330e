//! Answers questions from plain rows, for the servers whose catalogues cannot be relied on to build JSON.
//!
//! An engine's `dictionary.sql` has a query under each `-- name:` heading, with `$1` for a schema and `$2` for a name.

use super::{Question, unexpected};
use crate::statement::{Dialect, Name};
use async_trait::async_trait;
use gaterook_core::Fault;
use serde_json::{Map, Value, json};

pub type Rows = Vec<Vec<Option<String>>>;

#[async_trait]
pub trait Dictionary: Send {
    const DIALECT: Dialect;
    const QUERIES: &str;

    /// Runs a query of our own.
    async fn rows(&mut self, query: String) -> Result<Rows, Fault>;
}

pub async fn answer<D: Dictionary>(server: &mut D, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
    let mut answers = Vec::new();
    match question {
        Question::Tables(like) => {
            for row in look_up(server, "tables", None, like).await? {
                let table = Table::from(row)?;
                answers.push(json!([table.path, table.shown(D::DIALECT), table.kind, table.rows, table.comment]));
            }
        }
        Question::Describe(text) => {
            let mut found = find(server, None, text).await?;
            if let (None, Some(name)) = (&found, Name::typed(text, D::DIALECT)) {
                found = find(server, name.schema.as_deref(), &name.name).await?;
            }
            if let Some(table) = found {
                answers.push(describe(server, table).await?);
            }
        }
        Question::Relations(names) => {
            for name in *names {
                answers.push(match find(server, name.schema.as_deref(), &name.name).await? {
                    Some(table) => relation(server, table).await?,
                    None => Value::Null,
                });
            }
        }
        Question::Layouts(names) | Question::References(names) => answers.resize(names.len(), Value::Null),
        Question::Routines(names) | Question::Suspects(names) => {
            for name in *names {
                // The definition may come a line at a time.
                let rows = look_up(server, "routine", name.schema.as_deref(), &name.name).await?;
                let definition: Option<String> = rows.iter().map(|row| row.get(2)?.as_deref()).collect();
                answers.push(rows.first().map_or(Value::Null, |row| json!([row.first(), row.get(1), definition])));
            }
        }
    }
    Ok(answers)
}

pub async fn look_up<D: Dictionary>(
    server: &mut D,
    heading: &str,
    schema: Option<&str>,
    name: &str,
) -> Result<Rows, Fault> {
    let query = D::QUERIES.split("-- name: ").find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n'));
    let query = query.ok_or_else(|| unexpected(format_args!("there is no query for {heading}")))?;
    let (schema, name) = (schema.map_or("NULL".into(), |schema| D::DIALECT.literal(schema)), D::DIALECT.literal(name));
    server.rows(query.split("$1").map(|piece| piece.replace("$2", &name)).collect::<Vec<_>>().join(&schema)).await
}

/// A row of `tables`, or of `table`, which has the last three columns too.
pub struct Table {
    path: Vec<String>,
    in_default_schema: bool,
    pub kind: String,
    pub rows: Option<i64>,
    comment: Option<String>,
    system: bool,
    pub cannot_roll_back: bool,
    definition: Option<String>,
}

impl Table {
    fn from(row: Vec<Option<String>>) -> Result<Self, Fault> {
        let mut cells = row.into_iter();
        let mut next = || cells.next().flatten().filter(|text| !text.is_empty());
        let (path, is_set) =
            ([next(), next(), next()].into_iter().flatten().collect::<Vec<_>>(), |cell: Option<String>| {
                cell.as_deref() == Some("1")
            });
        if path.len() < 2 {
            return Err(unexpected("a table has no name"));
        }
        let (in_default_schema, kind) = (is_set(next()), next().unwrap_or_default());
        let (rows, comment) = (next().and_then(|rows| rows.parse().ok()), next());
        let (system, cannot_roll_back) = (is_set(next()), is_set(next()));
        // A view whose definition is hidden is still no plain table.
        let definition = next().or_else(|| kind.contains("view").then(String::new)).filter(|_| !system);
        Ok(Self { path, in_default_schema, kind, rows, comment, system, cannot_roll_back, definition })
    }

    pub fn schema_and_name(&self) -> (&str, &str) {
        (&self.path[self.path.len() - 2], &self.path[self.path.len() - 1])
    }

    pub fn shown(&self, dialect: Dialect) -> String {
        let (schema, name) = self.schema_and_name();
        if self.in_default_schema {
            dialect.spell(name)
        } else {
            format!("{}.{}", dialect.spell(schema), dialect.spell(name))
        }
    }

    async fn details(&self, server: &mut impl Dictionary, heading: &str) -> Result<Rows, Fault> {
        let (schema, name) = self.schema_and_name();
        look_up(server, heading, Some(schema), name).await
    }

    /// Those that `*` leaves out come last.
    async fn columns(&self, server: &mut impl Dictionary) -> Result<Vec<Map<String, Value>>, Fault> {
        let column = |row: Vec<Option<String>>| {
            let cells =
                ["name", "type", "nullable", "default", "generated", "comment", "invisible"].into_iter().zip(row);
            let member = |(key, cell): (&str, Option<String>)| match (key, cell.filter(|text| !text.is_empty())?) {
                ("nullable", flag) => Some((key.to_owned(), Value::Bool(flag == "1"))),
                ("invisible", flag) => (flag == "1").then(|| (key.into(), true.into())),
                (_, text) => Some((key.into(), text.into())),
            };
            cells.filter_map(member).collect()
        };
        Ok(self.details(server, "columns").await?.into_iter().map(column).collect())
    }
}

pub async fn find(server: &mut impl Dictionary, schema: Option<&str>, name: &str) -> Result<Option<Table>, Fault> {
    look_up(server, "table", schema, name).await?.into_iter().next().map(Table::from).transpose()
}

async fn relation(server: &mut impl Dictionary, table: Table) -> Result<Value, Fault> {
    let mut columns = table.columns(server).await?;
    // Oracle keeps a virtual column's expression as its default.
    for column in columns.iter_mut().filter(|column| column.get("generated").is_some_and(|how| how == "virtual")) {
        let expression = column.remove("default");
        column.extend(expression.map(|expression| ("generated".into(), expression)));
    }
    let Table { path, system, cannot_roll_back, definition, .. } = table;
    Ok(
        json!({"path": path, "system": system, "columns": columns, "cannot_roll_back": cannot_roll_back, "definition": definition}),
    )
}

async fn describe<D: Dictionary>(server: &mut D, table: Table) -> Result<Value, Fault> {
    let mut document = json!({
        "identity": table.schema_and_name(),
        "table": table.shown(D::DIALECT),
        "kind": table.kind,
        "comment": table.comment,
        "estimated_rows": table.rows,
        "cannot_roll_back": table.cannot_roll_back.then_some(true),
        "columns": table.columns(server).await?,
    });
    for heading in ["primary_key", "indexes", "checks", "foreign_keys", "referenced_by", "triggers", "partitioned_by"] {
        let mut items: Vec<_> = table.details(server, heading).await?.into_iter().flatten().flatten().collect();
        document[heading] =
            if heading == "partitioned_by" || items.is_empty() { items.pop().into() } else { items.into() };
    }
    document["definition"] =
        table.definition.filter(|text| !text.is_empty()).map(|text| text.chars().take(4000).collect::<String>()).into();
    document.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    Ok(document)
}
