//! What holds wherever the logs are kept.

use super::kept::{self, Kept, Line};
use super::{find, messages, search, tag};
use crate::harness::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

const TIES: usize = 700;
const TRACE: &str = "ERROR checkout failed\njava.lang.NullPointerException: cart\n\tat shop.Cart.total(Cart.java:7)";

fn holds(Kept { rook, write, source, native }: Kept) {
    let start = Timestamp::from_second(Timestamp::now().as_second() - 1800).unwrap();
    let at = |seconds: i64| start + SignedDuration::from_secs(seconds);
    let line = |app, seconds, text: &str| Line { app, time: at(seconds), text: text.into() };
    let mut lines = vec![line("shop", -7200, "INFO long ago")];
    lines.extend((0..TIES).map(|i| line(if i % 7 == 0 { "till" } else { "shop" }, 1, &format!("DEBUG tick {i:03}"))));
    // In the same second as the ties, where a server that rounds a range would give it again.
    lines.push(Line { time: at(1) + SignedDuration::from_millis(500), ..line("shop", 1, "DEBUG tick half") });
    lines.extend([
        line("shop", 10, "INFO cart opened"),
        line("shop", 11, "WARN card declined for dana@example.com password=hunter2xyz retry"),
        line("till", 12, "INFO drawer open for eli@example.com"),
        line("shop", 13, TRACE),
        line("payroll", 14, "INFO salary declined"),
        line("shop", 15, r#"{"level":"info","birth_date":"1990-02-03","order":41775}"#),
        line("shop", 16, "INFO GET /users?mail=dana%40example.com"),
    ]);
    write(&lines);
    let agent = &mut rook.agent();
    let has = |found: Vec<String>, parts: &[&str]| {
        assert!(
            found.len() == parts.len() && found.iter().zip(parts).all(|(it, part)| it.contains(part)),
            "{found:#?} for {parts:?}"
        )
    };

    let sources = agent.call("logs_sources", json!({})).to_string();
    assert!(sources.contains("shop") && sources.contains("till") && !sources.contains("payroll"), "{sources}");
    assert_has!(rook.ok(&["connection", "test", "shop"]), "source");

    // One shape, and the newest first across sources.
    let page = agent.call("logs_search", json!({"limit": 4}));
    has(messages(&page), &["/users", "41775", TRACE, "drawer"]);
    let entry = page["entries"][2].as_object().unwrap();
    assert_eq!(Vec::from_iter(entry.keys()), ["time", "level", "source", "message"]);
    assert_eq!((&entry["time"], &entry["level"]), (&json!(at(13)), &json!("error")));
    assert_has!(entry["source"], "shop");

    has(find(agent, "pointerexc"), &[TRACE]);
    has(find(agent, "41775"), &["41775"]);
    has(find(agent, "a.*b"), &[]);
    has(search(agent, json!({"query": r"(cart|drawer) open\w*", "syntax": "regex"})), &["drawer", "cart"]);
    has(search(agent, json!({"level": "warn"})), &[TRACE, "declined"]);
    has(search(agent, json!({"from": at(11), "to": at(12)})), &["drawer", "declined"]);
    has(search(agent, json!({"from": "3 hours ago", "to": "1h"})), &["long ago"]);
    has(search(agent, json!({"query": "open", "source": source("till")})), &["drawer"]);
    let around = &agent.call("logs_search", json!({"query": "checkout", "context": 2}))["entries"][0];
    has(serde_json::from_value(around["before"].clone()).unwrap(), &["cart opened", "‹secret›"]);
    has(serde_json::from_value(around["after"].clone()).unwrap(), &["41775", "/users"]);

    // Paging, also where the limit on bytes ends a page, and while more entries come.
    for limit in [64, 200] {
        let first = agent.call("logs_search", json!({"query": "tick", "limit": limit, "context": 0}));
        write(&[line("shop", 17, &format!("INFO late tick after {limit}"))]);
        let again = json!({"cursor": first["cursor"], "limit": limit});
        assert_eq!(
            agent.call("logs_search", again.clone())["entries"],
            agent.call("logs_search", again.clone())["entries"]
        );
        let ticks = Vec::from_iter(
            [messages(&first), search(agent, again)].concat().into_iter().filter(|it| !it.contains("late")),
        );
        assert_eq!((ticks.len(), BTreeSet::from_iter(&ticks).len()), (TIES + 1, TIES + 1));
        assert_has!(agent.call("logs_search", json!({"cursor": first["cursor"], "query": "x"})), "another `query`");
    }

    // No guess tells anything, right or wrong.
    for guess in ["hunter2", "password=h", "dana", "example.com", "1990-02", "secret", "‹email"] {
        has(find(agent, guess), &[]);
    }
    for guess in ["password=.", r"hunter\d|secret", "password=$|hunter2", r"for \w", "declined.*retry"] {
        has(search(agent, json!({"query": guess, "syntax": "regex"})), &[]);
    }
    let customer = tag(&find(agent, "declined")[0], "email");
    has(find(agent, &customer), &["/users", "declined"]);
    has(find(agent, &format!("for {customer} pass")), &["declined"]);
    assert_has!(agent.call("logs_search", json!({"query": customer, "syntax": "regex"})), "only a text search");

    let outside = agent.call("logs_search", json!({"source": source("payroll")}));
    assert!(
        !outside.to_string().contains("salary") && outside["entries"].as_array().is_none_or(Vec::is_empty),
        "{outside}"
    );
    let asked = agent.call("logs_search", json!({"query": native.unwrap_or("x"), "syntax": "native"}));
    match native {
        None => assert_has!(asked, "no query language"),
        Some(_) => {
            let handle = asked["handle"].as_str().unwrap_or_else(|| panic!("{asked}"));
            rook.approve(handle);
            has(messages(&agent.status(handle)), &["declined for ‹email"]);
        }
    }

    for (arguments, cause) in [
        (json!({"query": "a(b", "syntax": "regex"}), "unclosed group, at character 2"),
        (json!({"query": r"(\w{999}){999}", "syntax": "regex"}), "too large"),
        (json!({"from": "soonish"}), "`from`: expected how long ago"),
        (json!({"from": "5m", "to": "1h"}), "is not before `to`"),
        (json!({"level": "loud"}), "must be one of debug"),
        (json!({"cursor": "1.1"}), "lapsed"),
    ] {
        assert_has!(agent.call("logs_search", arguments), cause);
    }

    // A wait is for new entries only, and ends.
    has(search(agent, json!({"query": "cart", "wait_seconds": 1})), &[]);
    let is_answered = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the wait ended", || {
                std::thread::sleep(std::time::Duration::from_millis(200));
                write(&[Line { app: "shop", time: Timestamp::now(), text: "INFO cart restored".into() }]);
                is_answered.load(Ordering::Relaxed)
            })
        });
        let page = agent.call("logs_search", json!({"query": "cart", "wait_seconds": 40}));
        is_answered.store(true, Ordering::Relaxed);
        assert!(!messages(&page).is_empty() && messages(&page).iter().all(|it| it.contains("restored")), "{page}");
    });
    for hidden in ["dana@", "hunter2xyz", "1990-02-03"] {
        assert!(!search(agent, json!({})).concat().contains(hidden));
    }
}

#[test]
fn in_local_files() {
    holds(kept::local());
}

#[test]
fn in_files_through_ssh() {
    holds(need!(kept::through_ssh()));
}

#[test]
fn in_opensearch() {
    holds(need!(kept::opensearch()));
}

#[test]
fn in_motos_cloudwatch() {
    holds(need!(kept::cloudwatch()));
}

#[test]
fn in_a_stand_in_for_loki() {
    holds(kept::loki().0);
}

#[test]
fn in_a_stand_in_for_google() {
    holds(kept::google().0);
}
