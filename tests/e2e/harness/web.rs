//! An HTTP server that keeps each request, and answers as its test says.

use parking_lot::Mutex;
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub struct Web {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Debug, Clone)]
pub struct Seen {
    /// The method and the target, as in `GET /a?b=c`.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub struct Answer {
    /// With 0, the server hangs up instead.
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Seen {
    /// Its values, joined by commas.
    pub fn header(&self, name: &str) -> String {
        Vec::from_iter(self.headers.iter().filter(|(it, _)| it == name).map(|(_, value)| value.as_str())).join(",")
    }

    pub fn path(&self) -> &str {
        self.line.split([' ', '?']).nth(1).unwrap()
    }

    fn read(stream: &mut BufReader<TcpStream>) -> Option<Self> {
        let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = head.next()?.rsplit_once(' ')?.0.into();
        let headers =
            head.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
        let mut seen = Self { line, headers: headers.collect(), body: String::new() };
        stream.take(seen.header("content-length").parse().unwrap_or(0)).read_to_string(&mut seen.body).ok()?;
        Some(seen)
    }
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into() }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, body.to_string()).with("Content-Type", "application/json")
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }
}

impl Web {
    pub fn start(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let web = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let all = web.seen.clone();
        let serve = move |stream: TcpStream| {
            stream.set_nodelay(true).ok()?;
            let mut stream = BufReader::new(stream);
            loop {
                let seen = Seen::read(&mut stream)?;
                all.lock().push(seen.clone());
                let Answer { status, headers, body } = Some(answer(&seen)).filter(|answer| answer.status > 0)?;
                let head = format!("HTTP/1.1 {status} .\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
                let body = if seen.line.starts_with("HEAD") { &[][..] } else { &body };
                stream.get_mut().write_all(&[head.as_bytes(), body].concat()).ok()?;
            }
        };
        std::thread::spawn(move || {
            for (stream, serve) in listener.incoming().map(Result::unwrap).zip(std::iter::repeat(serve)) {
                std::thread::spawn(move || -> Option<()> { serve(stream) });
            }
        });
        web
    }

    /// The requests since this was last asked.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock())
    }

    pub fn lines(&self) -> Vec<String> {
        self.take().into_iter().map(|seen| seen.line).collect()
    }
}
