//! Endpoints at a public address. Each has a listener of its own, which knows only its MCP and the OAuth routes.

mod address;
mod listener;
mod oauth;
mod plan;
mod program;
mod rate;
mod site;
mod tunnel;
mod web;

use crate::daemon::Unlocked;
use crate::failed;
use futures_util::future::join_all;
use gaterook_api::remote::{SignInView, TunnelView};
use gaterook_api::routes::StartTunnel;
use gaterook_api::{CallId, Failure, FailureKind};
use gaterook_config::Name;
use parking_lot::Mutex;
use plan::Plan;
use site::Site;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tunnel::Tunnel;

pub struct Tunnels {
    /// Of the local listener, to which nothing is fetched.
    own_port: u16,
    running: Mutex<BTreeMap<Name, Arc<Tunnel>>>,
}

impl Unlocked {
    /// An operator who leaves before the address has answered leaves no tunnel behind.
    pub async fn start_tunnel(
        self: &Arc<Self>,
        start: StartTunnel,
        gone: &CancellationToken,
    ) -> Result<TunnelView, Failure> {
        self.setup.document().may_be_public(&start.endpoint)?;
        let plan = Plan::try_from(start)?;
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, plan.port));
        let bound = TcpListener::bind(wanted).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (tunnel, listener) = {
            let (mut running, endpoint) = (self.tunnels.running.lock(), plan.endpoint.clone());
            if running.contains_key(&endpoint) {
                return Err(FailureKind::Conflict.because(format!("`{endpoint}` has a tunnel already; stop it first")));
            }
            let (local, listener) = bound.map_err(failed(format_args!("listen on {wanted}")))?;
            (running.entry(endpoint).or_insert(Tunnel::new(self.clone(), plan, local)).clone(), listener)
        };
        let (report, started) = oneshot::channel();
        tokio::spawn(tunnel.clone().run(listener, report));
        let Some(Ok(started)) = gone.run_until_cancelled(started).await else {
            tunnel.stop().await;
            return Err(FailureKind::Failed.because("the start was given up"));
        };
        started.map_err(|why| FailureKind::Failed.because(format!("the tunnel did not start: {why}")))
    }
}

impl Tunnels {
    pub fn new(own_port: u16) -> Self {
        Self { own_port, running: Mutex::default() }
    }

    pub fn endpoints(&self) -> Vec<Name> {
        self.running.lock().keys().cloned().collect()
    }

    pub async fn views(&self, endpoint: Option<Name>) -> Result<Vec<TunnelView>, Failure> {
        let tunnels = endpoint.map_or_else(|| Ok(self.all()), |endpoint| self.to(&endpoint).map(|one| vec![one]))?;
        Ok(join_all(tunnels.iter().map(|tunnel| tunnel.examine())).await)
    }

    pub async fn stop(&self, endpoint: &Name) -> Result<(), Failure> {
        self.to(endpoint)?.stop().await;
        Ok(())
    }

    pub async fn close(&self) {
        join_all(self.all().iter().map(|tunnel| tunnel.stop())).await;
    }

    pub fn sign_ins(&self) -> Vec<SignInView> {
        self.all().iter().filter_map(|tunnel| tunnel.site()).flat_map(|site| site.sign_ins()).collect()
    }

    /// Where this sign-in waits.
    pub fn site_of(&self, id: CallId) -> Result<Arc<Site>, Failure> {
        let mut sites = self.all().into_iter().filter_map(|tunnel| tunnel.site());
        sites.find(|site| site.sign_ins().iter().any(|it| it.id == id)).ok_or_else(|| oauth::not_waiting(id))
    }

    fn all(&self) -> Vec<Arc<Tunnel>> {
        self.running.lock().values().cloned().collect()
    }

    fn to(&self, endpoint: &Name) -> Result<Arc<Tunnel>, Failure> {
        let running = self.running.lock();
        running.get(endpoint).cloned().ok_or_else(|| Failure::missing("tunnel to", endpoint, running.keys()))
    }
}

/// 256 bits that nobody can guess.
fn nonce() -> String {
    data_encoding::BASE64URL_NOPAD.encode(&gaterook_core::random::<32>())
}
