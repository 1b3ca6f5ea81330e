//! Personal data, patterns, field rules and tags, as an agent meets them.

use crate::harness::*;
use serde_json::json;

const EMAIL: &str = "first@example.org";

fn with_people(database: Database) -> Database {
    database.with(&format!(
        r#"CREATE TABLE people (id integer, email text, born date, api_token text, token_count integer, profile text);
           INSERT INTO people VALUES
             (1, '{EMAIL}', '1987-03-14', 'hidden-one', 7, '{{"tax": {{"id": "hidden-two"}}, "password": "hidden-three"}}'),
             (2, 'second@example.org', '1992-11-02', NULL, 8, '{{"note": "ticket ACME-123456"}}');"#
    ))
}

#[test]
fn on_prod_nothing_personal_reaches_the_agent_the_audit_or_the_log() {
    for database in Database::each().map(with_people) {
        let rook = Rook::serving_with(&database, "prod", "", "mask = ['people.born', 'people.profile.tax.id']");
        rook.apply("[patterns]\nticket = 'ACME-[0-9]{6}'");
        let mut agent = rook.agent();
        let rows = agent.query("SELECT * FROM people ORDER BY id")["rows"].take();
        for (cell, marker) in [(1, "‹email:"), (2, "‹born:"), (3, "‹secret›"), (5, "‹id:")] {
            assert_has!(rows[0][cell], marker);
        }
        assert_eq!((&rows[0][4], &rows[1][3]), (&json!(7), &json!(null)));
        assert_has!(rows[1][5], "ticket ‹ticket:");
        assert_eq!(agent.query("SELECT api_token AS t FROM people WHERE id = 1")["rows"], json!([["‹secret›"]]));
        agent.query(&format!("SELECT \"{EMAIL}\", CAST(email AS integer) FROM people"));
        agent.query("SELECT CAST(email AS integer) FROM people");

        let everything = [agent.heard.clone(), rook.ok(&["audit", "export"]), rook.log()].concat();
        for hidden in [EMAIL, "1987-03", "hidden-", "ACME-123456"] {
            assert!(!everything.contains(hidden), "{hidden}");
        }
        let on_dev = Rook::serving(&database).agent().query("SELECT email, api_token FROM people WHERE id = 1");
        assert_eq!(on_dev["rows"], json!([[EMAIL, "‹secret›"]]));
    }
}

#[test]
fn a_tag_can_be_handed_back_only_to_be_compared_and_only_by_its_client() {
    for database in Database::each().map(with_people) {
        let rook = Rook::serving_with(&database, "prod", "", "mask = ['people.born']");
        rook.ok(&["client", "add", "other", "--endpoint", "debug"]);
        let mut agent = rook.agent();
        let row = agent.query("SELECT email, born FROM people WHERE id = 2")["rows"][0].take();
        let (email, born) = (row[0].as_str().unwrap(), row[1].as_str().unwrap());
        for filter in [format!("email = '{email}'"), format!("born IN ('{born}') AND '{email}' = email")] {
            let sql = format!("SELECT id FROM people WHERE {filter}");
            assert_eq!(agent.query(&sql)["rows"], json!([[2]]), "{sql}: {}", agent.heard);
            assert_has!(Agent::bridge(&rook, "other", "2025-11-25").query(&sql)["message"], "recently given");
        }
        for misuse in [
            format!("SELECT '{email}'"),
            format!("SELECT id FROM people WHERE email > '{email}'"),
            format!("SELECT id FROM people WHERE email = 'x{email}'"),
            format!("SELECT 1 WHERE '1992-11-02' = '{born}'"),
            "SELECT id FROM people WHERE api_token = '‹secret›'".into(),
        ] {
            assert_eq!(agent.query(&misuse)["rule"], "bad-request", "{misuse}");
        }
        assert_eq!(agent.execute(&format!("UPDATE people SET email = '{email}'"))["rule"], "bad-request");
    }
}

#[test]
fn what_would_reveal_a_masked_field_waits_and_what_would_copy_it_is_refused() {
    for database in Database::each().map(with_people) {
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['people.born']");
        rook.ok(&["endpoint", "add", "reading", "--connection", "shop", "--read-only"]);
        rook.ok(&["client", "add", "reader", "--endpoint", "reading"]);
        let mut agent = rook.agent();
        for probe in [
            "SELECT id FROM people WHERE born > '1990-01-01'",
            "SELECT id, born FROM people ORDER BY 2",
            "SELECT 1 AS p FROM people p WHERE CAST(p AS text) LIKE '%1987%'",
            "SELECT id FROM people WHERE api_token LIKE 'h%'",
        ] {
            assert_eq!(agent.query(probe)["status"], "pending", "{probe}");
            assert_eq!(Agent::bridge(&rook, "reader", "2025-11-25").query(probe)["status"], "pending", "{probe}");
        }
        assert_eq!(agent.query("SELECT count(born) FROM people WHERE born IS NOT NULL")["rows"], json!([[2]]));
        for copy in [
            "UPDATE people SET profile = born",
            "CREATE TABLE copy AS SELECT * FROM people",
            "ALTER TABLE people RENAME COLUMN born TO day",
        ] {
            assert_eq!(agent.execute(copy)["rule"], "forbidden", "{copy}");
        }
    }
}

#[test]
fn a_path_into_json_shows_what_is_clear_and_masks_the_rest() {
    for database in Database::each() {
        let at = |column: &str, path: &str| match database.engine {
            Engine::MySql | Engine::MariaDb => format!("json_value({column}, '$.{path}')"),
            Engine::Sqlite => format!("{column}->>'$.{path}'"),
            _ => format!("{column}->>'{}'", path.replace('.', "'->>'")).replacen("->>'tax'->>", "->'tax'->>", 1),
        };
        database.run(
            r#"CREATE TABLE accounts (id integer, profile json, extra json);
               INSERT INTO accounts VALUES (1, '{"plan": "pro", "tax": {"id": "hidden-1"}}', '{"api_key": "hidden-2"}');
               CREATE TABLE settings (name text, value text);
               INSERT INTO settings VALUES ('smtp_password', 'hidden-3'), ('theme', 'dark');"#,
        );
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['accounts.profile.tax.id']");
        let mut agent = rook.agent();
        let row = agent.query(&format!(
            "SELECT {} FROM accounts",
            [at("profile", "plan"), at("extra", "api_key"), at("profile", "tax.id"), at("profile", "tax")].join(", ")
        ))["rows"][0]
            .take();
        assert_eq!((&row[0], &row[1]), (&json!("pro"), &json!("‹secret›")));
        let by_tag =
            format!("SELECT id FROM accounts WHERE {} = '{}'", at("profile", "tax.id"), row[2].as_str().unwrap());
        assert_eq!(agent.query(&by_tag)["rows"], json!([[1]]));
        assert_eq!(
            agent.query("SELECT value FROM (SELECT name, value FROM settings) s WHERE name = 'theme'")["rows"],
            json!([["dark"]])
        );
        agent.query("SELECT * FROM settings");
        agent.query("SELECT 'a'.profile FROM accounts a");
        assert_has!(agent.call("sql_describe_table", json!({"table": "accounts"}))["columns"][1], "masked");
        assert!(!agent.heard.contains("hidden-"), "{}", agent.heard);
        let unruled =
            Rook::serving(&database).agent().query(&format!("SELECT {} AS k FROM accounts", at("extra", "api_key")));
        assert_eq!(unruled["rows"], json!([["‹secret›"]]));
    }
}

#[test]
fn the_audit_keeps_no_value_that_is_written_to_a_masked_field() {
    let database = with_people(Database::sqlite());
    let rook = Rook::serving_with(&database, "dev", "", "mask = ['people.born']");
    let mut agent = rook.agent();
    let handle = agent.propose("INSERT INTO people (id, api_token) VALUES (77, 'hidden-1')");
    agent.propose("UPDATE people SET born = date(born, 'hidden-2') WHERE born IN ('hidden-3') AND id = 78");
    let audit = rook.ok(&["audit", "export"]);
    assert!(!audit.contains("hidden-") && audit.contains("(77, ‹masked›)") && audit.contains("id = 78"), "{audit}");
    assert_has!(rook.ok(&["approval", "show", &handle]), "hidden-1");
}
