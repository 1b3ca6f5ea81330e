//! The tools, and the class of each call.

use crate::backend::{Backend, Work};
use crate::cursors::Cursors;
use crate::query::{CONTEXT, FROM, LEVEL, QUERY, Query, SOURCE, SYNTAX, TO, WAIT};
use crate::search::Search;
use crate::{files, stores};
use async_trait::async_trait;
use gaterook_api::{CallId, Checkup, Class};
use gaterook_config::{Address, Connection, Env, Invalid, Limits};
use gaterook_core::{
    Action, Arguments, Budget, Connector, Effect, Fault, Freshness, Kind, Output, Page, Param, Permit, Plan, Tool,
};
use gaterook_net::Access;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::Instant;

const CURSOR: Param =
    Param::optional("cursor", Kind::Text { max_bytes: 64 }, "From the page before, for older entries");
const LIMIT: Param =
    Param::optional("limit", Kind::Count { least: 1 }, "Most to return: 100 by default, up to max_rows");

const SOURCES: Tool =
    Tool { name: "logs_sources", description: "List what logs_search can search.", effect: Effect::Reads, params: &[] };
const SEARCH: Tool = Tool {
    name: "logs_search",
    description: "Find log entries, newest first. A stack trace is one entry. What is masked never matches, except by its tag.",
    effect: Effect::Reads,
    params: &[QUERY, SYNTAX, SOURCE, FROM, TO, LEVEL, CONTEXT, LIMIT, CURSOR, WAIT],
};

#[derive(Clone)]
struct Logs {
    backend: Arc<dyn Backend>,
    cursors: Arc<Cursors>,
    zone: TimeZone,
}

pub fn connector(connection: &Connection, access: Access) -> Result<Arc<dyn Connector>, Invalid> {
    let zone = connection.logs.time_zone.as_deref().map_or(Ok(TimeZone::system()), TimeZone::get);
    let zone =
        zone.map_err(|_| Invalid::new("logs.time_zone is not the name of a zone, such as UTC or Europe/Berlin"))?;
    let backend = match &connection.url {
        Address::Files(pattern) => files::backend(pattern, connection, zone.clone(), access)?,
        _ => stores::backend(connection, access)?,
    };
    Ok(Arc::new(Logs { backend, cursors: Arc::default(), zone }))
}

#[async_trait]
impl Connector for Logs {
    fn tools(&self) -> &'static [Tool] {
        &[SOURCES, SEARCH]
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, _: Freshness) -> Result<Plan, Fault> {
        if tool.name == SOURCES.name {
            return Ok(Plan::new(Class::Read, "it only reads", Sources(self.backend.clone())));
        }
        let mut asked = arguments.all();
        asked
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|name, _| ![CURSOR.name, LIMIT.name].contains(&&**name)));
        let limit = arguments.count(&LIMIT).unwrap_or(100);
        let find = |start| Find { logs: self.clone(), start, asked, limit };
        if let Some(cursor) = arguments.text(&CURSOR).filter(|cursor| !cursor.is_empty()) {
            return Ok(Plan::new(Class::Read, "it goes on with a search", find(Start::At(cursor.into()))));
        }
        let query = Query::new(arguments, &self.zone)?;
        Ok(if !self.backend.is_in_scope(&query)? {
            Plan::forbidden("that source is out of scope; see logs_sources")
        } else if query.native.is_some() {
            let why = "the server runs a native query on unmasked text, so it could test a guess at a masked value";
            Plan { probes_masked: true, ..Plan::new(Class::Unverified, why, find(Start::New(query.into()))) }
        } else {
            Plan::new(Class::Read, "it only reads", find(Start::New(query.into())))
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        let (limits, backend) = (Limits::defaults(Env::Prod), self.backend.clone());
        let (id, deadline) = (CallId::new(Timestamp::now(), 0), Instant::now() + limits.timeout.get());
        let budget = Budget { id, limits, deadline, cancel: Default::default(), halt: Default::default() };
        let checkup = move |work: &mut Work| {
            let count = backend.sources(work)?.len();
            let mut warnings = Vec::from_iter(std::mem::take(&mut work.skipped));
            warnings.extend((count == 0).then(|| "nothing is in its scope".into()));
            Ok(Checkup { server: format!("{count} source{}", if count == 1 { "" } else { "s" }), warnings })
        };
        Work::run(&budget, checkup).await
    }
}

fn finished(mut page: Page, work: &Work) -> Output {
    const MAX_SKIPPED: usize = 10;
    if !work.skipped.is_empty() {
        let more = work.skipped.len().saturating_sub(MAX_SKIPPED);
        let shown =
            work.skipped.iter().take(MAX_SKIPPED).cloned().chain((more > 0).then(|| format!("and {more} more")));
        page.about.insert("skipped".into(), shown.collect());
    }
    Output::Page(page)
}

struct Sources(Arc<dyn Backend>);

#[async_trait]
impl Action for Sources {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let list = move |work: &mut Work| {
            let mut page = work.budget.page("sources", None);
            page.about = self.0.about().as_object().cloned().unwrap_or_default();
            page.about.insert("now".into(), json!(Timestamp::now().strftime("%FT%TZ").to_string()));
            self.0.sources(work)?.into_iter().all(|source| page.push(0, source.into()));
            Ok(finished(page, work))
        };
        Work::run(&permit, list).await
    }
}

enum Start {
    New(Box<Query>),
    At(String),
}

struct Find {
    logs: Logs,
    start: Start,
    asked: Value,
    limit: u64,
}

#[async_trait]
impl Action for Find {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let (Self { logs, start, asked, limit }, masker) = (*self, permit.masker.clone());
        let find = move |work: &mut Work| {
            let mut page = work.budget.page("entries", Some(limit));
            match start {
                Start::New(query) => {
                    let search = Search::start(&*logs.backend, *query, &mut page, &masker, work)?;
                    if page.cursor.is_some() || !page.is_empty() {
                        logs.cursors.park(search, asked);
                    }
                }
                Start::At(cursor) => {
                    let (mut search, asked) = logs.cursors.take(&cursor, &asked)?;
                    let filled = search.fill(&mut page, &masker, work);
                    logs.cursors.park(search, asked);
                    filled?;
                }
            }
            Ok(finished(page, work))
        };
        Work::run(&permit, find).await
    }
}
