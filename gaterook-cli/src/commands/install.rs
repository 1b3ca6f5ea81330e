//! Puts a client in an AI app's settings, and takes it out.

use super::client;
use crate::apps::{App, Launch, Settings};
use crate::context::Context;
use crate::{Done, bridge, terminal};
use gaterook_api::routes::{AddClient, RevokeClient, ShowSetup};
use gaterook_api::{Failure, FailureKind, SetupView, show};
use gaterook_config::Name;
use serde_json::json;
use similar::TextDiff;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Install {
    #[arg(required_unless_present = "print")]
    app: Option<App>,
    /// What the app may use. It can be left out if there is only one
    #[arg(long, value_name = "NAME")]
    endpoint: Option<Name>,
    /// Print the entry and edit no file, as for an app that is not listed
    #[arg(long, conflicts_with = "file")]
    print: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args, Default)]
pub struct Place {
    /// Gives one app a second endpoint, as the client APP-NAME
    #[arg(long)]
    name: Option<Name>,
    /// Another settings file than the user's own, such as a project's
    #[arg(long)]
    file: Option<PathBuf>,
}

/// One client's entry in one app's settings.
struct Entry {
    app: App,
    file: PathBuf,
    key: String,
    client: Name,
}

impl Install {
    pub fn run(self, context: &Context) -> Done {
        let Some(app) = self.app.filter(|_| !self.print) else {
            let (key, client) = self.place.names(self.app)?;
            let text = Settings::empty(self.app.unwrap_or(App::ClaudeDesktop))
                .with(&key, Some(&Launch::of(&context.home, &client)?))?;
            Access::plan(context, &client, self.endpoint.as_ref())?.ask(context, false)?.grant(context)?;
            terminal::remark(format_args!("This is client `{client}`, until `gaterook client revoke {client}`."));
            let json = serde_json::from_str(&text).unwrap_or_else(|_| json!({"toml": text}));
            return context.print(&json, |_| text.trim_end().into());
        };
        context.done(Entry::new(app, &self.place)?.install(context, self.endpoint.as_ref(), false)?)
    }
}

pub fn into_app(context: &Context, app: App, endpoint: &Name, is_agreed: bool) -> Result<String, Failure> {
    Entry::new(app, &Place::default())?.install(context, Some(endpoint), is_agreed)
}

pub fn into_file(context: &Context, app: App, file: &std::path::Path, endpoint: &Name) -> Result<String, Failure> {
    Entry::new(app, &Place { name: None, file: Some(file.into()) })?.install(context, Some(endpoint), false)
}

pub fn uninstall(context: &Context, app: App, place: &Place) -> Done {
    let entry = Entry::new(app, place)?;
    let (client, edit) = (&entry.client, entry.edit(context, None));
    let is_live = context.call(&ShowSetup {})?.clients.iter().any(|it| it.name == *client && it.is_valid());
    match &edit {
        Ok((settings, text)) if settings.text != *text => show_diff(settings, &entry.key, None)?,
        Ok(_) if place.file.is_some() => {
            return Err(
                FailureKind::NotFound.because(format!("there is no client `{client}` in {}", entry.file.display()))
            );
        }
        Ok(_) if !is_live => {
            return context.done(format_args!("There is no client `{client}` in {}.", entry.file.display()));
        }
        _ => {}
    }
    context.confirm(&format!("Revoke client `{client}`, and take it out of the settings of {app}?"))?;
    // Access ends even if the file cannot be edited.
    if is_live {
        context.call(&RevokeClient { name: client.clone() })?;
        terminal::remark(format_args!("Revoked client `{client}`."));
    }
    for file in [context.home.grant(client), context.home.tool_list(client)] {
        let _ = std::fs::remove_file(file);
    }
    context.done(entry.save(context, None)?)
}

impl Place {
    /// The entry's key, and the client's name.
    fn names(&self, app: Option<App>) -> Result<(String, Name), Failure> {
        let usual: Name = app.map_or("other".into(), |app| app.to_string()).parse()?;
        Ok(match self.name.clone().filter(|name| *name != usual) {
            // Gemini CLI's policy rules break on an underscore.
            Some(name) => {
                // Apps do not share a client, or taking it out of one would cut the other off.
                let client = app.map_or(Ok(name.clone()), |app| format!("{app}-{name}").parse())?;
                (format!("gaterook-{name}").replace('_', "-"), client)
            }
            None => ("gaterook".into(), usual),
        })
    }
}

impl Entry {
    fn new(app: App, place: &Place) -> Result<Self, Failure> {
        let (key, client) = place.names(Some(app))?;
        Ok(Self { app, file: place.file.clone().map_or_else(|| app.file(), Ok)?, key, client })
    }

    fn install(&self, context: &Context, endpoint: Option<&Name>, is_agreed: bool) -> Result<String, Failure> {
        let launch = Launch::of(&context.home, &self.client)?;
        let (settings, text) = self.edit(context, Some(&launch))?;
        let access = Access::plan(context, &self.client, endpoint)?;
        show_diff(&settings, &self.key, Some(&launch))?;
        let access = if is_agreed { access } else { access.ask(context, settings.text != text)? };
        access.grant(context)?;
        let saved = self.save(context, Some(&launch)).inspect_err(|_| {
            if access.standing == Standing::New {
                let _ = context.call(&RevokeClient { name: self.client.clone() });
            }
        })?;
        Ok(format!("{saved}\nRestart {}, and it can use endpoint `{}`.", self.app, access.endpoint))
    }

    fn edit(&self, context: &Context, launch: Option<&Launch>) -> Result<(Settings, String), Failure> {
        let (settings, key) = (Settings::read(self.app, &self.file)?, &self.key);
        match settings.server(key)?.as_ref().map(Launch::read) {
            Some(None) => {
                Err(settings.refuse(format_args!("its server `{key}` is not a Gaterook bridge; pass --name")))
            }
            Some(Some((client, home)))
                if client != self.client || home.as_ref().is_some_and(|home| home != context.home.path()) =>
            {
                Err(settings.refuse(format_args!(
                    "its server `{key}` is client `{client}`, perhaps of another home; remove it, or pass --name"
                )))
            }
            _ => settings.with(key, launch).map(|text| (settings, text)),
        }
    }

    /// From the file as it is now, since the app may have written it while the question waited.
    fn save(&self, context: &Context, launch: Option<&Launch>) -> Result<String, Failure> {
        let ((settings, text), file) = (self.edit(context, launch)?, self.file.display());
        if settings.text == text {
            return Ok(format!("{file} needs no change."));
        }
        let kept = settings.write(&text)?.map(|backup| format!(" What it held is in {}.", backup.display()));
        Ok(format!("Wrote {file}.{}", kept.unwrap_or_default()))
    }
}

struct Access {
    client: Name,
    endpoint: Name,
    standing: Standing,
}

#[derive(PartialEq)]
enum Standing {
    New,
    Working,
    /// A client of that name has this endpoint, and must go.
    Replacing(Name),
}

impl Access {
    fn plan(context: &Context, client: &Name, endpoint: Option<&Name>) -> Result<Self, Failure> {
        let SetupView { mut config, clients, .. } = context.call(&ShowSetup {})?;
        let endpoint = match (endpoint, Vec::from_iter(config.endpoints.keys()).as_slice()) {
            (Some(endpoint), _) | (None, &[endpoint]) => endpoint.clone(),
            (None, []) => {
                return Err(FailureKind::NotFound.because("there is no endpoint yet; see `gaterook endpoint add`"));
            }
            (None, all) => {
                return Err(FailureKind::Usage.because(format!("pass --endpoint, one of {}", show::list(all))));
            }
        };
        super::find("endpoint", &mut config.endpoints, &endpoint)?;
        let standing = match clients.into_iter().find(|it| it.name == *client && it.is_valid()) {
            Some(live) if live.endpoint == endpoint && bridge::remember_tools(&context.home, client).is_ok() => {
                Standing::Working
            }
            Some(live) => Standing::Replacing(live.endpoint),
            None => Standing::New,
        };
        Ok(Self { client: client.clone(), endpoint, standing })
    }

    fn ask(self, context: &Context, edits_a_file: bool) -> Result<Self, Failure> {
        match &self.standing {
            Standing::Replacing(other) => context.confirm(&format!(
                "Revoke client `{}`, which has endpoint `{other}`, and add it anew with `{}`?",
                self.client, self.endpoint
            ))?,
            _ if edits_a_file => context.confirm("Make this change?")?,
            _ => {}
        }
        Ok(self)
    }

    fn grant(&self, context: &Context) -> Done {
        let name = self.client.clone();
        match self.standing {
            Standing::Working => return Ok(()),
            Standing::Replacing(_) => context.call(&RevokeClient { name: name.clone() })?,
            Standing::New => {}
        }
        client::add(context, AddClient { name, endpoint: self.endpoint.clone(), ttl: None }).map(drop)
    }
}

/// Of the entry alone, since the lines around it may hold other servers' tokens.
fn show_diff(settings: &Settings, key: &str, launch: Option<&Launch>) -> Done {
    let (before, file) = (settings.entry_alone(key)?, settings.path.display().to_string());
    let after =
        launch.map(|launch| Settings::empty(settings.app).with(key, Some(launch))).transpose()?.unwrap_or_default();
    if before != after {
        let diff = TextDiff::from_lines(&before, &after)
            .unified_diff()
            .missing_newline_hint(false)
            .header(&file, &file)
            .to_string();
        terminal::remark(format_args!("{diff}Nothing else in the file changes."));
    }
    Ok(())
}
