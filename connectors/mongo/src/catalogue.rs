//! What each collection that a call names is, and what the views among them read.

use crate::guard::{Catalogue, Shape, sources};
use crate::json::from_bson;
use crate::tools::Mongo;
use bson::{Document, doc};
use gaterook_core::{Fault, Freshness};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

impl Mongo {
    pub async fn catalogue(
        &self,
        database: &str,
        mut names: BTreeSet<String>,
        freshness: Freshness,
    ) -> Result<Catalogue, Fault> {
        // At any moment a name can become that of a view, which a rule must see through.
        let freshness = if self.rules.are_any() { Freshness::Now } else { freshness };
        let mut catalogue = Catalogue::new();
        while !names.is_empty() {
            let keys = std::mem::take(&mut names).into_iter().map(|name| (database.to_owned(), name));
            for (key, shape) in self.catalogues.recall(keys, freshness, |keys| self.shapes(database, keys)).await? {
                match &*shape {
                    Shape::Absent => self.catalogues.forget(&key),
                    Shape::View { on, pipeline } => names.extend(named_in(pipeline).into_iter().chain([on.clone()])),
                    _ => {}
                }
                catalogue.insert(key.1, shape);
            }
            names.retain(|name| !catalogue.contains_key(name));
        }
        Ok(catalogue)
    }

    async fn shapes(&self, database: &str, keys: Vec<(String, String)>) -> Result<Vec<Arc<Shape>>, Fault> {
        let names: Vec<_> = keys.into_iter().map(|(_, name)| name).collect();
        let listed = match self.all(database, doc! {"listCollections": 1, "filter": {"name": {"$in": &names}}}).await {
            // With no rules, there is nothing that a view could get round.
            Err(Fault::Rejected(_)) if !self.rules.are_any() => {
                return Ok(names.iter().map(|_| Arc::new(Shape::PLAIN)).collect());
            }
            Err(Fault::Rejected(why)) => {
                return Err(Fault::Rejected(format!("its views must be known for the rules to hold: {why}")));
            }
            listed => listed?,
        };
        let mut found: HashMap<_, _> =
            listed.iter().map(|listed| (listed.get_str("name").unwrap_or_default(), shape(listed))).collect();
        Ok(names.iter().map(|name| Arc::new(found.remove(name.as_str()).unwrap_or(Shape::Absent))).collect())
    }
}

fn shape(listed: &Document) -> Shape {
    let options = listed.get_document("options").cloned().unwrap_or_default();
    let is = |name, word| options.get_str(name).is_ok_and(|it| it == word);
    match listed.get_str("type") {
        Ok("view") => Shape::View {
            on: options.get_str("viewOn").unwrap_or_default().into(),
            pipeline: options.get("pipeline").cloned().map(from_bson).unwrap_or_default(),
        },
        Ok("timeseries") => Shape::TimeSeries,
        _ => Shape::Stored {
            is_capped: options.get_bool("capped").unwrap_or(false),
            has_collation: options.contains_key("collation"),
            validator: (options.get_document("validator").ok().cloned())
                .filter(|_| !is("validationLevel", "off") && !is("validationAction", "warn")),
        },
    }
}

pub fn named_in(pipeline: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    sources(&mut pipeline.clone(), &mut |name| _ = names.insert(name.clone()));
    // No collection has such a name, and the server refuses to look one up.
    names.retain(|name| !name.contains('\0'));
    names
}
