//! What a Redis change shows, and when its undo must refuse.

use crate::harness::*;
use crate::redis::serving;
use serde_json::{Value, json};

fn propose(agent: &mut Agent, operation: &str, key: &str, mut arguments: Value) -> String {
    (arguments["operation"], arguments["key"]) = (operation.into(), key.into());
    agent.propose_with("redis_write", arguments)
}

#[test]
fn undo_overwrites_no_later_expiry_stream_or_group() {
    for redis in Redis::each() {
        let rook = serving(&redis, "", "");
        let mut agent = rook.agent();
        let (set, fields) = (json!({"value": "b", "ttl_seconds": 100}), json!({"fields": {"a": "5"}}));
        let (stream, hash) =
            (["XADD KEY 5-0 a 1", "XGROUP CREATE KEY g 0"], ["HSET KEY a 1 b 2", "HEXPIRE KEY 900 FIELDS 2 a b"]);
        let cases: [(&[&str], _, _, _); 7] = [
            (&["SET KEY a"], "set", set.clone(), "EXPIRE KEY 99999"),
            (&["SET KEY a"], "set", set, "DEL KEY"),
            (&stream, "del", json!({}), "XGROUP CREATE KEY new $ MKSTREAM"),
            (&stream, "xadd", fields.clone(), "XREADGROUP GROUP g c STREAMS KEY >"),
            (&stream, "xdel", json!({"values": ["5-0"]}), "DEL KEY"),
            (&hash[..1], "hset", fields.clone(), "HEXPIRE KEY 500 FIELDS 1 b"),
            (&hash, "hset", fields, "HEXPIRE KEY 500 FIELDS 1 b"),
        ];
        for (i, (start, operation, arguments, later)) in cases.into_iter().enumerate() {
            let key = format!("k{i}");
            start.iter().for_each(|command| _ = redis.run(&command.replace("KEY", &key)));
            let (before, untouched) = (redis.dump(), propose(&mut agent, operation, &key, arguments.clone()));
            rook.approve(&untouched);
            rook.ok(&["undo", &untouched, "--yes"]);
            assert_eq!(redis.dump(), before);

            let handle = propose(&mut agent, operation, &key, arguments);
            rook.approve(&handle);
            redis.run(&later.replace("KEY", &key));
            assert_has!(rook.run(&["undo", &handle, "--yes"]).stderr, format!("{key} has changed since"));
        }
    }
}

#[test]
fn a_preview_shows_the_real_effect_and_no_secret_in_binary() {
    let redis = need!(Redis::alone());
    let secret = b"\xffredis://a:s3cretpw@h".as_slice();
    redis.send::<()>(vec![b"SET".as_slice(), b"blob", secret]);
    redis.send::<()>(vec![b"HSET".as_slice(), b"blobs", b"a", secret]);
    redis.run(&format!("RPUSH long 5 {}", (0..10_001).map(|i| i.to_string()).collect::<Vec<_>>().join(" ")));
    for command in ["XADD stream 5-0 a 1", "HSET hash a 1", "HEXPIRE hash 500 FIELDS 1 a", "SET text abc", "SET n 41"] {
        redis.run(command);
    }
    let rook = serving(&redis, "", "");
    let mut agent = rook.agent();
    for (operation, key, arguments, shown) in [
        ("del", "blob", json!({}), "value ‹masked›"),
        ("del", "blobs", json!({}), "a: ‹masked›"),
        ("xdel", "stream", json!({"values": ["5", "6"]}), "5-0 present → absent, 6-0 absent → absent"),
        ("hset", "hash", json!({"fields": {"a": 2}}), " s → none"),
        ("lrem", "long", json!({"value": "5"}), "5 present 2 times → absent"),
        ("incrby", "text", json!({"value": "1"}), "not an integer"),
        ("incrby", "n", json!({"value": 1}), "value 41 → 42"),
    ] {
        assert_has!(rook.ok(&["approval", "show", &propose(&mut agent, operation, key, arguments)]), shown);
    }
    for (arguments, why) in [
        (json!({"operation": "xdel", "key": "stream", "values": ["bad"]}), "takes ids"),
        (json!({"operation": "hset", "key": "hash", "fields": {"a": 1.5}}), "or an integer"),
        (json!({"operation": "expire", "key": "n", "ttl_seconds": 1_u64 << 62}), "at most"),
    ] {
        assert_has!(agent.call("redis_write", arguments)["message"], why);
    }
    for (key, shown) in [("text", "value new → abc"), ("blob", "value new → ‹masked›")] {
        let handle = propose(&mut agent, "set", key, json!({"value": "new"}));
        assert_has!(rook.ok(&["approval", "approve", &handle, "--yes"]), "1 key changed");
        let undone = rook.run(&["undo", &handle, "--yes"]);
        assert_has!(undone.stdout + &undone.stderr, shown);
    }
}
