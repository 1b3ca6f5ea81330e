//! A collector ends up with every record, whatever happens meanwhile; and metrics tell of calls but not of their contents.

use crate::harness::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const TOKEN: &str = "canary-5f1c9e77d2b84a60";

/// What a collector does in place of taking a request.
type Trouble = fn(&Seen) -> Option<Answer>;

const UP: Trouble = |_| None;
const DOWN: Trouble = |_| Some(Answer::new(0, ""));

struct Collector {
    web: Web,
    trouble: Arc<Mutex<Trouble>>,
    taken: Arc<Mutex<Vec<String>>>,
}

impl Collector {
    fn start(trouble: Trouble) -> Self {
        let (trouble, taken) = (Arc::new(Mutex::new(trouble)), Arc::<Mutex<Vec<String>>>::default());
        let (now, keep) = (trouble.clone(), taken.clone());
        let web = Web::start(move |seen| {
            let trouble = *now.lock();
            trouble(seen).unwrap_or_else(|| {
                keep.lock().push(seen.body.clone());
                Answer::json(200, json!({}))
            })
        });
        Self { web, trouble, taken }
    }

    fn config(&self) -> String {
        format!("[audit.export]\nurl = '{}'\n", self.web.url)
    }

    fn set(&self, trouble: Trouble) {
        *self.trouble.lock() = trouble;
    }

    /// The attributes and body of each log record that it took.
    fn logs(&self) -> Vec<BTreeMap<String, String>> {
        let flat = |log: &Value| {
            let text = |value: &Value| value["stringValue"].as_str().or(value["intValue"].as_str()).unwrap().into();
            let pair = |it: &Value| (it["key"].as_str().unwrap().replace("gaterook.", ""), text(&it["value"]));
            log["attributes"]
                .as_array()
                .unwrap()
                .iter()
                .map(pair)
                .chain([("body".into(), text(&log["body"]))])
                .collect()
        };
        let logs = |body: &String| {
            let request: Value = serde_json::from_str(body).unwrap();
            Vec::from_iter(
                request["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap().iter().map(flat),
            )
        };
        self.taken.lock().iter().flat_map(logs).collect()
    }

    fn numbers(&self) -> BTreeSet<i64> {
        self.logs().iter().filter_map(|log| log.get("seq")?.parse().ok()).collect()
    }

    /// Waits until the daemon knows that all there is so far was taken, and returns the last record's number.
    fn catches_up(&self, rook: &Rook) -> i64 {
        let last = number(rook, "max");
        let saved = || fs::read_to_string(rook.home().join("audit.exported")).ok()?.split(' ').next()?.parse().ok();
        eventually("the collector caught up", || saved() >= Some(last) && self.numbers().contains(&last));
        last
    }

    #[track_caller]
    fn gets_everything(&self, rook: &Rook) {
        let last = self.catches_up(rook);
        assert_eq!(Vec::from_iter(self.numbers().range(..=last).copied()), Vec::from_iter(1..=last));
    }

    fn forget(&self) {
        self.taken.lock().clear();
    }
}

fn number(rook: &Rook, which: &str) -> i64 {
    // Listing writes the records that still linger.
    rook.ok(&["audit", "list", "--limit", "1"]);
    rook.store().query_row(&format!("SELECT {which}(seq) FROM audit"), [], |row| row.get(0)).unwrap()
}

fn doctor_says(rook: &Rook, text: &str) {
    eventually(&format!("doctor said `{text}`"), || rook.run(&["doctor"]).stdout.contains(text));
}

fn telemetry(python: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(python);
    command.arg(in_tree("tests/clients/telemetry.py")).args(arguments);
    command
}

fn decode(python: &str, rook: &Rook, what: &str, text: &str) -> Vec<Value> {
    let ran = Ran::from(telemetry(python, &[what, &rook.write("exported", text)]));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_collector_that_was_down_gets_every_record_across_a_restart_and_a_crash() {
    let (database, collector) = (Database::sqlite(), Collector::start(UP));
    let mut rook = Rook::serving(&database);
    rook.apply(&collector.config());
    let before = collector.catches_up(&rook);

    collector.set(DOWN);
    let mut agent = rook.agent();
    // More than one batch.
    (0..300).for_each(|n| assert_eq!(agent.query(&format!("SELECT {n}"))["rows"], json!([[n]])));
    doctor_says(&rook, "records behind: no answer from");
    assert_has!(rook.log(), "export is failing");
    for end in [Rook::stop, Rook::crash] {
        end(&mut rook);
        rook.start();
        rook.approve(&rook.agent().propose(&format!("{SHIP} AND {0} = {0}", number(&rook, "max"))));
    }
    assert_eq!(collector.numbers().last(), Some(&before));

    collector.set(UP);
    collector.gets_everything(&rook);
    assert!(!rook.run(&["doctor"]).stdout.contains("[export]"));
    // It resumed where it stopped, and each record is the stored one.
    let (store, mut logs) = (rook.store(), collector.logs());
    logs.retain(|log| log["kind"] != "head");
    assert_eq!(logs.len(), collector.numbers().len());
    for log in logs {
        let stored = "SELECT record, lower(hex(mac)), lower(hex(previous)) FROM audit WHERE seq = ?";
        let stored: (String, String, String) = store.query_row(stored, [&log["seq"]], |row| row.try_into()).unwrap();
        assert_eq!((&stored.0, &stored.1, &stored.2), (&log["body"], &log["mac"], &log["previous"]));
    }
}

#[test]
fn a_collector_that_is_left_gets_the_last_calls_and_the_change_itself() {
    let (database, next) = (Database::sqlite(), Collector::start(UP));
    let rook = Rook::serving(&database);
    for change in [next.config(), "[audit]".into()] {
        // The sender rests for longer than the test lasts, so only the final attempt can deliver.
        let collector = Collector::start(|_| Some(Answer::new(429, "").with("Retry-After", "3600")));
        rook.apply(&collector.config());
        doctor_says(&rook, "429");
        collector.set(UP);
        rook.agent().query("SELECT 1");
        rook.apply(&change);
        let last = number(&rook, "max");
        eventually("it got the change", || collector.numbers().contains(&last));
        assert_eq!(Vec::from_iter(collector.numbers().range(..=last).copied()), Vec::from_iter(1..=last));
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_no_call_and_no_stop() {
    let (database, silent) = (Database::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut rook = Rook::serving(&database);
    rook.apply(&format!("[audit.export]\nurl = 'http://{}'", silent.local_addr().unwrap()));
    let _held = silent.accept().unwrap();
    assert_eq!(rook.agent().query("SELECT 1")["rows"], json!([[1]]));
    rook.stop();
    assert!(!rook.log().contains("export is failing"), "its request was over before the call was");
}

#[test]
fn the_official_decoder_reads_it_and_no_secret_is_in_it() {
    let (python, database, collector) = (need!(python()), Database::sqlite(), Collector::start(UP));
    let rook = Rook::serving(&database);
    let headers =
        format!("headers = {{ X-Scope-OrgID = 'ops' }}\nsecret_headers = {{ Authorization = 'Bearer {TOKEN}' }}");
    assert_has!(rook.apply(&(collector.config() + &headers)), "audit.export");
    collector.catches_up(&rook);
    let (mut agent, meta) = (rook.agent(), json!({"traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01")}));
    let arguments = json!({"sql": format!("SELECT 'in the ' || 'result', '{TOKEN}'")});
    agent.request("tools/call", json!({"name": "sql_query", "arguments": arguments, "_meta": meta}));
    agent.query(SHIP);
    collector.gets_everything(&rook);

    for seen in collector.web.take() {
        let sent = ["authorization", "x-scope-orgid", "content-type"].map(|name| seen.header(name)).join("|");
        assert_eq!((&*seen.line, sent), ("POST /v1/logs", format!("Bearer {TOKEN}|ops|application/json")));
        assert!(!seen.body.contains(TOKEN) && !seen.body.contains("in the result"), "{}", seen.body);
    }
    let logs = decode(&python, &rook, "logs", &collector.taken.lock().join("\n"));
    let traced = Vec::from_iter(logs.iter().filter(|log| log["trace"] == TRACE).map(|log| &log["gaterook.kind"]));
    assert_eq!(traced, ["call", "result"]);
    let refused = logs.iter().find(|log| log["gaterook.decision"] == "refuse").unwrap();
    let facets =
        ["severity", "gaterook.client", "gaterook.tool", "service.name", "gaterook.home"].map(|it| &refused[it]);
    assert_eq!(json!(facets), json!([13, "agent", "sql_query", "gaterook", rook.home()]));
    assert_ne!(refused["host.name"].as_str().unwrap(), "");

    collector.set(|_| Some(Answer::json(401, json!({"message": format!("unknown token {TOKEN}")}))));
    agent.query("SELECT 1");
    doctor_says(&rook, "401 Unauthorized: unknown token ‹secret›");
    rook.never_shows(TOKEN);
    let exported = rook.ok(&["config", "export"]);
    assert_eq!(rook.apply(&exported)["changes"], json!([]));
    let moved = rook.write("moved.toml", exported.replace("127.0.0.1", "localhost"));
    assert_has!(rook.fails(1, &["config", "apply", &moved, "--yes"]), "was entered for another host");
    collector.set(|seen| (seen.header("authorization") != "Bearer the-next-0ne").then(|| Answer::new(401, "")));
    assert_eq!(rook.piped("Bearer the-next-0ne", &["secret", "rotate", "audit-export_authorization"]).code, 0);
    collector.gets_everything(&rook);

    let other = Rook::new();
    collector.set(UP);
    collector.forget();
    other.apply(&collector.config());
    collector.catches_up(&other);
    let theirs = decode(&python, &rook, "logs", &collector.taken.lock().join("\n"));
    assert_ne!(theirs[0]["service.instance.id"], refused["service.instance.id"]);
}

#[test]
fn over_tls_the_collector_must_prove_its_name() {
    let (python, pki, rook) = (need!(python()), need!(server::certificates()), Rook::new());
    let mut command = telemetry(&python, &["collect", "server.crt", "server.key"]);
    let mut collector = command.current_dir(&pki).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(collector.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (port, ca) = (lines.next().unwrap(), fs::read_to_string(pki.path().join("ca.crt")).unwrap());
    let export = |host, more: &str| rook.apply(&format!("[audit.export]\nurl = 'https://{host}:{port}'\n{more}"));
    export("localhost", "");
    doctor_says(&rook, "not from a CA that is trusted");
    export("127.0.0.1", &format!("ca = '''{ca}'''"));
    doctor_says(&rook, "does not have this host");
    export("localhost", &format!("ca = '''{ca}'''"));
    assert_has!(lines.collect::<String>(), "created");
    assert!(collector.wait().unwrap().success());
}

#[test]
fn nothing_that_is_refused_is_dropped_and_long_records_go_in_parts() {
    let troubles: [(Trouble, &str); 5] = [
        (|_| Some(Answer::json(400, json!({"message": "too old"}))), "400 Bad Request: too old"),
        (|_| Some(Answer::new(429, "").with("Retry-After", "1")), "429"),
        (|_| Some(Answer::json(200, json!({"partialSuccess": {"rejectedLogRecords": "1"}}))), "rejected 1"),
        (|_| Some(Answer::new(200, "<html>Sign in</html>")), "not OTLP's"),
        (|_| Some(Answer::new(413, "")), "413"),
    ];
    let (database, collector) = (Database::sqlite(), Collector::start(UP));
    let rook = Rook::serving(&database);
    rook.apply(&collector.config());
    let mut agent = rook.agent();
    for (trouble, said) in troubles {
        collector.set(trouble);
        agent.query("SELECT 1");
        doctor_says(&rook, said);
        collector.set(UP);
        collector.gets_everything(&rook);
    }

    let (small, long) =
        (Collector::start(|it| (it.body.len() > 40_000).then(|| Answer::new(413, ""))), "é ".repeat(30_000));
    agent.query(&format!("SELECT length('{long}')"));
    rook.apply(&small.config());
    small.gets_everything(&rook);
    let parts = Vec::from_iter(small.logs().into_iter().filter(|log| log.contains_key("part")));
    assert_eq!(Vec::from_iter(parts.iter().map(|it| format!("{}/{}", it["part"], it["parts"]))), ["1/3", "2/3", "3/3"]);
    let record: Value = serde_json::from_str(&String::from_iter(parts.iter().map(|it| &*it["body"]))).unwrap();
    assert_has!(record["arguments"]["sql"], long);
}

#[test]
fn editing_the_home_skips_nothing_in_silence() {
    let (database, collector) = (Database::sqlite(), Collector::start(UP));
    let mut rook = Rook::serving(&database);
    rook.apply(&collector.config());
    let (file, last) = (rook.home().join("audit.exported"), collector.catches_up(&rook));
    rook.stop();
    let forged = format!("{} {}", last + 1, fs::read_to_string(&file).unwrap().split_once(' ').unwrap().1);
    fs::write(&file, forged).unwrap();
    collector.forget();
    rook.start();
    collector.gets_everything(&rook);

    // While these wait behind a batch that the collector does not take, they are tampered with.
    collector.set(DOWN);
    rook.ok(&["client", "add", "later", "--endpoint", "debug"]);
    doctor_says(&rook, "export is failing");
    let first = number(&rook, "max") + 1;
    (0..2).for_each(|_| _ = rook.agent().query("SELECT 1"));
    number(&rook, "max");
    let tamper =
        format!("UPDATE audit SET record = 'planted' WHERE seq = {first}; DELETE FROM audit WHERE seq = {first} + 1");
    rook.store().execute_batch(&tamper).unwrap();
    collector.set(UP);
    eventually("the damage was exported", || collector.logs().iter().any(|log| log["kind"] == "damage"));
    let told = collector.logs().into_iter().filter_map(|log| Some(format!("{} {}", log["kind"], log.get("first")?)));
    assert_eq!(Vec::from_iter(told), [format!("altered {first}"), format!("missing {}", first + 1)]);
    assert!(!collector.taken.lock().concat().contains("planted"));
    assert_eq!(rook.agent().query("SELECT 1")["rule"], "unavailable");

    // Nor is a start that was cut off taken for retention's work.
    let next = Collector::start(UP);
    rook.store().execute_batch("DELETE FROM audit WHERE seq <= 2").unwrap();
    rook.apply(&next.config());
    next.catches_up(&rook);
    assert_has!(next.logs()[0]["body"], "records 1 to 2 were missing");
}

#[test]
fn retention_waits_for_export() {
    let (database, collector) = (Database::sqlite(), Collector::start(UP));
    let rook = Rook::serving(&database);
    rook.apply(&collector.config());
    let sent = collector.catches_up(&rook);
    collector.set(DOWN);
    rook.agent().query("SELECT 1");
    // By its third try, the call's records are older than retention allows.
    collector.web.take();
    let mut tries = 0;
    eventually("it tried thrice", || {
        tries += collector.web.take().len();
        tries >= 3
    });
    rook.apply(&format!("[audit]\nretention = '1s'\n{}", collector.config()));
    eventually("what was sent was pruned", || number(&rook, "min") > 1);
    assert_eq!(number(&rook, "min"), sent + 1);

    collector.set(UP);
    collector.gets_everything(&rook);
    eventually("the rest was pruned", || rook.json(&["audit", "list", "--endpoint", "debug"]) == json!([]));
    let next = Collector::start(UP);
    rook.apply(&next.config());
    next.catches_up(&rook);
    assert_eq!(next.numbers().first(), Some(&number(&rook, "min")));
    assert!(next.logs().iter().all(|log| log["kind"] != "missing"));
    assert_has!(rook.apply("[audit]")["warnings"], "no longer exported");
}

#[test]
fn an_exported_head_shows_a_rollback_of_the_whole_home() {
    let (database, collector) = (Database::sqlite(), Collector::start(UP));
    let mut rook = Rook::serving(&database);
    rook.apply(&collector.config());
    rook.stop();
    let files = ["gaterook.db", "audit.head"].map(|name| rook.home().join(name));
    let older = files.clone().map(|file| fs::read(file).unwrap());
    rook.start();
    rook.agent().query("SELECT 1");
    collector.gets_everything(&rook);
    let head = collector.logs().pop().unwrap().remove("body").unwrap();
    assert_eq!(fs::read_to_string(&files[1]).unwrap().trim(), head);
    let verify = ["audit", "verify", "--head", &head];
    assert_has!(rook.ok(&verify), "intact");
    assert_has!(rook.fails(1, &["audit", "verify", "--head", "7"]), "a head is a number");
    assert_has!(Rook::new().fails(1, &verify), "another home's");

    // A new master key spoils neither the head nor the position.
    rook.stop();
    rook.ok(&["key", "rotate", "--yes"]);
    assert_has!(rook.ok(&verify), "intact");
    collector.forget();
    rook.start();
    collector.catches_up(&rook);
    assert!(!collector.numbers().contains(&1));

    rook.stop();
    for leftover in ["gaterook.db-wal", "gaterook.db-shm"] {
        let _ = fs::remove_file(rook.home().join(leftover));
    }
    files.iter().zip(older).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    assert_has!(rook.ok(&["audit", "verify"]), "intact");
    assert_has!(rook.fails(1, &verify), "it was rolled back");
    // The numbers are used again, and the collector hears of that.
    collector.forget();
    rook.start();
    (0..5).for_each(|_| _ = rook.agent().query("SELECT 2"));
    collector.gets_everything(&rook);
    assert_has!(rook.fails(1, &verify), "it was rolled back");
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let rook = Rook::new();
    let local = |more: &str| format!("[audit.export]\nurl = 'https://localhost:1'\n{more}");
    for (wrong, why) in [
        ("[audit.export]\nurl = 'otel'".into(), "must be like https://"),
        ("[audit.export]\nurl = 'http://otel.invalid'".into(), "must be https"),
        ("[audit.export]\nurl = 'https://a:canary@localhost'".into(), "hold no password"),
        ("[audit.export]\nurl = 'https://localhost/?key=canary'".into(), "takes no user, query"),
        (local("ca = 'ca.pem'"), "audit.export: "),
        (local("headers = { Authorization = 'canary' }"), "put it in `secret_headers`"),
        (local("headers = { Host = 'a' }"), "set by the daemon"),
        (local("headers = { 'a b' = 'a' }"), "a header's name"),
        (local("headers = { a = 'a' }\nsecret_headers = { A = 'canary' }"), "given twice"),
        (local("secret_headers = { a = \"canary\\nb: c\" }"), "one line of ASCII"),
        (local("secret_headers = { a = 'secret:none' }"), "no secret `none`"),
        ("[metrics]\nlisten = '0.0.0.0:9464'".into(), "allow_remote"),
        ("[metrics]\nlisten = '127.0.0.1:0'".into(), "other than 0"),
        ("[metrics]\nlisten = 'localhost'".into(), "socket address"),
    ] {
        let said = rook.fails(1, &["config", "diff", &rook.write("wrong.toml", wrong)]);
        assert!(said.contains(why) && !said.contains("canary"), "{why}: {said}");
    }
}

#[test]
fn metrics_count_calls_and_hold_nothing_that_an_agent_chose() {
    let (python, database, collector) = (need!(python()), Database::sqlite(), Collector::start(DOWN));
    let (rook, taken) = (Rook::serving(&database), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    assert_has!(rook.apply(&format!("[metrics]\nlisten = '{address}'\n{}", collector.config())), "metrics.listener");
    doctor_says(&rook, "Metrics are not served: cannot listen");
    drop(taken);
    eventually("it listened", || rook.log().contains("serving metrics"));
    let ask = |request: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        stream.write_all(request.as_bytes()).unwrap();
        // What is left unread of a request resets the connection.
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    };
    let scrape = |wanted: &str| {
        let mut answer = String::new();
        eventually(wanted, || {
            answer = ask("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
            answer.contains(wanted)
        });
        assert!(answer.contains("text/plain; version=0.0.4") && !answer.contains("canary"), "{answer}");
        decode(&python, &rook, "metrics", answer.split_once("\r\n\r\n").unwrap().1).remove(0)
    };

    let (_idle, mut agent) = (TcpStream::connect(address).unwrap(), rook.agent());
    for sql in ["SELECT 'canary'", "SELECT 2", "SELECT abs(-9223372036854775807 - 1)", SHIP] {
        agent.query(sql);
    }
    agent.request("tools/call", json!({"name": "canary", "arguments": {}}));
    rook.approve(&agent.propose(SHIP));
    agent.propose("DELETE FROM orders WHERE id = 1");
    rook.ok(&["approval", "deny", &agent.propose("DELETE FROM orders")]);
    doctor_says(&rook, "export is failing");
    let (metrics, last) = (scrape("denied"), number(&rook, "max") as f64);
    for (sample, value) in [
        ("calls_total debug shop sql_query run", 3.0),
        ("calls_total debug shop sql_query refuse", 1.0),
        ("calls_total debug shop sql_execute review", 3.0),
        ("calls_total debug   refuse", 1.0),
        ("call_outcomes_total debug shop sql_query completed", 2.0),
        ("call_outcomes_total debug shop sql_query failed", 1.0),
        ("call_outcomes_total debug shop sql_execute completed", 1.0),
        ("call_outcomes_total debug shop sql_execute denied", 1.0),
        ("call_duration_seconds_bucket debug shop sql_query 300", 3.0),
        ("call_duration_seconds_bucket debug shop sql_query +Inf", 3.0),
        ("call_duration_seconds_count debug shop sql_query", 3.0),
        ("pending_approvals", 1.0),
        ("connection_up shop", 1.0),
        ("audit_ok", 1.0),
        ("export_failing", 1.0),
    ] {
        assert_eq!(metrics[format!("gaterook_{sample}")].as_f64(), Some(value), "{sample} in {metrics:#}");
    }
    let behind = scrape(&format!("gaterook_audit_sequence {last}\n"));
    assert_eq!(behind["gaterook_export_lag_records"].as_f64(), Some(last));
    collector.set(UP);
    assert_eq!(scrape("gaterook_export_lag_records 0\n")["gaterook_export_failing"].as_f64(), Some(0.0));

    assert_has!(ask("GET /metrics HTTP/1.1\r\nHost: rebound.invalid\r\n\r\n"), "403");
    assert_has!(ask("GET /v1/status HTTP/1.1\r\nHost: [::1]:1\r\n\r\n"), "404");
    assert_has!(ask("POST /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"), "405");
    assert_has!(ask(&"a".repeat(8192)), "400");
    rook.apply("[metrics]");
    eventually("it stopped listening", || TcpStream::connect(address).is_err());
}
