use super::connection::{env_for, try_out};
use crate::context::{Context, Review};
use crate::{Done, terminal};
use gaterook_api::routes::TestConnection;
use gaterook_api::show::table;
use gaterook_api::{Failure, FailureKind};
use gaterook_config::import::{self, Findings, Found, Variables};
use gaterook_config::{Config, Env, Invalid, Name, Password, read_text};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Import {
    /// A .env, .properties or Spring application.yml file
    #[arg(required_unless_present = "env")]
    file: Option<PathBuf>,
    /// With no file, take DB_<NAME> and DATABASE_URL from this shell. ENV is dev, stage or prod, and is needed for servers that are not on this machine
    #[arg(long, value_name = "ENV")]
    env: Option<Option<Env>>,
    /// The Spring profiles to use, in place of those that the file makes active
    #[arg(long, value_delimiter = ',', value_name = "NAME", requires = "file")]
    profile: Vec<String>,
    /// Put this before each connection's name
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    prefix: String,
}

impl Import {
    pub fn run(self, context: &Context) -> Done {
        let Findings { mut found, notes } = self.find()?;
        notes.iter().for_each(|note| terminal::remark(format_args!("note: {note}")));
        if found.is_empty() {
            return Err(FailureKind::NotFound.because("no database URL was found that can be imported"));
        }
        for found in &mut found {
            found.name = format!("{}{}", self.prefix, found.name).parse().map_err(|e: Invalid| e.at("--prefix"))?;
        }
        let row = |Found { name, url, password, place }: &Found| {
            [name.to_string(), url.to_string(), if password.is_some() { "found" } else { "none" }.into(), place.clone()]
        };
        terminal::remark(table(["NAME", "URL", "PASSWORD", "FROM"], found.iter().map(row), ""));
        let names: Vec<Name> = found.iter().map(|found| found.name.clone()).collect();
        let mut changes =
            context.edit(Review::First, |config| found.into_iter().try_for_each(|it| self.add(context, config, it)))?;
        let failing = names.iter().filter(|name| !try_out(context, name));
        changes.warnings.extend(failing.map(|name| format!("`{name}` does not answer")));
        context.print_changes(&changes)
    }

    fn find(&self) -> Result<Findings, Failure> {
        let variables: Variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let read = |path: &Path| match File::open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            file => read_text(file).map(Some),
        };
        Ok(match &self.file {
            Some(file) => import::from_file(file, &self.profile, &variables, read).map_err(|e| e.at(file.display()))?,
            None => import::from_variables(&variables)?,
        })
    }

    /// A connection that exists is never pointed elsewhere, and keeps a password that works: the file may be stale.
    fn add(&self, context: &Context, config: &mut Config, found: Found) -> Done {
        let (name, place) = (found.name.clone(), found.place.clone());
        let mut connection = found.connection(Env::Dev);
        connection
            .settle(self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")))
            .map_err(|e| e.at(place))?;
        let env = self.env.flatten();
        match config.connections.get_mut(&name) {
            Some(known) if known.url == connection.url && env.is_none_or(|env| env == known.env) => {
                let is_elsewhere = matches!(known.password, Some(Password::Outside(_)));
                if is_elsewhere || context.call(&TestConnection { name: name.clone() }).is_ok() {
                    terminal::remark(format_args!("note: `{name}` exists, and keeps its password"));
                } else {
                    known.password = connection.password.or(known.password.take());
                }
            }
            Some(_) => {
                let why =
                    format!("connection `{name}` exists with another URL or environment; pass --prefix, or remove it");
                return Err(FailureKind::Conflict.because(why));
            }
            None => {
                connection.env = env_for(env, &connection.url)?.unwrap_or(Env::Dev);
                config.connections.insert(name, connection);
            }
        }
        Ok(())
    }
}
