//! Masking against a seeded corpus. Whatever looks like a key is made here, so that none is committed.

use super::*;
use crate::{Cell, Concealment, Masked, Output, Table};
use data_encoding::{BASE64, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const DIGITS: &str = "0123456789";
const HEX: &str = "0123456789abcdef";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const MIXED: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn text(&mut self, alphabet: &str, length: usize) -> String {
        let alphabet: Vec<_> = alphabet.chars().collect();
        (0..length).map(|_| alphabet[self.below(alphabet.len())]).collect()
    }

    /// Each `#` becomes a digit, and each `x` a hex digit.
    fn fill(&mut self, shape: &str) -> String {
        shape
            .chars()
            .map(|c| match c {
                '#' => self.text(DIGITS, 1),
                'x' => self.text(HEX, 1),
                c => c.into(),
            })
            .collect()
    }

    /// Fills the shape until the check digits happen to be right.
    fn valid(&mut self, shape: &str, check: fn(&str) -> bool) -> String {
        std::iter::repeat_with(|| self.fill(shape)).find(|text| check(&text.replace([' ', '-'], ""))).unwrap()
    }
}

fn luhn(number: &str) -> bool {
    let doubled = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let digits = number.bytes().rev().map(|digit| usize::from(digit - b'0')).enumerate();
    digits.map(|(i, digit)| if i % 2 == 1 { doubled[digit] } else { digit }).sum::<usize>() % 10 == 0
}

fn mod_97(iban: &str) -> bool {
    let digits: String =
        iban[4..].chars().chain(iban[..4].chars()).map(|c| c.to_digit(36).unwrap().to_string()).collect();
    digits.bytes().fold(0, |rest, digit| (rest * 10 + u32::from(digit - b'0')) % 97) == 1
}

fn masker(secrets: &[String]) -> Masker {
    let secrets: Vec<_> = secrets.iter().map(|secret| secret.as_str().into()).collect();
    let patterns = [("employee".parse().unwrap(), r"EMP-\d{6}".into())].into();
    Masker::new(&secrets, &patterns, [7; 16]).unwrap().with_personal_data(true)
}

fn render(masker: &Masker, column: &str, concealment: Concealment, cell: Cell<'_>, max_bytes: u32) -> Value {
    let mut table = Table::new(9, max_bytes as usize);
    table.add_column(column, "text");
    table.conceal(Vec::new(), concealment);
    assert!(table.start_row());
    table.push(cell);
    let masked = Masked::result(masker, Output::Rows(table), max_bytes).unwrap();
    masked.as_str().parse::<Value>().unwrap()["rows"][0][0].take()
}

/// Wherever `planted` stands, no six characters of `core` in a row may show.
fn assert_hidden(masker: &Masker, planted: &str, core: &str) {
    let json = |text: &str| json!({"a": [{"note": text}]}).to_string();
    let mut shown: Vec<_> =
        [planted.into(), format!("at 10:02 ({planted}), é\n"), json(&format!("a\n{planted}")), json(&json(planted))]
            .iter()
            .map(|text| masker.text(text).into_owned())
            .collect();
    // The cut falls before, inside and after it.
    for lead in (250..400).step_by(7) {
        let cell = format!("{} {planted} {}", "~".repeat(lead), "~".repeat(600));
        shown.push(render(masker, "c", Concealment::None, Cell::Text(&cell), 1100).to_string());
    }
    let core: Vec<_> = core.chars().collect();
    for piece in core.windows(6).map(String::from_iter) {
        assert_eq!(shown.iter().find(|text| text.contains(&piece)), None, "{piece} of {planted} shows");
    }
}

#[test]
fn every_vault_secret_is_masked_in_every_encoding_and_position() {
    let mut dice = Dice(1);
    let alphabet = format!("{MIXED}@#/=%&+ é");
    let secrets: Vec<_> = (0..20).map(|i| dice.text(&alphabet, 9 + i)).collect();
    let masker = masker(&secrets);
    for secret in &secrets {
        let (bytes, url) = (secret.as_bytes(), utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string());
        let json = [secret.replace('é', "\\u00e9"), secret.replace('/', "\\/")];
        for form in [secret.clone(), url.replace("%20", "+"), url, HEXLOWER.encode(bytes), HEXUPPER.encode(bytes)] {
            assert_hidden(&masker, &format!("0{form}0"), &form);
        }
        for form in json {
            assert_eq!(masker.text(&format!("\"{form}\"")), "\"‹secret›\"");
        }
        for (lead, base) in (0..3).flat_map(|lead| [(lead, BASE64), (lead, BASE64URL_NOPAD)]) {
            let form = base.encode(format!("{}{secret}~~", "~".repeat(lead)).as_bytes());
            assert_hidden(&masker, &form, &form[lead * 4 / 3..(lead + bytes.len()) * 4 / 3]);
        }
        for (lead, line_break) in (28..60).zip(["\n", "\r\n", "\\n"].into_iter().cycle()) {
            let form = BASE64.encode(format!("{}{secret}{}", "~".repeat(lead), "~".repeat(60)).as_bytes());
            let shown = masker.text(&format!("{}{line_break}{}", &form[..76], &form[76..])).replace(line_break, "");
            assert!(!shown.contains(&form[lead * 4 / 3..][..6]) && shown.contains(SECRET), "{shown}");
        }
    }
    let awkward = "a\"b\\c'd\te1".to_owned();
    let inner = json!(awkward).to_string();
    assert_eq!(self::masker(&[awkward]).text(&format!("{inner} {}", json!(inner))), r#""‹secret›" "\"‹secret›\"""#);
}

#[test]
fn every_credential_is_masked() {
    let (mut dice, masker) = (Dice(2), masker(&[]));
    for _ in 0..8 {
        for (before, alphabet, length, after) in [
            ("AKIA", UPPER, 16, ""),
            ("ghp_", MIXED, 36, ""),
            ("github_pat_11", MIXED, 70, ""),
            ("glpat-", MIXED, 20, ""),
            ("xoxb-1234567890-", MIXED, 24, ""),
            ("sk_live_", MIXED, 24, ""),
            ("sk-proj-", MIXED, 48, ""),
            ("AIza", MIXED, 35, ""),
            ("grk_token_", MIXED, 43, ""),
            ("eyJ0eXAiOiJKV1QifQ.eyJzdWIiOjF9.", MIXED, 43, ""),
            ("-----BEGIN RSA PRIVATE KEY-----\n", MIXED, 64, "\n-----END RSA PRIVATE KEY-----"),
            ("-----BEGIN PRIVATE KEY-----\n", MIXED, 64, ""),
            ("Authorization: Basic ", MIXED, 20, "=="),
            ("Cookie: a=1; session=", MIXED, 20, "; b=2"),
            ("curl -H 'x: Bearer ", MIXED, 32, "'"),
            ("amqp://app:", "abcXYZ019/#!", 12, "@mq.internal/x"),
            ("redis://:", MIXED, 12, "@cache:6379"),
            ("host=db password=", "abcXYZ019!#%", 12, " dbname=x"),
            ("Server=a;Pwd=", MIXED, 12, ";Database=b"),
            ("/cb?access_token=", HEX, 32, "&state=1"),
            ("export AWS_SECRET_ACCESS_KEY=", MIXED, 40, ""),
            ("  clientSecret: ", MIXED, 20, "\n  other: 1"),
            (r#"{"password": "a\" "#, MIXED, 12, r#"\\", "n": 1}"#),
            (r#"{"credentials":{"a":"}","b":[""#, MIXED, 12, r#""]}}"#),
            (r#"(1,"{""api_key"": ""a "#, MIXED, 12, r#"""}")"#),
            ("{'token' => 'a ", MIXED, 12, "'}"),
            ("ALTER USER x WITH Password '", MIXED, 12, "'"),
            (r#"[{"name":"DB_PASSWORD","value":""#, MIXED, 12, r#""}]"#),
            ("- name: API_TOKEN\n  value: ", MIXED, 12, "\n"),
            (r#"{"password_confirmation":""#, MIXED, 12, r#""}"#),
            ("DB_PASSWORD2=", MIXED, 12, ""),
            ("API_KEY_PROD=", MIXED, 12, ""),
            ("<password>", MIXED, 12, "</password>"),
            ("mysql --password ", MIXED, 12, " -h db"),
            ("sh -c 'run --db-password  ", MIXED, 12, " -v'"),
            ("redis-server --requirepass ", MIXED, 12, ""),
            ("STRIPE_KEY=", MIXED, 12, " run"),
            ("curl -u admin:", MIXED, 12, " https://x"),
            ("x%3Fpassword%3D", MIXED, 12, "%26a"),
            ("https://7", HEX, 39, "@forge.internal/x"),
            ("?sv=2&sig=", MIXED, 40, "&se=1"),
            ("ALTER ROLE app PASSWORD 'it''s ", MIXED, 12, "'"),
        ] {
            let core = dice.text(alphabet, length);
            assert_hidden(&masker, &format!("{before}{core}{after}"), &core);
        }
    }
    assert_eq!(masker.text(r#"{"token":"a","n":1} pwd=b&c=d"#), r#"{"token":"‹secret›","n":1} pwd=‹secret›&c=d"#);
    for (text, shown) in [
        ("a:\n  password: two words\n  b: 1", "a:\n  password: ‹secret›\n  b: 1"),
        ("secret: |\n  one\n  two\nb: 1", "secret: ‹secret›\nb: 1"),
        ("password\t=\tx1", "password\t=\t‹secret›"),
        (r#"["Authorization","Basic YXBwOnB3"]"#, r#"["Authorization","Basic ‹secret›"]"#),
    ] {
        assert_eq!(masker.text(text), shown);
    }
    assert_eq!(render(&masker, "c", Concealment::None, Cell::Bytes(b"\xff password=x1"), 9999), "‹masked›");
    let mut document = json!({"a": [{"API-Key": {"b": 1}, "secret": null, "n": 2}]});
    Pass::new(&masker).value(&mut document);
    assert_eq!(document, json!({"a": [{"API-Key": "‹secret›", "secret": null, "n": 2}]}));
    let mount = json!({"secret": {"secretName": "db", "items": [{"key": "url", "path": "url"}]}});
    let mut all = json!([mount, {"secret": {"name": "db", "data": "x"}}, {"secret": {"items": ["x"]}}]);
    Pass::new(&masker).value(&mut all);
    assert_eq!(all, json!([mount, {"secret": "‹secret›"}, {"secret": "‹secret›"}]));
    assert_eq!(render(&masker, "userPassword", Concealment::None, Cell::Integer(1234), 9999), "‹secret›");
}

#[test]
fn all_personal_data_is_tagged_whole() {
    let (mut dice, masker) = (Dice(3), masker(&[]));
    for _ in 0..8 {
        let emails = ["xxxxxx@xxxx.com", "ann.o'neil+x#@mail.xxx-x.co.uk", "jörg.xxx@müller.de", "xxxxxx%40xxxx.org"];
        let phones = [
            "+1415#######",
            "+44 20 #### ####",
            "+49 (30) ###-####",
            "(415) ###-####",
            "415-###-####",
            "020 #### ####",
            "(020) #### ####",
            "0044 20 #### ####",
            "06.##.##.##.##",
        ];
        let cards = ["4###############", "51## #### #### ####", "37##-######-#####", "6011############"];
        let ibans = ["DE####################", "GB## NWBK #### #### #### ##", "NL##ABNA##########", "NO#############"];
        let mut planted = vec![("employee", dice.fill("EMP-######"))];
        planted.extend(emails.map(|shape| ("email", dice.fill(shape))));
        planted.extend(phones.map(|shape| ("phone", dice.fill(shape))));
        planted.extend(cards.map(|shape| ("card", dice.valid(shape, luhn))));
        planted.extend(ibans.map(|shape| ("iban", dice.valid(shape, mod_97))));
        for (label, value) in planted {
            let tag = masker.text(&value).into_owned();
            assert!(tag.starts_with(&format!("‹{label}:")) && markers(&tag).eq([&tag]), "{value} became {tag}");
            assert_eq!(masker.text(&format!("to='{value}', then {value}.")), format!("to='{tag}', then {tag}."));
            assert_eq!(masker.with_personal_data(false).text(&value) == value, label != "employee");
            assert_hidden(&masker, &value, &value);
        }
    }
    assert_eq!(masker.text("ann@example.com"), masker.text("ann%40example.com"));
    let in_column = render(&masker, "phone", Concealment::None, Cell::Text("4155550132"), 9999);
    assert_eq!(masker.text(r#"{"phone":"4155550132"}"#), json!({"phone": in_column}).to_string());
    assert_ne!(in_column, "4155550132");
}

#[test]
fn under_one_in_a_thousand_ordinary_values_is_touched() {
    let mut dice = Dice(4);
    let masker = masker(&["postgres".into(), "1234".into(), dice.text(MIXED, 16)]);
    let shapes = [
        "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx",
        "########-####-####-####-############",
        "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
        "xxxxxxx",
        "00-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-01",
        "202#-0#-1# 0#:##:##.######+02",
        "202#-0#-1#T0#:##:##+05:30",
        "0#-0#-202# 0#:##:##",
        "17###########",
        "17##############",
        "########.##",
        "+########.##",
        "-#,###.## 0.################",
        "v#.##.###-rc.#+202#0#0#",
        "1##.##.###.#:#### pkg@#.#.#",
        "1##################",
        "{\"order_id\":4###############,\"token_count\":###,\"password_changed_at\":\"202#-01-01\",\"password\":null}",
        "GET https://shop.internal:8443/disk-usage-by-node-and-day?page_token=xxxx 200 ### #### postgres 1234",
        "getty@tty#.service logo@2x.png git@github.com PWD=/home/app invalid token: missing order_no=4###############",
        "run --no-token x --token-file /run/x --port ## ORDER_KEY=#### PUBLIC_KEY=xxxxxxxxxxxx",
        "arn:aws:secretsmanager:eu-west-1:############:secret:prod/db",
    ];
    for shape in shapes {
        let touched: Vec<_> =
            (0..2000).map(|_| dice.fill(shape)).filter(|value| masker.text(value) != *value).collect();
        assert!(touched.len() < 2, "{touched:?}");
    }
    // Some random numbers are valid card numbers. Under a name that says what they are, none is touched.
    let ids: Vec<_> = (0..20_000).map(|i| dice.text(DIGITS, 10 + i % 10)).collect();
    assert!(ids.iter().all(|id| render(&masker, "userId", Concealment::None, Cell::Text(id), 9999) == **id));
    let touched = ids.iter().filter(|id| masker.text(id) != **id).count();
    assert!(touched * 1000 < ids.len() + shapes.len() * 2000 + 20_000, "{touched}");
    for column in ["token_count", "password_changed_at", "input_tokens", "has_password", "primary_key", "bypass"] {
        assert_eq!(render(&masker, column, Concealment::None, Cell::Integer(7), 9999), 7, "{column}");
    }
}

#[test]
fn a_field_rule_has_its_own_tags_and_reaches_into_json() {
    let masker = masker(&[]);
    let field =
        |rule: &str| render(&masker, "c", Concealment::Field(rule.parse().unwrap()), Cell::Text("a@b.co"), 9999);
    assert!(field("t.email") != field("u.email") && field("t.email") != *masker.text("a@b.co"));

    let rule: gaterook_config::Path = "t.meta.people.born".parse().unwrap();
    let within = Concealment::Within(vec![(rule.clone(), rule.parts()[2..].into())]);
    let shown = |json| render(&masker, "c", within.clone(), Cell::Text(json), 9999);
    let tag = render(&masker, "c", Concealment::Field(rule.clone()), Cell::Text("1987"), 9999);
    assert_eq!(
        shown(r#"{"people": [{"born": 1987, "B\u006frn": "1987", "n": 1.10}], "born": 1}"#),
        format!(r#"{{"people": [{{"born": {tag}, "B\u006frn": {tag}, "n": 1.10}}], "born": 1}}"#)
    );
    assert_eq!(shown(r#"{"people": {"born": 1987"#), "‹masked›");
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn text_outside_the_markers_is_kept_in_order(
        text in r#"(pwd|token|phone|cookie|://|Bearer |PASSWORD '|\.eyJ|%40|DE|a\.co|4111|[0-9a"'\\=:@+ ,{}\[\]()é‹\x00-]){0,24}"#,
    ) {
        let masked = masker(&[]).text(&text).into_owned();
        let kept = markers(&masked).fold(masked.clone(), |kept, marker| kept.replacen(marker, "", 1));
        let mut original = text.chars();
        prop_assert!(kept.chars().all(|c| original.any(|o| o == c)), "{masked}");
    }
}
