//! What the lineage of a statement means for its class and its result.

use super::lineage::Findings;
use super::shape::{Hidden, Shape, derived};
use crate::statement::{Binding, Dialect, Statement};
use gaterook_api::Class;
use gaterook_core::{Fault, Recalled, markers};

pub(super) fn conclude(
    statement: &mut Statement,
    shape: Shape,
    found: Findings,
    tags: &[Recalled],
    dialect: Dialect,
) -> Result<(), Fault> {
    statement.withhold(&found.constants, dialect);
    if let Some(name) = found.out_of_scope {
        let why = match found.is_catalogue {
            true => "is the server's own and tells of every table, so it is out of scope unless the operator allows it",
            false => "does not exist, or is out of scope",
        };
        statement.reclassify(
            Class::Forbidden,
            format!("`{name}` {why}; sql_list_tables and sql_describe_table show what is here"),
        );
        return Ok(());
    } else if let Some(hidden) = found.stored.filter(|hidden| hidden.by_rule) {
        statement.reclassify(
            Class::Forbidden,
            format!("it could move the masked field {} to where no rule covers it", hidden.field),
        );
        return Ok(());
    }
    if markers(&statement.text).count() != found.tags_compared || (found.tags_compared > 0 && !statement.is_query) {
        return Err(Fault::Invalid(
            "a tag can only be compared in a query, as in column = '‹…›' or column IN ('‹…›'), and a field's tag only with that field".into(),
        ));
    }
    let binding =
        |tag: &Recalled| Some(Binding { type_name: found.bindings.get(&tag.marker)?.clone(), tag: tag.clone() });
    statement.bind(tags.iter().filter_map(binding).collect(), dialect)?;
    // MySQL reads a row that it finds by its key while it plans, and the plan can quote it.
    if let Some(hidden) =
        derived([&found.probe, &shape.row()]).filter(|_| statement.explains && dialect == Dialect::MySql)
    {
        return Err(Fault::Invalid(format!(
            "a plan could quote the masked field {}; leave that out of the query",
            hidden.field
        )));
    }
    let shows_masked = found.probe.is_some() || shape.row().is_some();
    statement.discreet = shows_masked || (found.near_masked && statement.class.changes()) || !tags.is_empty();
    // A plan has columns of its own.
    statement.shape = (!statement.explains && (found.near_masked || shows_masked)).then_some(shape);
    if let Some(Hidden { field, .. }) = found.probe.as_deref() {
        if statement.class == Class::Read {
            statement.reclassify(
                Class::Unverified,
                format!("it filters, sorts or computes on the masked field {field}, which could reveal it"),
            );
            statement.probes_masked = true;
        } else if statement.parsed {
            statement.reason = format!("{}, and it depends on the masked field {field}", statement.reason).into();
        }
    }
    Ok(())
}
