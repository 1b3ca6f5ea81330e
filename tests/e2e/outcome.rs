//! What is known of a change whose daemon died, or whose link dropped, on the way to its commit.

use crate::harness::proxy::{self, Flow};
use crate::harness::*;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use std::sync::Arc;

#[derive(Debug, Clone, Copy)]
enum Moment {
    /// Once it has sent this many more pieces.
    After(usize),
    BeforeCommit,
    AfterCommit,
}

/// When the link is next cut, and whom that kills.
type Trap = Arc<Mutex<Option<(Moment, Option<Pid>)>>>;

fn serving_through_a_trap(database: &Database) -> (Rook, Trap) {
    let trap = Trap::default();
    let armed = trap.clone();
    let watch = move |piece: &mut [u8]| {
        let (mut armed, commits) = (armed.lock(), proxy::find(piece, "COMMIT").is_some());
        let flow = match &mut *armed {
            Some((Moment::After(left @ 1..), _)) => {
                *left -= 1;
                return Flow::Pass;
            }
            Some((Moment::After(_), _)) => Flow::PassAndCut,
            Some((Moment::AfterCommit, _)) if commits => Flow::PassAndCut,
            Some((Moment::BeforeCommit, _)) if commits => Flow::Cut,
            _ => return Flow::Pass,
        };
        armed.take().and_then(|(_, daemon)| daemon).inspect(|daemon| kill_process(*daemon, Signal::KILL).unwrap());
        flow
    };
    let url = database.url_through(proxy::start(database.port(), move || watch.clone()));
    (Rook::serving_url(&format!("{url}?sslmode=disable"), "dev", "", ""), trap)
}

/// Holds what was recorded against what happened. Returns the request's state.
fn settled(rook: &Rook, database: &Database, handle: &str) -> String {
    let mut agent = rook.agent();
    if database.engine == Engine::Postgres {
        eventually("the server was asked", || agent.status(handle)["status"] != "unknown");
    }
    let state = agent.status(handle)["status"].as_str().unwrap().to_owned();
    assert_eq!(agent.execute(SHIP)["handle"], handle);
    // This waits for the lost transaction's end.
    database.run("UPDATE orders SET edits = edits");
    match (state.as_str(), database.edits()) {
        ("pending" | "failed" | "unknown", 0) => {}
        ("completed", 1) => drop(rook.ok(&["undo", handle, "--yes"])),
        ("unknown", 1) => {
            assert_has!(rook.ok(&["audit", "show", handle]), "bytes kept for undo");
            assert_has!(rook.fails(1, &["undo", handle, "--yes"]), "not known to have committed");
            database.run("UPDATE orders SET edits = 0");
        }
        wrong => panic!("{wrong:?}"),
    }
    assert_eq!(database.edits(), 0);
    state
}

fn reviewed(rook: &Rook) -> String {
    let handle = rook.agent().propose(SHIP);
    rook.effect(&handle);
    handle
}

#[test]
fn killed_at_any_word_to_the_server_a_change_is_applied_at_most_once_and_never_without_its_image() {
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let (mut rook, trap) = serving_through_a_trap(&database);
        let mut states = Vec::new();
        for moment in [Moment::BeforeCommit, Moment::AfterCommit].into_iter().chain((0..).map(Moment::After)) {
            let handle = reviewed(&rook);
            *trap.lock() = Some((moment, Some(rook.pid())));
            rook.run(&["approval", "approve", &handle, "--yes"]);
            if trap.lock().take().is_some() {
                break;
            }
            rook.crash();
            rook.start();
            states.push(settled(&rook, &database, &handle));
            rook.run(&["approval", "deny", &handle]);
        }
        let known = if database.engine == Engine::Postgres { ["failed", "completed"] } else { ["unknown"; 2] };
        assert!(states[..2] == known && states.len() > 10, "{states:?}");
        rook.ok(&["audit", "verify"]);
    }
}

#[test]
fn after_a_link_drops_at_the_commit_postgres_is_asked_what_became_of_it() {
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let (rook, trap) = serving_through_a_trap(&database);
        for (moment, known) in [(Moment::BeforeCommit, "failed"), (Moment::AfterCommit, "completed")] {
            let handle = reviewed(&rook);
            *trap.lock() = Some((moment, None));
            rook.run(&["approval", "approve", &handle, "--yes"]);
            let expected = if database.engine == Engine::Postgres { known } else { "unknown" };
            assert_eq!(settled(&rook, &database, &handle), expected);
        }
    }
}

/// A file has no link to cut, so locks hold the daemon at each step.
#[test]
fn the_same_holds_for_sqlite() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    for (lock, commits) in
        [("BEGIN IMMEDIATE", false), ("BEGIN; SELECT * FROM orders", false), ("BEGIN; SELECT * FROM orders", true)]
    {
        let (handle, file, store) = (reviewed(&rook), database.sqlite_file(), rook.store());
        file.execute_batch(lock).unwrap();
        let mut approval = rook.operator(&["approval", "approve", &handle, "--yes"]);
        let approval = std::thread::spawn(move || approval.output());
        let step = if lock == "BEGIN IMMEDIATE" { "approved by" } else { "about to commit" };
        eventually("it reached the lock", || rook.ok(&["audit", "show", &handle]).contains(step));
        if commits {
            store.execute_batch("BEGIN IMMEDIATE").unwrap();
            file.execute_batch("ROLLBACK").unwrap();
            eventually("it committed", || database.edits() == 1);
        }
        rook.crash();
        drop((file, store, approval.join()));
        rook.start();
        assert_eq!(database.edits(), i64::from(commits));
        assert_eq!(settled(&rook, &database, &handle), "unknown");
    }
}
