use crate::context::Context;
use crate::{Done, failed, terminal};
use gaterook_api::remote::Carrier;
use gaterook_api::routes::{ListTunnels, StartTunnel, StopTunnel};
use gaterook_api::show::remote;
use gaterook_api::{Failure, FailureKind};
use gaterook_config::{Name, Period};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a dev or stage endpoint a public address, until the daemon stops
    Start(Start),
    /// Show the tunnels, and check that each address still leads here
    Status { endpoint: Option<Name> },
    /// Take the address away. Its clients stay signed in for when it is back
    Stop { endpoint: Name },
}

#[derive(clap::Args)]
pub struct Start {
    /// The one endpoint that is served there
    endpoint: Name,
    /// What carries the requests [default: cloudflared if it is on PATH, or else ngrok]
    #[arg(long)]
    with: Option<With>,
    /// The program's file, if it is not on PATH
    #[arg(long, value_name = "FILE", requires = "with")]
    program: Option<PathBuf>,
    /// An address of your own, as in https://mcp.example.com. Sign-ins last only as long as the address does
    #[arg(long)]
    url: Option<String>,
    /// The named cloudflared tunnel to which --url is routed
    #[arg(long, value_name = "TUNNEL", requires = "url")]
    name: Option<String>,
    /// The port on 127.0.0.1 to which requests are brought [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// How long the address may take to answer
    #[arg(long, default_value = "60s", value_name = "TIME")]
    wait: Period,
    /// Fetch apps' metadata documents from here too, although it is a private address
    #[arg(long, value_name = "URL")]
    metadata_origin: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum With {
    Cloudflared,
    Ngrok,
    /// A reverse proxy that you run, from --url to --port
    Proxy,
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Start(start) => start.run(context),
            Self::Status { endpoint } => {
                let tunnels = context.call(&ListTunnels { endpoint })?;
                context.print(tunnels.as_slice(), |tunnels| match tunnels {
                    [] => "There are no tunnels.".into(),
                    _ => Vec::from_iter(tunnels.iter().map(remote::tunnel)).join("\n"),
                })?;
                let down = tunnels.iter().find(|tunnel| tunnel.url.is_none());
                down.map_or(Ok(()), |it| {
                    Err(FailureKind::Failed.because(format!("apps cannot reach `{}`", it.endpoint)))
                })
            }
            Self::Stop { endpoint } => {
                context.call(&StopTunnel { endpoint: endpoint.clone() })?;
                context.done(format_args!("Stopped the tunnel to `{endpoint}`."))
            }
        }
    }
}

impl Start {
    fn run(self, context: &Context) -> Done {
        let carrier = self.carrier()?;
        let Self { endpoint, url, port, wait, metadata_origin: metadata_origins, .. } = self;
        context.operator()?;
        context.confirm(&format!("Publish `{endpoint}` through {carrier}, which will see all calls and results?"))?;
        terminal::remark(format_args!("Waiting up to {wait} for the address to answer…"));
        let tunnel = context.call(&StartTunnel { endpoint, carrier, url, port, wait, metadata_origins })?;
        context.print(&tunnel, remote::tunnel)?;
        terminal::remark(
            "Give the URL to the app. Enter the code that it then shows in the dashboard or `gaterook approval watch`.",
        );
        if !tunnel.is_stable {
            terminal::remark("The address may differ next time, and apps must then sign in again. --url keeps one.");
        }
        Ok(())
    }

    /// The program is found here, as the daemon has another PATH and another directory.
    fn carrier(&self) -> Result<Carrier, Failure> {
        let find = |usual: &str| {
            let wanted = self.program.as_deref().unwrap_or(Path::new(usual));
            let missing = format!(
                "there is no program `{}`; install cloudflared or ngrok, or see --with and --program",
                wanted.display()
            );
            let found = which::which(wanted).map_err(|_| FailureKind::NotFound.because(missing))?;
            std::path::absolute(found).map_err(failed("find the program"))
        };
        let only_has_ngrok = || self.name.is_none() && find("cloudflared").is_err() && find("ngrok").is_ok();
        match self.with.unwrap_or_else(|| if only_has_ngrok() { With::Ngrok } else { With::Cloudflared }) {
            With::Cloudflared => Ok(Carrier::Cloudflared { program: find("cloudflared")?, name: self.name.clone() }),
            _ if self.name.is_some() => Err(FailureKind::Usage.because("--name is only for cloudflared")),
            With::Ngrok => Ok(Carrier::Ngrok { program: find("ngrok")? }),
            With::Proxy if self.program.is_some() => {
                Err(FailureKind::Usage.because("your own proxy takes no --program"))
            }
            With::Proxy => Ok(Carrier::Proxy),
        }
    }
}
