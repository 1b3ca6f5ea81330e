//! Generated URLs and settings files: a password comes out as it went in, and never in a message.

use crate::address::COMPONENT;
use crate::{Address, Invalid, import};
use percent_encoding::utf8_percent_encode;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use secrecy::ExposeSecret;

/// Rich in what URLs and settings files give a meaning to.
const AWKWARD: &str = r#"[a-c1-2é @:/?#%&=;,+'"\\{}$\[\]!.-]"#;
const SCHEMES: [&str; 9] = ["postgres", "mysql", "sqlserver", "oracle", "mongodb", "redis", "rediss", "ssh", "https"];

fn awkward(least: usize, most: usize) -> impl Strategy<Value = String> {
    prop::string::string_regex(&format!("{AWKWARD}{{{least},{most}}}")).unwrap()
}

fn imported(name: &str, text: &str) -> Result<import::Findings, Invalid> {
    import::from_file(name.as_ref(), &[], &Default::default(), |path| Ok((path == name).then(|| text.into())))
}

/// A file of each format, given the password as that format writes it.
fn files([dotenv, properties, yaml]: [String; 3]) -> [(&'static str, String); 3] {
    [
        (".env", format!("DATABASE_URL=postgres://app@h/shop\nDB_PASSWORD={dotenv}\n")),
        ("a.properties", format!("db.url=postgres://app@h/shop\ndb.password={properties}\n")),
        ("a.yml", format!("db:\n  url: postgres://app@h/shop\n  password: {yaml}\n")),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_encoded_part_of_a_url_comes_back_and_all_but_the_password_is_written_back(
        scheme in select(&SCHEMES[..]),
        host in select(&["h", "h:1", "[::1]:2", "10.0.0.1"][..]),
        (user, password, database) in (awkward(1, 6), awkward(1, 8), awkward(0, 6)),
    ) {
        let database = format!("d{database}d");
        let [u, p, d] = [&user, &password, &database].map(|part| utf8_percent_encode(part, COMPONENT));
        let mut address: Address = format!("{scheme}://{u}:{p}@{host}/{d}").parse()?;
        let written = address.to_string();
        let server = address.server_mut().unwrap();
        let taken = server.password.take().unwrap();
        prop_assert_eq!(taken.expose_secret(), password);
        prop_assert_eq!((&server.user, &server.database), (&Some(user), &Some(database)));
        prop_assert_eq!(written.parse::<Address>()?, address);
    }

    #[test]
    fn a_password_that_was_not_encoded_shows_in_no_error_and_no_url(
        scheme in select(&SCHEMES[..]),
        (before, after) in (awkward(0, 4), awkward(0, 4)),
        rest in select(&["h", "h:1/d", "h,i/d?sslmode=require", "/d?host=/run"][..]),
    ) {
        let parsed = format!("{scheme}://app:{before}canary{after}@{rest}").parse::<Address>();
        let shown = parsed.map_or_else(|error| error.0, |address| format!("{address} {address:?}"));
        prop_assert!(!shown.contains("canary"), "{shown}");
    }

    #[test]
    fn a_password_that_is_quoted_as_its_format_asks_is_imported_exactly(middle in awkward(0, 8)) {
        // Spring fills a placeholder however it is quoted.
        let password = format!("p{middle}w").replace("${", "{$");
        prop_assume!(!password.contains("${"));
        let escaped = |marks: &str| -> String {
            password.chars().flat_map(|c| marks.contains(c).then_some('\\').into_iter().chain([c])).collect()
        };
        let written = [format!("\"{}\"", escaped("\"\\$")), escaped("\\"), format!("'{}'", password.replace('\'', "''"))];
        for (name, text) in files(written) {
            let found = imported(name, &text)?.found;
            let passwords: Vec<_> = found.iter().flat_map(|it| &it.password).map(|it| it.expose_secret()).collect();
            prop_assert_eq!(passwords, [password.as_str()], "{}", text);
        }
    }

    #[test]
    fn a_password_that_is_written_anyhow_shows_in_no_error_or_note((before, after) in (awkward(0, 4), awkward(0, 4))) {
        let password = format!("{before}canary{after}");
        for (name, text) in files([(); 3].map(|()| password.clone())) {
            let shown = imported(name, &text).map_or_else(|error| error.0, |findings| {
                let found = findings.found.iter().map(|it| format!("{} {} {}", it.name, it.url, it.place));
                found.chain(findings.notes).collect()
            });
            prop_assert!(!shown.contains("canary"), "{text}: {shown}");
        }
    }
}
