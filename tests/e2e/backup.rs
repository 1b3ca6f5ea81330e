//! The whole state as one file, and back.

use crate::harness::*;
use serde_json::json;
use std::fs;

#[test]
fn a_backup_taken_under_load_serves_on_a_new_machine_with_no_authority_left() {
    let database = need!(Database::postgres());
    let (rook, mut other) = (Rook::serving(&database), Rook::homeless());
    let (mut agent, token) = (rook.agent(), Http::of(&rook, "agent").token);
    let done = agent.propose(SHIP);
    rook.approve(&done);
    let waiting = agent.propose("DELETE FROM orders");
    rook.ok(&["mode", "set", "debug", "shop.sql_query", "bypass"]);
    rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass", "--for", "1h"]);
    let file = other.home().with_file_name("state.backup").display().to_string();
    let mut backup = rook.operator(&["backup", "create", &file]).stdout(std::process::Stdio::null()).spawn().unwrap();
    while backup.try_wait().unwrap().is_none() {
        agent.query("SELECT 1");
    }
    assert!(backup.wait().unwrap().success());
    assert_has!(rook.fails(1, &["backup", "create", &file]), "exists");
    let bytes = read_all(file.as_ref());
    assert!(!bytes.contains("orders") && !bytes.contains("canary"));

    assert_eq!(other.json(&["backup", "verify", &file])["connections"], json!(["shop"]));
    other.ok(&["backup", "restore", &file]);
    other.start();
    assert_eq!(other.json(&["audit", "verify"])["ok"], true);
    assert!(other.json(&["client", "list"])[0]["revoked_at"].is_string());
    assert!(!other.ok(&["endpoint", "show", "debug"]).contains("bypass"));
    other.fails(1, &["approval", "approve", &waiting, "--yes"]);
    assert_has!(other.ok(&["audit", "show", &waiting]), "invalidated");

    other.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    assert_eq!(Http { token, ..Http::of(&other, "agent") }.post(&[], "{}").0, 401);
    assert_eq!(other.agent().query("SELECT count(*) FROM orders")["rows"], json!([[3]]));
    other.ok(&["undo", &done, "--yes"]);
    assert_eq!(database.edits(), 0);
    other.never_shows("canary");
}

#[test]
fn a_bad_backup_changes_nothing_and_a_good_one_keeps_what_it_replaces() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.ok(&["backup", "create", "good"]);
    rook.ok(&["connection", "add", "later", &database.url()]);
    assert_has!(rook.fails(1, &["backup", "restore", "good", "--yes"]), "stop it first");
    rook.stop();
    let (good, before) = (fs::read(rook.home().with_file_name("good")).unwrap(), read_all(&rook.home()));

    let mut random = fastrand::Rng::with_seed(7);
    let mut bad = vec![Vec::new(), [&good[..], b"\0"].concat(), good[..good.len() - 92].to_vec()];
    for at in [3, 16, 40, 400, good.len() - 1, random.usize(..good.len())] {
        let mut flipped = good.clone();
        flipped[at] ^= 1;
        bad.extend([flipped, good[..at].to_vec()]);
    }
    for bytes in bad {
        let ran = rook.run(&["backup", "restore", &rook.write("bad", bytes), "--yes"]);
        assert!(matches!(ran.code, 1 | 3) && ran.stderr.contains("gaterook: "), "{ran:?}");
    }
    rook.write("passphrase", "not the right one");
    assert_has!(rook.fails(3, &["backup", "restore", "good", "--yes"]), "passphrase");
    rook.fails(3, &["backup", "create", "other"]);
    rook.write("passphrase", PASSPHRASE);
    assert_has!(rook.fails(2, &["backup", "restore", "good"]), "--yes");
    assert!(read_all(&rook.home()) == before);
    let beside = rook.home().with_file_name("").read_dir().unwrap();
    assert_eq!(beside.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);

    let kept = rook.json(&["backup", "restore", "good", "--yes"])["replaced"].take();
    assert!(read_all(kept.as_str().unwrap().as_ref()) == before);
    rook.start();
    assert_eq!(rook.json(&["connection", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_backup_does_not_launder_an_altered_audit() {
    let (mut rook, mut other) = (Rook::serving(&Database::sqlite()), Rook::homeless());
    rook.stop();
    rook.store().execute("DELETE FROM audit WHERE seq = (SELECT max(seq) FROM audit)", []).unwrap();
    let file = rook.home().with_file_name("cut").display().to_string();
    assert_has!(rook.fails(1, &["backup", "create", &file]), "the tail was cut");
    assert_has!(other.ok(&["backup", "restore", &file]), "ALTERED");
    other.start();
    assert_has!(other.fails(1, &["status"]), "the tail was cut");
}
