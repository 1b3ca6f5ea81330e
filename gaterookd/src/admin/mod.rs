//! The admin API, on a Unix socket. The guard runs before any route and knows them only by their declared access.

mod guard;
mod keys;
mod routes;

use crate::daemon::Daemon;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use gaterook_api::routes::Route;
use gaterook_api::{Failure, FailureKind, MAX_MESSAGE_BYTES};
use guard::{Caller, Peer};
use std::sync::Arc;
use tokio::net::UnixListener;

pub async fn serve(listener: UnixListener, daemon: Arc<Daemon>) {
    let app = routes::all(Api(Router::new()))
        .0
        .fallback(async || refusal(FailureKind::NotFound.because("there is no such route; do the versions differ?")))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .layer(axum::middleware::from_fn_with_state(daemon, guard::guard));
    if let Err(cause) = axum::serve(listener, app.into_make_service_with_connect_info::<Peer>()).await {
        tracing::error!("the admin API stopped: {cause}");
    }
}

struct Api(Router);

impl Api {
    fn on<R: Route<Response: Send>, F>(self, handle: impl Fn(Caller, R) -> F + Copy + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<R::Response, Failure>> + Send + 'static,
    {
        let handler = move |Extension(caller), body: Result<Bytes, BytesRejection>| async move {
            let answer = async {
                let body = body.map_err(|_| FailureKind::Invalid.because("the request is cut off, or over 4 MiB"))?;
                let request = serde_json::from_slice(&body).map_err(|cause| FailureKind::Invalid.because(cause))?;
                // In a task of its own, so that a caller who hangs up leaves nothing half done.
                tokio::spawn(handle(caller, request)).await.map_err(|panic| FailureKind::Failed.because(panic))?
            };
            answer.await.map_or_else(refusal, |response| Json(response).into_response())
        };
        Self(self.0.route(R::PATH, post(handler)))
    }
}

fn refusal(failure: Failure) -> Response {
    let status = match failure.kind {
        FailureKind::Usage | FailureKind::Invalid => StatusCode::BAD_REQUEST,
        FailureKind::NotFound => StatusCode::NOT_FOUND,
        FailureKind::Conflict => StatusCode::CONFLICT,
        FailureKind::Refused => StatusCode::FORBIDDEN,
        FailureKind::Locked | FailureKind::NotRunning => StatusCode::SERVICE_UNAVAILABLE,
        FailureKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(failure)).into_response()
}
