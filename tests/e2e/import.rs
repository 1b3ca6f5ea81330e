//! Connections come in from an application's own settings. The formats' details are tested where they are read.

use crate::harness::*;
use serde_json::json;

#[test]
fn each_source_gives_a_working_connection_and_shows_no_password() {
    let database = need!(Database::postgres());
    let (rook, url, bare) = (Rook::new(), database.url(), database.url_without_password());
    let jdbc = bare.replace("postgres://app@", "jdbc:postgresql://");
    let mut seen = String::new();

    let mut from_shell = rook.operator(&["import", "--env", "--yes"]);
    from_shell.envs([("DB_MYDB", &*url), ("DB_POOL_SIZE", "5"), ("API_URL", "https://example.com")]);
    let ran = Ran::from(from_shell);
    assert_has!(ran.stderr, "`mydb` answers: PostgreSQL");
    seen += &(ran.stdout + &ran.stderr);

    rook.write("application-live.yml", format!("spring.datasource:\n  url: {jdbc}\n"));
    for (file, text, options) in [
        (".env", format!("\u{feff}# ours\r\nexport DB_SHOP='{url}' # main\r\n"), vec![]),
        ("app.properties", format!("shop.url={jdbc}\nshop.username : app\nshop.password = {PASSWORD}\n"), vec![]),
        (
            "application.yml",
            format!(
                "spring:\n  datasource:\n    url: jdbc:postgresql://127.0.0.1:1/a\n    username: ${{WHO:app}}\n    password: '{PASSWORD}'\n"
            ),
            vec!["--profile", "live"],
        ),
    ] {
        let (file, prefix) = (rook.write(file, text), format!("{}-", file.rsplit('.').next().unwrap()));
        let import = [&["import", &file, "--prefix", &prefix], &options[..]].concat();
        seen += &rook.fails(2, &import);
        let ran = rook.run(&[&import[..], &["--yes"]].concat());
        assert_has!(ran.stderr, "answers: PostgreSQL");
        seen += &(ran.stdout + &ran.stderr);
        assert_eq!(rook.json(&[&import[..], &["--yes"]].concat())["changes"], json!([]));
    }
    assert_eq!(rook.json(&["connection", "list"]).as_array().unwrap().len(), 4);

    for (text, code, why) in [
        ("DB_MYDB=postgres://app:canary@127.0.0.1:1/a", 1, "exists with another URL"),
        ("DB_FAR=postgres://app:canary@db.invalid/a", 2, "pass --env"),
        ("A=1\nDB_A='postgres://app:canary@127.0.0.1:1/a", 1, "line 2"),
        ("PASSWORD=canary", 1, "no database URL"),
    ] {
        let said = rook.fails(code, &["import", &rook.write(".env", text), "--yes"]);
        assert_has!(said, why);
        seen += &said;
    }
    assert!(!seen.contains("canary"), "{seen}");
    rook.never_shows("canary");
}
