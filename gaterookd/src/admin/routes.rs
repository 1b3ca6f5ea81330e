//! What each route does.

use super::{Api, Caller, keys, refusal};
use crate::audit::{insights, query};
use axum::Extension;
use axum::body::Body;
use axum::response::Response;
use futures_util::future::BoxFuture;
use gaterook_api::audit::Record;
use gaterook_api::routes::*;
use gaterook_api::{Checkup, Failure, FailureKind, RequestView, Routine, State};
use gaterook_config::Name;
use gaterook_core::{Connector, Fault, Masker, McpServer, Selection};
use std::convert::Infallible;
use std::time::Duration;

pub fn all(api: Api) -> Api {
    let api = api
        .on(async |caller: Caller, Status {}| Ok(caller.daemon.status().await))
        .on(async |caller: Caller, Unlock {}| {
            caller.daemon.unlock(caller.keys()?).await?;
            Ok(caller.daemon.status().await)
        })
        .on(keys::recover)
        .on(keys::change_passphrase)
        .on(keys::use_keyring)
        .on(async |caller: Caller, set: SetSecret| caller.unlocked()?.setup.set_secret(set).await)
        .on(async |caller: Caller, RemoveSecret { name }| caller.unlocked()?.setup.remove_secret(&name).await)
        .on(async |caller: Caller, RotatePassword { connection, new }| {
            caller.unlocked()?.setup.rotate_password(&connection, new.map(Into::into)).await
        })
        .on(async |caller: Caller, ShowSetup {}| Ok(caller.unlocked()?.setup.view()))
        .on(async |caller: Caller, apply: Apply| caller.unlocked()?.setup.apply(apply).await)
        .on(test_connection)
        .on(show_routine)
        .on(async |caller: Caller, ShowHostKey { name }| Ok(consult(&caller, &name, |it| it.host_key()).await?.0))
        .on(show_offer)
        .on(async |caller: Caller, StartSignIn { name, redirect_uri }| {
            Ok(consult(&caller, &name, |it| Box::pin(async { mcp(it)?.start_sign_in(redirect_uri).await })).await?.0)
        })
        .on(async |caller: Caller, FinishSignIn { name, callback }| {
            consult(&caller, &name, |it| Box::pin(async { mcp(it)?.finish_sign_in(callback).await })).await.map(drop)
        })
        .on(async |caller: Caller, SearchRegistry { registry, text }| {
            caller.unlocked()?.setup.search_registry(&registry, &text).await
        })
        .on(examine_logins)
        .on(async |caller: Caller, FindSecrets { texts }| {
            let (document, keys) = (caller.unlocked()?.setup.document(), caller.keys()?);
            crate::blocking(move || document.sightings(&texts, &keys)).await
        })
        .on(async |caller: Caller, Pause { what }| caller.unlocked()?.setup.pause(what).await)
        .on(async |caller: Caller, Resume { what }| caller.unlocked()?.setup.resume(what).await)
        .on(async |caller: Caller, add: AddClient| caller.unlocked()?.setup.add_client(add, caller.uid).await)
        .on(async |caller: Caller, RevokeClient { name }| caller.unlocked()?.setup.revoke_client(&name).await)
        .on(async |caller: Caller, IssueToken { name, ttl }| {
            caller.unlocked()?.setup.issue_token(&name, ttl, &caller.daemon.mcp_url).await
        })
        .on(list_requests)
        .on(show_request)
        .on(async |caller: Caller, approval: Approve| caller.unlocked()?.gateway.approve(approval, caller.actor).await)
        .on(async |caller: Caller, ProposeUndo { id }| caller.unlocked()?.gateway.propose_undo(id).await)
        .on(async |caller: Caller, Deny { id, reason }| {
            let unlocked = caller.unlocked()?;
            match unlocked.tunnels.site_of(id) {
                Ok(site) => site.deny(id, caller.actor),
                Err(_) => unlocked.gateway.deny(id, reason.as_deref(), caller.actor).await,
            }
        })
        .on(async |caller: Caller, ListSignIns {}| Ok(caller.unlocked()?.tunnels.sign_ins()))
        .on(async |caller: Caller, consent: Consent| {
            caller.unlocked()?.tunnels.site_of(consent.id)?.consent(consent, caller.actor).await
        })
        .on(async |caller: Caller, start: StartTunnel| caller.unlocked()?.start_tunnel(start, &caller.gone).await)
        .on(async |caller: Caller, ListTunnels { endpoint }| caller.unlocked()?.tunnels.views(endpoint).await)
        .on(async |caller: Caller, StopTunnel { endpoint }| caller.unlocked()?.tunnels.stop(&endpoint).await)
        .on(async |caller: Caller, ListAudit { filter, from, limit }| {
            caller.unlocked()?.audit.read(move |sql| query::list(sql, &filter, from, limit)).await
        })
        .on(show_audit)
        .on(async |caller: Caller, ShowInsights { filter }| {
            caller.unlocked()?.audit.read(move |sql| insights(sql, &filter)).await
        })
        .on(async |caller: Caller, bypass: Bypass| caller.unlocked()?.setup.bypass(bypass).await)
        .on(async |caller: Caller, Explain { call }| {
            caller.unlocked()?.gateway.explain(call, caller.gone.clone()).await
        })
        .on(async |caller: Caller, Play { call }| caller.unlocked()?.gateway.play(call, caller.gone.clone()).await)
        .on(async |caller: Caller, ExamineExport {}| Ok(caller.unlocked()?.export_problems().await))
        .on(async |caller: Caller, CheckHead { head }| caller.unlocked()?.audit.check_head(head).await)
        .on(async |caller: Caller, VerifyAudit {}| caller.unlocked()?.verify().await)
        .on(async |caller: Caller, Acknowledge { findings }| caller.unlocked()?.acknowledge(findings).await);
    Api(api.0.route(Watch::PATH, axum::routing::post(watch)))
}

/// Asks a connection's server something on the operator's behalf.
async fn consult<T>(
    caller: &Caller,
    name: &Name,
    ask: impl for<'c> FnOnce(&'c dyn Connector) -> BoxFuture<'c, Result<T, Fault>>,
) -> Result<(T, Masker), Failure> {
    let unlocked = caller.unlocked()?;
    let (upstream, masker) = (unlocked.setup.upstream(name).await?, unlocked.gateway.catalog().masker.clone());
    // A local server may first have to be fetched.
    let patience = Duration::from_secs(if upstream.connector.mcp().is_some() { 130 } else { 30 });
    let answer = tokio::time::timeout(patience, ask(&*upstream.connector)).await;
    match answer.inspect(|result| upstream.breaker.observe(result, std::time::Instant::now())) {
        Ok(Ok(answer)) => Ok((answer, masker)),
        Ok(Err(fault)) => Err(FailureKind::Failed.because(masker.text(&fault.to_string()))),
        Err(_) => Err(FailureKind::Failed.because(format!("`{name}` gave no answer in {} s", patience.as_secs()))),
    }
}

fn mcp(connector: &dyn Connector) -> Result<&dyn McpServer, Fault> {
    connector.mcp().ok_or_else(|| Fault::Invalid("it is not an MCP server".into()))
}

async fn show_offer(caller: Caller, ShowOffer { name }: ShowOffer) -> Result<<ShowOffer as Route>::Response, Failure> {
    let (mut offer, masker) = consult(&caller, &name, |it| Box::pin(async { mcp(it)?.offer().await })).await?;
    // A pinned definition is shown to agents as it is.
    for offered in offer.values_mut().filter(|offered| masker.holds_a_secret(offered.definition.to_string().as_bytes()))
    {
        (offered.definition, offered.problem) = (serde_json::Value::Null, Some("its definition holds a secret".into()));
    }
    Ok(offer.into_iter().map(|(name, offered)| (masker.secrets_only(&name), offered)).collect())
}

async fn test_connection(caller: Caller, TestConnection { name }: TestConnection) -> Result<Checkup, Failure> {
    let (checkup, masker) = consult(&caller, &name, |connector| connector.test()).await?;
    Ok(Checkup { server: masker.text(&checkup.server).into(), ..checkup })
}

async fn examine_logins(caller: Caller, _: ExamineLogins) -> Result<<ExamineLogins as Route>::Response, Failure> {
    let names: Vec<_> = caller.unlocked()?.setup.document().config.connections.keys().cloned().collect();
    let answers =
        futures_util::future::join_all(names.iter().map(|name| consult(&caller, name, |it| it.reach()))).await;
    let answers = answers.into_iter().map(|answer| answer.map(|(reach, _)| reach).map_err(|failure| failure.message));
    Ok(names.into_iter().zip(answers).collect())
}

async fn show_routine(caller: Caller, ShowRoutine { connection, name }: ShowRoutine) -> Result<Routine, Failure> {
    let (routine, masker) = consult(&caller, &connection, |connector| connector.routine(name)).await?;
    Ok(Routine { definition: masker.secrets_only(&routine.definition), ..routine })
}

async fn list_requests(caller: Caller, ListRequests { all }: ListRequests) -> Result<Vec<RequestView>, Failure> {
    let gateway = &caller.unlocked()?.gateway;
    if all {
        return Ok(gateway.requests(Selection::Latest(200)).await?);
    }
    let mut open = gateway.requests(Selection::InState(State::Running)).await?;
    open.extend(gateway.requests(Selection::InState(State::Pending)).await?);
    Ok(open)
}

async fn show_request(caller: Caller, ShowRequest { id, refresh }: ShowRequest) -> Result<RequestView, Failure> {
    let unlocked = caller.unlocked()?;
    let request = unlocked.gateway.show(id, refresh).await?;
    // An audit that cannot be written stops the approval. It need not stop the looking.
    if request.state == State::Pending
        && let Err(error) = unlocked.audit.notified(id, caller.actor).await
    {
        tracing::warn!("cannot record that request {id} was shown: {error}");
    }
    Ok(request)
}

async fn show_audit(caller: Caller, ShowAudit { of }: ShowAudit) -> Result<Vec<Record>, Failure> {
    let records = caller.unlocked()?.audit.read(move |sql| query::story(sql, of)).await?;
    if records.is_empty() {
        Err(FailureKind::NotFound.because("the audit has no such call or record"))
    } else {
        Ok(records)
    }
}

/// The stream ends for a listener who falls behind, since one with a hole in it would mislead.
async fn watch(Extension(caller): Extension<Caller>) -> Response {
    let stream = |records| {
        futures_util::stream::unfold(records, async |mut records: tokio::sync::broadcast::Receiver<_>| {
            let line = format!("{}\n", records.recv().await.ok()?);
            Some((Ok::<_, Infallible>(line), records))
        })
    };
    caller.unlocked().map_or_else(refusal, |open| Response::new(Body::from_stream(stream(open.store.subscribe()))))
}
