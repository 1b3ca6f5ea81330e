//! Reads one object, a list, or events.

use crate::api::Request;
use crate::cursor::Start;
use crate::kinds::Resource;
use crate::tools::Cluster;
use async_trait::async_trait;
use gaterook_api::show::plain;
use gaterook_core::{Action, Entry, Fault, Output, Page, Permit};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use std::sync::Arc;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The server does not sort events, so all must be read.
const MAX_EVENTS: usize = 10_000;

pub struct Get {
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub is_full: bool,
    pub limit: u64,
    pub cursor: Option<String>,
}

/// One answer to a list.
struct Chunk {
    items: Vec<Value>,
    /// Asking from here gives the same items again.
    start: Start,
    next: Option<Start>,
}

impl Get {
    fn collection(&self) -> Request {
        self.resource.collection(self.namespace.as_deref())
    }

    fn identity(&self) -> String {
        json!([self.resource.name(), self.namespace, self.labels, self.fields]).to_string()
    }

    fn shown(&self, mut object: Value, keeps_bookkeeping: bool) -> Value {
        // An item of a list does not say what it is.
        if let Some(members) = object.as_object_mut() {
            members.shift_insert(0, "kind".into(), self.resource.kind.as_str().into());
            members.shift_insert(0, "apiVersion".into(), self.resource.api_version().into());
        }
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !keeps_bookkeeping)
        {
            metadata.shift_remove("managedFields");
            metadata.get_mut("annotations").and_then(Value::as_object_mut).map(|all| all.shift_remove(LAST_APPLIED));
        }
        self.cluster.veil.cover(&mut object);
        object
    }

    async fn chunk(&self, start: Start, as_table: bool) -> Result<Chunk, Fault> {
        let size = if self.is_full { 25 } else { 250 };
        let list = self.collection().with("limit", size).with_any("labelSelector", self.labels.as_ref());
        let list = start.of(list.with_any("fieldSelector", self.fields.as_ref()));
        let list = if as_table { list.accepting(TABLE).with("includeObject", "None") } else { list };
        let mut answer = self.cluster.api.get(&list).await?;
        let said = |key: &str| answer["metadata"][key].as_str().filter(|text| !text.is_empty()).map(String::from);
        let next = said("continue").map(Start::Continue);
        let start = match start {
            Start::Now => said("resourceVersion").map_or(Start::Now, Start::Snapshot),
            start => start,
        };
        let items = match (answer["items"].take(), answer["rows"].as_array()) {
            (Value::Array(items), _) => items.into_iter().map(|item| self.shown(item, false)).collect(),
            (_, rows) => rows.into_iter().flatten().map(|row| cells(&answer["columnDefinitions"], row)).collect(),
        };
        Ok(Chunk { items, start, next })
    }

    async fn list(&self, page: &mut Page) -> Result<(), Fault> {
        let (cursors, list) = (&self.cluster.cursors, self.identity());
        let (start, mut skip) = cursors.find(&list, self.cursor.as_deref())?;
        let mut next = Some(start);
        while let Some(start) = next {
            let chunk = self.chunk(start, !self.is_full).await?;
            let (handle, count) = (cursors.keep(&list, &chunk.start), chunk.items.len());
            if !fill(page, &handle, chunk.items, skip) {
                break;
            }
            (next, skip) = (chunk.next, skip.saturating_sub(count));
        }
        Ok(())
    }

    async fn events(&self, page: &mut Page) -> Result<(), Fault> {
        let (cursors, list) = (&self.cluster.cursors, self.identity());
        let (start, skip) = cursors.find(&list, self.cursor.as_deref())?;
        let Chunk { items: mut events, start, mut next } = self.chunk(start, false).await?;
        while let Some(start) = next {
            if events.len() >= MAX_EVENTS {
                return Err(Fault::Rejected(format!(
                    "there are over {MAX_EVENTS} events; name an object, or pass `fields`, as in type=Warning"
                )));
            }
            let chunk = self.chunk(start, false).await?;
            events.extend(chunk.items);
            next = chunk.next;
        }
        events.sort_by_cached_key(|event| std::cmp::Reverse(last_seen(event)));
        let events = if self.is_full { events } else { events.iter().map(brief).collect() };
        fill(page, &cursors.keep(&list, &start), events, skip);
        Ok(())
    }
}

/// False once the page is full.
fn fill(page: &mut Page, handle: &str, items: Vec<Value>, skip: usize) -> bool {
    items.into_iter().enumerate().skip(skip).all(|(i, item)| {
        page.push(item.to_string().len(), Entry { cursor: Some(format!("{handle}.{}", i + 1)), ..item.into() })
    })
}

/// With each cell under its column's name, by which it may be masked.
fn cells(columns: &Value, row: &Value) -> Value {
    let names = columns.as_array().into_iter().flatten().map(|it| plain(&it["name"]).to_lowercase().replace(' ', "_"));
    present(names.zip(row["cells"].as_array().into_iter().flatten().cloned()))
}

fn present<K: Into<String>>(members: impl IntoIterator<Item = (K, Value)>) -> Value {
    let said = members.into_iter().filter(|(_, value)| !value.is_null() && value != "" && value != "<none>");
    Value::Object(Map::from_iter(said.map(|(key, value)| (key.into(), value))))
}

/// Old and new reporters fill different fields.
fn last_seen(event: &Value) -> Option<Timestamp> {
    let places = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    places.into_iter().find_map(|place| event.pointer(place)?.as_str()?.parse().ok())
}

fn brief(event: &Value) -> Value {
    let (about, either) =
        (
            &event["involvedObject"],
            |new: &Value, old: &Value| if new.is_null() || new == "" { old.clone() } else { new.clone() },
        );
    present([
        ("time", json!(last_seen(event))),
        ("type", event["type"].clone()),
        ("reason", event["reason"].clone()),
        ("object", format!("{}/{}", plain(&about["kind"]), plain(&about["name"])).into()),
        ("message", event["message"].clone()),
        ("count", either(&event["series"]["count"], &event["count"])),
        ("from", either(&event["reportingComponent"], &event["source"]["component"])),
    ])
}

#[async_trait]
impl Action for Get {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let mut page = permit.page("items", Some(self.limit));
        page.about.insert("kind".into(), self.resource.name().into());
        page.about.extend(self.namespace.clone().map(|name| ("namespace".into(), name.into())));
        match &self.name {
            Some(name) => {
                let object = permit.limit(self.cluster.api.get(&self.collection().child(name))).await?;
                _ = page.push(0, self.shown(object, self.is_full).into());
            }
            None if self.resource.is_core("events") => permit.limit(self.events(&mut page)).await?,
            None => permit.limit(self.list(&mut page)).await?,
        }
        Ok(Output::Page(page))
    }
}
