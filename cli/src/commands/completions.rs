//! `tamis completions`: a completion script for a shell.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(tamis completions bash)
  tamis completions fish > ~/.config/fish/completions/tamis.fish")]
pub struct Args {
    /// The shell that will run the script
    shell: clap_complete::Shell,
}

/// Runs `tamis completions`.
pub fn run(args: Args) -> Result<()> {
    // The generator panics if a write fails, so it writes to a buffer and not to standard output.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "tamis", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
