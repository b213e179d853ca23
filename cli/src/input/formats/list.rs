//! A list: one key on each line.

use anyhow::Result;
use tamis::MAX_KEY_BYTES;

use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::quote_bytes;
use crate::input::comments::{is_prose, strip_trailing_comment};
use crate::progress::print_note;

/// The parser of `--format lines`, which is the fallback of detection.
pub struct ListParser;

impl Parser for ListParser {
    fn parse(
        &self,
        lines: &mut LineReader,
        options: &ParseOptions,
        sink: &mut RecordSink,
    ) -> Result<()> {
        let max_line_bytes =
            if options.args.has_hex_keys() { 2 * MAX_KEY_BYTES + 2 } else { MAX_KEY_BYTES };
        lines.set_line_limit(max_line_bytes as u64, "the key length limit");
        if options.args.header {
            skip_header(lines)?;
        }
        let comment_prefix = lines.comments.prefix.clone();
        let mut trailing_comment_count = 0;
        while let Some(line) = lines.read_data_line()? {
            let stripped = (comment_prefix.as_ref())
                .and_then(|prefix| strip_trailing_comment(line.text, prefix));
            trailing_comment_count += u64::from(stripped.is_some());
            let key = stripped.unwrap_or(line.text);
            if !key.is_empty() {
                sink.warnings.inspect_list_key(key);
                sink.emit_entry(key, &[])?;
            }
        }
        lines.comments.skipped_count += trailing_comment_count;
        Ok(())
    }
}

/// A single leading comment of one word, such as `# domain`, is the header. Otherwise the first
/// data line is.
fn skip_header(lines: &mut LineReader) -> Result<()> {
    let comments = &lines.comments;
    let is_column_name = comments.leading_comments.back().is_some_and(|text| !is_prose(text));
    if comments.skipped_count == 1 && is_column_name {
        print_note("The leading comment is the header, and the line after it is read as data.");
    } else if let Some(line) = lines.read_data_line()? {
        print_note(&format!("Line {}, {}, is a header.", line.number, quote_bytes(line.text)));
    }
    Ok(())
}
