//! Starting, supervising and ending a tunnel, and what its listener does not serve.

use super::*;
use data_encoding::BASE64;
use gaterook_api::{PASSPHRASE_HEADER, routes};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

fn pid(run: &Value) -> Pid {
    Pid::from_raw(run["pid"].as_i64().unwrap().try_into().unwrap()).unwrap()
}

#[test]
fn each_program_gets_its_arguments_and_ends_with_its_tunnel_or_the_daemon() {
    let mut stage = need!(Stage::new());
    let origin = stage.carrier.origin();
    let (cloudflared, ngrok) =
        ("tunnel --config /dev/null --no-autoupdate", "http TARGET --log stdout --log-format json --inspect=false");
    for (with, more, expected) in [
        ("cloudflared", &[][..], format!("{cloudflared} --url TARGET")),
        ("cloudflared", &["--url", &origin, "--name", "work"], format!("{cloudflared} run --url TARGET work")),
        ("ngrok", &[], ngrok.into()),
        ("ngrok", &["--url", &origin], format!("{ngrok} --url {origin}")),
    ] {
        let (site, run) = (stage.start("debug", with, more), stage.carrier.last_run());
        assert_eq!(
            (site.url.to_string(), &site.view["is_stable"]),
            (format!("{origin}/mcp/debug"), &json!(!more.is_empty()))
        );
        let expected = expected.replace("TARGET", &format!("http://{}", site.listener));
        assert_eq!(run["args"], json!(Vec::from_iter(expected.split(' '))));
        assert!(!run["env"].to_string().contains("DAEMONS_OWN"));
        assert_has!(stage.rook.ok(&["status"]), "Tunnels  to debug");
        stage.rook.ok(&["tunnel", "stop", "debug"]);
        assert!(test_kill_process(pid(&run)).is_err() && std::net::TcpStream::connect(site.listener).is_err());
    }
    assert_has!(stage.rook.fails(1, &["tunnel", "stop", "debug"]), "no tunnel to `debug`");

    stage.publish();
    stage.restart();
    assert!(!stage.carrier.is_listening());
    assert_eq!(["tunnel-started", "tunnel-stopped"].map(|it| stage.audit().matches(it).count()), [5, 5]);
    stage.publish();
    stage.rook.crash();
    eventually("the program ended", || !stage.carrier.is_listening());
}

#[test]
fn a_program_that_ends_is_started_again_and_a_new_address_signs_everyone_out() {
    let stage = need!(Stage::new());
    let app = stage.publish().register("app");
    let [access, refresh] = app.sign_in(&stage.rook);
    let crash = || {
        let run = stage.carrier.last_run();
        kill_process(pid(&run), Signal::KILL).unwrap();
        eventually("it was up again", || {
            stage.carrier.last_run() != run && stage.rook.run(&["tunnel", "status"]).code == 0
        });
        Site::from(stage.rook.json(&["tunnel", "status", "debug"])[0].take())
    };
    assert_eq!(crash().status_for(&access), 200);
    assert_has!(stage.rook.log(), "it got signal 9");

    stage.carrier.move_house();
    let moved = crash();
    assert_eq!(moved.url.as_str(), stage.carrier.origin() + "/mcp/debug");
    assert_eq!(moved.view["signed_out"], json!(["remote-app"]));
    assert_eq!((moved.status_for(&access), app.at(&moved).refresh(&refresh, &[]).status), (401, 400));
    assert_has!(stage.state_of("remote-app"), "revoked");
    assert_has!(stage.state_of("agent"), "active");
}

#[test]
fn an_address_is_reported_only_while_it_leads_here() {
    let Stage { rook, carrier, .. } = &need!(Stage::new());
    let (origin, port) = (carrier.origin(), free_port().to_string());
    let start = ["tunnel", "start", "debug", "--yes", "--with", "proxy", "--url", &origin, "--port", &port];
    let echo = Web::start(|seen| Answer::new(200, seen.path().trim_start_matches("/check/")));
    let misdirected = carrier.proxy_to(&echo.url);
    assert_has!(rook.fails(1, &[&start[..], &["--wait", "5s"]].concat()), "something else answers there");
    assert_eq!(rook.json(&["tunnel", "status"]), json!([]));
    drop(misdirected);

    let proxy = carrier.proxy_to(&format!("http://127.0.0.1:{port}"));
    assert_has!(rook.ok(&start), format!("{origin}/mcp/debug"));
    assert_has!(rook.fails(1, &start), "has a tunnel already");
    drop(proxy);
    let status = rook.fails(1, &["tunnel", "status"]);
    assert!(status.contains("DOWN") && status.contains("does not lead here") && !status.contains("/mcp/"), "{status}");
}

#[test]
fn a_start_that_cannot_work_says_why_and_leaves_nothing() {
    let Stage { rook, carrier, .. } = &need!(Stage::new());
    let (failing, silent) =
        (carrier.script("failing", "echo 'no account' >&2; exit 7"), carrier.script("silent", "cat"));
    for (code, flags, why) in [
        (1, "--with ngrok --program FAILING", "exit status is 7. It printed:\n  │ no account"),
        (1, "--with ngrok --program SILENT --wait 1s", "named no address in 1s"),
        (1, "--with ngrok --program ./absent", "there is no program"),
        (2, "--with ngrok --program SILENT --url http://localhost:1", "expected https://"),
        (2, "--with ngrok --program SILENT --url https://localhost:1/path", "with no path"),
        (2, "--with cloudflared --program SILENT --url https://localhost:1", "together with --name"),
        (
            2,
            "--with cloudflared --program SILENT --url https://localhost:1 --name=--hello-world",
            "starts with a letter",
        ),
        (2, "--with proxy --url https://localhost:1", "needs --url and --port"),
    ] {
        let words = flags.split(' ').map(|word| word.replace("FAILING", &failing).replace("SILENT", &silent));
        let words = Vec::from_iter(words);
        let start =
            Vec::from_iter(["tunnel", "start", "debug", "--yes"].into_iter().chain(words.iter().map(String::as_str)));
        assert_has!(rook.fails(code, &start), why);
    }
    assert_eq!(rook.json(&["tunnel", "status"]), json!([]));

    let start = ["tunnel", "start", "debug", "--yes", "--with", "ngrok", "--program", &silent, "--wait", "10m"];
    let waiting = Started(rook.operator(&start).stderr(Stdio::null()).spawn().unwrap());
    eventually("it was starting", || rook.run(&["tunnel", "status"]).stdout.contains("starting"));
    drop(waiting);
    eventually("it was given up", || rook.run(&["tunnel", "status"]).stdout.contains("no tunnels"));
}

#[test]
fn prod_never_has_a_tunnel_and_an_endpoint_takes_its_tunnel_with_it() {
    let stage = need!(Stage::new());
    let (rook, url) = (&stage.rook, stage.database.url());
    let move_to = |env: &str| {
        rook.apply(&format!(
            "[connections.shop]\nurl = '{url}'\nenv = '{env}'\n[endpoints.debug]\nenv = '{env}'\nconnections = ['shop']"
        ))
    };
    let ends = || eventually("the tunnel ended", || rook.run(&["tunnel", "status"]).stdout.contains("no tunnels"));
    stage.publish().register("app").sign_in(rook);
    assert_has!(move_to("prod")["changes"], "clients.remote-app");
    ends();
    assert!(!stage.carrier.is_listening());
    assert_has!(stage.state_of("remote-app"), "revoked");
    assert_has!(stage.audit(), "as `debug` is prod");
    let start = ["tunnel", "start", "debug", "--yes", "--with", "ngrok", "--program", &stage.carrier.program()];
    assert_has!(rook.fails(3, &start), "never has a tunnel");

    move_to("stage");
    stage.publish();
    rook.ok(&["endpoint", "remove", "debug", "--yes"]);
    ends();
    assert_has!(rook.fails(1, &start), "no endpoint `debug`");
}

#[test]
fn the_public_listener_has_no_admin_route_and_no_other_endpoint() {
    let stage = need!(Stage::new());
    let (rook, site) = (&stage.rook, stage.publish());
    rook.ok(&["endpoint", "add", "other", "--connection", "shop"]);
    rook.ok(&["client", "add", "neighbour", "--endpoint", "other"]);
    let ([remote, _], local) = (site.register("app").sign_in(rook), Http::of(rook, "neighbour").token);
    let others = "/ /mcp /mcp/ /mcp/other /mcp/debug/../other /mcp/debug/../../v1/status /metrics /check/ \
                  /.well-known/oauth-protected-resource/mcp/other";
    for path in routes::ALL.iter().map(|(path, _)| *path).chain(others.split(' ')) {
        for (method, token) in [("POST", &remote), ("POST", &local), ("GET", &remote)] {
            let (bearer, passphrase) = (format!("Bearer {token}"), BASE64.encode(PASSPHRASE.as_bytes()));
            let reply = site.send(method, path, &[("Authorization", &bearer), (PASSPHRASE_HEADER, &passphrase)], "{}");
            assert_eq!((reply.status, &*reply.text("error")), (404, "not_found"), "{method} {path}");
        }
    }
    assert_eq!(site.status_for(&remote), 200);
}
