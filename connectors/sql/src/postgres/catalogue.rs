//! What the server's catalogue says of the names in a statement, remembered briefly.

use super::pool::Pool;
use super::relay::Column;
use super::session::Session;
use crate::recent::Recent;
use crate::statement::{Name, NameKind, Statement};
use gaterook_api::Class;
use gaterook_core::{Fault, Freshness};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Catalogue {
    suspects: Recent<Name, Arc<[Suspect]>>,
    types: Mutex<HashMap<u32, String>>,
}

/// A function that is not known to be harmless.
#[derive(Deserialize)]
struct Suspect {
    schema: String,
    name: String,
    reads_anything: bool,
}

impl Catalogue {
    /// Notes the functions that the statement may call, directly or through a view.
    pub async fn judge(&self, pool: &Arc<Pool>, statement: &mut Statement, freshness: Freshness) -> Result<(), Fault> {
        let (mut found, mut unknown) = (Vec::new(), Vec::new());
        for name in &statement.names {
            match self.suspects.get(name, freshness) {
                Some(suspects) if suspects.is_empty() => {}
                Some(suspects) => found.push((name.clone(), suspects)),
                None => unknown.push(name),
            }
        }
        if !unknown.is_empty() {
            let asked: Vec<_> =
                unknown.iter().map(|name| json!([format!("{:?}", name.kind), name.schema, name.name])).collect();
            let rows = pool.catalogue(include_str!("suspects.sql"), &json!(asked).to_string()).await?;
            let answers: Vec<Vec<Suspect>> = rows.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
            if answers.len() != unknown.len() {
                return Err(Fault::Rejected("the catalogue did not answer for every name".into()));
            }
            for (name, suspects) in unknown.into_iter().zip(answers.into_iter().map(Arc::<[_]>::from)) {
                self.suspects.put(name.clone(), suspects.clone());
                found.push((name.clone(), suspects));
            }
        }
        for (name, suspect) in
            found.iter().flat_map(|(name, suspects)| suspects.iter().map(move |suspect| (name, suspect)))
        {
            if statement.class == Class::Read {
                statement.reclassify(Class::Unverified, format!("{}, which may have effects", explain(name, suspect)));
            }
            if suspect.reads_anything {
                statement.opaque = Some(format!("{}, which could read any table", explain(name, suspect)).into());
            }
        }
        Ok(())
    }

    pub async fn type_names(&self, session: &mut Session, columns: &[Column]) -> Result<Vec<String>, Fault> {
        let known = || columns.iter().map(|column| self.types.lock().get(&column.type_oid).cloned());
        if let Some(names) = known().collect() {
            return Ok(names);
        }
        let oids = columns.iter().map(|column| column.type_oid.to_string()).collect::<Vec<_>>().join(", ");
        let query = format!(
            "SELECT t.oid, coalesce(element.typname || '[]', t.typname::text) FROM pg_catalog.pg_type t \
             LEFT JOIN pg_catalog.pg_type element ON element.oid = t.typelem AND element.typarray = t.oid \
             WHERE t.oid IN ({oids})"
        );
        for row in session.query(&query).await? {
            if let [oid, name] = row.as_slice() {
                self.types.lock().extend(oid.parse().ok().map(|oid| (oid, name.clone())));
            }
        }
        Ok(known().map(Option::unwrap_or_default).collect())
    }
}

fn explain(name: &Name, Suspect { schema, name: function, .. }: &Suspect) -> String {
    let function = if schema == "pg_catalog" { format!("{function}()") } else { format!("{schema}.{function}()") };
    match name.kind {
        NameKind::Function => format!("it calls {function}"),
        NameKind::Field | NameKind::RowField => format!(".{} can call {function}", name.name),
        NameKind::Relation => format!("the view {} calls {function}", name.name),
    }
}
