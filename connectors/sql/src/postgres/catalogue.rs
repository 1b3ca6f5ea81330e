//! What the server's catalogue says of the names in a statement, remembered briefly.

use super::literal;
use super::pool::Pool;
use super::relay::Column;
use super::session::Session;
use crate::statement::{Name, NameKind};
use gaterook_core::{Fault, Freshness};
use parking_lot::Mutex;
use serde_json::json;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

const RECENT: Duration = Duration::from_secs(5);
const MAX_NAMES: usize = 10_000;

#[derive(Default)]
pub struct Catalogue {
    verdicts: Mutex<HashMap<Name, Verdict>>,
    types: Mutex<HashMap<u32, String>>,
}

struct Verdict {
    /// A function that the name may call, and that is not known to be harmless.
    suspect: Option<String>,
    at: Instant,
}

impl Catalogue {
    /// Why a statement with these names cannot be shown to be a read, if it cannot.
    pub async fn doubt(
        &self,
        pool: &Arc<Pool>,
        names: &BTreeSet<Name>,
        freshness: Freshness,
    ) -> Result<Option<String>, Fault> {
        let mut unknown = Vec::new();
        for name in names {
            let verdicts = self.verdicts.lock();
            match verdicts.get(name).filter(|verdict| freshness == Freshness::Recent && verdict.at.elapsed() < RECENT) {
                Some(Verdict { suspect: Some(suspect), .. }) => return Ok(Some(explain(name, suspect))),
                Some(_) => {}
                None => unknown.push(name),
            }
        }
        if unknown.is_empty() {
            return Ok(None);
        }

        let asked: Vec<_> =
            unknown.iter().map(|name| json!([format!("{:?}", name.kind), name.schema, name.name])).collect();
        let query = include_str!("suspects.sql").replace("$1", &literal(&json!(asked).to_string()));
        let rows = pool.lease().await?.query(&query).await?;
        if rows.len() != unknown.len() {
            return Err(Fault::Rejected("the catalogue did not answer for every name".into()));
        }
        let (mut verdicts, mut doubt) = (self.verdicts.lock(), None);
        for (name, row) in unknown.into_iter().zip(rows) {
            let suspect = row.into_iter().next().filter(|suspect| !suspect.is_empty());
            doubt = doubt.or_else(|| suspect.as_ref().map(|suspect| explain(name, suspect)));
            if verdicts.len() >= MAX_NAMES {
                verdicts.clear();
            }
            verdicts.insert(name.clone(), Verdict { suspect, at: Instant::now() });
        }
        Ok(doubt)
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

fn explain(name: &Name, suspect: &str) -> String {
    match name.kind {
        NameKind::Function => format!("it calls {suspect}(), which may have effects"),
        NameKind::Field | NameKind::RowField => format!(".{} can call {suspect}(), which may have effects", name.name),
        NameKind::Relation => format!("the view {} calls {suspect}(), which may have effects", name.name),
    }
}
