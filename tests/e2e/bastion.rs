//! Databases behind an SSH host.

use crate::harness::proxy::{self, Flow};
use crate::harness::server::{POSTGRES, certificates};
use crate::harness::*;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The way to a bastion, on which the links that are open can be made to fail.
#[derive(Default)]
struct Way {
    links: AtomicU32,
    pieces: AtomicU32,
    cut_below: AtomicU32,
    silent_below: AtomicU32,
}

fn behind(sshd: &Sshd, url: &str) -> (Rook, Arc<Way>) {
    let way = Arc::<Way>::default();
    let shared = way.clone();
    let port = proxy::start(sshd.server.port, move || {
        let (link, way) = (shared.links.fetch_add(1, SeqCst), shared.clone());
        move |_: &mut [u8]| match way.pieces.fetch_add(1, SeqCst) {
            _ if link < way.silent_below.load(SeqCst) => Flow::Lose,
            _ if link < way.cut_below.load(SeqCst) => Flow::Cut,
            _ => Flow::Pass,
        }
    });
    let gate = format!("url = 'ssh://{}@127.0.0.1:{port}?keepalive=1'\nenv = 'dev'\n{}", sshd.users[0], sshd.login());
    (Rook::serving_url(url, "dev", "", &format!("via = 'gate'\n[connections.gate]\n{gate}")), way)
}

#[test]
fn each_database_works_through_a_bastion_and_recovers_when_it_drops() {
    let sshd = need!(Sshd::new());
    let (databases, redis): (Vec<_>, Vec<_>) =
        (Database::each().filter(|it| it.engine != Engine::Sqlite).collect(), Redis::each().collect());
    let mongo: Vec<_> = Mongo::each().map(|mongo| mongo.with("orders", json!([{"status": "paid"}]))).collect();
    redis.iter().for_each(|redis| _ = redis.run("SET status paid"));
    let subjects = (databases.iter().map(|it| (it.url(), "sql_query", json!({"sql": "SELECT status FROM orders"}))))
        .chain(mongo.iter().map(|it| (it.url(), "mongo_find", json!({"collection": "orders"}))))
        .chain(redis.iter().map(|it| (it.url(), "redis_get", json!({"key": "status"}))));
    std::thread::scope(|scope| {
        for (url, tool, arguments) in subjects {
            let (rook, way) = behind(&sshd, &url);
            scope.spawn(move || {
                let mut agent = rook.agent();
                assert_has!(agent.call(tool, arguments.clone()), "paid");
                let pieces = way.pieces.load(SeqCst);
                eventually("keepalives were sent", || way.pieces.load(SeqCst) > pieces + 1);
                for failing in [&way.cut_below, &way.silent_below] {
                    let links = way.links.load(SeqCst);
                    failing.store(links, SeqCst);
                    eventually(&format!("{url} recovered"), || {
                        agent.call(tool, arguments.clone()).to_string().contains("paid")
                    });
                    assert!(way.links.load(SeqCst) > links, "{url} went round the bastion");
                }
                way.cut_below.store(u32::MAX, SeqCst);
                assert!(agent.call(tool, arguments)["status"].is_string(), "{url} went round the bastion");
            });
        }
    });
}

#[test]
fn a_change_goes_through_a_bastion_and_a_new_bastion_needs_the_password_again() {
    let (sshd, database) = (need!(Sshd::new()), need!(Database::postgres()));
    let (rook, _) = behind(&sshd, &database.url());
    let mut agent = rook.agent();
    let handle = agent.propose(SHIP);
    assert_eq!(rook.approve(&handle)["outcome"]["rows_changed"], 1);
    rook.ok(&["undo", &handle, "--yes"]);
    assert_eq!(database.edits(), 0);

    rook.apply(&format!("[connections.other]\nurl = '{}'\nenv = 'dev'\n{}", sshd.url(), sshd.login()));
    assert_has!(rook.fails(1, &["connection", "edit", "shop", "--via", "other"]), "password");
    assert_has!(rook.fails(1, &["connection", "edit", "other", "--via", "shop"]), "must be an ssh://");
    assert_has!(rook.fails(1, &["connection", "edit", "gate", "--via", "gate"]), "a ring");
}

#[test]
fn the_name_on_a_certificate_is_checked_through_a_bastion() {
    let (sshd, pki) = (need!(Sshd::new()), need!(certificates()));
    let pki = pki.path().display();
    let server = need!(
        POSTGRES
            .start(&format!("cp {pki}/server.* data; chmod 600 data/server.key; echo ssl=on >>data/postgresql.conf"))
    );
    let url =
        format!("{}?sslmode=verify-full&sslrootcert={pki}/ca.crt", Engine::Postgres.empty_on(&server, "shop").url());
    for (host, said) in [("localhost", "[[1]]"), ("127.0.0.1", "does not have this host")] {
        assert_has!(behind(&sshd, &url.replace("127.0.0.1", host)).0.agent().query("SELECT 1"), said);
    }
}
