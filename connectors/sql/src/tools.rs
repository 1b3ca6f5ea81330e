//! The four tools, on any engine.

use crate::discovery;
use crate::effect::{self, Undo};
use crate::engine::Pool;
use crate::guard::{self, Guard};
use crate::statement::{self, Dialect, Rollback, Statement};
use async_trait::async_trait;
use gaterook_api::effect::Preview;
use gaterook_api::{Checkup, Class, Reach, Routine};
use gaterook_config::Connection;
use gaterook_core::{
    Action, Arguments, Budget, Connector, Effect, Fate, Fault, Freshness, Kind, Output, Param, Permit, Plan, Tool,
};
use secrecy::{ExposeSecret, SecretString};
use std::sync::Arc;

const DEFAULT_ROWS: u64 = 100;

const SQL: Param = Param::required(
    "sql",
    Kind::Text { max_bytes: 256 << 10 },
    "In the connection's own dialect, with values written out",
)
.taking_tags();
const LIMIT: Param = Param::optional("limit", Kind::Count { least: 1 }, "Most rows; 100 by default");
const PATTERN: Param =
    Param::optional("pattern", Kind::Text { max_bytes: 256 }, "Part of a name, in any case; * matches anything");
const TABLE: Param = Param::required("table", Kind::Text { max_bytes: 256 }, "A name as sql_list_tables gives it");

const LIST_TABLES: &str = "sql_list_tables";
const DESCRIBE_TABLE: &str = "sql_describe_table";

static TOOLS: [Tool; 4] = [
    Tool {
        name: LIST_TABLES,
        description: "List tables and views, with estimated rows and comments.",
        effect: Effect::Reads,
        params: &[PATTERN],
    },
    Tool {
        name: DESCRIBE_TABLE,
        description: "Show a table's or view's columns, keys, indexes and relations.",
        effect: Effect::Reads,
        params: &[TABLE],
    },
    Tool {
        name: "sql_query",
        description: "Run one statement that only reads (SELECT, EXPLAIN, SHOW). Values are exact, with binary as \\x and hex. \
                      A masked value can be compared with, as in WHERE email = '‹email:…›'.",
        effect: Effect::Reads,
        params: &[SQL, LIMIT],
    },
    Tool {
        name: "sql_execute",
        description: "Propose a change of data or schema, of up to 20 statements. A person reviews it, and it runs once, in \
                      one transaction. If the answer is \"pending\", poll approval_status.",
        effect: Effect::Changes,
        params: &[SQL],
    },
];

pub struct Sql(Arc<Database>);

pub struct Database {
    pub pool: Pool,
    pub guard: Guard,
}

struct Job {
    database: Arc<Database>,
    work: Work,
}

enum Work {
    List(String),
    Describe(String),
    Undo(Undo),
    /// There is at least one statement, and only a change has more.
    Run {
        statements: Vec<Statement>,
        rows: u64,
    },
}

impl Sql {
    pub fn connector(pool: Pool, connection: &Connection) -> Arc<dyn Connector> {
        Arc::new(Self(Arc::new(Database { pool, guard: Guard::new(connection) })))
    }

    async fn judge(
        &self,
        tool: &Tool,
        sql: &str,
        arguments: &Arguments,
        freshness: Freshness,
    ) -> Result<Vec<Statement>, Fault> {
        let Database { pool, guard } = &*self.0;
        let (statements, is_change) = (statement::classify(sql, pool.dialect()).await?, tool.effect == Effect::Changes);
        let gravest = statements.iter().map(|statement| statement.class).max().unwrap_or(Class::Forbidden);
        if gravest == Class::Forbidden || (gravest.changes() && !is_change) {
            return Ok(statements);
        }
        // An approval that came during an outage would be spent on nothing.
        if freshness == Freshness::Now {
            pool.fresh().await?;
        }
        let mut judged = Vec::new();
        for mut statement in statements {
            if !statement.parsed && statement.class == Class::Unverified {
                match pool.with(&statement, |session, statement| session.vet(statement)).await?.0 {
                    Some(true) => statement.reclassify(Class::Read, "it only reads"),
                    Some(false) => statement.reclassify(Class::Write, "part of it changes rows"),
                    None => {}
                }
            }
            judged.push(guard.apply(pool, statement, is_change, arguments.tags(), freshness).await?);
        }
        Ok(judged)
    }

    fn is_traceable(&self) -> bool {
        self.0.pool.dialect() == Dialect::Postgres
    }

    /// The class of the whole, and why.
    fn sum_up(&self, statements: &[Statement]) -> (Class, String) {
        let numbered = statements.iter().enumerate().rev().max_by_key(|(_, statement)| statement.class);
        let Some((i, gravest)) = numbered else { return (Class::Forbidden, "there is no statement".into()) };
        let (class, reason) = (gravest.class, &gravest.reason);
        let rollback = statements.iter().map(|statement| statement.rollback).max();
        let warning = match rollback.filter(|_| class.changes()) {
            Some(Rollback::Alone) => "; it runs OUTSIDE A TRANSACTION, and cannot be rolled back",
            Some(Rollback::Partly) => "; a table that it names CANNOT ROLL BACK",
            _ => "",
        };
        let one_at_a_time = |why: &str| (Class::Forbidden, format!("{why}; send one statement at a time"));
        match class {
            _ if statements.len() == 1 => (class, format!("{reason}{warning}")),
            Class::Read | Class::Unverified => one_at_a_time("several statements can only be sent as a change"),
            Class::Write | Class::Schema if rollback == Some(Rollback::Alone) => {
                one_at_a_time("one of them cannot run in a transaction")
            }
            // The rules would be checked against a schema that is about to change.
            Class::Schema if self.0.guard.has_rules() => one_at_a_time("this connection has scope or mask rules"),
            Class::Forbidden => (class, format!("in statement {}, {reason}", i + 1)),
            _ => {
                let mut reasons: Vec<_> = statements.iter().map(|statement| &*statement.reason).collect();
                reasons.dedup();
                (class, format!("it is {} statements: {}{warning}", statements.len(), reasons.join("; ")))
            }
        }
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
        let job = |work| Job { database: self.0.clone(), work };
        let looking = |work| Plan::new(Class::Read, "it reads the catalogue", job(work));
        let statements = match tool.name {
            LIST_TABLES => return Ok(looking(Work::List(text(&PATTERN)?.into()))),
            DESCRIBE_TABLE => return Ok(looking(Work::Describe(text(&TABLE)?.trim().into()))),
            _ => self.judge(tool, text(&SQL)?, arguments, freshness).await?,
        };
        let (class, reason) = self.sum_up(&statements);
        let texts = statements.iter().map(|statement| statement.on_record.as_ref().unwrap_or(&statement.text).as_str());
        let differs = statements.iter().any(|statement| statement.on_record.is_some());
        Ok(Plan {
            probes_masked: statements.iter().all(|statement| statement.probes_masked),
            on_record: Vec::from_iter(differs.then(|| (SQL.name, texts.collect::<Vec<_>>().join(";\n").into()))),
            is_traceable: class.changes()
                && self.is_traceable()
                && statements.iter().all(|statement| statement.rollback == Rollback::Whole),
            ..Plan::new(
                class,
                reason,
                job(Work::Run { statements, rows: arguments.count(&LIMIT).unwrap_or(DEFAULT_ROWS) }),
            )
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        let Database { pool, guard } = &*self.0;
        let mut checkup = pool.fresh().await?.checkup().await?;
        checkup.warnings.extend(guard.idle_rules(pool).await?);
        Ok(checkup)
    }

    async fn reach(&self) -> Result<Option<Reach>, Fault> {
        self.0.pool.fresh().await?.reach().await
    }

    async fn undo(&self, image: &[u8]) -> Result<Plan, Fault> {
        let job = Job { database: self.0.clone(), work: Work::Undo(Undo::new(image)?) };
        Ok(Plan { is_traceable: self.is_traceable(), ..Plan::new(Class::Write, "it puts rows back as they were", job) })
    }

    async fn fate(&self, transaction: &str) -> Result<Fate, Fault> {
        Ok(self.0.pool.with(transaction, |session, transaction| session.fate(transaction)).await?.0)
    }

    async fn set_password(&self, old: &SecretString, new: &SecretString) -> Result<(), Fault> {
        match self.0.pool.fresh().await?.set_password(old.expose_secret(), new.expose_secret()).await {
            Err(Fault::Outage(why)) => Err(Fault::Unknown(why)),
            answer => answer,
        }
    }

    async fn routine(&self, name: String) -> Result<Routine, Fault> {
        guard::routine(&self.0.pool, &name).await
    }
}

#[async_trait]
impl Action for Job {
    async fn preview(&self, budget: &Budget) -> Result<Preview, Fault> {
        match &self.work {
            Work::Run { statements, .. } => Ok(effect::preview(&self.database, statements, budget).await),
            Work::Undo(undo) => undo.preview(&self.database, budget).await,
            Work::List(_) | Work::Describe(_) => Ok(Preview::default()),
        }
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let Database { pool, guard } = &*self.database;
        match self.work {
            Work::List(pattern) => {
                permit.limit(discovery::list(pool, guard, &pattern, permit.table(None))).await.map(Output::Rows)
            }
            Work::Describe(table) => permit.limit(discovery::describe(pool, guard, &table)).await.map(Output::Document),
            Work::Undo(undo) => undo.run(&self.database, &permit).await,
            Work::Run { statements, .. } if permit.may_change() => {
                let output = effect::run(&self.database, &statements, &permit).await;
                if statements.iter().any(|statement| statement.class == Class::Schema) {
                    guard.forget();
                }
                output
            }
            Work::Run { statements, rows } => {
                let (statement, budget) = (&statements[0], &*permit);
                let read = async {
                    // Only what was shown to be harmless may be tried twice.
                    if statement.class != Class::Read {
                        return pool.fresh().await?.read(statement, budget.table(Some(rows)), budget).await;
                    }
                    let read = pool.with((statement, budget, rows), |session, (statement, budget, rows)| {
                        session.read(statement, budget.table(Some(*rows)), budget)
                    });
                    Ok(read.await?.0)
                };
                let mut table = budget.limit(read).await?;
                statement.conceal(&mut table);
                Ok(Output::Rows(table))
            }
        }
    }
}
