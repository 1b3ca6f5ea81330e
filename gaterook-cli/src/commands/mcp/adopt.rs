//! Servers from an AI app's settings: a snippet of them, or the app's own file.

use super::add::{self, add};
use super::review::Review;
use crate::apps::{App, Launch, Settings};
use crate::commands::install;
use crate::context::{self, Context};
use crate::{Done, terminal};
use gaterook_api::routes::ShowSetup;
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::{Endpoint, Env, Name, read_text};
use serde_json::Value;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Paste {
    /// JSON or TOML [default: stdin]
    #[arg(default_value = "/dev/stdin", hide_default_value = true)]
    file: PathBuf,
    #[command(flatten)]
    settings: add::Settings,
}

#[derive(clap::Args)]
pub struct Adopt {
    app: App,
    /// The endpoint that gets them. It is made if there is none of that name
    #[arg(long, value_name = "NAME")]
    endpoint: Name,
    /// dev, stage or prod, for an endpoint that is new
    #[arg(long)]
    env: Option<Env>,
    /// Only these servers
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<String>,
    /// Another settings file than the user's own, such as a project's
    #[arg(long)]
    file: Option<PathBuf>,
}

fn name_of(key: &str) -> Result<Name, Failure> {
    Ok(key
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
        .trim_matches(['-', '_'])
        .parse()?)
}

impl Paste {
    pub fn run(self, context: &Context) -> Done {
        let servers = Settings::snippet(&read_text(std::fs::File::open(&self.file))?)?;
        let mut names = Vec::new();
        for (key, entry) in &servers {
            let name = name_of(key)?;
            add(context, &name, self.settings.connection(&name, entry)?)?;
            names.push(name);
        }
        context.done(format_args!(
            "Added {}. Agents get no tool of a server until `gaterook mcp review NAME`.",
            show::list(names)
        ))
    }
}

impl Adopt {
    /// A server leaves the app's file only once it works behind Gaterook.
    pub fn run(self, context: &Context) -> Done {
        let file = self.file.clone().map_or_else(|| self.app.file(), Ok)?;
        let known = context.call(&ShowSetup {})?.config.endpoints.get(&self.endpoint).map(|endpoint| endpoint.env);
        let env = known
            .or(self.env)
            .ok_or_else(|| FailureKind::Usage.because("that endpoint is new, so pass --env dev, stage or prod"))?;
        let is_wanted = |(key, entry): &(String, Value)| {
            Launch::read(entry).is_none()
                && entry["disabled"] != true
                && entry["enabled"] != false
                && (self.only.is_empty() || self.only.contains(key))
        };
        let (mut moved, mut stayed) = (Vec::new(), Vec::new());
        for (key, entry) in Settings::read(self.app, &file)?.own_servers()?.into_iter().filter(is_wanted) {
            match self.take(context, &key, &entry, env) {
                Ok(()) => moved.push(key),
                Err(failure) => {
                    terminal::remark(format_args!(
                        "warning: `{}` stays in {}: {failure}",
                        show::one_line(&key, 80),
                        self.app
                    ));
                    stayed.push(key);
                }
            }
        }
        if moved.is_empty() {
            return Err(FailureKind::Failed.because(format!("no server was moved from {}", file.display())));
        }
        // Names alone, since the entries hold tokens.
        let removed: String = moved.iter().map(|key| format!("-  the server {}\n", show::one_line(key, 80))).collect();
        terminal::remark(format_args!(
            "--- {0}\n+++ {0}\n{removed}+  the server gaterook, for endpoint {1}",
            file.display(),
            self.endpoint
        ));
        context.confirm("Make this change?")?;
        let (installed, mut settings) =
            (install::into_file(context, self.app, &file, &self.endpoint)?, Settings::read(self.app, &file)?);
        let before = Settings::read(self.app, &file)?;
        for key in &moved {
            settings.text = settings.with(key, None)?;
        }
        before.write(&settings.text)?;
        context.done(format_args!(
            "{installed}\nMoved {}.{} The backups beside that file still hold their tokens: delete them once all works.",
            show::list(&moved),
            if stayed.is_empty() { String::new() } else { format!(" Left {}.", show::list(&stayed)) }
        ))
    }

    fn take(&self, context: &Context, key: &str, entry: &Value, env: Env) -> Done {
        let name = name_of(key)?;
        let connection = add::Settings::of(env).connection(&name, entry)?;
        // An earlier try may have stopped at a sign-in, or at a folder that was not granted.
        if context
            .call(&ShowSetup {})?
            .config
            .connections
            .get(&name)
            .is_none_or(|known| known.target() != connection.target())
        {
            add(context, &name, connection)?;
        }
        terminal::remark(Review::of(name.clone()).run(context)?);
        let attach = |config: &mut gaterook_config::Config| {
            if config.connections.get(&name).is_none_or(|it| it.mcp.pins().is_empty()) {
                return Err(FailureKind::Failed.because("none of its tools is offered"));
            }
            config
                .endpoints
                .entry(self.endpoint.clone())
                .or_insert_with(|| Endpoint::new(env, Default::default()))
                .connections
                .insert(name.clone());
            Ok(())
        };
        context.edit(context::Review::None, attach).map(drop)
    }
}
