//! Re-executes the current test in a child process.

use std::path::{Path, PathBuf};
use std::process::Command;

const DIR_VARIABLE: &str = "TAMIS_CHILD_DIR";

/// Returns the directory passed by the parent, or `None` in the parent.
pub fn get_directory() -> Option<PathBuf> {
    std::env::var_os(DIR_VARIABLE).map(PathBuf::from)
}

/// Builds a command that runs the shell commands in `setup`, then only the calling test.
pub fn build_command(dir: &Path, setup: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("{setup}\nexec \"$@\""), "sh"]);
    command.arg(std::env::current_exe().unwrap()).env(DIR_VARIABLE, dir);
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command
}

/// Runs `test` in a child process, with a new temporary directory.
pub fn run_isolated(setup: &str, test: impl FnOnce(&Path)) {
    if let Some(dir) = get_directory() {
        return test(&dir);
    }
    let dir = tempfile::tempdir().unwrap();
    let output = build_command(dir.path(), setup).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    print!("{stderr}");
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}: {stdout}", output.status);
}
