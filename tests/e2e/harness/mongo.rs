//! A MongoDB database for each test, on servers that the tests share.

use super::server::{MONGOD, Server};
use super::{ENCODED_PASSWORD, PASSWORD, eventually};
use bson::{Bson, Document, doc};
use mongodb::Client;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, OnceLock};
use tokio::runtime::Runtime;

/// It is driven only while a test waits on it.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());

pub struct Mongo {
    pub name: String,
    pub port: u16,
    pub is_replicated: bool,
    client: Client,
}

fn client(url: String) -> Client {
    RUNTIME.block_on(Client::with_uri_str(url)).unwrap()
}

fn start(is_replicated: bool) -> Option<Server> {
    let server = MONGOD.start(if is_replicated { "--replSet rs --keyFile key" } else { "--auth" })?;
    let host = format!("127.0.0.1:{}", server.port);
    let ask = |command| {
        RUNTIME.block_on(
            client(format!("mongodb://{host}/?directConnection=true"))
                .database("admin")
                .run_command(command)
                .into_future(),
        )
    };
    if is_replicated {
        ask(doc! {"replSetInitiate": {"_id": "rs", "members": [{"_id": 0, "host": &host}]}}).unwrap();
    }
    eventually("it had its first user", || ask(doc! {"createUser": "app", "pwd": PASSWORD, "roles": ["root"]}).is_ok());
    Some(server)
}

impl Mongo {
    pub fn new(is_replicated: bool) -> Option<Self> {
        static SERVERS: [OnceLock<Option<Server>>; 2] = [const { OnceLock::new() }; 2];
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let port = SERVERS[usize::from(is_replicated)].get_or_init(|| start(is_replicated)).as_ref()?.port;
        let client = client(format!("mongodb://app:{ENCODED_PASSWORD}@127.0.0.1:{port}/?directConnection=true"));
        Some(Self { name: format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed)), port, is_replicated, client })
    }

    pub fn each() -> impl Iterator<Item = Self> {
        [false, true]
            .into_iter()
            .filter_map(Self::new)
            .inspect(|mongo| eprintln!("replicated: {}", mongo.is_replicated))
    }

    /// The replica set's first seed is down.
    pub fn url(&self) -> String {
        let (seed, set) = if self.is_replicated { ("127.0.0.1:1,", "&replicaSet=rs") } else { ("", "") };
        format!("mongodb://app:{ENCODED_PASSWORD}@{seed}127.0.0.1:{}/{}?authSource=admin{set}", self.port, self.name)
    }

    /// Runs a command without Gaterook.
    #[track_caller]
    pub fn run_on(&self, database: &str, command: Value) -> Document {
        let command = Bson::try_from(command).unwrap().as_document().unwrap().clone();
        let answer = RUNTIME.block_on(self.client.database(database).run_command(command).into_future()).unwrap();
        assert!(!answer.contains_key("writeErrors"), "{answer}");
        answer
    }

    #[track_caller]
    pub fn run(&self, command: Value) -> Document {
        self.run_on(&self.name, command)
    }

    pub fn with(self, collection: &str, documents: Value) -> Self {
        self.run(json!({"insert": collection, "documents": documents}));
        self
    }

    pub fn set(&self, collection: &str, id: i32, fields: Value) {
        self.run(json!({"update": collection, "updates": [{"q": {"_id": id}, "u": {"$set": fields}}]}));
    }

    /// With every type and the order of every key.
    pub fn dump(&self, collection: &str) -> String {
        let found = self.run(json!({"find": collection, "sort": {"_id": 1}, "batchSize": 100_000}));
        Bson::from(found).into_canonical_extjson()["cursor"]["firstBatch"].to_string()
    }

    /// How many of Gaterook's operations or cursors there are on this database.
    pub fn busy(&self) -> usize {
        let own = json!({"ns": {"$regex": format!("^{}\\.", self.name)}, "$or": [{"appName": "gaterook"}, {"type": "idleCursor"}]});
        let command =
            json!({"aggregate": 1, "pipeline": [{"$currentOp": {"idleCursors": true}}, {"$match": own}], "cursor": {}});
        self.run_on("admin", command).get_document("cursor").unwrap().get_array("firstBatch").unwrap().len()
    }
}
