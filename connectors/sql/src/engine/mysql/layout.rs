//! What a preview needs to know of a table.

use super::Thread;
use crate::engine::dictionary::{find, look_up};
use crate::statement::{Dialect, Name};
use gaterook_core::Fault;
use serde_json::{Value, json};

type Cell = Option<String>;

fn is_set(cell: &Cell) -> bool {
    cell.as_deref() == Some("1")
}

async fn rows<const N: usize>(
    server: &mut Thread,
    heading: &str,
    schema: &str,
    name: &str,
) -> Result<Vec<[Cell; N]>, Fault> {
    let rows = look_up(server, heading, Some(schema), name).await?;
    rows.into_iter().map(|row| row.try_into().map_err(|_| crate::engine::unexpected(heading))).collect()
}

pub async fn layout(server: &mut Thread, asked: &Name) -> Result<Value, Fault> {
    let Some(table) = find(server, asked.schema.as_deref(), &asked.name).await? else { return Ok(Value::Null) };
    let (schema, name) = table.schema_and_name();
    let column = |[name, type_name, nullable, computed, default, counts, refreshes]: [Cell; 7]| {
        json!({"name": name, "type": type_name, "nullable": is_set(&nullable), "is_computed": is_set(&computed),
               "has_default": is_set(&default), "counts_up": is_set(&counts), "refreshes": is_set(&refreshes)})
    };
    let keys = rows::<3>(server, "keys", schema, name).await?;
    let uniques = keys.chunk_by(|a, b| a[0] == b[0]).filter(|index| is_set(&index[0][1]));
    let uniques: Vec<Option<Vec<_>>> =
        uniques.map(|index| index.iter().map(|[.., column]| column.as_ref()).collect()).collect();
    Ok(json!({
        "schema": schema, "name": name, "shown": table.shown(Dialect::MySql), "root": name, "rows": table.rows,
        "oddity": (!table.kind.ends_with("table")).then_some("is not a plain table"),
        "cannot_roll_back": table.cannot_roll_back,
        "columns": rows(server, "layout", schema, name).await?.into_iter().map(column).collect::<Value>(),
        "uniques": uniques,
        "indexed": keys.iter().flat_map(|[.., column]| column).collect::<Vec<_>>(),
        "triggers": rows::<2>(server, "trigger_events", schema, name).await?,
    }))
}

pub async fn references(server: &mut Thread, of: &Name) -> Result<Value, Fault> {
    let (mut all, parts) =
        (Vec::new(), rows::<5>(server, "referring", of.schema.as_deref().unwrap_or_default(), &of.name).await?);
    for key in parts.chunk_by(|a, b| a[..3] == b[..3]) {
        let [Some(schema), Some(table), constraint, ..] = &key[0] else { continue };
        let actions = rows::<3>(server, "actions", schema, table).await?;
        let [_, on_delete, on_update] = actions.into_iter().find(|[name, ..]| name == constraint).unwrap_or_default();
        let column = |i: usize| key.iter().map(|part| &part[i]).collect::<Vec<_>>();
        all.push(json!({"schema": schema, "table": table, "columns": column(3), "parent_columns": column(4),
                        "on_delete": on_delete, "on_update": on_update}));
    }
    Ok(all.into())
}
