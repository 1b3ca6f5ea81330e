//! A scratch database that the environment names. With no other client at hand, it is set up through a second
//! Gaterook in bypass. Tests take turns on it, and drop only what they made.

use super::Rook;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

static TURN: Mutex<()> = Mutex::new(());

pub struct Remote {
    pub url: String,
    rook: Rook,
    /// Such as `TABLE orders`.
    made: Mutex<Vec<String>>,
    _turn: MutexGuard<'static, ()>,
}

impl Remote {
    pub fn new(url: String) -> Self {
        let (_turn, rook) = (TURN.lock(), Rook::serving_url(&url, "dev", "", ""));
        rook.ok(&["mode", "set", "debug", "shop.sql_execute", "bypass"]);
        Self { url, rook, made: Mutex::default(), _turn }
    }

    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.rook.json(&["call", "debug", tool, &arguments.to_string()])
    }

    pub fn run(&self, sql: &str) {
        for statement in sql.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
            self.call("sql_execute", json!({"sql": statement, "again": true}));
            if let ["CREATE", kind @ ("TABLE" | "VIEW"), name, ..] = statement.split(' ').collect::<Vec<_>>()[..] {
                self.made.lock().push(format!("{kind} {name}"));
            }
        }
    }

    pub fn value(&self, sql: &str) -> String {
        self.call("sql_query", json!({"sql": sql}))["rows"][0][0].to_string().replace('"', "")
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        for made in self.made.lock().iter().rev() {
            self.rook.run(&[
                "call",
                "debug",
                "sql_execute",
                &json!({"sql": format!("DROP {made}"), "again": true}).to_string(),
            ]);
        }
    }
}
