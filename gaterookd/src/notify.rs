//! Tells of each new request by the operator's command and webhook. Neither is given an argument of the call.

use crate::daemon::Unlocked;
use crate::setup::Setup;
use gaterook_api::{RequestView, show};
use secrecy::ExposeSecret;
use serde_json::json;
use std::io;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::sync::broadcast::error::RecvError;

const PATIENCE: Duration = Duration::from_secs(10);

/// One request at a time, so that a slow receiver is never sent a flood.
pub async fn keep_notifying(daemon: &Unlocked) {
    let mut arrivals = daemon.gateway.arrivals();
    loop {
        let request = match arrivals.recv().await {
            Ok(request) => request,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let command = daemon.setup.document().config.notify.clone().map(|notify| notify.command).unwrap_or_default();
        tokio::join!(attempt("command", run(&command, &request)), attempt("webhook", post(&daemon.setup, &request)));
    }
}

async fn attempt(what: &str, work: impl Future<Output = io::Result<()>>) {
    if let Err(cause) = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|late| Err(late.into())) {
        tracing::warn!("the notify {what} failed: {cause}");
    }
}

async fn run(command: &[String], request: &RequestView) -> io::Result<()> {
    let [program, arguments @ ..] = command else { return Ok(()) };
    let (mut command, headline) = (tokio::process::Command::new(program), show::headline(request));
    command.args(arguments).env("GATEROOK_MESSAGE", &headline).env("GATEROOK_REQUEST", request.id.to_string());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // It need not read it.
        let _ = input.write_all(format!("{headline}\n").as_bytes()).await;
    }
    let status = child.wait().await?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

async fn post(setup: &Setup, request: &RequestView) -> io::Result<()> {
    let Some(url) = setup.webhook().await.map_err(io::Error::other)? else { return Ok(()) };
    let RequestView { id, client, connection, env, class, expires_at, .. } = request;
    let body = json!({"text": show::headline(request), "id": id, "client": client, "connection": connection,
                      "env": env, "class": class, "expires_at": expires_at});
    let send = async {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
        client.post(url.expose_secret()).json(&body).send().await
    };
    let status = send.await.map_err(|cause| io::Error::other(cause.without_url()))?.status();
    if status.is_success() { Ok(()) } else { Err(io::Error::other(format!("it answered {status}"))) }
}
