//! Each way in which the protection can be hollow is found, and is not found once it is mended.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// Each finding's problem, by this check.
fn found(rook: &Rook, check: &str) -> Vec<String> {
    let ran = rook.run(&["doctor", "--json", "--scan", "project"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert!(!ran.stdout.contains("canary") && (ran.code == 0) == (report["ok"] == true), "{ran:?}");
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["check"] == check && it["fix"] != "");
    findings.map(|it| it["problem"].as_str().unwrap().into()).collect()
}

fn chmod(path: impl AsRef<std::path::Path>, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn it_asks_each_server_what_the_login_can_do_and_which_database_it_is() {
    for database in Database::each().filter(|database| database.engine != Engine::Sqlite) {
        let (rook, (user, url)) = (Rook::serving(&database), database.new_login("reader-canary"));
        rook.write("project/empty", "");
        chmod(rook.home().with_file_name("passphrase"), 0o600);
        assert_eq!((found(&rook, "superuser").len(), found(&rook, "can-write").len()), (1, 0));

        let password = rook.write("password", "reader-canary");
        rook.ok(&["connection", "edit", "shop", "--url", &url, "--password-file", &password]);
        rook.ok(&["endpoint", "edit", "debug", "--read-only"]);
        let on = if database.engine.is_mysql() { format!("{user}.*") } else { "orders".into() };
        database.run(&format!("REVOKE ALL ON {on} FROM {user}; GRANT SELECT, UPDATE (status) ON orders TO {user}"));
        assert_eq!((found(&rook, "superuser").len(), found(&rook, "can-write").len()), (0, 1));
        database.run(&format!("REVOKE UPDATE (status) ON orders FROM {user}"));
        assert_has!(rook.ok(&["doctor"]), "Nothing was found");

        let role = if database.engine.is_mysql() {
            format!("CREATE ROLE r{user}; GRANT FILE ON *.* TO r{user}; GRANT r{user}")
        } else {
            "GRANT pg_read_server_files".into()
        };
        database.run(&format!("{role} TO {user}"));
        assert_eq!(found(&rook, "superuser").len(), 1);

        let other = database.engine.shop().unwrap();
        rook.ok(&["connection", "add", "other", &other.url(), "--env", "prod"]);
        assert_eq!((found(&rook, "same-as-prod").len(), found(&rook, "prod-per-user").len()), (0, 1));
        rook.ok(&["connection", "add", "live", &database.url().replace("127.0.0.1", "localhost"), "--env", "prod"]);
        assert_has!(
            found(&rook, "same-as-prod").concat(),
            "`shop` has dev's rules, but is the same database as prod connection `live`"
        );
        rook.ok(&["connection", "add", "beside", &database.engine.shop().unwrap().url()]);
        assert_eq!(found(&rook, "same-as-prod").concat().contains("can reach"), database.engine.is_mysql());
    }
}

#[test]
fn it_finds_weak_tls_open_files_direct_servers_and_copies() {
    let database = Database::sqlite();
    let mut rook = Rook::serving(&database);
    rook.write("project/empty", "");
    std::os::unix::fs::symlink(database.url().trim_start_matches("sqlite:"), rook.home().with_file_name("link"))
        .unwrap();
    // The address stands for this machine, but is not a loopback one.
    let far = |name: &str, more: &str| {
        format!("[connections.{name}]\nurl = 'postgres://app@0.0.0.0:1/{name}{more}'\nenv = 'dev'\n")
    };
    let (weak, sound) = (far("weak", "?sslmode=require"), far("sound", "?sslmode=verify-full"));
    rook.apply(&format!("{weak}password = 'postgres'\n{sound}password = '{PASSWORD}'\n[connections.live]\nurl = 'sqlite:link'\nenv = 'prod'"));
    assert_eq!(found(&rook, "unverified-tls").iter().map(|it| &it[..6]).collect::<Vec<_>>(), ["`weak`"]);
    assert_eq!((found(&rook, "unreachable").len(), found(&rook, "same-as-prod").len()), (2, 1));

    chmod(rook.home().with_file_name("passphrase"), 0o600);
    assert!(found(&rook, "permissions").is_empty());
    chmod(rook.home().join("clients/agent.grant"), 0o644);
    assert_has!(found(&rook, "permissions").concat(), "agent.grant");

    rook.ok(&["client", "install", "cursor", "--yes"]);
    rook.write(
        ".gemini/settings.json",
        json!({"mcpServers": {"web": {"url": "http://localhost:3000/mcp"}}}).to_string(),
    );
    assert!(found(&rook, "direct-access").is_empty());
    let server = json!({"pg": {"command": "npx", "args": ["--dsn=mysql://a:canary@db.invalid/a"]}});
    rook.write(".claude.json", json!({"projects": {"/a": {"mcpServers": server}}}).to_string());
    rook.write("project/.codex/config.toml", "[mcp_servers.db.env]\nPGHOST = '0.0.0.0'");
    let direct = found(&rook, "direct-access");
    assert!(
        direct.len() == 2 && direct[0].contains("a database") && direct[1].contains("`sound`, `weak`"),
        "{direct:?}"
    );

    rook.write("project/README", "It needs postgres.\n");
    assert!(found(&rook, "copied-secret").is_empty());
    rook.write("project/.env", "A=1\nDB_PASSWORD=postgres\n");
    rook.write("project/deep/k8s.yml", format!("data:\n  x: {}\n", data_encoding::BASE64.encode(PASSWORD.as_bytes())));
    rook.write("project/long.log", format!("{}{PASSWORD}\n{}", "1234567\n".repeat(32767), "\n".repeat(600_000)));
    let copies = found(&rook, "copied-secret").join("\n");
    for place in [".env, line 2, holds a copy of secret `weak`", "k8s.yml, line 2", "long.log, line 32768"] {
        assert_has!(copies, place);
    }
    assert_eq!(copies.lines().count(), 3);
    std::os::unix::fs::symlink(rook.home(), rook.home().with_file_name("project/link")).unwrap();
    assert_has!(rook.fails(1, &["doctor", "--scan", "project"]), "1 linked folder");
    rook.ok(&["client", "install", "claude-code", "--yes"]);
    rook.write(".claude.json", "{}");
    assert_has!(found(&rook, "direct-access")[0], ".bak");
    rook.stop();
    assert_has!(rook.fails(4, &["doctor"]), "agent.grant");
}
