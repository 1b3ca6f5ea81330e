//! The four tools, on any engine.

use crate::engine::Engine;
use crate::statement::{self, Statement};
use async_trait::async_trait;
use gaterook_api::Class;
use gaterook_core::{Action, Arguments, Connector, Effect, Fault, Freshness, Kind, Output, Param, Permit, Plan, Tool};
use std::sync::Arc;

const DEFAULT_ROWS: u64 = 100;

const SQL: Param = Param::required(
    "sql",
    Kind::Text { max_bytes: 256 << 10 },
    "One statement in the connection's own dialect, with values written out. At most 256 KiB",
);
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
                      result has truncated: true.",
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

pub struct Sql(pub Arc<dyn Engine>);

struct Job {
    engine: Arc<dyn Engine>,
    work: Work,
}

enum Work {
    Describe(String),
    Run { statement: Statement, rows: Option<u64> },
}

#[async_trait]
impl Connector for Sql {
    fn tools(&self) -> &'static [Tool] {
        &TOOLS
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let engine = self.0.clone();
        let text = |param| match arguments.text(param).unwrap_or_default() {
            text if text.contains('\0') => Err(Fault::Invalid(format!("`{}` holds a NUL character", param.name))),
            text => Ok(text),
        };
        let work = match tool.name {
            DESCRIBE_TABLE => Work::Describe(text(&TABLE)?.trim().into()),
            LIST_TABLES => {
                Work::Run { statement: Statement::own(engine.tables_query(&like(text(&PATTERN)?))), rows: None }
            }
            _ => {
                let mut statement = statement::classify(text(&SQL)?, engine.dialect()).await?;
                if matches!(statement.class, Class::Read | Class::Unverified) {
                    engine.resolve(&mut statement, freshness).await?;
                }
                if tool.effect == Effect::Changes {
                    statement.offer_as_change();
                }
                Work::Run { statement, rows: Some(arguments.count(&LIMIT).unwrap_or(DEFAULT_ROWS)) }
            }
        };
        let (class, reason) = match &work {
            Work::Describe(_) => (Class::Read, "it reads the catalogue".into()),
            Work::Run { statement, .. } => (statement.class, statement.reason.clone()),
        };
        Ok(Plan { class, reason, action: Box::new(Job { engine, work }) })
    }

    async fn test(&self) -> Result<String, Fault> {
        self.0.version().await
    }
}

#[async_trait]
impl Action for Job {
    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        match self.work {
            Work::Run { statement, .. } if permit.may_change() => self.engine.write(statement, permit).await,
            Work::Run { statement, rows } => {
                self.engine.read(statement, permit.table(rows), permit).await.map(Output::Rows)
            }
            Work::Describe(table) => {
                self.engine.describe(&table, permit).await?.map(Output::Document).ok_or_else(|| {
                    Fault::Rejected(format!("there is no table or view `{table}`; {LIST_TABLES} shows what there is"))
                })
            }
        }
    }
}

/// A LIKE pattern, with `\` as its escape. An underscore is part of many names, so it matches only itself.
fn like(pattern: &str) -> String {
    format!("%{}%", pattern.trim().replace('\\', "\\\\").replace('_', "\\_").replace('*', "%"))
}
