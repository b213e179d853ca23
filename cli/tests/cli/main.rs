//! The `tamis` binary, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod advise_ranges;
mod experiments;
mod formats;
mod input;
mod input_limits;
mod learned;
mod plan;
mod service;
mod store;
mod store_experiments;
mod values;

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A working directory in which commands run.
struct CliFixture(tempfile::TempDir);

#[derive(Debug)]
struct CommandOutput {
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl CliFixture {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.resolve_path(name), contents).unwrap();
    }

    /// Words are split at spaces, and `< FILE` at the end gives standard input.
    fn build_command(&self, line: &str) -> Command {
        let (words, stdin) = match line.split_once(" < ") {
            Some((words, name)) => (words, File::open(self.resolve_path(name)).unwrap().into()),
            None => (line, Stdio::null()),
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_tamis"));
        command.current_dir(&self.0).args(words.split_whitespace()).stdin(stdin);
        command
    }

    fn run_with_status(&self, status: i32, line: &str) -> CommandOutput {
        let output = self.build_command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let result =
            CommandOutput { status: output.status.code().unwrap(), stdout: output.stdout, stderr };
        assert_eq!(result.status, status, "tamis {line}: {}", result.stderr);
        result
    }

    fn run_text(&self, line: &str) -> String {
        String::from_utf8(self.run_with_status(0, line).stdout).unwrap()
    }

    fn run_json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.run_text(&format!("{line} --json"))).unwrap()
    }

    /// Checks that the command fails with a message that has all of `substrings`.
    fn assert_error(&self, line: &str, substrings: &[&str]) {
        let result = self.run_with_status(2, line);
        assert!(result.stdout.is_empty());
        for substring in substrings {
            assert!(
                result.stderr.contains(substring),
                "tamis {line}: no {substring:?} in {}",
                result.stderr
            );
        }
    }

    /// Checks that the command writes a page with charts that refers to nothing outside itself.
    fn assert_html_report(&self, line: &str) {
        self.run_with_status(0, &format!("{line} --html page.html --svg chart.svg"));
        let page = std::fs::read_to_string(self.resolve_path("page.html")).unwrap();
        let chart = std::fs::read_to_string(self.resolve_path("chart.svg")).unwrap();
        assert!(chart.starts_with("<svg") && page.contains(&chart) && page.contains("<table"));
        assert!(!["src=", "href=", "<script", "NaN"].iter().any(|part| page.contains(part)));
    }
}

/// One line for each number, as in `key17`.
fn generate_lines(prefix: &str, count: usize) -> String {
    (0..count).map(|number| format!("{prefix}{number}\n")).collect()
}

fn to_f64(value: &serde_json::Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_command_has_an_example() {
    let cli = CliFixture::new();
    let help = cli.run_text("--help");
    let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listing.map_while(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|name| *name != "help").collect();
    assert!(names.contains(&"plan"));
    for name in names {
        let help = cli.run_text(&format!("{name} --help"));
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("tamis {name}")));
    }
}

#[test]
fn completions_include_options() {
    assert!(CliFixture::new().run_text("completions bash").contains("--bits-per-key"));
}

#[test]
fn closed_pipe_exits_zero_without_stderr_output() {
    let cli = CliFixture::new();
    cli.write_file("keys", generate_lines("key", 10));
    cli.run_text("load db keys");
    for line in ["scan db", "dump db", "get db key1", "stats db --json", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = cli.build_command(line).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}
