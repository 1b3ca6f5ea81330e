//! Redis servers of a test's own.

use super::server::{REDIS, Recipe, Server, VALKEY, free_port};
use super::{ENCODED_PASSWORD, PASSWORD, eventually};
use redis::{FromRedisValue, RedisResult, ToRedisArgs, Value};

pub struct Redis {
    pub servers: Vec<Server>,
}

impl Redis {
    pub fn start(recipe: &Recipe, more: &str) -> Option<Server> {
        let rights = "~* &* +@all";
        recipe.start(&format!(
            "save ''\nuser default off\nuser app on '>{PASSWORD}' {rights}\nuser test on >test {rights}\n{more}"
        ))
    }

    pub fn alone() -> Option<Self> {
        Some(Self { servers: vec![Self::start(&REDIS, "")?] })
    }

    pub fn cluster() -> Option<Self> {
        let buses = [free_port(), free_port(), free_port()];
        let servers = buses.iter().map(|bus| Self::start(&REDIS, &format!("cluster-enabled yes\ncluster-port {bus}")));
        let cluster = Self { servers: servers.collect::<Option<_>>()? };
        for (server, slots) in cluster.servers.iter().zip(["0 5000", "5001 11000", "11001 16383"]) {
            Self::tell::<()>(server, &format!("CLUSTER ADDSLOTSRANGE {slots}"));
            for (other, bus) in cluster.servers.iter().zip(buses) {
                Self::tell::<()>(server, &format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
            }
        }
        eventually("the cluster formed", || {
            cluster.servers.iter().all(|it| Self::tell::<String>(it, "CLUSTER INFO").contains("state:ok"))
        });
        Some(cluster)
    }

    /// Redis alone, Valkey alone, and a cluster.
    pub fn each() -> impl Iterator<Item = Self> {
        let starts: [fn() -> Option<Self>; 3] =
            [Self::alone, || Some(Self { servers: vec![Self::start(&VALKEY, "")?] }), Self::cluster];
        starts.into_iter().filter_map(|start| start()).inspect(|redis| eprintln!("on {} servers", redis.servers.len()))
    }

    pub fn url(&self) -> String {
        format!("redis://app:{ENCODED_PASSWORD}@127.0.0.1:{}", self.servers[0].port)
    }

    pub fn connect(server: &Server) -> redis::Connection {
        redis::Client::open(format!("redis://test:test@127.0.0.1:{}", server.port)).unwrap().get_connection().unwrap()
    }

    #[track_caller]
    pub fn tell<T: FromRedisValue>(server: &Server, words: &str) -> T {
        redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).query(&mut Self::connect(server)).unwrap()
    }

    /// Runs a command without Gaterook, on the server that has its key.
    #[track_caller]
    pub fn send<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        let mut answers =
            self.servers.iter().map(|server| redis::Cmd::new().arg(&words).query(&mut Self::connect(server)));
        answers
            .find(|answer: &RedisResult<T>| !answer.as_ref().is_err_and(|error| error.code() == Some("MOVED")))
            .unwrap()
            .unwrap()
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Value {
        self.send(words.split(' ').collect::<Vec<_>>())
    }

    /// Every key with its contents, and its time to live in whole hours.
    pub fn dump(&self) -> String {
        const SCRIPT: &str = "local all = {}
            for _, key in ipairs(redis.call('KEYS', '*')) do
              local kind = redis.call('TYPE', key).ok
              local how = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
                           zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+'}}
              local value = redis.call(how[kind][1], key, unpack(how[kind], 2))
              if kind == 'hash' then local pairs = {} for i = 1, #value, 2 do pairs[#pairs + 1] = value[i] .. '=' .. value[i + 1] end value = pairs end
              if kind == 'hash' or kind == 'set' then table.sort(value) end
              all[#all + 1] = cjson.encode({key, kind, value, math.floor(redis.call('TTL', key) / 3600 + 0.5)})
            end
            return all";
        let script = format!("#!lua flags=allow-cross-slot-keys\n{SCRIPT}");
        let of =
            |server| redis::cmd("EVAL").arg(&script).arg(0).query::<Vec<Vec<u8>>>(&mut Self::connect(server)).unwrap();
        let mut keys: Vec<_> = self.servers.iter().flat_map(of).map(|line| line.escape_ascii().to_string()).collect();
        keys.sort();
        keys.join("\n")
    }
}
