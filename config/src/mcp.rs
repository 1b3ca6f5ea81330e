//! What a connection to another MCP server has besides its URL or command.

use crate::{Config, Invalid, Name, Password, Period, words};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// With an app's own prefix, a longer name is cut or dropped.
const MAX_NAME_BYTES: usize = 46;
const SYSTEM_KEYS: &str = "/etc/gaterook /etc/gshadow /etc/gshadow- /etc/shadow /etc/shadow- /etc/ssh /etc/ssl/private";
/// Under the user's home: keys, and what would run as the user later.
const USER_KEYS: &str = ".aws .azure .bash_history .bash_profile .bashrc .cargo .claude .claude.json .codex .config .cursor .docker \
    .gemini .git-credentials .gnupg .kube .local .mozilla .my.cnf .netrc .npmrc .password-store .pgpass .profile .pypirc .ssh \
    .vault-token .zprofile .zsh_history .zshenv .zshrc Library";

/// What only the operator's own grant opens to a command, with links followed. One that is not there yet counts too.
pub fn key_places(home: &Path) -> Vec<PathBuf> {
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let home = real(home.into());
    SYSTEM_KEYS.split_whitespace().chain(USER_KEYS.split_whitespace()).map(|name| real(home.join(name))).collect()
}

pub fn stands_for(secret: &str) -> String {
    format!("${{{secret}}}")
}

words! {
    ToolClass { Read = "read", Write = "write" }
}

fn is_true(flag: &bool) -> bool {
    *flag
}

/// `${NAME}` in the command, the URL's path, `query`, `variables` or `headers` stands for one of its `secrets`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Mcp {
    /// What its tools' names start with, if not the connection's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompts: bool,
    /// A command gets one that nothing stands for as the variable of that name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Option<Password>>,

    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// Where it starts, if not in its own directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_true")]
    pub sandbox: bool,
    #[serde(skip_serializing_if = "is_true")]
    pub network: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub read: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub write: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_memory_mib: Option<u32>,
    /// How long it is kept running after a call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Period>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// An OAuth client that is registered already. The connection's `password` is then its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_metadata_url: Option<String>,
    /// The only authorization server to accept. Naming it lets it be on a private address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,

    /// From a plugin's manifest: the only tools that can be offered.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub declared: BTreeMap<String, ToolClass>,
    /// What the operator has reviewed, by the server's own names. Left out, the stored ones stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Pins>,
}

pub type Pins = BTreeMap<String, Pin>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The operator's word, for this definition alone.
    pub class: ToolClass,
    #[serde(with = "json_text")]
    pub definition: Value,
}

/// A tool as its server defines it now.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offered {
    pub definition: Value,
    /// Why it cannot be pinned.
    pub problem: Option<String>,
}

pub type Offer = BTreeMap<String, Offered>;

/// TOML has no null.
mod json_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &serde_json::Value, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<serde_json::Value, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Default for Mcp {
    fn default() -> Self {
        Self {
            prefix: None,
            resources: false,
            prompts: false,
            secrets: BTreeMap::new(),
            variables: BTreeMap::new(),
            directory: None,
            sandbox: true,
            network: true,
            read: BTreeSet::new(),
            write: BTreeSet::new(),
            max_memory_mib: None,
            idle: None,
            query: None,
            headers: BTreeMap::new(),
            client_id: None,
            client_metadata_url: None,
            issuer: None,
            declared: BTreeMap::new(),
            tools: None,
        }
    }
}

impl Mcp {
    pub fn pins(&self) -> &Pins {
        static NONE: Pins = Pins::new();
        self.tools.as_ref().unwrap_or(&NONE)
    }

    /// Whether something in this command or its variables stands for that secret.
    pub fn places(&self, command: &[String], secret: &str) -> bool {
        command.iter().chain(self.variables.values()).any(|text| text.contains(&stands_for(secret)))
    }

    /// With its underscore, unless it is empty.
    pub fn prefix(&self, connection: &Name) -> String {
        Some(snake(self.prefix.as_deref().unwrap_or(connection.as_str())))
            .filter(|it| !it.is_empty())
            .map_or(String::new(), |it| it + "_")
    }

    /// What agents call each of these tools. A name that is too long, or spelt like a pinned one, ends in a hash of its own.
    pub fn names<'a>(
        &self,
        connection: &Name,
        tools: impl IntoIterator<Item = &'a String>,
    ) -> BTreeMap<&'a String, Name> {
        let (prefix, mut pinned) = (self.prefix(connection), BTreeMap::<String, Vec<&String>>::new());
        self.pins().keys().for_each(|tool| pinned.entry(snake(tool)).or_default().push(tool));
        let name = |tool: &'a String| {
            let (stem, mut name) = (snake(tool), format!("{prefix}{}", snake(tool)));
            if !name.starts_with(|c: char| c.is_ascii_lowercase()) {
                name.insert(0, 't');
            }
            if name.len() > MAX_NAME_BYTES || stem.is_empty() || pinned.get(&stem).is_some_and(|all| all != &[tool]) {
                let hash = siphasher::sip::SipHasher24::new().hash(tool.as_bytes()) as u32;
                name = format!("{}_{hash:08x}", &name[..name.len().min(MAX_NAME_BYTES - 9)]);
            }
            Some((tool, name.parse().ok()?))
        };
        tools.into_iter().filter_map(name).collect()
    }

    pub(crate) fn validate(&self, is_local: bool) -> Result<(), Invalid> {
        let is_a_variable =
            |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Self { query, headers, client_id, client_metadata_url, issuer, .. } = self;
        let is_for_a_url =
            !headers.is_empty() || [query, client_id, client_metadata_url, issuer].iter().any(|it| it.is_some());
        let is_for_a_command = !(self.variables.is_empty()
            && self.read.is_empty()
            && self.write.is_empty()
            && self.sandbox
            && self.network)
            || self.directory.is_some()
            || self.max_memory_mib.is_some();
        Err(Invalid::new(if is_local && is_for_a_url {
            "only a server at a URL takes `query`, `headers` and settings for OAuth"
        } else if !is_local && is_for_a_command {
            "only a command takes `variables`, `directory` and settings for its sandbox"
        } else if !self.sandbox && !self.network {
            "it takes the sandbox to cut the network"
        } else if !self.secrets.keys().chain(self.variables.keys()).all(is_a_variable) {
            "the name of a secret or variable is made of letters, digits and _"
        } else if self.read.iter().chain(&self.write).chain(&self.directory).any(|path| path.is_relative()) {
            "`read`, `write` and `directory` take whole paths"
        } else if self.max_memory_mib.is_some_and(|mib| mib < 16)
            || self.idle.is_some_and(|idle| idle < Period::seconds(1))
        {
            "`max_memory_mib` must be 16 or more, and `idle` 1s or more"
        } else {
            return Ok(());
        }))
    }
}

fn snake(text: &str) -> String {
    crate::import::words(text)
        .join("_")
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "")
        .to_ascii_lowercase()
}

impl Config {
    /// Replaces a connection's pins. What was set for a tool that it no longer has goes too.
    pub fn pin(&mut self, name: &Name, pins: Pins) {
        let Some(mcp) = self.connections.get_mut(name).map(|connection| &mut connection.mcp) else { return };
        let earlier: Vec<_> = mcp.names(name, mcp.pins().keys()).into_values().collect();
        let earlier_pins = mcp.tools.replace(pins).unwrap_or_default();
        let now = mcp.names(name, mcp.pins().keys());
        // A mode that was chosen for a read must not outlive the word that it only reads.
        let keeps = |(tool, _): &(&&String, &Name)| {
            earlier_pins.get(**tool).is_some_and(|pin| pin.class == mcp.pins()[**tool].class)
        };
        let kept: Vec<_> = now.iter().filter(keeps).map(|(_, name)| name).collect();
        let is_gone = |tool: &crate::ToolRef| {
            tool.connection == *name && earlier.contains(&tool.tool) && !kept.contains(&&tool.tool)
        };
        for endpoint in self.endpoints.values_mut() {
            endpoint.modes.retain(|tool, mode| {
                !is_gone(tool) || *mode == crate::Mode::Off && now.values().any(|it| *it == tool.tool)
            });
            endpoint.tool_limits.retain(|tool, _| !is_gone(tool) || now.values().any(|it| *it == tool.tool));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_plain_and_distinct() {
        let long = |end| format!("{}{end}", "list_".repeat(11));
        let tools = ["getSum", "get-sum", "Echo", "日本", "7up", &long('a'), &long('b')].map(String::from);
        let pin = |tool: &String| (tool.clone(), Pin { class: ToolClass::Write, definition: Value::Null });
        for prefix in ["eu.prod:billing", ""] {
            let mcp =
                Mcp { prefix: Some(prefix.into()), tools: Some(tools.iter().map(pin).collect()), ..Mcp::default() };
            let names = mcp.names(&"a".parse().unwrap(), &tools);
            assert_eq!(names[&tools[2]].as_str(), if prefix.is_empty() { "echo" } else { "eu_prod_billing_echo" });
            assert_eq!(names.values().collect::<BTreeSet<_>>().len(), tools.len());
            assert!(
                names.values().all(|name| name.as_str().len() <= 46 && name.as_str().starts_with(char::is_alphabetic))
            );
        }
    }
}
