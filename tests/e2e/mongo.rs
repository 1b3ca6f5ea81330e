//! MongoDB, alone and as a replica set.

use crate::harness::server::{MONGOD, certificates};
use crate::harness::*;
use serde_json::{Value, json};

pub fn serving(mongo: &Mongo, policy: &str, rules: &str) -> Rook {
    Rook::serving_url(&mongo.url(), "dev", policy, rules)
}

pub fn find(agent: &mut Agent, collection: &str, filter: Value) -> Value {
    agent.call("mongo_find", json!({"collection": collection, "filter": filter}))
}

pub fn aggregate(agent: &mut Agent, collection: &str, pipeline: Value) -> Value {
    agent.call("mongo_aggregate", json!({"collection": collection, "pipeline": pipeline}))
}

pub fn write(agent: &mut Agent, operation: &str, mut arguments: Value) -> String {
    (arguments["collection"], arguments["operation"]) = ("things".into(), operation.into());
    agent.propose_with("mongo_write", arguments)
}

#[test]
fn every_value_that_comes_out_goes_back_in() {
    let document = json!({
        "_id": {"$oid": "65e0a1b2c3d4e5f601234567"}, "long": {"$numberLong": "9007199254740993"}, "small": {"$numberLong": "1"},
        "decimal": {"$numberDecimal": "1.10"}, "at": {"$date": "2024-02-29T00:00:00.123Z"},
        "old": {"$date": {"$numberLong": "-1"}}, "bytes": {"$binary": {"base64": "//4A", "subType": "80"}},
        "real": 0.30000000000000004, "tiny": 1.1102230246251565e-216, "nan": {"$numberDouble": "NaN"},
        "stamp": {"$timestamp": {"t": 1, "i": 2}}, "inner": {"z": 1, "a": [{"y": null, "b": "é"}]},
    });
    let mongo = need!(Mongo::new(false))
        .with("things", json!([document, {"_id": 1, "z": 1, "a": 2}, {"_id": 2, "z": 2, "a": 1}]));
    let rook = serving(&mongo, "", "");
    for mut agent in Agent::each(&rook) {
        let found = find(&mut agent, "things", json!({"long": {"$exists": true}}))["documents"][0].take();
        assert_eq!(found.to_string(), document.to_string());
        for (name, value) in found.as_object().unwrap() {
            let filter = json!({"$or": [{name: {"$in": [value]}}]});
            assert_eq!(
                agent.call("mongo_find", json!({"collection": "things", "filter": filter, "count": true})),
                json!({"count": 1})
            );
            assert_eq!(aggregate(&mut agent, "things", json!([{"$match": filter}]))["documents"], json!([found]));
        }
        let sorted = json!({"collection": "things", "filter": r#"{"z": {"$gt": 0}}"#, "sort": {"z": -1, "a": -1}, "projection": {"_id": 1}});
        assert_eq!(agent.call("mongo_find", sorted)["documents"], json!([{"_id": 2}, {"_id": 1}]));
    }
    let mut agent = rook.agent();
    assert_eq!(find(&mut agent, "things", json!({"at": {"$gte": {"$date": "2024-02-29"}}}))["documents"][0], document);
    for (filter, why) in [
        (json!({"_id": {"$oid": "xyz"}}), "not valid Extended JSON"),
        (json!({"_id": "ObjectId('65e0a1b2c3d4e5f601234567')"}), "$oid"),
        (json!({"a": u64::MAX}), "too large"),
        (json!({"a": {"$gtt": 1}}), "unknown operator"),
        (json!("{a: 1}"), "double quotes"),
        (json!({"$where": "true"}), "JavaScript"),
    ] {
        assert_has!(find(&mut agent, "things", filter)["message"], why);
    }
    let plan = agent.call("mongo_find", json!({"collection": "things", "filter": {"a": 1}, "explain": true}));
    assert!(plan["totalDocsExamined"] == 3 && plan["plan"].to_string().contains("COLLSCAN"), "{plan}");
}

#[test]
fn cursors_end_at_the_budget_and_work_ends_with_its_call() {
    for mongo in Mongo::each() {
        let mongo = mongo.with(
            "things",
            (0..400).map(|id| json!({"_id": id, "text": "w".repeat(if id == 0 { 900_000 } else { 90 })})).collect(),
        );
        let rook = serving(&mongo, "max_result_bytes = 4096", "");
        let mut agent = rook.agent();
        let wide = aggregate(
            &mut agent,
            "things",
            json!([{"$lookup": {"from": "things", "pipeline": [{"$limit": 1}], "as": "big"}}]),
        );
        assert!(wide.to_string().len() < 4096 && wide["documents"][0]["_id"] == 0, "{wide}");
        assert_has!(find(&mut agent, "things", json!({"_id": {"$gt": 0}}))["truncated_reason"], "4096 bytes");
        eventually("the cursor was closed", || mongo.busy() == 0);

        let join = |name: &str| {
            [
                json!({"$lookup": {"from": "things", "pipeline": [{"$project": {"_id": 1}}], "as": name}}),
                json!({"$unwind": format!("${name}")}),
            ]
        };
        let endless = json!([&join("a")[..], &join("b"), &join("c"), &[json!({"$count": "n"})]].concat());
        let id = agent.send(
            "tools/call",
            json!({"name": "mongo_aggregate", "arguments": {"collection": "things", "pipeline": endless}}),
        );
        eventually("it ran", || mongo.busy() == 1);
        agent.notify("notifications/cancelled", json!({"requestId": id}));
        let cancelled = std::time::Instant::now();
        eventually("the server ended it", || mongo.busy() == 0);
        assert!(cancelled.elapsed().as_secs() < 20, "only its deadline of 30 s ended it");

        rook.ok(&["endpoint", "edit", "debug", "--limit", "timeout=500ms"]);
        assert_has!(aggregate(&mut rook.agent(), "things", endless)["message"], "out of time");
        eventually("the server ended it", || mongo.busy() == 0);
    }
}

#[test]
fn scope_and_masks_hold_through_stages_views_errors_and_changes() {
    let people = json!([{"_id": 1, "name": "Al", "ssn": "hidden-1", "password": "hidden-2"}, {"_id": 2, "name": "Bo", "ssn": 123}]);
    let mongo = need!(Mongo::new(true)).with("things", people).with("payroll", json!([{"pay": "hidden-3"}]));
    mongo.run(json!({"create": "roster", "viewOn": "things", "pipeline": [{"$project": {"code": "$ssn"}}]}));
    mongo.run(json!({"create": "wages", "viewOn": "payroll"}));
    mongo.run(json!({"createIndexes": "things", "indexes": [{"name": "one", "key": {"ssn": 1}, "unique": true}]}));
    let rook = serving(&mongo, "", "deny = ['payroll', 'typo']\nmask = ['things.ssn']");
    assert_eq!(rook.json(&["connection", "test", "shop"])["warnings"], json!(["the rule `typo` matches nothing"]));
    let mut agent = rook.agent();
    assert_eq!(agent.call("mongo_describe", json!({}))["collections"], json!([["roster", "view"], "things"]));
    let described = agent.call("mongo_describe", json!({"collection": "things"}));
    assert_eq!(
        (&described["fields"][3], &described["indexes"][1]["unique"]),
        (&json!(["ssn", "Int32 or String", 2]), &json!(true))
    );
    for (database, collection) in
        [(&*mongo.name, "wages"), (&mongo.name, "system.views"), ("admin", "system.users"), ("local", "oplog.rs")]
    {
        assert_eq!(
            agent.call("mongo_find", json!({"database": database, "collection": collection}))["rule"],
            "forbidden"
        );
    }

    for person in find(&mut agent, "roster", json!({}))["documents"].as_array().unwrap() {
        assert_eq!(find(&mut agent, "things", json!({"ssn": person["code"]}))["documents"][0]["_id"], person["_id"]);
        assert_eq!(find(&mut agent, "things", json!({"name": person["code"]}))["rule"], "forbidden");
        assert_has!(
            aggregate(&mut agent, "things", json!([{"$project": {"a": person["code"]}}]))["message"],
            "only in a filter"
        );
    }
    assert_has!(aggregate(&mut agent, "things", json!([{"$replaceWith": "$ssn"}]))["message"], "withheld");
    let computed = aggregate(
        &mut agent,
        "things",
        json!([{"$match": {"ssn": {"$gt": "hidden-0"}}}, {"$project": {"a": {"$toUpper": "$ssn"}}}]),
    );
    assert_eq!(
        rook.approve(computed["handle"].as_str().unwrap())["outcome"]["documents"],
        json!([{"_id": 1, "a": "‹masked›"}])
    );

    for (name, update) in [("update", json!({"$rename": {"ssn": "a"}})), ("pipeline", json!([{"$set": {"a": "$ssn"}}]))]
    {
        let copy = json!({"collection": "things", "operation": "update_many", "filter": {}, name: update});
        assert_eq!(agent.call("mongo_write", copy)["rule"], "forbidden");
    }
    let twin = write(&mut agent, "update_one", json!({"filter": {"_id": 2}, "update": {"$set": {"ssn": "hidden-1"}}}));
    assert_has!(rook.rolls_back(&twin), "unique index");
    let delete = write(&mut agent, "delete_many", json!({"filter": {}}));
    let shown = rook.ok(&["approval", "show", &delete]);
    assert!(shown.contains("DELETE 2 documents") && shown.contains("\"Al\"") && shown.contains("EVERY"), "{shown}");
    agent.status(&twin);
    let seen = shown + &agent.heard + &rook.ok(&["audit", "export"]);
    assert!(!seen.to_lowercase().contains("hidden-"), "{seen}");
}

#[test]
fn a_change_that_fails_midway_or_has_grown_changes_nothing() {
    for mongo in Mongo::each() {
        let things = (0..1500).map(|id| json!({"_id": id, "n": if id == 1200 { json!("text") } else { json!(id) }}));
        let mongo = mongo.with("things", things.collect());
        let (rook, start) = (serving(&mongo, "", ""), mongo.dump("things"));
        let mut agent = rook.agent();
        assert_has!(
            rook.rolls_back(&write(&mut agent, "update_many", json!({"filter": {}, "update": {"$inc": {"n": 1}}}))),
            "non-numeric"
        );
        assert_has!(
            rook.rolls_back(&write(&mut agent, "insert", json!({"documents": [{"_id": -1}, {"_id": 7}]}))),
            "duplicate key"
        );
        for (arguments, why) in [
            (json!({"operation": "delete_many"}), "needs `filter`"),
            (json!({"operation": "update_one", "filter": {}, "update": {"n": 1}}), "must be one of"),
            (json!({"operation": "replace", "filter": {}, "documents": [{"$set": {"n": 1}}]}), "cannot start with $"),
        ] {
            let mut arguments = arguments;
            arguments["collection"] = "things".into();
            assert_has!(agent.call("mongo_write", arguments)["message"], why);
        }
        assert_eq!(mongo.dump("things"), start);

        let few =
            write(&mut agent, "update_many", json!({"filter": {"_id": {"$lt": 2}}, "update": {"$set": {"n": 9}}}));
        assert_has!(rook.ok(&["approval", "show", &few]), "_id = 1: n 1 → 9");
        mongo.set("things", 1, json!({"unrelated": true}));
        rook.approve(&few);

        let many = write(&mut agent, "delete_many", json!({"filter": {}}));
        assert_eq!(rook.effect(&many).exact_rows(), 1500);
        let mongo = mongo.with("things", (2000..2200).map(|id| json!({"_id": id})).collect());
        let grown = mongo.dump("things");
        assert_has!(rook.rolls_back(&many), "ceiling of 1650");
        assert_eq!(mongo.dump("things"), grown);
    }
}

#[test]
fn any_run_of_changes_is_undone_byte_for_byte() {
    for mongo in Mongo::each() {
        let thing = |id: i32| json!({"_id": id, "z": {"$numberLong": id.to_string()}, "n": id % 3, "list": [1, 2], "inner": {"b": 1.0, "a": "$x"}});
        let mongo = mongo.with("things", (0..12).map(thing).collect());
        let (rook, mut random) = (serving(&mongo, "", ""), fastrand::Rng::with_seed(9));
        let (mut agent, mut done) = (rook.agent(), Vec::new());
        for round in 0..24 {
            let filter =
                [json!({"n": random.i32(0..3)}), json!({"_id": {"$gt": random.i32(0..12)}}), json!({"list": 2})]
                    [random.usize(..3)]
                .clone();
            let updates = [
                json!({"$inc": {"z": 1}, "$set": {"inner.c": round}}),
                json!({"$unset": {"inner": ""}, "$currentDate": {"at": true}}),
                json!({"$push": {"list": {"$each": [round], "$position": 0}}}),
                json!({"$rename": {"z": "y"}}),
            ];
            let update = &updates[random.usize(..updates.len())];
            let (operation, arguments) = match round % 8 {
                0 => ("insert", json!({"documents": [{"n": 1, "list": [2]}, {"n": 0, "_id": {"b": round, "a": 1}}]})),
                1 => ("update_one", json!({"filter": filter, "update": update})),
                2 => ("update_many", json!({"filter": filter, "pipeline": [{"$set": {"n": {"$add": ["$n", 1]}}}]})),
                3 => ("replace", json!({"filter": filter, "documents": [{"n": 2, "fresh": round}]})),
                4 => ("update_many", json!({"filter": {"list": 2}, "update": {"$set": {"list.$": 2.0}}})),
                5 => (["delete_one", "delete_many"][usize::from(round > 8)], json!({"filter": filter})),
                _ => ("update_many", json!({"filter": filter, "update": update})),
            };
            let (before, handle) = (mongo.dump("things"), write(&mut agent, operation, arguments));
            let (shown, changed) =
                (rook.effect(&handle).exact_rows(), rook.approve(&handle)["outcome"]["rows_changed"].take());
            assert_eq!(changed, shown);
            done.extend((shown > 0).then_some((handle, before)));
        }
        assert!(done.len() > 15);
        for (handle, before) in done.into_iter().rev() {
            rook.ok(&["undo", &handle, "--yes"]);
            assert_eq!(mongo.dump("things"), before);
        }
    }
}

#[test]
fn tls_checks_what_it_says_and_doctor_knows_the_login() {
    let (directory, rook) = (need!(certificates()), Rook::new());
    let pki = directory.path().display();
    let pem = ["crt", "key"].map(|kind| std::fs::read_to_string(format!("{pki}/server.{kind}")).unwrap()).concat();
    std::fs::write(format!("{pki}/server.pem"), pem).unwrap();
    let server = need!(
        MONGOD
            .start(&format!("--tlsMode requireTLS --tlsCertificateKeyFile {pki}/server.pem --tlsCAFile {pki}/ca.crt"))
    );
    let client = format!("sslcert={pki}/client.crt&sslkey={pki}/client.key");
    for (host, options, said) in [
        ("localhost", format!("tlsCAFile={pki}/ca.crt&{client}"), "answers: MongoDB"),
        ("localhost", format!("tls=true&tlsAllowInvalidCertificates=true&{client}"), "answers: MongoDB"),
        ("127.0.0.1", format!("tlsCAFile={pki}/ca.crt&{client}"), "not valid for name"),
        ("localhost", format!("tls=true&{client}"), "UnknownIssuer"),
        ("localhost", format!("tlsCAFile={pki}/ca.crt"), "cannot log in"),
    ] {
        assert_has!(rook.test(&format!("mongodb://{host}:{}/a?{options}&connect_timeout=2", server.port)), said);
    }

    let mongo = need!(Mongo::new(false)).with("things", json!([{}]));
    mongo.run(json!({"createUser": "reader", "pwd": "reader-canary", "roles": ["read"]}));
    let reader = |password| format!("mongodb://reader:{password}@127.0.0.1:{}/{}", mongo.port, mongo.name);
    assert_has!(rook.test(&reader("wrong")), "Authentication failed");
    for (url, findings) in [(reader("reader-canary"), 0), (mongo.url(), 2)] {
        let rook = Rook::serving_url(&url, "dev", "", "mask = ['things.a']");
        rook.ok(&["endpoint", "edit", "debug", "--read-only"]);
        let report = rook.run(&["doctor"]).stdout;
        assert_eq!(
            ["[superuser]", "[can-write]", "[unreachable]"].iter().filter(|it| report.contains(*it)).count(),
            findings,
            "{report}"
        );
        assert_eq!(rook.agent().call("mongo_describe", json!({"collection": "things"}))["sampled"], 1);
    }
}
