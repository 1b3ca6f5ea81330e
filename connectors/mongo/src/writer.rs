//! Writes documents one statement each, by `_id`. With no transaction, each statement also pins what was read.

use crate::guard::Marks;
use crate::read::parse;
use crate::server::{rejected, stamped};
use crate::tools::Mongo;
use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use gaterook_api::effect::{Count, Impact, Unit, Verb};
use gaterook_core::{Budget, Fault, beyond};
use mongodb::error::{ErrorKind, UNKNOWN_TRANSACTION_COMMIT_RESULT};
use mongodb::{ClientSession, Database};
use std::collections::HashMap;
use std::sync::Arc;

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// A larger document and its pin would not fit in one command.
const MAX_PINNED_BYTES: usize = 4 << 20;

/// A document as it stands, or None where there is none.
pub type State = Option<RawDocumentBuf>;

#[derive(Clone)]
pub struct Target {
    pub mongo: Arc<Mongo>,
    pub database: String,
    pub collection: String,
    pub marks: Marks,
    pub takes_transactions: bool,
}

impl Target {
    pub fn impact(&self, verb: Verb, count: usize) -> Impact {
        let name = format!("{}.{}", self.database, self.collection);
        Impact { unit: Some(Unit::Document), ..Impact::new(0, name, verb, Count::Exact(count as u64)) }
    }
}

pub struct Writer<'a> {
    target: &'a Target,
    database: Database,
    session: ClientSession,
    pub budget: Budget,
    pub is_in_transaction: bool,
    /// How many statements have taken effect, in order. None once it is not known which.
    pub done: Option<usize>,
}

impl<'a> Writer<'a> {
    /// Only reads, unless it is asked to `send`.
    pub async fn new(target: &'a Target, budget: &Budget, will_write: bool) -> Result<Self, Fault> {
        let server = &target.mongo.server;
        let (connection, failed) = (budget.limit(server.session()).await?, |error| server.fault(&error, false));
        let has_transactions = connection.hello.contains_key("setName") || connection.hello.contains_key("msg");
        let is_in_transaction = will_write && has_transactions && target.takes_transactions;
        let mut session = connection.client.start_session().await.map_err(failed)?;
        if is_in_transaction {
            session.start_transaction().await.map_err(failed)?;
        }
        let database = connection.client.database(&target.database);
        Ok(Self { target, database, session, budget: budget.clone(), is_in_transaction, done: Some(0) })
    }

    fn fault(&self, error: &mongodb::error::Error) -> Fault {
        self.target.mongo.server.fault(error, !self.target.marks.is_empty())
    }

    /// Gives `take` each document that a `find` or an `aggregate` returns.
    pub async fn each(
        &mut self,
        command: Document,
        mut take: impl FnMut(&RawDocument) -> Result<(), Fault> + Send,
    ) -> Result<(), Fault> {
        let budget = self.budget.clone();
        let read = async {
            let cursor = self.database.run_cursor_command(stamped(command, &budget)).session(&mut self.session).await;
            let mut cursor = cursor.map_err(|error| self.fault(&error))?;
            while cursor.advance(&mut self.session).await.map_err(|error| self.fault(&error))? {
                take(cursor.current())?;
            }
            Ok(())
        };
        budget.limit(read).await
    }

    pub async fn states(&mut self, ids: &[Bson]) -> Result<Vec<State>, Fault> {
        let mut found = HashMap::new();
        for batch in ids.chunks(BATCH) {
            let find = doc! {"find": &self.target.collection, "filter": {"_id": {"$in": batch}}};
            self.each(find, |document| id_of(document).map(|id| _ = found.insert(key(&id), document.to_owned())))
                .await?;
        }
        Ok(ids.iter().map(|id| found.remove(&key(id))).collect())
    }

    /// A filter for just this document, and outside a transaction only as it was read.
    pub fn pin(&self, id: &Bson, read: Option<&RawDocumentBuf>, also: Option<&Document>) -> Result<Document, Fault> {
        let read = read.filter(|read| !self.is_in_transaction && read.as_bytes().len() <= MAX_PINNED_BYTES);
        let unchanged = read
            .map(|read| parse(read))
            .transpose()?
            .map(|read| doc! {"$expr": {"$eq": ["$$ROOT", {"$literal": read}]}});
        Ok(
            doc! {"$and": also.cloned().into_iter().chain([doc! {"_id": {"$eq": id}}]).chain(unchanged).collect::<Vec<_>>()},
        )
    }

    /// Each statement must write exactly one document.
    pub async fn send(
        &mut self,
        verb: Verb,
        statements: impl Iterator<Item = Result<Document, Fault>> + Send,
    ) -> Result<(), Fault> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for statement in statements {
            let statement = statement?;
            let size = statement.to_vec().map_or(0, |encoded| encoded.len());
            if batch.len() == BATCH || bytes + size > BATCH_BYTES {
                self.send_batch(verb, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += size;
            batch.push(statement);
        }
        self.send_batch(verb, batch).await
    }

    async fn send_batch(&mut self, verb: Verb, batch: Vec<Document>) -> Result<(), Fault> {
        let (count, budget) = (batch.len(), self.budget.clone());
        if count == 0 {
            return Ok(());
        }
        budget.check()?;
        let list = match verb {
            Verb::Insert => "documents",
            Verb::Update => "updates",
            Verb::Delete => "deletes",
        };
        let command = stamped(doc! {verb.as_str(): &self.target.collection, list: batch}, &budget);
        let answer =
            budget.limit(async { Ok(self.database.run_command(command).session(&mut self.session).await) }).await;
        let unknown = |fault: Fault, writer: &Self| {
            if writer.is_in_transaction { fault } else { Fault::Unknown(fault.to_string()) }
        };
        let answer = match answer.map_err(|fault| unknown(fault, self))? {
            Ok(answer) => answer,
            Err(error) => {
                return Err(match (self.fault(&error), &*error.kind) {
                    (fault @ (Fault::Rejected(_) | Fault::Invalid(_)), _)
                    | (fault, ErrorKind::ServerSelection { .. }) => fault,
                    (fault, _) => unknown(fault, self),
                });
            }
        };
        let written = answer.get_i32("n").unwrap_or(0) as usize;
        let error = answer.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
        let tried = error.map_or(count, |error| error.get_i32("index").unwrap_or(0) as usize);
        self.done = self.done.filter(|_| written == tried || written == 0).map(|done| done + written);
        match error {
            Some(error) => {
                let (code, words) = (error.get_i32("code").unwrap_or(0), error.get_str("errmsg").unwrap_or_default());
                Err(rejected(code, words, !self.target.marks.is_empty()))
            }
            None if written != count => Err(beyond("a document changed at the last moment")),
            None if answer.contains_key("writeConcernError") => {
                Err(Fault::Unknown("the other members did not confirm it".into()))
            }
            None => Ok(()),
        }
    }

    /// Takes each document from one state to another.
    pub async fn replace(&mut self, ids: &[Bson], from: &[State], to: &[State]) -> Result<(), Fault> {
        for verb in [Verb::Delete, Verb::Update, Verb::Insert] {
            let mut statements = Vec::new();
            for (id, (from, to)) in ids.iter().zip(from.iter().zip(to)).filter(|(_, (from, to))| from != to) {
                statements.push(match (verb, from, to) {
                    (Verb::Delete, Some(from), None) => doc! {"q": self.pin(id, Some(from), None)?, "limit": 1},
                    (Verb::Update, Some(from), Some(to)) => {
                        doc! {"q": self.pin(id, Some(from), None)?, "u": parse(to)?}
                    }
                    (Verb::Insert, None, Some(to)) => parse(to)?,
                    _ => continue,
                });
            }
            self.send(verb, statements.into_iter().map(Ok)).await?;
        }
        Ok(())
    }

    /// After a failure: sees to it that nothing remains, or says that something does. `before` is how `ids` stood, if known.
    pub async fn take_back(&mut self, fault: Fault, ids: &[Bson], before: Option<&[State]>) -> Fault {
        if self.is_in_transaction {
            // If this is lost, the server aborts it by itself.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.session.abort_transaction()).await;
            return fault;
        } else if self.done == Some(0) || matches!(fault, Fault::Unknown(_)) {
            return fault;
        }
        // Stopping the change must not stop its being put back.
        let deadline = tokio::time::Instant::now() + self.budget.limits.write_timeout.get();
        self.budget = Budget { deadline, cancel: Default::default(), halt: Default::default(), ..self.budget.clone() };
        if let Some((done, before)) = self.done.zip(before)
            && let Ok(now) = self.states(&ids[..done]).await
            && self.replace(&ids[..done], &now, &before[..done]).await.is_ok()
        {
            return fault;
        }
        Fault::Partial(fault.to_string().replace(", so it was rolled back", ""))
    }

    pub async fn commit(&mut self) -> Result<(), Fault> {
        if !self.is_in_transaction {
            return Ok(());
        }
        self.budget.check()?;
        match tokio::time::timeout(self.budget.limits.write_timeout.get(), self.session.commit_transaction()).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error))
                if matches!(*error.kind, ErrorKind::Command(_))
                    && !error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) =>
            {
                Err(self.fault(&error))
            }
            _ => Err(Fault::Unknown("the server did not answer the commit".into())),
        }
    }
}

pub fn id_of(document: &RawDocument) -> Result<Bson, Fault> {
    let id = document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
    id.ok_or_else(|| Fault::Rejected("a document has no _id".into()))
}

fn key(id: &Bson) -> Vec<u8> {
    doc! {"": id}.to_vec().unwrap_or_default()
}
