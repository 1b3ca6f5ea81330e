//! SSH, HTTP and Kubernetes through the bridge, beside the native client.

use crate::harness::*;
use crate::{median, report};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

pub fn run() {
    let sshd = need!(Sshd::new());
    let rook = sshd.serve("", "hello = { effect = 'read', command = ['echo', 'hello'] }");
    let (mut agent, known) = (rook.agent(), rook.write("known_hosts", format!("* {}", sshd.read("host.pub"))));
    let mut ssh = Command::new("ssh");
    ssh.args([
        "-F",
        "none",
        "-i",
        &sshd.path("client"),
        "-o",
        &format!("UserKnownHostsFile={known}"),
        &sshd.url(),
        "echo hello",
    ]);
    report("a fresh `ssh host command`", median(31, || assert_eq!(ssh.output().unwrap().stdout, b"hello\n")));
    report("a runbook", median(501, || assert_has!(agent.call("ssh_run", json!({"runbook": "hello"})), "hello")));

    for (what, rows) in [("100 bytes", 1), ("25 KB", 250)] {
        let body =
            json!(vec![json!({"id": 1001, "status": "pending", "total": "15.01", "note": "x".repeat(40)}); rows])
                .to_string()
                + "\n";
        let web = Web::start(move |_| Answer::new(200, body.clone()).with("Content-Type", "application/json"));
        let rook = Rook::serving_url(&web.url, "dev", "", "password = 'a token of the api'");
        let (mut agent, mut bare) =
            (rook.agent(), BufReader::new(std::net::TcpStream::connect(&web.url[7..]).unwrap()));
        let fetch = || {
            bare.get_mut().write_all(b"GET /a HTTP/1.1\r\n\r\n").unwrap();
            assert!(bare.by_ref().lines().any(|line| line.unwrap().contains("pending")));
        };
        report(&format!("a GET of {what}, on a bare socket"), median(3001, fetch));
        report(
            &format!("http_get of {what}"),
            median(3001, || assert_has!(agent.call("http_get", json!({"path": "/a"})), "pending")),
        );
        report(
            "list_connections, which is the gateway alone",
            median(3001, || drop(agent.call("list_connections", json!({})))),
        );
    }

    cluster();

    let file = need!(github_openapi());
    rook.ok(&["connection", "add", "api", &Web::start(|_| Answer::new(204, "")).url]);
    let import = || drop(rook.ok(&["connection", "openapi", "api", &file, "--operation", "pulls/*,issues/*"]));
    report(
        &format!("importing from GitHub's OpenAPI, of {} MB", std::fs::metadata(&file).unwrap().len() / 1_000_000),
        median(1, import),
    );
}

fn cluster() {
    let (kube, path) = (need!(Kube::with("bench")), "/api/v1/namespaces/bench/configmaps");
    (0..100).for_each(|i| drop(kube.create(path, json!({"metadata": {"name": format!("c{i}")}, "data": {"a": "b"}}))));
    let rook = kube.serving("dev", "bench", "");
    let mut agent = rook.agent();
    for (what, name) in [("one object", Some("c7")), ("a list of 100", None)] {
        let (path, arguments) = (format!("{path}/{}", name.unwrap_or_default()), json!({"kind": "cm", "name": name}));
        report(&format!("{what}, from the API server"), median(101, || assert_has!(kube.get(&path), "c7")));
        report("by k8s_get", median(101, || assert_has!(agent.call("k8s_get", arguments.clone()), "c7")));
    }
}
