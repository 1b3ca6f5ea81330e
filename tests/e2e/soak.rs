//! Crashes and load. These run briefly with the other tests, and at length in `make soak`.

use crate::harness::*;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

fn size(brief: u64, long: u64) -> u64 {
    if std::env::var_os("GATEROOK_SOAK").is_some() { long } else { brief }
}

/// None if the daemon went down first.
fn try_call(agent: &mut Agent, tool: &str, sql: String) -> Option<Value> {
    let answer = agent.request("tools/call", json!({"name": tool, "arguments": {"sql": sql}}));
    answer.get("result").map(|_| Agent::result(&answer)).filter(|result| result["status"] != "refused")
}

/// What clients and the operator were told, by the number that each statement holds.
#[derive(Default)]
struct Told {
    read: Vec<u64>,
    handles: BTreeMap<u64, String>,
    asked_to_approve: BTreeSet<u64>,
    completed: BTreeSet<u64>,
}

#[test]
fn killed_at_any_moment_it_loses_nothing_acknowledged_and_runs_nothing_twice_or_unapproved() {
    let database = need!(Database::postgres()).with("CREATE TABLE ledger (id serial PRIMARY KEY, n bigint)");
    let mut rook = Rook::serving(&database);
    let (told, next, mut random) = (Mutex::new(Told::default()), AtomicU64::new(1), fastrand::Rng::with_seed(15));
    // The bridges outlive every daemon. A writer sends its change again until it has an answer, as apps do.
    let (mut readers, mut writers) = ([rook.agent(), rook.agent()], [(rook.agent(), None), (rook.agent(), None)]);
    let kills = size(5, 500);
    for _ in 0..kills {
        let (is_up, rook_ref, told, next) = (&AtomicBool::new(true), &rook, &told, &next);
        std::thread::scope(|scope| {
            for reader in &mut readers {
                scope.spawn(move || {
                    while is_up.load(Relaxed) {
                        let n = next.fetch_add(1, Relaxed);
                        if let Some(result) = try_call(reader, "sql_query", format!("SELECT {n}")) {
                            assert_eq!(result["rows"], json!([[n]]));
                            told.lock().read.push(n);
                        }
                        std::thread::sleep(Duration::from_millis(2));
                    }
                });
            }
            for (writer, unfinished) in &mut writers {
                scope.spawn(move || {
                    while is_up.load(Relaxed) {
                        let n = *unfinished.get_or_insert_with(|| next.fetch_add(1, Relaxed));
                        let Some(result) =
                            try_call(writer, "sql_execute", format!("INSERT INTO ledger (n) VALUES ({n})"))
                        else {
                            continue;
                        };
                        let handle = result["handle"].as_str().unwrap();
                        assert_eq!(
                            told.lock().handles.entry(n).or_insert_with(|| handle.into()),
                            handle,
                            "it was stored twice"
                        );
                        match result["status"].as_str().unwrap() {
                            "pending" if n % 4 == 0 => drop(rook_ref.without_passphrase(&["approval", "deny", handle])),
                            "pending" => {
                                told.lock().asked_to_approve.insert(n);
                                if rook_ref.run(&["approval", "approve", handle, "--yes"]).code == 0 {
                                    told.lock().completed.insert(n);
                                }
                            }
                            "running" => {}
                            _ => *unfinished = None,
                        }
                    }
                });
            }
            std::thread::sleep(Duration::from_micros(random.u64(..900_000)));
            rook_ref.signal(Signal::KILL);
            is_up.store(false, Relaxed);
        });
        rook.crash();
        rook.start();
        // It fails if the daemon, which checks the whole chain as it starts, found damage.
        rook.ok(&["status"]);
    }

    assert_has!(rook.ok(&["audit", "verify"]), "intact");
    let (told, store, mut agent) = (told.into_inner(), rook.store(), rook.agent());
    let mut statements =
        store.prepare("SELECT record ->> '$.arguments.sql' AS sql FROM audit WHERE sql NOT NULL").unwrap();
    let receipts =
        BTreeSet::<String>::from_iter(statements.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap));
    assert!(told.read.iter().all(|n| receipts.contains(&format!("SELECT {n}"))), "a result has no receipt");
    let rows = Vec::from_iter(database.text("SELECT n FROM ledger").lines().map(|n| n.parse::<u64>().unwrap()));
    let written = BTreeSet::from_iter(rows.iter().copied());
    assert_eq!(rows.len(), written.len(), "a change ran twice");
    assert!(written.is_subset(&told.asked_to_approve) && told.completed.is_subset(&written));
    let mut states = BTreeMap::<String, u32>::new();
    for (n, handle) in &told.handles {
        let state = agent.call("approval_status", json!({"handle": handle, "wait_seconds": 0}))["status"].take();
        assert!(
            state != "refused" && (state == "unknown" || (state == "completed") == written.contains(n)),
            "{n} is {state}"
        );
        *states.entry(state.as_str().unwrap().into()).or_default() += 1;
    }
    assert!(!told.read.is_empty() && !told.handles.is_empty());
    println!("{kills} kills, {} reads, and changes: {states:?}", told.read.len());
}

#[cfg(target_os = "linux")]
#[test]
fn many_clients_get_their_own_replies_beside_a_greedy_one_and_nothing_builds_up() {
    let (clients, seconds) = (size(20, 200) as usize, size(6, 600));
    let database = need!(Database::postgres());
    let mut rook = Rook::serving(&database);
    rook.restart_with(&[("GATEROOK_LOG", "info")]);
    let agent = |i| {
        let name = format!("c{i}");
        rook.ok(&["client", "add", &name, "--endpoint", "debug"]);
        if i % 2 == 0 {
            Agent::bridge(&rook, &name, REVISIONS[3])
        } else {
            Agent::http(&Http::of(&rook, &name), REVISIONS[4])
        }
    };
    let (agents, mut greedy, mut dashboard) = (Vec::from_iter((0..clients).map(agent)), rook.agent(), rook.dashboard());
    let started = Instant::now();
    let is_on = move || started.elapsed().as_secs() < seconds;
    let (mut samples, mut slowest_screen) = (Vec::new(), Duration::ZERO);
    let (mut times, greedy_calls) = std::thread::scope(|scope| {
        let polite = |(i, mut agent): (usize, Agent)| {
            scope.spawn(move || {
                let mut times = Vec::new();
                while is_on() {
                    let (mine, asked) = (format!("client {i}, call {}", times.len()), Instant::now());
                    assert_eq!(
                        agent.query(&format!("SELECT '{mine}', status FROM orders WHERE id = 1002"))["rows"],
                        json!([[mine, "paid"]])
                    );
                    times.push(asked.elapsed());
                    agent.heard.clear();
                    std::thread::sleep(Duration::from_millis(500));
                }
                times
            })
        };
        let polite = Vec::from_iter(agents.into_iter().enumerate().map(polite));
        let greedy = scope.spawn(move || {
            let call =
                json!({"name": "sql_query", "arguments": {"sql": "SELECT count(*) FROM generate_series(1, 50000)"}});
            (0..300).for_each(|_| _ = greedy.send("tools/call", call.clone()));
            let one_more = |_: &u64| {
                assert_eq!(Agent::result(&greedy.receive())["rows"], json!([[50000]]));
                greedy.heard.clear();
                greedy.send("tools/call", call.clone());
                is_on()
            };
            (0..).take_while(one_more).count()
        });
        while is_on() {
            std::thread::sleep(Duration::from_secs(seconds) / 30);
            let pressed = Instant::now();
            dashboard.press("?").sees("Keys").press("x").sees("? help");
            slowest_screen = slowest_screen.max(pressed.elapsed());
            samples.push([rook.figure("VmRSS").unwrap() >> 10, rook.figure("FDSize").unwrap()]);
        }
        let times = Vec::from_iter(polite.into_iter().map(|it| it.join().unwrap()));
        assert!(times.iter().all(|times| !times.is_empty()), "a client was starved");
        (times.concat(), greedy.join().unwrap())
    });
    let ([mib, files], [last_mib, last_files]) = (samples[samples.len() / 3], samples[samples.len() - 1]);
    assert!(last_mib <= mib + 16 && last_files <= files * 2, "{samples:?}");
    assert_has!(rook.ok(&["audit", "verify"]), "intact");
    times.sort();
    let [p50, p99] = [50, 99].map(|part| times[times.len() * part / 100]);
    println!(
        "{clients} clients for {seconds} s: {} calls, p50 {p50:.0?}, p99 {p99:.0?}; {greedy_calls} more from the greedy one",
        times.len()
    );
    println!(
        "{mib} to {last_mib} MiB, {files} to {last_files} places for descriptors; the dashboard's slowest answer {slowest_screen:.0?}"
    );
}
