//! The four tools, and the class of each call.

use crate::change::Change;
use crate::info::Section;
use crate::operation::{FIELDS, NEW_KEY, OPERATION, Operation, TTL, VALUE, VALUES};
use crate::read::{Paging, Search};
use crate::rules::Rules;
use crate::topology::Topology;
use crate::undo::{Image, Undo};
use async_trait::async_trait;
use gaterook_api::{Checkup, Class, Reach};
use gaterook_config::{Connection, Invalid, Server};
use gaterook_core::{
    Action, Arguments, Concealment, Connector, Effect, Fault, Freshness, Kind, MASKED, Output, Param, Permit, Plan,
    Tool, bytes_of, random,
};
use gaterook_net::{Access, Login};
use std::sync::Arc;

const NAME: Kind = Kind::Text { max_bytes: 8192 };
pub const KEY: Param = Param::required("key", NAME, "The key").taking_tags();
const DATABASE: Param =
    Param::optional("database", Kind::Count { least: 0 }, "Its number, if the connection has several");
const PATTERN: Param = Param::optional("pattern", NAME, "A glob, as in session:*");
const TYPE: Param = Param::optional(
    "type",
    Kind::Choice(&["string", "hash", "list", "set", "zset", "stream"]),
    "Only keys of this type",
);
const FIELD: Param = Param::optional(
    "field",
    NAME,
    "One member, in parts if it is long: a hash's field, an index in a list or zset, or ID/NAME in a stream",
)
.taking_tags()
.taking_integers();
const CURSOR: Param = Param::optional(
    "cursor",
    Kind::Text { max_bytes: 80 },
    "From the last result, to go on. In a list or zset it is an index, so it shifts if the key changes",
);
const LIMIT: Param =
    Param::optional("limit", Kind::Count { least: 1 }, "Most to return: 100 by default, up to max_rows");
const SECTION: Param = Param::optional("section", Kind::Choice(Section::WORDS), "A section of INFO, or the slow log");
const MEASURED: Param = Param::optional("key", NAME, "Instead, the memory that this key uses").taking_tags();

const SCAN: Tool = Tool {
    name: "redis_scan",
    description: "List keys, in no order. The end is reached only when no cursor comes back.",
    effect: Effect::Reads,
    params: &[PATTERN, TYPE, CURSOR, LIMIT, DATABASE],
};
const GET: Tool = Tool {
    name: "redis_get",
    description: "Read a key of any type, with its size and TTL, a page at a time. A stream comes newest first. In every \
                  Redis tool, bytes that are not text are \\x and hex.",
    effect: Effect::Reads,
    params: &[KEY, FIELD, CURSOR, LIMIT, DATABASE],
};
const INFO: Tool = Tool {
    name: "redis_info",
    description: "Show the servers' statistics, memory use or slow log.",
    effect: Effect::Reads,
    params: &[SECTION, MEASURED, DATABASE],
};
const WRITE: Tool = Tool {
    name: "redis_write",
    description: "Propose one change to one key. A person reviews it, and it runs once, if the key has not changed \
                  meanwhile. Call this once; if the answer is \"pending\", poll approval_status.",
    effect: Effect::Changes,
    params: &[OPERATION, KEY, VALUE, VALUES, FIELDS, TTL, NEW_KEY, DATABASE],
};

const OUT_OF_SCOPE: &str = "that key is out of scope";

pub struct Redis {
    pub topology: Topology,
    pub rules: Rules,
    pub salt: [u8; 16],
}

struct Tools(Arc<Redis>);

pub fn connector(server: &Server, connection: &Connection, access: Access) -> Result<Arc<dyn Connector>, Invalid> {
    let topology = Topology::new(Login::new(server, connection, access)?.taking(&["databases", "sentinel"])?);
    Ok(Arc::new(Tools(Arc::new(Redis { topology, rules: Rules::new(server, connection)?, salt: random() }))))
}

struct Read {
    redis: Arc<Redis>,
    paging: Paging,
    of: Subject,
}

enum Subject {
    Keys(Search),
    Value { key: Vec<u8>, field: Option<Vec<u8>> },
    Memory(Vec<u8>),
    Servers(Section),
}

impl Tools {
    fn change(&self, arguments: &Arguments, database: i64) -> Result<Plan, Fault> {
        let (operation, rules) = (Operation::new(arguments)?, &self.0.rules);
        if !operation.keys().all(|key| rules.admit(key)) {
            return Ok(Plan::forbidden(OUT_OF_SCOPE));
        } else if operation.new_key.is_some() && rules.hides(&operation.key) {
            return Ok(Plan::forbidden("a new name could take the key's values out from under their mask"));
        }
        let is_hidden = |field: &[u8]| rules.concealment(&operation.key, Some(field)) != Concealment::None;
        let is_named = operation.names_fields();
        let hides = if is_named {
            operation.items.iter().any(|(field, _)| is_hidden(field))
        } else {
            rules.hides(&operation.key)
        };
        let given = [VALUE, VALUES, FIELDS].into_iter().filter(|param| hides && arguments.json(param).is_some());
        let (on_record, reason) =
            (given.map(|param| (param.name, MASKED.into())).collect(), format!("it runs {}", operation.name));
        Ok(Plan { on_record, ..Plan::new(Class::Write, reason, Change { redis: self.0.clone(), database, operation }) })
    }
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        &[SCAN, GET, INFO, WRITE]
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let Redis { rules, topology, .. } = &*self.0;
        let database = arguments.count(&DATABASE).map_or(rules.databases[0], |number| number as i64);
        if !rules.databases.contains(&database) {
            return Ok(Plan::forbidden(format!(
                "only these databases are in scope: {}",
                gaterook_api::show::list(&rules.databases)
            )));
        } else if freshness == Freshness::Now {
            // An approval that came during an outage would be spent on nothing.
            topology.open(&None, database).await?;
        }
        // A tag's value is data, even if it looks like hex.
        let bytes = |param| {
            arguments
                .text(param)
                .map(|text| if text.contains('‹') { arguments.untagged(text).into() } else { bytes_of(text) })
        };
        let of = match (tool.name, bytes(&KEY)) {
            _ if tool.effect == Effect::Changes => return self.change(arguments, database),
            (_, Some(key)) if !rules.admit(&key) => return Ok(Plan::forbidden(OUT_OF_SCOPE)),
            (name, Some(key)) if name == GET.name => Subject::Value { key, field: bytes(&FIELD) },
            (_, Some(key)) => Subject::Memory(key),
            (name, None) if name == SCAN.name => {
                Subject::Keys(Search { pattern: bytes(&PATTERN), kind: arguments.text(&TYPE).map(Into::into) })
            }
            _ => Subject::Servers(arguments.text(&SECTION).and_then(|it| it.parse().ok()).unwrap_or(Section::Default)),
        };
        let paging = Paging {
            database,
            cursor: arguments.text(&CURSOR).map(Into::into),
            limit: arguments.count(&LIMIT).unwrap_or(100),
        };
        Ok(Plan::new(Class::Read, "it only reads", Read { redis: self.0.clone(), paging, of }))
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        self.0.checkup().await
    }

    async fn reach(&self) -> Result<Option<Reach>, Fault> {
        self.0.rights().await
    }

    async fn undo(&self, image: &[u8]) -> Result<Plan, Fault> {
        let image: Image =
            serde_json::from_slice(image).map_err(|_| Fault::Invalid("its image cannot be read".into()))?;
        if !self.0.rules.databases.contains(&image.database)
            || !image.keys.iter().all(|saved| self.0.rules.admit(&saved.key()))
        {
            return Err(Fault::Invalid(OUT_OF_SCOPE.into()));
        }
        Ok(Plan::new(Class::Write, "it puts keys back as they were", Undo { redis: self.0.clone(), image }))
    }
}

#[async_trait]
impl Action for Read {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let Self { redis, paging, of } = &*self;
        let read = async {
            match of {
                Subject::Keys(search) => redis.scan(search, paging, &permit).await,
                Subject::Value { key, field } => redis.get(key, field.as_deref(), paging, &permit).await,
                Subject::Memory(key) => redis.memory_of(key, paging.database).await,
                Subject::Servers(section) => redis.info(*section, paging.database, &permit).await,
            }
        };
        permit.limit(read).await
    }
}
