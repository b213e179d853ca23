//! A table: keys and values in the columns of a CSV, TSV or whitespace-separated file.

mod columns;
mod dialect;
mod rows;

use anyhow::{Result, anyhow};

use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::format_quantity;
use crate::input::args::Delimiter;
use crate::progress::print_note;
use columns::ColumnSelection;
use dialect::Dialect;
use rows::RowReader;

/// The output of `tamis scan` resembles TSV, but is not quoted and omits empty values.
const SCAN_HINT: &str =
    "If this is the output of `tamis scan`, use `tamis dump` to copy a store exactly";

/// The parser of `--format csv` and `--format tsv`.
pub struct TableParser;

impl Parser for TableParser {
    fn parse(
        &self,
        lines: &mut LineReader,
        options: &ParseOptions,
        sink: &mut RecordSink,
    ) -> Result<()> {
        let selection = ColumnSelection::new(options)?;
        let dialect = Dialect::detect(lines, options, &selection)?;
        lines.skip_lines(dialect.title_line_count)?;
        let mut rows = RowReader::new(dialect.delimiter, options.args);
        let is_tab_separated = dialect.delimiter == Delimiter::Byte(b'\t');
        if let Err(error) = parse_rows(lines, &mut rows, &dialect, &selection, sink) {
            if rows.line_number > 0 {
                lines.line_number = rows.line_number;
            }
            return Err(if is_tab_separated { anyhow!("{error:#}. {SCAN_HINT}") } else { error });
        }
        lines.comments.skipped_count += rows.trailing_comment_count;
        if is_tab_separated && rows.quoted_field_count > 0 {
            print_note(&format!(
                "Removed the quotes around {}; --no-quotes keeps them. {SCAN_HINT}.",
                format_quantity(rows.quoted_field_count, "field")
            ));
        }
        Ok(())
    }
}

fn parse_rows(
    lines: &mut LineReader,
    rows: &mut RowReader,
    dialect: &Dialect,
    selection: &ColumnSelection,
    sink: &mut RecordSink,
) -> Result<()> {
    if !rows.read_row(lines)? {
        return Ok(());
    }
    let comments = &lines.comments.leading_comments;
    let commented_header = selection.find_commented_header(comments, dialect.delimiter, rows);
    let first_row = commented_header.as_ref().unwrap_or(rows);
    let columns = selection.resolve_columns(first_row)?;
    let has_header_row = columns.has_header && commented_header.is_none();
    let role = match (has_header_row, dialect.title_line_count) {
        (true, 0) => "is a header and is skipped",
        (true, _) => "is a header and is skipped, as are the lines above it",
        _ if columns.has_header => "is read as data; the header is in a comment above it",
        _ => "is read as data, not as a header; --header skips it, and --skip-lines a title",
    };
    print_note(&format!("{}\nLine {} {role}.", columns.describe(first_row), rows.line_number));
    let header: Option<Vec<_>> = has_header_row.then(|| rows.fields().map(Vec::from).collect());
    let mut has_row = !has_header_row || rows.read_row(lines)?;
    let mut ends_with_total = false;
    while has_row {
        let is_blank =
            columns.column_count > 1 && rows.len() == 1 && rows.field(0).trim_ascii().is_empty();
        // Each of several concatenated files starts with a byte-order mark and the header.
        let is_repeated_header =
            rows.had_bom && header.as_ref().is_some_and(|header| rows.fields().eq(header));
        if !is_blank && !is_repeated_header {
            let (key, value) = columns.extract_entry(rows)?;
            ends_with_total = rows.field(0).eq_ignore_ascii_case(b"total");
            sink.emit_entry(key, value)?;
        }
        has_row = rows.read_row(lines)?;
    }
    if ends_with_total {
        print_note("The last row may be a spreadsheet's total, but is read as data.");
    }
    Ok(())
}
