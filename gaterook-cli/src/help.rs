//! Examples, shell completions and manual pages, all from the one description of the commands.

use crate::{Arguments, Done, failed, terminal};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use std::path::Path;

/// In an order in which they can be run, as a test does.
const EXAMPLES: &str = include_str!("examples.txt");

pub fn command() -> Command {
    Arguments::command().mut_subcommands(|command| with_examples(command, "gaterook"))
}

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let is_its_own =
        |line: &&str| line.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples: String = EXAMPLES.lines().filter(is_its_own).take(3).map(|line| format!("\n  {line}")).collect();
    command.after_help(format!("Examples:{examples}")).mut_subcommands(|command| with_examples(command, &path))
}

pub fn completions(shell: Shell) -> Done {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "gaterook", &mut script);
    terminal::write_out(&script);
    Ok(())
}

pub fn manual(directory: &Path) -> Done {
    clap_mangen::generate_to(command(), directory).map_err(failed("write the manual"))
}
