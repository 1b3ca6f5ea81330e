//! What is particular to services that keep logs.

use super::kept::{self, Line};
use super::{find, messages, search, tag};
use crate::harness::server::OPENSEARCH;
use crate::harness::*;
use jiff::Timestamp;
use serde_json::{Value, json};

#[test]
fn logql_cannot_shed_its_scope_or_rewrite_a_line() {
    let (kept, web) = kept::loki();
    let agent = &mut kept.rook.agent();
    web.take();
    for query in [
        r#"count_over_time({team="hr"}[1h])"#,
        r#"{app="shop"} or {team="hr"}"#,
        "{app=\"shop\" #\n} {team=\"hr\"}",
        r#"{app="shop"} /* " */ {team="hr"} /* " */"#,
        r#"{app="shop"} | line_format "{{ b64enc __line__ }}""#,
        r#"{app="shop"} |= "unclosed"#,
    ] {
        assert_has!(agent.call("logs_search", json!({"query": query, "syntax": "native"})), "a LogQL query");
    }
    for source in [r#"app="a"} or {team="hr""#, r#"app=~"s.*""#, "shop"] {
        assert_has!(agent.call("logs_search", json!({"source": source})), "`source` is labels");
    }
    assert!(web.take().is_empty());
    let asked = agent.call("logs_search", json!({"query": r#"{app="shop"} | nonsense"#, "syntax": "native"}));
    let handle = asked["handle"].as_str().unwrap();
    kept.rook.run(&["approval", "approve", handle, "--yes"]);
    assert_has!(agent.status(handle), "400 Bad Request: parse error");
}

#[test]
fn a_store_that_fails_says_why_but_never_quotes_a_tags_value() {
    let row = json!([Timestamp::now().as_nanosecond().to_string(), "from danaxyz@example.com"]);
    let web = Web::start(move |seen| match &seen.line {
        line if line.contains("from") => {
            Answer::json(200, json!({"data": {"result": [{"stream": {}, "values": [row]}]}}))
        }
        line if line.contains("busy") => Answer::new(429, "slow down").with("Retry-After", "3600"),
        line if line.contains("page") => Answer::new(200, "<html>"),
        line => Answer::new(400, line.clone()),
    });
    let rook = Rook::serving_url(&web.url, "prod", "", "kind = 'loki'\nscope = ['{a=\"b\"}']");
    let agent = &mut rook.agent();
    let customer = tag(&find(agent, "from")[0], "email");
    for (query, cause) in
        [("busy", "429 Too Many Requests: slow down"), ("page", "check the URL"), (&customer, "without the tag")]
    {
        let answer = agent.call("logs_search", json!({"query": query})).to_string();
        assert!(answer.contains(cause) && !answer.contains("example"), "{answer}");
    }
}

#[test]
fn more_ties_than_loki_can_give_are_an_error_and_not_a_gap() {
    let (kept, time) = (kept::loki().0, Timestamp::now());
    (kept.write)(&Vec::from_iter((0..5001).map(|i| Line { app: "shop", time, text: i.to_string() })));
    assert_has!(kept.rook.agent().call("logs_search", json!({"level": "fatal"})), "over 5000 entries have the time");
}

#[test]
fn a_store_needs_a_scope_and_a_chosen_credential() {
    let rook = Rook::new();
    for (more, cause) in [
        ("--kind loki", "must list label matchers"),
        ("--kind loki --scope shop", "must list label matchers"),
        ("--kind elasticsearch --scope a,-b", "must list indices"),
        ("--kind cloudwatch --scope a", "logs.ambient_credentials"),
        ("--kind gcp-logging --ambient-credentials", "must list projects"),
        ("--scope a", "only logs and Kubernetes take `scope`"),
    ] {
        let arguments = ["connection", "add", "logs", "http://127.0.0.1:1"].into_iter().chain(more.split(' '));
        assert_has!(rook.run(&Vec::from_iter(arguments)).stderr, cause);
    }
}

#[test]
fn elasticsearch_gets_an_api_key_and_no_index_out_of_scope() {
    let web = Web::start(|_| {
        let fields = json!({"@timestamp": {"date": {"searchable": true, "aggregatable": true}}});
        Answer::json(200, json!({"indices": ["logs-a"], "fields": fields, "timed_out": false, "hits": {"hits": []}}))
    });
    let rook = Rook::serving_url(
        &web.url,
        "dev",
        "",
        "kind = 'elasticsearch'\nscope = ['logs-*', '*-app']\npassword = 'es-canary'",
    );
    let agent = &mut rook.agent();
    for source in ["*", "logs-a,secrets", "logs-../x", "other:x-app", ".hidden-app", "<x-app"] {
        assert_has!(agent.call("logs_search", json!({"source": source})), "out of scope");
    }
    assert_eq!(agent.call("logs_search", json!({"source": "logs-a*"}))["entries"], json!([]));
    let seen = web.take();
    assert_eq!(Vec::from_iter(seen.iter().map(Seen::path)), ["/logs-a*/_field_caps", "/logs-a*/_search"]);
    assert!(seen.iter().all(|seen| seen.header("authorization") == "ApiKey es-canary"));
}

#[test]
fn opensearch_finds_text_in_any_field_or_says_where_it_did_not_look() {
    let server = need!(OPENSEARCH.start(""));
    let post = |path: &str, body: Value| {
        let headers = [("Host", "localhost"), ("Content-Type", "application/json")];
        kept::post(&server, path, &headers, &format!("{body}\n"))
    };
    let properties =
        json!({"message": {"type": "keyword", "ignore_above": 20}, "blob": {"type": "text", "index": false}});
    post(
        "/_index_template/k",
        json!({"index_patterns": ["logs-keyword"], "template": {"mappings": {"properties": properties}}}),
    );
    let (now, long) = (Timestamp::now(), "NullPointerException at shop.Cart");
    let mut wide = Value::from_iter((0..300).map(|i| (format!("f{i}"), "v")));
    (wide["@timestamp"], wide["message"]) = (json!(now), json!("timeout"));
    for (index, document) in [
        ("logs-wide", wide),
        ("logs-keyword", json!({"@timestamp": now, "message": long})),
        (
            "logs-number",
            json!({"@timestamp": now, "message": "paid", "order": 90012345, "total": 15.035, "token": "hunter2"}),
        ),
        ("logs-other", json!({"ts": now, "message": "paid"})),
    ] {
        let lines = format!("{}\n{document}\n", json!({"index": {"_index": index}}));
        let headers = [("Host", "localhost"), ("Content-Type", "application/x-ndjson")];
        assert_eq!(kept::post(&server, "/_bulk?refresh=true", &headers, &lines)["errors"], false);
    }
    let url = format!("http://127.0.0.1:{}", server.port);
    let rook = Rook::serving_url(&url, "dev", "timeout = '60s'", "kind = 'opensearch'\nscope = ['logs-*']");
    let agent = &mut rook.agent();
    for (query, start) in
        [("timeout", "timeout"), ("nullpointer", long), ("900123", "paid"), ("15.035", "paid"), ("order", "paid")]
    {
        let page = agent.call("logs_search", json!({"query": query}));
        assert!(matches!(&messages(&page)[..], [found] if found.starts_with(start)), "{query}: {page}");
        assert_has!(page["skipped"], "logs-other: it has no field @timestamp");
        assert_has!(page["skipped"], "were not searched: blob");
    }
    for query in ["timeout|refused|reset", "total|hunter2", "total|hunter3"] {
        assert_eq!(search(agent, json!({"query": query, "syntax": "regex"})).len(), 1, "{query}");
    }
    assert_has!(agent.call("logs_search", json!({"source": "logs-typo*"})), "no index fits");
    assert_has!(agent.call("logs_search", json!({"source": "logs-other"})), "set logs.time_field");
}

#[test]
fn a_word_that_colour_parts_in_a_store_lets_no_guess_be_tested() {
    let kept = kept::loki().0;
    let text = "\x1b[1mor\x1b[0mder \x1b[36msku=\x1b[0m4711 password=hunter2".into();
    (kept.write)(&[Line { app: "shop", time: Timestamp::now(), text }]);
    let agent = &mut kept.rook.agent();
    assert_eq!(find(agent, "sku=4711"), ["order sku=4711 password=‹secret›"]);
    for query in ["order|hunter2", "order|hunter3"] {
        assert!(search(agent, json!({"query": query, "syntax": "regex"})).is_empty());
    }
}
