//! HTTP APIs, against a server that keeps what it is sent.

use crate::harness::server::{HTTPS, certificates};
use crate::harness::*;
use data_encoding::BASE64;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const TOKEN: &str = "canary-0f-the-api";

fn serve(url: &str, http: &str) -> Rook {
    Rook::serving_url(
        url,
        "dev",
        "max_result_bytes = 4096",
        &format!("password = '{TOKEN}'\n[connections.shop.http]\n{http}"),
    )
}

fn get(agent: &mut Agent, path: &str) -> Value {
    agent.call("http_get", json!({"path": path}))
}

#[test]
fn the_gateway_adds_the_credential_and_the_agent_can_neither_see_nor_replace_it() {
    let web = Web::start(|seen| Answer::json(200, json!({"echo": format!("{:?}", seen.headers)})));
    let basic = BASE64.encode(format!("app:{TOKEN}").as_bytes());
    for (url, auth, header, value) in [
        (web.url.clone(), "", "authorization", format!("Bearer {TOKEN}")),
        (web.url.replace("//", "//app@"), "", "authorization", format!("Basic {basic}")),
        (web.url.clone(), "auth.header = 'X-Key'", "x-key", TOKEN.into()),
    ] {
        let rook = serve(&url, &format!("{auth}\nheaders.Accept = 'text/csv'"));
        let mut agent = rook.agent();
        assert_eq!(
            agent.call("http_get", json!({"path": "/a", "headers": {"accept": "*/*", "If-Match": "7"}}))["http_status"],
            200
        );
        let seen = &web.take()[0];
        assert_eq!([seen.header(header), seen.header("accept"), seen.header("if-match")], [&value, "text/csv", "7"]);
        for headers in [
            json!({header: "mine"}),
            json!({"Host": "b"}),
            json!({"X-HTTP-Method-Override": "DELETE"}),
            json!({"Prefer": "a\r\nb: c"}),
        ] {
            assert_eq!(agent.call("http_get", json!({"path": "/a", "headers": headers}))["status"], "refused");
        }
        assert!(
            web.take().is_empty() && !agent.heard.contains(TOKEN) && !agent.heard.contains(&basic),
            "{}",
            agent.heard
        );
        rook.never_shows(TOKEN);
    }
}

#[test]
fn an_oauth_token_is_fetched_once_renewed_when_refused_and_masked() {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    let issuer = Web::start(|seen| {
        match seen.header("authorization") == format!("Basic {}", BASE64.encode(format!("rook:{TOKEN}").as_bytes())) {
            true => Answer::json(
                200,
                json!({"access_token": format!("issued-canary-{}", ISSUED.fetch_add(1, SeqCst)), "expires_in": 3600}),
            ),
            false => Answer::json(401, json!({"error": "invalid_client"})),
        }
    });
    let web = Web::start(|seen| match (seen.path(), seen.header("authorization").trim_start_matches("Bearer ")) {
        ("/later", "issued-canary-0") => Answer::new(401, ""),
        (_, token) => Answer::new(200, format!("hello {token}")),
    });
    let auth = |id| format!("auth.oauth = {{ token_url = '{}/token', client_id = '{id}', scope = 'a b' }}", issuer.url);
    let rook = serve(&web.url, &auth("rook"));
    let mut agent = rook.agent();
    (0..8).for_each(|_| _ = agent.send("tools/call", json!({"name": "http_get", "arguments": {"path": "/"}})));
    (0..8).for_each(|_| assert_eq!(Agent::result(&agent.receive())["body"], "hello ‹secret›"));
    assert_eq!(
        Vec::from_iter(issuer.take().iter().map(|seen| &seen.body)),
        ["grant_type=client_credentials&scope=a+b"]
    );
    assert_eq!((get(&mut agent, "/later")["body"].take(), ISSUED.load(SeqCst)), (json!("hello ‹secret›"), 2));
    assert!(web.take().iter().all(|seen| !format!("{seen:?}").contains(TOKEN)));
    rook.never_shows("canary");
    assert_has!(get(&mut serve(&web.url, &auth("other")).agent(), "/")["message"], "401 invalid_client");
}

#[test]
fn rules_decide_on_the_normal_path_and_nothing_else_is_sent() {
    let web = Web::start(|_| Answer::new(204, ""));
    let rules = "allow = ['GET /**', 'POST /search', 'POST /refunds']\ndeny = ['* /admin/**']\nreads = ['POST /search']\nwrites = ['GET /reset']";
    let rook = serve(&format!("{}/v1/", web.url), rules);
    let mut agent = rook.agent();
    for (path, said) in [
        ("/a/../Admin/x", "not allowed"),
        ("/%61dmin", "not allowed"),
        ("/../v2", "above"),
        ("//other/a", "starts with one /"),
        ("http://other/a", "starts with one /"),
        ("/a%2f..%2fadmin", "encoded"),
        ("/a?_method=DELETE", "_method"),
        ("/reset", "http_request"),
    ] {
        assert_has!(get(&mut agent, path)["message"], said);
    }
    assert_eq!(agent.call("http_request", json!({"method": "DELETE", "path": "/refunds"}))["rule"], "forbidden");
    let refund =
        agent.propose_with("http_request", json!({"method": "POST", "path": "/x/../refunds", "body": {"order": 7}}));
    agent.propose_with("http_request", json!({"method": "GET", "path": "/reset"}));
    assert_has!(rook.ok(&["approval", "show", &refund]), format!("POST {}/v1/refunds", web.url));
    assert_eq!(web.lines(), [""; 0]);

    agent.call("http_get", json!({"path": "/a b/./ü#/?x=1", "query": {"tag": ["a&b", 2]}}));
    agent.call("http_request", json!({"method": "POST", "path": "/search", "text": "q"}));
    assert_eq!(web.lines(), ["GET /v1/a%20b/%C3%BC%23/?x=1&tag=a%26b&tag=2", "POST /v1/search"]);
    assert_eq!(rook.approve(&refund)["outcome"]["http_status"], 204);
    let seen = web.take().remove(0);
    assert_eq!([seen.header("content-type"), seen.body], ["application/json", r#"{"order":7}"#]);
}

#[test]
fn any_answer_comes_back_with_its_status_and_a_bounded_body() {
    let bomb =
        std::process::Command::new("sh").args(["-c", "yes | head -c 300000000 | gzip -1"]).output().unwrap().stdout;
    let web = Web::start(move |seen| match seen.path() {
        "/422" => Answer::json(422, json!({"detail": "bad sku", "api_key": "abc123abc"})),
        "/502" => Answer::new(502, "<h1>Bad gateway</h1>").with("Retry-After", "7").with("Set-Cookie", "a=canary"),
        "/exact" => Answer::new(200, r#"{"id":9007199254740993}"#).with("Content-Type", "application/json"),
        "/bomb" => Answer::new(200, bomb.clone()).with("Content-Encoding", "gzip"),
        _ => Answer::new(204, ""),
    });
    let rook = serve(&web.url, "");
    let mut agent = rook.agent();
    let mut shown = |path| {
        let answer = get(&mut agent, path);
        json!([answer["status"], answer["http_status"], answer["body"], answer["retry_after"]])
    };
    assert_eq!(shown("/422"), json!(["failed", 422, {"detail": "bad sku", "api_key": "‹secret›"}, null]));
    // More often than it takes to trip the breaker.
    (0..9).for_each(|_| assert_eq!(shown("/502"), json!(["failed", 502, "<h1>Bad gateway</h1>", "7"])));
    assert_eq!(shown("/204"), json!([null, 204, "", null]));
    assert_has!(shown("/exact"), "9007199254740993");
    let (before, cut) = (rook.peak_mib(), get(&mut agent, "/bomb"));
    assert!(
        cut.to_string().len() <= 4096
            && cut["truncated"] == true
            && cut["body"].as_str().unwrap().starts_with("y\ny\n"),
        "{cut}"
    );
    assert!(
        rook.peak_mib().zip(before).is_none_or(|(now, before)| now < before + 50) && !agent.heard.contains("canary")
    );
}

#[test]
fn a_redirect_takes_the_credential_nowhere_else_and_gets_round_no_rule() {
    let other = Web::start(|_| Answer::new(200, "elsewhere"));
    let away = other.url.clone();
    let web = Web::start(move |seen| match seen.path() {
        "/old" => Answer::new(301, "").with("Location", "/new?a=1"),
        "/sneak" => Answer::new(302, "").with("Location", "/admin"),
        "/loop" => Answer::new(302, "").with("Location", "/loop"),
        "/away" => Answer::new(307, "").with("Location", &away),
        "/named" => Answer::new(307, "").with("Location", &away.replace("127.0.0.1", "localhost")),
        _ => Answer::new(200, "here"),
    });
    let rook = serve(&web.url, "allow = ['* /**']\ndeny = ['* /admin']");
    let mut agent = rook.agent();
    assert_eq!(["/old", "/sneak", "/away"].map(|path| get(&mut agent, path)["http_status"].take()), [200, 302, 307]);
    rook.approve(&agent.propose_with("http_request", json!({"method": "POST", "path": "/old"})));
    assert_eq!(web.lines(), ["GET /old", "GET /new?a=1", "GET /sneak", "GET /away", "POST /old"]);
    assert_eq!((get(&mut agent, "/loop")["http_status"].take(), web.take().len()), (json!(302), 6));

    let rook = serve(&web.url, "foreign_redirects = true");
    for path in ["/away", "/named"] {
        assert_has!(get(&mut rook.agent(), path)["message"], "that the operator has not named");
    }
    assert!(other.take().is_empty());
}

#[test]
fn the_daemons_own_port_is_blocked_and_a_certificate_is_checked() {
    let rook = serve(&Web::start(|_| Answer::new(204, "")).url, "");
    let own = format!("http://{}", Http::of(&rook, "agent").address);
    assert_has!(rook.fails(1, &["connection", "add", "own", &own]), "own port");
    assert_has!(rook.test(&own.replace("127.0.0.1", "localhost")), "own port");

    let pki = need!(certificates());
    let pki = pki.path().display().to_string();
    let server = need!(HTTPS.start(&pki));
    for (host, options, said) in [
        ("localhost", format!("?sslrootcert={pki}/ca.crt"), "Ciphers"),
        ("127.0.0.1", format!("?sslrootcert={pki}/ca.crt"), "does not have this host"),
        ("localhost", String::new(), "not from a CA that is trusted"),
    ] {
        assert_has!(get(&mut serve(&format!("https://{host}:{}{options}", server.port), "").agent(), "/"), said);
    }
}

#[test]
fn credentials_and_named_fields_are_masked_in_any_format() {
    let bodies = [
        "id,Api Key,born,note\r\n7,\"hidden,\"\"1\n\",hidden 2,shown\r\n8,hidden-3,,shown\n",
        "id\tpassword\n7\thidden-1\nshown\t",
        r#"{"a":[{"name":"DB_PASSWORD","value":"hidden-1"},{"Born":{"at":"hidden-2"},"b":"shown"}]}"#,
        r#"{"id":9007199254740993,"born":"hidden 1","b":"shown"}"#,
        "<a><born>hidden 1</born><b>shown</b></a>",
        "a:\n  born: hidden, hidden\n  b: shown",
        "born=hidden hidden&b=shown",
    ];
    let web = Web::start(move |seen| {
        match (seen.line.starts_with("GET"), seen.path()[1..].parse::<usize>().unwrap_or(204)) {
            (true, i) => Answer::new(200, bodies[i]).with("Content-Type", "application/json"),
            (false, status) => Answer::new(status as u16, ""),
        }
    });
    let rook = Rook::serving_url(&web.url, "dev", "", "mask = ['born']\nhttp.allow = ['* /*']");
    let mut agent = rook.agent();
    for i in 0..bodies.len() {
        let shown = get(&mut agent, &format!("/{i}")).to_string();
        assert!(shown.contains("shown") && !shown.contains("hidden"), "{shown}");
    }
    for (status, state) in [("/409", "failed"), ("/503", "failed"), ("/504", "unknown")] {
        let handle = agent.propose_with("http_request", json!({"method": "POST", "path": status}));
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), format!("`{state}`"));
    }
}
