//! HTTP for strangers: so many connections, so large a head, and so long to send it.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIME: Duration = Duration::from_secs(5);

/// Dropping it closes every connection.
pub async fn serve<F>(socket: &TcpListener, answer: impl Fn(Request) -> F + Clone + Send + 'static) -> Infallible
where
    F: Future<Output = Response> + Send + 'static,
{
    let (mut connections, mut http) = (JoinSet::new(), http1::Builder::new());
    // One request each: a connection from a proxy on loopback costs little, and an idle one would hold a place.
    http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES).timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            // Most likely there are no files left, which takes time to mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (_, answer) = (stream.set_nodelay(true), answer.clone());
        let service = service_fn(move |request: Request<_>| answer(request.map(Body::new)).map(guarded));
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

fn guarded(mut response: Response) -> Result<Response, Infallible> {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}
