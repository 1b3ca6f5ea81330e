//! Pins the definitions that the operator has read.

use crate::commands::find;
use crate::context::{self, Context};
use crate::terminal;
use gaterook_api::routes::{ShowOffer, ShowSetup};
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::mcp::{Offer, Pin, ToolClass};
use gaterook_config::{Connection, Name, Path, suggest};

#[derive(clap::Args)]
pub struct Review {
    name: Name,
    /// Offer only these of the new and changed tools, where * matches anything
    #[arg(long, value_delimiter = ',', value_name = "TOOL")]
    only: Vec<String>,
    /// Attest that these only read, so that they run at once. Every other waits for approval
    #[arg(long, value_delimiter = ',', value_name = "TOOL")]
    reads: Vec<String>,
    /// Take back the attestation of these
    #[arg(long, value_delimiter = ',', value_name = "TOOL")]
    writes: Vec<String>,
}

fn is_among(patterns: &[String], tool: &str) -> bool {
    patterns.iter().any(|pattern| Path::matches_in_case(pattern, tool))
}

impl Review {
    pub fn of(name: Name) -> Self {
        Self { name, only: Vec::new(), reads: Vec::new(), writes: Vec::new() }
    }

    pub fn run(self, context: &Context) -> Result<String, Failure> {
        let name = &self.name;
        let Connection { url, mcp, .. } =
            find("connection", &mut context.call(&ShowSetup {})?.config.connections, name)?.clone();
        if url.is_command() && mcp.pins().is_empty() {
            terminal::remark(format_args!("Starting `{name}`. If it must first be fetched, that can take 2 minutes."));
        }
        let offer = context.call(&ShowOffer { name: name.clone() })?;
        self.check_names(&offer)?;
        let (mut pins, mut takes_all) = (mcp.pins().clone(), context.options.yes);
        for (tool, told) in show::mcp::differences(mcp.pins(), &offer) {
            pins.remove(tool);
            if !self.only.is_empty() && !is_among(&self.only, tool) {
                continue;
            }
            terminal::remark(format_args!("{told}\n"));
            let Some(offered) = offer.get(tool).filter(|offered| offered.problem.is_none()) else { continue };
            let mut class = mcp.declared.get(tool).copied().unwrap_or(ToolClass::Write);
            if !takes_all {
                let how =
                    if class == ToolClass::Read || is_among(&self.reads, tool) { "as a read" } else { "with approval" };
                let answer =
                    terminal::ask(&format!("Offer it? [y]es, {how}; as a [r]ead, on your word; [n]o; yes to [a]ll: "))?;
                match answer
                    .ok_or_else(|| {
                        FailureKind::Usage.because("there is no terminal to ask on; pass --yes to offer these")
                    })?
                    .as_str()
                {
                    "r" => class = ToolClass::Read,
                    "a" => takes_all = true,
                    answer if terminal::is_yes(answer) => {}
                    _ => continue,
                }
            }
            pins.insert(tool.clone(), Pin { class, definition: offered.definition.clone() });
        }
        for (patterns, class) in [(&self.reads, ToolClass::Read), (&self.writes, ToolClass::Write)] {
            pins.iter_mut().filter(|(tool, _)| is_among(patterns, tool)).for_each(|(_, pin)| pin.class = class);
        }
        let reads = pins.values().filter(|pin| pin.class == ToolClass::Read).count();
        let summary = format!(
            "`{name}` offers {}, of which {reads} run at once. It withholds {}.",
            show::count(pins.len(), "tool"),
            offer.len().saturating_sub(pins.len())
        );
        context.edit(context::Review::None, |config| {
            config.pin(name, pins);
            Ok(())
        })?;
        Ok(summary)
    }

    fn check_names(&self, offer: &Offer) -> Result<(), Failure> {
        let mut patterns = self.only.iter().chain(&self.reads).chain(&self.writes);
        match patterns.find(|pattern| !offer.keys().any(|tool| Path::matches_in_case(pattern, tool))) {
            Some(idle) => Err(FailureKind::NotFound.because(format!(
                "its server has no tool `{idle}`{}",
                suggest(idle, offer.keys().map(String::as_str))
            ))),
            None => Ok(()),
        }
    }
}
