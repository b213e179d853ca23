//! Detects a table's delimiter, and the number of title lines above its header.

use anyhow::{Result, bail};

use super::columns::ColumnSelection;
use super::rows::RowReader;
use super::{LineReader, ParseOptions};
use crate::display::quote_bytes;
use crate::input::args::Delimiter;
use crate::input::{Format, InputArgs, comments};

/// Spreadsheets write a semicolon where the comma is the decimal mark.
const CANDIDATE_DELIMITERS: [u8; 3] = *b",;\t";
/// A wrong delimiter rarely splits this many rows evenly, and no title is this long.
const SAMPLE_ROW_COUNT: usize = 50;

/// The layout of a table.
pub struct Dialect {
    pub delimiter: Delimiter,
    /// The number of lines above a header that was recognized by its names.
    pub title_line_count: u64,
}

impl Dialect {
    /// Detects the dialect from the next lines. Consumes only a `sep=` line and comments after it.
    pub fn detect(
        lines: &mut LineReader,
        &ParseOptions { format, args, .. }: &ParseOptions,
        selection: &ColumnSelection,
    ) -> Result<Self> {
        let mut explicit = args.delimiter;
        // Excel's declaration of the delimiter.
        if let &[b's', b'e', b'p', b'=', declared, b'\r' | b'\n', ..] = lines.peek_bytes() {
            lines.skip_lines(1)?;
            comments::skip_leading_comments(lines, args, true)?;
            explicit = explicit.or(Some(Delimiter::Byte(declared)));
        }
        let comment_prefix = lines.comments.prefix.clone();
        let sample = TableSample { bytes: lines.peek_bytes(), comment_prefix, args, selection };
        let defaults = CANDIDATE_DELIMITERS.map(Delimiter::Byte);
        let candidates = if explicit.is_some() { explicit.as_slice() } else { &defaults };
        let mut headers = candidates.iter().filter_map(|&delimiter| sample.find_header(delimiter));
        // A header of one column matches under any delimiter, so it does not identify one.
        if let Some((_, dialect)) = headers.find(|(column_count, _)| *column_count > 1) {
            return Ok(dialect);
        }
        let delimiter = match explicit {
            Some(delimiter) => delimiter,
            None if format == Format::Tsv => Delimiter::Byte(b'\t'),
            None => Delimiter::Byte(sample.find_most_consistent_delimiter()?),
        };
        let header = sample.find_header(delimiter);
        Ok(header.map_or(Self { delimiter, title_line_count: 0 }, |(_, dialect)| dialect))
    }
}

/// The first bytes of a table.
struct TableSample<'a> {
    bytes: &'a [u8],
    comment_prefix: Option<Vec<u8>>,
    args: &'a InputArgs,
    selection: &'a ColumnSelection<'a>,
}

/// The properties that distinguish a header from a title and from data.
struct RowShape {
    is_header: bool,
    may_be_title: bool,
    has_no_empty_field: bool,
    column_count: usize,
    line_number: u64,
}

impl TableSample<'_> {
    /// The shape of each row, up to the first that cannot be parsed.
    fn parse_row_shapes(&self, delimiter: Delimiter) -> Vec<RowShape> {
        let mut lines = LineReader::new(self.bytes);
        lines.comments.prefix.clone_from(&self.comment_prefix);
        let mut row = RowReader::new(delimiter, self.args);
        let parse_next = || {
            row.read_row(&mut lines).ok()?.then(|| RowShape {
                is_header: self.selection.is_header(&row),
                may_be_title: self.selection.is_by_name() || row.is_empty_from(1),
                has_no_empty_field: row.fields().all(|field| !field.is_empty()),
                column_count: row.len(),
                line_number: row.line_number,
            })
        };
        std::iter::from_fn(parse_next).take(SAMPLE_ROW_COUNT).collect()
    }

    /// The header's column count and the dialect, if the rows above the header can only be a title.
    fn find_header(&self, delimiter: Delimiter) -> Option<(usize, Dialect)> {
        let rows = self.parse_row_shapes(delimiter);
        let index = rows.iter().position(|row| row.is_header || !row.may_be_title)?;
        let RowShape { is_header, column_count, line_number, .. } = rows[index];
        let is_data = |row: &&RowShape| row.has_no_empty_field && row.column_count == column_count;
        let is_below_data = column_count > 1
            && rows[..index].iter().filter(is_data).count() > 1
            && rows[index - 1].line_number + 1 == line_number;
        let title_line_count = if index == 0 { 0 } else { line_number - 1 };
        (is_header && !is_below_data)
            .then_some((column_count, Dialect { delimiter, title_line_count }))
    }

    /// The delimiter that gives the most rows the same column count, above 1.
    fn find_most_consistent_delimiter(&self) -> Result<u8> {
        let shapes = CANDIDATE_DELIMITERS.map(|byte| self.parse_row_shapes(Delimiter::Byte(byte)));
        let mut scores = shapes.each_ref().map(|rows| count_consistent_rows(rows));
        if scores == [0; _] && !self.selection.is_by_name() {
            // Without this, a title would cause a table to be read as one column of whole lines.
            scores = shapes.map(|rows| {
                let title_count = rows.iter().take_while(|row| row.column_count == 1).count();
                let row_count = count_consistent_rows(&rows[title_count..]);
                let is_table = title_count + row_count == rows.len() && row_count > title_count;
                if is_table { row_count } else { 0 }
            });
        }
        let max_score = scores.iter().max().filter(|&&score| score > 0);
        let mut best = (CANDIDATE_DELIMITERS.iter().zip(&scores))
            .filter_map(|(&delimiter, score)| (Some(score) == max_score).then_some(delimiter));
        match [best.next(), best.next()] {
            [Some(first), Some(second)] => bail!(
                "ambiguous delimiter: both {} and {} split the rows evenly; pass --delimiter",
                quote_bytes(&[first]),
                quote_bytes(&[second])
            ),
            [delimiter, _] => Ok(delimiter.unwrap_or(b',')),
        }
    }
}

fn count_consistent_rows(rows: &[RowShape]) -> usize {
    let is_consistent =
        |row: &&RowShape| row.column_count > 1 && row.column_count == rows[0].column_count;
    rows.iter().take_while(is_consistent).count()
}
