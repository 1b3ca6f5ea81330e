//! AI apps that have a way to a database besides Gaterook.

use super::{Check, Report};
use crate::apps::{App, Launch, Settings};
use clap::ValueEnum;
use gaterook_api::show;
use gaterook_config::{Address, Config, Product};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Returns the settings files that there are.
pub fn check(report: &mut Report, config: &Config, folders: &[PathBuf]) -> BTreeSet<PathBuf> {
    let listed =
        App::ClaudeCode.file().and_then(|file| Settings::read(App::ClaudeCode, &file)?.projects()).unwrap_or_default();
    let projects: Vec<_> = folders.iter().cloned().chain(std::env::current_dir()).chain(listed).collect();
    let mut seen = BTreeSet::new();
    for app in App::value_variants() {
        let of_projects = projects.iter().filter_map(|project| Some(project.join(app.project_file()?)));
        let files =
            app.file().into_iter().chain(of_projects).flat_map(|file| [Settings::backups(&file), vec![file]].concat());
        for file in files.flat_map(|file| file.canonicalize()) {
            if !seen.insert(file.clone()) {
                continue;
            }
            let servers = Settings::read(*app, &file).and_then(|settings| settings.servers());
            let servers = servers
                .inspect_err(|failure| report.unchecked.push(failure.message.replacen(" is left alone", "", 1)))
                .unwrap_or_default();
            for (name, entry) in servers.iter().filter(|(_, entry)| Launch::read(entry).is_none()) {
                let texts = texts(entry);
                let reached = config
                    .connections
                    .iter()
                    .filter(|(_, it)| is_named(&it.url, &texts))
                    .map(|(name, _)| format!("`{name}`"));
                let what = match Vec::from_iter(reached) {
                    reached if !reached.is_empty() => format!("the server of {}", show::list(reached)),
                    _ if addresses(&texts).next().is_some() => "a database".into(),
                    _ => continue,
                };
                let problem = match file.extension().is_some_and(|it| it == "bak") {
                    true => format!(
                        "The backup {} still holds the way to {what} of the MCP server `{name}`.",
                        file.display()
                    ),
                    false => {
                        format!("{app} reaches {what} directly, by the MCP server `{name}` in {}.", file.display())
                    }
                };
                report.found(
                    Check::DirectAccess,
                    problem,
                    format!("take `{name}` out of that file, and change the password that it used"),
                );
            }
        }
    }
    seen
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Object(object) => object.values().flat_map(texts).collect(),
        Value::Array(array) => array.iter().flat_map(texts).collect(),
        other => vec![show::plain(other)],
    }
}

/// The databases' URLs among them, alone or as in `--dsn=URL`.
fn addresses(texts: &[String]) -> impl Iterator<Item = Address> {
    let words = texts.iter().flat_map(|text| text.split_whitespace()).map(|word| word.trim_matches(['"', '\'']));
    let values = words.flat_map(|word| [Some(word), word.split_once('=').map(|(_, value)| value)]).flatten();
    values
        .filter(|value| value.contains(":/"))
        .filter_map(|value| value.parse().ok())
        .filter(|url: &Address| url.product().is_none_or(Product::is_database))
}

fn is_named(url: &Address, texts: &[String]) -> bool {
    let has_word = |word: &str| {
        let mut words = texts.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"-._".contains(c)));
        words.any(|it| it.eq_ignore_ascii_case(word))
    };
    match url {
        Address::Sqlite(path) => texts.iter().any(|text| text.contains(&*path.to_string_lossy())),
        // Much else is on this machine, or has a host's bare name, so there the port must match too.
        Address::Server(server) if server.is_local() || !server.host.contains('.') => {
            let is_same = |other: &gaterook_config::Server| {
                other.port_or_default() == server.port_or_default()
                    && (other.host == server.host || other.is_local() && server.is_local())
            };
            let hosts = if server.is_local() { vec!["localhost", "127.0.0.1"] } else { vec![&*server.host] };
            addresses(texts).any(|it| it.server().is_some_and(is_same))
                || hosts.into_iter().any(has_word) && has_word(&server.port_or_default().to_string())
        }
        Address::Server(server) => has_word(&server.host),
        Address::Files(_) | Address::Setup | Address::Command => false,
    }
}
