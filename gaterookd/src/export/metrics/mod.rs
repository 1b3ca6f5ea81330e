//! Serves `GET /metrics`. While that is off, nothing is counted.

mod page;
mod tally;

use crate::daemon::Unlocked;
use futures_util::{StreamExt, stream};
use gaterook_config::Metrics;
use parking_lot::Mutex;
use reqwest::{StatusCode, Url};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tally::Tally;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 8 << 10;
/// For a connection's whole life, which is one request.
const PATIENCE: Duration = Duration::from_secs(5);
/// A page is served again for this long, so that no rate of scrapes can keep the store busy.
const FRESH: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_secs(1);

struct Server<'a> {
    daemon: &'a Unlocked,
    tally: Arc<Mutex<Tally>>,
    allow_remote: bool,
    page: tokio::sync::Mutex<Option<(Instant, Arc<str>)>>,
}

pub async fn keep_serving(daemon: &Unlocked, settings: Option<Metrics>) {
    let problem = &daemon.export.metrics;
    *problem.lock() = None;
    let Some(Metrics { listen: Some(address), allow_remote }) = settings else { return };
    let (listener, tally) = loop {
        match TcpListener::bind(address).await.and_then(|it| Ok((it, Tally::start(daemon.store.subscribe())?))) {
            Ok(both) => break both,
            Err(cause) if problem.lock().replace(format!("cannot listen on {address}: {cause}")).is_none() => {
                tracing::warn!("metrics are not served until {address} can be listened on: {cause}");
            }
            Err(_) => {}
        }
        tokio::time::sleep(REST).await;
    };
    *problem.lock() = None;
    tracing::info!("serving metrics at http://{address}/metrics");
    let server = &Server { daemon, tally, allow_remote, page: Default::default() };
    let connections = stream::poll_fn(|context| listener.poll_accept(context).map(Some));
    let serve = |accepted: io::Result<(TcpStream, _)>| async move {
        match accepted {
            Ok((stream, _)) => drop(tokio::time::timeout(PATIENCE, server.answer(stream)).await),
            // As when no file can be opened, which trying again at once would not mend.
            Err(_) => tokio::time::sleep(REST).await,
        }
    };
    connections.for_each_concurrent(MAX_CONNECTIONS, serve).await;
}

impl Server<'_> {
    async fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)), String::new());
        while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).await? > 0 {}
        let (status, body) = match self.refusal(&head) {
            Some((status, why)) => (status, format!("{why}\n").into()),
            None => match self.page().await {
                Ok(page) => (StatusCode::OK, page),
                Err(failure) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{failure}\n").into()),
            },
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).await?;
        stream.write_all(body.as_bytes()).await
    }

    fn refusal(&self, head: &str) -> Option<(StatusCode, &'static str)> {
        let mut words = head.split([' ', '?']);
        let mut headers = head.lines().filter_map(|line| line.split_once(':'));
        let host = headers.find(|(name, _)| name.eq_ignore_ascii_case("host")).map_or("", |(_, host)| host.trim());
        Some(if !head.ends_with("\r\n\r\n") {
            (StatusCode::BAD_REQUEST, "the request is cut short, or over 8 KiB")
        } else if !self.allow_remote && !is_loopback(host) {
            // Or a web page could read this, by pointing its own name here.
            (StatusCode::FORBIDDEN, "the Host must be localhost or a loopback address, unless allow_remote is set")
        } else if words.next() != Some("GET") {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET is served")
        } else if words.next() != Some("/metrics") {
            (StatusCode::NOT_FOUND, "only /metrics is served")
        } else {
            return None;
        })
    }

    async fn page(&self) -> Result<Arc<str>, gaterook_api::Failure> {
        let mut kept = self.page.lock().await;
        if let Some((_, page)) = kept.as_ref().filter(|(made, _)| made.elapsed() < FRESH) {
            return Ok(page.clone());
        }
        let page = page::write(self.daemon, self.tally.clone()).await?;
        Ok(kept.insert((Instant::now(), page.into())).1.clone())
    }
}

fn is_loopback(host: &str) -> bool {
    let is_it = |name: &str| {
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    Url::parse(&format!("http://{host}")).is_ok_and(|url| url.host_str().is_some_and(is_it))
}
