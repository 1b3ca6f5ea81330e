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

fn quoted(schema: &str, name: &str) -> String {
    format!("{}.{}", Dialect::MySql.quote(schema), Dialect::MySql.quote(name))
}

/// Roles keep a login's rights out of the catalogue. Preparing a statement checks them, and runs nothing.
async fn is_denied(server: &mut Thread, statement: String) -> Result<bool, Fault> {
    match server.link.check_grammar(statement).await {
        Err(Fault::Rejected(why)) => Ok(why.ends_with("(error 1142)")),
        prepared => prepared.map(|()| false),
    }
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
    let (quoted, mut denied) = (quoted(schema, name), Vec::new());
    let columns: Vec<_> = rows(server, "layout", schema, name).await?.into_iter().map(column).collect();
    let first = Dialect::MySql.quote(columns.first().and_then(|column| column["name"].as_str()).unwrap_or_default());
    for (verb, statement) in [
        ("insert", format!("INSERT INTO {quoted} VALUES ()")),
        ("update", format!("UPDATE {quoted} SET {first} = DEFAULT")),
        ("delete", format!("DELETE FROM {quoted}")),
    ] {
        denied.extend(is_denied(server, statement).await?.then_some(verb));
    }
    Ok(json!({
        "denied": denied,
        "may_have_unseen_children": is_denied(server, format!("SELECT 1 FROM {}", self::quoted(schema, "no such table"))).await?,
        "schema": schema, "name": name, "shown": table.shown(Dialect::MySql), "root": name, "rows": table.rows,
        "oddity": (!table.kind.ends_with("table")).then_some("is not a plain table"),
        "cannot_roll_back": table.cannot_roll_back,
        "columns": columns,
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
        // MariaDB's catalogue keeps a key's actions from a login whose rights are on tables.
        let definition = match server.link.rows(format!("SHOW CREATE TABLE {}", quoted(schema, table))).await {
            Err(Fault::Rejected(_)) => None,
            shown => shown?.concat().into_iter().nth(1).flatten(),
        };
        let is_its = |line: &&str| {
            let name = line.trim_start().strip_prefix("CONSTRAINT ").and_then(|rest| rest.split_once(" FOREIGN KEY"));
            name.map(|(name, _)| name.trim_matches(['`', '"'])) == constraint.as_deref()
        };
        let actions = definition.as_ref().and_then(|text| text.lines().find(is_its)?.rsplit(')').next());
        let [on_delete, on_update] = ["DELETE", "UPDATE"].map(|event| {
            let is_set =
                |action: &&str| actions.is_none_or(|actions| actions.contains(&format!("ON {event} {action}")));
            ["CASCADE", "SET NULL", "SET DEFAULT"].into_iter().find(is_set).unwrap_or("RESTRICT")
        });
        let column = |i: usize| key.iter().map(|part| &part[i]).collect::<Vec<_>>();
        all.push(json!({"schema": schema, "table": table, "columns": column(3), "parent_columns": column(4),
                        "on_delete": on_delete, "on_update": on_update, "is_loose": actions.is_none()}));
    }
    Ok(all.into())
}
