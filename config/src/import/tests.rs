use super::*;
use secrecy::ExposeSecret;

/// Each connection as `name url password`, or the error.
fn import(name: &str, text: &str, profiles: &[&str]) -> Result<String, String> {
    let variables =
        [("FROM_SHELL", "shell pw"), ("HOME", "/home/app")].map(|(key, value)| (key.into(), value.into())).into();
    let read = |path: &Path| match path.to_str() {
        Some("application-eu.yml") => Ok(Some("spring.datasource.password: of eu".into())),
        asked => Ok((asked == Some(name)).then(|| text.into())),
    };
    let profiles: Vec<_> = profiles.iter().map(|&name| name.into()).collect();
    from_file(name.as_ref(), &profiles, &variables, read).map(shown).map_err(|error| error.0)
}

fn shown(findings: Findings) -> String {
    let line = |Found { name, url, password, .. }: &Found| {
        format!("{name} {url} {}", password.as_ref().map_or("", |it| it.expose_secret()))
    };
    findings.found.iter().map(line).collect::<Vec<_>>().join("; ")
}

/// A file of each format, with the password as it is written there, on line 3.
fn file(format: &str, written: &str) -> Result<String, String> {
    let text = match format {
        ".env" => format!(
            "export DATABASE_URL=\"postgres://h/shop\" # main\nDB_USER = app\nDB_PASSWORD={written}\nSHARED=other\n"
        ),
        "a.properties" => {
            format!("db.url=jdbc\\:postgresql\\://h/\\\n   shop?user=app \ndb.password = {written}\nshared: other\n")
        }
        _ => format!(
            "spring:\n  datasource:\n    password: {written}\n    url: jdbc:postgresql://h/shop\n    username: app\nshared: other\n"
        ),
    };
    let clean = import(format, &text, &[]);
    for saved in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', "\r"),
        text.trim_end().into(),
        format!("{text}\n\n# it's over"),
    ] {
        assert_eq!(import(format, &saved, &[]), clean);
    }
    clean.map(|found| found.strip_prefix("shop postgres://app@h/shop ").unwrap().into())
}

#[test]
fn a_password_is_read_as_it_was_meant() {
    for (format, written, meant) in [
        (".env", "pa$word#1", "pa$word#1"),
        (".env", "#abc$", "#abc$"),
        (".env", "abc   # the password", "abc"),
        (".env", r"'pa$$ #${x}\n'", r"pa$$ #${x}\n"),
        (".env", r#""a\"b\\c\$HOME #d\q" # note"#, r#"a"b\c$HOME #d\q"#),
        (".env", "it's=é", "it's=é"),
        (".env", "${FROM_SHELL}", "shell pw"),
        (".env", "$FROM_SHELL", "shell pw"),
        (".env", "${NOT_SET:-x${DB_USER}}-$DB_USER", "xapp-app"),
        ("a.properties", "pa$$word #1 = !", "pa$$word #1 = !"),
        ("a.properties", r"\u00e9\ud83d\ude00\\\:\ ", r"é😀\: "),
        ("a.properties", "${not.set:${shared}}", "other"),
        ("a.yml", "pa$$word#1 # note", "pa$$word#1"),
        ("a.yml", "'0123 it''s'", "0123 it's"),
        ("a.yml", r#""a\"\u00e9""#, "a\"é"),
        ("a.yml", "123456", "123456"),
        ("a.yml", "${from.shell:default}", "shell pw"),
    ] {
        assert_eq!(file(format, written).as_deref(), Ok(meant), "{format} {written}");
    }
}

#[test]
fn a_password_in_doubt_names_its_line_and_cause_and_not_itself() {
    for (format, written, cause) in [
        (".env", "canary$$1", "different ways"),
        (".env", r"canary\1", "backslash"),
        (".env", r#""canary\n""#, "different ways"),
        (".env", "canary$HOME", "itself or a variable"),
        (".env", "${CANARY}", "not set"),
        (".env", "$CANARY_PASSWORD", "not set"),
        (".env", "“canary”", "looks like a quote"),
        (".env", "'canary'x", "follows its closing quote"),
        (".env", "\"canary", "never closed"),
        ("a.properties", "canary ", "ends in a space"),
        ("a.properties", "\"canary\"", "keeps quotes"),
        ("a.properties", r"can\ary", "backslash"),
        ("a.properties", "ENC(canary)", "encrypted"),
        ("a.properties", "${db.password}", "refer to each other"),
        ("a.properties", "canary\\", "joins the next line"),
        ("a.properties", "@db.canary@", "Maven"),
        ("a.properties", "${sm://canary}", "not set"),
        ("a.yml", "[canary]", "put it in quotes"),
        ("a.yml", "{canary}", "put it in quotes"),
        ("a.yml", "!can ary", "put it in quotes"),
        ("a.yml", "0123", "put it in quotes"),
        ("a.yml", "1e3", "put it in quotes"),
        ("a.yml", "#canary", "put it in quotes"),
        ("a.yml", "!canary", "put it in quotes"),
        ("a.yml", "&canary", "put it in quotes"),
        ("a.yml", "*canary", "not valid YAML"),
        ("a.yml", "@canary", "not valid YAML"),
        ("a.yml", "${CANARY}", "not set"),
    ] {
        let error = file(format, written).expect_err(written);
        assert!(
            error.starts_with("line 3: ") && error.contains(cause) && !error.to_lowercase().contains("canary"),
            "{written}: {error}"
        );
    }
}

#[test]
fn connections_are_named_and_put_together() {
    let variables = [
        ("DB_MYDB", "postgresql://u:p%40@h/d"),
        ("DB_MY_DB_URL", "mysql://u@h"),
        ("DATABASE_URL", "sqlite:/x/Notes.db"),
        ("DB_HOST", "h"),
        ("OTHER", "mysql://u@h"),
    ];
    let found = from_variables(&variables.map(|(key, value)| (key.into(), value.into())).into()).map(shown);
    assert_eq!(found.unwrap(), "notes sqlite:///x/Notes.db ; my_db mysql://u@h ; mydb postgres://u@h/d p@");

    let laravel = "DB_CONNECTION=mysql\nDB_HOST=h\nDB_PORT=3307\nDB_DATABASE=shop\nDB_USERNAME=u\nDB_PASSWORD=p\nREDIS_HOST=r\nKEY=\"a\nb\"";
    assert_eq!(import(".env", laravel, &[]).unwrap(), "shop mysql://u@h:3307/shop p");
    for (text, why) in [
        ("DB_A=mysql://u:p@h\nDB_A_PASSWORD=q", "different logins"),
        ("DB_A=mysql://u:p/q@h", "ambiguous"),
        ("DB_A mysql://u@h", "NAME=value"),
        ("DB_A=jdbc:mysql://h?user=u&password=a+b", "%2B"),
    ] {
        assert!(import(".env", text, &[]).unwrap_err().contains(why), "{text}");
    }
}

#[test]
fn profiles_anchors_and_pools_are_followed() {
    const YAML: &str = "
login: &login { username: app, password: base }
spring:
  profiles.active: ${PROFILE:dev}
  datasource:
    <<: *login
    hikari.jdbcUrl: jdbc:mysql://base/shop
---
spring: { config.activate.on-profile: 'dev, test', datasource.hikari.jdbc-url: 'jdbc:mysql://dev/shop' }
---
spring: { profiles: prod, datasource.password: of prod }";
    assert_eq!(import("application.yml", YAML, &[]).unwrap(), "shop mysql://app@dev/shop base");
    assert_eq!(import("application.yml", YAML, &["prod"]).unwrap(), "shop mysql://app@base/shop of prod");
    assert_eq!(import("application.yml", YAML, &["test", "eu"]).unwrap(), "shop mysql://app@dev/shop of eu");
    assert!(import("application.yml", YAML, &["prdo"]).unwrap_err().contains("no profile `prdo`"));

    let laughs: String = (1..40).map(|i| format!("a{i}: &a{i} [*a{0}, *a{0}]\n", i - 1)).collect();
    assert!(import("a.yml", &format!("a0: &a0 x\n{laughs}"), &[]).unwrap_err().contains("too many"));
    let doubled: String = (1..60).map(|i| format!("A{i}=${{A{0}}}${{A{0}}}\n", i - 1)).collect();
    assert!(import(".env", &format!("A0=x\n{doubled}DB_A=mysql://u:${{A59}}@h"), &[]).unwrap_err().contains("8 KiB"));
}

#[test]
fn common_layouts_give_every_database_and_nothing_else() {
    const SOURCE: &str =
        "spring.datasource.url=jdbc:mysql://h/shop\nspring.datasource.username=u\nspring.datasource.password=p\n";
    let login = |stem| format!("{stem}.url=jdbc:mysql://h/shop\n{stem}.username=u\n{stem}.password=p");
    for (name, text, found) in [
        ("a.properties", login("jdbc"), "shop mysql://u@h/shop p"),
        ("a.properties", login("db.jdbc"), "shop mysql://u@h/shop p"),
        ("a.properties", login("hibernate.connection"), "hibernate mysql://u@h/shop p"),
        ("a.properties", format!("{SOURCE}spring.flyway.url=jdbc:mysql://h/shop"), "shop mysql://u@h/shop p"),
        ("a.properties", format!("{SOURCE}spring.datasource.hikari.password=q"), "shop mysql://u@h/shop q"),
        ("application.properties", format!("{SOURCE}spring.profiles.include=eu"), "shop mysql://u@h/shop of eu"),
        ("application.properties", format!("{SOURCE}spring.profiles.group.default[0]=eu"), "shop mysql://u@h/shop of eu"),
        (".env", "PGHOST=h\nPGUSER=u\nPGPASSWORD=p\nPGDATABASE=shop\nPGSSLMODE=require".into(), "shop postgres://u@h/shop?sslmode=require p"),
        (".env", "DB_HOST=h\nDB_PORT=5432\nDB_USER=u\nREPORT_URL=mysql://r@h".into(), "report mysql://r@h ; postgres postgres://u@h:5432 "),
        (".env", "DATABASE_URL=postgres://u@h/a?serverVersion=16\nPOSTGRES_URL=postgres://u@h/a?ssl=true\nDB_T=sqlite:///:memory:".into(), "a postgres://u@h/a "),
    ] {
        assert_eq!(import(name, &text, &[]).as_deref(), Ok(found), "{text}");
    }
}
