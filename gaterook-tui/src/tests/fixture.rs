//! A daemon's state, as its API would give it.

use crate::app::App;
use crate::link::Link;
use gaterook_api::{CallId, Home, RequestView};
use gaterook_config::{Env, Limits};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// By the local clock, so that it reads the same in any time zone.
fn at(seconds: i64) -> Timestamp {
    TimeZone::system().to_timestamp(jiff::civil::date(2027, 1, 4).at(9, 30, 0, 0)).unwrap()
        + SignedDuration::from_secs(seconds)
}

fn id(number: u64) -> CallId {
    CallId::new(Timestamp::from_second(1_799_000_000 + number as i64).unwrap(), number)
}

fn typed<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn impact(verb: &str, table: &str, rows: u64, cascade: bool, fields: Value) -> Value {
    json!({"step": 0, "target": table, "verb": verb, "count": {"exact": rows}, "out_of": {"exact": 200}, "cascade": cascade,
           "fingerprint": "f", "samples": [{"key": "id = 1001", "fields": fields}]})
}

fn effect(impacts: Value, no_undo: Option<&str>) -> Value {
    json!({"at": at(-30), "impacts": impacts, "unknown": [], "triggers": [], "warnings": [], "no_undo": no_undo})
}

pub fn request(number: u64, sql: &str) -> RequestView {
    let status = json!([{"name": "status", "before": "'pending'", "after": "'shipped'"}]);
    typed(json!({
        "id": id(number), "state": "pending", "client": "editor", "endpoint": "on-call", "connection": "shop", "env": "prod",
        "target": "postgres://app@db.internal/shop", "tool": "sql_execute", "arguments": {"sql": sql},
        "note": "Its webhook timed out.", "class": "write", "reason": "UPDATE changes rows", "rule": "mode-approval",
        "effect": effect(json!([impact("update", "orders", 1, false, status)]), None),
        "digest": number.to_string(), "created_at": at(-30), "expires_at": at(570),
    }))
}

pub fn empty() -> App {
    let mut app = App::new(Home::locate(Some("/none".as_ref())).unwrap());
    (app.link, app.data.now, app.last_key, app.data.insights) = (Link::Up, at(0), at(0), Some(Default::default()));
    app
}

pub fn busy() -> App {
    let mut app = empty();
    let tools = |connection: &str, env, execute| {
        let view = |mode| {
            json!({"mode": mode, "limits": Limits::defaults(env), "description": "Run one statement.", "params": [
            {"name": "sql", "is_text": true, "description": "The statement"}]})
        };
        let modes =
            [("describe_table", "read-only"), ("execute", execute), ("list_tables", "off"), ("query", "read-only")];
        Value::from_iter(modes.map(|(tool, mode)| (format!("{connection}.sql_{tool}"), view(mode))))
    };
    app.data.setup = typed(json!({
        "revision": 1,
        "config": {
            "policies": {"prod": {"max_rows": 50}},
            "connections": {
                "notes": {"url": "mysql://app@localhost/notes", "env": "dev"},
                "shop": {"url": "postgres://app@db.internal/shop", "env": "prod", "password": "secret:shop"},
            },
            "endpoints": {"debug": {"env": "dev", "connections": ["notes"]}, "on-call": {"env": "prod", "connections": ["shop"]}},
        },
        "paused": [{"connection": "notes"}],
        "tools": {"debug": tools("notes", Env::Dev, "bypass"), "on-call": tools("shop", Env::Prod, "approval")},
        "clients": [
            {"name": "editor", "endpoint": "on-call", "created_at": at(-9000)},
            {"name": "old", "endpoint": "debug", "created_at": at(-99_000), "revoked_at": at(-900)},
        ],
        "secrets": [], "health": {"shop": "up", "notes": {"down": "connection refused"}},
    }));

    let gone = || json!([{"name": "total", "before": "15.01"}]);
    let impacts =
        json!([impact("delete", "orders", 40, false, gone()), impact("delete", "order_items", 120, true, gone())]);
    app.data.queue = vec![
        request(1, "UPDATE orders SET status = 'shipped'\nWHERE id = 1001 AND status = 'pending'"),
        RequestView {
            env: Env::Dev,
            reason: "DELETE changes rows".into(),
            effect: typed(effect(impacts, Some("the rows of order_items have no usable key"))),
            ..request(2, "DELETE FROM orders WHERE total < 20")
        },
    ];

    let call = |tool: &str, sql: &str, decision: &str, rule: &str| {
        json!({"kind": "call", "client": "editor", "endpoint": "on-call", "connection": "shop", "tool": tool,
               "arguments": {"sql": sql}, "decision": decision, "rule": rule})
    };
    let records = [
        (
            None,
            json!({"kind": "setup", "generation": 1, "changes": [{"subject": "policies.prod", "after": {"max_rows": 50}}]}),
        ),
        (Some(4), call("sql_query", "SELECT count(*) FROM events", "run", "mode-read-only")),
        (Some(5), call("sql_query", "COMMIT", "refuse", "forbidden")),
        (Some(6), call("sql_execute", "DELETE FROM carts WHERE id = 7", "review", "mode-approval")),
        (Some(6), json!({"kind": "request", "state": "running", "by": {"operator": {"uid": 1000}}})),
        (Some(6), json!({"kind": "committing", "undo_bytes": 263})),
        (
            Some(6),
            json!({"kind": "result", "state": "completed", "micros": 3600, "bytes": 18, "digest": "d", "masked": 0}),
        ),
    ];
    for ((call, mut record), seq) in records.into_iter().zip(1..) {
        (record["seq"], record["at"], record["id"]) = (json!(seq), json!(at(seq - 9)), json!(call.map(id)));
        let record = typed(record);
        app.data.track_running(&record);
        app.data.log.add(record);
    }

    let spread = |micros: u64| json!({"p50_micros": micros, "p95_micros": 3 * micros, "max_micros": 4 * micros});
    let usage = |calls: u64| {
        json!({"calls": calls, "reviewed": calls / 10, "refused": calls / 20, "failed": 0, "rows_changed": 0, "masked": 0,
               "latency": spread(9 * calls)})
    };
    app.data.insights = typed(json!({
        "total": usage(400), "timeline": Vec::from_iter((0..240).map(|i| i / 60 * (i / 20 % 3))), "clients": {},
        "tools": {"shop.sql_query": usage(360), "shop.sql_execute": usage(40)},
        "refusals": {"forbidden": 20}, "reviews": {"running": 31, "denied": 9}, "wait": spread(8_000_000),
    }));
    app
}
