//! Other MCP servers.

mod add;
mod adopt;
mod grants;
mod login;
mod plugin;
mod review;

use super::find;
use crate::Done;
use crate::context::{Context, Review};
use gaterook_api::routes::SearchRegistry;
use gaterook_api::show::{self, table};
use gaterook_api::{FailureKind, Published};
use gaterook_config::Name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a server by its URL, by its command, or from a registry
    Add(add::Add),
    /// Add the servers in a snippet of Claude's, Cursor's, VS Code's or Codex's settings
    Paste(adopt::Paste),
    /// Move the servers that an AI app has behind Gaterook
    Adopt(adopt::Adopt),
    /// Add a plugin, by its manifest
    Plugin(plugin::Install),
    /// Change a server's secrets, variables, grants or sandbox
    Edit {
        name: Name,
        #[command(flatten)]
        settings: add::Settings,
    },
    /// Read a server's new and changed tools, and choose which agents get
    Review(review::Review),
    /// Sign in to a server with OAuth
    Login(login::Login),
    /// Search a registry, by a part of a server's name
    Search {
        text: String,
        #[command(flatten)]
        registry: Registry,
    },
}

#[derive(clap::Args)]
pub struct Registry {
    /// A registry that has the MCP Registry's API
    #[arg(long, env = "GATEROOK_MCP_REGISTRY", value_name = "URL")]
    registry: Option<String>,
}

impl Registry {
    fn search(&self, context: &Context, text: &str) -> Result<Vec<Published>, gaterook_api::Failure> {
        let unset = || FailureKind::Usage.because("name a registry with --registry or GATEROOK_MCP_REGISTRY");
        context.call(&SearchRegistry { registry: self.registry.clone().ok_or_else(unset)?, text: text.into() })
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Add(add) => add.run(context),
            Self::Paste(paste) => paste.run(context),
            Self::Adopt(adopt) => adopt.run(context),
            Self::Plugin(install) => install.run(context),
            Self::Review(review) => context.done(review.run(context)?),
            Self::Login(login) => login.run(context),
            Self::Edit { name, settings } => {
                context.print_changes(&context.edit(Review::None, |config| {
                    settings.apply_to(find("connection", &mut config.connections, &name)?)
                })?)
            }
            Self::Search { text, registry } => context.print(&registry.search(context, &text)?, |found| {
                let row = |it: &Published| {
                    let how =
                        it.entry.as_ref().map_or("cannot be added", |entry| entry["command"].as_str().unwrap_or("URL"));
                    let about = format!("{}{}", if it.is_deprecated { "(deprecated) " } else { "" }, it.description);
                    [
                        show::one_line(&it.name, 80),
                        show::one_line(&it.version, 16),
                        how.into(),
                        show::one_line(&about, 70),
                    ]
                };
                table(
                    ["NAME", "VERSION", "BY", "WHAT ITS PUBLISHER SAYS"],
                    found.iter().map(row),
                    "No server has that in its name.",
                )
            }),
        }
    }
}
