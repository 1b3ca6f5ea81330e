//! The four tools, and the class of each call.

use crate::catalogue::named_in;
use crate::change::{Change, Edit};
use crate::describe::Describe;
use crate::guard::{Catalogue, Forbidden, Marks, Rules, Shape, Walk, refuse_code};
use crate::json::{is_scalar, to_bson, to_document};
use crate::read::{Answer, Read, int64};
use crate::refusal::Secrecy;
use crate::server::Server;
use crate::undo::{Image, Undo};
use crate::writer::Target;
use async_trait::async_trait;
use bson::{Bson, doc};
use gaterook_api::{Checkup, Class, Reach};
use gaterook_config::{Connection, Invalid, words};
use gaterook_core::{Arguments, Connector, Effect, Fault, Freshness, Kind, MASKED, Param, Plan, Recent, Tool, markers};
use gaterook_net::{Access, Login};
use serde_json::{Value, json};
use std::sync::Arc;

words! {
    Operation {
        Insert = "insert", UpdateOne = "update_one", UpdateMany = "update_many", Replace = "replace",
        DeleteOne = "delete_one", DeleteMany = "delete_many",
    }
}

const NAME: Kind = Kind::Text { max_bytes: 255 };
const DATABASE: Param = Param::optional("database", NAME, "If not the connection's own");
const COLLECTION: Param = Param::required("collection", NAME, "A collection or view");
const DESCRIBED: Param = Param::optional("collection", NAME, "Show its indexes and fields");
const FILTER: Param = Param::optional("filter", Kind::Object, "A query document; {} matches all").taking_tags();
const PROJECTION: Param = Param::optional("projection", Kind::Object, "As in {\"status\": 1}");
const SORT: Param = Param::optional("sort", Kind::Object, "As in {\"at\": -1}");
const SKIP: Param = Param::optional("skip", Kind::Count { least: 0 }, "Documents to pass over");
const LIMIT: Param =
    Param::optional("limit", Kind::Count { least: 1 }, "Most to return: 100 by default, up to max_rows");
const COUNT: Param = Param::optional("count", Kind::Flag, "Only count the matches");
const EXPLAIN: Param = Param::optional("explain", Kind::Flag, "Show the plan and its cost instead");
const PIPELINE: Param = Param::required("pipeline", Kind::Objects, "The stages").taking_tags();
const OPERATION: Param =
    Param::required("operation", Kind::Choice(Operation::WORDS), "A _one or a replace takes the first match by _id");
const DOCUMENTS: Param = Param::optional("documents", Kind::Objects, "For insert; and one for replace");
const UPDATE: Param = Param::optional("update", Kind::Object, "Operators, as in {\"$set\": {…}}. There is no upsert");
const STAGES: Param = Param::optional("pipeline", Kind::Objects, "In place of `update`");
const ARRAY_FILTERS: Param = Param::optional("array_filters", Kind::Objects, "For $[name] in `update`");

const DESCRIBE: Tool = Tool {
    name: "mongo_describe",
    description: "List databases and collections, or show a collection's indexes and its fields as [path, types, times seen].",
    effect: Effect::Reads,
    params: &[DESCRIBED, DATABASE],
};
const FIND: Tool = Tool {
    name: "mongo_find",
    description: "Find, count or explain. Every Mongo tool takes and gives Extended JSON, as in {\"$oid\": \"…\"} and \
                  {\"$date\": \"2027-01-31T00:00:00Z\"}. A masked value such as ‹email:…› can be matched for equality.",
    effect: Effect::Reads,
    params: &[COLLECTION, FILTER, PROJECTION, SORT, SKIP, LIMIT, COUNT, EXPLAIN, DATABASE],
};
const AGGREGATE: Tool = Tool {
    name: "mongo_aggregate",
    description: "Run a pipeline that only reads. $out, $merge and JavaScript are refused.",
    effect: Effect::Reads,
    params: &[COLLECTION, PIPELINE, LIMIT, DATABASE],
};
const WRITE: Tool = Tool {
    name: "mongo_write",
    description: "Propose a change to one collection. A person reviews it, and then it runs once. Call this once; if the \
                  answer is \"pending\", poll approval_status.",
    effect: Effect::Changes,
    params: &[COLLECTION, OPERATION, FILTER, UPDATE, STAGES, ARRAY_FILTERS, DOCUMENTS, DATABASE],
};

pub struct Mongo {
    pub server: Server,
    pub rules: Rules,
    /// By database and collection.
    pub catalogues: Recent<(String, String), Arc<Shape>>,
}

struct Tools(Arc<Mongo>);

pub fn connector(
    server: &gaterook_config::Server,
    connection: &Connection,
    access: Access,
) -> Result<Arc<dyn Connector>, Invalid> {
    let (server, rules) = (Server::new(Login::new(server, connection, access)?)?, Rules::new(connection));
    Ok(Arc::new(Tools(Arc::new(Mongo { server, rules, catalogues: Recent::default() }))))
}

enum Stop {
    Forbidden(Forbidden),
    Fault(Fault),
}

impl From<Forbidden> for Stop {
    fn from(why: Forbidden) -> Self {
        Self::Forbidden(why)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

fn invalid<T>(why: &str) -> Result<T, Stop> {
    Err(Fault::Invalid(why.into()).into())
}

/// One call on one collection.
struct Planner<'a> {
    arguments: &'a Arguments,
    walk: Walk<'a>,
    target: Target,
}

impl Planner<'_> {
    fn given(&self, param: &Param) -> Value {
        self.arguments.json(param).cloned().unwrap_or_else(|| json!({}))
    }

    fn find(mut self) -> Result<Plan, Stop> {
        let ([mut filter, mut projection, sort], stored) =
            ([FILTER, PROJECTION, SORT].map(|it| self.given(&it)), self.target.marks.clone());
        self.walk.filter(&stored, &mut filter)?;
        self.walk.sort(&stored, &sort);
        let marks = self.walk.project(&stored, stored.clone(), "", &mut projection, true)?;
        let (collection, filter) = (&self.target.collection, to_document(FILTER.name, &self.query(filter)?)?);
        let skip = int64(self.arguments.count(&SKIP).unwrap_or(0));
        let (command, answer) = match (self.arguments.flag(&COUNT), self.arguments.flag(&EXPLAIN)) {
            (_, true) if !self.arguments.tags().is_empty() => {
                return invalid("a plan would show a tag's value; explain it with any other");
            }
            (true, true) => return invalid("pass `count` or `explain`, and not both"),
            (true, _) => {
                let limit = self.arguments.count(&LIMIT).map(|limit| doc! {"$limit": int64(limit)});
                let stages = [doc! {"$match": filter}, doc! {"$skip": skip}].into_iter().chain(limit);
                let pipeline: Vec<_> = stages.chain([doc! {"$count": "count"}]).collect();
                (doc! {"aggregate": collection, "pipeline": pipeline}, Answer::Count)
            }
            (_, explains) => {
                let projection = to_document(PROJECTION.name, &self.query(projection)?)?;
                let sort = to_document(SORT.name, &sort)?;
                let command =
                    doc! {"find": collection, "filter": filter, "projection": projection, "sort": sort, "skip": skip};
                (command, if explains { Answer::Plan } else { Answer::Documents })
            }
        };
        Ok(self.read(command, answer, marks))
    }

    fn aggregate(mut self) -> Result<Plan, Stop> {
        let mut pipeline = self.given(&PIPELINE);
        let marks = self.walk.pipeline(self.target.marks.clone(), &mut pipeline)?;
        let command =
            doc! {"aggregate": &self.target.collection, "pipeline": to_bson(PIPELINE.name, &self.query(pipeline)?)?};
        Ok(self.read(command, Answer::Documents, marks))
    }

    /// What is sent, once it has been walked. Tags that stood where they can be bound are gone by now.
    fn query(&self, mut query: Value) -> Result<Value, Stop> {
        if !self.arguments.tags().is_empty() && markers(&query.to_string()).next().is_some() {
            return invalid("a tag can stand only in a filter, as a field's value or with $eq, $ne, $in or $nin");
        }
        self.walk.veil(&mut query);
        Ok(query)
    }

    fn read(self, command: bson::Document, answer: Answer, marks: Marks) -> Plan {
        let (Target { mongo, database, shape, .. }, Walk { probe, is_near_masks, .. }) = (self.target, self.walk);
        let secrecy = match is_near_masks {
            _ if probe.is_some() || !self.arguments.tags().is_empty() => Secrecy::Everything,
            true => Secrecy::Documents,
            false => Secrecy::Nothing,
        };
        let read =
            Read { mongo, database, command, answer, limit: self.arguments.count(&LIMIT), marks, secrecy, shape };
        match probe {
            Some(why) => Plan {
                probes_masked: true,
                on_record: shapes(self.arguments, &[FILTER, PROJECTION, PIPELINE]),
                ..Plan::new(Class::Unverified, why, read)
            },
            None => Plan::new(Class::Read, "it only reads", read),
        }
    }

    fn write(mut self) -> Result<Plan, Stop> {
        let (arguments, marks) = (self.arguments, self.target.marks.clone());
        let operation: Operation =
            arguments.text(&OPERATION).unwrap_or_default().parse().map_err(|why: Invalid| why.0)?;
        let (needed, optional): (&[Param], &[Param]) = match operation {
            Operation::Insert => (&[DOCUMENTS], &[]),
            Operation::Replace => (&[FILTER, DOCUMENTS], &[]),
            Operation::UpdateOne | Operation::UpdateMany if arguments.json(&STAGES).is_some() => {
                (&[FILTER, STAGES], &[])
            }
            Operation::UpdateOne | Operation::UpdateMany => (&[FILTER, UPDATE], &[ARRAY_FILTERS]),
            Operation::DeleteOne | Operation::DeleteMany => (&[FILTER], &[]),
        };
        let all = [FILTER, UPDATE, STAGES, ARRAY_FILTERS, DOCUMENTS];
        arguments.expect(operation.as_str(), &all, needed, optional)?;
        match *self.target.shape {
            Shape::View { .. } => return invalid("a view cannot be written; change the collection behind it"),
            Shape::TimeSeries if operation != Operation::Insert => {
                return invalid("a time series takes only insert, as it has no unique _id to hold a change to");
            }
            _ => {}
        }
        let mut filter = self.given(&FILTER);
        self.walk.filter(&marks, &mut filter)?;
        let (mut is_near_masks, given) = (self.walk.probe.take().is_some(), self.given(&DOCUMENTS));
        let documents = given.as_array().into_iter().flatten();
        is_near_masks |= documents.clone().any(|document| marks.hide(document.clone()) != *document);
        let mut documents = documents.map(|it| to_document(DOCUMENTS.name, it)).collect::<Result<Vec<_>, _>>()?;
        if documents.iter().any(|document| document.keys().any(|key| key.starts_with('$'))) {
            return invalid("a document's fields cannot start with $; operators go in `update`");
        }
        let edit = match (operation, documents.len()) {
            (Operation::Insert, 1..=1000) => Edit::Insert(documents),
            (Operation::Insert, _) => return invalid("insert takes from 1 to 1000 documents"),
            (Operation::Replace, 1) => Edit::Replace(documents.remove(0)),
            (Operation::Replace, _) => return invalid("replace takes exactly one document"),
            (Operation::DeleteOne | Operation::DeleteMany, _) => Edit::Delete,
            _ if arguments.json(&STAGES).is_some() => self.computation(&mut is_near_masks)?,
            _ => self.update(&mut is_near_masks)?,
        };
        if is_near_masks {
            self.target.secrecy = Secrecy::Everything;
        }
        let is_for_one = !matches!(operation, Operation::UpdateMany | Operation::DeleteMany);
        let change = Change { filter: to_document(FILTER.name, &filter)?, target: self.target, is_for_one, edit };
        let (reason, on_record) = (
            format!("it {}s documents", change.verb()),
            if is_near_masks { shapes(arguments, &all) } else { Vec::new() },
        );
        Ok(Plan { on_record, ..Plan::new(Class::Write, reason, change) })
    }

    fn update(&self, is_near_masks: &mut bool) -> Result<Edit, Stop> {
        const OPERATORS: &str =
            "$set $unset $inc $mul $min $max $rename $currentDate $push $pull $pullAll $pop $addToSet $bit";
        let operators = to_document(UPDATE.name, &self.given(&UPDATE))?;
        let is_known = |(name, fields): (&String, &Bson)| {
            OPERATORS.split(' ').any(|it| it == name) && fields.as_document().is_some()
        };
        if operators.is_empty() || !operators.iter().all(is_known) {
            return invalid(&format!("each key of `update` must be one of {OPERATORS}, with an object of fields"));
        }
        for (operator, fields) in &operators {
            let paths = || fields.as_document().into_iter().flat_map(bson::Document::keys);
            let is_marked = |path: &str| !self.target.marks.at(path).is_empty();
            let is_masked = paths().any(|path| is_marked(path));
            if is_masked && operator == "$rename" {
                return Err(Stop::Forbidden(UNMASKS.into()));
            }
            // `array_filters` can name any field of the list's items.
            let mut lists = paths().filter_map(|path| Some(path.split_once(".$[")?.0));
            *is_near_masks |= is_masked || lists.any(is_marked);
        }
        let array_filters =
            self.arguments.json(&ARRAY_FILTERS).map(|it| to_bson(ARRAY_FILTERS.name, it)).transpose()?;
        Ok(Edit::Update { operators, array_filters })
    }

    fn computation(&mut self, is_near_masks: &mut bool) -> Result<Edit, Stop> {
        let (stages, marks) = (self.given(&STAGES), &self.target.marks);
        self.walk.is_veiled = false;
        for (name, body) in stages.as_array().into_iter().flatten().filter_map(Value::as_object).flatten() {
            if !["$set", "$addFields", "$unset", "$project", "$replaceRoot", "$replaceWith"].contains(&name.as_str()) {
                return invalid("an update's stages are $set, $unset, $project and $replaceWith");
            } else if !self.walk.expression(marks, body).is_empty() {
                return Err(Stop::Forbidden(UNMASKS.into()));
            }
        }
        *is_near_masks |= !marks.is_empty();
        Ok(Edit::Compute(to_bson(STAGES.name, &stages)?.as_array().cloned().unwrap_or_default()))
    }
}

const UNMASKS: &str = "it could copy a masked field to where no rule hides it";

/// For the audit: the arguments with their names and operators, and none of their values.
fn shapes(arguments: &Arguments, params: &[Param]) -> Vec<(&'static str, Value)> {
    fn shape(value: &Value) -> Value {
        match value {
            Value::String(text) if text.starts_with(['$', '‹']) => value.clone(),
            Value::Array(items) => items.iter().map(shape).collect(),
            Value::Object(members) if !is_scalar(value) => {
                members.iter().map(|(key, member)| (key.clone(), shape(member))).collect()
            }
            _ => MASKED.into(),
        }
    }
    params.iter().filter_map(|param| Some((param.name, shape(arguments.json(param)?)))).collect()
}

impl Tools {
    fn target(
        &self,
        walk: &mut Walk<'_>,
        catalogue: &Catalogue,
        database: &str,
        collection: &str,
    ) -> Result<Target, Forbidden> {
        let marks = walk.collection(collection)?;
        let secrecy = if marks.is_empty() { Secrecy::Nothing } else { Secrecy::Documents };
        Ok(Target {
            mongo: self.0.clone(),
            database: database.into(),
            collection: collection.into(),
            marks,
            shape: catalogue.get(collection).cloned().unwrap_or_default(),
            secrecy,
        })
    }

    async fn judge(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Stop> {
        let mongo = &self.0;
        tool.params
            .iter()
            .filter(|param| param.name != DOCUMENTS.name)
            .filter_map(|param| arguments.json(param))
            .try_for_each(refuse_code)?;
        let database = arguments.text(&DATABASE).or(mongo.server.login.server.database.as_deref());
        let describe = |collection| {
            Plan::new(
                Class::Read,
                "it reads the catalogue",
                Describe { mongo: mongo.clone(), database: database.map(Into::into), collection },
            )
        };
        let (database, collection) = match (database, arguments.text(&COLLECTION)) {
            (Some(name), _) if !mongo.rules.opens(name) => return Err(format!("database `{name}` is closed").into()),
            (_, None) => return Ok(describe(None)),
            (None, _) => return invalid("pass `database`; mongo_describe lists them"),
            (Some(database), Some(collection)) => (database, collection),
        };
        let mut names = arguments.json(&PIPELINE).map(named_in).unwrap_or_default();
        names.insert(collection.into());
        let catalogue = mongo.catalogue(database, names, freshness).await?;
        let mut walk = Walk::new(&mongo.rules, database, &catalogue, arguments.tags());
        let target = self.target(&mut walk, &catalogue, database, collection)?;
        match tool.name {
            name if name == DESCRIBE.name => Ok(describe(Some((target.collection, target.marks)))),
            name if name == FIND.name => Planner { arguments, walk, target }.find(),
            name if name == AGGREGATE.name => Planner { arguments, walk, target }.aggregate(),
            _ => Planner { arguments, walk, target }.write(),
        }
    }
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        &[DESCRIBE, FIND, AGGREGATE, WRITE]
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        self.judge(tool, arguments, freshness).await.or_else(|stop| match stop {
            Stop::Forbidden(why) => Ok(Plan::forbidden(why)),
            Stop::Fault(fault) => Err(fault),
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        self.0.checkup().await
    }

    async fn reach(&self) -> Result<Option<Reach>, Fault> {
        self.0.rights().await.map(Some)
    }

    async fn undo(&self, image: &[u8]) -> Result<Plan, Fault> {
        let image = Image::read(image).ok_or_else(|| Fault::Invalid("its image cannot be read".into()))?;
        let catalogue = self.0.catalogue(&image.database, [image.collection.clone()].into(), Freshness::Now).await?;
        let mut walk = Walk::new(&self.0.rules, &image.database, &catalogue, &[]);
        let target = self.target(&mut walk, &catalogue, &image.database, &image.collection).map_err(Fault::Invalid)?;
        Ok(Plan::new(Class::Write, "it puts documents back as they were", Undo { target, image }))
    }
}
