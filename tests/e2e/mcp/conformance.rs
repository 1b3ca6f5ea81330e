//! The official conformance suite. It also fails if a scenario that is listed as declined passes.

use crate::harness::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];

fn suite(arguments: &[&str], revision: &str) -> Option<Command> {
    let mut suite = Command::new("node");
    suite.arg(node_module("conformance/dist/index.js")?).args(arguments).args(["--requirements", revision]);
    suite.args(["--expected-failures", &in_tree(&format!("tests/cases/declined-{revision}.yaml"))]);
    Some(suite)
}

fn must_pass(suite: Command) {
    let ran = Ran::from(suite);
    assert_eq!(ran.code, 0, "{}\n{}", ran.stdout, ran.stderr);
}

/// The suite cannot send a token, so this adds one after each request's first line.
fn with_token(http: Http) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}{}", listener.local_addr().unwrap(), http.path);
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let (mut server, header) = (
                TcpStream::connect(&http.address).unwrap(),
                format!(" HTTP/1.1\r\nAuthorization: Bearer {}\r\n", http.token),
            );
            let (mut from_server, mut to_client, mut buffer) =
                (server.try_clone().unwrap(), client.try_clone().unwrap(), [0; 1 << 16]);
            std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
            std::thread::spawn(move || {
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    server.write_all(
                        String::from_utf8_lossy(&buffer[..length]).replacen(" HTTP/1.1\r\n", &header, 1).as_bytes(),
                    )?;
                }
                server.shutdown(std::net::Shutdown::Both)
            });
        }
    });
    url
}

#[test]
fn the_suite_passes_through_the_gateway() {
    let Fixture { rook, .. } = need!(Fixture::new("", "resources = true\nprompts = true"));
    let url = with_token(Http::of(&rook, "agent"));
    for revision in REVISIONS {
        must_pass(need!(suite(&["server", "--url", &url], revision)));
    }
}

#[test]
fn the_suite_passes_on_the_client() {
    let driver = format!("{} {}", need!(python()), in_tree("tests/clients/conformance.py"));
    for revision in REVISIONS {
        let (rook, mut suite) = (
            Rook::with_policy("timeout = '10s'"),
            need!(suite(&["client", "--command", &driver, "--timeout", "600000"], revision)),
        );
        let (home, passphrase) = (rook.home(), rook.write("passphrase", PASSPHRASE));
        suite.env(
            "GATEROOK",
            format!("'{}' --yes --home '{}' --passphrase-file '{passphrase}'", gaterook().display(), home.display()),
        );
        must_pass(suite);
    }
}
