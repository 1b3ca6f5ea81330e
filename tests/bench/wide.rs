//! What is not timed stays slow: long queries, far servers, slow disks, large set-ups, and a greedy neighbour.

use crate::harness::proxy::{self, Flow};
use crate::harness::server::certificates;
use crate::harness::*;
use crate::load::{Run, Work, pgbench};
use crate::peers::{POINT, bridge, gateway, reads, shop};
use crate::{median, report};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

fn point() -> Work {
    reads("sql_query", json!({})).remove(0)
}

fn rate(what: &str, run: Run) {
    report(&format!("{what}: {} a second, p99 {:.1?}, p50", run.per_second, run.p99), run.p50);
}

/// This many steps, each with a join, a group and a window. Four are the size of a TPC-DS query.
fn report_query(steps: usize) -> String {
    let step = |i| {
        format!(
            "s{i} AS (SELECT c.id, o.status, sum(CASE WHEN o.total > {i} THEN o.total ELSE 0 END) AS spent, \
             rank() OVER (PARTITION BY o.status ORDER BY max(o.created_at) DESC) AS place, coalesce(count(DISTINCT o.sku), 0) AS kinds \
             FROM customers c JOIN orders o ON o.customer_id = c.id WHERE c.id = {{n}} AND o.currency IN ('USD', 'EUR') \
             AND NOT EXISTS (SELECT 1 FROM order_events e WHERE e.order_id = o.id AND e.kind = 'hold') GROUP BY c.id, o.status)"
        )
    };
    let all = Vec::from_iter(
        (0..steps).map(|i| format!("SELECT id, birth_date, status, spent, place FROM s{i} JOIN customers USING (id)")),
    );
    format!("WITH {} {}", Vec::from_iter((0..steps).map(step)).join(", "), all.join(" UNION ALL "))
}

pub fn run() {
    let pki = need!(certificates());
    let (_server, database) = need!(shop(&format!(
        "install -m 600 {}/server.* data; echo 'ssl = on' >>data/postgresql.conf",
        pki.path().display()
    )));
    let url = format!("{}?sslmode=disable", database.url());
    long_queries(&url);
    far_away(&database);
    let over_tls = url.replace("disable", "require");
    rate("TLS, pgbench", pgbench(&over_tls, POINT, 100_000, 1, 1));
    rate("TLS", bridge(&gateway("dev", &format!("url = '{over_tls}'"))).run(&point(), 1, 1.0));
    slow_disk(&url);
    large_set_ups(&url);
    neighbours(&url);
}

fn long_queries(url: &str) {
    let rook =
        gateway("prod", &format!("url = '{url}'\nallow = ['customers', 'order*']\nmask = ['customers.birth_date']"));
    for steps in [4, 40, 400] {
        let sql = report_query(steps);
        report(&format!("a query of {} KB, pgbench", sql.len() / 1000), pgbench(url, &sql, 100_000, 1, 2).p50);
        let work = Work::new("sql_query", json!({"sql": sql}), "‹birth_date:", 100_000);
        report("with scope and field rules", bridge(&rook).run(&work, 1, 2.0).p50);
    }
}

fn far_away(database: &Database) {
    let trips = Arc::new(AtomicUsize::new(0));
    let counted = trips.clone();
    let port = proxy::start(database.port(), move || {
        let trips = counted.clone();
        move |_: &mut [u8]| {
            trips.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(20));
            Flow::Pass
        }
    });
    let rook = Rook::serving_url(
        &format!("{}?sslmode=disable", database.url_through(port)),
        "dev",
        "",
        "mask = ['customers.birth_date']",
    );
    let (mut agent, mut handle) = (rook.agent(), String::new());
    let time = |what: &str, work: &mut dyn FnMut()| {
        let took = median(1, work);
        report(&format!("20 ms away, {what}: {} round trips", trips.swap(0, Ordering::Relaxed)), took);
    };
    trips.store(0, Ordering::Relaxed);
    for what in ["the first read", "the next"] {
        time(what, &mut || assert_has!(agent.query("SELECT * FROM customers WHERE id = 7"), "Customer 7"));
    }
    time("a table described", &mut || assert_has!(agent.call("sql_describe_table", json!({"table": "orders"})), "sku"));
    time("a change proposed and previewed", &mut || {
        handle = agent.propose("UPDATE orders SET sku = 'x' WHERE id = 7");
        rook.effect(&handle);
    });
    time("approved", &mut || drop(rook.approve(&handle)));

    let rook = Rook::serving(database);
    let mut agent = rook.agent();
    let approved = |i| {
        let handle = agent.propose(&format!("UPDATE orders SET sku = 'y' WHERE id = {i}"));
        agent.send(
            "tools/call",
            json!({"name": "approval_status", "arguments": {"handle": handle, "wait_seconds": 30}}),
        );
        rook.effect(&handle);
        median(1, || assert_has!((rook.approve(&handle), agent.receive()).1, "completed"))
    };
    report("nearby, from `approval approve` to the agent's result", crate::middle((1..22).map(approved).collect()));
}

fn slow_disk(url: &str) {
    let mut rook = gateway("dev", &format!("url = '{url}'"));
    Faults::restart(&mut rook).set(Fault::SyncMicros, 5000);
    for in_flight in [1, 16] {
        rate(&format!("a sync of 5 ms, {in_flight} in flight"), bridge(&rook).run(&point(), in_flight, 2.0));
    }
}

fn large_set_ups(url: &str) {
    for count in [200, 2000] {
        let mut rook = gateway("dev", &format!("url = '{url}'"));
        let one = |i| {
            format!(
                "[connections.c{i}]\nurl = 'postgres://app@127.0.0.1:1/d'\nenv = 'dev'\npassword = '{:032x}'\n",
                fastrand::u128(..)
            )
        };
        let names = Vec::from_iter((0..count).map(|i| format!("c{i}")).chain(["shop".into()]));
        let config = format!(
            "[endpoints.debug]\nenv = 'dev'\nconnections = {}\n{}",
            json!(names),
            String::from_iter((0..count).map(one))
        );
        report(&format!("{count} connections, each with a secret: applied"), median(1, || drop(rook.apply(&config))));
        report("one paused", median(1, || drop(rook.ok(&["connection", "pause", "c7"]))));
        report("listed", median(5, || drop(rook.ok(&["connection", "list"]))));
        rook.stop();
        report("the daemon's start", median(1, || rook.start()));
        report("from the bridge's start to its tool list", median(5, || drop(bridge(&rook))));
        for (what, work) in ["a point read", "500 rows"]
            .into_iter()
            .zip(reads("sql_query", json!({"connection": "shop", "limit": 500})))
        {
            report(what, bridge(&rook).run(&work, 1, 1.0).p50);
        }
    }
}

fn neighbours(url: &str) {
    let rook = gateway("prod", &format!("url = '{url}'\nmask = ['customers.birth_date']"));
    rate("a point read, alone", bridge(&rook).run(&point(), 1, 2.0));
    for (what, sql, expected) in [
        ("1,000 masked rows", "SELECT * FROM customers LIMIT 1000".into(), "‹email"),
        ("a 16 MB cell", "SELECT repeat('a@example.com ', 1100000)".into(), "were cut"),
        ("a query of 200 KB", report_query(400), "‹birth_date"),
    ] {
        let (mut large, mut small) = (bridge(&rook), bridge(&rook));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                large.run(&Work::new("sql_query", json!({"sql": sql, "limit": 1000}), expected, 100_000), 1, 2.0)
            });
            let run = small.run(&point(), 1, 2.0);
            rate(&format!("beside {what} (worst {:.1?})", run.worst), run);
        });
    }
}
