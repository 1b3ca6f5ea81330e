//! What runtimes, syslog and loggers make of a program's lines, and what a search makes of those.

use super::files::{put, serving};
use super::{find, messages, search};
use crate::harness::*;
use data_encoding::BASE64;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const TIME: &str = "2026-12-01T09:00:00Z";

fn docker(piece: &str) -> String {
    json!({"log": piece, "stream": "stderr", "time": TIME}).to_string()
}

/// Each way to wrap a line.
const WRAPPERS: [fn(&str) -> String; 4] = [
    |line| docker(&format!("{line}\n")),
    |line| format!("{TIME} stderr F {line}"),
    |line| format!("Dec  1 09:00:00 web app[7]: {line}"),
    |line| format!("{TIME} {line}"),
];

fn wrapped(text: &str, wrap: fn(&str) -> String) -> String {
    text.lines().map(|line| wrap(line) + "\n").collect()
}

fn regex(agent: &mut Agent, query: &str) -> Vec<String> {
    search(agent, json!({"query": query, "syntax": "regex"}))
}

fn each(page: &Value, member: &str) -> Value {
    page["entries"].as_array().unwrap().iter().map(|entry| entry[member].clone()).collect()
}

#[test]
fn a_trace_is_one_entry_however_its_lines_are_wrapped() {
    let (rook, logs) = serving("dev");
    let agent = &mut rook.agent();
    let entries = [
        (
            "error",
            "ERROR failed\njava.lang.IllegalStateException: boom\n\tat a.B(B.java:1)\nCaused by: x\n\t... 3 more",
        ),
        ("info", " INFO padded"),
        ("error", "Traceback (most recent call last):\n  File \"a.py\", line 3\n    f()\nKeyError: 'sku'"),
        ("fatal", "panic: nil\n[signal SIGSEGV]\n\ngoroutine 1 [running]:\nmain.f(0x0)\n\t/main.go:42\nexit status 2"),
    ];
    for wrap in WRAPPERS.into_iter().chain([(|line| line.into()) as fn(&str) -> String]) {
        put(format!("{logs}/a.log"), wrapped(&entries.map(|(_, text)| text).join("\n"), wrap), 10);
        let page = agent.call("logs_search", json!({}));
        assert_eq!(each(&page, "level"), Value::from_iter(entries.iter().rev().map(|(level, _)| *level)), "{page}");
        assert!(messages(&page).iter().rev().zip(entries).all(|(shown, (_, text))| shown.ends_with(text)), "{page}");
        assert_eq!(search(agent, json!({"level": "error"})).len(), 3);
        assert_eq!(regex(agent, r"^\tat a\.B.*\)$").len(), 1);
    }
    put(format!("{logs}/a.log"), wrapped(r#"{"level":"error","status":500}"#, WRAPPERS[0]), 10);
    let page = agent.call("logs_search", json!({"query": r#""status":500"#, "level": "error"}));
    assert_eq!(
        (each(&page, "time"), messages(&page)),
        (json!([TIME]), vec![r#"{"level":"error","status":500}"#.into()])
    );
}

#[test]
fn a_secret_over_several_lines_is_hidden_however_they_are_wrapped() {
    let ((rook, logs), mut random) = (serving("dev"), fastrand::Rng::with_seed(1));
    let agent = &mut rook.agent();
    let body = [48, 48, 48, 16].map(|length| BASE64.encode(&Vec::from_iter((0..length).map(|_| random.u8(..)))));
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", body.join("\n"));
    let path = "GET /api/v1/Orders/abc/Orders/abc/Orders/abc/Orders/abc/Orders/abc/x";
    let text = format!("{key}\n- name: DB_PASSWORD\n  value: canary\n{path}");
    for wrap in WRAPPERS.into_iter().chain([(|line| format!("{TIME} INFO [main] {line}")) as fn(&str) -> String]) {
        put(format!("{logs}/a.log"), wrapped(&text, wrap), 10);
        let shown = search(agent, json!({})).join("\n");
        assert!(shown.contains(path) && shown.contains("value: ‹secret›"), "{shown}");
        for part in body.iter().map(|line| &line[4..14]).chain(["canary"]) {
            assert!(!shown.contains(part) && find(agent, part).is_empty(), "{shown}");
        }
    }

    let (start, end) = (r#"{"a":"needle","password":"hunt"#, r#"er2canary","b":"end"}"#);
    for text in [
        format!(
            "{TIME} stdout P {}\n{TIME} stdout P {}\n{TIME} stderr F other\n{TIME} stdout F {end}\n",
            &start[..9],
            &start[9..]
        ),
        [&start[..9], &start[9..], &format!("{end}\n")].map(|piece| docker(piece) + "\n").concat(),
    ] {
        put(format!("{logs}/a.log"), text, 10);
        let [found] = &find(agent, "needle")[..] else { panic!() };
        assert!(found.starts_with(r#"{"a":"needle","password":"‹secret›","b":"end"}"#), "{found}");
        assert!(find(agent, "canary").is_empty());
    }

    put(format!("{logs}/a.log"), "id,password,note\n1,canary,a\n\"2\n\",canary,b\n", 10);
    assert_eq!(search(agent, json!({})), ["‹masked›", "‹masked›", "1,‹masked›,a", "id,password,note"]);
    assert!(find(agent, "canary").is_empty());
}

#[test]
fn colours_part_no_match_and_no_guess_changes_what_is_found() {
    let (rook, logs) = serving("dev");
    let agent = &mut rook.agent();
    for wrap in WRAPPERS {
        put(
            format!("{logs}/a.log"),
            wrapped("failed password=hunter2\n\tat frame\n\x1b[36morder=\x1b[0m4711 token=hunter2", wrap),
            10,
        );
        assert_eq!(find(agent, "order=4711").len(), 1);
        for visible in ["order=4711", r"^\tat", "frame$", "^$"] {
            assert_eq!(regex(agent, &format!("{visible}|hunter2")), regex(agent, &format!("{visible}|hunter3")));
        }
    }
    put(format!("{logs}/a.log"), r#"{"msg":"\u001b[1mpassword\u001b[0m=canary"}"#, 10);
    assert_eq!(find(agent, "password="), [r#"{"msg":"password=‹secret›"}"#]);
}

#[test]
fn an_entry_with_no_time_lies_between_its_neighbours() {
    let (rook, logs) = serving("dev");
    let agent = &mut rook.agent();
    let info = json!({"time": TIME, "level": "info"});
    put(format!("{logs}/a.log"), format!("{info}\npanic: old\n{info}\npanic: new\n"), 1);
    let page = agent.call("logs_search", json!({"level": "error", "from": "15m"}));
    assert_eq!(messages(&page), ["panic: new"]);
    assert_has!(page["skipped"], "a.log: no time could be read");

    for line in ["INFO:     GET /", "served"] {
        put(format!("{logs}/a.log"), format!("{TIME} INFO boot\n{}", format!("{line}\n").repeat(3000)), 1);
        assert_eq!(messages(&agent.call("logs_search", json!({"limit": 2}))), [line, line]);
    }

    put(format!("{logs}/a.log"), "Dec 01, 2026 9:00:00 AM org.X log\nSEVERE: down\n", 1);
    assert_eq!(each(&agent.call("logs_search", json!({"level": "error"})), "time"), json!([TIME]));

    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let times = [40, 25, 10, 1].map(|hours| now - SignedDuration::from_hours(hours));
    put(format!("{logs}/a.log"), times.map(|time| format!("{} [main] INFO x\n", time.strftime("%T.000"))).concat(), 1);
    let page = agent.call("logs_search", json!({"from": "30h"}));
    assert_eq!(each(&page, "time"), json!([times[3], times[2], times[1]]));
    assert_has!(page["skipped"], "no dates");
}
