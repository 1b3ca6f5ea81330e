//! What each earlier version left in `tests/homes` still opens, and what a later one wrote is left alone.

use crate::harness::*;
use rusqlite::config::DbConfig;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

struct Earlier {
    directory: PathBuf,
    facts: Value,
}

impl Earlier {
    fn each() -> Vec<Self> {
        let entries = fs::read_dir(in_tree("tests/homes")).unwrap().map(|entry| entry.unwrap().path());
        let read = |directory: PathBuf| Self {
            facts: fs::read_to_string(directory.join("facts.json")).unwrap().parse().unwrap(),
            directory,
        };
        let all: Vec<_> = entries.filter(|path| path.is_dir()).map(read).collect();
        assert!(!all.is_empty());
        all
    }

    fn fact(&self, name: &str) -> &str {
        self.facts[name].as_str().unwrap()
    }

    /// A copy of its files, with no daemon yet, and a clock that shows a little after they were made.
    fn revisit(&self) -> (Rook, Faults) {
        eprintln!("from {}", self.directory.display());
        let mut rook = Rook::new();
        let faults = Faults::restart(&mut rook);
        rook.stop();
        fs::remove_dir_all(rook.home()).unwrap();
        for name in ["home", "shop.db", "state.backup"] {
            copy_privately(&self.directory.join(name), &rook.home().with_file_name(name));
        }
        let then = self.facts["made_at"].as_i64().unwrap() + 120;
        faults.set(Fault::ClockSeconds, then - jiff::Timestamp::now().as_second());
        (rook, faults)
    }

    /// Expects its set-up, audit and secrets, and takes its finished change back.
    fn is_whole(&self, rook: &Rook) {
        assert_eq!(rook.json(&["config", "export"]), self.facts["config"]);
        assert_eq!(rook.json(&["secret", "list"]), self.facts["secrets"]);
        let (audit, recorded) =
            (rook.json(&["audit", "list", "--limit", "999"]), self.facts["audit"].as_array().unwrap());
        assert_eq!(audit.as_array().unwrap()[..recorded.len()], recorded[..]);

        // Only a secret that opened to its old value is masked.
        let shown = rook.agent().query("SELECT 'spare-canary' a, 'ledger-canary' b, 'web-canary' c, 'plain-canary' d");
        let is_clear = |cell: &Value| cell.as_str().unwrap().contains("canary");
        assert_eq!(
            Vec::from_iter(shown["rows"][0].as_array().unwrap().iter().map(is_clear)),
            [false, false, false, true]
        );

        assert_eq!(statuses(rook), json!([["shipped"], ["paid"], ["paid"]]));
        rook.ok(&["undo", self.fact("done"), "--yes"]);
        assert_eq!(statuses(rook), json!([["pending"], ["paid"], ["paid"]]));
        assert_eq!(rook.json(&["audit", "verify"])["ok"], true);
    }
}

fn statuses(rook: &Rook) -> Value {
    rook.agent().query("SELECT status FROM orders ORDER BY id")["rows"].take()
}

/// Git keeps no permissions.
fn copy_privately(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir(to).unwrap();
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            copy_privately(&entry.path(), &to.join(entry.file_name()));
        }
    } else {
        fs::copy(from, to).unwrap();
    }
    fs::set_permissions(to, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
}

#[test]
fn an_earlier_home_opens_whole() {
    for earlier in Earlier::each() {
        let (mut rook, faults) = earlier.revisit();
        faults.start(&mut rook);
        earlier.is_whole(&rook);
        assert_eq!(rook.agent().status(earlier.fact("waiting"))["status"], "pending");
        assert_eq!(rook.approve(earlier.fact("waiting"))["state"], "completed");
        assert_eq!(statuses(&rook), json!([["pending"], ["paid"]]));

        rook.stop();
        rook.start_locked();
        rook.ok(&["unlock", "--recovery-file", &rook.write("code", earlier.fact("recovery_code"))]);
    }
}

#[test]
fn an_earlier_backup_restores_whole() {
    for earlier in Earlier::each() {
        let (mut rook, faults) = earlier.revisit();
        fs::remove_dir_all(rook.home()).unwrap();
        let mut restore = rook.operator(&["backup", "restore", "state.backup"]);
        faults.load_into(&mut restore);
        let restored = Ran::from(restore);
        assert_eq!(restored.code, 0, "{restored:?}");
        faults.start(&mut rook);
        assert!(rook.json(&["client", "list"])[0]["revoked_at"].is_string());
        assert_has!(rook.ok(&["audit", "show", earlier.fact("waiting")]), "invalidated");
        rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
        earlier.is_whole(&rook);
    }
}

#[test]
fn a_newer_store_is_refused_and_not_a_byte_of_it_changes() {
    for (journal, has_crashed) in [("WAL", false), ("WAL", true), ("DELETE", false)] {
        let mut rook = Rook::new();
        rook.stop();
        let store = rook.store();
        store.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_crashed).unwrap();
        store.execute_batch(&format!("PRAGMA journal_mode = {journal}; PRAGMA user_version = 1000")).unwrap();
        drop(store);
        let files = || -> BTreeMap<_, _> {
            let paths = rook.home().read_dir().unwrap().map(|entry| entry.unwrap().path());
            // Every reader rebuilds SQLite's index of the log.
            let kept = paths.filter(|path| !path.ends_with("gaterook.db-shm"));
            kept.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
        };
        let before = files();
        assert_eq!(before.contains_key(&rook.home().join("gaterook.db-wal")), has_crashed);

        let mut daemon = rook.daemon_command();
        daemon.args(["--passphrase-file", "passphrase"]);
        assert_has!(Ran::from(daemon).stderr, "a newer Gaterook");
        for command in [&["audit", "verify"][..], &["key", "rotate", "--yes"], &["backup", "create", "state.backup"]] {
            assert_has!(rook.fails(1, command), "a newer Gaterook");
        }
        assert!(files() == before, "it changed, with journal {journal} and has_crashed {has_crashed}");
    }
}
