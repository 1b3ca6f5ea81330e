//! OpenSearch and Elasticsearch. The indices are in the path, where no query can change them.

use super::client::Client;
use super::fields::Fields;
use super::{Ask, Batch, Next, Row, Store, sole, with_fields};
use crate::backend::Work;
use crate::query::Query;
use gaterook_api::show;
use gaterook_config::{Connection, Invalid, Kind, Path};
use gaterook_core::Fault;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub struct OpenSearch {
    client: Client,
    scope: Vec<String>,
    time_field: String,
    message_field: String,
    token_scheme: &'static str,
}

#[derive(Deserialize)]
struct Answer {
    timed_out: bool,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    _index: String,
    _id: String,
    #[serde(default)]
    _source: Map<String, Value>,
    sort: (i64, Value),
}

/// One name or pattern. The server gives a meaning to a comma, a leading minus, a colon and angle brackets.
fn is_an_index(name: &str) -> bool {
    !name.starts_with(['-', '_', '+'])
        && !name.trim_matches('.').is_empty()
        && name.chars().all(|c| c.is_alphanumeric() || "-_.*+@".contains(c))
}

impl OpenSearch {
    pub fn new(client: Client, connection: &Connection) -> Result<Self, Invalid> {
        let (scope, logs) = (connection.scope.clone(), connection.logs.clone());
        if scope.is_empty() || !scope.iter().all(|name| is_an_index(name)) {
            return Err(Invalid::new("`scope` must list indices or patterns, one an item, as in logs-shop-*"));
        }
        Ok(Self {
            client,
            scope,
            time_field: logs.time_field.unwrap_or("@timestamp".into()),
            message_field: logs.message_field.unwrap_or("message".into()),
            token_scheme: if connection.kind == Some(Kind::Elasticsearch) { "ApiKey" } else { "Bearer" },
        })
    }

    fn indices(&self, query: &Query) -> String {
        query.source.clone().unwrap_or_else(|| self.scope.join(","))
    }

    fn fields(&self, indices: &str, names: &str, work: &Work) -> Result<Fields, Fault> {
        let unmapped = (names == self.time_field).to_string();
        let query = [("fields", names), ("ignore_unavailable", "true"), ("include_unmapped", &unmapped)];
        self.post(&[indices, "_field_caps"], &query, json!({}), work)
    }

    /// The indices, and those of them that lack the time field.
    fn survey(&self, indices: &str, work: &Work) -> Result<(Vec<String>, Vec<String>), Fault> {
        let Fields { indices, mut fields } = self.fields(indices, &self.time_field, work)?;
        let mut types = fields.remove(&self.time_field).unwrap_or_default();
        let untimed = types.remove("unmapped").map(|it| it.indices).unwrap_or_default();
        match !indices.is_empty() && types.is_empty() {
            true => Err(Fault::Rejected(format!("no index has the field {}; set logs.time_field", self.time_field))),
            false => Ok((indices, untimed)),
        }
    }

    fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        body: Value,
        work: &Work,
    ) -> Result<T, Fault> {
        let url = self.client.url(path, query);
        self.client.ask(work, async |client| {
            self.client.logged_in(client.post(url.clone()).json(&body), self.token_scheme).await
        })
    }
}

impl Store for OpenSearch {
    fn about(&self) -> Value {
        json!({"source": "an index, or a pattern within the scope", "native": "Lucene query string", "scope": self.scope})
    }

    fn sources(&self, work: &Work) -> Result<Vec<Value>, Fault> {
        let (mut indices, _) = self.survey(&self.scope.join(","), work)?;
        let has_any = !indices.is_empty();
        // A data stream or an alias stands for indices whose own names are out of scope.
        indices.retain(|index| self.scope.iter().any(|pattern| Path::matches_in_case(pattern, index)));
        indices.extend(self.scope.iter().filter(|_| has_any).cloned());
        Ok(std::collections::BTreeSet::from_iter(indices)
            .into_iter()
            .rev()
            .map(|name| json!({"source": name}))
            .collect())
    }

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        // A pattern that starts with a dot reaches hidden indices, which `*` alone does not.
        let is_within = |source: &str, pattern: &String| {
            Path::matches_in_case(pattern, source) && (!source.starts_with('.') || pattern.starts_with('.'))
        };
        Ok(query
            .source
            .as_deref()
            .is_none_or(|source| is_an_index(source) && self.scope.iter().any(|it| is_within(source, it))))
    }

    /// There is one, which is the filter for the query's word.
    fn parts(&self, query: &Query, work: &mut Work) -> Result<Vec<String>, Fault> {
        let indices = self.indices(query);
        let (found, untimed) = self.survey(&indices, work)?;
        if found.is_empty() {
            return Err(Fault::Rejected(format!("no index fits {indices}; see logs_sources")));
        }
        work.skipped.extend(untimed.iter().map(|index| format!("{index}: it has no field {}", self.time_field)));
        let Some(word) = query.pattern.as_ref().and_then(|it| sole(&it.words)) else { return Ok(vec![String::new()]) };
        let fields = self.fields(&indices, "*", work)?;
        let (filter, closed) = fields.holding(word, &self.message_field, &self.time_field);
        if !closed.is_empty() {
            let some = show::list(&closed[..closed.len().min(10)]);
            work.skipped.insert(format!("{indices}: fields that are nested or not indexed were not searched: {some}"));
        }
        Ok(vec![filter.map(|filter| filter.to_string()).unwrap_or_default()])
    }

    fn fetch(&self, ask: &Ask<'_>, work: &Work) -> Result<Batch, Fault> {
        // The server would take a missing fraction to mean the end of the second.
        let range = json!({"gte": format!("{:.9}", ask.from), "lte": format!("{:.9}", ask.to), "format": "strict_date_optional_time_nanos"});
        let mut filters = vec![json!({"range": {&self.time_field: range}})];
        filters.extend(serde_json::from_str::<Value>(ask.part).ok().filter(|_| ask.stream.is_none()));
        filters.extend(ask.native().map(|text| json!({"query_string": {"query": text}})));
        filters.extend(ask.stream.map(|index| json!({"term": {"_index": index}})));
        let order = if ask.newest_first { "desc" } else { "asc" };
        let body = json!({
            "query": {"bool": {"filter": filters}},
            "sort": [{&self.time_field: {"order": order, "numeric_type": "date_nanos", "unmapped_type": "date"}}, {"_doc": order}],
            "size": ask.size,
            "track_total_hits": false,
            "timeout": format!("{}ms", work.budget.remaining().as_millis() + 1),
        });
        let indices = self.indices(ask.query);
        let Answer { timed_out, hits } =
            self.post(&[&indices, "_search"], &[("allow_partial_search_results", "false")], body, work)?;
        if timed_out {
            return Err(Fault::Deadline);
        }
        let row = |Hit { _index: index, _id: id, _source: mut fields, sort }| {
            fields.shift_remove(&self.time_field);
            let message = fields.shift_remove(&self.message_field);
            let level = ["level", "log.level", "severity"]
                .iter()
                .find_map(|name| fields.get(*name))
                .or_else(|| fields.get("log")?.get("level"));
            let (level, time) = (level.map(show::plain), Timestamp::from_nanosecond(sort.0.into()));
            Row::new(
                format!("{index}/{id}"),
                index.clone(),
                time.unwrap_or_default(),
                &index,
                with_fields(message, fields),
                level.as_deref(),
            )
        };
        let rows = Vec::from_iter(hits.hits.into_iter().map(row));
        Ok(Batch { next: if rows.len() < ask.size { Next::End } else { Next::Full }, rows })
    }
}
