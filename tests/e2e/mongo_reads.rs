//! What a MongoDB read hides, and what it need not.

use crate::harness::*;
use crate::mongo::{aggregate, find, serving};
use serde_json::{Value, json};

const MASKS: &str = "mask = ['users.ssn', 'users.profile.dob', 'users.cards.pan']\ndeny = ['payroll']";

fn users() -> Option<Mongo> {
    let al = json!({
        "_id": 1, "name": "Al", "ssn": "hidden-1", "SSN": "hidden-2", "profile": {"dob": "hidden-3"},
        "cards": [{"pan": "hidden-4", "brand": "v"}, {"pan": "hidden-5", "brand": "m"}], "api_token": "hidden-6",
    });
    let users = json!([al, {"_id": 2, "name": "Bo", "cards": []}]);
    Some(Mongo::new(false)?.with("users", users).with("orders", json!([{"_id": 1, "user": 1}, {"_id": 2, "user": 9}])))
}

#[test]
fn a_credential_stays_hidden_when_it_is_parted_from_its_name() {
    let account = json!({"_id": 1, "password": "hidden-1", "API-Key_old2": "hidden-2", "pass": "hidden-3", "bypass": 5, "token_count": 6});
    let mongo = need!(Mongo::new(false))
        .with("accounts", json!([account]))
        .with("settings", json!([{"_id": 1, "name": "smtp_password", "value": "hidden-4"}]));
    let pairs = json!({"$project": {"x": {"$objectToArray": "$$ROOT"}}});
    mongo.run(json!({"create": "pairs", "viewOn": "accounts", "pipeline": [pairs]}));
    let rook = serving(&mongo, "", "");
    let mut agent = rook.agent();
    let values = json!([1, "‹secret›", "‹secret›", "‹secret›", 5, 6]);
    assert_eq!(
        aggregate(&mut agent, "accounts", json!([pairs, {"$project": {"v": "$x.v"}}]))["documents"][0]["v"],
        values
    );
    let projected = agent.call("mongo_find", json!({"collection": "accounts", "projection": pairs["$project"]}));
    assert_eq!(projected["documents"][0]["x"][1], json!({"k": "password", "v": "‹secret›"}));
    let through_view = aggregate(&mut agent, "pairs", json!([{"$project": {"y": "$x.v"}}]));
    assert_eq!(through_view["documents"][0]["y"], "‹masked›");
    assert_eq!(find(&mut agent, "settings", json!({}))["documents"][0]["value"], "‹secret›");
    let pick = |field: Value| json!([{"$project": {"x": {"$getField": {"field": field, "input": "$$ROOT"}}}}]);
    for field in [json!({"$literal": "password"}), json!({"$concat": ["pass", "word"]})] {
        assert_eq!(aggregate(&mut agent, "accounts", pick(field))["status"], "pending");
    }
    let copy = json!({"collection": "accounts", "operation": "update_many", "filter": {}, "pipeline": [pairs]});
    assert_eq!(agent.call("mongo_write", copy)["rule"], "forbidden");
    assert!(!agent.heard.contains("hidden-"), "{}", agent.heard);
}

#[test]
fn rules_hold_through_a_view_from_the_moment_that_it_exists() {
    let mongo = need!(users()).with("payroll", json!([{"pay": "hidden-7"}]));
    let rook = serving(&mongo, "", MASKS);
    let mut agent = rook.agent();
    assert_has!(find(&mut agent, "wages", json!({}))["note"], "no such collection");
    assert_eq!(find(&mut agent, "orders", json!({"user": 1}))["documents"][0]["_id"], 1);
    mongo.run(json!({"create": "wages", "viewOn": "payroll"}));
    mongo.run(json!({"drop": "orders"}));
    mongo.run(json!({"create": "orders", "viewOn": "users", "pipeline": [{"$match": {"ssn": "hidden-1"}}]}));
    assert_eq!(find(&mut agent, "wages", json!({}))["rule"], "forbidden");
    assert_eq!(aggregate(&mut agent, "users", json!([{"$unionWith": "wages"}]))["rule"], "forbidden");
    assert_has!(find(&mut agent, "orders", json!({}))["documents"][0]["ssn"], "‹ssn:");

    let partial = json!({"name": "some", "key": {"name": 1}, "partialFilterExpression": {"ssn": "hidden-1"}});
    mongo.run(json!({"createIndexes": "users", "indexes": [partial, {"name": "by_ssn", "key": {"ssn": 1}}]}));
    assert_has!(agent.call("mongo_find", json!({"collection": "orders", "explain": true}))["plan"], "IXSCAN");
    let index = aggregate(&mut agent, "users", json!([{"$indexStats": {}}, {"$match": {"name": "some"}}]));
    assert_eq!(index["documents"][0]["spec"]["partialFilterExpression"], "‹masked›");
    assert!(!agent.heard.contains("hidden-"), "{}", agent.heard);
}

#[test]
fn a_read_that_depends_on_no_masked_value_runs_at_once() {
    let mongo = need!(users());
    let rook = serving(&mongo, "", MASKS);
    let mut agent = rook.agent();
    let last = agent.call("mongo_find", json!({"collection": "users", "sort": {"$natural": -1}, "limit": 1}));
    assert_eq!(last["documents"][0]["_id"], 2);
    let join = json!({"$lookup": {"from": "users", "localField": "user", "foreignField": "_id", "as": "u"}});
    let set = |value: Value| json!([{"$set": {"x": value}}]);
    let visa = json!({"$filter": {"input": "$cards", "as": "c", "cond": {"$eq": ["$$c.brand", "v"]}}});
    let window = json!({"$setWindowFields": {"sortBy": {"name": 1}, "output": {"x": {"$rank": {}}}}});
    let pairs = json!({"$project": {"x": {"$objectToArray": "$$ROOT"}}});
    for (collection, pipeline, pointer, expected) in [
        ("orders", json!([join, {"$match": {"u": []}}]), "/0/_id", json!(2)),
        ("orders", json!([join, {"$match": {"u": {"$ne": []}}}]), "/0/_id", json!(1)),
        ("users", json!([{"$match": {"profile": null}}]), "/0/_id", json!(2)),
        ("users", json!([{"$match": {"cards": {"$ne": []}, "api_token": {"$type": "string"}}}]), "/0/_id", json!(1)),
        ("users", set(json!({"$size": {"$ifNull": ["$cards", []]}})), "/0/x", json!(2)),
        ("users", set(json!({"$map": {"input": "$cards", "in": "$$this.brand"}})), "/0/x", json!(["v", "m"])),
        ("users", set(visa), "/0/x/0/brand", json!("v")),
        ("users", json!([window]), "/1/x", json!(2)),
        ("users", json!([{"$project": {"name": 1}}, pairs]), "/0/x/1/v", json!("Al")),
        ("users", json!([{"$project": {"ssn": 0, "cards": 0}}, {"$unset": "profile"}, pairs]), "/0/x/1/v", json!("Al")),
        (
            "users",
            json!([{"$set": {"from": "$name", "a": {"coll": ""}, "b": {"from": "\0."}}}]),
            "/0/from",
            json!("Al"),
        ),
    ] {
        let answer = aggregate(&mut agent, collection, pipeline.clone());
        assert_eq!(answer["documents"].pointer(pointer), Some(&expected), "{pipeline}: {answer}");
    }
    assert!(!agent.heard.contains("hidden-"), "{}", agent.heard);
}

#[test]
fn a_malformed_query_is_explained_beside_masks_and_no_error_quotes_a_document() {
    let mongo = need!(users());
    let rook = serving(&mongo, "", MASKS);
    let mut agent = rook.agent();
    for (mut arguments, why) in [
        (json!({"filter": {"name": {"$regx": "x"}}}), "unknown operator: $regx"),
        (json!({"filter": {"name": {"$regx": "x"}}, "explain": true}), "unknown operator: $regx"),
        (json!({"sort": {"name": "desc"}}), "desc"),
        (json!({"projection": {"name": 1, "tier": 0}}), "exclusion on field tier"),
        (json!({"filter": {"at": {"$date": "2026-01-18T00:00:00"}}}), "with its zone"),
    ] {
        arguments["collection"] = "users".into();
        assert_has!(agent.call("mongo_find", arguments)["message"], why);
    }
    let quoting = json!([{"$unionWith": {"coll": "users", "pipeline": [{"$replaceWith": "$ssn"}]}}]);
    assert_has!(aggregate(&mut agent, "orders", quoting)["message"], "withheld");
    assert!(!agent.heard.contains("hidden-"), "{}", agent.heard);
}

#[test]
fn count_explain_describe_and_odd_text_mean_what_they_say() {
    let id = "ObjectId('65e0a1b2c3d4e5f601234567')";
    let odd =
        json!([{"a": "ObjectId(\"abc\")", "b": id, "sessions": {"abcdef123": {"sha256": 1}, "al@example.com": 1}}]);
    let mongo =
        need!(Mongo::new(false)).with("things", (0..150).map(|id| json!({"_id": id})).collect()).with("odd", odd);
    let rook = serving(&mongo, "", "");
    let mut agent = rook.agent();
    for (mut arguments, name, expected) in [
        (json!({"count": true, "skip": 145}), "count", 5),
        (json!({"count": true, "skip": 5, "limit": 3}), "count", 3),
        (json!({"explain": true, "limit": 2}), "nReturned", 2),
        (json!({"explain": true}), "nReturned", 150),
    ] {
        arguments["collection"] = "things".into();
        assert_eq!(agent.call("mongo_find", arguments)[name], expected);
    }
    assert_eq!(find(&mut agent, "odd", json!({"a": "ObjectId(\"abc\")", "b": {"$eq": id}}))["documents"][0]["b"], id);
    let fields = agent.call("mongo_describe", json!({"collection": "odd"}))["fields"].take();
    let paths: Vec<_> = fields.as_array().unwrap().iter().map(|field| field[0].as_str().unwrap()).collect();
    assert_eq!(paths, ["_id", "a", "b", "sessions", "sessions.*", "sessions.*.sha256"]);
}

#[test]
fn a_phone_number_is_masked_in_any_type_and_its_tag_finds_it() {
    let phones = [json!(2025550143), json!({"$numberLong": "14155552671"}), json!(14155552672.0), json!([2025550144])];
    let people = phones.iter().enumerate().map(|(id, phone)| json!({"_id": id, "phone": phone}));
    let mongo = need!(Mongo::new(false)).with("people", people.collect());
    let rook = Rook::serving_url(&mongo.url(), "prod", "", "");
    let mut agent = rook.agent();
    for person in find(&mut agent, "people", json!({}))["documents"].as_array().unwrap() {
        let tag = person["phone"].get(0).unwrap_or(&person["phone"]);
        assert_has!(tag, "‹phone:");
        assert_eq!(find(&mut agent, "people", json!({"phone": tag}))["documents"], json!([person]));
    }
}
