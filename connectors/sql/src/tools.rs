//! The four tools, on any engine.

use crate::discovery;
use crate::engine::Engine;
use crate::guard::Guard;
use crate::statement::{self, Statement};
use async_trait::async_trait;
use gaterook_api::Class;
use gaterook_config::Connection;
use gaterook_core::{Action, Arguments, Connector, Effect, Fault, Freshness, Kind, Output, Param, Permit, Plan, Tool};
use std::sync::Arc;

const DEFAULT_ROWS: u64 = 100;

const SQL: Param = Param::required(
    "sql",
    Kind::Text { max_bytes: 256 << 10 },
    "One statement in the connection's own dialect, with values written out. At most 256 KiB",
)
.taking_tags();
const LIMIT: Param =
    Param::optional("limit", Kind::Count { least: 1 }, "Most rows to return: 100 by default, up to max_rows");
const PATTERN: Param =
    Param::optional("pattern", Kind::Text { max_bytes: 256 }, "Part of a name, in any case; * matches anything");
const TABLE: Param = Param::required("table", Kind::Text { max_bytes: 256 }, "A name as sql_list_tables gives it");

const LIST_TABLES: &str = "sql_list_tables";
const DESCRIBE_TABLE: &str = "sql_describe_table";

static TOOLS: [Tool; 4] = [
    Tool {
        name: LIST_TABLES,
        description: "List a database's tables and views, with estimated rows and comments.",
        effect: Effect::Reads,
        params: &[PATTERN],
    },
    Tool {
        name: DESCRIBE_TABLE,
        description: "Show a table's or view's columns, types, keys, indexes, and foreign keys in both directions.",
        effect: Effect::Reads,
        params: &[TABLE],
    },
    Tool {
        name: "sql_query",
        description: "Run one statement that only reads (SELECT, EXPLAIN, SHOW). Values are exact: integers and \
                      booleans are JSON values, binary is \\x and hex, and the rest is the engine's own text. A cut \
                      result has truncated: true. A masked value such as ‹email:…› can be sent back as \
                      in WHERE email = '‹email:…›'.",
        effect: Effect::Reads,
        params: &[SQL, LIMIT],
    },
    Tool {
        name: "sql_execute",
        description: "Propose one statement that changes data or schema. A person reviews it, and then it runs \
                      exactly as sent, once, in its own transaction. Call this once; if the answer is \"pending\", \
                      poll approval_status.",
        effect: Effect::Changes,
        params: &[SQL],
    },
];

pub struct Sql(Arc<Database>);

struct Database {
    engine: Box<dyn Engine>,
    guard: Guard,
}

struct Job {
    database: Arc<Database>,
    work: Work,
}

enum Work {
    List(String),
    Describe(String),
    Run { statement: Box<Statement>, rows: u64 },
}

impl Sql {
    pub fn connector(engine: impl Engine + 'static, connection: &Connection) -> Arc<dyn Connector> {
        Arc::new(Self(Arc::new(Database { engine: Box::new(engine), guard: Guard::new(connection) })))
    }

    async fn judge(
        &self,
        tool: &Tool,
        sql: &str,
        arguments: &Arguments,
        freshness: Freshness,
    ) -> Result<Statement, Fault> {
        let Database { engine, guard } = &*self.0;
        let mut statement = statement::classify(sql, engine.dialect()).await?;
        let is_misplaced = statement.class.changes() && tool.effect == Effect::Reads;
        if statement.class == Class::Forbidden || is_misplaced {
            return Ok(statement);
        }
        // An approval that came during an outage would be spent on nothing.
        if freshness == Freshness::Now {
            engine.version().await?;
        }
        if !statement.class.changes() || (guard.has_rules() && statement.parsed) {
            engine.resolve(&mut statement, freshness).await?;
        }
        if tool.effect == Effect::Changes {
            statement.offer_as_change();
        }
        guard.apply(&**engine, statement, arguments.tags(), freshness).await
    }
}

#[async_trait]
impl Connector for Sql {
    fn tools(&self) -> &'static [Tool] {
        &TOOLS
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let text = |param| match arguments.text(param).unwrap_or_default() {
            text if text.contains('\0') => Err(Fault::Invalid(format!("`{}` holds a NUL character", param.name))),
            text => Ok(text),
        };
        let work = match tool.name {
            LIST_TABLES => Work::List(text(&PATTERN)?.into()),
            DESCRIBE_TABLE => Work::Describe(text(&TABLE)?.trim().into()),
            _ => Work::Run {
                statement: self.judge(tool, text(&SQL)?, arguments, freshness).await?.into(),
                rows: arguments.count(&LIMIT).unwrap_or(DEFAULT_ROWS),
            },
        };
        let (class, reason, probes_masked) = match &work {
            Work::Run { statement, .. } => (statement.class, statement.reason.clone(), statement.probes_masked),
            _ => (Class::Read, "it reads the catalogue".into(), false),
        };
        let on_record = match &work {
            Work::Run { statement, .. } => statement.on_record.clone().map(|text| (SQL.name, text)),
            _ => None,
        };
        Ok(Plan { class, reason, probes_masked, on_record, action: Box::new(Job { database: self.0.clone(), work }) })
    }

    async fn test(&self) -> Result<String, Fault> {
        self.0.engine.version().await
    }
}

#[async_trait]
impl Action for Job {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let Database { engine, guard } = &*self.database;
        let (mut statement, rows) = match self.work {
            Work::List(pattern) => {
                return permit
                    .limit(discovery::list(&**engine, guard, &pattern, permit.table(None)))
                    .await
                    .map(Output::Rows);
            }
            Work::Describe(table) => {
                return permit.limit(discovery::describe(&**engine, guard, &table)).await.map(Output::Document);
            }
            Work::Run { statement, rows } => (*statement, rows),
        };
        let (shape, class) = (statement.shape.take(), statement.class);
        let output = match permit.may_change() {
            true => engine.write(statement, permit).await,
            false => engine.read(statement, permit.table(Some(rows)), permit).await.map(Output::Rows),
        };
        if class == Class::Schema {
            guard.forget();
        }
        let mut output = output?;
        if let (Some(shape), Output::Rows(table) | Output::Changed { returned: Some(table), .. }) = (shape, &mut output)
        {
            shape.conceal(table);
        }
        Ok(output)
    }
}
