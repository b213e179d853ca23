//! Counts rows that are read exactly as they are, but probably not as their author intended.

use super::comments::find_prefix;
use super::formats::hosts::parse_mapping;
use crate::display::format_quantity;
use crate::progress::print_note;

/// The number of rows with each kind of anomaly.
#[derive(Default)]
pub struct InputWarnings {
    non_utf8_count: u64,
    inner_bom_count: u64,
    decomposed_count: u64,
    padded_count: u64,
    comment_like_count: u64,
    trailing_comment_like_count: u64,
    mapping_like_count: u64,
}

impl InputWarnings {
    /// Counts the anomalies of one entry.
    #[inline(always)]
    pub fn inspect_entry(&mut self, key: &[u8], value: &[u8]) {
        let mut is_padded = has_ascii_padding(key) || has_ascii_padding(value);
        if !key.is_ascii() || !(value.is_empty() || value.is_ascii()) {
            if let (Ok(key), Ok(value)) = (str::from_utf8(key), str::from_utf8(value)) {
                is_padded = key.trim().len() < key.len() || value.trim().len() < value.len();
                self.inner_bom_count += u64::from(key.contains('\u{feff}'));
                let is_decomposed = has_combining_accent(key) || has_combining_accent(value);
                self.decomposed_count += u64::from(is_decomposed);
            } else {
                self.non_utf8_count += 1;
            }
        }
        self.padded_count += u64::from(is_padded);
        self.comment_like_count += u64::from(find_prefix(key).is_some());
    }

    /// Counts the anomalies that are specific to a key that is a whole line.
    #[inline(always)]
    pub fn inspect_list_key(&mut self, key: &[u8]) {
        let Some(index) = memchr::memchr2(b' ', b'\t', key) else { return };
        self.trailing_comment_like_count += u64::from(
            key[index..].array_windows().any(|pair| matches!(pair, [b' ' | b'\t', b'#'])),
        );
        self.mapping_like_count += u64::from(parse_mapping(key).is_some());
    }

    /// Prints a note for each kind of anomaly that occurred.
    pub fn print_summary(&self, file_name: &str) {
        for (row_count, description, hint) in [
            (
                self.non_utf8_count,
                "Not UTF-8, and read as exact bytes",
                " If the file is text, name its encoding, as in --encoding windows-1252.",
            ),
            (
                self.inner_bom_count,
                "Read with a byte-order mark inside the key",
                " If files were concatenated, one lacks its final line terminator.",
            ),
            (self.decomposed_count, "Read with combining accents (NFD), never normalized", ""),
            (self.padded_count, "Read with spaces around the key or value, never trimmed", ""),
            (
                self.comment_like_count,
                "Read as data although the key starts with #, //, ! or ;",
                " If these are comments, pass --comment with their prefix, as in --comment '#'.",
            ),
            (
                self.trailing_comment_like_count,
                "Read whole although the key has a # after whitespace",
                " A trailing comment needs whitespace after the # too, and --comment '#' unless \
                 it is detected.",
            ),
            (
                self.mapping_like_count,
                "Read whole although the key is an IP address and host names",
                " To read only the host names, pass --format hosts.",
            ),
        ] {
            if row_count > 0 {
                let rows = format_quantity(row_count, "row");
                print_note(&format!("{description}: {rows} of {file_name}.{hint}"));
            }
        }
    }
}

#[inline(always)]
fn has_ascii_padding(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(u8::is_ascii_whitespace)
        || bytes.last().is_some_and(u8::is_ascii_whitespace)
}

/// Whether `text` has a character in U+0300..=U+033F, as decomposed (NFD) Latin letters do.
fn has_combining_accent(text: &str) -> bool {
    const UTF8_LEADING_BYTE: u8 = 0xcc;
    text.as_bytes().contains(&UTF8_LEADING_BYTE)
}
