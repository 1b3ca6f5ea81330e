use super::install::{Install, Place, uninstall};
use crate::apps::{App, Launch};
use crate::context::Context;
use crate::terminal;
use crate::{Done, bridge, failed};
use gaterook_api::routes::{AddClient, IssueToken, RevokeClient, ShowSetup};
use gaterook_api::show::{self, table};
use gaterook_api::{ClientView, Failure, write_private};
use gaterook_config::{Name, Period};
use serde_json::{Value, json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let an AI app use an endpoint, and print the entry for its MCP settings
    Add {
        name: Name,
        #[arg(long, value_name = "NAME")]
        endpoint: Name,
        /// End its access after this long, as in 8h
        #[arg(long, value_name = "TIME")]
        ttl: Option<Period>,
    },
    /// Add a client, and put it in an AI app's settings. It shows the change, and keeps a backup
    Install(Install),
    /// Take it out of the app's settings, and revoke it
    Uninstall {
        app: App,
        #[command(flatten)]
        place: Place,
    },
    /// List the clients
    List,
    /// End a client's access at once, open sessions included
    Revoke { name: Name },
    /// Print a bearer token for MCP over HTTP
    Token {
        name: Name,
        /// At most 24h
        #[arg(long, default_value = "15m", value_name = "TIME")]
        ttl: Period,
    },
    /// Print HTTP headers with a fresh token, for an app's headers helper. This needs no passphrase
    Headers { name: Name },
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Add { name, endpoint, ttl } => {
                let settings = add(context, AddClient { name: name.clone(), endpoint, ttl })?;
                terminal::remark(format_args!(
                    "Added client `{name}`. Put this in the app's MCP settings; it holds no secret:"
                ));
                context.print(&settings, |settings| format!("{settings:#}"))
            }
            Self::Install(install) => install.run(context),
            Self::Uninstall { app, place } => uninstall(context, app, &place),
            Self::List => context.print(&context.call(&ShowSetup {})?.clients, |clients| {
                table(["NAME", "ENDPOINT", "STATE", "ADDED"], clients.iter().map(row), "There are no clients.")
            }),
            Self::Revoke { name } => {
                context.call(&RevokeClient { name: name.clone() })?;
                context.done(format_args!("Revoked client `{name}`."))
            }
            Self::Token { name, ttl } => {
                let token = context.call(&IssueToken { name, ttl })?;
                terminal::remark(format_args!("For {}; it expires {}.", token.url, show::until(token.expires_at)));
                context.print(&token, |token| token.token.clone())
            }
            Self::Headers { name } => {
                let token = bridge::token(&context.home, &name)?.token;
                terminal::print_json(&json!({"Authorization": format!("Bearer {token}")}));
                Ok(())
            }
        }
    }
}

/// Returns the entry for an AI app's settings.
pub fn add(context: &Context, client: AddClient) -> Result<Value, Failure> {
    let (home, name) = (&context.home, &client.name);
    let launch = Launch::of(home, name)?;
    let grant = context.call(&client)?;
    write_private(&home.grant(name), grant.as_bytes()).map_err(failed("save the grant; revoke the client"))?;
    // So that the app has its tools even if the daemon is down when it first asks.
    bridge::remember_tools(home, name)?;
    Ok(json!({"mcpServers": {"gaterook": launch.entry(false)}}))
}

fn row(client: &ClientView) -> [String; 4] {
    let state = show::client_state(client);
    let through = client.signed_in.as_ref().map_or(String::new(), |it| format!(", signed in at {}", it.resource));
    [client.name.to_string(), client.endpoint.to_string(), state, show::time(client.created_at) + &through]
}
