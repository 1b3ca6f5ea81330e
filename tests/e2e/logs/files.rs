//! Log files as they really are: rotated, packed, linked, coloured, huge and broken.

use super::{find, messages, search, tag};
use crate::harness::*;
use flate2::write::GzEncoder;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::fs;
use std::io::Write;

pub fn serving(env: &str) -> (Rook, String) {
    let rook = Rook::new();
    let directory = rook.write("logs/.keep", "").replace("/.keep", "");
    rook.apply(&format!(
        "[policies.{env}]\ncalls_per_minute = 100000\ntimeout = '60s'\n[endpoints.debug]\nenv = '{env}'\nconnections = ['app']\n\
         [connections.app]\nurl = 'file://{directory}/*.log'\nenv = '{env}'\nlogs.time_zone = 'UTC'"
    ));
    rook.ok(&["client", "add", "agent", "--endpoint", "debug"]);
    (rook, directory)
}

/// As if it was last written this many minutes ago.
pub fn put(path: String, contents: impl AsRef<[u8]>, age: i64) {
    fs::write(&path, contents).unwrap();
    fs::File::open(path)
        .unwrap()
        .set_modified((Timestamp::now() - SignedDuration::from_mins(age)).try_into().unwrap())
        .unwrap();
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn one_customer_is_followed_from_a_log_line_to_their_row_and_never_named() {
    const EMAIL: &str = "dana.k@example.com";
    let database = need!(Database::postgres()).with(&format!(
        "CREATE TABLE buyers (id int, email text, plan text); INSERT INTO buyers VALUES (7, '{EMAIL}', 'gold'), (8, 'x@example.com', 'free')"
    ));
    let rook = Rook::serving_with(&database, "prod", "", "");
    let file = rook.write(
        "app.log",
        format!("2027-01-04T09:00:00Z INFO sign-in by {EMAIL}\n2027-01-04T09:00:05Z ERROR refund failed for {EMAIL}\n"),
    );
    rook.ok(&["connection", "add", "app", &format!("file://{file}"), "--env", "prod"]);
    rook.apply("[endpoints.debug]\nenv = 'prod'\nconnections = ['shop', 'app']");
    for mut agent in Agent::each(&rook) {
        let error = agent.call("logs_search", json!({"level": "error"}));
        let customer = tag(&messages(&error)[0], "email");
        let row = agent.query(&format!("SELECT id, email, plan FROM buyers WHERE email = '{customer}'"));
        assert_eq!(row["rows"], json!([[7, customer, "gold"]]));
        let history = find(&mut agent, &customer);
        assert!(history.len() == 2 && !format!("{error}{row}{history:?}").contains("dana"));
    }
    rook.never_shows(EMAIL);
}

#[test]
fn rotated_and_packed_files_follow_on_even_if_they_rotate_between_pages() {
    let (rook, logs) = serving("dev");
    let lines =
        |range: std::ops::Range<u32>| String::from_iter(range.map(|i| format!("2026-12-01 09:00:00 line {i}\n")));
    put(format!("{logs}/app.log.2.gz"), [gzip(&lines(0..900)), gzip(&lines(900..2000))].concat(), 30);
    put(format!("{logs}/app.log-20261201"), lines(2000..4000), 20);
    put(format!("{logs}/app.log"), lines(4000..6000), 10);
    put(format!("{logs}/app.log.3.gz"), &gzip(&lines(0..900))[..12], 40);
    put(format!("{logs}/app.log.4.xz"), "x", 50);
    put(format!("{logs}/app.log.bak"), "2026-12-01 09:00:00 line out of scope\n", 50);
    let agent = &mut rook.agent();
    let first = agent.call("logs_search", json!({"source": "app.log"}));
    fs::rename(format!("{logs}/app.log"), format!("{logs}/app.log.1")).unwrap();
    put(format!("{logs}/app.log"), "2026-12-01 09:00:01 new\n", 0);
    let all = [messages(&first), search(agent, json!({"cursor": first["cursor"], "limit": 1000}))].concat();
    assert!(all.iter().rev().eq(lines(0..6000).lines()), "{} entries", all.len());
    let none = agent.call("logs_search", json!({"query": "scope"}));
    assert!(messages(&none).is_empty());
    assert_has!(none["skipped"], "app.log.3.gz: it could not be unpacked");
    assert_has!(none["skipped"], "app.log.4.xz: only gzip");
}

#[test]
fn links_and_pipes_lead_nowhere_here_or_through_ssh() {
    let sshd = need!(Sshd::new());
    let logs = sshd.path("logs");
    let script = "mkdir -p real/sub.log && ln -s real logs && echo inside >logs/a.log && echo outside >secret.log && cd logs
                  ln -s a.log same.log && ln -s ../secret.log out.log && ln -s .. up && ln -s gone dead.log && mkfifo pipe.log";
    assert!(
        std::process::Command::new("sh").args(["-ec", script]).current_dir(sshd.path("")).status().unwrap().success()
    );
    let web = format!("via = 'web'\n[connections.web]\nurl = '{}'\nenv = 'dev'\n{}", sshd.url(), sshd.login());
    for via in ["", &web] {
        let rook = Rook::serving_url(
            &format!("file://{logs}/*.log"),
            "dev",
            "",
            &format!("scope = ['{logs}/*/*.log']\n{via}"),
        );
        let agent = &mut rook.agent();
        let page = agent.call("logs_search", json!({}));
        assert_eq!(messages(&page), ["inside"]);
        for why in [
            "out.log: it is a link that leads out",
            "up/secret.log: it is a link",
            "pipe.log: it is not a plain",
            "sub.log: it is a dir",
        ] {
            assert_has!(page["skipped"], why);
        }
        for source in ["../secret.log", &sshd.path("secret.log"), "out.log"] {
            assert_has!(agent.call("logs_search", json!({"source": source})), "no such file to search");
        }
    }
}

#[test]
fn odd_bytes_and_huge_lines_break_nothing_and_show_no_secret() {
    let (rook, logs) = serving("prod");
    let (filler, key) = ("x ".repeat(40_000), "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj");
    let text = [
        &b"\xef\xbb\xbf2026-12-01 09:00:00 first\r\n"[..],
        b"\0\0\x002026-12-01 09:00:01 caf\xe9 closed\r\n",
        b"\x1b[2m2026-12-01 09:00:02\x1b[0m \x1b[31mERROR\x1b[0m \x1b[3mpassword\x1b[0m=\x1b[1mhunter2xyz\x1b[0m coloured\n",
        format!("2026-12-01 09:00:03 {filler} token=\"{}\" needle a@example.com {filler}\n", "canary ".repeat(900)).as_bytes(),
        format!("2026-12-01 09:00:04 huge {}\n", "y".repeat(3 << 20)).as_bytes(),
        format!("2026-12-01 09:00:05 {key}\n2026-12-01 09:00:06 trace\n{}\tbottom\n", "\tat frame\n".repeat(200_000)).as_bytes(),
        b"2026-12-01 09:00:07 last",
    ].concat();
    put(format!("{logs}/odd.log"), text, 10);
    put(format!("{logs}/wide.log"), b"\xff\xfea\0", 10);
    let agent = &mut rook.agent();
    for (query, shown) in [
        ("first", "2026-12-01 09:00:00 first"),
        ("closed", "2026-12-01 09:00:01 caf? closed"),
        ("coloured", "2026-12-01 09:00:02 ERROR password=‹secret› coloured"),
        ("last", "2026-12-01 09:00:07 last"),
    ] {
        assert_eq!(find(agent, query), [shown]);
    }
    for (query, part) in
        [("needle", "needle ‹email:"), ("huge", "yyy…"), ("bottom", "frame\n\tbottom"), (":05", "‹masked›")]
    {
        let [found] = &find(agent, query)[..] else { panic!("{query}") };
        assert!(found.contains(part) && found.len() < 13_000 && !found.contains("canary"), "{found}");
    }
    assert!(["hunter2", "canary", "MIIE"].iter().all(|guess| find(agent, guess).is_empty()));
    let page = agent.call("logs_search", json!({"level": "error", "context": 10}));
    assert!(
        page["entries"][0]["before"].as_array().unwrap().len() == 2 && !page.to_string().contains("canary"),
        "{page}"
    );
    assert_has!(page["skipped"], "over 1 MiB");
    assert_has!(page["skipped"], "wide.log: it is UTF-16");

    put(format!("{logs}/odd.log"), "2026-12-01 09:00:08 whole\n2026-12-01 09:00:09 half of dana@exa", -1);
    let page = agent.call("logs_search", json!({}));
    assert_eq!(messages(&page), ["2026-12-01 09:00:08 whole"]);
    assert_has!(page["skipped"], "still being written");
}

#[test]
fn with_no_timestamps_a_stack_trace_is_still_one_entry() {
    let (rook, logs) = serving("dev");
    let trace = "job failed\nTraceback (most recent call last):\n  File \"job.py\", line 7\nKeyError: 'cart'";
    put(format!("{logs}/job.log"), format!("started\n{trace}\nstopped\n"), 10);
    assert_eq!(search(&mut rook.agent(), json!({})), ["stopped", trace, "started"]);
    assert!(search(&mut rook.agent(), json!({"from": "5m"})).is_empty());
}

#[test]
fn any_range_of_a_long_file_is_exactly_its_entries() {
    let ((rook, logs), mut random) = (serving("dev"), fastrand::Rng::with_seed(7));
    let start: Timestamp = "2026-12-01T00:00:00Z".parse().unwrap();
    // A little out of order, as in an access log.
    let entry = |i: i64| {
        let time = start + SignedDuration::from_secs(i * 10 - random.i64(0..300));
        (
            time,
            format!(
                "{time} n{} {}{}",
                i % 50,
                "-".repeat(random.usize(1..200)),
                "\n\tat frame".repeat(random.usize(0..3))
            ),
        )
    };
    let entries = Vec::from_iter((0..30_000).map(entry));
    put(format!("{logs}/long.log"), String::from_iter(entries.iter().map(|(_, text)| format!("{text}\n"))), 0);
    let agent = &mut rook.agent();
    for _ in 0..8 {
        let from = start + SignedDuration::from_secs(random.i64(-1000..300_000));
        let (to, word) = (from + SignedDuration::from_secs(random.i64(1..40_000)), format!(" n{} ", random.u8(0..50)));
        let expected = entries.iter().rev().filter(|(time, text)| (from..=to).contains(time) && text.contains(&word));
        let found = search(agent, json!({"query": word, "from": from, "to": to}));
        assert!(found.iter().eq(expected.map(|(_, text)| text)), "{from} to {to}: {}", found.len());
    }
}

#[test]
fn a_broken_gzip_gives_its_whole_lines_and_dated_copies_are_taken() {
    let (rook, logs) = serving("dev");
    let text = String::from_iter((0..900).map(|i| format!("2026-12-01 09:00:00 line {i} end\n")));
    put(format!("{logs}/cut.log.1.gz"), &gzip(&text)[..gzip(&text).len() / 2], 10);
    let agent = &mut rook.agent();
    let found = search(agent, json!({}));
    assert!(found.len() > 300 && found.iter().rev().eq(text.lines().take(found.len())), "{found:?}");
    assert_has!(agent.call("logs_search", json!({}))["skipped"], "could not be unpacked to its end");

    let names = ["app.log", "app.1.log", "app-2027-01-03.log", "app.2027-01-03.0.log", "app-1.log", "apple.log"];
    names.iter().zip(1..).for_each(|(name, age)| put(format!("{logs}/{name}"), name, age));
    assert_eq!(search(agent, json!({"source": "app.log"})), names[..4]);
    let one = Rook::serving_url(&format!("file://{logs}/app.log"), "dev", "", "");
    assert_eq!(search(&mut one.agent(), json!({})), names[..4]);
    assert_has!(agent.call("logs_search", json!({"source": "ap.log", "wait_seconds": 1})), "no such file");
}

#[test]
fn a_file_that_is_copied_and_emptied_passes_nothing_off_as_its_old_self() {
    let (rook, logs) = serving("dev");
    let (live, agent) = (format!("{logs}/app.log"), &mut rook.agent());
    let lines = |word: &str| String::from_iter((0..2000).map(|i| format!("2026-12-01 09:00:00 {word} {i}\n")));
    put(live.clone(), lines("old"), 10);
    let mut page = agent.call("logs_search", json!({}));
    put(live.clone(), lines("new").repeat(2), 0);
    while page.get("cursor").is_some() {
        page = agent.call("logs_search", json!({"cursor": page["cursor"]}));
        assert!(messages(&page).iter().all(|message| message.contains("old")), "{page}");
    }
    assert_has!(page["skipped"], "rotated meanwhile");

    // The line is never in the live file when a search looks. Each round is a rotation of its own.
    let is_answered = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut round = 0;
            eventually("the wait ended", || {
                std::thread::sleep(std::time::Duration::from_millis(300));
                round += 1;
                fs::write(format!("{live}.{round}"), fs::read_to_string(&live).unwrap() + "last words\n").unwrap();
                fs::write(&live, lines(&format!("round {round}"))).unwrap();
                is_answered.load(std::sync::atomic::Ordering::Relaxed)
            })
        });
        let page = agent.call("logs_search", json!({"query": "last words", "wait_seconds": 20}));
        is_answered.store(true, std::sync::atomic::Ordering::Relaxed);
        assert!(messages(&page).first().is_some_and(|message| message.ends_with("last words")), "{page}");
    });
}
