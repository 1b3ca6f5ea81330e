//! What the operator asked of a tunnel, checked.

use super::address::Origin;
use gaterook_api::remote::Carrier;
use gaterook_api::routes::StartTunnel;
use gaterook_api::{Failure, FailureKind};
use gaterook_config::{Name, Period};

pub struct Plan {
    pub endpoint: Name,
    pub carrier: Carrier,
    pub address: Option<Origin>,
    /// With 0, any free one.
    pub port: u16,
    pub wait: Period,
    pub metadata_origins: Vec<Origin>,
}

impl TryFrom<StartTunnel> for Plan {
    type Error = Failure;

    fn try_from(
        StartTunnel { endpoint, carrier, url, port, wait, metadata_origins }: StartTunnel,
    ) -> Result<Self, Failure> {
        let port = port.unwrap_or(0);
        let problem = match &carrier {
            _ if !(Period::seconds(1)..=Period::seconds(600)).contains(&wait) => Some("--wait is from 1s to 10m"),
            Carrier::Proxy if url.is_none() || port == 0 => Some("your own proxy needs --url and --port"),
            Carrier::Cloudflared { program, .. } | Carrier::Ngrok { program } if !program.is_absolute() => {
                Some("the program must be given by its whole path")
            }
            Carrier::Cloudflared { name, .. } if name.is_some() != url.is_some() => {
                Some("cloudflared takes --url together with --name, the tunnel to which that address is routed")
            }
            Carrier::Cloudflared { name: Some(name), .. } if !name.starts_with(char::is_alphanumeric) => {
                Some("a tunnel's name starts with a letter or digit")
            }
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(FailureKind::Usage.because(problem));
        }
        let origin =
            |flag, text: &String| text.parse().map_err(|why| FailureKind::Usage.because(format!("{flag}: {why}")));
        let address = url.map(|url| origin("--url", &url)).transpose()?;
        let metadata_origins =
            metadata_origins.iter().map(|url| origin("--metadata-origin", url)).collect::<Result<_, _>>()?;
        Ok(Self { endpoint, carrier, address, port, wait, metadata_origins })
    }
}
