//! The demo's home, shop and daemon. They go when this does.

use crate::commands::{client, init};
use crate::context::{Context, Options, Review};
use crate::{failed, gaterookd};
use gaterook_api::Failure;
use gaterook_api::routes::AddClient;
use gaterook_config::{Address, Config, Connection, Endpoint, Env, Name, Period};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::SecretString;
use serde_json::Value;
use std::path::Path;
use std::process::{Child, Stdio};
use tempfile::TempDir;

pub struct Stage {
    pub context: Context,
    /// What an AI app would have in its settings.
    pub app_settings: Value,
    daemon: Child,
    directory: TempDir,
}

pub fn context(home: &Path) -> Result<Context, Failure> {
    let context = Context::new(Options { home: Some(home.into()), yes: true, ..Options::default() })?;
    Ok(Context { passphrase: SecretString::from("it guards only a generated shop").into(), ..context })
}

impl Stage {
    pub fn set() -> Result<Self, Failure> {
        let directory = TempDir::with_prefix("gaterook-demo-").map_err(failed("make a temporary directory"))?;
        let context = context(&directory.path().join("home"))?;
        let (home, shop, passphrase) = (&context.home, directory.path().join("shop.db"), &context.passphrase()?);
        init::create(home, passphrase, false)?;
        gaterookd::task::<()>(home, &["demo-shop".as_ref(), shop.as_ref()], None)?;
        let daemon = gaterookd::spawn(home, Some(passphrase), |daemon| {
            daemon.args(["--listen", "127.0.0.1:0"]).env("GATEROOK_LOG", "error").stdout(Stdio::null())
        })?;
        let mut stage = Self { context, app_settings: Value::Null, daemon, directory };
        stage.clear_on_interrupt()?;
        gaterookd::await_answer(&stage.context, &mut stage.daemon)?;

        let (connection, endpoint): (Name, Name) = ("shop".parse()?, "on-call".parse()?);
        let mut offer = Endpoint::new(Env::Prod, [connection.clone()].into());
        // The script goes on once the call has answered "pending".
        offer.limits.approval_wait = Some(Period::seconds(0));
        let config = Config {
            connections: [(connection, Connection::new(Address::Sqlite(shop), Env::Prod))].into(),
            endpoints: [(endpoint.clone(), offer)].into(),
            ..Config::default()
        };
        stage.context.apply(config, false, None, Review::None)?;
        stage.app_settings = client::add(&stage.context, AddClient { name: "script".parse()?, endpoint, ttl: None })?;
        Ok(stage)
    }

    /// Ctrl-C reaches the daemon too, but would run no destructor here.
    fn clear_on_interrupt(&self) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(failed("start"))?;
        let directory = self.directory.path().to_owned();
        std::thread::spawn(move || {
            if runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
                let _ = std::fs::remove_dir_all(directory);
                std::process::exit(130);
            }
        });
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.daemon.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = kill_process(Pid::from_child(&self.daemon), Signal::TERM);
            let _ = self.daemon.wait();
        }
    }
}
