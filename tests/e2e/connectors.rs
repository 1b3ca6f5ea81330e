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
        (mongo.url() + "&directConnection=true", mongo.port, "findAndModify", "mongo_write", increase),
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

/// What holds where an effect cannot be previewed or undone: a host, and an API.
#[test]
fn an_opaque_change_waits_runs_once_and_is_unknown_if_its_answer_is_lost() {
    let sshd = need!(Sshd::new());
    let marks = sshd.path("marks");
    let runbooks = format!(
        "{}runbooks.look = {{ effect = 'read', command = ['seq', '99999'] }}\n\
         runbooks.mark = {{ effect = 'change', command = ['sh', '-c', 'echo >>{marks}; [ $(wc -l <{marks}) = 1 ] || sleep 20'] }}",
        sshd.login()
    );
    let file = marks.clone();
    let web = Web::start(move |seen| match seen.line.as_str() {
        "GET /look" => Answer::new(200, "1\n2\n".repeat(99999)),
        _ => {
            std::fs::write(&file, std::fs::read_to_string(&file).unwrap_or_default() + "\n").unwrap();
            Answer::new(if std::fs::read(&file).unwrap().len() == 2 { 0 } else { 200 }, "")
        }
    });
    // The link to the host is cut at the first keepalive after the second change has begun.
    let is_running_again = move || std::fs::read(&marks).is_ok_and(|marks| marks.len() == 2);
    let port = proxy::start(sshd.server.port, move || {
        let is_running_again = is_running_again.clone();
        move |_: &mut [u8]| if is_running_again() { Flow::Cut } else { Flow::Pass }
    });
    for (url, settings, read, change) in [
        (
            format!("ssh://{}@127.0.0.1:{port}?keepalive=1", sshd.users[0]),
            runbooks.as_str(),
            ("ssh_run", json!({"runbook": "look"})),
            ("ssh_run", json!({"runbook": "mark"})),
        ),
        (
            web.url.clone(),
            "http.allow = ['* /**']",
            ("http_get", json!({"path": "/look"})),
            ("http_request", json!({"method": "PUT", "path": "/mark"})),
        ),
    ] {
        let _ = std::fs::remove_file(sshd.path("marks"));
        let rook = Rook::serving_url(&url, "dev", "max_result_bytes = 2048", settings);
        let (mut agent, runs) = (rook.agent(), || sshd.read("marks").len());
        let cut = agent.call(read.0, read.1.clone());
        assert!(cut["truncated"] == true && (1000..=2048).contains(&cut.to_string().len()), "{cut}");

        rook.ok(&["approval", "deny", &agent.propose_with(change.0, change.1.clone())]);
        let handle = agent.propose_with(change.0, change.1.clone());
        assert_has!(rook.ok(&["approval", "show", &handle]), "cannot be worked out");
        assert_eq!(runs(), 0);
        rook.approve(&handle);
        assert_eq!((agent.call(change.0, change.1.clone())["repeat"].take(), runs()), (json!(true), 1));
        assert_has!(rook.fails(1, &["undo", &handle, "--yes"]), "cannot be undone");

        let handle = agent.propose_with(change.0, change.1.clone());
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), "may or may not");
        assert_eq!((agent.status(&handle)["status"].take(), runs()), (json!("unknown"), 2));

        rook.ok(&["endpoint", "edit", "debug", "--read-only"]);
        assert_eq!(agent.call(change.0, change.1)["status"], "refused");
        rook.ok(&["connection", "pause", "shop"]);
        assert_has!(agent.call(read.0, read.1)["message"], "paused");
        assert_has!(rook.ok(&["audit", "list"]), change.0);
    }
}
