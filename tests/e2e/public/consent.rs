//! The operator's consent: the page, the commands and the dashboard.

use super::*;
use serde_json::json;
use std::io::{BufRead, BufReader};

/// It leaves pictures of the page in Cargo's directory for tests' files.
#[test]
fn the_official_client_signs_in_through_a_browser_and_calls_a_tool() {
    const NAME: &str = "Web Chat <img src=x onerror=alert(1)> &amp;";
    let (stage, chromium) = (need!(Stage::new()), need!(on_path("chromium")));
    need!(node_module("playwright-core").and(node_module("@modelcontextprotocol/client")));
    // Node looks for packages beside the script.
    let script =
        tempfile::Builder::new().suffix(".mjs").tempfile_in(std::env::var("GATEROOK_TEST_NODE").unwrap()).unwrap();
    std::fs::write(&script, include_str!("../../clients/sign_in.mjs")).unwrap();
    let url = stage.publish().url.to_string();
    let target = json!({"url": url, "name": NAME, "chromium": chromium, "pictures": env!("CARGO_TARGET_TMPDIR")});
    let mut node = Command::new("node");
    node.arg(script.path()).arg(target.to_string()).env("NODE_EXTRA_CA_CERTS", stage.carrier.ca());
    let mut client = Started(node.stdout(Stdio::piped()).spawn().unwrap());
    let mut steps = BufReader::new(client.0.stdout.take().unwrap()).lines();
    let mut step = || steps.next().expect("the client ended early").unwrap().parse::<Value>().unwrap();

    let page = step();
    assert_eq!((&page["name"], &page["injected"], &page["complaints"]), (&json!(NAME), &json!(0), &json!([])));
    assert_has!(page["destination"], "127.0.0.1");
    assert_ne!(page["backgrounds"][0], page["backgrounds"][1]);
    assert_eq!(page["width"], 320);
    let [id, code] = ["id", "code"].map(|key| page[key].as_str().unwrap());
    stage.rook.ok(&["approval", "approve", id, "--code", code, "--name", "chat"]);
    assert_eq!(step()["state"], "a state & more");
    for (version, refreshed) in [("2026-07-28", false), ("2025-11-25", true)] {
        let call = step();
        assert_eq!((&call["version"], &call["refreshed"]), (&json!(version), &json!(refreshed)));
        assert_has!(call["content"], "[[3]]");
    }
    assert!(client.0.wait().unwrap().success());
    assert_has!(stage.rook.ok(&["audit", "list"]), "chat shop.sql_query");
}

#[test]
fn consent_takes_the_passphrase_and_the_code_which_only_the_page_has() {
    let stage = need!(Stage::new());
    let (rook, app) = (&stage.rook, stage.publish().register("Chat\u{1b}[2J\u{202e}\nClient agent"));
    let (page, other) = (app.ask(), app.ask());
    let shown = app.site.get(&page.path);
    assert_has!(shown.body, r"Chat\u{1b}[2J\u{202e} Client agent");
    for directive in ["default-src 'none'", "frame-ancestors 'none'"] {
        assert_has!(shown.header("content-security-policy"), directive);
    }
    assert_has!(rook.ok(&["approval", "list"]), "sign in to debug for app.example");
    assert_has!(rook.ok(&["approval", "show", &page.id]), r"“Chat\u{1b}[2J\u{202e} Client agent” (its own words");
    assert_eq!(rook.json(&["approval", "list"])[0]["kind"], "sign_in");
    assert_eq!(rook.json(&["status"])["pending"], 2);
    rook.never_shows(&page.code.replace('-', ""));

    let approve = ["approval", "approve", &page.id, "--code", &page.code];
    assert_eq!(rook.without_passphrase(&approve).code, 3);
    assert_has!(rook.fails(2, &["approval", "approve", &page.id, "--yes"]), "--code");
    assert_has!(rook.fails(3, &["approval", "approve", &page.id, "--code", &other.code]), "not this sign-in's code");
    assert_has!(rook.fails(1, &[&approve[..], &["--name", "agent"]].concat()), "already a client");
    assert_eq!(app.site.get(&page.path).status, 200);
    let mut terminal = Terminal::run(&rook.operator(&approve[..3]));
    assert_eq!(
        terminal.expect("The code on its page").answer(&page.code.to_lowercase()).expect("let in").exit_code(),
        0
    );
    assert_has!(rook.fails(1, &approve), "no sign-in");
    assert!(app.outcome(&page).contains_key("code"));
    assert_eq!(app.site.get(&page.path).status, 410);

    assert_eq!(rook.without_passphrase(&["approval", "deny", &other.id]).code, 0);
    assert_has!(rook.fails(1, &["approval", "approve", &other.id, "--code", &other.code]), "no sign-in");
    assert_eq!(app.outcome(&other)["error"], "access_denied");
    assert_eq!(["sign-in-approved", "sign-in-denied"].map(|it| stage.audit().matches(it).count()), [1, 1]);
}

#[test]
fn watch_asks_for_the_code_and_lets_a_change_go_first() {
    let stage = need!(Stage::new());
    let (rook, app) = (&stage.rook, stage.publish().register("app"));
    let mut watch = Terminal::run(&rook.operator(&["approval", "watch"]));
    watch.expect("Waiting for requests");
    let page = app.ask();
    watch.expect(&page.id).expect("[s]kip").answer("WRONG").expect("not this sign-in's code").expect("[s]kip");
    let handle = rook.agent().propose(SHIP);
    watch.expect(&handle).expect("[a]pprove").answer("s");
    watch.expect(&page.id).expect("[s]kip").answer(&page.code).expect("client `remote-app`");
    assert!(app.outcome(&page).contains_key("code"));
    let page = app.ask();
    watch.expect(&page.id).expect("[s]kip").answer("d").expect("denied");
    assert_eq!(app.outcome(&page)["error"], "access_denied");
}

#[test]
fn the_dashboard_lists_a_sign_in_and_takes_its_code() {
    let stage = need!(Stage::new());
    let (mut dashboard, app) = (stage.rook.dashboard(), stage.publish().register("Web Chat"));
    let page = app.ask();
    dashboard.sees("1 waiting").sees("sign in to debug for app.example").sees("“Web Chat”").sees("a approve");
    dashboard.press("a").sees("Let it sign in").press("WRONG\r").sees("not this sign-in's code");
    dashboard
        .press(&format!("\x15{}\r", page.code))
        .sees("let in as client `remote-web-chat`")
        .sees("It no longer waits");
    assert!(app.outcome(&page).contains_key("code"));

    let next = app.ask();
    dashboard.sees("n next").sees(&page.id).press("n").sees(&next.id).sees("d deny").press("d").sees("Denied.");
    assert_eq!(app.outcome(&next)["error"], "access_denied");
}

#[test]
fn a_stranger_sees_its_own_words_and_only_the_operators_copy_is_masked() {
    const SECRET: &str = "canary-91d7c0e45b3a";
    let stage = need!(Stage::new());
    let (rook, site) = (&stage.rook, stage.publish());
    assert_eq!(rook.piped(SECRET, &["secret", "set", "spare"]).code, 0);
    // The second is cut in the middle of the secret.
    for name in [SECRET.into(), format!("{} {SECRET}", "x".repeat(45))] {
        let page = site.register(&name).ask();
        assert_has!(site.get(&page.path).body, format!(">{name:.60}</bdi>"));
        assert_has!(rook.ok(&["approval", "show", &page.id]), name.replace(SECRET, "‹secret›"));
    }
    assert_eq!(stage.audit().matches("‹secret›").count(), 2);
    rook.never_shows(&SECRET[..14]);
    let long = json!({"client_name": "x".repeat(201), "redirect_uris": [app::CALLBACK]});
    assert_eq!(site.post("/oauth/register", &long.to_string()).text("error"), "invalid_client_metadata");
}
