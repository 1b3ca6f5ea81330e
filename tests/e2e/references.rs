//! Passwords that are kept elsewhere.

use crate::harness::server::{MOTO, Server, VAULT};
use crate::harness::*;
use data_encoding::BASE64;
use serde_json::{Value, json};
use std::net::TcpStream;
use std::process::Command;

const ROOT: &str = "root-canary-token";

/// Points connection `shop` at a reference, and logs in.
fn login(rook: &Rook, reference: &str) -> Ran {
    rook.ok(&["connection", "edit", "shop", "--password", reference]);
    let ran = rook.run(&["connection", "test", "shop"]);
    assert!(!ran.stderr.contains("canary"), "{ran:?}");
    ran
}

#[track_caller]
fn expect(rook: &Rook, working: &[&str], failing: &[(&str, &str)]) {
    for (reference, why) in failing {
        assert_has!(login(rook, reference).stderr, why);
    }
    for reference in working {
        let ran = login(rook, reference);
        assert_eq!(ran.code, 0, "{reference}: {ran:?}");
    }
    assert_eq!(rook.agent().query("SELECT body FROM notes")["rows"], json!([["‹secret›"]]));
    rook.never_shows("canary");
}

fn shop() -> Option<(Database, Rook)> {
    let database = Database::postgres()?.with(&format!("CREATE TABLE notes AS SELECT '{PASSWORD}' AS body"));
    let rook = Rook::serving_url(&database.url_without_password(), "dev", "", "");
    Some((database, rook))
}

fn post(server: &Server, path: &str, headers: &[(&str, &str)], body: Value) -> Value {
    let (status, answer) =
        http(TcpStream::connect(("127.0.0.1", server.port)).unwrap(), path, headers, &body.to_string());
    assert!((200..300).contains(&status), "{path}: {status} {answer}");
    serde_json::from_str(&answer).unwrap_or_default()
}

fn tell(vault: &Server, path: &str, body: Value) -> Value {
    post(vault, &format!("/v1/{path}"), &[("X-Vault-Token", ROOT), ("Host", "localhost")], body)
}

#[test]
fn a_variable_or_a_file_holds_the_password() {
    let (database, mut rook) = need!(shop());
    let object = json!({"pw": PASSWORD}).to_string();
    rook.restart_with(&[("SHOP", PASSWORD), ("OBJECT", &object)]);
    let (plain, keyed) = (rook.write("plain", format!("{PASSWORD}\r\n")), rook.write("keyed", &object));
    let pipe = format!("{plain}.pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    expect(
        &rook,
        &["env:SHOP", "env:OBJECT#pw", &format!("file:{keyed}#pw"), &format!("file:{plain}")],
        &[
            ("env:UNSET", "no such variable"),
            ("env:OBJECT#other", "no key `other`"),
            ("file:/dev/zero", "larger than 1 MiB"),
            (&format!("file:{pipe}"), "it is empty"),
            (&format!("file:{plain}.gone"), "No such file"),
        ],
    );
    let moved = format!("{}?sslmode=disable", database.url_without_password());
    assert_has!(rook.fails(1, &["connection", "edit", "shop", "--url", &moved]), "give the reference again");
    assert_has!(rook.fails(1, &["connection", "rotate-password", "shop", "--generate", "--yes"]), "rotate it there");
}

#[test]
fn vault_holds_the_password_in_either_engine_for_a_token_or_an_approle() {
    let (vault, (_database, mut rook)) = (need!(VAULT.start("")), need!(shop()));
    let address = format!("http://127.0.0.1:{}", vault.port);
    tell(&vault, "sys/mounts/team/old", json!({"type": "kv"}));
    tell(&vault, "team/old/shop", json!({"password": PASSWORD}));
    tell(&vault, "secret/data/shop", json!({"data": {"password": "first-canary", "pw": PASSWORD}}));
    tell(&vault, "secret/data/shop", json!({"data": {"password": PASSWORD}}));
    assert_has!(login(&rook, "vault://secret/shop").stderr, "has no [vault]");

    rook.restart_with(&[("BAO_ADDR", &address), ("BAO_TOKEN", ROOT)]);
    let failing = [
        ("vault://secret/shop?version=1", "authentication failed"),
        ("vault://secret/none", "404"),
        ("vault://team/old/shop?version=1", "keeps no versions"),
        ("vault://sys/mounts", "not in a KV engine"),
    ];
    let working = [
        "vault://team/old/shop",
        "vault://secret/shop?version=1#pw",
        "vault://secret/data/shop",
        "vault://secret/shop",
    ];
    expect(&rook, &working, &failing);

    rook.restart_with(&[]);
    rook.apply(&format!("[vault]\naddress = '{address}'\ntoken = 'wrong-canary'"));
    assert_has!(rook.fails(1, &["connection", "test", "shop"]), "403");
    assert_eq!(rook.piped(ROOT, &["secret", "rotate", "vault-token"]).code, 0);
    rook.ok(&["connection", "test", "shop"]);
    let moved = rook.write("moved.toml", "[vault]\naddress = 'http://127.0.0.1:1'\ntoken = 'secret:vault-token'");
    assert_has!(rook.fails(1, &["config", "apply", &moved, "--yes"]), "another host");

    tell(&vault, "sys/policies/acl/shop", json!({"policy": r#"path "secret/data/shop" { capabilities = ["read"] }"#}));
    tell(&vault, "sys/auth/approle", json!({"type": "approle"}));
    tell(
        &vault,
        "auth/approle/role/rook",
        json!({"role_id": "rook", "token_policies": "shop", "secret_id_num_uses": 2}),
    );
    tell(&vault, "auth/approle/role/rook/custom-secret-id", json!({"secret_id": "role-canary"}));
    rook.apply(&format!("[vault]\naddress = '{address}'\nrole_id = 'rook'\nsecret_id = 'role-canary'"));
    expect(&rook, &[working[1], working[3], working[1]], &[]);
    tell(&vault, "sys/leases/revoke-prefix/auth/approle", json!({}));
    expect(&rook, &[working[3]], &[]);
    assert_eq!(rook.apply(&rook.ok(&["config", "export"]))["changes"], json!([]));
}

#[test]
fn a_password_rotated_in_vault_is_picked_up_with_no_restart() {
    let (vault, database) = (need!(VAULT.start("")), need!(Database::postgres()));
    let (user, url) = database.new_login("first-canary");
    let keep = |password| tell(&vault, "secret/data/shop", json!({"data": {"password": password}}));
    keep("first-canary");
    let login = format!(
        "password = 'vault://secret/shop'\n[vault]\naddress = 'http://127.0.0.1:{}'\ntoken = '{ROOT}'",
        vault.port
    );
    let rook = Rook::serving_url(&url, "dev", "", &login);
    let mut agent = rook.agent();
    assert_eq!(agent.query("SELECT 'first-canary'")["rows"], json!([["‹secret›"]]));

    keep("second-canary");
    database.run(&format!(
        "ALTER USER {user} PASSWORD 'second-canary';
         SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '{user}'"
    ));
    assert_eq!(agent.query("SELECT 'second-' || 'canary'")["rows"], json!([["‹secret›"]]));
    drop(vault);
    assert_eq!(rook.run(&["connection", "test", "shop"]).code, 0, "the value is cached");
}

#[test]
fn aws_holds_the_password() {
    let (moto, (_database, mut rook)) = (need!(MOTO.start("")), need!(shop()));
    let call = |action: &str, body| {
        let who = "AWS4-HMAC-SHA256 Credential=a/20270101/eu-west-1/secretsmanager/aws4_request, Signature=a";
        let target = format!("secretsmanager.{action}");
        post(
            &moto,
            "/",
            &[
                ("Authorization", who),
                ("X-Amz-Target", &target),
                ("Host", "localhost"),
                ("Content-Type", "application/x-amz-json-1.1"),
            ],
            body,
        )
    };
    let first = call("CreateSecret", json!({"Name": "prod/shop", "SecretString": PASSWORD}));
    call(
        "PutSecretValue",
        json!({"SecretId": "prod/shop", "SecretString": json!({"password": PASSWORD, "old": "a-canary"}).to_string()}),
    );
    call("CreateSecret", json!({"Name": "binary", "SecretBinary": BASE64.encode(PASSWORD.as_bytes())}));
    let url = format!("http://127.0.0.1:{}", moto.port);
    rook.restart_with(&[
        ("AWS_ENDPOINT_URL", &url),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "aws-canary"),
    ]);
    let [arn, version] = ["ARN", "VersionId"].map(|key| first[key].as_str().unwrap());
    expect(
        &rook,
        &[
            "aws-sm://prod/shop?region=eu-west-1",
            "aws-sm://binary?region=eu-west-1",
            "aws-sm://prod/shop?region=eu-west-1&version=AWSPREVIOUS",
            &format!("aws-sm://{arn}?version={version}"),
        ],
        &[
            ("aws-sm://prod/shop", "no region is set"),
            ("aws-sm://prod/shop?region=us-east-2", "find the specified secret"),
            (&format!("aws-sm://{arn}#old"), "authentication failed"),
            (&format!("aws-sm://{arn}?version={version}#password"), "not a JSON object"),
        ],
    );
}

/// Google's service cannot be run here. The stand-in answers as its REST reference says.
#[test]
fn a_stand_in_for_google_holds_the_password() {
    let (_database, mut rook) = need!(shop());
    let Web { url, .. } = Web::start(|seen| match seen.line.as_str() {
        "POST /token" => Answer::json(200, json!({"access_token": "google-canary", "expires_in": 3600})),
        "GET /v1/projects/acme/secrets/shop/versions/latest:access"
        | "GET /v1/projects/acme/locations/us-east1/secrets/shop/versions/2:access"
            if seen.header("authorization") == "Bearer google-canary" =>
        {
            Answer::json(200, json!({"payload": {"data": BASE64.encode(PASSWORD.as_bytes())}}))
        }
        _ => Answer::json(404, json!({"error": {"message": "Secret not found"}})),
    });
    let key = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    let account = json!({"private_key": String::from_utf8(key).unwrap(), "client_email": "rook@example.com", "token_uri": format!("{url}/token")});
    let account = rook.write("account.json", account.to_string());
    rook.restart_with(&[
        ("GOOGLE_APPLICATION_CREDENTIALS", &account),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER", &url),
    ]);
    let working = ["gcp-sm://acme/shop", "gcp-sm://acme/shop?region=us-east1&version=2"];
    expect(&rook, &working, &[("gcp-sm://acme/shop?version=3", "Secret not found")]);
}
