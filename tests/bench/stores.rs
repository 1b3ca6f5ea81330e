//! MongoDB and Redis through the bridge, beside the bare driver.

use crate::harness::*;
use crate::{median, report};
use serde_json::{Value, json};

const TIMES: usize = 3001;

fn time(agent: &mut Agent, what: &str, times: usize, (tool, arguments): (&str, Value), expected: &str) {
    let mut call = || assert_has!(agent.call(tool, arguments.clone()), expected);
    call();
    report(what, median(times, call));
}

fn change(rook: &Rook, what: &str, tool: &str, arguments: Value) {
    let handle = rook.agent().propose_with(tool, arguments);
    report(&format!("{what}: preview, by the CLI"), median(1, || drop(rook.effect(&handle))));
    report(&format!("{what}: approve"), median(1, || drop(rook.approve(&handle))));
    report(&format!("{what}: undo"), median(1, || drop(rook.ok(&["undo", &handle, "--yes"]))));
}

pub fn run() {
    for mongo in Mongo::each() {
        let thousands = |name: &str, count: u32| {
            [json!({"$set": {name: {"$range": [0, count]}}}), json!({"$unwind": format!("${name}")})]
        };
        let document = json!({"$project": {"_id": {"$add": [{"$multiply": ["$a", 1000]}, "$b"]}, "status": "pending", "total": {"$literal": 15.01}}});
        let fill = [
            &[json!({"$documents": [{}]})][..],
            &thousands("a", 2000),
            &thousands("b", 1000),
            &[document, json!({"$out": "big"})],
        ]
        .concat();
        mongo.run(json!({"aggregate": 1, "pipeline": fill, "cursor": {}}));
        let (rook, name) = (
            Rook::serving_url(&mongo.url(), "dev", "", ""),
            if mongo.is_replicated { "Replica set" } else { "MongoDB" },
        );
        let (mut agent, point) = (rook.agent(), json!({"find": "big", "filter": {"_id": 77}}));
        report(&format!("{name}: one document, bare driver"), median(TIMES, || drop(mongo.run(point.clone()))));
        let find = |filter| ("mongo_find", json!({"collection": "big", "filter": filter}));
        time(&mut agent, &format!("{name}: one document"), TIMES, find(json!({"_id": 77})), "pending");
        time(&mut agent, &format!("{name}: a find over two million"), 101, find(json!({})), "only 100");
        let aggregate = ("mongo_aggregate", json!({"collection": "big", "pipeline": []}));
        time(&mut agent, &format!("{name}: an aggregate over two million"), 101, aggregate, "only 100");
        println!("  the daemon's peak so far: {} MiB", rook.peak_mib().unwrap_or(0));
        let (filter, update) = (json!({"_id": {"$lt": 10_000}}), json!({"$inc": {"total": 1}}));
        let bare = json!({"update": "big", "updates": [{"q": filter, "u": update, "multi": true}]});
        report(&format!("{name}: 10,000 updates, bare driver"), median(3, || drop(mongo.run(bare.clone()))));
        let arguments = json!({"collection": "big", "operation": "update_many", "filter": filter, "update": update});
        change(&rook, &format!("{name}: 10,000 updates"), "mongo_write", arguments);
    }

    let redis = need!(Redis::alone());
    redis.run("SET a pending");
    redis.run("SETRANGE huge 499999999 x");
    redis.send::<()>(vec!["EVAL", "for i = 1, 1e7 do redis.call('SADD', 'crowd', 'm' .. i) end", "0"]);
    let (rook, mut bare) = (Rook::serving_url(&redis.url(), "dev", "", ""), Redis::connect(&redis.servers[0]));
    report("Redis: one key, bare driver", median(TIMES, || redis::cmd("GET").arg("a").exec(&mut bare).unwrap()));
    let (mut agent, get) = (rook.agent(), |key| ("redis_get", json!({"key": key})));
    time(&mut agent, "Redis: one key", TIMES, get("a"), "pending");
    time(&mut agent, "Redis: a page of a 500 MB string", 101, get("huge"), "cursor");
    time(&mut agent, "Redis: a page of a set of ten million", 101, get("crowd"), "cursor");
    println!("  the daemon's peak so far: {} MiB", rook.peak_mib().unwrap_or(0));
    change(&rook, "Redis: one key", "redis_write", json!({"operation": "set", "key": "a", "value": "paid"}));
}
