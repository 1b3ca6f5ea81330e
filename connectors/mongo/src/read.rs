//! Runs a query up to the budget. A call that is dropped closes its connection, at which the server ends the query.

use crate::guard::Marks;
use crate::json::from_bson;
use crate::server::stamped;
use crate::tools::Mongo;
use async_trait::async_trait;
use bson::{Bson, Document, RawDocument, doc};
use gaterook_core::{Action, Budget, Entry, Fault, Output, Permit};
use serde_json::Map;
use std::sync::Arc;

pub struct Read {
    pub mongo: Arc<Mongo>,
    pub database: String,
    /// A `find` or an `aggregate`, with no limit yet.
    pub command: Document,
    pub answer: Answer,
    pub limit: u64,
    pub marks: Marks,
    pub is_discreet: bool,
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
        (from_anywhere, is_discreet): (bool, bool),
        mut take: impl FnMut(&RawDocument) -> Result<bool, Fault> + Send,
    ) -> Result<(), Fault> {
        let (session, failed) = (self.server.session().await?, |error| self.server.fault(&error, is_discreet));
        let database = session.client.database(database);
        let mut query = database.run_cursor_command(command);
        if let Some(criteria) = session.reads_from.clone().filter(|_| from_anywhere) {
            query = query.selection_criteria(criteria);
        }
        let mut cursor = query.await.map_err(failed)?;
        while cursor.advance().await.map_err(failed)? && take(cursor.current())? {}
        Ok(())
    }

    /// For a short answer that holds none of the data.
    pub async fn all(&self, database: &str, command: Document) -> Result<Vec<Document>, Fault> {
        let mut all = Vec::new();
        self.each(database, command, (true, false), |document| parse(document).map(|it| all.push(it)).map(|()| true))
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
        let (mut page, mut command) = (budget.page("documents", Some(self.limit)), self.command.clone());
        // One more than is kept shows whether there are more, and a larger batch than that ends the cursor.
        let most = page.room() as i64 + 1;
        match command.get_array_mut("pipeline") {
            Ok(pipeline) => {
                pipeline.push(doc! {"$limit": most}.into());
                command.insert("cursor", doc! {"batchSize": most + 1});
            }
            Err(_) => command.extend(doc! {"limit": most, "batchSize": most + 1}),
        }
        if self.answer == Answer::Plan {
            return self.explain(command, budget).await;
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
        self.mongo.each(&self.database, stamped(command, budget), (true, self.is_discreet), take).await?;
        Ok(match self.answer {
            Answer::Count => Output::Document(Map::from_iter([("count".into(), count.into_relaxed_extjson())])),
            _ => Output::Page(page),
        })
    }

    async fn explain(&self, command: Document, budget: &Budget) -> Result<Output, Fault> {
        let (server, command) =
            (&self.mongo.server, stamped(doc! {"explain": command, "verbosity": "executionStats"}, budget));
        let answer = server.database(&self.database).await?.run_command(command).await;
        let mut answer =
            Bson::from(answer.map_err(|error| server.fault(&error, self.is_discreet))?).into_relaxed_extjson();
        // Of a view, the plan is that of its first stage.
        let answer = if answer.get("stages").is_some() { answer["stages"][0]["$cursor"].take() } else { answer };
        let (plan, statistics) = (&answer["queryPlanner"]["winningPlan"], &answer["executionStats"]);
        let figures = ["nReturned", "executionTimeMillis", "totalKeysExamined", "totalDocsExamined"];
        let figures = figures.map(|name| (name.to_owned(), statistics[name].clone()));
        Ok(Output::Document(
            [("plan".into(), plan.get("queryPlan").unwrap_or(plan).clone())].into_iter().chain(figures).collect(),
        ))
    }
}

#[async_trait]
impl Action for Read {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        permit.limit(self.run(&permit)).await
    }
}
