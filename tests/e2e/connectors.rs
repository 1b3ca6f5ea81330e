//! What every connector that can change something must do, whatever it speaks.

use crate::harness::proxy::{self, Flow};
use crate::harness::*;
use serde_json::{Value, json};
use std::rc::Rc;

/// A server with 300 things on it, of which `secret` is denied.
struct Subject {
    url: String,
    port: Option<u16>,
    /// The tool, its arguments, and the list in its result.
    many: (&'static str, Value, &'static str),
    denied: (&'static str, Value),
    /// It changes one thing, differently each time that it runs.
    change: (&'static str, Value),
    meddle: Box<dyn Fn()>,
    state: Box<dyn Fn() -> String>,
}

fn subjects() -> impl Iterator<Item = Subject> {
    let sql = Database::each().map(Rc::new).map(|database| {
        database.add_orders(1..300, "new");
        database.run("CREATE TABLE secret (id integer)");
        let other = database.clone();
        Subject {
            url: database.url(),
            port: (database.engine != Engine::Sqlite).then(|| database.port()),
            many: ("sql_query", json!({"sql": "SELECT * FROM orders"}), "rows"),
            denied: ("sql_query", json!({"sql": "SELECT * FROM secret"})),
            change: ("sql_execute", json!({"sql": SHIP})),
            meddle: Box::new(move || other.run("UPDATE orders SET edits = edits + 10 WHERE id = 1001")),
            state: Box::new(move || database.dump()),
        }
    });
    let mongo = Mongo::each().map(|mongo| {
        let mongo = Rc::new(mongo.with("orders", (0..300).map(|id| json!({"_id": id, "edits": 0})).collect()));
        let other = mongo.clone();
        let change = json!({"collection": "orders", "operation": "update_one", "filter": {"_id": 1}, "update": {"$inc": {"edits": 1}}});
        Subject {
            url: mongo.url(),
            port: (!mongo.is_replicated).then_some(mongo.port),
            many: ("mongo_find", json!({"collection": "orders"}), "documents"),
            denied: ("mongo_find", json!({"collection": "secret"})),
            change: ("mongo_write", change),
            meddle: Box::new(move || _ = other.run(json!({"update": "orders", "updates": [{"q": {"_id": 1}, "u": {"$inc": {"edits": 10}}}]}))),
            state: Box::new(move || mongo.dump("orders")),
        }
    });
    let redis = Redis::each().map(Rc::new).map(|redis| {
        (0..300).for_each(|id| _ = redis.run(&format!("SET order:{id} 0")));
        let other = redis.clone();
        Subject {
            url: redis.url(),
            port: (redis.servers.len() == 1).then(|| redis.servers[0].port),
            many: ("redis_scan", json!({}), "keys"),
            denied: ("redis_get", json!({"key": "secret"})),
            change: ("redis_write", json!({"operation": "incrby", "key": "order:1", "value": "1"})),
            meddle: Box::new(move || _ = other.run("INCRBY order:1 10")),
            state: Box::new(move || redis.dump()),
        }
    });
    sql.chain(mongo).chain(redis)
}

#[test]
fn reads_are_bounded_and_a_change_waits_runs_once_as_reviewed_and_is_undone() {
    for Subject { url, port, many, denied, change, meddle, state } in subjects() {
        let rook = Rook::serving_url(&url, "dev", "max_rows = 50", "deny = ['secret']");
        let (mut agent, start) = (rook.agent(), state());
        let read = agent.call(many.0, many.1.clone());
        assert!((20..=50).contains(&read[many.2].as_array().unwrap().len()) && read["truncated"] == true, "{read}");
        assert_eq!(agent.call(denied.0, denied.1)["rule"], "forbidden");

        let handle = agent.propose_with(change.0, change.1.clone());
        assert_eq!((rook.effect(&handle).exact_rows(), state()), (1, start.clone()));
        assert_eq!(rook.approve(&handle)["outcome"]["rows_changed"], 1);
        let changed = state();
        assert_eq!(agent.call(change.0, change.1.clone())["repeat"], true);
        assert!(changed != start && state() == changed);
        rook.ok(&["undo", &handle, "--yes"]);
        assert_eq!(state(), start);

        let (first, second) =
            (agent.propose_with(change.0, change.1.clone()), agent.propose_with(change.0, change.1.clone()));
        rook.effect(&second);
        rook.approve(&first);
        meddle();
        let meddled = state();
        assert_has!(rook.rolls_back(&second), "no longer the ones that were reviewed");
        assert_has!(rook.fails(1, &["undo", &first, "--yes"]), "cannot be undone");
        assert_eq!(state(), meddled);

        rook.ok(&["mode", "set", "debug", &format!("shop.{}", change.0), "bypass"]);
        let mut again = change.1.clone();
        again["again"] = true.into();
        rook.ok(&["undo", agent.call(change.0, again.clone())["handle"].as_str().unwrap(), "--yes"]);
        assert_eq!(state(), meddled);
        rook.never_shows("canary");

        let Some(port) = port else { continue };
        let dead = url.replace(&format!(":{port}"), &format!(":{}", proxy::start(port, || |_: &mut [u8]| Flow::Cut)));
        let rook = Rook::serving_url(
            &format!("{dead}{}connect_timeout=1", if dead.contains('?') { '&' } else { '?' }),
            "dev",
            "",
            "",
        );
        assert_has!(rook.agent().call(many.0, many.1)["message"], "cannot log in");
    }
}

#[test]
fn a_change_whose_answer_is_lost_is_unknown_and_is_not_sent_again() {
    let (mongo, redis) = (need!(Mongo::new(false)).with("a", json!([{"_id": 1, "n": 0}])), need!(Redis::alone()));
    let increase = json!({"collection": "a", "operation": "update_one", "filter": {}, "update": {"$inc": {"n": 1}}});
    for (url, port, last_word, tool, change) in [
        (mongo.url() + "&directConnection=true", mongo.port, "updates", "mongo_write", increase),
        (
            redis.url(),
            redis.servers[0].port,
            "EXEC",
            "redis_write",
            json!({"operation": "incrby", "key": "n", "value": "1"}),
        ),
    ] {
        let cut = move |sent: &mut [u8]| {
            if String::from_utf8_lossy(sent).contains(last_word) { Flow::PassAndCut } else { Flow::Pass }
        };
        let rook = Rook::serving_url(
            &url.replace(&format!(":{port}"), &format!(":{}", proxy::start(port, move || cut))),
            "dev",
            "",
            "",
        );
        let handle = rook.agent().propose_with(tool, change);
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), "may or may not");
    }
    eventually("each ran once", || {
        mongo.dump("a").contains(r#""n":{"$numberInt":"1"}"#)
            && redis.send::<Option<u8>>(["GET", "n"].as_slice()) == Some(1)
    });
}
