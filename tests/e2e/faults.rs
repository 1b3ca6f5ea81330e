//! Each fault gives a clear error, opens no gate, and passes with no restart.

use crate::harness::*;
use rustix::io::Errno;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

const DAY: i64 = 86_400;

fn reads(agent: &mut Agent) -> bool {
    agent.query("SELECT 1")["rows"] == json!([[1]])
}

#[test]
fn a_full_or_read_only_disk_refuses_every_call_until_it_is_mended() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let (faults, mut agent) = (Faults::restart(&mut rook), rook.agent());
    for (done, (error, cause)) in
        [(Errno::NOSPC, "disk is full"), (Errno::ROFS, "disk I/O error")].into_iter().enumerate()
    {
        let handle = agent.propose(SHIP);
        rook.effect(&handle);
        faults.set(Fault::Write, error.raw_os_error().into());
        for answer in [agent.query("SELECT 1"), agent.execute("DELETE FROM orders")] {
            assert_eq!((&answer["status"], &answer["rule"]), (&json!("refused"), &json!("unavailable")));
        }
        assert_has!(rook.fails(1, &["approval", "approve", &handle, "--yes"]), cause);
        assert_has!(rook.fails(1, &["status"]), cause);
        assert_eq!(database.edits(), done as i64);
        faults.set(Fault::Write, 0);
        assert!(reads(&mut agent));
        rook.approve(&handle);
        assert_eq!(database.edits(), done as i64 + 1);
    }
    assert_has!(rook.ok(&["audit", "verify"]), "intact");
}

#[test]
fn a_clock_that_jumps_ahead_ends_what_waits_and_deletes_nothing() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let (faults, mut agent) = (Faults::restart(&mut rook), rook.agent());
    let (done, waiting) = (agent.propose(SHIP), agent.propose(SHIP));
    rook.approve(&done);
    faults.set(Fault::ClockSeconds, 400 * DAY);
    rook.apply("[audit]\nretention = '30d'");
    rook.cannot_approve(&waiting, "expired");
    assert!(reads(&mut agent));
    faults.set(Fault::ClockSeconds, 0);
    assert_has!(rook.ok(&["audit", "show", &done]), "approved");
    rook.ok(&["undo", &done, "--yes"]);
    assert_eq!(database.edits(), 0);
    assert_has!(rook.ok(&["audit", "verify"]), "intact");
}

#[test]
fn a_clock_that_jumps_back_lengthens_no_authority() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    let faults = Faults::restart(&mut rook);
    for (days, while_down) in [(1, false), (2, true)] {
        let brief = format!("brief{days}");
        rook.ok(&["client", "add", &brief, "--endpoint", "debug", "--ttl", "1h"]);
        let waiting = rook.agent().propose(SHIP);
        rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass", "--for", "1h"]);
        let token = Http::of(&rook, "agent");
        if while_down {
            rook.signal(rustix::process::Signal::STOP);
            faults.set(Fault::ClockSeconds, -days * DAY);
            rook.crash();
            faults.start(&mut rook);
        } else {
            faults.set(Fault::ClockSeconds, -days * DAY);
        }
        eventually("the jump was seen", || {
            rook.ok(&["audit", "list", "--limit", "999"]).matches("clock-set-back").count() == days as usize
        });
        rook.cannot_approve(&waiting, "invalidated");
        assert!(reads(&mut Agent::bridge(&rook, &brief, REVISIONS[3])));

        // Each still ends when its time has really passed.
        faults.set(Fault::ClockSeconds, -days * DAY + 3700);
        assert_eq!(Agent::bridge(&rook, &brief, REVISIONS[3]).query("SELECT 1")["status"], "refused");
        let address = rook.json(&["status"])["mcp_url"].as_str().unwrap().split('/').nth(2).unwrap().into();
        assert_eq!(Http { address, ..token }.post(&[], "{}").0, 401);
        rook.agent().propose(SHIP);
        assert_eq!(database.edits(), 0);
    }
}

#[test]
fn a_database_that_stalls_or_hangs_up_in_mid_reply_gives_no_part_of_a_result() {
    const PASS: u8 = 0;
    const STALL: u8 = 1;
    const HANG_UP: u8 = 2;
    for database in [Engine::Postgres, Engine::MariaDb].into_iter().filter_map(Engine::shop) {
        database.add_orders(2000..2900, "the middle of a long reply");
        let (listener, fault) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU8::new(PASS)));
        let (url, to, set) =
            (database.url_through(listener.local_addr().unwrap().port()), database.port(), fault.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                let (mut server, fault) = (TcpStream::connect(("127.0.0.1", to)).unwrap(), set.clone());
                let (mut up, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || {
                    (std::io::copy(&mut up, &mut to_server), to_server.shutdown(std::net::Shutdown::Both))
                });
                std::thread::spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(length @ 1..) = server.read(&mut buffer) {
                        let fault =
                            proxy::find(&buffer[..length], "2500").map_or(PASS, |_| fault.load(Ordering::Relaxed));
                        if fault == HANG_UP {
                            return drop(client.shutdown(std::net::Shutdown::Both));
                        } else if fault == STALL || client.write_all(&buffer[..length]).is_err() {
                            return;
                        }
                    }
                });
            }
        });
        let rook =
            Rook::serving_url(&format!("{url}?sslmode=disable"), "dev", "timeout = '3s'\nmax_result_bytes = 99999", "");
        let (mut agent, all) = (rook.agent(), json!({"sql": "SELECT * FROM orders", "limit": 1000}));
        for (what, cause) in [(HANG_UP, "unavailable"), (STALL, "ran out of time")] {
            fault.store(what, Ordering::Relaxed);
            let answer = agent.call("sql_query", all.clone());
            assert!(answer.get("rows").is_none() && answer.to_string().contains(cause), "{answer}");
            fault.store(PASS, Ordering::Relaxed);
            eventually("it reads again", || {
                agent.call("sql_query", all.clone())["rows"].as_array().is_some_and(|rows| rows.len() == 903)
            });
        }
    }
}

#[test]
fn of_operators_who_decide_at_once_one_wins_and_the_others_are_told() {
    let database = need!(Database::postgres());
    let rook = Rook::serving(&database);
    let (mut agent, mut approved) = (rook.agent(), 0);
    for round in 0..8 {
        let handle = agent.propose(SHIP);
        let approval = json!({"id": handle, "digest": rook.json(&["approval", "show", &handle])["digest"]}).to_string();
        let decide = |approves: bool| match approves {
            true => crate::admin::admin(&rook, "/v1/approval/approve", Some(PASSPHRASE), &approval),
            false => {
                std::thread::sleep(Duration::from_millis(round * round * 8));
                crate::admin::admin(&rook, "/v1/approval/deny", None, &json!({"id": handle}).to_string())
            }
        };
        let answers = std::thread::scope(|scope| {
            [true, true, false].map(|it| scope.spawn(move || decide(it))).map(|it| it.join().unwrap())
        });
        let mut statuses = answers.each_ref().map(|(status, _)| *status);
        approved += i64::from(statuses[2] != 200);
        assert_eq!(agent.status(&handle)["status"], if statuses[2] == 200 { "denied" } else { "completed" });
        statuses.sort();
        assert_eq!((statuses, database.edits()), ([200, 409, 409], approved), "{answers:?}");
    }
}

/// As the bridge opens one.
fn session(rook: &Rook) -> BufReader<UnixStream> {
    let grant = std::fs::read_to_string(
        gaterook_api::Home::locate(Some(&rook.home())).unwrap().grant(&"agent".parse().unwrap()),
    );
    let mut stream = BufReader::new(UnixStream::connect(rook.home().join("agent.sock")).unwrap());
    let hello =
        json!({"protocolVersion": REVISIONS[3], "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
    for line in [
        json!({"grant": grant.unwrap().trim(), "wants": "session"}),
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}),
    ] {
        writeln!(stream.get_mut(), "{line}").unwrap();
        assert!(stream.skip_until(b'\n').unwrap() > 0);
    }
    stream
}

#[test]
fn a_client_that_never_reads_is_not_listened_to_and_loses_nothing() {
    let database = Database::sqlite();
    let rook = Rook::serving(&database);
    let (mut deaf, before) = (session(&rook), rook.figure("VmRSS").unwrap());
    deaf.get_ref().set_write_timeout(Some(Duration::from_secs(3))).unwrap();
    let ask = |id: &u32| {
        deaf.get_mut()
            .write_all(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": "tools/list"})).as_bytes())
            .is_ok()
    };
    let sent = (1..50_000).take_while(ask).count();
    assert!(sent < 20_000 && rook.figure("VmRSS").unwrap() < before + (40 << 10), "{sent} were taken");
    assert!(reads(&mut rook.agent()));
    let answers = deaf.lines().take(sent).map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(answers.filter(|answer| answer["result"]["tools"].is_array()).count(), sent);
}

#[test]
fn a_thousand_idle_sessions_fit_a_small_limit_on_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.stop();
    let (daemon, mut limited) = (rook.daemon_command(), std::process::Command::new("sh"));
    limited.args(["-c", r#"ulimit -Sn 256 && exec "$0" "$@""#]).arg(daemon.get_program()).args(daemon.get_args());
    rook.start_as(limited.args(["--passphrase-file", "passphrase"]).current_dir(daemon.get_current_dir().unwrap()));
    let before = rook.figure("VmRSS").unwrap();
    let idle = Vec::from_iter((0..1000).map(|_| session(&rook)));
    let grown = rook.figure("VmRSS").unwrap().saturating_sub(before);
    assert!(grown < 100 << 10, "they took {grown} KiB");
    rook.ok(&["connection", "edit", "shop", "--limit", "max_rows=7"]);
    let handle = rook.agent().propose(SHIP);
    rook.approve(&handle);
    assert_eq!((database.edits(), idle.len()), (1, 1000));
}
