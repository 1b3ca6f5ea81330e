//! From settings to connections: a URL or a host, and the keys beside it.

use super::{Findings, Found, Setting};
use crate::address::COMPONENT;
use crate::{Address, Invalid, Name, Product};
use percent_encoding::utf8_percent_encode;
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeMap;

const MAX_CONNECTIONS: usize = 100;
const SCHEMES: [&str; 10] =
    ["mongodb", "redis", "valkey", "postgres", "mysql", "mariadb", "sqlserver", "mssql", "oracle", "sqlite"];
/// These end a key that holds a URL.
const URL_WORDS: [&str; 6] = ["url", "uri", "dsn", "jdbc", "connection", "string"];
/// These say nothing of which database it is.
const IDLE_WORDS: [&str; 8] = ["db", "database", "datasource", "spring", "hikari", "quarkus", "data", "mongo"];

const LIBPQ: [&str; 6] = ["HOST", "PORT", "USER", "PASSWORD", "DATABASE", "SSLMODE"];
/// They log in as the data source does.
const MIGRATORS: [&str; 2] = ["flyway", "liquibase"];

/// The last setting of each key, by the key's words.
struct Settings(BTreeMap<Vec<String>, Setting>);

/// `DB_HOST`, `db.host` and `dbHost` are the same words.
pub fn words(key: &str) -> Vec<String> {
    let (mut spaced, mut follows_a_small_letter) = (String::new(), false);
    for c in key.chars() {
        spaced.extend((c.is_ascii_uppercase() && follows_a_small_letter).then_some(' '));
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        follows_a_small_letter = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

pub fn connections(settings: Vec<Setting>) -> Result<Findings, Invalid> {
    // libpq's variables are one word each.
    let key = |setting: &Setting| match setting.key.strip_prefix("PG").filter(|rest| LIBPQ.contains(rest)) {
        Some(rest) => words(&format!("postgres {rest}")),
        None => words(&setting.key),
    };
    let settings = Settings(settings.into_iter().map(|setting| (key(&setting), setting)).collect());
    let (mut findings, mut with_urls, mut hosts) = (Findings::default(), Vec::new(), Vec::new());
    for (key, setting) in &settings.0 {
        let stem = &key[..key.len() - key.iter().rev().take_while(|word| URL_WORDS.contains(&word.as_str())).count()];
        let is_about_a_database = stem.iter().any(|word| IDLE_WORDS[..3].contains(&word.as_str()));
        let written = setting.text.trim_start_matches(|c: char| !c.is_ascii_alphanumeric() && c != '$').to_lowercase();
        let scheme = written
            .trim_start_matches("jdbc:")
            .split_once(':')
            .filter(|(_, rest)| written.starts_with("jdbc:") || rest.starts_with('/') || written.starts_with("sqlite"));
        if scheme.is_some()
            && (written.contains(":memory:") || key.iter().any(|word| MIGRATORS.contains(&word.as_str())))
        {
            findings.notes.push(format!("{}: it is in memory, or only for migrations", setting.place));
        } else if scheme.is_some_and(|(scheme, _)| SCHEMES.iter().any(|known| scheme.starts_with(known))) {
            // In `jdbc.url`, the login is beside `jdbc`.
            let has_login = |stem: &&[String]| settings.beside(stem, &["username", "user", "password"]).is_some();
            let beside = (stem.len()..key.len()).rev().map(|length| &key[..length]).find(has_login).unwrap_or(stem);
            findings.add(settings.connection((stem, beside), setting, setting.value()?)?)?;
            with_urls.push(stem);
        } else if is_about_a_database && (stem.len() < key.len() || scheme.is_some()) && written.contains([':', '$']) {
            setting.value()?;
            findings.notes.push(format!("{}: Gaterook does not know that kind of URL", setting.place));
        } else if let Some((stem, true)) = key.split_last().map(|(last, stem)| (stem, last == "host")) {
            hosts.push((stem, setting));
        }
    }
    let in_urls: Vec<_> = findings.found.iter().filter_map(|found| Some(found.url.server()?.host.clone())).collect();
    for (stem, host) in hosts {
        let is_main = |stem: &[String]| matches!(stem, [only] if IDLE_WORDS[..2].contains(&only.as_str()));
        let has_url = with_urls.iter().any(|other| *other == stem || is_main(other) && is_main(stem));
        let has_user = settings.beside(stem, &["username", "user"]).is_some();
        match settings.url_of_parts(stem, host) {
            _ if has_url || in_urls.contains(&host.text.to_lowercase()) && !is_main(stem) => {}
            Ok(Some(url)) if has_user => findings.add(settings.connection((stem, stem), host, &url)?)?,
            Ok(Some(_)) => findings.notes.push(format!("{}: no key beside this host names a user", host.place)),
            Ok(None) if stem.iter().any(|word| IDLE_WORDS[..3].contains(&word.as_str())) => {
                let why = "nothing says what kind of server this is; add a key such as DB_CONNECTION=postgres";
                findings.notes.push(format!("{}: {why}", host.place));
            }
            other => _ = other?,
        }
    }
    Ok(findings)
}

impl Settings {
    fn beside(&self, stem: &[String], endings: &[&str]) -> Option<&Setting> {
        let also = match stem {
            [only] if only == "database" => vec!["db".into()],
            [outer @ .., pool] if pool == "hikari" => outer.to_vec(),
            _ => stem.to_vec(),
        };
        // The pool's own setting overrides the data source's.
        [&[stem, &["hikari".into()]].concat(), stem, &also]
            .iter()
            .find_map(|stem| endings.iter().find_map(|ending| self.0.get(&[stem, &words(ending)[..]].concat())))
    }

    fn part(&self, stem: &[String], endings: &[&str]) -> Result<Option<&str>, Invalid> {
        Ok(self.beside(stem, endings).map(Setting::value).transpose()?.filter(|value| !value.is_empty()))
    }

    /// As Laravel and Compose files have it. None if nothing says what kind of server the host is.
    fn url_of_parts(&self, stem: &[String], host: &Setting) -> Result<Option<String>, Invalid> {
        let (kind, port) =
            (self.beside(stem, &["connection", "driver", "dialect", "engine", "type"]), self.beside(stem, &["port"]));
        let signs =
            [kind.map(|kind| kind.text.to_lowercase()), Some(stem.concat()), port.map(|port| port.text.clone())];
        let kinds = [
            ("postgres", ["postgres", "pgsql", "5432"]),
            ("mysql", ["mysql", "mariadb", "3306"]),
            ("sqlserver", ["sqlsrv", "mssql", "1433"]),
        ];
        let kind_of = |sign: &String| kinds.iter().find(|(_, words)| words.iter().any(|word| sign.contains(word)));
        let Some((scheme, _)) = signs.iter().flatten().find_map(kind_of) else { return Ok(None) };
        let port = self.part(stem, &["port"])?.map_or(String::new(), |port| format!(":{port}"));
        let database =
            utf8_percent_encode(self.part(stem, &["database", "name", "db"])?.unwrap_or_default(), COMPONENT);
        Ok(Some(format!("{scheme}://{}{port}/{database}", host.value()?)))
    }

    /// `named` gives its name, and its login is beside `stem`.
    fn connection(
        &self,
        (named, stem): (&[String], &[String]),
        setting: &Setting,
        url: &str,
    ) -> Result<Found, Invalid> {
        let (mut url, mut password): (Address, _) = (url.parse().map_err(|e| setting.error(e))?, None);
        if let Some(server) = url.server_mut() {
            let (user, own) = (self.part(stem, &["username", "user"])?, server.password.take());
            // A key beside the URL may be for something else, if the URL has a login of its own.
            let given = self.part(stem, &["password", "pass", "passwd", "pwd"]);
            let differs = |given: &str| own.as_ref().is_some_and(|own| own.expose_secret() != given);
            if user.zip(server.user.as_deref()).is_some_and(|(one, other)| one != other)
                || given.clone().is_ok_and(|given| given.is_some_and(differs))
            {
                return Err(setting.error("the URL and the keys beside it give different logins; keep one"));
            }
            server.user = server.user.take().or(user.map(String::from));
            password = if own.is_some() { own } else { given?.map(SecretString::from) };
            if let Some(mode) = self.part(stem, &["sslmode", "ssl mode"])? {
                server.options.entry("sslmode".into()).or_insert(crate::spellings::tls_mode(mode));
            }
            if server.user.is_none() && server.product.is_sql() {
                return Err(setting.error("neither the URL nor a key beside it names a user"));
            }
        }
        let name = name(named, &url).map_err(|e| setting.error(e))?;
        Ok(Found { name, url, password, place: setting.place.clone() })
    }
}

/// From its key, or else from the database itself.
fn name(stem: &[String], url: &Address) -> Result<Name, Invalid> {
    let own: Vec<_> = match stem {
        [db, rest @ ..] if db == "db" => rest.to_vec(),
        _ => stem.iter().filter(|word| !IDLE_WORDS.iter().chain(&SCHEMES).any(|idle| idle == word)).cloned().collect(),
    };
    if own.is_empty() { url.name() } else { own.join("_").parse() }
}

impl Address {
    /// What a connection to it is called, if nobody says.
    pub fn name(&self) -> Result<Name, Invalid> {
        let database = match self {
            Self::Sqlite(path) => path.file_stem().map(|stem| stem.display().to_string()),
            _ => self
                .server()
                .filter(|server| server.product != Product::Redis && server.product.is_database())
                .and_then(|server| server.database.clone()),
        };
        words(&database.unwrap_or_default().to_lowercase())
            .join("_")
            .parse()
            .or_else(|_| self.scheme().trim_end_matches("+srv").parse())
    }
}

impl Findings {
    fn add(&mut self, new: Found) -> Result<(), Invalid> {
        let login = |found: &Found| {
            let server = found
                .url
                .server()
                .map(|it| (it.host.clone(), it.port_or_default(), it.user.clone(), it.database.clone()));
            (
                server.ok_or(found.url.clone()),
                found.password.as_ref().map(|password| password.expose_secret().to_owned()),
            )
        };
        match self.found.iter().find(|found| found.name == new.name) {
            Some(twin) if login(twin) == login(&new) => {
                let differs = twin.url != new.url;
                self.notes.extend(
                    differs.then(|| format!("{}: it differs from {} only in its options", new.place, twin.place)),
                );
            }
            Some(twin) => {
                return Err(Invalid(format!("{} and {} would be two connections of one name", twin.place, new.place)));
            }
            None if self.found.len() == MAX_CONNECTIONS => {
                return Err(Invalid(format!("it holds more than {MAX_CONNECTIONS} connections")));
            }
            None => self.found.push(new),
        }
        Ok(())
    }
}
