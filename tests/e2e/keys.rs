//! The passphrase, the keyring and the master key.

use crate::harness::*;
use serde_json::json;
use std::fs;
use std::process::Stdio;
use std::time::Instant;

#[test]
#[cfg(target_os = "linux")]
fn with_no_keyring_it_says_so_and_stays_on_the_passphrase() {
    let mut rook = Rook::homeless();
    let ran = rook.run(&["init", "--keyring"]);
    assert_has!(ran.stderr, "gnome-keyring");
    assert_has!(ran.stdout, "Protection: the passphrase");
    rook.start_locked();
    assert_has!(rook.fails(1, &["key", "keyring", "on"]), "The passphrase still unlocks");
    assert_eq!(rook.json(&["status"])["protection"], "passphrase");
}

#[test]
#[cfg(target_os = "linux")]
fn the_keyring_unlocks_the_daemon_and_grants_nothing() {
    let mut rook = Rook::homeless();
    let socket = rook.home().with_file_name("bus").display().to_string();
    let (keyring, bus) = (need!(server::SECRET_SERVICE.start(&socket)), format!("unix:path={socket}"));
    let on_desktop = |mut command: std::process::Command| {
        command.env("DBUS_SESSION_BUS_ADDRESS", &bus);
        command
    };
    let unlocks_by_itself = |rook: &mut Rook| {
        let before = rook.log().len();
        rook.start_as(&mut on_desktop(rook.daemon_command()));
        eventually("it had tried", || rook.log()[before..].contains("locked"));
        rook.without_passphrase(&["status"]).code == 0
    };
    assert_has!(Ran::from(on_desktop(rook.operator(&["init", "--keyring"]))).stdout, "the system's keyring");
    assert!(unlocks_by_itself(&mut rook));
    assert_eq!(rook.json(&["status"])["protection"], "keyring");
    assert_eq!(rook.without_passphrase(&["connection", "list"]).code, 3);
    rook.stop();

    assert_has!(Ran::from(on_desktop(rook.operator(&["key", "rotate", "--yes"]))).stdout, "the system's keyring");
    assert!(unlocks_by_itself(&mut rook));
    for (state, unlocks) in [("off", false), ("on", true)] {
        rook.ok(&["key", "keyring", state]);
        rook.stop();
        assert_eq!(unlocks_by_itself(&mut rook), unlocks);
    }
    rook.stop();
    drop(keyring);
    assert!(!unlocks_by_itself(&mut rook));
    rook.ok(&["unlock"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_daemon_s_memory_cannot_be_dumped() {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::CommandExt;
    // The kernel gives the files of a process that cannot be dumped to root, so this one must be someone else's.
    let (rook, user) =
        (Rook::homeless(), Some(rustix::process::geteuid().as_raw()).filter(|uid| *uid > 0).unwrap_or(65534));
    let program = rook.home().with_file_name("gaterookd");
    fs::copy(env!("CARGO_BIN_EXE_gaterookd"), &program).unwrap();
    let mut waiting = std::process::Command::new(program);
    waiting.args(["--passphrase-file", "/dev/stdin"]).stderr(Stdio::null()).uid(user);
    let (reader, _writer) = std::io::pipe().unwrap();
    std::os::unix::fs::fchown(&reader, Some(user), None).unwrap();
    waiting.stdin(reader);
    let mut spawned = None;
    eventually("the copy could be run", || {
        spawned = waiting.spawn().ok();
        spawned.is_some()
    });
    let mut waiting = spawned.unwrap();
    let file = |name| format!("/proc/{}/{name}", waiting.id());
    eventually("its memory was closed", || fs::metadata(file("mem")).unwrap().uid() == 0);
    let limits = fs::read_to_string(file("limits")).unwrap();
    assert!(waiting.try_wait().unwrap().is_none());
    waiting.kill().and(waiting.wait()).unwrap();
    assert_has!(limits.split_whitespace().collect::<Vec<_>>().join(" "), "Max core file size 0 0");
}

#[test]
fn a_new_passphrase_replaces_the_old_at_once() {
    let mut rook = Rook::new();
    assert_has!(
        rook.fails(1, &["key", "passphrase", "--new-passphrase-file", &rook.write("new", "short")]),
        "8 characters"
    );
    rook.ok(&["key", "passphrase", "--new-passphrase-file", &rook.write("new", "another canary passphrase")]);
    rook.fails(3, &["connection", "list"]);
    rook.crash();
    rook.write("passphrase", "another canary passphrase");
    rook.start();
    assert_has!(rook.ok(&["audit", "list"]), "passphrase-changed");
    rook.never_shows("canary");
}

#[test]
fn everything_outlives_the_master_key_whenever_its_rotation_is_killed() {
    let database = need!(Database::postgres());
    let mut rook = Rook::serving(&database);
    let done = rook.agent().propose(SHIP);
    rook.approve(&done);
    let waiting = rook.agent().propose("DELETE FROM orders WHERE id = 1003");
    assert_has!(rook.fails(1, &["key", "rotate", "--yes"]), "stop it first");
    rook.stop();

    // A crash between the commit and the head leaves the old head, and the new key's first one beside it.
    let (head, next) = (rook.home().join("audit.head"), rook.home().join("audit.head.next"));
    let (old_head, started) = (fs::read(&head).unwrap(), Instant::now());
    let code = rook.json(&["key", "rotate", "--yes"])["recovery_code"].take();
    let takes = started.elapsed();
    fs::rename(&head, &next).and_then(|()| fs::write(&head, old_head)).unwrap();
    rook.start();
    assert!(rook.json(&["audit", "verify"])["ok"] == true && !next.exists());
    rook.fails(3, &["unlock", "--recovery-file", &rook.write("code", &rook.recovery_code)]);
    rook.ok(&["unlock", "--recovery-file", &rook.write("code", code.as_str().unwrap())]);
    rook.stop();

    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        let mut rotation = rook.daemon_command();
        let mut rotation =
            rotation.args(["rotate-key", "--passphrase-file", "passphrase"]).stdout(Stdio::null()).spawn().unwrap();
        // The new head is written just before the transaction.
        let started = Instant::now();
        while !next.exists() && started.elapsed() < takes * 2 && rotation.try_wait().unwrap().is_none() {}
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..6000)));
        rotation.kill().and(rotation.wait()).unwrap();
        assert_eq!(rook.json(&["audit", "verify"])["ok"], true);
    }
    rook.ok(&["key", "rotate", "--yes"]);
    rook.start();
    rook.approve(&waiting);
    rook.ok(&["undo", &done, "--yes"]);
    assert_eq!(rook.agent().query("SELECT count(*), sum(edits) FROM orders")["rows"], json!([[2, 0]]));
    assert_eq!(rook.json(&["audit", "verify"])["ok"], true);
    rook.stop();
    rook.store().execute("UPDATE audit SET record = record || ' ' WHERE seq = 2", []).unwrap();
    assert_has!(rook.fails(1, &["audit", "verify"]), "record 2 was edited");
    assert_has!(rook.fails(3, &["key", "rotate", "--yes"]), "altered");
}
