//! Finds database connections in an application's own settings. No message here repeats a value.
//!
//! Each format gives a list of settings. One that different programs would read differently carries that doubt in
//! place of its value, which is an error only if a connection needs it.

mod credentials;
mod discover;
mod dotenv;
mod properties;
mod server;
mod spring;
#[cfg(test)]
mod tests;
mod yaml;

pub(crate) use discover::words;
pub use server::{is_turned_off, server, tool_lists};

use crate::{Address, Connection, Env, Invalid, Name, Password};
use secrecy::SecretString;
use std::collections::BTreeMap;
use std::path::Path;

pub type Variables = BTreeMap<String, String>;

type Parser = fn(&str) -> Result<Vec<Vec<Setting>>, Invalid>;
/// Each overrides those before it.
const SPRING: [(&str, Parser); 3] = [("yaml", yaml::parse), ("yml", yaml::parse), ("properties", properties::parse)];

pub struct Found {
    pub name: Name,
    pub url: Address,
    pub password: Option<SecretString>,
    /// Such as `line 3`.
    pub place: String,
}

#[derive(Default)]
pub struct Findings {
    pub found: Vec<Found>,
    /// What was passed over, and why.
    pub notes: Vec<String>,
}

#[derive(Clone)]
struct Setting {
    key: String,
    place: String,
    /// As it is written, which tells a URL even if its value is in doubt.
    text: String,
    doubt: Option<String>,
}

impl Setting {
    fn new(key: &str, line: usize, text: impl Into<String>) -> Self {
        Self { key: key.into(), place: format!("line {line}"), text: text.into(), doubt: None }
    }

    fn error(&self, why: impl std::fmt::Display) -> Invalid {
        Invalid(format!("{}: {why}", self.place))
    }

    fn value(&self) -> Result<&str, Invalid> {
        self.doubt.as_ref().map_or(Ok(&self.text), |doubt| Err(self.error(doubt)))
    }
}

impl Found {
    pub fn connection(self, env: Env) -> Connection {
        Connection { password: self.password.map(Password::Given), ..Connection::new(self.url, env) }
    }
}

pub fn from_variables(variables: &Variables) -> Result<Findings, Invalid> {
    let setting = |(key, text): (&String, &String)| Setting { place: key.clone(), ..Setting::new(key, 0, text) };
    let is_wanted = |setting: &Setting| {
        discover::words(&setting.key).iter().any(|word| ["db", "database", "datasource"].contains(&word.as_str()))
    };
    discover::connections(variables.iter().map(setting).filter(is_wanted).collect())
}

/// `read` gives None for a file that does not exist. `variables` fill placeholders.
pub fn from_file(
    path: &Path,
    profiles: &[String],
    variables: &Variables,
    read: impl Fn(&Path) -> Result<Option<String>, Invalid>,
) -> Result<Findings, Invalid> {
    let read = |path: &Path| {
        Ok(read(path)?.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")))
    };
    let text = read(path)?.ok_or_else(|| Invalid::new("there is no such file"))?;
    let Some((_, parse)) =
        SPRING.iter().find(|(known, _)| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known)))
    else {
        return match profiles {
            [] => discover::connections(dotenv::parse(&text, variables)?),
            _ => Err(Invalid::new("only a .properties or .yml file has profiles")),
        };
    };
    let of_profile = |profile: &str| {
        let mut all = Vec::new();
        for (extension, parse) in SPRING {
            let name = format!("{}-{profile}.{extension}", path.file_stem().unwrap_or_default().display());
            let text = read(&path.with_file_name(&name)).map_err(|e| e.at(&name))?;
            let mut documents = parse(&text.unwrap_or_default()).map_err(|e| e.at(&name))?;
            documents.iter_mut().flatten().for_each(|setting| setting.place = format!("{name}, {}", setting.place));
            all.extend(documents);
        }
        Ok(all)
    };
    let (settings, notes) = spring::settings(parse(&text)?, profiles, variables, of_profile)?;
    let mut findings = discover::connections(settings)?;
    findings.notes.extend(notes);
    Ok(findings)
}

/// The name and the default in `${…}`, which `text` starts with, and what follows it.
fn placeholder(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let mut depth = 0;
    let close = text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == '}' && depth == 0
    })?;
    let (name, default) =
        text[2..close].split_once(':').map_or((&text[2..close], None), |(name, default)| (name, Some(default)));
    Some((name, default, &text[close + 1..]))
}

const MAX_VALUE_BYTES: usize = 8192;
const TOO_LONG: &str = "its value is over 8 KiB, or its placeholders refer to each other";
const UNSET: &str = "a placeholder in it names something that is not set, and has no default";
