//! Runs an exec credential plugin, such as `aws eks get-token`.

use data_encoding::BASE64;
use gaterook_config::kubernetes::Exec;
use gaterook_config::{Connection, Invalid, Password};
use gaterook_core::{Fault, is_sensitive_name};
use gaterook_net::{Login, TlsMode};
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::SecretString;
use serde_json::{Value, json};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: usize = 256 << 10;
/// So that a credential does not expire on its way.
const EARLY: SignedDuration = SignedDuration::from_secs(10);

pub fn check(exec: &Exec) -> Result<(), Invalid> {
    match exec.variables.iter().find(|(name, value)| is_sensitive_name(name) && !value.starts_with('/')) {
        Some((name, _)) => Err(Invalid(format!(
            "the plugin's variables are not kept secret, so it cannot be given {name}; have it read that from a file of its own"
        ))),
        None => Ok(()),
    }
}

/// The connection's login with the plugin's credential in it, and when to ask again.
pub async fn log_in(
    exec: &Exec,
    connection: &Connection,
    bare: &Login,
) -> Result<(Arc<Login>, Option<Timestamp>), Fault> {
    let failed = |why: &str| Fault::Outage(format!("its credential plugin {why}"));
    let output = tokio::time::timeout(PATIENCE, run(exec, &briefing(exec, bare))).await;
    let output =
        output.map_err(|_| failed("gave no answer in 20 s; if it waits for a sign-in, do that in a terminal"))?;
    // The parser's own message could quote a token.
    let answer: Value = serde_json::from_slice(&output.map_err(|why| failed(&why))?).unwrap_or_default();
    if answer["kind"] != "ExecCredential" || answer["apiVersion"] != exec.api_version.as_str() {
        return Err(failed(&format!("did not print an ExecCredential of {}", exec.api_version)));
    }
    let part = |key: &str| answer["status"][key].as_str().filter(|text| !text.is_empty());
    let secret = |key| {
        let learnt = |secret| bare.access.secrets.learn(&secret).map(|()| Password::Given(secret));
        part(key).map(SecretString::from).map(learnt).transpose()
    };
    let (password, client_key, client_cert) =
        (secret("token")?, secret("clientKeyData")?, part("clientCertificateData"));
    if client_key.is_some() != client_cert.is_some() || password.is_none() && client_key.is_none() {
        return Err(failed("gave neither a token nor a certificate with its key"));
    }
    let expires = part("expirationTimestamp").map(|at| at.parse::<Timestamp>()?.checked_sub(EARLY)).transpose();
    let expires = expires.map_err(|_| failed("gave an expirationTimestamp that is not a time"))?;
    let connection =
        Connection { password, client_key, client_cert: client_cert.map(Into::into), ..connection.clone() };
    let login = Login::new(&bare.server, &connection, bare.access.clone()).map_err(|why| Fault::Outage(why.0))?;
    Ok((Arc::new(login), expires))
}

fn briefing(exec: &Exec, login: &Login) -> Value {
    let mut spec = json!({"interactive": false});
    if let Some(url) = login.base_url().ok().filter(|_| exec.cluster_info) {
        spec["cluster"] = json!({
            "server": url.as_str().trim_end_matches('/'),
            "insecure-skip-tls-verify": login.tls.mode == TlsMode::Require,
            "certificate-authority-data": login.ca.as_ref().map(|pem| BASE64.encode(pem.as_bytes())),
            "config": exec.cluster_config.as_ref().and_then(|text| serde_json::from_str::<Value>(text).ok()),
        });
    }
    json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec})
}

/// Ends a plugin that is given up on, with whatever it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| _ = kill_process_group(*group, Signal::KILL));
    }
}

async fn run(exec: &Exec, briefing: &Value) -> Result<Vec<u8>, String> {
    let (program, arguments) = exec.command.split_first().ok_or("has no command")?;
    // The daemon's other variables may hold secrets.
    let inherited = ["HOME", "PATH"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(inherited)
        .envs(&exec.variables)
        .env("KUBERNETES_EXEC_INFO", briefing.to_string());
    command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|cause| format!("cannot be started: {cause}"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (output, errors) = tokio::try_join!(all_of(child.stdout.take()), all_of(child.stderr.take()))?;
    let status = child.wait().await.map_err(|cause| format!("was lost: {cause}"))?;
    // Its id is free again.
    group.0 = None;
    let errors = String::from_utf8_lossy(&errors);
    let last = errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it printed no reason");
    if status.success() { Ok(output) } else { Err(format!("failed ({status}): {last}")) }
}

async fn all_of(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, String> {
    let (mut pipe, mut bytes) = (pipe.ok_or("has no pipe")?.take(MAX_OUTPUT_BYTES as u64), Vec::new());
    match pipe.read_to_end(&mut bytes).await {
        Ok(MAX_OUTPUT_BYTES) => Err("printed over 256 KiB".into()),
        Ok(_) => Ok(bytes),
        Err(cause) => Err(format!("cannot be heard: {cause}")),
    }
}
