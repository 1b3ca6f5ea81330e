//! What someone who has not signed in can make the daemon do.

use super::app::{CALLBACK, tokens};
use super::*;
use serde_json::json;
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn a_flood_of_strangers_is_turned_away_stores_nothing_and_shuts_no_client_out() {
    let stage = need!(Stage::new());
    let (rook, app) = (&stage.rook, stage.publish().register("app"));
    let (site, [access, refresh]) = (&app.site, app.sign_in(rook));
    let waiting = Vec::from_iter((0..8).map(|_| app.ask()));
    let ninth = app.authorize(&[]);
    assert!(ninth.status == 429 && ninth.body.contains("already wait"), "{ninth:?}");

    let stored = || rook.store().query_row("SELECT document FROM setup", [], |row| row.get::<_, String>(0)).unwrap();
    let (before, registration) = (stored(), json!({"redirect_uris": [CALLBACK]}).to_string());
    assert!((0..1000).any(|_| site.post("/oauth/register", &registration).status == 429));
    assert!((0..5000).any(|_| site.status_for("a guess") == 429));
    assert_eq!(stored(), before);
    assert_eq!(stage.audit().matches("sign-in-asked").count(), 9);

    assert_eq!((site.status_for(&access), site.get("/.well-known/oauth-authorization-server").status), (200, 200));
    rook.ok(&["approval", "approve", &waiting[0].id, "--code", &waiting[0].code]);
    assert_eq!(app.spend(&app.outcome(&waiting[0])["code"], &[]).status, 200);
    let [access, refresh] = (1..30).fold([access, refresh], |[_, refresh], _| tokens(&app.refresh(&refresh, &[])));
    assert_eq!([app.refresh(&refresh, &[]).status, app.refresh(&refresh, &[]).status], [429; 2]);
    assert_eq!(site.status_for(&access), 200, "a refresh that was put off has spent nothing");
}

#[test]
fn what_is_too_large_or_too_slow_is_cut_off() {
    let stage = need!(Stage::new());
    let site = stage.publish();
    assert_eq!(site.post("/oauth/register", &" ".repeat(17 << 10)).status, 413);
    assert_eq!(site.send("GET", "/", &[("Padding", &"x".repeat(70 << 10))], "").status, 431);
    assert_eq!(
        site.post("/oauth/token", "grant_type=a&grant_type=b").text("error_description"),
        "a parameter is given twice"
    );

    let stall = |text: &str| {
        let mut stream = TcpStream::connect(&site.listener).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.write_all(text.as_bytes())).unwrap();
        stream
    };
    let body = stall("POST /oauth/token HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na");
    let heads = Vec::from_iter((1..128).map(|_| stall("GET / HTTP/1.1\r\nHo")));
    assert_eq!(site.get("/.well-known/oauth-protected-resource").text("resource"), site.url.as_str());
    let answer = |mut stream: TcpStream| {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer).unwrap()
    };
    assert_has!(answer(body), "408");
    assert!(heads.into_iter().all(|stream| !answer(stream).contains("404")));
}

#[test]
fn a_bad_request_to_sign_in_gets_a_page_and_is_sent_nowhere() {
    let stage = need!(Stage::new());
    let app = stage.publish().register("app");
    for (change, why) in [
        (("redirect_uri", "https://app.example/callback/"), "not one that the app registered"),
        (("redirect_uri", "https://other.example/callback"), "not one that the app registered"),
        (("redirect_uri", "javascript:alert(1)"), "a redirect URI is https"),
        (("client_id", "made-up"), "must register first"),
        (("response_type", "token"), "must be code"),
        (("code_challenge", ""), "code_challenge is missing"),
        (("code_challenge_method", "plain"), "S256"),
        (("resource", "https://other.example/mcp/debug"), "the only resource here"),
    ] {
        let page = app.authorize(&[change]);
        assert_eq!((page.status, page.header("location")), (400, ""), "{change:?}");
        assert_has!(page.body, why);
    }
    assert_eq!(stage.rook.json(&["approval", "list"]), json!([]));

    let register = |metadata: Value| app.site.post("/oauth/register", &metadata.to_string());
    assert_eq!(register(json!([])).text("error"), "invalid_client_metadata");
    assert_eq!(register(json!({"redirect_uris": ["http://app.example/"]})).text("error"), "invalid_redirect_uri");
    assert_eq!(register(json!({"redirect_uris": ["app://back", CALLBACK]})).json()["redirect_uris"], json!([CALLBACK]));
}

#[test]
fn a_metadata_document_is_fetched_through_the_guard_and_must_name_itself() {
    let stage = need!(Stage::new());
    let documents = Web::start(|seen| {
        let own = format!("https://{}{}", seen.header("host"), seen.path());
        let mut document = json!({"client_id": own, "client_name": "Published", "redirect_uris": [CALLBACK]});
        match seen.path() {
            "/moved" => return Answer::new(302, "").with("Location", "/app.json"),
            "/borrowed" => document["client_id"] = own.replace("borrowed", "app.json").into(),
            "/large" => document["padding"] = "x".repeat(9000).into(),
            "/secret" => document["token_endpoint_auth_method"] = "client_secret_basic".into(),
            _ => {}
        }
        Answer::json(200, document)
    });
    let (publisher, _proxy) = (stage.carrier.origin(), stage.carrier.proxy_to(&documents.url));
    stage.carrier.move_house();
    let app = |site: &Site, path: &str| App { site: site.clone(), id: format!("{publisher}{path}") };

    assert_has!(app(&stage.publish(), "/app.json").authorize(&[]).body, "cannot be fetched");
    assert_has!(stage.rook.log(), "a private address that the operator has not named");
    assert!(documents.lines().is_empty());
    stage.rook.ok(&["tunnel", "stop", "debug"]);

    let site = stage.start("debug", "ngrok", &["--metadata-origin", &publisher]);
    for (path, why) in [
        ("/moved", "cannot be fetched"),
        ("/large", "cannot be fetched"),
        ("/borrowed", "another client_id"),
        ("/secret", "token_endpoint_auth_method none"),
        ("/a/../app.json", "dot segment"),
        ("/", "with a path"),
    ] {
        assert_has!(app(&site, path).authorize(&[]).body, why);
    }
    assert_eq!(documents.lines(), ["GET /moved", "GET /large", "GET /borrowed", "GET /secret"]);
    let app = app(&site, "/app.json");
    assert_has!(stage.rook.ok(&["approval", "show", &app.ask().id]), "“Published” (as localhost says)");
    assert_eq!(site.status_for(&app.sign_in(&stage.rook)[0]), 200);
}
