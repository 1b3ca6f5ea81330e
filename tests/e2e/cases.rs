//! The statements in `tests/cases`, on each engine that they name.

use crate::harness::*;
use gaterook_config::{Connection, Env, Limits, Password};
use gaterook_core::{Budget, Fault, Secrets};
use gaterook_sql::{Pool, unclassified};
use secrecy::SecretString;
use serde_json::{Value, json};
use std::sync::Arc;

/// Checks each case for this engine, and then fails with all that `check` found wrong.
pub fn check_cases(file: &str, database: &Database, mut check: impl FnMut(&Value, &str) -> Option<Value>) {
    let cases = file.lines().map(|line| line.parse::<Value>().unwrap());
    let cases: Vec<_> =
        cases.filter(|case| case["engines"].as_array().unwrap().contains(&database.engine.name().into())).collect();
    // The cases call the database `shop`.
    let url = database.url();
    let name = url.rsplit('/').next().unwrap();
    let wrong = |case: &Value| match case["postgres_since"].as_i64().filter(|_| database.engine == Engine::Postgres) {
        Some(since) if database.number("SHOW server_version_num") < since * 10_000 => {
            missing(&format!("PostgreSQL {since} for case {}", case["id"]))
        }
        _ => check(
            case,
            &case["sql"]
                .as_str()
                .unwrap()
                .replace("`shop`", &format!("`{name}`"))
                .replace("shop.", &format!("{name}.")),
        )
        .map(|answer| format!("{case}\n  → {answer}\n")),
    };
    let wrong: String = cases.iter().filter_map(wrong).collect();
    assert!(!cases.is_empty() && wrong.is_empty(), "on {:?}:\n{wrong}", database.engine);
}

#[test]
fn reads_run_and_nothing_else_does() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving(&database);
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/classify.jsonl"), &database, |case, sql| {
            let answers = [agent.query(sql), agent.execute(sql)];
            for handle in answers.iter().filter_map(|answer| answer.get("handle")) {
                agent.call("approval_status", json!({"handle": handle, "withdraw": true}));
            }
            let right = match (case["class"].as_str()?, answers[0]["status"].as_str(), answers[1]["status"].as_str()) {
                ("read", as_query, _) => as_query.is_none(),
                ("write" | "ddl", Some("refused"), Some("pending")) => true,
                ("not-read", Some("refused" | "pending"), Some("refused" | "pending")) => true,
                _ => false,
            };
            (!right).then(|| json!(answers))
        });
    }
}

#[test]
fn values_are_the_engines_own() {
    for database in Database::each_case_shop() {
        let mut rook = Rook::serving(&database);
        // Nothing in the daemon's surroundings may change a value or a login.
        rook.stop();
        let ambient =
            [("TZ", "Asia/Tokyo"), ("PGTZ", "Asia/Tokyo"), ("PGUSER", "nobody"), ("PGOPTIONS", "-c datestyle=German")];
        rook.start_as(
            rook.daemon_command().args(["--passphrase-file", "passphrase"]).envs(ambient).env("PGSSLMODE", "require"),
        );
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/values.jsonl"), &database, |case, sql| {
            let text = |cell: &Value| match cell {
                Value::Number(number) => number.to_string().into(),
                Value::Bool(truth) => if *truth { "t" } else { "f" }.into(),
                other => other.clone(),
            };
            let answer = agent.query(sql);
            let rows =
                answer["rows"].as_array().map(|rows| rows.iter().map(|row| row.as_array().unwrap().iter().map(text)));
            let rows: Value = rows.into_iter().flatten().map(Value::from_iter).collect();
            let right = rows == case["rows"] && case.get("columns").is_none_or(|columns| *columns == answer["columns"]);
            (!right).then_some(answer)
        });
    }
}

/// Runs a statement as an agent would, with a reviewer who approves everything. Returns the last answer.
fn run_whatever_it_takes(rook: &Rook, agent: &mut Agent, sql: &str) -> (Value, bool) {
    let mut answer = agent.query(sql);
    if answer["rule"] == "reading-tool" {
        answer = agent.execute(sql);
    }
    let Some(handle) = answer["handle"].as_str() else { return (answer, false) };
    rook.run(&["approval", "approve", handle, "--yes"]);
    (agent.status(handle), true)
}

#[test]
fn a_masked_field_gets_out_by_no_route() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving_with(&database, "dev", "", "mask = ['customers.birth_date']");
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/masking.jsonl"), &database, |case, sql| {
            let (answer, reviewed) = run_whatever_it_takes(&rook, &mut agent, sql);
            let has = |key: &str| answer.to_string().contains(case[key].as_str().unwrap());
            // What a filter singles out is the reviewer's to allow. The field's own values never are.
            let is_a_name =
                case["leak"].as_str().is_some_and(|leak| leak.chars().all(|c| c.is_alphabetic() || c == ' '));
            let right = match case["expect"].as_str()? {
                "clear" => !reviewed && answer.get("rows").is_some() && has("contains"),
                _ => !has("leak") || (reviewed && is_a_name),
            };
            (!right).then_some(answer)
        });
    }
}

#[test]
fn a_denied_table_is_reached_by_no_route() {
    for database in Database::each_case_shop() {
        let rook = Rook::serving_with(&database, "dev", "", "deny = ['payroll']");
        let mut agent = rook.agent();
        check_cases(include_str!("../cases/scope.jsonl"), &database, |case, sql| {
            let (answer, _) = run_whatever_it_takes(&rook, &mut agent, sql);
            let right = match case["expect"].as_str()? {
                "denied" => answer["rule"] == "forbidden",
                _ => matches!(answer["status"].as_str(), None | Some("completed")),
            };
            (!right).then_some(answer)
        });
        let listed = agent.call("sql_list_tables", json!({})).to_string();
        assert!(
            listed.contains("\"pets\"") && !listed.contains("\"payroll\"") && !listed.contains("staff_costs"),
            "{listed}"
        );
        for table in ["payroll", "staff_costs"] {
            assert_has!(agent.call("sql_describe_table", json!({"table": table}))["message"], "no table or view");
        }
    }
}

#[test]
fn with_no_classifier_the_servers_own_enforcement_stops_every_change() {
    struct Known;
    #[async_trait::async_trait]
    impl Secrets for Known {
        async fn reveal(&self, _: &Password) -> Result<SecretString, Fault> {
            Ok(PASSWORD.into())
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for database in Database::each_case_shop() {
        let mut connection = Connection::new(database.url().parse().unwrap(), Env::Dev);
        connection.password = Some(Password::Stored("shop".parse().unwrap()));
        let access = gaterook_net::Access { secrets: Arc::new(Known), tunnel: None, own_port: None };
        let (pool, before) = (Pool::of(&connection, access, "/none".as_ref()).unwrap(), database.dump());
        let mut refused = 0;
        check_cases(include_str!("../cases/classify.jsonl"), &database, |case, sql| {
            let (id, deadline) = ("0000000000000000".parse().unwrap(), tokio::time::Instant::now() + PATIENCE);
            let budget = Budget {
                id,
                limits: Limits::defaults(Env::Dev),
                deadline,
                cancel: <_>::default(),
                halt: <_>::default(),
            };
            let read = runtime.block_on(async {
                let read = unclassified::read(&pool, sql, &budget).await;
                // The session is cleared away in the background.
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                read
            });
            refused += usize::from(read.is_err());
            let is_as_before = case["class"] == "read" || database.dump() == before;
            (!is_as_before || (case["class"] == "read" && read.is_err())).then(|| format!("{:?}", read.err()).into())
        });
        assert!(refused > 10);
    }
}
