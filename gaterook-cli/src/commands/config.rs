use crate::context::{Context, Review};
use crate::{Done, gaterookd};
use gaterook_api::routes::{Apply, ShowSetup};
use gaterook_config::Config;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the set-up match a file, all at once or not at all
    Apply(Source),
    /// Show what `apply` would change
    Diff(Source),
    /// Print the configuration, with references in place of passwords
    Export,
    /// Check a file. This needs no daemon and no passphrase
    Check { file: PathBuf },
}

#[derive(clap::Args)]
pub struct Source {
    file: PathBuf,
    /// Remove what the file does not mention
    #[arg(long)]
    prune: bool,
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::Apply(Source { file, prune }) => {
                let applied = context.apply(Config::load(&file)?, prune, None, Review::First)?;
                super::connection::check_rules(context, &applied.changes);
                context.print_changes(&applied)
            }
            Self::Diff(Source { file, prune }) => {
                let (config, confirmed) = (Config::load(&file)?, Default::default());
                context.print_changes(&context.preview(&Apply {
                    config,
                    prune,
                    dry_run: true,
                    revision: None,
                    confirmed,
                })?)
            }
            Self::Export => {
                let config = context.call(&ShowSetup {})?.config;
                let text = config.to_toml()?;
                if context.options.json || std::io::IsTerminal::is_terminal(&std::io::stdout()) {
                    return context.print(&config, |_| text.trim_end().into());
                }
                // A file must have every character as it is.
                crate::terminal::write_out(text.as_bytes());
                Ok(())
            }
            Self::Check { file } => {
                gaterookd::task::<()>(&context.home, &["check".as_ref(), "--".as_ref(), file.as_ref()], None)?;
                context.done(format_args!("{} is valid.", file.display()))
            }
        }
    }
}
