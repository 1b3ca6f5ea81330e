//! Who may use the daemon, and how it starts.

use crate::harness::*;
use data_encoding::BASE64;
use gaterook_api::PASSPHRASE_HEADER;
use gaterook_api::routes::{ALL, Access};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

pub fn admin(rook: &Rook, path: &str, passphrase: Option<&str>, body: &str) -> (u16, String) {
    let encoded = passphrase.map(|text| BASE64.encode(text.as_bytes()));
    let headers: Vec<_> = encoded.iter().map(|text| (PASSPHRASE_HEADER, text.as_str())).collect();
    http(UnixStream::connect(rook.home().join("admin.sock")).unwrap(), path, &headers, body)
}

#[test]
fn every_route_but_the_harmless_ones_needs_the_passphrase() {
    let open: Vec<_> = ALL.iter().filter(|(_, access)| *access == Access::Open).map(|(path, _)| *path).collect();
    assert_eq!(open, ["/v1/status", "/v1/pause", "/v1/approval/deny"]);

    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let handle = rook.agent().propose(SHIP);
    let approval = json!({"id": handle, "digest": rook.json(&["approval", "show", &handle])["digest"]}).to_string();
    let (token, grant) =
        (Http::of(&rook, "agent").token, std::fs::read_to_string(rook.home().join("clients/agent.grant")));
    let wrong = ["", "the operator's own passphrasf", &token, &grant.unwrap()];
    let guarded = ALL.iter().map(|(path, _)| *path).filter(|path| !open.contains(path));
    for (path, wrong) in guarded.chain(["/v1/undeclared", "/v1/status/"]).zip(wrong.iter().cycle()) {
        assert_eq!(admin(&rook, path, None, &approval).0, 403, "{path}");
        assert_eq!(admin(&rook, path, Some(wrong), &approval).0, 403, "{path}");
        // A right one in between keeps the delays short.
        assert_eq!(admin(&rook, "/v1/setup", Some(PASSPHRASE), "{}").0, 200);
    }
    assert_eq!(rook.without_passphrase(&["approval", "approve", &handle, "--yes"]).code, 3);
    let file = rook.write("wrong", "not the passphrase");
    assert_eq!(rook.without_passphrase(&["approval", "approve", &handle, "--yes", "--passphrase-file", &file]).code, 3);
    assert_eq!(database.edits(), 0);
    assert_has!(rook.ok(&["audit", "list"]), "wrong-passphrase");

    assert_eq!(admin(&rook, "/v1/approval/approve", Some(PASSPHRASE), &approval).0, 200);
    assert_eq!(database.edits(), 1);
}

#[test]
fn it_starts_locked_and_opens_with_the_passphrase_or_the_recovery_code() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.stop();
    rook.start_locked();
    assert_has!(rook.fails(4, &["status"]), "locked");
    assert_has!(rook.fails(4, &["connection", "list"]), "gaterook unlock");
    let mut agent = rook.agent();
    assert_has!(agent.query("SELECT 1")["message"], "locked");
    let wrong = rook.write("wrong", "not the passphrase");
    assert_eq!(rook.without_passphrase(&["unlock", "--passphrase-file", &wrong]).code, 3);

    // As an editor on Windows saves it.
    rook.write("passphrase", format!("\u{feff}{PASSPHRASE}\r\n"));
    rook.ok(&["unlock"]);
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
    assert_has!(rook.ok(&["audit", "list"]), "wrong-passphrase");

    rook.stop();
    rook.start_locked();
    rook.write("passphrase", "a new passphrase");
    rook.fails(3, &["unlock", "--recovery-file", &wrong]);
    rook.ok(&["unlock", "--recovery-file", &rook.write("code", rook.recovery_code.to_lowercase().replace('-', " "))]);
    assert_eq!(admin(&rook, "/v1/setup", Some(PASSPHRASE), "{}").0, 403);
    rook.stop();
    rook.start();
    assert_eq!(rook.agent().query("SELECT 1")["rows"], json!([[1]]));
}

#[test]
fn it_refuses_to_start_where_that_would_be_unsafe() {
    let mut rook = Rook::new();
    let refusal = |rook: &Rook, arguments: &[&str]| {
        let output = rook.daemon_command().args(arguments).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_has!(refusal(&rook, &[]), "already serves");
    assert_has!(rook.fails(1, &["init"]), "already");
    rook.ok(&["status"]);
    rook.stop();
    assert!(!rook.home().join("admin.sock").exists());
    assert_has!(refusal(&rook, &["--passphrase-file", &rook.write("wrong", "not the passphrase")]), "wrong");

    rook.store()
        .execute_batch("UPDATE setup SET document = replace(document, '\"revision\":0', '\"revision\":1')")
        .unwrap();
    assert_has!(refusal(&rook, &["--passphrase-file", "passphrase"]), "edited outside");
    rook.store().pragma_update(None, "user_version", 1000).unwrap();
    assert_has!(refusal(&rook, &[]), "newer Gaterook");
    std::fs::set_permissions(rook.home(), PermissionsExt::from_mode(0o755)).unwrap();
    assert_has!(refusal(&rook, &[]), "chmod 700");
}

#[test]
fn http_takes_only_a_live_token_for_that_endpoint_from_this_machine() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    rook.ok(&["endpoint", "add", "other", "--connection", "shop"]);
    let http = Http::of(&rook, "agent");
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
    let status = |http: &Http, headers: &[(&str, &str)]| http.post(headers, &list).0;
    let with = |token: &str| Http { token: token.into(), ..http.clone() };

    assert_eq!(status(&http, &[]), 200);
    assert_eq!(status(&with(""), &[]), 401);
    assert_eq!(status(&with(&std::fs::read_to_string(rook.home().join("clients/agent.grant")).unwrap()), &[]), 401);
    assert_eq!(status(&Http { path: "/mcp/other".into(), ..http.clone() }, &[]), 403);
    assert_eq!(status(&Http { path: "/v1/status".into(), ..http.clone() }, &[]), 404);
    for foreign in [("Origin", "https://pages.example"), ("Origin", "null"), ("Host", "rebound.example")] {
        assert_eq!((status(&http, &[foreign]), status(&with(""), &[foreign])), (403, 403), "{foreign:?}");
    }

    let headers: serde_json::Value = rook.without_passphrase(&["client", "headers", "agent"]).stdout.parse().unwrap();
    assert_eq!(status(&http, &[("Authorization", headers["Authorization"].as_str().unwrap())]), 200);
    let brief = Http::from(&rook.json(&["client", "token", "agent", "--ttl", "1s"]));
    eventually("the token expired", || status(&brief, &[]) == 401);

    let mut open_session = rook.agent();
    assert_eq!(open_session.query("SELECT 1")["rows"], json!([[1]]));
    rook.ok(&["client", "revoke", "agent"]);
    assert_eq!(status(&http, &[]), 401);
    assert_eq!(open_session.query("SELECT 1")["rule"], "client-invalid");
    assert_has!(rook.agent().query("SELECT 1")["message"], "revoked");
    assert_eq!(rook.without_passphrase(&["client", "headers", "agent"]).code, 3);
}
