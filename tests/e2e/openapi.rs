//! Operations from OpenAPI, as tools.

use crate::harness::*;
use serde_json::json;

const BILLING: &str = include_str!("../cases/billing.yaml");

#[test]
fn chosen_operations_become_typed_tools_and_nothing_else_is_open() {
    let web = Web::start(|_| Answer::json(200, json!([])));
    let rook = Rook::serving_url(&web.url, "dev", "", "http.agent_headers = ['x-tenant']");
    let file = rook.write("billing.yaml", format!("\u{feff}{}", BILLING.replace('\n', "\r\n")));
    assert_has!(rook.ok(&["connection", "openapi", "shop", &file]), "get_invoices_id_refunds");
    rook.ok(&["connection", "openapi", "shop", &file, "--operation", "listInvoices,refunds/*"]);
    let mut agent = rook.agent();
    assert_eq!(agent.tools(), ["list_connections", "approval_status", "shop_list_invoices", "shop_refunds_create"]);

    for (tool, arguments, said) in [
        ("shop_list_invoices", json!({"limit": 0}), "`limit`"),
        ("shop_list_invoices", json!({"status": ["void"]}), "`status/0`"),
        ("shop_list_invoices", json!({"Authorization": "mine"}), "unknown argument"),
        ("shop_list_invoices", json!({"X-User-Id": "admin"}), "unknown argument"),
        ("shop_refunds_create", json!({"id": "7/8", "body": {"cents": 1}}), "`id` holds a /"),
        ("shop_refunds_create", json!({"id": "7"}), "`body` is missing"),
        ("shop_refunds_create", json!({"id": "7", "body": {"cents": "1"}}), "`body/cents`"),
        ("shop_refunds_create", json!({"id": "..", "body": {"cents": 1}}), "only dots"),
        ("shop_refunds_create", json!({"id": "7/../../admin", "body": {"cents": 1}}), "part of the path"),
    ] {
        assert_has!(agent.call(tool, arguments)["message"], said);
    }
    let handle = agent.propose_with("shop_refunds_create", json!({"id": "a?b", "body": {"cents": 5, "reason": null}}));
    agent.call(
        "shop_list_invoices",
        json!({"status": ["open", "paid"], "limit": 2, "connection_": "c", "X-Tenant": "acme"}),
    );
    rook.approve(&handle);
    let seen = web.take();
    assert_eq!(
        Vec::from_iter(seen.iter().map(|seen| &seen.line)),
        ["GET /invoices?status=open%2Cpaid&limit=2&connection=c", "POST /invoices/a%3Fb/refunds"]
    );
    assert_eq!([&seen[0].header("x-tenant"), &seen[1].body], ["acme", r#"{"cents":5,"reason":null}"#]);
    assert_eq!(rook.apply(&rook.ok(&["config", "export"]))["changes"], json!([]));
}

#[test]
fn a_bad_specification_is_refused_with_its_cause() {
    let rook = Rook::serving_url(&Web::start(|_| Answer::new(204, "")).url, "dev", "", "");
    let laughs: String = (1..40).map(|i| format!("a{i}: &a{i} [*a{0}, *a{0}]\n", i - 1)).collect();
    for (text, operation, said) in [
        (BILLING.into(), "upload", "neither JSON nor a form"),
        (BILLING.into(), "listInvoice", "list_invoices"),
        (BILLING.replace("#/components/schemas", "other.yaml#"), "refunds*", "another file"),
        (BILLING.replace("    id: {name", "    di: {name"), "refunds*", "leads nowhere"),
        (BILLING.replace("cents: {type: integer}", "cents: {type: int}"), "refunds*", "schema of `body`"),
        ("swagger: '2.0'".into(), "a", "Swagger 2"),
        ("{\"openapi\": ".into(), "a", "not valid JSON"),
        ("a: [".into(), "a", "not valid YAML"),
        (format!("a0: &a0 x\n{laughs}"), "a", "expand too far"),
        (String::new(), "a", "does not say 3.0 or 3.1"),
    ] {
        assert_has!(
            rook.fails(1, &["connection", "openapi", "shop", &rook.write("api", text), "--operation", operation]),
            said
        );
    }
}

#[test]
fn every_operation_of_a_large_public_document_can_be_offered_or_says_why_not() {
    let file = need!(github_openapi());
    let specification =
        gaterook_config::openapi::Specification::parse(&std::fs::read_to_string(&file).unwrap()).unwrap();
    let all = specification.operations().unwrap();
    let refused: Vec<_> =
        all.iter().filter_map(|listed| specification.offer(listed, 50).err()).map(|why| why.0).collect();
    assert!(
        all.len() > 1000 && refused.len() < 5 && refused.iter().all(|why| why.contains("neither JSON")),
        "{refused:?}"
    );

    let web = Web::start(|_| Answer::json(200, json!({"number": 7})));
    let rook = Rook::serving_url(&web.url, "dev", "", "");
    rook.ok(&["connection", "openapi", "shop", &file, "--operation", "pulls/*,issues/get,repos/get-content"]);
    let answer = rook.agent().call("shop_issues_get", json!({"owner": "a", "repo": "b", "issue_number": 7}));
    assert_eq!((&answer["body"]["number"], web.lines()), (&json!(7), vec!["GET /repos/a/b/issues/7".into()]));
    rook.agent().call("shop_repos_get_content", json!({"owner": "a", "repo": "b", "path": "src/main.rs"}));
    assert_eq!(web.lines(), ["GET /repos/a/b/contents/src/main.rs"]);
}

#[test]
fn nested_values_and_slashes_are_sent_as_the_specification_says() {
    let web = Web::start(|_| Answer::new(204, ""));
    let rook =
        Rook::serving_url(&web.url, "dev", "", "http = { encoded_slashes = true, deny = ['* /plans/a/closed'] }");
    rook.ok(&["connection", "openapi", "shop", &rook.write("api", BILLING), "--operation", "plans*"]);
    let (mut agent, body) = (rook.agent(), json!({"items": [{"n": 1}, {"n": 2}]}));
    assert_eq!(agent.call("shop_plans_patch", json!({"id": "a/closed"}))["rule"], "forbidden");
    rook.approve(
        &agent
            .propose_with("shop_plans_replace", json!({"id": "a/b", "flat": {"x": 1}, "deep": {"y": 2}, "body": body})),
    );
    rook.approve(&agent.propose_with("shop_plans_patch", json!({"id": "a", "body": {"name": "b"}})));
    let seen = web.take();
    assert_eq!(
        [&seen[0].line, &seen[0].body, &seen[1].header("content-type")],
        [
            "PUT /plans/a%2Fb?x=1&deep%5By%5D=2",
            "items%5B0%5D%5Bn%5D=1&items%5B1%5D%5Bn%5D=2",
            "application/merge-patch+json"
        ]
    );
}
