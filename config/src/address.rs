//! Connection URLs. No error here repeats any part of the text, since any part may be a misplaced password.

use crate::{Invalid, serde_as_text, spellings, words};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use url::Url;

const ENCODE_HINT: &str = "if the password holds @ : / ? # or %, percent-encode it (@ is %40), \
                           or leave it out and give it when asked or as the `password` key";
pub(crate) const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const FILE_PATH: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b' ');

/// Where a connection leads. Its text form never holds the password.
#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    Server(Server),
    Sqlite(PathBuf),
    /// Log files. A `*` stands for any part of one name.
    Files(PathBuf),
    /// Gaterook's own set-up.
    Setup,
    /// The connection has a `command` in its place.
    Command,
}

words! {
    /// MariaDB counts as MySQL, and Valkey as Redis.
    Product {
        Postgres = "postgres",
        MySql = "mysql",
        SqlServer = "sqlserver",
        Oracle = "oracle",
        Mongo = "mongodb",
        MongoSrv = "mongodb+srv",
        Redis = "redis",
        Ssh = "ssh",
        Http = "http",
        Https = "https",
    }
}

impl Product {
    pub fn is_sql(self) -> bool {
        matches!(self, Self::Postgres | Self::MySql | Self::SqlServer | Self::Oracle)
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn is_database(self) -> bool {
        !self.is_http() && self != Self::Ssh
    }
}

/// A host and its port.
type Peer = (String, Option<u16>);

/// The decoded parts of a server's URL.
#[derive(Debug, Clone)]
pub struct Server {
    pub product: Product,
    pub user: Option<String>,
    /// A name, an IP address, or a path: MySQL's socket, or the directory of PostgreSQL's.
    pub host: String,
    pub port: Option<u16>,
    /// Other members of its replica set or cluster, or other sentinels.
    pub peers: Vec<Peer>,
    /// For HTTP, the path that every request is under.
    pub database: Option<String>,
    /// What follows the `?`. The connector knows which keys it takes.
    pub options: BTreeMap<String, String>,
    pub(crate) password: Option<SecretString>,
}

impl Address {
    /// Whether the target is a file or on this machine.
    pub fn is_local(&self) -> bool {
        self.server().is_none_or(Server::is_local)
    }

    pub(crate) fn command() -> Self {
        Self::Command
    }

    pub fn is_command(&self) -> bool {
        *self == Self::Command
    }

    pub fn server(&self) -> Option<&Server> {
        match self {
            Self::Server(server) => Some(server),
            Self::Sqlite(_) | Self::Files(_) | Self::Setup | Self::Command => None,
        }
    }

    pub(crate) fn server_mut(&mut self) -> Option<&mut Server> {
        match self {
            Self::Server(server) => Some(server),
            Self::Sqlite(_) | Self::Files(_) | Self::Setup | Self::Command => None,
        }
    }

    pub fn is_database(&self) -> bool {
        matches!(self, Self::Sqlite(_)) || self.product().is_some_and(Product::is_database)
    }

    pub fn product(&self) -> Option<Product> {
        self.server().map(|server| server.product)
    }

    pub fn scheme(&self) -> &'static str {
        match self {
            Self::Server(server) => server.product.as_str(),
            Self::Sqlite(_) => "sqlite",
            Self::Files(_) => "file",
            Self::Setup | Self::Command => "gaterook",
        }
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.len() > 4096 {
            return Err(Invalid::new("a URL can be at most 4096 bytes"));
        }
        if text.contains(char::is_control) {
            return Err(Invalid::new("the URL holds a line break or another control character"));
        }
        let text = spellings::as_url(text)?;
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        // SQLAlchemy adds its driver, as in postgresql+psycopg.
        let product = match scheme.split('+').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Product::Postgres,
            "mysql" | "mariadb" | "mysql2" => Product::MySql,
            "sqlserver" | "mssql" => Product::SqlServer,
            "oracle" => Product::Oracle,
            "mongodb" if scheme.eq_ignore_ascii_case("mongodb+srv") => Product::MongoSrv,
            "mongodb" => Product::Mongo,
            "ssh" => Product::Ssh,
            "http" => Product::Http,
            "https" => Product::Https,
            "redis" | "valkey" => Product::Redis,
            "rediss" | "valkeys" => {
                return format!("redis:{rest}{}tls=true", if rest.contains('?') { '&' } else { '?' }).parse();
            }
            "gaterook" if rest.trim_start_matches('/') == "setup" => return Ok(Self::Setup),
            "sqlite" | "sqlite3" => return sqlite_path(rest).map(Self::Sqlite),
            "file" => return log_path(rest).map(Self::Files),
            _ => {
                return Err(Invalid::new(
                    "the URL must start with postgres://, mysql://, sqlserver://, oracle://, mongodb://, redis://, ssh://, https://, file:// or sqlite:, \
                     as in postgres://app@localhost/shop",
                ));
            }
        };
        Server::parse(product, &format!("{product}:{rest}")).map(Self::Server)
    }
}

fn sqlite_path(rest: &str) -> Result<PathBuf, Invalid> {
    if rest.contains('?') {
        return Err(Invalid::new("a sqlite: URL takes no options; write a ? in the file's name as %3F"));
    }
    match decode(rest.strip_prefix("//").unwrap_or(rest))?.as_str() {
        "" | ":memory:" | "/:memory:" => Err(Invalid::new("a sqlite: URL must name a file, as in sqlite:shop.db")),
        path => Ok(PathBuf::from(path).components().collect()),
    }
}

fn log_path(rest: &str) -> Result<PathBuf, Invalid> {
    match rest.strip_prefix("//").unwrap_or(rest) {
        path if path.is_empty() || rest.starts_with("//") && !path.starts_with('/') || path.contains('?') => {
            Err(Invalid::new(
                "a file: URL has three slashes and no options, as in file:///var/log/app/*.log; for another host add `via`",
            ))
        }
        path => Ok(PathBuf::from(decode(path)?).components().collect()),
    }
}

impl Server {
    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn port_or_default(&self) -> u16 {
        self.port.unwrap_or(self.usual_port())
    }

    /// Its own host and port, and then its peers'.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, u16)> {
        let peers = self.peers.iter().map(|(host, port)| (host.as_str(), port.unwrap_or(self.usual_port())));
        std::iter::once((self.host.as_str(), self.port_or_default())).chain(peers)
    }

    fn usual_port(&self) -> u16 {
        match self.product {
            Product::Postgres => 5432,
            Product::MySql => 3306,
            Product::SqlServer => 1433,
            Product::Oracle => 1521,
            Product::Mongo | Product::MongoSrv => 27017,
            Product::Redis if self.options.contains_key("sentinel") => 26379,
            Product::Redis => 6379,
            Product::Ssh => 22,
            Product::Http => 80,
            Product::Https => 443,
        }
    }

    pub fn is_local(&self) -> bool {
        let is_loopback = |host: &str| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        self.hosts().all(|(host, _)| host == "localhost" || host.starts_with('/') || is_loopback(host))
    }

    fn parse(product: Product, text: &str) -> Result<Self, Invalid> {
        // An unescaped / ? or # in a password ends the authority early, and part of the password would pass for
        // a host, a database or an option. For HTTP, so does a backslash.
        let ends_authority = |c| "/?#".contains(c) || c == '\\' && product.is_http();
        let after_authority = text.split_once("//").and_then(|(_, rest)| rest.find(ends_authority).map(|i| &rest[i..]));
        if after_authority.is_some_and(|tail| tail.contains(['@', '#'])) {
            return Err(Invalid(format!("the URL is ambiguous, as @ or # follows its host: {ENCODE_HINT}")));
        }
        let (text, peers) =
            if product.is_sql() || !product.is_database() { (text.into(), Vec::new()) } else { split_peers(text)? };
        // libpq lets a user stand before no host, and the parser does not.
        let (text, has_no_host) = match text.split_once("@/") {
            Some((user, rest)) => (format!("{user}@none/{rest}"), true),
            None => (text.to_owned(), false),
        };
        let url =
            Url::parse(&text).map_err(|cause| Invalid(format!("the URL is not valid ({cause}): {ENCODE_HINT}")))?;
        if url.cannot_be_a_base() || !url.has_authority() {
            return Err(Invalid::new("the URL needs :// after its scheme, as in postgres://app@localhost/shop"));
        }
        let mut options = BTreeMap::new();
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| Invalid::new("a URL option has no = and value"))?;
            if options.insert(decode(key)?.to_ascii_lowercase(), decode(value)?).is_some() {
                return Err(Invalid::new("the URL gives one option twice"));
            }
        }
        let mut options = spellings::in_our_words(product, options)?;
        let has_socket = options.get("host").is_some_and(|host| host.starts_with('/'));
        // libpq also takes each part as an option.
        let mut part = |key: &str, in_place: &str| match (decode(in_place)?, options.remove(key)) {
            (text, None) => Ok(Some(text).filter(|text| !text.is_empty())),
            (text, option) if text.is_empty() => Ok(option),
            _ => Err(Invalid(format!("the URL gives its {key} twice"))),
        };
        let user = part("user", url.username())?;
        let password = part("password", url.password().unwrap_or_default())?.map(SecretString::from);
        let database = part("dbname", url.path().trim_start_matches('/'))?;
        let named = url.host_str().filter(|host| !(has_no_host || *host == "localhost" && has_socket));
        let host = part("host", named.unwrap_or_default().trim_matches(['[', ']']))?
            .ok_or_else(|| Invalid::new("the URL names no host; for a Unix socket add ?host=/var/run/postgresql"))?;
        let port = part("port", &url.port().map(|port| port.to_string()).unwrap_or_default())?
            .map(|port| port.parse().map_err(|_| Invalid::new("the URL's port is not a number up to 65535")))
            .transpose()?;
        if host.contains(',') {
            return Err(Invalid::new("the URL names several hosts; give one"));
        }
        let host = if host.starts_with('/') { host } else { host.to_ascii_lowercase() };
        Ok(Self { product, user, host, port, peers, database, options, password })
    }
}

/// Takes all hosts but the first out of a URL.
fn split_peers(text: &str) -> Result<(String, Vec<Peer>), Invalid> {
    let start = text.rfind('@').or(text.find("//").map(|at| at + 1)).map_or(0, |at| at + 1);
    let end = text[start..].find(['/', '?']).map_or(text.len(), |at| start + at);
    let Some((first, others)) = text[start..end].split_once(',') else { return Ok((text.into(), Vec::new())) };
    let peer = |peer: &str| {
        let url = Url::parse(&format!("peer://{peer}")).ok()?;
        Some((url.host_str()?.trim_matches(['[', ']']).to_ascii_lowercase(), url.port()))
    };
    let peers = others
        .split(',')
        .map(peer)
        .collect::<Option<_>>()
        .ok_or_else(|| Invalid::new("one of the URL's hosts is not valid"))?;
    Ok(([&text[..start], first, &text[end..]].concat(), peers))
}

fn decode(text: &str) -> Result<String, Invalid> {
    let is_escape = |after: &str| after.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) && !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(Invalid::new("the URL holds a % that starts no valid escape; write a literal % as %25")),
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        (self.product, &self.user, &self.host, self.port, &self.peers, &self.database, &self.options)
            == (other.product, &other.user, &other.host, other.port, &other.peers, &other.database, &other.options)
            && self.password.as_ref().map(ExposeSecret::expose_secret)
                == other.password.as_ref().map(ExposeSecret::expose_secret)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.scheme())?;
        match self {
            Self::Server(server) => server.fmt(f),
            Self::Sqlite(path) | Self::Files(path) => utf8_percent_encode(&path.to_string_lossy(), FILE_PATH).fmt(f),
            Self::Setup => f.write_str("setup"),
            Self::Command => f.write_str("command"),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode = |text| utf8_percent_encode(text, COMPONENT);
        if let Some(user) = &self.user {
            write!(f, "{}@", encode(user))?;
        }
        let peers = self.peers.iter().map(|(host, port)| (",", host, port));
        for (comma, host, port) in std::iter::once(("", &self.host, &self.port)).chain(peers) {
            match host.parse() {
                Ok(IpAddr::V6(ip)) => write!(f, "{comma}[{ip}]")?,
                _ => write!(f, "{comma}{}", encode(host))?,
            }
            port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        }
        if let Some(database) = &self.database {
            let parts = if self.product.is_http() { database.split('/').collect() } else { vec![database.as_str()] };
            parts.into_iter().try_for_each(|part| write!(f, "/{}", encode(part)))?;
        }
        for (i, (key, value)) in self.options.iter().enumerate() {
            write!(f, "{}{}={}", if i == 0 { '?' } else { '&' }, encode(key), encode(value))?;
        }
        Ok(())
    }
}

serde_as_text!(Address);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_come_to_one_form_that_parses_back() {
        for (typed, form) in [
            ("postgresql://app@DB.internal:6432/shop", "postgres://app@db.internal:6432/shop"),
            (" postgres://app:pw@[::1]/shop?sslmode=require\n", "postgres://app@[::1]/shop?sslmode=require"),
            ("postgres://localhost?user=a%40b&dbname=my%20db&port=1", "postgres://a%40b@localhost:1/my%20db"),
            ("postgres:///shop?host=/run/postgresql", "postgres://%2Frun%2Fpostgresql/shop"),
            (
                "mongodb://app:p%2C@A:1,[::1]:2,b/d?replicaSet=r&retryWrites=true&tls=true",
                "mongodb://app@a:1,[::1]:2,b/d?replicaset=r&sslmode=verify-full",
            ),
            ("mongodb+srv://app@c.example.com/?appName=a&w=majority", "mongodb+srv://app@c.example.com"),
            ("rediss://:pw@h/2", "redis://h/2?sslmode=verify-full"),
            ("postgres://app@/shop?host=/run", "postgres://app@%2Frun/shop"),
            ("postgresql+psycopg2://app@h/d?sslmode=allow", "postgres://app@h/d?sslmode=prefer"),
            (
                "jdbc:postgresql://h:1/d?user=app&ssl=true&prepareThreshold=0",
                "postgres://app@h:1/d?sslmode=verify-full",
            ),
            ("host=h port = 1 dbname='my db' user=app password='a b'", "postgres://app@h:1/my%20db"),
            (
                "jdbc:mysql://h/d?user=app&sslMode=VERIFY_IDENTITY&useUnicode=true",
                "mysql://app@h/d?sslmode=verify-full",
            ),
            ("mariadb+pymysql://app@localhost/d?charset=utf8mb4&unix_socket=/run/s", "mysql://app@%2Frun%2Fs/d"),
            (
                "jdbc:sqlserver://h:1;databaseName=d;user=app;password={a;b};encrypt=true;trustServerCertificate=true",
                "sqlserver://app@h:1/d?sslmode=require",
            ),
            ("mssql+pyodbc://app@h/d?driver=ODBC+Driver+18&Encrypt=yes", "sqlserver://app@h/d?sslmode=verify-full"),
            ("jdbc:oracle:thin:app/pw@//h:1521/free", "oracle://app@h:1521/free"),
            ("jdbc:oracle:thin:@h:1521:XE?user=app", "oracle://app@h:1521?sid=XE"),
            ("jdbc:oracle:thin:app@tcps://h/s", "oracle://app@h/s?sslmode=verify-full"),
            ("oracle+oracledb://app@h:1521/?service_name=s", "oracle://app@h:1521/s"),
            ("jdbc:sqlite:/data/shop.db", "sqlite:///data/shop.db"),
            ("sqlite:/data/my shop.db", "sqlite:///data/my%20shop.db"),
            ("sqlite:////data/shop.db", "sqlite:///data/shop.db"),
            ("sqlite:shop.db", "sqlite://shop.db"),
            ("file:/var/log/my app/*.log", "file:///var/log/my%20app/*.log"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), form);
            assert_eq!(form.parse::<Address>().unwrap().to_string(), form);
        }
    }

    #[test]
    fn a_password_is_decoded_once() {
        for (typed, password) in [
            ("postgres://app:q%407%23w%2F%3D%25z@h/d", "q@7#w/=%z"),
            ("postgres://app:a%2540b@h/d", "a%40b"),
            ("postgres://app:p@ss:w+rd@h/d", "p@ss:w+rd"),
            ("postgres://app@h/d?password=a+b%26c", "a+b&c"),
            (r"host=h user=a password='q@7#w/=%z \' \\'", r"q@7#w/=%z ' \"),
            ("jdbc:sqlserver://h;user=a;password={q;}}=%z}", "q;}=%z"),
            ("jdbc:sqlserver://h:1;user=a@b;Password=q@7", "q@7"),
            ("jdbc:oracle:thin:a/\"q@7#w/%z\"@h/s", "q@7#w/%z"),
        ] {
            let Address::Server(server) = typed.parse().unwrap() else { panic!("{typed}") };
            assert_eq!(server.password.unwrap().expose_secret(), password);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for typed in [
            "app:canary@77@localhost/x",
            "canary:x@localhost/x",
            "host=h password='canary",
            "host=h password=a canary",
            "jdbc:sqlserver://h;password={canary",
            "sqlserver://app:12;a=canary@localhost/x",
            "https://app:12\\canary@localhost/x",
            "postgres:app:canary@localhost/x",
            "postgres://app:12/canary@localhost/x",
            "postgres://app:12?canary=1@localhost/x",
            "postgres://app:q@7#canary@localhost/x",
            "postgres://app:can%zary@localhost/x",
            "postgres://app:canary/x",
            "postgres://app:canary@localhost:99999/x",
            "postgres://app:canary@localhost/x?password=canary",
            "postgres://app:can\nary@localhost/x",
        ] {
            let error = typed.parse::<Address>().expect_err(typed).to_string();
            assert!(!error.contains("canary"), "{error}");
        }
    }
}
