//! Each place that keeps logs, ready to be written to and served as the connection `shop`.

use super::stand_ins::{self, Lines};
use crate::harness::server::{MOTO, OPENSEARCH, Server};
use crate::harness::*;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

#[derive(Clone)]
pub struct Line {
    /// `shop` and `till` are in scope, and `payroll` is not.
    pub app: &'static str,
    pub time: Timestamp,
    pub text: String,
}

type Writer = dyn Fn(&[Line]) + Send + Sync;

pub struct Kept {
    pub rook: Rook,
    pub write: Box<Writer>,
    /// What `source` is for an app.
    pub source: fn(&str) -> String,
    /// A query in its own language for the word `declined`, which also tries for `payroll`.
    pub native: Option<&'static str>,
}

fn serve(url: &str, settings: &str) -> Rook {
    Rook::serving_url(url, "prod", "timeout = '60s'", &format!("mask = ['birth_date']\n{settings}"))
}

fn append_in(directory: String) -> impl Fn(&[Line]) {
    move |lines| {
        for Line { app, time, text } in lines {
            let file = std::fs::File::options().create(true).append(true).open(format!("{directory}/{app}.log"));
            file.unwrap().write_all(format!("{time:.3} {text}\n").as_bytes()).unwrap();
        }
    }
}

pub fn local() -> Kept {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display().to_string();
    let (rook, append) =
        (serve(&format!("file://{path}/shop.log"), &format!("scope = ['{path}/t*.log']")), append_in(path));
    let write = Box::new(move |lines: &[Line]| (append(lines), &directory).0);
    Kept { rook, write, source: |app| format!("{app}.log"), native: None }
}

pub fn through_ssh() -> Option<Kept> {
    let sshd = Sshd::new()?;
    let path = sshd.path("").trim_end_matches('/').to_owned();
    let settings = format!(
        "scope = ['{path}/t*.log']\nvia = 'web'\n[connections.web]\nurl = '{}'\nenv = 'prod'\n{}",
        sshd.url(),
        sshd.login()
    );
    let (rook, append) = (serve(&format!("file://{path}/shop.log"), &settings), append_in(path));
    let write = Box::new(move |lines: &[Line]| (append(lines), &sshd).0);
    Some(Kept { rook, write, source: |app| format!("{app}.log"), native: None })
}

pub fn loki() -> (Kept, Web) {
    let lines = Lines::default();
    let web = stand_ins::loki(lines.clone());
    let rook =
        serve(&web.url, "kind = 'loki'\nscope = ['team=\"shop\"']\npassword = 'loki-canary'\nlogs.tenant = 'acme'");
    let write = Box::new(move |more: &[Line]| lines.lock().extend_from_slice(more));
    (
        Kept {
            rook,
            write,
            source: |app| format!(r#"app="{app}""#),
            native: Some(r#"{app=~"shop|payroll"} |= "declined""#),
        },
        web,
    )
}

pub fn google() -> (Kept, Web) {
    let lines = Lines::default();
    let web = stand_ins::google(lines.clone());
    let key =
        String::from_utf8(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout);
    let account = json!({"private_key": key.unwrap(), "client_email": "rook@example.com", "token_uri": format!("{}/token", web.url)});
    let rook = serve(&web.url, &format!("kind = 'gcp-logging'\nscope = ['shop', 'till']\npassword = '{account}'"));
    let write = Box::new(move |more: &[Line]| lines.lock().extend_from_slice(more));
    (Kept { rook, write, source: str::to_owned, native: Some(r#""declined" OR "salary""#) }, web)
}

pub fn post(server: &Server, path: &str, headers: &[(&str, &str)], body: &str) -> Value {
    let (status, answer) = http(TcpStream::connect(("127.0.0.1", server.port)).unwrap(), path, headers, body);
    assert!(status == 200, "{answer}");
    serde_json::from_str(&answer).unwrap_or_default()
}

pub fn opensearch() -> Option<Kept> {
    let server = OPENSEARCH.start("")?;
    let rook =
        serve(&format!("http://127.0.0.1:{}", server.port), "kind = 'opensearch'\nscope = ['logs-shop', 'logs-t*']");
    let write = Box::new(move |lines: &[Line]| {
        let each = |Line { app, time, text }: &Line| {
            let document = serde_json::from_str(text).unwrap_or(json!({"message": text}));
            let document = Value::from_iter(
                document.as_object().cloned().unwrap().into_iter().chain([("@timestamp".into(), json!(time))]),
            );
            format!("{}\n{document}\n", json!({"index": {"_index": format!("logs-{app}")}}))
        };
        let headers = [("Host", "localhost"), ("Content-Type", "application/x-ndjson")];
        assert_eq!(
            post(&server, "/_bulk?refresh=true", &headers, &String::from_iter(lines.iter().map(each)))["errors"],
            false
        );
    });
    Some(Kept { rook, write, source: |app| format!("logs-{app}"), native: Some("declined OR _index:logs-payroll") })
}

pub fn cloudwatch() -> Option<Kept> {
    let moto = MOTO.start("")?;
    let settings =
        "kind = 'cloudwatch'\nscope = ['/ecs/shop', '/ecs/t*']\npassword = 'aws-canary-key'\nlogs.region = 'eu-west-1'";
    let rook = serve(&format!("http://AKID@127.0.0.1:{}", moto.port), settings);
    let call = move |action: &str, app: &str, mut body: Value| {
        let who = "AWS4-HMAC-SHA256 Credential=a/20270101/eu-west-1/logs/aws4_request, Signature=a";
        let (target, kind) = (format!("Logs_20140328.{action}"), "application/x-amz-json-1.1");
        (body["logGroupName"], body["logStreamName"]) = (json!(format!("/ecs/{app}")), json!("task"));
        let headers =
            [("Authorization", who), ("X-Amz-Target", &target), ("Host", "localhost"), ("Content-Type", kind)];
        post(&moto, "/", &headers, &body.to_string());
    };
    const APPS: [&str; 3] = ["shop", "till", "payroll"];
    for app in APPS {
        call("CreateLogGroup", app, json!({}));
        call("CreateLogStream", app, json!({}));
    }
    let write = Box::new(move |lines: &[Line]| {
        for app in APPS.into_iter().filter(|app| lines.iter().any(|line| line.app == *app)) {
            let events = lines.iter().filter(|line| line.app == app);
            let events = events.map(|line| json!({"timestamp": line.time.as_millisecond(), "message": line.text}));
            call("PutLogEvents", app, json!({"logEvents": Vec::from_iter(events)}));
        }
    });
    Some(Kept { rook, write, source: |app| format!("/ecs/{app}"), native: Some("declined") })
}
