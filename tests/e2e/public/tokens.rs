//! What a sign-in is good for, and for how long.

use super::app::{list_tools, tokens};
use super::*;
use serde_json::json;

#[test]
fn a_signed_in_client_is_listed_limited_audited_and_revocable() {
    let mut stage = need!(Stage::new());
    let app = stage.publish().register("Web Chat");
    let [access, refresh] = app.sign_in(&stage.rook);
    assert_has!(stage.state_of("remote-web-chat"), app.site.url);
    let handle = Agent::http(&app.site.http(&access), REVISIONS[4]).propose(SHIP);
    let [next_access, next_refresh] = tokens(&app.refresh(&refresh, &[]));
    assert_eq!(app.site.status_for(&access), 200, "a call that is on its way outlives a refresh");

    stage.restart();
    assert_eq!(stage.rook.json(&["tunnel", "status"]), json!([]));
    let (app, rook) = (app.at(&stage.publish()), &stage.rook);
    assert_eq!(app.site.view["clients"], json!(["remote-web-chat"]));
    assert_eq!(rook.approve(&handle)["client"], "remote-web-chat");
    assert_eq!(stage.database.edits(), 1);
    let [last_access, last_refresh] = tokens(&app.refresh(&next_refresh, &[]));
    rook.ok(&["endpoint", "edit", "debug", "--limit", "calls_per_minute=1"]);
    let mut agent = Agent::http(&app.site.http(&next_access), REVISIONS[3]);
    assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
    assert_eq!(agent.query("SELECT 2")["rule"], "rate-limit");
    assert_has!(rook.ok(&["audit", "list", "--client", "remote-web-chat"]), "SELECT 1");
    rook.never_shows(&last_access[20..]);
    // All of a family's refresh tokens start with this.
    rook.never_shows(&last_refresh[12..55]);

    rook.ok(&["client", "revoke", "remote-web-chat"]);
    assert_eq!(app.site.status_for(&last_access), 401);
    assert_eq!(app.refresh(&last_refresh, &[]).text("error"), "invalid_grant");
}

#[test]
fn a_code_goes_only_with_what_asked_for_it_and_a_replay_revokes_its_tokens() {
    let stage = need!(Stage::new());
    let app = stage.publish().register("app");
    let (code, other) = (app.code(&stage.rook), app.site.register("app").id);
    let wrong_verifier = ("code_verifier", &*"x".repeat(43));
    for (change, error) in [
        (wrong_verifier, "invalid_grant"),
        (("code_verifier", ""), "invalid_request"),
        (("code_verifier", "short"), "invalid_request"),
        (("client_id", &other), "invalid_grant"),
        (("redirect_uri", "https://app.example/other"), "invalid_grant"),
        (("resource", app.site.url.join("other").unwrap().as_str()), "invalid_target"),
        (("grant_type", "client_credentials"), "unsupported_grant_type"),
    ] {
        let refused = app.spend(&code, &[change]);
        assert_eq!((refused.status, &*refused.text("error")), (400, error), "{change:?}");
    }
    assert_eq!(app.site.status_for(&code), 401);
    let spent = app.spend(&code, &[]);
    assert_eq!((spent.header("cache-control"), &spent.json()["expires_in"]), ("no-store", &json!(900)));
    let [access, refresh] = tokens(&spent);
    assert_eq!(app.spend(&code, &[wrong_verifier]).status, 400);
    assert_eq!(app.site.status_for(&access), 200, "the code alone, as a browser's history has it, revokes nothing");

    assert_eq!(app.spend(&code, &[]).text("error"), "invalid_grant");
    assert_eq!((app.site.status_for(&access), app.refresh(&refresh, &[]).status), (401, 400));
    assert_has!(stage.state_of("remote-app"), "revoked");
    eventually("it was on record", || stage.audit().contains("a spent code came again, so remote-app is revoked"));
}

#[test]
fn any_spent_refresh_token_revokes_its_own_family_and_no_other() {
    let mut stage = need!(Stage::new());
    let app = stage.publish().register("app");
    let ([_, first], [bystander, given_up]) = (app.sign_in(&stage.rook), app.sign_in(&stage.rook));
    let [_, second] = tokens(&app.refresh(&first, &[]));
    let [access, third] = tokens(&app.refresh(&second, &[]));
    for wrong in [&access, "é".repeat(60).as_str(), "grk_refresh_"] {
        assert_eq!(app.refresh(wrong, &[]).text("error"), "invalid_grant");
    }
    assert_eq!(app.refresh(&third, &[("client_id", "another")]).text("error"), "invalid_grant");
    stage.restart();
    let app = app.at(&stage.publish());
    assert_eq!((app.site.status_for(&access), app.site.status_for(&third)), (200, 401));

    assert_eq!(app.refresh(&first, &[]).text("error"), "invalid_grant");
    assert_eq!((app.site.status_for(&access), app.refresh(&third, &[]).status), (401, 400));
    eventually("it was on record", || stage.audit().contains("a spent refresh token came again, so remote-app is"));
    assert_eq!(app.site.status_for(&bystander), 200);

    for token in ["unknown", &given_up] {
        assert_eq!(app.site.post("/oauth/revoke", &format!("token={token}")).status, 200);
    }
    assert_eq!(app.site.status_for(&bystander), 401);
    assert_has!(stage.state_of("remote-app-2"), "revoked");
}

#[test]
fn a_token_works_only_where_it_was_issued() {
    let stage = need!(Stage::new());
    let (rook, site) = (&stage.rook, stage.publish());
    rook.ok(&["endpoint", "add", "other", "--connection", "shop"]);
    stage.carrier.move_house();
    let (other, app, local) = (stage.start("other", "ngrok", &[]), site.register("app"), Http::of(rook, "agent"));
    let [access, refresh] = app.sign_in(rook);
    assert_eq!((site.status_for(&access), list_tools(&local, &[])), (200, 200));

    assert_eq!(other.status_for(&access), 401);
    assert_eq!(app.at(&other).refresh(&refresh, &[]).text("error"), "invalid_grant");
    assert_eq!(app.at(&other).spend(&app.code(rook), &[]).text("error"), "invalid_grant");
    assert_eq!(app.refresh(&refresh, &[("resource", other.url.as_str())]).text("error"), "invalid_target");
    assert_eq!(list_tools(&Http { token: access.clone(), ..local.clone() }, &[]), 401);
    assert_eq!(list_tools(&Http { path: "/mcp/other".into(), ..site.http(&access) }, &[]), 404);
    assert_has!(rook.fails(3, &["client", "token", "remote-app"]), "only through its tunnel");
    for local in [local.token, std::fs::read_to_string(rook.home().join("clients/agent.grant")).unwrap()] {
        assert_eq!(site.status_for(&local), 401);
    }

    let with = |header| list_tools(&site.http(&access), &[header]);
    assert_eq!(
        [("Origin", "https://pages.example"), ("Origin", "null"), ("Host", "rebound.example")].map(with),
        [403; 3]
    );
    let own = site.url.origin().ascii_serialization();
    assert_eq!(list_tools(&site.http(&access), &[("Origin", &own), ("Host", site.url.authority())]), 200);
}

#[test]
fn of_two_refreshes_at_once_one_is_put_off_and_only_a_later_one_revokes() {
    let stage = need!(Stage::new());
    let app = stage.publish().register("app");
    let [_, refresh] = app.sign_in(&stage.rook);
    // Whichever comes first cannot be answered while the store is held.
    let (store, (answer, answers)) = (stage.rook.store(), std::sync::mpsc::channel());
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let [access, _] = std::thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(|| answer.send(app.refresh(&refresh, &[])).unwrap()));
        let put_off = answers.recv().unwrap();
        store.execute_batch("ROLLBACK").unwrap();
        assert_eq!((put_off.status, &*put_off.text("error")), (429, "temporarily_unavailable"));
        tokens(&answers.recv().unwrap())
    });
    assert_eq!(app.site.status_for(&access), 200);
    assert_eq!(app.refresh(&refresh, &[]).text("error"), "invalid_grant");
    assert_eq!(app.site.status_for(&access), 401);
}

#[test]
fn an_app_may_name_itself_in_http_basic_and_the_resource_by_its_origin() {
    let stage = need!(Stage::new());
    let app = stage.publish().register("app");
    let origin = app.site.url.origin().ascii_serialization();
    assert_eq!(app.authorize(&[("resource", &format!("{origin}/"))]).status, 303);
    let [_, refresh] = tokens(&app.spend(&app.code(&stage.rook), &[("resource", &origin)]));
    let refresh_as = |id: &str| {
        let basic = format!("Basic {}", data_encoding::BASE64.encode(format!("{id}:").as_bytes()));
        let form = format!("grant_type=refresh_token&refresh_token={refresh}");
        app.site.send("POST", "/oauth/token", &[("Authorization", &basic)], &form)
    };
    assert_eq!(refresh_as("another").text("error"), "invalid_grant");
    assert_eq!(app.site.status_for(&tokens(&refresh_as(&app.id.replace('.', "%2E")))[0]), 200);
}

#[test]
fn widening_an_endpoint_names_its_remote_clients() {
    let stage = need!(Stage::new());
    let rook = &stage.rook;
    let warns = |more: &str| {
        let applied = rook.apply(&format!("[endpoints.debug]\nenv = 'dev'\n{more}"));
        applied["warnings"].to_string().contains(r#"remote clients can do on `debug`: remote-app""#)
    };
    let (none, shop) = ("connections = []", "connections = ['shop']");
    assert_eq!([none, shop].map(warns), [false; 2]);
    stage.publish().register("app").sign_in(rook);
    let mode = |mode| format!("{shop}\nmodes = {{ 'shop.sql_execute' = '{mode}' }}");
    assert_eq!([none, shop, shop].map(warns), [false, true, false]);
    assert_eq!([&*format!("{shop}\nread_only = true"), shop].map(warns), [false, true]);
    assert_eq!(["off", "bypass", "approval"].map(|it| warns(&mode(it))), [false, true, false]);
}
