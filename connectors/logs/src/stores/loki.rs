//! Grafana Loki. The scope's label matchers are put inside the one stream selector of every query.

use super::client::Client;
use super::{Ask, Batch, Next, Row, Store};
use crate::backend::Work;
use crate::query::Query;
use gaterook_config::{Connection, Invalid};
use gaterook_core::{Fault, sha256};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

const STRING: &str = r#"(?:"(?:[^"\\\n]|\\.)*"|`[^`]*`)"#;

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

static MATCHERS: LazyLock<Regex> = LazyLock::new(|| {
    let matcher = format!(r"\s*[A-Za-z_][A-Za-z0-9_]*\s*(?:=~|!~|!=|=)\s*{STRING}\s*");
    fixed(&format!(r"^\s*\{{?((?:{matcher},)*{matcher})?\s*(\}})?"))
});

/// The matchers that the text starts with, in braces or not, and what follows them.
fn matchers(text: &str) -> Option<(&str, &str)> {
    let found = MATCHERS.captures(text).filter(|found| found.get(2).is_some() == text.trim_start().starts_with('{'))?;
    Some((found.get(1).map_or("", |it| it.as_str().trim()), text[found.get(0)?.end()..].trim()))
}

/// A log query's matchers and pipeline. With no second selector and no comment, nothing can undo the scope.
fn native(text: &str) -> Result<(&str, &str), Fault> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| fixed(STRING));
    static BARRED: LazyLock<Regex> =
        LazyLock::new(|| fixed(r#"(?i)[{}#"`']|//|/\*|\b(?:line_format|label_format|unpack)\b"#));
    let parts = matchers(text).filter(|_| text.trim_start().starts_with('{'));
    let (matchers, pipeline) = parts.ok_or_else(|| {
        Fault::Invalid(r#"a LogQL query must start with a selector, as in {app="api"} |= "x""#.into())
    })?;
    match BARRED.find(&QUOTED.replace_all(pipeline, " ")) {
        Some(found) => Err(Fault::Invalid(format!(
            "a LogQL query can only filter one selector's lines, with no comment, so `{}` cannot stand there",
            found.as_str()
        ))),
        None => Ok((matchers, pipeline)),
    }
}

fn selector(labels: &BTreeMap<String, String>) -> String {
    Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={}", json!(value)))).join(", ")
}

pub struct Loki {
    client: Client,
    scope: String,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct Answer<T> {
    data: Option<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Streams {
    result: Vec<Stream>,
    #[serde(default)]
    encoding_flags: Vec<String>,
}

#[derive(Deserialize)]
struct Stream {
    stream: BTreeMap<String, String>,
    values: Vec<Vec<Value>>,
}

impl Loki {
    pub fn new(client: Client, connection: &Connection) -> Result<Self, Invalid> {
        let whole =
            |text| matchers(text).filter(|(matchers, rest)| !matchers.is_empty() && rest.is_empty()).map(|it| it.0);
        let scope =
            connection.scope.iter().map(|text| whole(text)).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let scope = scope.ok_or_else(|| Invalid::new(r#"`scope` must list label matchers, as in namespace="shop""#))?;
        Ok(Self { client, scope: scope.join(", "), tenant: connection.logs.tenant.clone() })
    }

    fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)], work: &Work) -> Result<Option<T>, Fault> {
        let answer = self.client.ask(work, async |client| {
            // Without this, labels that a query parses out of a line pass for the stream's own.
            let request = client.get(self.client.url(&["loki", "api", "v1", path], query));
            let request = request.header("X-Loki-Response-Encoding-Flags", "categorize-labels");
            let request = self.tenant.iter().fold(request, |request, tenant| request.header("X-Scope-OrgID", tenant));
            self.client.logged_in(request, "Bearer").await
        });
        answer.map(|answer: Answer<T>| answer.data)
    }
}

impl Store for Loki {
    fn about(&self) -> Value {
        json!({"source": r#"labels with their values, as in app="api", pod="api-1""#, "native": "LogQL", "scope": self.scope})
    }

    fn sources(&self, work: &Work) -> Result<Vec<Value>, Fault> {
        const MAX_VALUES: usize = 30;
        let start = (Timestamp::now() - SignedDuration::from_hours(6)).as_nanosecond().to_string();
        let series = self.get("series", &[("match[]", &format!("{{{}}}", self.scope)), ("start", &start)], work)?;
        let (series, mut labels): (Vec<BTreeMap<String, String>>, _) =
            (series.unwrap_or_default(), BTreeMap::<_, BTreeSet<_>>::new());
        for (name, value) in series.into_iter().flatten() {
            labels.entry(name).or_default().insert(value);
        }
        // As a label's own name is the key, a masked field's values are masked here too.
        let view = |(name, values): (String, BTreeSet<String>)| {
            let more = (values.len() > MAX_VALUES).then(|| format!("and {} more", values.len() - MAX_VALUES));
            json!({name: Vec::from_iter(values.into_iter().take(MAX_VALUES).chain(more))})
        };
        Ok(labels.into_iter().map(view).collect())
    }

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        static EQUALS: LazyLock<Regex> = LazyLock::new(|| fixed(&format!(r"^(?:\w+\s*=\s*{STRING}\s*,?\s*)+$")));
        query.native.as_deref().map(native).transpose()?;
        // A pattern could be used to guess a masked label's value a letter at a time.
        let is_plain =
            |source| matchers(source).is_some_and(|(matchers, rest)| rest.is_empty() && EQUALS.is_match(matchers));
        match query.source.as_deref().is_none_or(is_plain) {
            true => Ok(true),
            false => {
                Err(Fault::Invalid(r#"`source` is labels with their values, as in app="api", pod="api-1""#.into()))
            }
        }
    }

    fn fetch(&self, ask: &Ask<'_>, work: &Work) -> Result<Batch, Fault> {
        let source = ask.stream.or_else(|| Some(matchers(ask.query.source.as_deref()?)?.0));
        let (own, pipeline) = ask.native().map_or(Ok(("", "")), native)?;
        let all =
            Vec::from_iter([&self.scope, source.unwrap_or_default(), own].into_iter().filter(|it| !it.is_empty()));
        let filter =
            if ask.words().is_empty() { pipeline.into() } else { format!(r#"|~ "(?i){}""#, ask.words().join("|")) };
        let query = [
            ("query", &*format!("{{{}}} {filter}", all.join(", "))),
            ("start", &ask.from.as_nanosecond().to_string()),
            // Its end is outside the range.
            ("end", &(ask.to.as_nanosecond() + 1).to_string()),
            ("limit", &ask.size.to_string()),
            ("direction", if ask.newest_first { "backward" } else { "forward" }),
        ];
        let foreign = || Fault::Outage("its answer is not Loki's".into());
        let (Streams { result, encoding_flags }, mut rows) =
            (self.get("query_range", &query, work)?.ok_or_else(foreign)?, Vec::new());
        for Stream { stream, values } in result {
            let are_its_own = ask.native().is_none() || !encoding_flags.is_empty();
            let labels = if are_its_own { selector(&stream) } else { String::new() };
            for value in values {
                let [Value::String(nanos), Value::String(line), more @ ..] = &value[..] else { return Err(foreign()) };
                let time =
                    nanos.parse().ok().and_then(|nanos| Timestamp::from_nanosecond(nanos).ok()).ok_or_else(foreign)?;
                let label = |name| {
                    stream.get(name).map(String::as_str).or_else(|| more.first()?["structuredMetadata"][name].as_str())
                };
                let level = ["level", "detected_level"].into_iter().find_map(label);
                let id = sha256(json!([stream, value]).to_string().as_bytes());
                rows.push(Row::new(id, labels.clone(), time, &labels, line.clone(), level));
            }
        }
        match ask.newest_first {
            true => rows.sort_by_key(|row| Reverse(row.time)),
            false => rows.sort_by_key(|row| row.time),
        }
        Ok(Batch { next: if rows.len() < ask.size { Next::End } else { Next::Full }, rows })
    }
}
