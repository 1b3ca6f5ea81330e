//! Writes documents one statement each, by `_id`. With no transaction, each statement also pins what was read and is
//! sent alone, since only then does the server tell exactly what it made of each document.

use crate::guard::{Marks, Shape};
use crate::read::parse;
use crate::refusal::{Secrecy, rejected};
use crate::server::stamped;
use crate::tools::Mongo;
use bson::{Bson, Document, RawDocument, RawDocumentBuf, Timestamp, doc};
use gaterook_api::effect::{Count, Impact, Unit, Verb};
use gaterook_core::{Budget, Fault, beyond};
use mongodb::error::{Error, ErrorKind, UNKNOWN_TRANSACTION_COMMIT_RESULT};
use mongodb::{ClientSession, Database};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// A larger document and its pin would not fit in the one command that puts it back.
const MAX_PINNED_BYTES: usize = 7 << 20;
/// How long a write that no transaction covers may take to answer once the call must stop.
const GRACE: Duration = Duration::from_secs(3);

/// A document as it stands, or None where there is none.
pub type State = Option<RawDocumentBuf>;

#[derive(Clone)]
pub struct Target {
    pub mongo: Arc<Mongo>,
    pub database: String,
    pub collection: String,
    pub marks: Marks,
    pub shape: Arc<Shape>,
    pub secrecy: Secrecy,
}

impl Target {
    pub fn impact(&self, verb: Verb, count: usize) -> Impact {
        let name = format!("{}.{}", self.database, self.collection);
        Impact { unit: Some(Unit::Document), ..Impact::new(0, name, verb, Count::Exact(count as u64)) }
    }
}

pub struct Statement<'s> {
    pub id: &'s Bson,
    /// None if it is not known.
    pub before: Option<&'s State>,
    pub verb: Verb,
    /// An item of the command's list.
    pub body: Document,
}

pub struct Written {
    pub id: Bson,
    pub before: State,
    pub after: State,
}

pub struct Writer<'a> {
    pub target: &'a Target,
    database: Database,
    pub session: ClientSession,
    pub budget: Budget,
    pub is_in_transaction: bool,
    /// With no transaction: each write in order, and the number of those whose documents were not kept.
    pub written: Vec<Written>,
    pub unrecorded: usize,
    /// For putting back documents that are older than the validator.
    pub skips_validator: bool,
}

impl<'a> Writer<'a> {
    /// Only reads, unless it is asked to `send`.
    pub async fn new(target: &'a Target, budget: &Budget, will_write: bool) -> Result<Self, Fault> {
        let server = &target.mongo.server;
        let (connection, failed) = (budget.limit(server.session()).await?, |error| server.fault(&error, false));
        let has_transactions = connection.hello.contains_key("setName") || connection.hello.contains_key("msg");
        let is_in_transaction = will_write && has_transactions && target.shape.takes_transactions();
        let mut session = connection.client.start_session().await.map_err(failed)?;
        if is_in_transaction {
            session.start_transaction().await.map_err(failed)?;
        }
        let database = connection.client.database(&target.database);
        Ok(Self {
            target,
            database,
            session,
            budget: budget.clone(),
            is_in_transaction,
            written: Vec::new(),
            unrecorded: 0,
            skips_validator: false,
        })
    }

    fn fault(&self, error: &Error) -> Fault {
        self.target.mongo.server.fault(error, self.target.secrecy != Secrecy::Nothing)
    }

    /// Gives `take` each document that a `find` or an `aggregate` returns.
    pub async fn each(
        &mut self,
        command: Document,
        mut take: impl FnMut(&RawDocument) -> Result<(), Fault> + Send,
    ) -> Result<(), Fault> {
        let budget = self.budget.clone();
        let read = async {
            let (command, Target { mongo, database, secrecy, .. }) = (stamped(command, &budget), self.target);
            let mut cursor = match self.database.run_cursor_command(command.clone()).session(&mut self.session).await {
                Ok(cursor) => cursor,
                Err(error) => return Err(mongo.refusal(database, &command, &error, *secrecy).await),
            };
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
        let read = read.filter(|_| !self.is_in_transaction).map(|read| parse(read)).transpose()?;
        let mut tests = vec![doc! {"$eq": ["$$ROOT", "$$read"]}];
        if matches!(*self.target.shape, Shape::Stored { has_collation: true, .. }) {
            // To a collation, texts that differ can be equal.
            tests.push(doc! {"$eq": [{"$toHashedIndexKey": "$$ROOT"}, {"$toHashedIndexKey": "$$read"}]});
        }
        let unchanged =
            read.map(|read| doc! {"$expr": {"$let": {"vars": {"read": {"$literal": read}}, "in": {"$and": tests}}}});
        Ok(
            doc! {"$and": also.cloned().into_iter().chain([doc! {"_id": {"$eq": id}}]).chain(unchanged).collect::<Vec<_>>()},
        )
    }

    /// Before an update of these.
    pub fn check_sizes(&self, documents: &[State]) -> Result<(), Fault> {
        let is_too_large = documents.iter().flatten().any(|document| document.as_bytes().len() > MAX_PINNED_BYTES);
        if is_too_large && !self.is_in_transaction {
            return Err(Fault::Rejected(
                "with no transaction, a document of over 7 MiB cannot be updated safely".into(),
            ));
        }
        Ok(())
    }

    /// What takes a document from one state to another, if they differ.
    pub fn between<'s>(&self, id: &'s Bson, from: &'s State, to: &State) -> Result<Option<Statement<'s>>, Fault> {
        let (verb, body) = match (from, to) {
            (Some(from), None) => (Verb::Delete, doc! {"q": self.pin(id, Some(from), None)?, "limit": 1}),
            (Some(from), Some(to)) if from != to => {
                (Verb::Update, doc! {"q": self.pin(id, Some(from), None)?, "u": parse(to)?})
            }
            (None, Some(to)) => (Verb::Insert, parse(to)?),
            _ => return Ok(None),
        };
        Ok(Some(Statement { id, before: Some(from), verb, body }))
    }

    /// In order. Each statement must write exactly one document.
    pub async fn send(&mut self, statements: Vec<Statement<'_>>) -> Result<(), Fault> {
        let (mut batch, mut bytes, mut verb) = (Vec::new(), 0, Verb::Insert);
        for statement in statements {
            let known = statement.before.filter(|_| !self.is_in_transaction);
            let size = statement.body.to_vec().map_or(0, |encoded| encoded.len());
            if known.is_some() || statement.verb != verb || batch.len() == BATCH || bytes + size > BATCH_BYTES {
                self.send_batch(verb, std::mem::take(&mut batch)).await?;
                (bytes, verb) = (0, statement.verb);
            }
            if let Some(before) = known {
                let id = statement.id.clone();
                let after = self.send_alone(statement).await?.ok_or_else(overtaken)?;
                self.written.push(Written { id, before: before.clone(), after });
            } else {
                bytes += size;
                batch.push(statement.body);
            }
        }
        self.send_batch(verb, batch).await
    }

    /// What it made of the document, or None if its pin no longer holds.
    pub async fn send_alone(
        &mut self,
        Statement { verb, mut body, .. }: Statement<'_>,
    ) -> Result<Option<State>, Fault> {
        if verb != Verb::Update {
            let after = (verb == Verb::Insert).then(|| encode(&body)).transpose()?;
            let answer = self.run(self.listing(verb, vec![body])).await?;
            return self.confirm(&answer).map(|()| (count(&answer) == 1).then_some(after));
        }
        let mut command = doc! {"findAndModify": &self.target.collection, "new": true};
        command.extend(self.options(verb, std::slice::from_ref(&body)));
        for (name, theirs) in [("q", "query"), ("u", "update"), ("arrayFilters", "arrayFilters")] {
            command.extend(body.remove(name).map(|value| (theirs.to_owned(), value)));
        }
        let answer = self.run(command).await?;
        self.confirm(&answer)?;
        answer.get_document("value").ok().map(|after| encode(after).map(Some)).transpose()
    }

    async fn send_batch(&mut self, verb: Verb, batch: Vec<Document>) -> Result<(), Fault> {
        let sent = batch.len();
        if sent == 0 {
            return Ok(());
        }
        let answer = self.run(self.listing(verb, batch)).await?;
        self.unrecorded += count(&answer);
        self.confirm(&answer)?;
        if count(&answer) == sent { Ok(()) } else { Err(overtaken()) }
    }

    fn listing(&self, verb: Verb, batch: Vec<Document>) -> Document {
        let list = match verb {
            Verb::Insert => "documents",
            Verb::Update => "updates",
            Verb::Delete => "deletes",
        };
        let options = self.options(verb, &batch);
        doc! {verb.as_str(): &self.target.collection, list: batch}.into_iter().chain(options).collect()
    }

    /// Each only where it is needed: one takes a right of its own, and the other a recent server.
    fn options(&self, verb: Verb, batch: &[Document]) -> Document {
        // The server would put the present time in its place.
        let empty = Bson::Timestamp(Timestamp { time: 0, increment: 0 });
        let mut stored =
            batch.iter().filter_map(|body| if verb == Verb::Insert { Some(body) } else { body.get_document("u").ok() });
        let options = [
            ("bypassDocumentValidation", self.skips_validator && verb != Verb::Delete),
            ("bypassEmptyTsReplacement", stored.any(|document| document.values().any(|value| *value == empty))),
        ];
        options.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| (name.into(), true.into())).collect()
    }

    /// Whether there is a validator, and the login may skip it. An `explain` checks rights and writes nothing.
    pub async fn may_skip_validator(&self) -> Result<bool, Fault> {
        let Target { mongo, database, collection, shape, .. } = self.target;
        if shape.validator().is_none() {
            return Ok(false);
        }
        let update =
            doc! {"update": collection, "updates": [{"q": {"_id": 0}, "u": {}}], "bypassDocumentValidation": true};
        match self.budget.limit(mongo.server.ask(database, doc! {"explain": update, "verbosity": "queryPlanner"})).await
        {
            Err(Fault::Rejected(_)) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    async fn run(&mut self, command: Document) -> Result<Document, Fault> {
        let (budget, is_covered) = (self.budget.clone(), self.is_in_transaction);
        budget.check()?;
        let grace = if is_covered { Duration::ZERO } else { GRACE };
        let command = stamped(command, &Budget { deadline: budget.deadline + grace, ..budget.clone() });
        let unanswered = |fault: Fault| if is_covered { fault } else { Fault::Unknown(fault.to_string()) };
        let stopped = async {
            let fault = budget.stopped().await;
            tokio::time::sleep(grace).await;
            fault
        };
        let answer = tokio::select! {
            biased;
            answer = self.database.run_command(command).session(&mut self.session).into_future() => answer,
            fault = stopped => return Err(unanswered(fault)),
        };
        answer.map_err(|error| match (self.fault(&error), &*error.kind) {
            (fault @ (Fault::Rejected(_) | Fault::Invalid(_)), _) | (fault, ErrorKind::ServerSelection { .. }) => fault,
            (fault, _) => unanswered(fault),
        })
    }

    fn confirm(&self, answer: &Document) -> Result<(), Fault> {
        match answer.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document()) {
            Some(error) => {
                let (code, words) = (error.get_i32("code").unwrap_or(0), error.get_str("errmsg").unwrap_or_default());
                Err(rejected(code, "", words, self.target.secrecy != Secrecy::Nothing))
            }
            None if answer.contains_key("writeConcernError") => {
                Err(Fault::Unknown("the other members did not confirm it".into()))
            }
            None => Ok(()),
        }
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

/// The order in which to take writes back. The last goes first, so that a unique index passes back through states that
/// it accepted; but documents that were deleted return in the order that they had.
pub fn backwards<T>(mut writes: Vec<T>, is_a_delete: impl Fn(&T) -> bool) -> Vec<T> {
    if !writes.iter().all(is_a_delete) {
        writes.reverse();
    }
    writes
}

fn count(answer: &Document) -> usize {
    answer.get_i32("n").unwrap_or(0) as usize
}

fn overtaken() -> Fault {
    beyond("a document changed at the last moment")
}

pub fn encode(document: &Document) -> Result<RawDocumentBuf, Fault> {
    RawDocumentBuf::try_from(document).map_err(|cause| Fault::Invalid(cause.to_string()))
}

/// In type and in the order of keys too.
pub fn same(one: Option<&Bson>, other: Option<&Bson>) -> bool {
    one.map(key) == other.map(key)
}

fn key(id: &Bson) -> Vec<u8> {
    doc! {"": id}.to_vec().unwrap_or_default()
}
