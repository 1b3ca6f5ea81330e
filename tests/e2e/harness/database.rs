//! A database for each test: a SQLite file, or one on a server that the tests share.

use super::remote::Remote;
use super::server::{MARIADB, MYSQL, POSTGRES, Recipe, Server};
use super::{missing, server};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use tempfile::TempDir;

pub const PASSWORD: &str = "q@7#w/=%z canary";
pub const ENCODED_PASSWORD: &str = "q%407%23w%2F%3D%25z%20canary";

/// In SQL that all six engines take.
const SHOP: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, status varchar(40) NOT NULL, edits integer DEFAULT 0 NOT NULL);
    INSERT INTO orders (id, status) VALUES (1001, 'pending');
    INSERT INTO orders (id, status) VALUES (1002, 'paid');
    INSERT INTO orders (id, status) VALUES (1003, 'paid');";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
    MySql,
    MariaDb,
    SqlServer,
    Oracle,
}

pub struct Database {
    pub engine: Engine,
    place: Place,
}

enum Place {
    File(TempDir),
    Server { port: u16, name: String },
    Remote(Box<Remote>),
}

impl Engine {
    /// Those that the tests start.
    pub const LOCAL: [Self; 4] = [Self::Sqlite, Self::Postgres, Self::MySql, Self::MariaDb];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MySql | Self::MariaDb)
    }

    pub fn recipe(self) -> &'static Recipe {
        match self {
            Self::Postgres => &POSTGRES,
            Self::MySql => &MYSQL,
            _ => &MARIADB,
        }
    }

    /// A new database on the shared server.
    pub fn empty(self) -> Option<Database> {
        static SERVERS: [OnceLock<Option<Server>>; 4] = [const { OnceLock::new() }; 4];
        static COUNT: AtomicU32 = AtomicU32::new(0);
        if self == Self::Sqlite {
            return Some(Database { engine: self, place: Place::File(TempDir::new().unwrap()) });
        }
        let server = SERVERS[self as usize].get_or_init(|| self.recipe().try_start(server::free_port(), ""));
        let Some(server) = server else { return missing(self.recipe().name) };
        Some(self.empty_on(server, &format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed))))
    }

    pub fn empty_on(self, server: &Server, name: &str) -> Database {
        let on = |name: &str| Database { engine: self, place: Place::Server { port: server.port, name: name.into() } };
        match self {
            Self::Postgres => on("postgres").run(&format!("CREATE DATABASE {name} TEMPLATE template0")),
            _ => on("mysql").run(&format!("CREATE DATABASE {name}")),
        }
        on(name)
    }

    /// The larger shop that `tests/cases` is written for.
    pub fn case_shop(self) -> Option<Database> {
        Some(self.empty()?.with(match self {
            Self::Sqlite => include_str!("../../cases/schema/sqlite.sql"),
            Self::Postgres => include_str!("../../cases/schema/postgres.sql"),
            _ => include_str!("../../cases/schema/mysql.sql"),
        }))
    }

    pub fn shop(self) -> Option<Database> {
        Some(self.empty()?.with(SHOP))
    }
}

impl Database {
    pub fn sqlite() -> Self {
        Engine::Sqlite.shop().unwrap()
    }

    pub fn postgres() -> Option<Self> {
        Engine::Postgres.shop()
    }

    /// The shop on each engine that the tests start.
    pub fn each() -> impl Iterator<Item = Self> {
        Engine::LOCAL.into_iter().filter_map(Engine::shop).inspect(|database| eprintln!("on {:?}", database.engine))
    }

    pub fn each_case_shop() -> impl Iterator<Item = Self> {
        Engine::LOCAL
            .into_iter()
            .filter_map(Engine::case_shop)
            .inspect(|database| eprintln!("on {:?}", database.engine))
    }

    /// The shop on those, and on those that the environment names.
    pub fn under_contract() -> impl Iterator<Item = Self> {
        let remote = [Engine::SqlServer, Engine::Oracle].into_iter().filter_map(|engine| {
            let url = std::env::var(format!("GATEROOK_TEST_{}_URL", engine.name().to_uppercase())).ok()?;
            Some(Self { engine, place: Place::Remote(Remote::new(url).into()) }.with(SHOP))
        });
        Self::each().chain(remote)
    }

    pub fn with(self, sql: &str) -> Self {
        self.run(sql);
        self
    }

    pub fn url(&self) -> String {
        match &self.place {
            Place::File(directory) => format!("sqlite:{}/shop.db", directory.path().display()),
            Place::Server { port, name } => {
                format!("{}://app:{ENCODED_PASSWORD}@127.0.0.1:{port}/{name}", self.engine.name())
            }
            Place::Remote(remote) => remote.url.clone(),
        }
    }

    pub fn url_without_password(&self) -> String {
        self.url().replace(&format!(":{ENCODED_PASSWORD}"), "")
    }

    /// Makes a login of its own, whose password a test may change, and returns its name and URL.
    pub fn new_login(&self, password: &str) -> (String, String) {
        let Place::Server { name, .. } = &self.place else { panic!("it has no logins") };
        self.run(&match self.engine {
            Engine::Postgres => format!("CREATE USER {name} PASSWORD '{password}'; GRANT ALL ON orders TO {name}"),
            _ => format!("CREATE USER {name} IDENTIFIED BY '{password}'; GRANT ALL ON {name}.* TO {name}"),
        });
        (name.clone(), self.url_without_password().replace("app@", &format!("{name}@")))
    }

    pub fn port(&self) -> u16 {
        let Place::Server { port, .. } = self.place else { panic!("it has no port") };
        port
    }

    /// The URL of a way to the server through another port.
    pub fn url_through(&self, port: u16) -> String {
        self.url().replace(&format!(":{}/", self.port()), &format!(":{port}/"))
    }

    /// Runs statements without Gaterook.
    pub fn run(&self, sql: &str) {
        match &self.place {
            Place::File(directory) => open(directory).execute_batch(sql).unwrap(),
            Place::Server { .. } => drop(self.text(sql)),
            Place::Remote(remote) => remote.run(sql),
        }
    }

    /// A query's rows as lines, read without Gaterook.
    pub fn text(&self, sql: &str) -> String {
        let mut client = match (&self.place, self.engine) {
            (Place::File(directory), _) => {
                let line = |row: &rusqlite::Row<'_>| {
                    let cell = |i| match row.get_ref(i).ok()? {
                        rusqlite::types::ValueRef::Integer(integer) => Some(integer.to_string()),
                        rusqlite::types::ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into()),
                        other => Some(format!("{other:?}")),
                    };
                    Ok((0..).map_while(cell).collect::<Vec<_>>().join("|") + "\n")
                };
                return open(directory)
                    .prepare(sql)
                    .unwrap()
                    .query_map([], line)
                    .unwrap()
                    .map(Result::unwrap)
                    .collect();
            }
            (Place::Remote(remote), _) => return remote.value(sql),
            (_, Engine::Postgres) => {
                let mut psql = Command::new("psql");
                psql.args(["-qXAt", "-v", "ON_ERROR_STOP=1", &self.url()]);
                psql
            }
            (Place::Server { port, name }, _) => {
                let mut mysql = Command::new(if self.engine == Engine::MySql { "mysql" } else { "mariadb" });
                mysql.args([
                    "--no-defaults",
                    "-NB",
                    "--delimiter=@@@@",
                    "--default-character-set=utf8mb4",
                    "-uapp",
                    "-h127.0.0.1",
                ]);
                mysql.args([&format!("-P{port}"), name]).env("MYSQL_PWD", PASSWORD);
                mysql
            }
        };
        let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        client.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn number(&self, sql: &str) -> i64 {
        self.text(sql).trim().parse().unwrap()
    }

    /// How many times [`super::SHIP`] has run.
    pub fn edits(&self) -> i64 {
        self.number("SELECT sum(edits) FROM orders")
    }

    /// How many of Gaterook's statements are running on the server.
    pub fn running(&self) -> i64 {
        self.number(match self.engine {
            Engine::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' \
                 AND application_name = 'gaterook' AND query LIKE '/* gaterook %'"
            }
            _ => "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND info LIKE '/* gaterook %'",
        })
    }

    /// Adds orders with ids in this range.
    pub fn add_orders(&self, ids: std::ops::Range<u32>, status: &str) {
        let rows: Vec<_> = ids.map(|id| format!("({id}, '{status}')")).collect();
        self.run(&format!("INSERT INTO orders (id, status) VALUES {}", rows.join(", ")));
    }

    pub fn sqlite_file(&self) -> rusqlite::Connection {
        let Place::File(directory) = &self.place else { panic!("it is not a file") };
        open(directory)
    }

    /// Every row of every table and sequence, in an order that depends only on the data.
    pub fn dump(&self) -> String {
        let tables = self.text(match self.engine {
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            Engine::Postgres => "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'S') AND relnamespace = 'public'::regnamespace",
            _ => "SELECT concat('`', table_name, '`') FROM information_schema.tables WHERE table_schema = database() AND table_type <> 'VIEW'",
        });
        self.dump_of(&tables.lines().collect::<Vec<_>>())
    }

    pub fn dump_of(&self, tables: &[&str]) -> String {
        let queries = tables.iter().map(|name| format!("SELECT '{name}', t.* FROM {name} t;"));
        let rows: String = match self.engine {
            Engine::Sqlite => queries.map(|query| self.text(&query)).collect(),
            _ => self.text(&queries.collect::<String>()),
        };
        let mut lines: Vec<_> = tables.iter().copied().chain(rows.lines()).collect();
        lines.sort();
        lines.join("\n")
    }
}

fn open(directory: &TempDir) -> rusqlite::Connection {
    rusqlite::Connection::open(directory.path().join("shop.db")).unwrap()
}
