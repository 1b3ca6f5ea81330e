//! What a MongoDB change shows, leaves and takes back, also while others write.

use crate::harness::*;
use crate::mongo::{serving, write};
use serde_json::{Value, json};

const MANY: i32 = 4000;

fn count(mongo: &Mongo, query: Value) -> i32 {
    mongo.run(json!({"count": "things", "query": query})).get_i32("n").unwrap()
}

fn many() -> Option<Mongo> {
    Some(Mongo::new(false)?.with("things", (0..MANY).map(|id| json!({"_id": id, "n": 1})).collect()))
}

/// Approves an update of them all, and runs `meanwhile` once the first is written.
fn race(mongo: &Mongo, rook: &Rook, meanwhile: impl FnOnce()) -> (String, String) {
    let handle = write(&mut rook.agent(), "update_many", json!({"filter": {}, "update": {"$inc": {"n": 1}}}));
    let printed = std::thread::scope(|scope| {
        let approval = scope.spawn(|| rook.run(&["approval", "approve", &handle, "--yes"]));
        eventually("it began", || count(mongo, json!({"_id": 0, "n": 2})) == 1);
        meanwhile();
        let ran = approval.join().unwrap();
        ran.stdout + &ran.stderr
    });
    (handle, printed)
}

#[test]
fn with_no_transaction_a_rollback_is_whole_and_keeps_what_others_wrote() {
    let mongo = need!(many());
    let (_, printed) = race(&mongo, &serving(&mongo, "", ""), || {
        [MANY - 50, 0].into_iter().for_each(|id| mongo.set("things", id, json!({"hits": 1})));
    });
    assert!(printed.contains("changed nothing") && printed.contains("last moment"), "{printed}");
    assert_eq!((count(&mongo, json!({"n": 1})), count(&mongo, json!({"hits": 1}))), (MANY, 2));
}

#[test]
fn with_no_transaction_what_cannot_be_put_back_is_counted() {
    let mongo = need!(many());
    let (_, printed) = race(&mongo, &serving(&mongo, "", ""), || {
        [MANY - 50, 0].into_iter().for_each(|id| mongo.set("things", id, json!({"n": 7})));
    });
    assert_has!(printed, "1 of the 3950 documents written could not be put back, such as _id = 0");
    assert!(!printed.contains("again"), "{printed}");
    assert_eq!((count(&mongo, json!({"n": 1})), count(&mongo, json!({"n": 7}))), (MANY - 2, 2));
}

#[test]
fn with_no_transaction_a_write_that_a_collation_ignores_is_kept() {
    let mongo = need!(Mongo::new(false));
    mongo.run(json!({"create": "things", "collation": {"locale": "en", "strength": 2}}));
    let mongo = mongo.with("things", (0..MANY).map(|id| json!({"_id": id, "n": 1, "name": "al"})).collect());
    let (_, printed) = race(&mongo, &serving(&mongo, "", ""), || {
        [MANY - 50, 0].into_iter().for_each(|id| mongo.set("things", id, json!({"name": "Al"})));
    });
    assert_has!(printed, "changed nothing");
    assert_eq!((count(&mongo, json!({"n": 1})), mongo.dump("things").matches("Al").count()), (MANY, 2));
}

#[test]
fn with_no_transaction_a_change_that_is_stopped_is_put_back() {
    let mongo = need!(many());
    let rook = serving(&mongo, "", "");
    let (_, printed) = race(&mongo, &rook, || _ = rook.ok(&["stop-calls"]));
    // The stop may come too late on a fast machine, but never leaves a part.
    assert_eq!(count(&mongo, json!({"n": 1})), if printed.contains("changed nothing") { MANY } else { 0 }, "{printed}");
}

#[test]
fn undo_refuses_to_erase_a_write_that_came_during_the_change() {
    let mongo = need!(many());
    let rook = serving(&mongo, "", "");
    let (handle, printed) = race(&mongo, &rook, || mongo.set("things", 0, json!({"hits": 1})));
    assert_has!(printed, "4000 documents changed");
    assert_has!(rook.run(&["undo", &handle, "--yes"]).stderr, "1 document changed since, such as _id = 0");
    assert_eq!((count(&mongo, json!({"n": 2})), count(&mongo, json!({"hits": 1}))), (MANY, 1));
}

#[test]
fn undo_gets_past_unique_indexes_validators_and_empty_timestamps() {
    for mongo in Mongo::each() {
        let mongo = mongo.with("things", (1..4).map(|id| json!({"_id": id, "pos": id, "a": "legacy"})).collect());
        mongo.set("things", 1, json!({"at": {"$timestamp": {"t": 0, "i": 0}}}));
        mongo.run(json!({"createIndexes": "things", "indexes": [{"name": "one", "key": {"pos": 1}, "unique": true}]}));
        mongo.run(json!({"collMod": "things", "validator": {"a": {"$type": "int"}}}));
        let (rook, start) = (serving(&mongo, "", ""), mongo.dump("things"));
        let shift = json!({"filter": {}, "update": {"$inc": {"pos": -1}, "$set": {"a": 1}}});
        for (operation, arguments) in [("update_many", shift.clone()), ("delete_many", json!({"filter": {}}))] {
            let handle = write(&mut rook.agent(), operation, arguments);
            assert_eq!(rook.approve(&handle)["outcome"]["rows_changed"], 3);
            rook.ok(&["undo", &handle, "--yes"]);
            assert_eq!(mongo.dump("things"), start);
        }

        mongo.run(json!({"createUser": "writer", "pwd": "writer-canary", "roles": ["readWrite"]}));
        let url = format!("mongodb://writer:writer-canary@127.0.0.1:{}/{}", mongo.port, mongo.name);
        let rook = Rook::serving_url(&url, "dev", "", "");
        let handle = write(&mut rook.agent(), "update_many", shift);
        assert_has!(rook.effect(&handle).no_undo.unwrap(), "bypassDocumentValidation");
        rook.approve(&handle);
        let (valid, handle) = (mongo.dump("things"), write(&mut rook.agent(), "delete_many", json!({"filter": {}})));
        rook.approve(&handle);
        rook.ok(&["undo", &handle, "--yes"]);
        assert_eq!(mongo.dump("things"), valid);
    }
}

#[test]
fn a_preview_shows_what_is_overwritten_or_would_fail_and_the_audit_no_masked_value() {
    let thing = json!({
        "_id": 1, "a": 1, "b": 2, "cards": [{"pan": "hidden-1", "brand": "v"}],
        "blob": {"$binary": {"base64": "/3JlZGlzOi8vYTpzM2NyZXRwd0Bo", "subType": "00"}},
    });
    let mongo = need!(Mongo::new(false)).with("things", json!([thing]));
    let rook = serving(&mongo, "", "mask = ['things.cards.pan']");
    let mut agent = rook.agent();
    let branding = json!({"update": {"$set": {"cards.$[c].brand": "z"}}, "array_filters": [{"c.pan": "hidden-1"}]});
    for (operation, mut arguments, shown) in [
        ("update_one", json!({"update": {"$rename": {"a": "b"}}}), "a 1 → absent, b 2 → 1"),
        ("replace", json!({"documents": [{"_id": 2}]}), "would change a document's _id"),
        ("update_one", json!({"pipeline": [{"$set": {"_id": 2}}]}), "would change a document's _id"),
        ("delete_one", json!({}), r#"blob {"$binary":{‹masked›"#),
        ("update_one", branding, "UPDATE 1 document"),
    ] {
        arguments["filter"] = json!({"_id": 1});
        assert_has!(rook.ok(&["approval", "show", &write(&mut agent, operation, arguments)]), shown);
    }
    let projection = json!({"cards": {"$elemMatch": {"pan": "hidden-1"}}});
    assert_eq!(
        agent.call("mongo_find", json!({"collection": "things", "projection": projection}))["status"],
        "pending"
    );
    assert!(!rook.ok(&["audit", "export"]).contains("hidden-"));
    assert_has!(rook.rolls_back(&write(&mut agent, "delete_one", json!({"filter": {"a": {"$gtt": 1}}}))), "$gtt");
}

#[test]
fn what_cannot_be_guarded_is_refused() {
    let mongo = need!(Mongo::new(false)).with("large", json!([{"_id": 1, "text": "w".repeat(8 << 20)}]));
    mongo.run(json!({"create": "things", "timeseries": {"timeField": "at"}}));
    let rook = serving(&mongo, "", "");
    let mut agent = rook.agent();
    let insert = write(&mut agent, "insert", json!({"documents": [{"at": {"$date": "2027-01-01"}}]}));
    assert_has!(rook.effect(&insert).no_undo.unwrap(), "time series");
    rook.approve(&insert);
    assert_eq!(count(&mongo, json!({})), 1);
    let delete = json!({"collection": "things", "operation": "delete_many", "filter": {}});
    assert_has!(agent.call("mongo_write", delete)["message"], "takes only insert");
    let update = json!({"collection": "large", "operation": "update_one", "filter": {}, "update": {"$set": {"a": 1}}});
    assert_has!(rook.rolls_back(&agent.propose_with("mongo_write", update)), "over 7 MiB");
}
