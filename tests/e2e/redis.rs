//! Redis and Valkey: alone, as a cluster, and behind Sentinel.

use crate::harness::server::{REDIS, certificates, free_port};
use crate::harness::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub fn serving(redis: &Redis, policy: &str, rules: &str) -> Rook {
    Rook::serving_url(&redis.url(), "dev", policy, rules)
}

fn get(agent: &mut Agent, key: &str) -> Value {
    agent.call("redis_get", json!({"key": key}))
}

/// What each page has under this name.
fn pages(agent: &mut Agent, tool: &str, mut arguments: Value, name: &str) -> Vec<Value> {
    let mut pages = Vec::new();
    loop {
        let mut page = agent.call(tool, arguments.clone());
        assert!(page.get(name).is_some() && page["truncated"] == page.get("cursor").is_some(), "{page}");
        pages.push(page[name].take());
        arguments["cursor"] = page["cursor"].take();
        if arguments["cursor"].is_null() {
            return pages;
        }
    }
}

fn all(agent: &mut Agent, tool: &str, arguments: Value, name: &str) -> Vec<Value> {
    pages(agent, tool, arguments, name).into_iter().flat_map(|page| page.as_array().unwrap().clone()).collect()
}

#[test]
fn paging_gives_each_key_and_member_once() {
    for redis in Redis::each() {
        for size in [60, 700] {
            let names: Vec<_> = (0..size).map(|i| format!("{i:04}")).collect();
            let doubled: Vec<_> = names.iter().flat_map(|name| [name.as_str(); 2]).collect();
            for (command, members) in [
                ("SADD", names.join(" ")),
                ("RPUSH", names.join(" ")),
                ("HSET", doubled.join(" ")),
                ("ZADD", doubled.join(" ")),
            ] {
                redis.run(&format!("{command} {command}:{size} {members}"));
            }
            names.iter().for_each(|name| _ = redis.run(&format!("XADD XADD:{size} * n {name}")));
        }
        (0..150).for_each(|i| _ = redis.run(&format!("SET {}:{i} 1", ["user", "session"][i % 2])));
        let rook = serving(&redis, "max_result_bytes = 1024", "deny = ['session:*']");
        let mut agent = rook.agent();
        for limit in [7, 1000] {
            let once =
                |found: Vec<Value>| (found.len(), found.iter().map(Value::to_string).collect::<BTreeSet<_>>().len());
            assert_eq!(once(all(&mut agent, "redis_scan", json!({"limit": limit}), "keys")), (85, 85));
            for (command, size) in
                ["SADD", "RPUSH", "HSET", "ZADD", "XADD"].into_iter().flat_map(|it| [(it, 60), (it, 700)])
            {
                let members = all(
                    &mut agent,
                    "redis_get",
                    json!({"key": format!("{command}:{size}"), "limit": limit}),
                    "members",
                );
                assert_eq!(once(members), (size, size), "{command}");
            }
        }
        assert_eq!(all(&mut agent, "redis_scan", json!({"pattern": "*:60", "type": "zset"}), "keys"), ["ZADD:60"]);
        assert_eq!(get(&mut agent, "ZADD:60")["members"][1], json!(["0001", "1"]));
        assert_eq!(get(&mut agent, "XADD:60")["members"][0]["fields"], json!([{"n": "0059"}]));
        assert_eq!(
            agent.call("redis_get", json!({"key": "HSET:700", "field": "0600"}))["members"],
            json!([{"0600": "0600"}])
        );
        assert_eq!(get(&mut agent, "none"), json!({"type": "none"}));
        assert_has!(agent.call("redis_scan", json!({"cursor": "17"}))["message"], "`cursor`");
        assert!(
            redis
                .servers
                .iter()
                .all(|server| !Redis::tell::<String>(server, "INFO commandstats").contains("cmdstat_keys"))
        );
    }
}

#[test]
fn bytes_round_trip_and_a_huge_value_is_never_loaded() {
    let redis = need!(Redis::alone());
    let (rook, binary) = (serving(&redis, "", ""), b"\xff\xfe\0".as_slice());
    let mut agent = rook.agent();
    redis.send::<()>(vec![b"SET".as_slice(), binary, binary]);
    let key = agent.call("redis_scan", json!({}))["keys"][0].take();
    assert_eq!(get(&mut agent, key.as_str().unwrap())["value"], "\\xfffe00");
    for (sent, stored) in [
        (r#"{"n": 1}"#, br#"{"n": 1}"#.as_slice()),
        ("007", b"007"),
        ("\\xfffe00", binary),
        ("\\x5c783030", b"\\x00"),
        ("\\xyz", b"\\xyz"),
    ] {
        rook.approve(
            &agent
                .propose_with("redis_write", json!({"operation": "set", "key": key, "value": sent, "ttl_seconds": 99})),
        );
        assert_eq!(redis.send::<Vec<u8>>(vec![b"GET".as_slice(), binary]), stored);
        let read = get(&mut agent, key.as_str().unwrap());
        assert!(
            read["value"] == sent && read["ttl_seconds"].as_u64() > Some(0) && read["size"] == stored.len(),
            "{read}"
        );
    }

    let text = format!("{0}{PASSWORD}{0}", "é€".repeat(20_000));
    redis.send::<()>(vec!["SET", "text", &text]);
    let read: String =
        pages(&mut agent, "redis_get", json!({"key": "text"}), "value").iter().filter_map(Value::as_str).collect();
    assert_eq!(read, text.replace(PASSWORD, "‹secret›"));
    assert!(!agent.call("redis_get", json!({"key": "text", "cursor": "100005"})).to_string().contains("canary"));

    redis.run("SETRANGE huge 200000000 x");
    redis.send::<()>(vec!["RPUSH", "wide", &"w".repeat(40 << 20)]);
    assert_eq!(get(&mut agent, "huge")["size"], 200_000_001);
    let delete = agent.propose_with("redis_write", json!({"operation": "del", "key": "huge"}));
    assert_has!(rook.ok(&["approval", "show", &delete]), "CANNOT BE UNDONE");
    rook.approve(&delete);
    assert!(rook.peak_mib().unwrap_or(0) < 190);
    assert_has!(get(&mut agent, "wide")["message"], "too large");
    assert_eq!(get(&mut agent, "huge")["type"], "none");
}

#[test]
fn databases_keys_and_values_stay_in_scope_and_masked() {
    let redis = need!(Redis::alone());
    redis.run("CONFIG SET slowlog-log-slower-than 0");
    for command in [
        "HSET app:user:1 name Al ssn hidden-1 password hidden-2",
        "SET app:api_token hidden-3",
        "SET app:al@example.com 5",
        "SET hidden-4 1",
    ] {
        redis.run(command);
    }
    let rules = "allow = ['app:*']\nmask = ['app:user:*.ssn']";
    let rook = Rook::serving_url(&format!("{}/0?databases=2", redis.url()), "prod", "", rules);
    let mut agent = rook.agent();
    assert_eq!(agent.call("redis_scan", json!({"database": 2}))["keys"], json!([]));
    assert_eq!(agent.call("redis_scan", json!({"database": 1}))["rule"], "forbidden");
    for key in agent.call("redis_scan", json!({}))["keys"].as_array().unwrap() {
        assert_ne!(get(&mut agent, key.as_str().unwrap())["type"], "none");
    }
    assert!(agent.heard.contains("‹ssn:") && agent.heard.contains("app:‹email:") && agent.heard.contains("Al"));
    for (key, new_key) in [("app:user:1", "app:plain"), ("app:a", "other")] {
        assert_eq!(
            agent.call("redis_write", json!({"operation": "rename", "key": key, "new_key": new_key}))["rule"],
            "forbidden"
        );
    }
    assert_has!(agent.call("redis_info", json!({"section": "slowlog"})), r#""first_argument":"app:user:1""#);
    assert!(agent.call("redis_info", json!({}))["servers"][0]["used_memory"].is_string());
    assert!(agent.call("redis_info", json!({"key": "app:user:1"}))["bytes"].is_number());

    let change = agent.propose_with(
        "redis_write",
        json!({"operation": "hset", "key": "app:user:1", "fields": {"name": "Bo", "ssn": "hidden-5"}}),
    );
    assert_has!(rook.ok(&["approval", "show", &change]), "name Al → Bo, ssn ‹masked› → ‹masked›");
    let delete = agent.propose_with("redis_write", json!({"operation": "del", "key": "app:user:1"}));
    let seen = rook.ok(&["approval", "show", &delete]) + &rook.ok(&["audit", "export"]) + &agent.heard;
    assert!(!seen.contains("hidden-") && !seen.contains("al@example"), "{seen}");

    let start = redis.dump();
    assert_has!(
        rook.fails(
            1,
            &[
                "approval",
                "approve",
                &agent.propose_with("redis_write", json!({"operation": "sadd", "key": "app:user:1", "values": ["a"]})),
                "--yes",
                "--confirm",
                "shop"
            ]
        ),
        "type is hash"
    );
    assert_has!(
        agent.call("redis_write", json!({"operation": "flushall", "key": "app:a"}))["message"],
        "must be one of"
    );
    assert_has!(
        agent.call("redis_write", json!({"operation": "del", "key": "app:a", "value": "1"}))["message"],
        "takes no `value`"
    );
    assert_eq!(redis.dump(), start);

    rook.ok(&["mode", "set", "debug", "shop.redis_get", "approval"]);
    assert_eq!(
        (&get(&mut agent, "app:a")["status"], &agent.call("redis_scan", json!({}))["truncated"]),
        (&json!("pending"), &json!(false))
    );
}

#[test]
fn any_run_of_changes_is_undone_with_its_times_to_live() {
    for redis in Redis::each() {
        let (rook, mut random) = (serving(&redis, "", ""), fastrand::Rng::with_seed(9));
        let (mut agent, mut done) = (rook.agent(), Vec::new());
        redis.run(&format!("SADD {{set}} {}", (0..600).map(|i| format!("m{i}")).collect::<Vec<_>>().join(" ")));
        redis.run("XADD {stream} 1-1 a b");
        for round in 0..51 {
            let (word, hours) = (["a", "b", "\\xff"][random.usize(..3)], 3600 * random.u64(1..9));
            let any = ["{string}", "{hash}", "{list}", "{set}", "{zset}", "{stream}"][random.usize(..6)];
            let (operation, key, mut arguments) = match round % 17 {
                0 => (
                    "set",
                    "{string}",
                    json!({"value": round.to_string(), "ttl_seconds": random.bool().then_some(hours)}),
                ),
                1 => ("incrby", "{string}", json!({"value": "-5"})),
                2 => ("hset", "{hash}", json!({"fields": {word: word, "n": round}})),
                3 => ("lpush", "{list}", json!({"values": [word, word]})),
                4 => ("rpush", "{list}", json!({"values": ["b"]})),
                5 => ("sadd", "{set}", json!({"values": [word, "c"]})),
                6 => ("zadd", "{zset}", json!({"fields": {word: 0.1, "c": "-inf"}})),
                7 => ("xadd", "{stream}", json!({"fields": {word: word}})),
                8 => ("expire", any, json!({"ttl_seconds": hours})),
                9 => ("hdel", "{hash}", json!({"values": [word, "n"]})),
                10 => ("lrem", "{list}", json!({"value": word})),
                11 => ("srem", "{set}", json!({"values": [word, "m1"]})),
                12 => ("zrem", "{zset}", json!({"values": [word]})),
                13 => ("xdel", "{stream}", json!({"values": ["1-1"]})),
                14 => ("persist", any, json!({})),
                15 => ("rename", "{string}", json!({"new_key": format!("{{string}}{round}")})),
                _ => ("del", any, json!({})),
            };
            (arguments["operation"], arguments["key"]) = (operation.into(), key.into());
            let (before, handle) = (redis.dump(), agent.propose_with("redis_write", arguments));
            done.extend((rook.approve(&handle)["outcome"]["rows_changed"] == 1).then_some((handle, before)));
        }
        assert!(done.len() > 40);
        for (handle, before) in done.into_iter().rev() {
            rook.ok(&["undo", &handle, "--yes"]);
            assert_eq!(redis.dump(), before);
        }
    }
}

#[test]
fn it_follows_sentinel_through_a_failover() {
    let first = need!(Redis::start(&REDIS, "masteruser test\nmasterauth test\nrepl-diskless-sync-delay 0"));
    let second =
        need!(Redis::start(&REDIS, &format!("masteruser test\nmasterauth test\nreplicaof 127.0.0.1 {}", first.port)));
    Redis::tell::<()>(&first, "SET a 1");
    eventually("it was replicated", || Redis::tell::<bool>(&second, "EXISTS a"));
    let watch = format!(
        "--sentinel\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-user main test\nsentinel auth-pass main test",
        first.port
    );
    let sentinel = need!(REDIS.start(&watch));
    let url = format!("redis://app:{ENCODED_PASSWORD}@127.0.0.1:1,127.0.0.1:{}?sentinel=", sentinel.port);
    assert_has!(Rook::new().test(&format!("{url}other")), "knows no `other`");
    let rook = Rook::serving_url(&format!("{url}main"), "dev", "", "");
    let mut agent = rook.agent();
    assert_eq!(get(&mut agent, "a")["value"], "1");

    let mut link =
        ::redis::Client::open(format!("redis://127.0.0.1:{}", sentinel.port)).unwrap().get_connection().unwrap();
    eventually("it failed over", || ::redis::cmd("SENTINEL").arg("FAILOVER").arg("main").exec(&mut link).is_ok());
    let primary = ::redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg("main").take();
    eventually("the replica was promoted", || primary.query::<(String, u16)>(&mut link).unwrap().1 == second.port);
    drop(first);
    eventually("the new primary was found", || get(&mut agent, "a")["value"] == "1");
    rook.approve(&agent.propose_with("redis_write", json!({"operation": "set", "key": "a", "value": "2"})));
    assert_eq!(Redis::tell::<u8>(&second, "GET a"), 2);
}

#[test]
fn tls_and_a_login_s_rights_are_respected() {
    let (directory, port, rook) = (need!(certificates()), free_port(), Rook::new());
    let pki = directory.path().display();
    let tls = format!(
        "tls-port {port}\ntls-cert-file {pki}/server.crt\ntls-key-file {pki}/server.key\ntls-ca-cert-file {pki}/ca.crt"
    );
    let users = "user reader on >reader-canary ~app:* +@read +@connection\nuser writer on >writer-canary ~app:* +@all -@dangerous";
    let redis = Redis { servers: vec![need!(Redis::start(&REDIS, &format!("{tls}\n{users}")))] };
    let client = format!("sslcert={pki}/client.crt&sslkey={pki}/client.key");
    for (host, options, said) in [
        ("localhost", format!("sslrootcert={pki}/ca.crt&{client}"), "answers: Redis"),
        ("127.0.0.1", format!("sslrootcert={pki}/ca.crt&{client}"), "does not have this host"),
        ("localhost", client.clone(), "not from a CA that is trusted"),
    ] {
        assert_has!(rook.test(&format!("rediss://app:{ENCODED_PASSWORD}@{host}:{port}?{options}")), said);
    }
    let url = |login: &str| format!("redis://{login}127.0.0.1:{}", redis.servers[0].port);
    assert_has!(rook.test(&url("")), "NOAUTH");
    assert_has!(rook.test(&url("app:wrong@")), "cannot log in");

    redis.run("SET app:a 1");
    for (url, findings) in [(url("reader:reader-canary@"), 0), (url("writer:writer-canary@"), 1), (redis.url(), 2)] {
        let rook = Rook::serving_url(&url, "dev", "", "");
        assert_eq!(get(&mut rook.agent(), "app:a")["value"], "1");
        if findings == 1 {
            let handle = rook.agent().propose_with("redis_write", json!({"operation": "persist", "key": "app:a"}));
            assert_has!(rook.effect(&handle).no_undo.unwrap(), "RESTORE");
            rook.approve(&handle);
        }
        rook.ok(&["endpoint", "edit", "debug", "--read-only"]);
        let report = rook.run(&["doctor"]).stdout;
        assert_eq!(
            ["[superuser]", "[can-write]", "[unreachable]"].iter().filter(|it| report.contains(*it)).count(),
            findings,
            "{report}"
        );
    }
}

#[test]
fn a_long_member_is_read_in_parts_and_large_ones_a_page_each() {
    let (redis, text) = (need!(Redis::alone()), format!("{0}{PASSWORD}{0}", "é€".repeat(20_000)));
    for command in ["HSET hash a", "RPUSH list first", "ZADD zset 1", "XADD stream 5-0 a", "HSET hash password"] {
        redis.send::<()>(command.split(' ').chain([text.as_str()]).collect::<Vec<_>>());
    }
    redis.send::<()>([vec!["RPUSH", "fat"], vec![&"z".repeat(600_000); 70]].concat());
    redis.run("SET auth:token:abc hidden-1");
    let rook = serving(&redis, "", "");
    let mut agent = rook.agent();
    for (key, field) in [("hash", json!("a")), ("list", json!(1)), ("zset", json!("0")), ("stream", json!("5-0/a"))] {
        let parts = pages(&mut agent, "redis_get", json!({"key": key, "field": field}), "value");
        assert_eq!(parts.iter().filter_map(Value::as_str).collect::<String>(), text.replace(PASSWORD, "‹secret›"));
    }
    assert_eq!(agent.call("redis_get", json!({"key": "hash", "field": "password"}))["value"], "‹masked›");
    assert_eq!(get(&mut agent, "fat")["cursor"], "1");
    assert_eq!(get(&mut agent, "auth:token:abc")["value"], "‹secret›");
}
