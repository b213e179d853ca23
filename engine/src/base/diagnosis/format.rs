//! Formats the quantities and the shell commands of a diagnosis.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) fn format_size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power as usize])
        }
    }
}

pub(super) fn format_duration(micros: u64) -> String {
    match micros as f64 / 1e6 {
        seconds @ ..1.0 => format!("{:.0} ms", (1e3 * seconds).ceil()),
        seconds @ ..120.0 => format!("{seconds:.1} s"),
        seconds @ ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        seconds => format!("{:.0} hours", seconds / 3600.0),
    }
}

/// Returns `tamis SUBCOMMAND PATH FLAGS` for a shell. Only `path` is quoted.
pub(super) fn format_command(subcommand: &str, path: &Path, flags: &[&str]) -> String {
    let path = path.as_os_str().as_bytes();
    let path =
        quote_argument(&[if path.starts_with(b"-") { &b"./"[..] } else { b"" }, path].concat());
    [&["tamis", subcommand, &path], flags].concat().join(" ")
}

/// The result has no control character, so it is safe to print. Only then does it need `$'..'`.
fn quote_argument(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./+:@,".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.into(),
        Ok(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => {
            let escape = |byte: &u8| match is_plain(byte) {
                true => char::from(*byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            format!("$'{}'", bytes.iter().map(escape).collect::<String>())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_quoted_only_as_needed() {
        let cases: [(&[u8], &str); 5] = [
            (b"/data/seen.db", "/data/seen.db"),
            (b"", "''"),
            (b"it's $HOME", r"'it'\''s $HOME'"),
            (b"a\n1'", r"$'a\0121\047'"),
            (b"\xff", r"$'\377'"),
        ];
        cases.iter().for_each(|(bytes, expected)| assert_eq!(quote_argument(bytes), *expected));
        assert_eq!(format_command("tune", Path::new("-x"), &["--y"]), "tamis tune ./-x --y");
    }

    #[test]
    fn quantities_get_a_fitting_unit() {
        assert_eq!([0, 1536, u64::MAX].map(format_size), ["0 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!(
            [1, 1_500_000, 600_000_000].map(format_duration),
            ["1 ms", "1.5 s", "10 minutes"]
        );
    }
}
