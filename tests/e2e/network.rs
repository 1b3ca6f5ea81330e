//! TLS, poolers, restarts and unusual servers.

use crate::harness::proxy::Flow;
use crate::harness::server::{PGBOUNCER, POSTGRES, certificates};
use crate::harness::*;
use serde_json::json;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn each_tls_mode_checks_what_it_says_and_a_client_can_show_a_certificate() {
    let (directory, rook) = (need!(certificates()), Rook::new());
    let pki = directory.path().display();
    for engine in [Engine::Postgres, Engine::MySql, Engine::MariaDb] {
        let set_up = match engine {
            Engine::Postgres => format!(
                "install -m 600 {pki}/server.* {pki}/ca.crt data
                 echo \"ssl = on\nssl_ca_file = 'ca.crt'\" >>data/postgresql.conf
                 echo 'hostssl guarded all all cert\nhost guarded all all reject\nhost all all all scram-sha-256' >data/pg_hba.conf"
            ),
            _ => format!("options='--ssl-ca={pki}/ca.crt --ssl-cert={pki}/server.crt --ssl-key={pki}/server.key'"),
        };
        let Some(server) = engine.recipe().start(&set_up) else { continue };
        let database = engine.empty_on(&server, "shop");
        let (by_address, by_name) = (database.url(), database.url().replace("127.0.0.1", "localhost"));
        for (url, options, said) in [
            (&by_address, "sslmode=require".into(), "answers"),
            (&by_address, "sslmode=verify-full".into(), "not from a CA that is trusted"),
            (&by_address, format!("sslmode=verify-ca&sslrootcert={pki}/ca.crt"), "answers"),
            (&by_address, format!("sslrootcert={pki}/ca.crt"), "does not have this host"),
            (&by_name, format!("sslmode=verify-full&sslrootcert={pki}/ca.crt"), "answers"),
            (&by_name, format!("sslmode=require&sslrootcert={pki}/other.crt"), "not from a CA that is trusted"),
        ] {
            assert_has!(rook.test(&format!("{url}?{options}")), said);
        }
        if engine == Engine::MySql {
            // With no TLS and nothing cached, the password goes under the server's RSA key.
            database.run("FLUSH PRIVILEGES");
        }
        assert_has!(rook.test(&format!("{by_address}?sslmode=disable")), "answers");
        if engine == Engine::MySql {
            database.run("FLUSH PRIVILEGES");
        }

        let guarded = engine.empty_on(&server, "guarded").url();
        if engine.is_mysql() {
            database.run("ALTER USER app REQUIRE X509");
        }
        assert_has!(rook.test(&format!("{guarded}?sslmode=require")), "cannot log in");
        assert_has!(
            rook.test(&format!("{guarded}?sslmode=require&sslcert={pki}/client.crt&sslkey={pki}/client.key")),
            "answers"
        );
        let export = rook.ok(&["config", "export"]);
        assert!(export.contains("secret:shop_client-key") && !export.contains("PRIVATE KEY"));
        assert_eq!(rook.apply(&export)["changes"], json!([]));
    }
}

#[test]
fn an_old_or_self_signed_certificate_works_and_a_server_with_none_is_refused_where_tls_is_wanted() {
    let (directory, rook) = (need!(certificates()), Rook::new());
    let pki = directory.path().display();
    let set_up = format!(
        "install -m 600 {pki}/old.crt data/server.crt; install -m 600 {pki}/old.key data/server.key
         echo \"ssl = on\nssl_max_protocol_version = 'TLSv1.2'\" >>data/postgresql.conf"
    );
    let server = need!(POSTGRES.start(&set_up));
    let url = Engine::Postgres.empty_on(&server, "shop").url();
    for options in
        ["sslmode=prefer".into(), "sslmode=require".into(), format!("sslmode=verify-ca&sslrootcert={pki}/old.crt")]
    {
        assert_has!(rook.test(&format!("{url}?{options}")), "answers");
    }
    for database in [Engine::Postgres, Engine::MariaDb].into_iter().filter_map(Engine::empty) {
        assert_has!(rook.test(&format!("{}?sslmode=require", database.url())), "offers no TLS");
    }
}

#[test]
fn behind_pgbouncer_all_calls_succeed_and_none_leaves_state() {
    let database = need!(Database::postgres());
    let bouncer = need!(PGBOUNCER.start(&database.port().to_string()));
    let rook = Rook::serving_url(&database.url_through(bouncer.port), "dev", "", "mask = ['orders.status']");
    let mut agent = rook.agent();
    let tag = agent.query("SELECT status FROM orders WHERE id = 1001")["rows"][0][0].take();
    let sql = format!("SELECT id, ';' FROM orders WHERE status = '{}'", tag.as_str().unwrap());
    for i in 0..50 {
        let sql = if i % 2 == 0 { &sql } else { "SELECT id, ';' FROM orders WHERE id = 1001" };
        agent.send("tools/call", json!({"name": "sql_query", "arguments": {"sql": sql}}));
    }
    for answer in (0..50).map(|_| Agent::result(&agent.receive())) {
        assert_eq!(answer["rows"], json!([[1001, ";"]]), "{answer}");
    }

    rook.ok(&["connection", "edit", "shop", "--drop-rule", "orders.status"]);
    let leaves = "SELECT set_config('search_path', 'other', false), pg_advisory_lock(7)";
    rook.approve(agent.query(leaves)["handle"].as_str().unwrap());
    rook.approve(&agent.propose(leaves));
    rook.approve(&agent.propose("VACUUM orders"));
    let left = "SELECT current_setting('search_path'), current_setting('lock_timeout'), count(*) FROM pg_locks \
                WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
    assert_eq!(agent.query(left)["rows"], json!([["\"$user\", public", "0", 0]]));
}

#[test]
fn the_first_call_after_a_restart_or_a_silent_failover_succeeds() {
    static GENERATION: AtomicU32 = AtomicU32::new(0);
    for engine in [Engine::Postgres, Engine::MariaDb] {
        let Some(server) = engine.recipe().start("") else { continue };
        let (database, port) = (engine.empty_on(&server, "shop"), server.port);
        // A connection of an earlier generation dies at its next word.
        let failing_over = proxy::start(port, || {
            let born = GENERATION.load(SeqCst);
            move |_: &mut [u8]| if GENERATION.load(SeqCst) == born { Flow::Pass } else { Flow::Cut }
        });
        let rook = Rook::serving_url(&database.url_through(failing_over), "dev", "", "");
        rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
        let mut agent = rook.agent();
        for _ in 0..2 {
            assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
            GENERATION.fetch_add(1, SeqCst);
        }
        assert_eq!(agent.execute("CREATE TABLE t (n integer)")["status"], "completed");

        let direct = Rook::serving(&database);
        let mut agent = direct.agent();
        assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
        drop(server);
        let server = engine.recipe().try_start(port, "").unwrap();
        engine.empty_on(&server, "shop");
        assert_eq!(agent.query("SELECT 1")["rows"], json!([[1]]));
    }
}

#[test]
fn a_server_with_no_read_only_mode_is_rolled_back_and_reported() {
    let database = need!(Engine::MariaDb.shop());
    database.run(&format!("CREATE FUNCTION ship() RETURNS int BEGIN {SHIP}; RETURN 1; END"));
    let spoil = |piece: &mut [u8]| {
        proxy::find(piece, "READ ONLY").inspect(|at| piece[*at..][..9].copy_from_slice(b"READ NONE"));
        Flow::Pass
    };
    let rook = Rook::serving_url(&database.url_through(proxy::start(database.port(), move || spoil)), "dev", "", "");
    assert_has!(rook.json(&["connection", "test", "shop"])["warnings"], "no read-only mode");
    rook.ok(&["mode", "set", "debug", "shop.sql_query", "bypass"]);
    assert_eq!((rook.agent().query("SELECT ship()")["rows"].take(), database.edits()), (json!([[1]]), 0));
}

#[test]
fn a_servers_own_sql_mode_and_time_zone_are_left_alone() {
    let set_up = "options='--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT --default-time-zone=+05:30'";
    let server = need!(Engine::MariaDb.recipe().start(set_up));
    let database = Engine::MariaDb
        .empty_on(&server, "shop")
        .with("CREATE TABLE t (id integer, born text); INSERT INTO t VALUES (1, 'hidden')");
    let rook = Rook::serving_with(&database, "dev", "", "mask = ['t.born']");
    let mut agent = rook.agent();
    assert_eq!(
        agent.query(r#"SELECT "id" || 'a\b', from_unixtime(0) FROM "t""#)["rows"],
        json!([[r"1a\b", "1970-01-01 05:30:00"]])
    );
    assert_has!(agent.query(r"SELECT 'a\', born FROM t -- '")["message"], "NO_BACKSLASH_ESCAPES");
    for sql in [
        r#"SELECT "born" FROM t"#,
        r#"SELECT "t"."born" AS b FROM t"#,
        r#"SELECT t."born" FROM t"#,
        r#"SELECT "t".* FROM t"#,
    ] {
        agent.query(sql);
    }
    assert!(!agent.heard.contains("hidden"), "{}", agent.heard);
}

#[test]
fn sql_server_and_oracle_name_what_is_wrong_with_an_address() {
    let (rook, other) = (Rook::new(), need!(Engine::Postgres.empty()));
    for scheme in ["sqlserver", "oracle"] {
        // A port that nothing listens on, and one where something else does.
        for port in [server::free_port(), other.port()] {
            let said = rook.test(&format!("{scheme}://app:canary-77@127.0.0.1:{port}/shop?connect_timeout=2"));
            assert!(said.contains("cannot log in at 127.0.0.1") && !said.contains("canary"), "{said}");
        }
    }
    assert_has!(rook.fails(1, &["connection", "add", "x", "oracle://app@localhost"]), "name a service");
    assert_has!(rook.fails(1, &["connection", "add", "x", "oracle://app@localhost/a)(HOST=b"]), "only letters");
}
