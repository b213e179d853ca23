//! Human-readable formatting of numbers and stored bytes.

use std::fmt::Write;

/// `1234567` as `1,234,567`.
pub fn format_count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 key`, `2 keys`, `3 entries`.
pub fn format_quantity(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix('y').filter(|stem| !stem.ends_with('e'))) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", format_count(number)),
        (_, None) => format!("{} {noun}s", format_count(number)),
    }
}

/// `1536` as `1.5 KiB`.
pub fn format_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// Two decimals, or as many more as show three digits.
pub fn format_number(value: f64) -> String {
    match value.abs() {
        magnitude if !magnitude.is_finite() => "-".into(),
        0.0 => "0".into(),
        magnitude if !(1e-5..1e15).contains(&magnitude) => format!("{value:.2e}"),
        // 0.9996 is shown as 1, and needs no more decimals than 1 does.
        magnitude => {
            format!("{value:.*}", (2.0 - (magnitude / 0.9995).log10().floor()).max(2.0) as usize)
        }
    }
}

/// A fraction as a percentage.
pub fn format_percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{}%", format_number(100.0 * fraction)) } else { "-".into() }
}

/// A per-lookup mean, scaled to 1,000 lookups.
pub fn format_per_thousand(mean: f64) -> String {
    format_number(1000.0 * mean)
}

/// `numerator / denominator` as `2.5×`, or a dash if `denominator` is 0.
pub fn format_ratio(numerator: f64, denominator: f64) -> String {
    if denominator > 0.0 { format!("{:.1}×", numerator / denominator) } else { "-".into() }
}

/// Text as it is, but with backslashes, control characters and bytes that are not UTF-8 escaped,
/// so that stored data cannot inject terminal escape sequences.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_terminal_control(character) || character == '\\' {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// The same JSON, with the control characters that JSON allows in a string escaped too.
pub fn escape_json_controls(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && is_terminal_control(character) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

/// Control characters, and bidirectional overrides and isolates.
fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of `bytes`, escaped and in quotes, for a message.
pub fn quote_bytes(bytes: &[u8]) -> String {
    /// Longer input is truncated, so that a message fits on one line.
    const MAX_DISPLAYED_BYTES: usize = 48;
    let ellipsis = if bytes.len() > MAX_DISPLAYED_BYTES { "…" } else { "" };
    format!("\"{}{ellipsis}\"", escape_bytes(&bytes[..bytes.len().min(MAX_DISPLAYED_BYTES)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_text_is_not() {
        let stored = ["é\x1b[2J\u{9b}\u{202e}\t\\".as_bytes(), b"\xff"].concat();
        assert_eq!(escape_bytes(&stored), r"é\u{1b}[2J\u{9b}\u{202e}\t\\\xff");
    }

    #[test]
    fn json_control_characters_are_escaped() {
        assert_eq!(escape_json_controls("[\"é\u{9b}\u{202e}\"]\n"), "[\"é\\u009b\\u202e\"]\n");
    }

    #[test]
    fn small_numbers_keep_three_digits() {
        let formatted = [16.9, 0.0977, 0.9999, 0.0, 1.5e-9, f64::NAN].map(format_number);
        assert_eq!(formatted, ["16.90", "0.0977", "1.00", "0", "1.50e-9", "-"]);
    }
}
