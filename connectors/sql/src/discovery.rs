//! Lists and describes tables, as far as the scope lets them be seen.

use crate::engine::{Engine, Question, ask};
use crate::guard::Guard;
use crate::statement::Name;
use gaterook_core::{Cell, Fault, Table};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
struct Listed(String, String, String, String, Option<i64>, Option<String>);

#[derive(Deserialize)]
struct Described {
    identity: (String, String),
    #[serde(flatten)]
    document: Map<String, Value>,
}

pub async fn list(engine: &dyn Engine, guard: &Guard, pattern: &str, mut table: Table) -> Result<Table, Fault> {
    for (name, type_name) in [("name", "text"), ("kind", "text"), ("estimated_rows", "integer"), ("comment", "text")] {
        table.add_column(name, type_name);
    }
    // An underscore is part of many names, so it matches only itself.
    let like = format!("%{}%", pattern.trim().replace('\\', "\\\\").replace('_', "\\_").replace('*', "%"));
    for tables in ask::<Listed>(engine, Question::Tables(like)).await?.chunks(500) {
        let visible = in_scope(engine, guard, tables.iter().map(|Listed(schema, name, ..)| (schema, name))).await?;
        for (Listed(_, _, shown, kind, rows, comment), _) in tables.iter().zip(visible).filter(|(_, visible)| *visible)
        {
            if !table.start_row() {
                return Ok(table);
            }
            let (rows, comment) =
                (rows.map_or(Cell::Null, Cell::Integer), comment.as_deref().map_or(Cell::Null, Cell::Text));
            [Cell::Text(shown), Cell::Text(kind), rows, comment].into_iter().for_each(|cell| table.push(cell));
        }
    }
    Ok(table)
}

pub async fn describe(engine: &dyn Engine, guard: &Guard, name: &str) -> Result<Map<String, Value>, Fault> {
    let missing =
        || Fault::Rejected(format!("there is no table or view `{name}` here; sql_list_tables shows what there is"));
    let Described { identity: (schema, name), mut document } =
        ask(engine, Question::Describe(name.into())).await?.pop().ok_or_else(missing)?;
    if in_scope(engine, guard, [(&schema, &name)].into_iter()).await? != [true] {
        return Err(missing());
    }
    let columns = document.get_mut("columns").and_then(Value::as_array_mut).into_iter().flatten();
    let masked = guard.masked_columns(engine, Name::exactly(&schema, &name)).await?;
    columns.zip(masked).filter(|(_, masked)| *masked).for_each(|(column, _)| column["masked"] = true.into());
    for key in ["foreign_keys", "referenced_by", "triggers", "definition"].into_iter().filter(|_| guard.has_scope()) {
        let mut kept = Vec::new();
        let (items, is_list) = match document.shift_remove(key) {
            Some(Value::Array(items)) => (items, true),
            other => (Vec::from_iter(other), false),
        };
        for item in items {
            if !guard
                .is_mentioned_out_of_scope(engine, &item.as_str().unwrap_or_default().replacen(": ", " ", 1))
                .await?
            {
                kept.push(item);
            }
        }
        document.extend(if is_list { Some(kept.into()) } else { kept.pop() }.map(|value| (key.into(), value)));
    }
    Ok(document)
}

async fn in_scope(
    engine: &dyn Engine,
    guard: &Guard,
    tables: impl Iterator<Item = (&String, &String)>,
) -> Result<Vec<bool>, Fault> {
    let names: Vec<_> = tables.map(|(schema, name)| Name::exactly(schema, name)).collect();
    if guard.has_scope() { guard.in_scope(engine, names).await } else { Ok(vec![true; names.len()]) }
}
