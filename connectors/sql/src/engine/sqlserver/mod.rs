//! SQL Server. It has no read-only transaction, so a read is only classified and rolled back. Closing a connection
//! ends its batch, and one that has done anything but a proven read is never used again.

mod values;

use super::dictionary::{self, Dictionary, Rows};
use super::relay::outage;
use super::{DRAIN_BYTES, Engine, LOCK_WAIT, Login, Question, Session, row_too_large, withheld};
use crate::statement::{Dialect, Rollback, Statement};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use gaterook_api::{Checkup, Class, Reach};
use gaterook_config::Invalid;
use gaterook_core::{Budget, Cell, Fault, Step, Table};
use gaterook_net::{Meter, Metered};
use gaterook_net::{Stream, Target, TlsMode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::sync::Arc;
use tiberius::error::Error;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, QueryItem, ToSql};
use tokio::io::{Join, WriteHalf};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use values::{type_name, with_cell};

/// The name of the column in which a change's count comes back.
const COUNT: &str = "gaterook rows changed";

pub struct SqlServer(Arc<Login>);

struct Spid {
    client: Client<Compat<Join<Metered, WriteHalf<Stream>>>>,
    meter: Meter,
    is_clean: bool,
}

impl SqlServer {
    /// TLS starts inside the login exchange, so here it is the driver's.
    pub fn new(login: Login) -> Result<Self, Invalid> {
        if login.client_cert.is_some() {
            return Err(Invalid::new("client certificates are not supported for SQL Server"));
        } else if login.tls.mode == TlsMode::VerifyCa {
            return Err(Invalid::new("for SQL Server use verify-full, with hostnameincertificate if the name differs"));
        }
        login.taking(&["application_name", "applicationintent", "hostnameincertificate"]).map(Self)
    }

    async fn connect(&self, target: &Target, password: &str) -> Result<Spid, Error> {
        let (login, mut config) = (&self.0, Config::new());
        if let Target::Tcp { host, port } = target {
            config.host(host);
            config.port(*port);
        }
        login.server.database.iter().for_each(|database| config.database(database));
        login.option("hostnameincertificate").into_iter().for_each(|name| config.hostname_in_certificate(name));
        config.application_name(login.option("application_name").unwrap_or("gaterook"));
        config
            .readonly(login.option("applicationintent").is_some_and(|intent| intent.eq_ignore_ascii_case("readonly")));
        config.authentication(AuthMethod::sql_server(&login.user, password));
        config.command_timeout(None);
        config.encryption(if login.tls.mode == TlsMode::Disable {
            EncryptionLevel::NotSupported
        } else {
            EncryptionLevel::Required
        });
        match login.tls.mode {
            TlsMode::VerifyFull => login.ca.iter().for_each(|ca| config.trust_cert_ca_bundle(ca.as_bytes())),
            _ => config.trust_cert(),
        }
        let (stream, meter) = Meter::on(login.dial(target).await?, super::MAX_ROW_BYTES);
        let client = Client::connect(config, stream.compat()).await?;
        Ok(Spid { client, meter, is_clean: true })
    }
}

#[async_trait]
impl Engine for SqlServer {
    fn dialect(&self) -> Dialect {
        Dialect::SqlServer
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        let open = |password: SecretString| async move {
            let opened = match self.connect(&self.0.target, password.expose_secret()).await {
                // Azure sends a client on to another host. Only a server that has proved its name is believed.
                Err(Error::Routing { host, port }) if self.0.tls.mode == TlsMode::VerifyFull => {
                    self.connect(&Target::Tcp { host, port }, password.expose_secret()).await
                }
                Err(Error::Routing { .. }) => {
                    return Err(Fault::Outage(
                        "it sends clients on to another host, which takes sslmode=verify-full".into(),
                    ));
                }
                opened => opened,
            };
            opened.map_err(|error| fault(error, false))
        };
        Ok(Box::new(self.0.attempt(open).await?))
    }
}

impl Spid {
    /// Runs a batch, and gives each part of its answer to `each`, with its size, until that says to stop.
    async fn run(
        &mut self,
        batch: String,
        statement: Option<&Statement>,
        mut each: impl FnMut(QueryItem, usize) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let (was_clean, meter) = (std::mem::replace(&mut self.is_clean, false), &self.meter);
        let discreet = statement.is_some_and(|statement| statement.discreet);
        let failed = |error| if meter.is_over() { row_too_large() } else { fault(error, discreet) };
        let values: Vec<_> =
            statement.iter().flat_map(|statement| &statement.values).map(|value| value as &dyn ToSql).collect();
        let answer = if values.is_empty() {
            self.client.simple_query(batch).await
        } else {
            self.client.query(batch, &values).await
        };
        let mut answer = answer.map_err(failed)?;
        while let Some(part) = answer.try_next().await.map_err(failed)? {
            if !each(part, meter.take())? {
                return Ok(());
            }
        }
        meter.take();
        self.is_clean = was_clean;
        Ok(())
    }
}

#[async_trait]
impl Dictionary for Spid {
    const DIALECT: Dialect = Dialect::SqlServer;
    const QUERIES: &str = include_str!("dictionary.sql");

    async fn rows(&mut self, query: String) -> Result<Rows, Fault> {
        let text = |cell: Cell<'_>| match cell {
            Cell::Integer(integer) => Some(integer.to_string()),
            Cell::Text(text) => Some(text.into()),
            _ => None,
        };
        let mut rows = Rows::new();
        let each = |part, _| {
            if let QueryItem::Row(row) = part {
                rows.push(
                    row.cells()
                        .map(|(column, value)| with_cell(column.column_type(), value, text))
                        .collect::<Result<_, _>>()?,
                );
            }
            Ok(true)
        };
        self.run(query, None, each).await.map(|()| rows)
    }
}

#[async_trait]
impl Session for Spid {
    fn is_clean(&self) -> bool {
        self.is_clean
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        let query = "SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(40)), IS_SRVROLEMEMBER('sysadmin')";
        let facts = self.rows(query.into()).await?.concat();
        let fact = |i: usize| facts.get(i).and_then(Option::as_deref).unwrap_or_default();
        let warning = "the login is a sysadmin, and SQL Server has no read-only mode; use a login that can only read where that will do";
        Ok(Checkup {
            server: format!("SQL Server {}", fact(0)),
            warnings: Vec::from_iter((fact(1) == "1").then(|| warning.into())),
        })
    }

    async fn reach(&mut self) -> Result<Option<Reach>, Fault> {
        let query = "SELECT IS_SRVROLEMEMBER('sysadmin'), CONCAT(@@SERVERNAME, ' ', DB_NAME()), \
            (SELECT COUNT(*) FROM sys.tables CROSS JOIN (VALUES ('INSERT'), ('UPDATE'), ('DELETE')) AS verbs (verb) \
             WHERE HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)) + '.' + QUOTENAME(name), 'OBJECT', verb) = 1)";
        let facts = self.rows(query.into()).await?.concat();
        let fact = |i: usize| facts.get(i).and_then(Option::as_deref).unwrap_or_default();
        let identities = [format!("sqlserver {}", fact(1))].into();
        Ok(Some(Reach { is_superuser: fact(0) == "1", can_write: fact(2) != "0", identities, ..Reach::default() }))
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        dictionary::answer(self, question).await
    }

    async fn read(&mut self, statement: &Statement, mut table: Table, budget: &Budget) -> Result<Table, Fault> {
        // All on the statement's first line, so that the line numbers in errors hold.
        let (id, text) = (budget.id, &statement.text);
        // ROWCOUNT would also cut short the statements inside a user's function.
        let rows = if statement.leaves_no_state() { table.rows_to_fetch() } else { 0 };
        let batch =
            format!("/* gaterook {id} */ BEGIN TRANSACTION; SET ROWCOUNT {rows}; {text}\n; SET ROWCOUNT 0; ROLLBACK");
        self.is_clean &= statement.leaves_no_state();
        let mut unwanted = 0;
        let each = |part: QueryItem, bytes| {
            if part.as_metadata().is_some_and(|result| result.result_index() > 0) {
                return Err(Fault::Invalid("it is more than one query; send one at a time".into()));
            } else if !keep(&mut table, &part)? {
                unwanted += bytes;
            }
            Ok(unwanted <= DRAIN_BYTES)
        };
        self.run(batch, Some(statement), each).await.map(|()| table)
    }

    async fn begin(&mut self, first: &Statement, _: &Budget) -> Result<(), Fault> {
        self.is_clean = false;
        let begin = if first.rollback == Rollback::Alone { "" } else { "BEGIN TRANSACTION" };
        self.rows(format!("SET XACT_ABORT ON; SET LOCK_TIMEOUT {}; {begin}", LOCK_WAIT.as_millis())).await.map(drop)
    }

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
        // A definition must be all that its batch holds.
        let count = if statement.class == Class::Write {
            format!("\n; SELECT ROWCOUNT_BIG() AS [{COUNT}]")
        } else {
            String::new()
        };
        let (mut tables, mut rows_changed) = (Vec::<Table>::new(), None);
        let each = |part: QueryItem, _| {
            let columns = part
                .as_row()
                .map_or_else(|| part.as_metadata().map_or(&[][..], |result| result.columns()), |row| row.columns());
            if columns.first().is_some_and(|column| column.name() == COUNT) {
                rows_changed = part.as_row().and_then(|row| row.try_get::<i64, _>(0).ok()?).map(i64::unsigned_abs);
                return Ok(true);
            }
            tables.extend(part.as_metadata().map(|_| budget.table(None)));
            tables.last_mut().map(|table| keep(table, &part)).transpose().map(|_| true)
        };
        self.run(format!("/* gaterook {} */ {}{count}", budget.id, statement.text), Some(statement), each).await?;
        let last = Step { rows_changed, returned: tables.pop() };
        Ok(tables.into_iter().map(|table| Step { rows_changed: None, returned: Some(table) }).chain([last]).collect())
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        // A procedure can end the transaction that it was called in, or leave another open.
        let commit = "IF @@TRANCOUNT = 1 BEGIN COMMIT; SELECT 1 END";
        match self.rows(commit.into()).await?.is_empty() {
            true => Err(Fault::Outage("its transaction was not as it had been left".into())),
            false => Ok(()),
        }
    }
}

/// Adds a part to the table. False if it is a row for which there is no room.
fn keep(table: &mut Table, part: &QueryItem) -> Result<bool, Fault> {
    match part {
        QueryItem::Metadata(result) => {
            result.columns().iter().for_each(|column| table.add_column(column.name(), type_name(column.column_type())))
        }
        QueryItem::Row(_) if !table.start_row() => return Ok(false),
        QueryItem::Row(row) => row
            .cells()
            .try_for_each(|(column, value)| with_cell(column.column_type(), value, |cell| table.push(cell)))?,
    }
    Ok(true)
}

fn fault(error: Error, discreet: bool) -> Fault {
    /// Syntax, unknown names, NULLs, constraints and locks: their messages hold no data.
    const NAME_ONLY: [u32; 10] = [102, 156, 207, 208, 209, 515, 547, 1205, 1222, 4104];
    /// From this class on, the server ends the connection.
    const FATAL: u8 = 20;
    match error {
        Error::Server(error) if error.class() >= FATAL => Fault::Outage(error.message().into()),
        Error::Server(error) if discreet && !NAME_ONLY.contains(&error.code()) => {
            withheld(&format!("error {}", error.code()))
        }
        Error::Server(error) => {
            Fault::Rejected(format!("{} (error {}, line {})", error.message(), error.code(), error.line()))
        }
        Error::Utf8 | Error::Utf16 | Error::Encoding(_) | Error::Conversion(_) => {
            Fault::Rejected("a value is not valid text; cast it to varbinary".into())
        }
        other => outage(std::io::Error::other(other)),
    }
}
