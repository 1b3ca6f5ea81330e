//! One tunnel's life: find its address, check it, serve there, and start its program again when that ends.

use super::address::{Origin, Proof};
use super::listener;
use super::plan::Plan;
use super::program::Program;
use super::site::Site;
use super::web::Refusal;
use crate::daemon::Unlocked;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use gaterook_api::audit::{Event, Happening};
use gaterook_api::remote::TunnelView;
use gaterook_config::Name;
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// Tells the operator how the start went.
type Report = oneshot::Sender<Result<TunnelView, String>>;

pub struct Tunnel {
    daemon: Arc<Unlocked>,
    plan: Plan,
    local: SocketAddr,
    proof: Proof,
    state: Mutex<State>,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Absent until an address has been checked.
    site: Option<Arc<Site>>,
    /// Why its program is being started again.
    problem: Option<String>,
    signed_out: Vec<Name>,
}

impl Tunnel {
    pub fn new(daemon: Arc<Unlocked>, plan: Plan, local: SocketAddr) -> Arc<Self> {
        let (proof, (state, stopping, stopped)) = (Proof::new(daemon.tunnels.own_port), Default::default());
        Arc::new(Self { daemon, plan, local, proof, state, stopping, stopped })
    }

    pub fn site(&self) -> Option<Arc<Site>> {
        self.state.lock().site.clone()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.stopped.cancelled().await;
    }

    pub async fn examine(&self) -> TunnelView {
        let known = self.state.lock().problem.clone();
        self.view(match (known, self.site()) {
            (None, Some(site)) => self.proof.check(&site.origin).await.err(),
            (known, _) => known.or(Some("it is starting or stopping".into())),
        })
    }

    fn view(&self, problem: Option<String>) -> TunnelView {
        let resource = self.site().map(|site| site.resource.clone());
        TunnelView {
            endpoint: self.plan.endpoint.clone(),
            carrier: self.plan.carrier.clone(),
            listener: self.local,
            clients: resource.iter().flat_map(|it| self.daemon.setup.document().clients_at(it)).collect(),
            url: resource.filter(|_| problem.is_none()),
            problem,
            is_stable: self.plan.address.is_some(),
            signed_out: self.state.lock().signed_out.clone(),
        }
    }

    pub async fn run(self: Arc<Self>, socket: TcpListener, report: Report) {
        let (mut program, mut report, tunnel) = (None, Some(report), self.clone());
        let why = tokio::select! {
            never = listener::serve(&socket, move |request| tunnel.clone().answer(request)) => match never {},
            why = self.carry(&mut program, &mut report) => why,
            why = self.lose_the_endpoint() => why,
            () = self.stopping.cancelled() => "it was told to stop".into(),
        };
        if self.state.lock().site.take().is_some() {
            let detail = format!("to {}, as {why}", self.plan.endpoint);
            tracing::info!("ended the tunnel {detail}");
            self.daemon.store.note(None, Event::Daemon { what: Happening::TunnelStopped, detail: Some(detail) });
        }
        let why = self.end(&mut program, why).await;
        // Only now, so that no other server can take a port to which the public is still being sent.
        drop(socket);
        self.daemon.tunnels.running.lock().remove(&self.plan.endpoint);
        self.stopped.cancel();
        if let Some(report) = report {
            let _ = report.send(Err(why));
        }
    }

    async fn answer(self: Arc<Self>, request: Request) -> Response {
        match self.site() {
            _ if request.uri().path() == self.proof.path => self.proof.answer.clone().into_response(),
            Some(site) => site.answer(request).await,
            None => Refusal::unavailable("this address has not been checked yet").into_response(),
        }
    }

    async fn lose_the_endpoint(&self) -> String {
        let mut changes = self.daemon.gateway.watch_catalog();
        loop {
            if let Err(failure) = self.daemon.setup.document().may_be_public(&self.plan.endpoint) {
                return failure.message;
            } else if changes.changed().await.is_err() {
                return "the daemon is stopping".into();
            }
        }
    }

    /// It ends only if the first start fails.
    async fn carry(&self, program: &mut Option<Program>, report: &mut Option<Report>) -> String {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let why = match self.connect(program).await {
                Ok(()) => {
                    if let Some(report) = report.take() {
                        let _ = report.send(Ok(self.view(None)));
                    }
                    let (since, why) = (Instant::now(), ended(program).await);
                    if since.elapsed() > LONGEST_PAUSE {
                        pause = SHORTEST_PAUSE;
                    }
                    why
                }
                Err(why) if report.is_some() => return why,
                Err(why) => why,
            };
            let why = self.end(program, why).await;
            tracing::warn!("the tunnel to {} is down, and will be started again: {why}", self.plan.endpoint);
            self.state.lock().problem = Some(format!("it is being started again, as {why}"));
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn connect(&self, program: &mut Option<Program>) -> Result<(), String> {
        let Plan { address, wait, .. } = &self.plan;
        let deadline = Instant::now() + wait.get();
        *program =
            Program::start(&self.plan, self.local).await.map_err(|cause| format!("no warden starts: {cause}"))?;
        let origin = match (address, program.as_mut()) {
            (None, Some(program)) => {
                let named = timeout_at(deadline, program.address()).await;
                named.map_err(|_| format!("the program named no address in {wait}"))?
            }
            _ => address.clone(),
        };
        let Some(origin) = origin else { return Err(ended(program).await) };
        tokio::select! {
            checked = self.proof.check_until(&origin, deadline) => checked?,
            why = ended(program) => return Err(why),
        }
        if self.site().is_none_or(|site| site.origin != origin) {
            self.publish(origin).await?;
        }
        self.state.lock().problem = None;
        Ok(())
    }

    /// Nothing is served at an address before that is on record.
    async fn publish(&self, origin: Origin) -> Result<(), String> {
        let site = Arc::new(Site::new(self.daemon.clone(), &self.plan, origin, self.local));
        let (moving, detail) = (site.clone(), format!("{} through {}", site.resource, self.plan.carrier));
        // In a task of its own, so that a stop leaves no change of set-up half made.
        let moved = tokio::spawn(async move { moving.daemon.setup.move_to(&moving.endpoint, &moving.resource).await });
        let signed_out = moved.await.map_err(|panic| panic.to_string())?.map_err(|failure| failure.message)?;
        tracing::info!("serving {detail}");
        let started = Event::Daemon { what: Happening::TunnelStarted, detail: Some(detail) };
        self.daemon.store.transact(|tx| tx.record(None, started)).await.map_err(|error| error.0)?;
        *self.state.lock() = State { site: Some(site), problem: None, signed_out };
        Ok(())
    }

    /// Ends the program, and adds its last words to `why`.
    async fn end(&self, program: &mut Option<Program>, why: String) -> String {
        let Some(program) = program.take() else { return why };
        let printed = program.end().await;
        why + &self.daemon.gateway.catalog().masker.secrets_only(&printed)
    }
}

/// The operator's own proxy is not watched.
async fn ended(program: &mut Option<Program>) -> String {
    match program {
        Some(program) => program.ended().await,
        None => std::future::pending().await,
    }
}
