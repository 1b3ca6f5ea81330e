//! Runs a query up to the budget. A call that is dropped closes its connection, at which the server ends the query.

use crate::guard::{Marks, Shape};
use crate::json::from_bson;
use crate::refusal::Secrecy;
use crate::server::stamped;
use crate::tools::Mongo;
use async_trait::async_trait;
use bson::{Bson, Document, RawDocument, doc};
use gaterook_core::{Action, Budget, Entry, Fault, Output, Permit};
use serde_json::{Map, Value};
use std::sync::Arc;

pub struct Read {
    pub mongo: Arc<Mongo>,
    pub database: String,
    /// A `find` or an `aggregate`, with no limit yet.
    pub command: Document,
    pub answer: Answer,
    pub limit: Option<u64>,
    pub marks: Marks,
    pub secrecy: Secrecy,
    pub shape: Arc<Shape>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Documents,
    Count,
    Plan,
}

impl Mongo {
    /// Gives `take` each document until it says no. Dropping the cursor closes it on the server.
    pub async fn each(
        &self,
        database: &str,
        command: Document,
        secrecy: Secrecy,
        mut take: impl FnMut(&RawDocument) -> Result<bool, Fault> + Send,
    ) -> Result<(), Fault> {
        let session = self.server.session().await?;
        let (handle, sent) = (session.client.database(database), command.clone());
        let mut query = handle.run_cursor_command(sent);
        if let Some(criteria) = session.reads_from.clone() {
            query = query.selection_criteria(criteria);
        }
        let mut cursor = match query.await {
            Ok(cursor) => cursor,
            Err(error) => return Err(self.refusal(database, &command, &error, secrecy).await),
        };
        let failed = |error| self.server.fault(&error, secrecy != Secrecy::Nothing);
        while cursor.advance().await.map_err(failed)? && take(cursor.current())? {}
        Ok(())
    }

    /// For a short answer that holds none of the data.
    pub async fn all(&self, database: &str, command: Document) -> Result<Vec<Document>, Fault> {
        let mut all = Vec::new();
        self.each(database, command, Secrecy::Nothing, |document| {
            parse(document).map(|it| all.push(it)).map(|()| true)
        })
        .await?;
        Ok(all)
    }
}

pub fn parse(document: &RawDocument) -> Result<Document, Fault> {
    Document::try_from(document)
        .map_err(|_| Fault::Rejected("a document is not valid BSON, or holds text that is not UTF-8".into()))
}

impl Read {
    async fn run(&self, budget: &Budget) -> Result<Output, Fault> {
        if self.answer == Answer::Plan {
            return self.explain(budget).await;
        }
        let (mut page, mut command) = (budget.page("documents", self.limit.or(Some(100))), self.command.clone());
        // One more than is kept shows whether there are more, and a larger batch than that ends the cursor.
        let most = page.room() as i64 + 1;
        match command.get_array_mut("pipeline") {
            Ok(pipeline) => {
                pipeline.push(doc! {"$limit": most}.into());
                command.insert("cursor", doc! {"batchSize": most + 1});
            }
            Err(_) => command.extend(doc! {"limit": most, "batchSize": most + 1}),
        }
        let mut count = Bson::Int32(0);
        let take = |raw: &RawDocument| {
            let mut document = parse(raw)?;
            if self.answer == Answer::Count {
                count = document.remove("count").unwrap_or_default();
                return Ok(false);
            }
            let mut entry = Entry::from(from_bson(document.into()));
            self.marks.locate(&entry.value, "", &mut entry.concealed);
            // JSON can be the shorter, and the gateway makes the exact cut.
            Ok(page.push(raw.as_bytes().len() / 2, entry))
        };
        self.mongo.each(&self.database, stamped(command, budget), self.secrecy, take).await?;
        if *self.shape == Shape::Absent {
            page.about.insert("note".into(), "there is no such collection; mongo_describe lists them".into());
        }
        Ok(match self.answer {
            Answer::Count => Output::Document(
                [("count".into(), count.into_relaxed_extjson())].into_iter().chain(page.about).collect(),
            ),
            _ => Output::Page(page),
        })
    }

    async fn explain(&self, budget: &Budget) -> Result<Output, Fault> {
        let mut query = self.command.clone();
        query.extend(self.limit.map(|limit| ("limit".to_owned(), int64(limit))));
        let command = stamped(doc! {"explain": &query, "verbosity": "executionStats"}, budget);
        let mut answer = match self.mongo.server.database(&self.database).await?.run_command(command).await {
            Ok(answer) => Bson::from(answer).into_relaxed_extjson(),
            Err(error) => return Err(self.mongo.refusal(&self.database, &query, &error, self.secrecy).await),
        };
        // Of a view, the plan is that of its first stage.
        let answer = if answer.get("stages").is_some() { answer["stages"][0]["$cursor"].take() } else { answer };
        let (plan, statistics) = (&answer["queryPlanner"]["winningPlan"], &answer["executionStats"]);
        let figures = ["nReturned", "executionTimeMillis", "totalKeysExamined", "totalDocsExamined"];
        let figures = figures.map(|name| (name.to_owned(), statistics[name].clone()));
        let plan = plan.get("queryPlan").unwrap_or(plan);
        let plan = if matches!(*self.shape, Shape::View { .. }) { outline(plan) } else { plan.clone() };
        Ok(Output::Document([("plan".into(), plan)].into_iter().chain(figures).collect()))
    }
}

/// A plan's stages and indexes, without the constants of the view that it reads.
fn outline(plan: &Value) -> Value {
    let kept = |(name, value): (&String, &Value)| match name.as_str() {
        "stage" | "indexName" | "keyPattern" | "direction" | "shardName" => Some((name.clone(), value.clone())),
        "inputStage" | "inputStages" | "shards" | "winningPlan" | "queryPlan" => Some((name.clone(), outline(value))),
        _ => None,
    };
    match plan {
        Value::Array(stages) => stages.iter().map(outline).collect(),
        stage => stage.as_object().into_iter().flatten().filter_map(kept).collect::<Map<_, _>>().into(),
    }
}

pub fn int64(count: u64) -> Bson {
    i64::try_from(count).unwrap_or(i64::MAX).into()
}

#[async_trait]
impl Action for Read {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        permit.limit(self.run(&permit)).await
    }
}
