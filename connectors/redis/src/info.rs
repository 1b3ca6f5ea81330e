//! What the servers say of themselves.

use crate::link::{Error, Link, may, next, on_key, parse};
use crate::tools::Redis;
use crate::topology::{Place, on_link};
use gaterook_api::{Checkup, Reach};
use gaterook_config::words;
use gaterook_core::{Budget, Fault, Output, text_or_hex};
use redis::{Value, cmd};
use serde_json::{Map, json};

words! {
    Section {
        Default = "default", Server = "server", Clients = "clients", Memory = "memory", Persistence = "persistence",
        Stats = "stats", Replication = "replication", Cpu = "cpu", CommandStats = "commandstats",
        ErrorStats = "errorstats", Keyspace = "keyspace", SlowLog = "slowlog",
    }
}

impl Redis {
    pub async fn info(&self, section: Section, database: i64, budget: &Budget) -> Result<Output, Fault> {
        let mut page = budget.page(if section == Section::SlowLog { "commands" } else { "servers" }, None);
        let mut entries = Vec::new();
        for node in self.topology.primaries(database).await? {
            let found = on_link!(self.topology, Place::at(node.clone(), database), |link| match section {
                Section::SlowLog => self.slow_log(link).await,
                _ => Ok(vec![facts(link, section).await?]),
            });
            let place = node.map(|node| ("node".to_owned(), json!(node)));
            entries
                .extend(found.into_iter().map(|entry| place.clone().into_iter().chain(entry).collect::<Map<_, _>>()));
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.get("at").map(ToString::to_string)));
        _ = entries.into_iter().all(|entry| page.push(0, json!(entry).into()));
        Ok(Output::Page(page))
    }

    pub async fn memory_of(&self, key: &[u8], database: i64) -> Result<Output, Fault> {
        let place = self.topology.place_of(key, database);
        let bytes: Option<u64> = on_link!(self.topology, place, |link| link.ask(&on_key("MEMORY USAGE", key)).await);
        Ok(Output::Document(Map::from_iter([("bytes".into(), json!(bytes))])))
    }

    /// A command's later arguments are its data, and are only counted.
    async fn slow_log(&self, link: &mut Link) -> Result<Vec<Map<String, serde_json::Value>>, Error> {
        const TAKE_NO_KEY: [&str; 7] = ["AUTH", "HELLO", "ECHO", "PING", "EVAL", "EVAL_RO", "PUBLISH"];
        let record = |record| {
            let mut parts = parse::<Vec<Value>>(record)?.into_iter().skip(1);
            let (at, micros, words): (i64, u64, Vec<Vec<u8>>) =
                (next(&mut parts)?, next(&mut parts)?, next(&mut parts)?);
            let name = words.first().map(|name| text_or_hex(name).to_uppercase()).unwrap_or_default();
            // The server cuts a long argument, which a rule might then not match.
            let is_shown = |first: &&Vec<u8>| {
                !TAKE_NO_KEY.contains(&name.as_str()) && first.len() < 128 && self.rules.admit(first)
            };
            let members = [
                ("at", json!(jiff::Timestamp::from_second(at).unwrap_or_default())),
                ("micros", json!(micros)),
                ("first_argument", json!(words.get(1).filter(is_shown).map(|first| text_or_hex(first)))),
                ("arguments", json!(words.len().saturating_sub(1))),
                ("client", json!(next::<Option<String>>(&mut parts)?)),
            ];
            Ok([("command", json!(name))]
                .into_iter()
                .chain(members)
                .map(|(name, value)| (name.into(), value))
                .collect())
        };
        link.ask::<Vec<Value>>(cmd("SLOWLOG").arg("GET").arg(128)).await?.into_iter().map(record).collect()
    }

    pub async fn checkup(&self) -> Result<Checkup, Fault> {
        let mut link = self.topology.open(&None, self.rules.databases[0]).await?;
        if link.fact("mode") == "sentinel" {
            return Err(Fault::Invalid("that is a sentinel; add ?sentinel=NAME, with the name of its primary".into()));
        }
        link.ask::<Value>(&cmd("PING"))
            .await
            .or_else(|error| if matches!(error, Error::Fault(_)) { Ok(Value::Nil) } else { Err(error) })?;
        let product = if link.fact("server") == "valkey" { "Valkey" } else { "Redis" };
        Ok(Checkup {
            server: format!("{product} {} ({})", link.fact("version"), link.fact("mode")),
            warnings: Vec::new(),
        })
    }

    pub async fn rights(&self) -> Result<Option<Reach>, Fault> {
        let mut link = self.topology.open(&None, self.rules.databases[0]).await?;
        // With no transaction to try a command in, the server cannot be asked.
        if may(&mut link, cmd("PING")).await.is_err() {
            return Ok(None);
        }
        let is_superuser = may(&mut link, cmd("ACL").arg("SETUSER").arg("gaterook").take()).await?.is_ok();
        let mut can_write = false;
        for command in [
            on_key("SET", b"gaterook").arg("").take(),
            on_key("DEL", b"gaterook"),
            on_key("HSET", b"gaterook").arg(["", ""].as_slice()).take(),
        ] {
            // A refusal of only this key leaves others that it can write.
            can_write |= may(&mut link, command).await?.err().is_none_or(|why| why.contains("to access"));
        }
        let server = facts(&mut link, Section::Server).await.ok().and_then(|mut facts| facts.remove("run_id"));
        let identities =
            self.rules.databases.iter().filter_map(|database| Some(format!("redis {} {database}", server.as_ref()?)));
        Ok(Some(Reach { is_superuser, can_write, identities: identities.collect(), ..Reach::default() }))
    }
}

async fn facts(link: &mut Link, section: Section) -> Result<Map<String, serde_json::Value>, Error> {
    let text: String = link.ask(cmd("INFO").arg(section.as_str())).await?;
    Ok(text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.into(), value.into())).collect())
}
