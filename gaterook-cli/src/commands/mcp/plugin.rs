//! A plugin: a local MCP server, with a manifest that says what it takes and what each of its tools does.

use super::add::{Settings, add, pair};
use super::grants;
use super::review::Review;
use crate::context::Context;
use crate::{Done, failed, terminal};
use gaterook_api::{FailureKind, show};
use gaterook_config::mcp::ToolClass;
use gaterook_config::{Invalid, Name, read_text};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Install {
    name: Name,
    /// Its plugin.toml
    manifest: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    description: String,
    command: Vec<String>,
    #[serde(default)]
    network: bool,
    #[serde(default)]
    settings: BTreeMap<String, Setting>,
    /// With what each is for.
    #[serde(default)]
    secrets: BTreeMap<String, String>,
    tools: BTreeMap<String, ToolClass>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Setting {
    description: String,
    default: Option<String>,
}

impl Install {
    pub fn run(mut self, context: &Context) -> Done {
        let file = self.manifest.canonicalize().map_err(failed(format_args!("read {}", self.manifest.display())))?;
        let manifest = toml_edit::de::from_str(&read_text(std::fs::File::open(&file))?)
            .map_err(|cause| Invalid(cause.to_string()).at(file.display()));
        let Manifest { description, command, network, settings, secrets, tools } = manifest?;
        let Some((program, arguments)) = command.split_first().filter(|_| !tools.is_empty()) else {
            return Err(FailureKind::Invalid.because("its manifest needs a `command` and some `tools`"));
        };
        let given: BTreeMap<_, _> = self.settings.var.iter().map(|given| pair(given, '=')).collect::<Result<_, _>>()?;
        let given_secrets: Vec<String> =
            self.settings.secret.iter().filter_map(|given| given.split('=').next().map(Into::into)).collect();
        if let Some(name) = given
            .keys()
            .find(|name| !settings.contains_key(*name))
            .or(given_secrets.iter().find(|name| !secrets.contains_key(*name)))
        {
            let takes =
                format!("the settings {} and the secrets {}", show::list(settings.keys()), show::list(secrets.keys()));
            return Err(FailureKind::Usage.because(format!("its manifest does not declare {name}; it takes {takes}")));
        }
        terminal::remark(show::quoted(&description));
        for (name, Setting { description, default }) in settings.iter().filter(|(name, _)| !given.contains_key(*name)) {
            let unset =
                || FailureKind::Usage.because(format!("pass --var {name}=VALUE: {}", show::one_line(description, 200)));
            self.settings.var.push(format!("{name}={}", default.as_ref().ok_or_else(unset)?));
        }
        for (name, purpose) in secrets.iter().filter(|(name, _)| !given_secrets.contains(name)) {
            terminal::remark(format_args!("{name}: {}", show::one_line(purpose, 200)));
            self.settings.secret.push(name.clone());
        }
        if command.iter().any(|word| word.contains("${")) {
            return Err(FailureKind::Invalid
                .because("its command holds ${…}; a plugin gets its settings and secrets as variables"));
        }
        let entry = json!({"command": program, "args": arguments, "cwd": file.parent()});
        let (mut connection, _) = self.settings.read_entry(&self.name, &entry)?;
        // What else it reads is for the operator to grant, and not for its manifest.
        connection.mcp.read.retain(|path| self.settings.grants(path));
        connection.mcp.read.extend(file.parent().map(PathBuf::from).filter(|own| !grants::keys().contains(own)));
        (connection.mcp.declared, connection.mcp.network) = (tools, connection.mcp.network && network);
        add(context, [(self.name.clone(), connection)])?;
        context.done(Review::of(self.name).run(context)?)
    }
}
