//! A database for each test: a SQLite file, or one on the PostgreSQL server that the tests share.

use super::{eventually, missing};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use tempfile::TempDir;

pub const PASSWORD: &str = "q@7#w/=%z canary";
const ENCODED_PASSWORD: &str = "q%407%23w%2F%3D%25z%20canary";

const SHOP: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, status text NOT NULL, edits integer NOT NULL DEFAULT 0);
    INSERT INTO orders (id, status) VALUES (1001, 'pending'), (1002, 'paid'), (1003, 'paid');";

pub enum Database {
    Postgres { port: u16, name: String },
    Sqlite(TempDir),
}

impl Database {
    pub fn sqlite() -> Self {
        Self::empty_sqlite().with(SHOP)
    }

    pub fn postgres() -> Option<Self> {
        Some(Self::empty_postgres()?.with(SHOP))
    }

    /// The shop on each engine that can be had.
    pub fn each() -> impl Iterator<Item = Self> {
        [Some(Self::sqlite()), Self::postgres()].into_iter().flatten()
    }

    pub fn empty_sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    pub fn empty_postgres() -> Option<Self> {
        static SERVER: OnceLock<Option<(u16, Child)>> = OnceLock::new();
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let Some((port, _)) = *SERVER.get_or_init(start_postgres) else { return missing("PostgreSQL") };
        let name = format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self::Postgres { port, name: "postgres".into() }.run(&format!("CREATE DATABASE {name} TEMPLATE template0"));
        Some(Self::Postgres { port, name })
    }

    pub fn with(self, sql: &str) -> Self {
        self.run(sql);
        self
    }

    pub fn engine(&self) -> &'static str {
        match self {
            Self::Postgres { .. } => "postgres",
            Self::Sqlite(_) => "sqlite",
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres { port, name } => format!("postgres://app:{ENCODED_PASSWORD}@127.0.0.1:{port}/{name}"),
            Self::Sqlite(directory) => format!("sqlite:{}/shop.db", directory.path().display()),
        }
    }

    /// Runs statements without Gaterook.
    pub fn run(&self, sql: &str) {
        match self {
            Self::Postgres { .. } => drop(self.psql(sql)),
            Self::Sqlite(directory) => open(directory).execute_batch(sql).unwrap(),
        }
    }

    /// One integer, read without Gaterook.
    pub fn number(&self, sql: &str) -> i64 {
        match self {
            Self::Postgres { .. } => self.psql(sql).trim().parse().unwrap(),
            Self::Sqlite(directory) => open(directory).query_row(sql, [], |row| row.get(0)).unwrap(),
        }
    }

    /// How many times [`super::SHIP`] has run.
    pub fn edits(&self) -> i64 {
        self.number("SELECT sum(edits) FROM orders")
    }

    /// How many of Gaterook's statements are running on the server.
    pub fn running(&self) -> i64 {
        self.number(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' \
             AND application_name = 'gaterook' AND query LIKE '/* gaterook %'",
        )
    }

    fn psql(&self, sql: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-qXAt", "-v", "ON_ERROR_STOP=1", &self.url()]);
        let mut psql = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        psql.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
        let output = psql.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn open(directory: &TempDir) -> rusqlite::Connection {
    rusqlite::Connection::open(directory.path().join("shop.db")).unwrap()
}

/// The shell stops the server and clears up when its stdin closes, which is when the tests end, however they do.
fn start_postgres() -> Option<(u16, Child)> {
    const NOBODY: u32 = 65534;
    const SCRIPT: &str = r#"
        directory=$(mktemp -d) && cd "$directory" && printf '%s\n' "$1" >password || exit
        trap 'cd / && rm -rf "$directory"' EXIT
        initdb -D data -U app -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync >/dev/null || exit
        postgres -D data -h 127.0.0.1 -p "$2" -k '' -c fsync=off -c timezone=UTC -c max_connections=300 >log 2>&1 &
        exec 2>/dev/null
        read -r _
        kill -INT $!
        wait"#;
    Command::new("initdb").arg("--version").output().ok()?;
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT, "sh", PASSWORD, &port.to_string()]).current_dir("/").env_remove("TMPDIR");
    if rustix::process::geteuid().is_root() {
        shell.uid(NOBODY).gid(NOBODY);
    }
    let mut shell = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    eventually("PostgreSQL started", || {
        assert!(shell.try_wait().unwrap().is_none(), "PostgreSQL could not be set up");
        Command::new("pg_isready").args(["-q", "-h", "127.0.0.1", "-p", &port.to_string()]).status().unwrap().success()
    });
    Some((port, shell))
}
