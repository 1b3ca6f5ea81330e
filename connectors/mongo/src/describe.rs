//! What there is, and what the login may do. Nothing here shows a document's values.

use crate::guard::{Marks, Rules, Walk};
use crate::json::from_bson;
use crate::read::parse;
use crate::refusal::Secrecy;
use crate::server::stamped;
use crate::tools::Mongo;
use async_trait::async_trait;
use bson::{Bson, Document, RawDocument, doc};
use gaterook_api::{Checkup, Reach};
use gaterook_core::{Action, Budget, Concealment, Fault, Freshness, Output, Permit};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const SAMPLED: i32 = 100;
const MAX_FIELDS: usize = 500;
/// An inner document with more is taken for a map.
const MAX_MEMBERS: usize = 100;

pub struct Describe {
    pub mongo: Arc<Mongo>,
    pub database: Option<String>,
    pub collection: Option<(String, Marks)>,
}

/// By dotted path: the types that were seen there, and in how many places.
type Fields = BTreeMap<String, (BTreeSet<String>, u32)>;

impl Mongo {
    /// Each name with its type.
    pub async fn collections(&self, database: &str) -> Result<BTreeMap<String, String>, Fault> {
        let listed =
            self.all(database, doc! {"listCollections": 1, "nameOnly": true, "authorizedCollections": true}).await?;
        Ok(listed
            .iter()
            .filter_map(|it| Some((it.get_str("name").ok()?.into(), it.get_str("type").ok()?.into())))
            .collect())
    }

    async fn databases(&self) -> Result<Vec<String>, Fault> {
        let listed = from_bson(self.server.ask("admin", doc! {"listDatabases": 1, "nameOnly": true}).await?.into());
        let names = listed["databases"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
        Ok(names.filter(|name| self.rules.opens(name)).map(Into::into).collect())
    }

    pub async fn checkup(&self) -> Result<Checkup, Fault> {
        let session = self.server.fresh().await?;
        let build = self.server.ask("admin", doc! {"buildInfo": 1}).await?;
        let shape = session.hello.get_str("setName").map_or(String::new(), |name| format!(" (replica set {name})"));
        let (mut idle, databases): (Vec<_>, _) = (self.rules.all().collect(), self.databases().await?);
        for database in databases.iter().take(if idle.is_empty() { 0 } else { 100 }) {
            for collection in self.collections(database).await?.keys() {
                idle.retain(|rule| Rules::rests(rule, database, collection).is_empty());
            }
        }
        idle.retain(|rule| rule.parts().last().is_none_or(|last| last != "*"));
        let warnings = idle.iter().map(|rule| format!("the rule `{rule}` matches nothing")).collect();
        Ok(Checkup { server: format!("MongoDB {}{shape}", build.get_str("version").unwrap_or_default()), warnings })
    }

    pub async fn rights(&self) -> Result<Reach, Fault> {
        let hello = from_bson(self.server.fresh().await?.hello.clone().into());
        let status =
            from_bson(self.server.ask("admin", doc! {"connectionStatus": 1, "showPrivileges": true}).await?.into());
        let privileges = status["authInfo"]["authenticatedUserPrivileges"].as_array().into_iter().flatten();
        let actions: Vec<_> =
            privileges.flat_map(|it| it["actions"].as_array()).flatten().filter_map(Value::as_str).collect();
        // A server that lists its databases to nobody in particular checks no rights at all.
        let is_open = status["authInfo"]["authenticatedUsers"][0].is_null() && self.databases().await.is_ok();
        let may =
            |wanted: &[&str]| is_open || actions.iter().any(|action| wanted.contains(action) || *action == "anyAction");
        let server = hello.get("hosts").unwrap_or(&hello["topologyVersion"]["processId"]);
        let identity = |database: &String| format!("mongodb {server} {database}");
        let neighbours: BTreeSet<_> = self.databases().await.unwrap_or_default().iter().map(identity).collect();
        let identities =
            self.server.login.server.database.as_ref().map_or(neighbours.clone(), |own| [identity(own)].into());
        Ok(Reach {
            is_superuser: may(&["grantRole", "shutdown"]),
            can_write: may(&["insert", "update", "remove", "dropCollection"]),
            identities,
            neighbours,
        })
    }
}

impl Describe {
    async fn run(&self, budget: &Budget) -> Result<Map<String, Value>, Fault> {
        let mongo = &self.mongo;
        let Some(database) = &self.database else {
            return Ok(Map::from_iter([("databases".into(), json!(mongo.databases().await?))]));
        };
        let mut all = mongo.collections(database).await?;
        let Some((name, marks)) = &self.collection else {
            let catalogue = mongo.catalogue(database, all.keys().cloned().collect(), Freshness::Recent).await?;
            all.retain(|name, _| Walk::new(&mongo.rules, database, &catalogue, &[]).collection(name).is_ok());
            let listed =
                all.iter().map(|(name, kind)| if kind == "collection" { json!(name) } else { json!([name, kind]) });
            let databases = json!(mongo.databases().await?);
            return Ok(Map::from_iter([
                ("database".into(), json!(database)),
                ("collections".into(), listed.collect()),
                ("databases".into(), databases),
            ]));
        };
        let kind = all
            .get(name)
            .ok_or_else(|| Fault::Rejected(format!("there is no collection `{name}`; mongo_describe lists them")))?;
        let (mut about, mut fields, mut sampled) = (Map::from_iter([("type".into(), json!(kind))]), Fields::new(), 0);
        let pick = if kind == "collection" {
            doc! {"$sample": {"size": SAMPLED}}
        } else {
            doc! {"$limit": SAMPLED}
        };
        let sample = stamped(doc! {"aggregate": name, "pipeline": [pick], "cursor": {}}, budget);
        let take = |document: &RawDocument| {
            sampled += 1;
            parse(document).map(|document| note(&mut fields, marks, "", &document)).map(|()| true)
        };
        mongo
            .each(database, sample, if marks.is_empty() { Secrecy::Nothing } else { Secrecy::Everything }, take)
            .await?;
        if kind == "collection" {
            let count = mongo.server.ask(database, doc! {"count": name}).await?.remove("n").unwrap_or_default();
            about.insert("estimated_documents".into(), count.into_relaxed_extjson());
        }
        if kind != "view" {
            about.insert(
                "indexes".into(),
                mongo.all(database, doc! {"listIndexes": name}).await?.into_iter().map(index).collect(),
            );
        }
        let fields =
            fields.into_iter().map(|(path, (types, seen))| json!([path, Vec::from_iter(types).join(" or "), seen]));
        about.extend([("sampled".into(), json!(sampled)), ("fields".into(), fields.collect())]);
        Ok(about)
    }
}

/// A partial index's filter holds values, so only its being there is told.
fn index(index: Document) -> Value {
    let index = Bson::from(index).into_relaxed_extjson();
    let keys: Vec<_> =
        index["key"].as_object().into_iter().flatten().map(|(field, order)| json!([field, order])).collect();
    let mut shown = json!({"name": index["name"], "keys": keys});
    for option in ["unique", "sparse", "hidden", "expireAfterSeconds", "partialFilterExpression"] {
        if let Some(value) = index.get(option) {
            shown[option] = if value.is_object() { json!(true) } else { value.clone() };
        }
    }
    shown
}

/// As the keys of a map do: ids, dates, addresses and the like.
fn looks_like_data(name: &str) -> bool {
    let digits = name.bytes().filter(u8::is_ascii_digit).count();
    name.len() > 40
        || name.starts_with(|first: char| first.is_ascii_digit())
        || name.contains(['@', '.', ':', '/', '+', '='])
        || (digits >= 3 && name.len() > "sha256".len())
}

fn note(fields: &mut Fields, marks: &Marks, within: &str, document: &Document) {
    let type_of = |value: &Bson| format!("{:?}", value.element_type()).replace("EmbeddedDocument", "Object");
    // The names inside a masked field may be data too.
    for (name, value) in document.iter().filter(|_| marks.own() == Concealment::None) {
        let shown =
            if !within.is_empty() && (document.len() > MAX_MEMBERS || looks_like_data(name)) { "*" } else { name };
        let (path, items) =
            (format!("{within}{shown}"), value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        if fields.len() >= MAX_FIELDS && !fields.contains_key(&path) {
            continue;
        }
        let (types, seen) = fields.entry(path.clone()).or_default();
        types.insert(if value.as_array().is_some() {
            format!("[{}]", items.first().map(type_of).unwrap_or_default())
        } else {
            type_of(value)
        });
        *seen += 1;
        items
            .iter()
            .take(10)
            .filter_map(Bson::as_document)
            .for_each(|inner| note(fields, &marks.at(name), &format!("{path}."), inner));
    }
}

#[async_trait]
impl Action for Describe {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        permit.limit(self.run(&permit)).await.map(Output::Document)
    }
}
