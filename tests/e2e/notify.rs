//! A person who is not looking hears of a request, and of none of its arguments.

use crate::harness::*;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

const HEADLINE: &str = "Gaterook: agent waits for you to review a change to shop (dev)";

#[test]
fn the_daemon_runs_a_command_and_posts_to_a_webhook_that_it_keeps_secret() {
    let (database, listener) = (Database::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let rook = Rook::serving(&database);
    let (told, url) = (rook.write("told", ""), format!("http://{}/hook-canary", listener.local_addr().unwrap()));
    for (wrong, why) in [
        ("command = ['sh']", "whole path"),
        ("webhook = 'hook-canary'", "http URL"),
        ("webhook = 'secret:shop'", "no secret `shop`"),
    ] {
        let file = rook.write("wrong.toml", format!("[notify]\n{wrong}"));
        assert_has!(rook.fails(1, &["config", "apply", &file, "--yes"]), why);
    }
    rook.apply(&format!("[notify]\nwebhook = '{url}'\ncommand = ['/bin/sh', '-c', '{{ cat; env; }} >{told}']"));
    let exported = rook.ok(&["config", "export"]);
    assert_eq!(rook.apply(&exported)["changes"], serde_json::json!([]));

    let handle = rook.agent().propose(SHIP);
    let (mut stream, mut posted) = (listener.accept().unwrap().0, Vec::new());
    BufReader::new(&stream).read_until(b'}', &mut posted).unwrap();
    stream.write_all(b"HTTP/1.1 500 No\r\ncontent-length: 0\r\n\r\n").unwrap();
    eventually("both were done", || {
        fs::read_to_string(&told).unwrap().contains(&handle) && rook.log().contains("answered 500")
    });
    for heard in [String::from_utf8(posted).unwrap(), fs::read_to_string(&told).unwrap()] {
        assert!(heard.contains(HEADLINE) && heard.contains(&handle) && !heard.contains("shipped"), "{heard}");
    }
    assert!(![exported, rook.log(), rook.ok(&["audit", "history"])].concat().contains("canary"));
    assert_eq!(rook.agent().status(&handle)["status"], "pending");
}

#[test]
#[cfg(target_os = "linux")]
fn the_dashboard_and_watch_tell_the_desktop() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    // The bus is real. No desktop is behind it, so a monitor shows what one would be sent.
    let address = format!("unix:path={}", rook.home().with_file_name("bus").display());
    let policy = r#"<allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/>"#;
    let config =
        format!(r#"<busconfig><listen>{address}</listen><policy context="default">{policy}</policy></busconfig>"#);
    let mut bus = Command::new("dbus-daemon");
    bus.args(["--nofork", "--print-address", "--config-file", &rook.write("bus.xml", config)])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut bus = need!(bus.spawn().ok().or_else(|| missing("dbus-daemon")));
    bus.stdout.take().unwrap().read_exact(&mut [0; 4]).unwrap();
    let mut monitor = Terminal::run(Command::new("dbus-monitor").args(["--address", &address]));
    monitor.expect("NameLost");

    rook.agent().propose(SHIP);
    for command in [&["tui"][..], &["approval", "watch"]] {
        let _open = Terminal::of_size(rook.operator(command).env("DBUS_SESSION_BUS_ADDRESS", &address), 80, 24);
        monitor.expect("member=Notify").expect(HEADLINE);
    }
    bus.kill().and(bus.wait()).unwrap();
    assert!(!monitor.screen().contains("shipped"));
}
