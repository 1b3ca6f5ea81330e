//! Lists and describes tables, as far as the scope lets them be seen.

use crate::engine::{Pool, Question};
use crate::guard::{Guard, Listed};
use crate::statement::Name;
use gaterook_core::{Cell, Fault, Table};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
struct Described {
    identity: (String, String),
    #[serde(flatten)]
    document: Map<String, Value>,
}

pub async fn list(pool: &Pool, guard: &Guard, pattern: &str, mut table: Table) -> Result<Table, Fault> {
    for (name, type_name) in [("name", "text"), ("kind", "text"), ("estimated_rows", "integer"), ("comment", "text")] {
        table.add_column(name, type_name);
    }
    // An underscore is part of many names, so it matches only itself.
    let like = format!("%{}%", pattern.trim().replace('\\', "\\\\").replace('_', "\\_").replace('*', "%"));
    for tables in pool.ask::<Listed>(Question::Tables(&like)).await?.chunks(500) {
        let visible = guard.are_visible(pool, tables).await?;
        for (Listed { shown, kind, rows, comment, .. }, _) in tables.iter().zip(visible).filter(|(_, visible)| *visible)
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

pub async fn describe(pool: &Pool, guard: &Guard, name: &str) -> Result<Map<String, Value>, Fault> {
    let missing =
        || Fault::Rejected(format!("there is no table or view `{name}` here; sql_list_tables shows what there is"));
    let Described { identity: (schema, name), mut document } =
        pool.ask(Question::Describe(name)).await?.pop().ok_or_else(missing)?;
    if guard.has_scope() && guard.in_scope(pool, vec![Name::exactly(&schema, &name)]).await? != [true] {
        return Err(missing());
    }
    let columns = document.get_mut("columns").and_then(Value::as_array_mut).into_iter().flatten();
    let masked = guard.masked_columns(pool, Name::exactly(&schema, &name)).await?;
    columns.zip(masked).filter(|(_, masked)| *masked).for_each(|(column, _)| column["masked"] = true.into());
    for key in ["foreign_keys", "referenced_by", "triggers", "definition"].into_iter().filter(|_| guard.has_scope()) {
        let mut kept = Vec::new();
        let (items, is_list) = match document.shift_remove(key) {
            Some(Value::Array(items)) => (items, true),
            other => (Vec::from_iter(other), false),
        };
        for item in items {
            if !guard.is_mentioned_out_of_scope(pool, &item.as_str().unwrap_or_default().replacen(": ", " ", 1)).await?
            {
                kept.push(item);
            }
        }
        document.extend(if is_list { Some(kept.into()) } else { kept.pop() }.map(|value| (key.into(), value)));
    }
    Ok(document)
}
