//! Progress on standard error. Nothing is drawn unless that is a terminal.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// The redraw interval of a spinner.
const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Coordinates all bars, so that other bars and notes do not overwrite them.
static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar over the bytes of a file, or a count of them if its length is unknown.
pub fn create_byte_bar(length: Option<u64>) -> ProgressBar {
    match length {
        Some(length) => {
            register_bar(ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes} {eta}")
        }
        None => register_bar(ProgressBar::no_length(), "{spinner} {bytes} {elapsed}"),
    }
}

/// Shows `message` and the elapsed time while `operation` runs.
pub fn run_with_spinner<T>(message: &'static str, operation: impl FnOnce() -> T) -> T {
    let spinner = register_bar(ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}");
    spinner.set_message(message);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(TICK_INTERVAL);
    }
    operation()
}

fn register_bar(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
    PROGRESS_BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Prints a diagnostic to standard error. Write errors are ignored.
pub fn print_note(message: &str) {
    use std::io::Write;
    let _ = PROGRESS_BARS.suspend(|| writeln!(std::io::stderr(), "{message}"));
}
