//! Oracle. The driver blocks, dials for itself and cannot interrupt a call, so a call's own timeout bounds it.

mod values;

use super::blocking::Blocking;
use super::dictionary::{self, Dictionary, Rows};
use super::relay::outage;
use super::{Engine, LOCK_WAIT, Login, Question, Session, withheld};
use crate::statement::{Dialect, Statement};
use async_trait::async_trait;
use gaterook_api::Checkup;
use gaterook_config::Invalid;
use gaterook_core::{Budget, Fault, Step, Table};
use gaterook_net::{Target, TlsMode};
use oracledb::{Config, Connection, Error, ErrorKind, ToDbValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// For Gaterook's own statements.
const OWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Oracle {
    login: Arc<Login>,
    descriptor: String,
}

struct Sid {
    server: Arc<Oracle>,
    connection: Blocking<Connection>,
    /// As `ALTER SYSTEM` names a session.
    name: String,
    is_spent: bool,
}

impl Oracle {
    pub fn new(login: Login) -> Result<Arc<Self>, Invalid> {
        let login = login.taking(&["sid"])?;
        // TLS has a port of its own, so it cannot be tried and then left off.
        let protocol = match login.tls.mode {
            _ if login.client_cert.is_some() => {
                return Err(Invalid::new("client certificates are not supported for Oracle"));
            }
            TlsMode::Disable | TlsMode::Prefer => "tcp",
            TlsMode::VerifyFull => "tcps",
            TlsMode::Require | TlsMode::VerifyCa => {
                return Err(Invalid::new("for Oracle, sslmode is disable or verify-full"));
            }
        };
        let (key, service) = match (login.option("sid"), &login.server.database) {
            (Some(sid), None) => ("SID", sid),
            (None, Some(service)) => ("SERVICE_NAME", service.as_str()),
            _ => return Err(Invalid::new("name a service, as in oracle://app@db/FREEPDB1, or else give ?sid=")),
        };
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-$#:".contains(c));
        let descriptor = match &login.target {
            Target::Tcp { host, port } if is_plain(host) && is_plain(service) => {
                format!(
                    "(DESCRIPTION=(ADDRESS=(PROTOCOL={protocol})(HOST={host})(PORT={port}))(CONNECT_DATA=({key}={service})))"
                )
            }
            _ => return Err(Invalid::new("the host and the service can hold only letters, digits and . _ - $ #")),
        };
        Ok(Arc::new(Self { login, descriptor }))
    }

    async fn log_in(self: &Arc<Self>) -> Result<Blocking<Connection>, Fault> {
        let open = |password| {
            let server = self.clone();
            Blocking::open(move || server.connect(&password))
        };
        self.login.attempt(open).await
    }

    fn connect(&self, password: &SecretString) -> Result<Connection, Fault> {
        let config = Config::default().set_connect_string(&self.descriptor).map_err(|error| fault(&error, false))?;
        let mut config = config
            .set_credentials(&self.login.user, password.expose_secret())
            .set_transport_connect_timeout(Some(self.login.connect_timeout));
        // The driver takes a CA only from a wallet's file.
        let wallet = self.login.ca.as_ref().map(|_| tempfile::tempdir()).transpose().map_err(outage)?;
        if let Some((wallet, ca)) = wallet.as_ref().zip(self.login.ca.as_ref()) {
            std::fs::write(wallet.path().join("ewallet.pem"), ca).map_err(outage)?;
            config = config.set_wallet_location(wallet.path().to_string_lossy());
        }
        let connection =
            oracledb::connect(config).and_then(|connection| connection.set_module("gaterook").map(|()| connection));
        connection.map_err(|error| fault(&error, false))
    }
}

#[async_trait]
impl Engine for Arc<Oracle> {
    fn dialect(&self) -> Dialect {
        Dialect::Oracle
    }

    async fn open(&self) -> Result<Box<dyn Session>, Fault> {
        let connection = self.log_in().await?;
        let mut session = Sid { server: self.clone(), connection, name: String::new(), is_spent: false };
        session.name =
            session.own(|connection| Ok(format!("{}, {}", connection.session_id()?, connection.serial_num()?))).await?;
        Ok(Box::new(session))
    }
}

impl Sid {
    async fn with<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let timed = move |connection: &mut Connection| {
            connection
                .set_call_timeout(Some(timeout.max(Duration::from_millis(1))))
                .map_err(|error| fault(&error, false))?;
            work(connection)
        };
        let done = self.connection.with(timed).await;
        self.is_spent |= done.is_err();
        done
    }

    async fn own<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        self.with(OWN_TIMEOUT, |connection| work(connection).map_err(|error| fault(&error, false))).await
    }
}

#[async_trait]
impl Dictionary for Sid {
    const DIALECT: Dialect = Dialect::Oracle;
    const QUERIES: &str = include_str!("dictionary.sql");

    async fn rows(&mut self, query: String) -> Result<Rows, Fault> {
        let texts = |row: Result<_, Error>| {
            Ok(values::of(row.map_err(|error| fault(&error, false))?)?
                .into_iter()
                .map(values::Owned::into_text)
                .collect())
        };
        self.with(OWN_TIMEOUT, move |connection| {
            connection.query(&query, &[]).map_err(|error| fault(&error, false))?.map(texts).collect()
        })
        .await
    }
}

#[async_trait]
impl Session for Sid {
    fn is_clean(&self) -> bool {
        self.connection.is_ready() && !self.is_spent
    }

    /// This needs the ALTER SYSTEM privilege. Without it, the call ends at its timeout.
    async fn recover(&mut self) -> bool {
        let cancel = format!("ALTER SYSTEM CANCEL SQL '{}'", self.name);
        let cancel =
            move |other: &mut Connection| other.execute(&cancel, &[]).map(drop).map_err(|error| fault(&error, false));
        let server = self.server.clone();
        if !self.connection.is_ready()
            && let Err(cause) = async move { server.log_in().await?.with(cancel).await }.await
        {
            tracing::warn!(
                "cannot cancel a query at {}, which runs until its timeout: {cause}",
                self.server.login.target
            );
        }
        false
    }

    async fn checkup(&mut self) -> Result<Checkup, Fault> {
        let version = self.own(|connection| connection.ping().and_then(|()| connection.version())).await?;
        Ok(Checkup { server: format!("Oracle {version}"), warnings: Vec::new() })
    }

    async fn ask(&mut self, question: &Question<'_>) -> Result<Vec<Value>, Fault> {
        dictionary::answer(self, question).await
    }

    async fn read(&mut self, statement: &Statement, table: Table, budget: &Budget) -> Result<Table, Fault> {
        self.is_spent |= !statement.leaves_no_state();
        let (statement, time, budget) = (statement.clone(), budget.remaining(), budget.clone());
        let read = move |connection: &Connection| {
            let failed = |error| fault(&error, false);
            connection.execute("SET TRANSACTION READ ONLY", &[]).map_err(failed)?;
            let step = run(connection, &statement, table, &budget, Allowed::Queries)?;
            connection.rollback().map_err(failed)?;
            step.returned.ok_or_else(|| Fault::Invalid("it returned no rows".into()))
        };
        self.with(time, read).await
    }

    async fn begin(&mut self, _: &Statement, _: &Budget) -> Result<(), Fault> {
        self.is_spent = true;
        let wait = format!("ALTER SESSION SET ddl_lock_timeout = {}", LOCK_WAIT.as_secs());
        self.own(move |connection| connection.execute(&wait, &[]).map(drop)).await
    }

    async fn change(&mut self, statement: &Statement, budget: &Budget) -> Result<Vec<Step>, Fault> {
        let (statement, budget) = (statement.clone(), budget.clone());
        self.with(budget.remaining(), move |connection| {
            Ok(vec![run(connection, &statement, budget.table(None), &budget, Allowed::Anything)?])
        })
        .await
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        // The timeout here is the driver's, so the server may have committed all the same.
        let late =
            |fault| if fault == Fault::Deadline { Fault::Outage("no answer came in time".into()) } else { fault };
        self.own(Connection::commit).await.map_err(late)
    }
}

/// DDL would commit, and so end a read-only transaction.
#[derive(PartialEq)]
enum Allowed {
    Queries,
    Anything,
}

fn run(
    connection: &Connection,
    statement: &Statement,
    mut table: Table,
    budget: &Budget,
    allowed: Allowed,
) -> Result<Step, Fault> {
    let failed = |error| fault(&error, statement.discreet);
    // A comment with the call's id would make each statement a new one to parse.
    connection.set_action(&budget.id.to_string()).map_err(failed)?;
    let at_once = table.rows_to_fetch().min(200) as u32;
    let builder = connection.statement(statement.text.trim()).map_err(failed)?;
    let mut prepared = builder
        .exclude_from_cache()
        .fetch_lobs()
        .prefetch_rows(at_once)
        .fetch_array_size(at_once)
        .build()
        .map_err(failed)?;
    let bound: Vec<_> = statement.values.iter().map(|value| value as &dyn ToDbValue).collect();
    if !prepared.is_query() && allowed == Allowed::Queries {
        return Err(Fault::Invalid("it is not a query".into()));
    } else if !prepared.is_query() {
        let done = prepared.execute(&bound).map_err(failed)?;
        return Ok(Step { rows_changed: prepared.is_dml().then(|| done.rows_affected()), returned: None });
    }
    let rows = prepared.query(&bound).map_err(failed)?;
    rows.columns().iter().for_each(|column| table.add_column(column.name(), column.data_type().to_lowercase()));
    for row in rows {
        let row = budget.check().and(row.map_err(failed))?;
        if !table.start_row() {
            break;
        }
        values::of(row)?.iter().for_each(|value| table.push(value.cell()));
    }
    Ok(Step { rows_changed: None, returned: Some(table) })
}

fn fault(error: &Error, discreet: bool) -> Fault {
    /// Killed, idle too long, or the instance is going down.
    const SESSION_ENDED: [usize; 7] = [28, 1012, 1089, 1092, 2396, 3113, 3135];
    match error.kind() {
        ErrorKind::CallTimeoutExceeded => Fault::Deadline,
        ErrorKind::DbError(refusal) if SESSION_ENDED.contains(&refusal.code()) => Fault::Outage(refusal.to_string()),
        // The nine hundreds are of syntax and names.
        ErrorKind::DbError(refusal) if discreet && !(900..1000).contains(&refusal.code()) => {
            withheld(&format!("ORA-{:05}", refusal.code()))
        }
        ErrorKind::DbError(refusal) => Fault::Rejected(refusal.to_string()),
        ErrorKind::MissingBindValue(_) | ErrorKind::WrongNumPositionalBinds(..) => {
            Fault::Invalid("parameters are not supported; write the value into the statement".into())
        }
        ErrorKind::UnsupportedDbType(_)
        | ErrorKind::ColumnTruncated(..)
        | ErrorKind::InvalidEncodedString
        | ErrorKind::ParseError(..) => Fault::Rejected(error.to_string()),
        _ => Fault::Outage(error.to_string()),
    }
}
