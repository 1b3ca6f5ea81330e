//! Tokens for another server. The conformance suite covers discovery and registration.

use crate::harness::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

/// With the URL that a browser elsewhere would end on.
fn paste(rook: &Rook, edit: fn(String) -> String) -> bool {
    let mut login = rook.operator(&["mcp", "login", "shop"]);
    let mut login = login.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let page = said.find(|line| line.starts_with("http")).unwrap();
    assert_has!(page, "code_challenge_method=S256");
    let state = page.split(['?', '&']).find(|pair| pair.starts_with("state=")).unwrap();
    writeln!(login.stdin.take().unwrap(), "{}", edit(format!("http://127.0.0.1:1/callback?code=c&{state}"))).unwrap();
    login.wait().unwrap().success()
}

#[test]
fn one_refresh_serves_racing_calls_and_survives_a_restart() {
    let (Issuer { web, issued }, mut rook) = (Issuer::start(), Rook::with_policy("max_concurrent = 10"));
    rook.serve(&format!("kind = 'mcp'\nurl = '{}/mcp'", web.url));
    assert!(!paste(&rook, |url| url + "x") && paste(&rook, |url| url));
    rook.agree(&["mcp", "review", "shop", "--reads", "whoami"]);
    let refreshes = |seen: &[Seen]| seen.iter().filter(|seen| seen.body.contains("grant_type=refresh_token")).count();

    for _ in 0..2 {
        issued.lock().is_expired = true;
        let mut agent = rook.agent();
        (0..10).for_each(|_| _ = agent.send("tools/call", json!({"name": "shop_whoami"})));
        (0..10).for_each(|_| assert_eq!(agent.receive()["result"]["content"][0]["text"], "you sent ‹secret›"));
        assert_eq!(refreshes(&web.take()), 1);
        rook.crash();
        rook.start();
    }
    let http = Http::of(&rook, "agent");
    let mut agent = Agent::http(&http, REVISIONS[3]);
    let latest = issued.lock().latest;
    *issued.lock() = Issued { latest, is_expired: true, is_revoked: true };
    (0..2).for_each(|_| assert_has!(agent.said("shop_whoami", json!({})), "gaterook mcp login shop"));
    let seen = web.take();
    assert!(refreshes(&seen) == 1 && !format!("{seen:?}").contains(&http.token));
    assert!(paste(&rook, |url| url));
    assert_has!(agent.said("shop_whoami", json!({})), "you sent");
    rook.never_shows("canary");

    // Its tokens are for that server alone.
    let other = Issuer::start().web;
    rook.serve(&format!("kind = 'mcp'\nurl = '{}/mcp'", other.url));
    assert_has!(rook.fails(1, &["connection", "test", "shop"]), "mcp login");
    assert!(!format!("{:?}", other.take()).contains("canary"));
}
