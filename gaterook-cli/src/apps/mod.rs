//! The AI apps whose settings Gaterook knows.

mod settings;

pub use settings::Settings;

use crate::failed;
use clap::ValueEnum;
use gaterook_api::{Failure, FailureKind, Home};
use gaterook_config::Name;
use serde_json::{Map, Value, json};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum App {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    /// GitHub Copilot's own harness, in VS Code or its CLI
    Copilot,
    Cursor,
    #[value(alias = "gemini")]
    GeminiCli,
    #[value(alias = "vs-code")]
    Vscode,
    Windsurf,
    Zed,
}

impl App {
    /// The settings for all of the user's projects.
    pub fn file(self) -> Result<PathBuf, Failure> {
        let home = std::env::home_dir().ok_or_else(|| FailureKind::Usage.because("HOME is not set; pass --file"))?;
        let moved = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let (config, desktop) = match cfg!(target_os = "macos") {
            true => (home.join(".config"), home.join("Library/Application Support")),
            false => (config_directory()?, config_directory()?),
        };
        Ok(match self {
            Self::ClaudeCode => moved("CLAUDE_CONFIG_DIR").unwrap_or(home).join(".claude.json"),
            Self::ClaudeDesktop => desktop.join("Claude/claude_desktop_config.json"),
            Self::Codex => moved("CODEX_HOME").unwrap_or_else(|| home.join(".codex")).join("config.toml"),
            Self::Copilot => home.join(".copilot/mcp-config.json"),
            Self::Cursor => home.join(".cursor/mcp.json"),
            Self::GeminiCli => home.join(".gemini/settings.json"),
            Self::Vscode => desktop.join("Code/User/mcp.json"),
            // It was renamed, and older builds read the old place.
            Self::Windsurf => match (config.join("devin"), home.join(".codeium/windsurf")) {
                (new, old) if old.exists() && !new.exists() => old.join("mcp_config.json"),
                (new, _) => new.join("mcp_config.json"),
            },
            Self::Zed => config.join("zed/settings.json"),
        })
    }

    /// From a project's root.
    pub fn project_file(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some(".mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::GeminiCli => Some(".gemini/settings.json"),
            Self::Vscode => Some(".vscode/mcp.json"),
            Self::Windsurf => Some(".devin/mcp_config.json"),
            Self::Zed => Some(".zed/settings.json"),
            Self::ClaudeDesktop | Self::Copilot => None,
        }
    }

    /// The key that its servers are under.
    fn table(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Vscode => "servers",
            Self::Zed => "context_servers",
            _ => "mcpServers",
        }
    }

    fn names_the_transport(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Copilot | Self::Cursor | Self::Vscode)
    }
}

impl std::fmt::Display for App {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

pub fn config_directory() -> Result<PathBuf, Failure> {
    let moved = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    moved
        .or_else(|| Some(std::env::home_dir()?.join(".config")))
        .ok_or_else(|| FailureKind::Usage.because("HOME is not set"))
}

/// How an app starts a client's bridge. Every path is whole, since it may pass on no environment.
#[derive(serde::Deserialize)]
pub struct Launch {
    command: String,
    args: Vec<String>,
}

impl Launch {
    pub fn of(home: &Home, client: &Name) -> Result<Self, Failure> {
        let program = std::env::current_exe().map_err(failed("find this program"))?;
        let mut args = vec!["bridge".into(), "--home".into(), home.path().display().to_string()];
        if home.is_shared() {
            args.extend(["--sockets".into(), home.sockets().display().to_string()]);
        }
        args.extend(["--client".into(), client.to_string()]);
        Ok(Self { command: program.display().to_string(), args })
    }

    pub fn entry(&self, names_the_transport: bool) -> Map<String, Value> {
        let transport = names_the_transport.then(|| ("type".into(), json!("stdio")));
        transport
            .into_iter()
            .chain([("command".into(), json!(self.command)), ("args".into(), json!(self.args))])
            .collect()
    }

    /// The client and the home of an entry that starts a bridge.
    pub fn read(entry: &Value) -> Option<(Name, Option<PathBuf>)> {
        let args: Vec<_> = entry["args"].as_array()?.iter().filter_map(Value::as_str).collect();
        let after = |flag| args.array_windows().find(|[one, _]| *one == flag).map(|[_, value]| *value);
        args.contains(&"bridge").then_some((after("--client")?.parse().ok()?, after("--home").map(Into::into)))
    }
}
