//! A 10,000-row update in a table of a million: its preview, its run with capture, and its undo.

use crate::harness::*;
use crate::sql::fill;
use crate::{median, middle, report};
use gaterook_api::routes::{Approve, ProposeUndo, ShowRequest};
use gaterook_api::{Admin, Home, RequestView, State};
use std::time::Instant;

const TIMES: usize = 7;

pub fn run() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for database in Database::each() {
        fill(&database, "big", 6);
        database.run(if database.engine.is_mysql() { "ANALYZE TABLE big" } else { "ANALYZE big" });
        let rook = Rook::serving(&database);
        let admin = Admin::new(Home::locate(Some(&rook.home())).unwrap(), Some(PASSPHRASE.into()));
        let approve = |RequestView { id, digest, .. }| {
            let (approval, started) = (Approve { id, digest, allow: <_>::default(), confirmed: None }, Instant::now());
            let done = runtime.block_on(admin.call(&approval)).unwrap();
            assert!(done.state == State::Completed, "{done:?}");
            started.elapsed()
        };
        for (rows, filter) in [("a range of keys", "id BETWEEN 500000 AND 509999"), ("by a scan", "batch = 7")] {
            let sql = format!("UPDATE big SET total = total + 1 WHERE {filter}");
            let mut times = [const { Vec::new() }; 4];
            for _ in 0..TIMES {
                // The server's own client has to start and log in, which is taken off.
                let bare = median(1, || database.run(&sql)).saturating_sub(median(5, || database.run("SELECT 1")));
                let (mut agent, started) = (rook.agent(), Instant::now());
                let id = agent.propose(&sql).parse().unwrap();
                let shown = runtime.block_on(admin.call(&ShowRequest { id, refresh: false })).unwrap();
                let preview = started.elapsed();
                assert_eq!(shown.effect.as_ref().unwrap().exact_rows(), 10_000);
                let run = approve(shown);
                let undo = approve(runtime.block_on(admin.call(&ProposeUndo { id })).unwrap());
                times.iter_mut().zip([preview, bare, run, undo]).for_each(|(all, time)| all.push(time));
            }
            for (what, all) in ["preview", "the bare statement", "run with capture", "undo"].iter().zip(times) {
                report(&format!("{:?}, {rows}: {what}", database.engine), middle(all));
            }
        }
    }
}
