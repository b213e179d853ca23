//! Detects a file's comment prefix, and recognizes and counts its comments.

use std::collections::VecDeque;

use anyhow::Result;

use super::lines::{LineReader, UTF8_BOM};
use super::{Format, InputArgs};
use crate::display::{format_quantity, quote_bytes};
use crate::progress::print_note;

const DETECTED_PREFIXES: [&[u8]; 4] = [b"#", b"//", b"!", b";"];
/// The characters of a horizontal rule such as `#=====`.
const RULE_CHARACTERS: &[u8] = b"#/!;=-*";
/// These two bound the leading comments that are retained as candidates for a table's header.
const MAX_RETAINED_COMMENTS: usize = 50;
const MAX_RETAINED_COMMENT_BYTES: usize = 64 << 10;

/// The comment state of one file.
#[derive(Default)]
pub struct CommentFilter {
    /// `None` if the file has no comments.
    pub prefix: Option<Vec<u8>>,
    /// The last comments before the first data line, without their prefix.
    pub leading_comments: VecDeque<Vec<u8>>,
    /// The number of comments skipped so far, whole-line or trailing.
    pub skipped_count: u64,
}

impl CommentFilter {
    /// Whether `line` is a comment.
    pub fn is_comment(&self, line: &[u8]) -> bool {
        let indent = line.iter().take_while(|&&byte| byte == b' ').count();
        self.prefix.as_ref().is_some_and(|prefix| line[indent..].starts_with(prefix))
    }

    /// Whether `line` is a comment, which is counted, or a blank line in a file with comments.
    #[inline]
    pub fn skip_line(&mut self, line: &[u8]) -> bool {
        if self.prefix.is_none() {
            return false;
        }
        let is_comment = self.is_comment(line);
        self.skipped_count += u64::from(is_comment);
        is_comment || line.trim_ascii().is_empty()
    }

    /// Reports the number of skipped comments, if any.
    pub fn print_summary(&self, file_name: &str) {
        if self.skipped_count > 0 {
            let comments = format_quantity(self.skipped_count, "comment");
            print_note(&format!(
                "Skipped {comments} in {file_name}. To read every line as a key, pass --format \
                 lines; for a table, --no-comments."
            ));
        }
    }
}

/// Returns the text before a trailing comment: `prefix` with whitespace on both sides. Files
/// with `!` comments, such as Adblock lists, have only whole-line comments.
pub fn strip_trailing_comment<'a>(line: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    if prefix == b"!" {
        return None;
    }
    let is_delimited = |&start: &usize| {
        line[..start].last().is_some_and(u8::is_ascii_whitespace)
            && line.get(start + prefix.len()).is_none_or(u8::is_ascii_whitespace)
    };
    let start = memchr::memchr_iter(*prefix.first()?, line)
        .filter(|&start| line[start..].starts_with(prefix))
        .find(is_delimited)?;
    Some(line[..start].trim_ascii_end())
}

/// Sets the comment prefix of `lines` from `args` or from the first lines, and consumes the
/// comments before the first data line.
pub fn skip_leading_comments(
    lines: &mut LineReader,
    args: &InputArgs,
    is_table: bool,
) -> Result<()> {
    if let Some(prefix) = &args.comment {
        lines.comments.prefix = Some(prefix.clone().into_bytes());
    } else if lines.comments.prefix.is_none()
        && !args.no_comments
        && args.format != Some(Format::Lines)
    {
        lines.comments.prefix = detect_prefix(lines, is_table).map(Vec::from);
    }
    let Some(prefix) = lines.comments.prefix.clone() else { return Ok(()) };
    loop {
        let bytes = lines.peek_bytes();
        let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        let is_end_of_file = bytes.is_empty();
        let line = bytes[..length].trim_prefix(UTF8_BOM).to_vec();
        if is_end_of_file || !lines.comments.skip_line(&line) {
            return Ok(());
        }
        lines.skip_lines(1)?;
        let text = line.trim_ascii_start().trim_prefix(&prefix[..]).trim_ascii_start();
        if text.len() <= MAX_RETAINED_COMMENT_BYTES && text.iter().any(u8::is_ascii_alphanumeric) {
            let retained = &mut lines.comments.leading_comments;
            if retained.len() == MAX_RETAINED_COMMENTS {
                retained.pop_front();
            }
            retained.push_back(text.to_vec());
        }
    }
}

/// Whether the text of a comment is prose, as opposed to the name of one column.
pub fn is_prose(comment: &[u8]) -> bool {
    comment.trim_ascii().contains(&b' ')
}

/// The comment prefix that `line` starts with, if any.
pub fn find_prefix(line: &[u8]) -> Option<&'static [u8]> {
    DETECTED_PREFIXES.into_iter().find(|prefix| line.starts_with(prefix))
}

/// The prefix of the first lines, if they are comments. A sorted list can start with keys such as
/// `!`, `##` and `#1mom`, so a prefix or a horizontal rule alone is no evidence.
fn detect_prefix(lines: &mut LineReader, is_table: bool) -> Option<&'static [u8]> {
    let mut sample = lines.peek_lines().map(<[u8]>::trim_ascii).peekable();
    let first_line = *sample.peek()?;
    // In a table, a leading semicolon is a delimiter after an empty field.
    let prefix = find_prefix(first_line).filter(|&prefix| !is_table || prefix != b";")?;
    let delimiters: &[u8] = if is_table { b",;\t" } else { b"\t" };
    let (mut comment_count, mut key_count) = (0, 0);
    for (index, text) in sample.map_while(|line| line.strip_prefix(prefix)).enumerate() {
        let Some(&byte) = text.iter().find(|byte| !RULE_CHARACTERS.contains(byte)) else {
            continue;
        };
        let is_separated = byte == b' ' || (byte == b'\t' && !is_table);
        if is_separated && index == 0 {
            return Some(prefix);
        }
        let is_sentence = text.contains(&b' ') && !text.iter().any(|b| delimiters.contains(b));
        if is_separated || is_sentence {
            comment_count += 1;
        } else {
            key_count += 1;
        }
    }
    if comment_count > key_count {
        return Some(prefix);
    }
    print_note(&format!(
        "The first line, {}, is read as data. If it is a comment, pass --comment '{}'.",
        quote_bytes(first_line),
        prefix.escape_ascii()
    ));
    None
}
