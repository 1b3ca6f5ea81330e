//! Masking with every rule on: 20 vault secrets, two operator patterns, credentials, names and personal data.

use crate::median;
use gaterook_core::{Cell, Masked, Masker, Output, Table, sha256};
use std::hint::black_box;

pub fn run() {
    let hash = |i: usize| sha256(&i.to_be_bytes());
    let secrets: Vec<_> = (0..20).map(|i| format!("Zq{}!", &hash(usize::MAX - i)[..12 + i]).into()).collect();
    let patterns = [("employee", r"EMP-\d{6}"), ("ticket", r"\bINC[0-9]{7}\b|acct-[a-z-]*[0-9]|acct")];
    let patterns = patterns.map(|(name, pattern)| (name.parse().unwrap(), pattern.into())).into();
    let masker = Masker::new(&secrets, &patterns, [7; 16]).unwrap().with_personal_data(true);
    let rate = |what: &str, bytes: usize, work: &mut dyn FnMut()| {
        println!("  {what:<64}{:>9.0} MB/s", bytes as f64 / median(15, work).as_secs_f64() / 1e6);
    };

    let row = |i: usize, with_email: bool| {
        let (h, city) = (hash(i), ["Lisbon", "Köln", "San Francisco", "Oslo"][i % 4]);
        [
            (100_000 + i * 7).to_string(),
            format!("{}-{}-4{}-a{}-{}", &h[..8], &h[8..12], &h[12..15], &h[15..18], &h[18..30]),
            if with_email { format!("user{i}@example.org") } else { format!("warehouse-{}", i % 40) },
            ["pending", "paid", "shipped"][i % 3].into(),
            format!("{}.{:02}", i * 37 % 5000, i % 100),
            format!(
                "2026-{:02}-{:02} {:02}:{:02}:07.{:06}+00",
                1 + i % 12,
                1 + i % 28,
                i % 24,
                i % 60,
                i * 991 % 999_999
            ),
            city.into(),
            format!("Leave the parcel at the side door; {} boxes, none of them fragile.", i % 9),
        ]
    };
    for (what, with_email) in
        [("rows, to finished JSON", false), ("rows with an email in each, to finished JSON", true)]
    {
        let rows: Vec<_> = (0..20_000).map(|i| row(i, with_email)).collect();
        let table = |rows: &[[String; 8]]| {
            let mut table = Table::new(rows.len(), usize::MAX);
            "id ref owner status total at city note".split(' ').for_each(|name| table.add_column(name, "text"));
            for row in rows {
                assert!(table.start_row());
                row.iter().for_each(|cell| table.push(Cell::Text(cell)));
            }
            table
        };
        let mut runs: Vec<Vec<_>> = (0..15).map(|_| rows.chunks(200).map(table).collect()).collect();
        rate(what, rows.iter().flatten().map(String::len).sum(), &mut || {
            for table in runs.pop().unwrap() {
                black_box(Masked::result(&masker, Output::Rows(table), 1 << 20).unwrap());
            }
        });
    }

    let line = |i: usize| {
        let (h, at) =
            (hash(i), format!("2026-11-{:02}T{:02}:{:02}:{:02}.{:03}Z", 1 + i % 28, i % 24, i % 60, i % 59, i % 999));
        match i % 4 {
            0 => format!(
                "{at} INFO checkout: order {i} moved to paid in {} ms trace_id={} version=2.14.{}\n",
                i % 900,
                &h[..32],
                i % 9
            ),
            1 => {
                format!(
                    r#"10.2.{}.{} - - [{at}] "GET /v1/orders/{i}?expand=items HTTP/1.1" 200 {} "-" "Mozilla/5.0 (X11; Linux x86_64)""#,
                    i % 250,
                    i % 199,
                    i % 9000
                ) + "\n"
            }
            2 => {
                format!(
                    r#"{{"at":"{at}","level":"warn","msg":"upstream is slow, retrying","span":"{}","attempt":{}}}"#,
                    &h[..16],
                    i % 4
                ) + "\n"
            }
            _ if i % 100 == 3 => format!("{at} ERROR login failed for user{i}@example.org password={}\n", &h[..10]),
            _ => format!(
                "    at com.example.shop.OrderService.reserve(OrderService.java:{}) ~[shop-{}.jar]\n",
                i % 700,
                &h[..7]
            ),
        }
    };
    let logs: String = (0..40_000).map(line).collect();
    rate("logs", logs.len(), &mut || drop(black_box(masker.text(&logs))));

    // Time is linear if the slowest rate holds at sixteen times the size.
    let awkward = [
        "a@",
        "acct-",
        "value:",
        "token: |\n ",
        "Basic AAAA",
        "password: connection ",
        " -u a",
        "a@a.",
        "1",
        "1 ",
        "+1",
        "password=",
        "password:{",
        "token\":[\"",
        "://a:",
        "eyJ",
        ".eyJ",
        "-----BEGIN ",
        "-----BEGIN PRIVATE KEY-----",
        "Bearer ",
        "ghp_",
        "AKIA",
        "\\\"",
        "%40",
        "DE89",
        "<password>",
        "--password ",
    ];
    for bytes in [1 << 18, 1 << 22] {
        let time = |piece: &&str| {
            let text = piece.repeat(bytes / piece.len());
            median(3, || drop(black_box(masker.text(&text))))
        };
        let piece = awkward.into_iter().max_by_key(time).unwrap();
        let text = piece.repeat(bytes / piece.len());
        rate(&format!("the worst repetition ({piece:?}), {} KiB", bytes >> 10), bytes, &mut || {
            drop(black_box(masker.text(&text)))
        });
    }
}
